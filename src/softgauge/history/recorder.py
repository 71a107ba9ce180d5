"""Writing a history. What a full disk refuses waits in memory, and goes in with the next commit."""

import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import add, itemgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from softgauge.core.samples import Block
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.features import Observation
from softgauge.correction.outcomes import Outcome
from softgauge.history.reading import History
from softgauge.history.schema import (
    EstimateRow,
    Event,
    LabRecord,
    Slot,
    WarningRecord,
    connect,
    from_blobs,
    storage_error,
    to_blobs,
    to_columns,
)
from softgauge.tonnage import Tally

MOST_WAITING = 20_000
"""The most samples and rows that wait: a day of 5 s scans. Older ones are dropped, but not their tonnes."""
_RESERVE_BYTES = 8_000_000
"""Room for the waiting rows in the write-ahead log, with a few tens of tags."""
_LOCK_WAIT_MS = 2000

ADD_TONNES = """INSERT INTO tonnes VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (slot, basis)
    DO UPDATE SET tonnes = tonnes + excluded.tonnes, measured = measured + excluded.measured,
    uncertain_tonnes = uncertain_tonnes + excluded.uncertain_tonnes,
    uncertain = uncertain + excluded.uncertain,
    lower = lower + excluded.lower, upper = upper + excluded.upper"""
_SET_OUTCOME = """UPDATE labs SET status = ?, estimate = ?, rejection = ?
    WHERE sampled = ? AND (status IN ('waiting', 'rejected') OR status = 'applied' AND ?)"""


class Recorder:
    """The writer of one history. The `add` methods collect records in memory, and `commit` stores them."""

    def __init__(self, folder: Path, name: str, *, with_reserve: bool = True) -> None:
        self.log = logging.LoggerAdapter(logging.getLogger(__name__), {"sensor": name})
        self.database = connect(folder, write=True)
        self.history = History(self.database)
        self.problems: dict[str, str | None] = {"written": None, "read": None}
        """Why the history cannot be written at present, and why it cannot be read."""
        self.edits = 0
        """The number of commits that have changed a lab result or added an event."""
        self._reserve = folder / "reserve"
        """A file that holds room on the disk, and is deleted to make the last commit of a stop succeed."""
        self.reserve_problem: str | None = None
        """Why the reserve is short, so that a stop on a full disk might lose rows."""
        self._clear()
        if with_reserve:
            self.fill_reserve()

    def _clear(self) -> None:
        """Forget the records that wait to be written."""
        self.samples: dict[int, bytes] = {}
        """By time, as from `to_blobs`."""
        self._rows: dict[int, EstimateRow] = {}
        self._sums: dict[tuple[int, str], list[float]] = {}
        """By a slot's start and basis, the `Sums` to add to it."""
        self._outcomes: list[Outcome] = []
        self._observations: list[tuple[str, int, str, bytes]] = []
        self._warnings: list[WarningRecord] = []
        self._facts: dict[str, Any] = {}
        self.dropped = False
        """Whether samples were dropped. No replay can then rebuild the state, so it needs a snapshot."""

    def add_samples(self, block: Block) -> None:
        """Add samples."""
        self.samples.update(zip(block.times.tolist(), to_blobs(block.values), strict=True))

    def add_rows(self, rows: list[EstimateRow]) -> None:
        """Add estimates."""
        self._rows.update((row.time, row) for row in rows)

    def add_outcomes(self, sensor_id: str, outcomes: Iterable[Outcome]) -> None:
        """Add what a sensor made of lab results: applied or rejected, and what it saw of each."""
        for outcome in outcomes:
            self._outcomes.append(outcome)
            if outcome.observation:
                self.add_observations(sensor_id, [outcome.observation])

    def add_observations(self, sensor_id: str, observations: Iterable[Observation]) -> None:
        """Add what a sensor saw of lab results, so that it can relearn them once their samples are gone."""
        for observation in observations:
            self._observations.append((sensor_id, observation.sampled, *to_columns(observation)))

    def add_warning(self, warning: WarningRecord) -> None:
        """Add a warning, or what has become of one."""
        self._warnings.append(warning)

    def add_facts(self, **facts: Any) -> None:
        """Set some of the facts that `schema` lists."""
        self._facts |= facts

    def add_tonnes(self, tally: Tally, basis: str) -> None:
        """Add tonnes to their slots."""
        for start, sums in zip(tally.starts.tolist(), tally.sums.tolist(), strict=True):
            earlier = self._sums.get((start, basis))
            self._sums[start, basis] = [*map(add, earlier, sums)] if earlier else sums

    def readings(self, time: int) -> bytes | None:
        """As `History.readings`, with the samples that wait."""
        return self.samples.get(time) or self.history.readings(time)

    def rows_completed(self, first: int, last: int) -> list[EstimateRow]:
        """The estimates, stored or waiting, that the samples from `first` to `last` completed."""
        after = max([self.history.sample_before(first), *(time for time in self.samples if time < first)])
        return self.rows(after, last)

    def rows(self, after: int, until: int) -> list[EstimateRow]:
        """As `History.rows`, with those that wait."""
        waiting = [row for row in self._rows.values() if after < row.time <= until]
        return self.history.rows(after, until) + waiting

    def next_samples(self, after: int, until: int, width: int) -> Block | None:
        """The first chunk of `History.samples`, or else the samples that wait."""
        return next(self.history.samples(after, until, width), None) or self.waiting_samples(
            width, after, until
        )

    def waiting_samples(self, width: int, after: int = LONG_AGO, until: int = NEVER) -> Block | None:
        """The samples that are not stored yet, if there are any."""
        times = [time for time in self.samples if after < time <= until]
        if not times:
            return None
        return Block(np.array(times, np.int64), from_blobs((self.samples[time] for time in times), width))

    def slots(self, since: int) -> list[Slot]:
        """As `History.slots`, with the tonnes that wait. A slot may then come twice."""
        waiting = [slot for slot in self._waiting_slots() if slot[0] >= since]
        return sorted(self.history.slots(since) + waiting, key=itemgetter(0))

    def commit(
        self,
        *,
        durable: bool = True,
        event: Event | None = None,
        lab: LabRecord | None = None,
        warnings: Iterable[WarningRecord] = (),
        snapshot: tuple[str, object] | None = None,
        keep: tuple[int, int] | None = None,
        rewrite: Callable[[History], None] | None = None,
        **facts: Any,
    ) -> None:
        """Store all that waits and all that is given, in one transaction. Raises `NotStored`.

        If it fails, what waited still waits, and what was given is forgotten.

        durable: survive a power cut too. Any commit survives a killed process.
        snapshot: a key and a state, which replace the last snapshot.
        keep: the arguments of `_expire`.
        rewrite: changes past records. The snapshot was built from them, so it is deleted.
        """
        execute = self.database.execute
        # Scans must not each wait for a lock that another program is known to hold.
        wait_ms = 0 if self.problems["written"] and not durable else _LOCK_WAIT_MS
        try:
            execute(f"PRAGMA busy_timeout = {wait_ms}")
            execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            execute("BEGIN IMMEDIATE")
            with self.database:
                self._write_waiting(self._facts | facts)
                if rewrite or snapshot:
                    execute("DELETE FROM snapshot")
                if rewrite:
                    rewrite(self.history)
                if event:
                    put_records(self.database, "INSERT INTO events", [event])
                if lab:
                    put_records(self.database, "REPLACE INTO labs", [lab])
                put_records(self.database, "REPLACE INTO warnings", warnings)
                if snapshot:
                    self._write_snapshot(*snapshot)
                if keep:
                    self._expire(*keep)
        except sqlite3.Error as error:
            self.report("written", error)
            self._drop_oldest()
            raise storage_error(error, "The history cannot be written") from None
        self.edits += bool(event or rewrite or self._outcomes)
        self.report("written", None)
        self._clear()

    def report(self, verb: Literal["written", "read"], error: sqlite3.Error | None) -> None:
        """Note how the last try to write or read went. A problem is logged when it begins and ends."""
        problem = str(storage_error(error, f"The history cannot be {verb}")) if error else None
        if problem and not self.problems[verb]:
            self.log.error(problem)
        if self.problems[verb] and not problem:
            self.log.info(f"The history is being {verb} again.")
        self.problems[verb] = problem

    def fill_reserve(self) -> None:
        """Grow the reserve to its full size, as far as that takes at most half of the room that there is."""
        try:
            with self._reserve.open("ab") as file:
                held = file.tell()
                size = min(_RESERVE_BYTES, (held + shutil.disk_usage(self._reserve.parent).free) // 2)
                file.write(os.urandom(max(0, size - held)))  # Zeros might be compressed away.
            cause = "the disk is nearly full" if max(size, held) < _RESERVE_BYTES else None
        except OSError as error:
            cause = error.strerror or str(error)
        problem = cause and (
            f"The history has no full reserve ({cause}), so a stop on a full disk would lose rows. "
            "Make room on the disk."
        )
        if problem and not self.reserve_problem:
            self.log.warning(problem)
        self.reserve_problem = problem

    def release_reserve(self) -> None:
        """Give the reserve's room back to the disk."""
        with suppress(OSError):
            self._reserve.unlink()

    def _waiting_slots(self) -> list[Slot]:
        return [(*key, *sums) for key, sums in self._sums.items()]

    def _write_waiting(self, facts: dict[str, Any]) -> None:
        database = self.database
        put_records(database, "REPLACE INTO facts", [(name, json.dumps(facts[name])) for name in facts])
        put_records(database, "INSERT INTO samples", self.samples.items())
        put_records(database, "INSERT INTO estimates", self._rows.values())
        put_records(database, "REPLACE INTO lessons", self._observations)
        put_records(database, "REPLACE INTO warnings", self._warnings)
        database.executemany(ADD_TONNES, self._waiting_slots())
        for outcome in self._outcomes:
            status = "rejected" if outcome.rejection else "applied"
            database.execute(
                _SET_OUTCOME, (status, outcome.estimate, outcome.rejection, outcome.sampled, outcome.revised)
            )

    def _write_snapshot(self, key: str, state: object) -> None:
        text, arrays = to_columns(state)
        # The arrays are no parameter, since the cached statement would keep a copy of these megabytes.
        inserted = self.database.execute(
            "INSERT INTO snapshot VALUES (?, ?, zeroblob(?))", (key, text, len(arrays))
        )
        with self.database.blobopen("snapshot", "arrays", inserted.lastrowid or 0) as blob:
            blob.write(arrays)

    def _expire(self, since: int, count: int) -> None:
        """Delete the samples and estimates that are both older than `since` and not among the newest `count`.

        The fact `rows` spares counting millions of them each time. The other tables are small, and are kept.
        """
        execute = self.database.execute
        stored, counted_until = self.history.fact("rows", (0, LONG_AGO))
        query = "SELECT count(*), ifnull(max(time), :until) FROM estimates WHERE time > :until"
        new, counted_until = execute(query, {"until": counted_until}).fetchone()
        stored += new
        if stored > count:
            query = "SELECT min(time, ?) FROM estimates ORDER BY time LIMIT 1 OFFSET ?"
            for oldest_kept in execute(query, (since, stored - count)).fetchall():
                execute("DELETE FROM samples WHERE time < ?", oldest_kept)
                stored -= execute("DELETE FROM estimates WHERE time < ?", oldest_kept).rowcount
        execute("REPLACE INTO facts VALUES ('rows', ?)", [json.dumps([stored, counted_until])])

    def _drop_oldest(self) -> None:
        for waiting in self.samples, self._rows:
            for time in list(waiting)[:-MOST_WAITING]:
                del waiting[time]
                if not self.dropped:
                    self.log.error("The oldest unwritten rows are being dropped.")
                self.dropped = True


def put_records(database: sqlite3.Connection, command: str, records: Iterable[tuple[Any, ...]]) -> None:
    """Run a command such as `INSERT INTO events` for each record, whose fields are the table's columns."""
    for record in records:
        database.execute(f"{command} VALUES ({','.join('?' * len(record))})", record)
