from dataclasses import replace

import numpy as np
import pytest

from softgauge.simulate.dynamics import Simulation
from softgauge.simulate.pump import (
    LEVEL_SETPOINT_M,
    SUMP_AREA_M2,
    CentrifugalPump,
    plant_feed,
    pump_out,
    simulate_pump,
)


def run_sump(seed=0, rows=2000, period_s=10, wear=0.3, **steady):
    run = Simulation(rows, period_s, seed)
    feed = replace(plant_feed(run), **{name: np.full(rows, value) for name, value in steady.items()})
    return feed, pump_out(run, feed, np.full(rows, wear), np.ones(rows, bool))


def test_affinity_laws():
    pump = CentrifugalPump()
    speed = pump.speed_for(400, 25, 0.9)
    assert pump.speed_for(400 / 2, 25 / 4, 0.9) == pytest.approx(speed / 2)
    assert pump.power_kw(speed / 2, 400 / 2, 1.2) == pytest.approx(pump.power_kw(speed, 400, 1.2) / 8)


def test_the_pump_gives_the_water_less_power_than_it_takes():
    pump, flow = CentrifugalPump(), np.linspace(0, 900, 50)
    water_kw = 9.81 * flow / 3600 * (pump.shutoff_head_m - pump.droop * flow**2)
    assert 0.65 < (water_kw / pump.power_kw(1, flow, 1)).max() < 0.85


def test_current_barely_moves_at_light_load():
    pump = CentrifugalPump()
    full_load = pump.motor_kw / pump.best_power_kw
    idle, tenth, most, full = pump.current_a(1.0, pump.best_flow_m3h, full_load * np.array([0, 0.1, 0.9, 1]))
    assert (idle, full) == pytest.approx((pump.magnetising_a, pump.full_load_a))
    assert tenth - idle < (full - most) / 5


def test_current_rises_with_density_at_one_flow():
    currents = [run_sump(flow_m3h=420, percent_solids=solids)[1].current_a for solids in (20, 30, 40)]
    assert (np.diff(currents, axis=0) > 3).all()


def test_a_worn_pump_turns_faster_and_draws_more_for_the_same_duty():
    new, worn = run_sump(wear=0)[1], run_sump(wear=1)[1]
    assert worn.flow_m3h.mean() == pytest.approx(new.flow_m3h.mean(), rel=1e-3)
    assert worn.frequency_hz.mean() > new.frequency_hz.mean() + 1
    assert worn.current_a.mean() > new.current_a.mean() + 3


def test_the_sump_conserves_volume_and_mass():
    feed, state = run_sump(solids_sg=2.7)
    hours = 10 / 3600
    inflow_sg = 1 / (feed.percent_solids / 270 + 1 - feed.percent_solids / 100)
    held_m3 = SUMP_AREA_M2 * state.level_m
    np.testing.assert_allclose(np.diff(held_m3), (feed.flow_m3h - state.flow_m3h)[:-1] * hours, atol=1e-9)
    gained_t = (feed.flow_m3h * inflow_sg - state.flow_m3h * state.pulp_sg)[:-1] * hours
    np.testing.assert_allclose(np.diff(held_m3 * state.pulp_sg), gained_t, atol=1e-9)


@pytest.mark.parametrize("period_s", [10, 60])
def test_the_level_stays_controlled(period_s):
    for seed in range(30):
        _, state = run_sump(seed, rows=3000, period_s=period_s, wear=seed / 30)
        assert np.abs(state.level_m - LEVEL_SETPOINT_M).max() < 0.8
        assert 30 < state.frequency_hz.min() < state.frequency_hz.max() <= 50


def test_a_day_of_readings_has_dropouts_and_spikes_and_no_copy_of_the_target():
    frame = simulate_pump()
    assert list(frame) == ["time", "pump_current", "pump_frequency", "flow_rate", "feed_density"]
    assert len(frame) == 8640
    assert (frame.time.diff().dropna().dt.total_seconds() == 10).all()
    tags = frame.drop(columns="time")
    assert 0 < tags.isna().to_numpy().mean() < 0.01
    assert tags.pump_current.diff().abs().max() > 10
    assert tags.corr().feed_density.drop("feed_density").abs().max() < 0.9
