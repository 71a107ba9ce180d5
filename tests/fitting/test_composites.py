"""A composite is the mean over its span wherever it is used, and counts when its shift ends in a stop."""

from dataclasses import replace

import numpy as np
import pytest

import softgauge
from softgauge.assessment.assessment import evaluate_sensor
from softgauge.assessment.gains import measure_gains
from softgauge.assessment.tested_fit import fit_sensor
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.settings import Scoring, Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.report.fit_page import report_html
from softgauge.report.summary import summarise
from softgauge.simulate.station import simulate_station
from tests import plants
from tests.plants import for_python
from tests.report.drawn import charts_in, named

SHIFTS = 24


def plant(seed=0, stop=(100, 120)):
    """Shifts of two hours. Every other one has a stop, and every fourth has no data in it."""
    frame = plants.plant(120 * SHIFTS + 1, seed)[1:]
    shift, minute = np.divmod(np.arange(len(frame)), 120)
    stopped = (minute >= stop[0]) & (minute < stop[1]) & (shift % 2 == 0)
    frame = frame.assign(pump=1.0 + (shift % 3 == 0))
    frame.loc[stopped, ["current", "flow", "pump"]] = 0.0
    return frame[~stopped | (shift % 4 == 0)]


def sources(frame, span="2h"):
    running = frame[frame["flow"] > 0]
    lab = running.groupby(running["time"].dt.ceil(span))["density"].mean().reset_index()
    return read_sources([frame.drop(columns="density")], [lab], "density", ReadOptions(composite=span))


def settings(**more):
    return Settings(**{"target": "density", "running": "flow > 100", "workers": 1} | more)


@pytest.fixture(scope="module")
def fit():
    return for_python(fit_sensor(sources(plant()), settings(mode="pump")))


def test_every_shift_is_learned_from_or_tested_on(fit):
    assert len(fit.learned.held_out) + len(fit.assessment.test.measured) == SHIFTS
    assert fit.assessment.test["sensor"].rmse < 0.5 * fit.assessment.measured.values.std()
    assert sum(each.results for each in summarise(fit.assessment, fit).periods) == SHIFTS


def test_operating_points_are_those_of_the_running_plant(fit):
    assert fit.sensor.origin.points.min() > 0


def test_the_plotted_errors_are_the_scored_ones(fit):
    test = fit.assessment.test
    trend = charts_in(report_html(summarise(fit.assessment, fit)))[0]
    for way, errors in zip(("sensor", "with_lab"), trend["lanes"][1]["series"][-2:], strict=True):
        np.testing.assert_allclose(errors["y"][-len(test.measured) :], test.errors(way), atol=1e-4)


def test_a_composite_is_drawn_over_its_span(fit):
    results = fit.assessment.measured
    bars = named(charts_in(report_html(summarise(fit.assessment, fit)))[0], "Measured")
    np.testing.assert_allclose(bars["y"], results.values, atol=1e-4)
    # The axis closes up the gaps, which some shifts have.
    assert np.max(bars["x"] - bars["start"]) == results.spans.max() / 1e6
    assert np.min(bars["x"] - bars["start"]) >= 100 * 60_000


def test_a_gain_that_the_sensor_lacks_is_within_its_margin(fit):
    frame = plant()
    steeper = sources(frame.assign(density=frame["density"] + 0.4 * (frame["current"] - 80))).lab
    gains = measure_gains(fit.sensor, replace(fit.assessment, measured=steeper))
    (current,) = (gain for gain in gains if gain.tag == "current")
    assert abs(0.8 - current.gain) < current.margin < 1.2


def test_an_evaluation_scores_each_whole_span_in_the_mode_of_most_of_it(fit):
    later = sources(plants.later(plant(1, stop=(50, 70))))
    tested = evaluate_sensor(fit.sensor, later, Scoring())
    first = tested.test.estimates
    assert first["with_lab"][0] == pytest.approx(first["sensor"][0])
    assert [(each.mode, each.count) for each in tested.by_mode] == [("1", 16), ("2", 8)]


def test_an_evaluation_needs_half_of_a_span(fit):
    frame = plants.later(plant(1))[:700]
    lab, cut = sources(frame).lab, frame.drop(frame.index[250:335])
    scored = evaluate_sensor(fit.sensor, replace(sources(cut), lab=lab), Scoring()).test.measured
    np.testing.assert_array_equal(scored.values, np.delete(lab.values, 2))


def test_the_exported_block_is_not_scored_on_what_it_holds_in_a_stop():
    fit = for_python(fit_sensor(sources(plant(stop=(70, 120))), settings(recipe="equation", exclude="pump")))
    block = fit.sensor.blend.members[0].model.block
    assert block.rmse[0] == pytest.approx(block.sensor_rmse[0], abs=0.02)


def test_stops_are_found_though_shifts_end_in_them():
    found = make_dataset(sources(plant()), settings(running=None, exclude="pump"), 0.15)
    assert found.detected["running"] == "current > 8 or flow > 100"


@pytest.mark.parametrize(
    ("chosen", "lost"), [({"valid": "flow > 100"}, 0), ({"skip": "2024-03-14 02:00/2024-03-14 04:00"}, 1)]
)
def test_a_shift_is_not_left_out_for_its_last_minute(chosen, lost):
    assert len(make_dataset(sources(plant()), settings(**chosen), 0.15).measured) == SHIFTS - lost


def surveyed(frame, span="2h"):
    tags, lab = frame.drop(columns="density"), frame[frame["flow"] > 0]
    lab = lab.groupby(lab["time"].dt.ceil(span))["density"].mean().reset_index()
    return softgauge.inspect(tags, "density", lab=lab, composite=span, running="flow > 100").target.survey


def test_a_tag_is_matched_with_the_result_over_its_span():
    current, *_ = surveyed(plant()).relevance
    assert (current.tag, current.correlation > 0.8) == ("current", True)
    assert current.dead_time is None or current.dead_time < 15 * plants.MINUTE


def test_a_copy_of_the_results_is_found_where_every_shift_ends_in_a_stop():
    frame = plants.plant(120 * SHIFTS + 1)[1:]
    frame.loc[np.arange(len(frame)) % 120 >= 100, "flow"] = 0.0
    shift = frame["time"].dt.ceil("2h")
    frame["typed"] = frame["density"].where(frame["flow"] > 0).groupby(shift).transform("mean")
    assert surveyed(frame).leaks == {"typed": "a copy of the target"}


@pytest.mark.parametrize("hours", [0, 8])
def test_half_a_span_is_no_late_clock(hours):
    made = simulate_station(16, seed=2)
    frame = made.tags.rename(columns={"flow_rate": "flow"})
    clock = surveyed(frame.assign(density=made.truth["feed_density"].shift(60 * hours)), "4h").clock
    assert (clock.late if clock else 0) == hours * 60 * plants.MINUTE
