"""Tags that flatline: an instrument that is frozen, and equipment that is off.

A tag x is *still* in a row by any of three rules, if its movement is within a tolerance:

    it repeats                   |x[t] - x[t-1]| = 0
    it follows a straight line   |x[t] - 2 x[t-1] + x[t-2]|, as where a historian interpolates over an outage
    it stays level               |x[t] - x[t-LAG]|, as a stuck transmitter does that has a little noise left

It is *frozen* once it has been still for much longer than it was in training, unless it is at a *resting*
value, such as 0 A or 50 Hz.

A tag or a target is *off* in a cluster of readings at zero that stands clear of the rest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softgauge.clean.scale import UNUSUAL, USUAL, plausible
from softgauge.core.arrays import Bools, Floats, Ints, quantiles, run_length, stacked, true_runs
from softgauge.core.times import MINUTE

LAG = 8
"""Over this many rows, a smooth tag moves by more than the noise that a stuck transmitter has left."""
LEARNING_ROWS = 200_000
"""A tag's usual movements are learned from its last rows, this many at most. More would only take longer."""
_RULE_ROWS = np.array([1, 2, LAG])
"""How many rows each rule looks back."""
_RULES = len(_RULE_ROWS)

_CALM, _STILL = 0.15, 0.2
"""A tolerance is at most this quantile of a tag's movements, and this share of their median."""
_NEGLIGIBLE = 0.01
"""A share of a tag's size or spread that a working instrument exceeds even when the plant is calm."""
_FROZEN_FACTOR = 5
"""A tag is frozen once it has been still this many times as long as it usually is."""
_FAST_SCAN_ROWS, _FAST_SCAN_TIME = 30, 8 * MINUTE
"""A fast scan may outpace its source for a while, so a tag may always be still for the shorter of these."""
_MOST_RESTING_VALUES = 4
"""Enough for off and a few fixed speeds. A tag with no more levels than this is a switch."""
_RESTING_VISITS = 3
"""A tag rests at a value if it stayed there this often in training. Once or twice may have been a freeze."""

NEAR_ZERO = 0.05
"""A reading under this share of a tag's typical size may be off."""
_LOW = 0.3
"""A reading under this share is too low for normal running."""
_FEWEST_OFF = 10
"""It takes this many readings to make an off state, or one in a hundred if that is fewer."""
_MOST_LOW_RESULTS = 0.08
"""If a larger share of the other results is low, the target really does fall to zero."""
_MOSTLY_OFF = 0.85
"""A target that is near zero this often is a trace with rare peaks, unless those results are identical."""


@dataclass(frozen=True)
class FrozenState:
    """What the frozen check remembers of the rows so far."""

    recent: Floats
    """The last values [LAG, tags]."""
    still_rows: Ints
    """For how many rows each tag has been still by each rule [rules * tags]."""


@dataclass(frozen=True)
class FrozenCheck:
    """The flatline test, with each tag's limits."""

    tolerance: Floats
    """The most that a tag may move and be still, by each rule [rules, tags], in its own unit."""
    max_rows: Ints
    """For how many rows it may be still, by each rule [rules, tags]."""
    resting: Floats
    """The values [4, tags] at which it may stay for any time. NaN fills the spare places."""

    def start(self) -> FrozenState:
        recent = np.full((LAG, self.resting.shape[1]), np.nan)
        return FrozenState(recent, np.zeros(self.max_rows.size, np.int64))

    def apply(self, state: FrozenState, values: Floats) -> tuple[FrozenState, Bools]:
        """Which of the values [rows, tags] are frozen."""
        series = stacked(state.recent, values)
        still = np.concatenate(list(map(np.less_equal, _movements(series), self.tolerance)), axis=1)
        still_rows = run_length(still, state.still_rows)
        too_long = (still_rows > self.max_rows.ravel()).reshape(len(values), _RULES, -1).any(axis=1)
        return FrozenState(series[-LAG:].copy(), still_rows[-1].copy()), too_long & ~self.at_rest(values)

    def at_rest(self, values: Floats) -> Bools:
        """Which of the values [rows, tags] are at one of their tag's resting values."""
        resting = np.zeros_like(values, bool)
        for levels in self._used_resting:
            resting |= np.abs(values - levels) <= self.tolerance[-1]
        return resting

    @cached_property
    def _used_resting(self) -> Floats:
        return self.resting[~np.isnan(self.resting).all(axis=1)]

    def in_hindsight(self, values: Floats) -> Bools:
        """The frozen values [rows, tags], from the row at which each stuck and not that which showed it."""
        frozen = np.zeros(values.shape, bool)
        for tag, column in enumerate(values.T):
            tolerance = self.tolerance[:, tag]
            for start, stop in _long_runs(_still(column, tolerance), self.max_rows[:, tag]):
                rests = (np.abs(column[stop - 1] - self.resting[:, tag]) <= tolerance[-1]).any()
                # The strictest rule comes first and has the sharpest edges, so a later one must add much.
                if not rests and (~frozen[start:stop, tag]).sum() > LAG:
                    frozen[start:stop, tag] = True
        return frozen


def _movements(series: Floats) -> list[Floats]:
    """The movement by each rule, in each row of `series` after the first `LAG`."""
    now = series[LAG:]
    previous = series[LAG - 1 : -1]
    change = now - previous
    bend = change - previous + series[LAG - 2 : -2]
    return [np.abs(change), np.abs(bend), np.abs(now - series[:-LAG])]


def _column_movements(column: Floats) -> list[Floats]:
    """The same for all the rows of one tag, with NaN where there are too few rows before."""
    return _movements(np.append(np.full(LAG, np.nan), column))


def _still(column: Floats, tolerance: Floats) -> Bools:
    """Whether one tag is still, by each rule and in each row [rules, rows]."""
    return np.array(list(map(np.less_equal, _column_movements(column), tolerance)))


def _long_runs(still: Bools, max_rows: Ints) -> Ints:
    """The start and stop [runs, 2] of each run of stillness that is too long, rule after rule."""
    long_runs = []
    for flags, limit, rows_back in zip(still, max_rows, _RULE_ROWS, strict=True):
        runs = true_runs(flags)
        long_runs.append(runs[runs[:, 1] - runs[:, 0] > limit] - [rows_back, 0])
    return np.concatenate(long_runs)


def learn_frozen_check(values: Floats, period: int) -> FrozenCheck:
    """The check that suits training values [rows, tags], which are NaN where the plant was stopped."""
    tolerance, max_rows, resting = map(np.column_stack, zip(*map(_learn_tag, values.T), strict=True))
    fewest_rows = min(_FAST_SCAN_ROWS, _FAST_SCAN_TIME // period) + 1 - _RULE_ROWS[:, None]
    return FrozenCheck(tolerance, np.maximum(max_rows, fewest_rows), resting)


def _learn_tag(column: Floats) -> tuple[Floats, Ints, Floats]:
    """One tag's `tolerance`, `max_rows` and `resting`."""
    known = np.isfinite(column)
    values = plausible(column)
    rounding = 1e-9 * np.abs(values).max()
    _, bends, moves = _column_movements(column[known][-LEARNING_ROWS:])
    bend = _tolerance(bends[bends > rounding])
    move = min(_tolerance(moves[moves > rounding]), _NEGLIGIBLE * values.std())
    tolerance = np.array([0, bend, max(bend, move)])

    still = _still(column, tolerance)
    max_rows = np.array([_max_still_rows(flags[known]) for flags in still], np.int64)
    resting = [*_resting_values(column, still, max_rows, tolerance[-1]), *[np.nan] * _MOST_RESTING_VALUES]
    return tolerance, max_rows, np.array(resting[:_MOST_RESTING_VALUES])


def _tolerance(movements: Floats) -> float:
    """A movement that is small beside a tag's usual ones, and also beside those of its calm spells."""
    calm, usual = quantiles(movements, [_CALM, 0.5]) if len(movements) else (0, 0)
    return min(calm, _STILL * usual)


def _max_still_rows(still: Bools) -> int:
    """Each row in which the tag moves counts as a run of one, so that a single long run is not usual."""
    lengths = np.diff(np.flatnonzero(~still), append=len(still))
    usual = np.sort(lengths)[int(USUAL * (len(lengths) - 1))] if len(lengths) else 0
    return max(LAG, _FROZEN_FACTOR * usual)


def _resting_values(column: Floats, still: Bools, max_rows: Ints, tolerance: float) -> list[float]:
    """All the levels of a switch. For any other tag: zero, and the levels at which it often stayed."""
    _, on_a_line, stays_level = still
    moving = column[np.isfinite(column) & ~on_a_line]
    # Most tags show in their first rows that they are no switch, which spares sorting them.
    if all(len(np.unique(some)) <= _MOST_RESTING_VALUES for some in (moving[:100], moving)):
        return list(np.unique(moving))

    near_zero = _NEGLIGIBLE * quantiles(np.abs(moving), 0.5)
    off = column[stays_level & (np.abs(column) <= near_zero)]
    resting = [np.median(off)] if len(off) else []

    runs = _long_runs(still, max_rows)
    if not len(runs):
        return resting
    levels = column[runs[:, 1] - 1]
    flat = np.abs(levels - column[runs[:, 0]]) <= 2 * tolerance
    # A transmitter that fails high does so at the same value every time, so a level must be near the range.
    low, high = quantiles(moving, [UNUSUAL, USUAL])
    near_range = np.abs(levels - levels.clip(low, high)) <= max(high - low, 0.25 * abs(high))
    candidates = flat & near_range & (np.abs(levels) > near_zero)
    while candidates.any() and len(resting) < _MOST_RESTING_VALUES:
        ordered = np.sort(levels[candidates])
        neighbours = ordered.searchsorted(ordered + tolerance, "right") - ordered.searchsorted(
            ordered - tolerance
        )
        commonest = candidates & (np.abs(levels - ordered[neighbours.argmax()]) <= tolerance)
        # The rules' runs overlap. A new visit begins where all the earlier runs have ended.
        starts, stops = np.sort(runs[commonest], axis=0).T
        if 1 + (starts[1:] >= stops[:-1]).sum() < _RESTING_VISITS:
            break
        resting.append(np.median(levels[commonest]))
        candidates &= ~commonest
    return resting


def typical_size(values: Floats) -> float:
    """The size of a tag while it is on: the median of the readings that are not low beside its largest."""
    size = np.abs(values)
    return float(np.median(size[size >= _LOW * np.quantile(size, 1 - NEAR_ZERO)]))


def off_rows(values: Floats) -> Bools:
    """Which finite readings are off: near zero, and over twice as many as those that are merely low."""
    size = np.abs(values)
    typical = typical_size(values)
    off = size < NEAR_ZERO * typical
    low = ~off & (size < _LOW * typical)
    return off & (off.sum() >= min(_FEWEST_OFF, len(values) / 100) and off.sum() > 2 * low.sum())


def off_limit(values: Floats) -> float | None:
    """A round number between a tag's off readings and the others, if it has any and is otherwise positive."""
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    off = off_rows(known)
    if not off.any() or np.median(known[~off]) < 0:
        return None
    return float(f"{2 * NEAR_ZERO * typical_size(known):.1g}")


def meter_off(results: Floats) -> Bools:
    """Which values of the target are those of a meter that is off, and not true low ones."""
    off = off_rows(results) if len(results) else np.zeros(0, bool)
    if not off.any():
        return off
    shares = np.abs(results) / typical_size(results)
    at_zero = np.median(shares[off]) < _NEGLIGIBLE
    falls_to_zero = (shares[~off] < _LOW).mean() > _MOST_LOW_RESULTS
    is_trace = off.mean() >= _MOSTLY_OFF and np.ptp(results[off]) > 0
    return off & bool(at_zero and not falls_to_zero and not is_trace)
