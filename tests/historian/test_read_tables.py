"""Cells, headers and layouts."""

import pytest

from softgauge.core.codes import state_number
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples

A, B, C = (f"2024-03-14 08:0{minute}" for minute in range(3))


def column(cells):
    return "time;a\n" + "".join(f"2024-03-14 08:{n:02};{cell}\n" for n, cell in enumerate(cells))


def table(samples):
    """With None for no entry, so that tables can be compared."""
    values = samples.block.values.T.tolist()
    return {
        tag: [None if v != v else v for v in each] for tag, each in zip(samples.tags, values, strict=True)
    }


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234,5", "-4,3E-04", "1.240"], [1.5, 1234.5, -4.3e-4, 1240]),
        (["998.5", "1,240", "1,234,567.5", "12,34,567"], [998.5, 1240, 1234567.5, 1234567]),
        (["1\xa0234,5", "1 240", "1'234,5"], [1234.5, 1240, 1234.5]),
        (["−1.5", "(2.5)", "3.5-", "４.５", "'5.5", "+6"], [-1.5, -2.5, -3.5, 4.5, 5.5, 6]),
        (["31,2", "31.4"], [31.2, 31.4]),
        (["0,125", "1,240"], [0.125, 1.24]),
        (["1", "", "n/a", "NULL", "-"], [1, None, None, None, None]),
        (["2", "Bad Input", "#N/A", "1E+30", "-inf", "-9999", "Off", "3"], [2, *[BAD] * 6, 3]),
        (["-980", "-999"], [-980, -999]),
        (["Shutdown", "No Data"], [BAD, BAD]),
        (["Defekt"] * 20 + ["1", "2", "3"], [BAD] * 20 + [1, 2, 3]),
        (["Running", "STOPPED", "Bad", "On", "false", "Closed"], [1, 0, BAD, 1, 0, 0]),
    ],
)
def test_cells(cells, values, read):
    assert table(read(column(cells))) == {"a": values}


@pytest.mark.parametrize(
    "cells", [["1,240", "998"], ["1.240", "1.238"], ["1.23", "1,240"], ["1,5", "1.5", "1,240"]]
)
def test_a_doubtful_mark_is_refused(cells, read):
    with pytest.raises(UserError, match=r"line \d.*1[.,]240.*`decimal="):
        read(column(cells))


def test_a_doubtful_mark_is_settled_by_flag_neighbour_or_saved_option(read, save):
    assert table(read(column(["1,240"]), decimal="comma")) == {"a": [1.24]}
    assert table(read(column(["1,240"]), decimal="point")) == {"a": [1240]}
    assert table(read(f"time;a;b\n{A};1.240;2,5\n"))["a"] == [1240]
    saved = ReadOptions(decimal=",", sheet="Pump", time_column="Zeit", encoding="cp1250", query="SELECT 1")
    for text, value in (
        (column(["1.240"]), 1240),
        (f"time;a;é\n{A};1.240;2.5\n", 1.24),
        (f"t,a\n{A},1.240\n", 1.24),
    ):
        assert table(read_samples(save(text), fallback=saved))["a"] == [value]


def test_a_late_state_word_or_mark_is_seen(read):
    lines = [f"{1710428820 + n},{n}.5,{n}\n" for n in range(1000)]
    samples = read("time,a,b\n" + "".join(lines) + '1710429820,I/O Timeout,"1,240"\n')
    assert samples.block.values[-2:].tolist() == [[999.5, 999], [BAD, 1240]]


@pytest.mark.parametrize(
    "text",
    [
        f"Plant 1, line 2\n\ntime,a,b\n{A},1,2\n\n{B},3,4\n,,\nTotal,4,6\nEnd of report",
        f"From:,{A}\nTo:,{B}\nRows:,2\ntime,a,b\n{A},1,2\n{B},3,4\n",
        f"{C},Export\n\ntime,a,b\n{A},1,2\n{B},3,4\n",
        f"time,a,b\n,Pump current,Flow\nMax,100,50\n{A},1,2\n{B},3,4\n",
        f",Pump,Line\ntime,a,b\n{A},1,2\n{B},3,4\n",
        f",a,b\nTime,Value,Value\n{A},1,2\n{B},3,4\n",
        f"time,a,b\n{A},1,2\nPage 2\ntime,a,b\n{B},3,4\n",
        f"sep=|\ntime|a|b|\r{A}|1|2|\r{B}|3|4|\r",
        f"Thickener export, plant 2, March, night shift\ntime,a,b\n{A},1,2\n# restart\n{B},3,4\n",
        f"time a b\n{A} 1 2\n{B} 3 4\n",
        f"Date       Time    a   b\n{A}   1,0   2,0\n{B}   3,0   4,0\n",
        f'time, a , b, remark\n{A}, 1, 2, "one, two\nthree"\n{B}, 3, 4\n',
        f"time,a,b\n{A},1,2\n{B},3,4\n{C},5",
        f"a,b,time\n3,4,{B}\n1,2,{A}\n",
        f",time,a,b\n0,{A},1,2\n1,{B},3,4\n",
        "Title\na;b\n1;2\n\na;b\n3;4\nAverage;2\nPrinted by the historian;\n",
    ],
)
def test_rows_that_are_not_data(text, read):
    assert table(read(text)) == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,a,b\n", "no rows of data"),
        (f"time,who\n{A},Ana\n{B},Li\n", "no column of readings"),
        (f"time,a,b\n{A},1,5,2,5\n{B},3,5,4,5\n", "line 2: the header names 3 columns"),
        (f"time,a,b\n{A},1,2\n{B},3,5,4\n{C},5,6\n", "line 3: this row has 4 cells"),
        (f"time,a,b\n{A},1,2\ntime,b,a\n{B},4,3\n", "line 3: a second header"),
        (f'time,a,note\n{A},1,"open\n{B},2,\n{C},3,\n', "line 2: a quote"),
        (f"time a b\n{A} 1 2\n{B} 4\n{C} 5 6\n", "line 3: this row has 2 cells"),
        (f"time pump current flow\n{A} 1 2\n{B} 3 4\n", "names in the header"),
        (f"tag,{A},{B},{C}\na,1,2,3\nb,4,5,6\nc,7,8,9\n", "Transpose"),
        (f"time,a,note\n{A},31,2,ok\n", "line 2: the header names 3"),
        (f"Flow\nTime,Value\n{A},1\nLevel\nTime,Value\n{B},2\n", "line 5: another table"),
        (column(["995", "1.01 kW"]), "both in kW and in far larger numbers"),
        (column(["1.5 bar", "150 kPa"]), "both in bar and in kPa"),
        ("\0\1\2" * 100, "not a table"),
    ],
)
def test_broken_tables_are_refused(text, message, read):
    with pytest.raises(UserError, match=message):
        read(text)


def test_names_and_units(read):
    samples = read(f"time,Flow (m3/h),Pump (A side),x,X,Level\n,,,[kW],,\n{A},1,2,3,4,31.2 %\n")
    assert samples.tags == ("Flow (m3/h)", "Pump (A side)", "x", "X_2", "Level")
    assert samples.units == {"Flow (m3/h)": "m3/h", "x": "kW", "Level": "%"}
    assert read(f"Date,A,V\n{A},1,2\n").tags == ("A", "V")
    assert read(f"time,101,102\n{A},1,2\n").tags == ("101", "102")
    assert read(f",P1,,P2,\ntime,I,n,I,n\n{A},1,2,3,4\n").tags == ("P1 I", "P1 n", "P2 I", "P2 n")
    assert table(read(f"{A},1\n{B},2\n")) == {"column_2": [1, 2]}


def test_text_columns_are_left_out_with_a_note(read):
    samples = read(f"time,density,name\n{A},1,Ana\n{B},2,Li\n")
    assert (table(samples), samples.on_change) == ({"density": [1, 2]}, False)
    assert "'name'" in samples.notes[0]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Quality", "Good, Non-Specific", "Uncertain"),
        ("Status", "OK", "Comm Fail"),
        ("Quality", "192", "0"),
        ("Quality", "0xC0", "0x18"),
        ("Quality", "0", "1"),
        ("Quality", "100", "0"),
        ("StatusCode", "0", "2147483648"),
        ("Validity", "1", "0"),
        ("Questionable", "False", "True"),
    ],
)
def test_long_tables(name, good, bad, read):
    text = f"Tag;Time;Value;{name};Unit\nFlow;{A};1;{good};t/h\nPump;{A};Running;{good};\n"
    text += f"Mode;{A};Auto;{good};\n"
    samples = read(text + f" FLOW ;{B};2;{bad};t/h\nPump;{C};Stopped;{good};\nFlow;{C};NULL;{good};t/h\n")
    assert table(samples) == {
        "Flow": [1, BAD, BAD],
        "Pump": [1, None, 0],
        "Mode": [state_number("auto"), None, None],
    }
    assert (samples.on_change, samples.units) == (True, {"Flow": "t/h"})


@pytest.mark.parametrize("header", ["Horodatage;Repère;Mesure\n", "ts;id;value\n", ""])
def test_long_tables_with_other_names(header, read):
    assert table(read(f"{header}{A};a;1\n{A};b;2\n{B};a;3\n{B};b;4\n")) == {"a": [1, 3], "b": [2, 4]}


def test_long_tables_with_numbered_tags_or_several_values(read):
    assert table(read(f"time,TagIndex,Val\n{A},7,1\n{B},8,2\n")) == {"7": [1, None], "8": [None, 2]}
    samples = read(f"time,pump,I,n\n{A},P1,1,2\n{A},P2,3,4\n{B},P1,5,6\n{B},P2,7,8\n")
    assert table(samples) == {"P1 I": [1, 5], "P2 I": [3, 7], "P1 n": [2, 6], "P2 n": [4, 8]}


def test_quality_columns_in_a_wide_table(read):
    samples = read(f"time,a,a Quality,b,b_q,Pump status\n{A},1,Good,2,0,1\n{B},3,Bad,4,192,0\n")
    assert table(samples) == {"a": [1, BAD], "b": [BAD, 4], "Pump status": [1, 0]}


@pytest.mark.parametrize(
    "text",
    [
        f"a Time,a ValueY,b Time,b ValueY\n{A},1,{B},2\n{C},3,,\n",
        f"a,,,b,\nTime,Value,,Time,Value\n{A},1,,{B},2\n{C},3\n",
        f"a,Time,b,Time\n1,{A},2,{B}\n3,{C},,\n",
    ],
)
def test_a_time_column_per_tag(text, read):
    samples = read(text)
    assert (table(samples), samples.on_change) == ({"a": [1, None, 3], "b": [None, 2, None]}, True)
