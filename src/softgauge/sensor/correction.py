"""Lab correction and intervals, for results that arrive late, irregularly or out of order.

A result is compared with the model's estimate at its sampling time, which the trail remembers.
Estimates and errors here are on the model's scale.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.grid import result_lag
from softgauge.clean.scale import Scale
from softgauge.sensor.drift import Belief, Drift
from softgauge.sensor.intervals import RECENT_SCORES, Intervals
from softgauge.sensor.results import NO_RESULTS, Results
from softgauge.signals import DAY, Floats, Ints

_TRAIL_TIME = 7 * DAY
_TRAIL_ROWS = (500, 50_000)
"""The trail is a week long, within these numbers of rows. An older result can no longer be compared."""
_REORDERED = 64
"""How many later results one may arrive behind."""
_IMPLAUSIBLE_DEVIATIONS = 5.0
_IMPLAUSIBLE_SHARE = 0.4
"""Of the estimate. A plant that really moves to a new level seldom goes this far."""

# The trail's columns. The loadings follow them, and the third loading is the model's own estimate.
_SHOWN, _DEVIATION, _LOADINGS, _MODEL = 0, 1, 2, 4


@dataclass(frozen=True)
class Trail:
    """Recent rows: the corrected estimate, its expected error, then the loadings. NaN where it was bad."""

    times: Ints
    table: Floats


@dataclass(frozen=True)
class Applied:
    sampled: int
    loading: Floats
    error: float
    score: float | None
    after: Belief


@dataclass(frozen=True)
class Outcome:
    """What became of one result at `time`. Values are in the target's units."""

    time: int
    sampled: int
    value: float
    estimate: float | None
    """The corrected estimate that stood at the sampling time."""
    rejection: str | None


@dataclass(frozen=True)
class CorrectionState:
    trail: Trail
    waiting: Results
    resets: tuple[int, ...]
    """Maintenance events still to come, in time order."""
    base: Belief
    """The belief before the first of `applied`. Results sampled before its time no longer count."""
    applied: tuple[Applied, ...]
    """The latest results, in order of sampling."""
    older_scores: Floats

    @property
    def belief(self) -> Belief:
        return self.applied[-1].after if self.applied else self.base


@dataclass(frozen=True)
class Correction:
    drift: Drift
    intervals: Intervals
    scale: Scale
    """Of the target."""
    plausible: tuple[float, float]
    """A scaled result outside these limits, and far from the estimate, is taken for a slip of the hand."""
    period: int
    lab_window: int
    """A result is compared with the mean estimate over this span, centred on its sampling time."""
    trained: tuple[int, int] | None
    """The model learned from this span of time. Errors there flatter it, so they teach only the bias."""

    def start(self, resets: tuple[int, ...] = ()) -> CorrectionState:
        trail = Trail(np.zeros(0, np.int64), np.zeros((0, _LOADINGS + len(self.drift.variance))))
        return CorrectionState(trail, NO_RESULTS, resets, self.drift.start(-(2**62)), (), np.zeros(0))

    def apply(
        self, state: CorrectionState, times: Ints, loading: Floats, widening: Floats
    ) -> tuple[CorrectionState, Floats, Floats, list[Outcome]]:
        """Corrected estimates and half-widths for new rows, and the results that came due in them."""
        known = len(state.trail.times)
        table = np.vstack([state.trail.table, np.hstack([np.zeros((len(times), _LOADINGS)), loading])])
        trail = Trail(np.concatenate([state.trail.times, times]), table)
        shown, half_width = table[known:], np.empty(len(times))

        def show(rows: slice) -> None:
            bias, deviation = self.drift.forecast(state.belief, times[rows], loading[rows])
            shown[rows, _SHOWN] = shown[rows, _MODEL] + bias
            shown[rows, _DEVIATION] = deviation * widening[rows]
            half_width[rows] = shown[rows, _DEVIATION] * self._multiple(state)

        results = state.waiting
        due = times.searchsorted(np.maximum(results.available, results.sampled + self.lab_window // 2))
        events = [(int(due[i]), int(results.sampled[i]), int(i)) for i in np.flatnonzero(due < len(times))]
        events += [(int(times.searchsorted(time)), time, -1) for time in state.resets if time <= times[-1]]
        outcomes, start = [], 0
        for row, time, index in sorted(events):
            # A result may be due in the row it was sampled in, and is scored against that row's earlier self.
            stop = row + int(index >= 0 and time + self.lab_window // 2 > times[row] - self.period)
            if stop > start:
                show(slice(start, stop))
            start = row
            if index < 0:
                state = self._reset(state, time)
            else:
                state, outcome = self._take(state, trail, int(times[row]), time, float(results.values[index]))
                outcomes.append(outcome)
        show(slice(start, None))
        waiting = results[due >= len(times)]
        state = replace(state, trail=self._trimmed(trail, waiting), waiting=waiting)
        return state, shown[:, _SHOWN].copy(), half_width, outcomes

    def withdraw(self, state: CorrectionState, sampled: int) -> CorrectionState:
        """As if the results sampled at that time had never arrived."""
        kept = [entry for entry in state.applied if entry.sampled != sampled]
        waiting = state.waiting[state.waiting.sampled != sampled]
        return replace(state, waiting=waiting, applied=self._replayed(state.base, kept))

    def _multiple(self, state: CorrectionState) -> float:
        if not state.applied:
            return self.intervals.without_lab
        return self.intervals.multiple(_with_scores(state.older_scores, state.applied))

    def _reset(self, state: CorrectionState, time: int) -> CorrectionState:
        base = self.drift.start(max(time, state.base.time))
        later = [entry for entry in state.applied if entry.sampled >= time]
        return replace(state, resets=state.resets[1:], base=base, applied=self._replayed(base, later))

    def _take(
        self, state: CorrectionState, trail: Trail, now: int, sampled: int, value: float
    ) -> tuple[CorrectionState, Outcome]:
        reach, early = self.lab_window // 2, sampled - result_lag(self.period)
        start, stop = trail.times.searchsorted([early - reach, early + reach + self.period])
        rows = trail.table[start:stop]
        rows = rows[~np.isnan(rows[:, _MODEL])]
        if not len(rows):
            why = "there is no estimate from its sampling time to compare it with"
            return state, Outcome(now, sampled, value, None, why)
        then = rows.mean(axis=0) if len(rows) > 1 else rows[0]
        scaled, estimate = self.scale.apply(np.array(value)).item(), self.scale.invert(then[_SHOWN]).item()
        score = abs(scaled - then[_SHOWN]) / then[_DEVIATION]
        rejection = None
        far = score > _IMPLAUSIBLE_DEVIATIONS and abs(value - estimate) > _IMPLAUSIBLE_SHARE * abs(estimate)
        if far and not self.plausible[0] <= scaled <= self.plausible[1]:
            rejection = (
                f"it is far from the estimate of {estimate:.4g} and from past results, so it looks mistyped"
            )
        elif sampled < state.base.time:
            rejection = "it was sampled before the last maintenance event, or before too many later results"
        else:
            loading, seen = (
                then[_LOADINGS:].copy(),
                self.trained and self.trained[0] <= sampled <= self.trained[1],
            )
            loading[2:] *= not seen
            entry = Applied(
                sampled, loading, scaled - then[_MODEL], None if seen else float(score), state.base
            )
            state = self._insert(state, entry)
        return state, Outcome(now, sampled, value, estimate, rejection)

    def _insert(self, state: CorrectionState, entry: Applied) -> CorrectionState:
        place = len(state.applied)
        while place and state.applied[place - 1].sampled > entry.sampled:
            place -= 1
        before = state.applied[place - 1].after if place else state.base
        applied = state.applied[:place] + self._replayed(before, [entry, *state.applied[place:]])
        base, scores = state.base, state.older_scores
        if len(applied) > _REORDERED:
            base, scores, applied = applied[0].after, _with_scores(scores, applied[:1]), applied[1:]
        return CorrectionState(state.trail, state.waiting, state.resets, base, applied, scores)

    def _replayed(self, belief: Belief, entries: list[Applied]) -> tuple[Applied, ...]:
        replayed = []
        for entry in entries:
            belief = self.drift.update(belief, entry.sampled, entry.loading, entry.error)
            replayed.append(Applied(entry.sampled, entry.loading, entry.error, entry.score, belief))
        return tuple(replayed)

    def _trimmed(self, trail: Trail, waiting: Results) -> Trail:
        span = self.period * int(np.clip(_TRAIL_TIME // self.period, *_TRAIL_ROWS))
        needed = min(trail.times[-1] - span, waiting.sampled.min(initial=trail.times[-1])) - self.lab_window
        start = trail.times.searchsorted(needed - self.period)
        return Trail(trail.times[start:], trail.table[start:])


def _with_scores(older: Floats, entries: tuple[Applied, ...]) -> Floats:
    scores = [entry.score for entry in entries if entry.score is not None]
    return np.concatenate([older, scores])[-RECENT_SCORES:]
