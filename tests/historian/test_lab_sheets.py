import pandas as pd
import pytest

from softgauge.core.errors import Question, UserError
from softgauge.core.times import HOUR, NO_TIME
from softgauge.historian.lab import offered_results, read_lab
from softgauge.historian.options import ReadOptions

A, B, C = "2024-03-13 22:00:00", "2024-03-14 02:00:00", "2024-03-14 06:00:00"


@pytest.fixture
def lab(save):
    def read(text, utc=False, **options):
        return read_lab(save(text, "lab.csv"), "feed_density", ReadOptions(**options), utc=utc)[0]

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"time,feed_density\n{B},30.5\n{A},31.2\n",
        f"Sample no,Sampled,Solids,By\n1,{A},31.2,Ana\n2,{B},30.5,Li\n",
        f'id,time,pH,Feed Density (%),Comment\nS-1,{A},7,31.2,"a, b"\nS-2,{B},8,30.5\nS-3,{C},9,\n',
        f"time,feed_density\n{A},31.2 %\n{B},30.5%\n{C},void\n{C},n/a\nAverage,30.85\n",
        'Date;Time;feed_density\n13.03.2024;22:00;31,2\n;2:00;30,5\n;6:00;"lost"\n',
        "Date,Time,feed_density\n13 Mar 2024,,\n,10 PM,31.2\n14 Mar 2024,,\n,2 AM,30.5\n",
        "Date,Time,feed_density\n14/03/2024,06:00,\n,02:00,30.5\n13/03/2024,22:00,31.2\n",
        "Date,Time,feed_density\n13/03/2024,2200,31.2\n14/03/2024,0200,30.5\n",
        f"Reported,Collected,feed_density\n{B},{A},31.2\n{C},{B},30.5\n",
        f"Received,When,feed_density\n{B},{A},31.2\n{C},{B},30.5\n",
        f"time,pH,time,feed_density\n2024-03-01 08:00,7,{A},31.2\n2024-03-02 08:00,8,{B},30.5\n",
        f"Time,Test,Result,Unit\n{A},pH,7,\n{A},Feed density,31.2,%\n{B},Feed density,30.5,%\n",
        f"time,feed_density\n{A},31.2\n{B},30.5\n{B},30.5\n",
    ],
)
def test_sheets_as_labs_keep_them(text, lab, shown):
    sheet = lab(text)
    assert (shown(sheet.sampled), sheet.values.tolist(), {*sheet.available}) == (
        [A, B],
        [31.2, 30.5],
        {NO_TIME},
    )
    assert sheet.unit == ("%" if "%" in text else "")


def test_what_is_left_out_is_announced(lab):
    notes = " ".join(lab(f"time,feed_density\n{A},29\n{A},31.2\n{B},lost\n").notes)
    assert "line 4: left out 1 lab result without a usable number, such as 'lost'" in notes
    assert "disagree by over 5%" in notes
    assert "line 3 (29, 31.2)" in notes


@pytest.mark.parametrize("cell", ["2024-03-14 01:30", "01:30"])
def test_arrival_times(cell, lab):
    sheet = lab(f"Available At,time,feed_density\n,{B},30.5\n{cell},{A},31.2\n")
    assert sheet.available.tolist() == [pd.Timestamp("2024-03-14 01:30").value, NO_TIME]


def test_an_empty_arrival_column(lab):
    assert lab(f"time,feed_density,available_at\n{A},31.2,\n").available.tolist() == [NO_TIME]


def test_zones_never_misalign(lab, shown):
    for stamp, utc in ((A, True), (A + "Z", False)):
        with pytest.raises(UserError, match="`timezone="):
            lab(f"time,feed_density\n{stamp},31.2\n", utc)
    sheet = lab(f"time,feed_density,available_at\n{A},31.2,{B}\n", True, timezone="Australia/Perth")
    assert shown([*sheet.sampled, *sheet.available]) == ["2024-03-13 14:00:00", "2024-03-13 18:00:00"]


def test_the_plant_files_decimal_point_makes_no_thousand_of_a_lab_result():
    sheet = pd.DataFrame({"time": [A], "feed_density": ["1,200"]})
    with pytest.raises(UserError, match="`decimal=comma`"):
        read_lab(sheet, "feed_density", ReadOptions(), utc=False, fallback=ReadOptions(decimal="."))
    results = read_lab(sheet, "feed_density", ReadOptions(decimal="."), utc=False)[0]
    assert results.values.tolist() == [1200]


def test_the_plant_files_options_count_only_where_they_apply(lab, shown):
    options = {"day_first": False, "decimal": ",", "sheet": "Pump", "time_column": "Zeit"}
    sheet = lab("time,feed_density\n13/03/2024 22:00,31.2\n", **options)
    assert (shown(sheet.sampled), sheet.values.tolist()) == ([A], [31.2])
    sheet = lab("time;feed_density\n04/03/2024 22:00;1,240\n", **options)
    assert (shown(sheet.sampled), sheet.values.tolist()) == (["2024-04-03 22:00:00"], [1.24])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"time,pH,feed densty\n{A},7,31\n", "Did you mean 'feed densty'"),
        (f"time\n{A}\n{B}\n", "no columns of numbers. There are no names to choose from"),
        ("feed_density\n31\n32\n", "no sampling dates"),
        ("time,feed_density\n08:00,31\n", "no sampling dates"),
        (f"time,feed_density\n{A},lost\n", "only cells such as 'lost'"),
        (f"time,feed_density,available_at\n{B},31,{A}\n", "line 2.*before the sample"),
        (f"time,feed_density,available_at\n{A},31,{B}\n{B},31,2024-03-41 08:00\n", "line 3.*not a date"),
        ("Date,Time,feed_density\n2024-03-14,08:00,31\n2024-03-14,night,32\n", "line 3"),
        (f"Start,feed_density\n{A},31\n", "`composite=12h`"),
        (f"Start,End,feed_density\n{B},{A},31\n", "line 2.*not a time after"),
        ("Date,feed_density\n2024-03-14,31\n2024-03-14,32\n", "no times of day"),
        (
            "Date,Shift,feed_density\n2024-03-14,Day,31\n2024-03-14,Night,32\n",
            "`lab_shift=Day=06:00` `lab_shift=Night=18:00`",
        ),
        (f"time,Stream,feed_density\n{A},Feed,31\n{B},Underflow,60\n", "'Feed', 'Underflow'"),
        (f"time,Sample,feed_density\n{A},Feed,31\n{B},Tail,60\n", '`lab_where="Sample=Feed"`'),
        (f"time,Test,Result\n{A},pH,7\n{B},Cu,1\n", "no results for 'feed_density'"),
    ],
)
def test_sheets_that_cannot_be_trusted(text, message, lab):
    with pytest.raises(UserError, match=message):
        lab(text)


SHEET = """Date,Shift,Sample Point,% Solids,Cu %,Au g/t,Comments
06/01/2025,Day,Thickener Feed,31.7,0.098,<0.5,
06/01/2025,Day,Thickener U/F,62.7,0.077,<0.5,
06/01/2025,Night,Thickener Feed,33.8,0.093,<0.5,
06/01/2025,Night,Thickener Feed,34.1,,,repeat
"""
SHIFTS = ["Day=06:00", "Night=18:00"]
FEED = "Sample Point=Thickener Feed"


def spans(sheet):
    """Each result's start, end and value, with the days of January 2025 as `06 18:00`."""
    bounds = (
        pd.to_datetime(times).strftime("%d %H:%M") for times in (sheet.sampled - sheet.spans, sheet.sampled)
    )
    return list(zip(*bounds, sheet.values.round(3).tolist(), strict=True))


@pytest.mark.parametrize(
    ("target", "where", "day", "night"),
    [
        ("% Solids", [FEED], 31.7, 33.95),
        ("% Solids", ["sample point = *feed", "Comments!=*REP*"], 31.7, 33.8),
        ("Au g/t", [FEED], 0.25, 0.25),
    ],
)
def test_a_sheet_of_shift_composites_and_the_same_from_saved_options(target, where, day, night, save):
    options = ReadOptions(day_first=True, lab_where=where, lab_shift=SHIFTS)
    for given, saved in (options, None), (ReadOptions(), options):
        sheet = read_lab(save(SHEET), target, given, utc=False, fallback=saved)[0]
        assert spans(sheet) == [("06 06:00", "06 18:00", day), ("06 18:00", "07 06:00", night)]


def test_each_question_about_a_sheet_has_a_place_and_an_answer_that_settles_it(save):
    options, asked = {}, []
    while len(asked) < 5:
        try:
            sheet = read_lab(save(SHEET), "density", ReadOptions(**options), utc=False)[0]
            break
        except Question as question:
            asked.append(question.place)
            options |= next(iter(question.choices.values()))
    assert {place.excerpt[2][:2] for place in asked} == {("06/01/2025", "Day")}
    assert [place.column for place in asked] == ["Date", "% Solids", "Shift", "Sample Point"]
    assert spans(sheet) == [("06 06:00", "06 18:00", 31.7), ("06 18:00", "07 06:00", 33.95)]


@pytest.mark.parametrize(
    ("header", "day", "night", "options"),
    [
        ("Start;End", "2025-01-06 06:00;2025-01-06 18:00", "2025-01-06 18:00;2025-01-07 06:00", {}),
        ("Date;From;To", "2025-01-06;06:00;18:00", "2025-01-06;18:00;06:00", {}),
        ("Date;End time;Start time", "2025-01-06;1800;600", "2025-01-06;600;1800", {}),
        (
            "Start date;Start time;End date;End time",
            "6 Jan 25;6:00;6 Jan 25;18:00",
            "6 Jan 25;18:00;7 Jan 25;6:00",
            {},
        ),
        ("Date;Period", "2025-01-06;06:00-18:00", "2025-01-06;18:00 - 06:00", {}),
        ("Date;Shift", "2025-01-06;6am to 6pm", ";6pm to 6am", {}),
        ("Date;Hours", "2025-01-06;0600-1800", "2025-01-06;1800-0600", {}),
        ("Sampled", "2025-01-06 06:00-18:00", "2025-01-06 18:00-06:00", {"composite": "1h"}),
        ("Sampled", "2025-01-06 18:00", "2025-01-07 06:00", {"composite": "12h"}),
        ("Sampled", "2025-01-06 20:00", "2025-01-07 08:00", {"composite": "12h", "lab_offset": "-2h"}),
        ("Start", "2025-01-06 06:00", "2025-01-06 18:00", {"composite": "12h"}),
        ("Date;Shift", "2025-01-06;DAY SHIFT", ";night", {"lab_shift": SHIFTS}),
        ("Date;Crew", "2025-01-06;Day", "2025-01-06;Night", {"lab_shift": SHIFTS}),
        ("Date;Turno", "2025-01-06;1", "2025-01-06;2", {"lab_shift": ["1=06:00-18:00", "2=18:00-06:00"]}),
        ("Date;Time;Shift", "2025-01-06;17:30;Day", "2025-01-07;06:10;Night", {"lab_shift": SHIFTS}),
    ],
)
def test_ways_to_write_a_composite(header, day, night, options, lab):
    sheet = lab(f"{header};feed_density\n{day};31\n{night};32\n", **options)
    assert spans(sheet) == [("06 06:00", "06 18:00", 31), ("06 18:00", "07 06:00", 32)]


def test_a_shift_is_longer_in_the_night_that_the_clocks_go_back(lab):
    text = "Date,Shift,feed_density\n2024-10-26,Night,31\n"
    assert lab(text, True, timezone="Europe/Berlin", lab_shift=SHIFTS).spans.tolist() == [13 * HOUR]


def test_a_daily_composite_needs_the_time_that_it_ends(lab):
    text = "Date,feed_density\n2025-01-06,31\n"
    with pytest.raises(Question, match="`lab_offset=30h`"):
        lab(text, composite="24h")
    assert spans(lab(text, composite="24h", lab_offset="+30h")) == [("06 06:00", "07 06:00", 31)]


def test_results_with_remarks_and_limits(lab):
    cells = ["31.5 (rpt)", "31.6*", "< 0.5", ">60", "BDL", "31 (void)", "31.7 % repeat"]
    sheet = lab(
        "time,feed_density\n" + "".join(f"2025-01-06 0{n}:00,{cell}\n" for n, cell in enumerate(cells))
    )
    assert sheet.values.tolist() == [31.5, 31.6, 0.25, 60, 0.25, 31.7]


def test_a_mean_of_repeats_is_not_known_before_the_last_of_them(lab, shown):
    sheet = lab(f"time,feed_density,available_at\n{A},31,{B}\n{A},32,{C}\n")
    assert (sheet.values.tolist(), shown(sheet.available)) == ([31.5], [C])


@pytest.mark.parametrize(
    ("name", "cell"), [("Pulp SG", 1.25), ("Density (kg/m3)", 1250), ("% Solids", 31.7647)]
)
def test_pulp_density_becomes_percent_solids(name, cell, save):
    path = save(f"time,Cu,{name}\n{A},0.4,{cell}\n")
    sheet = read_lab(path, "% Solids", ReadOptions(lab_solids_sg=2.7), utc=False)[0]
    assert sheet.values == pytest.approx([31.7647])
    if name == "Pulp SG":
        assert read_lab(path, name, ReadOptions(), utc=False)[0].values == [1.25]
        with pytest.raises(Question, match="`lab_solids_sg="):
            read_lab(path, "% Solids", ReadOptions(), utc=False)[0]


@pytest.mark.parametrize("heading", ["Test", "Analyte Name", "Determinand"])
def test_a_lims_sheet_offers_its_tests(heading, save):
    rows = [
        f"{time},{point},{test},{value},{unit}"
        for time in (A, B)
        for point, test, value, unit in (("Feed", "Solids", 31, "%"), ("Feed", "P80", 106, "µm"))
    ]
    path = save("\n".join([f"Sampled,Sample Point,{heading},Result,Unit", *rows]))
    options = ReadOptions(lab_where="Sample Point=Feed")
    offered, _ = offered_results(path, options)
    assert list(offered) == ["Solids", "P80"]
    with pytest.raises(Question, match="'Solids', 'P80'") as asked:
        read_lab(path, "grind", options, utc=False)
    assert asked.value.choices == offered
    for target, answer in ("grind", offered["P80"]), ("P80", {}), ("P80", {"lab_column": "Result"}):
        sheet = read_lab(path, target, ReadOptions(**answer), utc=False)[0]
        assert (sheet.values.tolist(), sheet.unit) == ([106, 106], "µm")


def test_a_sheet_offers_its_columns_of_results(save):
    offered, place = offered_results(save(SHEET), ReadOptions())
    assert offered == {name: {"lab_column": name} for name in ("% Solids", "Cu %", "Au g/t")}
    assert place.excerpt[2][0] == "06/01/2025"


@pytest.mark.parametrize("time", ["", B])
@pytest.mark.parametrize(
    ("heading", "ordinary", "check", "where"),
    [
        ("QC Type", "", "Method blank", ()),
        ("Sample Type", "Routine", "CRM", ()),
        ("Sample ID", "S-1", "STD-07", ()),
        ("Comments", "", "lab check", "Comments!=*check"),
    ],
)
def test_a_labs_own_checks_are_no_results(heading, ordinary, check, where, time, lab):
    rows = [f"{A},{ordinary},31.2", f"{time},{check},0.01", f"{B},{ordinary},30.5"]
    sheet = lab("\n".join([f"time,{heading},feed_density", *rows]), lab_where=where)
    assert sheet.values.tolist() == [31.2, 30.5]


def test_a_days_total_is_no_shift(lab):
    text = "Date,Shift,feed_density\n2025-01-06,Day,31\n,Night,32\n,Daily average,31.5\n"
    assert spans(lab(text, lab_shift=SHIFTS)) == [("06 06:00", "06 18:00", 31), ("06 18:00", "07 06:00", 32)]
