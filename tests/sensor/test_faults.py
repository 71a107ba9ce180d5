"""A few of the faults in `benchmarks/faults.py`, on the simulated station, and what they do to its tonnes."""

from itertools import pairwise

import numpy as np
import pytest

import softgauge
from softgauge.clean.cleaner import Flag
from softgauge.clean.scale import plausible
from softgauge.historian.read import read_samples
from softgauge.plant.calculator import Calculator, dry_tonnage
from softgauge.simulate.station import simulate_station
from softgauge.tonnage import Tonnage
from tests import plants

FAULT = slice(300, 420)
RAMP, NOISE = np.linspace(0, 1, 120), np.random.default_rng(0).uniform(-0.01, 0.01, 120)
SLURRY = {"density_unit": "percent_solids", "flow_unit": "m3/h", "solids_sg": 2.7}


@pytest.fixture(scope="module")
def station():
    return simulate_station(20, seed=7)


@pytest.fixture(scope="module")
def sensor(station):
    return plants.fit(station.tags, station.lab, target="feed_density", test_only=True).sensor


@pytest.fixture
def frame(station):
    """Fifteen hours of pump A, and a flowmeter that the sensor does not read."""
    steady = station.tags["pump_a_running"].rolling(1000).min() == 1
    rows = station.tags[steady.idxmax() - 950 :][:900].ffill().reset_index(drop=True)
    return rows.assign(meter=rows["flow_rate"])


def with_fault(frame, tag, fault):
    values = frame[tag].to_numpy().copy()
    values[FAULT] = fault(values[FAULT])
    return frame.assign(**{tag: values})


@pytest.mark.parametrize("tag", ["pump_a_current", "flow_rate"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: 0.5 * x,
        lambda x: 0.88 * x,
        lambda x: 1.2 * x,
        lambda x: x * np.where(RAMP, 1, 1.4),
        lambda x: x[0] + NOISE,
        lambda x: x[0] + (x[-1] - x[0]) * RAMP,
        lambda x: 0 * x + 9999,
    ],
)
def test_no_row_is_good_while_a_fault_moves_it_and_the_sensor_recovers(sensor, frame, tag, fault):
    healthy, rows = sensor.predict(frame), sensor.predict(with_fault(frame, tag, fault))
    assert (healthy["quality"] == "good").mean() > 0.9
    assert ((rows["quality"] == "good") & ((rows["estimate"] - healthy["estimate"]).abs() > 4)).sum() <= 3
    assert rows["quality"].iloc[-1] == "good"


def test_a_plc_in_stop_is_bad_and_books_no_tonnes(sensor, frame):
    frame.iloc[300:, 1:] = frame.iloc[300, 1:].to_numpy(float)
    rows = softgauge.predict(sensor, frame, flow="flow_rate", **SLURRY).estimates[312:]
    assert set(rows["quality"]) == {"bad"}
    assert rows["reason"].str.startswith("frozen: ").all()
    assert rows["dry_tph"].isna().all()


def test_a_stop_is_no_frozen_flowmeter_and_its_flush_is_not_good(sensor, station):
    made = sensor.replay(read_samples(station.tags))
    stopped = ~station.truth["running"].to_numpy()
    assert not (made.flags[stopped] & int(Flag.FROZEN)).any()
    assert "good" not in made.quality[stopped.argmax() - 17 : stopped.argmax()]


def test_a_code_of_the_plants_own_does_not_become_the_range():
    flow = np.random.default_rng(0).normal(420, 40, 5000)
    flow[::70] = 8888
    assert plausible(flow).max() < 700


@pytest.mark.parametrize(
    "fault", [lambda x: 0 * x + 9999, lambda x: 0 * x + 8888, lambda x: 1.5 * x, lambda x: x[0] + NOISE]
)
def test_a_faulty_flow_that_the_sensor_does_not_read_is_not_measured(sensor, frame, fault):
    healthy, total = (
        softgauge.predict(sensor, data, flow="meter", **SLURRY)
        .totals.query("kind == 'day'")
        .sum(numeric_only=True)
        for data in (frame, with_fault(frame, "meter", fault))
    )
    assert healthy["measured_h"] > 13.5
    assert healthy["lower"] < healthy["tonnes"] < healthy["upper"]
    assert total["measured_h"] == pytest.approx(healthy["measured_h"] - 2, abs=0.3)
    assert total["measured_tonnes"] < healthy["measured_tonnes"]
    assert total["measured_tonnes"] + total["uncertain_tonnes"] == pytest.approx(total["tonnes"])
    assert total["lower"] < healthy["tonnes"]


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_a_totals_interval_allows_for_a_fault_that_moves_the_density(sensor, frame, factor):
    healthy, total = (
        softgauge.predict(sensor, data[:420], flow="flow_rate", **SLURRY)
        .totals.query("kind == 'day'")
        .sum(numeric_only=True)
        for data in (frame, with_fault(frame, "pump_a_current", lambda x: factor * x))
    )
    assert total["lower"] < 1.03 * healthy["lower"]
    assert total["upper"] > 0.97 * healthy["upper"]


def test_faults_and_tonnes_do_not_depend_on_the_blocks(sensor, frame):
    frame = with_fault(with_fault(frame, "meter", lambda x: 1.5 * x), "pump_a_current", lambda x: 1.12 * x)
    block, flow = plants.block_of(sensor, frame), read_samples(frame).select(["meter"])
    output = dry_tonnage(Tonnage(flow="meter", **SLURRY))
    calculator = Calculator.of(output, {output.leader: sensor})

    def run(edges):
        state, tonnage_state, rows = sensor.start(), calculator.start(), []
        for start, stop in pairwise(edges):
            state, estimates = sensor.step(state, block[start:stop])
            density = {output.leader: estimates}
            tonnage_state, dry = calculator.step(tonnage_state, flow[start:stop], density, estimates.flags)
            rows += zip(estimates.reason, dry.reason, np.nan_to_num(dry.lower).round(2), strict=True)
        return rows

    assert run([0, 900]) == run([0, 7, *range(290, 440), 600, 900])
