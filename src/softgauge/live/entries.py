"""Lab results and maintenance events, from the page, HTTP or a tag. Asking twice changes nothing.

Each function checks a request, and has `ServedSensor.record` store it as an event. `who` names the person or
token for the audit trail.
"""

import logging
import math
import sqlite3
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from softgauge.connections import as_reading
from softgauge.core.codes import LARGEST
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.core.settings import Duration, Options, with_flags
from softgauge.core.times import MINUTE, parse_duration
from softgauge.history.schema import SAME_TIME_NS, Event, LabRecord, NotStored
from softgauge.history.timebase import RepeatedHour, TimeBase, offset_of
from softgauge.live.config import LabTag
from softgauge.live.links.payloads import parse_stamp
from softgauge.live.served import Conflict, ServedSensor, Unknown
from softgauge.slurry import DensityUnit

Time = Annotated[str, Field(max_length=64, examples=["2025-03-14T08:00:00+08:00"])]
Note = Annotated[str, Field(max_length=500)]
Number = Annotated[float, Field(strict=True, ge=-LARGEST, le=LARGEST)]

_WATCH_ERROR = 10 * MINUTE
"""How far ahead of the service an operator's watch may be."""

log = logging.getLogger(__name__)


# FastAPI warns of a model that is built late.
class RequestBody(Options, defer_build=False, use_attribute_docstrings=True):
    """The JSON of a request. Its docstrings are shown in /openapi.json."""


class LabResult(RequestBody):
    """A lab result as it is entered."""

    sampled_at: Time
    value: Number
    unit: DensityUnit | None = None
    """Only to convert a density into the sensor's unit."""
    available_at: Time | None = None
    """For replays. Otherwise it counts from the next row."""
    span: Duration | None = None
    """A composite's: the time up to `sampled_at` that it is the mean of. 0s for a grab sample.

    By default the sensor's `lab_span`, or in a correction the result's own.
    """
    note: Note = ""


def enter(served: ServedSensor, entry: LabResult, corrects: int | None = None, who: str = "") -> LabRecord:
    """Enter a new result, or new figures for the one with the id `corrects`. It counts from the next row."""
    with served.lock:
        served.sensor.refuse_lab()
        clock = _entry_clock(served, entry.sampled_at)
        old = _to_correct(served, corrects, entry) if corrects else None
        sampled = _past_time(served, clock, entry.sampled_at)
        value = _in_sensor_unit(served, entry)
        span = _span(served, entry.span, old)

        same_time = served.history.labs(sampled, sampled + SAME_TIME_NS)
        for other in (lab for lab in same_time if lab.span == span):
            if other.value == value and corrects in (None, other.id):
                if not any(event.note.startswith(entry.note) for event in served.history.trail(other.id)):
                    # Only the note is new. The event has no value, so the result is not learned again.
                    served.record(served.event("correction", other.sampled, entry.note, who, lab=other.id))
                return other
            if other.id != corrects:
                raise Conflict(
                    f"The sample of {entry.sampled_at} already has the result {other.value:g} "
                    f"(number {other.id}).",
                    "Correct or withdraw that one.",
                )
        if old and old in same_time:
            sampled = old.sampled
        while sampled in [lab.sampled for lab in same_time if lab.id != corrects]:
            sampled += 1

        available = max(sampled, served.last_sample + 1, served.scanned_row + 1)
        if entry.available_at:
            available = max(available, _past_time(served, clock, entry.available_at))
        id = corrects or served.history.last_id("labs") + 1
        lab = LabRecord(id, sampled, value, available, "waiting", span=span)
        note = entry.note
        if value != entry.value:
            lab = lab._replace(typed=entry.value, typed_unit=entry.unit)
            note = "; ".join(filter(None, [note, f"entered as {entry.value:g} {entry.unit}"]))
        event = served.event(
            "correction" if old else "lab",
            sampled,
            note,
            who,
            lab=id,
            value=value,
            available=available,
            span=span,
            replaces=old and old.sampled,
        )
        served.record(event, lab, clock)
        return lab


def withdraw(served: ServedSensor, id: int, note: str = "", who: str = "") -> LabRecord:
    """Take a result back, with all that the sensor learned from it."""
    with served.lock:
        lab = _find(served, id)
        if lab.status != "withdrawn":
            lab = lab._replace(status="withdrawn")
            served.record(
                served.event("withdrawal", lab.sampled, note, who, lab=id, replaces=lab.sampled), lab
            )
        return lab


def confirm(served: ServedSensor, id: int, note: str, who: str) -> LabRecord:
    """Vouch that a result is true, however unlikely it looks."""
    with served.lock:
        lab = _find_standing(served, id)
        if not served.history.is_confirmed(id):
            if lab.status == "rejected" and lab.sampled not in served.state.doubted:
                raise Conflict(f"Result number {id} cannot count, even if it is true: {lab.rejection}.")
            served.record(served.event("confirmation", lab.sampled, note, who, lab=id))
        return lab


def enter_maintenance(served: ServedSensor, at: str, note: str, who: str) -> Event:
    """Enter an event such as a new impeller. From its time, the lab correction's bias starts afresh."""
    with served.lock:
        clock = _entry_clock(served, at)
        time = _past_time(served, clock, at)
        for event in served.history.changes("maintenance"):
            if event.time == time and event.note == note:
                return event
        event = served.event("maintenance", time, note, who)
        served.record(event, clock=clock)
        return event


def withdraw_maintenance(served: ServedSensor, id: int, note: str, who: str) -> Event:
    """Go on as if that maintenance event had never been entered, and return it."""
    with served.lock:
        event = served.history.event(id)
        if event is None or event.kind != "maintenance":
            raise Unknown(f"{served.name} has no maintenance event number {id}.", "Its status lists them.")
        if event in served.history.changes():
            note = f"The maintenance event was withdrawn: {event.note}. {note}".strip()
            served.rewrite(served.event("withdrawal", event.time, note, who, undoes=id))
        return event


def _find(served: ServedSensor, id: int) -> LabRecord:
    lab = served.history.lab(id)
    if not lab:
        raise Unknown(f"{served.name} has no lab result number {id}.", "List them to find its number.")
    return lab


def _find_standing(served: ServedSensor, id: int) -> LabRecord:
    lab = _find(served, id)
    if lab.status == "withdrawn":
        who = served.history.trail(id)[-1].who
        finding = f"Result number {id} has been withdrawn{who and f' by {who}'}."
        raise Conflict(finding, "If it should count, enter it anew.")
    return lab


def _to_correct(served: ServedSensor, id: int, entry: LabResult) -> LabRecord:
    """The result to correct. A new value without a unit is refused if it looks like one in the typed unit."""
    old = _find_standing(served, id)
    if not entry.unit and old.typed and abs(entry.value - old.typed) < abs(entry.value - old.value):
        finding = f"Result number {id} was entered as {old.typed:g} {old.typed_unit}."
        raise UserError(finding, "Give the correction's unit.")
    return old


def _span(served: ServedSensor, given: str | None, old: LabRecord | None = None) -> int:
    """A result's span: as given, or else as it was before a correction, or else the sensor's."""
    if given:
        return parse_duration(given)
    return old.span if old else served.sensor.origin.lab_span


def _entry_clock(served: ServedSensor, text: str) -> TimeBase:
    """The time base for a typed time. The very first one's offset is kept, in case the samples have none."""
    if served.clock.utc is None:
        served.recorder.add_facts(entry_offset=offset_of(text))
    return served.clock.settled(text)


def _past_time(served: ServedSensor, clock: TimeBase, text: str) -> int:
    time = clock.parse(text)
    now = clock.latest(served.pace.now() + served.lead)
    if time > max(now, served.last_sample) + _WATCH_ERROR:
        raise UserError(f"{text} is in the future.", "Check the date and the time.")
    return time


def _in_sensor_unit(served: ServedSensor, entry: LabResult) -> float:
    tonnage = served.settings.tonnage
    if tonnage is None:
        if entry.unit:
            raise UserError("Converting a unit needs the solids SG.", f"Add `tonnage=` for {served.name}.")
        return entry.value
    unit = entry.unit or tonnage.density_unit
    converted = float(tonnage.convert(entry.value, unit))
    if math.isnan(converted):
        raise UserError(
            f"No slurry has a density of {entry.value:g} as {unit}.", "Check the value and its unit."
        )
    return entry.value if unit == tonnage.density_unit else converted


class LabWatcher:
    """Enters the lab results that the control system shows on a tag, each once."""

    def __init__(self, served: ServedSensor, config: LabTag) -> None:
        self.served = served
        self.config = config
        self._previous: tuple[float, object] | None = None
        """The value and time stamp that the previous scan showed. None if it could not read them."""
        self._handled: tuple[float, object] | None = None
        self._waiting: list[tuple[float, object]] = []
        """New results with their sampling times, until the history can take them."""

    def look(self, values: Mapping[str, object], now: int) -> None:
        """Enter any new result among a scan's values, which are by address."""
        value = as_reading(values.get(self.config.value))
        value = float(f"{value:.7g}")  # A Float node turns 31.9 into 31.899999619.
        stamp = values.get(self.config.sampled_at or "")
        # A controller that restarts shows zero, and so does a tag that is cleared between results.
        shown = None if value in (BAD, 0) else (value, stamp)
        if shown and shown != self._handled:
            if self.config.delay:
                self._handled = shown
                self._queue_change(value, now - parse_duration(self.config.delay))
            elif stamp and shown == self._previous:
                # Value and time are written one after the other, so they must first agree in two scans.
                self._handled = shown
                self._waiting.append(shown)
        if value != 0:
            self._previous = shown
        self._enter_waiting(now)

    def _queue_change(self, value: float, sampled: int) -> None:
        """Without a time stamp, a value's time is known only if the change to it was seen."""
        if self._previous:
            self._waiting.append((value, self.served.clock.text(sampled)))
        else:
            log.warning(
                "The lab tag's value has no known time, and is not taken. If it is new, enter it by hand.",
                extra={"sensor": self.served.name, "value": value},
            )

    def _enter_waiting(self, now: int) -> None:
        served = self.served
        while self._waiting:
            value, stamp = self._waiting[0]
            try:
                sampled = sampling_time(stamp, served.clock, now)
                # A result that was corrected or withdrawn by hand is still on the tag, and must not return.
                if not served.history.ever_entered(sampled, value, _span(served, self.config.span)):
                    entry = LabResult(
                        sampled_at=served.clock.text(sampled), value=value, span=self.config.span
                    )
                    enter(served, entry, who="the lab tag")
                served.lab_tag_problem = None
            except (NotStored, sqlite3.Error):
                return
            except UserError as error:
                served.lab_tag_problem = with_flags(f"The lab tag's result of {value:g} was refused: {error}")
                served.log.warning(served.lab_tag_problem)
            del self._waiting[0]


def sampling_time(stamp: object, clock: TimeBase, now: int) -> int:
    """A controller's time stamp as a stored time. Of one that came twice, it is the later that has passed."""
    moment = parse_stamp(stamp)
    if moment is None:
        raise UserError(f"{stamp!r:.40} is not a time.", "Give a DateTime, ISO text, or seconds since 1970.")
    try:
        return clock.parse(moment.isoformat())
    except RepeatedHour as error:
        first, second = map(clock.parse, error.choices)
        return second if second <= now else first
