import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate

from softgauge.simulate.circuit import BELT_S, PERIOD_S, TAILS_LINE_S, Stream, run_circuit
from softgauge.simulate.dynamics import Simulation


@pytest.fixture(scope="module")
def circuit():
    sim = Simulation(60_000, PERIOD_S, seed=0)
    streams = run_circuit(sim)
    return sim.frame().drop(columns="time"), [stream.solids_tph for stream in streams]


def lead_s(early, late):
    """How long changes in one tag come before those in another."""
    changes = [tag.ffill().bfill().rolling(5).median().diff(60).fillna(0).to_numpy() for tag in (late, early)]
    return (correlate(*changes).argmax() - len(early) + 1) * PERIOD_S


@given(st.integers(0, 40), st.floats(1, 100))
def test_a_pulse_arrives_whole_and_no_sooner_than_the_dead_time(dead_rows, residence_s):
    pulse = np.zeros(800)
    pulse[10] = 7
    out = Stream(pulse, 2 * pulse).through(Simulation(800, 5, 0), 5 * dead_rows, residence_s)
    assert np.flatnonzero(out.solids_tph)[0] == 10 + dead_rows
    assert (out.solids_tph.sum(), out.water_m3h.sum()) == pytest.approx((7, 14))


def test_ore_in_equals_products_out_but_for_what_the_vessels_hold(circuit):
    _, (ore, *products) = circuit
    assert np.min(products) > 0
    held_t = np.cumsum(ore - sum(products)) * PERIOD_S / 3600
    assert np.abs(held_t).max() < 0.3 * ore.mean()  # Under 20 minutes of feed, in 83 hours.


def test_tags_lead_the_target_in_the_order_of_the_flowsheet(circuit):
    tags, _ = circuit
    belt, cyclone = (lead_s(tags[tag], tags.feed_rate) for tag in ("belt_weight", "cyclone_feed_density"))
    assert 40 * 60 > belt > cyclone + BELT_S > TAILS_LINE_S + BELT_S + 5 * 60


def test_58_tags_with_faults_some_irrelevant_and_none_a_copy(circuit):
    tags, _ = circuit
    inputs = tags.drop(columns="feed_rate")
    assert inputs.shape[1] == 58
    assert inputs.isna().mean().between(1e-5, 0.02).all()
    assert not np.isinf(tags.to_numpy()).any()
    assert tags.belt_weight.diff().abs().max() > 50
    likeness = inputs.corrwith(tags.feed_rate).abs()
    assert 0.5 < likeness.max() < 0.95
    assert likeness.instrument_air_pressure < 0.1
    assert tags.filter(like="frequency").max(axis=None) < 50
