"""What a sensor and a calculated output have alike in service: rows, warnings and totals in a history."""

import math
import threading
from abc import ABC, abstractmethod
from typing import NamedTuple

from softgauge.core.arrays import Floats
from softgauge.core.times import DAY, LONG_AGO, parse_duration
from softgauge.core.words import about
from softgauge.history.recorder import Recorder
from softgauge.history.schema import EstimateRow
from softgauge.history.scoring import totals_of
from softgauge.history.timebase import TimeBase
from softgauge.limits import Limits
from softgauge.live.config import Setup
from softgauge.live.watch import Watch
from softgauge.plant.outputs import NUMBERS, CalculatedOutput, OutputRows
from softgauge.sensor.estimates import Estimates
from softgauge.tonnage import Total, tally

REPLAY_AGE = DAY
"""Rows that are older than this are a replay, and are shown on their own time, not up to the present."""


class Totalled(NamedTuple):
    """The rate that a history adds up."""

    rate: CalculatedOutput
    basis: str
    """The assumptions behind it, which are stored with every amount."""


class Stream(ABC):
    """Rows in service. Hold `lock` to change it, or to read more than one attribute."""

    clock: TimeBase
    period: int
    limits: Limits
    unit: str
    totalled: Totalled | None

    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        self.setup = setup
        self.name = setup.name
        self.settings = setup.settings
        self.pace = setup.pace
        self.recorder = recorder
        self.history = recorder.history
        self.log = recorder.log
        self.lock = threading.RLock()
        self.latest = self.history.latest_row()
        self.watch = Watch(recorder)
        self.jumps = 0
        """The number of rows in which a lab result, an event or a swap has made the estimate jump."""
        self.outage: str | None = "no sample has come since the service started"
        """Why the latest row no longer speaks for the present."""
        self.output_faults: list[str] = []

    @property
    @abstractmethod
    def now(self) -> int:
        """The present on the history's time base."""

    @property
    @abstractmethod
    def behind(self) -> int:
        """How old the samples are that are being posted, in a backlog or a replay. Otherwise zero."""

    @property
    def present(self) -> EstimateRow:
        """The latest row as it is shown and published: bad in an outage, at best uncertain in a backlog."""
        latest = self.latest
        outage = self.outage
        if outage or not latest:
            reason = outage or "the first row is not complete yet"
            return EstimateRow(
                latest.time if latest else LONG_AGO, None, None, None, "bad", reason, None, None
            )
        behind = self.behind
        if not behind:
            return latest
        reason = f"the newest sample is {about(behind)} old"
        return latest._replace(
            quality="bad" if latest.quality == "bad" else "uncertain",
            reason=reason if latest.reason == "ok" else f"{reason}; {latest.reason}",
        )

    @property
    def shown_until(self) -> int | None:
        """The latest row's time. While a source is dead or behind, it is the present, so the gap shows."""
        if self.latest is None:
            return None
        last = self.latest.time
        now = self.now
        return now if (self.outage or self.behind) and 0 < now - last <= REPLAY_AGE else last

    @property
    def storage_problem(self) -> str | None:
        """Why the history cannot be written, or else why it cannot be read."""
        return next(filter(None, self.recorder.problems.values()), None)

    def totals(self, span: int) -> list[tuple[Total, list[str]]]:
        """The shifts, and then the days, that reach into the last `span` of time, each with its bases."""
        last = self.shown_until
        if not self.totalled or last is None:
            return []
        with self.lock:
            first = max(last - span, self.history.first_slot(default=last - 1))
            slots = self.recorder.slots(first - 2 * DAY)  # The first day began earlier.
        counted = totals_of(slots, self.totalled.rate.shifts, self.clock.zone, first, last)
        return [(total, bases or [self.totalled.basis]) for total, bases in counted]

    def _add_rows(
        self, rows: Estimates | OutputRows, rate: OutputRows | None, counted_until: int, **more: Floats
    ) -> list[EstimateRow]:
        """Add the rows after `counted_until` to the history, with their warnings and the rate's amounts.

        `more` has further columns of an `EstimateRow`.
        """
        columns = {name: getattr(rows, name) for name in NUMBERS}
        known = {name: _known(column) for name, column in (columns | more).items()}
        fields = {"time": rows.times.tolist(), "quality": rows.quality, "reason": rows.reason, **known}
        records = zip(*(fields.get(name, [None] * len(rows)) for name in EstimateRow._fields), strict=True)
        new = [row for row in map(EstimateRow._make, records) if row.time > counted_until]
        new = self.watch.judge(new, self.limits)
        self.recorder.add_rows(new)
        if self.totalled and rate and new:
            rate = rate[-len(new) :]
            slots = tally(rate.times, self.period, self.totalled.rate.rates(rate), counted_until)
            self.recorder.add_tonnes(slots, self.totalled.basis)
        return new

    def _to_keep(self, last: int) -> tuple[int, int]:
        """The `keep` of a commit. It is of recorded time, so that no wrong time stamp can expire the rest."""
        retention = parse_duration(self.setup.config.retention)
        return last - retention, retention // self.period + 1


def _known(column: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in column.tolist()]
