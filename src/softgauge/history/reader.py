"""One sensor's state folder: the records of its history, the queries, and copies of sensors."""

import datetime as dt
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors.numpy

from softgauge.clean.grid import CHUNK_ROWS
from softgauge.core.errors import UserError
from softgauge.core.labs import LabResults
from softgauge.core.packing import Value, unpack
from softgauge.core.signals import Block, Floats
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.features import Observation
from softgauge.history.schema import FILE, connect
from softgauge.history.timebase import TimeBase
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import DESCRIPTION, WEIGHTS, StoredSensor, read_stored
from softgauge.tonnage import Sums, Tally, Total, totals


class Unknown(UserError):
    """There is no such sensor or lab result."""


class Conflict(UserError):
    """The request is well formed, but contradicts what is already recorded."""


class NotStored(UserError):
    """The history cannot be written, so the request changed nothing."""


class Locked(NotStored):
    """Another program holds the history, so the request may succeed later as it is."""


MOMENT = 999
"""Times are given in whole microseconds. So many nanoseconds later is still the same time to a user."""

Slot = tuple[Any, ...]
"""Its start and its basis, then its `Sums`."""
_EMPTY_SLOT: Slot = (0, "", 0.0, 0, 0.0, 0, None, None)
"""With the defaults of the columns that an older file lacks."""


class Row(NamedTuple):
    """One estimate. The numbers are None where they are unknown."""

    time: int
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: str
    reason: str
    uncorrected: float | None
    dry_tph: float | None

    @property
    def bias(self) -> float | None:
        return None if self.estimate is None or self.uncorrected is None else self.estimate - self.uncorrected


class Event(NamedTuple):
    id: int
    kind: Literal[
        "lab",
        "correction",
        "withdrawal",
        "confirmation",
        "maintenance",
        "swap",
        "acknowledgement",
        "redating",
    ]
    time: int
    """For a lab result, its sampling time."""
    after: int
    recorded: int
    note: str
    lab: int | None = None
    value: float | None = None
    available: int | None = None
    replaces: int | None = None
    """The sampling time of the result that this event takes back."""
    who: str = ""
    span: int = 0
    undoes: int | None = None
    """The id of the maintenance event that this one withdraws."""


class Lab(NamedTuple):
    id: int
    sampled: int
    """A sensor knows a result by this, so those of one moment are stored nanoseconds apart: see `MOMENT`."""
    value: float
    available: int
    status: Literal["waiting", "applied", "rejected", "withdrawn"]
    estimate: float | None = None
    rejection: str | None = None
    span: int = 0
    """Of a composite, ending at `sampled`."""
    typed: float | None = None
    typed_unit: str | None = None
    """With `typed`, the figure as it was entered, if that was not in the sensor's unit."""


@dataclass(frozen=True)
class History:
    database: sqlite3.Connection

    def fact(self, name: str, default: Any = None) -> Any:
        text = self._value("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(text) if text else default

    def samples(self, after: int = LONG_AGO, until: int = NEVER) -> Iterator[Block]:
        """In pieces, with a column for each of the fact `tags`."""
        width = len(self.fact("tags", ()))
        query = "SELECT time, readings FROM samples WHERE time > ? AND time <= ? ORDER BY time LIMIT ?"
        while found := self.database.execute(query, (after, until, CHUNK_ROWS)).fetchall():
            times, readings = zip(*found, strict=True)
            yield Block(np.array(times, np.int64), unpacked(readings, width))
            after = times[-1]

    def sample_time(self, back: int = 0) -> int:
        """The time of the sample that many before the latest, or `LONG_AGO`."""
        return self._value(
            "SELECT time FROM samples ORDER BY time DESC LIMIT 1 OFFSET ?", back, default=LONG_AGO
        )

    def sample_before(self, time: int) -> int:
        return self._value("SELECT max(time) FROM samples WHERE time < ?", time, default=LONG_AGO)

    def sample_after(self, time: int) -> int:
        return self._value("SELECT min(time) FROM samples WHERE time > ?", time, default=NEVER)

    def sample_after_gap(self, gap: int, until: int) -> int:
        """The latest sample up to `until` that follows so long a gap, as the very first one does."""
        query = """SELECT time FROM samples AS own WHERE time <= ? AND NOT EXISTS (
                       SELECT 1 FROM samples WHERE time < own.time AND time > own.time - ?
                   ) ORDER BY time DESC LIMIT 1"""
        return self._value(query, until, gap)

    def widest_gap(self, since: int) -> tuple[int, int]:
        """The sample from `since` on that follows the longest gap, and that gap."""
        query = """SELECT time, time - (SELECT max(time) FROM samples WHERE time < own.time) AS gap
                   FROM samples AS own WHERE time >= ? ORDER BY gap DESC LIMIT 1"""
        return self.database.execute(query, (since,)).fetchone()

    def readings(self, time: int) -> bytes | None:
        return self._value("SELECT readings FROM samples WHERE time = ?", time)

    def rows(self, after: int, until: int, limit: int = -1) -> list[Row]:
        query = "SELECT * FROM estimates WHERE time > ? AND time <= ? ORDER BY time LIMIT ?"
        return [Row(*each) for each in self.database.execute(query, (after, until, limit))]

    def mean_row(self, last: int, span: int) -> tuple[float, float, float, float] | None:
        """Estimate, lower, upper and uncorrected, over the span that ends with the row at `last`."""
        found = self.database.execute(
            """SELECT avg(estimate), avg(lower), avg(upper), avg(uncorrected) FROM estimates
               WHERE time > ? AND time <= ?""",
            (last - max(span, 1), last),
        ).fetchone()
        return None if None in found else found

    def reasons(self, after: int, period: int) -> list[tuple[str, str, int]]:
        """Each quality and reason, with the time that it stood. A row stands for at most `period`."""
        return self.database.execute(
            """SELECT quality, reason, sum(min(time - before, :period)) FROM (
                   SELECT *, lag(time, 1, :after) OVER (ORDER BY time) AS before FROM estimates
                   WHERE time > :after
               ) GROUP BY 1, 2 ORDER BY 3 DESC""",
            {"after": after, "period": period},
        ).fetchall()

    def latest_row(self) -> Row | None:
        found = self.database.execute("SELECT * FROM estimates ORDER BY time DESC LIMIT 1").fetchone()
        return Row(*found) if found else None

    def trend(self, after: int, step: int, until: int = NEVER) -> list[tuple[Any, ...]]:
        """For each `step` with rows: time, estimate, lower, upper, bias, and the worst quality's rank."""
        return self.database.execute(
            """SELECT max(time), avg(estimate), avg(lower), avg(upper), avg(estimate - uncorrected),
                   max((quality != 'good') + (quality = 'bad'))
               FROM estimates WHERE time > ? AND time <= ? GROUP BY time / ? ORDER BY 1""",
            (after, until, step),
        ).fetchall()

    def slots(self, since: int, before: int = NEVER) -> list[Slot]:
        found = self.database.execute("SELECT * FROM tonnes WHERE slot >= ? AND slot < ?", (since, before))
        return [each + _EMPTY_SLOT[len(each) :] for each in found]

    def first_counted(self, default: int) -> int:
        return self._value("SELECT min(slot) FROM tonnes", default=default)

    def labs(self, first: int = LONG_AGO, last: int = NEVER, *, withdrawn: bool = False) -> list[Lab]:
        """The results sampled from `first` to `last`, in that order."""
        where = "sampled BETWEEN ? AND ? AND (status != 'withdrawn' OR ?) ORDER BY sampled, id"
        return self._labs(where, first, last, withdrawn)

    def lab(self, id: int) -> Lab | None:
        return next(iter(self._labs("id = ?", id)), None)

    def latest_labs(self, count: int, until: int = NEVER) -> list[Lab]:
        return self._labs("sampled <= ? ORDER BY sampled DESC, id DESC LIMIT ?", until + MOMENT, count)

    def compared_labs(self, after: int, count: int) -> list[Lab]:
        """The latest results that have met an estimate, rejected ones included."""
        where = "estimate NOTNULL AND status != 'withdrawn' AND sampled > ? ORDER BY sampled DESC LIMIT ?"
        return self._labs(where, after, count)

    def last_id(self, table: Literal["labs", "events"]) -> int:
        return self._value(f"SELECT max(id) FROM {table}", default=0)

    def ever_entered(self, time: int, value: float, span: int) -> bool:
        """Whether that sample has had a result, even if it has since been moved or withdrawn."""
        where = "time BETWEEN ? AND ? AND value NOTNULL AND (span = ? OR value = ?)"
        return bool(self._events(where, time, time + MOMENT, span, value))

    def event(self, id: int) -> Event | None:
        return next(iter(self._events("id = ?", id)), None)

    def trail(self, lab: int) -> list[Event]:
        return self._events("lab = ? ORDER BY id", lab)

    def trails(self, labs: Sequence[Lab]) -> dict[int, list[Event]]:
        """Each one's `trail`, by its id."""
        found: dict[int, list[Event]] = {each.id: [] for each in labs}
        for event in self._events("lab IN (SELECT value FROM json_each(?)) ORDER BY lab, id", str([*found])):
            found[event.lab or 0].append(event)
        return found

    def is_confirmed(self, lab: int) -> bool:
        """A correction since then has made it another result, unless it only added a note."""
        events = [each for each in self.trail(lab) if each.kind != "correction" or each.value is not None]
        return events[-1].kind == "confirmation"

    def changes(self, after: int = LONG_AGO) -> list[Event]:
        """The events that concern no lab result and still stand, in order of entry."""
        events = self._events("lab ISNULL AND time > ? ORDER BY id", after)
        undone = {event.undoes for event in events}
        return [event for event in events if event.kind != "withdrawal" and event.id not in undone]

    def last_acknowledgement(self) -> Event | None:
        """Of the drift alarm."""
        return next((event for event in self.changes()[::-1] if event.kind == "acknowledgement"), None)

    def maintenance(self, sensor: Sensor) -> tuple[int, ...]:
        """The times of the events that were entered, and of those that the sensor was fitted with."""
        entered = (each.time for each in self.changes() if each.kind == "maintenance")
        return tuple(sorted({*sensor.maintenance, *entered}))

    def events_since(self, time: int) -> list[Event]:
        """Of every kind, that were entered after that time or concern a later one."""
        return self._events("max(after, time) > ? ORDER BY id", time)

    def events_to_replay(self, after_id: int, since: int) -> list[Event]:
        return self._events("id > ? AND max(after, time) >= ? ORDER BY id", after_id, since)

    def observations(self, sensor: str) -> dict[int, Observation]:
        """What that sensor learned from the results that still stand, by their ids, in order of sampling."""
        query = """SELECT id, value, available, json, arrays FROM labs JOIN lessons USING (sampled)
                   WHERE sensor = ? AND status IN ('applied', 'rejected') ORDER BY sampled"""
        found = {}
        for id, value, available, text, arrays in self.database.execute(query, (sensor,)).fetchall():
            observation = _unpacked_value(Observation, text, arrays)
            if (observation.value, observation.sampled + observation.delay) == (value, available):
                found[id] = replace(observation, confirmed=self.is_confirmed(id))
        return found

    def snapshot(self, key: str, kind: type[Value]) -> Value | None:
        """It is only a cache, so one that cannot be read counts as none."""
        query = "SELECT json, arrays FROM snapshot WHERE key = ?"
        with suppress(sqlite3.Error, ValueError, KeyError, TypeError, safetensors.SafetensorError):
            if found := self.database.execute(query, (key,)).fetchone():
                return _unpacked_value(kind, *found)
        return None

    def _value(self, query: str, *values: object, default: Any = None) -> Any:
        (value,) = self.database.execute(query, values).fetchone() or [None]
        return default if value is None else value

    def _events(self, where: str, *values: object) -> list[Event]:
        return [Event(*each) for each in self.database.execute(f"SELECT * FROM events WHERE {where}", values)]

    def _labs(self, where: str, *values: object) -> list[Lab]:
        return [Lab(*each) for each in self.database.execute(f"SELECT * FROM labs WHERE {where}", values)]


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @classmethod
    def of(cls, sensor_folder: Path, state: Path | None) -> "StateFolder":
        return cls(sensor_folder / "live" if state is None else state / sensor_name(sensor_folder))

    @property
    def challenger(self) -> Path:
        return self.path / "challenger"

    @property
    def challenger_id(self) -> str | None:
        with suppress(OSError, UserError):
            return _id_of(self.challenger, (self.challenger / DESCRIPTION).stat().st_mtime_ns)
        return None

    @contextmanager
    def served_history(self) -> Iterator[tuple[History, TimeBase, Sensor]]:
        """For jobs: `reading`, with the history's clock and the sensor in service."""
        if not (self.path / FILE).exists():
            raise UserError(
                f"{self.path} holds no history. Give the folder and the `state=` that the service runs with."
            )
        with self.reading() as history:
            clock = TimeBase(history.fact("zone"), history.fact("utc"))
            yield history, clock, clock.adopt(self.read_copy(history.fact("active")).unpack(Sensor))

    def keep_copy(self, stored: StoredSensor) -> None:
        """Of every sensor that serves, so that a refit of its folder cannot spoil a rollback."""
        place = self.path / "sensors" / stored.id
        if not ((place / DESCRIPTION).exists() and (place / WEIGHTS).exists()):
            stored.write(place)

    def read_copy(self, id: str) -> StoredSensor:
        return read_stored(self.path / "sensors" / id)

    @contextmanager
    def reading(self) -> Iterator[History]:
        """The history as it stood at one moment, without holding up the service that writes it."""
        with closing(connect(self.path, write=False)) as database:
            database.execute("BEGIN")
            yield History(database)


@lru_cache(maxsize=256)
def _id_of(folder: Path, _changed_at: int) -> str:
    """The page asks every two seconds, and on Windows a file that is being read cannot be replaced."""
    return read_stored(folder).id


def _unpacked_value(kind: type[Value], text: str, arrays: bytes) -> Value:
    return unpack(kind, json.loads(text), safetensors.numpy.load(arrays))


def results_of(labs: Sequence[Lab], unit: str = "") -> LabResults:
    sampled, values, available, spans = (
        [getattr(lab, name) for lab in labs] for name in ("sampled", "value", "available", "span")
    )
    return LabResults.of(sampled, values, available, unit, spans)


def totals_of(
    slots: Sequence[Slot],
    shifts: tuple[dt.time, ...],
    zone: str | None,
    first: int,
    last: int,
) -> list[tuple[Total, list[str]]]:
    """Each shift and day from `first` to `last`, with the bases that its tonnes were counted on."""
    tally = Tally(np.array([slot[0] for slot in slots], np.int64), _sums(slots))
    bases = [slot[1] for slot in slots]
    return [
        (each, sorted({*bases[slice(*tally.starts.searchsorted([each.start, each.end]))]}))
        for each in totals(tally, shifts, zone, first, last)
    ]


def merged(slots: Sequence[Slot]) -> list[Slot]:
    """One slot for each basis. The totals of any span that holds them all stay the same."""
    groups = ([slot for slot in slots if slot[1] == basis] for basis in {slot[1] for slot in slots})
    return sorted((*own[0][:2], *_sums(own).sum(axis=0).tolist()) for own in groups)


def _sums(slots: Sequence[Slot]) -> Floats:
    return np.array([slot[2:] for slot in slots], float).reshape(-1, len(Sums._fields))


def packed(values: Floats) -> list[bytes]:
    whole, size = values.astype("<f8", copy=False).tobytes(), 8 * values.shape[1]
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def unpacked(readings: Sequence[bytes], width: int) -> Floats:
    """[samples, width]. A tag that was added later has no entry in earlier samples."""
    blank = packed(np.full((1, width), np.nan))[0]
    return np.frombuffer(b"".join(each + blank[len(each) :] for each in readings), "<f8").reshape(-1, width)


def sensor_name(sensor_folder: Path) -> str:
    return sensor_folder.resolve().name if sensor_folder.name in ("", "..") else sensor_folder.name
