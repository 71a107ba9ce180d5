"""What every source becomes before its cells are understood: named columns, and each row's place."""

import datetime as dt
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.samples import match_tag
from softgauge.core.text import fold_word, listed
from softgauge.historian.options import ReadOptions
from softgauge.historian.words import PADDING, outage_value

Cells: TypeAlias = pa.ChunkedArray
"""A column's cells: all float64, all timestamps, or all trimmed text. A blank cell is null."""
RowIndex: TypeAlias = int | np.integer
ALL_DAYS = (-math.inf, math.inf)


class Unsettled(Question):
    """A question that one source leaves open, and that another source read with it may answer."""


@dataclass(frozen=True)
class ReadContext:
    """The options for reading one source, and a record of what reading it has shown."""

    given: ReadOptions
    """What the user said about this source. It is an error if that does not apply."""
    hints: ReadOptions
    """Options from other files or a saved sensor. They count only where the source itself gives no answer."""
    is_lab: bool = False
    plant_days: tuple[float, float] = ALL_DAYS
    """For a lab sheet, the plant data's first and last day since 1970."""
    notes: list[str] = field(default_factory=list)
    proved: dict[str, Any] = field(default_factory=dict)
    """The options that the source's own cells have settled, by name."""
    offsets_s: set[int] = field(default_factory=set)
    """The offsets from UTC that its times were written with."""

    @cached_property
    def options(self) -> ReadOptions:
        """The given options, with the hints where they are silent."""
        return self.given.over(self.hints)


@dataclass(frozen=True, eq=False)
class Column:
    """A column of cells. Each array that it gives is [rows]."""

    cells: Cells
    name: str = ""
    """Empty if the source gives none."""
    index: int = 0
    """Its position in its table."""
    unit: str | None = None
    """From a row of units."""

    @cached_property
    def key(self) -> str:
        """The name as the sets in `words` spell it."""
        return fold_word(self.name)

    @property
    def heading(self) -> str:
        """The name, or one such as `column_3` if there is none."""
        return self.name or f"column_{self.index + 1}"

    @property
    def is_text(self) -> bool:
        """Whether the cells are text, and not numbers or timestamps."""
        return is_text(self.cells)

    @property
    def filled_count(self) -> int:
        """The number of cells that are not blank."""
        return len(self.cells) - self.cells.null_count

    @property
    def filled(self) -> Bools:
        """The cells that are not blank."""
        return self.cells.is_valid().to_numpy()

    @property
    def numbers(self) -> Floats:
        """Cells of numbers, with NaN for a blank. Those from `float_cells` give back their own memory."""
        if self.cells.num_chunks == 1 and self.cells.type == pa.float64():
            (cells,) = self.cells.chunks
            stored = np.frombuffer(cells.buffers()[1], np.float64, len(cells), 8 * cells.offset)
            if np.isnan(stored[~self.filled]).all():
                return stored
        return self.cells.to_numpy()

    @property
    def has_digits(self) -> Bools:
        """The cells that hold a number or a time, or text with a digit in it."""
        return self.matches("[0-9]") if self.is_text else np.isfinite(self.cells.to_numpy())

    def matches(self, pattern: str) -> Bools:
        """The cells of text in which a regular expression is found, whatever their case."""
        if not self.is_text:
            return np.zeros(len(self.cells), bool)
        return as_mask(pc.match_substring_regex(self.cells, pattern, ignore_case=True))

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.cells.dictionary_encode().combine_chunks()

    @property
    def distinct_count(self) -> int:
        """The length of `distinct`, without the cost of listing it."""
        return len(self._encoded.dictionary)

    @property
    def distinct(self) -> list[str]:
        """The different cells as they are shown, in order of first appearance."""
        return [*map(as_shown, self._encoded.dictionary.to_pylist())]

    @property
    def codes(self) -> Ints:
        """Each cell's position in `distinct`, or -1 for a blank."""
        return self._encoded.indices.fill_null(-1).to_numpy()

    def map(self, function: Callable[[str], Any], blank: Any = None, dtype: type | None = None) -> np.ndarray:
        """A function of each cell as it is shown. It is called once for each different cell."""
        return np.array([*map(function, self.distinct), blank], dtype)[self.codes]

    def sample(self, size: int = 40) -> list[str]:
        """Filled cells from all along the column, as they are shown."""
        cells = self.cells.drop_null()
        rows = np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=int)
        return [as_shown(cells[row].as_py()) for row in rows]

    def cell(self, row: RowIndex, longest: int | None = 60) -> str:
        """One cell as its sheet shows it, without the exponent that `_as_text` gives a number."""
        value = self.cells[int(row)].as_py()
        text = "" if value is None else as_shown(value)[:longest]
        return f"{Decimal(text):f}" if re.fullmatch(r"-?\d+e-\d\d?", text) else text

    def keep(self, rows: Bools) -> Self:
        """The column with only these rows."""
        return replace(self, cells=self.cells.filter(pa.array(rows)))


ColumnList: TypeAlias = Sequence[Column]


@dataclass(frozen=True)
class Table:
    """The rows of data in one source, below its header."""

    place: str
    """The source, as messages name it."""
    context: ReadContext
    columns: ColumnList
    lines: Ints
    """[rows], each row's number in the source."""
    line_word: str = "row"
    """What the source calls a row."""
    sheets: np.ndarray | None = None
    """[rows], each row's sheet, if the table runs over several."""
    above: Sequence[Sequence[str]] = ()
    """The rows of titles, export details and names."""
    may_have_footer: bool = False
    """True for a sheet or a text file."""
    decimal: str | None = None
    """The decimal mark that the first rows of a text file proved."""
    favours_point: bool = True
    """False for the formats in which 1.240 may well be a thousand."""
    dated_by_title: bool = False
    """Whether the dates were taken from a title, or from the name of the sheet or the file."""
    on_change: bool = False
    """Whether the source says that each tag is logged only when it changes."""
    timed: bool = True
    """False if the source says that its times were made up from row numbers."""
    state_tags: Sequence[str] = ()
    """The tags that the source says hold states."""
    buffer: Floats | None = None
    """[rows, columns], the memory that the columns of numbers lie in. The samples may take it over."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def options(self) -> ReadOptions:
        """The given options, with the hints where they are silent."""
        return self.context.options

    @property
    def has_names(self) -> bool:
        """Whether the source has a header."""
        return any(column.name for column in self.columns)

    def note(self, sentence: str) -> None:
        """Announce an inference to the user."""
        self.context.notes.append(sentence)

    def has_states(self, tag: str) -> bool:
        """Whether a tag is said to hold states, whatever its cells look like."""
        said = (*self.context.given.states, *self.context.hints.states, *self.state_tags)
        return match_tag(tag, said) is not None

    def matching(self, pattern: str) -> list[Column]:
        """The columns that are not empty, and whose whole key matches a regular expression."""
        return [
            column for column in self.columns if column.filled_count and re.fullmatch(pattern, column.key)
        ]

    def find(self, name: str) -> Column | None:
        """The column that a user means by a name, if any."""
        headings = [column.heading for column in self.columns]
        heading = match_tag(name, headings)
        return self.columns[headings.index(heading)] if heading else None

    def named_by(self, setting: str) -> list[Column] | None:
        """The columns that a setting names: an empty list for `none`, and None if it does not apply here."""
        value = getattr(self.options, setting) or ()
        names = [value] if isinstance(value, str) else value
        columns = []
        for name in names:
            column = self.find(name)
            if column:
                columns.append(column)
            elif name.casefold() not in ("none", "each"):
                self.refuse_if_given(setting, name)
                return None
        return columns if names else None

    def refuse_if_given(self, setting: str, name: str) -> None:
        """Refuse a setting that names a column which is missing, unless the setting is only a hint."""
        if getattr(self.context.given, setting):
            offer = nearest_names(name, (column.heading for column in self.columns))
            raise UserError(f"there is no column {name!r} for `{setting}=`.", offer, place=self.place)

    def at(self, row: RowIndex) -> Place:
        """A row's place, for a message."""
        source = self.place if self.sheets is None else f"{self.place} sheet {self.sheets[row]!r}"
        return Place(source, int(self.lines[row]), line_word=self.line_word)

    def excerpt(self, column: Column, row: RowIndex | None = None) -> Place:
        """The place of a cell or a whole column, with the rows around it, for a question."""
        if not len(self):
            return Place(self.place)
        middle = row or 0
        near = range(len(self))[max(0, middle - 2) : middle + 4]
        return replace(
            self.at(middle),
            column=column.heading,
            names=tuple(other.heading for other in self.columns),
            excerpt={int(self.lines[i]): tuple(other.cell(i) for other in self.columns) for i in near},
            line_word=None if row is None else self.line_word,
        )

    def keep(self, rows: Bools) -> Self:
        """The table with only these rows."""
        if rows.all():
            return self
        columns = [column.keep(rows) for column in self.columns]
        sheets = None if self.sheets is None else self.sheets[rows]
        return replace(self, columns=columns, lines=self.lines[rows], sheets=sheets, buffer=None)

    def same_columns(self, columns: ColumnList) -> list[Column]:
        """This table's version of columns of the table that it was kept from."""
        return [self.columns[column.index] for column in columns]

    def with_column(self, column: Column) -> Self:
        """The table with a column in place of the one at its index, or after the last."""
        return replace(
            self, columns=[*self.columns[: column.index], column, *self.columns[column.index + 1 :]]
        )


def make_columns(cells: Iterable[Cells], names: Iterable[str]) -> list[Column]:
    """A table's columns, numbered from the left."""
    return [*map(Column, cells, names, itertools.count())]


def named(columns: ColumnList, names: Set[str]) -> list[Column]:
    """Those of the columns whose key is one of these names."""
    return [column for column in columns if column.key in names]


def without(columns: ColumnList, others: Iterable[Column]) -> list[Column]:
    """The columns that are not among the others."""
    excluded = set(others)
    return [column for column in columns if column not in excluded]


def quoted(columns: ColumnList) -> str:
    """The columns' headings, for a message."""
    return listed([repr(column.heading) for column in columns])


def any_of(masks: Iterable[Bools]) -> Bools:
    """The rows in which any of the masks is true."""
    return np.logical_or.reduce(list(masks))


def as_mask(mask: Cells) -> Bools:
    """Arrow's booleans as NumPy's, with False for a blank cell."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def is_text(cells: Cells) -> bool:
    """Whether cells are text, and not numbers or timestamps."""
    return cells.type == pa.string()


def text_cells(texts: Iterable[str | None]) -> Cells:
    """Texts as cells, just as they are."""
    return pa.chunked_array([texts], pa.string())


def float_cells(values: Floats) -> Cells:
    """Cells that share the values' memory, blank where those are NaN."""
    return pa.chunked_array([pa.array(values, from_pandas=bool(np.isnan(values).any()))])


def trimmed(text: Cells) -> Cells:
    """Cells of text without padding, and blank if nothing is left."""
    text = pc.utf8_trim(text, PADDING)
    return pc.if_else(pc.equal(text, ""), None, text)


def as_cells(values: Sequence[Any]) -> Cells:
    """Python values from a sheet, a database or a frame. Numbers stay numbers beside an outage's words."""
    outages = {value: outage_value(value) for value in values if isinstance(value, str)}
    types = set(map(type, values)) - {str, type(None)}
    if types <= {float, int, bool, Decimal} and None not in outages.values() and (types or not any(outages)):
        return float_cells(np.array([outages.get(value, value) for value in values], np.float64))
    return _as_texts(values)


def concatenated(parts: Sequence[Cells]) -> Cells:
    """The parts of one column, one below another. If any is text, all become so."""
    if any(map(is_text, parts)):
        parts = [part if is_text(part) else _as_texts(part.to_pylist()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def _as_texts(values: Iterable[Any]) -> Cells:
    return trimmed(text_cells([*map(_as_text, values)]))


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, float | np.floating | Decimal) and math.isfinite(value):
        if value == int(value):
            return str(int(value))
        # 1.24 becomes 124e-2: a true number among text must take no part in the question of decimal marks.
        whole, _, fraction = f"{Decimal(str(value)):f}".partition(".")
        return f"{int(whole + fraction)}e-{len(fraction)}"
    # A column of clock times that was dragged past midnight goes on into a spreadsheet's first day.
    if isinstance(value, dt.date) and value.year == 1900:
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, dt.timedelta) and value.days in (0, 1):
        one_day = dt.timedelta(days=1)
        return "24:00" if value == one_day else str(value % one_day)
    return str(value)


def as_shown(value: Any) -> str:
    """A cell as a spreadsheet shows it, so that the tag 101 is not 101.0."""
    if isinstance(value, float):
        return "Bad" if math.isinf(value) else f"{value:.15g}"
    return str(value).strip(PADDING)
