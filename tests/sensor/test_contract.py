"""The rules that every sensor keeps, whatever its recipe and however rough its data."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.core.samples import LabResults
from softgauge.sensor.estimates import joined
from tests import plants

ROWS = 260


@pytest.fixture(scope="module", params=["auto", "lstm", "gru"])
def sensor(request, plant_fit):
    if request.param == "auto":
        return plants.with_correction(plant_fit.sensor, lab_window=4 * plants.MINUTE)
    small = {"recipe": request.param, "network": plants.SMALL_NETWORK}
    return plants.fit(plants.plant(400), **small, running="flow > 1100", test_only=True).sensor


def rough(seed):
    """Jittered times, a gap, missing and bad readings, spikes, and a frozen stretch."""
    random = np.random.default_rng(seed)
    frame = plants.later(plants.plant(ROWS, seed))
    frame["time"] += pd.to_timedelta(random.integers(-25, 25, ROWS) * random.integers(2), unit="s")
    frame.loc[random.integers(ROWS) :, "time"] += pd.Timedelta(hours=3)
    for tag, value, rows in [
        ("flow", np.nan, 9),
        ("current", np.inf, 7),
        ("current", 500, 1),
        ("level", 51, 45),
    ]:
        start = random.integers(ROWS)
        frame.loc[start : start + rows - 1, tag] = value
    return frame


def results_for(block, frame, seed):
    random = np.random.default_rng(seed)
    rows = np.sort(random.choice(ROWS, 25, replace=False))
    delays = random.integers(0, 40, 25) * plants.MINUTE
    return LabResults.of(block.times[rows], frame["density"].to_numpy()[rows] + 1, block.times[rows] + delays)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other, rtol=0, atol=1e-5)


def assert_same_in_parts(sensor, start, block, cuts):
    state = start
    parts = []
    for first, stop in pairwise(sorted(cuts | {0, ROWS})):
        state, estimates = sensor.step(state, block[first:stop])
        parts.append(estimates)
    assert_same(joined(parts).frame(False), sensor.step(start, block)[1].frame(False))


@settings(max_examples=6)
@given(seed=st.integers(0, 999), cuts=st.sets(st.integers(0, ROWS), max_size=12))
@example(seed=1, cuts=set(range(ROWS)))
def test_any_chunking_gives_the_same_output(sensor, seed, cuts):
    frame = rough(seed)
    block = plants.block_of(sensor, frame)
    start = sensor.maintain(sensor.receive(sensor.start(), results_for(block, frame, seed)), block.times[150])
    assert_same_in_parts(sensor, start, block, cuts)


@settings(max_examples=6)
@given(seed=st.integers(0, 999), cut=st.integers(5, ROWS - 1))
def test_later_rows_and_results_never_change_earlier_estimates(sensor, seed, cut):
    frame = rough(seed)
    changed = frame.copy()
    changed.loc[cut:, ["current", "flow", "level", "density"]] *= 1000
    one, other = (sensor.predict(data, data[["time", "density"]][::7], "3min") for data in (frame, changed))
    earlier = one["time"] < frame["time"][cut]
    assert_same(one[earlier], other[earlier])


def test_the_target_is_not_an_input(sensor):
    frame = rough(0)
    expected = sensor.predict(frame)
    assert_same(sensor.predict(frame.drop(columns="density")), expected)
    assert_same(sensor.predict(frame.assign(density=frame["density"] + 1000)), expected)


def test_saving_and_loading_changes_nothing(sensor, tmp_path):
    frame = rough(1)
    sensor.save(tmp_path)
    one, other = (
        version.predict(frame, frame[["time", "density"]][::9])
        for version in (sensor, softgauge.load(tmp_path))
    )
    pd.testing.assert_frame_equal(one, other, check_exact=True)


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_no_estimate_is_a_bare_number(sensor, seed):
    rows = sensor.predict(rough(seed))
    bad = rows["quality"] == "bad"
    assert rows[bad][["estimate", "lower", "upper"]].isna().all(axis=None)
    assert ((rows["lower"] < rows["estimate"]) & (rows["estimate"] < rows["upper"]))[~bad].all()
    assert ((rows["reason"] == "ok") == (rows["quality"] == "good")).all()
