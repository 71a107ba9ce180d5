"""One plant of each kind in `benchmarks/cases.py`, with the figures that a user may expect of it."""

from unittest import mock

import numpy as np
import pytest

import softgauge
from benchmarks import cases
from softgauge.fitting.methods.auto import FAMILIES
from softgauge.sensor.advice import find_drift
from tests import plants


@pytest.fixture(autouse=True)
def without_networks(monkeypatch):
    """They and the earlier periods take most of a fit's time, and no case is about them."""
    monkeypatch.setattr("softgauge.assessment.tested_fit.earlier_periods", lambda *_: [])
    with mock.patch.dict(FAMILIES):  # Unlike monkeypatch, it also restores the order, which a fit depends on.
        del FAMILIES["recurrent"]
        yield


@pytest.mark.parametrize(
    ("case", "seed", "limits"),
    [
        (cases.reagent_stops_too, 1, {"good with no feed": (0, 0)}),
        (cases.result_in_a_shutdown, 2, {"good while stopped": (0, 0)}),
        (cases.flush_before_a_stop, 3, {"error after the restart": (0, 1), "good and 4 off": (0, 0)}),
        (cases.recurring_excursions, 2, {"good and under 10": (0, 0.1), "rejected": (0, 1)}),
        (cases.four_decades, 0, {"good and 3 times off": (0, 0.01), "good": (0.9, 1)}),
        (cases.four_decades, 1, {"good and 3 times off": (0, 0.02), "good": (0.9, 1)}),
        (cases.four_decades, 2, {"good and 3 times off": (0, 0.06), "good": (0.9, 1)}),
        (cases.recovery, 1, {"highest estimate": (99, 100.1)}),
        (cases.mostly_zero, 1, {"zeros good": (0.9, 1), "rejected": (0, 0)}),
        (cases.batch_cycle, 1, {"is an input": (1, 1), "rmse": (0, 0.7)}),
        (cases.totaliser, 1, {"is an input": (0, 0), "covered": (0.8, 1)}),
        (
            cases.stuck_lab,
            2,
            {"error over that with no lab": (0, 1.5), "covered": (0.85, 1), "good": (0, 0.1)},
        ),
        (cases.composites, 2, {"lower edge's slope": (0.7, 1.3), "upper edge's slope": (0.7, 1.3)}),
        (cases.two_pumps, 1, {"bias between the pumps": (0, 0.5), "good": (0.9, 1)}),
        (
            cases.lost_instruments,
            3,
            {
                "estimated": (1, 1),
                "rejected": (0, 0),
                "error over the mean's": (0, 0.8),
                "covered": (0.85, 1),
                "good in the first hours": (0, 0),
                "good in the last week": (0.7, 1),
                "rmse once it is back": (0, 1),
            },
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_case_keeps_within_its_limits(case, seed, limits):
    figures = case(seed)
    assert {
        name: figures[name] for name, (low, high) in limits.items() if not low <= figures[name] <= high
    } == {}


def test_stated_bounds_hold_for_the_estimate_and_its_interval():
    frame = plants.plant(200)
    rows = plants.fit(frame, recipe="ridge", bounds="29/33", test_only=True).sensor.predict(frame)
    assert (rows["lower"].min(), rows["upper"].max()) == (29, 33)
    with pytest.raises(softgauge.UserError, match="outside `bounds=`"):
        plants.fit(frame, bounds=[0, 1])


@pytest.mark.parametrize(("target", "offset", "move"), [("density", -22, -12), ("load_pct", 60, 12)])
def test_a_bound_that_was_only_guessed_yields_to_results(target, offset, move):
    frame = plants.plant(900)
    frame[target] = frame.pop("density") + offset + move * np.clip((frame.index - 400) / 200, 0, 1)
    sensor = plants.fit(frame[:400], target=target, recipe="ridge", test_only=True).sensor
    rows = sensor.predict(frame, frame[["time", target]][400::10], "1min")
    assert (sensor.profile.bounded(frame[target]) != frame[target])[700:].mean() > 0.5
    assert (rows["estimate"] - frame[target])[700:].abs().mean() < 0.5


def test_a_lab_that_is_stuck_at_its_resting_value_is_not_followed():
    frame = plants.plant(1200)
    frame["density"] = np.maximum(frame["density"], 29)
    sensor = plants.fit(frame[:600], recipe="ridge", test_only=True).sensor
    rows = sensor.predict(frame, frame[["time"]][600::10].assign(density=29.0), "1min")[800:]
    assert set(rows["quality"]) == {"uncertain"}
    assert (rows["estimate"] - frame["density"])[800:].abs().mean() < 0.8


@pytest.mark.parametrize("counter", [lambda total: -total, lambda total: total // (total.max() / 15)])
def test_a_counter_that_counts_down_or_coarsely_is_no_input(counter):
    frame = plants.plant(300)
    fit = plants.fit(frame.assign(total=counter(frame["flow"].cumsum())), recipe="ridge", test_only=True)
    assert [tag.tag for tag in fit.dropped if "counter" in tag.dropped] == ["total"]


def test_a_continuous_tag_is_refused_as_the_mode():
    with pytest.raises(softgauge.UserError, match=r"`mode=` 'level' has .* values, and may have 12"):
        plants.fit(plants.plant(200), mode="level")


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_drift_raises_the_alarm_and_noise_or_a_few_wild_results_do_not(plant_fit, seed):
    sensor, times = plant_fit.sensor, np.arange(200)
    usual = sensor.learner.usual_error * sensor.learner.scale.span.item()
    estimates = np.full(200, 31.0)
    values = estimates + usual * np.random.default_rng(seed).standard_normal(200)
    assert find_drift(sensor, times, values + 50 * (times // 4 == 20), estimates) is None
    drift = find_drift(sensor, times, values - usual * np.clip(times - 50, 0, None) / 40, estimates)
    assert 50 < drift.since < 120
    assert -3 * usual < drift.bias < -usual


@pytest.mark.parametrize("slips", range(2, 9))
def test_a_run_of_slips_that_one_true_result_breaks_is_never_good(slips):
    frame = plants.plant(900)
    sensor = plants.fit(frame[:600], recipe="ridge", test_only=True).sensor
    lab = frame[["time", "density"]][600::10][: slips + 2].copy()
    lab["density"] *= [2] * slips + [1, 2]
    rows = sensor.predict(frame, lab, "1min")[600 : 600 + 10 * len(lab)]
    error = (rows["estimate"] - frame["density"][rows.index]).abs()
    assert error[rows["quality"] == "good"].max() < 3
