"""Tell the titles, names and units at the top of a sheet or a text file from its data.

Each cell of the first rows is a number, a time, a word or blank. The later of those rows show what a typical
row of data holds. The data begins at the first row like that, and the best row above it names the columns.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.arrays import Bools
from softgauge.core.errors import Place, Question, UserError
from softgauge.core.text import fold_word
from softgauge.historian.dates import date_fields, is_time, resembles_date
from softgauge.historian.numerals import is_number
from softgauge.historian.options import parse_lines
from softgauge.historian.table import ReadContext, Table, any_of, as_mask
from softgauge.historian.words import (
    QUALITY_NAMES,
    STARTS_WITH_TOTAL,
    TAG_NAMES,
    TIME_NAMES,
    UNIT_NAMES,
    VALUE_NAMES,
    is_time_name,
    is_unit,
    stands_for_number,
    tidy_name,
)

HEAD_ROWS = 300
"""The data must begin within this many rows."""
_MOST_DETAILS = 60
"""The most rows of export details that may pass for data."""
_GENERIC_NAMES = TIME_NAMES | VALUE_NAMES | QUALITY_NAMES | {""}
"""Headings that do not say which tag a table holds."""


@dataclass(frozen=True)
class HeadRow:
    """One of a source's first rows. The sets hold the positions of the cells of each kind."""

    numbers: set[int]
    times: set[int]
    words: set[int]
    cells: Sequence[str] = ()
    """Padded with empty cells to the width of the widest row."""
    width: int = 0
    """The number of cells as written."""
    line: int = 0

    @property
    def values(self) -> set[int]:
        """The positions of the numbers and times."""
        return self.numbers | self.times

    @property
    def untimed(self) -> set[int]:
        """The positions of the numbers and words. In a typical row, these are the tags."""
        return self.numbers | self.words

    @property
    def filled(self) -> set[int]:
        """The positions of the cells that are not blank."""
        return self.values | self.words

    def at(self, positions: Iterable[int]) -> list[str]:
        """The cells at these positions."""
        return [self.cells[position] for position in positions]


HeadRows = Sequence[HeadRow]


@dataclass(frozen=True)
class Header:
    """What the first rows of a source say about its columns."""

    first: HeadRow
    """The first row of data."""
    typical: HeadRow
    """The kind of cell that each column of the data holds."""
    above: Sequence[Sequence[str]]
    """The rows above the data, which a paged export repeats."""
    names: Sequence[str]
    units: Mapping[int, str]
    """By column."""

    @property
    def number_columns(self) -> set[int]:
        """The columns of numbers, except those that identify tags."""
        return {index for index in self.typical.numbers if fold_word(self.names[index]) not in TAG_NAMES}

    def apply(self, table: Table) -> Table:
        """The table with these units, and without blank rows or the header where it comes again."""
        keep = np.ones(len(table), bool)
        if all(column.cells.null_count for column in table.columns):
            keep = any_of(column.filled for column in table.columns)
        keys = {column.key for column in table.columns}
        tag_is_in_title = len(self.above) > 1 and keys & VALUE_NAMES and keys <= _GENERIC_NAMES
        for cells in self.above:
            repeats = _rows_equal_to(table, cells)
            keep &= ~repeats
            if repeats.any() and tag_is_in_title:
                raise UserError(
                    "another table begins here, perhaps of another tag.",
                    "Put the tables side by side, with each tag's name in its header.",
                    place=table.at(repeats.argmax()),
                )
        value_column = table.columns[min(self.typical.times or self.typical.numbers, default=0)]
        if value_column.is_text:
            names = pa.array([name for name in self.names if name and not is_value(name)], pa.string())
            holds_name = keep & as_mask(pc.is_in(value_column.cells, names))
            if holds_name[:-1].any():
                raise UserError(
                    "a second header begins here, with other columns than the first.",
                    "Save each table as a file of its own, and give all the files.",
                    place=table.at(holds_name.argmax()),
                )
        columns = [replace(column, unit=self.units.get(column.index)) for column in table.columns]
        return replace(table, columns=columns, may_have_footer=True, above=self.above).keep(keep)


def _rows_equal_to(table: Table, cells: Sequence[str]) -> Bools:
    equal = np.ones(len(table), bool)
    for cell, column in zip(cells, table.columns, strict=False):
        if not equal.any() or (cell and not column.is_text):
            return np.zeros(len(table), bool)
        equal &= as_mask(pc.equal(column.cells, cell)) if cell else ~column.filled
    return equal


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a time."""
    return is_number(cell) or is_time(cell)


def find_header(head: Mapping[int, Sequence[str]], place: str, context: ReadContext) -> Header:
    """Find where the data begins, and its names and units. `head` has the first rows' cells by line."""
    width = max(map(len, head.values()), default=0)
    rows = [_classified(cells, line, width) for line, cells in head.items()]
    told = _told_rows(rows, place, context)
    top = told[-1] + 1 if told else _time_heading(rows)
    start = _first_data_row(rows[top:], below_names=bool(told))
    if start is None:
        raise UserError(
            "there are no rows of data, since no line holds times or numbers in columns.",
            "Check the export, or save it as CSV.",
            place=place,
        )
    start += top
    first = rows[start]
    typical = _typical_row(rows[start:])
    above = [row.cells for row in rows[:start] if row.filled]
    if not typical.times and _times_head_the_columns(rows[:start]):
        raise UserError(
            "the times run along a row.", "Transpose the table, so that each tag is a column.", place=place
        )

    upper_rows = _with_names_over_values(rows[:start], typical)
    headings = [row for row in upper_rows if not _gives_counts(row)]
    name_rows = [upper_rows[index] for index in told]
    if not told and not context.given.header_rows:  # The user may have said that there are none.
        name_rows = _best_name_row(headings, typical)
    if not name_rows:
        return Header(first, typical, above, [""] * width, {})
    named_width = max(row.width for row in name_rows)
    if any(first.cells[named_width:]):
        raise _ask_for_header(rows[: start + 1], headings, name_rows[-1], named_width, place)
    named = set(range(named_width))
    typical = HeadRow(typical.numbers & named, typical.times & named, typical.words & named)

    unit_rows = [
        row
        for row in headings
        if _holds_units(row, typical, lenient=True)
        and row is not name_rows[-1]
        and (row.line > name_rows[-1].line or fold_word(row.cells[0]) in UNIT_NAMES)
    ]
    if told:
        names = reduce(lambda upper, lower: _stacked(upper, lower, typical), (row.cells for row in name_rows))
    else:
        names = _completed(name_rows[0], [row for row in headings if row not in unit_rows], typical)
    return Header(first, typical, above, [*map(tidy_name, names)], _units(unit_rows[0]) if unit_rows else {})


def _classified(cells: Sequence[str], line: int, full_width: int) -> HeadRow:
    numbers = {index for index, cell in enumerate(cells) if is_number(cell)}
    others = {index for index, cell in enumerate(cells) if cell} - numbers
    times = {index for index in others if is_time(cells[index])}
    padded = [*cells, *[""] * (full_width - len(cells))]
    return HeadRow(numbers, times, others - times, padded, len(cells), line)


def _typical_row(rows: HeadRows) -> HeadRow:
    """The usual kind of each column, judged on the later two thirds, which are past any export details."""
    rows = [row for row in rows if row.values]
    rows = rows[len(rows) // 3 :]
    numbers = Counter(chain(*(row.numbers for row in rows)))
    times = Counter(chain(*(row.times for row in rows)))
    words = Counter(chain(*(row.words for row in rows)))
    # A failed instrument may have three words such as `Bad` for each number.
    values = {index for index, count in (numbers | times).items() if 3 * count >= words[index]}
    mostly_times = set(times - numbers)
    return HeadRow(values - mostly_times, values & mostly_times, set(words) - values)


def _told_rows(rows: HeadRows, place: str, context: ReadContext) -> list[int]:
    """The positions of the rows that `header_rows=` names, unless that was saved for another layout."""
    given = context.given.header_rows
    lines = set(parse_lines(context.options.header_rows or "none"))
    told = [index for index, row in enumerate(rows) if row.line in lines]
    if given and len(told) < len(lines):
        raise UserError(
            f"`header_rows=` {given} is not among its first {len(rows)} lines.", "Check it.", place=place
        )
    return told if given or not any(rows[index].times for index in told) else []


def _time_heading(rows: HeadRows) -> int:
    """The position of the first row that names a time with times below it, or 0. Nothing above it is data."""
    rows_like_data = 0
    for index, row in enumerate(rows):
        rows_like_data += bool(row.times and row.numbers)
        if rows_like_data > 2:
            break
        # Up to seven rows of units and descriptions may lie between.
        times_below = chain(*(below.times for below in rows[index + 1 : index + 9]))
        if not row.times and any(map(is_time_name, row.at(times_below))):
            return index
    return 0


def _first_data_row(rows: HeadRows, below_names: bool) -> int | None:
    """The position of the first row of data. `below_names` says that the header is above all these rows."""
    typical = _typical_row(rows)
    data = [index for index, row in enumerate(rows) if row.times & typical.times]
    times_throughout = data and data[0] < _MOST_DETAILS and 2 * len(data) > len(rows) - data[0]
    if not times_throughout:
        data = [index for index, row in enumerate(rows) if index in data or _holds_readings(row, typical)]
    if not data or below_names:
        return min(data, default=None)

    # Export details such as `From:, 2024-03-14` can pass for data, but then the names are still to come.
    first = data[0]
    last_possible = min(first + _MOST_DETAILS, data[-1])
    name_rows = [index for index in range(last_possible) if _holds_names(rows[index], typical)]
    for name_row in name_rows:
        before = [rows[index] for index in data if first <= index < name_row]
        after = min(index for index in data if index > name_row)
        timed_readings = [row for row in before if row.times & typical.times and row.numbers]
        is_first_header = name_rows[0] >= first and any(map(is_time_name, rows[name_row].cells))
        are_details = is_first_header or not any(_alike(row, rows[after]) for row in before)
        if before and len(timed_readings) < 2 and are_details:
            first = after
    return first


def _count_labels(row: HeadRow, columns: set[int]) -> int:
    """How many of these cells are words that cannot stand for a reading."""
    return sum(not stands_for_number(cell) for cell in row.at(row.words & columns))


def _holds_readings(row: HeadRow, typical: HeadRow) -> bool:
    """Whether a row without a time has more numbers than labels where the data has its values."""
    if _count_labels(row, typical.times) or any(map(is_time_name, row.at(row.words & typical.values))):
        return False
    return len(row.numbers & typical.values) > _count_labels(row, typical.values)


def _holds_names(row: HeadRow, typical: HeadRow) -> bool:
    """Whether a row has mostly labels where the data has its values, and does not begin with a value."""
    return 2 * _count_labels(row, typical.values) > len(typical.values) and not row.values & {0, 1}


def _alike(row: HeadRow, data: HeadRow) -> bool:
    """Whether a row has as many values as a row of data, and no label in front unless that has one."""
    return len(row.values) >= len(data.values) and (0 not in row.words or 0 in data.words)


def _times_head_the_columns(above: HeadRows) -> bool:
    """Whether the table is transposed. Times with names below them are only each channel's start."""
    for row in reversed(above):
        half = len(row.cells) / 2
        if sum(map(resembles_date, row.cells[1:])) > max(2, half):
            return True
        if len({cell for cell in row.at(row.words - {0}) if date_fields(cell.lower())}) > half:
            break
    return False


def _gives_counts(row: HeadRow) -> bool:
    """Whether a row is like PI DataLink's `Number of Values:, 120`."""
    labels = row.at(row.words)
    is_count = [re.match(r"(?i)(number|no\.?|#) of |count\b|anzahl", label) for label in labels]
    return bool(labels and row.numbers) and all(is_count)


def _with_names_over_values(above: HeadRows, typical: HeadRow) -> list[HeadRow]:
    """The rows, with a tag's name moved from over its times to over the values beside them."""
    rows = list(above)
    if not {index + 1 for index in typical.times} <= typical.untimed:
        return rows
    count_lines = [row.line for row in above if _gives_counts(row)]
    for position, row in enumerate(above):
        cells = list(row.cells)
        over_times = all(cells[i] and not cells[i + 1] and not is_time_name(cells[i]) for i in typical.times)
        if over_times and (len(typical.times) > 1 or row.line + 1 in count_lines):
            for index in typical.times:
                cells[index : index + 2] = "", cells[index]
            rows[position] = replace(_classified(cells, row.line, 0), width=row.width)
    return rows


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


def _best_name_row(headings: HeadRows, typical: HeadRow) -> list[HeadRow]:
    """The one row that best names the columns, among titles, groups, descriptions and units, if any does."""
    tags = typical.untimed
    first_column = min(typical.filled)
    times_come_first = first_column in typical.times
    by_rank = {}
    blank_rows = 0
    # A row such as `Date, A, V` holds units only if a row above it has named every tag.
    tags_are_named = tags_are_surely_named = False
    for row in headings:
        blank_rows += not row.filled
        names = tags & row.untimed
        filled = row.filled & typical.filled
        label = row.cells[first_column]
        key = fold_word(label)
        names_time = any(map(is_time_name, row.at(filled)))

        names_the_only_tag = len(tags) == 1 and names and row is headings[-1]
        is_title = len(filled) < min(2, len(typical.filled)) and not names_the_only_tag
        is_detail = len(filled) == 2 and label.endswith(":") and not names_time
        may_be_units = tags_are_surely_named if names_time else tags_are_named
        may_be_units |= times_come_first and key in UNIT_NAMES
        if is_title or is_detail or (may_be_units and _holds_units(row, typical)):
            continue
        if names == tags:
            tags_are_named = True
            tags_are_surely_named |= names_time or key in TAG_NAMES or (not label and bool(names & row.words))
        informative = {name for name in row.at(names) if fold_word(name) not in VALUE_NAMES}
        rank = _Rank(
            as_wide_as_the_data=row.width > max(typical.values),
            names_most_tags=2 * len(names) > len(tags),
            names_time_and_tags=names_time and 2 * len(informative) > len(names),
            labelled_as_tags=times_come_first and key in ("tag", "tagname", "name", "ch", "channel"),
            names_in_words=len(informative.intersection(row.at(row.words))),
            names=len(names),
            names_time=names_time,
            blank_rows_above=blank_rows,
            rows_below=-row.line,
        )
        by_rank[rank] = row
    return [by_rank[max(by_rank)]] if by_rank else []


def _ask_for_header(
    rows: HeadRows, headings: HeadRows, name_row: HeadRow, width: int, place: str
) -> Question:
    """The header names `width` columns, but the last of the `rows`, which begins the data, has more."""
    excerpt = {row.line: tuple(row.cells[: row.width]) for row in rows[-30:]}
    choices = {f"Line {row.line}": {"header_rows": str(row.line)} for row in headings if row.width > width}
    return Question(
        f"the header names {width} columns, but this row has {rows[-1].width}.",
        "Name each column, and put quotes around cells that hold the separator.",
        f"If line {name_row.line} is not the header, give that with `header_rows=`.",
        place=Place(place, rows[-1].line, excerpt=excerpt),
        choices=choices | {"There is no header": {"header_rows": "none"}},
    )


def _holds_units(row: HeadRow, typical: HeadRow, lenient: bool = False) -> bool:
    """Whether most cells over the numbers are units. If `lenient`, a third will do, known or not."""
    if any(fold_word(cell) in UNIT_NAMES for cell in row.cells[:2]) and not any(map(is_time_name, row.cells)):
        return True
    cells = [cell for cell in row.at(typical.numbers) if cell.strip("-")]
    if "max" in map(fold_word, cells):  # Then `Min` is no minute.
        return False
    units = sum(is_unit(cell.strip("[]()")) or cell[0] + cell[-1] in ("[]", "()") for cell in cells)
    if not lenient:
        return 2 * units > len(cells)
    units += sum(len(cell) <= 12 and not set(cell).isdisjoint("/°%") for cell in cells)
    return 3 * units >= len(cells) > 0


def _units(row: HeadRow) -> dict[int, str]:
    """The units in a row by column, without brackets and without a label such as `Units`."""
    return {
        index: cell.strip("[]()")
        for index, cell in enumerate(row.cells)
        if cell.strip("[]()-") and fold_word(cell) not in UNIT_NAMES
    }


def _completed(name_row: HeadRow, headings: HeadRows, typical: HeadRow) -> Sequence[str]:
    """The names in a row, with those that are blank or repeat told apart by the nearest rows that can.

    So `Current` takes on `Pump 1` from a merged cell above it, and channel `0001` takes on `Max` from below.
    """

    def unclear(names: Sequence[str]) -> set[int]:
        counts = Counter(names)
        return {i for i in typical.untimed if not names[i] or counts[names[i]] > 1}

    names = name_row.cells
    position = headings.index(name_row)
    rows_above = takewhile(lambda row: row.filled, reversed(headings[:position]))
    for row in (*rows_above, *headings[position + 1 :]):
        label = row.cells[0]
        is_above = row.line < name_row.line
        is_title = is_above and label and row.width < name_row.width - 1
        is_detail = label.endswith(":") or re.match(STARTS_WITH_TOTAL, label, re.IGNORECASE)
        if is_title or is_detail or row.times or len(row.filled) < 2:
            continue
        upper, lower = (row.cells, names) if is_above else (names, row.cells)
        stacked = _stacked(upper, lower, typical, unclear(names), names)
        if len(unclear(stacked)) < len(unclear(names)):
            names = stacked
    return names


def _stacked(
    upper: Sequence[str],
    lower: Sequence[str],
    typical: HeadRow,
    only: Set[int] | None = None,
    default: Sequence[str] = (),
) -> Sequence[str]:
    """Two rows of names as one. An upper cell names the group of columns up to the next, as if merged.

    With `only`, just the groups of those columns are joined, and the others keep their `default` names.
    """
    group_of = np.maximum.accumulate([index if cell else 0 for index, cell in enumerate(upper)])
    tags = typical.untimed
    groups = {group_of[index] for index in (tags if only is None else only)}
    names = list(default or lower)
    for index in typical.filled:
        group = upper[group_of[index]]
        if index not in tags or group_of[index] not in groups:
            names[index] = names[index] or upper[index] or lower[index]
        elif group == lower[index] or (group_of[index] != index and is_time_name(group)):
            names[index] = lower[index]
        else:
            names[index] = f"{group} {lower[index]}".strip()
    return names
