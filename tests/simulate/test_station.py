import numpy as np
import pandas as pd
import pytest

from softgauge.simulate.station import simulate_station

MINUTE = pd.Timedelta("1min")


@pytest.fixture(scope="module")
def station():
    return simulate_station()


def test_one_pump_runs_and_the_other_draws_nothing(station):
    tags = station.tags
    assert len(tags) == 90 * 1440
    assert "feed_density" not in tags
    assert (tags.pump_a_running + tags.pump_b_running == station.truth.running).all()
    for pump in ("pump_a", "pump_b"):
        on = tags[f"{pump}_running"] == 1
        assert 0.35 < on.mean() < 0.65
        assert tags.loc[~on, [f"{pump}_current", f"{pump}_frequency"]].max(axis=None) == 0
        assert tags.loc[on, f"{pump}_current"].min() > 30
    assert tags.flow_rate[~station.truth.running].max() == 0
    assert ((station.truth.dry_tph > 0) == station.truth.running).all()


def test_events_are_where_the_data_shows_them(station):
    truth, events = station.truth.set_index("time"), station.events
    assert len(events.stops) >= 5
    for stop, restart in zip(events.stops, events.restarts, strict=True):
        assert truth.running[[stop - MINUTE, restart]].all()
        assert truth.feed_density[stop : restart - MINUTE].isna().all()
    pump_a = station.tags.set_index("time").pump_a_running
    swapped = pump_a.diff().abs().eq(1) & truth.running & truth.running.shift(fill_value=False)
    assert set(pump_a.index[swapped]) <= set(events.changeovers)
    assert swapped.sum() >= 8
    (change,) = events.impeller_changes
    assert truth.wear[change] < 0.001
    assert truth.wear[:change].max() > 0.85


def test_marcy_readings_are_two_hourly_noisy_and_sometimes_skipped(station):
    lab = station.lab.merge(station.truth, on="time", suffixes=("", "_true"))
    assert (lab.time == lab.time.dt.floor("2h")).all()
    assert lab.running.all()
    assert 0.8 < len(lab) / (90 * 12) < 0.95
    assert (lab.feed_density * 2 % 1 == 0).all()
    error = lab.feed_density - lab.feed_density_true
    assert abs(error.mean()) < 0.5
    assert 0.8 < error.std() < 1.6


@pytest.mark.parametrize("seed", range(5))
def test_a_short_run_has_every_event_and_keeps_its_level(seed):
    short = simulate_station(days=8, seed=seed)
    assert short.events.stops
    assert len(short.events.impeller_changes) == 1
    assert np.isfinite(short.truth.feed_density[short.truth.running]).all()
    assert short.tags.sump_level.rolling(5).median().dropna().between(25, 75).all()
