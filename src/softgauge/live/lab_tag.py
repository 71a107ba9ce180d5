"""Lab results from a tag, where the control system shows the latest one."""

import logging
import sqlite3
from collections.abc import Mapping

from softgauge.core.errors import UserError
from softgauge.core.signals import BAD
from softgauge.core.times import parse_duration
from softgauge.history.reader import NotStored
from softgauge.history.timebase import RepeatedHour, TimeBase
from softgauge.live.config import LabTag
from softgauge.live.links.link import as_reading
from softgauge.live.links.payloads import moment
from softgauge.live.serving.entries import LabResult, enter
from softgauge.live.serving.served import ServedSensor

log = logging.getLogger(__name__)


def sampling_time(stamp: object, clock: TimeBase, now: int) -> int:
    """A controller's time that came twice in a clock change is the later one that has passed."""
    if (found := moment(stamp)) is None:
        raise UserError(f"{stamp!r:.40} is not a time. Give a DateTime, ISO text, or seconds since 1970.")
    try:
        return clock.parse(found.isoformat())
    except RepeatedHour as error:
        first, second = map(clock.parse, error.choices)
        return second if second <= now else first


class LabWatcher:
    def __init__(self, served: ServedSensor, config: LabTag) -> None:
        self.served, self.config = served, config
        self.seen: tuple[float, object] | None = None
        self.handled: tuple[float, object] | None = None
        self.waiting: list[tuple[object, float]] = []
        self.problem: str | None = None
        """Why the tag's latest result was not taken."""

    @property
    def _span(self) -> int:
        own = self.config.span
        return self.served.estimator.sensor.origin.lab_span if own is None else parse_duration(own)

    def look(self, values: Mapping[str, object], now: int) -> None:
        value, stamp = as_reading(values.get(self.config.value)), values.get(self.config.sampled_at or "")
        value = float(f"{value:.7g}")  # A Float node turns 31.9 into 31.899999619.
        # A controller that restarts shows zero, and so does a tag that is cleared between results.
        shown = None if value in (BAD, 0) else (value, stamp)
        if self.config.delay is not None:
            if shown and shown != self.handled:
                self.handled = shown
                self._changed(value, now - parse_duration(self.config.delay))
        elif shown and stamp and shown == self.seen and shown != self.handled:
            # Value and time are written one after the other, so they must first agree in two scans.
            self.handled = shown
            self.waiting.append((stamp, value))
        if value != 0:
            self.seen = shown
        self._enter_waiting(now)

    def _changed(self, value: float, sampled: int) -> None:
        if self.seen:
            self.waiting.append((self.served.clock.text(sampled), value))
        else:
            log.warning(
                "The lab tag's value has no known time, and is not taken. If it is new, enter it by hand.",
                extra={"sensor": self.served.name, "value": value},
            )

    def _enter_waiting(self, now: int) -> None:
        while self.waiting:
            (stamp, value), clock = self.waiting[0], self.served.clock
            try:
                # A result that was corrected or withdrawn by hand is still on the tag, and must not return.
                sampled = sampling_time(stamp, clock, now)
                if not self.served.history.ever_entered(sampled, value, self._span):
                    entry = LabResult(sampled_at=clock.text(sampled), value=value, span=self.config.span)
                    enter(self.served, entry, who="the lab tag")
                self.problem = None
            except (NotStored, sqlite3.Error):
                return
            except UserError as error:
                self.problem = f"The lab tag's result of {value:g} was refused: {error}"
                log.warning(self.problem, extra={"sensor": self.served.name})
            del self.waiting[0]
