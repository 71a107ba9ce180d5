"""From plant tags to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.clean.fill import FillState, ForwardFill
from softgauge.clean.grid import Grid, chunks_of, pieces
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.samples import Block, Samples


@dataclass(frozen=True)
class Wiring:
    """Which tags are read, and how the model's inputs and the running condition follow from them."""

    tags: tuple[str, ...]
    derived: Mapping[str, Expression]
    inputs: tuple[str, ...]
    running: Expression | None
    mode: str | None = None
    """The input that names the operating mode."""

    @property
    def mode_column(self) -> int | None:
        return self.inputs.index(self.mode) if self.mode in self.inputs else None

    def apply(self, values: Floats) -> tuple[Floats, Floats]:
        """Inputs [rows, inputs] and running [rows], from values [rows, tags]."""
        if self.inputs == self.tags and not self.running:
            return values, np.ones(len(values))
        columns = dict(zip(self.tags, values.T, strict=True))
        for name, expression in self.derived.items():
            columns[name] = expression.evaluate(columns)
        running = np.abs(np.sign(self.running.evaluate(columns))) if self.running else np.ones(len(values))
        if self.inputs == self.tags:
            return values, running
        return np.array([columns[name] for name in self.inputs]).T, running

    def keeping(self, inputs: Sequence[str]) -> "Wiring":
        """The wiring for only these inputs, which reads no tag that it does not need."""
        needed = {*inputs, *(self.running.tags if self.running else ())}
        for name, expression in reversed(list(self.derived.items())):
            needed.update(expression.tags if name in needed else ())
        derived = {name: expression for name, expression in self.derived.items() if name in needed}
        tags = tuple(tag for tag in self.tags if tag in needed)
        return Wiring(tags, derived, tuple(inputs), self.running, self.mode)


@dataclass(frozen=True)
class Filled:
    """Inputs in their own units, before any limit or scale. `values` and `held` are [rows, inputs]."""

    times: Ints
    first: Bools
    """The row starts a stretch."""
    running: Floats
    """1, 0 when the plant is stopped, or NaN when the condition's tags are lost."""
    values: Floats
    """NaN where the input is lost."""
    held: Bools
    """The value is from an earlier row."""

    @classmethod
    def empty(cls, times: Ints, first: Bools, inputs: int) -> "Filled":
        """In column order, because limits are learned a tag at a time."""
        shape = len(times), inputs
        return cls(times, first, np.empty(len(times)), np.empty(shape, order="F"), np.zeros(shape, bool, "F"))

    @property
    def stopped(self) -> Bools:
        return np.logical_not(self.running)

    def part(self, rows: slice) -> "Filled":
        return Filled(*(column[rows] for column in vars(self).values()))


def fill_inputs(
    wiring: Wiring, fill: ForwardFill, state: FillState, rows: Block, first: Bools
) -> tuple[FillState, Filled]:
    """From rows of the wiring's tags."""
    out = Filled.empty(rows.times, first, len(wiring.inputs))
    for piece in pieces(first, len(wiring.tags)):
        state, tags, fresh = fill.apply(state, rows[piece])
        out.values[piece], out.running[piece] = wiring.apply(tags)
        from_fresh_tags = wiring.apply(np.where(fresh, tags, np.nan))[0]
        out.held[piece] = np.isnan(from_fresh_tags) & ~np.isnan(out.values[piece])
    return state, out


def fill_span(
    wiring: Wiring, grid: Grid, fill: ForwardFill, samples: Samples, times: Ints, first: Bools
) -> Filled:
    """Successive rows of the samples, at these `times`. It needs little more memory than it returns."""
    out, on_grid, state = (
        Filled.empty(times, first, len(wiring.inputs)),
        grid.start(len(wiring.tags)),
        fill.start(),
    )
    if not len(times):
        return out
    # From the oldest sample that can still be held, to the one that completes the last row.
    start, stop = samples.block.times.searchsorted([times[0] - fill.max_age.max() - grid.period, times[-1]])
    for chunk in chunks_of(samples, wiring.tags, grid, rows=slice(max(0, start - 1), stop + 1)):
        on_grid, rows, starts = grid.apply(on_grid, chunk)
        state, filled = fill_inputs(wiring, fill, state, rows, starts)
        own = slice(rows.times.searchsorted(times[0]), rows.times.searchsorted(times[-1], "right"))
        if len((part := filled.part(own)).times):
            place = slice(at := times.searchsorted(part.times[0]), at + len(part.times))
            out.running[place], out.values[place], out.held[place] = part.running, part.values, part.held
    return out
