"""The history's SQLite file, which is a stored format: its tables, their records, and opening it.

A new file goes through every migration step, as an old one does. A released step never changes. A step adds
columns only at a table's end, each with a default there and in its record class here. A reader, which
migrates nothing, then gets the same records from a file of any version.

All times and durations are in nanoseconds. Times are on the history's `TimeBase`, unless stated otherwise.

The table `facts` holds small values as JSON:

    tags                 the tag of each column of the samples
    utc, zone            the `TimeBase`
    entry_offset         the offset from UTC of the first typed time, if that came before any sample
    active, previous     the ids of the version in service, and of the one that it replaced
    quantity             the target, unit and horizon of the estimates
    folder, rolled_back  from earlier releases, which kept versions here
    unit, shifts         from the service's configuration, for reports
    drift                the findings of the drift alarm, while it stands
    held                 a posted sample that waits for a later one to confirm its date
    link                 `Link.memory`
    rows                 the number of estimates, and the time up to which they were counted
    redatings            the fields of each `Misdated` that was moved

A calculated output's history has no samples, and these facts:

    since                the time of its leader's last sample when it was first served
    followed             by its leader's name, how many of that one's `redatings` it has followed
"""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors.numpy

from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.storage import Value, pack, sqlite_uri, unpack
from softgauge.limits import Side

FILE = "history.sqlite"

_TO_1 = """
-- Times are nanoseconds since 1970: UTC, or as written when the fact `utc` is false.
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
-- Little-endian doubles in the order of the fact `tags`, which only grows. NaN: no entry. Infinity: bad.
CREATE TABLE samples (time INTEGER PRIMARY KEY, readings BLOB NOT NULL);
CREATE TABLE estimates (
    time INTEGER PRIMARY KEY, estimate REAL, lower REAL, upper REAL, quality TEXT NOT NULL,
    reason TEXT NOT NULL, uncorrected REAL, dry_tph REAL
);
CREATE TABLE tonnes (
    slot INTEGER, basis TEXT, tonnes REAL NOT NULL, measured INTEGER NOT NULL, PRIMARY KEY (slot, basis)
) WITHOUT ROWID;
-- Never changed or deleted. `after` is the last sample before the event; `recorded` is always UTC.
CREATE TABLE events (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, time INTEGER NOT NULL, after INTEGER NOT NULL,
    recorded INTEGER NOT NULL, note TEXT NOT NULL,
    lab INTEGER, value REAL, available INTEGER, replaces INTEGER
);
CREATE INDEX events_by_lab ON events (lab);
CREATE INDEX events_by_time ON events (time);
-- Each lab result as it now stands.
CREATE TABLE labs (
    id INTEGER PRIMARY KEY, sampled INTEGER NOT NULL, value REAL NOT NULL, available INTEGER NOT NULL,
    status TEXT NOT NULL, estimate REAL, rejection TEXT
);
CREATE INDEX labs_by_time ON labs (sampled);
-- Only a cache, and no part of the format: without it, the state is rebuilt from samples and events.
CREATE TABLE snapshot (key TEXT NOT NULL, json TEXT NOT NULL, arrays BLOB NOT NULL);
"""

_TO_2 = """
ALTER TABLE events ADD COLUMN who TEXT NOT NULL DEFAULT '';
-- A composite is the mean over this span, which ends at its sampling time.
ALTER TABLE events ADD COLUMN span INTEGER NOT NULL DEFAULT 0;
ALTER TABLE labs ADD COLUMN span INTEGER NOT NULL DEFAULT 0;
-- What a sensor knew of each lab result's rows, so that it can learn from it again when they have expired.
CREATE TABLE lessons (
    sensor TEXT, sampled INTEGER, json TEXT NOT NULL, arrays BLOB NOT NULL, PRIMARY KEY (sensor, sampled)
);
-- The figure as it was entered, if that was in another unit. Version 1 had it only in the note.
ALTER TABLE labs ADD COLUMN typed REAL;
ALTER TABLE labs ADD COLUMN typed_unit TEXT;
UPDATE labs SET (typed, typed_unit) = (
    SELECT CAST(tail AS REAL), substr(tail, instr(tail, ' ') + 1) FROM (
        SELECT note, substr(note, instr(note, 'entered as ') + 11) AS tail FROM events
        WHERE lab = labs.id AND value NOTNULL ORDER BY id DESC LIMIT 1
    ) WHERE instr(note, 'entered as ')
        AND substr(tail, instr(tail, ' ') + 1) IN ('percent_solids', 'pulp_sg', 'kg/m3')
);
-- The parts of `tonnes` and `measured` that were in doubt, and the limits, which version 1 did not count.
ALTER TABLE tonnes ADD COLUMN uncertain_tonnes REAL NOT NULL DEFAULT 0;
ALTER TABLE tonnes ADD COLUMN uncertain INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tonnes ADD COLUMN lower REAL;
ALTER TABLE tonnes ADD COLUMN upper REAL;
CREATE INDEX snapshot_by_key ON snapshot (key);
INSERT INTO facts SELECT 'rolled_back', CASE WHEN instr(note, '(previous)') THEN 'true' ELSE 'false' END
    FROM events WHERE kind = 'swap' ORDER BY id DESC LIMIT 1;
"""

_TO_3 = """
-- The maintenance event that a withdrawal takes back. Events' times now move when a wrong clock is corrected.
ALTER TABLE events ADD COLUMN undoes INTEGER;
ALTER TABLE estimates ADD COLUMN lower_90 REAL;
ALTER TABLE estimates ADD COLUMN upper_90 REAL;
ALTER TABLE estimates ADD COLUMN present REAL;
ALTER TABLE estimates ADD COLUMN low_probability REAL;
ALTER TABLE estimates ADD COLUMN low_warning INTEGER;
ALTER TABLE estimates ADD COLUMN high_probability REAL;
ALTER TABLE estimates ADD COLUMN high_warning INTEGER;
CREATE TABLE warnings (
    side TEXT, raised INTEGER, "limit" REAL NOT NULL, cleared INTEGER,
    acknowledged INTEGER, who TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (side, raised)
) WITHOUT ROWID;
"""

_STEPS = (_TO_1, _TO_2, _TO_3)
VERSION = len(_STEPS)

SAME_TIME_NS = 999
"""Users give times in whole microseconds, so one that is up to this much later is the same time to them."""

_REMEDIES = {
    sqlite3.SQLITE_FULL: "Make room on the disk.",
    sqlite3.SQLITE_BUSY: "Close the other program that has the file open.",
    sqlite3.SQLITE_READONLY: "Give the service's user the right to write there.",
    sqlite3.SQLITE_CANTOPEN: "Check that the folder is there, and that this user may write to it.",
    sqlite3.SQLITE_CORRUPT: "Restore the file from a backup.",
    sqlite3.SQLITE_NOTADB: "Restore the file from a backup.",
}


class EstimateRow(NamedTuple):
    """A record of `estimates`: a sensor's output for one period. A number is None where it is unknown."""

    time: int
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: str
    reason: str
    uncorrected: float | None
    """The estimate without the lab correction."""
    dry_tph: float | None
    lower_90: float | None = None
    upper_90: float | None = None
    present: float | None = None
    """These three are as in `Estimates`."""
    low_probability: float | None = None
    """This and the rest are the `Risk` of each limit that was set."""
    low_warning: bool | None = None
    high_probability: float | None = None
    high_warning: bool | None = None

    @property
    def bias(self) -> float | None:
        """The lab correction."""
        return None if self.estimate is None or self.uncorrected is None else self.estimate - self.uncorrected


EventKind = Literal[
    "lab",
    "correction",
    "withdrawal",
    "confirmation",
    "maintenance",
    "swap",
    "alarm",
    "acknowledgement",
    "redating",
]


class Event(NamedTuple):
    """A record of `events`: something that a person or the service did. It is never deleted."""

    id: int
    kind: EventKind
    time: int
    """The time that it concerns. For a lab result, that is the sampling time."""
    after: int
    """The time of the last sample before it was entered, which gives its place in a replay."""
    recorded: int
    """When it was entered, in UTC."""
    note: str
    lab: int | None = None
    """The id of the lab result that it concerns."""
    value: float | None = None
    """With `available` and `span`, the result's figures, if this event gives it any. See `LabRecord`."""
    available: int | None = None
    replaces: int | None = None
    """The sampling time of the result that this event takes back."""
    who: str = ""
    span: int = 0
    undoes: int | None = None
    """The id of the maintenance event that this one withdraws."""


class LabRecord(NamedTuple):
    """A record of `labs`: a lab result as it stands after all its events."""

    id: int
    sampled: int
    """A sensor knows a result by this time, so results of the same time are stored a nanosecond apart."""
    value: float
    available: int
    """From when the sensor may use it."""
    status: Literal["waiting", "applied", "rejected", "withdrawn"]
    estimate: float | None = None
    """The estimate that the sensor compared it with."""
    rejection: str | None = None
    """Why the sensor rejected it."""
    span: int = 0
    """The time that a composite is the mean of, which ends at `sampled`. Zero for a grab sample."""
    typed: float | None = None
    """With `typed_unit`, the figure as it was entered, if that was not in the sensor's unit."""
    typed_unit: str | None = None


class WarningRecord(NamedTuple):
    """A record of `warnings`: a time in which the target was likely enough to be beyond a limit."""

    side: Side
    raised: int
    limit: float
    cleared: int | None = None
    acknowledged: int | None = None
    """When `who` acknowledged it, in UTC."""
    who: str = ""
    note: str = ""


Slot = tuple[Any, ...]
"""A record of `tonnes`: a five-minute slot's start, the `Tonnage.basis` of its tonnes, then its `Sums`."""
EMPTY_SLOT: Slot = (0, "", 0.0, 0, 0.0, 0, None, None)
"""The defaults of the columns of `tonnes`, for those that an older file lacks."""


class NotStored(UserError):
    """The history cannot be read or written, so a request changed nothing."""


class Locked(NotStored):
    """Another program holds the history, so the same request may succeed later."""


def storage_error(error: sqlite3.Error, finding: str) -> NotStored:
    """An error of SQLite as one for users: the `finding`, SQLite's own words, and a remedy."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    remedy = _REMEDIES.get(primary_code, "Check that the disk is connected and has room.")
    kind = Locked if primary_code == sqlite3.SQLITE_BUSY else NotStored
    return kind(f"{finding} ({error}).", remedy)


def to_blobs(values: Floats) -> list[bytes]:
    """Each row of `values` [samples, tags] as the table `samples` stores it."""
    return [row.tobytes() for row in values.astype("<f8")]


def from_blobs(blobs: Iterable[bytes], width: int) -> Floats:
    """The inverse of `to_blobs`, [samples, width]. A tag that was added later is NaN in earlier samples."""
    no_entries = np.full(width, np.nan, "<f8").tobytes()
    padded = b"".join(blob + no_entries[len(blob) :] for blob in blobs)
    return np.frombuffer(padded, "<f8").reshape(-1, width)


def to_columns(value: object) -> tuple[str, bytes]:
    """A dataclass as the columns `json` and `arrays` store it."""
    data, arrays = pack(value)
    return json.dumps(data), safetensors.numpy.save(arrays)


def from_columns(kind: type[Value], text: str, arrays: bytes) -> Value:
    """The inverse of `to_columns`."""
    return unpack(kind, json.loads(text), safetensors.numpy.load(arrays))


def connect(folder: Path, *, write: bool) -> sqlite3.Connection:
    """Open the history in `folder`. For writing, it is made or migrated. Use it in one thread at a time."""
    path = folder / FILE
    uri = sqlite_uri(path, "mode=rwc" if write else "mode=rw")
    try:
        database = sqlite3.connect(uri, timeout=2, isolation_level=None, check_same_thread=False, uri=True)
        try:
            _prepare(database, path, write)
        except BaseException:
            database.close()
            raise
    except sqlite3.Error as error:
        failure = storage_error(error, f"Cannot open {path}")
        raise UserError(failure.finding, *failure.remedies, "Or use another `state=`.") from None
    return database


def _prepare(database: sqlite3.Connection, path: Path, write: bool) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise UserError(
            f"{path} has schema version {version}, from a newer softgauge; this one reads up to {VERSION}.",
            "Upgrade softgauge.",
        )
    # The caches are small (in KiB), since a service holds a connection for each of many sensors.
    if not write:
        database.executescript("PRAGMA cache_size = -256; PRAGMA query_only = ON")
        return
    database.executescript(
        "PRAGMA cache_size = -64; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000"
    )
    if version < VERSION:
        steps = "".join(_STEPS[version:])
        database.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
