"""Each kind of export that was once misread, under other names, orders and separators.

In the tables, `|` separates cells, `/` after a space separates rows, and `@3` is the time 08:03.
"""

import re
from itertools import product

import openpyxl
import pytest

from softgauge.core.errors import Question, UserError
from softgauge.core.samples import BAD
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples, read_settled
from softgauge.historian.write import to_frame, write_table

_ = None


def spelled(rows, separator=","):
    rows = re.sub(r"@(\d)", r"2024-03-14 08:0\1", rows)
    return rows.replace(" / ", "\n").replace("|", separator) + "\n"


def table(samples):
    columns = zip(samples.tags, samples.block.values.T.tolist(), strict=True)
    return {tag: [None if value != value else value for value in values] for tag, values in columns}


@pytest.fixture(params=[",", ";", "\t"])
def grid(request, read):
    return lambda rows, **options: table(read(spelled(rows, request.param), **options))


CODES = [
    ("Good", "Bad"),
    ("OK", "I/O Timeout"),
    ("", "S"),
    ("192", "0"),
    ("128", "76"),
    ("0x80", "0x18"),
    ("0", "2150694912"),
    ("0", "0x40900000"),
    ("0", "1"),
    ("133", "16"),
    ("4", "6"),
    ("100", "0"),
    ("3", "0"),
    ("True", "False"),
]


@pytest.mark.parametrize(("good", "bad"), CODES)
@pytest.mark.parametrize(
    "header",
    [
        "a|a Quality|b|b Quality",
        "a|a.Quality|b|b.Quality",
        "a|a::status|b|b::status",
        "a|Quality (a)|b|Quality (b)",
        "a|Quality|b|Quality",
    ],
)
def test_a_tag_that_is_bad_throughout_beside_a_good_one(header, good, bad, read):
    rows = f"time|{header} / @0|1|{bad}|5|{good} / @1|2|{bad}|6|{good} / @2|3|{bad}|7|{good}"
    assert table(read(spelled(rows))) == {"a": [BAD] * 3, "b": [5, 6, 7]}


@pytest.mark.parametrize(
    "rows",
    [
        "time|a|b|a_q|b_q / @0|1|5|128|192 / @1|2|6|24|128 / @2|3|7|192|128",
        "time|a_quality|a|b_quality|b / @0|133|1|133|5 / @1|1|2|0|6 / @2|0|3|0|7",
        "time|a Status|a|b Status|b / @0|0|1|0|5 / @1|2|2|0|6 / @2|0|3|4|7",
        "time|Marker|a|Sts_00|b|Sts_01 / @0|B|1||5| / @1||2|E|6| / @2|E|3||7|",
        "time|a|b|Sts_00|Sts_01 / @0|1|5|| / @1|2|6|D| / @2|3|7||",
        "time|a|a_flag|b|b_flag / @0|1|0|5|0 / @1|2|2|6|0 / @2|3|0|7|0",
        "time|a|a Health|b|b.x / @0|1|Good|5|192 / @1|2|Bad|6|192 / @2|3|Good|7|192",
        "time|a|a_Good|b|b_Good / @0|1|1|5|1 / @1|2|0|6|1 / @2|3|1|7|1",
        "time|a|a Confidence|b|b Confidence / @0|1|100|5|100 / @1|2|-1|6|100 / @2|3|100|7|100",
        "time|a|Good|Questionable|b|Good|Questionable / @0|1|True|False|5|True|False"
        " / @1|2|True|True|6|True|False / @2|3|True|False|7|True|False",
    ],
)
def test_flags_in_wide_tables(rows, grid):
    assert grid(rows) == {"a": [1, BAD, 3], "b": [5, 6, 7]}


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("ValueID|TimeStamp|RealValue|Quality|Flags", "128|8392704", "24|8392705"),
        ("NAME|IP_TREND_TIME|IP_TREND_VALUE|IP_TREND_QSTATUS", "Good", "Bad"),
        ("NAME|TS|VALUE|STATUS", "0", "2"),
        ("TagName|DateTime|Value|vValue|Quality|QualityDetail|OPCQuality", "|133|192|192", "|1|24|24"),
        (
            "Name|Timestamp|Value|UnitsAbbreviation|Good|Questionable|Substituted",
            "|True|False|False",
            "|False|False|True",
        ),
        ("tagid|t_stamp|intvalue|floatvalue|stringvalue|dataintegrity", "||192", "||500"),
        ("Item|Time|Reading|Health", "Good", "Bad"),
        ("Tag|Time|Value|Flag", "192", "8"),
    ],
)
def test_flags_in_long_tables(header, good, bad, grid):
    rows = f"{header} / 7|@0|1|{good} / 8|@0|5|{good} / 7|@1|2|{bad} / 8|@1|6|{good} / 7|@2|3|{good}"
    assert grid(rows) == {"7": [1, BAD, 3], "8": [5, 6, _]}


def test_a_value_in_the_column_of_its_type(read):
    rows = "t_stamp|tagid|intvalue|floatvalue|stringvalue / @0|1|4|| / @0|2||2.5| / @0|3|||Oxide / @1|1|5||"
    samples = read(spelled(rows))
    assert (table(samples)["1"], table(samples)["2"], samples.states) == ([4, 5], [2.5, _], {"3": ("Oxide",)})


@pytest.mark.parametrize(
    "header", ["time|unit no|tag|value", "time|Asset|Attribute|Value", "_time|_measurement|_field|_value"]
)
@pytest.mark.parametrize("assets", [("P1", "P2"), ("7", "8")])
def test_an_asset_and_a_field_make_a_tag(header, assets, grid):
    one, other = assets
    rows = [
        f"@{n}|{asset}|{field}|{n + k}"
        for n in (0, 1)
        for k, (field, asset) in enumerate(product("IQ", assets))
    ]
    expected = {f"{one} I": [0, 1], f"{other} I": [1, 2], f"{one} Q": [2, 3], f"{other} Q": [3, 4]}
    assert grid(" / ".join([header, *rows])) == expected


def test_assets_keep_their_names_in_a_file_that_has_only_one(save):
    first = "time|device|field|value / @0|P1|I|1 / @1|P2|I|2"
    samples, saved = read_settled(save(spelled(first)))
    assert samples.tags == ("P1 I", "P2 I")
    assert read_samples(save(spelled(first.rpartition(" / ")[0])), fallback=saved).tags == ("P1 I",)
    assert read_samples(save(spelled("time|P1 I / @0|1")), fallback=saved).tags == ("P1 I",)


@pytest.mark.parametrize("name", ["Time of max", "Flow max time", "PeakTime", "Flow_TMn", "Last calibrated"])
def test_a_time_that_is_about_a_reading_is_no_clock(name, grid):
    assert grid(f"time|a|{name}|b / @4|1|@1|5 / @8|2|@6|6") == {"a": [1, 2], "b": [5, 6]}
    assert grid(f"{name}|a|Stamp|b / @1|1|@4|5 / @6|2|@8|6") == {"a": [1, 2], "b": [5, 6]}


def test_a_time_of_maximum_is_not_joined_to_the_date(read, shown):
    assert shown(read("Date,Time of max,a\n2024-03-14,07:20,1\n").block.times) == ["2024-03-14 00:00:00"]


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (
            ["01.03.2024 06:00 - 03.03.2024 06:00", "13.03.2024 06:00 - 13.03.2024 08:00"],
            ["2024-03-03 06:00:00", "2024-03-13 08:00:00"],
        ),
        (
            ["2024-03-14 22:00-24:00", "2024-03-15 00:00-02:00"],
            ["2024-03-15 00:00:00", "2024-03-15 02:00:00"],
        ),
        (
            ["14.03.2024 6:00 – 8:00", "15.03.2024 6:00 – 8:00"],
            ["2024-03-14 08:00:00", "2024-03-15 08:00:00"],
        ),
        (
            ["2024-03-14 06:00-08:00", "2024-03-14 07:00-08:00"],
            ["2024-03-14 14:00:00", "2024-03-14 15:00:00"],
        ),
        (
            ["2024-03-14T06:00-08:00", "2024-03-15T06:00-08:00"],
            ["2024-03-14 14:00:00", "2024-03-15 14:00:00"],
        ),
    ],
)
def test_a_range_stands_at_its_end_and_an_offset_stays_an_offset(cells, times, read, shown):
    assert shown(read("time;a\n" + "".join(f"{cell};1\n" for cell in cells)).block.times) == times


@pytest.mark.parametrize(
    "rows",
    [
        "Month|Year|a / Dec|2024|1 / Jan|2025|2",
        "Jahr|Monat|a / 2024|12|1 / 2025|1|2",
        "a|Yr|Mon|Day / 1|2024|12|1 / 2|2025|1|1",
    ],
)
def test_a_year_and_a_month(rows, read, shown):
    assert shown(read(spelled(rows)).block.times) == ["2024-12-01 00:00:00", "2025-01-01 00:00:00"]


@pytest.mark.parametrize(
    "rows",
    [
        "Run|a / D-13/3/25|1 / D-14/3/25|2",
        "a|Period / 1|Sep-24 / 2|Oct-24",
        "Week|a / 2025-W11|1 / 2025-W12|2",
        "Month|a / 202409|1 / 202410|2",
        "Month|a / 2024-09|1 / 2024-10|2",
        "Year|DOY|a / 2024|71|1 / 2024|72|2",
        "When|Clock|a / 5月11日|08:00|1 / 5月12日|08:00|2",
        "Start|@0 / Interval|10 /  / a|b / 1|2 / 3|4",
    ],
)
def test_dates_that_are_not_understood_are_not_taken_for_none(rows, grid):
    with pytest.raises(Question, match="`time_column=none`"):
        grid(rows)
    assert len(grid(rows, time_column="none")["a"]) == 2


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["995", "1.01 K", "2.5K"], [995, 1010, 2500]),
        (["995.5", "1.2k", "1.1 Mil"], [995.5, 1200, 1.1e6]),
        (["980 K", "1.02 M"], [980e3, 1.02e6]),
        (["1.01 K", "1.06 K"], [1010, 1060]),
        (["295 K", "296.5 K"], [295, 296.5]),
    ],
)
def test_thousands_as_a_suffix(cells, values, grid):
    assert grid(" / ".join(["time|a", *(f"@{n}|{cell}" for n, cell in enumerate(cells))])) == {"a": values}
    rows = [
        f"@{n}|{tag}|{value}" for n, cell in enumerate(cells) for tag, value in (("a", cell), ("b", "5 A"))
    ]
    assert grid(" / ".join(["time|tag|value", *rows]))["a"] == values


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Date|Feed||Tail| / |Cu|Fe|Cu|Fe", "Feed Cu,Feed Fe,Tail Cu,Tail Fe"),
        ("|Feed|||Tail / Date|Cu|Fe|Zn|Cu", "Feed Cu,Feed Fe,Feed Zn,Tail Cu"),
        ("Time|FI1|Feed||DI2 / |Flow|Cu|Fe|Density", "FI1,Feed Cu,Feed Fe,DI2"),
        ("|Line 1||Line 2| / |Pump|Pump|Pump|Pump / Time|I|n|I|n", "Line 1 I,Line 1 n,Line 2 I,Line 2 n"),
        ("Channel|A1|A1|A2|A2 / Kind|Avg|Max|Avg|Max / Unit|A|A|V|V", "A1 Avg,A1 Max,A2 Avg,A2 Max"),
        ("Scan|1|s / Ch|001|002|003|004 / Tag|||| / Unit|°C|°C|°C|°C / Data", "001,002,003,004"),
        ("Ch|001|002|003|004 / Tag|FT1|FT2||TT4 / Unit|t/h|t/h|%|°C", "FT1,FT2,003,TT4"),
        ("Tag|a|b|c|d / Count|2|2|2|2", "a,b,c,d"),
        ("|a|b|c|d / |(0C)|(1/min)|0C|(100%)", "a,b,c,d"),
        ("Site|Id|Gain / Mill|12|1.5 /  / |7|8|9|10 /  / Stamp|a|b|c|d", "a,b,c,d"),
        (" / ".join(f"Setting {n}|{n}|{n}" for n in range(70)) + " / Time|a|b|c|d", "a,b,c,d"),
        ("Start time|End time / @0|@9 /  / Time|a|b|c|d", "a,b,c,d"),
        ("Time|a|b|c|d / Low|0|0|0|0 / |100|100|50|50", "a,b,c,d"),
    ],
)
def test_headers_of_several_rows(header, names, grid):
    found = grid(f"{header} / @0|1|2|3|4 / @1|5|6|7|8")
    assert found == dict(zip(names.split(","), ([1, 5], [2, 6], [3, 7], [4, 8]), strict=True))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("FT1| / Number of Values:|2 / @0|1 / @1|2", {"FT1": [1, 2]}),
        (
            "|FT1||DT2 / Number of Values:|2|Number of Values:|1 / @0|1|@1|5 / @2|2||",
            {"FT1": [1, _, 2], "DT2": [_, 5, _]},
        ),
        ("FT1|||DT2| / Count|2||Count|1 / @0|1||@1|5 / @2|2|||", {"FT1": [1, _, 2], "DT2": [_, 5, _]}),
        ("Version|2 / Channels|2 / Gain|1|1 /  / a|b / 1|2 / 3|4", {"a": [1, 3], "b": [2, 4]}),
        ("a|b / (0C)|(0C) / 1|2 / 3|4", {"a": [1, 3], "b": [2, 4]}),
    ],
)
def test_numbers_above_the_data(rows, expected, grid):
    assert grid(rows) == expected


def test_the_header_rows_can_be_named_and_saved(read, save):
    text = spelled("Time|FT1|DT2 / |Feed flow|Density / |t/h|% / @0|1|2")
    assert read(text, header_rows=2).tags == ("Feed flow", "Density")
    assert read(text, header_rows="1-2").tags == ("FT1 Feed flow", "DT2 Density")
    assert read(text, header_rows=2).units == {"Feed flow": "t/h", "Density": "%"}
    assert read(spelled("101|102 / 1|2"), header_rows=1).tags == ("101", "102")
    saved = ReadOptions(header_rows="2")
    assert read_samples(save(text), fallback=saved).tags == ("Feed flow", "Density")
    assert read_samples(save(spelled("time|a / @0|1 / @1|2")), fallback=saved).tags == ("a",)
    with pytest.raises(UserError, match="`header_rows=`"):
        read(text, header_rows=9)


LONG = " / ".join(f"@{n}|a|{n}|{'XY'[n % 2]}" for n in range(4))


@pytest.mark.parametrize(
    ("rows", "column", "answers"),
    [
        (
            "time|P1|P1 Status|b / @0|1|0|5 / @1|2|1|6",
            "P1 Status",
            [{"P1": [1, BAD], "b": [5, 6]}, {"P1": [1, 2], "P1 Status": [0, 1], "b": [5, 6]}],
        ),
        (
            "time|a|a Quality / @0|1|1 / @1|2|1 / @2|3|0",
            "a Quality",
            [
                {"a": [1, 2, BAD]},
                {"a": [BAD, BAD, 3]},
                {"a": [BAD] * 3},
                {"a": [1, 2, 3], "a Quality": [1, 1, 0]},
            ],
        ),
        (
            "time|tag|value|status / @0|a|1|K / @1|a|2|",
            "status",
            [{"a": [1, 2]}, {"a": [BAD, 2]}, {"a": [1, 2]}],
        ),
        (
            "time|pump|a / @0|1|5 / @0|2|6 / @1|1|7.5 / @1|2|8",
            "pump",
            [{"1": [5, 7.5], "2": [6, 8]}, _],
        ),
        ("time|a|a time|b / @4|1|@1|5 / @8|2|@6|6", "a time", [{"a": [1, 2], "b": [5, 6]}, _]),
        (
            "time|a|Updated|b|c / @4|1|@1|5|7 / @8|2|@6|6|8",
            "Updated",
            [
                {"a": [1, 2], "b": [5, 6], "c": [7, 8]},
                {"a": [_, 1, _, 2], "b": [5, _, 6, _], "c": [7, _, 8, _]},
            ],
        ),
        (
            f"time|tag|value|pump / {LONG}",
            "pump",
            [{"X a": [0, _, 2, _], "Y a": [_, 1, _, 3]}, _, {"a": [0, 1, 2, 3]}],
        ),
    ],
)
def test_a_doubt_is_a_question_whose_every_answer_works(rows, column, answers, grid):
    with pytest.raises(Question) as caught:
        grid(rows)
    question = caught.value
    assert (question.place.column, question.place.line) == (column, 2)
    assert column in str(question)
    for options, expected in zip(question.choices.values(), answers, strict=True):
        assert set(options) <= set(question.settings)
        assert expected is None or grid(rows, **options) == expected


def test_columns_can_be_given_their_roles(grid):
    rows = "time|what|raw|scaled|ok / @0|7|100|1|y / @1|8|200|2|n"
    options = {"tag_column": "what", "value_column": "scaled", "quality_column": "ok", "good_quality": "y"}
    assert grid(rows, **options) == {"7": [1, _], "8": [_, BAD]}
    with pytest.raises(UserError, match=r"no column 'wat' for `tag_column=`\. Did you mean 'what'"):
        grid(rows, tag_column="wat")


@pytest.mark.parametrize(
    "rows",
    [
        "time|Pump|Pump status / @0|80|Running / @1|0|Stopped",
        "time|Flow|Status / @0|80|1 / @1|0|0",
        "time|H|Q / @0|30|160 / @1|31|128.5",
        "time|Conc|Conc quality / @0|30|64.2 / @1|31|65.1",
        "time|a|b|quality / @0|1|2|5 / @1|3|4|7",
        "time|Water quality|Flow / @0|1|5 / @1|0|6",
    ],
)
def test_tags_that_are_named_like_flags(rows, grid):
    assert list(grid(rows)) == rows.split(" / ")[0].split("|")[1:]


def test_excel_errors_are_bad_readings(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in (["time", "a", "b"], ["2024-03-14 08:00", 1, None], ["2024-03-14 08:01", "#N/A", "#DIV/0!"]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert table(read_samples(tmp_path / "a.xlsx")) == {"a": [1, BAD], "b": [_, BAD]}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_states_are_written_as_their_names(suffix, read, tmp_path):
    rows = "time|tag|value / @0|Ore|=Oxide / @0|a|1 / @1|Ore|Bad / @2|Ore|Fresh, hard / @2|a|Bad / @3|a|2"
    first = read(spelled(rows, ";"))
    write_table(to_frame(first), tmp_path / f"out.{suffix}")
    again = read_samples(tmp_path / f"out.{suffix}")
    assert (table(again), again.states) == (table(first), {"Ore": ("=Oxide", "Fresh, hard")})


def test_empty_cells_in_other_programs_quotes_are_no_entry(read):
    assert table(read('"time","a"\n"2024-03-14 08:00",1\n"2024-03-14 08:01",""\n')) == {"a": [1, _]}


@pytest.mark.parametrize("name", ["StatusCode", "Quality", "Status"])
@pytest.mark.parametrize("details", [0x480, 0x400, 0x500, 0x405, 0x4000, 0x8480])
@pytest.mark.parametrize("severity", [0, 0x40900000, 0x80310000])
def test_the_low_half_of_an_opc_ua_status_changes_nothing(name, details, severity, read):
    codes = [0, 0, details, 0, severity | details, 0]
    rows = [f"Flow,2025-03-14 08:0{minute},5.5,{code}" for minute, code in enumerate(codes)]
    values = read("\n".join([f"Tag,Time,Value,{name}", *rows])).block.values[:, 0]
    assert values.tolist() == [5.5, 5.5, 5.5, 5.5, BAD if severity else 5.5, 5.5]


@pytest.mark.parametrize("prefix", ["", "Items."])
def test_pi_web_apis_flattened_states(prefix, read):
    names = ["Name", "Timestamp", "Good", "Value", "Value.Name", "Value.Value", "Value.IsSystem"]
    rows = [
        "Flow,2025-06-17T00:00Z,True,57.25,,,",
        "Flow,2025-06-17T00:05Z,False,,I/O Timeout,246,True",
        "Mode,2025-06-17T00:00Z,True,,Manual,0,False",
        "Mode,2025-06-17T00:05Z,True,,Cascade,2,False",
    ]
    samples = read("\n".join([",".join(prefix + name for name in names), *rows]))
    assert (samples.tags, samples.states) == (("Flow", "Mode"), {"Mode": ("Cascade", "Manual")})
    assert samples.block.values[:, 0].tolist() == [57.25, BAD]


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize(("name", "start"), [("Time (s)", 0), ("Timestamp", 1741939200)])
def test_a_preamble_with_a_start_for_each_channel(name, start, rows, read):
    starts = ",".join(f"2025-03-14 08:00:0{channel}" for channel in range(4))
    lines = [f"Start,{starts}", f"Stop,{starts}", "Gain,1,1,1,1", f"{name},a,b,c,d"]
    samples = read("\n".join(lines + [f"{start + row},1.5,2.5,3.5,4.5" for row in range(rows)]))
    assert (samples.tags, samples.block.values.tolist()) == (tuple("abcd"), [[1.5, 2.5, 3.5, 4.5]] * rows)


def test_numbers_in_a_spreadsheets_formats(read):
    rows = [f"2025-03-14 08:0{n};$4.5;{code}" for n, code in enumerate(["0", "1,152", "2,156,658,688"])]
    assert read("\n".join(["Time;Cost;StatusCode", *rows])).block.values[:, 0].tolist() == [4.5, 4.5, BAD]
