"""The cleaning steps in their order (grid, fill, derived tags, checks, scale), and their fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.envelope import FARTHEST, Envelope, learn_envelope
from softgauge.clean.expression import mode_input
from softgauge.clean.fill import FillState, ForwardFill
from softgauge.clean.grid import Grid, GridState, pieces
from softgauge.clean.health import FrozenCheck, FrozenState, learn_frozen_check
from softgauge.clean.jumps import JumpCheck, JumpState, learn_jump_check
from softgauge.clean.outliers import OutlierRule, SpikeFilter, SpikeState, learn_spike_filter
from softgauge.clean.scale import Extent, Scale, Scaling
from softgauge.clean.wiring import Filled, Wiring, fill_inputs
from softgauge.core.runs import latest, run_length
from softgauge.core.signals import Block, Bools, Floats, Floats32, Ints
from softgauge.core.times import HOUR, NEVER

RESOLUTION = 2.0**-14
"""Scaled inputs are multiples of this. Their sums are then exact, so no tree's branch depends on chunking."""
UPSET = HOUR
"""How long a flush before a stop, or a start after one, may take."""


class Flag(IntFlag):
    """What happened to one input in one row."""

    FILLED = 1
    SPIKE = 2
    LOST = 4
    FROZEN = 8
    OUT_OF_RANGE = 16
    UNUSUAL = 32
    JUMP = 64


BLIND = np.uint8(Flag.LOST | Flag.FROZEN)


@dataclass(frozen=True)
class Rows:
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
    novelty: Floats
    """The distance [rows] from the nearest operating state. 99% of held-out training rows are below 1."""

    def __len__(self) -> int:
        return len(self.times)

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
        parts = pieces(filled.first, filled.values.shape[1])
        if len(parts) == 1:
            return self._check(state, filled)
        shape, kinds = filled.values.shape, (np.float32, np.float32, np.uint8, bool, np.float32, np.float32)
        arrays: list[Any] = [*(np.empty(shape, kind) for kind in kinds), np.empty(shape[0])]
        for piece in parts:
            state, rows = self._check(state, filled.part(piece))
            found = rows.inputs, rows.beyond, rows.flags, rows.resting, rows.error, rows.jump, rows.novelty
            for whole, part in zip(arrays, found, strict=True):
                whole[piece] = part
        return state, Rows(filled.times, filled.first, filled.running, *arrays)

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
        if any_stopped := np.count_nonzero(stopped):
            values[stopped] = np.nan
        frozen, marks[Flag.FROZEN] = self.frozen.apply(state.frozen, values)
        values[marks[Flag.FROZEN]] = np.nan
        if any_stopped:
            values = latest(values, np.broadcast_to(~stopped[:, None], values.shape), state.last_running)
        last_running = values[-1].copy()
        spikes, values, marks[Flag.SPIKE] = self.spikes.apply(state.spikes, values)
        return CheckState(spikes, frozen, state.jumps, last_running), values, marks

    def _check(self, state: CheckState, filled: Filled) -> tuple[CheckState, Rows]:
        state, values, marks = self._mended(state, filled)
        any_stopped = np.count_nonzero(stopped := filled.stopped)
        placed, resting = self.envelope.apply(values), self.frozen.at_rest(values)
        ran = np.where(stopped[:, None], np.nan, values) if any_stopped else values
        jumps, jump, shift = self.jumps.apply(state.jumps, ran, placed.surprise, resting)
        marks[Flag.OUT_OF_RANGE], marks[Flag.UNUSUAL] = placed.outside, placed.unusual
        error = placed.error
        if np.count_nonzero(jumped := jump + shift > 0):
            marks[Flag.JUMP], spread = jumped & ~placed.outside & ~np.isnan(values), self.envelope.scale.span
            error, jump = np.maximum(error, shift / spread), jump / spread
        flags = np.zeros(values.shape, np.uint8)
        for flag, marked in marks.items():
            if np.count_nonzero(marked):
                flags |= marked.view(np.uint8) * np.uint8(flag)
        if any_stopped:
            flags[stopped] = error[stopped] = jump[stopped] = 0
        scaled, beyond = self.scaled(placed.values), np.zeros(values.shape, np.float32)
        if np.count_nonzero(held := (values != placed.values) & ~np.isnan(values)):
            rows = held.any(axis=1)
            beyond[held] = (self.scaled(values[rows]) - scaled[rows])[held[rows]].clip(-FARTHEST, FARTHEST)
        return CheckState(state.spikes, state.frozen, jumps, state.last_running), Rows(
            filled.times,
            filled.first,
            filled.running,
            scaled.astype(np.float32),
            beyond,
            flags,
            resting,
            _bounded(error),
            _bounded(jump),
            placed.novelty,
        )


def _bounded(deviations: Floats) -> Floats32:
    return np.minimum(deviations, FARTHEST).astype(np.float32)


@dataclass(frozen=True)
class Cleaner(Checks):
    wiring: Wiring
    grid: Grid
    fill: ForwardFill

    def start(self) -> CleanerState:
        return CleanerState(self.grid.start(len(self.wiring.tags)), self.fill.start(), self.start_checks())

    def apply(self, state: CleanerState, block: Block) -> tuple[CleanerState, Rows]:
        """The rows that samples of the wiring's tags complete."""
        grid, rows, first = self.grid.apply(state.grid, block)
        fill, filled = fill_inputs(self.wiring, self.fill, state.fill, rows, first)
        checks, checked = self.check(state.checks, filled)
        return CleanerState(grid, fill, checks), checked


@dataclass(frozen=True)
class Cleaning:
    outliers: OutlierRule
    scaling: Scaling
    mode: str | None = None
    """The input that names the operating mode. It may stay or switch as it likes."""


def learn_cleaner(
    filled: Filled, wiring: Wiring, grid: Grid, fill: ForwardFill, cleaning: Cleaning
) -> Cleaner:
    """It overwrites `filled.values`, which spares a copy of a large table."""
    exempt = [wiring.inputs.index(tag)] if (tag := mode_input(cleaning.mode or "", wiring.inputs)) else []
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
    stopped = filled.stopped | _idle(values)
    steady = running & ~stopped & ~_near_stops(stopped, period)
    extent = Extent.of(values)
    envelope, scale = learn_envelope(values, extent, steady), extent.scale(cleaning.scaling)
    values[filled.first | ~steady] = np.nan
    return Checks(spikes, frozen, learn_jump_check(values, period), envelope, scale)


def _idle(values: Floats) -> Bools:
    """The few rows with nearly every tag at zero. Even if nothing calls them a stop, they are no state."""
    at_zero = sum(np.abs(column) < 0.02 * np.fmax.reduce(np.abs(column), initial=0) for column in values.T)
    idle = np.asarray(at_zero > max(1, 0.8 * values.shape[1]))
    return idle & (idle.mean() < 0.25)


def _near_stops(stopped: Bools, period: int) -> Bools:
    """The rows of each flush and each start, which are at most a tenth of a run at either end."""
    none = np.zeros(1, np.int64)
    since, until = run_length(~stopped[:, None], none)[:, 0], run_length(~stopped[::-1, None], none)[::-1, 0]
    reach, row = np.minimum(UPSET // period, (since + until) // 10), np.arange(len(stopped))
    return ((since <= reach) & (since <= row)) | ((until <= reach) & (until <= row[::-1]))
