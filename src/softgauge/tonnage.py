"""Dry tonnes by shift and by day, each with its interval and its measured, uncertain and unmeasured parts.

Tonnes are tallied in five-minute slots, so a total does not depend on how the rows arrived, and the
shift times can change afterwards.
"""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import field_validator

from softgauge.core.settings import option
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.times import DAY, HOUR, LONG_AGO, SECOND
from softgauge.slurry import Slurry

SLOT = 300 * SECOND


class Tonnage(Slurry):
    """How a density estimate becomes tonnes."""

    flow: str = option(..., "TAG", "Add dry_tph and totals, from the density and this flow.")
    max_flow: float | None = option(None, "NUMBER", "A flow above this is a faulty reading.", gt=0)
    shifts: tuple[dt.time, ...] = option(
        (dt.time(6), dt.time(18)), "HH:MM", "A shift's start (06:00, 18:00).", "--shift", min_length=1
    )
    """When each starts, in plant time. The production day starts with the first."""

    @field_validator("shifts")
    @classmethod
    def _on_slots(cls, shifts: tuple[dt.time, ...]) -> tuple[dt.time, ...]:
        if any(each.minute % 5 or each.second or each.microsecond or each.tzinfo for each in shifts):
            raise ValueError("a shift starts at a whole five minutes of plant time, such as 06:00 or 18:30")
        return shifts

    @cached_property
    def basis(self) -> str:
        """What the tonnes rest on, to be shown with every total."""
        liquid = f", liquid SG {self.liquid_sg:g}" if self.liquid_sg != 1 else ""
        units = f"density as {self.density_unit}, {self.flow} in {self.flow_unit}"
        return f"solids SG {self.solids_sg:g}{liquid}, {units}"


@dataclass(frozen=True)
class Rates:
    """Dry t/h [rows], NaN where it is unknown, with its interval."""

    dry_tph: Floats
    lower: Floats
    upper: Floats
    uncertain: Bools
    """The density or the flow is in doubt."""

    @classmethod
    def unknown(cls, rows: int) -> "Rates":
        none = np.full(rows, np.nan)
        return cls(none, none, none, np.zeros(rows, bool))


class Sums(NamedTuple):
    """What a slot adds up. Times are in nanoseconds, and each uncertain part is within its whole."""

    tonnes: float
    counted: float
    uncertain_tonnes: float
    uncertain: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Tally:
    starts: Ints
    """[slots], in time order."""
    sums: Floats
    """[slots, the fields of `Sums`]."""


@dataclass(frozen=True)
class Total:
    kind: Literal["shift", "day"]
    start: int
    end: int
    tonnes: float | None
    """Measured and uncertain together. None when no part of the time had a usable estimate."""
    lower: float | None
    upper: float | None
    """The sums of the rows' limits, since their errors are mostly one bias, which does not average out."""
    measured_tonnes: float
    uncertain_tonnes: float
    measured: int
    """The time with a good estimate and a sound flow."""
    uncertain: int
    unmeasured: int
    """The time so far with no usable estimate or flow. Its tonnes are unknown, not zero."""


def tally(times: Ints, period: int, rates: Rates, counted_until: int = LONG_AGO) -> Tally:
    """Each row stands for the period that ends at its time, less any part that is already counted."""
    (row,) = np.isfinite(rates.dry_tph).nonzero()
    ends = times[row]
    starts = np.maximum(ends - period, np.minimum(ends, counted_until))
    slot = (ends - 1) // SLOT * SLOT
    if np.count_nonzero(starts < slot):  # Those rows are cut where a slot begins.
        pieces = slot // SLOT - starts // SLOT + 1
        of = np.arange(len(ends)).repeat(pieces)
        slot = slot[of] + (np.arange(1, len(of) + 1) - pieces.cumsum()[of]) * SLOT
        row, starts, ends = row[of], np.maximum(starts[of], slot), np.minimum(ends[of], slot + SLOT)
    overlap = (ends - starts).astype(float)
    hours = overlap / HOUR
    tonnes, doubt = rates.dry_tph[row] * hours, rates.uncertain[row].astype(float)
    parts = (
        tonnes,
        overlap,
        tonnes * doubt,
        overlap * doubt,
        rates.lower[row] * hours,
        rates.upper[row] * hours,
    )
    if len(slot) < 2:
        return Tally(slot, np.array(parts).T)
    (opening,) = (slot != np.concatenate([slot[:1] - 1, slot[:-1]])).nonzero()
    return Tally(slot[opening], np.add.reduceat(np.array(parts).T, opening))


def totals(slots: Tally, shifts: tuple[dt.time, ...], zone: str | None, first: int, last: int) -> list[Total]:
    """Every shift, then every day, that overlaps the time from `first` to `last`, the latest row.

    With no `zone`, shift times are on the rows' own clock.
    """
    found = []
    starts: dict[Literal["shift", "day"], tuple[dt.time, ...]] = {"shift": shifts, "day": shifts[:1]}
    for kind, times in starts.items():
        for start, end in pairwise(shift_edges(times, zone, first, last)):
            if start < last and end > first:
                inside = slice(*slots.starts.searchsorted([start, end]))
                found.append(_total(kind, start, end, min(end, last), slots.sums[inside].sum(axis=0)))
    return found


def _total(kind: Literal["shift", "day"], start: int, end: int, until: int, sums: Floats) -> Total:
    slot = Sums(*sums.tolist())
    counted, uncertain = round(slot.counted), round(slot.uncertain)
    tonnes, lower, upper = (
        each if counted and np.isfinite(each) else None for each in (slot.tonnes, slot.lower, slot.upper)
    )
    parts = max(0.0, slot.tonnes - slot.uncertain_tonnes), slot.uncertain_tonnes
    times = counted - uncertain, uncertain, until - start - counted
    return Total(kind, start, end, tonnes, lower, upper, *parts, *times)


def shift_edges(times: tuple[dt.time, ...], zone: str | None, first: int, last: int) -> list[int]:
    """When shifts start, from some days before `first` to some days after `last`."""
    clock = ZoneInfo(zone) if zone else dt.UTC
    dates = (dt.date(1970, 1, 1) + dt.timedelta(days) for days in range(first // DAY - 2, last // DAY + 3))
    moments = (dt.datetime.combine(date, time, clock) for date in dates for time in times)
    return sorted({int(moment.timestamp()) * SECOND for moment in moments})
