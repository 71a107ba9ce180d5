"""What every source becomes before its cells are understood: named columns that know their place."""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.signals import Bools, Floats, Ints, match_tag
from softgauge.core.text import listed
from softgauge.historian.options import ReadOptions
from softgauge.historian.tables import words

Column: TypeAlias = pa.ChunkedArray
"""float64, timestamps, or trimmed text; a blank cell is null."""
Index: TypeAlias = int | np.integer
Indices: TypeAlias = Sequence[int]
"""Places of columns in a table."""
ALWAYS = (-math.inf, math.inf)
_DAY = dt.timedelta(days=1)


class Unsettled(Question):
    """A question that this source leaves open, and that another read with it may answer."""


@dataclass(frozen=True)
class Reading:
    """The options for one source, and a record of what reading it has shown."""

    given: ReadOptions
    hints: ReadOptions
    """Used only where they apply and the source itself gives no answer."""
    borrowed: bool = False
    """The hints are from another system's files, as the plant data's are for a lab sheet."""
    during: tuple[float, float] = ALWAYS
    """For a lab sheet, the plant data's first and last day since 1970."""
    notes: list[str] = field(default_factory=list)
    proved: dict[str, Any] = field(default_factory=dict)
    offsets_s: set[int] = field(default_factory=set)

    @property
    def either(self) -> ReadOptions:
        return self.given.over(self.hints)


@dataclass(frozen=True)
class Table:
    place: str
    reading: Reading
    names: tuple[str, ...]
    """Empty where the source gives none."""
    columns: tuple[Column, ...]
    lines: Ints
    """[rows], each row's number in the source."""
    units: dict[int, str] = field(default_factory=dict)
    """By column."""
    row_word: str = "row"
    decimal: str | None = None
    """The mark that the cells already read as numbers proved."""
    favours_point: bool = True
    """False for the formats in which 1.240 may well be a thousand."""
    typed_by_hand: bool = False
    """A sheet or text file, which may hold blank rows and footers."""
    above: Sequence[Sequence[str]] = ()
    """The rows of titles, details and names."""
    sheets: np.ndarray | None = None
    """[rows], each row's sheet, if the table runs over several."""
    attrs: dict[str, Any] = field(default_factory=dict)
    buffer: Floats | None = None
    """[rows, columns] in column order, which the columns of numbers lie in. The samples may take it over."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Column:
        return self.columns[index]

    @property
    def indices(self) -> range:
        return range(len(self.columns))

    @cached_property
    def options(self) -> ReadOptions:
        """Those given, with the hints where they are silent."""
        return self.reading.either

    def note(self, sentence: str) -> None:
        self.reading.notes.append(sentence)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The names as the lists in `words` spell them."""
        return tuple(map(words.key, self.names))

    @cached_property
    def used(self) -> frozenset[int]:
        """The columns that have a cell filled."""
        return frozenset(index for index in self.indices if self[index].null_count < len(self))

    def has_states(self, tag: str) -> bool:
        """Whether a tag is said to hold states, whatever its cells look like."""
        return match_tag(tag, self.attrs.get("states", ())) is not None

    def among(self, columns: Iterable[int], vocabulary: Set[str]) -> list[int]:
        """Those of the columns whose name is one of these words."""
        return [index for index in columns if self.keys[index] in vocabulary]

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        """The columns that are not empty, and whose name is of this form."""
        return [index for index in sorted(self.used) if pattern.fullmatch(self.keys[index])]

    def at(self, row: Index) -> str:
        return f"{self._source(row)} {self.row_word} {self.lines[row]}"

    def _source(self, row: Index) -> str:
        return self.place if self.sheets is None else f"{self.place} sheet {self.sheets[row]!r}"

    @cached_property
    def headings(self) -> tuple[str, ...]:
        """The names, with one such as `column_3` where there is none."""
        return tuple(name or f"column_{number}" for number, name in enumerate(self.names, 1))

    def name(self, index: int) -> str:
        return self.headings[index]

    def listed(self, columns: Indices) -> str:
        return listed([repr(self.name(index)) for index in columns])

    def cell(self, row: Index, index: int, longest: int | None = 60) -> str:
        """As its sheet shows it, though `as_text` may have given a number an exponent."""
        value = self.columns[index][int(row)].as_py()
        text = "" if value is None else as_shown(value)[:longest]
        return f"{Decimal(text):f}" if re.fullmatch(r"-?\d+e-\d\d?", text) else text

    def spot(self, index: int, row: Index | None = None) -> Place:
        """A cell's or a whole column's place, with the rows around it, for a question."""
        word = None if row is None else self.row_word
        row = row or 0
        near = range(len(self))[max(0, row - 2) : row + 4]
        excerpt = {int(self.lines[at]): tuple(self.cell(at, i) for i in self.indices) for at in near}
        if not near:
            return Place(self.place)
        return Place(self._source(row), int(self.lines[row]), self.name(index), self.headings, excerpt, word)

    def find(self, name: str) -> int | None:
        found = match_tag(name, self.headings)
        return None if found is None else self.headings.index(found)

    def named_by(self, setting: str) -> list[int] | None:
        """The columns that a setting names, which may be `none`. None if it says nothing about this table."""
        value = getattr(self.options, setting) or ()
        wanted = [value] if isinstance(value, str) else list(value)
        found = {name: self.find(name) for name in wanted}
        missing = [name for name in wanted if found[name] is None and name.casefold() not in ("none", "each")]
        if missing and getattr(self.reading.given, setting):
            offer = nearest_names(missing[0], self.headings)
            raise UserError(f"{self.place} has no column {missing[0]!r} for `{setting}=`. {offer}")
        return [index for index in found.values() if index is not None] if wanted and not missing else None

    def with_column(self, index: int, name: str, column: Column) -> "Table":
        """In place of the one at `index`, or after the last."""
        names = (*self.names[:index], name, *self.names[index + 1 :])
        return replace(self, names=names, columns=(*self.columns[:index], column, *self.columns[index + 1 :]))

    def keep(self, rows: Bools) -> "Table":
        if rows.all():
            return self
        columns = tuple(column.filter(pa.array(rows)) for column in self.columns)
        sheets = None if self.sheets is None else self.sheets[rows]
        return replace(self, columns=columns, lines=self.lines[rows], sheets=sheets, buffer=None)


def from_texts(cells: Iterable[str | None]) -> Column:
    return pa.chunked_array([cells], pa.string())


def from_floats(values: Floats) -> Column:
    """A column that shares the values' memory."""
    return pa.chunked_array([pa.array(values, from_pandas=bool(np.isnan(values).any()))])


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type)


def filled(column: Column) -> Bools:
    return column.is_valid().to_numpy()


def flags(mask: Column) -> Bools:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def matches(column: Column, pattern: str) -> Bools:
    if not is_text(column):
        return np.zeros(len(column), dtype=bool)
    return flags(pc.match_substring_regex(column, pattern, ignore_case=True))


def has_digits(column: Column) -> Bools:
    """The cells that hold a number or a time, or text with a digit in it."""
    if is_text(column):
        return matches(column, "[0-9]")
    return np.isfinite(column.to_numpy())


def shown(column: Column) -> tuple[list[str], Ints]:
    """The different cells as text, and for each row its place among them; -1 for a blank."""
    coded = column.dictionary_encode().combine_chunks()
    return [*map(as_shown, coded.dictionary.to_pylist())], coded.indices.fill_null(-1).to_numpy()


def mapped(column: Column, function: Callable[[str], Any], blank: Any = None) -> np.ndarray:
    """[rows], a function of each cell as it is shown. It is worked out once for each different cell."""
    cells, codes = shown(column)
    return np.array([*map(function, cells), blank])[codes]


def sample(column: Column, size: int = 200) -> list[str]:
    """Filled cells from all along the column, as they are shown."""
    cells = column.drop_null()
    rows = np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=int)
    return [as_shown(cells[row].as_py()) for row in rows]


def trimmed(text: Column) -> Column:
    text = pc.utf8_trim(text, words.PADDING)
    return pc.if_else(pc.equal(text, ""), None, text)


def as_column(cells: Sequence[Any]) -> Column:
    """Python values from a sheet, a database or a frame. An outage's words do not make numbers text."""
    outages = {cell: words.outage_value(cell) for cell in cells if isinstance(cell, str)}
    kinds = set(map(type, cells)) - {str, type(None)}
    if kinds <= {float, int, bool, Decimal} and None not in outages.values() and (kinds or not any(outages)):
        return from_floats(np.array([*map(outages.get, cells, cells)], np.float64))
    return _as_texts(cells)


def joined(chunks: Sequence[Column]) -> Column:
    """The parts of one column. If any is text, all become so."""
    if any(map(is_text, chunks)):
        chunks = [chunk if is_text(chunk) else _as_texts(chunk.to_pylist()) for chunk in chunks]
    return pa.chunked_array([piece for chunk in chunks for piece in chunk.chunks], chunks[0].type)


def _as_texts(cells: Iterable[Any]) -> Column:
    return trimmed(from_texts([*map(as_text, cells)]))


def as_text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, float | np.floating | Decimal) and math.isfinite(cell):
        if cell == int(cell):
            return str(int(cell))
        # 1.24 becomes 124e-2: a true number among text must take no part in the question of decimal marks.
        whole, _, fraction = f"{Decimal(str(cell)):f}".partition(".")
        return f"{int(whole + fraction)}e-{len(fraction)}"
    # A column of clock times that was dragged past midnight goes on into a spreadsheet's first day.
    if isinstance(cell, dt.date) and cell.year == 1900:
        return f"{cell:%Y-%m-%d %H:%M:%S}"
    if isinstance(cell, dt.timedelta) and cell.days in (0, 1):
        return str(cell % _DAY) if cell != _DAY else "24:00"
    return str(cell)


def as_shown(cell: Any) -> str:
    """A cell as a spreadsheet shows it, so that the tag 101 is not 101.0."""
    if isinstance(cell, float):
        return "Bad" if math.isinf(cell) else f"{cell:.15g}"
    return str(cell).strip(words.PADDING)
