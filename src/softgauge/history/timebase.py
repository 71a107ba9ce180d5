"""Times as text and as numbers, without ever mixing zoned and unzoned ones.

Where the plant's zone is known, a history is kept in UTC, so a clock change is no gap and no overlap.
Otherwise the first sample decides: all later times must have an offset, or all must lack one.
"""

import datetime as dt
import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from zoneinfo import ZoneInfo

from softgauge.core.errors import UserError
from softgauge.core.times import SECOND
from softgauge.sensor.sensor import Sensor

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_EASTMOST = 14 * 3600 * SECOND


class RepeatedHour(UserError):
    """A clock change makes the time mean either of `choices`, the earlier first."""

    def __init__(self, message: str, choices: list[str]) -> None:
        super().__init__(message)
        self.choices = choices


@dataclass(frozen=True)
class TimeBase:
    zone: str | None
    utc: bool | None
    """None until the first time arrives. One that is entered before any sample decides only until then."""

    def settled(self, text: str) -> "TimeBase":
        return self if self.utc is not None else replace(self, utc=_moment(text).tzinfo is not None)

    def parse(self, text: str) -> int:
        moment = _moment(text)
        if moment.tzinfo is None and self.zone:
            moment = moment.replace(tzinfo=ZoneInfo(self.zone))
            if _nanoseconds(moment) < _nanoseconds(second := moment.replace(fold=1)):
                message = f"{text!r} came twice, in a clock change in {self.zone}. Add its offset."
                raise RepeatedHour(message, [moment.isoformat(), second.isoformat()])
            if moment.utcoffset() != second.utcoffset():
                raise UserError(f"{text!r} was skipped by a clock change in {self.zone}. Check the time.")
        elif (moment.tzinfo is not None) != self.utc:
            own, others = ("no", "one") if self.utc else ("an", "none")
            raise UserError(
                f"{text!r} has {own} offset, but this sensor's earlier times have {others}. Write it alike."
            )
        return _nanoseconds(moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC))

    def text(self, nanoseconds: int) -> str:
        return _text(nanoseconds, self.zone, self.utc)

    def latest(self, now: int) -> int:
        """The latest that this clock could show at `now`, which is UTC."""
        return now if self.utc else now + _EASTMOST

    def adopt(self, sensor: Sensor) -> Sensor:
        """A sensor fitted on plain plant time, with the times that it remembers moved to UTC."""
        if sensor.origin.utc or not self.zone:
            return sensor
        zone, trained, grid = ZoneInfo(self.zone), sensor.learner.trained, sensor.cleaner.grid

        def offset(local: int) -> int:
            moment = (_EPOCH + dt.timedelta(seconds=local // SECOND)).replace(tzinfo=zone)
            return (moment.utcoffset() or dt.timedelta()) // dt.timedelta(seconds=1) * SECOND

        if trained:
            grid = replace(grid, origin=(grid.origin - offset(trained[1])) % grid.period)
            trained = trained[0] - offset(trained[0]), trained[1] - offset(trained[1])
        return replace(
            sensor,
            cleaner=replace(sensor.cleaner, grid=grid),
            correction=replace(sensor.correction, learner=replace(sensor.learner, trained=trained)),
            maintenance=tuple(each - offset(each) for each in sensor.maintenance),
        )


@dataclass(frozen=True)
class Pace:
    """The present, in UTC. The demo runs it faster than real time."""

    speed: float = 1.0
    start: int = field(default_factory=time.time_ns)

    def now(self) -> int:
        return self.start + round((time.time_ns() - self.start) * self.speed)

    def seconds(self, duration: int) -> float:
        return duration / SECOND / self.speed


def offset_of(text: str) -> int:
    """The offset from UTC that a time is written with. Zero if it has none."""
    return (_moment(text).utcoffset() or dt.timedelta()) // dt.timedelta(seconds=1) * SECOND


@lru_cache(maxsize=256)
def _text(nanoseconds: int, zone: str | None, utc: bool | None) -> str:
    moment = _EPOCH + dt.timedelta(0, 0, nanoseconds // 1000)
    if zone:
        return moment.astimezone(ZoneInfo(zone)).isoformat()
    return (moment if utc else moment.replace(tzinfo=None)).isoformat()


def _moment(text: str) -> dt.datetime:
    try:
        moment = dt.datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"{text!r} is not an ISO time. Write it like 2025-03-14T08:00:00.") from None
    if not 1900 <= moment.year <= 2100:
        raise UserError(
            f"{text!r} is far in the {'past' if moment.year < 1900 else 'future'}. Check the year."
        )
    return moment


def _nanoseconds(moment: dt.datetime) -> int:
    return (moment - _EPOCH) // dt.timedelta(microseconds=1) * 1000
