"""Columns that say whether the readings beside them are good."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from softgauge.core.arrays import Bools
from softgauge.core.errors import Question
from softgauge.core.quality_codes import (
    ALSO_TAGS,
    SCHEMES,
    code_of,
    flag_key,
    is_unmistakable,
    scheme_of,
    word_is_good,
)
from softgauge.core.text import fold_word, listed
from softgauge.historian.numerals import holds_numbers, holds_readings, is_number
from softgauge.historian.table import Column, ColumnList, Table, named, without
from softgauge.historian.words import (
    BAD_WORD,
    VALUE_NAMES,
    is_blank,
    split_unit,
    split_words,
    switch_value,
    without_value_suffix,
)

_MOST_FLAGS = 30
"""No export has more different flags in one column."""


class QualityName(NamedTuple):
    """The parts of a name such as `FT101 Quality`, as `fold_word` spells them. Both are empty for a tag's."""

    kind: str = ""
    """A name in `SCHEMES`, such as `quality`."""
    stem: str = ""
    """The rest, which may name a tag: `ft101`."""


def split_quality_name(name: str) -> QualityName:
    """The kind may come first or last. A numbered name such as `Sts_02` has no stem."""
    words = split_words(re.sub(r"(?i)^(quality|status|sts)[ ._]?\d+$", r"\1", name))
    for size in (3, 2, 1):
        for kind, stem in (words[-size:], words[:-size]), (words[:size], words[size:]):
            if "".join(kind) in SCHEMES:
                return QualityName("".join(kind), "".join(stem))
    return QualityName()


def is_quality(column: Column) -> bool:
    """Whether the cells are unmistakably quality flags, as a pump's status or a product's grade are not."""
    return column.distinct_count <= _MOST_FLAGS and is_unmistakable(_flags(column))


def _flags(column: Column) -> list[str]:
    return [cell for cell in column.distinct if not is_blank(cell)]


def long_quality_columns(table: Table, columns: ColumnList) -> list[Column]:
    """The quality columns of a table that has one reading in each row."""
    told = table.named_by("quality_column")
    if told is None:
        told = [column for column in columns if split_quality_name(column.name).kind]
    return [column for column in columns if column in told or is_quality(column)]


def wide_quality_columns(table: Table, columns: ColumnList) -> dict[Column, list[Column]]:
    """The quality columns of a table with a column for each tag, each with the columns that it speaks for."""
    told = table.named_by("quality_column")
    candidates = {}
    for column in columns:
        name = _quality_name(table, column)
        if name.kind or column in (told or ()):
            if column.distinct_count <= _MOST_FLAGS:
                candidates[column] = name
        elif column.is_text and is_quality(column) and not holds_numbers(column):
            candidates[column] = name
    if not candidates:
        return {}
    tags = [column for column in without(columns, candidates) if holds_readings(table, column)]
    by_stem = {_bare_key(column.name): column for column in columns} | {
        column.key: column for column in columns
    }
    by_kind = defaultdict(list)
    for column, name in candidates.items():
        by_kind[name.kind].append(column)

    owners_by_column = {}
    for column, name in candidates.items():
        kind, stem = name
        if stem not in by_stem and re.search(r"\d", stem):  # `FT101 Quality` beside `FT101 Flow`.
            by_stem.update((stem, tag) for tag in tags if re.match(rf"{stem}\D", tag.key))
        owner = by_stem.get(stem) if stem else None
        owners = (
            [owner] if owner else _owners_by_position(column, by_kind[kind], tags, about_one_tag=bool(stem))
        )
        marks: bool | None
        if told is not None:
            marks = column in told or (bool(kind) and is_quality(column))
        elif stem and not owner:
            # It names a tag that is not here, so only its cells can tell; and `Pump Status` may be a tag.
            marks = None if kind in ALSO_TAGS and is_quality(column) else is_quality(column)
        else:
            marks = _marks_readings(
                column, name, owners, every_tag_has_one=1 < len(tags) == len(by_kind[kind])
            )
        if owners and marks is None:
            raise Question(
                f"{column.heading!r}, with {listed(_flags(column), 5)}, could be a tag or could mark bad "
                "readings.",
                f'If it marks them, use `quality_column="{column.heading}"`.',
                "If it is a tag, use `quality_column=none`.",
                place=table.excerpt(column),
                choices={
                    "It marks readings": {"quality_column": [other.heading for other in by_kind[kind]]},
                    "It is a tag": {"quality_column": ["none"]},
                },
            )
        if owners and marks:
            owners_by_column[column] = owners
    return owners_by_column


def _quality_name(table: Table, column: Column) -> QualityName:
    """Any suffix on the name to the left will do, if the cells are words such as Good or OPC DA's codes."""
    name = split_quality_name(column.name)
    left = table.columns[column.index - 1].key if column.index else ""
    if name.kind or not left or not column.key.startswith(left) or not is_quality(column):
        return name
    is_usual = set(map(code_of, column.distinct)) <= {None, 192, *range(0, 92, 4)}
    return QualityName("quality", left) if is_usual else name


def _bare_key(name: str) -> str:
    """A tag's name as its quality column may spell it: without its unit and a suffix such as `.PV`."""
    return fold_word(re.sub(r"(?i)[ ._](pv|v|val)$", "", without_value_suffix(split_unit(name)[0])))


def _owners_by_position(
    column: Column, alike: ColumnList, tags: ColumnList, about_one_tag: bool
) -> list[Column]:
    """The tags that a column speaks for, going by its place. `alike` has all the columns of its kind."""
    if len(alike) == len(tags):
        return [tags[alike.index(column)]]
    if len(alike) == 1 and not about_one_tag:
        return list(tags)
    return [tag for tag in tags if tag.index < column.index][-1:]


def _marks_readings(
    column: Column, name: QualityName, owners: ColumnList, every_tag_has_one: bool
) -> bool | None:
    """Whether a column marks its owners' readings, or is a tag such as `Pump Status`. None if unclear."""
    kind, stem = name
    flags = _flags(column)
    if not kind:
        return None if column.name else True
    if not flags or is_quality(column):
        return True
    codes = set(map(code_of, flags))
    is_switch = set(map(switch_value, flags)) <= {0, 1} and codes <= {0, 1, None}
    has_quality_name = kind not in ALSO_TAGS or "::" in column.name or named(owners, VALUE_NAMES)
    has_one_owner = len(owners) == 1
    if None in codes:
        if any(is_number(flag) and code_of(flag) is None for flag in flags):
            return False
        known = [word_is_good(kind, flag) is not None or BAD_WORD.search(flag) for flag in flags]
        if not any(known):
            return None if has_quality_name and has_one_owner else False
        if not is_switch:
            # A machine may be in fault, shut down or offline too.
            understood = all(known) and not column.matches("fault|shutdown|offline").any()
            is_per_tag = stem or every_tag_has_one or has_one_owner or kind == "sts"
            return True if has_quality_name or (understood and is_per_tag) else None
    if len(owners) > 1:  # It stands alone among the tags.
        if is_switch and len(SCHEMES[kind]) == 1:
            return True
        fits_a_system = is_switch or scheme_of(kind, Counter(code for code in codes if code is not None))
        return None if has_quality_name and len(flags) > 1 and fits_a_system else False
    if has_quality_name or (every_tag_has_one and (codes == {0} or not is_switch)):
        return True
    return None if len(flags) > 1 and (stem or every_tag_has_one) else False


def bad_readings(table: Table, owners: Mapping[Column, ColumnList]) -> dict[Column, Bools]:
    """For each column that a quality column speaks for, the rows marked as not good. A blank marks nothing.

    Columns of one kind come from one system, so a tag that is bad throughout is judged beside the rest.
    """
    by_kind = defaultdict(list)
    for column in owners:
        by_kind[split_quality_name(column.name).kind].append(column)
    bad: dict[Column, Bools] = {}
    for kind, columns in by_kind.items():
        counts: Counter[str] = Counter()
        for column in columns:
            counts.update(dict(zip(column.distinct, np.bincount(column.codes + 1)[1:].tolist(), strict=True)))
        good = _good_flags(table, columns[0], kind, counts)
        for column in columns:
            marked = ~column.map(good.__contains__, True)
            bad |= {owner: marked | bad.get(owner, False) for owner in owners[column]}
    return bad


def _good_flags(table: Table, column: Column, kind: str, counts: Counter[str]) -> set[str]:
    """Which flags mean good. `counts` has the rows with each flag, in all the columns of this kind."""
    told = set(map(flag_key, table.options.good_quality))
    codes = {flag: code for flag in counts if (code := code_of(flag)) is not None}
    words = {flag: word_is_good(kind, flag) for flag in counts if flag not in codes and not is_blank(flag)}
    good_is_known = bool(told) or any(words.values())
    scheme = scheme_of(kind, {code: counts[flag] for flag, code in codes.items()}, good_is_known)
    has_unknown_word = any(is_good is None and not BAD_WORD.search(flag) for flag, is_good in words.items())
    if scheme is None or (has_unknown_word and not good_is_known):
        commonest = [flag for flag, _ in counts.most_common(8)]
        raise Question(
            f"it is unclear which of {listed(commonest)} under {column.heading!r} means good.",
            f'Give it like `good_quality="{commonest[0]}"`.',
            "If the column marks nothing, use `quality_column=none`.",
            place=table.excerpt(column),
            choices={f"{flag} is good": {"good_quality": [flag]} for flag in commonest}
            | {
                "Only blank is good": {"good_quality": ["blank"]},
                "It marks nothing": {"quality_column": ["none"]},
            },
        )
    good = {flag for flag in counts if flag_key(flag) in told or words.get(flag) or is_blank(flag)}
    good |= {flag for flag, code in codes.items() if scheme.has_code(code) and scheme.is_good(code)}
    if codes and good != set(counts):
        meaning = f"took {listed(sorted(good))} as good" if good else "found no good code"
        table.note(f"{table.place}: under {column.heading!r}, {meaning}.")
    return good
