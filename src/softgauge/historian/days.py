"""Which day each row is on, where the dates as written do not say.

The date 04/03/2024 may be in March or April. And a log may not change its date at midnight: it may give the
date on a day's first row only, or be kept by operating day, say from 06:00 to 06:00. Both of those show in a
clock time that falls under one date.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import Place, UserError
from softgauge.core.text import counted
from softgauge.core.times import DAY, HOUR, SECOND
from softgauge.historian.dates import NOON, DayOrders, Stamps, newest_first
from softgauge.historian.table import Column, Table, Unsettled

_ORDERS = {True: "day first", False: "month first"}
"""By the value of `day_first=`."""


def settle_day_order(
    table: Table, written: Mapping[Column, Stamps], witnesses: Iterable[Stamps]
) -> dict[Column, Stamps]:
    """Each column's times, with one order for all. `witnesses` are numeric times in the same rows."""
    settled = {column: _year_first_if_likelier(table, column, stamps) for column, stamps in written.items()}
    open_orders = {column: stamps.orders for column, stamps in settled.items() if stamps.orders}
    certain_days = [stamps.days for stamps in (*settled.values(), *witnesses) if not stamps.orders]
    day_first = _proved_order(table, open_orders)
    for column, orders in open_orders.items():
        if day_first is None:
            day_first = _likely_order(table, column, orders, certain_days)
        days = _without_swaps(table, column, orders, day_first is not False)
        settled[column] = replace(settled[column], days=days, orders=None)
    return settled


def _year_first_if_likelier(table: Table, column: Column, stamps: Stamps) -> Stamps:
    """Read dates such as 24/03/14 and 24/03/15 year first, where they would otherwise be a year apart."""
    orders = stamps.orders
    if not orders or np.isnan(orders.year_first[orders.is_open]).any():
        return stamps
    example = column.cell(orders.is_open.argmax())
    steps, year_first_steps = (
        np.diff(np.unique(days[orders.is_open])) for days in (stamps.days, orders.year_first)
    )
    a_year_apart = len(steps) and len(year_first_steps) and steps.min() > 300 > year_first_steps.max()
    if table.context.given.day_first is not None or not a_year_apart:
        table.note(f"{table.place}: took the last field of {example} as the year.")
        return stamps
    table.note(f"{table.place}: read {example} as year, month, day.")
    return replace(stamps, days=np.where(orders.is_open, orders.year_first, stamps.days), orders=None)


def _proved_order(table: Table, open_orders: Mapping[Column, DayOrders]) -> bool | None:
    """The order that some date cannot be read without, or else the one that the user gave."""
    proofs: dict[bool, tuple[Place, str]] = {}
    for column, orders in open_orders.items():
        for order, words in _ORDERS.items():
            proving = ~np.isnan(orders.days(order)) & np.isnan(orders.days(not order))
            if proving.any():
                row = proving.argmax()
                proofs.setdefault(order, (table.at(row), f"{column.cell(row)} is {words}"))
    given = table.context.given.day_first
    if not proofs:
        return given
    order = True in proofs
    place, proof = proofs[order]
    if len(proofs) == 2:
        other_place, other_proof = proofs[False]
        raise UserError(
            f"{proof}, but in {other_place}, {other_proof}.", "Write all dates in one order.", place=place
        )
    if given not in (None, order):
        raise UserError(f"{proof}.", f"Leave out `day_first={given}`.", place=place)
    return table.context.proved.setdefault("day_first", order)


def _likely_order(
    table: Table, column: Column, orders: DayOrders, certain_days: Sequence[Floats]
) -> bool | None:
    """The order that other times or a hint suggest. None if the order makes no difference."""
    rows = np.flatnonzero(np.abs(orders.day_first - orders.month_first) > 0)
    if not len(rows):
        return None
    days = {order: orders.days(order)[rows] for order in _ORDERS}
    # Another column, or else the plant data beside a lab sheet, shows where the days must lie.
    bounds: list[tuple[Floats | float, ...]] = [(other[rows], other[rows]) for other in certain_days]
    for first, last in [*bounds, table.context.plant_days]:
        fitting = [
            order for order in days if np.mean((first - 1 <= days[order]) & (days[order] <= last + 1)) > 0.9
        ]
        if len(fitting) == 1:
            table.note(f"{table.place}: dates are {_ORDERS[fitting[0]]}, as the other times show.")
            return table.context.proved.setdefault("day_first", fitting[0])
    # Another file's order is too little evidence to spread ten days running over ten months.
    hint = table.context.hints.day_first
    if hint is not None and np.ptp(days[hint]) <= np.ptp(days[not hint]):
        table.note(f"{table.place}: read the dates {_ORDERS[hint]}, as in the other data.")
        return hint
    months = {pd.Timestamp(days[order][0], unit="D").month_name(): {"day_first": order} for order in days}
    raise Unsettled(
        f"{column.cell(rows[0])} could be in {' or '.join(months)}.",
        "Use `day_first=True` or `day_first=False`.",
        place=table.excerpt(column, rows[0]),
        choices=months,
    )


def _without_swaps(table: Table, column: Column, orders: DayOrders, day_first: bool) -> Floats:
    """The days in this order, with those swapped back that a spreadsheet has swapped.

    Excel in another locale swaps day and month up to the 12th, and leaves later dates as text. A run of
    converted dates counts as swapped if turning it back halves the path from date to date through it.
    """
    days = orders.days(day_first).copy()
    rows = np.flatnonzero(~np.isnan(days))
    converted = ~orders.is_open[rows]
    if not converted.any():
        return days
    written = days[rows]
    dates = pd.to_datetime(written, unit="D")
    turned = pd.to_datetime({"year": dates.year, "month": dates.day, "day": dates.month}, errors="coerce")
    suspect = converted & (dates.day <= 12)
    swapped = np.where(suspect, written + (turned - dates).dt.days, written)
    # If no converted date is past the 12th, they all came about in one way, and are judged as one run.
    run = np.cumsum(~suspect) * (converted & ~suspect).any()
    run_of_step = np.where(suspect[1:], run[1:], run[:-1])
    step_counts = suspect[1:] | suspect[:-1]
    written_path, swapped_path = (
        np.bincount(run_of_step, np.abs(np.diff(path)) * step_counts, run[-1] + 1)
        for path in (written, swapped)
    )
    wrong = (2 * swapped_path < written_path)[run] & (swapped != written)
    if not wrong.any():
        return days
    row = rows[wrong.argmax()]
    finding = f"{column.cell(row)} seems to have its day and month swapped"
    if table.options.day_first != day_first:
        raise Unsettled(
            f"{finding}, as happens when a spreadsheet converts only some dates.",
            f"If they were all typed {_ORDERS[day_first]}, use `day_first={day_first}`.",
            "Otherwise correct them.",
            place=table.excerpt(column, row),
            choices={f"They were typed {_ORDERS[day_first]}": {"day_first": day_first}},
        )
    table.note(f"{table.at(row)}: {finding} by a spreadsheet. Swapped back {counted(wrong.sum(), 'date')}.")
    days[rows[wrong]] = swapped[wrong]
    return days


def calendar_days(table: Table, column: Column, stamps: Stamps, clock_apart: bool) -> Floats:
    """Each row's calendar day. `column` has the dates; with `clock_apart`, another has the clock times."""
    days, carried = _dates_carried_down(column, stamps, clock_apart)
    if carried.any() and not table.dated_by_title:
        table.note(f"{table.place}: rows without a date take the date above them.")
    # A program that writes an offset knows the date.
    rows = np.flatnonzero(~np.isnan(days + stamps.clock_ns) & (np.isnan(stamps.offset_s) | carried))
    if _runs_backwards(days[rows], stamps.clock_ns[rows], carried):
        rows = rows[::-1]
    clock_ns = stamps.clock_ns[rows]
    hours = clock_ns // HOUR
    falls_after_12 = (hours[:-1] == 12) & (hours[1:] <= 2) & (np.diff(days[rows]) == 0)
    if falls_after_12.any() and hours.min() >= 1 and hours.max() <= 12:
        raise UserError(
            "the clock goes from 12 back to 1 or 2.", "Add AM and PM, or use 24 hours.", place=table.place
        )
    midnights = _midnights_passed(days[rows], clock_ns, carried[rows], clock_apart)
    moved = rows[midnights > 0]
    if len(moved):
        # In a day that begins in the evening, most rows are after midnight, and the date may be theirs.
        if not carried.any() and 2 * len(moved) > len(rows) and stamps.clock_ns[moved].max() > NOON:
            raise UserError(
                "each date runs from the evening past midnight, so it may be that of the evening or of the "
                "day after.",
                "Give each row its calendar date.",
                place=table.at(moved[0]),
            )
        table.note(
            f"{table.at(moved[0])}: took {counted(len(moved), 'row')} after midnight as the next day's."
        )
        days[rows] += midnights
    return days


def _dates_carried_down(column: Column, stamps: Stamps, clock_apart: bool) -> tuple[Floats, Bools]:
    """The days, with the date above in the rows that give only a clock time; and those rows."""
    carried = np.isnan(stamps.days) & ~np.isnan(stamps.clock_ns)
    if clock_apart:
        carried &= ~column.filled | column.matches(r"^([\"'〃″-]+|ditto)$")
    elif carried.any():
        carried &= column.matches("^[0-9]{1,2}[:h ]")
    # An unreadable date is carried down too, so that its rows do not take the day before.
    above = latest_row(column.filled & ~carried)
    return np.where(carried, stamps.days[above], stamps.days), carried


def latest_row(mask: Bools) -> Ints:
    """For each row, the last one up to it in which the mask is true; or 0."""
    return np.maximum.accumulate(np.arange(len(mask)) * mask)


def _runs_backwards(days: Floats, clock_ns: Floats, carried: Bools) -> bool:
    """Whether the newest row is first. Under a date that is written once, a single fall is midnight."""
    if len(days) and np.ptp(days):
        return newest_first(days) and newest_first(days * DAY + clock_ns)
    return newest_first(clock_ns) and (len(days) > 2 or not carried.any())


def _midnights_passed(days: Floats, clock_ns: Floats, carried: Bools, clock_apart: bool) -> Ints:
    """For rows with the oldest first, how many midnights have passed since the date that each is under."""
    new_date = np.diff(days, prepend=np.nan) != 0
    falls = ~new_date & (np.diff(clock_ns, prepend=0) <= -NOON)
    if not falls.any():
        return np.zeros(len(days), np.int64)
    # A run is the rows under one date. `run` and `passed` are [rows], and the rest are [runs].
    run = np.cumsum(new_date) - 1
    first = np.flatnonzero(new_date)
    last = np.append(first[1:], len(days)) - 1
    passed = np.cumsum(falls) - np.cumsum(falls)[first][run]
    overnight = (passed[last] > 0) & (clock_ns[last] <= clock_ns[first])

    # Rows may move to the next day only if they then end before the next date's rows start.
    times = days * DAY + clock_ns
    start_by_date = pd.Series(times[first]).groupby(days[first]).min()
    after_all = start_by_date.iloc[-1] + DAY + SECOND if len(start_by_date) > 1 else np.inf
    next_start = start_by_date.shift(-1, fill_value=after_all)[days[first]].to_numpy()
    end = times[last] + passed[last] * DAY
    moves = carried[last] & (end <= next_start)

    is_unsorted = np.mean(~falls & (np.diff(times, prepend=times[0]) < -HOUR)) > 0.25
    if is_unsorted:  # Then the clock also falls by chance.
        return passed * moves[run]
    if clock_apart:  # Someone forgot to change the date, and the rows fill the hole that this left.
        next_day_follows = next_start < (days[first] + 2) * DAY
        moves |= (passed[last] == 1) & (end < next_start) & (overnight | next_day_follows)
    return np.maximum(passed * moves[run], _night_of_operating_day(clock_ns, run, first, last, overnight))


def _night_of_operating_day(clock_ns: Floats, run: Ints, first: Ints, last: Ints, overnight: Bools) -> Bools:
    """The rows after midnight, if dates run `overnight` as a rule. Rounds may be missed on any day."""
    if overnight.sum() < 2:
        return np.zeros(len(run), bool)
    before_day_closes = clock_ns <= clock_ns[last][overnight].max()
    at_night = before_day_closes & (clock_ns < np.median(clock_ns[first][overnight]))
    has_fallen = clock_ns < pd.Series(clock_ns).groupby(run).cummax().to_numpy() - HOUR
    night_comes_early = at_night[first] | (np.bincount(run, at_night & has_fallen) > 0)
    by_calendar = ~overnight & ~at_night[last] & night_comes_early
    only_night = np.bincount(run, ~at_night) == 0
    return ((before_day_closes & has_fallen) | only_night[run]) & (overnight.sum() > 2 * by_calendar.sum())
