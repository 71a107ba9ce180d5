"""The cleaning steps in their order, and their fitting. One scan passes through:

1. `Grid`: the samples are resampled to rows at one period.
2. `ForwardFill`: a zero-order hold fills the rows without an entry (`FILLED`), up to an age (`LOST`).
3. `Wiring`: derived inputs and the running condition are worked out. A stop holds the inputs before it.
4. `FrozenCheck`: a flatline test takes out the values of a stuck instrument (`FROZEN`).
5. `SpikeFilter`: a Hampel filter replaces a brief outlier by the value before it (`SPIKE`).
6. `Envelope`: each input is compared with its range (`OUT_OF_RANGE`) and with its regression on the others
   (`UNUSUAL`). Lost and frozen inputs are imputed from the others, and all are clamped.
7. `JumpCheck`: a rate-of-change test finds steps and steep ramps (`JUMP`).
8. `Scale`: the inputs are scaled for the model.

The cleaner only says what it found. `sensor/quality.py` decides what that means for the estimate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag, auto
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.envelope import Envelope, learn_envelope
from softgauge.clean.flatline import FrozenCheck, FrozenState, learn_frozen_check
from softgauge.clean.grid import FillState, ForwardFill, Grid, GridState, pieces
from softgauge.clean.scale import Scale, Scaling, TagStatistics, capped, plausible
from softgauge.clean.transients import (
    JumpCheck,
    JumpState,
    OutlierRule,
    SpikeFilter,
    SpikeState,
    learn_jump_check,
    learn_spike_filter,
)
from softgauge.clean.wiring import Filled, GridRows, Wiring, fill_inputs
from softgauge.core.arrays import Bools, Floats, Floats32, forward_fill, true_runs
from softgauge.core.samples import Block
from softgauge.core.times import HOUR, NEVER

RESOLUTION = 2.0**-14
"""Scaled inputs are multiples of this. Their sums are then exact, so no tree's branch depends on chunking."""
_UPSET = HOUR
"""How long a flush before a stop, or a start after one, may take."""


class Flag(IntFlag):
    """What the cleaner found in one input, in one row. No flag is set while the plant is stopped."""

    FILLED = auto()
    """There was no fresh reading, so an earlier one was held."""
    SPIKE = auto()
    """The reading was a brief outlier, and was replaced by the last accepted one."""
    LOST = auto()
    """There has been no good reading for too long, so the value was imputed from the other inputs."""
    FROZEN = auto()
    """The reading has been still for too long, so the value was imputed likewise."""
    OUT_OF_RANGE = auto()
    """The value is beyond its range in the nearest operating state."""
    UNUSUAL = auto()
    """The value is in range, but out of step with the other inputs."""
    JUMP = auto()
    """The value changed faster than it did in training, or is still suspect after a level shift."""


BLIND = np.uint8(Flag.LOST | Flag.FROZEN)
"""The flags of an input that the sensor cannot see, and imputes."""


@dataclass(frozen=True)
class Rows(GridRows):
    """Cleaned rows, with all that the checks found. These arrays are [rows, inputs]."""

    readings: Floats
    """In their own units, and NaN where lost or frozen. Only a spike that is out of range is replaced."""
    inputs: Floats32
    """The model's inputs: repaired, clamped and scaled."""
    clamped_off: Floats32
    """What the clamp took off each scaled input."""
    flags: NDArray[np.uint8]
    """The bits of `Flag`."""
    resting: Bools
    """The input is at a value where it may stay, as those of a standby pump are."""
    error: Floats32
    """How far off a flagged input may be, in standard deviations of its tag. Otherwise zero."""
    jump: Floats32
    """How far the input has jumped over the last rows, in standard deviations of its tag. Otherwise zero."""

    def flagged(self, flag: Flag) -> Bools:
        return self.flags & int(flag) != 0

    @cached_property
    def blind(self) -> Bools:
        """The input is lost or frozen."""
        return self.flags & BLIND != 0

    def trusting(self, column: int) -> "Rows":
        """The rows with no suspicion of one input, wherever it has a value."""
        trusted = replace(self, flags=self.flags.copy(), error=self.error.copy(), jump=self.jump.copy())
        trusted.flags[:, column] &= int(Flag.FILLED | Flag.LOST)
        trusted.error[:, column] *= self.flagged(Flag.LOST)[:, column]
        trusted.jump[:, column] = 0
        return trusted


@dataclass(frozen=True)
class TrainingRows(GridRows):
    """Cleaned rows with only what a model learns from, which takes far less memory than `Rows`."""

    inputs: Floats32
    """The model's inputs [rows, inputs], as in `Rows`."""
    blind: Floats
    """The share of each row's inputs that are lost or frozen [rows]."""


@dataclass(frozen=True)
class CheckState:
    """The states of the steps in `Checks`."""

    spikes: SpikeState
    frozen: FrozenState
    jumps: JumpState
    last_running: Floats
    """The values [inputs] before a stop. They are held through it, so that no later window sees the stop."""


@dataclass(frozen=True)
class Checks:
    """Steps 4 to 8, for any set of tags. Each stretch of rows starts them afresh."""

    spikes: SpikeFilter
    frozen: FrozenCheck
    jumps: JumpCheck
    envelope: Envelope
    scale: Scale

    def start_checks(self) -> CheckState:
        unknown = np.full_like(self.envelope.low, np.nan)
        return CheckState(self.spikes.start(), self.frozen.start(), self.jumps.start(), unknown)

    def check(self, state: CheckState, filled: Filled) -> tuple[CheckState, Rows]:
        """The next state, and the cleaned rows."""
        parts = []
        for piece in pieces(filled.first, filled.values.shape[1]):
            state, rows = self._check_piece(state, filled[piece])
            parts.append(rows)
        return state, Rows.joined(*parts) if len(parts) > 1 else parts[0]

    def training_rows(self, rows: GridRows, parts: Iterable[Filled]) -> TrainingRows:
        """The same inputs as `check` gives from a fresh start, in half the time. `parts` make up `rows`."""
        state = self.start_checks()
        inputs = np.empty((len(rows), len(self.scale.span)), np.float32)
        blind = np.empty(len(rows))
        place = slice(0, 0)
        for part in parts:
            for piece in pieces(part.first, part.values.shape[1]):
                state, values, marks = self._repair(state, part[piece])
                place = slice(place.stop, place.stop + len(values))
                inputs[place] = self.scaled(self.envelope.repaired(values))
                blind[place] = (marks[Flag.LOST] | marks[Flag.FROZEN]).mean(axis=1)
        return TrainingRows(rows.times, rows.first, rows.running, inputs, blind * ~rows.stopped)

    def scaled(self, values: Floats) -> Floats:
        """Values [rows, inputs] on the model's scale."""
        return np.rint(self.scale.apply(values) / RESOLUTION) * RESOLUTION

    def _repair(self, state: CheckState, filled: Filled) -> tuple[CheckState, Floats, dict[Flag, Bools]]:
        """Steps 4 and 5 on one piece: the values, with NaN where lost or frozen, and each flag's cells."""
        if filled.first[0]:
            state = self.start_checks()
        running = ~filled.stopped[:, None]
        values = np.where(running, filled.values, np.nan)
        frozen_state, frozen = self.frozen.apply(state.frozen, values)
        values[frozen] = np.nan
        held = forward_fill(values, running, state.last_running)
        spike_state, values, spikes = self.spikes.apply(state.spikes, held)
        lost = np.isnan(filled.values)
        marks = {Flag.FILLED: filled.held, Flag.LOST: lost, Flag.FROZEN: frozen, Flag.SPIKE: spikes}
        return CheckState(spike_state, frozen_state, state.jumps, held[-1].copy()), values, marks

    def _check_piece(self, state: CheckState, filled: Filled) -> tuple[CheckState, Rows]:
        """Steps 4 to 8 on rows that lie within one stretch."""
        state, values, marks = self._repair(state, filled)
        running = ~filled.stopped[:, None]
        known = ~np.isnan(values)
        findings = self.envelope.apply(values)
        resting = self.frozen.at_rest(values)
        while_running = np.where(running, values, np.nan)
        jump_state, jump, shift = self.jumps.apply(state.jumps, while_running, findings.residuals, resting)

        marks[Flag.OUT_OF_RANGE] = findings.outside
        marks[Flag.UNUSUAL] = findings.unusual
        marks[Flag.JUMP] = (jump + shift > 0) & ~findings.outside & known
        flags = reduce(np.bitwise_or, [marked * np.uint8(flag.value) for flag, marked in marks.items()])

        inputs = self.scaled(findings.values)
        deviation = self.envelope.scale.span
        in_range = (self.envelope.low <= filled.values) & (filled.values <= self.envelope.high)
        rows = Rows(
            filled.times,
            filled.first,
            filled.running,
            readings=np.where(marks[Flag.SPIKE] & in_range, filled.values, values),
            inputs=inputs.astype(np.float32),
            clamped_off=_compact(np.where(known, self.scaled(values) - inputs, 0)),
            flags=flags * running,
            resting=resting,
            error=_compact(np.maximum(findings.error, shift / deviation) * running),
            jump=_compact(jump / deviation * running),
        )
        return replace(state, jumps=jump_state), rows


def _compact(deviations: Floats) -> Floats32:
    """Capped, so that even a wild value fits in a float32."""
    return capped(deviations).astype(np.float32)


@dataclass(frozen=True)
class CleanerState:
    """The states of all the steps."""

    grid: GridState
    fill: FillState
    checks: CheckState


@dataclass(frozen=True)
class Cleaner(Checks):
    """All the steps, from samples of the plant's tags to a model's inputs."""

    wiring: Wiring
    grid: Grid
    fill: ForwardFill

    def start(self) -> CleanerState:
        return CleanerState(self.grid.start(len(self.wiring.tags)), self.fill.start(), self.start_checks())

    def apply(self, state: CleanerState, block: Block) -> tuple[CleanerState, Rows | None]:
        """The cleaned rows that samples of the wiring's tags complete, if they complete any."""
        grid_state, rows, first = self.grid.apply(state.grid, block)
        if not len(rows):
            return replace(state, grid=grid_state), None
        fill_state, filled = fill_inputs(self.wiring, self.fill, state.fill, rows, first)
        check_state, cleaned = self.check(state.checks, filled)
        return CleanerState(grid_state, fill_state, check_state), cleaned


@dataclass(frozen=True)
class Cleaning:
    """The choices that a recipe makes about cleaning."""

    outliers: OutlierRule
    scaling: Scaling


def learn_cleaner(
    filled: Filled, wiring: Wiring, grid: Grid, fill: ForwardFill, cleaning: Cleaning
) -> Cleaner:
    """The cleaner that suits these training rows. It overwrites `filled.values`, to spare a large copy."""
    exempt = [] if wiring.mode_column is None else [wiring.mode_column]
    checks = learn_checks(filled, grid.period, cleaning, exempt, in_place=True)
    return Cleaner(**vars(checks), wiring=wiring, grid=grid, fill=fill)


def learn_checks(
    filled: Filled, period: int, cleaning: Cleaning, exempt: Sequence[int] = (), in_place: bool = False
) -> Checks:
    """The checks that suit the rows in which the plant ran. Each learns from what those before it let pass.

    The `exempt` inputs, such as a mode, may stay or switch as they like: they never freeze or spike.
    """
    running = filled.running == 1
    values = filled.values if in_place else filled.values.copy(order="F")
    values[~running] = np.nan

    frozen = learn_frozen_check(values, period)
    frozen.max_rows[:, list(exempt)] = NEVER
    values[frozen.in_hindsight(values)] = np.nan

    spikes = learn_spike_filter(values, cleaning.outliers)
    spikes.watched[list(exempt)] = False
    state = spikes.start()
    for piece in pieces(filled.first, values.shape[1]):
        if filled.first[piece.start]:
            state = spikes.start()
        state, values[piece], _ = spikes.apply(state, values[piece])

    steady = running & ~_near_stops(filled.stopped, period)
    statistics = TagStatistics.of(map(plausible, values.T))
    envelope = learn_envelope(values, statistics, steady)

    values[filled.first | ~steady] = np.nan
    jumps = learn_jump_check(values, period)
    return Checks(spikes, frozen, jumps, envelope, statistics.scale(cleaning.scaling))


def _near_stops(stopped: Bools, period: int) -> Bools:
    """The rows of each start after a stop and each flush before one: at most a tenth of a run at each end."""
    near = np.zeros_like(stopped)
    for start, stop in true_runs(~stopped):
        reach = min(_UPSET // period, (stop - start + 1) // 10)
        near[start : start + reach] = start > 0
        near[stop - reach : stop] = stop < len(stopped)
    return near
