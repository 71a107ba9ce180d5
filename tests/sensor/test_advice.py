from dataclasses import replace

import numpy as np
import pytest

from softgauge.core.labs import LabResults
from softgauge.sensor.advice import drifted_inputs, sample_advice
from tests import plants


def state_after(sensor, frame):
    block = plants.block_of(sensor, frame)
    results = LabResults.of(block.times[::15], frame["density"][::15], block.times[::15])
    return sensor.step(sensor.receive(sensor.start(), results), block)[0]


@pytest.fixture
def frame():
    return plants.later(plants.plant(600, seed=4))


def test_a_transmitter_that_drifts_is_named(plant_fit, frame):
    frame["flow"] += np.linspace(0, 200, len(frame))
    assert "points at flow, as if it read about" in drifted_inputs(
        plant_fit.sensor, state_after(plant_fit.sensor, frame)
    )


def test_no_instrument_is_blamed_for_results_whose_rows_are_forgotten(plant_fit, frame):
    frame["flow"] += np.linspace(0, 200, len(frame))
    state = state_after(plant_fit.sensor, frame)
    state = replace(state, correction=replace(state.correction, forgotten=frame["time"][590].value))
    assert "points at" not in str(drifted_inputs(plant_fit.sensor, state))


def test_a_gain_that_changes_is_named(plant_fit, frame):
    frame["density"] += (frame["level"] - 50) / 8
    assert "follows level" in drifted_inputs(plant_fit.sensor, state_after(plant_fit.sensor, frame))


@pytest.mark.parametrize("bias", [0, 3])
def test_no_input_is_blamed_for_a_drift_that_none_shows(plant_fit, frame, bias):
    frame["density"] += bias
    assert drifted_inputs(plant_fit.sensor, state_after(plant_fit.sensor, frame)) is None


def test_a_sample_is_asked_for_where_the_plant_is_new_and_after_maintenance(plant_fit, frame):
    sensor = plant_fit.sensor
    state = state_after(sensor, frame)
    assert sample_advice(sensor, state) is None
    assert "maintenance" in sample_advice(sensor, sensor.maintain(state, frame["time"][595].value))
    frame.loc[590:, "flow"] = 1500 + np.arange(10) % 3 * 20
    assert "few results" in sample_advice(sensor, state_after(sensor, frame))
