"""Time zones: those that a table names, clock changes, and the times that users type."""

import datetime as dt
import re
import zoneinfo
from collections import defaultdict
from collections.abc import Collection
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Question, UserError
from softgauge.core.text import counted
from softgauge.core.times import DAY, NO_TIME, SECOND
from softgauge.historian.dates import (
    OFFSET,
    ZONE_NAME,
    Stamps,
    newest_first,
    offset_seconds,
    read_stamps,
    whole_numbers,
)
from softgauge.historian.table import Column, ColumnList, Table, text_cells

_UTC = re.compile(rf"(?:UTC|GMT|Utc|(?<![a-z])utc)(?![a-z]) ?(?:{OFFSET})?")
"""`UTC` or `GMT+2`, also in a name such as `TimeUtc`."""
_ZONE_AFTER_CLOCK = rf"(?i)[0-9]:[0-9].*?(?P<name>{ZONE_NAME})"


def zone_columns(table: Table) -> list[Column]:
    """The columns that give each row's zone."""
    return [
        column
        for column in table.matching("tz|tzcd|timezone|timezonecode|zone")
        if all(_UTC.fullmatch(cell) or cell in _offsets_by_abbreviation() for cell in column.distinct)
    ]


def row_offsets_s(table: Table, columns: ColumnList, stamps: Stamps) -> Floats:
    """[rows], the offsets from UTC of the times that were read from these columns, or NaN for a local time.

    An offset in a cell counts first, then a zone in a column of its own, in the cell, and in the heading.
    """
    zones = zone_columns(table)
    for column in columns:
        if any(re.search(_ZONE_AFTER_CLOCK, cell) for cell in column.sample()):
            (names,) = pc.extract_regex(column.cells, _ZONE_AFTER_CLOCK).flatten()
            zones.append(Column(pc.utf8_upper(names)))
    heading = " ".join(f"{column.name} {column.unit or ''}" for column in columns)
    in_heading = [name for name in re.findall(ZONE_NAME, heading, re.I) if name in _offsets_by_abbreviation()]
    if _UTC.search(heading):
        in_heading = [heading]
    offset_of = partial(_zone_offset_s, table, columns[0])
    offsets = np.broadcast_to(stamps.offset_s, len(table))
    fallbacks: list[Floats | float] = [zone.map(offset_of, np.nan) for zone in zones]
    fallbacks += map(offset_of, in_heading)
    for fallback in fallbacks:
        offsets = np.where(np.isnan(offsets), fallback, offsets)
    return offsets


def _zone_offset_s(table: Table, column: Column, name: str) -> float:
    """The offset of `UTC+8` or `AWST`. NaN for an unknown abbreviation, which `timezone=` stands in for."""
    utc = _UTC.search(name)
    if utc:
        return offset_seconds(utc)
    meanings = _offsets_by_abbreviation().get(name, set())
    zone = table.options.timezone
    seasons = _seasons(zone) if zone else {}
    if name in seasons or (zone and not meanings):
        return seasons.get(name, np.nan)
    offsets = meanings.intersection(seasons.values()) or meanings
    if len(offsets) == 1:
        return next(iter(offsets))
    raise Question(
        f"the times under {column.heading!r} are in {name}, which "
        f"{'stands for several zones' if meanings else 'is not a known zone'}.",
        "Give theirs with `timezone=`, such as America/Chicago.",
        place=table.excerpt(column),
    )


def _seasons(zone: str) -> dict[str, float]:
    """A zone's abbreviations in January and July, with their offsets in seconds."""
    times = [dt.datetime(2024, month, 15, tzinfo=zoneinfo.ZoneInfo(zone)) for month in (1, 7)]
    return {f"{time:%Z}": time.replace(tzinfo=dt.UTC).timestamp() - time.timestamp() for time in times}


@cache
def _offsets_by_abbreviation() -> dict[str, set[float]]:
    """The offsets in seconds that each abbreviation has in the tz database."""
    offsets = defaultdict(set)
    for zone in zoneinfo.available_timezones():
        for name, offset_s in _seasons(zone).items():
            offsets[name].add(offset_s)
    return offsets


def to_utc(table: Table, column: Column, rows: Ints, wall: Ints, offset_s: Floats) -> tuple[Ints, bool]:
    """The times of these `rows` of a column, and whether they are now UTC. Without any zone, they stay.

    `wall` and `offset_s` are the rows' times as written, in the order written. A time in a repeated hour
    that this order cannot place becomes `NO_TIME`.
    """
    zone = table.options.timezone
    local = np.isnan(offset_s)
    if zone is None and local.all():
        return wall, False
    table.context.offsets_s.update(pd.unique(offset_s[~local]).astype(int).tolist())
    times = wall - whole_numbers(offset_s) * SECOND
    if not local.any():
        return times, True
    if zone is None:
        raise Question(
            "this time has no offset, though others have one.",
            "Give its zone with `timezone=`.",
            place=table.excerpt(column, rows[local][0]),
        )
    early, late = _both_meanings(wall, zone)
    skipped = local & (early == NO_TIME)
    if skipped.any():
        raise Question(
            f"{pd.Timestamp(wall[skipped][0])} does not exist in {zone}, where the clocks went forward.",
            "Check `timezone=`; for a clock without summer time give one such as Etc/GMT-1 for UTC+1.",
            place=table.excerpt(column, rows[skipped][0]),
        )
    times[local] = early[local]
    repeated = np.flatnonzero(local & (early != late))
    if newest_first(wall):
        repeated = repeated[::-1]
    change = np.round((wall[repeated] - wall[repeated[:1]].sum()) / (30 * DAY))  # Changes are months apart.
    for hour in (repeated[change == number] for number in np.unique(change)):
        is_late = _second_pass(wall[hour])
        if is_late is None:
            times[hour] = NO_TIME
            table.note(
                f"{table.at(rows[hour[0]])}: left out {counted(len(hour), 'row')} in the hour that {zone} "
                "repeats, since nothing shows which of the two is meant."
            )
        else:
            times[hour[is_late]] = late[hour[is_late]]
    return times, True


def _both_meanings(wall: Ints, zone: str) -> tuple[Ints, Ints]:
    """The earlier and the later UTC time of each local time. They differ only in a repeated hour."""
    index = pd.DatetimeIndex(wall)
    summer, winter = (
        index.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT").asi8 for is_summer in (True, False)
    )
    return np.minimum(summer, winter), np.maximum(summer, winter)


def _second_pass(wall: Ints) -> Bools | None:
    """Which times of one repeated hour came after the clocks went back. None if their order does not show."""
    steps = np.diff(wall)
    if (steps < 0).sum() == 1:
        return np.arange(len(wall)) > steps.argmin()
    if len(wall) % 2 == 0 and (steps[::2] == 0).all() and (steps[1::2] > 0).all():
        return np.arange(len(wall)) % 2 == 1  # Hourly rows, or rows sorted by their local time.
    return None


def parse_time(
    text: str, *, utc: bool, timezone: str | None, offsets_s: Collection[int] = (), end: bool = False
) -> int:
    """A time that the user typed, on the clock of data whose times are `utc` or as written.

    Without an offset, it is local time where `timezone` is given, and otherwise on the clock that
    the data was written in, whose offsets are `offsets_s`. An `end` is just after the time, or after the
    whole day if only a date is given.
    """
    stamps = read_stamps(Column(text_cells([text.strip()])))
    days = np.append(stamps.days, stamps.orders.month_first if stamps.orders else [])
    days = np.unique(days[~np.isnan(days)])
    if len(days) > 1:
        raise UserError(f"{text!r} could be day first or month first.", "Write it like 2024-03-14 08:00.")
    wall = int(Stamps(days, stamps.clock_ns).nanoseconds().max(initial=NO_TIME))
    if wall == NO_TIME:
        raise UserError(f"{text!r} is not a time.", "Write it like 2024-03-14 or 2024-03-14 08:00.")
    if end:
        wall += DAY if np.isnan(stamps.clock_ns[0]) else 1
    offset_s = np.max(stamps.offset_s)
    if not np.isnan(offset_s):
        if not utc:
            raise UserError(
                f"{text!r} has a zone, but the data's times have none.",
                "Leave the offset out.",
                "Or give the data's zone with `timezone=`.",
            )
        return wall - int(offset_s) * SECOND
    if not utc or timezone is None:
        if len(offsets_s) > 1:
            raise UserError(
                f"{text!r} has no offset, and the data's times have several.",
                "Add one, such as +02:00.",
                "Or give the zone with `timezone=`.",
            )
        return wall - sum(offsets_s) * SECOND
    (early,), (late,) = _both_meanings(np.array([wall]), timezone)
    if early == NO_TIME or early != late:
        raise UserError(f"{text!r} falls in a clock change in {timezone}.", "Add its offset, such as +02:00.")
    return int(early)
