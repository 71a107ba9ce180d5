"""Read every source of plant data, and lay its series side by side on the union of their times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from softgauge.core.errors import Place, Question, UserError
from softgauge.core.labs import LabResults
from softgauge.core.signals import BAD, Block, Floats, Ints, Samples, find_tag, fold_tag
from softgauge.core.states import is_named_state, state_number
from softgauge.core.text import counted, listed
from softgauge.core.times import DAY, ORIGIN, parse_duration
from softgauge.historian.layouts import Contents, Series, read_contents
from softgauge.historian.options import ReadOptions
from softgauge.historian.sources.opening import Source, list_sources, open_table
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.numerals import Tag
from softgauge.historian.tables.table import Reading, Unsettled
from softgauge.historian.times.zones import parse_time

_OPEN = ReadOptions()
_UNPROVED = {"day_first": None, "decimal": None}
_LONGEST = 150 * 365 * DAY
_Result = TypeVar("_Result")


def read_samples(
    source: Source | Sequence[Source], options: ReadOptions = _OPEN, fallback: ReadOptions | None = None
) -> Samples:
    """Read files, folders, database URLs or frames as one table.

    `fallback` holds the options saved with a sensor. They count only where they apply and the source
    leaves the question open.
    """
    return read_settled(source, options, fallback)[0]


def read_settled(
    source: Source | Sequence[Source], options: ReadOptions = _OPEN, fallback: ReadOptions | None = None
) -> tuple[Samples, ReadOptions]:
    """The samples, and the options completed with the day order and decimal mark that the source proved."""
    tables, notes, proved = read_each(
        source, options, fallback, lambda each, reading: read_contents(open_table(each, reading), reading)
    )
    pa.default_memory_pool().release_unused()
    _check_one_clock(tables)
    series = [each for table in tables for each in table.series]
    if tables[0].numbered:
        period = options.over(fallback).period or "1min"
        series = _numbered(tables, parse_duration(period))
        notes.append(f"The data has no times, so its rows are {period} apart from 2000-01-01; see `period=`.")
    samples = _merge(series, tables, notes)
    del series, tables
    pa.default_memory_pool().release_unused()
    for name in options.states:
        find_tag(name, samples.tags)
    return replace(samples, zone=options.over(fallback).timezone), options.over(proved)


def read_each(
    source: Source | Sequence[Source],
    options: ReadOptions,
    fallback: ReadOptions | None,
    read: Callable[[Source, Reading], _Result],
) -> tuple[list[_Result], list[str], ReadOptions]:
    """Each source's result, the notes, and what the sources agree in proving.

    A source that leaves its day order or decimal mark open is read again with what the others proved.
    """
    sources = list_sources(source)
    hints = (fallback or _OPEN).model_copy(update=_UNPROVED if len(sources) > 1 else {})
    readings = [Reading(options, hints) for _ in sources]
    results: dict[int, _Result] = {}
    for index, each in enumerate(sources):
        try:
            results[index] = read(each, readings[index])
        except Unsettled:
            if len(sources) == 1:
                raise
    answers = {
        name: {each.proved[name] for each in readings if name in each.proved}
        for name in (*_UNPROVED, "tag_column")
    }
    proved = ReadOptions(**{name: found.pop() for name, found in answers.items() if len(found) == 1})
    for index, each in enumerate(sources):
        if index not in results:
            readings[index] = Reading(options, proved.over(fallback))
            results[index] = read(each, readings[index])
    notes = list(dict.fromkeys(note for each in readings for note in each.notes))
    return [results[index] for index in range(len(sources))], notes, proved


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
                f"{zoned.place} has times with a zone, and {local.place} has times without. "
                "Give their zone with `timezone=`.",
                Place(local.place),
            )


def _numbered(tables: Sequence[Contents], period: int) -> list[Series]:
    """Tables without times follow one another; those with other tags and as many rows lie side by side."""
    ends: dict[str, int] = {}
    result = []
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
        result.append(replace(series, times=ORIGIN + (start + series.times) * period))
    return result


@dataclass(frozen=True)
class Sources:
    """What was read for a job."""

    samples: Samples
    reading: ReadOptions
    lab: LabResults | None = None

    def time(self, text: str, end: bool = False) -> int:
        zone, offsets_s = self.reading.timezone, self.samples.offsets_s
        return parse_time(text, utc=self.samples.utc, timezone=zone, offsets_s=offsets_s, end=end)


def _merge(series: Sequence[Series], tables: Sequence[Contents], notes: list[str]) -> Samples:
    """The tables' series as one block. Of a tag's entries at one time, the last one written counts."""
    place, utc = tables[0].place if len(tables) == 1 else "The data", tables[0].utc
    parts: dict[str, list[tuple[int, Tag]]] = {}
    for number, each in enumerate(series):
        for tag in each.tags:
            parts.setdefault(fold_tag(tag.name), []).append((number, tag))
    states = _states(parts, tables, notes)
    times = _union([each.times for each in series])
    filled_cells = sum(len(each.times) * len(each.tags) for each in series)
    limits.check_cells(place, len(times), len(parts), filled_cells)

    values = _buffer(tables, len(times), len(parts))
    rows = [None if np.array_equal(each.times, times) else times.searchsorted(each.times) for each in series]
    tags = tuple(own[0][1].name for own in parts.values())
    units: dict[str, str] = {}
    bad, repeats, conflicts = [], 0, 0
    for name, own, column in zip(tags, parts.values(), values.T, strict=True):
        if unit := words.one_unit((tag.unit for _, tag in own), f"{place}: {name!r}"):
            units[name] = unit
        (number, first), *later = own
        if rows[number] is None:  # It has every row.
            column[:] = first.values
        else:
            shared = np.may_share_memory(first.values, column)
            later.insert(0, (number, replace(first, values=first.values.copy()) if shared else first))
            column[:] = np.nan
        for number, tag in later:
            at = rows[number]
            same, different = _enter(column, np.arange(len(times)) if at is None else at, tag.values)
            repeats, conflicts = repeats + same, conflicts + different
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
    samples = Samples(Block(times, values), tags, utc, units=units, notes=tuple(notes), timed=tables[0].timed)
    offsets_s = frozenset().union(*(table.offsets_s for table in tables))
    return replace(
        samples, on_change=any(table.on_change for table in tables), offsets_s=offsets_s, states=states
    )


def _buffer(tables: Sequence[Contents], rows: int, tags: int) -> Floats:
    """A lone table's own memory, if it suits. Its tags move to the left, so none is written over unread."""
    buffer = tables[0].buffer if len(tables) == 1 else None
    if buffer is not None and rows <= len(buffer) and tags <= buffer.shape[1] <= 1.5 * tags + 2:
        return buffer[:rows, :tags]
    return np.empty((rows, tags), order="F")


def _states(
    parts: dict[str, list[tuple[int, Tag]]], tables: Sequence[Contents], notes: list[str]
) -> dict[str, tuple[str, ...]]:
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


def _union(times: Sequence[Ints]) -> Ints:
    if len(times) == 1 and (np.diff(times[0]) > 0).all():
        return times[0]
    ordered = np.sort(np.concatenate(times))
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]


def _enter(column: Floats, rows: Ints, entries: Floats) -> tuple[int, int]:
    """Write the entries to their rows, and count the earlier ones that they repeat and contradict."""
    if (np.diff(rows) > 0).all() and np.isnan(column[rows]).all():
        column[rows] = entries
        return 0, 0
    given = ~np.isnan(entries)
    rows, entries = rows[given], entries[given]
    if not (np.diff(rows) > 0).all():
        order = np.argsort(rows, kind="stable")
        rows, entries = rows[order], entries[order]
    last = np.diff(rows, append=-1) != 0
    before = column[rows[last]]
    column[rows[last]] = entries[last]
    known = ~np.isnan(before)
    equal = np.r_[before[known] == entries[last][known], entries[~last] == column[rows[~last]]]
    return int(equal.sum()), int((~equal).sum())
