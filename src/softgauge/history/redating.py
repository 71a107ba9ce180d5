"""Moving what a wrong clock recorded to the time at which it happened.

When the present is earlier than the history's last sample, either the clock is wrong now, or it was before.
Nothing says which for certain, so a clock that has gone back must earn belief. It does so at once if it has
undone a leap that the history shows, and otherwise by running for as long as `Misdated.patience` asks.
The history's writer makes that judgement, and then has the misdated records moved back.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from softgauge.core.times import DAY, LONG_AGO, MINUTE, NEVER
from softgauge.history.reading import History
from softgauge.history.recorder import ADD_TONNES, put_records
from softgauge.history.schema import Event, Slot
from softgauge.tonnage import SLOT

_TYPED_TIMES = ("lab", "correction", "withdrawal", "confirmation", "maintenance")
"""The kinds of event whose `time` a person or the plant gave, perhaps by a clock that was right."""


def smallest_leap(period: int) -> int:
    """The smallest step of a clock that is worth moving records for, given the period of the rows."""
    return max(10 * MINUTE, 4 * period)


def _slack(period: int) -> int:
    """How far moved samples may miss their place, since scans are lost or gained when a clock is set."""
    return max(MINUTE, 6 * period)


@dataclass(frozen=True)
class Misdated:
    """The samples from `first` to `last`, the end of a history, which are dated `shift` too late."""

    before: int
    """The time of the last sample before them, or `LONG_AGO`."""
    first: int
    last: int
    shift: int
    period: int

    @classmethod
    def find(cls, history: History, shift: int, period: int) -> "Misdated":
        """The fewest samples at the history's end that have a gap before them to move back into by `shift`.

        Where a clock has leapt several times, no one gap is wide enough. They are then the samples after the
        widest gap, and that gap is their shift.
        """
        last = history.sample_time()
        present = last - shift
        gap_needed = max(shift - _slack(period), shift // 2)
        resumed = history.sample_after(present)
        present_in_gap = resumed - present > smallest_leap(period)
        if present_in_gap and resumed - history.sample_before(resumed) < gap_needed:
            first, gap = history.widest_gap(resumed)
            shift = (gap // period - 1) * period
        else:
            first = history.sample_after_gap(gap_needed, resumed)
        return cls(history.sample_before(first), first, last, shift, period)

    @property
    def closes_gap(self) -> bool:
        """Whether they would follow straight on from the earlier samples, as when a leap is undone."""
        return abs(self.first - self.shift - self.before) <= _slack(self.period)

    def patience(self, history: History) -> int:
        """For how long a clock must contradict them: as long as their rows last, from a minute to a day."""
        rows = history.rows(self.before, NEVER, DAY // self.period + 1)
        return min(max(len(rows) * self.period, MINUTE), DAY)

    def move(self, history: History, now: int) -> None:
        """Move them back with their estimates, tonnes, warnings and events, as a commit's `rewrite`.

        Any that would land on earlier samples are deleted, so that nothing counts twice. `now` is in UTC.
        """
        execute = history.database.execute
        bounds = vars(self)
        slots = list(self._moved_slots(history))
        execute("DELETE FROM tonnes WHERE slot >= :before", bounds)
        history.database.executemany(ADD_TONNES, slots)
        for table in "samples", "estimates":
            execute(f"DELETE FROM {table} WHERE time > :before AND time - :shift <= :before", bounds)
            execute(f"UPDATE {table} SET time = time - :shift WHERE time > :before", bounds)
        for column in "raised", "cleared":
            moved = f"{column} = max({column} - :shift, :before)"
            execute(f"UPDATE OR REPLACE warnings SET {moved} WHERE {column} > :before", bounds)
        execute("DELETE FROM lessons WHERE sampled > :before", bounds)
        execute("DELETE FROM facts WHERE name = 'rows'")
        events = history.events_since(LONG_AGO)
        _replace_events(history, (self._moved(event, now) for event in events if event.after >= self.first))

    def _moved_slots(self, history: History) -> Iterator[Slot]:
        """A slot's sums are spread evenly over its time, and shared by the slots that this moves into."""
        for slot_start, basis, *sums in history.slots(self.before):
            start = max(slot_start, self.first - self.period)
            end = min(slot_start + SLOT, self.last)
            if start >= end:
                start = slot_start
                end = slot_start + SLOT
            start -= self.shift
            end -= self.shift
            for target in range(start // SLOT * SLOT, end, SLOT):
                share = (min(end, target + SLOT) - max(start, target, self.before)) / (end - start)
                if share > 0:
                    yield target, basis, *(math.nan if total is None else share * total for total in sums)

    def _moved(self, event: Event, now: int) -> Event:
        """A typed time moves only if the wrong clock gave it: it is in the future, and near these samples."""
        shift = self.shift
        earliest = max(self.last - shift, self.first - shift // 2) + self.period
        latest = self.last + smallest_leap(self.period)

        def typed(time: int) -> int:
            return time - shift if earliest < time <= latest else time

        after = max(event.after - shift, self.before)
        time = typed(event.time) if event.kind in _TYPED_TIMES else after
        return event._replace(
            time=time,
            after=after,
            recorded=event.recorded if event.recorded <= now else min(event.recorded - shift, now),
            available=event.available and max(event.available - shift, time, after + 1),
            replaces=event.replaces and typed(event.replaces),
        )


def move_entries(history: History, shift: int) -> None:
    """Move back every result and event of a history that has no samples yet, as the `rewrite` of a commit."""
    moved = (
        event._replace(
            time=event.time - shift,
            available=event.available and event.available - shift,
            replaces=event.replaces and event.replaces - shift,
        )
        for event in history.events_since(LONG_AGO)
    )
    _replace_events(history, moved)


def _replace_events(history: History, events: Iterable[Event]) -> None:
    """Each lab result then takes its times from the last event that gave it figures."""
    put_records(history.database, "REPLACE INTO events", events)
    history.database.execute(
        """UPDATE labs SET (sampled, available) = (
               SELECT time, available FROM events WHERE lab = labs.id AND value NOTNULL ORDER BY id DESC
           )"""
    )
