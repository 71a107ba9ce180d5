"""Changes that are far more sudden than any that the model has learned from.

A window that holds such a jump, as in a flush or after a swap of pumps, is new to the model. And a tag that
jumps in one row, alone or away from the others, has probably been re-ranged or damaged, even if its new
readings look possible.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.core.arrays import Bools, Floats, Ints, forward_fill
from softgauge.core.quantiles import quantiles
from softgauge.core.times import HOUR

SPANS = np.array([1, 6, 16])
"""A change is measured over each of these numbers of rows."""
_STARTS = (SPANS[-1] - SPANS).tolist()
_SUSPECT_FOR = 12 * HOUR
"""A shift, in which lab results can show and correct what a lasting jump did."""
_FEWEST_SUSPECT_ROWS = 24
_FEWEST_CHANGES = 30
_OUT_OF_STEP, _IN_STEP = 2.5, 1.0
"""Standard deviations from what the other tags say."""


@dataclass(frozen=True)
class JumpState:
    """Arrays are [tags]."""

    recent: Floats
    """[the longest span, tags]."""
    value: Floats
    """The last that was known."""
    surprise: Floats
    resting: Bools
    shift: Floats
    """The size of the jump for which the tag is suspect, or zero."""
    rows_left: Ints
    """For which it is suspect even if it is in step with the others."""


@dataclass(frozen=True)
class JumpCheck:
    limit: Floats
    """[spans, tags]."""
    leap: Floats
    """[tags]. A jump beyond this in one row is suspect for `suspect_rows`, whatever the other tags say."""
    suspect_rows: int

    def start(self) -> JumpState:
        tags = self.limit.shape[1]
        unknown, none = np.full((SPANS[-1], tags), np.nan), np.zeros(tags)
        return JumpState(unknown, unknown[0], none, none.astype(bool), none, none.astype(np.int64))

    def apply(
        self, state: JumpState, values: Floats, surprise: Floats, resting: Bools
    ) -> tuple[JumpState, Floats, Floats]:
        """The size of each jump in the values [rows, tags], and of the shift for which each is suspect."""
        series = np.concatenate([state.recent, values])
        sizes = np.array([values - series[start : start + len(values)] for start in _STARTS])
        beyond = np.abs(sizes, out=sizes) > self.limit[:, None]
        known = forward_fill(values, ~np.isnan(values), state.value)
        last = series[len(values) :].copy(), known[-1].copy(), surprise[-1].copy(), resting[-1].copy()
        shifts = np.zeros(values.shape)
        if not np.count_nonzero(beyond) and not np.count_nonzero(state.shift):
            return JumpState(*last, state.shift, state.rows_left), shifts, shifts
        starts = jumped = beyond[0]
        change, ends = values - _before(known, state.value), resting
        if np.count_nonzero(jumped):
            before = _before(surprise, state.surprise)
            unexplained, before, after = np.abs(surprise - before) > 1, np.abs(before), np.abs(surprise)
            mended = (before > _OUT_OF_STEP) & (after < before)
            alone = (jumped.sum(axis=1, keepdims=True) == 1) | (after > _OUT_OF_STEP)
            switched = resting | _before(resting, state.resting)
            starts = jumped & alone & unexplained & ~mended & ~switched
            ends = resting | (jumped & mended & (after < _OUT_OF_STEP))
        shift, rows_left = state.shift.copy(), state.rows_left.copy()
        for tag in np.logical_or(starts.any(axis=0), shift).nonzero()[0].tolist():
            events = change[:, tag], surprise[:, tag], starts[:, tag], ends[:, tag], shifts[:, tag]
            shift[tag], rows_left[tag] = self._follow(self.leap[tag], shift[tag], rows_left[tag], *events)
        return JumpState(*last, shift, rows_left), np.where(beyond, sizes, 0).max(axis=0), shifts

    def _follow(
        self,
        leap: float,
        shift: float,
        rows_left: int,
        change: Floats,
        surprise: Floats,
        starts: Bools,
        ends: Bools,
        out: Floats,
    ) -> tuple[float, int]:
        """Mark in `out` the rows of one tag from each start until it jumps back or is in step again."""
        row, first_rows = 0, starts.nonzero()[0]
        while True:
            if not shift:
                if (place := first_rows.searchsorted(row)) == len(first_rows):
                    return 0.0, 0
                row = int(first_rows[place]) + 1
                shift, out[row - 1] = change[row - 1], abs(change[row - 1])
                rows_left = self.suspect_rows * (abs(shift) > leap)
            over = surprise[row:] < _IN_STEP if shift > 0 else surprise[row:] > -_IN_STEP
            over[:rows_left] = False
            larger = starts[row:] & (np.abs(change[row:]) > 2 * abs(shift))
            over |= larger | ends[row:] | (change[row:] / shift < -0.5)
            length = int(over.argmax()) if np.count_nonzero(over) else len(over)
            out[row : row + length] = abs(shift)
            if length == len(over):
                return shift, max(0, rows_left - length)
            row, shift = row + length + int(not larger[length]), 0.0


def _before(rows: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    """The row before each, which for the first is `last`."""
    return np.concatenate([last[None], rows[:-1]])


def learn_jump_check(values: Floats, period: int) -> JumpCheck:
    """From values [rows, tags] without spikes, which are NaN in and around the stops."""
    both = np.array([[_limits(column, span) for column in values.T] for span in SPANS])
    suspect_rows = max(_FEWEST_SUSPECT_ROWS, _SUSPECT_FOR // period)
    return JumpCheck(both[..., 0].copy(), both[0, :, 1].copy(), suspect_rows)


def _limits(column: Floats, span: int) -> tuple[float, float]:
    """One tag's `limit` and `leap` over a span. A few wild changes cannot raise the leap without bound."""
    changes = np.abs(column[span:] - column[:-span])
    if len(changes := changes[changes > 0]) < _FEWEST_CHANGES:
        return np.inf, np.inf
    large, rare = quantiles(changes, [0.99, 0.999])
    return 1.5 * large, min(4 * large, 1.5 * rare)
