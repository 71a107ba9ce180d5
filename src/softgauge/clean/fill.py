"""Forward fill with a maximum age for each tag."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.grid import BRIDGED_ROWS
from softgauge.core.arrays import Bools, Floats, Ints, forward_fill
from softgauge.core.codes import without_codes
from softgauge.core.samples import Block
from softgauge.core.times import LONG_AGO


@dataclass(frozen=True)
class FillState:
    value: Floats
    good_at: Ints
    bad_at: Ints
    """When the tag first read bad after its last good value."""


@dataclass(frozen=True)
class ForwardFill:
    max_age: Ints
    """How long each tag's value holds [tags]."""
    bridge: int
    """How long a value holds once its source has called the tag bad."""

    def start(self) -> FillState:
        never = np.full(len(self.max_age), LONG_AGO)
        return FillState(np.full(len(never), np.nan), never, never)

    def apply(self, state: FillState, block: Block) -> tuple[FillState, Floats, Bools]:
        """Values [rows, tags] that are finite, or NaN where the tag is lost; and which are fresh readings."""
        readings = without_codes(block.values, state.value)
        good = np.isfinite(readings)
        times = np.broadcast_to(block.times[:, None], block.values.shape)
        value = forward_fill(readings, good, state.value)
        good_at = forward_fill(times, good, state.good_at)
        bad_at = np.broadcast_to(state.bad_at, times.shape)
        if (bad := np.isinf(readings)).any():
            any_bad_at = forward_fill(times, bad, state.bad_at)
            bad_at = forward_fill(
                times, bad & (np.vstack([state.bad_at, any_bad_at[:-1]]) < good_at), state.bad_at
            )
        lost = (good_at < times - self.max_age) | ((bad_at > good_at) & (bad_at <= times - self.bridge))
        after = FillState(value[-1].copy(), good_at[-1].copy(), bad_at[-1].copy())
        return after, np.where(lost, np.nan, value), good

    def keeping(self, tags: list[int]) -> "ForwardFill":
        return ForwardFill(self.max_age[tags], self.bridge)


def learn_fill(rows: Block, period: int, on_change: bool) -> ForwardFill:
    """Ages from each tag's habits on the grid: a scanned tag is soon lost, one logged on change is not."""
    ages = [
        _max_age_rows(np.flatnonzero(~np.isnan(column)), len(rows), on_change) for column in rows.values.T
    ]
    return ForwardFill(np.array(ages, np.int64) * period, BRIDGED_ROWS * period)


def _max_age_rows(entries: Ints, rows: int, on_change: bool) -> int:
    if not len(entries):
        return BRIDGED_ROWS
    intervals = np.diff(entries, append=rows)
    usual = np.median(intervals)
    scanned = not on_change and np.mean(intervals <= 1.5 * usual + 1) >= 0.9
    return max(BRIDGED_ROWS, int(3 * (usual if scanned else intervals.max())))
