"""A lab sheet's results for one target: their column, their rows, and the numbers that they stand for."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from softgauge import slurry
from softgauge.core.errors import Question, UserError, nearest_names
from softgauge.core.signals import BAD, Bools, Floats, fold_tag, match_tag, same_unit
from softgauge.core.text import counted, listed
from softgauge.historian.options import parse_condition
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import holds_numbers, read_numbers
from softgauge.historian.tables.table import (
    Column,
    Indices,
    Table,
    has_digits,
    is_text,
    mapped,
    matches,
    shown,
)

_AGAIN = r"r|rpt|rep(eat(ed)?)?|dup(licate)?|re-?(run|check|assay|test)|check|avg|\*+"
_REPEAT = rf"(?i)([0-9%]) *[(\[]?({_AGAIN})\.?[)\]]?$"
_UNDETECTED = r"^(<? ?(b?dl|b?ld|lod|lor|loq)|n\.?d\.?|not detected)$"
_PULP = re.compile(r"\b(s ?g|specific gravity|rd|t m3|kg l|g (cm3|ml|cc)|kg m3)\b")
_TEST = re.compile("(test|analyte|analysis|assay|determinand|determination|component|element)(name|code)?")
_KIND_OF_SAMPLE = re.compile(
    "(qa|qc|qaqc|sample|lab)(type|kind|class|category|code|id|name|no|point|description)?"
)
_CHECK = "(^|[^a-z])(blank|blk|standard|std|crm|oreas|spike|lcs|calibration|control sample)s?($|[^a-z])"
_PERCENT = re.compile(r"%|solids|percent|pct|\bcw\b", re.IGNORECASE)
_MOST_CHOICES = 100

Choices = dict[str, dict[str, Any]]
"""By name, the options that choose each."""


def bare_numbers(column: Column) -> Column:
    """`31.5 (rpt)` as 31.5, and `<0.5` as 0.5."""
    if not is_text(column):
        return column
    return pc.replace_substring_regex(pc.replace_substring_regex(column, _REPEAT, r"\1"), "^[<>≤≥]=? *", "")


def without_checks(table: Table) -> Table:
    """Leave out the blanks and standards with which a lab checks itself, and totals that pass for a shift."""
    checks = np.zeros(len(table), dtype=bool)
    for index in table.matching(_KIND_OF_SAMPLE):
        named = matches(table[index], _CHECK)
        if named.mean() <= 0.5:  # Or `Standard` is the ordinary kind.
            checks |= named
    for index in table.matching(words.SHIFT):
        checks |= matches(table[index], words.TOTALS)
    if checks.any():
        table.note(
            f"{table.at(checks.argmax())}: left out {counted(checks.sum(), 'row')} of checks or totals."
        )
    return table.keep(~checks)


def chosen_rows(table: Table) -> tuple[Bools, set[int]]:
    """The rows that `lab_where=` keeps, and the columns in which it names the cells to keep."""
    kept = np.ones(len(table), dtype=bool)
    wanted: dict[int, Bools] = {}
    for column, keeps, pattern in map(parse_condition, table.options.lab_where):
        if (index := table.find(column)) is None:
            if table.reading.given.lab_where:
                offer = nearest_names(column, table.names)
                raise UserError(f"{table.place} has no column {column!r} for `lab_where=`. {offer}")
            continue
        fitting = mapped(table[index], partial(words.fits, pattern=pattern), not pattern)
        if keeps:
            wanted[index] = wanted.get(index, False) | fitting
        else:
            kept &= ~fitting
    for index, rows in wanted.items():
        if not rows.any():
            raise ask_which_rows(table, index, "has none of the rows that `lab_where=` asks for, only")
        kept &= rows
    if not kept.all():
        table.note(f"{table.place}: `lab_where=` keeps {kept.sum():,} of {counted(len(table), 'row')}.")
    return kept, set(wanted)


def ask_which_rows(table: Table, index: int, finding: str) -> Question:
    choices = _row_choices(table, index)
    return Question(
        f"{table.name(index)!r} {finding} {listed([*map(repr, choices)], 30)}. "
        f'Choose the sensor\'s rows, like `lab_where="{table.name(index)}={next(iter(choices), "")}"`.',
        place=table.spot(index),
        choices=choices,
    )


def _row_choices(table: Table, index: int) -> Choices:
    """A column's different cells, each with the options that keep its rows."""
    cells = list({fold_tag(cell): cell for cell in shown(table[index])[0]}.values())
    others = [text for text in table.options.lab_where if table.find(parse_condition(text).column) != index]
    return {cell: {"lab_where": [*others, f"{table.name(index)}={cell}"]} for cell in cells[:_MOST_CHOICES]}


def _column_choices(table: Table, columns: Indices) -> Choices:
    return {table.name(index): {"lab_column": table.name(index)} for index in columns}


def offered(table: Table, rest: Indices) -> Choices:
    """A LIMS sheet's tests, or else the columns of numbers among `rest`."""
    if tests := _test_columns(table, rest):
        return _row_choices(table, tests[0])
    return _column_choices(table, _number_columns(table, rest))


def _test_columns(table: Table, rest: Indices) -> list[int]:
    """Those that say what each row's result is a measure of."""
    named = table.among(rest, words.TAG - {"name", "point", "pointname"}) + table.matching(_TEST)
    return [index for index in named if not holds_numbers(bare_numbers(table[index]))]


def _number_columns(table: Table, rest: Indices) -> list[int]:
    not_results = table.among(rest, words.COUNTER | words.QUALITY)
    return [
        index
        for index in rest
        if index not in not_results
        and table.names[index] not in ("#", "№")
        and has_digits(table[index]).any()
        and holds_numbers(bare_numbers(table[index]))
    ]


def find_results(table: Table, rest: Indices, target: str, chosen: Bools) -> tuple[int, Bools]:
    """The column of results among `rest`, and those of the `chosen` rows that are about the target."""
    told = table.named_by("lab_column")
    named = [index for index in rest if match_tag(target, [words.tag_name(table.names[index])])]
    named = named or [i for i in rest if table.names[i] and is_target(table.names[i], target)]
    if named and not told:
        if len(named) > 1:
            raise _ask_which_column(table, named, f"has {len(named)} columns named {target!r}.")
        return named[0], chosen
    own = None if named else _rows_of_test(table, rest, target, chosen)
    rows = chosen if own is None else own
    if told:
        return told[0], rows
    numeric = _number_columns(table, rest)
    densities = [i for i in numeric if _pulp_unit(table.names[i]) and "solids" in words.key(target)]
    numeric = table.among(numeric, words.VALUE) or densities or numeric
    if len(numeric) != 1:
        finding = f"has no column {target!r}, and {len(numeric) or 'no'} columns of numbers."
        raise _ask_which_column(table, numeric, f"{finding} {nearest_names(target, map(table.name, rest))}")
    if own is None:
        table.note(f"{table.place}: took {table.name(numeric[0])!r} as the results for {target!r}.")
    return numeric[0], rows


def _rows_of_test(table: Table, rest: Indices, target: str, chosen: Bools) -> Bools | None:
    """The `chosen` rows in which a cell names the target. None if none does, and they are of one test."""
    for index in rest:
        own = chosen & mapped(table[index], lambda cell: is_target(cell, target), False)
        if own.any():
            return own
    filtered = {table.find(parse_condition(text).column) for text in table.options.lab_where}
    for index in _test_columns(table, rest):
        tests = set(map(words.key, shown(table.keep(chosen).columns[index])[0]))
        if len(tests) > 1 and index not in filtered:
            raise ask_which_rows(table, index, f"has no results for {target!r}, only for")
    return None


def _ask_which_column(table: Table, columns: Indices, finding: str) -> Question:
    return Question(
        f"it {finding} Name the column of results with `lab_column=`.",
        place=table.spot(next(iter(columns), 0)),
        choices=_column_choices(table, columns),
    )


def is_target(name: str, target: str) -> bool:
    """Whether a column or a test has the target's name, whatever its case, underscores and unit."""
    stem, _, last = name.rpartition(" ")
    if len(last) > 1 and words.is_unit(last) and words.key(stem) == words.key(target):
        return True
    (stem, unit), (wanted, wanted_unit) = words.split_unit(words.tag_name(name)), words.split_unit(target)
    units_agree = not unit or not wanted_unit or same_unit(unit, wanted_unit)
    return words.key(stem) == words.key(wanted) and units_agree


def read_results(table: Table, index: int, own: Bools) -> tuple[Floats, str | None]:
    """A value for each row, NaN outside the `own` rows and `BAD` for a word; and the unit.

    A result under the detection limit counts as half the limit, and one over the upper limit as that limit.
    Leaving them out would teach the sensor that the plant never runs there.
    """
    column = table[index]
    numbers = read_numbers(
        table.with_column(index, table.names[index], bare_numbers(column)), index, one_tag=bool(own.all())
    )
    tag = numbers.of_tag(np.flatnonzero(own), table, table.name(index), words_too=False)
    values = np.full(len(table), np.nan)
    values[own] = tag.values
    under, over = (matches(column, sign) & np.isfinite(values) for sign in ("^[<≤]", "^[>≥]"))
    values[under] /= 2
    if under.any():
        values[unnumbered := own & matches(column, _UNDETECTED)] = values[under].min()
        under |= unnumbered
    for rows, rule in (under, "half the limit"), (over, "the limit"):
        if rows.any():
            at, example = table.at(rows.argmax()), table.cell(rows.argmax(), index)
            table.note(f"{at}: took {counted(rows.sum(), 'result')} such as {example!r} as {rule}.")
    return values, tag.unit


def _pulp_unit(text: str) -> re.Match[str] | None:
    return _PULP.search(" ".join(words.tokens(text)))


def as_percent_solids(table: Table, index: int, values: Floats, unit: str, wanted: str) -> Floats | None:
    """Results in pulp SG or kg/m3 as percent solids; None if they stay as they are.

    `wanted` is the target's name, with its unit if the plant data gives one.
    """
    heading, known = f"{table.names[index]} {unit}", values[np.isfinite(values)]
    solids_sg, liquid_sg = table.options.lab_solids_sg, table.options.lab_liquid_sg or 1.0
    named = _pulp_unit(heading)
    if not len(known) or (not named and _PERCENT.search(heading)):
        return None
    scale = 1000 if np.median(known) > 900 else 1
    if not named and not 1 < np.median(known) / scale < (solids_sg or 2.5):
        return None
    if solids_sg is None:
        if _pulp_unit(wanted) or not _PERCENT.search(wanted) or not (named or "solids" in words.key(wanted)):
            return None
        raise Question(
            f"{table.name(index)!r} is a pulp density, but the target is in percent solids. "
            "Give the dry ore's SG, like `lab_solids_sg=2.7`.",
            place=table.spot(index),
        )
    table.note(
        f"{table.place}: turned {table.name(index)!r} from pulp density into percent solids, "
        f"with solids of SG {solids_sg:g} in a liquor of {liquid_sg:g}."
    )
    solids = slurry.percent_solids(values / scale, solids_sg, liquid_sg)
    return np.where(np.isnan(solids) & ~np.isnan(values), BAD, solids)
