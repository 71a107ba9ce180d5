"""Lab sheets: which column and rows hold the target's results, and the numbers that those stand for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.samples import BAD, NO_RESULTS, LabResults, fold_tag, match_tag
from softgauge.core.text import counted, fold_word, listed
from softgauge.historian.layouts import without_lab_checks
from softgauge.historian.long import tells_apart, unit_of_rows
from softgauge.historian.numerals import holds_numbers, read_numbers
from softgauge.historian.opening import Source, open_table
from softgauge.historian.options import LAB, LAB_OPTIONS, LOCALE_OPTIONS, ReadOptions, parse_condition
from softgauge.historian.quality import bad_readings, is_quality
from softgauge.historian.read import NO_OPTIONS, read_each
from softgauge.historian.sampling import ARRIVAL_NAME, END_NAME, START_NAME, timed_results
from softgauge.historian.table import ALL_DAYS, Column, ColumnList, ReadContext, Table, named, without
from softgauge.historian.time_columns import find_times, likely_time_columns
from softgauge.historian.words import (
    COUNTER_NAMES,
    QUALITY_NAMES,
    REMARK_NAME,
    SHIFT_NAME,
    TAG_NAMES,
    UNIT_NAMES,
    VALUE_NAMES,
    fits_wildcard,
    is_target,
    single_unit,
    split_words,
    unescape_formula,
)
from softgauge.slurry import percent_solids

_GIVEN_OPTIONS = (*LAB_OPTIONS, *LOCALE_OPTIONS, "per_file")
"""The options that are meant for a lab sheet."""
_HINT_OPTIONS = ("sheet", "time_column", "query", "good_quality", *_GIVEN_OPTIONS)
"""With those that are meant for the plant data, but may suit a lab sheet too."""

_TEST_NAME = "(test|analyte|analysis|assay|determinand|determination|component|element)(name|code)?"
_STREAM_NAME = "(sample|sampling)?(point|stream|location)(name|id)?"
_SAMPLE_NAME = "sample(name|id|type|description)?|product|source|muestra|probe"
"""A column that holds the names of streams, or else a number for each sample."""
_REPEAT_WORD = r"r|rpt|rep(eat(ed)?)?|dup(licate)?|re-?(run|check|assay|test)|check|avg|\*+"
_REPEAT_MARK = rf"(?i)([0-9%]) *[(\[]?({_REPEAT_WORD})\.?[)\]]?$"
_NOT_DETECTED = r"^(<? ?(b?dl|b?ld|lod|lor|loq)|n\.?d\.?|not detected)$"
_PERCENT = re.compile(r"(?i)%|solids|percent|pct|\bcw\b")
_DISAGREEMENT = 0.05
"""Repeats that differ by more than this share of their mean are pointed out."""
_MOST_CHOICES = 100
"""A question offers no more buttons."""

Choices = dict[str, dict[str, Any]]
"""By an answer's label, the options that give it."""
_Sheet = tuple[LabResults, list[Place]]
"""Results in the order written, and the place of each."""


def read_lab(
    source: Source | Sequence[Source],
    target: str,
    options: ReadOptions,
    *,
    utc: bool,
    fallback: ReadOptions | None = None,
    unit: str = "",
    during: tuple[float, float] = ALL_DAYS,
) -> tuple[LabResults, ReadOptions]:
    """The target's results, and the options that the sheets agree in having proved or been told.

    Of the plant data, `utc` says whether its times are UTC, `during` has its first and last day since 1970,
    and `unit` is the target's. `fallback` holds the options saved with a sensor.
    """
    all_options = _with_saved(options, fallback or NO_OPTIONS)
    given = options.only(_GIVEN_OPTIONS).over(all_options.only(["timezone"] if utc else []))

    def read_sheet(file: Source, context: ReadContext) -> _Sheet:
        table = open_table(file, replace(context, is_lab=True, plant_days=during), target)
        return _read_sheet(without_lab_checks(table), target, unit, utc)

    read = read_each(source, given, all_options.only(_HINT_OPTIONS), read_sheet, serve_others=True)
    sheets, places = zip(*read.results, strict=True)
    single_unit((sheet.unit for sheet in sheets), target, "The lab sheets")
    results = _with_repeats_averaged(sum(sheets, NO_RESULTS), [*chain(*places)], read.notes)
    return replace(results, notes=tuple(read.notes)), read.agreed


def offered_results(source: Source, options: ReadOptions) -> tuple[Choices, Place]:
    """A LIMS sheet's tests, or else a sheet's columns of numbers; and a place that shows its first rows."""

    def read_sheet(file: Source, context: ReadContext) -> tuple[Choices, Place]:
        table = without_lab_checks(open_table(file, replace(context, is_lab=True)))
        columns = _other_columns(table, likely_time_columns(table))
        tests = _test_columns(table, columns)
        choices = _row_choices(table, tests[0]) if tests else _column_choices(_number_columns(columns))
        return choices, replace(table.excerpt(table.columns[0]), line=None, column=None)

    given = options.only(_GIVEN_OPTIONS)
    return read_each(source, given, options.only(_HINT_OPTIONS), read_sheet, serve_others=True).results[0]


def results_named(source: Source, name: str, target: str, options: ReadOptions, saved: ReadOptions) -> str:
    """What a sheet calls a sensor's results: its `name`, its `target`, or nothing if it has none for it.

    Where sensors share sheets, a lone column of numbers is not taken for the target's, as it otherwise is.
    """

    def read_sheet(file: Source, context: ReadContext) -> str:
        table = without_lab_checks(open_table(file, replace(context, is_lab=True), target))
        columns = _other_columns(table, likely_time_columns(table))
        words = [column.name for column in columns]
        words += [cell for column in without(columns, _number_columns(columns)) for cell in column.distinct]
        for heading in name, target:
            if any(word and is_target(word, heading) for word in words):
                return heading
        filters = [table.find(parse_condition(text).column) for text in table.options.lab_where]
        if any(filters) and named(columns, VALUE_NAMES):
            return target
        has_other_tests = _test_columns(table, columns) and not any(filters)
        return target if table.named_by("lab_column") and not has_other_tests else ""

    hints = _with_saved(options, saved).only(_HINT_OPTIONS)
    return read_each(source, options.only(_GIVEN_OPTIONS), hints, read_sheet, serve_others=True).results[0]


def _with_saved(options: ReadOptions, saved: ReadOptions) -> ReadOptions:
    return options.over(saved.of_file(LAB).over(saved))


def _with_repeats_averaged(results: LabResults, places: Sequence[Place], notes: list[str]) -> LabResults:
    """One result for each sample, in order of time. It is known once the last of its repeats has arrived."""
    rows = pd.DataFrame(vars(results), columns=["sampled", "spans", "values", "available"])
    # Sheets that overlap give the same result twice, which must not count twice.
    samples = rows.drop_duplicates(["sampled", "spans", "values"]).groupby(["sampled", "spans"])
    values = samples["values"]
    means = values.mean()
    repeated = (values.size() > 1).sum()
    if repeated:
        notes.append(f"Lab: averaged the repeats of {counted(repeated, 'sample')}.")
    disagreeing = means.index[values.max() - values.min() > _DISAGREEMENT * means.abs()]
    if len(disagreeing):
        examples = [
            f"{places[repeats.index[-1]]} ({listed([f'{value:g}' for value in repeats], 4)})"
            for repeats in map(values.get_group, disagreeing[:3])
        ]
        notes.append(
            f"Lab: the repeats of {counted(len(disagreeing), 'sample')} disagree by over "
            f"{_DISAGREEMENT:.0%}, as in {listed(examples)}. Check them; `lab_where=` can leave rows out."
        )
    sampled, spans = map(means.index.get_level_values, (0, 1))
    return LabResults.of(
        sampled, means, samples["available"].max().to_numpy(), results.unit, spans.to_numpy()
    )


def _read_sheet(table: Table, target: str, target_unit: str, utc: bool) -> _Sheet:
    times, time_columns = find_times(table)
    columns = _other_columns(table, time_columns)
    wanted, filtered_columns = _rows_where(table)
    column, wanted = _find_results(table, columns, target, wanted)
    values, unit = _result_values(table, column, wanted)
    for units in named(columns, UNIT_NAMES):
        unit = unit_of_rows(table, units, np.flatnonzero(wanted), target) or unit
    owners = {flags: [column] for flags in named(columns, QUALITY_NAMES) if is_quality(flags)}
    values[wanted & bad_readings(table, owners).get(column, False)] = BAD
    values, unit = _as_percent_solids(table, column, values, unit, f"{target} {target_unit}")
    results, rows = timed_results(table, times, column, values, _usable_rows(table, column, values), utc)
    used = table.keep(np.isin(range(len(table)), rows))
    _check_one_stream(used, used.same_columns(without(columns, [column, *filtered_columns])), results.sampled)
    return replace(results, unit=unit), [*map(table.at, rows)]


def _other_columns(table: Table, time_columns: Iterable[Column]) -> list[Column]:
    """The columns that say nothing about when a sample was taken."""
    about_sampling = table.matching(f"{ARRIVAL_NAME}|{START_NAME}|{END_NAME}|{SHIFT_NAME}")
    return without(table.columns, [*time_columns, *about_sampling])


def _rows_where(table: Table) -> tuple[Bools, ColumnList]:
    """The rows that `lab_where=` keeps, and the columns in which it names the cells to keep."""
    kept = np.ones(len(table), bool)
    alternatives: dict[Column, Bools] = {}
    for name, keeps, pattern in map(parse_condition, table.options.lab_where):
        column = table.find(name)
        if not column:
            table.refuse_if_given("lab_where", name)
            continue
        fitting = column.map(partial(fits_wildcard, pattern=pattern), blank=not pattern)
        if keeps:
            alternatives[column] = alternatives.get(column, False) | fitting
        else:
            kept &= ~fitting
    for column, rows in alternatives.items():
        if not rows.any():
            raise _ask_which_rows(table, column, "has none of the rows that `lab_where=` asks for, only")
        kept &= rows
    if not kept.all():
        table.note(f"{table.place}: `lab_where=` keeps {kept.sum():,} of {counted(len(table), 'row')}.")
    return kept, list(alternatives)


def _find_results(table: Table, columns: ColumnList, target: str, wanted: Bools) -> tuple[Column, Bools]:
    """The column of results, and those of the `wanted` rows that are about the target."""
    told = table.named_by("lab_column")
    exactly = [column for column in columns if match_tag(target, [unescape_formula(column.name)])]
    candidates = exactly or [column for column in columns if column.name and is_target(column.name, target)]
    test_rows = None if candidates else _rows_of_test(table, columns, target, wanted)
    if told:
        candidates = told
    elif len(candidates) > 1:
        raise _ask_which_column(
            table, candidates, f"the sheet has {len(candidates)} columns named {target!r}."
        )
    elif not candidates:
        numbers = _number_columns(columns)
        densities = [
            column for column in numbers if _is_pulp_density(column.name) and "solids" in fold_word(target)
        ]
        candidates = named(numbers, VALUE_NAMES) or densities or numbers
        if len(candidates) != 1:
            finding = f"the sheet has no column {target!r}, and {len(candidates) or 'no'} columns of numbers."
            offer = nearest_names(target, (column.heading for column in columns))
            raise _ask_which_column(table, candidates, f"{finding} {offer}")
        if test_rows is None:
            table.note(f"{table.place}: took {candidates[0].heading!r} as the results for {target!r}.")
    return candidates[0], wanted if test_rows is None else test_rows


def _rows_of_test(table: Table, columns: ColumnList, target: str, wanted: Bools) -> Bools | None:
    """The `wanted` rows in which a cell names the target. None if none does, and they are all of one test."""
    for column in columns:
        rows = wanted & column.map(partial(is_target, target=target), False)
        if rows.any():
            return rows
    filtered = [table.find(parse_condition(text).column) for text in table.options.lab_where]
    for column in _test_columns(table, columns):
        if _count_names(column.keep(wanted)) > 1 and column not in filtered:
            raise _ask_which_rows(table, column, f"has no results for {target!r}, only for")
    return None


def _count_names(column: Column) -> int:
    return len(set(map(fold_word, column.distinct)))


def _test_columns(table: Table, columns: ColumnList) -> list[Column]:
    """The columns that say what each row's result is a measure of."""
    candidates = named(columns, TAG_NAMES - {"name", "point", "pointname"}) + table.matching(_TEST_NAME)
    return [column for column in candidates if not holds_numbers(_bare_numbers(column))]


def _number_columns(columns: ColumnList) -> list[Column]:
    """The columns that may hold results."""
    return [
        column
        for column in without(columns, named(columns, COUNTER_NAMES | QUALITY_NAMES))
        if column.name not in ("#", "№") and column.has_digits.any() and holds_numbers(_bare_numbers(column))
    ]


def _bare_numbers(column: Column) -> Column:
    """`31.5 (rpt)` as 31.5, and `<0.5` as 0.5."""
    if not column.is_text:
        return column
    cells = pc.replace_substring_regex(column.cells, _REPEAT_MARK, r"\1")
    return replace(column, cells=pc.replace_substring_regex(cells, "^[<>≤≥]=? *", ""))


def _ask_which_column(table: Table, columns: ColumnList, finding: str) -> Question:
    return Question(
        finding,
        "Name the column of results with `lab_column=`.",
        place=table.excerpt((columns or table.columns)[0]),
        choices=_column_choices(columns),
    )


def _column_choices(columns: ColumnList) -> Choices:
    return {column.heading: {"lab_column": column.heading} for column in columns}


def _ask_which_rows(table: Table, column: Column, finding: str) -> Question:
    choices = _row_choices(table, column)
    return Question(
        f"{column.heading!r} {finding} {listed([*map(repr, choices)], 30)}.",
        f'Choose the sensor\'s rows, like `lab_where="{column.heading}={next(iter(choices), "")}"`.',
        place=table.excerpt(column),
        choices=choices,
    )


def _row_choices(table: Table, column: Column) -> Choices:
    """A column's different cells, each with the options that keep its rows."""
    cells = list({fold_tag(cell): cell for cell in column.distinct}.values())
    others = [text for text in table.options.lab_where if table.find(parse_condition(text).column) != column]
    return {cell: {"lab_where": [*others, f"{column.heading}={cell}"]} for cell in cells[:_MOST_CHOICES]}


def _result_values(table: Table, column: Column, wanted: Bools) -> tuple[Floats, str]:
    """[rows], the results, with NaN outside the `wanted` rows and `BAD` for a word; and their unit.

    A result under the detection limit counts as half the limit, and one over the upper limit as that limit.
    Leaving them out would teach the sensor that the plant never runs there.
    """
    parsed = read_numbers(table, _bare_numbers(column), one_tag=bool(wanted.all()))
    tag = parsed.tag(column.heading, np.flatnonzero(wanted), numbers_only=True)
    values = np.full(len(table), np.nan)
    values[wanted] = tag.values
    under = column.matches("^[<≤]") & np.isfinite(values)
    over = column.matches("^[>≥]") & np.isfinite(values)
    values[under] /= 2
    if under.any():
        not_detected = wanted & column.matches(_NOT_DETECTED)
        values[not_detected] = values[under].min()
        under |= not_detected
    for rows, rule in (under, "half the limit"), (over, "the limit"):
        if rows.any():
            row = rows.argmax()
            results = counted(rows.sum(), "result")
            table.note(f"{table.at(row)}: took {results} such as {column.cell(row)!r} as {rule}.")
    return values, tag.unit or ""


def _is_pulp_density(heading: str) -> bool:
    units = r"\b(s ?g|specific gravity|rd|t m3|kg l|g (cm3|ml|cc)|kg m3)\b"
    return bool(re.search(units, " ".join(split_words(heading))))


def _as_percent_solids(
    table: Table, column: Column, values: Floats, unit: str, target: str
) -> tuple[Floats, str]:
    """The results and their unit, with pulp SG or kg/m3 turned into percent solids.

    `target` is the target's name, with its unit if the plant data gives one.
    """
    solids_sg = table.options.lab_solids_sg
    liquid_sg = table.options.lab_liquid_sg or 1.0
    numbers = values[np.isfinite(values)]
    if not len(numbers):
        return values, unit
    scale = 1000 if np.median(numbers) > 900 else 1
    heading = f"{column.name} {unit}"
    named_as_density = _is_pulp_density(heading)
    sized_as_density = not _PERCENT.search(heading) and 1 < np.median(numbers) / scale < (solids_sg or 2.5)
    if solids_sg is None:
        wants_percent = _PERCENT.search(target) and not _is_pulp_density(target)
        if wants_percent and (named_as_density or (sized_as_density and "solids" in fold_word(target))):
            raise Question(
                f"{column.heading!r} is a pulp density, but the target is in percent solids.",
                "Give the dry ore's SG, like `lab_solids_sg=2.7`.",
                place=table.excerpt(column),
            )
    elif named_as_density or sized_as_density:
        table.note(
            f"{table.place}: turned {column.heading!r} from pulp density into percent solids, "
            f"with solids of SG {solids_sg:g} in a liquor of {liquid_sg:g}."
        )
        solids = percent_solids(values / scale, solids_sg, liquid_sg)
        return np.where(np.isnan(solids) & ~np.isnan(values), BAD, solids), "%"
    return values, unit


def _usable_rows(table: Table, column: Column, values: Floats) -> Bools:
    """The rows with a result. Those such as `lost` are left out, since no number stands for them."""
    usable = np.isfinite(values)
    unusable = np.isinf(values)
    row = unusable.argmax()
    if not usable.any():
        example = f", only cells such as {column.cell(row)!r}" if unusable.any() else ""
        raise UserError(
            f"the sheet has no results under {column.heading!r}{example}.",
            "Write plain numbers.",
            place=table.place,
        )
    if unusable.any():
        table.note(
            f"{table.at(row)}: left out {counted(unusable.sum(), 'lab result')} without a usable number, "
            f"such as {column.cell(row)!r}."
        )
    return usable


def _check_one_stream(table: Table, columns: ColumnList, times: Ints) -> None:
    """Ask which rows to use if a column shows that the results are from several sample points."""
    for column in columns:
        names = _count_names(column)
        names_samples = re.fullmatch(_SAMPLE_NAME, column.key)
        about_repeats = re.search(f"{REMARK_NAME}|rep|dup", column.key) and not names_samples
        holds_names = not about_repeats and not holds_numbers(_bare_numbers(column))
        numbers_samples = column.has_digits.any() and 2 * names > len(table)
        splits_rows = holds_names and ((names_samples and not numbers_samples) or tells_apart(column, times))
        if names > 1 and (re.fullmatch(_STREAM_NAME, column.key) or splits_rows):
            raise _ask_which_rows(table, column, "shows results for")
