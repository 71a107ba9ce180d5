"""When a lab sheet's samples were taken, over which span, and when their results arrived."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from softgauge.core.errors import Question, UserError
from softgauge.core.labs import LabResults
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.text import listed
from softgauge.core.times import DAY, HOUR, NO_TIME, parse_duration
from softgauge.historian.options import Shift, parse_offset, parse_shift
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import holds_numbers, read_numbers
from softgauge.historian.tables.table import Indices, Table, filled, has_digits, is_text, shown
from softgauge.historian.times import stamps
from softgauge.historian.times.columns import TimeColumn, Times, named_column, numeric_clock, timed_rows
from softgauge.historian.times.zones import to_utc

_SAMPLING = re.compile("sampl|taken|collect|probe|muestr|amostr|采样|取样|отбор")
_ABOUT = "(sample|sampling|composite|comp|shift|period|date|time|at|utc|fecha|hora)*"
ARRIVAL = re.compile(r"available(at|on|from|date|time|utc\d*)*")
START = re.compile(f"{_ABOUT}(start|started|from|begin|beginn|von|inicio|desde|début|开始){_ABOUT}")
END = re.compile(f"{_ABOUT}(end|ended|to|until|stop|finish|finished|ende|bis|fin|hasta|结束){_ABOUT}")


def timed_results(
    table: Table, times: Times, index: int, values: Floats, own: Bools, utc: bool
) -> tuple[LabResults, Ints]:
    """The `own` rows' values from the column `index`, on the plant data's clock; and the rows they are in."""
    arrival = table.matching(ARRIVAL)
    start, end = _bounds(table, [each for each in times if each.index not in arrival], index, own)
    rows = np.flatnonzero(timed_rows(table, end, [index], own))
    began, sampled = (_on_plant_clock(table, each, rows, utc) for each in (start, end))
    placed = (began != NO_TIME) & (sampled != NO_TIME)
    rows, began, sampled = rows[placed], began[placed], sampled[placed]
    available = np.full(len(rows), NO_TIME)
    if arrival:
        available = _arrivals(table, _next_time(table, times, arrival, end), rows, sampled, utc)
    offset = parse_offset(table.options.lab_offset or "0")
    available[available != NO_TIME] += offset
    return LabResults.of(sampled + offset, values[rows], available, spans=sampled - began), rows


def _bounds(table: Table, times: Times, results: int, own: Bools) -> tuple[TimeColumn, TimeColumn]:
    """When each sample's collection began and ended, as written. They are the same for a grab sample."""
    starts, ends = table.matching(START), table.matching(END)
    begins = [each for each in times if each.dated and not {*starts}.isdisjoint(each.columns)]
    time = _sampling_time(table, begins if begins and ends else times, results)
    composite = table.options.composite
    span = parse_duration(composite or "0")
    if time.lengths is not None:
        return _shifted(time, np.where(time.lengths > 0, 0, -span)), _shifted(time, time.lengths)
    if starts and ends:
        midnight = _shifted(time, -(time.wall % DAY))
        start = _next_time(table, times, starts, midnight)
        return _checked(table, start, _next_time(table, times, ends, _shifted(start, 1)), own)
    if (shifts := _shifts(table, time, own)) is not None:
        return shifts
    if time in begins:
        if composite is None:
            raise Question(
                f"{table.name(starts[0])!r} gives a start, but no column gives an end. Pass "
                "the composites' length, such as `composite=12h`, or `composite=0` if they are grab samples.",
                place=table.spot(starts[0]),
                choices={"Grab samples": {"composite": "0"}}
                | {each: {"composite": each} for each in ("8h", "12h", "24h")},
            )
        return time, _shifted(time, span)
    if _only_dates(time):
        if span and table.options.lab_offset is None:
            raise Question(
                "it gives no times of day, so it is unclear when a composite ends. Pass the "
                "time from the start of its date, such as `lab_offset=30h` for 06:00 on the next day.",
                place=table.spot(time.index),
                choices={f"{hour:02}:00 next day": {"lab_offset": f"{24 + hour}h"} for hour in (0, 6, 7)},
            )
        days = time.wall[own]
        if 2 * len(np.unique(days)) <= len(days):
            raise UserError(
                f"{table.place} has several results a day but no times of day. Add a Time column."
            )
        if table.options.lab_offset is None:
            table.note(f"{table.place} gives no times of day, so the samples count as taken at midnight.")
    return _shifted(time, -span), time


def span_end(table: Table, times: Times, time: TimeColumn) -> TimeColumn:
    """For plant data: the ends of the spans that `time` starts, where a column gives them, or else `time`."""
    timed = {index for each in times for index in each.columns}
    ends = [i for i in table.matching(END) if i in timed or not holds_numbers(table[i])]
    if not ends or {*table.matching(START)}.isdisjoint(time.columns) or named_column(table) is not None:
        return time
    end = _next_time(table, times, ends, _shifted(time, 1))
    if np.mean(end.wall >= time.wall) < 0.5:
        return time
    table.note(
        f"{table.place}: each reading over a span stands at {table.name(ends[-1])!r}; see `time_column=`."
    )
    return replace(end, dated=time.dated)


def _only_dates(time: TimeColumn) -> bool:
    return not (time.wall[time.wall != NO_TIME] % DAY).any()


def _shifted(time: TimeColumn, by: Ints | int) -> TimeColumn:
    return replace(time, wall=np.where(time.wall == NO_TIME, NO_TIME, time.wall + by))


def _checked(table: Table, start: TimeColumn, end: TimeColumn, own: Bools) -> tuple[TimeColumn, TimeColumn]:
    """A start needs an end, but an end alone is a grab sample's time."""
    if (wrong := own & (start.wall != NO_TIME) & (end.wall < start.wall)).any():
        row, index = wrong.argmax(), end.columns[-1]
        raise UserError(
            f"{table.at(row)}: {table.cell(row, index)!r} under {table.name(index)!r} is not a time after "
            "the start. Write when the composite ended."
        )
    return replace(start, wall=np.where(start.wall == NO_TIME, end.wall, start.wall)), end


def _next_time(table: Table, times: Times, columns: Indices, since: TimeColumn) -> TimeColumn:
    """The times in these columns. A clock time alone is the first such time from `since` on."""
    for each in times:
        if each.dated and each.index in columns:
            return each
    index = columns[-1]
    if holds_numbers(table[index]):
        clock_ns = numeric_clock(read_numbers(table, index).values)
    else:
        clock_ns = stamps.from_column(table[index]).clock_ns
    known = ~np.isnan(clock_ns) & (since.wall != NO_TIME)
    wall = since.wall + (np.nan_to_num(clock_ns).astype(np.int64) - since.wall) % DAY
    return TimeColumn((index,), np.where(known, wall, NO_TIME), since.offset_s)


def _shifts(table: Table, time: TimeColumn, own: Bools) -> tuple[TimeColumn, TimeColumn] | None:
    """The start and end of each row's shift, if the results are composites of shifts."""
    shifts = {_shift_key(each.name): each for each in map(parse_shift, table.options.lab_shift)}
    columns = table.matching(words.SHIFT) or [
        index
        for index, column in enumerate(table.columns)
        if shifts and is_text(column) and shifts.keys() & set(map(_shift_key, shown(column)[0]))
    ]
    if not columns and table.reading.given.lab_shift:
        raise UserError(f"{table.place} has no column that names the shifts of `lab_shift=`. Call it Shift.")
    if not columns or not (shifts or _only_dates(time)):
        return None
    index = columns[0]
    names, codes = shown(table[index])
    # Merged cells leave the date, and then the shift, on their first row only.
    undated = ~filled(table[time.index])
    above = np.maximum.accumulate(np.where(undated, 0, np.arange(len(table))))
    codes = pd.Series(codes).mask(undated & (codes < 0)).ffill().fillna(-1).to_numpy(np.int64)
    time = replace(time, wall=time.wall[above], offset_s=time.offset_s[above])
    found = [*(shifts.get(_shift_key(name)) for name in names), None]
    if (unknown := own & (time.wall != NO_TIME) & np.array([each is None for each in found])[codes]).any():
        raise _ask_for_shifts(
            table, index, int(unknown.argmax()), [names[i] for i in pd.unique(codes[own]) if i >= 0]
        )
    start, length = np.array(
        [(each.start, _length(each, [*shifts.values()])) if each else (0, 0) for each in found]
    )[codes].T
    if not _only_dates(time):  # The shift of that name that is nearest to the time.
        start = (start + length // 2 - time.wall % DAY + DAY // 2) % DAY - DAY // 2 - length // 2
    return _shifted(time, start), _shifted(time, start + length)


def _shift_key(name: str) -> str:
    return words.key(name).replace("shift", "")


def _length(shift: Shift, shifts: Sequence[Shift]) -> int:
    if shift.length is None and len({each.start for each in shifts}) == 1:
        raise UserError(
            f"`lab_shift=` does not say when {shift.name!r} ends. Give the other shifts too, or write it "
            f"like {shift.name}=06:00-18:00."
        )
    return shift.length or min((other.start - shift.start) % DAY or DAY for other in shifts)


def _ask_for_shifts(table: Table, index: int, row: int, names: Sequence[str]) -> UserError:
    if not table.cell(row, index):
        return UserError(
            f"{table.at(row)}: this result has no shift under {table.name(index)!r}. Fill it in."
        )
    names = sorted(
        {_shift_key(name): name for name in names}.values(), key=lambda name: _shift_key(name)[:1] == "n"
    )
    length_h = DAY // HOUR // max(2, len(names))
    usual = {
        first: [f"{name}={(first + n * length_h) % 24:02}:00" for n, name in enumerate(names)]
        for first in (6, 7, 8)
    }
    example = " ".join(
        f'`lab_shift="{each}"`' if " " in each else f"`lab_shift={each}`" for each in usual[6][:4]
    )
    return Question(
        f"it is not known when the shift {table.cell(row, index)!r} runs. The shifts are "
        f"{listed([*map(repr, names)], 6)}. Give the start of each, like {example}.",
        place=table.spot(index, row),
        choices={", ".join(each): {"lab_shift": each} for each in usual.values() if 1 < len(names) <= 4},
    )


def _sampling_time(table: Table, times: Times, results: int) -> TimeColumn:
    dated = [each for each in times if each.dated]
    times = [each for each in dated if (each.wall != NO_TIME).any()] or dated[:1]
    if not times:
        raise UserError(
            f"{table.place} has no sampling dates. Add a column with times like 2024-03-14 08:00."
        )
    if len(times) == 1:
        return times[0]
    named = named_column(table)
    sampling = [each for each in times if _SAMPLING.search(table.keys[each.index])]
    times = sampling or [each for each in times if named in each.columns] or times
    left = [each for each in times if each.index < results]
    after = [max(each.columns) + 1 for each in times]
    if left and all(i < len(table.columns) and holds_numbers(table[i]) for i in after):
        chosen = left[-1]  # Each assay has its own times.
    else:
        # A sample is taken before it is received, analysed or reported.
        precise = [each for each in times if not _only_dates(each)] or times
        chosen = min(precise, key=lambda each: float(np.median(each.wall[each.wall != NO_TIME])))
    table.note(f"{table.place}: took {table.name(chosen.index)!r} as the sampling time.")
    return chosen


def _on_plant_clock(table: Table, time: TimeColumn, rows: Ints, utc: bool) -> Ints:
    times, zoned = to_utc(time.wall[rows], time.offset_s[rows], table, time.index, rows)
    if zoned != utc:
        sheet, plant = ("a zone", "none") if zoned else ("no zone", "one")
        raise Question(
            f"its times have {sheet}, but the plant data's have {plant}, so they could be "
            "hours apart. Give the zone of the local times with `timezone=`, such as Australia/Perth or UTC.",
            place=table.spot(time.index),
        )
    return times


def _arrivals(table: Table, time: TimeColumn, rows: Ints, sampled: Ints, utc: bool) -> Ints:
    index, known = time.index, time.wall[rows] != NO_TIME
    available = np.full(len(rows), NO_TIME)
    if known.any():
        available[known] = _on_plant_clock(table, time, rows[known], utc)
    written = has_digits(table[index])[rows]
    for wrong, finding in (
        (written & ~known, "is not a date and time"),
        ((available != NO_TIME) & (available < sampled), "is before the sample was taken"),
    ):
        if wrong.any():
            row = rows[wrong.argmax()]
            raise UserError(
                f"{table.at(row)}: {table.cell(row, index)!r} under {table.name(index)!r} {finding}. "
                "Write when the result arrived, like 2024-03-14 10:30, or leave the cell empty."
            )
    return available
