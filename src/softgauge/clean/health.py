"""Whether each tag still measures: one that is stuck, or drawn as a straight line, is frozen."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import plausible
from softgauge.core.arrays import Bools, Floats, Ints, run_length, true_runs
from softgauge.core.quantiles import quantiles
from softgauge.core.times import SECOND

LAG = 8
"""Rows. Over this many, a smooth tag moves by more than the noise that a stuck transmitter has left."""
RULES = 3
"""A tag is still if it repeats exactly, or hardly bends from row to row, or hardly moves over `LAG` rows."""
_REACH = np.array([1, 2, LAG])
"""How many rows each rule looks back."""

_STILL = 0.2
"""Of a tag's usual bend or move."""
_LEVEL = 0.01
"""Of a tag's standard deviation. A smooth tag that is alive goes further than this, even when it is calm."""
_MIN_FROZEN_ROWS = 8
_FAST_SCAN_ROWS, _FAST_SCAN_PATIENCE = 30, 480 * SECOND
"""A fast scan may outpace its source for a while, so there a tag may be still for longer."""
_FROZEN_FACTOR = 5
"""A tag is frozen when it is still for this many times longer than it nearly ever is."""
_RESTING_VALUES = 4
_RESTING_VISITS = 3
_LEARNED_ROWS = 200_000


@dataclass(frozen=True)
class FrozenState:
    recent: Floats
    """[LAG, tags]."""
    still_rows: Ints
    """[RULES * tags]."""


@dataclass(frozen=True)
class FrozenCheck:
    tolerance: Floats
    """The most that a tag may move by each rule, and be still [RULES, tags]."""
    max_rows: Ints
    """How long it may be still by each rule [RULES, tags]."""
    resting: Floats
    """Values [4, tags] at which a tag may sit for any time, such as 50 Hz or 0 A. NaN fills spare places."""

    def start(self) -> FrozenState:
        recent = np.full((LAG, self.resting.shape[1]), np.nan)
        return FrozenState(recent, np.zeros(self.max_rows.size, np.int64))

    def apply(self, state: FrozenState, values: Floats) -> tuple[FrozenState, Bools]:
        """Which of the values [rows, tags] are frozen."""
        series = np.concatenate([state.recent, values])
        still = _movements(series) <= self.tolerance.ravel()
        still_rows = run_length(still, state.still_rows)
        too_long = (still_rows > self.max_rows.ravel()).reshape(len(values), RULES, -1).any(axis=1)
        return FrozenState(series[-LAG:].copy(), still_rows[-1].copy()), too_long & ~self.at_rest(values)

    def at_rest(self, values: Floats) -> Bools:
        return (np.abs(values - self.resting[:, None]) <= self.tolerance[-1]).any(axis=0)

    def in_hindsight(self, values: Floats) -> Bools:
        """The frozen values [rows, tags], each from the row at which it stuck, not that which showed it."""
        frozen = np.zeros(values.shape, bool)
        for tag, column in enumerate(values.T):
            rules = _still(column, self.tolerance[:, tag]), self.max_rows[:, tag]
            for start, stop in _long_runs(*rules):
                rests = (np.abs(column[stop - 1] - self.resting[:, tag]) <= self.tolerance[-1, tag]).any()
                # The strictest rule comes first, and has the sharpest edges.
                if not rests and (~frozen[start:stop, tag]).sum() > _MIN_FROZEN_ROWS:
                    frozen[start:stop, tag] = True
        return frozen


def _movements(series: Floats) -> Floats:
    """By each rule [rows, RULES * tags], for the rows of `series` that follow the first `LAG`."""
    now, last = series[LAG:], series[LAG - 1 : -1]
    change = now - last
    bend = change - last + series[LAG - 2 : -2]
    movements = np.concatenate([change, bend, now - series[:-LAG]], axis=-1)
    return np.asarray(np.abs(movements, out=movements))


def _own_movements(column: Floats) -> Floats:
    return _movements(np.r_[np.full(LAG, np.nan), column]).reshape(RULES, -1)


def _still(column: Floats, tolerance: Floats) -> Bools:
    """[RULES, rows]."""
    return _own_movements(column) <= tolerance[:, None]


def _long_runs(still: Bools, max_rows: Ints) -> Ints:
    """The start and stop [runs, 2] of each stillness that is too long, from the first row compared."""
    found = []
    for column, limit, reach in zip(still, max_rows, _REACH, strict=True):
        runs = true_runs(column)
        found.append(runs[runs[:, 1] - runs[:, 0] > limit] - [reach, 0])
    return np.concatenate(found)


def learn_frozen_check(values: Floats, period: int) -> FrozenCheck:
    """From values [rows, tags], which are NaN where the plant was stopped."""
    tolerance, max_rows, resting = (np.array(each).T for each in zip(*map(_limits, values.T), strict=True))
    max_rows = np.maximum(max_rows, min(_FAST_SCAN_ROWS, _FAST_SCAN_PATIENCE // period) + 1 - _REACH[:, None])
    return FrozenCheck(np.ascontiguousarray(tolerance), np.ascontiguousarray(max_rows), resting)


def _limits(column: Floats) -> tuple[Floats, Ints, Floats]:
    """One tag's `tolerance`, `max_rows` and `resting`."""
    known = np.isfinite(column)
    recent = _own_movements(column[known][-_LEARNED_ROWS:])
    values = plausible(column)
    rounding = 1e-9 * np.abs(values).max()
    bend, move = (_slight(each[each > rounding]) for each in recent[1:])
    tolerance = np.array([0, bend, max(bend, min(move, _LEVEL * values.std()))])
    still = _still(column, tolerance)
    max_rows = np.array([_longest_usual(rule, known) for rule in still], np.int64)
    resting = _resting_values(column, still, max_rows, tolerance[-1])
    return tolerance, max_rows, np.r_[resting, np.full(_RESTING_VALUES, np.nan)][:_RESTING_VALUES]


def _slight(movements: Floats) -> float:
    """Small beside a tag's usual movements, and also beside those of its calm spells."""
    calm, usual = quantiles(movements, [0.15, 0.5]) if len(movements) else (0, 0)
    return float(min(calm, _STILL * usual))


def _longest_usual(still: Bools, known: Bools) -> int:
    """Each row in which the tag moves counts as a run of one, so that a single long run is not usual."""
    lengths = np.diff(np.flatnonzero(~still[known]), append=known.sum())
    usual = np.sort(lengths)[int(0.99 * (len(lengths) - 1))] if len(lengths) else 0
    return max(_MIN_FROZEN_ROWS, _FROZEN_FACTOR * int(usual))


def _resting_values(column: Floats, still: Bools, max_rows: Ints, slack: float) -> Floats:
    """A switch's levels. Otherwise zero, and levels where the tag often stays that are near its range."""
    known = np.isfinite(column)
    moving = column[known & ~still[1]]
    if len(np.unique(moving[:100])) <= _RESTING_VALUES >= len(levels := np.unique(moving)):
        return levels
    runs = _long_runs(still, max_rows)
    runs = runs[np.abs(column[runs[:, 0]] - column[runs[:, 1] - 1]) <= 2 * slack]
    levels, (low, high) = column[runs[:, 1] - 1], quantiles(moving, [0.01, 0.99])
    hardly = 0.01 * quantiles(np.abs(moving), 0.5)
    off = column[still[-1] & (np.abs(column) <= hardly)]
    found = [np.median(off)] if len(off) else []
    reach = max(high - low, 0.25 * abs(high))
    # A transmitter that fails high does so at the same value every time.
    usable = (np.abs(levels) > hardly) & (np.abs(levels - np.clip(levels, low, high)) <= reach)
    while usable.any() and len(found) < _RESTING_VALUES:
        ordered = np.sort(levels[usable])
        crowd = ordered.searchsorted(ordered + slack, "right") - ordered.searchsorted(ordered - slack)
        alike = usable & (np.abs(levels - ordered[crowd.argmax()]) <= slack)
        starts, stops = runs[alike][np.argsort(runs[alike, 0])].T
        if 1 + (starts[1:] >= np.maximum.accumulate(stops)[:-1]).sum() < _RESTING_VISITS:
            break
        found.append(np.median(levels[alike]))
        usable &= ~alike
    return np.array(found)
