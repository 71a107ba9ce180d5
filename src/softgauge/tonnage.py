"""Totals of a rate by shift and by day, each with its interval and its good, uncertain and unknown parts.

`tally` integrates a rate into five-minute slots, and `totals` adds the slots up. So a total does not depend
on how the rows arrived, and the shift times can change afterwards. Only `Tonnage` is particular to dry
tonnes: the rest takes any rate per hour, and calls its integral an amount. Times are in nanoseconds.
"""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import AfterValidator

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.settings import option
from softgauge.core.times import DAY, HOUR, LONG_AGO, SECOND
from softgauge.slurry import Slurry

SLOT = 300 * SECOND
ShiftStarts = tuple[dt.time, ...]
"""When each shift starts, in plant time. The production day starts with the first."""
USUAL_SHIFTS = dt.time(6), dt.time(18)
TotalKind = Literal["shift", "day"]


def _start_with_a_slot(shifts: ShiftStarts) -> ShiftStarts:
    if any(start.minute % 5 or start.second or start.microsecond or start.tzinfo for start in shifts):
        raise ValueError("a shift starts at a whole five minutes of plant time, such as 06:00 or 18:30")
    return shifts


CheckedShifts = Annotated[ShiftStarts, AfterValidator(_start_with_a_slot)]


class Tonnage(Slurry):
    """The settings by which a density estimate becomes dry tonnes."""

    flow: str = option(..., "TAG", "Add dry_tph and totals, from the density and this flow.")
    max_flow: float | None = option(None, "NUMBER", "A flow above this is a faulty reading.", gt=0)
    shifts: CheckedShifts = option(
        USUAL_SHIFTS, "HH:MM", "A shift's start (06:00, 18:00).", "--shift", min_length=1
    )

    @cached_property
    def basis(self) -> str:
        """The assumptions behind the tonnes, in words, to be shown with every total."""
        liquid = f", liquid SG {self.liquid_sg:g}" if self.liquid_sg != 1 else ""
        units = f"density as {self.density_unit}, {self.flow} in {self.flow_unit}"
        return f"solids SG {self.solids_sg:g}{liquid}, {units}"


@dataclass(frozen=True)
class RateEstimates:
    """An estimated rate, such as dry t/h, and its interval. Arrays are [rows]."""

    per_hour: Floats
    """The amount per hour, or NaN where it is unknown."""
    lower: Floats
    upper: Floats
    uncertain: Bools
    """Whether something that the rate comes from, such as the density or the flow, is uncertain."""


class SlotSums(NamedTuple):
    """What a slot adds up. The uncertain amount and time are parts of the first two."""

    amount: float
    counted_time: float
    uncertain_amount: float
    uncertain_time: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Tally:
    """The slots in which a rate was known, in time order."""

    starts: Ints
    """When each slot starts [slots]."""
    sums: Floats
    """[slots, the fields of `SlotSums`]."""


@dataclass(frozen=True)
class Total:
    """The amount of one shift or production day."""

    kind: TotalKind
    start: int
    end: int
    amount: float | None
    """The good and uncertain amounts together. None when the rate was never known."""
    lower: float | None
    upper: float | None
    """The sums of the rows' limits, since their errors are mostly one bias, which does not average out."""
    good_amount: float
    uncertain_amount: float
    good_time: int
    """The time with a good rate."""
    uncertain_time: int
    """The time with an uncertain rate."""
    unknown_time: int
    """The time so far with no rate. Its amount is unknown, not zero."""


def tally(times: Ints, period: int, rates: RateEstimates, counted_until: int = LONG_AGO) -> Tally:
    """Integrate a rate into slots.

    Each row stands for the period that ends at its time, less any part before `counted_until`.
    """
    rows = np.flatnonzero(np.isfinite(rates.per_hour))
    ends = times[rows]
    starts = np.clip(counted_until, ends - period, ends)
    # Cut each row's time into a piece for every slot that it touches.
    last_slots = (ends - 1) // SLOT
    piece_counts = np.maximum(last_slots - starts // SLOT + 1, 1)
    pieces_to_come = piece_counts.cumsum().repeat(piece_counts) - np.arange(1, piece_counts.sum() + 1)
    rows, starts, ends, last_slots = np.repeat([rows, starts, ends, last_slots], piece_counts, axis=1)
    slots = (last_slots - pieces_to_come) * SLOT
    durations = np.minimum(ends, slots + SLOT) - np.maximum(starts, slots)

    hours = durations / HOUR
    amounts = rates.per_hour[rows] * hours
    uncertain = rates.uncertain[rows]
    lower = rates.lower[rows] * hours
    upper = rates.upper[rows] * hours
    pieces = np.column_stack([amounts, durations, amounts * uncertain, durations * uncertain, lower, upper])
    slots, first_pieces = np.unique(slots, return_index=True)
    return Tally(slots, np.add.reduceat(pieces, first_pieces))


def totals(slots: Tally, shifts: ShiftStarts, zone: str | None, first: int, last: int) -> list[Total]:
    """Every shift, then every day, that overlaps the time from `first` to `last`, the latest row.

    With no `zone`, shift times are on the rows' own clock.
    """
    starts_by_kind: dict[TotalKind, ShiftStarts] = {"shift": shifts, "day": shifts[:1]}
    return [
        _total(slots, kind, start, end, last)
        for kind, starts in starts_by_kind.items()
        for start, end in pairwise(shift_edges(starts, zone, first, last))
        if start < last and end > first
    ]


def _total(slots: Tally, kind: TotalKind, start: int, end: int, last: int) -> Total:
    inside = slice(*slots.starts.searchsorted([start, end]))
    sums = SlotSums(*slots.sums[inside].sum(axis=0).tolist())
    counted_time = round(sums.counted_time)
    uncertain_time = round(sums.uncertain_time)
    amount, lower, upper = (
        value if counted_time and np.isfinite(value) else None
        for value in (sums.amount, sums.lower, sums.upper)
    )
    return Total(
        kind,
        start,
        end,
        amount,
        lower,
        upper,
        good_amount=sums.amount - sums.uncertain_amount if counted_time > uncertain_time else 0.0,
        uncertain_amount=sums.uncertain_amount,
        good_time=counted_time - uncertain_time,
        uncertain_time=uncertain_time,
        unknown_time=min(end, last) - start - counted_time,
    )


def shift_edges(shifts: ShiftStarts, zone: str | None, first: int, last: int) -> list[int]:
    """The times at which shifts start, from two days before `first` to two days after `last`."""
    clock = ZoneInfo(zone) if zone else dt.UTC
    dates = (dt.date(1970, 1, 1) + dt.timedelta(days) for days in range(first // DAY - 2, last // DAY + 3))
    moments = (dt.datetime.combine(date, start, clock) for date in dates for start in shifts)
    return sorted({int(moment.timestamp()) * SECOND for moment in moments})
