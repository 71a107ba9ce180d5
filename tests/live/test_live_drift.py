"""The drift alarm names the instrument, on a duty and standby station whose tags have derived twins."""

import re
from dataclasses import replace

import numpy as np
import pytest

import softgauge
from softgauge.core.labs import LabResults
from softgauge.live.serving.estimator import NOT_MOVED, Estimator
from softgauge.sensor.advice import drifted_inputs
from softgauge.simulate.station import simulate_station
from tests import plants

DUTY = {
    "duty_current": "pump_a_current if pump_a_running else pump_b_current",
    "duty_speed": "pump_a_frequency if pump_a_running else pump_b_frequency",
}
FITTED, ON_PUMP_B = 8 * 1440, slice(10 * 1440, 11 * 1440)


@pytest.fixture(scope="module")
def station():
    return simulate_station(24, 1)


@pytest.fixture(scope="module", params=[(), (*DUTY, "flow_rate", "sump_level")], ids=["twins", "duty only"])
def sensor(station, request):
    pump = {"current": "duty_current", "speed": "duty_speed", "flow": "flow_rate"}
    settings = {"derived": DUTY, "pump": pump, "inputs": request.param, "budget": "quick", "workers": 1}
    running = "pump_a_running or pump_b_running"
    return softgauge.fit(station.tags[:FITTED], "feed_density", lab=station.lab, running=running, **settings)


def alarm(sensor, station, tag, factor, lab_bias=0):
    frame = station.tags[ON_PUMP_B].assign(**{tag: station.tags[tag] * factor})
    block = plants.block_of(sensor, frame)
    sampled = station.lab["time"].to_numpy("M8[ns]").astype(np.int64)
    results = LabResults.of(sampled, station.lab["feed_density"] + lab_bias, sampled)[
        sampled > block.times[0]
    ]
    estimator = Estimator("", sensor, None, sensor.tags, list(range(len(sensor.tags))))
    start = replace(estimator.start(), state=sensor.receive(sensor.start(), results))
    position = estimator.step(start, block)[0]
    return drifted_inputs(sensor, position.state), NOT_MOVED.updated(sensor, position, 0).signs(sensor)


@pytest.mark.parametrize(
    ("tag", "factor"), [("pump_b_current", 0.88), ("pump_b_frequency", 1.06), ("flow_rate", 0.75)]
)
def test_the_instrument_is_named_with_the_size_of_its_error(sensor, station, tag, factor):
    blamed, (moved,) = alarm(sensor, station, tag, factor)
    size, way = re.match(
        rf"the drift points at {tag}, as if it read about (\S+) (\w+), unless", blamed
    ).groups()
    error = (factor - 1) * station.tags[tag][ON_PUMP_B].mean()
    assert float(size) * (1 if way == "high" else -1) == pytest.approx(error, rel=0.4)
    named = moved.split(": ")[1].split(", ")
    assert named[0] == tag
    assert {*named} <= {*sensor.tags}


@pytest.mark.parametrize("bias", [0, 6])
def test_sound_instruments_are_not_named(sensor, station, bias):
    assert alarm(sensor, station, "flow_rate", 1, bias) == (None, [])
