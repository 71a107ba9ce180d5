"""The zone that a table gives its times in words: `UTC+8` or `AWST`, in cells, a header or a column."""

import datetime as dt
import re
import zoneinfo
from collections import defaultdict
from functools import cache, partial, reduce

import numpy as np
import pyarrow.compute as pc

from softgauge.core.errors import Question
from softgauge.core.signals import Floats
from softgauge.historian.tables.table import Table, mapped, sample, shown
from softgauge.historian.times import dates
from softgauge.historian.times.stamps import Stamps

_UTC = re.compile(rf"(?:UTC|GMT|Utc|(?<![a-z])utc)(?![a-z]) ?(?:{dates.OFFSET})?")
_ZONE_COLUMN = re.compile("tz|tzcd|timezone|timezonecode|zone")
_AFTER_CLOCK = rf"(?i)[0-9]:[0-9].*?(?P<name>{dates.ZONE_NAME.pattern})"


def zone_column(table: Table) -> list[int]:
    """The column that gives each row's zone, if there is one."""
    return [
        index
        for index in table.matching(_ZONE_COLUMN)
        if all(_UTC.fullmatch(cell) or cell in _meanings() for cell in shown(table[index])[0])
    ]


def offsets_s(table: Table, columns: tuple[int, ...], stamps: Stamps) -> Floats:
    """Each row's offset from UTC, or NaN for a local time. The stamps were read from these columns."""
    offset_of = partial(_offset_s, table, columns[0])
    zones = [table[index] for index in zone_column(table)]
    for index in columns:
        column = table[index]
        if any(re.search(_AFTER_CLOCK, cell) for cell in sample(column, 40)):
            zones.append(pc.utf8_upper(pc.struct_field(pc.extract_regex(column, _AFTER_CLOCK), "name")))
    heading = " ".join(f"{table.names[index]} {table.units.get(index, '')}" for index in columns)
    named = [
        name for name in re.findall(dates.ZONE_NAME.pattern, heading, re.IGNORECASE) if name in _meanings()
    ]
    found: list[Floats | float] = [mapped(zone, offset_of, np.nan) for zone in zones]
    found += map(offset_of, [heading] if _UTC.search(heading) else named)
    return reduce(lambda known, other: np.where(np.isnan(known), other, known), found, stamps.offset_s)


def _offset_s(table: Table, index: int, name: str) -> float:
    """`timezone=` chooses among an abbreviation's meanings, and stands in for one that has none."""
    if utc := _UTC.search(name):
        return dates.read_offset_s(utc)
    meanings = _meanings().get(name, set())
    seasons = _seasons(zone) if (zone := table.options.timezone) else {}
    if name in seasons or (zone and not meanings):
        return seasons.get(name, np.nan)
    if len(offsets := meanings.intersection(seasons.values()) or meanings) == 1:
        return next(iter(offsets))
    raise Question(
        f"the times under {table.name(index)!r} are in {name}, which "
        f"{'stands for several zones' if meanings else 'is not a known zone'}. Give theirs with `timezone=`, "
        "such as America/Chicago.",
        place=table.spot(index),
    )


def _seasons(zone: str) -> dict[str, int]:
    """A zone's abbreviations in January and July, with their offsets in seconds."""
    times = [dt.datetime(2024, month, 15, tzinfo=zoneinfo.ZoneInfo(zone)) for month in (1, 7)]
    return {f"{time:%Z}": int(time.replace(tzinfo=dt.UTC).timestamp() - time.timestamp()) for time in times}


@cache
def _meanings() -> dict[str, set[int]]:
    """The offsets that each abbreviation has in the tz database."""
    found = defaultdict(set)
    for zone in zoneinfo.available_timezones():
        for name, offset_s in _seasons(zone).items():
            found[name].add(offset_s)
    return found
