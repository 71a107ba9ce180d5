import numpy as np
import pytest

from softgauge.core.samples import LabResults
from softgauge.sensor.advice import sample_advice
from tests import plants


def state_after(sensor, frame):
    block = plants.block_of(sensor, frame)
    results = LabResults.of(block.times[::15], frame["density"][::15], block.times[::15])
    return sensor.step(sensor.receive(sensor.start(), results), block)[0]


@pytest.fixture
def frame():
    return plants.later(plants.plant(600, seed=4))


def test_a_sample_is_asked_for_where_the_plant_is_new_and_after_maintenance(plant_fit, frame):
    sensor = plant_fit.sensor
    state = state_after(sensor, frame)
    assert sample_advice(sensor, state) is None
    assert "maintenance" in sample_advice(sensor, sensor.maintain(state, frame["time"][595].value))
    frame.loc[590:, "flow"] = 1500 + np.arange(10) % 3 * 20
    assert "few results" in sample_advice(sensor, state_after(sensor, frame))
