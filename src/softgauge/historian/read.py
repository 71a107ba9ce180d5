"""Read every source of plant data, and lay its tags side by side on the union of their times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from softgauge.core.arrays import Ints
from softgauge.core.codes import is_named_state, state_number
from softgauge.core.errors import Place, Question, UserError
from softgauge.core.samples import BAD, Block, LabResults, Samples, find_tag, fold_tag
from softgauge.core.text import counted, listed
from softgauge.core.times import DAY, ORIGIN, parse_duration
from softgauge.historian.layouts import Contents, read_contents
from softgauge.historian.limits import check_cells
from softgauge.historian.numerals import Tag
from softgauge.historian.opening import Source, is_file, list_sources, names_server, open_table
from softgauge.historian.options import EXPORTS, LOCALE_OPTIONS, Fetch, ReadOptions
from softgauge.historian.table import ReadContext, Unsettled
from softgauge.historian.words import single_unit
from softgauge.historian.zones import parse_time

NO_OPTIONS = ReadOptions()
NO_FETCH = Fetch()
_Result = TypeVar("_Result")
_Parts = dict[str, list[tuple[Ints, Tag]]]
"""By a tag's folded name: its readings in each group that has it, and their rows in the block."""


@dataclass(frozen=True)
class Sources:
    """What was read for a job: the plant data, the options to save with a sensor, and any lab results."""

    samples: Samples
    reading: ReadOptions
    lab: LabResults | None = None

    def time(self, text: str, end: bool = False) -> int:
        """A time that the user typed, on the samples' clock. An `end` is just after that time or day."""
        return parse_time(
            text,
            utc=self.samples.utc,
            timezone=self.reading.timezone,
            offsets_s=self.samples.offsets_s,
            end=end,
        )


def read_samples(
    source: Source | Sequence[Source], options: ReadOptions = NO_OPTIONS, fallback: ReadOptions | None = None
) -> Samples:
    """Read files, folders, database URLs or frames as one table.

    `fallback` holds the options saved with a sensor. They count only where they apply and the source
    leaves the question open.
    """
    return read_settled(source, options, fallback)[0]


def read_settled(
    source: Source | Sequence[Source],
    options: ReadOptions = NO_OPTIONS,
    fallback: ReadOptions | None = None,
    *,
    beside_lab: bool = False,
    fetch: Fetch = NO_FETCH,
) -> tuple[Samples, ReadOptions]:
    """The samples, and the options to save: those given, with what the sources proved or were told.

    With `beside_lab`, the options also serve a lab sheet. `fetch` is for a source that is a live.toml.
    """

    def contents(file: Source, context: ReadContext) -> Contents:
        if names_server(file):
            from softgauge.historian.server import read_server  # Files need no networking code.

            return read_server(Path(file), fetch, context)
        return read_contents(open_table(file, context))

    saved = fallback or NO_OPTIONS
    read = read_each(
        source,
        options,
        saved.of_file(EXPORTS).over(saved),
        contents,
        serve_others=beside_lab,
    )
    settled = options.without(["per_file"]).over(read.proved).over(read.agreed.only(["timezone"]))
    settled = settled.keeping(EXPORTS, read.agreed)
    tables = read.results
    _check_one_clock(tables)
    if tables[0].numbered:
        period = options.over(fallback).period or "1min"
        tables = list(_with_period(tables, parse_duration(period)))
        read.notes.append(
            f"The data has no times, so its rows are {period} apart from 2000-01-01; see `period=`."
        )
    # Arrow keeps the memory that it has freed, which for a large file is more than the samples take.
    pa.default_memory_pool().release_unused()
    samples = _merge(tables, read.notes)
    del read, tables
    pa.default_memory_pool().release_unused()
    for name in options.states:
        find_tag(name, samples.tags)
    return replace(samples, zone=settled.over(fallback).timezone), settled


@dataclass(frozen=True)
class SourceResults(Generic[_Result]):
    """What came of reading several sources."""

    results: list[_Result]
    """One for each source."""
    notes: list[str]
    proved: ReadOptions
    """What some sources proved, and none contradicted."""
    agreed: ReadOptions
    """The same, with what they were told."""


def read_each(
    source: Source | Sequence[Source],
    options: ReadOptions,
    fallback: ReadOptions,
    read: Callable[[Source, ReadContext], _Result],
    *,
    serve_others: bool,
) -> SourceResults[_Result]:
    """Call `read` on each source, with that source's options.

    Files may come from different systems. So if there are several, or if the options `serve_others` too, the
    locale's options are only hints. A source that leaves its day order or decimal mark open is read again,
    with what the others proved.
    """
    sources = list_sources(source)
    several = len(sources) > 1
    locale = options.only(LOCALE_OPTIONS if several or serve_others else ())
    shared = options.without([*locale.given(), "per_file"])
    results = {}
    contexts = {}

    def attempt(index: int, given: ReadOptions, hints: ReadOptions) -> None:
        file = sources[index]
        context = ReadContext(options.of_file(file).over(given), locale.over(hints))
        try:
            results[index] = read(file, context)
        except Question as question:
            question.file = str(file) if is_file(file) else None
            raise
        contexts[index] = context

    indices = range(len(sources))
    unsettled = []
    for index in indices:
        try:
            # What another of these files proves counts before what was saved.
            attempt(index, shared, fallback.without(["day_first", "decimal"]) if several else fallback)
        except Unsettled:
            if not several and locale.decimal is None:
                raise
            unsettled.append(index)
    proved = _in_common(ReadOptions(**context.proved) for context in contexts.values())
    for index in unsettled:
        attempt(index, locale.only(["decimal"]).over(shared), proved.over(fallback))
    notes = dict.fromkeys(note for index in indices for note in contexts[index].notes)
    agreed = _in_common(context.given.over(ReadOptions(**context.proved)) for context in contexts.values())
    return SourceResults([results[index] for index in indices], list(notes), proved, agreed)


def _in_common(all_options: Iterable[ReadOptions]) -> ReadOptions:
    """The options that have one value wherever they are given."""
    values = defaultdict(set)
    for options in all_options:
        for name, value in options.given().items():
            values[name].add(value)
    return ReadOptions(**{name: given.pop() for name, given in values.items() if len(given) == 1})


def _check_one_clock(tables: Sequence[Contents]) -> None:
    first = tables[0]
    for other in tables:
        if (other.timed, other.numbered) != (first.timed, first.numbered):
            undated = other if first.timed or other.numbered else first
            raise UserError(
                "the table has no dates, so it cannot join the other data.",
                "Add a time column.",
                place=undated.place,
            )
        if other.utc != first.utc:
            zoned, local = (first, other) if first.utc else (other, first)
            raise Question(
                f"its times have no zone, but those of {zoned.place} have one.",
                "Give their zone with `timezone=`.",
                place=Place(local.place),
            )


def _with_period(tables: Sequence[Contents], period: int) -> Iterator[Contents]:
    """Give times to numbered rows. Tables follow one another, but lie side by side if their tags differ."""
    rows_by_tag: dict[str, int] = {}
    for table in tables:
        (group,) = table.groups
        tags = [fold_tag(tag.name) for tag in group.tags]
        start = max(rows_by_tag.get(tag, 0) for tag in tags)
        end = start + len(group.times)
        if start == 0 and rows_by_tag and end not in rows_by_tag.values():
            raise UserError(
                "the table has no times, other tags and another length than the data before it, so their "
                "rows cannot be matched.",
                "Add a time column.",
                place=table.place,
            )
        if end * period > 150 * 365 * DAY:  # From 2000, that is as far as the reader's years go.
            raise UserError(
                "at this `period=` the rows span over 150 years.", "Give a shorter one.", place=table.place
            )
        rows_by_tag |= dict.fromkeys(tags, end)
        yield replace(table, groups=[replace(group, times=ORIGIN + (start + group.times) * period)])


def _merge(tables: Sequence[Contents], notes: list[str]) -> Samples:
    """The tables' tags as one block. Of a tag's entries at one time, the last one written counts."""
    first = tables[0]
    place = first.place if len(tables) == 1 else "The data"
    groups = [group for table in tables for group in table.groups]
    times = np.sort(pd.unique(np.concatenate([group.times for group in groups])))
    parts: _Parts = defaultdict(list)
    for group in groups:
        rows = times.searchsorted(group.times)
        for tag in group.tags:
            parts[fold_tag(tag.name)].append((rows, tag))
    states = _text_tag_states(parts, tables, notes)
    check_cells(place, len(times), len(parts), sum(len(group.times) * len(group.tags) for group in groups))

    # A lone table's buffer is used again, so that a large file is in memory only once. Its tags move to the
    # left, so none is overwritten before it is read.
    if len(tables) == 1 and first.buffer is not None:
        values = first.buffer[: len(times), : len(parts)]
    else:
        values = np.empty((len(times), len(parts)), order="F")
    names, bad_counts = [], []
    units = {}
    repeats = conflicts = 0
    for tag_parts, column in zip(parts.values(), values.T, strict=True):
        all_rows, tags = zip(*tag_parts, strict=True)
        name = tags[0].name
        names.append(name)
        unit = single_unit((tag.unit for tag in tags), name, place)
        if unit:
            units[name] = unit
        entries = np.concatenate([tag.values for tag in tags])
        is_entry = ~np.isnan(entries)
        entries = entries[is_entry]
        rows = np.concatenate(all_rows)[is_entry]
        column[:] = np.nan
        column[rows] = entries  # NumPy assigns in order, so the last stays.
        overwritten = len(entries) - int(np.count_nonzero(~np.isnan(column)))
        differing = (column[rows] != entries).sum() if overwritten else 0
        conflicts += differing
        repeats += overwritten - differing
        if name not in states and any(tag.states for tag in tags):
            column[is_named_state(column)] = BAD
        bad = np.count_nonzero(np.isinf(column))
        if bad:
            bad_counts.append(f"{name} {bad:,}")

    if repeats:
        notes.append(f"Merged {counted(repeats, 'identical duplicate reading')}.")
    if conflicts:
        notes.append(
            f"Dropped {counted(conflicts, 'conflicting duplicate reading')}; the last value written counts."
        )
    if conflicts and not first.utc:
        notes.append("If the times are local and cross a clock change, set `timezone=`.")
    if bad_counts:
        notes.append(f"Bad readings, now missing: {listed(bad_counts, 100)}.")
    return Samples(
        Block(times, values),
        tuple(names),
        first.utc,
        units=units,
        notes=tuple(notes),
        timed=first.timed,
        on_change=any(table.on_change for table in tables),
        offsets_s=frozenset(offset for table in tables for offset in table.offsets_s),
        states=states,
    )


def _text_tag_states(
    parts: _Parts, tables: Sequence[Contents], notes: list[str]
) -> dict[str, tuple[str, ...]]:
    """Each text tag's states, over all the files. Labels, which have only one, are taken out of `parts`."""
    labels = {fold_tag(label) for table in tables for label in table.labels}
    states = {}
    left_out = []
    for folded, tag_parts in list(parts.items()):
        tags = [tag for _, tag in tag_parts]
        by_number = {state_number(state): state for tag in tags for state in tag.states}
        if not by_number:
            continue
        numbers = {
            number
            for tag in tags
            if not tag.states
            for number in np.unique(tag.values[np.isfinite(tag.values)])
        }
        if not numbers <= {0, 1}:  # Among another file's numbers, a word is a bad reading.
            continue
        by_number = {number: "On" if number else "Off" for number in numbers} | by_number
        if len(by_number) == 1 and folded in labels:
            left_out.append(repr(tags[0].name))
            del parts[folded]
        else:
            states[tags[0].name] = tuple(sorted(by_number.values(), key=fold_tag))
    if states:
        kept = [f"{tag} ({listed(names, 6)})" for tag, names in states.items()]
        notes.append(f"Text tags, kept as states: {listed(kept)}.")
    if left_out:
        notes.append(f"Left out text that never changes: {listed(left_out)}; see `states=`.")
    return states
