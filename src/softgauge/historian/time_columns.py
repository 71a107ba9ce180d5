"""Find the columns that hold a table's times, and join dates to their clock times."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Question, UserError
from softgauge.core.text import counted, fold_word
from softgauge.core.times import DAY, HOUR, NO_TIME, ORIGIN, SECOND
from softgauge.historian.dates import (
    EARLIEST_EPOCH_S,
    MONTHS,
    Stamps,
    day_fractions_ns,
    is_time,
    read_stamps,
    resembles_date,
    stamps_of_numbers,
    stamps_of_timestamps,
)
from softgauge.historian.days import calendar_days, settle_day_order
from softgauge.historian.numerals import holds_numbers, read_numbers
from softgauge.historian.table import Column, ColumnList, Table, any_of, quoted, without
from softgauge.historian.words import (
    HAS_TOTAL,
    is_event_time_name,
    is_time_name,
    mentions_time,
    split_words,
    stands_for_number,
)
from softgauge.historian.zones import row_offsets_s, zone_columns

NO_DATE = -25000
"""Days since 1970. A spreadsheet gives a clock time without a date a day before this, in 1899 or 1900."""
_CALENDAR_PARTS = {
    name: names.split()[0]
    for names in (
        "year yr jahr año ano 年",
        "month mon monat mes mês 月",
        "day día dia 日",
        "hour",
        "minute",
        "second",
    )
    for name in names.split()
}
"""By a column's key, the part of a date that it holds, as pandas names it."""
_ELAPSED_UNITS = {"ms": 1e6, "s": 1e9, "sec": 1e9, "seconds": 1e9, "min": 60e9, "h": 3600e9}
"""In ns."""
_MILLISECOND_NAMES = ("ms", "msec", "millitm", "millisecond", "milliseconds")
_MOST_UNTIMED = 0.01
"""The share of the rows that may have readings but no readable time."""


@dataclass(frozen=True, eq=False)
class TimeColumn:
    """A time for each row of a table, read from one column or several."""

    columns: ColumnList
    """The columns that it was read from, with the dates first."""
    wall: Ints
    """[rows], ns since 1970 on the clock as written, with `NO_TIME` for a row without a time."""
    offset_s: Floats
    """[rows], from UTC, with NaN for a local time."""
    dated: bool = True
    """False for clock times alone or elapsed times, which are counted from `ORIGIN`."""
    lengths: Ints | None = None
    """[rows], if the cells are ranges that start at `wall`."""

    @property
    def column(self) -> Column:
        """The column with the dates."""
        return self.columns[0]

    @property
    def known(self) -> Bools:
        """The rows that have a time."""
        return self.wall != NO_TIME

    def shifted(self, by: Ints | int) -> Self:
        """The times, later by so many ns."""
        return replace(self, wall=np.where(self.known, self.wall + by, NO_TIME))


TimeColumns = Sequence[TimeColumn]


def find_times(table: Table) -> tuple[list[TimeColumn], set[Column]]:
    """The table's times from left to right, and every column that is about time and so is no tag."""
    if (table.context.given.time_column or "").casefold() == "none":
        return [], set()
    chosen = chosen_time_column(table)
    written = {
        column: read_stamps(column) for column in table.columns if _holds_times(column, column is chosen)
    }
    has_dates = any(stamps.dated for stamps in written.values())
    numbers = {
        column: finite_numbers(table, column)
        for column in without(table.columns, written)
        if (column is chosen or _may_be_numeric_time(column, has_dates)) and holds_numbers(column)
    }
    numeric = {
        column: stamps
        for column, values in numbers.items()
        if (stamps := _numeric_dates(column, values, column is chosen))
    }
    # Beside written dates, a number such as WinCC's `Time_ms` only shows the order of their day and month.
    if has_dates and chosen not in numeric:
        in_use = settle_day_order(table, written, numeric.values())
    else:
        in_use = settle_day_order(table, written, []) | numeric
    if not any(stamps.dated for stamps in in_use.values()):
        from_parts = _from_calendar_parts(table)
        if from_parts:
            return [from_parts], set(from_parts.columns)

    spare = {column: values for column, values in numbers.items() if column not in in_use}
    times = _joined(table, in_use, spare) or _elapsed(table, spare)
    used = {column for time in times for column in time.columns}
    if chosen and chosen not in used:
        raise _not_a_time(table, chosen)
    if not any(time.dated for time in times) and (table.context.hints.time_column or "").casefold() != "none":
        _check_no_dates(table, without(table.columns, used), has_times=bool(times))
    named_as_time = [column for column in spare if is_time_name(column.name)]
    unused = without(named_as_time, [*numeric, *used])
    if unused:
        table.note(f"{table.place}: left out {quoted(unused)}, which holds no dates or times.")
    return times, used.union(named_as_time, in_use, numeric, zone_columns(table))


def likely_time_columns(table: Table) -> list[Column]:
    """The columns about time, going by their names and a few cells. This raises no question."""
    return [column for column in table.columns if is_time_or_part_name(column.name) or _holds_times(column)]


def is_time_or_part_name(name: str) -> bool:
    """Whether a name is that of a time, or of a part of one such as `Hour` or `Day`."""
    return _is_clock_name(name) or fold_word(name) in _CALENDAR_PARTS


def _is_clock_name(name: str) -> bool:
    return is_time_name(name) or fold_word(name) in ("hour", "hr", "hhmm", "clock")


def chosen_time_column(table: Table) -> Column | None:
    """The column that `time_column=` names."""
    return next(iter(table.named_by("time_column") or ()), None)


def finite_numbers(table: Table, column: Column) -> Floats:
    """[rows], a column's numbers, with NaN for anything else."""
    values = read_numbers(table, column).values
    return np.where(np.isfinite(values), values, np.nan)


def timed_rows(table: Table, time: TimeColumn, readings: ColumnList, wanted: Bools | bool = True) -> Bools:
    """The `wanted` rows that have a time. Footers are left out, but many untimed readings are an error."""
    timed = time.known & wanted
    if time.known.all():
        return timed
    lost = ~time.known & wanted & any_of(column.filled for column in (*readings, time.column))
    sheets = np.zeros(len(table)) if table.sheets is None else table.sheets
    above_a_time = pd.Series(time.known[::-1]).groupby(sheets[::-1]).cummax().to_numpy()[::-1]
    is_footer = ~above_a_time & ~time.column.matches("^[0-9]+[-./:]") & time.known.any()
    is_total = any_of(column.matches(HAS_TOTAL) for column in table.columns[:4])  # Its label comes early.
    unreadable = lost & ~is_footer & ~is_total & any_of(column.has_digits for column in readings)
    if unreadable.sum() > _MOST_UNTIMED * timed.sum():
        row = unreadable.argmax()
        cell = " ".join(column.cell(row) for column in time.columns).strip()
        raise UserError(
            f"{cell!r} is not a full date and time." if cell else "this row has readings but no time.",
            "Write it like 2024-03-14 08:00.",
            "Or leave such rows out with `lab_where=`." if table.context.is_lab else "Or delete the row.",
            place=table.at(row),
        )
    if lost.any():
        first = (unreadable if unreadable.any() else lost).argmax()
        table.note(f"{table.at(first)}: left out {counted(lost.sum(), 'row')} without a readable time.")
    return timed


def _check_no_dates(table: Table, columns: ColumnList, has_times: bool) -> None:
    """Before data counts as undated, stop at a column or a header row that seems to give its dates."""
    for column in columns:
        cells = column.sample()
        named_as_time = is_time_name(column.name)
        if holds_numbers(column):
            part = _CALENDAR_PARTS.get(column.key)
            pattern = r"(19|20)\d\d" if part == "year" else r"(19|20)\d{4,}|\d\d?\.(19|20)\d\d"
            dates = [cell for cell in cells if (named_as_time or part) and re.fullmatch(pattern, cell)]
        elif named_as_time:
            dates = [cell for cell in cells if resembles_date(cell) or not has_times]
        else:  # One date throughout is a label.
            dates = [cell for cell in cells if resembles_date(cell) and len(set(cells)) > 1]
        if 2 * len(dates) > len(cells):
            raise _not_a_time(table, column)
    if has_times or not any(is_time(cell) for row in table.above for cell in row):
        return
    for row in table.above:
        names_interval = re.search(r"(?i)delta|interval|period|(sampl\w+|scan) ?rate|time ?step|^dt$", row[0])
        if names_interval and re.search(r"\d", "".join(row)):
            raise Question(
                f"the header gives a start and {row[0]!r}, but the rows have no times.",
                "Export a time column.",
                "Or count the rows, with `time_column=none` and `period=`.",
                place=table.excerpt(table.columns[0]),
                choices={"Count the rows": {"time_column": "none"}},
            )


def _not_a_time(table: Table, column: Column) -> Question:
    row = column.filled.argmax()
    return Question(
        f"{column.cell(row)!r} under {column.heading!r} is not a date and time.",
        "Write times like 2024-03-14 08:00.",
        "Or name another column with `time_column=`.",
        "If the data has no times, use `time_column=none`.",
        place=table.excerpt(column, row),
        choices={"The data has no times": {"time_column": "none"}},
    )


def _holds_times(column: Column, is_chosen: bool = False) -> bool:
    """Whether most cells are written times. One will do in a column that is chosen or named as a time."""
    if not column.is_text:
        return pa.types.is_timestamp(column.cells.type) and column.filled_count > 0
    cells = [cell for cell in column.sample() if not stands_for_number(cell)]
    return sum(map(is_time, cells)) > (0 if is_chosen or _is_clock_name(column.name) else len(cells) / 2)


def _may_be_numeric_time(column: Column, has_dates: bool) -> bool:
    """Going by its name and place. Beside written dates, only a name such as `Time` will do."""
    if _is_clock_name(column.name) or column.key in _MILLISECOND_NAMES:
        return True
    return not has_dates and (column.index == 0 or _hints_at_time(column.name))


def _hints_at_time(name: str) -> bool:
    """True for names such as `Log date` and `created_at`."""
    return mentions_time(name) or split_words(name)[-1:] == ["at"]


def _numeric_dates(column: Column, values: Floats, is_chosen: bool) -> Stamps | None:
    """A column's numbers as serials or epochs, if that is what they are."""
    if np.isnan(values).all() or (_elapsed_unit(column) and np.nanmedian(values) < EARLIEST_EPOCH_S):
        return None
    stamps = stamps_of_numbers(values)
    if not stamps or not stamps.dated:
        return None
    if is_chosen or is_time_name(column.name):
        return stamps
    # Under any other name it could be a flow or a totaliser, so it must also move like a clock.
    steps = np.diff(stamps.nanoseconds()[~np.isnan(values)])
    steps = steps[steps != 0]
    if not len(steps) or 0.1 < np.mean(steps > 0) < 0.9:  # It goes both ways.
        return None
    is_regular = len(steps) > 2 and np.mean(steps == np.median(steps)) > 0.5
    return stamps if is_regular or len(column.name) < 2 or _hints_at_time(column.name) else None


def _joined(
    table: Table, written: Mapping[Column, Stamps], spare: Mapping[Column, Floats]
) -> list[TimeColumn]:
    """Each date with the clock time beside it. `spare` has the columns of numbers that may be about time."""
    dates = {
        column: stamps
        for column, stamps in written.items()
        if stamps.dated and np.nanmax(stamps.days) >= NO_DATE
    }
    clocks = {
        column: written[column]
        for column in without([*written], dates)
        if not dates or is_time_name(column.name) or not is_event_time_name(column.name)
    }
    for column, values in spare.items():
        if _is_clock_name(column.name) and (dates or holds_clock_times(table, column)):
            clock_ns = numeric_clock_ns(values)
            if not np.isnan(clock_ns).all():
                clocks[column] = Stamps(values * np.nan, clock_ns)
    if not dates:
        return [_from_clock_alone(table, column, stamps) for column, stamps in clocks.items()]
    return [
        _with_clock(table, column, dates[column], clocks, spare, is_only_date=len(dates) == 1)
        for column in table.columns
        if column in dates
    ]


def _with_clock(
    table: Table,
    column: Column,
    stamps: Stamps,
    clocks: dict[Column, Stamps],
    spare: Mapping[Column, Floats],
    is_only_date: bool,
) -> TimeColumn:
    """A column of dates, with any milliseconds and the nearest of the `clocks`, which it uses up."""
    columns = [column]
    if clocks and not (stamps.clock_ns > 0).any():
        # Of two neighbours, the one on the right wins.
        nearest = min(clocks, key=lambda other: (abs(other.index - column.index), -other.index))
        if abs(nearest.index - column.index) == 1 or is_only_date:
            columns.append(nearest)
            clock = clocks.pop(nearest)
            stamps = replace(clock, days=stamps.days, offset_s=np.fmax(clock.offset_s, stamps.offset_s))
    next_index = max(part.index for part in columns) + 1
    for other, values in spare.items():
        if other.index == next_index and _holds_milliseconds(other, values):
            columns.append(other)
            stamps = replace(stamps, clock_ns=stamps.clock_ns + values * 1e6)
    clock_apart = len(columns) > 1
    wall = replace(stamps, days=calendar_days(table, column, stamps, clock_apart)).nanoseconds()
    if clock_apart:
        wall[np.isnan(stamps.clock_ns)] = NO_TIME
    return TimeColumn(columns, wall, row_offsets_s(table, columns, stamps), lengths=stamps.lengths)


def _holds_milliseconds(column: Column, values: Floats) -> bool:
    """Whether a column holds the milliseconds of the time before it. One named `MS` is a mill's speed."""
    is_named_so = column.key in _MILLISECOND_NAMES and column.name != "MS"
    return is_named_so and bool(np.isin(np.nan_to_num(values), range(1000)).all())


def holds_clock_times(table: Table, column: Column) -> bool:
    """Without dates beside them, numbers must look like 0700 or be hours. Others may be elapsed time."""
    if _holds_times(column):
        return True
    values = finite_numbers(table, column)
    values = values[~np.isnan(values)]
    if not len(values) or (_elapsed_unit(column) not in (None, HOUR) and (np.diff(values) >= 0).all()):
        return False
    if column.key == "hour" and values.max() <= 24:
        return True
    return bool(100 <= values.max() <= 2400 and np.isin(values % 100, range(60)).all())


def numeric_clock_ns(values: Floats) -> Floats:
    """Clock times from fractions of a day, hours, or numbers such as 6.30, 0630 or 063000. Otherwise NaN."""
    values = np.where(values >= 0, values, np.nan)
    largest = np.fmax.reduce(values, initial=np.nan)
    if np.isnan(largest) or largest > 240_000:
        return values * np.nan
    is_serial = np.nanmin(values) > 2400 and (values % 1 > 0).any()
    if largest <= 1 or is_serial:
        return day_fractions_ns(values % 1)
    to_hhmmss = 10_000 if largest <= 24 else 100 if largest <= 2400 else 1
    hours, rest = np.divmod(np.round(values * to_hhmmss, 3), 10_000)
    minutes, seconds = np.divmod(rest, 100)
    wrong = (minutes >= 60) | (seconds >= (60 if to_hhmmss == 1 else 1))
    if largest <= 24:  # 6.5 may be half past six, so only the quarters count as minutes after a point.
        wrong |= minutes % 15 > 0
    return np.where(wrong, np.nan, (hours * 3600 + minutes * 60 + seconds) * SECOND)


def _from_clock_alone(table: Table, column: Column, stamps: Stamps) -> TimeColumn:
    """Clock times without dates. A step of over half a day is taken to cross midnight."""
    steps = np.nan_to_num(pd.Series(stamps.clock_ns).ffill().diff())
    days = np.where(np.isnan(stamps.clock_ns), np.nan, -np.cumsum(np.round(steps / DAY)))
    table.note(f"{table.place}: {column.heading!r} has no dates, so its first day is 2000-01-01.")
    return _undated(column, days, stamps.clock_ns, stamps.lengths)


def _undated(column: Column, days: Floats, clock_ns: Floats, lengths: Ints | None = None) -> TimeColumn:
    wall = Stamps(ORIGIN // DAY + days, clock_ns).nanoseconds()
    return TimeColumn([column], wall, days * np.nan, dated=False, lengths=lengths)


def _elapsed_unit(column: Column) -> float | None:
    words = [*split_words(column.name), column.unit]
    return next((_ELAPSED_UNITS[word] for word in words if word in _ELAPSED_UNITS), None)


def _elapsed(table: Table, spare: Mapping[Column, Floats]) -> list[TimeColumn]:
    """The first column such as `Time (s)`, if there is one."""
    for column, values in spare.items():
        unit = _elapsed_unit(column)
        if unit and is_time_name(column.name):
            elapsed_ns = np.round(np.where(np.abs(values) < 1e15, values, np.nan) * unit, -3)
            table.note(f"{table.place}: {column.heading!r} is elapsed time, counted from 2000-01-01.")
            return [_undated(column, *np.divmod(elapsed_ns, DAY))]
    return []


def _from_calendar_parts(table: Table) -> TimeColumn | None:
    """Times from a column each for the year, month, day and so on. A month may be a name."""
    columns = {
        _CALENDAR_PARTS[column.key]: column for column in table.columns if column.key in _CALENDAR_PARTS
    }
    if not columns.keys() >= {"year", "month"} or ("day" not in columns and len(columns) > 2):
        return None
    parts = pd.DataFrame({"day": np.ones(len(table))})
    for part, column in columns.items():
        if holds_numbers(column):
            parts[part] = read_numbers(table, column).values
        else:
            parts[part] = column.map(lambda cell: MONTHS.get(fold_word(cell), np.inf), np.nan)
    parts["year"] = parts["year"].ffill()  # It may be written only where it changes.
    times = pd.to_datetime(parts.where(parts.abs() < 10_000), errors="coerce")
    if "day" not in columns and times.dropna().duplicated().any():
        return None  # Another column must give the days.
    return TimeColumn(
        [*columns.values()], stamps_of_timestamps(times).nanoseconds(), np.full(len(table), np.nan)
    )
