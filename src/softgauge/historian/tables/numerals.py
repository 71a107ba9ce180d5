"""Cells as numbers: decimal and thousands marks, units, state words and sentinels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.codes import without_codes
from softgauge.core.signals import BAD, Floats, Ints
from softgauge.core.states import MOST_STATES, state_number
from softgauge.historian.tables import words
from softgauge.historian.tables.table import (
    Column,
    Table,
    Unsettled,
    as_shown,
    filled,
    flags,
    is_text,
    mapped,
    matches,
    sample,
)

_PLAIN = {mark: rf"^[+-]?([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$" for mark in ".,"}
SIMPLE = re.compile(r"-?\d+([.,]\d+)?")
_EITHER_WAY = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}($|[^0-9.,eE][^.,]*$)"
_DIGITS = {
    mark: re.compile(
        rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+"
    )
    for mark, other in (".,", ",.")
}
_PARTS = re.compile(r"([+-]?) ?([\d.,](?:[\d.,'’ ]*[\d.,])?)([eE][+-]?\d+)?(-?) ?(.*)")
_FORM = str.maketrans("456789", "111111")
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9}
_COLDEST_K = 70
"""Nothing in a plant is colder than liquid nitrogen."""


class Spelling(NamedTuple):
    by_mark: dict[str, float]
    """The value under each decimal mark that fits."""
    unit: str


@dataclass(frozen=True)
class Tag:
    """One tag's readings."""

    name: str
    values: Floats
    unit: str | None = None
    states: tuple[str, ...] = ()
    """Of a text tag, whose values are these states' numbers."""


@dataclass(frozen=True)
class Series:
    """Tags that share their times, in the order written: unsorted, and perhaps repeating."""

    times: Ints
    """Row numbers, until they are put on a clock."""
    tags: Sequence[Tag]


@dataclass(frozen=True)
class Numbers:
    """A column, which in a long table holds many tags."""

    values: Floats
    """[rows], with NaN for no entry and `BAD` for any word."""
    unit_above: str | None
    unit_in_name: str | None
    texts: np.ndarray | None = None
    """[rows], the cells that are not plain numbers, if any. The others are empty."""

    def of_tag(self, rows: Ints | slice, table: Table, name: str, *, words_too: bool = True) -> Tag:
        """The readings in these rows, which are the tag `name`'s.

        Words are states in a tag without numbers, 1 and 0 in a two-state tag, and otherwise `BAD`.
        """
        values, unit = self.values[rows], None
        if table.has_states(name):
            return _states(name, values, np.full(len(values), "") if self.texts is None else self.texts[rows])
        if self.texts is not None:
            codes, cells = pd.factorize(self.texts[rows])
            numbers = values[np.isfinite(values)]
            if words_too and not len(numbers) and not all(map(words.is_state, cells)):
                return _states(name, values, self.texts[rows])
            if words_too and np.isin(numbers, (0, 1)).all():
                switches = np.array([*map(words.switch_value, cells)], float)[codes]
                values = np.where(np.isinf(values) & ~np.isnan(switches), switches, values)
            suffixes = [found.unit if found else "" for found in map(spelling, cells)]
            values, unit = _with_suffixes(values, suffixes, codes, f"{table.place}: {name!r}")
        return Tag(name, without_codes(values[:, None])[:, 0], self.unit_above or unit or self.unit_in_name)


def _states(tag: str, values: Floats, texts: np.ndarray) -> Tag:
    """Where there is no text, the value is the state's name."""
    names = texts.astype(object)
    plain = (names == "") & ~np.isnan(values)
    names[plain] = [*map(as_shown, values[plain])]
    codes, found = pd.factorize(names)
    found = [words.tag_name(words.tidy_name(name)) for name in found]
    numbers = [np.nan if words.is_blank(name) else state_number(name) for name in found]
    states = {number: name for number, name in zip(numbers, found, strict=True) if np.isfinite(number)}
    return Tag(tag, np.array(numbers)[codes], None, tuple(states.values()))


def _with_suffixes(
    values: Floats, suffixes: Sequence[str], codes: Ints, subject: str
) -> tuple[Floats, str | None]:
    """Dashboards write 1,010 as `1.01 K`. A K or an M after every number is a unit instead, if it can be."""
    given = np.isfinite(values)
    used = {suffixes[code] for code in np.flatnonzero(np.bincount(codes[given])).tolist()}
    if (
        len(used) > 1
        or used & {"k", "Mil", "Bil"}
        or (used == {"K"} and np.abs(values[given]).max() < _COLDEST_K)
    ):
        factors = np.array([_MULTIPLES.get(suffix, 1) for suffix in suffixes])[codes]
        values, used = np.where(factors > 1, np.round(values * factors, 6), values), used - _MULTIPLES.keys()
    unit = words.one_unit([suffix for suffix in suffixes if suffix in used], subject)
    if unit and "" in used:
        bare = np.array([not suffix for suffix in suffixes])[codes]
        if (
            np.abs(values[given & bare]).max() > 100 * np.abs(values[given & ~bare]).max() > 0
            and unit[0] in "kM"
        ):
            words.one_unit([unit, "far larger numbers without a unit"], subject)
    return values, unit


@lru_cache(1000)
def spelling(cell: str) -> Spelling | None:
    """The ways in which a cell reads as a number, if any."""
    if len(cell) > 64:
        return None
    text = words.plain(cell).replace("−", "-").replace("–", "-").lstrip("'=$€£").strip('"')
    if re.fullmatch(r"\([\d.,'’ ]+%?\)", text):  # `(0C)` and `(1/min)` are units.
        text = "-" + text[1:-1]
    if not (match := _PARTS.fullmatch(text)):
        return None
    sign, digits, exponent, minus, unit = match.groups("")
    if (unit and unit not in _MULTIPLES and not words.is_unit(unit)) or (minus and (sign or unit)):
        return None
    by_mark = {
        mark: float(sign + minus + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits) and not (exponent and re.search(rf"[^\d{mark}]", digits))
    }
    return Spelling(by_mark, unit) if by_mark else None


def is_number(cell: str) -> bool:
    return bool(SIMPLE.fullmatch(cell) or spelling(cell))


def proved_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    # Only a cell's form counts, and a column has few.
    forms = {cell.translate(_FORM) for cell in cells if "." in cell or "," in cell}
    return {mark for each in map(spelling, forms) if each and len(each.by_mark) == 1 for mark in each.by_mark}


def holds_numbers(column: Column) -> bool:
    """Whether a column is a tag's readings, however many are bad, rather than names or remarks."""
    if not is_text(column):
        return pa.types.is_floating(column.type)
    cells = [cell for cell in sample(column) if not words.is_blank(cell)]
    others = [cell for cell in cells if not (is_number(cell) or words.is_state(cell))]
    if 2 * len(others) <= len(cells):
        return True
    # A few state words that are not on our list may outnumber the readings of a failed instrument.
    return len(set(others)) <= 3 and matches(column, r"^[+-]?[0-9]+([.,][0-9]+)?$").sum() >= 3


def holds_states(column: Column, repeats: int = 2) -> bool:
    """Whether a column is a few words that come again and again, as remarks and names do not."""
    if not is_text(column) or len(unique := pc.unique(column).drop_null()) > MOST_STATES:
        return False
    cells = unique.to_pylist()
    names = [cell for cell in cells if not words.is_state(cell)]
    if not names or any(map(is_number, names)):
        return False
    with_switch = any(words.switch_value(cell) is not None for cell in cells)
    return with_switch or repeats * len(names) <= len(column) - column.null_count


def holds_readings(table: Table, index: int) -> bool:
    column, key = table[index], table.keys[index]
    if holds_numbers(column) or table.has_states(words.without_value_suffix(table.name(index))):
        return True
    repeats = 1 if table.attrs.get("on_change") else 2
    return not re.search(words.REMARK, key) and key not in words.UNIT and holds_states(column, repeats)


def read_numbers(table: Table, index: int, *, one_tag: bool = True) -> Numbers:
    column, units = table[index], (table.units.get(index), words.split_unit(table.names[index])[1])
    if not is_text(column):
        return Numbers(column.to_numpy(), *units)
    mark = _decimal_mark(table, index)
    values, rest = plain_numbers(column, mark)
    if not len(rest):
        return Numbers(values, *units)
    others = column.take(rest)
    values[rest] = mapped(others, partial(_value, mark=mark), np.nan)
    if one_tag:
        _check_thousands(table, index, values)
    texts = np.full(len(column), "", object)
    texts[rest] = others.to_numpy()
    return Numbers(values, *units, texts)


def plain_numbers(text: Column, mark: str) -> tuple[Floats, Ints]:
    """The cells that are plain numbers, with NaN for the rest; and the rows that hold anything else."""
    values = np.full(len(text), np.nan)
    # Among cells of these characters Arrow refuses just what the pattern does, and far sooner.
    plain = flags(pc.equal(pc.binary_length(pc.ascii_ltrim(text, "0123456789+-eE" + mark)), 0))
    try:
        values[plain] = as_floats(text.filter(pa.array(plain)), mark)
    except pa.ArrowInvalid:
        plain = matches(text, _PLAIN[mark])
        values[plain] = as_floats(text.filter(pa.array(plain)), mark)
    return values, np.flatnonzero(filled(text) & ~plain)


def as_floats(text: Column, mark: str) -> Floats:
    return (text if mark == "." else pc.replace_substring(text, mark, ".")).cast("float64").to_numpy()


def _value(cell: str, mark: str) -> float:
    if (spelled := spelling(cell)) is None:
        return np.nan if words.is_blank(cell) else BAD
    return spelled.by_mark.get(mark, next(iter(spelled.by_mark.values())))


def _column_marks(column: Column) -> set[str]:
    if not is_text(column):
        return set()
    if marks := proved_marks(sample(column, 50)):
        return marks
    telling = matches(column, "^[^a-z:/]*[0-9][.,][0-9]") & ~matches(column, _EITHER_WAY)
    return proved_marks(sample(column.filter(pa.array(telling))))


def _decimal_mark(table: Table, index: int) -> str:
    """The mark that the column proves, or else the user gave, the other columns prove or was saved."""
    column = table[index]
    own = _column_marks(column)
    if len(own) == 1:
        table.reading.proved.setdefault("decimal", *own)
        return own.pop()
    doubtful = np.flatnonzero(matches(column, _EITHER_WAY))[:200].tolist()
    doubtful = [row for row in doubtful if spelling(table.cell(row, index))]
    if table.reading.given.decimal or not doubtful:
        return table.reading.given.decimal or "."
    marks = {table.decimal} if table.decimal and not own else set().union(*map(_column_marks, table.columns))
    if len(marks) == 1:
        return str(marks.pop())
    if not marks and table.favours_point and not matches(column, ",").any():
        return "."
    # Another system's habit is too little to make a thousand of what may be a pulp SG.
    hint = table.reading.hints.decimal
    if not marks and hint and not (table.reading.borrowed and hint not in table.cell(doubtful[0], index)):
        name = "point" if hint == "." else "comma"
        table.note(
            f"{table.place}: read numbers such as {table.cell(doubtful[0], index)} with a decimal {name}."
        )
        return hint
    raise _either_way(table, doubtful[0], index)


def _check_thousands(table: Table, index: int, values: Floats) -> None:
    """Ask about a `1,240` among readings of 1.23 and 1.25, which is likelier a slip than a thousand."""
    doubtful = matches(table[index], _EITHER_WAY) & (np.abs(values) >= 1000) & np.isfinite(values)
    others = np.abs(values[~doubtful & np.isfinite(values) & (values != 0)])
    if table.reading.given.decimal or not doubtful.any() or not len(others):
        return
    if np.abs(values[doubtful]).min() > 100 * others.max():
        raise _either_way(table, int(doubtful.argmax()), index)


def _either_way(table: Table, row: int, index: int) -> Unsettled:
    return Unsettled(
        f"in {table.cell(row, index)} under {table.name(index)!r}, the mark could be a "
        "decimal mark or a thousands mark. Pass `decimal=comma` or `decimal=point`.",
        place=table.spot(index, row),
        choices={"Decimal comma": {"decimal": "comma"}, "Decimal point": {"decimal": "point"}},
    )
