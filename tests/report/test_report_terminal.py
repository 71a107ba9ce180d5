import io
from contextlib import redirect_stdout
from dataclasses import replace

import pytest

from softgauge.core.words import about, fixed, number, share
from softgauge.report.terminal import print_summary


def warned(summary, *warnings):
    return replace(summary, assessment=replace(summary.assessment, other_warnings=warnings))


def printed(summary, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(stream):
        print_summary(summary)
    stream.seek(0)
    return stream.read()


def test_the_verdict_is_the_first_line_and_is_about_running_rows(awkward):
    lines = printed(warned(awkward, "Mind the gap.")).splitlines()
    assert lines[:2] == [awkward.verdict.text, f"Next: {awkward.verdict.next_step}"]
    assert {"Dropped: spare.", "Warning: Mind the gap."} <= set(lines)
    assert awkward.verdict.periods[-1].count == len(awkward.test.measured) - 30
    assert "results while running" in lines[0]


def test_warnings_that_there_is_no_room_for_are_counted(awkward):
    text = printed(warned(awkward, *["word " * 30] * 9))
    assert len(text.split()) < 140
    assert f"The report has {9 - text.count('Warning:')} more warnings" in text


def test_tag_names_are_neither_markup_nor_control_codes(awkward):
    text = printed(warned(awkward, "\x1b[2J :smile: [bold red]电流[/x]"), "cp1252")
    assert "\x1b" not in text
    assert r":smile: [bold red]\u7535\u6d41[/x]" in text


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
