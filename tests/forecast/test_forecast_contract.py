"""The rules that every forecast keeps, however rough its data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.models.ahead.forecaster import came_true
from tests import plants
from tests.sensor.test_contract import ROWS, assert_same, assert_same_in_parts, results_for, rough


def rougher(seed):
    """The meter too is lost for a while, and has a spike."""
    frame = rough(seed)
    frame.loc[seed % ROWS : seed % ROWS + 8, "density"] = np.inf
    frame.loc[7 * seed % ROWS, "density"] = 300
    return frame


@settings(max_examples=5)
@given(seed=st.integers(0, 999), cuts=st.sets(st.integers(0, ROWS), max_size=12))
@example(seed=1, cuts=set(range(ROWS)))
def test_any_chunking_gives_the_same_forecasts(forecast, seed, cuts):
    block = plants.block_of(forecast, rougher(seed))
    start = forecast.receive(forecast.start(), results_for(block, rough(seed), seed))
    assert_same_in_parts(forecast, start, block, cuts)


@settings(max_examples=5)
@given(seed=st.integers(0, 999), cut=st.integers(5, ROWS - 1))
def test_later_rows_never_change_earlier_forecasts(forecast, seed, cut):
    frame = rougher(seed)
    changed = frame.copy()
    changed.loc[cut:, ["current", "flow", "level", "density"]] *= 1.1
    one, other = (forecast.predict(data) for data in (frame, changed))
    earlier = one["time"] < frame["time"][cut]
    assert_same(one[earlier], other[earlier])


def test_the_test_period_teaches_the_tested_forecast_nothing(metered_fit):
    frame = plants.plant(2000)
    first_tested = metered_fit.assessment.corrected.times[0]
    frame.loc[frame["time"] >= pd.Timestamp(first_tested), ["current", "density"]] += 3
    other = plants.fit(frame, test_only=True, ahead="5min", running="flow > 1070")
    new = rougher(0)
    assert_same(other.assessment.sensor.predict(new), metered_fit.assessment.sensor.predict(new))
    assert metered_fit.assessment.test.measured.sampled[0] >= first_tested + 5 * plants.MINUTE


def test_saving_and_loading_changes_nothing(forecast, tmp_path):
    forecast.save(tmp_path)
    one, other = (version.predict(rougher(1)) for version in (forecast, softgauge.load(tmp_path)))
    pd.testing.assert_frame_equal(one, other, check_exact=True)


@pytest.mark.parametrize("seed", range(3))
def test_each_forecast_has_its_time_its_interval_and_its_quality(forecast, seed):
    rows = forecast.predict(rougher(seed))
    assert (rows["forecast_for"] - rows["time"] == pd.Timedelta("5min")).all()
    bad = rows["quality"] == "bad"
    assert rows[bad][["estimate", "lower", "upper"]].isna().all(axis=None)
    assert ((rows["lower"] < rows["estimate"]) & (rows["estimate"] < rows["upper"]))[~bad].all()


def test_no_pair_spans_a_stop_or_a_gap():
    """Within each run the density is still, so any change that was learned or scored would be a leap's."""
    frame = plants.plant(1500)
    run = np.arange(1500) // 100
    frame["density"] = 30.0 + 10 * (run % 2) + 0.01 * np.random.default_rng(7).standard_normal(1500)
    frame.loc[np.arange(1500) % 200 < 2, "flow"] = 0
    frame["time"] += pd.to_timedelta(10 * ((run + 1) // 2), unit="min")
    fitted = plants.fit(frame, ahead="20min", running="flow > 500")
    assert fitted.sensor.verdict.rival_rmse < 0.02
    assert fitted.sensor.verdict.rmse < 0.02
    rows = fitted.sensor.predict(plants.later(frame))
    assert (rows["upper"] - rows["lower"]).max() < 0.2


def test_only_a_whole_horizon_of_rows_makes_a_pair(metered_fit):
    minutes = np.r_[0:7, 8:15]
    rows, changes = came_true(minutes * plants.MINUTE, minutes**2.0, metered_fit.sensor.forecaster.trends)
    assert list(minutes[rows]) == [0, 1, 8, 9]
    assert list(changes) == [25, 35, 105, 115]
