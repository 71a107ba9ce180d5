"""The sensor, and the one step that turns samples into estimates in files, tests and live service alike.

A step cleans the samples into rows, runs the blend on each row's window, corrects that estimate by the lab
results, and judges its quality. A forecast then adds the change that it expects, to the target's meter or
else to that estimate. Times and lengths of time are integer nanoseconds.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from softgauge.clean.cleaner import Cleaner, CleanerState, Flag, Rows
from softgauge.clean.grid import chunks, chunks_of
from softgauge.clean.scale import capped
from softgauge.core.arrays import Bools, Floats, Floats32, Ints, rows_since_start
from softgauge.core.errors import UserError
from softgauge.core.samples import NO_RESULTS, Block, LabResults, Samples
from softgauge.core.text import counted
from softgauge.core.times import DAY, LONG_AGO, format_duration
from softgauge.core.verdict import TagGain, Verdict
from softgauge.correction.correction import Correction, CorrectionState
from softgauge.correction.features import BufferedRows, Observation, run_starts
from softgauge.correction.learner import Learner
from softgauge.correction.rows import Corrected
from softgauge.historian.options import ReadOptions
from softgauge.models.ahead.forecaster import Forecaster, ForecastState
from softgauge.models.ahead.free_response import free_response
from softgauge.models.ahead.trends import Course
from softgauge.models.blend import Blend
from softgauge.models.windows import padded_after
from softgauge.sensor.estimates import Estimates, joined
from softgauge.sensor.origin import Origin, TargetProfile
from softgauge.sensor.quality import (
    NO_FAULTS,
    Influence,
    PastFaults,
    bad_rows,
    input_faults,
    quality_and_reason,
    reason_where,
)
from softgauge.sensor.storage import StoredSensor
from softgauge.sensor.versions import SensorFolder

_HELD_ON_CHANGE = DAY
"""How long a value holds in a log of changes, if the fit saw no such log to learn that from."""
_MOST_INPUT_ERROR = 3.0
"""The most that suspect readings are taken to move an estimate, in usual errors."""
_EDGES = np.array([[-1], [0], [1]])
"""An interval's lower edge, centre and upper edge, in half widths."""
_NEAR_A_LIMIT = 0.1
"""A share of the span between the blend's limits. The training results lie at least a sixth of it inside."""


@dataclass(frozen=True)
class State:
    """All that a sensor carries from one block of samples to the next."""

    cleaner: CleanerState
    window: Floats32
    """The latest cleaned inputs [rows, inputs], which the blend's next windows reach back into."""
    age: int
    """How many rows there have been since the last gap or stop. A forecast starts anew after any bad row."""
    mostly_lost: int
    """How many of the latest rows in a row have been without most of their inputs."""
    faults: PastFaults
    correction: CorrectionState
    run_began: int = LONG_AGO
    """The latest row's `run_starts`."""
    forecast: ForecastState | None = None


@dataclass(frozen=True)
class _Uncorrected:
    """What a step works out from the samples alone, whatever the lab results. Arrays are [rows]."""

    rows: Rows
    bad: Bools
    """The row gets no estimate."""
    settling: Bools
    """The window is still filling after a start or a gap."""
    estimate: Floats
    """The blend's estimate, in the target's unit."""
    for_correction: BufferedRows | None
    """None for a forecast of a measured target, which has no lab."""
    ahead: Floats
    """What `Forecaster.apply` gives [rows, 3]. Zeros for a sensor of the present."""


@dataclass(frozen=True, repr=False)
class Sensor:
    """A fitted soft sensor. It never changes: its methods take a `State` and give a new one."""

    target: str
    cleaner: Cleaner
    blend: Blend
    correction: Correction
    influence: Influence
    profile: TargetProfile
    maintenance: tuple[int, ...]
    """Times of events, such as a new impeller, that reset the correction."""
    lab_delay: int | None
    """The time from sampling to result that the fit was told of."""
    origin: Origin
    settings: Mapping[str, Any]
    """What the fit was asked for, as `fitting.settings.Settings` takes it, so that it can be done again."""
    verdict: Verdict
    gains: tuple[TagGain, ...] = ()
    """The plant tags' gains, the strongest first. A sensor of format 1 or 2 kept none."""
    forecaster: Forecaster | None = None
    """With one, each estimate is for the time `horizon` after its row."""

    @property
    def horizon(self) -> int:
        """How far ahead it forecasts. Zero for a sensor of the present."""
        return self.forecaster.trends.horizon if self.forecaster else 0

    @property
    def is_metered(self) -> bool:
        """Whether it forecasts a measured target. It then has no lab, and its blend gives a change."""
        return self.cleaner.wiring.meter is not None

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
        """The time between its rows."""
        return self.cleaner.grid.period

    @property
    def learner(self) -> Learner:
        return self.correction.learner

    @property
    def unit(self) -> str:
        """The target's unit, if the data stated one."""
        return self.origin.units.get(self.target, "")

    @property
    def reading(self) -> ReadOptions:
        """The options saved from the fit. Rows without times are taken to come at the sensor's period."""
        return self.origin.reading.over(ReadOptions(period=format_duration(self.period)))

    @property
    def recipe(self) -> str:
        """The name of the recipe that fitted it."""
        return str(self.settings["recipe"])

    def __repr__(self) -> str:
        ahead = f" {format_duration(self.horizon)} ahead" if self.horizon else ""
        tags = counted(len(self.tags), "tag")
        return f"<Sensor for {self.target}{ahead} from {tags} ({self.recipe}). {self.verdict}>"

    def start(self) -> State:
        """The state before any sample or lab result."""
        window = np.zeros((0, len(self.inputs)), np.float32)
        correction = self.correction.start(self.maintenance)
        forecast = self.forecaster.start() if self.forecaster else None
        return State(self.cleaner.start(), window, 0, 0, NO_FAULTS, correction, forecast=forecast)

    def step(self, state: State, block: Block) -> tuple[State, Estimates]:
        """Estimates for the rows that `block` completes. Any division into blocks gives the same ones."""
        return self._step([state], block)[0]

    def receive(self, state: State, results: LabResults) -> State:
        """Hands over lab results. Each is applied in the first row at or after its `available` time."""
        if self.is_metered:  # A history may hold those of an earlier sensor.
            return state
        waiting = state.correction.waiting + results
        return replace(state, correction=replace(state.correction, waiting=waiting))

    def withdraw(self, state: State, sampled: int) -> State:
        """Takes back the lab results that were sampled at that time."""
        return replace(state, correction=self.correction.withdraw(state.correction, sampled))

    def confirm(self, state: State, sampled: int) -> State:
        """Vouches for the lab results that were sampled at that time, however unlikely they look."""
        return replace(state, correction=self.correction.confirm(state.correction, sampled))

    def maintain(self, state: State, time: int) -> State:
        """Records a maintenance event: at `time` the bias starts afresh, and the gains are loosened."""
        return replace(state, correction=self.correction.maintain(state.correction, time))

    def run(self, state: State, block: Block) -> tuple[State, Estimates]:
        """`step` over a block of any length, in bounded memory."""
        self.cleaner.grid.check_size(block.times)
        return self._run([state], chunks(block, self.cleaner.grid, self.blend.window))[0]

    def run_together(
        self,
        states: Sequence[State],
        samples: Samples,
        rows: slice,
        on_rows: Callable[[int], object],
        with_flags: bool = True,
    ) -> list[tuple[State, Estimates]]:
        """`run` on some rows of an export, for states that differ only in their lab results.

        `on_rows` is told how many samples are done. Without `with_flags`, the estimates' flags have no
        columns, which saves memory where there are many inputs.
        """
        blocks = chunks_of(samples, self.tags, self.cleaner.grid, self.blend.window, rows)
        return self._run(states, blocks, on_rows, with_flags)

    def replay(
        self,
        samples: Samples,
        results: LabResults = NO_RESULTS,
        on_rows: Callable[[int], object] = lambda _: None,
        confirmed: Iterable[int] = (),
        with_flags: bool = True,
        earlier: Sequence[Observation] = (),
    ) -> Estimates:
        """Estimates for a whole export, after any `earlier` results. `confirmed` has sampling times."""
        sensor = self.suited_to(samples)
        state = reduce(sensor.confirm, confirmed, sensor.receive(sensor.start(), results))
        state = replace(state, correction=sensor.correction.relearn(state.correction, earlier))
        with threadpool_limits(1):  # The products are small, and more threads only wait for each other.
            return sensor.run_together([state], samples, slice(None), on_rows, with_flags)[0][1]

    def limited_to(self, max_correction: float | None) -> "Sensor":
        """The sensor with another limit on the lab correction than its fit's, if one is given."""
        if max_correction is None:
            return self
        return replace(self, correction=replace(self.correction, limit=max_correction))

    def maintained_at(self, times: Iterable[int]) -> "Sensor":
        """The sensor with these maintenance events beside its fit's."""
        return replace(self, maintenance=tuple(sorted({*self.maintenance, *times})))

    def suited_to(self, samples: Samples) -> "Sensor":
        """The sensor for a log of changes, in which a fit on scanned data would call a steady tag lost."""
        if not samples.on_change or self.origin.on_change:
            return self
        fill = replace(self.cleaner.fill, max_age=np.maximum(self.cleaner.fill.max_age, _HELD_ON_CHANGE))
        return replace(self, cleaner=replace(self.cleaner, fill=fill))

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the sensor into a folder as its current version, which `load` reads."""
        stored = StoredSensor.of(self)
        versions = SensorFolder(Path(folder))
        versions.keep(stored)
        versions.add_fit(stored.id)

    def refuse_lab(self) -> None:
        """Raise if it has no use for the lab results that it is being offered."""
        if self.is_metered:
            raise UserError(
                f"This forecast learns from the meter {self.target}, and takes no lab results.",
                "To forecast what the lab will find, fit with `lab=`.",
            )

    def bad_rows(self, rows: Rows, mostly_lost: int) -> tuple[Bools, int]:
        """As `quality.bad_rows`. A forecast of a measured target needs its meter, and no other input."""
        meter = self.cleaner.wiring.meter_column
        if meter is None:
            return bad_rows(rows, self.influence, self.period, mostly_lost)
        return rows.stopped | np.isnan(rows.readings[:, meter]), 0

    def course(self, rows: Rows, history: Floats32, ends: Ints, estimates: Floats, horizon: int) -> Course:
        """What a forecaster takes of rows that are not bad, from the blend's history and scaled estimates."""
        meter = self.cleaner.wiring.meter_column
        if meter is None:
            later = free_response(self.blend, history, ends, horizon // self.period)
            return Course(rows.times, estimates, rows.inputs, later - estimates)
        series = capped(self.cleaner.scaled(rows.readings)[:, meter])
        return Course(rows.times, series, rows.inputs, self.scaled_change(estimates))

    def scaled_change(self, estimates: Floats) -> Floats:
        """The blend's estimates of a meter's change, on the scale of that meter as an input."""
        return (
            self.learner.scale.invert(estimates) / self.cleaner.scale.span[self.cleaner.wiring.meter_column]
        )

    def _run(
        self,
        states: Sequence[State],
        blocks: Iterable[Block],
        on_rows: Callable[[int], object] = lambda _: None,
        with_flags: bool = True,
    ) -> list[tuple[State, Estimates]]:
        parts: list[list[Estimates]] = [[] for _ in states]
        done = 0
        for block in blocks:
            states, estimates = zip(*self._step(states, block), strict=True)
            for earlier, part in zip(parts, estimates, strict=True):
                earlier.append(part if with_flags else replace(part, flags=part.flags[:, :0].copy()))
            done += len(block)
            on_rows(done)
        return list(zip(states, map(joined, parts), strict=True))

    def _step(self, states: Sequence[State], block: Block) -> list[tuple[State, Estimates]]:
        """`step` for states that differ only in their lab results, and so share the cleaning and blend."""
        before = states[0]
        cleaner, rows = self.cleaner.apply(before.cleaner, block)
        if rows is None:
            return [(replace(state, cleaner=cleaner), Estimates.none(len(self.inputs))) for state in states]
        mode = self.correction.extractor.mode
        if mode is not None:
            rows = rows.trusting(mode)  # A change of mode is no fault, and an unseen one has its own reason.
        run = run_starts(
            rows.times, rows.first, rows.stopped, self.period, before.correction.now, before.run_began
        )
        bad, mostly_lost = self.bad_rows(rows, before.mostly_lost)
        age = rows_since_start(rows.first, bad if self.forecaster else rows.stopped, before.age)

        history, ends = padded_after(before.window, rows.inputs, rows.first, self.blend.window)
        blend = np.full((len(rows), 1 + len(self.blend.members)), np.nan)
        blend[~bad] = self.blend.with_deviations(self.blend.member_estimates(history, ends[~bad]))
        forecast = before.forecast
        ahead = np.zeros((len(rows), 3))
        if self.forecaster and forecast:
            course = self.course(rows[~bad], history, ends[~bad], blend[~bad, 0], self.horizon)
            forecast, ahead[~bad] = self.forecaster.apply(forecast, course)
        uncorrected = _Uncorrected(
            rows=rows,
            bad=bad,
            settling=(age >= 0) & (age < self.influence.settling_rows),
            estimate=self.profile.bounded(self.learner.scale.invert(blend[:, 0] + ahead[:, 0])),
            for_correction=None if self.is_metered else self._for_correction(rows, run, blend),
            ahead=ahead,
        )
        window = history[-self.blend.window :].copy()
        shared = State(
            cleaner,
            window,
            age.item(-1) + 1,
            mostly_lost,
            NO_FAULTS,
            before.correction,
            run.item(-1),
            forecast,
        )
        after = [replace(shared, faults=state.faults, correction=state.correction) for state in states]
        return [self._correct_and_judge(state, uncorrected) for state in after]

    def _for_correction(self, rows: Rows, run: Ints, blend: Floats) -> BufferedRows:
        """The rows as the correction takes them, with how far their faults could move the estimate."""
        # A suspect reading may be true, so half of its possible error counts. That levels off at `most`,
        # since a tag that barely moved in training can be a hundred deviations off, where gains say little.
        most = _MOST_INPUT_ERROR * self.learner.usual_error
        of_suspect = most * np.tanh(self.influence.movement(rows.error * ~rows.blind) / (2 * most))
        of_lost = self.influence.movement(rows.error * rows.blind)
        return BufferedRows(
            times=rows.times,
            run=run,
            first=rows.first,
            inputs=rows.inputs + rows.clamped_off,  # Results can teach what inputs do beyond their range.
            departure=np.where(rows.blind, np.nan, rows.error).astype(np.float16),
            blend=blend,
            input_error=np.hypot(of_suspect, of_lost),
            estimate=blend[:, 0],
        )

    def _correct_and_judge(self, state: State, uncorrected: _Uncorrected) -> tuple[State, Estimates]:
        """The part of a step that depends on the lab results."""
        rows = uncorrected.rows
        correction, corrected, outcomes = (
            (state.correction, Corrected.blank(len(rows), self.learner), [])
            if uncorrected.for_correction is None
            else self.correction.apply(state.correction, uncorrected.for_correction)
        )
        faults, of_inputs = input_faults(
            state.faults, rows, uncorrected.bad, corrected, self.inputs, self.influence
        )
        low, high = self._followed_range
        beyond = (uncorrected.estimate < low) | (uncorrected.estimate > high)
        beyond &= ~corrected.validated & (of_inputs == "") & (not self.is_metered)
        reasons = [
            of_inputs,
            reason_where(beyond, "the estimate is beyond the results that the sensor learned from"),
            corrected.reason,
            reason_where(self._meter_leapt(rows), "the meter has leapt, which may be a spike"),
            reason_where(np.isnan(rows.running), "the running condition's tags are missing"),
            reason_where(uncorrected.settling, "the window is still filling after a start or a gap"),
        ]
        quality, reason = quality_and_reason(rows, uncorrected.bad, reasons, outcomes)
        values, unbounded, present = (
            self._from_meter(uncorrected)
            if self.is_metered
            else self._from_blend(corrected, uncorrected.ahead)
        )
        lower, estimate, upper = values
        # Bounds move the 90% interval with the estimate. If they cut it, a limit near them would seem safe.
        lower_90, _, upper_90 = unbounded - unbounded[1] + estimate
        estimates = Estimates(
            times=rows.times,
            estimate=estimate,
            lower=lower,
            upper=upper,
            lower_90=lower_90,
            upper_90=upper_90,
            present=present,
            uncorrected=estimate if self.is_metered else uncorrected.estimate,
            quality=quality,
            reason=reason,
            flags=rows.flags,
            outcomes=tuple(outcomes),
        )
        return replace(state, faults=faults, correction=correction), estimates

    def _meter_leapt(self, rows: Rows) -> Bools:
        """Only later rows tell a spike from a step, so a forecast starts from the reading, in doubt."""
        meter = self.cleaner.wiring.meter_column
        return np.zeros(len(rows), bool) if meter is None else rows.flagged(Flag.SPIKE)[:, meter]

    def _from_blend(self, corrected: Corrected, ahead: Floats) -> tuple[Floats, Floats, Floats]:
        """In the target's unit: the bounded interval, the unbounded 90% one, and the present value [rows].

        An interval is its lower edges, its estimates and its upper edges [3, rows].
        """
        scale = self.learner.scale
        change, half_width, half_width_90 = ahead.T
        centre = corrected.estimate + change
        values = scale.invert(centre + _EDGES * np.hypot(corrected.half_width, half_width))
        unbounded = scale.invert(centre + _EDGES * np.hypot(corrected.half_width_90, half_width_90))
        # A result shows only how far the target has clearly gone, so a usual error comes off it.
        lowest = scale.invert(corrected.extremes[:, 0] + self.learner.usual_error)
        highest = scale.invert(corrected.extremes[:, 1] - self.learner.usual_error)
        bounded = self._bounded(np.vstack([values, scale.invert(corrected.estimate)]), lowest, highest)
        return bounded[:-1], unbounded, bounded[-1]

    def _from_meter(self, uncorrected: _Uncorrected) -> tuple[Floats, Floats, Floats]:
        """As `_from_blend`, for a forecast of a measured target."""
        meter = self.cleaner.wiring.meter_column
        present = np.where(uncorrected.bad, np.nan, uncorrected.rows.readings[:, meter])
        change, half_width, half_width_90 = uncorrected.ahead.T * self.cleaner.scale.span[meter]
        values = self._bounded(present + change + _EDGES * half_width, present, present)
        return values, present + change + _EDGES * half_width_90, present

    def _bounded(self, values: Floats, lowest: Floats, highest: Floats) -> Floats:
        """The values within the stated bounds, or within those guessed ones that the target has kept to."""
        if self._has_stated_bounds:
            return self.profile.bounded(values)
        return self.profile.bounded_unless_passed(values, lowest, highest)

    @property
    def _has_stated_bounds(self) -> bool:
        """Whether the profile's bounds are the user's. Otherwise they are the fit's guess."""
        return bool(self.settings.get("bounds"))

    @cached_property
    def _followed_range(self) -> Floats:
        """The lowest and highest estimate [2] at which the blend's limits do not yet hold members back."""
        margin = _NEAR_A_LIMIT * (self.blend.high - self.blend.low)
        return self.learner.scale.invert(np.array([self.blend.low + margin, self.blend.high - margin]))


def load(folder: str | PathLike[str]) -> Sensor:
    """The sensor that `fit` or `Sensor.save` wrote into a folder."""
    return SensorFolder.at(Path(folder)).current().unpack(Sensor)
