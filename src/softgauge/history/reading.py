"""Reading a state folder: the queries on its history, and the files that lie beside that."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from safetensors import SafetensorError

from softgauge.clean.grid import CHUNK_ROWS
from softgauge.core.errors import UserError
from softgauge.core.samples import Block
from softgauge.core.storage import Value, write_atomically
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.features import Observation
from softgauge.history.schema import (
    EMPTY_SLOT,
    FILE,
    SAME_TIME_NS,
    EstimateRow,
    Event,
    EventKind,
    LabRecord,
    Slot,
    connect,
    from_blobs,
    from_columns,
)
from softgauge.history.timebase import TimeBase
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.versions import SensorFolder

_PRESENCE_FILE = "service.json"


@dataclass(frozen=True)
class History:
    """The queries on one history. Of two bounds, `after` is exclusive and `until` inclusive."""

    database: sqlite3.Connection

    def fact(self, name: str, default: Any = None) -> Any:
        """One of the small values that `schema` lists."""
        text = self._value("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(text) if text else default

    def last_id(self, table: Literal["labs", "events"]) -> int:
        """The highest id in the table, or zero."""
        return self._value(f"SELECT max(id) FROM {table}", default=0)

    # Samples

    def samples(self, after: int = LONG_AGO, until: int = NEVER, width: int = 0) -> Iterator[Block]:
        """The samples in chunks, with a column for each stored tag. A `width` adds empty columns up to it."""
        width = width or len(self.fact("tags", ()))
        query = "SELECT time, readings FROM samples WHERE time > ? AND time <= ? ORDER BY time LIMIT ?"
        while chunk := self._all(query, after, until, CHUNK_ROWS):
            times, blobs = zip(*chunk, strict=True)
            yield Block(np.array(times, np.int64), from_blobs(blobs, width))
            after = times[-1]

    def readings(self, time: int) -> bytes | None:
        """The sample of exactly that time, as from `to_blobs`."""
        return self._value("SELECT readings FROM samples WHERE time = ?", time)

    def sample_time(self, back: int = 0) -> int:
        """The time of the sample that many before the latest, or `LONG_AGO`."""
        query = "SELECT time FROM samples ORDER BY time DESC LIMIT 1 OFFSET ?"
        return self._value(query, back, default=LONG_AGO)

    def sample_before(self, time: int) -> int:
        """The time of the last sample before that time, or `LONG_AGO`."""
        return self._value("SELECT max(time) FROM samples WHERE time < ?", time, default=LONG_AGO)

    def sample_after(self, time: int) -> int:
        """The time of the first sample after that time, or `NEVER`."""
        return self._value("SELECT min(time) FROM samples WHERE time > ?", time, default=NEVER)

    def sample_after_gap(self, gap: int, until: int) -> int:
        """The time of the latest sample that follows at least so long a gap, as the very first one does."""
        query = """SELECT time FROM samples AS this WHERE time <= ? AND NOT EXISTS (
                       SELECT 1 FROM samples WHERE time < this.time AND time > this.time - ?
                   ) ORDER BY time DESC LIMIT 1"""
        return self._value(query, until, gap)

    def widest_gap(self, since: int) -> tuple[int, int]:
        """The time of the sample from `since` on that follows the longest gap, and that gap."""
        query = """SELECT time, time - (SELECT max(time) FROM samples WHERE time < this.time) AS gap
                   FROM samples AS this WHERE time >= ? ORDER BY gap DESC LIMIT 1"""
        return self._all(query, since)[0]

    # Estimates and tonnes

    def rows(self, after: int, until: int, limit: int = -1) -> list[EstimateRow]:
        """The estimates in time order, or the first `limit` of them."""
        clause = "estimates WHERE time > ? AND time <= ? ORDER BY time LIMIT ?"
        return self._records(EstimateRow, clause, after, until, limit)

    def latest_row(self) -> EstimateRow | None:
        """The latest estimate, if there is any."""
        return next(iter(self._records(EstimateRow, "estimates ORDER BY time DESC LIMIT 1")), None)

    def mean_row(self, last: int, span: int) -> tuple[float, ...] | None:
        """The mean estimate, lower, upper and uncorrected, over the span that ends with the row at `last`."""
        query = """SELECT avg(estimate), avg(lower), avg(upper), avg(uncorrected) FROM estimates
                   WHERE time > ? AND time <= ?"""
        (means,) = self._all(query, last - max(span, 1), last)
        return None if None in means else means

    def reasons(self, after: int, period: int) -> list[tuple[str, str, int]]:
        """Each quality and reason with its total time, longest first. A row stands for at most `period`.

        Good rows count as one, with no reason. They are most rows, so only their times are read.
        """
        stored = self.database.execute("SELECT time FROM estimates WHERE time > ? ORDER BY time", [after])
        times = np.fromiter(chain.from_iterable(stored), np.int64)
        lengths = np.minimum(np.diff(times, prepend=after), period)
        others = self._all(
            "SELECT time, quality, reason FROM estimates WHERE time > ? AND quality != 'good'", after
        )
        of_others = lengths[times.searchsorted([time for time, _, _ in others])].tolist()
        durations = Counter({("good", ""): int(lengths.sum()) - sum(of_others)})
        for (_, quality, reason), length in zip(others, of_others, strict=True):
            durations[quality, reason] += length
        return [
            (quality, reason, duration) for (quality, reason), duration in durations.most_common() if duration
        ]

    def trend(self, after: int, step: int) -> list[tuple[Any, ...]]:
        """A point for each `step` of time that has rows.

        A point is the last time, the mean estimate, lower, upper and bias, and the worst quality: 0 for good,
        1 for uncertain, 2 for bad.
        """
        query = """SELECT max(time), avg(estimate), avg(lower), avg(upper), avg(estimate - uncorrected),
                       max((quality != 'good') + (quality = 'bad'))
                   FROM estimates WHERE time > ? GROUP BY time / ? ORDER BY 1"""
        return self._all(query, after, step)

    def slots(self, since: int) -> list[Slot]:
        """The slots of tonnes that start from that time on, in time order."""
        stored = self._all("SELECT * FROM tonnes WHERE slot >= ?", since)
        return [slot + EMPTY_SLOT[len(slot) :] for slot in stored]

    def first_slot(self, default: int) -> int:
        """The start of the first slot of tonnes."""
        return self._value("SELECT min(slot) FROM tonnes", default=default)

    # Lab results

    def labs(self, first: int = LONG_AGO, last: int = NEVER, *, withdrawn: bool = False) -> list[LabRecord]:
        """The results sampled from `first` to `last`, in that order. `withdrawn` includes those too."""
        clause = "labs WHERE sampled BETWEEN ? AND ? AND (status != 'withdrawn' OR ?) ORDER BY sampled, id"
        return self._records(LabRecord, clause, first, last, withdrawn)

    def lab(self, id: int) -> LabRecord | None:
        """The result with that id, if there is one."""
        return next(iter(self._records(LabRecord, "labs WHERE id = ?", id)), None)

    def latest_labs(self, count: int, until: int = NEVER) -> list[LabRecord]:
        """The latest results of any status, newest first."""
        clause = "labs WHERE sampled <= ? ORDER BY sampled DESC, id DESC LIMIT ?"
        return self._records(LabRecord, clause, until + SAME_TIME_NS, count)

    def ever_entered(self, time: int, value: float, span: int) -> bool:
        """Whether that sample has had a result, even if it has since been moved or withdrawn."""
        query = (
            "SELECT id FROM events WHERE time BETWEEN ? AND ? AND value NOTNULL AND (span = ? OR value = ?)"
        )
        return bool(self._all(query, time, time + SAME_TIME_NS, span, value))

    def trail(self, lab: int) -> list[Event]:
        """The audit trail of the result with that id: its events, in order of entry."""
        return self._events("lab = ?", lab)

    def is_confirmed(self, lab: int) -> bool:
        """Whether someone has vouched for the result. A later correction of its figures undoes that."""
        events = [event for event in self.trail(lab) if event.kind != "correction" or event.value is not None]
        return events[-1].kind == "confirmation"

    def observations(self, sensor_id: str, only: Container[int] | None = None) -> dict[int, Observation]:
        """What that sensor saw of each result that still stands, by the result's id, in order of sampling."""
        if not self._all("PRAGMA table_info(lessons)"):  # Version 1, which no service has migrated yet.
            return {}
        query = """SELECT id, value, available, json, arrays FROM labs JOIN lessons USING (sampled)
                   WHERE sensor = ? AND status IN ('applied', 'rejected') ORDER BY sampled"""
        observations = {}
        for id, value, available, *columns in self._all(query, sensor_id):
            if only is not None and id not in only:
                continue
            observation = from_columns(Observation, *columns)
            # One with other figures is from before a correction of the result.
            if observation.value == value and observation.sampled + observation.delay == available:
                observations[id] = replace(observation, confirmed=self.is_confirmed(id))
        return observations

    # Events

    def event(self, id: int) -> Event | None:
        """The event with that id, if there is one."""
        return next(iter(self._events("id = ?", id)), None)

    def changes(self, *kinds: EventKind) -> list[Event]:
        """The events that concern no lab result and still stand, in order of entry: all, or those `kinds`."""
        events = self._events("lab ISNULL")
        undone = {event.undoes for event in events}
        standing = (event for event in events if event.kind != "withdrawal" and event.id not in undone)
        return [event for event in standing if event.kind in kinds or not kinds]

    def maintenance(self, sensor: Sensor) -> tuple[int, ...]:
        """The times of maintenance, in order: those entered, and those that the sensor was fitted with."""
        entered = (event.time for event in self.changes("maintenance"))
        return tuple(sorted({*sensor.maintenance, *entered}))

    def events_since(self, time: int, after_id: int = 0) -> list[Event]:
        """The events of every kind that were entered after that time or concern a later one."""
        return self._events("max(after, time) > ? AND id > ?", time, after_id)

    def snapshot(self, key: str, kind: type[Value]) -> Value | None:
        """The state that was saved under `key`. It is only a cache, so an unreadable one counts as none."""
        with suppress(sqlite3.Error, ValueError, KeyError, TypeError, SafetensorError):
            for columns in self._all("SELECT json, arrays FROM snapshot WHERE key = ?", key):
                return from_columns(kind, *columns)
        return None

    def _all(self, query: str, *values: object) -> list[Any]:
        return self.database.execute(query, values).fetchall()

    def _value(self, query: str, *values: object, default: Any = None) -> Any:
        (value,) = self.database.execute(query, values).fetchone() or [None]
        return default if value is None else value

    def _records(self, kind: Callable[..., Value], clause: str, *values: object) -> list[Value]:
        return [kind(*columns) for columns in self._all(f"SELECT * FROM {clause}", *values)]

    def _events(self, where: str, *values: object) -> list[Event]:
        return self._records(Event, f"events WHERE {where} ORDER BY id", *values)


@dataclass(frozen=True)
class StateFolder:
    """The folder of one sensor's history."""

    path: Path
    sensor_folder: Path

    @classmethod
    def of(cls, sensor_folder: Path, state: Path | None) -> "StateFolder":
        """The folder for that sensor, under the user's `state=` or else inside the sensor's own."""
        folder = SensorFolder.at(sensor_folder).path
        return cls(folder / "live" if state is None else state / sensor_name(folder), folder)

    @property
    def versions(self) -> SensorFolder:
        """The sensor's versions, with any that an earlier release kept here."""
        return SensorFolder(self.sensor_folder, self.path)

    @property
    def has_history(self) -> bool:
        return (self.path / FILE).exists()

    @classmethod
    def of_output(cls, plant_folder: Path, name: str, state: Path | None) -> "StateFolder":
        """The folder for a plant's calculated output."""
        return cls((state or plant_folder / "live") / "calculated" / name, plant_folder)

    @contextmanager
    def reading(self) -> Iterator[History]:
        """The history as it stands at one moment. This does not hold up the process that writes it."""
        with closing(connect(self.path, write=False)) as database:
            database.execute("BEGIN")
            yield History(database)

    @contextmanager
    def reading_with_sensor(self) -> Iterator[tuple[History, TimeBase, Sensor]]:
        """As `reading`, with the history's time base and the sensor that makes its estimates."""
        if not self.has_history:
            raise UserError(
                f"{self.path} holds no history.",
                "Use the folder and the `state=` that the service runs with.",
            )
        with self.reading() as history:
            clock = TimeBase(history.fact("zone"), history.fact("utc"))
            sensor = self.version(history.fact("active")) or self.versions.current().unpack(Sensor)
            yield history, clock, clock.adopt(sensor)

    def version(self, id: str | None) -> Sensor | None:
        """A sensor that has served. None if its folder has been replaced since by one without it."""
        return self.versions.read(id).unpack(Sensor) if id and self.versions.holds(id) else None


def sensor_name(sensor_folder: Path) -> str:
    """A sensor's name, which is its folder's."""
    return sensor_folder.resolve().name if sensor_folder.name in ("", "..") else sensor_folder.name


@dataclass(frozen=True)
class Presence:
    """The note that a process leaves beside a history that it writes, to show others that it runs."""

    pid: int
    started: float
    """When the process began, in seconds since 1970."""
    page: str
    """The operator page's address."""
    outputs: dict[str, str]
    """By address, the fields that the process writes to the plant."""
    tags: list[str] | None = None
    """Those that it can scan. None if samples are posted to it."""

    @classmethod
    def of_this_process(
        cls, page: str, writes: Iterable[tuple[str, str]], tags: list[str] | None = None
    ) -> "Presence":
        """`writes` pairs each published field with its address."""
        process = psutil.Process()
        outputs = {address: field for field, address in writes}
        return cls(process.pid, process.create_time(), page, outputs, tags)

    @classmethod
    def found_in(cls, state_folder: Path) -> "Presence | None":
        """The note in that folder, if its process still runs."""
        with suppress(OSError, ValueError, TypeError):
            presence = cls(**json.loads((state_folder / _PRESENCE_FILE).read_bytes()))
            if running_process(presence.pid, presence.started):
                return presence
        return None

    def leave_in(self, state_folder: Path) -> None:
        """Write the note."""
        write_atomically(state_folder / _PRESENCE_FILE, json.dumps(asdict(self)).encode())


def running_process(pid: int, started: float) -> psutil.Process | None:
    """The process, if it still runs. A pid is given out again, so the time of its start must match too."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if abs(process.create_time() - started) < 1 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
