"""The sensor, and the one step that turns samples into estimates in files, tests and live service alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from softgauge.clean.cleaner import Cleaner, CleanerState, Rows
from softgauge.clean.grid import chunks, chunks_of
from softgauge.core.labs import NO_RESULTS, LabResults
from softgauge.core.runs import rows_since_start
from softgauge.core.signals import Block, Bools, Floats, Floats32, Ints, Samples
from softgauge.core.times import DAY, format_duration
from softgauge.core.verdict import TagGain, Verdict
from softgauge.correction.correction import Corrected, Correction, CorrectionState, Outcome
from softgauge.correction.learner import Learner
from softgauge.correction.row_buffer import BufferedRows
from softgauge.historian.options import ReadOptions
from softgauge.models.blend import Blend
from softgauge.models.windows import continued
from softgauge.sensor.estimates import Collected, Estimates, joined
from softgauge.sensor.origin import Origin
from softgauge.sensor.profile import TargetProfile
from softgauge.sensor.quality import (
    NO_FAULTS,
    OK,
    Influence,
    PastFaults,
    input_faults,
    judged,
    unusable,
    where,
)
from softgauge.sensor.storage import StoredSensor, read_stored

_HELD_ON_CHANGE = DAY
_MOST_INPUT_ERROR = 3.0
"""The most that doubtful readings are taken to move an estimate, in usual errors."""
_NEAR_A_LIMIT = 0.1
"""Of the span between the blend's limits, which is half as wide again as that of the training results."""


@dataclass(frozen=True)
class State:
    cleaner: CleanerState
    window: Floats32
    """The latest cleaned inputs, as for `continued`."""
    age: int
    """How many rows there have been since the last gap or stop."""
    mostly_lost: int
    """How many of the latest rows in a row have been without most of their inputs."""
    faults: PastFaults
    correction: CorrectionState


@dataclass(frozen=True, repr=False)
class Sensor:
    target: str
    cleaner: Cleaner
    blend: Blend
    correction: Correction
    influence: Influence
    profile: TargetProfile
    maintenance: tuple[int, ...]
    """Times of events, such as a new impeller, that reset the correction."""
    lab_delay: int | None
    origin: Origin
    settings: Mapping[str, Any]
    """What the fit was asked for, as `fitting.settings.Settings` takes it, so that it can be done again."""
    verdict: Verdict
    gains: tuple[TagGain, ...] = ()
    """Of the plant tags, the strongest first. A sensor of format 1 or 2 kept none."""

    @property
    def tags(self) -> tuple[str, ...]:
        """The plant tags that it reads, in the order of a block's columns."""
        return self.cleaner.wiring.tags

    @property
    def inputs(self) -> tuple[str, ...]:
        """The model's inputs: plant tags and derived ones."""
        return self.cleaner.wiring.inputs

    @property
    def period(self) -> int:
        return self.cleaner.grid.period

    @property
    def learner(self) -> Learner:
        return self.correction.learner

    @property
    def unit(self) -> str:
        return self.origin.units.get(self.target, "")

    @property
    def reading(self) -> ReadOptions:
        """The options saved from the fit. Rows without times are taken to come at the sensor's period."""
        return self.origin.reading.over(ReadOptions(period=format_duration(self.period)))

    @property
    def recipe(self) -> str:
        return str(self.settings["recipe"])

    def __repr__(self) -> str:
        return f"<Sensor for {self.target} from {len(self.tags)} tags ({self.recipe}). {self.verdict}>"

    def start(self) -> State:
        window = np.zeros((0, len(self.inputs)), np.float32)
        return State(self.cleaner.start(), window, 0, 0, NO_FAULTS, self.correction.start(self.maintenance))

    def step(self, state: State, block: Block) -> tuple[State, Estimates]:
        """Estimates for the rows that `block` completes. Any division into blocks gives the same ones."""
        return self._step([state], block)[0]

    def _step(self, states: Sequence[State], block: Block) -> list[tuple[State, Estimates]]:
        """States that differ only in their lab results share the cleaning and the model's estimates."""
        shared = states[0]
        cleaner, rows = self.cleaner.apply(shared.cleaner, block)
        if rows is None:
            return [(replace(state, cleaner=cleaner), Estimates.none(len(self.inputs))) for state in states]
        if (mode := self.correction.extractor.mode) is not None:
            rows = rows.trusting(mode)  # A change of mode is no fault, and an unseen one has its own reason.
        age = rows_since_start(rows.first, rows.stopped, shared.age)
        bad, mostly_lost = unusable(rows, self.influence, self.period, shared.mostly_lost)
        history, ends = continued(shared.window, rows.inputs, rows.first, self.blend.window)
        window = history[-self.blend.window :].copy()
        blend = np.full((len(rows), 1 + len(self.blend.members)), np.nan)
        blend[~bad] = self.blend.with_deviations(self.blend.member_estimates(history, ends[~bad]))
        buffered = self._buffered(rows, age, blend)
        found = []
        for state in states:
            faults, correction, estimates = self._estimate(state, rows, age, buffered, bad)
            found.append(
                (State(cleaner, window, age.item(-1) + 1, mostly_lost, faults, correction), estimates)
            )
        return found

    def receive(self, state: State, results: LabResults) -> State:
        """Hand over lab results. Each is applied in the first row at or after its `available` time."""
        return replace(
            state, correction=replace(state.correction, waiting=state.correction.waiting + results)
        )

    def withdraw(self, state: State, sampled: int) -> State:
        """Take back the lab results that were sampled at that time."""
        return replace(state, correction=self.correction.withdraw(state.correction, sampled))

    def confirm(self, state: State, sampled: int) -> State:
        """Vouch for the lab results that were sampled at that time, however unlikely they look."""
        return replace(state, correction=self.correction.confirm(state.correction, sampled))

    def maintain(self, state: State, time: int) -> State:
        """Record a maintenance event: at `time` the bias starts afresh, and the gains are loosened."""
        return replace(state, correction=self.correction.maintain(state.correction, time))

    def run(self, state: State, block: Block) -> tuple[State, Estimates]:
        """`step` over a block of any length, in bounded memory."""
        self.cleaner.grid.check_size(block.times)
        parts = []
        for chunk in chunks(block, self.cleaner.grid, self.blend.window):
            state, estimates = self.step(state, chunk)
            parts.append(estimates)
        return state, joined(parts)

    def run_each(
        self,
        states: Sequence[State],
        samples: Samples,
        rows: slice,
        on_rows: Callable[[int], object],
        with_flags: bool = True,
    ) -> list[tuple[State, Estimates]]:
        """`run` on some rows of an export, for states that differ only in their lab results.

        `on_rows` gets the count of samples done.
        """
        grid, done = self.cleaner.grid, 0
        # The first sample may also complete the row before it, and a silence after that.
        most = int(grid.new_rows(samples.block.times[rows]).sum()) + grid.max_gap + 2
        found = [Collected(most, with_flags) for _ in states]
        for block in chunks_of(samples, self.tags, grid, self.blend.window, rows):
            states, parts = zip(*self._step(states, block), strict=True)
            for own, part in zip(found, parts, strict=True):
                own.add(part)
            on_rows(done := done + len(block))
        return [(state, own.whole()) for state, own in zip(states, found, strict=True)]

    def replay(
        self,
        samples: Samples,
        results: LabResults = NO_RESULTS,
        on_rows: Callable[[int], object] = lambda _: None,
        confirmed: Iterable[int] = (),
        with_flags: bool = True,
    ) -> Estimates:
        """Estimates for a whole export, from a fresh start. `confirmed` has results' sampling times."""
        sensor = self.suited_to(samples)
        state = reduce(sensor.confirm, confirmed, sensor.receive(sensor.start(), results))
        with threadpool_limits(1):  # The products are small, and more threads only wait for each other.
            return sensor.run_each([state], samples, slice(None), on_rows, with_flags)[0][1]

    def limited_to(self, max_correction: float | None) -> "Sensor":
        """With another limit on the lab correction than its fit's, if one is given."""
        if max_correction is None:
            return self
        return replace(self, correction=replace(self.correction, limit=max_correction))

    def maintained_at(self, times: Iterable[int]) -> "Sensor":
        """With these maintenance events beside its fit's."""
        return replace(self, maintenance=tuple(sorted({*self.maintenance, *times})))

    def suited_to(self, samples: Samples) -> "Sensor":
        """For a log of changes, where ages learned from scanned data would call a steady tag lost."""
        if not samples.on_change or self.origin.on_change:
            return self
        fill = replace(self.cleaner.fill, max_age=np.maximum(self.cleaner.fill.max_age, _HELD_ON_CHANGE))
        return replace(self, cleaner=replace(self.cleaner, fill=fill))

    def save(self, folder: str | PathLike[str]) -> None:
        StoredSensor.of(self).write(Path(folder))

    def _estimate(
        self, state: State, rows: Rows, age: Ints, buffered: BufferedRows, bad: Bools
    ) -> tuple[PastFaults, CorrectionState, Estimates]:
        correction, corrected, outcomes = self.correction.apply(state.correction, buffered)
        faults, of_inputs = input_faults(
            state.faults, rows, bad, corrected.allowance, corrected.usual_error, self.inputs, self.influence
        )
        uncorrected = self.profile.bounded(self.learner.scale.invert(buffered.blend[:, 0]))
        beyond = self._near_limits(uncorrected) & ~corrected.validated & (of_inputs == "")
        of_limits = where(beyond, "the estimate is beyond the results that the sensor learned from")
        quality, reason = judged(
            rows, bad, age, self.influence.settling_rows, of_inputs, of_limits, corrected.doubt
        )
        _mention_rejections(outcomes, rows, reason)
        lower, estimate, upper = self._in_units(corrected)
        estimates = Estimates(
            times=rows.times,
            estimate=estimate,
            lower=lower,
            upper=upper,
            uncorrected=uncorrected,
            quality=quality,
            reason=reason,
            flags=rows.flags,
            outcomes=tuple(outcomes),
        )
        return faults, correction, estimates

    def _in_units(self, corrected: Corrected) -> Floats:
        """The lower edges, the estimates and the upper edges [3, rows], within the target's bounds.

        A bound that was not stated is only a guess, and holds until a true result is clearly beyond it.
        """
        scale = self.learner.scale
        values = scale.invert(corrected.estimate + np.outer([-1, 0, 1], corrected.half_width))
        bounded = self.profile.bounded(values)
        if self.settings.get("bounds"):
            return bounded
        reached = scale.invert(corrected.extremes + self.learner.usual_error * np.array([1, -1]))
        too_low, too_high = np.sign(reached - self.profile.bounded(reached)).T == [[-1], [1]]
        return np.where(np.where(values < bounded, too_low, too_high), values, bounded)

    def _near_limits(self, estimates: Floats) -> Bools:
        """There the blend no longer follows its inputs. One that rests on a bound is short of them."""
        margin = _NEAR_A_LIMIT * (self.blend.high - self.blend.low)
        low, high = self.learner.scale.invert(np.array([self.blend.low + margin, self.blend.high - margin]))
        return (estimates < low) | (estimates > high)

    def _buffered(self, rows: Rows, age: Ints, blend: Floats) -> BufferedRows:
        """The correction sees inputs beyond their training range, so that it can learn what they do there."""
        # A tag that barely moved in training can be a hundred deviations off, where gains say little.
        most = _MOST_INPUT_ERROR * self.learner.usual_error
        of_doubtful = most * np.tanh(self.influence.of_errors(rows.error * ~rows.blind) / (2 * most))
        of_lost = self.influence.of_errors(rows.error * rows.blind)
        return BufferedRows(
            times=rows.times,
            run=rows.times - age * self.period,
            first=rows.first,
            inputs=rows.inputs + rows.beyond,
            departure=np.where(rows.blind, np.nan, rows.error).astype(np.float16),
            blend=blend,
            input_error=np.hypot(of_doubtful, of_lost),
            estimate=blend[:, 0],
        )


def load(folder: str | PathLike[str]) -> Sensor:
    """The sensor that `fit` or `Sensor.save` wrote into a folder."""
    return read_stored(Path(folder)).unpack(Sensor)


def _mention_rejections(outcomes: list[Outcome], rows: Rows, reason: np.ndarray) -> None:
    for outcome in outcomes:
        if outcome.rejection:
            row = rows.times.searchsorted(outcome.time)
            words = f"the lab result {outcome.value:g} was rejected: {outcome.rejection}"
            reason[row] = words if reason[row] == OK else f"{reason[row]}; {words}"
