"""When a lab sheet's samples were taken, over which span, and when their results arrived."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Question, UserError
from softgauge.core.samples import LabResults
from softgauge.core.text import fold_word, listed
from softgauge.core.times import DAY, NO_TIME, parse_duration
from softgauge.historian.dates import NOON, read_stamps, whole_numbers
from softgauge.historian.days import latest_row
from softgauge.historian.numerals import holds_numbers
from softgauge.historian.options import Shift, parse_offset, parse_shift
from softgauge.historian.table import Column, ColumnList, RowIndex, Table
from softgauge.historian.time_columns import (
    TimeColumn,
    TimeColumns,
    chosen_time_column,
    finite_numbers,
    numeric_clock_ns,
    timed_rows,
)
from softgauge.historian.words import SHIFT_NAME
from softgauge.historian.zones import to_utc

_QUALIFIERS = "(sample|sampling|composite|comp|shift|period|date|time|at|utc|fecha|hora)*"
START_NAME = f"{_QUALIFIERS}(start|started|from|begin|beginn|von|inicio|desde|début|开始){_QUALIFIERS}"
END_NAME = f"{_QUALIFIERS}(end|ended|to|until|stop|finish|finished|ende|bis|fin|hasta|结束){_QUALIFIERS}"
ARRIVAL_NAME = r"available(at|on|from|date|time|utc\d*)*"
_SAMPLING_NAME = "sampl|taken|collect|probe|muestr|amostr|采样|取样|отбор"

_Span = tuple[TimeColumn, TimeColumn]
"""When the collection of each row's sample began and ended. The two are equal for a grab sample."""


def timed_results(
    table: Table, times: TimeColumns, results: Column, values: Floats, wanted: Bools, utc: bool
) -> tuple[LabResults, Ints]:
    """The `values` of the `wanted` rows on the plant data's clock, which may be `utc`; and their rows."""
    arrival_columns = table.matching(ARRIVAL_NAME)
    start, end = _span(table, [time for time in times if time.column not in arrival_columns], results, wanted)
    rows = np.flatnonzero(timed_rows(table, end, [results], wanted))
    began = _on_plant_clock(table, start, rows, utc)
    sampled = _on_plant_clock(table, end, rows, utc)
    placed = (began != NO_TIME) & (sampled != NO_TIME)
    spans = (sampled - began)[placed]
    sampled = sampled[placed]
    rows = rows[placed]
    offset = parse_offset(table.options.lab_offset or "0")
    available = np.full(len(rows), NO_TIME)
    if arrival_columns:
        available = _arrivals(table, _next_times(table, times, arrival_columns, end), rows, sampled, utc)
        available[available != NO_TIME] += offset
    return LabResults.of(sampled + offset, values[rows], available, spans=spans), rows


def _span(table: Table, times: TimeColumns, results: Column, wanted: Bools) -> _Span:
    """From ranges of times, columns for start and end, shifts, or `composite=`, in that order."""
    starts = table.matching(START_NAME)
    ends = table.matching(END_NAME)
    start_times = [time for time in times if time.dated and set(starts) & set(time.columns)]
    time = _sampling_time(table, start_times if start_times and ends else times, results)
    options = table.options
    composite = parse_duration(options.composite or "0")
    if time.lengths is not None:
        return time.shifted(np.where(time.lengths > 0, 0, -composite)), time.shifted(time.lengths)
    if starts and ends:
        start = _next_times(table, times, starts, since=time.shifted(-(time.wall % DAY)))
        end = _next_times(table, times, ends, since=start.shifted(1))
        _refuse_any(
            table,
            end.columns[-1],
            np.flatnonzero(wanted & start.known & (end.wall < start.wall)),
            "is not a time after the start.",
            "Write when the composite ended.",
        )
        # An end without a start is a grab sample's time.
        return replace(start, wall=np.where(start.known, start.wall, end.wall)), end
    shifts = _shift_span(table, time, wanted)
    if shifts:
        return shifts
    if time in start_times:
        if options.composite is None:
            raise Question(
                f"{starts[0].heading!r} gives a start, but no column gives an end.",
                "Give the composites' length, such as `composite=12h`.",
                "If they are grab samples, use `composite=0`.",
                place=table.excerpt(starts[0]),
                choices={"Grab samples": {"composite": "0"}}
                | {length: {"composite": length} for length in ("8h", "12h", "24h")},
            )
        return time, time.shifted(composite)
    if _has_only_dates(time):
        _check_daily_results(table, time, wanted, is_composite=composite > 0)
    return time.shifted(-composite), time


def _check_daily_results(table: Table, time: TimeColumn, wanted: Bools, is_composite: bool) -> None:
    """A sheet without times of day may have one result a day. It counts from midnight and `lab_offset=`."""
    has_offset = table.options.lab_offset is not None
    if is_composite and not has_offset:
        raise Question(
            "the sheet gives no times of day, so it is unclear when a composite ends.",
            "Give the time from the start of its date, such as `lab_offset=30h` for 06:00 on the next day.",
            place=table.excerpt(time.column),
            choices={f"{hour:02}:00 next day": {"lab_offset": f"{24 + hour}h"} for hour in (0, 6, 7)},
        )
    if 2 * len(set(time.wall[wanted])) <= wanted.sum():
        raise UserError(
            "the sheet has several results a day but no times of day.",
            "Add a Time column.",
            place=table.place,
        )
    if not has_offset:
        table.note(f"{table.place} gives no times of day, so the samples count as taken at midnight.")


def span_end(table: Table, times: TimeColumns, time: TimeColumn) -> TimeColumn:
    """For plant data: the ends of the spans that `time` starts, where a column gives them, or else `time`."""
    time_columns = {column for other in times for column in other.columns}
    ends = [
        column for column in table.matching(END_NAME) if column in time_columns or not holds_numbers(column)
    ]
    if not ends or set(table.matching(START_NAME)).isdisjoint(time.columns) or chosen_time_column(table):
        return time
    end = _next_times(table, times, ends, since=time.shifted(1))
    if np.mean(end.wall >= time.wall) < 0.5:
        return time
    table.note(f"{table.place}: each reading over a span stands at {ends[-1].heading!r}; see `time_column=`.")
    return replace(end, dated=time.dated)


def _has_only_dates(time: TimeColumn) -> bool:
    return not (time.wall[time.known] % DAY).any()


def _next_times(table: Table, times: TimeColumns, columns: ColumnList, since: TimeColumn) -> TimeColumn:
    """The times in these columns. A clock time without a date is the first such time from `since` on."""
    for time in times:
        if time.dated and time.column in columns:
            return time
    column = columns[-1]
    if holds_numbers(column):
        clock_ns = numeric_clock_ns(finite_numbers(table, column))
    else:
        clock_ns = read_stamps(column).clock_ns
    wall = since.shifted((whole_numbers(clock_ns) - since.wall) % DAY).wall
    return TimeColumn([column], np.where(np.isnan(clock_ns), NO_TIME, wall), since.offset_s)


def _shift_span(table: Table, time: TimeColumn, wanted: Bools) -> _Span | None:
    """The start and end of each row's shift, if the results are composites of shifts."""
    shifts = {_shift_key(shift.name): shift for shift in map(parse_shift, table.options.lab_shift)}
    columns = table.matching(SHIFT_NAME) or [
        column
        for column in table.columns
        if shifts and column.is_text and shifts.keys() & map(_shift_key, column.distinct)
    ]
    if not columns and table.context.given.lab_shift:
        raise UserError("no column names the shifts of `lab_shift=`.", "Call it Shift.", place=table.place)
    if not columns or not (shifts or _has_only_dates(time)):
        return None
    column = columns[0]
    # Merged cells leave the date, and then the shift, on their first row only.
    date_rows = latest_row(time.column.filled)
    time = replace(time, wall=time.wall[date_rows], offset_s=time.offset_s[date_rows])
    names = column.map(str, "")[latest_row(time.column.filled | column.filled)].tolist()
    start = np.zeros(len(table), np.int64)
    length = np.zeros(len(table), np.int64)
    for row, name in enumerate(names):
        shift = shifts.get(_shift_key(name))
        if shift:
            start[row] = shift.start
            length[row] = _shift_length(shift, shifts.values())
        elif wanted[row] and time.known[row]:
            raise _ask_for_shifts(table, column, row, [*filter(None, compress(names, wanted))])
    if not _has_only_dates(time):  # Take the shift of that name whose middle is nearest to the time.
        to_middle = (start + length // 2 - time.wall % DAY + NOON) % DAY - NOON
        start = to_middle - length // 2
    return time.shifted(start), time.shifted(start + length)


def _shift_key(name: str) -> str:
    return fold_word(name).replace("shift", "")


def _shift_length(shift: Shift, shifts: Collection[Shift]) -> int:
    if shift.length is None and len({other.start for other in shifts}) == 1:
        raise UserError(
            f"`lab_shift=` does not say when {shift.name!r} ends.",
            "Give the other shifts too.",
            f"Or write it like {shift.name}=06:00-18:00.",
        )
    return shift.length or min((other.start - shift.start) % DAY or DAY for other in shifts)


def _ask_for_shifts(table: Table, column: Column, row: RowIndex, names: Collection[str]) -> UserError:
    """Offer shifts of equal length from 06:00, 07:00 or 08:00, in the order written but with nights last."""
    if not column.cell(row):
        return UserError(
            f"this result has no shift under {column.heading!r}.", "Fill it in.", place=table.at(row)
        )
    by_key = {_shift_key(name): name for name in names}
    names = [by_key[key] for key in sorted(by_key, key=lambda key: key.startswith("n"))]
    length_h = 24 // max(2, len(names))
    rosters = [
        [f"{name}={(first_h + number * length_h) % 24:02}:00" for number, name in enumerate(names)]
        for first_h in (6, 7, 8)
    ]
    example = " ".join(
        f'`lab_shift="{shift}"`' if " " in shift else f"`lab_shift={shift}`" for shift in rosters[0][:4]
    )
    return Question(
        f"it is not known when the shift {column.cell(row)!r} runs. "
        f"The shifts are {listed([*map(repr, names)], 6)}.",
        f"Give the start of each, like {example}.",
        place=table.excerpt(column, row),
        choices={", ".join(roster): {"lab_shift": roster} for roster in rosters if 1 < len(names) <= 4},
    )


def _sampling_time(table: Table, times: TimeColumns, results: Column) -> TimeColumn:
    """Which of a sheet's times says when its samples were taken."""
    dated = [time for time in times if time.dated]
    times = [time for time in dated if time.known.any()] or dated[:1]
    if not times:
        raise UserError(
            "the sheet has no sampling dates.",
            "Add a column with times like 2024-03-14 08:00.",
            place=table.place,
        )
    if len(times) == 1:
        return times[0]
    times = (
        [time for time in times if re.search(_SAMPLING_NAME, time.column.key)]
        or [time for time in times if chosen_time_column(table) in time.columns]
        or times
    )
    to_the_left = [time for time in times if time.column.index < results.index]
    after_times = {max(column.index for column in time.columns) + 1 for time in times}
    numbers = {column.index for column in table.columns if holds_numbers(column)}
    if to_the_left and after_times <= numbers:  # Each assay has times of its own.
        chosen = to_the_left[-1]
    else:  # A sample is taken before it is received, analysed or reported.
        with_clock = [time for time in times if not _has_only_dates(time)] or times
        chosen = min(with_clock, key=lambda time: np.median(time.wall[time.known]))
    table.note(f"{table.place}: took {chosen.column.heading!r} as the sampling time.")
    return chosen


def _on_plant_clock(table: Table, time: TimeColumn, rows: Ints, plant_is_utc: bool) -> Ints:
    times, is_utc = to_utc(table, time.column, rows, time.wall[rows], time.offset_s[rows])
    if is_utc != plant_is_utc:
        contrast = (
            "a zone, but the plant data's have none" if is_utc else "no zone, but the plant data's have one"
        )
        raise Question(
            f"its times have {contrast}, so they could be hours apart.",
            "Give the zone of the local times with `timezone=`, such as Australia/Perth or UTC.",
            place=table.excerpt(time.column),
        )
    return times


def _arrivals(table: Table, arrival: TimeColumn, rows: Ints, sampled: Ints, utc: bool) -> Ints:
    """When the results in these rows arrived, with `NO_TIME` where the sheet does not say."""
    column = arrival.column
    known = arrival.known[rows]
    available = np.full(len(rows), NO_TIME)
    if known.any():
        available[known] = _on_plant_clock(table, arrival, rows[known], utc)
    remedy = "Write when the result arrived, like 2024-03-14 10:30, or leave the cell empty."
    _refuse_any(table, column, rows[column.has_digits[rows] & ~known], "is not a date and time.", remedy)
    too_early = (available != NO_TIME) & (available < sampled)
    _refuse_any(table, column, rows[too_early], "is before the sample was taken.", remedy)
    return available


def _refuse_any(table: Table, column: Column, rows: Ints, fault: str, remedy: str) -> None:
    """Refuse the first of a column's faulty `rows`, if there is one."""
    if len(rows):
        cell = column.cell(rows[0])
        raise UserError(f"{cell!r} under {column.heading!r} {fault}", remedy, place=table.at(rows[0]))
