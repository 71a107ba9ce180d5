import numpy as np
import pandas as pd
import pytest

from softgauge.core.errors import Question, UserError
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples, read_settled
from softgauge.historian.zones import parse_time


def rows(times, header="time;a"):
    return header + "\n" + "".join(f"{time};{number}\n" for number, time in enumerate(times))


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14T15:07:00",
        "2024/3/14 15:07",
        "14.03.2024 15:07:00,000",
        "14.03.2024, 15:07",
        "14/03/24 15.07.00",
        "3/14/2024 3:07 PM",
        "14/03/2024 3:07:00 p. m.",
        "14-MAR-24 15:07:00.0",
        "Thursday, March 14th, 2024 3:07pm",
        "Thu Mar 14 15:07:00 2024",
        "14. März 2024 15:07",
        "14 de marzo de 2024 15h07",
        "15:07:00 14/03/2024",
        "2024年3月14日 下午3:07",
        "２０２４-０３-１４ １５:０７",
        "20240314T150700",
        "20240314150700",
        "45365.62986",
        "45365,6298611111",
        "14/03/2024 1507",
        "14-Mar-24 1507 hrs",
    ],
)
def test_spellings_of_one_local_time(text, read, shown):
    samples = read(rows([text]))
    assert (shown(samples.block.times), samples.utc) == (["2024-03-14 15:07:00"], False)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14T15:07:00Z",
        "2024-03-14 23:07:00+08",
        "14/03/2024 11:37:00 -03:30",
        "14 Mar 2024 15:07 UTC",
        "14 Mar 2024 5:07 PM GMT+2",
        "2024-03-14 23:07:00 AWST",
        "Thu Mar 14 11:07:00 EDT 2024",
        "1710428820",
        "1710428820000",
        "1710428820000000000",
    ],
)
def test_spellings_of_one_zoned_time(text, read, shown):
    samples = read(rows([text]))
    assert (shown(samples.block.times), samples.utc) == (["2024-03-14 15:07:00"], True)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Date;Time", "13/03/2024;11:30 PM", "14/03/2024;12:30 AM"),
        ("Time;Date", "23:30;13/03/2024", "00:30;14/03/2024"),
        ("Date;Time", "2024-03-13 00:00:00;1899-12-30 23:30:00", "2024-03-14 00:00:00;1899-12-30 00:30:00"),
        ("Date;Time", "45364;0.979166667", "45365;0.020833333"),
        ("Date;Time", "20240313;2330", "20240314;0030"),
        ("Date;Time", "20240313;233000", "20240314;003000"),
        ("Date;Time", "13/03/2024;23:30", ";00:30"),
        ("Year;Month;Day;Hour;Minute", "2024;3;13;23;30", "2024;3;14;0;30"),
    ],
)
def test_a_time_in_several_columns(header, first, second, read, shown):
    samples = read(rows([first, second], f"{header};a"))
    assert samples.tags == ("a",)
    assert shown(samples.block.times) == ["2024-03-13 23:30:00", "2024-03-14 00:30:00"]


def test_midnight_may_be_written_without_a_clock_or_as_24(read, shown):
    times = read(rows(["13/03/2024", "13/03/2024 12:00", "13/03/2024 24:00"])).block.times
    assert shown(times) == ["2024-03-13 00:00:00", "2024-03-13 12:00:00", "2024-03-14 00:00:00"]


def test_a_header_may_give_the_zone(read, shown):
    for header, hour in (("TimeUtc", "08"), ("Time (UTC+02:00)", "06")):
        samples = read(f"{header},a\n2024-03-14 08:00,1\n", timezone="Australia/Perth")
        assert shown(samples.block.times) == [f"2024-03-14 {hour}:00:00"]


def test_two_digit_years_may_come_first(read, shown):
    assert shown(read(rows(["24/03/14 08:00", "24/03/15 08:00"])).block.times)[1] == "2024-03-15 08:00:00"


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["14/03/2024 08:00", "03/15/2024 08:00"], {}, "line 2.*line 3.*one order"),
        (["14/03/2024 08:00"], {"day_first": False}, "Leave out `day_first=False`"),
        (["2024-02-28 08:00", "2024-02-30 08:00", "2024-03-01 08:00"], {}, "line 3: '2024-02-30 08:00'"),
        (["2024-02-28 08:00", "", "2024-03-01 08:00"], {}, "line 3: this row has readings but no time"),
        (["2024-02-28 08:00", "2024-02-28 25:00"], {}, "line 3"),
        (["14/03 08:00", "15/03 08:00"], {}, "line 2.*not a date"),
        (["2024-03-14 08:00Z", "2024-03-14 09:00"], {}, "line 3.*`timezone="),
        (["2024-03-31 02:30"], {"timezone": "Europe/Berlin"}, "line 2.*does not exist"),
        (["2024-11-03 08:00", "2024-12-03 08:00", "13/03/2024 08:00"], {}, "line 2.*swapped"),
    ],
)
def test_doubtful_times_are_refused(times, options, message, read):
    with pytest.raises(UserError, match=message):
        read(rows(times), **options)


@pytest.mark.parametrize("step", ["10min", "1h"])
@pytest.mark.parametrize("order", ["oldest", "newest", "local"])
def test_local_times_cross_both_clock_changes(step, order, read):
    true = pd.date_range("2022-10-29 22:00", "2022-10-30 04:00", freq=step, tz="UTC")
    true = true.append(pd.date_range("2023-03-25 22:00", "2023-03-26 04:00", freq=step, tz="UTC"))
    lines = [f"{time:%Y-%m-%d %H:%M};{n}\n" for n, time in enumerate(true.tz_convert("Europe/Berlin"))]
    lines = {"oldest": lines, "newest": lines[::-1], "local": sorted(lines, key=lambda line: line[:16])}[
        order
    ]
    samples = read("time;a\n" + "".join(lines), timezone="europe/berlin")
    assert samples.utc
    np.testing.assert_array_equal(samples.block.times, true.as_unit("ns").asi8)
    np.testing.assert_array_equal(samples.block.values[:, 0], np.arange(len(true)))


def test_a_lone_time_in_the_repeated_hour_is_not_guessed(read, shown):
    samples = read(
        rows(["2022-10-30 00:30", "2022-10-30 02:30", "2022-10-30 04:30"]), timezone="Europe/Berlin"
    )
    assert shown(samples.block.times) == ["2022-10-29 22:30:00", "2022-10-30 03:30:00"]
    assert "line 3: left out 1 row" in samples.notes[0]


def test_lost_seconds_fill_the_end_of_the_first_minute(read, shown):
    samples = read(rows([f"2024-03-14 08:0{minute}" for minute in "011122"]))
    assert [time[14:] for time in shown(samples.block.times)] == [
        *("00:40", "01:00", "01:20", "01:40", "02:00", "02:20")
    ]


def test_duplicates_merge_or_keep_the_last_value(read):
    twice = read("time,a\n" + "".join(f"2024-03-14 08:0{n},{n}\n" * 2 for n in range(4)))
    assert twice.block.values[:, 0].tolist() == [0, 1, 2, 3]
    assert twice.notes == ("Merged 4 identical duplicate readings.",)
    uneven = read(rows([f"2024-03-14 08:0{minute}" for minute in "0112223"]))
    assert uneven.block.values[:, 0].tolist() == [0, 2, 5, 6]
    assert "3 conflicting" in uneven.notes[0]


def test_a_stray_1970_row_stays_one_row(read, shown):
    times = read(rows(["2024-03-14 08:00:00", "1970-01-01 00:00:00", "2024-03-14 08:00:01"])).block.times
    assert shown(times) == ["1970-01-01 00:00:00", "2024-03-14 08:00:00", "2024-03-14 08:00:01"]


@pytest.mark.parametrize(
    ("text", "options", "last"),
    [
        ("a;b\n1;2\n3;4\n", {}, "2000-01-01 00:01:00"),
        ("a;b\n1;2\n3;4\nTotal;6\n", {"period": "6min"}, "2000-01-01 00:06:00"),
        ("Time (s);a;b\n0;1;2\n5;3;4\n", {}, "2000-01-01 00:00:05"),
        ("time;a;b\n0;1;2\n1;3;4\n", {}, "2000-01-01 00:01:00"),
        ("time;a;b\n23:59:50;1;2\n00:00:10;3;4\n", {}, "2000-01-02 00:00:10"),
    ],
)
def test_data_without_dates_says_so(text, options, last, read, shown):
    samples = read(text, **options)
    assert (samples.timed, samples.tags, samples.block.values.tolist()) == (
        False,
        ("a", "b"),
        [[1, 2], [3, 4]],
    )
    assert shown(samples.block.times)[-1] == last
    assert "2000-01-01" in " ".join(samples.notes)


def test_tags_that_resemble_times_stay_tags(read):
    samples = read("Flow,Residence time\n45365.2,12\n45371.9,13\n45360.4,11\n45390.0,12\n")
    assert (samples.timed, samples.tags) == (False, ("Flow", "Residence time"))
    assert read("date,MS,TS\n2024-03-14,12,4\n2024-03-15,13,5\n").tags == ("MS", "TS")


def test_a_column_of_milliseconds(read, shown):
    samples = read("Date,Time,Millitm,Tagname,Value\n3/14/2024,08:00:00,250,a,1\n")
    assert shown(samples.block.times) == ["2024-03-14 08:00:00.250000"]


def test_the_time_column_can_be_named(read, shown):
    text = "start,end,a\n2024-03-14 08:00,2024-03-14 09:00,1\n"
    assert shown(read(text).block.times) == ["2024-03-14 09:00:00"]
    assert shown(read(text, time_column="START").block.times) == ["2024-03-14 08:00:00"]


def test_proof_beats_the_saved_day_order_which_beats_doubt(save, shown):
    _, saved = read_settled(save("time;a\n14/03/2024 08:00;1,5\n"))
    assert saved == ReadOptions(day_first=True, decimal=",")
    for day, expected in (("04/03", "2024-03-04"), ("03/14", "2024-03-14")):
        samples = read_samples(save(f"time;a\n{day}/2024 08:00;1\n"), fallback=saved)
        assert shown(samples.block.times) == [f"{expected} 08:00:00"]


def test_typed_times():
    eight = pd.Timestamp("2024-03-14 08:00").value
    assert parse_time(" 2024-03-14 08:00", utc=False, timezone=None) == eight
    assert parse_time("14/03/2024 8:00", utc=True, timezone=None) == eight
    assert parse_time("2024-03-14 16:00", utc=True, timezone="Australia/Perth") == eight
    assert parse_time("2024-03-14T10:00+02:00", utc=True, timezone="Australia/Perth") == eight
    assert parse_time("2024-03-14", utc=False, timezone=None) == pd.Timestamp("2024-03-14").value
    for text in ("", "soon", "08:00", "04/03/2024", "2024-03-14T08:00Z", "9999-01-01", "2024-13-01"):
        with pytest.raises(UserError):
            parse_time(text, utc=False, timezone=None)


def test_a_question_keeps_its_place_finding_and_remedy_apart(save):
    path = save(rows(["04/03/2024 08:00"]))
    with pytest.raises(Question) as asked:
        read_samples(path)
    question = asked.value
    assert (str(question.place), question.place.column) == (f"{path} line 2", "time")
    assert question.finding == "04/03/2024 08:00 could be in March or April."
    assert question.remedies == ("Use `day_first=True` or `day_first=False`.",)
    assert str(question) == f"{question.place}: {question.finding} {question.remedies[0]}"
