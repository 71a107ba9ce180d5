"""The cleaning steps in their order (grid, fill, derived tags, checks, scale), and their fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.envelope import Envelope, learn_envelope
from softgauge.clean.fill import FillState, ForwardFill
from softgauge.clean.grid import Grid, GridState, pieces
from softgauge.clean.health import FrozenCheck, FrozenState, learn_frozen_check
from softgauge.clean.jumps import JumpCheck, JumpState, learn_jump_check
from softgauge.clean.outliers import OutlierRule, SpikeFilter, SpikeState, learn_spike_filter
from softgauge.clean.scale import FARTHEST, Extent, Scale, Scaling
from softgauge.clean.wiring import Filled, Wiring, fill_inputs
from softgauge.core.arrays import Bools, Columns, Floats, Floats32, Ints, forward_fill, run_length
from softgauge.core.samples import Block
from softgauge.core.times import HOUR, NEVER

RESOLUTION = 2.0**-14
"""Scaled inputs are multiples of this. Their sums are then exact, so no tree's branch depends on chunking."""
UPSET = HOUR
"""How long a flush before a stop, or a start after one, may take."""


class Flag(IntFlag):
    """What happened to one input in one row."""

    FILLED = auto()
    SPIKE = auto()
    LOST = auto()
    FROZEN = auto()
    OUT_OF_RANGE = auto()
    UNUSUAL = auto()
    JUMP = auto()


BLIND = np.uint8(Flag.LOST | Flag.FROZEN)


@dataclass(frozen=True)
class Rows(Columns):
    """Cleaned rows, as in `Filled`. From `inputs` to `jump`, arrays are [rows, inputs]."""

    times: Ints
    first: Bools
    running: Floats
    inputs: Floats32
    beyond: Floats32
    """What holding the input within its training range took off it."""
    flags: NDArray[np.uint8]
    resting: Bools
    """The input is at a value where it may stay, as those of a standby pump are."""
    error: Floats32
    """How far off a doubtful input may be, in standard deviations of its tag. Otherwise zero."""
    jump: Floats32
    """How far it has jumped over the last rows, likewise."""

    def flagged(self, flag: Flag) -> Bools:
        return (self.flags & int(flag)) != 0

    @property
    def stopped(self) -> Bools:
        return np.logical_not(self.running)

    @cached_property
    def blind(self) -> Bools:
        """The input is lost or frozen."""
        return self.flags & BLIND != 0

    def trusting(self, column: int) -> "Rows":
        """With one input taken at its word wherever it has a value."""
        flags, error, jump = self.flags.copy(), self.error.copy(), self.jump.copy()
        flags[:, column] &= int(Flag.FILLED | Flag.LOST)
        error[:, column] *= flags[:, column] >= int(Flag.LOST)
        jump[:, column] = 0
        return replace(self, flags=flags, error=error, jump=jump)


@dataclass(frozen=True)
class Inputs:
    """As in `Rows`."""

    times: Ints
    first: Bools
    running: Floats
    inputs: Floats32
    blind: Floats
    """The share of each row's inputs that are lost or frozen."""

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True)
class CheckState:
    spikes: SpikeState
    frozen: FrozenState
    jumps: JumpState
    last_running: Floats
    """The inputs before a stop, which stand in during it: a window after a restart never holds a stop."""


@dataclass(frozen=True)
class CleanerState:
    grid: GridState
    fill: FillState
    checks: CheckState


@dataclass(frozen=True)
class Checks:
    """The steps that follow filling, for some set of tags."""

    spikes: SpikeFilter
    frozen: FrozenCheck
    jumps: JumpCheck
    envelope: Envelope
    scale: Scale

    def start_checks(self) -> CheckState:
        unknown = np.full(len(self.envelope.low), np.nan)
        return CheckState(self.spikes.start(), self.frozen.start(), self.jumps.start(), unknown)

    def check(self, state: CheckState, filled: Filled) -> tuple[CheckState, Rows]:
        """Each stretch starts the checks afresh."""
        parts = []
        for piece in pieces(filled.first, filled.values.shape[1]):
            state, rows = self._check(state, filled.part(piece))
            parts.append(rows)
        return state, Rows.joined(*parts)

    def check_all(self, filled: Filled) -> Inputs:
        """From a fresh start, keeping only what models learn from."""
        state, rows = self.start_checks(), len(filled.times)
        inputs, blind = np.empty(filled.values.shape, np.float32), np.empty(rows)
        for piece in pieces(filled.first, filled.values.shape[1]):
            state, values, marks = self._mended(state, filled.part(piece))
            inputs[piece] = self.scaled(self.envelope.within(values))
            blind[piece] = (marks[Flag.LOST] | marks[Flag.FROZEN]).mean(axis=1) * (filled.running[piece] != 0)
        return Inputs(filled.times, filled.first, filled.running, inputs, blind)

    def scaled(self, values: Floats) -> Floats:
        return np.rint(self.scale.apply(values) / RESOLUTION) * RESOLUTION

    def _mended(self, state: CheckState, filled: Filled) -> tuple[CheckState, Floats, dict[Flag, Bools]]:
        """The values without frozen ones and spikes, and held through stops."""
        state = self.start_checks() if filled.first[0] else state
        stopped, values = filled.stopped, filled.values.copy()
        marks = {Flag.FILLED: filled.held, Flag.LOST: np.isnan(values)}
        values[stopped] = np.nan
        frozen, marks[Flag.FROZEN] = self.frozen.apply(state.frozen, values)
        values[marks[Flag.FROZEN]] = np.nan
        values = forward_fill(values, np.broadcast_to(~stopped[:, None], values.shape), state.last_running)
        last_running = values[-1].copy()
        spikes, values, marks[Flag.SPIKE] = self.spikes.apply(state.spikes, values)
        return CheckState(spikes, frozen, state.jumps, last_running), values, marks

    def _check(self, state: CheckState, filled: Filled) -> tuple[CheckState, Rows]:
        state, values, marks = self._mended(state, filled)
        running = ~filled.stopped[:, None]
        known = ~np.isnan(values)
        placed = self.envelope.apply(values)
        resting = self.frozen.at_rest(values)
        while_running = np.where(running, values, np.nan)
        jumps, jump, shift = self.jumps.apply(state.jumps, while_running, placed.residual_score, resting)
        marks[Flag.OUT_OF_RANGE] = placed.outside
        marks[Flag.UNUSUAL] = placed.unusual
        marks[Flag.JUMP] = (jump + shift > 0) & ~placed.outside & known
        flags = np.bitwise_or.reduce([marked * np.uint8(flag) for flag, marked in marks.items()])
        inputs = self.scaled(placed.values)
        beyond = np.where(known, self.scaled(values) - inputs, 0)
        spread = self.envelope.scale.span
        return replace(state, jumps=jumps), Rows(
            times=filled.times,
            first=filled.first,
            running=filled.running,
            inputs=inputs.astype(np.float32),
            beyond=_bounded(beyond),
            flags=flags * running,
            resting=resting,
            error=_bounded(np.maximum(placed.error, shift / spread) * running),
            jump=_bounded(jump / spread * running),
        )


def _bounded(deviations: Floats) -> Floats32:
    return np.clip(deviations, -FARTHEST, FARTHEST).astype(np.float32)


@dataclass(frozen=True)
class Cleaner(Checks):
    wiring: Wiring
    grid: Grid
    fill: ForwardFill

    def start(self) -> CleanerState:
        return CleanerState(self.grid.start(len(self.wiring.tags)), self.fill.start(), self.start_checks())

    def apply(self, state: CleanerState, block: Block) -> tuple[CleanerState, Rows | None]:
        """The rows that samples of the wiring's tags complete, if they complete any."""
        grid, rows, first = self.grid.apply(state.grid, block)
        if not len(rows):
            return replace(state, grid=grid), None
        fill, filled = fill_inputs(self.wiring, self.fill, state.fill, rows, first)
        checks, checked = self.check(state.checks, filled)
        return CleanerState(grid, fill, checks), checked


@dataclass(frozen=True)
class Cleaning:
    outliers: OutlierRule
    scaling: Scaling


def learn_cleaner(
    filled: Filled, wiring: Wiring, grid: Grid, fill: ForwardFill, cleaning: Cleaning
) -> Cleaner:
    """It overwrites `filled.values`, which spares a copy of a large table."""
    exempt = [] if wiring.mode_column is None else [wiring.mode_column]  # It may stay or switch as it likes.
    return Cleaner(
        **vars(learn_checks(filled, grid.period, cleaning, exempt, in_place=True)),
        wiring=wiring,
        grid=grid,
        fill=fill,
    )


def learn_checks(
    filled: Filled, period: int, cleaning: Cleaning, exempt: Sequence[int] = (), in_place: bool = False
) -> Checks:
    """Their numbers come from the rows in which the plant ran, without the readings that were frozen."""
    running, values = filled.running == 1, filled.values if in_place else filled.values.copy(order="F")
    values[~running] = np.nan
    frozen = learn_frozen_check(values, period)
    frozen.max_rows[:, list(exempt)] = NEVER
    values[frozen.in_hindsight(values)] = np.nan
    spikes = learn_spike_filter(values, cleaning.outliers)
    spikes.watched[list(exempt)] = False
    state = spikes.start()
    for piece in pieces(filled.first, values.shape[1]):
        state, values[piece], _ = spikes.apply(
            spikes.start() if filled.first[piece.start] else state, values[piece]
        )
    steady = running & ~_near_stops(filled.stopped, period)
    extent = Extent.of(values)
    envelope, scale = learn_envelope(values, extent, steady), extent.scale(cleaning.scaling)
    values[filled.first | ~steady] = np.nan
    return Checks(spikes, frozen, learn_jump_check(values, period), envelope, scale)


def _near_stops(stopped: Bools, period: int) -> Bools:
    """The rows of each flush and each start, which are at most a tenth of a run at either end."""
    none = np.zeros(1, np.int64)
    since, until = run_length(~stopped[:, None], none)[:, 0], run_length(~stopped[::-1, None], none)[::-1, 0]
    reach, row = np.minimum(UPSET // period, (since + until) // 10), np.arange(len(stopped))
    return ((since <= reach) & (since <= row)) | ((until <= reach) & (until <= row[::-1]))
