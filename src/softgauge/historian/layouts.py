"""Turn a table of plant data into tags with their times, whether it is wide, long, or has a time per tag."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress, count

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import Question, UserError
from softgauge.core.samples import BAD, fold_tag
from softgauge.core.text import counted
from softgauge.core.times import MINUTE, NO_TIME, format_duration
from softgauge.historian.dates import newest_first
from softgauge.historian.long import find_keys, read_long
from softgauge.historian.numerals import Tag, TagGroup, holds_numbers, holds_readings, read_numbers
from softgauge.historian.quality import bad_readings, wide_quality_columns
from softgauge.historian.sampling import span_end
from softgauge.historian.table import (
    Column,
    ColumnList,
    Table,
    any_of,
    as_cells,
    make_columns,
    named,
    quoted,
    without,
)
from softgauge.historian.time_columns import (
    TimeColumn,
    TimeColumns,
    chosen_time_column,
    find_times,
    finite_numbers,
    timed_rows,
)
from softgauge.historian.words import (
    COUNTER_NAMES,
    HAS_TOTAL,
    SHIFT_NAME,
    STARTS_WITH_TOTAL,
    TAG_NAMES,
    TIME_NAMES,
    is_event_time_name,
    is_time_name,
    split_words,
    stands_for_number,
    unescape_formula,
    without_value_suffix,
)
from softgauge.historian.zones import to_utc

_SAMPLE_KIND_NAME = "(qa|qc|qaqc|sample|lab)(type|kind|class|category|code|id|name|no|point|description)?"
_LAB_CHECK = "(^|[^a-z])(blank|blk|standard|std|crm|oreas|spike|lcs|calibration|control sample)s?($|[^a-z])"


@dataclass(frozen=True)
class Contents:
    """The tags in one table. `utc`, `timed`, `on_change` and `offsets_s` mean what they do in `Samples`."""

    place: str
    groups: list[TagGroup]
    utc: bool = False
    timed: bool = True
    on_change: bool = False
    offsets_s: Set[int] = frozenset()
    numbered: bool = False
    """Whether the groups' times are row numbers, which are yet to be given a period."""
    labels: Set[str] = frozenset()
    """The tags with one word throughout, such as a site's name. Other files may give them more words."""
    buffer: Floats | None = None
    """The table's buffer, if there is one group. Its nth tag lies in the nth column or to the right."""

    def __post_init__(self) -> None:
        if {tag.name for group in self.groups if len(group.times) for tag in group.tags} <= self.labels:
            raise UserError(
                "the table has no column of readings.",
                "Check that the export includes the values.",
                place=self.place,
            )


def read_contents(table: Table) -> Contents:
    """Work out a table's layout, and read its tags."""
    table = without_lab_checks(_without_vendor_extras(table))
    times, time_columns = find_times(table)
    columns = [
        column for column in without(table.columns, time_columns) if column.name or column.filled_count
    ]
    if not table.has_names:
        table.note(f"{table.place} has no header, so its columns are named by number.")
    if not times:
        part = _without_footer(table, columns)
        groups = _with_distinct_names(table, [_read_wide(part, part.same_columns(columns))])
        return Contents(table.place, groups, timed=False, numbered=True, labels=_labels(table, groups))

    columns_by_time = _columns_by_time(table, times, columns)
    time_per_tag = len(columns_by_time) > 1
    on_change = time_per_tag or table.on_change
    groups = []
    is_utc = set()
    for time, timed_columns in columns_by_time.items():
        timed = timed_rows(table, time, timed_columns)
        if not timed.any():
            continue
        part = table.keep(timed)
        columns = part.same_columns(timed_columns)
        keys = [] if time_per_tag else find_keys(part, columns, time.wall[timed])
        on_change |= bool(keys)
        rows = np.flatnonzero(timed)
        for group in read_long(part, keys, columns) if keys else [_read_wide(part, columns, time_per_tag)]:
            if group.tags:
                on_clock, utc = _on_clock(table, time, rows[group.times], group.tags)
                groups.append(on_clock)
                is_utc.add(utc)
    if len(is_utc) > 1:
        raise Question(
            "only some time columns have a zone.",
            "Give the others' with `timezone=`.",
            place=table.excerpt(times[0].column),
        )
    groups = _with_distinct_names(table, groups)
    return Contents(
        table.place,
        groups,
        utc=any(is_utc),
        timed=next(iter(columns_by_time)).dated and table.timed,
        on_change=on_change,
        offsets_s=table.context.offsets_s,
        labels=set() if on_change else _labels(table, groups),
        buffer=None if on_change else table.buffer,
    )


def _without_vendor_extras(table: Table) -> Table:
    """The table without what PI Web API, InfluxDB and WinCC add to one that is otherwise plain."""
    if table.matching("(items)*valueissystem"):
        table = _with_pi_states_as_values(table)
    influx_columns = named(table.columns, {"result", "table"})  # They number the query and its series.
    if len({column.key for column in influx_columns}) == 2:
        for column in influx_columns:
            table = table.with_column(Column(as_cells([None] * len(table)), index=column.index))
    markers = any_of(column.matches(r"^\$RT_\w+\$$") for column in table.columns[:3])
    if markers.any():
        table.note(f"{table.place}: left out {counted(markers.sum(), 'WinCC $RT_...$ row')}.")
    return table.keep(~markers)


def _with_pi_states_as_values(table: Table) -> Table:
    """PI Web API gives a state as an object, which is flattened to `Value.Name`, `Value.Value` and so on."""
    cells = {re.sub(r"^(Items\.)+", "", column.heading): column.cells for column in table.columns}
    blank = as_cells([None] * len(table))
    parts = [
        cells.pop(name, blank).to_pylist()
        for name in ("Value", "Value.Name", "Value.IsSystem", "Value.Value")
    ]
    cells["Value"] = as_cells(
        [
            "Bad" if str(is_system).lower() in ("true", "1.0") else state or value
            for value, state, is_system, _ in zip(*parts, strict=True)
        ]
    )
    return replace(table, columns=make_columns(cells.values(), cells), buffer=None)


def without_lab_checks(table: Table) -> Table:
    """Leave out the blanks and standards with which a lab checks itself, and totals that pass for a shift."""
    checks = np.zeros(len(table), bool)
    for column in table.matching(_SAMPLE_KIND_NAME):
        is_check = column.matches(_LAB_CHECK)
        if is_check.mean() <= 0.5:  # Otherwise `Standard` is the ordinary kind.
            checks |= is_check
    for column in table.matching(SHIFT_NAME):
        checks |= column.matches(HAS_TOTAL)
    if checks.any():
        table.note(
            f"{table.at(checks.argmax())}: left out {counted(checks.sum(), 'row')} of checks or totals."
        )
    return table.keep(~checks)


def _without_footer(table: Table, columns: ColumnList) -> Table:
    """Leave out totals and closing lines from a table that has no times to tell them by."""
    if not table.may_have_footer or not columns:
        return table
    first, *others = columns
    footer = first.matches(STARTS_WITH_TOTAL)
    if 2 * footer.sum() > len(table):
        footer[:] = False
    has_label = first.matches(r"^[^0-9+.(−-]")
    if not holds_numbers(first):
        has_label &= ~any_of(column.filled for column in others)
    for row in reversed(range(len(table))):
        if not footer[row] and (not has_label[row] or stands_for_number(first.cell(row))):
            break
        footer[row] = True
    if footer.any():
        table.note(f"{table.at(footer.argmax())}: left out totals or a footer.")
    return table.keep(~footer)


def _labels(table: Table, groups: Sequence[TagGroup]) -> set[str]:
    tags = (tag for group in groups for tag in group.tags)
    return {tag.name for tag in tags if len(tag.states) == 1 and not table.has_states(tag.name)}


def _columns_by_time(table: Table, times: TimeColumns, columns: ColumnList) -> dict[TimeColumn, ColumnList]:
    """Each time that is in use, with the columns that it times."""
    chosen_column = chosen_time_column(table)
    chosen = [time for time in times if chosen_column in time.columns]
    if chosen or len(times) == 1:
        return {span_end(table, times, (chosen or times)[0]): columns}
    each_has_its_own = (table.options.time_column or "").casefold() == "each"
    verdicts = {time: each_has_its_own or _times_its_rows(table, time) for time in times}
    row_times = [time for time in times if verdicts[time] is not False]
    readings = [column for column in columns if holds_readings(table, column)]
    by_time = _nearest_columns(row_times, columns, readings)
    is_long = table.named_by("tag_column") or not all(map(holds_numbers, named(columns, TAG_NAMES)))
    if len(by_time) > 1 and not is_long:
        unclear = [time for time in list(by_time)[1:] if verdicts[time] is None]
        in_pairs = len(by_time) == len(readings) and not any(verdicts.values())
        if unclear and not in_pairs:
            first = row_times[0].column.heading
            raise Question(
                f"{unclear[0].column.heading!r} holds times, which may or may not be those of the next tags.",
                f'If {first!r} times every tag, use `time_column="{first}"`.',
                "Otherwise use `time_column=each`.",
                place=table.excerpt(unclear[0].column),
                choices={
                    f"{first} times every tag": {"time_column": first},
                    "Each has its own": {"time_column": "each"},
                },
            )
        return by_time
    row_times = row_times or [max(times, key=lambda time: len(np.unique(time.wall)))]
    time = max(row_times, key=lambda time: is_time_name(time.column.name))
    end = span_end(table, times, time)
    if end is time:
        table.note(f"{table.place}: took the times from {time.column.heading!r}; see `time_column=`.")
    return {end: columns}


def _nearest_columns(
    times: TimeColumns, columns: ColumnList, readings: ColumnList
) -> dict[TimeColumn, ColumnList]:
    """Each time with the columns up to the next time, if those include `readings`."""
    if not times or not readings:
        return {}
    starts = [min(column.index for column in time.columns) for time in times]
    owners = np.searchsorted(starts, [column.index for column in columns])
    times_come_last = readings[0].index < starts[0] and readings[-1].index < starts[-1]
    if not times_come_last:
        owners = np.maximum(owners - 1, 0)
    owned = {time: list(compress(columns, owners == number)) for number, time in enumerate(times)}
    return {time: owned[time] for time in times if set(owned[time]) & set(readings)}


def _times_its_rows(table: Table, time: TimeColumn) -> bool | None:
    """Whether a column gives its rows their times, as `Time of max` does not. None if that is unclear."""
    column = time.columns[-1]
    if not column.name or is_time_name(column.name):
        return True
    words = split_words(column.name)
    stem = "".join(word for word in words if word not in TIME_NAMES)
    next_column = table.columns[column.index + 1 : column.index + 2]
    if named(next_column, {stem, f"{stem}value", f"{stem}valuey"}):  # `Flow Time, Flow ValueY`
        return True
    if is_event_time_name(column.name):
        return False
    if words[-1:] in (["time"], ["timestamp"]) and stem != table.columns[max(0, column.index - 1)].key:
        return True
    mostly_distinct = 2 * len(np.unique(time.wall)) > time.known.sum()
    return None if mostly_distinct else False


def _read_wide(table: Table, columns: ColumnList, time_per_tag: bool = False) -> TagGroup:
    """A tag for each column of numbers or states."""
    left_out = named(columns, {"marker", "substituted", "annotated"})
    columns = without(columns, left_out)
    owners = wide_quality_columns(table, columns)
    bad = bad_readings(table, owners)
    tags = []
    for column in without(columns, owners):
        name = unescape_formula(column.heading)
        if time_per_tag or name.endswith("ValueY"):
            name = without_value_suffix(name)
        if not (table.has_states(name) or holds_readings(table, column)) or _counts_rows(table, column):
            left_out.append(column)
            continue
        tag = read_numbers(table, column).tag(name)
        tags.append(replace(tag, values=np.where(bad[column], BAD, tag.values)) if column in bad else tag)
    if left_out:
        table.note(f"{table.place}: left out text or row numbers: {quoted(left_out)}.")
    return TagGroup(np.arange(len(table)), tags)


def _counts_rows(table: Table, column: Column) -> bool:
    is_pandas_index = column.index == 0 and not column.key and table.has_names
    if not (is_pandas_index or column.key in COUNTER_NAMES) or len(table) < 2:
        return False
    return bool((np.diff(finite_numbers(table, column)) == 1).all())


def _on_clock(table: Table, time: TimeColumn, rows: Ints, tags: Sequence[Tag]) -> tuple[TagGroup, bool]:
    """Tags that have these rows of the table, with their times; and whether those are UTC."""
    times = _with_lost_seconds(table, time.wall[rows], [tag.values for tag in tags])
    if time.lengths is not None:
        times = times + time.lengths[rows]  # A mean over a range is not known before the range ends.
        table.note(f"{table.place}: each reading over a range of times stands at the range's end.")
    if not time.dated or not table.timed:
        return TagGroup(times, tags), False
    times, utc = to_utc(table, time.column, rows, times, time.offset_s[rows])
    placed = times != NO_TIME
    if not placed.all():
        tags = [replace(tag, values=tag.values[placed]) for tag in tags]
    return TagGroup(times[placed], tags), utc


def _with_lost_seconds(table: Table, times: Ints, readings: Sequence[Floats]) -> Ints:
    """Spread the rows that share a minute evenly over it, if all inner minutes have equal counts."""
    if newest_first(times):
        return _with_lost_seconds(table, times[::-1], [values[::-1] for values in readings])[::-1]
    repeats = np.diff(times) == 0
    if not repeats.any() or (times % MINUTE).any():
        return times
    # These are [minutes]. An inner minute has a neighbour on each side.
    first_rows = np.flatnonzero(np.r_[True, ~repeats])
    counts = np.diff(first_rows, append=len(times))
    adjacent = np.diff(times[first_rows]) == MINUTE
    has_previous = np.r_[False, adjacent]
    has_next = np.r_[adjacent, False]
    per_minute = counts.max()
    if set(counts[has_previous & has_next]) != {per_minute}:
        return times
    if all(np.array_equal(values[1:][repeats], values[:-1][repeats], equal_nan=True) for values in readings):
        return times  # Each row was only written twice.
    # A stretch that starts part-way through a minute fills that minute's end.
    first_slots = np.where(has_next & ~has_previous, per_minute - counts, 0)
    slots = np.arange(len(times)) + np.repeat(first_slots - first_rows, counts)
    table.note(
        f"{table.place}: the times lost their seconds, so each minute's rows were spread "
        f"{format_duration(int(MINUTE // per_minute))} apart."
    )
    return times + slots * MINUTE // per_minute


def _with_distinct_names(table: Table, groups: Sequence[TagGroup]) -> list[TagGroup]:
    """A name that repeats, or is `time`, gets the first suffix such as `_2` that no other tag has."""
    written = {fold_tag(tag.name) for group in groups for tag in group.tags}
    taken = {"time"}

    def renamed(tag: Tag) -> Tag:
        name = tag.name
        if fold_tag(name) in taken:
            numbered = (f"{tag.name}_{number}" for number in count(2))
            name = next(
                other for other in numbered if fold_tag(other) not in taken and fold_tag(other) not in written
            )
            table.note(f"{table.place}: a repeated name became {name!r}.")
        taken.add(fold_tag(name))
        return replace(tag, name=name)

    return [TagGroup(group.times, [*map(renamed, group.tags)]) for group in groups]
