"""Whether 04/03/2024 is in March or April."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats
from softgauge.core.text import counted
from softgauge.historian.tables.table import Table, Unsettled
from softgauge.historian.times.stamps import Orders, Stamps

_ORDER = {True: "day first", False: "month first"}


def settle(table: Table, columns: Mapping[int, Stamps], witnesses: Sequence[Stamps]) -> dict[int, Stamps]:
    """Each column with one reading of its days. `witnesses` are numeric times from the same rows."""
    columns = {index: _year_first(table, index, stamps) for index, stamps in columns.items()}
    unsettled = {index: stamps.orders for index, stamps in columns.items() if stamps.orders}
    certain = [stamps.days for stamps in (*columns.values(), *witnesses) if not stamps.orders]
    day_first = _proved_order(table, unsettled)
    for index, orders in unsettled.items():
        if day_first is None:
            day_first = _likely_order(table, index, orders, certain)
        days = _without_swaps(table, index, orders, day_first is not False)
        columns[index] = replace(columns[index], days=days, orders=None)
    return columns


def _proved_order(table: Table, columns: Mapping[int, Orders]) -> bool | None:
    """The order that the user gave, or that some date cannot be read without."""
    proofs: dict[bool, str] = {}
    for (index, orders), order in itertools.product(columns.items(), _ORDER):
        for row in np.flatnonzero(~np.isnan(orders.days(order)) & np.isnan(orders.days(not order)))[:1]:
            proofs.setdefault(order, f"{table.at(row)}: {table.cell(row, index)} is {_ORDER[order]}")
    if len(proofs) == 2:
        raise UserError(f"{proofs[True]}, but {proofs[False]}. Write all dates in one order.")
    given = table.reading.given.day_first
    for order, proof in proofs.items():
        if given not in (None, order):
            raise UserError(f"{proof}. Leave out `day_first={given}`.")
        return table.reading.proved.setdefault("day_first", order)
    return given


def _likely_order(table: Table, index: int, orders: Orders, certain: Sequence[Floats]) -> bool | None:
    """None if the order makes no difference. `certain` has the days of other columns."""
    rows = np.flatnonzero(np.abs(orders.day_first - orders.month_first) > 0)
    if not len(rows):
        return None
    days = {order: orders.days(order)[rows] for order in _ORDER}
    # Another column, or else the plant data beside a lab sheet, shows where the days must lie.
    spans: list[tuple[Floats | float, ...]] = [(other[rows], other[rows]) for other in certain]
    for first, last in [*spans, table.reading.during]:
        fitting = [
            order for order, own in days.items() if np.mean((own >= first - 1) & (own <= last + 1)) > 0.9
        ]
        if len(fitting) == 1:
            table.note(f"{table.place}: dates are {_ORDER[fitting[0]]}, as the other times show.")
            return table.reading.proved.setdefault("day_first", fitting[0])
    # Another file's order is too little to spread ten days running over ten months.
    hint = table.reading.hints.day_first
    if hint is not None and np.ptp(days[hint]) <= np.ptp(days[not hint]):
        table.note(f"{table.place}: read the dates {_ORDER[hint]}, as in the other data.")
        return hint
    months = {pd.Timestamp(days[order][0], unit="D").month_name(): {"day_first": order} for order in _ORDER}
    raise Unsettled(
        f"{table.cell(rows[0], index)} could be in {' or '.join(months)}. "
        "Pass `day_first=True` or `day_first=False`.",
        place=table.spot(index, rows[0]),
        choices=months,
    )


def _year_first(table: Table, index: int, stamps: Stamps) -> Stamps:
    """Read dates such as 24/03/14 and 24/03/15 year first, where they would otherwise be a year apart."""
    if not stamps.orders:
        return stamps
    rows, year_first = stamps.orders.by_order, stamps.orders.year_first
    if np.isnan(year_first[rows]).any():
        return stamps
    example = table.cell(rows.argmax(), index)
    steps = [np.diff(np.unique(days[rows])) for days in (year_first, stamps.days)]
    a_year_apart = all(map(len, steps)) and steps[1].min() > 300 > steps[0].max()
    if table.reading.given.day_first is not None or not a_year_apart:
        table.note(f"{table.place}: took the last field of {example} as the year.")
        return stamps
    table.note(f"{table.place}: read {example} as year, month, day.")
    return replace(stamps, days=np.where(rows, year_first, stamps.days), orders=None)


def _without_swaps(table: Table, index: int, orders: Orders, day_first: bool) -> Floats:
    """The days. Excel in another locale swaps day and month up to the 12th, and leaves later dates as text.

    A run of converted dates is swapped back if that halves the path from date to date through it.
    """
    days = orders.days(day_first).copy()
    rows = np.flatnonzero(~np.isnan(days))
    converted = ~orders.by_order[rows]
    if not converted.any():
        return days
    written = days[rows]
    dates = pd.to_datetime(written, unit="D")
    turned = pd.to_datetime({"year": dates.year, "month": dates.day, "day": dates.month}, errors="coerce")
    suspect = converted & (dates.day <= 12)
    swapped = np.where(suspect, written + (turned - dates).dt.days, written)
    # If no converted date is past the 12th, they all came about in one way, and are judged together.
    runs = np.cumsum(~suspect) * (~suspect & converted).any()
    steps_run = np.where(suspect[1:], runs[1:], runs[:-1])
    touched = suspect[1:] | suspect[:-1]
    before, after = (
        np.bincount(steps_run, np.abs(np.diff(path)) * touched, runs[-1] + 1) for path in (written, swapped)
    )
    wrong = (2 * after < before)[runs] & (swapped != written)
    if not wrong.any():
        return days
    row = rows[wrong.argmax()]
    finding = f"{table.cell(row, index)} seems to have its day and month swapped"
    if table.options.day_first != day_first:
        raise Unsettled(
            f"{finding}, as happens when a spreadsheet converts only some dates. If they were all typed "
            f"{_ORDER[day_first]}, pass `day_first={day_first}`; otherwise correct them.",
            place=table.spot(index, row),
            choices={f"They were typed {_ORDER[day_first]}": {"day_first": day_first}},
        )
    table.note(f"{table.at(row)}: {finding} by a spreadsheet. Swapped back {counted(wrong.sum(), 'date')}.")
    days[rows[wrong]] = swapped[wrong]
    return days
