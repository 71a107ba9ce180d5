"""The queries on a history's warnings, each of which says that an output may go beyond one of its limits."""

from softgauge.core.times import LONG_AGO
from softgauge.history.reading import History
from softgauge.history.schema import WarningRecord


def warnings_since(history: History, time: int = LONG_AGO) -> list[WarningRecord]:
    """The warnings that had not cleared by that time, in the order that they were raised."""
    return _where(history, "cleared ISNULL OR cleared > ?", time)


def latest_warnings(history: History) -> list[WarningRecord]:
    """The latest warning of each limit."""
    return _where(history, "(side, raised) IN (SELECT side, max(raised) FROM warnings GROUP BY side)")


def unacknowledged_warnings(history: History, until: int) -> list[WarningRecord]:
    """The warnings up to that time that nobody has acknowledged."""
    return _where(history, "acknowledged ISNULL AND raised <= ?", until)


def _where(history: History, condition: str, *values: int) -> list[WarningRecord]:
    execute = history.database.execute
    if not execute("PRAGMA table_info(warnings)").fetchall():  # A reader migrates no older file.
        return []
    records = execute(f"SELECT * FROM warnings WHERE {condition} ORDER BY raised", values)
    return list(map(WarningRecord._make, records))
