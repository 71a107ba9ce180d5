"""A lab sheet's results for one target: their column, their rows, and the numbers that they stand for."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softgauge import slurry
from softgauge.core.errors import Question, UserError, nearest_names
from softgauge.core.signals import BAD, Bools, Floats, fold_tag, match_tag, same_unit
from softgauge.core.text import counted, listed
from softgauge.historian.options import Condition, parse_condition
from softgauge.historian.tables import words
from softgauge.historian.tables.numerals import holds_numbers, read_numbers
from softgauge.historian.tables.table import (
    Column,
    Reading,
    Table,
    distinct,
    has_digits,
    is_text,
    matches,
    shown,
)

_AGAIN = r"r|rpt|rep(eat(ed)?)?|dup(licate)?|re-?(run|check|assay|test)|check|avg|\*+"
_REPEAT = rf"(?i)([0-9%]) *[(\[]?({_AGAIN})\.?[)\]]?$"
_UNDETECTED = r"^(<? ?(b?dl|b?ld|lod|lor|loq)|n\.?d\.?|not detected)$"
_PULP = re.compile(r"\b(s ?g|specific gravity|rd|t m3|kg l|g (cm3|ml|cc)|kg m3)\b")
_PERCENT = re.compile(r"%|solids|percent|pct|\bcw\b", re.IGNORECASE)


def bare_numbers(column: Column) -> Column:
    """`31.5 (rpt)` as 31.5, and `<0.5` as 0.5."""
    if not is_text(column):
        return column
    return pc.replace_substring_regex(pc.replace_substring_regex(column, _REPEAT, r"\1"), "^[<>≤≥]=? *", "")


def chosen_rows(table: Table, reading: Reading) -> tuple[Bools, set[int]]:
    """The rows that `lab_where=` keeps, and the columns in which it names the cells to keep."""
    left_out, wanted = np.zeros(len(table), dtype=bool), dict[int, Bools]()
    for condition in map(parse_condition, reading.either.lab_where):
        if (index := table.find(condition.column)) is None:
            if reading.given.lab_where:
                offer = nearest_names(condition.column, table.names)
                raise UserError(f"{table.place} has no column {condition.column!r} for `lab_where=`. {offer}")
        elif condition.keeps:
            wanted[index] = wanted.get(index, False) | _fitting(table.columns[index], condition)
        else:
            left_out |= _fitting(table.columns[index], condition)
    if unmet := [index for index, rows in wanted.items() if not rows.any()]:
        finding = "has none of the rows that `lab_where=` asks for, only"
        raise ask_which_rows(table, unmet[0], finding, reading)
    kept = np.logical_and.reduce([~left_out, *wanted.values()])
    if not kept.all():
        reading.note(f"{table.place}: `lab_where=` keeps {kept.sum():,} of {counted(len(table), 'row')}.")
    return kept, set(wanted)


def _fitting(column: Column, condition: Condition) -> Bools:
    cells, codes = shown(column)
    pattern = "^" + ".*".join(map(re.escape, fold_tag(condition.pattern).split("*"))) + "$"
    folded = pa.chunked_array([[*map(fold_tag, cells)]], pa.string())
    return np.append(matches(folded, pattern.replace("\\ ", " ")), not condition.pattern)[codes]


def ask_which_rows(table: Table, index: int, finding: str, reading: Reading) -> Question:
    name = table.name(index)
    cells = list({fold_tag(cell): cell for cell in shown(table.columns[index])[0]}.values())
    others = [each for each in reading.either.lab_where if table.find(parse_condition(each).column) != index]
    return Question(
        f"{table.place}: {name!r} {finding} {listed([*map(repr, cells)], 30)}. "
        f'Choose the sensor\'s stream, like `lab_where="{name}={next(iter(cells), "")}"`.',
        table.spot(index),
        {cell: {"lab_where": [*others, f"{name}={cell}"]} for cell in cells[:30]},
    )


def find_results(table: Table, rest: Sequence[int], target: str, reading: Reading) -> tuple[int, Bools]:
    """The column of results among `rest`, and the rows that are about the target."""
    own = np.ones(len(table), dtype=bool)
    if told := table.named_by("lab_column", reading):
        return told[0], own
    named = [index for index in rest if match_tag(target, [words.tag_name(table.names[index])])]
    named = named or [i for i in rest if table.names[i] and _is_target(table.names[i], target)]
    if len(named) == 1:
        return named[0], own
    if named:
        raise _ask_which_column(table, named, f"has {len(named)} columns named {target!r}.")
    for index in (index for index in rest if is_text(table.columns[index])):
        cells, codes = distinct(table.columns[index])
        if found := [code for code, cell in enumerate(cells) if _is_target(cell, target)]:
            own = np.isin(codes, found)
            break
        tests = table.keys[index] in words.TAG - {"name", "point", "pointname"}
        if tests and len(set(map(words.key, cells))) > 1 and not reading.either.lab_where:
            raise UserError(
                f"{table.place} has no results for {target!r} under {table.name(index)!r}. "
                + nearest_names(target, cells)
            )
    not_results = table.among(rest, words.COUNTER | words.QUALITY)
    numeric = [i for i in rest if i not in not_results and table.names[i] not in ("#", "№")]
    numeric = [
        i
        for i in numeric
        if has_digits(table.columns[i]).any() and holds_numbers(bare_numbers(table.columns[i]))
    ]
    densities = [i for i in numeric if _pulp_unit(table.names[i]) and "solids" in words.key(target)]
    numeric = table.among(numeric, words.VALUE) or densities or numeric
    if len(numeric) != 1:
        finding = f"has no column {target!r}, and {len(numeric) or 'no'} columns of numbers."
        raise _ask_which_column(table, numeric, f"{finding} {nearest_names(target, map(table.name, rest))}")
    if own.all():
        reading.note(f"{table.place}: took {table.name(numeric[0])!r} as the results for {target!r}.")
    return numeric[0], own


def _ask_which_column(table: Table, columns: Sequence[int], finding: str) -> Question:
    return Question(
        f"{table.place} {finding} Name the column of results with `lab_column=`.",
        table.spot(next(iter(columns), 0)),
        {table.name(index): {"lab_column": table.name(index)} for index in columns},
    )


def _is_target(name: str, target: str) -> bool:
    stem, _, last = name.rpartition(" ")
    if len(last) > 1 and words.is_unit(last) and words.key(stem) == words.key(target):
        return True
    (stem, unit), (wanted, wanted_unit) = words.split_unit(words.tag_name(name)), words.split_unit(target)
    units_agree = not unit or not wanted_unit or same_unit(unit, wanted_unit)
    return words.key(stem) == words.key(wanted) and units_agree


def read_results(table: Table, index: int, own: Bools, reading: Reading) -> tuple[Floats, str | None]:
    """A value for each row, NaN outside the `own` rows and `BAD` for a word; and the unit.

    A result under the detection limit counts as half the limit, and one over the upper limit as that limit.
    Leaving them out would teach the sensor that the plant never runs there.
    """
    column = table.columns[index]
    numbers = read_numbers(
        table.with_column(index, bare_numbers(column)), index, reading, one_tag=bool(own.all())
    )
    tag = numbers.of_tag(np.flatnonzero(own), f"{table.place}: {table.name(index)!r}", words_too=False)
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
            reading.note(f"{at}: took {counted(rows.sum(), 'result')} such as {example!r} as {rule}.")
    return values, tag.unit


def _pulp_unit(text: str) -> re.Match[str] | None:
    return _PULP.search(" ".join(words.tokens(text)))


def as_percent_solids(
    table: Table, index: int, values: Floats, unit: str, wanted: str, reading: Reading
) -> Floats | None:
    """Results in pulp SG or kg/m3 as percent solids; None if they stay as they are.

    `wanted` is the target's name, with its unit if the plant data gives one.
    """
    heading, known = f"{table.names[index]} {unit}", values[np.isfinite(values)]
    solids_sg, liquid_sg = reading.either.lab_solids_sg, reading.either.lab_liquid_sg or 1.0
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
            f"{table.place}: {table.name(index)!r} is a pulp density, but the target is in percent solids. "
            "Give the dry ore's SG, like `lab_solids_sg=2.7`.",
            table.spot(index),
        )
    reading.note(
        f"{table.place}: turned {table.name(index)!r} from pulp density into percent solids, "
        f"with solids of SG {solids_sg:g} in a liquor of {liquid_sg:g}."
    )
    solids = slurry.percent_solids(values / scale, solids_sg, liquid_sg)
    return np.where(np.isnan(solids) & ~np.isnan(values), BAD, solids)
