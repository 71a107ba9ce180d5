"""Corrects each row's estimate by the lab results so far, which arrive late, irregularly or out of order.

A result waits until the row in which it is due. It is then compared with the rows that it was sampled from,
which a buffer remembers, and goes into the journal. That row and the later ones use what it taught.

Learning needs no corrected estimate. So the results are taken in batches, and the rows between a batch's
results are then corrected together.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.clean.grid import CHUNK_ROWS, result_lag
from softgauge.core.arrays import Floats32, Ints
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.features import (
    BufferedRows,
    FeatureExtractor,
    Observation,
    RowBuffer,
    appended,
)
from softgauge.correction.journal import Journal
from softgauge.correction.learner import LONGEST_WITHOUT_RETUNING, Learner
from softgauge.correction.outcomes import Ledger, Outcome
from softgauge.correction.pairing import SampledRows
from softgauge.correction.rows import Corrected, CorrectedBlock, RowCorrection

_BUFFER_TIME = 7 * DAY
_BUFFER_ROWS = (500, 50_000)
"""The buffer is a week long, within these numbers of rows. An older result can no longer be compared."""
_WITHDRAWN_KEPT = 32
"""An operator corrects a value right after withdrawing it, so few need to be remembered."""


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

    @cached_property
    def of_rows(self) -> RowCorrection:
        return RowCorrection(self.extractor, self.learner, self.modes, self.limit)

    def start(self, events: tuple[int, ...] = ()) -> CorrectionState:
        """The state before any row, with these times of maintenance."""
        no_rows = np.zeros((0, self.learner.inputs), np.float32)
        return CorrectionState(Journal.start(self.learner), np.array(events, np.int64), no_rows)

    def apply(
        self, state: CorrectionState, new: BufferedRows
    ) -> tuple[CorrectionState, Corrected, list[Outcome]]:
        """Corrects new rows, and learns from the results that come due in them, in order of time."""
        block = CorrectedBlock(self.of_rows, new, state.window, state.events)
        ledger = Ledger(state.rejected, list(state.journal.observations))
        ledger.revise(new.times.item(0), state.journal)
        results = state.waiting
        # A grab sample is complete when its lab window has passed. A composite ends at its sampling time.
        complete = results.sampled + np.where(results.spans > 0, 0, self.lab_window // 2)
        due_row = new.times.searchsorted(np.maximum(results.available, complete))
        is_due = due_row < len(new)
        order = np.lexsort((results.sampled, due_row))[: is_due.sum()]
        start = 0
        while len(order):
            batch, order = np.split(order, [self._batch_size(state.journal, results.spans[order])])
            rows = np.append(start, due_row[batch])
            state = replace(state, journal=self._take(state, block, results[batch], rows, ledger).completed())
            start = rows[-1]
        block.correct([state.journal.screening], np.array([start]), np.array([len(new)]))
        state = self._remembering(replace(state, rejected=ledger.rejected), block, results[~is_due])
        return state, block.corrected, ledger.outcomes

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

    def relearn(self, state: CorrectionState, observations: Sequence[Observation]) -> CorrectionState:
        """The state after stored `Outcome.observation`s, whose rows are not needed."""
        if not observations:
            return state
        (journal,) = deque(state.journal.adding(self.learner, observations, state.events), maxlen=1)
        return replace(state, journal=journal.completed(), rejected=journal.screening.governing.rejected)

    def sampled_rows(self, buffer: RowBuffer, starts: Ints, stops: Ints) -> SampledRows:
        """The usable rows from each of these times until before its stop."""
        return SampledRows.of(buffer, starts, stops, self.extractor.spans.window * self.period)

    def _batch_size(self, journal: Journal, spans: Ints) -> int:
        """How many of the results with these spans to take at once: until a retuning, in bounded memory."""
        most = journal.screening.accepting.state.until_retuning or LONGEST_WITHOUT_RETUNING
        rows = np.cumsum(np.maximum(spans[:most], self.lab_window) // self.period)
        return max(1, int(rows.searchsorted(CHUNK_ROWS)))

    def _take(
        self, state: CorrectionState, block: CorrectedBlock, results: LabResults, rows: Ints, ledger: Ledger
    ) -> Journal:
        """The journal with these results, and the rows before each corrected by what was known until then.

        `rows` [1 + results] has the block's first row to correct, and then the row in which each is due.
        """
        buffer = (*state.buffer, block.rows)
        due = block.rows.times[rows[1:]]
        starts, stops = self._times_of_rows(results)
        starts = np.where(starts > state.forgotten, starts, stops)
        sampled_rows = self.sampled_rows(buffer, starts, stops)
        observed = self._observed(state, results, sampled_rows)

        observations = [each for each in observed if isinstance(each, Observation)]
        adding = state.journal.adding(self.learner, observations, state.events)
        journals = [state.journal]
        for each in observed:
            journals.append(next(adding) if isinstance(each, Observation) else journals[-1])

        # A result that is due in the row it was sampled in needs that row's estimate without it first.
        row_stops = np.maximum(rows[1:], block.rows.times.searchsorted(stops))
        without_it = block.correct([journal.screening for journal in journals[:-1]], rows[:-1], row_stops)
        estimates = self.learner.scale.invert(sampled_rows.mean_estimates(buffer, due, without_it))

        for place, each in enumerate(observed):
            now = due.item(place)
            if not isinstance(each, Observation):
                ledger.refuse(now, results.sampled.item(place), results.values.item(place), each)
                continue
            estimate = estimates.item(place) if sampled_rows.counts[place] else each.estimate
            if journals[place].is_too_old(each.sampled):
                ledger.refuse(
                    now, each.sampled, each.value, "it came behind too many later results", estimate
                )
            else:
                ledger.enter(now, replace(each, estimate=estimate), journals[place + 1])
        return replace(journals[-1], observations=ledger.held_by(journals[-1]))

    def _observed(
        self, state: CorrectionState, results: LabResults, sampled_rows: SampledRows
    ) -> list[Observation | str]:
        """Each result with the features of its rows but no estimate yet, or else why it has none."""
        features = sampled_rows.features(self.extractor)
        withdrawn = {(old.sampled, old.span): old for old in reversed(state.withdrawn)}
        has_enough_data = 2 * sampled_rows.counts_with_data * self.period >= results.spans
        columns = results.sampled, results.available - results.sampled, results.values, results.spans
        observed: list[Observation | str] = []
        for place, (sampled, delay, value, span) in enumerate(
            zip(*map(np.ndarray.tolist, columns), strict=True)
        ):
            confirmed = sampled in state.confirmed
            if place in features and has_enough_data[place]:
                observed.append(Observation(sampled, delay, value, np.nan, features[place], confirmed, span))
            elif place in features:
                observed.append("most of its span has no data")
            elif replaced := withdrawn.get((sampled, span)):
                observed.append(replace(replaced, delay=delay, value=value, confirmed=confirmed))
            else:
                observed.append("there is no estimate from its sampling time to compare it with")
        return observed

    def _times_of_rows(self, results: LabResults) -> tuple[Ints, Ints]:
        """Each result was sampled from the rows at or after its first time, and before its second."""
        starts = results.sampled - result_lag(self.period)
        is_grab = results.spans == 0
        before = np.where(is_grab, self.lab_window // 2, np.maximum(results.spans - self.period, 0))
        return starts - before, starts + self.period + is_grab * (self.lab_window // 2)

    def _remembering(
        self, state: CorrectionState, block: CorrectedBlock, waiting: LabResults
    ) -> CorrectionState:
        """The state with the new rows, and without those that no result can still be compared with."""
        window = self.extractor.spans.window
        new = block.rows
        fewest, most = _BUFFER_ROWS
        length = self.period * min(max(_BUFFER_TIME // self.period, fewest), most)
        oldest_needed = int((waiting.sampled - waiting.spans).min(initial=new.times.item(-1) - length))
        forgotten = max(state.forgotten, oldest_needed - self.lab_window - 2 * self.period)
        return replace(
            state,
            window=block.history[-window:].copy(),
            buffer=appended(state.buffer, new, forgotten - window * self.period),
            forgotten=forgotten,
            waiting=waiting,
            confirmed=tuple(time for time in state.confirmed if time in waiting.sampled),
        )
