"""Corrects each row's estimate by the lab results so far, which arrive late, irregularly or out of order.

A result waits until the row in which it is due. It is then compared with the rows that it was sampled from,
which a buffer remembers, and goes into the journal. That row and the later ones use what it taught.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from softgauge.clean.grid import result_lag
from softgauge.core.arrays import Bools, Columns, Floats, Floats32, Ints, Texts
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.experts import Forecast, mixture
from softgauge.correction.features import (
    BufferedRows,
    FeatureExtractor,
    Features,
    Observation,
    RowBuffer,
    appended,
    rows_between,
)
from softgauge.correction.journal import Journal
from softgauge.correction.learner import FilterState, Learner
from softgauge.models.windows import padded_after

RESULTS_FOR_A_MODE = 3
"""With fewer, a mode's own bias cannot be told from a slip, and its rows are uncertain."""
_BUFFER_TIME = 7 * DAY
_BUFFER_ROWS = (500, 50_000)
"""The buffer is a week long, within these numbers of rows. An older result can no longer be compared."""
_WITHDRAWN_KEPT = 32
"""An operator corrects a value right after withdrawing it, so few need to be remembered."""
_FORECAST_ROWS = 128
"""Few enough rows for their covariances with the results to stay in the CPU's cache."""


@dataclass(frozen=True)
class Outcome:
    """What became of one lab result, in the row at `time`. Values are in the target's unit."""

    time: int
    sampled: int
    value: float
    estimate: float | None
    """The corrected estimate that stood at the sampling time, if there was one."""
    rejection: str | None
    """Why the result was rejected, or None if it was applied."""
    observation: Observation | None = None
    """What went into the journal, if anything did."""
    revised: bool = False
    """This replaces the result's earlier outcome, which later results or an operator have overturned."""


@dataclass(frozen=True)
class CorrectionState:
    """What the correction carries from one block of rows to the next."""

    journal: Journal
    events: Ints
    """The times of maintenance, past and to come."""
    window: Floats32
    """The latest inputs [rows, inputs], which the next rows' trailing means reach back into."""
    buffer: RowBuffer = ()
    forgotten: int = LONG_AGO
    """Rows up to this time no longer count as part of the buffer."""
    waiting: LabResults = NO_RESULTS
    """The results that are not yet due."""
    confirmed: tuple[int, ...] = ()
    """The sampling times of waiting results that an operator has confirmed."""
    rejected: tuple[int, ...] = ()
    """The sampling times of the results whose last outcome was a rejection, and that may yet be borne out."""
    withdrawn: tuple[Observation, ...] = ()
    """The latest withdrawn results. A corrected value takes over their features, if the rows are gone."""

    @property
    def now(self) -> int:
        """The time of the latest row."""
        return self.buffer[-1].times.item(-1) if self.buffer else LONG_AGO

    @property
    def resets(self) -> tuple[int, ...]:
        """The times of the maintenance events that are still to come."""
        return tuple(time for time in self.events.tolist() if time > self.now)


@dataclass(frozen=True)
class Corrected(Columns):
    """The correction's output, on the model's scale. Arrays are [rows], and a bad row's estimate is NaN."""

    estimate: Floats
    half_width: Floats
    """Half the interval's width."""
    half_width_90: Floats
    """The same for a 90% interval."""
    usual_error: Floats
    """`Learner.error_in_service`."""
    reason: Texts
    """Why the lab results make a row uncertain. Otherwise empty."""
    allowance: Floats
    """`ValidatedRange.allowance` [rows, inputs]."""
    validated: Bools
    """`ValidatedRange.covers`."""
    extremes: Floats
    """`FilterState.extremes` [rows, 2]."""

    @classmethod
    def blank(cls, rows: int, learner: Learner) -> "Corrected":
        """The output for so many bad rows."""
        return cls(
            estimate=np.full(rows, np.nan),
            half_width=np.full(rows, np.nan),
            half_width_90=np.full(rows, np.nan),
            usual_error=np.full(rows, learner.usual_error),
            reason=np.full(rows, "", object),
            allowance=np.zeros((rows, learner.inputs)),
            validated=np.zeros(rows, bool),
            extremes=np.zeros((rows, 2)),
        )


@dataclass(frozen=True)
class Correction:
    """The lab correction's fitted numbers and settings. Its methods take a state and give a new one."""

    extractor: FeatureExtractor
    learner: Learner
    modes: tuple[float, ...]
    """The operating modes that training had enough results from."""
    period: int
    lab_window: int
    """A grab sample is compared with the mean estimate over this span, centred on its sampling time."""
    limit: float | None = None
    """The most that results may move the estimate, in the target's unit."""

    def start(self, events: tuple[int, ...] = ()) -> CorrectionState:
        """The state before any row, with these times of maintenance."""
        no_rows = np.zeros((0, self.learner.inputs), np.float32)
        return CorrectionState(Journal.start(self.learner), np.array(events, np.int64), no_rows)

    def apply(
        self, state: CorrectionState, new: BufferedRows
    ) -> tuple[CorrectionState, Corrected, list[Outcome]]:
        """Corrects new rows, and learns from the results that come due in them, in order of time."""
        corrected = Corrected.blank(len(new), self.learner)
        # The two share one array, so that a result finds the estimates of the rows before it filled in.
        new = replace(new, estimate=corrected.estimate)
        usable = np.flatnonzero(new.usable)
        features = new.features(self.extractor, state.window, usable)

        def correct(state: CorrectionState, start: int, stop: int) -> None:
            for group in _forecast_groups(state, features, *usable.searchsorted([start, stop])):
                corrected.fill(usable[group], self.corrected(state, features[group]))

        state, outcomes = _overturned(state, new.times.item(0))
        results = state.waiting
        # A grab sample is complete when its lab window has passed. A composite ends at its sampling time.
        complete = results.sampled + np.where(results.spans > 0, 0, self.lab_window // 2)
        due_row = new.times.searchsorted(np.maximum(results.available, complete))
        is_due = due_row < len(new)
        start = 0
        for place in np.lexsort((results.sampled, due_row))[: is_due.sum()]:
            row = due_row[place]
            now = new.times.item(row)
            # A result that is due in the row it was sampled in needs that row's estimate without it first.
            correct(state, start, row + 1 if complete[place] > now - self.period else row)
            state, outcome = self._take(state, (*state.buffer, new), now, results[place : place + 1])
            state, revised = _overturned(state, now)
            outcomes += [*revised, outcome]
            start = row
        correct(state, start, len(new))
        return self._remembering(state, new, results[~is_due]), corrected, outcomes

    def withdraw(self, state: CorrectionState, sampled: int) -> CorrectionState:
        """The state as if the results sampled at that time had never arrived."""
        gone = [old for old in state.journal.observations if old.sampled == sampled]
        if gone:
            kept = [old for old in state.journal.observations if old.sampled != sampled]
            journal = state.journal.revised(self.learner, kept, sampled, state.events)
            state = replace(state, journal=journal, withdrawn=(*state.withdrawn, *gone)[-_WITHDRAWN_KEPT:])
        confirmed = tuple(time for time in state.confirmed if time != sampled)
        return replace(state, waiting=state.waiting[state.waiting.sampled != sampled], confirmed=confirmed)

    def confirm(self, state: CorrectionState, sampled: int) -> CorrectionState:
        """The state in which the results sampled at that time are true. That says nothing of any other."""
        if sampled in state.waiting.sampled:
            state = replace(state, confirmed=(*state.confirmed, sampled))
        observations = state.journal.observations
        if not any(old.sampled == sampled for old in observations):
            return state
        marked = [replace(old, confirmed=True) if old.sampled == sampled else old for old in observations]
        return replace(state, journal=state.journal.revised(self.learner, marked, sampled, state.events))

    def maintain(self, state: CorrectionState, time: int) -> CorrectionState:
        """The state with one more maintenance event."""
        events = np.union1d(state.events, np.array([time], np.int64))
        # The training results, which an expert holds from its first result on, may lie after the event too.
        since = LONG_AGO if self.learner.trained and time <= self.learner.trained[1] else time
        journal = state.journal.revised(self.learner, state.journal.observations, since, events)
        return replace(state, events=events, journal=journal)

    def relearn(self, state: CorrectionState, observation: Observation) -> CorrectionState:
        """The state after a stored `Outcome.observation`, whose rows are not needed."""
        journal = state.journal.adding(self.learner, observation, state.events)
        return replace(state, journal=journal, rejected=journal.screening.governing.rejected)

    def features_between(self, buffer: RowBuffer, start: int, stop: int) -> tuple[Features, Floats] | None:
        """The features and the estimates of the usable rows from one time until before another, if any."""
        rows = rows_between(buffer, start - self.extractor.spans.window * self.period, stop)
        wanted = np.flatnonzero(rows.usable & (rows.times >= start))
        if not len(wanted):
            return None
        return rows.features(self.extractor, rows.inputs[:0], wanted), rows.estimate[wanted]

    def in_new_mode(self, learned: FilterState, features: Features) -> Bools:
        """Whether each row's operating mode has had too few results, in training and since."""
        if self.extractor.mode is None:
            return np.zeros(len(features), bool)
        modes, counts = np.unique(learned.held.mode if learned.held else [], return_counts=True)
        return ~np.isin(features.mode, [*self.modes, *modes[counts >= RESULTS_FOR_A_MODE]])

    def corrected(self, state: CorrectionState, features: Features) -> Corrected:
        """The output for usable rows with no result, stop or maintenance among them."""
        screening = state.journal.screening.after_start(features.run.item(0))
        weights, hypotheses = zip(*screening.mixture, strict=True)
        time = features.times.item(0)
        states = [self.learner.in_force(hypothesis.state, time, state.events) for hypothesis in hypotheses]
        forecasts = [self._forecast(learned, features, state.events) for learned in states]
        forecast = mixture(np.array(weights), forecasts)
        deviation = np.sqrt(forecast.variance)
        estimate = self._limited(forecast.mean, features.uncorrected)
        held_back = np.abs(forecast.mean - estimate)

        likeliest = states[0]
        reason = np.full(len(features), "", object)
        reason[held_back > 2 * deviation] = "the lab results call for more correction than its limit allows"
        if screening.doubt:
            reason[:] = screening.doubt
        reason[self.in_new_mode(likeliest, features)] = "this mode has had too few lab results"
        return Corrected(
            estimate=estimate,
            half_width=likeliest.interval_factor * deviation + held_back,
            half_width_90=likeliest.factor_90 * deviation + held_back,
            usual_error=np.full(len(features), self.learner.error_in_service(likeliest)),
            reason=reason,
            allowance=likeliest.validated.allowance(features),
            validated=likeliest.validated.covers(features),
            extremes=np.full((len(features), 2), likeliest.extremes),
        )

    def _limited(self, estimate: Floats, uncorrected: Floats) -> Floats:
        """The estimate, no further than `limit` from the uncorrected one."""
        if self.limit is None:
            return estimate
        scale = self.learner.scale
        centre = scale.invert(uncorrected)
        return np.clip(estimate, scale.apply(centre - self.limit), scale.apply(centre + self.limit))

    def _forecast(self, learned: FilterState, features: Features, events: Ints) -> Forecast:
        """The learner's forecast. Results may scale the rules' equation, down to zero, but not turn it round.

        A ruled tag reaches the mean through its faults, which are left out, and through that equation:
        mean = level + gain * (the equation's excess over the target's mean). Two forecasts give the line.
        """
        forecast = self.learner.forecast(learned, features, events)
        if not self.extractor.ruled:
            return forecast
        excess = features.blend[:, -1] - self.extractor.mean
        faultless = replace(features, input_error=0 * features.input_error)

        def mean_at(other_excess: float) -> Floats:
            blend = features.blend.copy()
            blend[:, [0, -1]] += (other_excess - excess)[:, None]
            return self.learner.forecast(learned, self.extractor.with_blend(faultless, blend), events).mean

        level = mean_at(0)
        gain = np.maximum(mean_at(1) - level, 0)
        return Forecast(level + gain * excess, forecast.variance)

    def _take(
        self, state: CorrectionState, buffer: RowBuffer, now: int, result: LabResults
    ) -> tuple[CorrectionState, Outcome]:
        """Compares one result with its rows, and puts it into the journal."""
        sampled = result.sampled.item()
        value = result.values.item()
        span = result.spans.item()
        confirmed = sampled in state.confirmed
        state = replace(state, confirmed=tuple(time for time in state.confirmed if time != sampled))

        def outcome(estimate: float | None, why: str | None, new: Observation | None = None) -> Outcome:
            return Outcome(now, sampled, value, estimate, why, new)

        start, stop = self._times_of_rows(sampled, span)
        rows = self.features_between(buffer, start, stop) if start > state.forgotten else None
        replaced = [old for old in state.withdrawn if (old.sampled, old.span) == (sampled, span)]
        if rows:
            if span and 2 * len(rows_between(buffer, start, stop)) * self.period < span:
                return state, outcome(None, "most of its span has no data")
            features = rows[0].mean()
            estimate = self.learner.scale.invert(rows[1].mean()).item()
        elif replaced:
            features = replaced[0].features
            estimate = replaced[0].estimate
        else:
            return state, outcome(None, "there is no estimate from its sampling time to compare it with")
        if state.journal.is_too_old(sampled):
            return state, outcome(estimate, "it came behind too many later results")

        delay = result.available.item() - sampled
        observation = Observation(sampled, delay, value, estimate, features, confirmed, span)
        state = replace(state, journal=state.journal.adding(self.learner, observation, state.events))
        screening = state.journal.screening
        if sampled not in screening.governing.rejected:
            return state, outcome(estimate, None, observation)
        why = f"it is far from the estimate of {estimate:.4g} and from past results, so it looks mistyped"
        if screening.ignored_because and screening.last is observation:
            why = screening.ignored_because
        return replace(state, rejected=(*state.rejected, sampled)), outcome(estimate, why, observation)

    def _times_of_rows(self, sampled: int, span: int) -> tuple[int, int]:
        """A result was sampled from the rows at or after the first time, and before the second."""
        start = sampled - result_lag(self.period)
        stop = start + self.period
        if span:
            return start - max(span - self.period, 0), stop
        return start - self.lab_window // 2, stop + self.lab_window // 2

    def _remembering(self, state: CorrectionState, new: BufferedRows, waiting: LabResults) -> CorrectionState:
        """The state with the new rows, and without those that no result can still be compared with."""
        window = self.extractor.spans.window
        history, _ = padded_after(state.window, new.inputs, new.first, window)
        fewest, most = _BUFFER_ROWS
        length = self.period * min(max(_BUFFER_TIME // self.period, fewest), most)
        oldest_needed = int((waiting.sampled - waiting.spans).min(initial=new.times.item(-1) - length))
        forgotten = max(state.forgotten, oldest_needed - self.lab_window - 2 * self.period)
        return replace(
            state,
            window=history[-window:].copy(),
            buffer=appended(state.buffer, new, forgotten - window * self.period),
            forgotten=forgotten,
            waiting=waiting,
        )


def _overturned(state: CorrectionState, now: int) -> tuple[CorrectionState, list[Outcome]]:
    """New outcomes for rejected results that now count, and for applied ones that came from a stuck lab.

    Any other applied result stays so. One that is dropped later marked a passing move, and counted during it.
    """
    screening = state.journal.screening
    repeats = screening.repeats
    stuck = screening.governing.rejected[-repeats.count - 1 :] if repeats.stuck else ()
    rejected = tuple(time for time in screening.governing.rejected if time in state.rejected or time in stuck)
    changed = set(state.rejected).symmetric_difference(rejected)
    if not changed:
        return state, []
    why = "the lab has since given this very number too often"
    outcomes = [
        Outcome(
            now, old.sampled, old.value, old.estimate, why if old.sampled in rejected else None, revised=True
        )
        for old in state.journal.observations
        if old.sampled in changed
    ]
    return replace(state, rejected=rejected), outcomes


def _forecast_groups(state: CorrectionState, features: Features, start: int, stop: int) -> list[slice]:
    """These rows of the features, in groups that are forecast at once. A stop or maintenance ends a group."""
    if not state.journal.observations:
        return [slice(start, stop)] if start < stop else []
    runs = features.run[start:stop]
    epochs = state.events.searchsorted(features.times[start:stop], "right")
    changes = start + 1 + np.flatnonzero((runs[1:] != runs[:-1]) | (epochs[1:] != epochs[:-1]))
    edges = sorted({*range(start, stop, _FORECAST_ROWS), *changes.tolist(), stop})
    return [slice(*pair) for pair in pairwise(edges)]
