"""Posted samples, lab results and maintenance events. A request is taken whole or refused whole."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field, StrictBool

from softgauge.core.codes import LARGEST
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.settings import Duration, Options
from softgauge.core.signals import BAD, Block, find_tag, fold_tag
from softgauge.core.states import SWITCH_WORDS
from softgauge.core.times import LONG_AGO, SECOND, parse_duration
from softgauge.history.reader import MOMENT, Conflict, Event, Lab, Row, Unknown
from softgauge.history.timebase import TimeBase, offset_of
from softgauge.live.links.link import as_reading
from softgauge.live.serving.served import ServedSensor
from softgauge.live.serving.wrong_clock import LateSamples
from softgauge.sensor.origin import Origin
from softgauge.slurry import DensityUnit

_MOST_ROWS = 200_000
_MISDATED = "Samples are being refused, since they are dated {}. Check the sender's clock."

Time = Annotated[str, Field(max_length=64, examples=["2025-03-14T08:00:00+08:00"])]
Note = Annotated[str, Field(max_length=500)]
Number = Annotated[float, Field(strict=True, ge=-LARGEST, le=LARGEST)]
Reading = Number | StrictBool | Annotated[str, Field(strict=True, max_length=200)] | None
_WATCH_ERROR = 600 * SECOND
"""How far ahead of the service an operator's watch may be."""


class Entry(Options):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a model that is built late.


class Sample(Entry):
    time: Time
    values: dict[Annotated[str, Field(max_length=500)], Reading] = Field(
        description="By tag. null is a bad reading; a tag that is left out has no entry; others are ignored."
    )


class LabResult(Entry):
    sampled_at: Time
    value: Number
    unit: DensityUnit | None = Field(None, description="Only to convert a density into the sensor's unit.")
    available_at: Time | None = Field(None, description="For replays. Otherwise it counts from the next row.")
    span: Duration | None = Field(
        None,
        description="A composite's: the time up to `sampled_at` that it is the mean of. 0s for a grab "
        "sample. By default the sensor's `lab_span`, or in a correction the result's own.",
    )
    note: Note = ""


def take_samples(served: ServedSensor, samples: Sequence[Sample], late: LateSamples) -> list[Row]:
    """The rows that the samples complete. Resent samples get the rows that they got the first time."""
    if served.scanned:
        raise Conflict(f'{served.name} is scanned from the plant. To post samples, give it source = "http".')
    if not samples:
        return []
    with served.lock:
        is_first = served.position.last_sample == LONG_AGO and not served.clock.zone
        clock = (TimeBase(None, None) if is_first else served.clock).settled(samples[0].time)
        block = _block(samples, clock, served.estimator.tags, served.estimator.sensor.origin)
        _check_reach(served, clock, block)
        if is_first:
            served.settle_clock(clock, offset_of(samples[0].time))
        first = int(block.times[0])
        if first < served.position.last_sample and served.recorder.readings(first) is None:
            late.make_room(served, block.times)
        known = int(block.times.searchsorted(served.position.last_sample, side="right"))
        rows = _earlier_answer(served, block[:known]) if known else []
        if known < len(block):
            rows += served.feed_posted(block[known:])
        served.refused_times = None
        return rows


def _block(samples: Sequence[Sample], clock: TimeBase, tags: tuple[str, ...], origin: Origin) -> Block:
    names = {name for each in samples for name in each.values}
    folded = set(map(fold_tag, tags))
    columns = {name: tags.index(find_tag(name, tags)) for name in names if fold_tag(name) in folded}
    if names and not columns:
        raise UserError(f"None of the values is for a tag of this sensor. {nearest_names(min(names), tags)}")
    states = {name: origin.states_of(name) for name in columns}
    table = np.full((len(samples), len(tags)), np.nan)
    for row, values in zip(table, (each.values for each in samples), strict=True):
        for name in values.keys() & columns.keys():
            row[columns[name]] = _reading(name, values[name], states[name])
    given = np.array([clock.parse(each.time) for each in samples], np.int64)
    if not np.count_nonzero(given[1:] <= given[:-1]):
        return Block(given, table)
    times, first, index = np.unique(given, return_index=True, return_inverse=True)
    same = (table == table[first[index]]) | (np.isnan(table) & np.isnan(table[first[index]]))
    if not same.all():
        time = samples[int(same.all(axis=1).argmin())].time
        raise UserError(f"There are two different samples at {time}. Send one for each time.")
    return Block(times, table[first])


def _reading(tag: str, value: float | str | None, states: tuple[str, ...]) -> float:
    reading, is_text = as_reading(value, states), isinstance(value, str)
    if states and reading == BAD and not (is_text or value is None):
        raise UserError(f"{tag} is {value}, which is not a state such as {states[0]!r}. Send its text.")
    if is_text and not states and (str(value).isdecimal() or fold_tag(str(value)) not in SWITCH_WORDS):
        raise UserError(f"{tag} is {value!r:.40}, which is not a valid number. Send null for a bad reading.")
    return reading


def _check_reach(served: ServedSensor, clock: TimeBase, block: Block) -> None:
    setup, grid = served.setup, served.estimator.sensor.cleaner.grid
    if block.times[-1] > clock.latest(setup.pace.now()) + parse_duration(setup.config.max_ahead):
        served.refused_times = _MISDATED.format("ahead of this computer's clock")
        raise UserError(
            f"{clock.text(int(block.times[-1]))} is in the future, and would make every sample until then "
            "late. Check the sender's clock and time zone."
        )
    if len(block) > 1 and grid.new_rows(block.times).sum() > _MOST_ROWS:
        raise UserError(f"These samples span over {_MOST_ROWS:,} rows. Send them in shorter spans.")


def _earlier_answer(served: ServedSensor, block: Block) -> list[Row]:
    for time, values in zip(block.times.tolist(), block.values, strict=True):
        stored = served.recorder.readings(time)
        first = np.frombuffer(stored or b"", "<f8")  # Shorter, if a swap has added tags since.
        if stored is None or not np.array_equal(first, values[: len(first)], equal_nan=True):
            finding = "is late" if stored is None else "differs from the one already taken for that time"
            served.refused_times = _MISDATED.format("before the history's last one")
            raise Conflict(
                f"The sample at {served.clock.text(time)} {finding}, so nothing in this request was taken. "
                f"Send samples later than {served.clock.text(served.position.last_sample)}."
            )
    after = served.recorder.sample_before(int(block.times[0]))
    return served.recorder.rows_between(after, int(block.times[-1]))


def enter(served: ServedSensor, entry: LabResult, corrects: int | None = None, who: str = "") -> Lab:
    """A new result, or new figures for the result with the id `corrects`. A resent one changes nothing."""
    with served.lock:
        clock = _entry_clock(served, entry.sampled_at)
        old = None if corrects is None else _to_correct(served, corrects, entry)
        sampled, value = _past_time(served, clock, entry.sampled_at), _in_own_unit(served, entry)
        span = old.span if old else served.estimator.sensor.origin.lab_span
        if entry.span is not None:
            span = parse_duration(entry.span)
        same_time = served.history.labs(sampled, sampled + MOMENT)
        for other in (lab for lab in same_time if lab.span == span):
            if other.value == value and corrects in (None, other.id):
                if not any(each.note.startswith(entry.note) for each in served.history.trail(other.id)):
                    # Only the note is new. With figures, the event would take back what the result taught.
                    served.record(
                        served.event("correction", other.sampled, entry.note, lab=other.id, who=who), clock
                    )
                return other
            if other.id != corrects:
                raise Conflict(
                    f"The sample of {entry.sampled_at} already has the result {other.value:g} (number "
                    f"{other.id}). Correct or withdraw that one."
                )
        if old and old in same_time:
            sampled = old.sampled
        while sampled in [lab.sampled for lab in same_time if lab.id != corrects]:
            sampled += 1
        available = max(sampled, served.position.last_sample + 1)
        if entry.available_at:
            available = max(available, _past_time(served, clock, entry.available_at))
        id, note = old.id if old else served.history.last_id("labs") + 1, entry.note
        lab = Lab(id, sampled, value, available, "waiting", span=span)
        if value != entry.value:
            lab = lab._replace(typed=entry.value, typed_unit=entry.unit)
            note = "; ".join(filter(None, [note, f"entered as {entry.value:g} {entry.unit}"]))
        figures = {"value": value, "available": available, "span": span, "replaces": old and old.sampled}
        event = served.event("correction" if old else "lab", sampled, note, lab=id, who=who, **figures)
        served.record(event, clock, lab)
        return lab


def _to_correct(served: ServedSensor, id: int, entry: LabResult) -> Lab:
    old = _find(served, id)
    if old.status == "withdrawn":
        who = served.history.trail(id)[-1].who
        raise Conflict(
            f"Result number {id} has been withdrawn{who and f' by {who}'}. If it should count, enter it anew."
        )
    if not entry.unit and old.typed and abs(entry.value - old.typed) < abs(entry.value - old.value):
        raise UserError(
            f"Result number {id} was entered as {old.typed:g} {old.typed_unit}. Give the correction's unit."
        )
    return old


def withdraw(served: ServedSensor, id: int, note: str = "", who: str = "") -> Lab:
    with served.lock:
        lab = _find(served, id)
        withdrawn = lab._replace(status="withdrawn")
        if lab != withdrawn:
            event = served.event("withdrawal", lab.sampled, note, lab=id, replaces=lab.sampled, who=who)
            served.record(event, served.clock, withdrawn)
        return withdrawn


def confirm(served: ServedSensor, id: int, note: str = "", who: str = "") -> Lab:
    """The result is true, however unlikely it looks."""
    with served.lock:
        lab = _find(served, id)
        if lab.status == "withdrawn":
            raise Conflict(f"Result number {id} has been withdrawn. If it should count, enter it anew.")
        if not served.history.is_confirmed(id):
            if lab.status == "rejected" and lab.sampled not in served.position.doubted:
                raise Conflict(f"Result number {id} cannot count, even if it is true: {lab.rejection}.")
            served.record(served.event("confirmation", lab.sampled, note, lab=id, who=who), served.clock)
        return lab


def note_maintenance(served: ServedSensor, at: str, note: str, who: str = "") -> Event:
    """From that time, the lab correction's bias starts afresh."""
    with served.lock:
        clock = _entry_clock(served, at)
        time = _past_time(served, clock, at)
        for other in served.history.changes(time - 1):
            if (other.kind, other.time, other.note) == ("maintenance", time, note):
                return other
        event = served.event("maintenance", time, note, who=who)
        served.record(event, clock)
        return event


def withdraw_maintenance(served: ServedSensor, id: int, note: str = "", who: str = "") -> Event:
    """The lab correction goes on as if the event had never been entered. Returns that event."""
    with served.lock:
        event = served.history.event(id)
        if event is None or event.kind != "maintenance":
            raise Unknown(f"{served.name} has no maintenance event number {id}. Its status lists them.")
        if event in served.history.changes():
            note = f"The maintenance event was withdrawn: {event.note}. {note}".strip()
            served.rewrite(served.event("withdrawal", event.time, note, undoes=id, who=who))
        return event


def _entry_clock(served: ServedSensor, text: str) -> TimeBase:
    """The offset of a history's very first time is kept, in case the samples come without one."""
    if served.clock.utc is None:
        served.remember(entry_offset=offset_of(text))
    return served.clock.settled(text)


def _find(served: ServedSensor, id: int) -> Lab:
    if not (found := served.history.lab(id)):
        raise Unknown(f"{served.name} has no lab result number {id}. List them to find its number.")
    return found


def _past_time(served: ServedSensor, clock: TimeBase, text: str) -> int:
    time = clock.parse(text)
    now = clock.latest(served.setup.pace.now() + served.lead)
    if time > max(now, served.position.last_sample) + _WATCH_ERROR:
        raise UserError(f"{text} is in the future. Check the date and the time.")
    return time


def _in_own_unit(served: ServedSensor, entry: LabResult) -> float:
    tonnage = served.settings.tonnage
    if tonnage is None:
        if entry.unit:
            raise UserError(f"Converting a unit needs the solids SG. Add [sensors.{served.name}.tonnage].")
        return entry.value
    unit = entry.unit or tonnage.density_unit
    if math.isnan(value := float(tonnage.convert(entry.value, unit))):
        raise UserError(
            f"No slurry has a density of {entry.value:g} as {unit}. Check the value and its unit."
        )
    return entry.value if unit == tonnage.density_unit else value
