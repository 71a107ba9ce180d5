"""Cells as readings: decimal and thousands marks, units, state words and codes for no value."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.arrays import Floats, Ints
from softgauge.core.codes import MOST_STATES, state_number, without_codes
from softgauge.core.samples import BAD
from softgauge.core.text import plain_text
from softgauge.historian.table import Cells, Column, RowIndex, Table, Unsettled, as_mask, as_shown
from softgauge.historian.words import (
    REMARK_NAME,
    UNIT_NAMES,
    is_blank,
    is_unit,
    single_unit,
    split_unit,
    stands_for_number,
    switch_value,
    tidy_name,
    unescape_formula,
    without_value_suffix,
)

_PARTS = re.compile(r"([+-]?) ?([\d.,](?:[\d.,'’ ]*[\d.,])?)([eE][+-]?\d+)?(-?) ?(.*)")
"""A number's sign, digits with their marks, exponent, trailing minus and suffix."""
_DIGITS = {
    mark: re.compile(
        rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+"
    )
    for mark, other in (".,", ",.")
}
"""By decimal mark: digits that are ungrouped, in thousands, or in lakhs as in 12,34,567."""
_AMBIGUOUS = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}($|[^0-9.,eE][^.,]*$)"
"""A number such as 1,240, whose mark may be a decimal or a thousands mark."""
_MANY_DECIMALS = re.compile(r"(?<=[.,])\d{4,}")
_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9}
_COLDEST_K = 70
"""Nothing in a plant is colder than liquid nitrogen."""
_SAMPLE_SIZE = 200
"""Enough cells to show a column's kind, even if most of its readings are bad."""


class Numeral(NamedTuple):
    """A cell that reads as a number."""

    by_mark: dict[str, float]
    """The value under each decimal mark that fits."""
    suffix: str
    """A unit, a multiplier such as `k`, or nothing."""


@dataclass(frozen=True)
class Tag:
    """One tag's readings."""

    name: str
    values: Floats
    """[rows], with NaN for no entry and `BAD` for a bad reading."""
    unit: str | None = None
    states: tuple[str, ...] = ()
    """The states of a text tag. Its values are their numbers."""


@dataclass(frozen=True)
class TagGroup:
    """Tags that share their times, in the order written: unsorted, and perhaps repeating."""

    times: Ints
    """[rows]. They are row numbers until the group is put on a clock."""
    tags: Sequence[Tag]


@dataclass(frozen=True)
class ParsedColumn:
    """A column read as numbers. In a long table, it holds the readings of many tags."""

    table: Table
    column: Column
    values: Floats
    """[rows], with NaN for no entry and `BAD` for any word."""
    texts: np.ndarray | None = None
    """[rows], each cell that is not a plain number, or else an empty text. None if all are plain."""

    def tag(self, name: str, rows: Ints | slice = slice(None), *, numbers_only: bool = False) -> Tag:
        """The readings in these rows, as one tag.

        Words are states in a tag without numbers, 1 and 0 in a two-state tag, and otherwise `BAD`.
        With `numbers_only`, they are always `BAD`.
        """
        values = self.values[rows]
        if self.table.has_states(name):
            return _text_tag(
                name, values, np.full(len(values), "") if self.texts is None else self.texts[rows]
            )
        unit_in_cells = None
        if self.texts is not None:
            codes, cells = pd.factorize(self.texts[rows])
            numbers = values[np.isfinite(values)]
            if not numbers_only and not len(numbers) and not all(map(stands_for_number, cells)):
                return _text_tag(name, values, self.texts[rows])
            if not numbers_only and np.isin(numbers, (0, 1)).all():
                switches = np.array([*map(switch_value, cells)], float)[codes]
                values = np.where(np.isinf(values) & ~np.isnan(switches), switches, values)
            suffixes = [numeral.suffix if numeral else "" for numeral in map(parse_numeral, cells)]
            values, unit_in_cells = _apply_suffixes(values, np.array(suffixes), codes, name, self.table.place)
        unit = self.column.unit or unit_in_cells or split_unit(self.column.name)[1]
        return Tag(name, without_codes(values[:, None])[:, 0], unit)


def _text_tag(tag: str, values: Floats, texts: np.ndarray) -> Tag:
    """A tag of states. In a row without text, the number is the state's name."""
    cells = texts.astype(object)
    numbered = (cells == "") & ~np.isnan(values)
    cells[numbered] = [*map(as_shown, values[numbered])]
    codes, distinct = pd.factorize(cells)
    names = [unescape_formula(tidy_name(cell)) for cell in distinct]
    numbers = [np.nan if is_blank(name) else state_number(name) for name in names]
    states = {number: name for number, name in zip(numbers, names, strict=True) if np.isfinite(number)}
    return Tag(tag, np.array(numbers)[codes], states=tuple(states.values()))


def _apply_suffixes(
    values: Floats, suffixes: np.ndarray, codes: Ints, tag: str, place: str
) -> tuple[Floats, str | None]:
    """The values with their multipliers applied, and their unit. A row's suffix is `suffixes[code]`.

    Dashboards write 1,010 as `1.01 K`. A K or an M after every number is a unit instead, if it can be.
    """
    finite = np.isfinite(values)
    used = dict.fromkeys(suffixes[np.flatnonzero(np.bincount(codes[finite]))].tolist()).keys()
    too_cold = used == {"K"} and np.abs(values[finite]).max() < _COLDEST_K
    units = list(used)
    if len(used) > 1 or used & {"k", "Mil", "Bil"} or too_cold:
        factors = np.array([_MULTIPLIERS.get(suffix, 1) for suffix in suffixes])[codes]
        values = np.where(factors > 1, np.round(values * factors, 6), values)
        units = [suffix for suffix in used if suffix not in _MULTIPLIERS]
    unit = single_unit(units, tag, place)
    if unit and unit[0] in "kM" and "" in used:  # `995` and then `1.01 kW`: the bare numbers are in W.
        bare = (suffixes == "")[codes]
        if np.abs(values[finite & bare]).max() > 100 * np.abs(values[finite & ~bare]).max() > 0:
            single_unit([unit, "far larger numbers without a unit"], tag, place)
    return values, unit


@lru_cache(1000)
def parse_numeral(cell: str) -> Numeral | None:
    """The ways in which a cell reads as a number, or None if it is no number."""
    if len(cell) > 64:
        return None
    text = re.sub("[−–]", "-", plain_text(cell)).lstrip("'=$€£").strip('"')
    text = re.sub(r"^\(([\d.,'’ ]+%?)\)$", r"-\1", text)  # An accountant's minus, but not the unit `(1/min)`.
    match = _PARTS.fullmatch(text)
    if not match:
        return None
    sign, digits, exponent, minus, suffix = match.groups("")
    if (suffix and suffix not in _MULTIPLIERS and not is_unit(suffix)) or (minus and (sign or suffix)):
        return None
    by_mark = {}
    for mark, pattern in _DIGITS.items():
        ungrouped = re.sub(rf"[^\d{mark}]", "", digits)
        if pattern.fullmatch(digits) and (ungrouped == digits or not exponent):
            by_mark[mark] = float(sign + minus + ungrouped.replace(",", ".") + exponent)
    return Numeral(by_mark, suffix) if by_mark else None


def is_number(cell: str) -> bool:
    """Whether a cell reads as a number. Nearly all are plain decimals, which need no parsing."""
    digits = cell.removeprefix("-").replace(",", ".").replace(".", "", 1)
    return digits.isdecimal() or bool(parse_numeral(cell))


def proved_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    # Only a cell's form counts, and a column has few. 0 starts no group, and 2 and 3 occur in units.
    alike_digits = str.maketrans("456789", "111111")
    forms = {_MANY_DECIMALS.sub("1111", cell).translate(alike_digits) for cell in cells}
    numerals = map(parse_numeral, forms)
    return {mark for numeral in numerals if numeral and len(numeral.by_mark) == 1 for mark in numeral.by_mark}


def holds_numbers(column: Column) -> bool:
    """Whether a column is a tag's readings, however many are bad, rather than names or remarks."""
    if not column.is_text:
        return pa.types.is_floating(column.cells.type)
    cells = [cell for cell in column.sample(_SAMPLE_SIZE) if not is_blank(cell)]
    others = [cell for cell in cells if not (is_number(cell) or stands_for_number(cell))]
    if 2 * len(others) <= len(cells):
        return True
    # A few words that are not on our lists may outnumber the readings of a failed instrument.
    return len(set(others)) <= 3 and column.matches(r"^[+-]?[0-9]+([.,][0-9]+)?$").sum() >= 3


def holds_states(column: Column, repeats: int = 2) -> bool:
    """Whether a column is a few words that each come `repeats` times on average, as remarks do not."""
    if not column.is_text or column.distinct_count > MOST_STATES:
        return False
    names = [cell for cell in column.distinct if not stands_for_number(cell)]
    if not names or any(map(is_number, names)):
        return False
    has_switch = any(switch_value(cell) is not None for cell in column.distinct)
    return has_switch or repeats * len(names) <= column.filled_count


def holds_readings(table: Table, column: Column) -> bool:
    """Whether a column holds a tag's numbers or states."""
    if holds_numbers(column) or table.has_states(without_value_suffix(column.heading)):
        return True
    if re.search(REMARK_NAME, column.key) or column.key in UNIT_NAMES:
        return False
    return holds_states(column, repeats=1 if table.on_change else 2)


def read_numbers(table: Table, column: Column, *, one_tag: bool = True) -> ParsedColumn:
    """Read a column as numbers. Only those of `one_tag` can be expected to be of one size."""
    if not column.is_text:
        return ParsedColumn(table, column, column.numbers)
    mark = _decimal_mark(table, column)
    values, other_rows = plain_numbers(column, mark)
    if not len(other_rows):
        return ParsedColumn(table, column, values)
    others = Column(column.cells.take(other_rows))
    values[other_rows] = others.map(partial(_value, mark=mark), np.nan)
    if one_tag:
        _check_thousands(table, column, values)
    texts = np.full(len(values), "", object)
    texts[other_rows] = others.cells.to_numpy()
    return ParsedColumn(table, column, values, texts)


def plain_numbers(text: Column, mark: str) -> tuple[Floats, Ints]:
    """The cells that are plain numbers such as -1.5e3, with NaN for the rest; and the other filled rows."""
    values = np.full(len(text.cells), np.nan)
    # Arrow judges cells of these characters just as the pattern does, and in a fraction of the time.
    plain = as_mask(pc.equal(pc.ascii_ltrim(text.cells, "0123456789+-eE" + mark), ""))
    try:
        values[plain] = as_floats(text.keep(plain).cells, mark)
    except pa.ArrowInvalid:
        plain = text.matches(rf"^[+-]?([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?$")
        values[plain] = as_floats(text.keep(plain).cells, mark)
    return values, np.flatnonzero(text.filled & ~plain)


def as_floats(text: Cells, mark: str) -> Floats:
    """Cells that are all plain numbers, with this decimal mark."""
    return (text if mark == "." else pc.replace_substring(text, mark, ".")).cast("float64").to_numpy()


def _value(cell: str, mark: str) -> float:
    numeral = parse_numeral(cell)
    if not numeral:
        return np.nan if is_blank(cell) else BAD
    return numeral.by_mark.get(mark, next(iter(numeral.by_mark.values())))


def _column_marks(column: Column) -> set[str]:
    """The decimal marks that a column proves. If a sample shows none, all its cells are searched."""
    if not column.is_text:
        return set()
    marks = proved_marks(column.sample(50))
    if marks:
        return marks
    telling = column.matches("^[^a-z:/]*[0-9][.,][0-9]") & ~column.matches(_AMBIGUOUS)
    return proved_marks(column.keep(telling).sample(_SAMPLE_SIZE))


def _decimal_mark(table: Table, column: Column) -> str:
    """The mark that the column proves; or else that the user gave, the other columns prove or a hint has."""
    context = table.context
    marks = _column_marks(column)
    if len(marks) == 1:
        context.proved.setdefault("decimal", *marks)
        return marks.pop()
    candidates = np.flatnonzero(column.matches(_AMBIGUOUS))[:_SAMPLE_SIZE]
    row = next((row for row in candidates if parse_numeral(column.cell(row))), None)
    if context.given.decimal or row is None:
        return context.given.decimal or "."
    marks = marks or ({table.decimal} if table.decimal else set().union(*map(_column_marks, table.columns)))
    if len(marks) == 1:
        return marks.pop()
    if not marks and table.favours_point and not column.matches(",").any():
        return "."
    # The plant data's mark is too little evidence to make a thousand of what may be a lab's pulp SG.
    hint = context.hints.decimal
    if not marks and hint and (hint in column.cell(row) or not context.is_lab):
        name = "point" if hint == "." else "comma"
        table.note(f"{table.place}: read numbers such as {column.cell(row)} with a decimal {name}.")
        return hint
    raise _ask_for_mark(table, column, row)


def _check_thousands(table: Table, column: Column, values: Floats) -> None:
    """Ask about a `1,240` among readings of 1.23 and 1.25, which is likelier a slip than a thousand."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    thousands = column.matches(_AMBIGUOUS) & (sizes >= 1000)
    if thousands.any() and not table.context.given.decimal:
        largest_other = sizes[~thousands].max(initial=0)
        if sizes[thousands].min() > 100 * largest_other > 0:
            raise _ask_for_mark(table, column, thousands.argmax())


def _ask_for_mark(table: Table, column: Column, row: RowIndex) -> Unsettled:
    return Unsettled(
        f"in {column.cell(row)} under {column.heading!r}, the mark could be a decimal mark or a thousands "
        "mark.",
        "Use `decimal=comma` or `decimal=point`.",
        place=table.excerpt(column, row),
        choices={"Decimal comma": {"decimal": "comma"}, "Decimal point": {"decimal": "point"}},
    )
