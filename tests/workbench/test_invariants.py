import html
import re
import tomllib
from contextlib import suppress

import numpy as np
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from softgauge.core.errors import UserError
from softgauge.core.times import DAY, SECOND
from softgauge.core.words import Clock
from softgauge.report.lanes import WIDTH, View
from softgauge.workbench.controls import CHOICES, RowsControl, enter, offered_message, read_number
from softgauge.workbench.pages import with_links

TYPED = st.lists(st.text(st.sampled_from("ab1 .,=\"'\\#[]\né-"), max_size=6), min_size=6, max_size=6)


@given(st.lists(st.tuples(st.sampled_from(CHOICES), TYPED), min_size=10, max_size=30))
def test_the_file_holds_what_was_typed_last_in_each_control(edits):
    text, expected = "", {}
    for control, typed in edits:
        with suppress(UserError):  # A row without a name of its own.
            enter(document := tomlkit.parse(text), CHOICES, {control.name: typed})
            text = tomlkit.dumps(document)
            enter(expected, CHOICES, {control.name: typed})
    assert tomllib.loads(text) == expected
    for control in CHOICES:
        shown = [control.text(expected)]
        if isinstance(control, RowsControl):
            shown = [cell for row in control.cells(expected) for cell in row]
        assert control.value(shown) == control.stored(expected)


@pytest.mark.parametrize(("text", "number"), [("2,7", 2.7), ("0,125", 0.125), ("−3", -3), ("1e-3", 0.001)])
def test_a_number_is_read_as_it_is_typed(text, number):
    assert read_number(text) == number


@pytest.mark.parametrize("text", ["1,300", "1.300,5", "nan", "2.7 t/m3", "9" * 400])
def test_no_number_is_guessed(text):
    with pytest.raises(UserError):
        read_number(text)


@given(st.integers(1, 30_000), st.floats(0, 0.9), st.floats(0.001, 1), st.integers(0, 99))
def test_a_view_is_of_bounded_size_and_keeps_every_peak(rows, left, width, seed):
    rng = np.random.default_rng(seed)
    times, values = rng.integers(1, 9, rows).cumsum() * SECOND, rng.normal(size=rows)
    values[rng.random(rows) < 0.05] = rng.choice([np.nan, np.inf])
    times[rows // 2 :] += seed % 2 * 10**6 * SECOND
    gaps = times[None, rows // 2 - 1 : rows // 2 + 1] if seed % 2 and rows > 1 else np.zeros((0, 2), int)
    view = View.over(0, int(times[-1]), gaps).moved(left, left + width, SECOND)
    at, low, high = view._points(times, values)
    wanted = values[(times >= view.start) & (times <= view.end) & np.isfinite(values)]
    inside = (at >= view.start) & (at <= view.end)
    assert len(at) <= WIDTH + 2
    assert inside.any() == bool(len(wanted))
    if len(wanted):
        assert (low[inside].min(), high[inside].max()) == (wanted.min(), wanted.max())
    assert "nan" not in view.lane("tag", times, values, {}).paths.get("trend", "")


def test_a_line_breaks_at_a_gap_and_a_slip_does_not_flatten_it():
    times = np.r_[np.arange(500), np.arange(509, 1000)] * SECOND
    values, gaps = np.sin(np.arange(991) / 9), np.array([[499, 509]]) * SECOND
    values[50] = 999
    lane = View.over(0, 1000 * SECOND, gaps).lane("tag", times, values, {"gap": gaps})
    assert re.findall(r"M([\d.]+)", lane.paths["trend"]) == ["0.0", "509.0"]
    assert lane.paths["gap"] == "M499 0H509V100H499z"
    assert lane.top == "▲ 1.000"
    assert (50, "999.0") in lane.readings


def test_two_days_a_year_apart_share_the_width_and_a_drag_finds_its_day():
    view = View.over(0, 366 * DAY, np.array([[1, 365]]) * DAY)
    assert [text for _, text in view.ticks(Clock(False, SECOND))] == [
        "01 Jan 00:00",
        "01 Jan 12:00",
        "01 Jan 00:00",
        "01 Jan 12:00",
    ]
    chosen = view.moved(0.75, 1, SECOND)
    assert (chosen.start / DAY, chosen.end / DAY) == pytest.approx((365.5, 366), abs=0.01)


@pytest.mark.parametrize(
    ("sentences", "shown"),
    [
        (["Cannot write: it is full.", "Give another `out=`."], "Cannot write: it is full."),
        (["It is in use.", "Let it end.", "Or give another `out=`."], "It is in use. Let it end."),
        (
            ["`pump=` has no level.", "Add `pump.usual_density=`."],
            "<Pump> has no level. Add <Usual density>.",
        ),
        (['Set `opcua.security="sign"`.', "Or `opcua.plain_password=True`."], "Set <Security> = sign."),
        (["Which?", "Set `day_first=False`."], "Which? Set <Date order> = month first."),
        (["No tag 'solids_sg' or `a [pump]`, --mode."], "No tag 'solids_sg' or `a [pump]`, --mode."),
        (["`network=` leaves nothing to search."], "[network] leaves nothing to search."),
    ],
)
def test_a_message_names_controls_and_offers_nothing_that_the_pages_lack(sentences, shown):
    linked = re.sub("<a .*?>(.*?)</a>", r"<\1>", str(with_links(offered_message(UserError(*sentences)))))
    assert html.unescape(re.sub("</?code>", "", linked)) == shown
