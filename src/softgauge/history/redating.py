"""Moves what a wrong clock recorded to the time at which it happened. Nothing else rewrites a history."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from softgauge.core.times import LONG_AGO, MINUTE
from softgauge.history.reader import Event, History, Slot
from softgauge.history.recorder import ADD_TONNES, places
from softgauge.tonnage import SLOT

_TYPED_TIMES = ("lab", "correction", "withdrawal", "confirmation", "maintenance")
"""The kinds of event whose `time` a person or the plant gave, perhaps by a clock that was right."""


def least_leap(period: int) -> int:
    """A smaller step of a clock is not worth moving anything for."""
    return max(10 * MINUTE, 4 * period)


@dataclass(frozen=True)
class Stretch:
    """The samples from `first` to the latest, which are dated `shift` too late."""

    before: int
    """The last sample before them, or `LONG_AGO`."""
    first: int
    last: int
    shift: int
    period: int

    @property
    def closes_gap(self) -> bool:
        """Whether it would follow straight on from the earlier samples, as after a clock's leap."""
        return abs(self.first - self.shift - self.before) <= _slack(self.period)


def stretch_to_move(history: History, shift: int, period: int) -> Stretch:
    """The shortest stretch at the history's end that has room to move back by `shift`.

    Where a clock has leapt several times, that is not enough room: it is then the stretch after the
    widest leap, with that leap as its shift.
    """
    last = history.sample_time()
    resumed = history.sample_after(last - shift)
    present_in_gap = resumed - (last - shift) > least_leap(period)
    if present_in_gap and resumed - history.sample_before(resumed) < _room(shift, period):
        first, gap = history.widest_gap(resumed)
        shift = (gap // period - 1) * period
    else:
        first = history.sample_after_gap(_room(shift, period), resumed)
    return Stretch(history.sample_before(first), first, last, shift, period)


def _slack(period: int) -> int:
    """How far a stretch may miss its place, since a scan is lost or gained when a clock is set."""
    return max(MINUTE, 6 * period)


def _room(shift: int, period: int) -> int:
    return max(shift - _slack(period), shift // 2)


def move_stretch(history: History, stretch: Stretch, now: int) -> None:
    """Within a transaction. Any samples that would land on earlier ones go, so nothing counts twice."""
    execute = history.database.execute
    bounds = {"before": stretch.before, "shift": stretch.shift}
    slots = list(_moved_slots(history, stretch))
    execute("DELETE FROM tonnes WHERE slot >= :before", bounds)
    history.database.executemany(ADD_TONNES, slots)
    for table in "samples", "estimates":
        execute(f"DELETE FROM {table} WHERE time > :before AND time - :shift <= :before", bounds)
        execute(f"UPDATE {table} SET time = time - :shift WHERE time > :before", bounds)
    execute("DELETE FROM lessons WHERE sampled > :before", bounds)
    execute("DELETE FROM facts WHERE name = 'rows'")
    events = [event for event in history.events_since(LONG_AGO) if event.after >= stretch.first]
    _replace_events(history, (_moved_event(event, stretch, now) for event in events))


def move_entries(history: History, shift: int) -> None:
    """Within a transaction: every result and event of a history that has no samples yet."""

    def moved(event: Event) -> Event:
        times = {name: getattr(event, name) for name in ("time", "available", "replaces")}
        return event._replace(**{name: time - shift for name, time in times.items() if time is not None})

    _replace_events(history, map(moved, history.events_since(LONG_AGO)))


def _moved_slots(history: History, stretch: Stretch) -> Iterator[Slot]:
    """A slot's sums are spread evenly over its time, and shared between the two slots that this falls in."""
    rows_from = stretch.first - stretch.period
    for slot, basis, *sums in history.slots(stretch.before):
        start, end = max(slot, rows_from), min(slot + SLOT, stretch.last)
        if start >= end:
            start, end = slot, slot + SLOT
        start, end = start - stretch.shift, end - stretch.shift
        for target in range(start // SLOT * SLOT, end, SLOT):
            share = (min(end, target + SLOT) - max(start, target, stretch.before)) / (end - start)
            if share > 0:
                yield target, basis, *(math.nan if total is None else share * total for total in sums)


def _moved_event(event: Event, stretch: Stretch, now: int) -> Event:
    """A typed time moves only if the wrong clock gave it: it is in the future, and near the stretch."""
    shift = stretch.shift
    earliest = max(stretch.last - shift, stretch.first - shift // 2) + stretch.period
    latest = stretch.last + least_leap(stretch.period)

    def typed(time: int) -> int:
        return time - shift if earliest < time <= latest else time

    after = max(event.after - shift, stretch.before)
    time = typed(event.time) if event.kind in _TYPED_TIMES else after
    return event._replace(
        time=time,
        after=after,
        recorded=event.recorded if event.recorded <= now else min(event.recorded - shift, now),
        available=event.available and max(event.available - shift, time, after + 1),
        replaces=event.replaces and typed(event.replaces),
    )


def _replace_events(history: History, events: Iterable[Event]) -> None:
    """Each lab result takes its times from the last event that gave it figures."""
    history.database.executemany(f"REPLACE INTO events VALUES {places(Event)}", events)
    history.database.execute(
        """UPDATE labs SET (sampled, available) = (
               SELECT time, available FROM events WHERE lab = labs.id AND value NOTNULL ORDER BY id DESC
           )"""
    )
