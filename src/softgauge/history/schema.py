"""The SQLite file, which is a stored format: its tables, its migrations, and opening it.

A new file goes through every step, as an old one does. A released step never changes. A step adds columns
only at a table's end, each with a default there and in its record in `history`: a reader, which migrates
nothing, then gets the same records from a file of any version.
"""

import sqlite3
from pathlib import Path

from softgauge.core.errors import UserError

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
"""

_STEPS = (_TO_1, _TO_2, _TO_3)
VERSION = len(_STEPS)

_REMEDIES = {
    sqlite3.SQLITE_FULL: "Make room on the disk",
    sqlite3.SQLITE_BUSY: "Close the other program that has the file open",
    sqlite3.SQLITE_READONLY: "Give the service's user the right to write there",
    sqlite3.SQLITE_CANTOPEN: "Check that the folder is there, and that this user may write to it",
    sqlite3.SQLITE_CORRUPT: "Restore the file from a backup",
    sqlite3.SQLITE_NOTADB: "Restore the file from a backup",
}


def remedy(error: sqlite3.Error) -> str:
    """An extended result code has its primary code in the low byte."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return _REMEDIES.get(code, "Check that the disk is connected and has room")


def failure(error: sqlite3.Error, verb: str) -> str:
    return f"The history cannot be {verb} ({error}). {remedy(error)}."


def connect(folder: Path, *, write: bool) -> sqlite3.Connection:
    """The caller sees to it that one thread uses the connection at a time."""
    path = folder / FILE
    try:
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else 'rw'}"
        # SQLite takes the server of a Windows share for an authority, unless it is moved into the path.
        uri = uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)
        database = sqlite3.connect(uri, timeout=2, isolation_level=None, check_same_thread=False, uri=True)
        try:
            _prepare(database, path, write)
        except BaseException:
            database.close()
            raise
    except sqlite3.Error as error:
        raise UserError(f"Cannot open {path}: {error}. {remedy(error)}, or give another `state=`.") from None
    return database


def _prepare(database: sqlite3.Connection, path: Path, write: bool) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise UserError(
            f"{path} has schema version {version}, from a newer softgauge; this one reads up to {VERSION}. "
            "Upgrade softgauge."
        )
    database.execute(f"PRAGMA cache_size = -{64 if write else 256}")
    if not write:
        database.execute("PRAGMA query_only = ON")
        return
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA journal_size_limit = 8000000")
    if steps := "".join(_STEPS[version:]):
        database.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
