from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.assessment.scores import Scoreboard, beside_rivals
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import DAY, SECOND
from softgauge.report.charts import Chart, Lane, Series, TimeAxis
from softgauge.report.figures import parity_chart
from softgauge.report.fit_page import report_html
from softgauge.report.page import draw
from softgauge.report.summary import summarise
from softgauge.sensor.estimates import Estimates
from tests.plants import MINUTE
from tests.report.drawn import charts_in, named


@st.composite
def readings(draw):
    """Times with gaps of any length, and values of which some are unknown."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    rows = draw(st.integers(1, 3000))
    gaps = random.random(rows) < draw(st.sampled_from([0, 0.003, 0.3]))
    times = SECOND * np.cumsum(np.where(gaps, 10 ** random.integers(1, 7, rows), 1))
    unknown = random.random(rows) < draw(st.sampled_from([0, 0.2, 1]))
    return times, np.where(unknown, np.nan, random.normal(size=rows))


@given(readings())
def test_a_thinned_band_is_as_wide_as_its_rows_and_never_crosses_a_gap(case):
    times, values = case
    axis = replace(TimeAxis.of_rows(times, SECOND), columns=100)
    band = axis.series("band", "", "blue", times, values - 1, values + 1)
    drawn = np.isfinite(band.y)
    known = np.isfinite(values)
    assert drawn.sum() <= 102
    if known.any():
        point = band.x[drawn].searchsorted(axis.place(times[known]), side="right") - 1
        assert (band.y[drawn][point] <= values[known] - 1).all()
        assert (band.upper[drawn][point] >= values[known] + 1).all()
    gaps_before = axis.place(axis.gaps[:, 1]).searchsorted(band.x, side="right")
    assert not np.diff(gaps_before)[drawn[1:] & drawn[:-1]].any()


@given(readings())
def test_the_axis_keeps_order_and_the_pace_between_gaps(case):
    times, _ = case
    steps = np.diff(TimeAxis.of_rows(times, SECOND).place(times))
    assert (steps > 0).all()
    np.testing.assert_allclose(steps[np.diff(times) == SECOND], 1000, atol=1)


@given(st.integers(1, 30_000), st.floats(0, 0.9), st.floats(0.001, 1), st.integers(0, 99))
def test_a_view_is_of_bounded_size_and_keeps_every_peak(rows, left, width, seed):
    random = np.random.default_rng(seed)
    times = random.integers(1, 9, rows).cumsum() * SECOND
    values = random.normal(size=rows)
    values[random.random(rows) < 0.05] = random.choice([np.nan, np.inf])
    times[rows // 2 :] += seed % 2 * 10**6 * SECOND
    gaps = times[None, rows // 2 - 1 : rows // 2 + 1] if seed % 2 and rows > 1 else np.zeros((0, 2), int)
    axis = TimeAxis.over(0, int(times[-1]), gaps).moved(left, left + width, SECOND)
    (line,) = axis.lane("tag", times, values, {}).series
    wanted = values[(times >= axis.start) & (times <= axis.end) & np.isfinite(values)]
    inside = (line.x >= axis.range[0]) & (line.x <= axis.range[1])
    assert len(line.x) <= axis.columns + 2
    assert np.isfinite(line.y).all()
    assert inside.any() == bool(len(wanted))
    if len(wanted):
        high = line.y if line.upper is None else line.upper
        assert (line.y[inside].min(), high[inside].max()) == (wanted.min(), wanted.max())


def test_a_line_breaks_where_there_is_no_estimate():
    values = np.array([1, 2, np.nan, 3, 4])
    line = TimeAxis.over(0, 4 * SECOND).series("line", "", "blue", SECOND * np.arange(5), values)
    np.testing.assert_array_equal(line.y, values)


def test_a_tag_s_line_breaks_at_a_gap_which_is_shaded():
    times = np.r_[np.arange(500), np.arange(509, 1000)] * SECOND
    gaps = np.array([[499, 509]]) * SECOND
    shade, line = TimeAxis.over(0, 1000 * SECOND, gaps).lane("tag", times, np.ones(991), {"gap": gaps}).series
    assert np.flatnonzero(np.isnan(line.y)).tolist() == [500]
    assert [*shade.start, *shade.x] == [499_000, 509_000]


def test_shaded_spans_that_touch_or_overlap_are_joined():
    spans = np.array([[50, 60], [10, 30], [15, 20], [30, 40], [200, 300]]) * SECOND
    shade = TimeAxis.over(0, 100 * SECOND).shade("bad", "bad", spans)
    assert (shade.start.tolist(), shade.x.tolist()) == ([10_000, 50_000], [40_000, 60_000])


def test_two_days_a_year_apart_share_the_width_and_a_drag_finds_its_day():
    axis = TimeAxis.over(0, 366 * DAY, np.array([[1, 365]]) * DAY)
    assert axis.place(DAY) / axis.range[1] == pytest.approx(0.5, abs=0.01)
    chosen = axis.moved(0.75, 1, SECOND)
    assert (chosen.start / DAY, chosen.end / DAY) == pytest.approx((365.5, 366), abs=0.01)


def test_one_wild_value_spoils_none_after_it():
    values = np.sin(np.arange(100.0))
    values[[10, 20]] = 3e38, np.nan
    chart = Chart("", [Lane("", [Series("line", "", "blue", np.arange(100), values)])])
    read = named(*charts_in(draw(chart, "")), "")["y"]
    assert read[10] > 1e9
    np.testing.assert_allclose(read[11:], values[11:], atol=1e-4)


def test_a_line_that_is_level_but_for_rounding_is_drawn_at_its_level():
    values = 4.78 + 1e-15 * np.arange(10)
    chart = Chart("", [Lane("", [Series("line", "", "blue", np.arange(10), values)])])
    np.testing.assert_allclose(named(*charts_in(draw(chart, "")), "")["y"], values)


def test_a_slip_among_few_results_costs_the_others_no_figures():
    values = np.array([31.25, 999_999, 30.5, 32.75, 29.0])
    chart = Chart("", [Lane("", [Series("dots", "", "ink", np.arange(5), values)])])
    np.testing.assert_array_equal(named(*charts_in(draw(chart, "")), "")["y"], values)


def test_a_lost_tag_is_no_stop_whatever_its_name(awkward):
    rows = awkward.assessment.estimates
    lost = replace(rows, estimate=np.nan * rows.estimate, reason=np.full(len(rows), "missing: pump stopped"))
    trend = charts_in(report_html(replace(awkward, assessment=replace(awkward.assessment, estimates=lost))))[
        0
    ]
    assert [len(named(trend, name)["x"]) for name in ("No data", "Stopped", "Inputs lost")] == [2, 0, 3]


def test_gaps_of_months_leave_the_axis_to_the_data(awkward):
    trend = charts_in(report_html(awkward))[0]
    assert len(trend["time"]["spans"]) == 3
    assert trend["range"][1] < 1.02 * len(awkward.assessment.estimates) * 60_000


def test_two_million_rows_make_a_small_page_that_keeps_a_lone_spike(awkward_fit):
    rows, sensor = 2_000_000, awkward_fit.sensor
    times, values = MINUTE * np.arange(rows), np.random.default_rng(0).normal(31, 1, rows)
    good, flags = np.full(rows, "good", object), np.zeros((rows, len(sensor.inputs)), np.uint8)
    estimates = Estimates(times, values, *[values - 1, values + 1] * 2, values, values, good, good, flags, ())
    measured, test = values[::-1].copy(), rows * 85 // 100
    measured[-1234] = 310
    ways = dict.fromkeys(["sensor", "with_lab"], values)
    board = Scoreboard(LabResults.of(times, measured), ways, measured > 99, sensor.profile).only(np.s_[test:])
    assessment = replace(
        awkward_fit.assessment,
        estimates=estimates,
        corrected=estimates.since(times[test]),
        measured=LabResults.of(times, measured),
        test=beside_rivals(board, NO_RESULTS),
        earlier=(),
    )
    page = report_html(summarise(assessment, awkward_fit))
    trend, parity, *_ = charts_in(page)
    assert named(trend, "Measured")["upper"].max() == parity["lanes"][0]["series"][0]["x"].max() == 310
    assert len(page) < 12_000_000


def test_the_parity_plot_hides_no_result():
    dots, perfect = parity_chart(np.r_[np.arange(999.0), 9000], np.arange(1000.0), "").lanes[0].series
    assert len(dots.x) == 1000
    assert perfect.x.tolist() == perfect.y.tolist() == [0, 9000]
