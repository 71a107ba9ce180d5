"""One sensor in service, with its state kept in step with its history on disk."""

import logging
import random
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from typing import Any

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.samples import Block
from softgauge.core.times import LONG_AGO, MINUTE, NEVER
from softgauge.core.words import about
from softgauge.correction.outcomes import Outcome
from softgauge.history.reading import History
from softgauge.history.recorder import Recorder
from softgauge.history.redating import Misdated
from softgauge.history.schema import EstimateRow, Event, EventKind, LabRecord, NotStored, to_blobs
from softgauge.history.scoring import drift_of
from softgauge.history.timebase import SenderZone, TimeBase
from softgauge.limits import limits_in
from softgauge.live.config import Setup
from softgauge.live.estimator import Estimator, EstimatorState
from softgauge.live.stream import Stream, Totalled
from softgauge.plant.calculator import dry_tonnage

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


class ServedSensor(Stream):
    """A sensor in service.

    Its `state` changes in three ways, and each stores its cause in the history: `feed` takes samples,
    `record` takes an event, and `rewrite` changes the past.
    """

    def __init__(self, setup: Setup, recorder: Recorder, clock: TimeBase, estimator: Estimator) -> None:
        super().__init__(setup, recorder)
        self.clock = clock
        self.swap_lock = threading.Lock()
        """Held through a whole swap, most of which runs without `lock`."""

        self.fed_at = self.pace.now()
        """When the last samples came, in UTC."""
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
        self._last_readings = b""
        self._readings_changed_at = NEVER

        # The scan or the sender of samples sets these, and the page shows them.
        self.clock_problem: str | None = None
        self.lab_tag_problem: str | None = None
        self.version_problem: str | None = None
        """Why the folder's current version is not the one in service."""
        self.input_faults: dict[str, str | None] = {}
        """By input, why the link cannot read it."""

        snapshot = self.history.snapshot(estimator.snapshot_key, EstimatorState)
        state, _ = self._replay(estimator, snapshot)
        self.put_in(estimator, state)
        is_saved = snapshot is not None and snapshot.last_sample == state.last_sample
        self._until_snapshot = random.randint(*_SNAPSHOT_SAMPLES) if is_saved else 0
        self._test_drift()

    def put_in(self, estimator: Estimator, state: EstimatorState) -> None:
        """Go on with this estimator and state, which the history must already account for."""
        self.estimator = estimator
        self.sensor = estimator.sensor
        self.limits = limits_in(self.sensor.settings, self.settings)
        self.period = self.sensor.period
        self.unit = self.settings.unit or self.sensor.unit
        tonnage = self.settings.tonnage
        self.totalled = Totalled(dry_tonnage(tonnage), tonnage.basis) if tonnage else None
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
        if waiting := self.recorder.waiting_samples(len(estimator.tags)):
            state, _, _ = estimator.step(state, waiting)
        if not snapshot:
            self.recorder.add_observations(estimator.id, state.sensor.correction.journal.observations)
        return state, outcomes

    # The present

    @property
    def last_sample(self) -> int:
        """The time of the last sample, or `LONG_AGO`."""
        return self.state.last_sample

    @property
    def next_row(self) -> int:
        """The time of the first row that is not complete yet. Its earlier rows are all with the recorder."""
        with self.lock:
            return int(self.sensor.cleaner.grid.row_time(np.array(self.last_sample + 1)))

    @property
    def now(self) -> int:
        now = self.pace.now() + self.lead
        return now if self.clock.utc else self.sender_zone.local_time(now)

    @property
    def max_silence(self) -> int:
        """After this long without a posted sample, the sender counts as dead."""
        return max(2 * MINUTE, _LONG_PERIODS * self.sensor.period)

    @property
    def behind(self) -> int:
        age = 0 if self.setup.link or self.outage else self.now - self.last_sample
        return age if age > max(NEAR_PRESENT, self.max_silence) else 0

    @property
    def repeating(self) -> int:
        """For how long all tags have repeated exactly, as a stopped controller's do. Zero unless unusual."""
        sensor = self.sensor
        if len(sensor.tags) < 2 or sensor.origin.on_change or self.present.estimate is None:
            return 0
        unchanged = self.last_sample - self._readings_changed_at
        return unchanged if unchanged >= max(MINUTE, _LONG_PERIODS * sensor.period) else 0

    def could_be_now(self, time: int) -> bool:
        """No true clock is behind the sensor's training data. One with a flat battery usually is."""
        trained = self.sensor.learner.trained
        return not trained or time >= trained[1]

    # Samples

    def feed(self, block: Block, *, durable: bool) -> list[EstimateRow]:
        """Estimate the rows that these samples complete, and store both if the history allows."""
        resets_before = self.state.sensor.correction.resets
        # After a swap, the new sensor's grid may complete a row from time that the old one has covered.
        counted_until = self.latest.time if self.latest else LONG_AGO
        self.state, estimates, dry_tph = self.estimator.step(self.state, block)
        more = {"uncorrected": estimates.uncorrected, "present": estimates.present}
        if dry_tph:
            more["dry_tph"] = dry_tph.estimate
        rows = self._add_rows(estimates, dry_tph, counted_until, **more)
        self.recorder.add_samples(block)
        self.recorder.add_outcomes(self.estimator.id, estimates.outcomes)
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

    def save(self, *, durable: bool = True, expire: bool = False) -> None:
        """Commit what waits, if the disk takes it. Now and then, add a snapshot and `expire` old rows."""
        with suppress(NotStored):
            if self._until_snapshot <= 0 or self.recorder.dropped:
                snapshot = self.estimator.snapshot_key, self.state
                self.recorder.commit(durable=durable, snapshot=snapshot, keep=self._to_keep(self.last_sample))
                self._until_snapshot = random.randint(*_SNAPSHOT_SAMPLES)
            else:
                self.recorder.commit(
                    durable=durable, keep=self._to_keep(self.last_sample) if expire else None
                )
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
        redatings = [*self.history.fact("redatings", []), astuple(misdated)]
        self.rewrite(event, lambda history: misdated.move(history, event.recorded), redatings=redatings)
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
