"""Tell a sheet's titles, names and units from its data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.errors import Place, Question, UserError
from softgauge.core.signals import Bools
from softgauge.historian.options import parse_lines
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import is_number
from softgauge.historian.tables.table import Reading, Table, filled, flags, is_text
from softgauge.historian.times import dates

HEAD_ROWS = 300
"""The data must begin within this many rows."""

_MOST_DETAILS = 60
_COUNT = re.compile(r"(number|no\.?|#) of |count\b|anzahl", re.IGNORECASE)
_NAME_LABELS = {"tag", "tagname", "name", "ch", "channel"}
_NAMELESS = words.TIME | words.VALUE | words.QUALITY | {""}
Row = Sequence[str]
Rows = Sequence[Row]


class Kind(IntEnum):
    BLANK = auto()
    NUMBER = auto()
    TIME = auto()
    WORD = auto()


Kinds = tuple[Kind, ...]
VALUES = (Kind.NUMBER, Kind.TIME)


@dataclass(frozen=True)
class Header:
    start: int
    """The first row of data."""
    names: tuple[str, ...]
    units: dict[int, str]
    kinds: Kinds
    above: Rows
    """The rows above the data, which a paged export repeats."""

    @property
    def numbers(self) -> set[int]:
        """The columns of numbers, but for those that number tags."""
        return {
            index
            for index in of_kind(self.kinds, Kind.NUMBER)
            if words.key(self.names[index]) not in words.TAG
        }

    def apply(self, table: Table) -> Table:
        """The table with these units, and without blank rows or the header where it comes again."""
        keep = np.ones(len(table), dtype=bool)
        if all(column.null_count for column in table.columns):
            keep = np.logical_or.reduce([filled(column) for column in table.columns])
        keys = set(table.keys)
        for row in self.above:
            repeats = _equal_rows(table, row)
            keep &= ~repeats
            if repeats.any() and len(self.above) > 1 and keys & words.VALUE and keys <= _NAMELESS:
                raise UserError(
                    f"{table.at(repeats.argmax())}: another table begins here, perhaps of another tag. "
                    "Put the tables side by side, with each tag's name in its header."
                )
        names = pa.array([name for name in self.names if kind_of(name) is Kind.WORD], pa.string())
        probe = (of_kind(self.kinds, Kind.TIME) or of_kind(self.kinds, Kind.NUMBER))[0]
        if is_text(table[probe]):
            again = keep & flags(pc.is_in(table[probe], names))
            if again[:-1].any():
                raise UserError(
                    f"{table.at(again.argmax())}: a second header begins here, with other columns than the "
                    "first. Save each table as a file of its own, and give all the files."
                )
        return replace(table.keep(keep), units=self.units, typed_by_hand=True, above=self.above)


class _Rank(NamedTuple):
    """How well a row names the columns. The first field that differs decides, and the greater wins."""

    as_wide_as_the_data: bool
    names_most_tags: bool
    names_time_and_tags: bool
    """False for `Time, Value, Value`, which must not outrank a row of tags above it."""
    labelled_as_tags: bool
    """It begins with a word such as `Tag` or `Ch`, where the times are."""
    names_in_words: int
    names: int
    names_time: bool
    blank_rows_above: int
    rows_below: int


def of_kind(kinds: Kinds, *wanted: Kind) -> list[int]:
    return [index for index, kind in enumerate(kinds) if kind in wanted]


def kind_of(cell: str) -> Kind:
    if not cell:
        return Kind.BLANK
    if is_number(cell):
        return Kind.NUMBER
    return Kind.TIME if dates.looks_like_time(cell) else Kind.WORD


def find_header(head: Rows, place: str, reading: Reading, lines: Sequence[int] = ()) -> Header:
    """`head` is the first rows, with their cells trimmed. `lines` has their numbers, if not 1, 2, 3."""
    lines = lines or range(1, len(head) + 1)
    width = max(map(len, head), default=0)
    rows = [[*row, *[""] * (width - len(row))] for row in head]
    number = Kind.NUMBER  # Nearly every cell is a simple one, which is worth seeing at once.
    cells = [
        tuple(number if cell.replace(".", "", 1).isdecimal() else kind_of(cell) for cell in row)
        for row in rows
    ]
    told = _told_rows(cells, lines, place, reading)
    top = told[-1] + 1 if told else _time_heading(rows, cells)
    kinds = _column_kinds(cells[top:])
    if (start := _first_data_row(rows[top:], cells[top:], kinds, bool(told))) is None:
        raise UserError(
            f"{place} has no rows of data: no line holds times or numbers in columns. "
            "Check the export, or save it as CSV."
        )
    start += top
    kinds = _column_kinds(cells[start:]) or kinds
    above = tuple(row for row in rows[:start] if any(row))
    if Kind.TIME not in kinds and _ends_in_times(above, width):
        raise UserError(
            f"{place}: the times run along a row. Transpose the table, so that each tag is a column."
        )
    headings = _headings(rows[:start], kinds)
    is_told = told or reading.given.header_rows  # Which may be `none`.
    line = max(told, default=None) if is_told else _names_row(headings, head, kinds)
    if line is None:
        return Header(start, ("",) * width, {}, kinds, above)
    named = max(len(head[row]) for row in told or [line])
    if any(rows[start][named:]):
        raise _ask_for_header(head, lines, place, headings, line, start, named)
    kinds = (*kinds[:named], *[Kind.BLANK] * (width - named))
    of_units = [row for row, each in headings.items() if _is_units(each, kinds, guess=True) and row != line]
    of_units = [row for row in of_units if row > line or words.key(rows[row][0]) in words.UNIT]
    if told:
        names = reduce(
            lambda upper, lower: _joined(upper, lower, kinds), (headings.get(row, rows[row]) for row in told)
        )
    else:
        names = _completed(
            {row: each for row, each in headings.items() if row not in of_units}, line, head, kinds
        )
    units = _units(rows[of_units[0]]) if of_units else {}
    return Header(start, tuple(map(words.tidy_name, names)), units, kinds, above)


def _ends_in_times(above: Rows, width: int) -> bool:
    """Whether times head the columns. With names below them, they are each channel's start."""
    for row in reversed(above):
        if sum(map(dates.is_datelike, row[1:])) > max(2, width / 2):
            return True
        if (
            len({cell for cell in row[1:] if kind_of(cell) is Kind.WORD and dates.fields_of(cell.lower())})
            > width / 2
        ):
            break
    return False


def _told_rows(cells: Sequence[Kinds], lines: Sequence[int], place: str, reading: Reading) -> list[int]:
    """The rows that `header_rows=` names, unless that was saved for another layout."""
    given = reading.given.header_rows
    wanted = set(parse_lines(reading.either.header_rows or "none"))
    told = [row for row, line in enumerate(lines) if line in wanted]
    if given and len(told) < len(wanted):
        raise UserError(
            f"{place}: `header_rows=` {given} is not among its first {len(cells)} lines. Check it."
        )
    return told if given or not any(Kind.TIME in cells[row] for row in told) else []


def _units(row: Row) -> dict[int, str]:
    """By column, without a label such as `Units`."""
    units = {index: cell.strip("[]()") for index, cell in enumerate(row) if cell.strip("[]()-")}
    return {index: unit for index, unit in units.items() if words.key(unit) not in words.UNIT}


def _ask_for_header(
    head: Rows,
    lines: Sequence[int],
    place: str,
    rivals: Iterable[int],
    line: int,
    start: int,
    named: int,
) -> Question:
    """The header at `line` has only `named` columns, and the first row of data, `start`, has more."""
    excerpt = {lines[row]: tuple(head[row]) for row in range(start + 1)[-30:]}
    wider = [lines[row] for row in rivals if len(head[row]) > named]
    choices = {f"Line {each}": {"header_rows": str(each)} for each in wider}
    return Question(
        f"the header names {named} columns, but this row has "
        f"{len(head[start])}. Name each column, and put quotes around cells that hold the separator. "
        f"If line {lines[line]} is not the header, give that with `header_rows=`.",
        place=Place(place, lines[start], excerpt=excerpt),
        choices=choices | {"There is no header": {"header_rows": "none"}},
    )


def _time_heading(rows: Rows, cells: Sequence[Kinds]) -> int:
    """The first row that names a time with times below it, or else 0. Nothing above it is data."""
    timed = set()
    for row, kinds in enumerate(cells):
        if Kind.TIME in kinds and Kind.NUMBER in kinds:
            timed.add(row)
        if len(timed) > 2:
            break
        for column in (
            i for i, cell in enumerate(rows[row]) if Kind.TIME not in kinds and words.names_time(cell)
        ):
            if any(below[column] is Kind.TIME for below in cells[row + 1 : row + 9]):
                return row
    return 0


def _equal_rows(table: Table, row: Row) -> Bools:
    same = np.ones(len(table), dtype=bool)
    for cell, column in zip(row, table.columns, strict=False):
        if not same.any() or (cell and not is_text(column)):
            return np.zeros(len(table), dtype=bool)
        same &= flags(pc.equal(column, cell)) if cell else ~filled(column)
    return same


def _column_kinds(cells: Sequence[Kinds]) -> Kinds:
    """Judged on the later rows, which are past any export details."""
    rows = [row for row in cells if of_kind(row, *VALUES)]
    rows = rows[len(rows) // 3 :]
    kinds = []
    for column in zip(*rows, strict=True):
        tally = Counter(column)
        best = max(VALUES, key=tally.__getitem__)
        if tally[best] and 3 * tally[best] >= tally[Kind.WORD]:
            kinds.append(best)
        else:
            kinds.append(Kind.WORD if tally[Kind.WORD] else Kind.BLANK)
    return tuple(kinds)


def _first_data_row(rows: Rows, cells: Sequence[Kinds], kinds: Kinds, after_names: bool) -> int | None:
    valued = of_kind(kinds, *VALUES)
    timed = of_kind(kinds, Kind.TIME)
    has_time = [any(row[i] is Kind.TIME for i in timed) for row in cells]
    first_time = has_time.index(True) if timed else 0
    needs_time = 2 * sum(has_time) > len(rows) - first_time and first_time < _MOST_DETAILS

    def labels(row: int, columns: Sequence[int]) -> int:
        return sum(cells[row][i] is Kind.WORD and not words.is_state(rows[row][i]) for i in columns)

    def is_data(row: int) -> bool:
        if has_time[row] or needs_time:
            return has_time[row]
        numbers = sum(cells[row][i] is Kind.NUMBER for i in valued)
        if labels(row, timed) or any(words.names_time(rows[row][i]) for i in valued):
            return False
        return numbers > labels(row, valued)

    def is_names(row: int) -> bool:
        return labels(row, valued) > len(valued) / 2 and not of_kind(cells[row][:2], *VALUES)

    def like(row: int, data: int) -> bool:
        """It has as many values as that row of data, and no label in front unless that has one."""
        own, usual = (len(of_kind(cells[at], *VALUES)) for at in (row, data))
        return own >= usual and (cells[row][0] is not Kind.WORD or cells[data][0] is Kind.WORD)

    data = [row for row in range(len(rows)) if valued and is_data(row)]
    if not data or after_names:
        return next(iter(data), None)
    first = data[0]
    # Export details such as `From:, 2024-03-14` can pass for data, but then the names are still to come.
    for names in filter(is_names, range(first + 1, min(first + _MOST_DETAILS, data[-1]))):
        before = [row for row in data if first <= row < names]
        after = next(row for row in data if row > names)
        readings = sum(has_time[row] and Kind.NUMBER in cells[row] for row in before)
        first_names = any(map(words.names_time, rows[names])) and not any(map(is_names, range(first)))
        if readings < 2 and (first_names or not any(like(row, after) for row in before)):
            first = after
    # A first row that is all state words is still a row.
    while first > 1 and not timed and _all_states([rows[first - 1][i] for i in valued]):
        first -= 1
    return first


def _all_states(cells: Row) -> bool:
    return all(cell and words.is_state(cell) for cell in cells) and any(map(words.BAD_STATE.search, cells))


def _headings(above: Rows, kinds: Kinds) -> dict[int, Row]:
    """The rows that may name the columns. A tag's name over its times moves over its values."""
    counts = [line for line, row in enumerate(above) if _gives_counts(row)]
    timed = of_kind(kinds, Kind.TIME)
    paired = all(kinds[i + 1 : i + 2] in ((Kind.NUMBER,), (Kind.WORD,)) for i in timed)
    headings: dict[int, Row] = {}
    for line, row in enumerate(map(list, above)):
        over_times = paired and (len(timed) > 1 or line + 1 in counts)
        if over_times and all(row[i] and not row[i + 1] and not words.names_time(row[i]) for i in timed):
            for i in timed:
                row[i : i + 2] = "", row[i]
        if line not in counts:
            headings[line] = row
    return headings


def _gives_counts(row: Row) -> bool:
    labels = [cell for cell in row if kind_of(cell) is Kind.WORD]
    return bool(labels) and all(map(_COUNT.match, labels)) and any(map(is_number, row))


def _names_row(above: Mapping[int, Row], head: Rows, kinds: Kinds) -> int | None:
    """The row that best names the columns, among titles, groups, descriptions and units."""
    used = of_kind(kinds, *VALUES, Kind.WORD)
    tags = of_kind(kinds, Kind.NUMBER, Kind.WORD)
    ranks: dict[int, _Rank] = {}
    blanks, named, surely_named = 0, False, False
    for line, row in above.items():
        if not any(row):
            blanks += 1
        names = [row[i] for i in tags if row[i] and kind_of(row[i]) is not Kind.TIME]
        given, first = sum(bool(row[i]) for i in used), row[used[0]]
        timely = any(words.names_time(row[i]) for i in used)
        lone_tag = len(tags) == 1 and names and line == max(above)
        detail = given == 2 and first.endswith(":") and not timely
        labelled_units = kinds[used[0]] is Kind.TIME and words.key(first) in words.UNIT
        units = (labelled_units or (surely_named if timely else named)) and _is_units(row, kinds)
        if (given < min(2, len(used)) and not lone_tag) or detail or units:
            continue
        if len(names) == len(tags):
            named = True
            surely_named |= (
                timely or (not first and not all(map(is_number, names))) or words.key(first) in words.TAG
            )
        telling = {name for name in names if words.key(name) not in words.VALUE}
        ranks[line] = _Rank(
            as_wide_as_the_data=len(head[line]) > of_kind(kinds, *VALUES)[-1],
            names_most_tags=len(names) > len(tags) / 2,
            names_time_and_tags=timely and len(telling) > len(names) / 2,
            labelled_as_tags=kinds[used[0]] is Kind.TIME and words.key(first) in _NAME_LABELS,
            names_in_words=sum(kind_of(name) is Kind.WORD for name in telling),
            names=len(names),
            names_time=timely,
            blank_rows_above=blanks,
            rows_below=-line,
        )
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_units(row: Row, kinds: Kinds, guess: bool = False) -> bool:
    cells = [row[i] for i in of_kind(kinds, Kind.NUMBER) if row[i].strip("-")]
    if any(words.key(cell) in words.UNIT for cell in row[:2]) and not any(map(words.names_time, row)):
        return True
    if any(words.key(cell) == "max" for cell in cells):  # So `Min` is no minute.
        return False
    known = sum(words.is_unit(cell.strip("[]()")) or cell[0] + cell[-1] in ("[]", "()") for cell in cells)
    if guess:
        known += sum(len(cell) <= 12 and not {*cell}.isdisjoint("/°%") for cell in cells)
    return known > 0 and (3 * known >= len(cells) if guess else 2 * known > len(cells))


def _completed(headings: Mapping[int, Row], line: int, head: Rows, kinds: Kinds) -> Row:
    """The names in a row, with those that are blank or repeat told apart by the nearest rows that can.

    So `Current` takes on `Pump 1` from a merged cell above it, and channel `0001` takes on `Max` from below.
    """

    def unclear(row: Row) -> set[int]:
        tally = Counter(row)
        return {i for i in of_kind(kinds, Kind.NUMBER, Kind.WORD) if not row[i] or tally[row[i]] > 1}

    names = headings[line]
    uppers = takewhile(lambda row: any(headings[row]), [row for row in headings if row < line][::-1])
    for row in (*uppers, *(row for row in headings if row > line)):
        other, unnamed = headings[row], unclear(names)
        is_detail = other[0].endswith(":") or re.match(words.SUMMARY, other[0], re.IGNORECASE)
        if is_detail or sum(map(bool, other)) < 2 or Kind.TIME in map(kind_of, other):
            continue
        if row < line and len(head[row]) < len(head[line]) - 1 and other[0]:
            continue
        joined = _joined(*((other, names) if row < line else (names, other)), kinds, unnamed, names)
        names = joined if len(unclear(joined)) < len(unnamed) else names
    return names


def _joined(upper: Row, lower: Row, kinds: Kinds, only: Set[int] | None = None, otherwise: Row = ()) -> Row:
    """Each name under the cell above it, or to the left of that. With `only`, just those columns' groups."""
    above = np.maximum.accumulate([i if cell else 0 for i, cell in enumerate(upper)])
    groups = set(above) if only is None else {above[i] for i in only}
    names = []
    for i, kind in enumerate(kinds):
        if kind in (Kind.TIME, Kind.BLANK) or above[i] not in groups:
            names.append((otherwise or lower)[i] or (upper[i] or lower[i] if kind is not Kind.BLANK else ""))
        else:
            group = "" if above[i] != i and words.names_time(upper[above[i]]) else upper[above[i]]
            names.append(f"{group} {lower[i]}".strip() if group != lower[i] else group)
    return names
