"""Lab correction and intervals, for results that arrive late, irregularly or out of order.

A result is compared with the rows that it was sampled from, which the trail remembers.
Estimates and errors here are on the model's scale.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.grid import result_lag
from softgauge.core.labs import NO_RESULTS, LabResults
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.clues import Clues, Reader
from softgauge.correction.journal import AT_HAND, Journal
from softgauge.correction.learner import Belief, Learner
from softgauge.correction.screening import Lesson
from softgauge.correction.trail import Page, Trail, pages_since
from softgauge.models.windows import Window

_TRAIL_TIME = 7 * DAY
_TRAIL_ROWS = (500, 50_000)
"""The trail is a week long, within these numbers of rows. An older result can no longer be compared."""
_RECENT_ROWS = 512
"""The trail's newest rows are kept apart until there are this many, so that a scan copies few."""
_FORECAST_ROWS = 128
"""Few enough for their covariances to stay in cache."""
RESULTS_FOR_A_MODE = 3


@dataclass(frozen=True)
class Outcome:
    """What became of one result at `time`. Values are in the target's units.

    A result that was set aside gets a second outcome if later results or an operator bear it out.
    """

    time: int
    sampled: int
    value: float
    estimate: float | None
    """The corrected estimate that stood at the sampling time."""
    rejection: str | None
    lesson: Lesson | None = None
    revised: bool = False


@dataclass(frozen=True)
class CorrectionState:
    older: tuple[Page, ...]
    recent: Trail
    window: Window
    """Of the trail's inputs."""
    forgotten: int
    """Rows up to this time no longer count as part of the trail."""
    waiting: LabResults
    confirmed: tuple[int, ...]
    """The sampling times of waiting results that an operator has confirmed."""
    events: Ints
    """The times of maintenance, past and to come."""
    journal: Journal
    set_aside: tuple[int, ...]
    """The sampling times of the results whose last outcome said so."""
    withdrawn: tuple[Lesson, ...] = ()
    """The latest. A corrected value takes over what its result knew of rows that the trail has forgotten."""

    @property
    def now(self) -> int:
        """The time of the latest row."""
        return self.recent.times.item(-1) if len(self.recent) else LONG_AGO

    @property
    def resets(self) -> tuple[int, ...]:
        """Maintenance events still to come."""
        return tuple(time for time in self.events.tolist() if time > self.now)


@dataclass(frozen=True)
class Corrected:
    """Arrays are [rows]."""

    estimate: Floats
    half_width: Floats
    doubt: NDArray[np.object_]
    """Why the lab results leave a row in doubt. Otherwise empty."""
    forgiven: Floats
    borne_out: Bools
    """As from `Proven.forgiven` and `Proven.covers`."""
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Correction:
    reader: Reader
    learner: Learner
    members: int
    """How many the blend has."""
    modes: tuple[float, ...]
    """Those that training had results from."""
    period: int
    lab_window: int
    """A grab sample is compared with the mean estimate over this span, centred on its sampling time."""
    limit: float | None = None
    """The most that results may move the estimate, in the target's units."""

    def start(self, events: tuple[int, ...] = ()) -> CorrectionState:
        trail = Trail.empty(self.learner.inputs, self.members)
        journal, times = Journal.start(self.learner), np.array(events, np.int64)
        window = Window.empty(self.reader.spans.window, self.learner.inputs)
        return CorrectionState((), trail, window, LONG_AGO, NO_RESULTS, (), times, journal, ())

    def apply(self, state: CorrectionState, new: Trail) -> tuple[CorrectionState, Corrected]:
        """For new rows, whose `shown` is still to be filled in, and the results that come due in them."""
        recent, count, offset = Trail.joined(state.recent, new), len(new), len(state.recent)
        # A replay may begin mid-stretch.
        first = new.first if offset else new.first | (np.arange(count) == 0)
        window, history, ends = state.window.extended(new.inputs, first)
        state, outcomes = self._borne_out(state, new.times.item(0))
        results, places = state.waiting, new.usable(0, count)
        due = self._due(results, new.times)
        aided = bool(state.journal.count or due or len(state.events))
        lags = aided or self.learner.experts[0].kernel.reads_lags
        if len(places) == count <= _FORECAST_ROWS and not due:
            shown = self._shown(state, new.clues_from(self.reader, history, ends, lags))
            recent.shown[offset:] = shown[0]
            return self._trimmed(state, recent, window), Corrected(*shown, outcomes)
        if len(places):
            usable = new if len(places) == count else new[places]
            clues = usable.clues_from(self.reader, history, ends[places], lags)
        estimate, half_width = recent.shown[offset:], np.full(count, np.nan)
        estimate[:], doubt = np.nan, np.full(count, "", object)
        forgiven, borne_out = np.zeros(new.off.shape), np.zeros(count, bool)

        def show(start: int, stop: int) -> None:
            first, last = places.searchsorted([start, stop]).tolist()
            at_once = _FORECAST_ROWS if state.journal.count else count
            for at in range(first, last, at_once):
                rows = places[some := slice(at, min(at + at_once, last))]
                shown = self._shown(state, clues[some])
                estimate[rows], half_width[rows], doubt[rows], forgiven[rows], borne_out[rows] = shown

        start, trail, left = 0, None, np.ones(len(results), bool)
        for index, row, complete in due:
            # A result may be due in the row it was sampled in, and is scored against that row's earlier self.
            now, left[index] = int(new.times[row]), False
            show(start, row + 1 if complete > now - self.period else row)
            start = row
            if trail is None:
                pages = pages_since(state.older, recent, self._reach(results, now), self.reader.spans.window)
                trail = Trail.joined(*(page.rows.get() for page in pages), recent)
                trail.shown[len(trail) - count :] = estimate
                estimate = trail.shown[len(trail) - count :]
            state, outcome = self._take(state, trail, now, results[index : index + 1])
            state, revised = self._borne_out(state, now)
            outcomes += [*revised, outcome]
        show(start, count)
        recent.shown[offset:] = estimate
        state = self._trimmed(replace(state, waiting=results[left]) if due else state, recent, window)
        return state, Corrected(estimate.copy(), half_width, doubt, forgiven, borne_out, outcomes)

    def withdraw(self, state: CorrectionState, sampled: int) -> CorrectionState:
        """As if the results sampled at that time had never arrived."""
        lessons = state.journal.lessons
        if gone := [each for each in lessons if each.sampled == sampled]:
            kept = [each for each in lessons if each.sampled != sampled]
            journal = state.journal.revised(self.learner, kept, sampled, state.events)
            state = replace(state, journal=journal, withdrawn=(*state.withdrawn, *gone)[-AT_HAND:])
        confirmed = tuple(time for time in state.confirmed if time != sampled)
        return replace(state, waiting=state.waiting[state.waiting.sampled != sampled], confirmed=confirmed)

    def confirm(self, state: CorrectionState, sampled: int) -> CorrectionState:
        """The results sampled at that time are true, and so are those set aside with them."""
        if sampled in state.waiting.sampled:
            state = replace(state, confirmed=(*state.confirmed, sampled))
        lessons = state.journal.lessons
        if not any(each.sampled == sampled for each in lessons):
            return state
        marked = [replace(each, confirmed=True) if each.sampled == sampled else each for each in lessons]
        return replace(state, journal=state.journal.revised(self.learner, marked, sampled, state.events))

    def maintain(self, state: CorrectionState, time: int) -> CorrectionState:
        events, lessons = np.union1d(state.events, np.array([time], np.int64)), list(state.journal.lessons)
        # The training results, which an expert holds from its first result on, may lie after the event too.
        since = LONG_AGO if self.learner.trained and time <= self.learner.trained[1] else time
        return replace(
            state, events=events, journal=state.journal.revised(self.learner, lessons, since, events)
        )

    def relearn(self, state: CorrectionState, lesson: Lesson) -> CorrectionState:
        """Learn again from an `Outcome`'s lesson, whose rows are not needed."""
        journal = state.journal.adding(self.learner, lesson, state.events)
        return replace(state, journal=journal, set_aside=journal.belief.set_aside)

    def _due(self, results: LabResults, times: Ints) -> list[tuple[int, int, int]]:
        """In the order of learning: each due result's place, its row, and when its sample was complete."""
        if not len(results):
            return []
        complete = results.sampled + np.where(results.spans > 0, 0, self.lab_window // 2)
        rows = times.searchsorted(np.maximum(results.available, complete))
        order = np.lexsort((results.sampled, rows))[: np.count_nonzero(rows < len(times))]
        return list(zip(order.tolist(), rows[order].tolist(), complete[order].tolist(), strict=True))

    def _reach(self, results: LabResults, time: int) -> int:
        """A time before all the rows that these results, or one from `time`, are compared with."""
        earliest = int((results.sampled - results.spans).min(initial=time)) if len(results) else time
        return earliest - self.lab_window - 2 * self.period

    def _shown(
        self, state: CorrectionState, clues: Clues
    ) -> tuple[Floats, Floats, NDArray[np.object_], Floats, Bools]:
        """The arrays of `Corrected`."""
        belief = state.journal.belief
        estimate, half_width = self.learner.forecast(belief, clues, state.events)
        if self.reader.ruled:
            estimate = self._within_rules(state, clues)
        doubt = np.array([belief.doubt], object).repeat(len(clues))
        if self.limit is not None:
            plain, limit = self.learner.experts[0].base(clues), self.limit / self.learner.scale.span.item()
            held_back = np.maximum(np.abs(estimate - plain) - limit, 0)
            estimate = np.clip(estimate, plain - limit, plain + limit)
            doubt[(held_back > half_width) & (doubt == "")] = (
                "the lab results call for more correction than its limit allows"
            )
            half_width = half_width + held_back
        if self.reader.mode is not None:
            doubt[~np.isin(clues.mode, self.known_modes(belief))] = "this mode has had too few lab results"
        return estimate, half_width, doubt, belief.proven.forgiven(clues), belief.proven.covers(clues)

    def _within_rules(self, state: CorrectionState, clues: Clues) -> Floats:
        """Results may scale the rules' equation up or down, as far as nothing, but may not turn it round.

        A ruled tag reaches the forecast through that equation, in which it is linear, and through the doubt.
        """
        lead, trusted = clues.blend[:, -1] - self.reader.mean, replace(clues, doubt=0 * clues.doubt)

        def with_lead(wanted: float) -> Floats:
            blend = clues.blend.copy()
            blend[:, [0, -1]] += (wanted - lead)[:, None]
            moved = self.reader.with_blend(trusted, blend)
            return self.learner.forecast(state.journal.belief, moved, state.events)[0]

        level = with_lead(0)
        return level + np.maximum(with_lead(1) - level, 0) * lead

    def known_modes(self, belief: Belief) -> list[float]:
        learned = belief.posteriors[0].points.mode if belief.posteriors else np.zeros(0)
        modes, counts = np.unique(learned, return_counts=True)
        return [*self.modes, *modes[counts >= RESULTS_FOR_A_MODE]]

    def _take(
        self, state: CorrectionState, trail: Trail, now: int, result: LabResults
    ) -> tuple[CorrectionState, Outcome]:
        sampled, value, span = int(result.sampled[0]), float(result.values[0]), int(result.spans[0])
        confirmed = sampled in state.confirmed
        state = replace(state, confirmed=tuple(time for time in state.confirmed if time != sampled))
        early = sampled - result_lag(self.period)
        before, after = (max(span - self.period, 0), 0) if span else (self.lab_window // 2,) * 2
        start, stop = trail.times.searchsorted([early - before, early + after + self.period])
        rows = trail.usable(start, stop)
        if len(rows) and early - before > state.forgotten:
            if 2 * (stop - start) * self.period < span:
                return state, Outcome(now, sampled, value, None, "most of its span has no data")
            estimate = self.learner.scale.invert(trail.shown[rows].mean()).item()
            clues = trail.clues(self.reader, rows).mean()
        elif old := next((w for w in state.withdrawn if (w.sampled, w.span) == (sampled, span)), None):
            estimate, clues = old.estimate, old.clues
        else:
            why = "there is no estimate from its sampling time to compare it with"
            return state, Outcome(now, sampled, value, None, why)
        if state.journal.has_passed(sampled):
            return state, Outcome(now, sampled, value, estimate, "it came behind too many later results")
        lesson = Lesson(sampled, int(result.available[0]) - sampled, value, estimate, clues, confirmed, span)
        state = replace(state, journal=state.journal.adding(self.learner, lesson, state.events))
        if sampled not in state.journal.belief.set_aside:
            return state, Outcome(now, sampled, value, estimate, None, lesson)
        why = f"it is far from the estimate of {estimate:.4g} and from past results, so it looks mistyped"
        state = replace(state, set_aside=(*state.set_aside, sampled))
        return state, Outcome(now, sampled, value, estimate, why, lesson)

    def _borne_out(self, state: CorrectionState, now: int) -> tuple[CorrectionState, list[Outcome]]:
        """Second outcomes for the results that were set aside, and now count."""
        if not state.set_aside:
            return state, []
        gone = set(state.set_aside) - set(state.journal.belief.set_aside)
        outcomes = [
            Outcome(now, each.sampled, each.value, each.estimate, None, revised=True)
            for each in (state.journal.lessons if gone else ())
            if each.sampled in gone
        ]
        return replace(state, set_aside=tuple(time for time in state.set_aside if time not in gone)), outcomes

    def _trimmed(self, state: CorrectionState, recent: Trail, window: Window) -> CorrectionState:
        length = self.period * min(max(_TRAIL_TIME // self.period, _TRAIL_ROWS[0]), _TRAIL_ROWS[1])
        forgotten = max(state.forgotten, self._reach(state.waiting, recent.times.item(-1) - length))
        older = state.older
        if len(recent) > _RECENT_ROWS:
            older, recent = (*older, Page.of(recent[:-1])), Trail.joined(recent[-1:])
            older = pages_since(older, recent, forgotten, self.reader.spans.window)
        others = state.waiting, state.confirmed, state.events, state.journal, state.set_aside, state.withdrawn
        return CorrectionState(older, recent, window, forgotten, *others)
