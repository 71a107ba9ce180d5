"""Forward fill with a maximum age for each tag."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.grid import BRIDGED_ROWS
from softgauge.clean.runs import latest
from softgauge.signals import Block, Floats, Ints

_LONG_AGO = -(2**62)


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
        never = np.full(len(self.max_age), _LONG_AGO)
        return FillState(np.full(len(never), np.nan), never, never)

    def apply(self, state: FillState, block: Block) -> tuple[FillState, Floats]:
        """Values [rows, tags] that are finite, or NaN where the tag is lost."""
        times = np.broadcast_to(block.times[:, None], block.values.shape)
        good = np.isfinite(block.values)
        value = latest(block.values, good, state.value)
        good_at = latest(times, good, state.good_at)
        bad_at = np.broadcast_to(state.bad_at, times.shape)
        if (bad := np.isinf(block.values)).any():
            any_bad_at = latest(times, bad, state.bad_at)
            bad_at = latest(times, bad & (np.vstack([state.bad_at, any_bad_at[:-1]]) < good_at), state.bad_at)
        lost = (good_at < times - self.max_age) | ((bad_at > good_at) & (bad_at <= times - self.bridge))
        return FillState(value[-1].copy(), good_at[-1].copy(), bad_at[-1].copy()), np.where(
            lost, np.nan, value
        )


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
