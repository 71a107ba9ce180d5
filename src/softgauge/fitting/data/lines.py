"""Tags that a historian made of straight lines, by interpolating an export or by compressing its archive.

An interpolated export has every row, and each value knows the next corner: it contains the future.

A swinging-door archive keeps only the corners. Holding a corner until the next one makes each tag late by its
own varying amount, so a model would learn weak gains and false lags, and then meet raw readings in service.
Training rows therefore follow the lines. Scored rows never do.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from softgauge.clean.grid import ForwardFill, Grid
from softgauge.clean.wiring import Filled, Wiring, fill_inputs
from softgauge.core.arrays import Floats, Ints
from softgauge.core.samples import Samples
from softgauge.core.times import SECOND
from softgauge.fitting import CHECKED_ROWS, MOST_STATES, NEARLY_ALL

FEWEST_CORNERS = 5
"""Fewer corners, or fewer changes of a held value, show no pattern."""
_ON_LINES = 0.4
"""The least share of the moving rows that lie inside a line. With a corner every other row, half do."""
_SAME_SLOPE = 0.02
"""Slopes within this share of each other are one slope, as rounding leaves it."""
_COARSER = 4
_LASTING = 0.75
"""With a tolerance that is `_COARSER` times as large, this share of true corners must stay."""
_TOP = 0.99
"""The quantile that stands for a largest value, since the very largest may be a fault."""
_MOST_ROUNDS = 60
_LONGEST_LINE = 2048
"""In rows, before lines are joined again. These two bound the time that the search for corners takes."""
_FEWEST_ENTRIES = 30
"""Fewer entries of a tag do not show how they were logged."""


def looks_interpolated(times: Ints, values: Floats) -> bool:
    """Whether a tag moves in straight lines. Of a long one, the start, the middle and the end are checked."""
    finite = np.flatnonzero(np.isfinite(values))
    last = max(0, len(finite) - CHECKED_ROWS)
    stretches = (finite[start : start + CHECKED_ROWS] for start in {0, last // 2, last})
    return any(corners(times[rows], values[rows]) is not None for rows in stretches)


def corners(times: Ints, values: Floats) -> Ints | None:
    """The inner rows at which a signal's straight lines meet, or None if it is not made of lines.

    The method is Douglas and Peucker's simplification, to within the export's rounding. Values are finite.
    """
    if len(np.unique(values)) <= 2 * FEWEST_CORNERS:
        return None
    seconds = (times - times[0]) / SECOND
    tolerance = _resolution(values)
    bent = _bends(seconds, values) > tolerance
    moving = (values[2:] != values[1:-1]) | (values[1:-1] != values[:-2])
    if np.mean(~bent[1:-1][moving]) < _ON_LINES:
        return None
    rows = _joined(seconds, values, _split(seconds, values, np.flatnonzero(bent), tolerance), tolerance)
    rises = np.abs(np.diff(values[rows]))
    inner_rows = np.diff(rows) - 1
    sloped = (inner_rows > 0) & (rises > 2 * tolerance)
    if sloped.sum() < FEWEST_CORNERS or inner_rows[sloped].sum() < _ON_LINES * moving.sum():
        return None
    # A counter, or a set point that ramps at a fixed rate, has one slope.
    slopes = (rises / np.diff(seconds[rows]))[sloped]
    if np.median(np.abs(slopes / np.median(slopes) - 1)) < _SAME_SLOPE:
        return None
    # Any smooth signal is a chain of short lines, but only true corners stay when the tolerance grows.
    if len(_joined(seconds, values, rows, _COARSER * tolerance)) < _LASTING * len(rows):
        return None
    rows = rows[1:-1]
    return rows[np.r_[True, np.diff(rows) > 1]]  # A corner that falls between two rows bends both.


def _resolution(values: Floats) -> float:
    """The last digit written, whether the export fixed decimals, significant digits or 32-bit floats."""
    sizes = np.abs(values[values != 0])
    mantissas = sizes / _decade(sizes)
    decimals = range(np.finfo(np.float32).precision + 1)
    exact_to = (10.0**-n for n in decimals if np.allclose(mantissas.round(n), mantissas, 1e-11, 0))
    top = np.quantile(np.abs(values), _TOP, method="lower")
    digit = max(next(exact_to, 0) * _decade(np.array(top or 1)), np.diff(np.unique(values)).min())
    return float(digit + 2 * np.spacing(np.float32(top)))


def _decade(sizes: Floats) -> Floats:
    return 10 ** np.floor(np.log10(sizes))


def _bends(seconds: Floats, values: Floats) -> Floats:
    """How far each point lies from the line between its neighbours. It is infinite at the two ends."""
    share = (seconds[1:-1] - seconds[:-2]) / (seconds[2:] - seconds[:-2])
    return np.r_[np.inf, np.abs(values[1:-1] - values[:-2] - share * (values[2:] - values[:-2])), np.inf]


def _split(seconds: Floats, values: Floats, rows: Ints, tolerance: float) -> Ints:
    """The corners `rows` and more, from splitting every line at its furthest point until all points fit."""
    rows = np.union1d(rows, np.arange(0, len(values), _LONGEST_LINE))
    for _ in range(_MOST_ROUNDS):
        distance = np.abs(values - np.interp(seconds, seconds[rows], values[rows]))
        largest_in_line = np.maximum.reduceat(distance, rows).repeat(np.diff(rows, append=len(values)))
        furthest = np.flatnonzero((distance == largest_in_line) & (distance > tolerance))
        if not len(furthest):
            break
        first_in_line = np.diff(rows.searchsorted(furthest), prepend=-1) > 0
        rows = np.union1d(rows, furthest[first_in_line])
    return rows


def _joined(seconds: Floats, values: Floats, rows: Ints, tolerance: float) -> Ints:
    """The corners `rows`, less those in line with their neighbours. No two neighbours go in one round."""
    for turn in range(_MOST_ROUNDS):
        bends = _bends(seconds[rows], values[rows])
        in_line = bends <= tolerance
        if not in_line.any():
            break
        straightest = (bends <= np.roll(bends, 1)) & (bends <= np.roll(bends, -1))
        rows = rows[~(in_line & straightest & (np.arange(len(rows)) % 2 == turn % 2))]
    return rows


def compressed_tags(samples: Samples, tags: Collection[str]) -> tuple[str, ...]:
    """Those of `tags` that a swinging door compressed. A historian treats most of its tags alike, or none."""
    judged = 0
    compressed = []
    for tag, column in zip(samples.tags, samples.block.values.T, strict=True):
        entries = np.flatnonzero(np.isfinite(column))
        if tag not in tags or tag in samples.states or len(entries) < _FEWEST_ENTRIES:
            continue
        latest = entries[-CHECKED_ROWS:]
        if len(entries) == len(column):
            judged += 1
        elif len(np.unique(column[latest])) > MOST_STATES:
            judged += 1
            if _are_corners(samples.block.times[latest], column[latest]):
                compressed.append(tag)
    return tuple(compressed) if len(compressed) > judged / 2 else ()


def _are_corners(times: Ints, values: Floats) -> bool:
    """Whether entries come from a swinging door, and not from a scan or a deadband, whose values do hold."""
    waits = np.diff(times)
    is_scanned = np.mean(np.abs(waits / np.median(waits) - 1) < 0.25) > 0.7  # Most waits are the usual one.
    # A deadband logs no small change, unless its longest wait has run out.
    changes = np.abs(np.diff(values))[waits < NEARLY_ALL * np.quantile(waits, _TOP)]
    return bool(not is_scanned and len(changes) and np.mean(changes < 0.4 * np.median(changes)) > 0.05)


def along_lines(
    held: Filled, samples: Samples, tags: Collection[str], wiring: Wiring, grid: Grid, fill: ForwardFill
) -> Filled:
    """The `held` rows, with these tags on the lines between their entries.

    No line reaches across a gap, to a bad reading, or to an entry after the last of the rows.
    """
    rows, first = grid.rows_of(samples.select(wiring.tags))
    end = rows.times.searchsorted(held.times[-1], "right")
    for stretch in np.split(rows.values[:end], np.flatnonzero(first[:end])):
        for tag, column in zip(wiring.tags, stretch.T, strict=True):
            entries = np.flatnonzero(~np.isnan(column))
            if tag in tags and len(entries):
                line = np.interp(np.arange(len(column)), entries, column[entries], np.nan, np.nan)
                np.copyto(column, line, where=np.isfinite(line))
    lined = fill_inputs(wiring, fill, fill.start(), rows[:end], first[:end])[1].values[-len(held.times) :]
    return replace(held, values=np.where(np.isnan(held.values), np.nan, lined))
