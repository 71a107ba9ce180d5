"""Columns that say whether the readings beside them are good."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from softgauge.core.errors import Question
from softgauge.core.quality_codes import ALSO_TAGS, SCHEMES, code_of, is_unmistakable, scheme_of, word_is_good
from softgauge.core.signals import Bools
from softgauge.core.text import listed
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import holds_numbers, holds_readings, is_number
from softgauge.historian.tables.table import Indices, Table, is_text, mapped, shown

MOST_CODES = 30
_FAULT = re.compile("fault|shutdown|offline", re.IGNORECASE)
"""A machine has these too."""


def is_quality(table: Table, index: int) -> bool:
    """Whether the cells are unmistakably quality flags, as a pump's status or a product's grade are not."""
    cells = _few_cells(table, index)
    return cells is not None and is_unmistakable(cells)


def _few_cells(table: Table, index: int) -> list[str] | None:
    if pc.count_distinct(table[index]).as_py() > MOST_CODES:
        return None
    return [cell for cell in shown(table[index])[0] if not words.is_blank(cell)]


def split_name(name: str) -> tuple[str, str]:
    """`FT101 Quality` as `quality` and `ft101`, and `Sts_02` as `sts` alone. Other names give nothing."""
    parts = words.tokens(re.sub(r"(?i)^(quality|status|sts)[ ._]?\d+$", r"\1", name))
    for size in range(min(3, len(parts)), 0, -1):
        for kind, stem in (parts[-size:], parts[:-size]), (parts[:size], parts[size:]):
            if "".join(kind) in SCHEMES:
                return "".join(kind), "".join(stem)
    return "", ""


def _kind_and_stem(table: Table, index: int) -> tuple[str, str]:
    """Any suffix on the name before will do, if the cells are words such as Good or OPC's usual codes."""
    named, before = split_name(table.names[index]), table.keys[index - 1] if index else ""
    if named[0] or not before or not table.keys[index].startswith(before) or not is_quality(table, index):
        return named
    codes = {code_of(cell) for cell in shown(table[index])[0]}
    return ("quality", before) if all(code in (None, 192, *range(0, 92, 4)) for code in codes) else named


def flags_of_long(table: Table, columns: Indices) -> list[int]:
    """The quality columns of a table that has one value in each row."""
    told = table.named_by("quality_column")
    named = [index for index in columns if told is None and split_name(table.names[index])[0]]
    return [index for index in columns if index in (told or named) or is_quality(table, index)]


def flags_of_wide(table: Table, columns: Indices) -> dict[int, list[int]]:
    """Each quality column, with the columns that it speaks for."""
    told = table.named_by("quality_column")
    names = {index: _kind_and_stem(table, index) for index in columns}
    cells = {}
    for index in columns:
        named = names[index][0] or index in (told or ())
        found = _few_cells(table, index) if named or is_text(table[index]) or not table.names[index] else None
        if found is not None and (named or (is_unmistakable(found) and not holds_numbers(table[index]))):
            cells[index] = found
    if not cells:
        return {}
    tags = [index for index in columns if index not in cells and holds_readings(table, index)]
    stems = {_stem(table.names[index], bare): index for bare in (True, False) for index in columns}
    alike = defaultdict(list)
    for index in cells:
        alike[names[index][0]].append(index)
    found_flags = {}
    for index in cells:
        kind, stem = names[index]
        if stem not in stems and re.search(r"\d", stem):  # `FT101 Quality` beside `FT101 Flow`.
            stems.update((stem, tag) for tag in tags if re.match(rf"{stem}\D", table.keys[tag]))
        owners = (
            [stems[stem]] if stem and stem in stems else _neighbours(index, alike[kind], tags, bool(stem))
        )
        flags: bool | None
        if told is not None:
            flags = index in told or (bool(kind) and is_unmistakable(cells[index]))
        elif stem and stem not in stems:
            flags = is_unmistakable(cells[index]) and (None if kind in ALSO_TAGS else True)
        else:
            flags = _are_flags(table, index, cells[index], owners, every=1 < len(tags) == len(alike[kind]))
        if flags is None and owners:
            name = table.name(index)
            raise Question(
                f"{name!r}, with {listed(cells[index], 5)}, could be a tag or could mark bad "
                f'readings. Pass `quality_column="{name}"`, or `quality_column=none` if it is a tag.',
                place=table.spot(index),
                choices={
                    "It marks readings": {"quality_column": [*map(table.name, alike[kind])]},
                    "It is a tag": {"quality_column": ["none"]},
                },
            )
        if flags and owners:
            found_flags[index] = owners
    return found_flags


def _stem(name: str, bare: bool) -> str:
    """A tag's name as its quality column may spell it: whole, or `bare` of its unit and a `.PV`."""
    if bare:
        name = re.sub(r"(?i)[ ._](pv|v|val)$", "", words.without_value_suffix(words.split_unit(name)[0]))
    return words.key(name)


def _neighbours(index: int, alike: Indices, tags: Indices, about_one: bool) -> list[int]:
    """The tags that a column speaks for, going by its place. `alike` has all the columns of its name."""
    if len(alike) == len(tags):
        return [tags[alike.index(index)]]
    return list(tags) if len(alike) == 1 and not about_one else [tag for tag in tags if tag < index][-1:]


def _are_flags(table: Table, index: int, cells: Sequence[str], owners: Indices, every: bool) -> bool | None:
    """None if they may be. With `every`, each tag has such a column."""
    kind, stem = _kind_and_stem(table, index)
    if not kind:
        return None if table.names[index] else True
    if not cells or is_unmistakable(cells):
        return True
    codes = {code_of(cell) for cell in cells}
    two_state = {words.switch_value(cell) for cell in cells} <= {0, 1} and codes <= {0, 1, None}
    beside_value = bool(table.among(owners, words.VALUE))
    named_so = kind not in ALSO_TAGS or "::" in table.names[index] or beside_value
    if None in codes:
        if any(is_number(cell) and code_of(cell) is None for cell in cells):
            return False
        known = [word_is_good(kind, cell) is not None or bool(words.BAD_STATE.search(cell)) for cell in cells]
        if not any(known):
            return None if named_so and len(owners) == 1 else False
        if not two_state:
            understood = all(known) and not any(map(_FAULT.search, cells))
            return (
                True
                if named_so or (understood and (stem or every or len(owners) == 1 or kind == "sts"))
                else None
            )
    if len(owners) > 1:  # It stands alone among tags.
        if two_state and len(SCHEMES[kind]) == 1:
            return True
        fits = two_state or scheme_of(kind, Counter(code for code in codes if code is not None))
        return None if named_so and len(cells) > 1 and fits else False
    if named_so or (every and (codes == {0} or not two_state)):
        return True
    return None if len(cells) > 1 and (stem or every) else False


def bad_readings(table: Table, flags: Mapping[int, Indices]) -> dict[int, Bools]:
    """For each column that `flags` speak for, the rows marked as anything but good. A blank marks nothing.

    Columns of one name come from one system, so a tag that is bad throughout is judged beside the others.
    """
    alike = defaultdict(list)
    for index in flags:
        alike[split_name(table.names[index])[0]].append(index)
    bad: dict[int, Bools] = {}
    for kind, columns in alike.items():
        counts: Counter[str] = Counter()
        for index in columns:
            cells, codes = shown(table[index])
            counts.update(dict(zip(cells, np.bincount(codes[codes >= 0]).tolist(), strict=True)))
        good = _good_cells(table, columns[0], kind, counts)
        for index in columns:
            marked = ~mapped(table[index], good.__contains__, True)
            bad |= {owner: marked | bad.get(owner, False) for owner in flags[index]}
    return bad


def _good_cells(table: Table, index: int, kind: str, counts: Counter[str]) -> set[str]:
    told = {
        code if (code := code_of(cell)) is not None else words.key(cell)
        for cell in table.options.good_quality
    }
    codes = {cell: code for cell in counts if (code := code_of(cell)) is not None}
    said = {
        cell: word_is_good(kind, cell) for cell in counts if cell not in codes and not words.is_blank(cell)
    }
    settled = bool(told) or any(said.values())
    scheme = scheme_of(kind, {code: counts[cell] for cell, code in codes.items()}, settled)
    unknown = [cell for cell, good in said.items() if good is None and not words.BAD_STATE.search(cell)]
    if scheme is None or (unknown and not settled):
        cells = [cell for cell, _ in counts.most_common(8)]
        raise Question(
            f"it is unclear which of {listed(cells)} under {table.name(index)!r} means good. "
            f'Pass it like `good_quality="{cells[0]}"`, or `quality_column=none` if it marks nothing.',
            place=table.spot(index),
            choices={f"{cell} is good": {"good_quality": [cell]} for cell in cells}
            | {
                "Only blank is good": {"good_quality": ["blank"]},
                "It marks nothing": {"quality_column": ["none"]},
            },
        )
    good = {
        cell
        for cell in counts
        if codes.get(cell, words.key(cell)) in told or said.get(cell, cell not in codes)
    }
    good |= {cell for cell, code in codes.items() if scheme.knows(code) and scheme.good(code)}
    if codes and good != set(counts):
        meaning = f"took {listed(sorted(good))} as good" if good else "found no good code"
        table.note(f"{table.place}: under {table.name(index)!r}, {meaning}.")
    return good
