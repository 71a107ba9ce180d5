import io
from contextlib import redirect_stdout
from dataclasses import replace

import pytest

from softgauge.report.terminal import print_summary
from softgauge.report.words import about, fixed, number, share


def printed(summary, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(stream):
        print_summary(summary)
    stream.seek(0)
    return stream.read()


def test_the_verdict_is_the_whole_first_line_and_warnings_follow_it(awkward):
    assert len(awkward.verdict.text) > 80
    lines = printed(replace(awkward, warnings=("Mind the gap.",))).splitlines()
    assert lines[:2] == [awkward.verdict.text, "Warning: Mind the gap."]


def test_only_the_results_that_the_verdict_is_about_are_tabled(awkward):
    text = printed(awkward)
    (rmse,) = (line.split()[3] for line in text.splitlines() if line.startswith("Sensor, inputs"))
    assert float(rmse) == pytest.approx(awkward.test.running["sensor"].rmse, rel=0.005)
    assert f"{len(awkward.test.measured) - 30} test results while running" in text


def test_tag_names_are_neither_markup_nor_control_codes(awkward):
    text = printed(replace(awkward, notes=("\x1b[2J :smile:",)))
    assert all(each.tag in text for each in awkward.inputs)
    assert "\x1b" not in text
    assert ":smile:" in text


def test_a_windows_code_page_gets_escapes_for_what_it_lacks(awkward):
    assert r"[bold red]\u7535\u6d41[/x]" in printed(awkward, "cp1252")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(0.83), "0.830"),
        (number(9.996), "10.0"),
        (number(-12345.6), "-12,346"),
        (number(0.000123456), "0.000123"),
        (number(3e30), "3.00e+30"),
        (number(None), "-"),
        (fixed(-0.001), "0.00"),
        (share(0.001), "<1%"),
        (share(0.999), ">99%"),
        (share(1.0), "100%"),
        (about(90 * 10**9), "90 s"),
        (about(3600 * 10**9), "1 h"),
    ],
)
def test_numbers_are_rounded_without_misleading(text, expected):
    assert text == expected
