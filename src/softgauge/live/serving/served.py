"""One sensor in service: started, fed, swapped and stopped, its state in step with its history on disk."""

import logging
import math
import random
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.files import locked
from softgauge.core.signals import Block, Floats, Quality, find_tag, fold_tag, match_tag
from softgauge.core.times import LONG_AGO, MINUTE, NEVER, format_duration, parse_duration
from softgauge.core.words import about
from softgauge.correction.correction import Outcome
from softgauge.history.reader import (
    Conflict,
    Event,
    History,
    Lab,
    NotStored,
    Row,
    StateFolder,
    packed,
    unpacked,
)
from softgauge.history.recorder import Recorder
from softgauge.history.redating import Stretch, move_entries, move_stretch
from softgauge.history.schema import failure
from softgauge.history.timebase import Pace, TimeBase, offset_of
from softgauge.live.config import Config
from softgauge.live.serving.estimator import Estimator, Position, drift_in_service
from softgauge.live.serving.sender import SenderZone
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor, read_stored
from softgauge.sensor.weigher import weigher_for
from softgauge.tonnage import tally

_SNAPSHOT_SAMPLES = (1500, 2500)
"""Drawn at random, so that many sensors do not write their snapshots in the same scan."""
_QUIET, _BEHIND, _QUIET_PERIODS = 2 * MINUTE, 5 * MINUTE, 5
_LEAP_PERIODS = 10
_REPEATING, _REPEATING_PERIODS = MINUTE, 5

log = logging.getLogger(__name__)

Replacement = Literal["challenger", "previous", "folder"]


@dataclass(frozen=True)
class Setup:
    name: str
    sensor_folder: Path
    state: StateFolder
    config: Config
    pace: Pace


class ServedSensor:
    """Only its own methods change it. Hold `lock` for any use that spans more than one attribute."""

    def __init__(self, setup: Setup, recorder: Recorder, clock: TimeBase, estimator: Estimator) -> None:
        self.setup, self.recorder, self.clock, self.estimator = setup, recorder, clock, estimator
        self.name, self.settings, self.history = setup.name, setup.config.of(setup.name), recorder.history
        self.lock = threading.RLock()
        self._swapping = threading.Lock()
        if snapshot := self.history.snapshot(estimator.key, Position):
            self.position = estimator.caught_up(self.history, snapshot)
        else:
            self._rebuild()
        self.latest = self.history.latest_row()
        self.flags = np.zeros(len(estimator.sensor.inputs), np.uint8)
        self.outage: str | None = "no sample has come since the service started"
        """Why the latest row no longer speaks for the present."""
        self.fed_at = setup.pace.now()
        self.lead = 0
        """How far the scans are dated ahead of a computer's clock that has gone back."""
        self.refused_times: str | None = None
        """Why the sender's latest samples were refused, if it was for their times."""
        self.rewrites = 0
        """How often the past has been changed, which spoils whatever was worked out from it."""
        self.scanned = setup.config.scans(setup.name)
        self._sender, self._held = SenderZone(), self.history.fact("held")
        self.revision = 0
        """Rises in each row that a lab result, an event or a swap has made jump."""
        self.drift: list[str] = self.history.fact("drift", [])
        """What the drift alarm says, from when it is raised until it is acknowledged."""
        self._readings, self._changed_at = b"", NEVER
        """The latest sample, and when it last differed from the one before."""
        self._drift_tested = False
        self._unreadable: str | None = None
        self._jumped = False
        self._until_snapshot = 0
        self._review()

    def _rebuild(self) -> list[Outcome]:
        """The position, from the history and the samples that still wait to be written to it."""
        estimator, outcomes = self.estimator, list[Outcome]()
        position = estimator.caught_up(self.history, None, outcomes)
        if waiting := self.recorder.samples:
            values = unpacked(list(waiting.values()), len(estimator.tags))
            position = estimator.step(position, Block(np.array(list(waiting), np.int64), values))[0]
        self.position, self._until_snapshot = position, 0
        self.recorder.add_observations(estimator.id, position.state.correction.journal.observations)
        return outcomes

    def rewrite(
        self, event: Event | None, change: Callable[[History], None] = lambda _: None, **facts: Any
    ) -> None:
        """Changes the past on disk, or raises `NotStored`, and then goes on as if it had always been so."""
        self.recorder.commit(durable=True, rewrite=change, event=event, **facts)
        compared = tuple(outcome for outcome in self._rebuild() if outcome.estimate is not None)
        self.recorder.add_outcomes(self.estimator.id, compared)
        self.latest = self.history.latest_row()
        self.rewrites += 1
        self._jumped, self._drift_tested = True, False
        self.save(durable=True)

    def redate(self, stretch: Stretch) -> None:
        """Moves the end of the history back, with its results and tonnes."""
        now, text = self.setup.pace.now(), self.clock.text
        note = (
            f"A clock was wrong. The samples dated {text(stretch.first)} to {text(stretch.last)} were moved "
            f"back by {about(stretch.shift)}, with their results and tonnes."
        )
        end = max(stretch.last - stretch.shift, stretch.before)
        event = self.event("redating", end, note, who="the service")._replace(after=end)
        self.rewrite(event, lambda history: move_stretch(history, stretch, now))
        self._sender, self._readings = SenderZone(), b""
        log.warning(note, extra={"sensor": self.name})

    def settle_clock(self, clock: TimeBase, offset: int) -> None:
        """Takes up the first sample's way of writing times, which is `offset` ahead of UTC if it has one.

        Earlier entries that were written the other way keep the time of day that was typed.
        """
        if self.clock.utc not in (None, clock.utc):
            shift = offset if clock.utc else -self.history.fact("entry_offset", 0)
            self.rewrite(None, lambda history: move_entries(history, shift), utc=clock.utc)
        self.clock = clock
        self.recorder.add_facts(utc=clock.utc)

    @property
    def storage_problem(self) -> str | None:
        return self.recorder.problem or self._unreadable

    @property
    def clock_problem(self) -> str | None:
        if self.lead > MINUTE:
            return (
                f"This computer's clock is {about(self.lead)} behind the history. Estimates go on, dated on "
                "from its last sample. Check the clock."
            )
        return self.refused_times

    @property
    def repeating(self) -> int:
        """For how long all tags have repeated exactly, as a stopped controller's do, if that is unusual."""
        sensor = self.estimator.sensor
        if len(sensor.tags) < 2 or sensor.origin.on_change or self.present.estimate is None:
            return 0
        still = self.position.last_sample - self._changed_at
        return still if still >= max(_REPEATING, _REPEATING_PERIODS * sensor.period) else 0

    @property
    def now(self) -> int:
        """On the history's clock."""
        now = self.setup.pace.now() + self.lead
        return now if self.clock.utc else self._sender.local(now)

    @property
    def quiet(self) -> int:
        """After this long without a posted sample, the sender counts as dead."""
        return max(_QUIET, _QUIET_PERIODS * self.estimator.sensor.period)

    @property
    def behind(self) -> int:
        """How old the samples are that are being posted, in a backlog or a replay. Otherwise zero."""
        age = 0 if self.scanned or self.outage else self.now - self.position.last_sample
        return age if age > max(_BEHIND, self.quiet) else 0

    @property
    def present(self) -> Row:
        """The latest row, as far as it speaks for the present."""
        latest, outage = self.latest, self.outage
        if latest and not outage:
            if not (behind := self.behind):
                return latest
            reasons = [f"the newest sample is {about(behind)} old", *{latest.reason} - {"ok"}]
            quality = Quality.UNCERTAIN.value if latest.quality == Quality.GOOD else latest.quality
            return latest._replace(quality=quality, reason="; ".join(reasons))
        time, reason = latest.time if latest else LONG_AGO, outage or "the first row is not complete yet"
        return Row(time, None, None, None, Quality.BAD.value, reason, None, None)

    def report_outage(self, reason: str | None) -> None:
        self.outage = reason

    def feed_posted(self, block: Block) -> list[Row]:
        if not len(block := self._without_leap(block)):
            self.save(durable=True)
            return []
        rows = self.feed(block, durable=True)
        self._sender.hear(self.position.last_sample, self.fed_at, self.quiet)
        self.outage = None
        return rows

    def _without_leap(self, block: Block) -> Block:
        """A last sample that leaps ahead waits for a later one, since a wrong date makes the rest late."""
        if held := self._held:
            self._hold(None)
            time, values = held[0], unpacked([bytes.fromhex(held[1])], block.values.shape[1])
            if time > block.times[-1]:
                facts = {"sensor": self.name, "at": self.clock.text(time)}
                log.warning("A sample was dated far ahead of those around it, and is dropped.", extra=facts)
            elif time not in block.times:
                at = block.times.searchsorted(time)
                block = Block(np.insert(block.times, at, time), np.insert(block.values, at, values, axis=0))
        before, last = [self.position.last_sample, *block.times[-2:].tolist()][-2:]
        usual = max(parse_duration(self.setup.config.max_ahead), _LEAP_PERIODS * self.estimator.sensor.period)
        vouched = (
            abs(last - self.now) <= _BEHIND or last - before <= usual + self.setup.pace.now() - self.fed_at
        )
        if vouched or before == LONG_AGO:
            return block
        self._hold([last, packed(block.values[-1:])[0].hex()])
        return block[:-1]

    def _hold(self, sample: list[Any] | None) -> None:
        self._held = sample
        self.recorder.add_facts(held=sample)

    def remember(self, **facts: Any) -> None:
        """Stored with the next sample."""
        with self.lock:
            self.recorder.add_facts(**facts)

    def feed(self, block: Block, *, durable: bool) -> list[Row]:
        """Estimates go on even if the history cannot be read or written. Unless `durable`, `save` next."""
        before, counted_until = self.position, self.latest.time if self.latest else LONG_AGO
        self.position, estimates, rates = self.estimator.step(self.position, block)
        # After a swap, the new sensor's grid may complete a row from time that the old one has covered.
        rows = [row for row in _rows(estimates, rates.dry_tph) if row.time > counted_until]
        self.recorder.add(block, rows)
        for time, readings in zip(block.times.tolist(), packed(block.values), strict=True):
            if readings != self._readings:
                self._readings, self._changed_at = readings, time
        if estimates.outcomes:
            self.recorder.add_outcomes(self.estimator.id, estimates.outcomes)
        if weigher := self.estimator.weigher:
            slots = tally(estimates.times, weigher.grid.period, rates, counted_until)
            self.recorder.add_tonnes(slots, weigher.tonnage.basis)
        self._until_snapshot -= len(block)
        self.fed_at = self.setup.pace.now()
        if durable:
            self.save(durable=True)
        if rows:
            self.latest, self.flags = rows[-1], estimates.flags[-1].copy()
            reset = self.position.state.correction.resets != before.state.correction.resets
            if self._jumped or reset or estimates.outcomes:
                self.revision += 1
                self._jumped = self._drift_tested = False
            try:
                self._review()
            except sqlite3.Error as error:
                self._note_reading(error)
            else:
                self._note_reading(None)
        return rows

    def _note_reading(self, error: sqlite3.Error | None) -> None:
        problem = failure(error, "read") if error else None
        if problem and not self._unreadable:
            log.error(problem, extra={"sensor": self.name})
        elif self._unreadable and not problem:
            log.info("The history is being read again.", extra={"sensor": self.name})
        self._unreadable = problem

    def save(self, *, durable: bool, snapshot: bool = False) -> None:
        with suppress(NotStored):
            if snapshot or self._until_snapshot <= 0 or self.recorder.dropped:
                # Retention is of recorded time, so that no time stamp, however wrong, can expire the rest.
                span = parse_duration(self.setup.config.retention)
                keep = self.position.last_sample - span, span // self.estimator.sensor.period + 1
                self.recorder.commit(durable=durable, snapshot=(self.estimator.key, self.position), keep=keep)
                self._until_snapshot = random.randint(*_SNAPSHOT_SAMPLES)
            else:
                self.recorder.commit(durable=durable)
            if self.recorder.short_reserve:
                self.recorder.fill_reserve()

    def stop(self) -> None:
        """Raises `NotStored` if rows are lost. The snapshot is only a cache, and may be left out."""
        with self.lock:
            self.save(durable=True, snapshot=True)
            if self.recorder.problem and (times := list(self.recorder.samples)):
                self.recorder.release_reserve()
                try:
                    self.recorder.commit(durable=True)
                except NotStored as error:
                    raise NotStored(
                        f"{self.name}: the samples from {self.clock.text(times[0])} to "
                        f"{self.clock.text(times[-1])} are lost, with their estimates and tonnes. {error}"
                    ) from None
                self.save(durable=True, snapshot=True)

    def event(self, kind: Any, time: int, note: str, **fields: Any) -> Event:
        """The next event, not yet recorded."""
        id, after = self.position.last_event + 1, self.position.last_sample
        return Event(id, kind, time, after, self.setup.pace.now(), note, **fields)

    def record(self, event: Event, clock: TimeBase, lab: Lab | None = None, **facts: Any) -> None:
        """On disk first: if that fails, `NotStored` is raised and nothing has changed."""
        position = self.estimator.apply(self.position, event)
        snapshot = (self.estimator.key, position) if self.recorder.dropped else None
        self.recorder.commit(durable=True, event=event, lab=lab, snapshot=snapshot, utc=clock.utc, **facts)
        self.position, self.clock, self._jumped = position, clock, True
        shown = {"sensor": self.name, "at": clock.text(event.time), "value": event.value, "note": event.note}
        log.info(f"Recorded: {event.kind}.", extra=shown | {"who": event.who})

    def candidate(self, to: Replacement) -> StoredSensor:
        setup = self.setup
        if to == "folder":
            return read_stored(setup.sensor_folder)
        if to == "challenger":
            if not setup.state.challenger_id:
                raise Conflict(f"{setup.name} has no challenger. Run `softgauge retrain` first.")
            return read_stored(setup.state.challenger)
        with self.lock:
            if (previous := self.history.fact("previous")) is None:
                raise Conflict(f"{setup.name} has had no other sensor, so there is none to go back to.")
        return setup.state.read_copy(previous)

    def swap(self, to: Replacement, wanted: str | None = None, reason: str = "", who: str = "") -> None:
        """The new sensor first replays the recent history, while the old one goes on estimating.

        Asking again changes nothing. So a sensor that was rolled back returns only if `wanted` is its id.
        """
        with self._swapping:
            self._swap(to, wanted, reason, who)

    def _swap(self, to: Replacement, wanted: str | None, reason: str, who: str) -> None:
        with self.lock:
            setup, old = self.setup, self.estimator
            if wanted == old.id or (to == "previous" and not wanted and self.history.fact("rolled_back")):
                return
            stored, rewrites = self.candidate(to), self.rewrites
        sensor, id = stored.unpack(Sensor), stored.id
        if wanted not in (None, id):
            raise Conflict(f"The {to} sensor is now {id}, not {wanted}. Compare them again before you swap.")
        if id == old.id:
            raise Conflict(f"That sensor ({id}) is already in service.")
        _check_same_quantity(setup, old.sensor, sensor)
        check_fit(setup, sensor)
        setup.state.keep_copy(stored)
        estimator = _estimator(setup, self.clock, id, sensor, old.tags)
        with setup.state.reading() as history:
            position = estimator.caught_up(history, None)
        with self.lock:
            self.recorder.commit(durable=True)
            position = estimator.caught_up(self.history, position if self.rewrites == rewrites else None)
            last, note = self.position.last_sample, f"Sensor {id} ({to}) replaced {old.id}. {reason}".strip()
            event = self.event("swap", self.now if last == LONG_AGO else last, note, who=who)
            position = replace(position, last_event=event.id)
            facts: dict[str, Any] = {"active": id, "previous": old.id, "tags": estimator.tags}
            facts["rolled_back"] = to == "previous" and not self.history.fact("rolled_back")
            facts |= {"folder": id} if to == "folder" else {}
            self.recorder.add_observations(id, position.state.correction.journal.observations)
            self.recorder.commit(durable=True, event=event, snapshot=(estimator.key, position), **facts)
            self.estimator, self.position, self._jumped = estimator, position, True
            self.flags = np.zeros(len(sensor.inputs), np.uint8)
        log.info(note, extra={"sensor": self.name, "who": who})

    def acknowledge(self, note: str, who: str) -> Event:
        """Takes the drift alarm down, and starts its test afresh. Asking again changes nothing."""
        with self.lock:
            if self.drift:
                note = f"Drift alarm acknowledged: {'; '.join(self.drift)}. {note}".strip()
                event = self.event("acknowledgement", self.position.last_sample, note, who=who)
                self.record(event, self.clock, drift=[])
                self.drift = []
            if latest := self.history.last_acknowledgement():
                return latest
        raise Conflict(f"{self.name} has no drift alarm to acknowledge.")

    def _review(self) -> None:
        """Raises the drift alarm if the results now call for it."""
        if self._drift_tested or self.drift:
            return
        if self.recorder.samples:
            self.save(durable=False)
        if drift := drift_in_service(self.estimator.sensor, self.history, self.position):
            side = "above" if drift.bias > 0 else "below"
            finding = (
                f"since {self.clock.text(drift.since)}, lab results have been about {abs(drift.bias):.2g} "
                f"{side} the uncorrected estimate"
            )
            log.warning(f"Drift alarm: {finding}.", extra={"sensor": self.name})
            self.drift = [finding]
            self.recorder.add_facts(drift=self.drift)
            self.save(durable=True)
        self._drift_tested = True


def _rows(estimates: Estimates, dry_tph: Floats) -> list[Row]:
    numbers = np.array([estimates.estimate, estimates.lower, estimates.upper, estimates.uncorrected, dry_tph])
    known = ([value if math.isfinite(value) else None for value in row] for row in numbers.T.tolist())
    rows = zip(
        estimates.times.tolist(), known, estimates.quality.tolist(), estimates.reason.tolist(), strict=True
    )
    return [Row._make([time, *own[:3], quality, reason, *own[3:]]) for time, own, quality, reason in rows]


@contextmanager
def in_service(setup: Setup) -> Iterator[ServedSensor]:
    """A swap outlasts a restart, unless the sensor's folder has been fitted again since."""
    stored = read_stored(setup.sensor_folder)
    sensor = stored.unpack(Sensor)
    with (
        locked(setup.state.path, "service", "state"),
        closing((recorder := Recorder(setup.state.path, setup.name)).database),
    ):
        served = _resumed(setup, recorder, stored, sensor)
        del stored, sensor  # This frame lasts as long as the service.
        try:
            yield served
        finally:
            served.stop()


def _resumed(setup: Setup, recorder: Recorder, stored: StoredSensor, sensor: Sensor) -> ServedSensor:
    history, id = recorder.history, stored.id
    clock, active = plant_clock(setup, sensor, history), history.fact("active", id)
    if active != id:
        stored = setup.state.read_copy(active)
        sensor = stored.unpack(Sensor)
    refitted = id not in (history.fact("folder"), active)
    estimator = _estimator(setup, clock, stored.id, sensor, history.fact("tags", ()))
    if not refitted:
        check_fit(setup, estimator.sensor)
    setup.state.keep_copy(stored)
    if clock.utc and history.fact("utc") is False:  # Only entries came before the zone was given.
        latest = max((event.time for event in history.events_since(LONG_AGO)), default=0)
        offset = offset_of(clock.text(latest))
        recorder.commit(durable=True, rewrite=lambda own: move_entries(own, offset), utc=True)
    recorder.add_facts(active=active, tags=estimator.tags, utc=clock.utc, zone=clock.zone)
    recorder.add_facts(folder=history.fact("folder") if refitted else id)
    settings = setup.config.of(setup.name)
    shifts = [each.isoformat() for each in settings.tonnage.shifts] if settings.tonnage else None
    recorder.add_facts(unit=settings.unit, shifts=shifts)
    served = ServedSensor(setup, recorder, clock, estimator)
    served.save(durable=True)
    if refitted:
        served.swap("folder", reason="The folder was fitted again.", who="the service")
    return served


def plant_clock(setup: Setup, sensor: Sensor, history: History | None) -> TimeBase:
    zone = setup.config.timezone or sensor.origin.reading.timezone
    if zone is None and setup.config.scans(setup.name):
        raise UserError(
            f"{setup.name}: the plant's time zone is needed for shifts and lab times. Put it first in the "
            'configuration, such as timezone = "Australia/Perth".'
        )
    utc = history.fact("utc") if history else None
    if history and zone and utc is False and history.sample_time() > LONG_AGO:
        raise UserError(
            f"The history in {setup.state.path} has times without a zone, which cannot be mixed with times "
            f"in {zone}. Give another `state=`, or leave the timezone out."
        )
    return TimeBase(zone, True if zone else utc)


def check_fit(setup: Setup, sensor: Sensor) -> None:
    """Whether the configuration can feed this sensor."""
    config, tonnage = setup.config, setup.config.of(setup.name).tonnage
    if config.link is None or not config.scans(setup.name):
        return
    for tag in [*sensor.tags, *([tonnage.flow] if tonnage else ())]:
        if match_tag(tag, config.link.tags) is None:
            hint = nearest_names(tag, config.link.tags) if config.link.tags else ""
            table = f"{config.link_name}.tags"
            raise UserError(f"{setup.name} reads {tag!r}, which has no address. Add it to [{table}]. {hint}")
    if config.scan and parse_duration(config.scan) > sensor.period:
        raise UserError(
            f"{setup.name} needs a sample every {format_duration(sensor.period)}, but scan is {config.scan}. "
            "Give a shorter scan."
        )


def _check_same_quantity(setup: Setup, old: Sensor, new: Sensor) -> None:
    pairs = [(old.target, new.target), *([(old.unit, new.unit)] if old.unit and new.unit else ())]
    for was, now in pairs:
        if fold_tag(was) != fold_tag(now):
            raise Conflict(
                f"The history in {setup.state.path} is of {was!r}, but the new sensor gives {now!r}. "
                "Serve it under another name, or with another `state=`."
            )


def _estimator(setup: Setup, clock: TimeBase, id: str, sensor: Sensor, recorded: Sequence[str]) -> Estimator:
    settings = setup.config.of(setup.name)
    sensor, tonnage = clock.adopt(sensor).limited_to(settings.max_correction), settings.tonnage
    tags, needed = list(recorded), [*sensor.tags, *([tonnage.flow] if tonnage else ())]
    for tag in needed:
        if match_tag(tag, tags) is None:
            tags.append(tag)
    columns = [tags.index(find_tag(tag, tags)) for tag in needed]
    weigher = weigher_for(sensor, tonnage) if tonnage else None
    return Estimator(id, sensor, weigher, tuple(tags), columns)
