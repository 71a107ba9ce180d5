"""The cleaning steps in their order: grid, fill, derived tags, spikes, health, scale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntFlag
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.expression import Expression
from softgauge.clean.fill import FillState, ForwardFill
from softgauge.clean.grid import Grid, GridState
from softgauge.clean.health import Envelope, FrozenCheck, FrozenState
from softgauge.clean.outliers import SpikeFilter, SpikeState
from softgauge.clean.runs import latest
from softgauge.clean.scale import Scale
from softgauge.signals import Block, Bools, Floats, Floats32, Ints

CHUNK_ROWS = 8192
"""Long blocks are worked through in pieces, which bounds the memory of every step."""

RESOLUTION = 2.0**-14
"""Scaled inputs are multiples of this. Their sums are then exact, so no tree's branch depends on chunking."""


class Flag(IntFlag):
    """What happened to one input in one row."""

    FILLED = 1
    SPIKE = 2
    LOST = 4
    FROZEN = 8
    OUT_OF_RANGE = 16
    UNUSUAL = 32


@dataclass(frozen=True)
class Rows:
    """Cleaned rows. `inputs` and `flags` are [rows, inputs]."""

    times: Ints
    first: Bools
    """The row starts a stretch."""
    running: Floats
    """1, 0 when the plant is stopped, or NaN when the condition's tags are lost."""
    inputs: Floats32
    flags: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.times)

    def flagged(self, flag: Flag) -> Bools:
        return (self.flags & int(flag)) != 0


@dataclass(frozen=True)
class Wiring:
    """Which tags are read, and how the model's inputs and the running condition follow from them."""

    tags: tuple[str, ...]
    derived: Mapping[str, Expression]
    inputs: tuple[str, ...]
    running: Expression | None

    def apply(self, values: Floats) -> tuple[Floats, Floats]:
        """Inputs [rows, inputs] and running [rows], from values [rows, tags]."""
        columns = dict(zip(self.tags, values.T, strict=True))
        for name, expression in self.derived.items():
            columns[name] = expression.evaluate(columns)
        running = np.abs(np.sign(self.running.evaluate(columns))) if self.running else np.ones(len(values))
        if self.inputs == self.tags:
            return values, running
        return np.column_stack([columns[name] for name in self.inputs]), running

    def keeping(self, inputs: Sequence[str]) -> "Wiring":
        """The wiring for only these inputs, which reads no tag that it does not need."""
        needed = {*inputs, *(self.running.tags if self.running else ())}
        for name, expression in reversed(list(self.derived.items())):
            needed.update(expression.tags if name in needed else ())
        derived = {name: expression for name, expression in self.derived.items() if name in needed}
        return Wiring(tuple(tag for tag in self.tags if tag in needed), derived, tuple(inputs), self.running)


@dataclass(frozen=True)
class CleanerState:
    grid: GridState
    fill: FillState
    spikes: SpikeState
    frozen: FrozenState
    last_running: Floats
    """The inputs before a stop, which stand in during it: a window after a restart never holds a stop."""


@dataclass(frozen=True)
class Cleaner:
    wiring: Wiring
    grid: Grid
    fill: ForwardFill
    spikes: SpikeFilter
    frozen: FrozenCheck
    envelope: Envelope
    scale: Scale

    def start(self) -> CleanerState:
        grid = self.grid.start(len(self.wiring.tags))
        unknown = np.full(len(self.wiring.inputs), np.nan)
        return CleanerState(grid, self.fill.start(), self.spikes.start(), self.frozen.start(), unknown)

    def apply(self, state: CleanerState, block: Block) -> tuple[CleanerState, Rows]:
        """The rows that samples of the wiring's tags complete."""
        grid, rows, first = self.grid.apply(state.grid, block)
        state = replace(state, grid=grid)
        shape = (len(rows), len(self.wiring.inputs))
        out = Rows(
            rows.times, first, np.ones(len(rows)), np.empty(shape, np.float32), np.empty(shape, np.uint8)
        )
        for piece in pieces(first):
            if first[piece.start]:
                state = replace(self.start(), grid=grid, fill=state.fill)
            state, out.running[piece], out.inputs[piece], out.flags[piece] = self._clean(state, rows[piece])
        return state, out

    def run(self, block: Block) -> Rows:
        """All the rows of a whole file."""
        self.grid.check_size(block.times)
        state, parts = self.start(), []
        for chunk in chunks(self.grid.closed(block), self.grid):
            state, rows = self.apply(state, chunk)
            parts.append(rows)
        return Rows(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Rows)))

    def _clean(
        self, state: CleanerState, rows: Block
    ) -> tuple[CleanerState, Floats, Floats, NDArray[np.uint8]]:
        fill, filled = self.fill.apply(state.fill, rows)
        values, running = self.wiring.apply(filled)
        lost = np.isnan(values)
        read = np.isfinite(rows.values)
        held = (
            np.zeros_like(lost)
            if read.all()
            else np.isnan(self.wiring.apply(np.where(read, filled, np.nan))[0])
        )
        frozen_state, frozen = self.frozen.apply(state.frozen, values)
        values = latest(values, np.broadcast_to(running[:, None] != 0, values.shape), state.last_running)
        last_running = values[-1].copy()
        spike_state, values, spikes = self.spikes.apply(state.spikes, values)
        values, outside, unusual = self.envelope.apply(values)
        marks = (held & ~lost, spikes, lost, frozen, outside, unusual)
        flags = np.packbits(np.stack(marks, axis=-1), axis=-1, bitorder="little")[..., 0]
        scaled = np.round(self.scale.apply(values) / RESOLUTION) * RESOLUTION
        return CleanerState(state.grid, fill, spike_state, frozen_state, last_running), running, scaled, flags


def pieces(first: Bools) -> Iterator[slice]:
    """Runs of rows that are short and lie within one stretch."""
    edges = {*np.flatnonzero(first).tolist(), *range(0, len(first), CHUNK_ROWS), len(first)}
    return (slice(start, stop) for start, stop in pairwise(sorted(edges)))


def chunks(block: Block, grid: Grid, window: int = 1) -> Iterator[Block]:
    """Parts of a block that make few rows, counting those that bridge a silence or pad a `window`."""
    steps = np.diff(grid.row_number(block.times))
    rows = np.cumsum(np.where(steps > grid.max_gap + 1, 1 + window // 8, np.maximum(steps, 1)))
    edges = [0, *(np.flatnonzero(np.diff(rows // CHUNK_ROWS)) + 2), len(block)]
    return (block[start:stop] for start, stop in pairwise(edges))
