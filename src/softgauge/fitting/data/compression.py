"""History that a swinging door has compressed.

Such a historian keeps only the corners of straight lines. Holding a corner until the next one makes each tag
late by its own varying amount, so a model learns weak gains and false lags, and then meets raw readings in
service. Training rows therefore follow the lines. Scored rows never do: a line knows the next corner.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from softgauge.clean.fill import ForwardFill
from softgauge.clean.grid import Grid
from softgauge.clean.wiring import Filled, Wiring, fill_inputs
from softgauge.core.signals import Block, Floats, Ints, Samples

_FEWEST_ENTRIES = 30
_MOST_LEVELS = 12
"""A tag with no more values than this steps between them."""


def compressed_tags(samples: Samples, tags: Collection[str], before: int) -> tuple[str, ...]:
    """Going by the entries before that time. A historian compresses most of its tags alike, or none."""
    end, verdicts = samples.block.times.searchsorted(before), {}
    for tag, column in zip(samples.tags, samples.block.values[:end].T, strict=True):
        if (
            tag in tags
            and tag not in samples.states
            and (good := np.isfinite(column)).sum() >= _FEWEST_ENTRIES
        ):
            if good.all():
                verdicts[tag] = False
            elif len(np.unique(column[good])) > _MOST_LEVELS:
                verdicts[tag] = _are_corners(samples.block.times[:end][good], column[good])
    found = tuple(tag for tag, corners in verdicts.items() if corners)
    return found if 2 * len(found) > len(verdicts) else ()


def _are_corners(times: Ints, values: Floats) -> bool:
    """A scan's entries come regularly, and a deadband's only after a large enough change. Both do hold."""
    waits, changes = np.diff(times), np.abs(np.diff(values))
    if np.mean(np.abs(waits / np.median(waits) - 1) < 0.25) > 0.7:
        return False
    changes = changes[waits < 0.9 * np.quantile(waits, 0.99)]  # A deadband also has a longest wait.
    return bool(len(changes) and np.mean(changes < 0.4 * np.median(changes)) > 0.05)


def along_lines(
    held: Filled, samples: Samples, tags: Collection[str], wiring: Wiring, grid: Grid, fill: ForwardFill
) -> Filled:
    """The same rows, with these tags on the lines between their entries. No later row's entry is used."""
    rows, first = grid.rows_of(samples.select(wiring.tags))
    end = rows.times.searchsorted(held.times[-1], side="right")
    values, first = rows.values[:end], first[:end]
    stretch, number = np.cumsum(first), np.arange(end)
    for column in (values[:, index] for index, tag in enumerate(wiring.tags) if tag in tags):
        entries = np.flatnonzero(~np.isnan(column))
        if len(entries) < 2:
            continue
        after = np.clip(entries.searchsorted(number), 1, len(entries) - 1)
        left, right = entries[after - 1], entries[after]
        on_line = (left < number) & (number < right) & (stretch[left] == stretch[right])
        on_line &= np.isfinite(column[left]) & np.isfinite(column[right])
        left, right = left[on_line], right[on_line]
        rise = column[right] - column[left]
        column[on_line] = column[left] + rise * (number[on_line] - left) / (right - left)
    lined = fill_inputs(wiring, fill, fill.start(), Block(rows.times[:end], values), first)[1]
    return replace(
        held, values=np.where(np.isnan(held.values), np.nan, lined.values[end - len(held.times) :])
    )
