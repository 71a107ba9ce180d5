import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from softgauge.core.times import SECOND
from softgauge.fitting.data.lines import looks_interpolated
from softgauge.fitting.data.results import real_results

ROWS = np.arange(6000)
TIMES = ROWS * 60 * SECOND
WALK = np.random.default_rng(1).normal(size=len(ROWS)).cumsum()


def results(every, jitter=0):
    generator = np.random.default_rng(every)
    rows = np.arange(every // 2 + 1, len(ROWS) - every, every)
    rows += generator.integers(-jitter, jitter + 1, len(rows))
    return np.r_[0, rows, ROWS[-1]], generator.normal(31, 2, len(rows) + 2).round(2)


def held(rows, values):
    return values[:-1][np.searchsorted(rows[:-1], ROWS, side="right") - 1]


@pytest.mark.parametrize(("every", "jitter"), [(2, 0), (5, 0), (120, 0), (120, 12), (480, 30)])
def test_a_held_target_counts_once_per_result(every, jitter):
    rows, values = results(every, jitter)
    real, note = real_results(TIMES, held(rows, values))
    assert set(np.flatnonzero(real)) <= set(rows)
    assert real.sum() >= 0.98 * (len(rows) - 2)
    assert "held" in note
    assert not looks_interpolated(TIMES, held(rows, values))


def test_a_hold_over_shifts_of_unequal_length():
    rows = np.flatnonzero(np.isin(ROWS % 24, (0, 9, 15)))
    real, _ = real_results(TIMES * 60, WALK[rows][np.searchsorted(rows, ROWS, side="right") - 1])
    np.testing.assert_array_equal(np.flatnonzero(real[1:]) + 1, rows[1:])


@pytest.mark.parametrize("every", [2, 4, 30, 120])
@pytest.mark.parametrize("written", ["{!r}", "{:.2f}", "{:.6g}"])
def test_an_interpolated_target_counts_once_per_result(every, written):
    rows, values = results(every)
    line = np.array([float(written.format(each)) for each in np.interp(ROWS, rows, values).tolist()])
    real, note = real_results(TIMES, line)
    assert set(np.flatnonzero(real)) <= set(rows)
    assert real.sum() >= 0.93 * (len(rows) - 2)
    assert "interpolated" in note
    assert looks_interpolated(TIMES, line)


def test_interpolation_between_late_results():
    rows, values = results(120, 12)
    real, _ = real_results(TIMES, np.interp(ROWS, rows, values).round(3))
    assert np.abs(np.flatnonzero(real)[:, None] - rows).min(axis=1).max() <= 3
    assert real.sum() >= 0.9 * (len(rows) - 2)


def test_irregular_interpolation_is_seen_but_is_no_schedule():
    rows = np.unique(np.random.default_rng(2).integers(0, len(ROWS), 300))
    line = np.interp(ROWS, rows, WALK[rows])
    assert looks_interpolated(TIMES, line)
    assert real_results(TIMES, line)[1] is None


@pytest.mark.parametrize(
    "values",
    [
        WALK,
        np.where(ROWS // 500 % 2, WALK, 0),
        np.where(ROWS // 100 % 2, 30.0, 0),
        np.round(WALK / 8),
        np.round(gaussian_filter1d(WALK, 40), 1),
        np.round(gaussian_filter1d(WALK, 40), 3),
        np.round(10 * np.sin(ROWS / 300), 1),
        np.round(10 * np.sin(ROWS / 300), 2),
        np.round(ROWS / 50),
        ROWS % 480 * 1.0,
        np.where(ROWS % 120, np.nan, WALK),
        np.full(len(ROWS), 50.0),
        np.full(len(ROWS), np.inf),
    ],
)
def test_other_signals_keep_every_finite_row(values):
    real, note = real_results(TIMES, values)
    assert note is None
    np.testing.assert_array_equal(real, np.isfinite(values))
    assert not looks_interpolated(TIMES, values)
