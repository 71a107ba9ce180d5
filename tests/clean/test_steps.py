import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.clean.envelope import learn_envelope
from softgauge.clean.flatline import learn_frozen_check
from softgauge.clean.grid import ForwardFill, Grid, learn_fill
from softgauge.clean.scale import TagStatistics, learn_scale
from softgauge.clean.transients import LONGEST_SPIKE, MovingMedian, learn_spike_filter
from softgauge.clean.wiring import Wiring, fill_inputs, fill_span
from softgauge.core.codes import without_codes
from softgauge.core.samples import BAD, Block, Samples
from softgauge.core.times import SECOND


def noise(rows, tags=1, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, tags))


def filled(training, values):
    fill = learn_fill(Block(np.arange(len(training)), np.array(training)[:, None]), 1, on_change=False)
    return fill.apply(fill.start(), Block(np.arange(len(values)), np.array(values)[:, None]))[1][:, 0]


def test_a_scanned_tag_is_held_for_five_rows_and_then_lost():
    np.testing.assert_array_equal(filled([1.0] * 50, [7.0] + [np.nan] * 7), [7] * 6 + [np.nan] * 2)


def test_a_tag_logged_on_change_holds_until_its_source_calls_it_bad():
    training = np.full(200, np.nan)
    training[[0, 3, 90, 95, 180]] = 1.0
    values = filled(training, [7.0] + [np.nan] * 100 + [BAD, BAD] + [np.nan] * 8 + [8.0])
    np.testing.assert_array_equal(values, [7] * 106 + [np.nan] * 5 + [8])


@pytest.mark.parametrize("rule", ["3-sigma", "moving-median"])
def test_a_spike_is_held_over_and_a_lasting_change_is_not(rule):
    spike_filter = learn_spike_filter(noise(500), rule)
    values = noise(300, seed=1)
    values[100] = 50
    values[200:] += 20
    _, cleaned, spikes = spike_filter.apply(spike_filter.start(), values)
    assert cleaned[100] == values[99]
    assert spikes[100]
    np.testing.assert_array_equal(cleaned[200 + LONGEST_SPIKE :], values[200 + LONGEST_SPIKE :])


def test_the_moving_median_is_the_papers_rule_on_the_70_rows_before():
    scores = np.random.default_rng(0).standard_t(2, (2000, 1))
    windows = [scores[row - 70 : row, 0] for row in range(70, 2000)]
    expected = np.abs(scores[70:, 0] - np.median(windows, axis=1)) > 5 * np.std(windows, axis=1)
    assert expected.any()
    np.testing.assert_array_equal(MovingMedian().suspects(scores)[:, 0], expected)


def test_the_learned_rule_watches_a_tag_that_spikes_and_not_one_that_steps():
    values = noise(2000, 2)
    values[100::200, 0] += 30
    values[:, 1] += 30 * (np.arange(2000) // 200 % 2)
    assert learn_spike_filter(values, "learned").watched.tolist() == [True, False]


def test_scales_ignore_missing_and_wild_values():
    values = np.r_[np.linspace(10, 20, 500), np.nan, 1e12][:, None]
    np.testing.assert_allclose(learn_scale(values, "min-max").apply(np.array([[10.0], [20.0]])), [[0], [1]])
    scores = learn_scale(values, "z-score").apply(values[:500])
    np.testing.assert_allclose([scores.mean(), scores.std()], [0, 1], atol=1e-9)


@given(st.lists(st.sampled_from([-999.0, -980.0, -9999.0, 5.0, 1e30, np.nan]), min_size=2), st.data())
def test_a_code_is_known_from_the_rows_before_it(readings, data):
    values, cut = np.array(readings)[:, None], data.draw(st.integers(1, len(readings)))
    whole = without_codes(values)
    np.testing.assert_array_equal(without_codes(values[:cut]), whole[:cut])
    assert not np.isin(whole, [-9999, 1e30]).any()


def test_a_pump_may_rest_at_50_hz_but_not_stick_elsewhere():
    check = learn_frozen_check(np.tile(np.r_[45 + noise(900), np.full((100, 1), 50.0)], (3, 1)), 60 * 10**9)
    assert not check.apply(check.start(), np.full((5000, 1), 50.0))[1].any()
    assert check.apply(check.start(), np.full((100, 1), 44.3))[1][-1]


def test_the_envelope_bounds_infers_and_names_the_odd_tag():
    values = noise(2000) + 0.05 * noise(2000, 3, seed=1)
    envelope = learn_envelope(values, TagStatistics.of(values.T), np.ones(2000, bool))
    findings = envelope.apply(np.array([[9, 1, 1], [0.8, np.nan, 0.8], [0.8, 0.8, -0.8]]))
    assert findings.values[0, 0] < 1.3
    assert findings.values[1, 1] == pytest.approx(0.8, abs=0.05)
    assert np.argwhere(findings.outside).tolist() == [[0, 0]]
    assert np.argwhere(findings.unusual).tolist() == [[2, 2]]


@pytest.mark.parametrize("span", [slice(None), slice(3), slice(9000, 9400), slice(-1, None)])
def test_a_span_of_rows_is_filled_as_it_is_in_the_whole(span):
    random, tags = np.random.default_rng(0), ("a", "b", "c")
    times = 7 * SECOND * np.cumsum(random.choice([1, 2, 5, 40], 9000, p=[0.5, 0.3, 0.19, 0.01]))
    values = np.where(random.random((9000, 3)) < [0.1, 0.5, 0.97], np.nan, random.random((9000, 3)))
    values[random.random(values.shape) < 0.02] = np.inf
    samples, grid = Samples(Block(times, values), tags), Grid(10 * SECOND, 0, 5)
    wiring, fill = Wiring(tags, {}, tags, None), ForwardFill(SECOND * np.array([50, 50, 900]), 50 * SECOND)
    whole = fill_inputs(wiring, fill, fill.start(), *grid.rows_of(samples.block))[1][span]
    np.testing.assert_equal(
        vars(fill_span(wiring, grid, fill, samples, whole.times, whole.first)), vars(whole)
    )
