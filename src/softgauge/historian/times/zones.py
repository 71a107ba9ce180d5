"""From times as written to one clock: zones, clock changes, lost seconds and times that users type."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from softgauge.core.errors import Question, UserError
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.text import counted
from softgauge.core.times import DAY, MINUTE, NO_TIME, SECOND, format_duration
from softgauge.historian.tables.table import Table, from_texts
from softgauge.historian.times.stamps import Stamps, from_column


def parse_time(
    text: str, *, utc: bool, timezone: str | None, offsets_s: Collection[int] = (), end: bool = False
) -> int:
    """A time that the user typed, on the clock of data whose times are UTC or as written.

    Without an offset, it is local time where `timezone` is given, and otherwise on the clock that
    the data was written in, whose offsets are `offsets_s`. An `end` is just after the time, or after the
    whole day if only a date is given.
    """
    stamps = from_column(from_texts([text.strip()]))
    days = np.append(stamps.days, stamps.orders.month_first if stamps.orders else [])
    if len(options := np.unique(days[~np.isnan(days)])) > 1:
        raise UserError(f"{text!r} could be day first or month first. Write it like 2024-03-14 08:00.")
    wall = Stamps(options, stamps.clock_ns, stamps.offset_s).nanoseconds()
    if not len(wall) or wall[0] == NO_TIME:
        raise UserError(f"{text!r} is not a time. Write it like 2024-03-14 or 2024-03-14 08:00.")
    if end:
        wall += DAY if np.isnan(stamps.clock_ns[0]) else 1
    if not np.isnan(stamps.offset_s[0]):
        if not utc:
            raise UserError(
                f"{text!r} has a zone, but the data's times have none. "
                "Leave the offset out, or give the data's zone with `timezone=`."
            )
        return int(wall[0]) - int(stamps.offset_s[0]) * SECOND
    if not utc or timezone is None:
        if len(offsets_s) > 1:
            raise UserError(
                f"{text!r} has no offset, and the data's times have several. "
                "Add one, such as +02:00, or give the zone with `timezone=`."
            )
        return int(wall[0]) - sum(offsets_s) * SECOND
    early, late = _both_passes(wall, timezone)
    if early[0] == NO_TIME or early[0] != late[0]:
        raise UserError(f"{text!r} falls in a clock change in {timezone}. Add its offset, such as +02:00.")
    return int(early[0])


def to_utc(wall: Ints, offset_s: Floats, table: Table, index: int, rows: Ints) -> tuple[Ints, bool]:
    """One series' times, in the order written, and whether they are now UTC.

    A time in a repeated hour that the order cannot place becomes `NO_TIME`. They are from these `rows`
    of the table's column `index`.
    """
    zone, local = table.options.timezone, np.isnan(offset_s)
    if zone is None and local.all():
        return wall, False
    table.reading.offsets_s.update(pd.unique(offset_s[~local]).astype(int).tolist())
    times = wall - np.nan_to_num(offset_s).astype(np.int64) * SECOND
    if not local.any():
        return times, True
    if zone is None:
        raise Question(
            "this time has no offset, though others have one. Give its zone with `timezone=`.",
            place=table.spot(index, rows[local.argmax()]),
        )
    early, late = _both_passes(wall, zone)
    if (skipped := local & (early == NO_TIME)).any():
        row = int(skipped.argmax())
        raise Question(
            f"{pd.Timestamp(wall[row])} does not exist in {zone}, where the clocks "
            "went forward. Check `timezone=`; for a clock without summer time give one such as Etc/GMT-1 for "
            "UTC+1.",
            place=table.spot(index, rows[row]),
        )
    times[local] = early[local]
    repeated = np.flatnonzero(local & (early != late))[:: -1 if newest_first(wall) else 1]
    change = np.round((wall[repeated] - wall[repeated[:1]].sum()) / (30 * DAY))
    for each in np.unique(change):
        hour = repeated[change == each]
        second = _second_pass(wall[hour])
        times[hour] = NO_TIME if second is None else np.where(second, late[hour], early[hour])
        if second is None:
            table.note(
                f"{table.at(rows[hour[0]])}: left out {counted(len(hour), 'row')} in the hour that {zone} "
                "repeats, since nothing shows which of the two is meant."
            )
    return times, True


def restore_seconds(wall: Ints, columns: Sequence[Floats], table: Table) -> Ints:
    """Spread the rows that share a minute evenly over it, if all inner minutes have equal counts."""
    if newest_first(wall):
        return restore_seconds(wall[::-1], [column[::-1] for column in columns], table)[::-1]
    shared = np.diff(wall) == 0
    if not shared.any() or (wall % MINUTE).any():
        return wall
    starts = np.flatnonzero(np.r_[True, ~shared])
    counts = np.diff(np.r_[starts, len(wall)])
    follows = np.diff(wall[starts]) == MINUTE
    has_before, has_after = np.r_[False, follows], np.r_[follows, False]
    inner, most = counts[has_before & has_after], counts.max()
    if not len(inner) or (inner != most).any():
        return wall
    if all(np.array_equal(each[1:][shared], each[:-1][shared], equal_nan=True) for each in columns):
        return wall  # Each row was only written twice.
    # A stretch that starts part-way through a minute fills that minute's end.
    first = np.where(has_after & ~has_before, most - counts, 0)
    places = np.arange(len(wall)) + np.repeat(first - starts, counts)
    table.note(
        f"{table.place}: the times lost their seconds, so each minute's rows were spread "
        f"{format_duration(int(MINUTE // most))} apart."
    )
    return wall + places * MINUTE // most


def newest_first(wall: Ints | Floats) -> bool:
    return bool(np.sign(np.diff(wall)).sum() < 0)


def _both_passes(wall: Ints, zone: str) -> tuple[Ints, Ints]:
    """The earlier and the later meaning of each local time, which differ only in a repeated hour."""
    index = pd.DatetimeIndex(wall.view("datetime64[ns]"))
    one, other = (
        index.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT").asi8
        for summer in (True, False)
    )
    return np.minimum(one, other), np.maximum(one, other)


def _second_pass(wall: Ints) -> Bools | None:
    """Which times of one repeated hour came after the clocks went back."""
    steps = np.diff(wall)
    if (steps < 0).sum() == 1:
        return np.arange(len(wall)) > np.argmax(steps < 0)
    if len(wall) % 2 == 0 and (steps[::2] == 0).all() and (steps[1::2] > 0).all():
        return np.arange(len(wall)) % 2 == 1  # Hourly rows, or rows sorted by their local time.
    return None
