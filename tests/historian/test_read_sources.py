"""Formats, several files, frames, limits and writing."""

import datetime as dt
import gzip
import itertools
import math
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt

from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian import limits
from softgauge.historian import text as text_files
from softgauge.historian.numerals import plain_numbers
from softgauge.historian.opening import open_table
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples
from softgauge.historian.table import Column, ReadContext
from softgauge.historian.write import to_frame, write_table
from tests.historian.sheets import workbook

A, B = dt.datetime(2024, 3, 14, 8), dt.datetime(2024, 3, 14, 8, 0, 10)


def test_a_workbook_mixes_true_numbers_and_text(tmp_path, shown):
    rows = [
        ["Report"],
        [],
        ["Date", "Time", "SG"],
        [A.date(), A.time(), 1.245],
        ["14/03/2024", "08:00:10", "1,25"],
    ]
    samples = read_samples(workbook(tmp_path / "a.xlsx", Notes=[["Exported", A]], Data=rows))
    assert shown(samples.block.times) == [str(A), str(B)]
    assert samples.block.values.tolist() == [[1.245], [1.25]]


def test_several_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Pump=[["time", "a"], [A, 1]], Mill=[["time", "b"], [A, 2]])
    with pytest.raises(UserError, match=r"'Pump', 'Mill'.*`sheet="):
        read_samples(path)
    with pytest.raises(UserError, match="Did you mean 'Mill'"):
        read_samples(path, ReadOptions(sheet="Mil"))
    assert read_samples(path, ReadOptions(sheet="mill")).tags == ("b",)
    assert read_samples(path, ReadOptions(sheet="2")).tags == ("b",)
    assert read_samples(path, fallback=ReadOptions(sheet="Pump")).tags == ("a",)


def test_xls(tmp_path, shown):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, (time, value) in enumerate([("time", "a"), (A, 1.5), (B, "Bad Input")]):
        sheet.write(row, 0, time, xlwt.easyxf(num_format_str="DD/MM/YY hh:mm"))
        sheet.write(row, 1, value)
    sheet.write(0, 2, "b")
    sheet.write(1, 2, 7)
    sheet.row(2).set_cell_error(2, "#N/A!")
    book.save(tmp_path / "a.xls")
    samples = read_samples(tmp_path / "a.xls")
    assert (shown(samples.block.times), samples.block.values.tolist()) == (
        [str(A), str(B)],
        [[1.5, 7], [BAD, BAD]],
    )


@pytest.mark.parametrize(
    "text",
    [
        "Start,End,a\n2024-03-14 22:00,2024-03-14 23:00,1\n2024-03-14 23:00,2024-03-15 00:00,2",
        "Start Time,a,End Time\n2024-03-14 22:00,1,2024-03-14 23:00\n2024-03-14 23:00,2,2024-03-15 00:00",
        "Date,From,To,a\n2024-03-14,22:00,23:00,1\n2024-03-14,23:00,00:00,2",
    ],
)
def test_a_mean_over_a_span_stands_at_its_end(tmp_path, shown, text):
    (path := tmp_path / "a.csv").write_text(text)
    samples = read_samples(path)
    assert shown(samples.block.times) == ["2024-03-14 23:00:00", "2024-03-15 00:00:00"]
    assert (samples.tags, samples.block.values.tolist()) == (("a",), [[1], [2]])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_of_many_blocks_reads_as_one(tmp_path, monkeypatch, encoding, line_end):
    values = np.arange(1600).reshape(400, 4) + 0.5
    cells = values.astype(str).astype(object)
    for place, cell, value in ((350, 0), "I/O Timeout", BAD), ((399, 2), "Bad", BAD), ((7, 1), "-9999", BAD):
        cells[place], values[place] = cell, value
    cells[390, 3], values[390, 3] = "", np.nan
    rows = [f"{A + n * (B - A)},{','.join(row)}" for n, row in enumerate(cells)]
    lines = ["Report", "time,a (°C),b,c,d", *rows[200:], *rows[:201], "End of report"]
    (path := tmp_path / "a.csv").write_bytes(line_end.join(lines).encode(encoding))
    monkeypatch.setattr(text_files, "_BLOCK_CHARS", 1001)
    np.testing.assert_array_equal(read_samples(path).block.values, values)


@pytest.mark.parametrize("separator", [",", ";"])
def test_an_outage_and_a_last_line_cut_short_leave_measurements_as_numbers(save, monkeypatch, separator):
    values = np.arange(600).reshape(200, 3) + 0.5
    cells = np.column_stack([values.astype(str), ["192"] * 200, ["Flushing"] * 199 + ["Running"]]).astype(
        object
    )
    cells[50:120, :2], values[50:120, :2] = "I/O Timeout", BAD
    cells[130, 0], values[130, 0] = "n/a", np.nan
    cells[140, 3], values[140, 2] = "Bad", BAD
    rows = [f"{A + n * (B - A)},{','.join(row)}" for n, row in enumerate(cells)]
    text = "\n".join(["time,a,b,c,c Quality,pump", *rows, "2030-01-01 00:00:00,1"])
    path = save(text if separator == "," else text.replace(",", ";").replace(".", ","))
    monkeypatch.setattr(text_files, "_BLOCK_CHARS", 1001)
    table = open_table(path, ReadContext(ReadOptions(), ReadOptions()))
    assert [column.is_text for column in table.columns] == [True, False, False, False, False, True]
    samples = read_samples(path)
    np.testing.assert_array_equal(samples.select("abc").values, values)
    assert samples.states == {"pump": ("Flushing", "Running")}
    assert f"{path} line 202: left out the last line, which is cut short." in samples.notes


def test_a_windows_program_s_failed_calculation_is_a_bad_reading(save):
    rows = [f"{A + n * (B - A)},{'-nan(ind)' if n == 390 else n + 0.5}" for n in range(400)]
    assert read_samples(save("\n".join(["time,a", *rows]))).block.values[389:391, 0].tolist() == [389.5, BAD]


def test_numbered_tags_keep_their_names_beside_a_word(save):
    rows = [f"{A + n * (B - A)},{f'{n:03}' if n else 'Offline'},1.5" for n in range(40)]
    path = save("\n".join(["time,id,value", *rows]))
    assert read_samples(path, ReadOptions(tag_column="id")).tags[:2] == ("Offline", "001")


def test_words_among_a_sheets_measurements(tmp_path):
    readings = [*np.arange(40) + 0.5, "I/O Timeout", "n/a", "#N/A"]
    times = pd.date_range(A, periods=len(readings), freq="min")
    frame = pd.DataFrame({"time": times, "a": readings, "b": [*readings[:-1], "12 kW"]})
    frame.to_excel(path := tmp_path / "a.xlsx", index=False)
    np.testing.assert_array_equal(
        read_samples(path).block.values[-4:], [[39.5, 39.5], [BAD, BAD], [np.nan, np.nan], [BAD, 12]]
    )


@pytest.mark.parametrize("mark", ".,")
def test_only_what_is_spelled_as_a_number_is_plain(mark):
    for cell in map("".join, itertools.product("1+-e" + mark, repeat=4)):
        try:
            expected = float(cell.replace(mark, "."))
        except ValueError:
            expected = np.nan
        values, others = plain_numbers(Column(pa.chunked_array([[cell, None]])), mark)
        np.testing.assert_array_equal(values, [expected, np.nan], cell)
        assert others.tolist() == [0] * math.isnan(expected)


@pytest.mark.parametrize("index", [[], ["time"], ["time", "x"]])
def test_parquet_keeps_each_tag_in_its_own_column(tmp_path, index):
    tags = {"a": [1.5, -9999, np.nan], "d": [1, 2, 3], "b": np.float32([4, 5, 6]), "c": [7.0, 8, 9]}
    frame = pd.DataFrame(tags | {"time": [B, A, B + (B - A)], "x": [0.5, 0.25, 0.125]})
    frame.attrs["units"] = {"a": "kW"}
    (frame.set_index(index) if index else frame).to_parquet(path := tmp_path / "a.parquet")
    samples = read_samples(path)
    np.testing.assert_array_equal(
        samples.select("adbc").values, [[BAD, 2, 5, 8], [1.5, 1, 4, 7], [np.nan, 3, 6, 9]]
    )
    assert samples.units == {"a": "kW"}


@pytest.mark.parametrize(
    ("tag", "encoding", "told"),
    [
        ("Плотность пульпы", "cp1251", None),
        ("Débit d'entrée", "cp1252", None),
        ("给矿浓度", "gb18030", None),
        ("給鉱濃度", "shift_jis", None),
        ("밀도 🙂", "utf-16", None),
        ("Gęstość", "cp1250", "cp1250"),
        ("Flow", "utf-16-le", "utf-16-le"),
    ],
)
def test_code_pages_in_gzip(tag, encoding, told, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"time,{tag}\n{A},1\n".encode(encoding)))
    assert read_samples(tmp_path / "a.csv.gz", ReadOptions(encoding=told)).tags == (tag,)


def test_a_folder_of_overlapping_files_with_different_tags(save, tmp_path, shown):
    save("time,Flow\n12/03/2024 08:00,1\n12/03/2024 09:00,2\n", "day9.csv")
    save("time;FLOW ;Level\n12/03/2024 09:00;2,5;7\n13/03/2024 08:00;3;8\n", "day10.csv")
    save("Excel's lock", "~$day10.xlsx")
    samples = read_samples(tmp_path)
    assert samples.tags == ("Flow", "Level")
    assert shown(samples.block.times) == ["2024-03-12 08:00:00", "2024-03-12 09:00:00", "2024-03-13 08:00:00"]
    np.testing.assert_array_equal(samples.block.values, [[1, np.nan], [2.5, 7], [3, 8]])


def test_files_without_times_follow_one_another(save):
    samples = read_samples([save("a,b\n1,2\n", "1.csv"), save("b,a\n4,3\n", "2.csv")])
    assert samples.block.values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (f"time,a\n{B}Z,1\n", "`timezone="),
        ("a,b\n1,2\n", "2.csv: the table has no dates"),
        (f"time,a\n,kW\n{B},1\n", "kW"),
    ],
)
def test_files_that_do_not_fit_together(other, message, save):
    with pytest.raises(UserError, match=message):
        read_samples([save(f"time,a\n,A\n{A},1\n", "1.csv"), save(other, "2.csv")])


@pytest.mark.parametrize(
    "content", [b"PK\3\4 cut", b"\xd0\xcf\x11\xe0 cut", b"PAR1\0 cut", b"\x1f\x8b\x08 cut"]
)
def test_damaged_files(content, tmp_path):
    (tmp_path / "a.dat").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.dat"):
        read_samples(tmp_path / "a.dat")


def test_a_missing_file_offers_its_neighbour(save, tmp_path):
    save("", "plant.csv")
    with pytest.raises(UserError, match=r"Did you mean 'plant\.csv'"):
        read_samples(tmp_path / "plnt.csv")


def test_frames(shown):
    frame = pd.DataFrame(
        {
            "on": [True, False],
            "n": pd.array([1, None], dtype="Int64"),
            "mixed": [1.245, "Bad"],
            "state": pd.Categorical(["Open", "Closed"]),
            7: ["1.5", None],
        },
        index=pd.DatetimeIndex([A, B], tz="Australia/Perth"),
    )
    before = frame.copy()
    for source in (frame, frame.reset_index(), frame.set_axis(frame.index.astype(str))):
        samples = read_samples(source)
        assert (samples.tags, samples.utc) == (("on", "n", "mixed", "state", "7"), True)
        assert shown(samples.block.times) == ["2024-03-14 00:00:00", "2024-03-14 00:00:10"]
        np.testing.assert_array_equal(
            samples.block.values, [[1, 1, 1.245, 1, 1.5], [0, np.nan, BAD, 0, np.nan]]
        )
    pd.testing.assert_frame_equal(frame, before)
    assert len(read_samples(pd.DataFrame({"a": [1, np.nan, 3]})).block) == 3


@pytest.mark.parametrize("text", [f"tag,time,value,unit\na,{A}Z,1,A\nb,{B}Z,2,Hz\n", "a,b\nA,Hz\n1,2\n3,4\n"])
def test_frames_and_parquet_keep_what_the_reader_learned(text, read, tmp_path):
    first = read(text)
    write_table(to_frame(first), tmp_path / "a.parquet")
    for again in (read_samples(to_frame(first)), read_samples(tmp_path / "a.parquet")):
        assert (again.utc, again.timed, again.on_change) == (first.utc, first.timed, first.on_change)
        assert again.units == {"a": "A", "b": "Hz"}
        np.testing.assert_array_equal(again.block.times, first.block.times)
        np.testing.assert_array_equal(again.block.values, first.block.values)


def test_no_formula_is_written_and_names_come_back(tmp_path):
    tags = ("=SUM(A1)", "+x", "-dP", "@home", 'a,"b"')
    frame = pd.DataFrame({"time": [A]} | {tag: [-1.5] for tag in tags} | {"reason": ["=cmd"]})
    write_table(frame, tmp_path / "a.csv")
    written = pd.read_csv(tmp_path / "a.csv")
    assert not any(text[0] in "=+-@" for text in (*written.columns, written["reason"][0]))
    assert written.iloc[0, 1] == -1.5
    assert read_samples(tmp_path / "a.csv").tags == tags


@pytest.mark.parametrize("name", ["plant.csv/inside.csv", "folder.csv", "out.xlsx"])
def test_an_unwritable_path_leaves_nothing_behind(name, save, tmp_path):
    save("kept")
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(UserError, match=name.split("/")[-1]):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder.csv", "plant.csv"]


def test_a_url_in_place_of_a_file_is_refused_without_its_password():
    with pytest.raises(UserError, match="The URL: no table") as refusal:
        write_table(pd.DataFrame({"a": [1]}), "postgresql://reader:secret@historian/plant")
    assert "secret" not in str(refusal.value)


def test_archives_that_swell_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_FITS", 10**6)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 10**7))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"0" * 10**7)
    for name in ("a.gz", "a.xlsx"):
        with pytest.raises(UserError, match="200 times"):
            read_samples(tmp_path / name)


def test_a_cell_in_the_far_corner_of_a_sheet_is_refused(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", Data=[["time", "a"], [A, 1]]))
    book["Data"]["XFD1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="stray cells"):
        read_samples(tmp_path / "a.xlsx")


def test_a_sparse_long_table_is_not_pivoted():
    rows = np.arange(300_000)
    frame = pd.DataFrame({"time": pd.to_datetime(rows + 17e8, unit="s"), "tag": rows % 500, "value": 1.0})
    with pytest.raises(UserError, match="only 300,000 entries"):
        read_samples(frame)


def test_an_endless_line_is_refused(read):
    with pytest.raises(UserError, match="line over the limit"):
        read("1," * limits.MAX_LINE_CHARS)


@pytest.mark.parametrize(
    ("tag", "encoding", "saved"),
    [
        ("Gęstość", "cp1250", "cp1250"),
        ("給鉱濃度", "shift_jis", "shift_jis"),
        ("Gęstość", "utf-8", "cp1250"),
        ("Gęstość", "utf-16", "cp1250"),
        ("Débit d'entrée", "cp1252", "utf-8"),
    ],
)
def test_a_saved_code_page_counts_for_files_that_are_not_unicode(tag, encoding, saved, save):
    path = save(f"time,{tag}\n{A},1\n", encoding=encoding)
    assert read_samples(path, fallback=ReadOptions(encoding=saved)).tags == (tag,)


@pytest.mark.parametrize("separator", [",", ";"])
def test_what_a_late_block_shows_holds_for_the_whole_column(separator, save, monkeypatch):
    values = np.arange(200) + 0.125
    cells = [f"{value}".replace(".", "," if separator == ";" else ".") for value in values]
    cells[1], values[1] = "2e-7", 2e-7
    cells[20], values[20] = "I/O Timeout", BAD
    cells[190], values[190] = "Shutdown", BAD
    rows = [separator.join([str(A + n * (B - A)), cell, '"two\nlines"']) for n, cell in enumerate(cells)]
    monkeypatch.setattr(text_files, "_BLOCK_CHARS", 500)
    samples = read_samples(save("\n".join([separator.join(["time", "a", "Comment"]), *rows])))
    np.testing.assert_array_equal(samples.block.values[:, 0], values)


@pytest.mark.parametrize(("tag", "encoding"), [("Flow", "utf-16-le"), ("Gęstość", "cp1250")])
def test_one_code_page_for_a_folder(tag, encoding, save, tmp_path):
    for number, time in enumerate((A, B)):
        save(f"time,{tag}\n{time},1\n", f"{number}.csv", encoding)
    assert read_samples(tmp_path, ReadOptions(encoding=encoding)).tags == (tag,)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_with_blank_cells_is_in_memory_only_once(tmp_path, suffix):
    frame = pd.DataFrame({"time": [A, B], "flow": [1.5, np.nan], "level": [np.nan, 2.5]})
    write_table(frame, path := tmp_path / f"a.{suffix}")
    table = open_table(path, ReadContext(ReadOptions(), ReadOptions()))
    for column in table.columns[1:]:
        np.testing.assert_array_equal(column.numbers, frame[column.name])
        assert np.shares_memory(column.numbers, table.buffer)


def test_a_blank_cell_is_nan_whatever_lies_beneath_it():
    cells = pa.array(np.arange(4.0), mask=np.arange(4) == 2)[1:]
    np.testing.assert_array_equal(Column(pa.chunked_array([cells])).numbers, [1, np.nan, 3])
