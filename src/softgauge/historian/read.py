"""Read every source of plant data, and lay its series side by side on the union of their times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from softgauge.core.errors import Place, Question, UserError
from softgauge.core.labs import LabResults
from softgauge.core.signals import BAD, Block, Ints, Samples, find_tag, fold_tag
from softgauge.core.states import is_named_state, state_number
from softgauge.core.text import counted, listed
from softgauge.core.times import DAY, ORIGIN, parse_duration
from softgauge.historian.layouts import Contents, read_contents
from softgauge.historian.options import EXPORTS, ReadOptions
from softgauge.historian.sources.opening import Source, is_file, list_sources, open_table
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.numerals import Tag
from softgauge.historian.tables.table import Reading, Unsettled
from softgauge.historian.times.zones import parse_time

_OPEN = ReadOptions()
_PROVABLE = ("day_first", "decimal")
HABITS = (*_PROVABLE, "encoding")
"""They differ from one system to the next, so among several files they count only where one is in doubt."""
_LONGEST = 150 * 365 * DAY
_Result = TypeVar("_Result")
_Parts = dict[str, list[tuple[Ints, Tag]]]
"""By a tag's folded name: its readings in each series, and their rows in the block."""


def read_samples(
    source: Source | Sequence[Source], options: ReadOptions = _OPEN, fallback: ReadOptions | None = None
) -> Samples:
    """Read files, folders, database URLs or frames as one table.

    `fallback` holds the options saved with a sensor. They count only where they apply and the source
    leaves the question open.
    """
    return read_settled(source, options, fallback)[0]


def read_settled(
    source: Source | Sequence[Source],
    options: ReadOptions = _OPEN,
    fallback: ReadOptions | None = None,
    *,
    beside_lab: bool = False,
) -> tuple[Samples, ReadOptions]:
    """The samples, and the options to save: those given, with what the sources proved or were told.

    With `beside_lab`, the options also serve a lab sheet.
    """
    saved = fallback or _OPEN
    files = read_each(
        source,
        options,
        saved.of_file(EXPORTS).over(saved),
        lambda file, reading: read_contents(open_table(file, reading)),
        alone=not beside_lab,
    )
    tables, notes = files.results, files.notes
    settled = options.without(["per_file"]).over(files.proved).over(files.agreed.only(["timezone"]))
    settled = settled.keeping(EXPORTS, files.agreed)
    _check_one_clock(tables)
    if tables[0].numbered:
        period = options.over(fallback).period or "1min"
        tables = list(_numbered(tables, parse_duration(period)))
        notes.append(f"The data has no times, so its rows are {period} apart from 2000-01-01; see `period=`.")
    samples = _merge(tables, notes)
    for name in options.states:
        find_tag(name, samples.tags)
    return replace(samples, zone=settled.over(fallback).timezone), settled


@dataclass(frozen=True)
class Files(Generic[_Result]):
    """What came of reading several sources."""

    results: list[_Result]
    notes: list[str]
    proved: ReadOptions
    """What some of them proved, and none contradicted."""
    agreed: ReadOptions
    """Likewise, with what they were told."""


def read_each(
    source: Source | Sequence[Source],
    options: ReadOptions,
    fallback: ReadOptions,
    read: Callable[[Source, Reading], _Result],
    *,
    alone: bool,
) -> Files[_Result]:
    """Read each source with its own options. `alone` says that the shared options serve no other files.

    A source that leaves its day order or decimal mark open is read again with what the others proved.
    """
    sources = list_sources(source)
    several = len(sources) > 1
    habits = options.only(() if alone and not several else HABITS)
    shared = options.without([*habits.given(), "per_file"])

    def attempt(file: Source, given: ReadOptions, hints: ReadOptions) -> tuple[_Result, Reading]:
        reading = Reading(options.of_file(file).over(given), habits.over(hints))
        try:
            return read(file, reading), reading
        except Question as question:
            question.file = str(file) if is_file(file) else None
            raise

    done = {}
    for index, file in enumerate(sources):
        try:
            done[index] = attempt(file, shared, fallback.without(_PROVABLE) if several else fallback)
        except Unsettled:
            if not several and habits.decimal is None:
                raise
    proved = _common(ReadOptions(**reading.proved) for _, reading in done.values())
    for index, file in enumerate(sources):
        if index not in done:
            done[index] = attempt(file, habits.only(["decimal"]).over(shared), proved.over(fallback))
    results, readings = zip(*(done[index] for index in range(len(sources))), strict=True)
    notes = dict.fromkeys(note for reading in readings for note in reading.notes)
    agreed = _common(reading.given.over(ReadOptions(**reading.proved)) for reading in readings)
    return Files(list(results), list(notes), proved, agreed)


def _common(options: Iterable[ReadOptions]) -> ReadOptions:
    """The settings that have one value wherever they are given."""
    values = defaultdict(set)
    for settings in options:
        for name, value in settings.given().items():
            values[name].add(value)
    return ReadOptions(**{name: found.pop() for name, found in values.items() if len(found) == 1})


def _check_one_clock(tables: Sequence[Contents]) -> None:
    first = tables[0]
    for other in tables[1:]:
        if (other.timed, other.numbered) != (first.timed, first.numbered):
            lacking = other if first.timed or other.numbered else first
            raise UserError(
                f"{lacking.place} has no dates, so it cannot join the other data. Add a time column."
            )
        if other.utc != first.utc:
            zoned, local = (first, other) if first.utc else (other, first)
            raise Question(
                f"its times have no zone, but those of {zoned.place} have one. "
                "Give their zone with `timezone=`.",
                place=Place(local.place),
            )


def _numbered(tables: Sequence[Contents], period: int) -> Iterator[Contents]:
    """Tables without times follow one another; those with other tags and as many rows lie side by side."""
    ends: dict[str, int] = {}
    for table in tables:
        (series,) = table.series
        tags = [fold_tag(tag.name) for tag in series.tags]
        start = max(ends.get(tag, 0) for tag in tags)
        end = start + len(series.times)
        if start == 0 and ends and end not in ends.values():
            raise UserError(
                f"{table.place} has no times, other tags and another length than the data before it, "
                "so their rows cannot be matched. Add a time column."
            )
        if end * period > _LONGEST:
            raise UserError(
                f"{table.place}: at this `period=` the rows span over 150 years. Give a shorter one."
            )
        ends |= dict.fromkeys(tags, end)
        yield replace(table, series=[replace(series, times=ORIGIN + (start + series.times) * period)])


@dataclass(frozen=True)
class Sources:
    """What was read for a job."""

    samples: Samples
    reading: ReadOptions
    lab: LabResults | None = None

    def time(self, text: str, end: bool = False) -> int:
        zone, offsets_s = self.reading.timezone, self.samples.offsets_s
        return parse_time(text, utc=self.samples.utc, timezone=zone, offsets_s=offsets_s, end=end)


def _merge(tables: Sequence[Contents], notes: list[str]) -> Samples:
    """The tables' series as one block. Of a tag's entries at one time, the last one written counts."""
    place = tables[0].place if len(tables) == 1 else "The data"
    utc = tables[0].utc
    every = [series for table in tables for series in table.series]
    times = np.sort(pd.unique(np.concatenate([series.times for series in every])))
    parts: _Parts = defaultdict(list)
    for series in every:
        rows = times.searchsorted(series.times)
        for tag in series.tags:
            parts[fold_tag(tag.name)].append((rows, tag))
    states = _states(parts, tables, notes)
    limits.check_cells(place, len(times), len(parts), sum(len(part.times) * len(part.tags) for part in every))

    # A lone table's own memory will do. Its tags move to the left, so none is written over unread.
    buffer = tables[0].buffer if len(tables) == 1 else None
    if buffer is None:
        buffer = np.empty((len(times), len(parts)), order="F")
    values = buffer[: len(times), : len(parts)]
    tags = tuple(own[0][1].name for own in parts.values())
    units: dict[str, str] = {}
    bad, repeats, conflicts = [], 0, 0
    for name, own, column in zip(tags, parts.values(), values.T, strict=True):
        if unit := words.one_unit((tag.unit for _, tag in own), f"{place}: {name!r}"):
            units[name] = unit
        entries = np.concatenate([tag.values for _, tag in own])
        given = ~np.isnan(entries)
        entries = entries[given]
        at = np.concatenate([rows for rows, _ in own])[given]
        column[:] = np.nan
        column[at] = entries  # NumPy assigns in order, so the last stays.
        overruled = int((column[at] != entries).sum())
        conflicts += overruled
        repeats += len(entries) - overruled - int((~np.isnan(column)).sum())
        if name not in states and any(tag.states for _, tag in own):
            column[is_named_state(column)] = BAD
        if count := np.count_nonzero(np.isinf(column)):
            bad.append(f"{name} {count:,}")

    if repeats:
        notes.append(f"Merged {counted(repeats, 'identical duplicate reading')}.")
    if conflicts:
        notes.append(
            f"Dropped {counted(conflicts, 'conflicting duplicate reading')}; the last value written counts."
        )
    if conflicts and not utc:
        notes.append("If the times are local and cross a clock change, pass `timezone=`.")
    if bad:
        notes.append(f"Bad readings, now missing: {listed(bad, 100)}.")
    return Samples(
        Block(times, values),
        tags,
        utc,
        units=units,
        notes=tuple(notes),
        timed=tables[0].timed,
        on_change=any(table.on_change for table in tables),
        offsets_s=frozenset().union(*(table.offsets_s for table in tables)),
        states=states,
    )


def _states(parts: _Parts, tables: Sequence[Contents], notes: list[str]) -> dict[str, tuple[str, ...]]:
    """Each text tag's states, over all the files. Labels, which have only one, are taken out of `parts`."""
    labels = {fold_tag(label) for table in tables for label in table.labels}
    states, left_out = {}, []
    for folded, own in list(parts.items()):
        named = {state_number(state): state for _, tag in own for state in tag.states}
        numbers = [tag.values[np.isfinite(tag.values)] for _, tag in own if named and not tag.states]
        others = set(np.unique(np.concatenate([[], *numbers])).tolist())
        if not named or not others <= {0, 1}:  # Among another file's numbers, a word is a bad reading.
            continue
        named = {number: ("Off", "On")[int(number)] for number in others} | named
        if len(named) == 1 and folded in labels:
            left_out.append(repr(parts.pop(folded)[0][1].name))
        else:
            states[own[0][1].name] = tuple(sorted(named.values(), key=fold_tag))
    if states:
        kept = [f"{tag} ({listed(names, 6)})" for tag, names in states.items()]
        notes.append(f"Text tags, kept as states: {listed(kept)}.")
    if left_out:
        notes.append(f"Left out text that never changes: {listed(left_out)}; see `states=`.")
    return states
