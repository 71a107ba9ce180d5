"""Writes one sensor's history. What a full disk refuses waits in memory, and goes in with the next commit."""

import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import add, itemgetter
from pathlib import Path
from typing import Any

import safetensors.numpy

from softgauge.core.packing import pack
from softgauge.core.signals import Block
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.correction import Outcome
from softgauge.correction.features import Observation
from softgauge.history.reader import Event, History, Lab, Locked, NotStored, Row, Slot, packed
from softgauge.history.schema import connect, failure
from softgauge.tonnage import Tally

MOST_WAITING = 20_000
"""Samples and rows. Older ones are dropped from the history, but their tonnes never are."""

_RESERVE_BYTES = 8_000_000
"""Room for the waiting rows in the write-ahead log, with a few tens of tags."""

ADD_TONNES = """INSERT INTO tonnes VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (slot, basis)
    DO UPDATE SET tonnes = tonnes + excluded.tonnes, measured = measured + excluded.measured,
    uncertain_tonnes = uncertain_tonnes + excluded.uncertain_tonnes,
    uncertain = uncertain + excluded.uncertain,
    lower = lower + excluded.lower, upper = upper + excluded.upper"""

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.reserve = name, folder / "reserve"
        self.database = connect(folder, write=True)
        self.history = History(self.database)
        self.problem: str | None = None
        self.samples: dict[int, bytes] = {}
        self.rows: dict[int, Row] = {}
        self.slots: dict[tuple[int, str], list[float]] = {}
        self.outcomes: list[Outcome] = []
        self.observations: list[tuple[str, Observation]] = []
        self.facts: dict[str, Any] = {}
        self.dropped = False
        self.edition = 0
        """Rises with each commit that changes a lab result or adds an event."""
        self._pragmas: dict[str, object] = {}
        self.short_reserve: str | None = None
        """Why a stop on a full disk might lose rows."""
        self.fill_reserve()

    def fill_reserve(self) -> None:
        """To its full size, as far as that takes no more than half of the room that there is."""
        try:
            with self.reserve.open("ab") as file:
                held = file.tell()
                size = min(_RESERVE_BYTES, (held + shutil.disk_usage(self.reserve.parent).free) // 2)
                file.write(os.urandom(max(0, size - held)))  # Zeros might be compressed away.
            cause = "the disk is nearly full" if max(size, held) < _RESERVE_BYTES else None
        except OSError as error:
            cause = error.strerror or str(error)
        problem = cause and (
            f"The history has no full reserve ({cause}), so a stop on a full disk would lose rows. "
            "Make room on the disk."
        )
        if problem and not self.short_reserve:
            log.warning(problem, extra={"sensor": self.name})
        self.short_reserve = problem

    def add(self, block: Block, rows: list[Row]) -> None:
        self.samples.update(zip(block.times.tolist(), packed(block.values), strict=True))
        for row in rows:
            self.rows[row.time] = row

    def add_outcomes(self, sensor: str, outcomes: tuple[Outcome, ...]) -> None:
        self.outcomes += outcomes
        self.add_observations(sensor, (outcome.observation for outcome in outcomes if outcome.observation))

    def add_observations(self, sensor: str, observations: Iterable[Observation]) -> None:
        self.observations += [(sensor, observation) for observation in observations]

    def add_facts(self, **facts: Any) -> None:
        self.facts |= facts

    def add_tonnes(self, tally: Tally, basis: str) -> None:
        for start, sums in zip(tally.starts.tolist(), tally.sums.tolist(), strict=True):
            earlier = self.slots.get((start, basis))
            self.slots[start, basis] = [*map(add, earlier, sums)] if earlier else sums

    def readings(self, time: int) -> bytes | None:
        return self.samples.get(time) or self.history.readings(time)

    def sample_before(self, time: int) -> int:
        return max([self.history.sample_before(time), *(each for each in self.samples if each < time)])

    def rows_between(self, after: int, until: int) -> list[Row]:
        waiting = [row for row in self.rows.values() if after < row.time <= until]
        return self.history.rows(after, until) + waiting

    def slots_between(self, since: int, before: int = NEVER) -> list[Slot]:
        waiting = [(*key, *sums) for key, sums in self.slots.items() if since <= key[0] < before]
        return sorted(self.history.slots(since, before) + waiting, key=itemgetter(0, 1))

    def commit(
        self,
        *,
        durable: bool,
        event: Event | None = None,
        lab: Lab | None = None,
        snapshot: tuple[str, object] | None = None,
        keep: tuple[int, int] | None = None,
        rewrite: Callable[[History], None] | None = None,
        **facts: Any,
    ) -> None:
        """One transaction: all that is waiting, then what is given. Raises `NotStored`.

        Any commit survives a killed process; a `durable` one survives a power cut too. `keep` is a time
        and a count: rows go only if they are older than the one, and not among the newest of the other.
        A `rewrite` changes what the state was built from, so the snapshot goes with it.
        """
        try:
            # Scans must not each wait for a lock that another program is known to hold.
            self._set("busy_timeout", 0 if self.problem and not durable else 2000)
            self._set("synchronous", "FULL" if durable else "NORMAL")
            self.database.execute("BEGIN IMMEDIATE")
            with self.database:
                self._write_waiting(self.facts | facts)
                if rewrite:
                    rewrite(self.history)
                    self.database.execute("DELETE FROM snapshot")
                if event:
                    self.database.execute(f"INSERT INTO events VALUES {places(Event)}", event)
                if lab:
                    self.database.execute(f"REPLACE INTO labs VALUES {places(Lab)}", lab)
                if snapshot:
                    self._write_snapshot(*snapshot)
                if keep:
                    self._expire(*keep)
        except sqlite3.Error as error:
            problem = failure(error, "written")
            if self.problem is None:
                log.error(problem, extra={"sensor": self.name})
            self.problem = problem
            self._drop_oldest()
            busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            raise (Locked if busy else NotStored)(problem) from None
        self.edition += bool(event or rewrite or self.outcomes)
        if self.problem:
            log.info("The history is being written again.", extra={"sensor": self.name})
        self.samples, self.rows, self.slots, self.outcomes, self.facts = {}, {}, {}, [], {}
        self.observations, self.problem, self.dropped = [], None, False

    def release_reserve(self) -> None:
        with suppress(OSError):
            self.reserve.unlink()

    def _set(self, pragma: str, value: object) -> None:
        if self._pragmas.get(pragma) != value:
            self.database.execute(f"PRAGMA {pragma} = {value}")
            self._pragmas[pragma] = value

    def _expire(self, since: int, count: int) -> None:
        """Lab results, events and tonnes are small, and are kept. The fact `rows` saves counting them all."""
        execute = self.database.execute
        stored, counted = self.history.fact("rows", (0, LONG_AGO))
        new, last = execute("SELECT count(*), max(time) FROM estimates WHERE time > ?", (counted,)).fetchone()
        stored += new
        query = "SELECT time FROM estimates ORDER BY time LIMIT 1 OFFSET ?"
        if stored > count and (oldest_kept := execute(query, (stored - count,)).fetchone()):
            since = min(since, *oldest_kept)
            execute("DELETE FROM samples WHERE time < ?", (since,))
            stored -= execute("DELETE FROM estimates WHERE time < ?", (since,)).rowcount
        execute("REPLACE INTO facts VALUES ('rows', ?)", (json.dumps([stored, last or counted]),))

    def _write_snapshot(self, key: str, state: object) -> None:
        data, named = pack(state)
        self.database.execute("DELETE FROM snapshot")
        # Not as a parameter: the cached statement would keep a copy of these megabytes.
        text, arrays = json.dumps(data), safetensors.numpy.save(named)
        query = "INSERT INTO snapshot VALUES (?, ?, zeroblob(?))"
        row = self.database.execute(query, (key, text, len(arrays))).lastrowid
        with self.database.blobopen("snapshot", "arrays", row or 0) as blob:
            blob.write(arrays)

    def _write_waiting(self, facts: Mapping[str, Any]) -> None:
        def write(query: str, records: Collection[Any]) -> None:
            if records:
                self.database.executemany(query, records)

        for name, value in facts.items():
            self.database.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))
        write("INSERT INTO samples VALUES (?, ?)", self.samples.items())
        write(f"INSERT INTO estimates VALUES {places(Row)}", self.rows.values())
        write(ADD_TONNES, [(*key, *sums) for key, sums in self.slots.items()])
        for sensor, observation in self.observations:
            data, named = pack(observation)
            stored = sensor, observation.sampled, json.dumps(data), safetensors.numpy.save(named)
            self.database.execute("REPLACE INTO lessons VALUES (?, ?, ?, ?)", stored)
        write(
            "UPDATE labs SET status = ?, estimate = ?, rejection = ? "
            "WHERE sampled = ? AND status IN ('waiting', 'rejected')",
            [
                ("rejected" if each.rejection else "applied", each.estimate, each.rejection, each.sampled)
                for each in self.outcomes
            ],
        )

    def _drop_oldest(self) -> None:
        for waiting in self.samples, self.rows:
            for time in list(islice(waiting, max(0, len(waiting) - MOST_WAITING))):
                del waiting[time]
                if not self.dropped:
                    log.error("The oldest unwritten rows are being dropped.", extra={"sensor": self.name})
                self.dropped = True


@cache
def places(record: type[Event | Lab | Row]) -> str:
    """A record's fields are its table's columns, in order."""
    return f"({', '.join('?' * len(record._fields))})"
