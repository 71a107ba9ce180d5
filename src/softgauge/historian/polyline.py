"""Find the corners of a signal that is made of straight lines, through the rounding of an export."""

import numpy as np

from softgauge.signals import SECOND, Floats, Ints


def corners(times: Ints, values: Floats) -> Ints | None:
    """The inner rows at which the lines meet, or None for any other signal. All values are finite."""
    if len(values) < 12 or np.ptp(values) == 0:
        return None
    at, tolerance = (times - times[0]) / SECOND, 1.01 * _resolution(values)
    bent = np.abs(_bend(at, values)) > tolerance
    moving = (values[2:] != values[1:-1]) | (values[1:-1] != values[:-2])
    if np.mean(bent[moving]) > 0.6:
        return None
    rows = _prune(
        at, values, _refine(at, values, np.flatnonzero(np.r_[True, bent, True]), tolerance), tolerance
    )
    moves, lengths = np.abs(np.diff(values[rows])), np.diff(rows)
    sloped = (lengths > 1) & (moves > 2 * tolerance)
    if sloped.sum() < 5 or (lengths[sloped] - 1).sum() < 0.4 * moving.sum():
        return None
    # A counter, or a set point that ramps at a fixed rate, has one slope.
    slopes = (moves / np.diff(at[rows]))[sloped]
    if np.mean(np.abs(slopes / np.median(slopes) - 1) < 0.02) > 0.6:
        return None
    # Any smooth signal is a chain of short lines, but only true corners stay when the tolerance grows.
    if len(_prune(at, values, rows, 4 * tolerance)) < 0.75 * len(rows):
        return None
    rows = rows[1:-1]
    # A corner that falls between two rows bends both.
    return rows[np.r_[True, np.diff(rows) > 1]]


def _resolution(values: Floats) -> float:
    """The last digit written, whether the export fixed decimals, significant digits or 32-bit floats."""
    sizes = np.abs(values[values != 0])[:: max(1, len(values) // 5000)]
    top = float(np.quantile(sizes, 0.99))
    leading = sizes / 10 ** np.floor(np.log10(sizes))
    digits = next((n for n in range(7) if (np.abs(np.round(leading, n) - leading) < 1e-11).all()), 7)
    return max(10 ** (np.floor(np.log10(top)) - digits), 2e-7 * top, float(np.diff(np.unique(values)).min()))


def _bend(at: Floats, values: Floats) -> Floats:
    """How far each inner point lies from the line between its neighbours."""
    share = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
    return values[1:-1] - values[:-2] - share * (values[2:] - values[:-2])


def _refine(at: Floats, values: Floats, rows: Ints, tolerance: float) -> Ints:
    """Douglas and Peucker's splitting, for all segments at once."""
    rows = np.union1d(rows, np.arange(0, len(at), 2048))
    for _ in range(60):
        off = np.abs(values - np.interp(at, at[rows], values[rows]))
        worst = np.repeat(np.maximum.reduceat(off, rows), np.diff(rows, append=len(at)))
        if not len(split := np.flatnonzero((off == worst) & (off > tolerance))):
            break
        rows = np.union1d(rows, split[np.r_[True, np.diff(np.searchsorted(rows, split)) > 0]])
    return rows


def _prune(at: Floats, values: Floats, rows: Ints, tolerance: float) -> Ints:
    """Drop the points that lie in line with their neighbours, never two neighbours in one round."""
    for turn in range(60):
        bend = np.r_[np.inf, np.abs(_bend(at[rows], values[rows])), np.inf]
        if not (bend <= tolerance).any():
            break
        least = np.r_[False, (bend[1:-1] <= bend[:-2]) & (bend[1:-1] <= bend[2:]), False]
        rows = rows[~(least & (bend <= tolerance) & (np.arange(len(rows)) % 2 == turn % 2))]
    return rows
