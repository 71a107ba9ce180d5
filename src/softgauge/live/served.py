"""One sensor in service, with its state kept in step with its history on disk."""

import logging
import math
import random
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.samples import Block
from softgauge.core.times import LONG_AGO, MINUTE, NEVER, parse_duration
from softgauge.core.words import about
from softgauge.correction.correction import Outcome
from softgauge.history.reading import History
from softgauge.history.recorder import Recorder
from softgauge.history.redating import Misdated
from softgauge.history.schema import EstimateRow, Event, EventKind, LabRecord, NotStored, from_blobs, to_blobs
from softgauge.history.scoring import drift_of
from softgauge.history.timebase import SenderZone, TimeBase
from softgauge.limits import limits_in
from softgauge.live.config import Setup
from softgauge.live.estimator import Estimator, EstimatorState
from softgauge.live.watch import Watch
from softgauge.sensor.estimates import Estimates
from softgauge.tonnage import tally

NEAR_PRESENT = 5 * MINUTE
"""A sample's time within this of the clock counts as the present, since unsynchronised clocks differ."""
_SNAPSHOT_SAMPLES = (1500, 2500)
"""Samples between snapshots. Drawn at random, so that many sensors do not write theirs in the same scan."""
_LONG_PERIODS = 5
"""A silence, or a run of equal samples, is not remarked on until it has lasted so many periods."""

log = logging.getLogger(__name__)


class Unknown(UserError):
    """There is no such sensor, lab result or event."""


class Conflict(UserError):
    """The request is well formed, but contradicts what is already recorded."""


class ServedSensor:
    """A sensor in service. Hold `lock` to change it, or to read more than one attribute.

    Its `state` changes in three ways, and each stores its cause in the history: `feed` takes samples,
    `record` takes an event, and `rewrite` changes the past.
    """

    def __init__(self, setup: Setup, recorder: Recorder, clock: TimeBase, estimator: Estimator) -> None:
        self.setup = setup
        self.name = setup.name
        self.settings = setup.settings
        self.pace = setup.pace
        self.clock = clock
        self.recorder = recorder
        self.history = recorder.history
        self.log = recorder.log
        self.lock = threading.RLock()
        self.swap_lock = threading.Lock()
        """Held through a whole swap, most of which runs without `lock`."""

        self.latest = self.history.latest_row()
        self.fed_at = self.pace.now()
        """When the last samples came, in UTC."""
        self.jumps = 0
        """The number of rows in which a lab result, an event or a swap has made the estimate jump."""
        self.rewrites = 0
        """How often the past has been changed, which spoils a replay that is under way."""
        self.lead = 0
        """How far the scans are dated ahead of a computer's clock that has gone back."""
        self.scanned_row = LONG_AGO
        """The time of the latest scan's row. It is after `last_sample` while scans wait for a gap."""
        self.sender_zone = SenderZone()
        self.drift: list[str] = self.history.fact("drift", [])
        """What the drift alarm says, from when it is raised until it is acknowledged."""
        self._drift_tested = False
        self.watch = Watch(recorder)
        self._last_readings = b""
        self._readings_changed_at = NEVER

        # The scan or the sender of samples sets these, and the page shows them.
        self.outage: str | None = "no sample has come since the service started"
        """Why the latest row no longer speaks for the present."""
        self.clock_problem: str | None = None
        self.lab_tag_problem: str | None = None
        self.version_problem: str | None = None
        """Why the folder's current version is not the one in service."""
        self.input_faults: dict[str, str | None] = {}
        """By input, why the link cannot read it."""
        self.output_faults: list[str] = []

        snapshot = self.history.snapshot(estimator.snapshot_key, EstimatorState)
        state, _ = self._replay(estimator, snapshot)
        self.put_in(estimator, state)
        self._until_snapshot = 0
        self._test_drift()

    def put_in(self, estimator: Estimator, state: EstimatorState) -> None:
        """Go on with this estimator and state, which the history must already account for."""
        self.estimator = estimator
        self.sensor = estimator.sensor
        self.limits = limits_in(self.sensor.settings, self.settings)
        self.state = state
        self.flags = np.zeros(len(self.sensor.inputs), np.uint8)
        """The cleaner's `Flag`s of each input in the latest row."""
        self._jump_due = True
        """Whether the next row will jump, because of a change since the last."""

    def _replay(
        self, estimator: Estimator, snapshot: EstimatorState | None
    ) -> tuple[EstimatorState, list[Outcome]]:
        """As `Estimator.replay`, and then through the samples that still wait to be stored."""
        state, outcomes = estimator.replay(self.history, snapshot)
        waiting = self.recorder.samples
        if waiting:
            block = Block(
                np.array(list(waiting), np.int64), from_blobs(waiting.values(), len(estimator.tags))
            )
            state, _, _ = estimator.step(state, block)
        if not snapshot:
            self.recorder.add_observations(estimator.id, state.sensor.correction.journal.observations)
        return state, outcomes

    # The present

    @property
    def last_sample(self) -> int:
        """The time of the last sample, or `LONG_AGO`."""
        return self.state.last_sample

    @property
    def now(self) -> int:
        """The present on the history's time base."""
        now = self.pace.now() + self.lead
        return now if self.clock.utc else self.sender_zone.local_time(now)

    @property
    def max_silence(self) -> int:
        """After this long without a posted sample, the sender counts as dead."""
        return max(2 * MINUTE, _LONG_PERIODS * self.sensor.period)

    @property
    def behind(self) -> int:
        """How old the samples are that are being posted, in a backlog or a replay. Otherwise zero."""
        age = 0 if self.setup.link or self.outage else self.now - self.last_sample
        return age if age > max(NEAR_PRESENT, self.max_silence) else 0

    @property
    def present(self) -> EstimateRow:
        """The latest row as it is shown and published: bad in an outage, at best uncertain in a backlog."""
        latest = self.latest
        outage = self.outage
        if outage or not latest:
            reason = outage or "the first row is not complete yet"
            return EstimateRow(
                latest.time if latest else LONG_AGO, None, None, None, "bad", reason, None, None
            )
        behind = self.behind
        if not behind:
            return latest
        reason = f"the newest sample is {about(behind)} old"
        return latest._replace(
            quality="bad" if latest.quality == "bad" else "uncertain",
            reason=reason if latest.reason == "ok" else f"{reason}; {latest.reason}",
        )

    @property
    def repeating(self) -> int:
        """For how long all tags have repeated exactly, as a stopped controller's do. Zero unless unusual."""
        sensor = self.sensor
        if len(sensor.tags) < 2 or sensor.origin.on_change or self.present.estimate is None:
            return 0
        unchanged = self.last_sample - self._readings_changed_at
        return unchanged if unchanged >= max(MINUTE, _LONG_PERIODS * sensor.period) else 0

    @property
    def storage_problem(self) -> str | None:
        """Why the history cannot be written, or else why it cannot be read."""
        return next(filter(None, self.recorder.problems.values()), None)

    def could_be_now(self, time: int) -> bool:
        """No true clock is behind the sensor's training data. One with a flat battery usually is."""
        trained = self.sensor.learner.trained
        return not trained or time >= trained[1]

    # Samples

    def feed(self, block: Block, *, durable: bool) -> list[EstimateRow]:
        """Estimate the rows that these samples complete, and store both if the history allows."""
        resets_before = self.state.sensor.correction.resets
        counted_until = self.latest.time if self.latest else LONG_AGO
        self.state, estimates, rates = self.estimator.step(self.state, block)
        # After a swap, the new sensor's grid may complete a row from time that the old one has covered.
        rows = [row for row in _rows(estimates, rates.per_hour) if row.time > counted_until]
        rows = self.watch.judge(rows, self.limits)

        self.recorder.add_samples(block, rows)
        self.recorder.add_outcomes(self.estimator.id, estimates.outcomes)
        if self.settings.tonnage:
            slots = tally(estimates.times, self.sensor.period, rates, counted_until)
            self.recorder.add_tonnes(slots, self.settings.tonnage.basis)
        self._until_snapshot -= len(block)
        self.fed_at = self.pace.now()
        self.save(durable=durable)

        for time, readings in zip(block.times.tolist(), to_blobs(block.values), strict=True):
            if readings != self._last_readings:
                self._last_readings = readings
                self._readings_changed_at = time
        if rows:
            self.latest = rows[-1]
            self.flags = estimates.flags[-1].copy()
            if self._jump_due or estimates.outcomes or self.state.sensor.correction.resets != resets_before:
                self.jumps += 1
                self._jump_due = self._drift_tested = False
            self._test_drift()
        return rows

    def save(self, *, durable: bool = True) -> None:
        """Commit what waits, if the disk takes it. Now and then, add a snapshot and expire old rows."""
        with suppress(NotStored):
            if self._until_snapshot <= 0 or self.recorder.dropped:
                # Retention is of recorded time, so that no time stamp, however wrong, can expire the rest.
                retention = parse_duration(self.setup.config.retention)
                keep = self.last_sample - retention, retention // self.sensor.period + 1
                snapshot = self.estimator.snapshot_key, self.state
                self.recorder.commit(durable=durable, snapshot=snapshot, keep=keep)
                self._until_snapshot = random.randint(*_SNAPSHOT_SAMPLES)
            else:
                self.recorder.commit(durable=durable)
            if self.recorder.reserve_problem:
                self.recorder.fill_reserve()

    def stop(self) -> None:
        """Save with a snapshot, or failing that without one. Raises `NotStored` if samples are lost."""
        with self.lock:
            self._until_snapshot = 0
            self.save()
            times = list(self.recorder.samples)
            if not times:
                return
            self.recorder.release_reserve()
            try:
                self.recorder.commit()
            except NotStored as error:
                span = f"from {self.clock.text(times[0])} to {self.clock.text(times[-1])}"
                finding = f"the samples {span} are lost, with their estimates and tonnes. {error.finding}"
                raise NotStored(finding, *error.remedies, place=self.name) from None
            self.save()

    # Events

    def event(self, kind: EventKind, time: int, note: str, who: str, **fields: Any) -> Event:
        """The next event, not yet recorded."""
        id = self.state.last_event + 1
        return Event(id, kind, time, self.last_sample, self.pace.now(), note, who=who, **fields)

    def record(
        self, event: Event, lab: LabRecord | None = None, clock: TimeBase | None = None, **facts: Any
    ) -> None:
        """Store an event and apply it to the state. If that raises `NotStored`, nothing has changed.

        `lab` is the result as the event leaves it. `clock` is the time base that its time was read on.
        """
        clock = clock or self.clock
        state = self.estimator.apply(self.state, event)
        snapshot = (self.estimator.snapshot_key, state) if self.recorder.dropped else None
        self.recorder.commit(event=event, lab=lab, snapshot=snapshot, utc=clock.utc, **facts)
        self.state = state
        self.clock = clock
        self._jump_due = True
        details = {"at": clock.text(event.time), "value": event.value, "note": event.note, "who": event.who}
        log.info(f"Recorded: {event.kind}.", extra={"sensor": self.name, **details})

    def rewrite(
        self, event: Event | None, change: Callable[[History], None] = lambda _: None, **facts: Any
    ) -> None:
        """Change the past on disk, and go on as if it had always been so. Raises `NotStored`."""
        self.recorder.commit(rewrite=change, event=event, **facts)
        self.state, outcomes = self._replay(self.estimator, None)
        compared = (outcome for outcome in outcomes if outcome.estimate is not None)
        self.recorder.add_outcomes(self.estimator.id, compared)
        self.latest = self.history.latest_row()
        self.watch.reload()
        self.rewrites += 1
        self._until_snapshot = 0
        self._jump_due = True
        self._drift_tested = False
        self.save()

    def redate(self, misdated: Misdated) -> None:
        """Move the misdated end of the history back, with its results and tonnes."""
        span = f"{self.clock.text(misdated.first)} to {self.clock.text(misdated.last)}"
        note = (
            f"A clock was wrong. The samples dated {span} were moved back by {about(misdated.shift)}, "
            "with their results and tonnes."
        )
        end = max(misdated.last - misdated.shift, misdated.before)
        event = self.event("redating", end, note, "the service")._replace(after=end)
        self.rewrite(event, lambda history: misdated.move(history, event.recorded))
        self.sender_zone = SenderZone()
        self._last_readings = b""
        self.log.warning(note)

    # The drift alarm

    def acknowledge_drift(self, note: str, who: str) -> Event:
        """Take the drift alarm down, and start its test afresh. Asking again changes nothing."""
        with self.lock:
            if self.drift:
                note = f"Drift alarm acknowledged: {'; '.join(self.drift)}. {note}".strip()
                self.record(self.event("acknowledgement", self.last_sample, note, who), drift=[])
                self.drift = []
            acknowledgements = self.history.changes("acknowledgement")
        if not acknowledgements:
            raise Conflict(f"{self.name} has no drift alarm to acknowledge.")
        return acknowledgements[-1]

    def _test_drift(self) -> None:
        """Raise the drift alarm if the results call for it. The test runs again only after a jump."""
        if self._drift_tested or self.drift:
            return
        try:
            drift = drift_of(self.sensor, self.history, self.last_sample)
        except sqlite3.Error as error:
            self.recorder.report("read", error)
            return
        self.recorder.report("read", None)
        self._drift_tested = True
        if drift:
            side = "above" if drift.bias > 0 else "below"
            finding = (
                f"since {self.clock.text(drift.since)}, lab results have been about {abs(drift.bias):.2g} "
                f"{side} the uncorrected estimate"
            )
            self.log.warning(f"Drift alarm: {finding}.")
            self.drift = [finding]
            self.recorder.add_facts(drift=self.drift)
            with suppress(NotStored):
                self.record(self.event("alarm", self.last_sample, f"Drift alarm: {finding}.", "the service"))


def _rows(estimates: Estimates, dry_tph: Floats) -> list[EstimateRow]:
    """The estimates as the history's records, with None for NaN."""

    def known(column: Floats) -> list[float | None]:
        return [value if math.isfinite(value) else None for value in column.tolist()]

    rows = zip(
        estimates.times.tolist(),
        known(estimates.estimate),
        known(estimates.lower),
        known(estimates.upper),
        estimates.quality,
        estimates.reason,
        known(estimates.uncorrected),
        known(dry_tph),
        known(estimates.lower_90),
        known(estimates.upper_90),
        known(estimates.present),
        strict=True,
    )
    return [EstimateRow(*row) for row in rows]
