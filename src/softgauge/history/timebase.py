"""A history's times as text and as nanoseconds, without ever mixing zoned and unzoned ones.

Where the plant's zone is known, a history is kept in UTC, so a clock change is no gap and no overlap.
Otherwise the first sample decides: all later times must have an offset, or all must lack one.
"""

import datetime as dt
import time
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

from softgauge.core.errors import UserError
from softgauge.core.times import HOUR, MINUTE, SECOND
from softgauge.sensor.sensor import Sensor

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_WESTMOST = -12 * HOUR
_EASTMOST = 14 * HOUR
_ZONE_STEP = 15 * MINUTE
"""Every zone's offset from UTC is a multiple of this, from `_WESTMOST` to `_EASTMOST`."""


class RepeatedHour(UserError):
    """A local time that came twice, because the clocks went back."""

    choices: list[str]
    """The two times that it may mean, with their offsets, the earlier first."""


@dataclass(frozen=True)
class TimeBase:
    """How one history's times are read and written."""

    zone: str | None
    """The plant's time zone, if it is known."""
    utc: bool | None
    """Whether times are stored in UTC, rather than as they were written. None until the first one comes."""

    def settled(self, text: str) -> "TimeBase":
        """This time base, with `utc` decided by that time if it was still open."""
        return self if self.utc is not None else replace(self, utc=_datetime(text).tzinfo is not None)

    def parse(self, text: str) -> int:
        """ISO text as a stored time. Text without an offset is in the plant's zone."""
        moment = _datetime(text)
        if moment.tzinfo is None and self.zone:
            moment = moment.replace(tzinfo=ZoneInfo(self.zone))
            folded = moment.replace(fold=1)
            if _offset(moment) > _offset(folded):
                error = RepeatedHour(
                    f"{text!r} came twice, in a clock change in {self.zone}.", "Add its offset."
                )
                error.choices = [moment.isoformat(), folded.isoformat()]
                raise error
            if _offset(moment) < _offset(folded):
                raise UserError(f"{text!r} was skipped by a clock change in {self.zone}.", "Check the time.")
        elif (moment.tzinfo is not None) != self.utc:
            this, earlier = ("no", "one") if self.utc else ("an", "none")
            raise UserError(
                f"{text!r} has {this} offset, but this sensor's earlier times have {earlier}.",
                "Write it alike.",
            )
        return _nanoseconds(moment.replace(tzinfo=dt.UTC) - _EPOCH) - _offset(moment)

    def text(self, nanoseconds: int) -> str:
        """A stored time as ISO text, in the plant's zone if that is known."""
        moment = _from_epoch(nanoseconds)
        if self.zone:
            return moment.astimezone(ZoneInfo(self.zone)).isoformat()
        return (moment if self.utc else moment.replace(tzinfo=None)).isoformat()

    def latest(self, now: int) -> int:
        """The latest stored time that could stand for `now`, which is in UTC."""
        return now if self.utc else now + _EASTMOST

    def adopt(self, sensor: Sensor) -> Sensor:
        """The sensor on this time base. If it was fitted on plain plant time, its times are moved to UTC."""
        if sensor.origin.utc or not self.zone:
            return sensor
        zone = ZoneInfo(self.zone)

        def to_utc(local: int) -> int:
            return local - _offset(_from_epoch(local).replace(tzinfo=zone))

        grid = sensor.cleaner.grid
        trained = sensor.learner.trained
        if trained:
            start, end = trained
            grid = replace(grid, origin=(grid.origin + to_utc(end) - end) % grid.period)
            trained = to_utc(start), to_utc(end)
        return replace(
            sensor,
            cleaner=replace(sensor.cleaner, grid=grid),
            correction=replace(sensor.correction, learner=replace(sensor.learner, trained=trained)),
            maintenance=tuple(map(to_utc, sensor.maintenance)),
        )


@dataclass(frozen=True)
class Pace:
    """The source of the present time. The demo runs it faster than real time."""

    speed: float = 1.0
    start: int = field(default_factory=time.time_ns)

    def now(self) -> int:
        """The present, in UTC."""
        return self.start + round((time.time_ns() - self.start) * self.speed)

    def seconds(self, duration: int) -> float:
        """The real seconds that a duration in nanoseconds takes."""
        return duration / SECOND / self.speed


class SenderZone:
    """The zone of samples whose times have none. It is taken for this computer's until they show another.

    Samples that keep pace with the clock are live, so their lead over UTC is their zone's offset. A backlog
    runs faster than the clock, and shows nothing.
    """

    def __init__(self) -> None:
        self._offset: int | None = None
        self._lead: int | None = None
        self._steady_since = 0

    def local_time(self, now: int) -> int:
        """The sender's time at `now`, which is in UTC."""
        return computer_time(now) if self._offset is None else now + self._offset

    def observe(self, sample_time: int, now: int, slack: int) -> None:
        """Note that a sample came at `now`. A lead that changes by up to `slack` is steady."""
        lead = sample_time - now
        if self._lead is None or abs(lead - self._lead) > slack:
            self._lead = lead
            self._steady_since = now
        steady = now - self._steady_since >= 2 * slack
        ahead = sample_time > self.local_time(now) + slack  # No backlog is ahead, so that needs no wait.
        if _WESTMOST <= self._lead <= _EASTMOST and (steady or ahead):
            self._offset = round(self._lead / _ZONE_STEP) * _ZONE_STEP


def computer_time(now: int) -> int:
    """The local time of this computer at `now`, which is in UTC."""
    return now + time.localtime(now // SECOND).tm_gmtoff * SECOND


def offset_of(text: str) -> int:
    """The offset from UTC that an ISO time is written with. Zero if it has none."""
    return _offset(_datetime(text))


def _datetime(text: str) -> dt.datetime:
    try:
        moment = dt.datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"{text!r} is not an ISO time.", "Write it like 2025-03-14T08:00:00.") from None
    if not 1900 <= moment.year <= 2100:
        raise UserError(
            f"{text!r} is far in the {'past' if moment.year < 1900 else 'future'}.", "Check the year."
        )
    return moment


def _from_epoch(nanoseconds: int) -> dt.datetime:
    return _EPOCH + dt.timedelta(microseconds=nanoseconds // 1000)


def _offset(moment: dt.datetime) -> int:
    return _nanoseconds(moment.utcoffset() or dt.timedelta())


def _nanoseconds(duration: dt.timedelta) -> int:
    return duration // dt.timedelta.resolution * 1000
