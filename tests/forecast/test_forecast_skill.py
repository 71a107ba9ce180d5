"""What a forecast can and cannot know, and what its verdict says of that."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from softgauge.core.errors import UserError
from softgauge.models.ahead.autoregression import ORDER, sum_of_next, with_steps
from softgauge.models.ahead.regression import Regression
from tests import plants


def rmse(forecasts, frame, rows_ahead):
    return np.sqrt(((forecasts - frame["density"].shift(-rows_ahead)) ** 2).mean())


def test_a_measured_target_is_forecast_from_its_meter_and_the_tags_that_lead_it(metered_fit):
    verdict = metered_fit.sensor.verdict
    assert (verdict.grade, verdict.rival) == ("skill", "no_change")
    assert "density" in metered_fit.sensor.tags
    frame = plants.later(plants.plant(1000, seed=1))
    rows = metered_fit.sensor.predict(frame, high=33)
    # The flow's own next five minutes cannot be known, and leave an error of 0.85.
    assert rmse(rows["estimate"], frame, 5) < 1 < 1.8 < rmse(frame["density"], frame, 5)
    came = frame["density"].shift(-5)
    assert 0.85 < came.between(rows["lower"], rows["upper"])[rows["quality"] != "bad"].mean() < 0.95
    assert rows["high_probability"].mean() == pytest.approx((came > 33).mean(), abs=0.03)


def test_values_that_come_true_teach_it(metered_fit):
    """The current's effect turns round, so the sensor as it was fitted is worse than no change."""
    frame = plants.later(plants.plant(4000, seed=2))
    frame["current"] = 160 - frame["current"]
    forecasts = metered_fit.sensor.predict(frame)["estimate"]
    first, last = (
        rmse(forecasts[rows], frame[rows], 5) / rmse(frame["density"][rows], frame[rows], 5)
        for rows in (slice(60), slice(-500, None))
    )
    assert last < 0.8 < 1.1 < first


def test_an_autoregression_carries_a_rhythm_on():
    series = np.sin(np.arange(1100) / 3.7)
    steps = sliding_window_view(np.diff(series), 1 + ORDER)[:, ::-1]
    regression = with_steps(Regression.blank(ORDER, 1, 1000), steps[:900], np.ones(900))
    present = np.arange(900, 1000) + 1 + ORDER
    came = series[present + 30] - series[present]
    np.testing.assert_allclose(sum_of_next(regression, steps[900:1000], 30), came, atol=0.03)


def test_a_forecast_is_uncertain_for_a_horizon_after_its_meter_comes_back(metered_fit):
    frame = plants.later(plants.plant(300, seed=1))
    frame.loc[100:149, "density"] = np.nan
    rows = metered_fit.sensor.predict(frame)
    assert rows["reason"][149] == "missing: density"
    assert rows["reason"][150:155].str.contains("still filling").all()
    assert (rows["quality"][170:] == "good").mean() > 0.8


@pytest.mark.parametrize("features", [1, 110])
def test_a_regression_solves_its_normal_equations(features):
    random = np.random.default_rng(0)
    examples, targets = random.normal(size=(60, features)), random.normal(size=60)
    regression = Regression.blank(features, 2, np.inf).updated(examples, targets, np.ones(60))
    expected = np.linalg.solve(examples.T @ examples + 2 * np.eye(features), examples.T @ targets)
    np.testing.assert_allclose(regression.coefficients, expected, atol=1e-10)


def test_a_leach_tank_with_four_hours_of_dead_time_is_told_four_hours_early():
    random = np.random.default_rng(0)
    acid = plants.wander(random, 6024, memory=0.95)
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=6000, freq="10min"), "acid": acid[24:]})
    frame["noise"] = plants.wander(random, 6000)
    frame["density"] = 40 + 3 * lfilter([0.5], [1, -0.5], acid)[:-24]
    lab = frame[["time", "density"]][:5000:24]
    lab["density"] += 0.2 * random.standard_normal(len(lab))
    sensor = plants.fit(frame[:5000].drop(columns="density"), lab, ahead="4h", lab_delay="1h").sensor
    assert (sensor.verdict.grade, sensor.verdict.rival) == ("skill", "no_change")
    assert "density" not in sensor.tags
    forecasts = sensor.predict(frame.drop(columns="density"))["estimate"][5000:]
    assert rmse(forecasts, frame, 24) < 0.6 < 3 < rmse(frame["density"][5000:], frame, 24)


def test_where_nothing_beats_no_change_the_forecast_is_that():
    frame = plants.plant(2000)
    frame["density"] = 50 + 0.1 * np.random.default_rng(7).standard_normal(2000).cumsum()
    sensor = plants.fit(frame[:1500], ahead="5min").sensor
    assert sensor.verdict.grade == "no skill"
    assert "So the forecast is no change" in str(sensor.verdict)
    np.testing.assert_allclose(sensor.predict(frame)["estimate"], frame["density"])


def test_a_lab_target_with_no_warning_in_its_tags_falls_back_on_the_present_estimate():
    random = np.random.default_rng(7)
    frame = plants.plant(900)[["time"]]
    frame[["flow", "level"]] = 100 + random.standard_normal((900, 2)).cumsum(axis=0)
    density = (frame["flow"] + frame["level"]) / 8 + 0.02 * random.standard_normal(900)
    lab = frame[["time"]].assign(density=density)[::10]
    forecast, present = (
        plants.fit(frame, lab, recipe="equation", ahead=ahead).sensor for ahead in ("5min", None)
    )
    assert "the sensor's estimate of the present" in str(forecast.verdict)
    np.testing.assert_allclose(
        forecast.predict(frame)["estimate"], present.predict(frame)["estimate"], atol=0.01
    )


@pytest.mark.parametrize(
    ("ahead", "message"),
    [("90s", "not one or more whole rows of 1min"), ("9h", "Too few results follow 9h"), ("9d", "longer")],
)
def test_a_horizon_that_the_data_cannot_serve_is_refused(ahead, message):
    with pytest.raises(UserError, match=message):
        plants.fit(plants.plant(600), ahead=ahead)
