"""From plant tags to a model's inputs, in their own units: held values, derived inputs and the stops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.expression import Expression, truth
from softgauge.clean.grid import FillState, ForwardFill, Grid, chunks_of, pieces
from softgauge.core.arrays import Bools, Columns, Floats, Ints
from softgauge.core.samples import Block, Samples


@dataclass(frozen=True)
class Wiring:
    """Which tags are read, and how the model's inputs and the running condition follow from them."""

    tags: tuple[str, ...]
    """The plant tags that are read, in the order of a block's columns."""
    derived: Mapping[str, Expression]
    """Calculated tags by name. Each may use those before it."""
    inputs: tuple[str, ...]
    """The plant tags and calculated tags that the model gets."""
    running: Expression | None
    """The condition under which the plant runs. With none, it always does."""
    mode: str | None = None
    """The input that numbers the operating mode."""
    meter: str | None = None
    """The input that is the target itself, in a forecast of a measured one."""

    @property
    def mode_column(self) -> int | None:
        return self.inputs.index(self.mode) if self.mode in self.inputs else None

    @property
    def meter_column(self) -> int | None:
        return self.inputs.index(self.meter) if self.meter in self.inputs else None

    def apply(self, values: Floats) -> tuple[Floats, Floats]:
        """The inputs [rows, inputs] and the running condition [rows], from values [rows, tags]."""
        columns = dict(zip(self.tags, values.T, strict=True))
        for name, expression in self.derived.items():
            columns[name] = expression.evaluate(columns)
        running = truth(self.running.evaluate(columns)) if self.running else np.ones(len(values))
        inputs = values if self.inputs == self.tags else np.array([columns[name] for name in self.inputs]).T
        return inputs, running

    def keeping(self, inputs: Sequence[str]) -> "Wiring":
        """The wiring for only these inputs, which reads no tag that it does not need."""
        needed = {*inputs, *(self.running.tags if self.running else ())}
        for name in reversed(list(self.derived)):
            if name in needed:
                needed.update(self.derived[name].tags)
        derived = {name: expression for name, expression in self.derived.items() if name in needed}
        tags = tuple(tag for tag in self.tags if tag in needed)
        return Wiring(tags, derived, tuple(inputs), self.running, self.mode, self.meter)


@dataclass(frozen=True)
class GridRows(Columns):
    """The base of a table of rows on the grid. Its own arrays are [rows]."""

    times: Ints
    first: Bools
    """The row starts a stretch: it is the very first, or follows a gap."""
    running: Floats
    """1 while the plant runs, 0 while it is stopped, and NaN while the running condition's tags are lost."""

    @property
    def stopped(self) -> Bools:
        return self.running == 0


@dataclass(frozen=True)
class Filled(GridRows):
    """The inputs after the zero-order hold, in their own units and not yet checked."""

    values: Floats
    """[rows, inputs], NaN where the input is lost."""
    held: Bools
    """[rows, inputs]: the value is from an earlier row."""

    @classmethod
    def empty(cls, times: Ints, first: Bools, inputs: int) -> "Filled":
        """A table to fill in. It is in column order, because limits are learned one tag at a time."""
        shape = len(times), inputs
        return cls(times, first, np.empty(len(times)), np.empty(shape, order="F"), np.zeros(shape, bool, "F"))


def fill_inputs(
    wiring: Wiring, fill: ForwardFill, state: FillState, rows: Block, first: Bools
) -> tuple[FillState, Filled]:
    """The hold's next state and the inputs, from the wiring's tags on the grid."""
    filled = Filled.empty(rows.times, first, len(wiring.inputs))
    for piece in pieces(first, len(wiring.tags)):
        state, tags, fresh = fill.apply(state, rows[piece])
        filled.values[piece], filled.running[piece] = wiring.apply(tags)
        if not fresh.all():
            # An input is held if it could not be worked out from fresh readings alone.
            fresh_inputs, _ = wiring.apply(np.where(fresh, tags, np.nan))
            filled.held[piece] = np.isnan(fresh_inputs) & ~np.isnan(filled.values[piece])
    return state, filled


def fill_span(
    wiring: Wiring, grid: Grid, fill: ForwardFill, samples: Samples, times: Ints, first: Bools
) -> Filled:
    """The inputs in consecutive rows of an export, at these `times`, in little more memory than they take."""
    span = Filled.empty(times, first, len(wiring.inputs))
    for part in fill_parts(wiring, grid, fill, samples, times, first):
        place = slice(*times.searchsorted([part.times[0], part.times[-1] + 1]))
        span.running[place] = part.running
        span.values[place] = part.values
        span.held[place] = part.held
    return span


def fill_parts(
    wiring: Wiring, grid: Grid, fill: ForwardFill, samples: Samples, times: Ints, first: Bools
) -> Iterator[Filled]:
    """The rows of `fill_span`, a chunk at a time."""
    if not len(times):
        return
    grid_state = grid.start(len(wiring.tags))
    fill_state = fill.start()
    # Read from the oldest sample that can still be held, to the one that completes the last row.
    oldest = times[0] - fill.max_age.max() - grid.period
    start, stop = samples.block.times.searchsorted([oldest, times[-1]])
    for chunk in chunks_of(samples, wiring.tags, grid, rows=slice(max(0, start - 1), stop + 1)):
        grid_state, rows, chunk_first = grid.apply(grid_state, chunk)
        fill_state, filled = fill_inputs(wiring, fill, fill_state, rows, chunk_first)
        wanted = filled[slice(*rows.times.searchsorted([times[0], times[-1] + 1]))]
        if len(wanted):
            yield replace(wanted, first=first[times.searchsorted(wanted.times)])
