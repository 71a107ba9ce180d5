"""Turn a wide, long or time-per-tag table into series of readings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from softgauge.core.errors import Question, UserError
from softgauge.core.signals import BAD, Bools, Floats, Ints, fold_tag
from softgauge.core.times import NO_TIME
from softgauge.historian.tables import assays, long, quality, vendors, words
from softgauge.historian.tables.numerals import Series, Tag, holds_numbers, holds_readings, read_numbers
from softgauge.historian.tables.table import Indices, Table, filled, matches
from softgauge.historian.times.columns import TimeColumn, Times, find_times, named_column, timed_rows
from softgauge.historian.times.sampling import span_end
from softgauge.historian.times.zones import restore_seconds, to_utc


@dataclass(frozen=True)
class Contents:
    """What one table holds."""

    place: str
    series: list[Series]
    utc: bool = False
    timed: bool = True
    on_change: bool = False
    offsets_s: frozenset[int] = frozenset()
    numbered: bool = False
    """The series' times are row numbers, which are yet to be given a period."""
    labels: frozenset[str] = frozenset()
    """Columns with one word throughout, such as a site's name. Other files may give them more words."""
    buffer: Floats | None = None
    """The table's, if it has one series. A tag's column in it is never left of its place among the tags."""

    def __post_init__(self) -> None:
        if {tag.name for series in self.series if len(series.times) for tag in series.tags} <= self.labels:
            raise UserError(
                f"{self.place} has no column of readings. Check that the export includes the values."
            )


def read_contents(table: Table) -> Contents:
    states = (*table.reading.given.states, *table.reading.hints.states, *table.attrs.get("states", ()))
    table = assays.without_checks(vendors.plain(replace(table, attrs=table.attrs | {"states": states})))
    times, about_time = find_times(table)
    rest = [i for i, name in enumerate(table.names) if (name or i in table.used) and i not in about_time]
    if not any(table.names):
        table.note(f"{table.place} has no header, so its columns are named by number.")
    if not times:
        named = _distinct_names(table, [_wide(_without_footer(table, rest), rest)])
        return Contents(table.place, named, timed=False, numbered=True, labels=_labels(table, named))
    groups = _groups(table, times, rest)
    paired = len(groups) > 1
    on_change = paired or bool(table.attrs.get("on_change"))
    placed: list[tuple[Series, bool]] = []
    for time, columns in groups:
        timed = timed_rows(table, time, columns)
        if not timed.any():
            continue
        part = table.keep(timed)
        keys = [] if paired else long.tag_columns(part, columns, time.wall[timed])
        on_change |= bool(keys)
        found = long.read_long(part, keys, columns) if keys else [_wide(part, columns, paired)]
        rows = np.flatnonzero(timed)
        placed += [_on_clock(table, time, rows[series.times], series.tags) for series in found if series.tags]
    if len({utc for _, utc in placed}) > 1:
        raise Question(
            "only some time columns have a zone. Give the others' with `timezone=`.",
            place=table.spot(times[0].index),
        )
    named = _distinct_names(table, [series for series, _ in placed])
    return Contents(
        table.place,
        named,
        utc=any(utc for _, utc in placed),
        timed=groups[0][0].dated and bool(table.attrs.get("timed", True)),
        on_change=on_change,
        offsets_s=frozenset(table.reading.offsets_s),
        labels=frozenset() if on_change else _labels(table, named),
        buffer=None if on_change else table.buffer,
    )


def _labels(table: Table, series: Sequence[Series]) -> frozenset[str]:
    tags = (tag for part in series for tag in part.tags)
    return frozenset(tag.name for tag in tags if len(tag.states) == 1 and not table.has_states(tag.name))


def _groups(table: Table, times: Times, rest: Indices) -> Sequence[tuple[TimeColumn, Indices]]:
    """Each time column that is in use, with the columns that it times."""
    named = named_column(table)
    chosen = [each for each in times if named in each.columns]
    if chosen or len(times) == 1:
        return [(span_end(table, times, (chosen or times)[0]), rest)]
    readings = [index for index in rest if holds_readings(table, index)]
    each_own = (table.options.time_column or "").casefold() == "each"
    verdicts = {time: each_own or _times_rows(table, time) for time in times}
    own = [time for time in times if verdicts[time] is not False]
    unsure = [time for time in times if verdicts[time] is None]
    starts = [min(time.columns) for time in own]
    # A time may also come after the readings that it times.
    trailing = bool(own and readings and readings[0] < starts[0] and readings[-1] < starts[-1])
    owners = np.maximum(np.searchsorted(starts, rest) - (not trailing), 0)
    groups = [(time, list(compress(rest, owners == number))) for number, time in enumerate(own)]
    groups = [(time, columns) for time, columns in groups if set(columns) & set(readings)]
    texts = [index for index in rest if not holds_numbers(table[index])]
    if len(groups) > 1 and not table.among(texts, words.TAG) and not table.named_by("tag_column"):
        in_pairs = len(groups) == len(readings) and len(unsure) == len(own)
        doubtful = next((time for time, _ in groups[1:] if time in unsure), None)
        if doubtful and not in_pairs:
            first, name = table.name(own[0].index), table.name(doubtful.index)
            raise Question(
                f"{name!r} holds times, which may or may not be those of the next tags. "
                f'Pass `time_column="{first}"` if that times every tag, or else `time_column=each`.',
                place=table.spot(doubtful.index),
                choices={
                    f"{first} times every tag": {"time_column": first},
                    "Each has its own": {"time_column": "each"},
                },
            )
        return groups
    own = own or [max(times, key=lambda each: len(np.unique(each.wall)))]
    time = next((each for each in own if words.names_time(table.names[each.index])), own[0])
    if (end := span_end(table, times, time)) is time:
        table.note(f"{table.place}: took the times from {table.name(time.index)!r}; see `time_column=`.")
    return [(end, rest)]


def _times_rows(table: Table, time: TimeColumn) -> bool | None:
    """Whether a column gives its rows their times, as `Time of max` does not. None if unclear."""
    index = time.columns[-1]
    name, parts = table.names[index], words.tokens(table.names[index])
    if not name or words.names_time(name):
        return True
    stem = "".join(part for part in parts if part not in words.TIME)
    if any(key in (stem, f"{stem}value", f"{stem}valuey") for key in table.keys[index + 1 : index + 2]):
        return True
    if words.times_a_reading(name):
        return False
    if parts[-1:] in (["time"], ["timestamp"]) and stem != table.keys[max(0, index - 1)]:
        return True
    return None if 2 * len(np.unique(time.wall)) > (time.wall != NO_TIME).sum() else False


def _wide(table: Table, columns: Indices, paired: bool = False) -> Series:
    """A tag for each column of numbers or states."""
    left_out = table.among(columns, {"marker", "substituted", "annotated"})
    columns = [index for index in columns if index not in left_out]
    flagged = quality.flags_of_wide(table, columns)
    bad = quality.bad_readings(table, flagged)
    tags = []
    for index in columns:
        if index in flagged:
            continue
        name = words.tag_name(table.name(index))
        name = words.without_value_suffix(name) if paired or name.endswith("ValueY") else name
        numbers = (
            read_numbers(table, index) if table.has_states(name) or holds_readings(table, index) else None
        )
        if numbers is None or _counts_rows(table, index, numbers.values):
            left_out.append(index)
            continue
        tag = numbers.of_tag(slice(None), table, name)
        tags.append(replace(tag, values=np.where(bad[index], BAD, tag.values)) if index in bad else tag)
    if left_out:
        table.note(f"{table.place}: left out text or row numbers: {table.listed(left_out)}.")
    return Series(np.arange(len(table)), tags)


def _counts_rows(table: Table, index: int, values: Floats) -> bool:
    unnamed = not table.keys[index] and index == 0 and any(table.names)
    if not (unnamed or table.keys[index] in words.COUNTER) or len(values) < 2:
        return False
    return bool((values == values[0] + np.arange(len(values))).all() and values[0] < BAD)


def _without_footer(table: Table, columns: Indices) -> Table:
    """Leave out totals and closing lines from a table that has no times to tell them by."""
    if not table.typed_by_hand or not columns:
        return table
    first = table[columns[0]]
    footer: Bools = matches(first, words.SUMMARY)
    if 2 * footer.sum() > len(footer):
        footer[:] = False
    alone = ~np.logical_or.reduce([filled(table[index]) for index in columns[1:]] or [footer])
    labelled = matches(first, r"^[^0-9+.(−-]") & (holds_numbers(first) or alone)
    for row in np.flatnonzero(labelled)[::-1]:
        if not footer[row + 1 :].all() or words.is_state(table.cell(row, columns[0])):
            break
        footer[row] = True
    if footer.any():
        table.note(f"{table.at(footer.argmax())}: left out totals or a footer.")
    return table.keep(~footer)


def _on_clock(table: Table, time: TimeColumn, rows: Ints, tags: Sequence[Tag]) -> tuple[Series, bool]:
    """Tags that have these rows, with their times; and whether those are UTC."""
    times = restore_seconds(time.wall[rows], [tag.values for tag in tags], table)
    if time.lengths is not None:
        times = times + time.lengths[rows]  # A mean over a range is not known before the range ends.
        table.note(f"{table.place}: each reading over a range of times stands at the range's end.")
    if not time.dated or not table.attrs.get("timed", True):
        return Series(times, tags), False
    times, utc = to_utc(times, time.offset_s[rows], table, time.index, rows)
    placed = times != NO_TIME
    if not placed.all():
        tags = [replace(tag, values=tag.values[placed]) for tag in tags]
    return Series(times[placed], tags), utc


def _distinct_names(table: Table, found: Sequence[Series]) -> list[Series]:
    written = {fold_tag(tag.name) for series in found for tag in series.tags}
    taken = {"time"}

    def named_apart(tag: Tag) -> Tag:
        name, number = tag.name, 1
        while fold_tag(name) in taken or (number > 1 and fold_tag(name) in written):
            number += 1
            name = f"{tag.name}_{number}"
        taken.add(fold_tag(name))
        if number > 1:
            table.note(f"{table.place}: a repeated name became {name!r}.")
        return replace(tag, name=name)

    return [Series(series.times, [*map(named_apart, series.tags)]) for series in found]
