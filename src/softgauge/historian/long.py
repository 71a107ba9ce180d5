"""Long tables, in which a row's cells say which tag its reading belongs to.

The columns that say so are the table's keys: a tag's name, or an asset and a field.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from softgauge.core.arrays import Ints
from softgauge.core.codes import MOST_STATES
from softgauge.core.errors import Question, UserError
from softgauge.core.samples import BAD, fold_tag
from softgauge.core.text import listed
from softgauge.historian.limits import check_cells
from softgauge.historian.numerals import (
    Tag,
    TagGroup,
    holds_numbers,
    holds_readings,
    holds_states,
    read_numbers,
)
from softgauge.historian.quality import (
    bad_readings,
    is_quality,
    long_quality_columns,
    split_quality_name,
    wide_quality_columns,
)
from softgauge.historian.table import Column, ColumnList, Table, named, quoted, without
from softgauge.historian.words import (
    ASSET_NAMES,
    EXTRA_NAMES,
    QUALITY_NAMES,
    REMARK_NAME,
    TAG_NAMES,
    UNIT_NAMES,
    VALUE_NAMES,
    single_unit,
    split_words,
    tidy_name,
    unescape_formula,
)


def _value_columns(table: Table, columns: ColumnList) -> list[Column]:
    """The columns of readings. There may be one for each type, like `intvalue` and `floatvalue`."""
    return table.named_by("value_column") or [
        column for column in named(columns, VALUE_NAMES) if column.filled_count
    ]


def find_keys(table: Table, columns: ColumnList, times: Ints) -> list[Column]:
    """Those of the columns that together name each row's tag. There are none in a wide table."""
    told = table.named_by("tag_column")
    if told is not None:
        return told
    values = _value_columns(table, columns)
    has_value = bool(values)
    extras = named(columns, QUALITY_NAMES | UNIT_NAMES | EXTRA_NAMES) + (
        table.named_by("quality_column") or []
    )
    labels = [
        column
        for column in without(columns, values + extras)
        if not table.has_states(column.heading) and _holds_labels(column, has_value)
    ]
    first = _first_key(table, columns, labels, has_value, times)
    if not first:
        _check_no_hidden_key(table, columns, labels, times)
        return []
    keys = [first]
    for column in sorted(without(labels[::-1], keys), key=lambda column: not column.is_text):
        if _is_another_key(table, column, keys, times, has_value):
            keys.insert(0, column)
    if len(keys) > 1 or first.key in ASSET_NAMES:
        # Next month's file may hold one asset only, and must give the same names.
        table.context.proved["tag_column"] = tuple(key.heading for key in keys)
    return keys


def _holds_labels(column: Column, has_value: bool) -> bool:
    """Whether a column holds names, or whole numbers that could be.

    `has_value` says that the table has a column such as `Value`, which makes a long table likely.
    """
    if has_value and column.key in TAG_NAMES | ASSET_NAMES:
        return True
    if has_value and re.search(REMARK_NAME, column.key):
        return False
    if not holds_numbers(column):
        return column.is_text and not is_quality(column)
    if not (has_value or column.key in ASSET_NAMES or split_words(column.name)[-1:] in (["id"], ["no"])):
        return False
    is_whole = all(re.fullmatch(r"-?\d+", cell) for cell in column.sample())
    return is_whole and not split_quality_name(column.name).kind and not is_quality(column)


def _first_key(
    table: Table, columns: ColumnList, labels: ColumnList, has_value: bool, times: Ints
) -> Column | None:
    """The likeliest of the `labels` to name each row's tag, if any does."""
    if not labels:
        return None
    texts = [column for column in labels if not holds_numbers(column)]
    named_as_tags = named(labels, TAG_NAMES)
    if has_value and named_as_tags:
        return min(named_as_tags, key=lambda column: (column not in texts, "tag" not in column.key))
    if texts and not table.has_names and texts[0].index < 2 and len(columns) <= 3:  # Tag, value and quality.
        return texts[0]
    one_reading = sum(holds_numbers(column) for column in columns if column.key not in QUALITY_NAMES) == 1
    for column in sorted(labels, key=lambda column: (column not in named_as_tags, column not in texts)):
        names_assets = column in texts and column.key in ASSET_NAMES
        names_tags = (
            one_reading and column in named_as_tags and column.key != "name"
        )  # An operator has one too.
        labels_value = one_reading and has_value and column in texts and column.filled.all()
        if (column.distinct_count > 1 and (names_assets or names_tags)) or labels_value:
            return column
        if tells_apart(column, times):
            return column
    return None


def _check_no_hidden_key(table: Table, columns: ColumnList, labels: ColumnList, times: Ints) -> None:
    """Before a table counts as wide, ask about a column that may name each row's asset."""
    steps = np.diff(times)
    times_repeat = len(times) > 3 and (np.mean(steps == 0) > 0.3 or (steps < 0).any())
    for column in columns:
        if column in labels and not holds_numbers(column):
            may_be_key = _takes_turns(column, times)
        else:
            may_be_key = bool(times_repeat) and _numbers_assets(column, times)
        if may_be_key and not re.search(f"{REMARK_NAME}|^sec", column.key):
            raise Question(
                f"{column.heading!r} takes turns from row to row, so it may name each row's asset.",
                f'If so, use `tag_column="{column.heading}"`.',
                "If it is a tag, use `tag_column=none`.",
                place=table.excerpt(column),
                choices={
                    "It names an asset": {"tag_column": [column.heading]},
                    "It is a tag": {"tag_column": ["none"]},
                },
            )


def _takes_turns(column: Column, times: Ints) -> bool:
    """Whether a few words change from nearly every row to the next, as no plant's state does."""
    if len(times) <= 10 or not holds_states(column) or not column.filled.all():
        return False
    return bool(np.mean(np.diff(column.codes[np.argsort(times, kind="stable")]) != 0) > 0.9)


def _numbers_assets(column: Column, times: Ints) -> bool:
    """Whether nearly every time comes once with each of a few whole numbers."""
    cells = set(column.sample(200))
    if not 1 < len(cells) <= MOST_STATES or not all(map(str.isdecimal, cells)):
        return False
    instants = _count_groups([], times)
    return instants > 1 and _count_groups([column], times) == len(times) >= 0.9 * instants * _count_groups(
        [column]
    )


def _group_numbers(keys: ColumnList, times: Ints | int = 0) -> Ints:
    """[rows], a number from 0 that rows share if they have the same keys and the same time."""
    groups = pd.factorize(np.atleast_1d(times))[0]
    for key in keys:
        names = pd.factorize(np.array([*map(fold_tag, key.distinct), ""], object))[0]
        groups = pd.factorize(groups * len(names) + names[key.codes])[0]
    return groups


def _count_groups(keys: ColumnList, times: Ints | int = 0) -> int:
    return int(_group_numbers(keys, times).max()) + 1


def tells_apart(column: Column, times: Ints, keys: ColumnList = ()) -> bool:
    """Whether many rows share their time and their `keys`, and differ in this column's few names."""
    rows = len(times)
    groups = _count_groups(keys, times)
    if groups > 0.7 * rows or not 1 < column.distinct_count <= rows / 2 or column.filled_count <= 0.9 * rows:
        return False
    # With the column, nearly every row is on its own, or the groups have nearly doubled.
    return _count_groups([*keys, column], times) >= min(0.9 * rows, 1.9 * groups)


def _is_another_key(table: Table, column: Column, keys: ColumnList, times: Ints, has_value: bool) -> bool:
    """A column that changes among one tag's rows may split that tag, as a pump's name splits `amps`."""
    if column.distinct_count < 2:
        return False
    tag_count = _count_groups([*keys, column])
    if tag_count == _count_groups(keys):
        return False
    if column.key in ASSET_NAMES | TAG_NAMES or tells_apart(column, times, keys):
        return True
    if not has_value or 2 * tag_count > len(table) or column.distinct_count > MOST_STATES:
        return False
    name = column.heading
    key_names = [key.heading for key in keys]
    raise Question(
        f"{name!r} changes among the rows of one tag, and its meaning is not known.",
        f'If it names an asset, use `tag_column="{name}"` `tag_column="{key_names[-1]}"`.',
        f'If it marks bad readings, use `quality_column="{name}"`.',
        f'If neither, use only `tag_column="{key_names[-1]}"`.',
        place=table.excerpt(column),
        choices={
            "It names an asset": {"tag_column": [name, *key_names]},
            "It marks readings": {"quality_column": [name]},
            "Ignore it": {"tag_column": key_names},
        },
    )


def read_long(table: Table, keys: ColumnList, columns: ColumnList) -> Iterator[TagGroup]:
    """Each tag with its rows, in order of first appearance."""
    unit_columns = named(columns, UNIT_NAMES)[:1]
    columns = without(columns, [*keys, *unit_columns])
    value_columns = _value_columns(table, columns)
    # A quantity is the columns that one reading may be in. `time, pump, amps, flow` has two quantities.
    if value_columns:
        owners = dict.fromkeys(long_quality_columns(table, without(columns, value_columns)), value_columns)
        quantities = [value_columns]
    else:
        owners = wide_quality_columns(table, columns)
        quantities = [[column] for column in without(columns, owners) if holds_readings(table, column)]
    unused = [column for column in without(columns, chain(owners, *quantities)) if column.filled_count]
    if unused:
        table.note(f"{table.place}: a long table, in which {quoted(unused)} went unused.")
    groups = _group_numbers(keys)
    check_cells(table.place, 1, (groups.max() + 1) * len(quantities))
    rows_by_tag = pd.Series(groups).groupby(groups).indices.values()
    bad = bad_readings(table, owners)

    left_out = []
    for quantity in quantities:
        parsed = [read_numbers(table, column, one_tag=False) for column in quantity]
        is_bad = bad.get(quantity[0], np.zeros(len(table), bool))
        for rows in rows_by_tag:
            name = _tag_name(table, keys, rows[0])
            if len(quantities) > 1:
                name += f" {quantity[0].heading}"
            tag = max((column.tag(name, rows) for column in parsed), key=_numbers_then_fullest)
            is_label = len(tag.states) == 1 and not value_columns and not table.has_states(name)
            if is_label or len(tag.states) > MOST_STATES:
                left_out.append(repr(name))
                continue
            # An entry without a value says that the value is unknown from then on.
            values = np.where(np.isnan(tag.values) | is_bad[rows], BAD, tag.values)
            unit = unit_of_rows(table, unit_columns[0], rows, name) if unit_columns else tag.unit
            yield TagGroup(rows, [replace(tag, values=values, unit=unit)])
    if left_out:
        table.note(f"{table.place}: left out tags that hold remarks or a label: {listed(left_out)}.")


def _numbers_then_fullest(tag: Tag) -> tuple[bool, int]:
    """Ranks the versions of a tag in several value columns: numbers beat states, and then the fuller wins."""
    count = np.isfinite(tag.values).sum()
    return count > 0 and not tag.states, count


def unit_of_rows(table: Table, units: Column, rows: Ints, tag: str) -> str | None:
    """The unit that a column of units gives to a tag's rows."""
    return single_unit(Column(units.cells.take(rows)).distinct, tag, table.place)


def _tag_name(table: Table, keys: ColumnList, row: int) -> str:
    name = tidy_name(" ".join(key.cell(row, longest=None) for key in keys))
    if not name:
        raise UserError(
            f"this row has no tag under {quoted(keys)}.",
            "Fill it in, or delete the row.",
            place=table.at(row),
        )
    return unescape_formula(name)
