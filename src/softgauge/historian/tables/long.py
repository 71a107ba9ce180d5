"""Long tables, in which a row's cells say which tag its reading belongs to."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from softgauge.core.errors import Question, UserError
from softgauge.core.signals import BAD, Ints, fold_tag
from softgauge.core.states import MOST_STATES
from softgauge.core.text import listed
from softgauge.historian.tables import limits, quality, words
from softgauge.historian.tables.numerals import (
    Series,
    Tag,
    holds_numbers,
    holds_readings,
    holds_states,
    read_numbers,
)
from softgauge.historian.tables.table import (
    Indices,
    Table,
    is_text,
    sample,
    shown,
)


def value_columns(table: Table, columns: Indices) -> list[int]:
    """Several are one value in several types, as with `intvalue` and `floatvalue`."""
    return table.named_by("value_column") or [i for i in table.among(columns, words.VALUE) if i in table.used]


def tag_columns(table: Table, columns: Indices, times: Ints) -> list[int]:
    """The columns that together name each row's tag. There are none in a wide table."""
    if (told := table.named_by("tag_column")) is not None:
        return told
    values = value_columns(table, columns)
    taken = {*values, *table.among(columns, words.QUALITY | words.UNIT | words.ASIDE)}
    taken.update(table.named_by("quality_column") or ())
    labels = [
        index
        for index in columns
        if index not in taken
        and not table.has_states(table.name(index))
        and _holds_labels(table, index, bool(values))
    ]
    if (first := _first_key(table, columns, labels, bool(values), times)) is None:
        return []
    keys = [first]
    for index in sorted(labels, key=lambda index: (not is_text(table[index]), -index)):
        if index != first and _is_another_key(table, index, keys, times, bool(values)):
            keys.insert(0, index)
    if len(keys) > 1 or table.keys[first] in words.ASSET:
        # Next month's file may hold one asset only, and must give the same names.
        table.reading.proved["tag_column"] = tuple(map(table.name, keys))
    return keys


def _holds_labels(table: Table, index: int, has_value: bool) -> bool:
    """Whether a column holds names, or whole numbers that could be."""
    column, name = table[index], table.names[index]
    if table.keys[index] in words.TAG | words.ASSET and has_value:
        return True
    if re.search(words.REMARK, table.keys[index]) and has_value:
        return False
    if not holds_numbers(column):
        return is_text(column) and not quality.is_quality(table, index)
    if not (has_value or table.keys[index] in words.ASSET or words.tokens(name)[-1:] in (["id"], ["no"])):
        return False
    whole = all(re.fullmatch(r"-?\d+", cell) for cell in sample(column, 40))
    return whole and not quality.split_name(name)[0] and not quality.is_quality(table, index)


def _first_key(table: Table, columns: Indices, labels: Indices, has_value: bool, times: Ints) -> int | None:
    keys, named = table.keys, table.among(labels, words.TAG)
    texts = [index for index in labels if not holds_numbers(table[index])]
    named.sort(key=lambda index: (index not in texts, "tag" not in keys[index]))
    if has_value and named:
        return named[0]
    if texts and not any(table.names) and texts[0] < 2 and len(columns) <= 3:
        return texts[0]
    lone = bool(labels) and sum(holds_numbers(table[i]) for i in columns if keys[i] not in words.QUALITY) == 1
    assets = table.among(texts, words.ASSET)
    for index in sorted(labels, key=lambda index: (index not in named, index not in texts)):
        several = len(shown(table[index])[0]) > 1
        # `Name` may as well be an operator's.
        surely = several and (index in assets or (lone and index in named and keys[index] != "name"))
        only_label = lone and has_value and index in texts and not table[index].null_count
        if surely or only_label or tells_apart(table, index, times):
            return index
    _check_no_hidden_key(table, columns, texts, times)
    return None


def _check_no_hidden_key(table: Table, columns: Indices, texts: Indices, times: Ints) -> None:
    """Before a table counts as wide: ask about a column that may name each row's asset."""
    shared = np.mean(times[1:] == times[:-1]) > 0.3 or (np.diff(times) < 0).any() if len(times) > 3 else False
    for index in columns:
        if re.search(f"{words.REMARK}|^sec", table.keys[index]):
            continue
        if (
            _takes_turns(table, index, times)
            if index in texts
            else shared and _numbers_assets(table, index, times)
        ):
            name = table.name(index)
            raise Question(
                f"{name!r} takes turns from row to row, so it may name each row's asset. "
                f'If so, pass `tag_column="{name}"`; if it is a tag, pass `tag_column=none`.',
                place=table.spot(index),
                choices={
                    "It names an asset": {"tag_column": [name]},
                    "It is a tag": {"tag_column": ["none"]},
                },
            )


def _takes_turns(table: Table, index: int, times: Ints) -> bool:
    if len(times) <= 10 or not holds_states(table[index]):
        return False
    codes = shown(table[index])[1][np.argsort(times, kind="stable")]
    return bool((codes >= 0).all() and np.mean(np.diff(codes) != 0) > 0.9)


def _numbers_assets(table: Table, index: int, times: Ints) -> bool:
    """Whether every time comes once with each of a few whole numbers."""
    cells = set(sample(table[index]))
    if not 1 < len(cells) <= MOST_STATES or not all(map(str.isdecimal, cells)):
        return False
    instants, assets = _count(table, [], times), _count(table, [index])
    return instants > 1 and _count(table, [index], times) == len(times) >= 0.9 * instants * assets


def _groups(table: Table, keys: Indices, start: Ints | None = None) -> Ints:
    """For each row, a number that it shares with the rows that have the same cells, and the same `start`."""
    groups = np.zeros(len(table), np.int64) if start is None else pd.factorize(start)[0]
    for index in keys:
        cells, codes = shown(table[index])
        alike = pd.factorize(np.array([*map(fold_tag, cells), ""], object))[0]
        groups = pd.factorize(groups * len(alike) + alike[codes])[0]
    return groups


def _count(table: Table, keys: Indices, start: Ints | None = None) -> int:
    return int(_groups(table, keys, start).max()) + 1


def tells_apart(table: Table, index: int, times: Ints, keys: Indices = ()) -> bool:
    """Whether many rows share their time and their `keys`, and differ in this column's few names."""
    if (instants := _count(table, keys, times)) > 0.7 * len(times):
        return False
    names, codes = shown(table[index])
    pairs = _count(table, [*keys, index], times)
    return (
        1 < len(names) <= len(times) / 2
        and pairs >= min(0.9 * len(times), 1.9 * instants)
        and (codes >= 0).mean() > 0.9
    )


def _is_another_key(table: Table, index: int, keys: Indices, times: Ints, has_value: bool) -> bool:
    """A column that changes among one tag's rows may split that tag, as a pump's name splits `amps`."""
    names_in_it = len(shown(table[index])[0])
    if names_in_it < 2 or (series := _count(table, [*keys, index])) == _count(table, keys):
        return False
    if table.keys[index] in words.ASSET | words.TAG or tells_apart(table, index, times, keys):
        return True
    if not has_value or 2 * series > len(table) or names_in_it > MOST_STATES:
        return False
    name, names = table.name(index), [*map(table.name, keys)]
    raise Question(
        f"{name!r} changes among the rows of one tag, and its meaning is not known. If it "
        f'names an asset, pass `tag_column="{name}"` `tag_column="{names[-1]}"`; if it marks bad readings, '
        f'`quality_column="{name}"`; if neither, only `tag_column="{names[-1]}"`.',
        place=table.spot(index),
        choices={
            "It names an asset": {"tag_column": [name, *names]},
            "It marks readings": {"quality_column": [name]},
            "Ignore it": {"tag_column": names},
        },
    )


def read_long(table: Table, keys: Indices, columns: Indices) -> Iterator[Series]:
    """Each tag with its rows, in order of first appearance."""
    units = table.among(columns, words.UNIT)[:1]
    rest = [index for index in columns if index not in (*keys, *units)]
    if values := value_columns(table, rest):
        flags = dict.fromkeys(quality.flags_of_long(table, [i for i in rest if i not in values]), values)
        measured = [values]
    else:
        flags = quality.flags_of_wide(table, rest)
        measured = [[index] for index in rest if index not in flags and holds_readings(table, index)]
    if unused := sorted(table.used.intersection(rest).difference(flags, *measured)):
        table.note(f"{table.place}: a long table, in which {table.listed(unused)} went unused.")
    groups = _groups(table, keys)
    limits.check_cells(table.place, 1, (groups.max() + 1) * len(measured))
    by_tag = pd.Series(groups).groupby(groups).indices.values()
    bad = quality.bad_readings(table, flags)

    texts = []
    for choices in measured:
        numbers = [read_numbers(table, index, one_tag=False) for index in choices]
        for rows in by_tag:
            name = _tag_in(table, keys, rows[0]) + (f" {table.name(choices[0])}" if measured[1:] else "")
            tag = max((column.of_tag(rows, table, name) for column in numbers), key=_numbers_then_count)
            if len(tag.states) > MOST_STATES or (
                len(tag.states) == 1 and not values and not table.has_states(name)
            ):
                texts.append(repr(name))
                continue
            # An entry without a value says that the value is unknown from then on.
            unknown = np.isnan(tag.values) | (choices[0] in bad and bad[choices[0]][rows])
            unit = unit_of_rows(table, units[0], rows, name) if units else tag.unit
            yield Series(rows, [replace(tag, values=np.where(unknown, BAD, tag.values), unit=unit)])
    if texts:
        table.note(f"{table.place}: left out tags that hold remarks or a label: {listed(texts)}.")


def _numbers_then_count(tag: Tag) -> tuple[bool, int]:
    """Ranks a tag's value columns: numbers beat states, and then the fuller column wins."""
    count = np.count_nonzero(np.isfinite(tag.values))
    return bool(count and not tag.states), int(count)


def unit_of_rows(table: Table, index: int, rows: Ints, tag: str) -> str | None:
    """The unit that a unit column gives these rows."""
    return words.one_unit(shown(table[index].take(rows))[0], f"{table.place}: {tag!r}")


def _tag_in(table: Table, keys: Indices, row: int) -> str:
    name = words.tidy_name(" ".join(table.cell(row, index, longest=None) for index in keys))
    if not name:
        raise UserError(
            f"{table.at(row)}: this row has no tag under {table.listed(keys)}. Fill it in, or delete the row."
        )
    return words.tag_name(name)
