"""Find the columns that hold a table's times, and join dates to their clock times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from softgauge.core.errors import Question, UserError
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.text import counted
from softgauge.core.times import DAY, HOUR, NO_TIME, ORIGIN, SECOND
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import holds_numbers, read_numbers
from softgauge.historian.tables.table import (
    Indices,
    Table,
    filled,
    has_digits,
    is_text,
    mapped,
    matches,
    sample,
)
from softgauge.historian.times import dates, day_order, stamps
from softgauge.historian.times.abbreviations import offsets_s, zone_column
from softgauge.historian.times.midnights import on_calendar
from softgauge.historian.times.stamps import Stamps

_ELAPSED_NS = {"ms": 1e6, "s": 1e9, "sec": 1e9, "seconds": 1e9, "min": 60e9, "h": 3600e9}
_CALENDAR = (
    "year yr jahr año ano 年",
    "month mon monat mes mês 月",
    "day día dia 日",
    "hour",
    "minute",
    "second",
)
_CALENDAR_NAMES = {name: names.split()[0] for names in _CALENDAR for name in names.split()}
_INTERVAL = re.compile(r"delta|interval|period|(sampl\w+|scan) ?rate|time ?step|^dt$", re.IGNORECASE)
NO_DATE = -25000
"""Days since 1970. A spreadsheet gives a clock time without a date a day before this, in 1899 or 1900."""
_LABELS = 4
"""A row of totals says so in one of its first cells."""
_MILLISECONDS = ("ms", "msec", "millitm", "millisecond", "milliseconds")


@dataclass(frozen=True, eq=False)
class TimeColumn:
    columns: tuple[int, ...]
    """Those that it was read from."""
    wall: Ints
    """[rows], as written, with `NO_TIME` for a row without one."""
    offset_s: Floats
    dated: bool = True
    """False for clock times or elapsed times, which are counted from `ORIGIN`."""
    lengths: Ints | None = None
    """Of the ranges that start at `wall`, where the cells give ranges."""

    @property
    def index(self) -> int:
        """The column with the dates."""
        return self.columns[0]


Times = Sequence[TimeColumn]


def find_times(table: Table) -> tuple[list[TimeColumn], set[int]]:
    """The table's times from left to right, and every column that is about time and so is no tag."""
    if (table.reading.given.time_column or "").casefold() == "none":
        return [], set()
    named = named_column(table)
    written = {i: stamps.from_column(table[i]) for i in table.indices if _holds_times(table, i, i == named)}
    dated = any(each.dated for each in written.values())
    numbers = {
        i: read_numbers(table, i).values
        for i in table.indices
        if i not in written and _may_be_time(table, i, named, dated) and holds_numbers(table[i])
    }
    tried = {i: _numeric_time(table, i, values, named) for i, values in numbers.items()}
    numeric = {i: each for i, each in tried.items() if each is not None}
    if dated and named not in numeric:
        found = day_order.settle(table, written, list(numeric.values()))
    else:
        found = day_order.settle(table, written, []) | numeric
    if not any(each.dated for each in found.values()) and (parts := _from_calendar(table)):
        return [parts], set(parts.columns)
    spare = {i: values for i, values in numbers.items() if i not in found}
    times = _join(table, dict(sorted(found.items())), spare) or _elapsed(table, spare)
    in_use = {index for time in times for index in time.columns}
    if named is not None and named not in in_use:
        _refuse(table, named)
    if not any(time.dated for time in times) and (table.reading.hints.time_column or "").casefold() != "none":
        _check_no_dates(table, [i for i in table.indices if i not in in_use], not times)
    named_so = {i for i in spare if words.names_time(table.names[i])}
    if unused := sorted(named_so.difference(numeric, in_use)):
        table.note(f"{table.place}: left out {table.listed(unused)}, which holds no dates or times.")
    return times, named_so.union(found, numeric, in_use, zone_column(table))


def about_time(table: Table) -> list[int]:
    """Columns, going by their names and a few cells. That raises no question about their meaning."""
    return [i for i in table.indices if names_a_time(table.names[i]) or _holds_times(table, i, named=False)]


def names_a_time(name: str) -> bool:
    """Or a part of one, such as `Hour` or `Day`."""
    return _names_clock(name) or words.key(name) in _CALENDAR_NAMES


def named_column(table: Table) -> int | None:
    """The column that `time_column=` names."""
    return next(iter(table.named_by("time_column") or ()), None)


def timed_rows(table: Table, time: TimeColumn, columns: Indices, wanted: Bools | bool = True) -> Bools:
    """The `wanted` rows that have a time. Footers are left out, but many untimed readings are an error."""
    timed = time.wall != NO_TIME
    if timed.all():
        return timed & wanted
    lost = ~timed & wanted
    lost &= np.logical_or.reduce([filled(table[i]) for i in (*columns, time.index)])
    sheets = np.zeros(len(table)) if table.sheets is None else table.sheets
    above_a_time = pd.Series(timed[::-1]).groupby(sheets[::-1]).cummax().to_numpy()[::-1]
    totals = np.logical_or.reduce([matches(column, words.TOTALS) for column in table.columns[:_LABELS]])
    unreadable = lost & ~totals
    unreadable &= matches(table[time.index], "^[0-9]+[-./:]") | above_a_time | ~timed.any()
    unreadable &= np.logical_or.reduce([has_digits(table[i]) for i in columns])
    timed &= wanted
    if unreadable.sum() > 0.01 * timed.sum():
        row = int(unreadable.argmax())
        cell = " ".join(table.cell(row, index) for index in time.columns).strip()
        finding = f"{cell!r} is not a full date and time" if cell else "this row has readings but no time"
        remedy = "leave such rows out with `lab_where=`" if table.reading.borrowed else "delete the row"
        raise UserError(f"{table.at(row)}: {finding}. Write it like 2024-03-14 08:00, or {remedy}.")
    if lost.any():
        first = int((unreadable if unreadable.any() else lost).argmax())
        table.note(f"{table.at(first)}: left out {counted(lost.sum(), 'row')} without a readable time.")
    return timed


def _check_no_dates(table: Table, columns: Indices, no_times: bool) -> None:
    """Before data counts as undated: stop at a column or a header row that seems to give its dates."""
    for index in columns:
        cells = sample(table[index], 40)
        named = words.names_time(table.names[index])
        if numeric := holds_numbers(table[index]):
            part = _CALENDAR_NAMES.get(table.keys[index])
            pattern = r"(19|20)\d\d" if part == "year" else r"(19|20)\d{4,}|\d\d?\.(19|20)\d\d"
            years = sum(bool(re.fullmatch(pattern, cell)) for cell in cells)
            dated = (named or part) and 2 * years > len(cells)
        else:
            dated = (named and no_times) or 2 * sum(map(dates.is_datelike, cells)) > len(cells)
        if dated and len(set(cells)) > (0 if named or numeric else 1):
            _refuse(table, index)
    interval = next(
        (row for row in table.above if _INTERVAL.search(row[0]) and re.search(r"\d", "".join(row))), None
    )
    if no_times and interval and any(dates.looks_like_time(cell) for row in table.above for cell in row):
        raise Question(
            f"the header gives a start and {interval[0]!r}, but the rows have no times. "
            "Export a time column, or count the rows with `time_column=none` and `period=`.",
            place=table.spot(0),
            choices={"Count the rows": {"time_column": "none"}},
        )


def _refuse(table: Table, index: int) -> None:
    row = int(filled(table[index]).argmax())
    raise Question(
        f"{table.cell(row, index)!r} under {table.name(index)!r} is not a date and time. "
        "Write times like 2024-03-14 08:00, or name another column with `time_column=`. If the data has no "
        "times, pass `time_column=none`.",
        place=table.spot(index, row),
        choices={"The data has no times": {"time_column": "none"}},
    )


def _holds_times(table: Table, index: int, named: bool) -> bool:
    column = table[index]
    if not is_text(column):
        return pa.types.is_timestamp(column.type) and column.null_count < len(column)
    cells = [cell for cell in sample(column, 40) if not words.is_state(cell)]
    times = sum(map(dates.looks_like_time, cells))
    return times > (0 if named or _names_clock(table.names[index]) else len(cells) / 2)


def _may_be_time(table: Table, index: int, named: int | None, dated: bool) -> bool:
    name = table.names[index]
    if index == named or _names_clock(name) or words.key(name) in _MILLISECONDS:
        return True
    return not dated and (index == 0 or _hints_at_time(name))


def _hints_at_time(name: str) -> bool:
    return words.mentions_time(name) or words.tokens(name)[-1:] == ["at"]


def _numeric_time(table: Table, index: int, values: Floats, named: int | None) -> Stamps | None:
    name, given = table.names[index], values[np.isfinite(values)]
    if not len(given) or (_elapsed_unit(table, index) and np.median(given) < 3e8):
        return None
    found = stamps.from_numbers(values)
    if found is None or not found.dated:
        return None
    if index == named or words.names_time(name):
        return found
    # Under any other name it could be a flow or a totaliser, so it must also move like a clock.
    steps = np.diff(found.nanoseconds()[np.isfinite(values)])
    steps = steps[steps != 0]
    if not len(steps) or max(np.mean(steps > 0), np.mean(steps < 0)) < 0.9:
        return None
    regular = len(steps) > 2 and np.mean(steps == np.sort(steps)[len(steps) // 2]) > 0.5
    return found if regular or len(name) < 2 or _hints_at_time(name) else None


def _join(table: Table, found: dict[int, Stamps], spare: dict[int, Floats]) -> list[TimeColumn]:
    """Each date with the clock time beside it. `spare` holds columns of numbers that may be about time."""
    clocks = {i: each for i, each in found.items() if not each.dated or np.nanmax(each.days) < NO_DATE}
    days = {i: each for i, each in found.items() if i not in clocks}
    for index in list(clocks) if days else ():
        if words.times_a_reading(table.names[index]) and not words.names_time(table.names[index]):
            del clocks[index]
    for index, values in spare.items():
        is_clock = _names_clock(table.names[index]) and (days or holds_clock(table, index))
        if is_clock and not np.isnan(clock_ns := numeric_clock(values)).all():
            clocks[index] = Stamps(values * np.nan, clock_ns, values * np.nan)
    times = []
    for index, each in days.items():
        columns: tuple[int, ...] = (index,)
        if clocks and not np.nan_to_num(each.clock_ns).any():
            near = min(clocks, key=lambda other: (abs(other - index), other < index))
            if abs(near - index) == 1 or len(days) == 1:
                clock, columns = clocks.pop(near), (index, near)
                each = replace(clock, days=each.days, offset_s=np.fmax(clock.offset_s, each.offset_s))
        if (after := max(columns) + 1) in spare and _holds_milliseconds(table.names[after], spare[after]):
            each, columns = replace(each, clock_ns=each.clock_ns + spare[after] * 1e6), (*columns, after)
        wall = on_calendar(table, columns, each).nanoseconds()
        if len(columns) > 1:
            wall[np.isnan(each.clock_ns)] = NO_TIME
        times.append(TimeColumn(columns, wall, offsets_s(table, columns, each), lengths=each.lengths))
    if clocks and not days:
        return [_from_clock(table, index, each) for index, each in clocks.items()]
    return times


def _holds_milliseconds(name: str, values: Floats) -> bool:
    """Whether a column holds the milliseconds of the time before it. One named `MS` is a mill's speed."""
    given = values[~np.isnan(values)]
    return words.key(name) in _MILLISECONDS and name != "MS" and bool(np.isin(given, np.arange(1000)).all())


def _names_clock(name: str) -> bool:
    return words.names_time(name) or words.key(name) in ("hour", "hr", "hhmm", "clock")


def holds_clock(table: Table, index: int) -> bool:
    """Without dates beside them, numbers must look like 0700 or be hours. Others may be elapsed time."""
    if _holds_times(table, index, named=False):
        return True
    values = read_numbers(table, index).values
    given = values[np.isfinite(values)]
    if not len(given) or (_elapsed_unit(table, index) not in (None, HOUR) and (np.diff(given) >= 0).all()):
        return False
    if table.keys[index] == "hour" and given.max() <= 24:
        return True
    return bool(100 <= given.max() <= 2400 and np.isin(given % 100, np.arange(60)).all())


def numeric_clock(values: Floats) -> Floats:
    """A fraction of a day, an hour, or a clock time as 6.30, 0630 or 063000."""
    values = np.where(np.isfinite(values) & (values >= 0), values, np.nan)
    given = values[~np.isnan(values)]
    if not len(given) or given.max() > 240_000:
        return values * np.nan
    if given.max() <= 1 or (given.min() > 2400 and (given % 1).any()):
        return stamps.day_fractions(values % 1)
    scale = 10_000 if given.max() <= 24 else 100 if given.max() <= 2400 else 1
    hours, rest = np.divmod(np.round(values * scale, 3), 10_000)
    minutes, seconds = np.divmod(rest, 100)
    wrong = (minutes >= 60) | (seconds >= (60 if scale == 1 else 1))
    if scale == 10_000:  # 6.5 may be half past six, so only the quarters count as minutes after a point.
        wrong |= minutes % 15 > 0
    return np.where(wrong, np.nan, (hours * 3600 + minutes * 60 + seconds) * SECOND)


def _from_clock(table: Table, index: int, each: Stamps) -> TimeColumn:
    steps = np.nan_to_num(np.diff(pd.Series(each.clock_ns).ffill(), prepend=np.nan))
    days = np.where(np.isnan(each.clock_ns), np.nan, ORIGIN // DAY - np.cumsum(np.round(steps / DAY)))
    table.note(f"{table.place}: {table.name(index)!r} has no dates, so its first day is 2000-01-01.")
    return TimeColumn((index,), replace(each, days=days).nanoseconds(), days * np.nan, False, each.lengths)


def _elapsed_unit(table: Table, index: int) -> float | None:
    spelled = [*words.tokens(table.names[index]), table.units.get(index, "")]
    return next((_ELAPSED_NS[word] for word in spelled if word in _ELAPSED_NS), None)


def _elapsed(table: Table, spare: dict[int, Floats]) -> list[TimeColumn]:
    for index, values in spare.items():
        if words.names_time(table.names[index]) and (unit := _elapsed_unit(table, index)):
            days, rest = np.divmod(np.round(np.where(np.abs(values) < 1e15, values, np.nan) * unit, -3), DAY)
            table.note(f"{table.place}: {table.name(index)!r} is elapsed time, counted from 2000-01-01.")
            each = Stamps(days + ORIGIN // DAY, rest, days * np.nan)
            return [TimeColumn((index,), each.nanoseconds(), each.offset_s, dated=False)]
    return []


def _calendar_part(table: Table, index: int) -> Floats:
    """A month may be a name, and a year may be written only where it changes."""
    if holds_numbers(table[index]):
        values = read_numbers(table, index).values
    else:
        values = mapped(table[index], lambda cell: dates.MONTHS.get(words.key(cell), np.inf), np.nan)
    return pd.Series(values).ffill().to_numpy() if _CALENDAR_NAMES[table.keys[index]] == "year" else values


def _from_calendar(table: Table) -> TimeColumn | None:
    """A column each for the year, month, day and so on."""
    found = {_CALENDAR_NAMES[key]: i for i, key in enumerate(table.keys) if key in _CALENDAR_NAMES}
    if not found.keys() >= {"year", "month"} or ("day" not in found and len(found) > 2):
        return None
    parts = pd.DataFrame({"day": 1} | {part: _calendar_part(table, i) for part, i in found.items()})
    times = pd.to_datetime(parts.where(parts.abs() < 10_000), errors="coerce")
    if "day" not in found and times.dropna().duplicated().any():
        return None  # Another column must give the days.
    each = stamps.from_timestamps(times)
    return TimeColumn(tuple(found.values()), each.nanoseconds(), each.offset_s)
