"""Fits a cleaner's limits and scales on training samples."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.cleaner import Cleaner, Wiring, pieces
from softgauge.clean.fill import ForwardFill, learn_fill
from softgauge.clean.grid import Grid
from softgauge.clean.health import learn_envelope, learn_frozen_check
from softgauge.clean.outliers import OutlierRule, learn_spike_filter
from softgauge.clean.scale import Scaling, learn_scale
from softgauge.errors import UserError
from softgauge.signals import Block, Bools, Floats


@dataclass(frozen=True)
class Cleaning:
    outliers: OutlierRule
    scaling: Scaling


@dataclass(frozen=True)
class Filled:
    """Inputs [rows, inputs] on the grid in their own units, with NaN where they are lost."""

    fill: ForwardFill
    rows: Block
    first: Bools
    running: Bools


def fill_inputs(block: Block, wiring: Wiring, grid: Grid, on_change: bool) -> Filled:
    """The steps that come before any limit or scale, on samples of the wiring's tags."""
    grid.check_size(block.times)
    _, rows, first = grid.apply(grid.start(len(wiring.tags)), grid.closed(block))
    fill = learn_fill(rows, grid.period, on_change)
    # Column order, because limits are learned a tag at a time.
    values, running = np.empty((len(rows), len(wiring.inputs)), order="F"), np.empty(len(rows))
    state = fill.start()
    for piece in pieces(first):
        state, filled = fill.apply(state, rows[piece])
        values[piece], running[piece] = wiring.apply(filled)
    if wiring.running and not (running == 1).any():
        raise UserError(f"--running {wiring.running.text} is never true in the training period. Check it.")
    return Filled(fill, Block(rows.times, values), first, running == 1)


def learn_cleaner(block: Block, wiring: Wiring, grid: Grid, cleaning: Cleaning, on_change: bool) -> Cleaner:
    """A cleaner whose numbers come from the rows of `block` in which the plant ran."""
    filled = fill_inputs(block, wiring, grid, on_change)
    values = filled.rows.values
    frozen = learn_frozen_check(_rows_of(values, filled.running))
    spikes = learn_spike_filter(_rows_of(values, filled.running), cleaning.outliers)
    state = spikes.start()
    for piece in pieces(filled.first):
        state, values[piece], _ = spikes.apply(
            spikes.start() if filled.first[piece.start] else state, values[piece]
        )
    values = _rows_of(values, filled.running)
    scale = learn_scale(values, cleaning.scaling)
    return Cleaner(wiring, grid, filled.fill, spikes, frozen, learn_envelope(values), scale)


def _rows_of(values: Floats, chosen: Bools) -> Floats:
    return values if chosen.all() else values.T[:, chosen].T
