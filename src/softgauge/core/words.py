"""Numbers, times, units and settings as a reader wants them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from softgauge.core.samples import Samples, sample_interval
from softgauge.core.text import counted
from softgauge.core.times import MINUTE, ORIGIN, SECOND, UNITS

NOTHING = "-"
"""Stands in a table for a figure that does not exist."""


@dataclass(frozen=True)
class Clock:
    """How the data's times are written."""

    utc: bool
    """Whether the times are UTC. Otherwise they are as the source wrote them, in an unknown zone."""
    period: int
    row_interval: int | None = None
    """Set when the data had no times, so that a time stands for a row's number."""
    zone: str | None = None
    """The plant's zone, in which UTC times are shown."""

    @classmethod
    def of(cls, samples: Samples, period: int) -> "Clock":
        """The clock of these samples, for rows that are `period` apart."""
        return cls(samples.utc, period, None if samples.timed else sample_interval(samples), samples.zone)

    @property
    def zone_name(self) -> str:
        """What to call the zone in which times are shown."""
        return self.zone or ("UTC" if self.utc else "plant time")

    def minute(self, time: int) -> str:
        """A time to the minute, without its offset."""
        return f"{self._timestamp(time):%Y-%m-%d %H:%M}"

    def text(self, time: int) -> str:
        """A time with its offset, and with seconds if rows are under a minute apart. Or a row's number."""
        if self.row_interval:
            return f"row {self.row(time):,}"
        seconds = f"{self._timestamp(time)::%S}" if self.period < MINUTE else ""
        return self.minute(time) + seconds + self._offset(time)

    def span(self, first: int, last: int) -> str:
        """Two times, with their offset given once if it is the same."""
        return f"{self.text(first).removesuffix(self._offset(last))} to {self.text(last)}"

    def duration(self, nanoseconds: int) -> str:
        """A rounded duration, or a count of rows."""
        return counted(nanoseconds // self.row_interval, "row") if self.row_interval else about(nanoseconds)

    def exact(self, time: int) -> str | int:
        """A time for programs: ISO 8601, or the row's number."""
        return self.row(time) if self.row_interval else self._timestamp(time).isoformat()

    def row(self, time: int) -> int:
        """The number, from 1, of the row that a time stands for in data without times."""
        return (time - ORIGIN) // (self.row_interval or self.period) + 1

    def _timestamp(self, time: int) -> pd.Timestamp:
        return pd.Timestamp(int(time), tz=self.zone_name if self.utc else None)

    def _offset(self, time: int) -> str:
        if not self.utc:
            return ""
        return " UTC" if self.zone_name == "UTC" else " " + self._timestamp(time).isoformat()[-6:]


def number(value: float | None, digits: int = 3) -> str:
    """A number to that many significant figures, with no exponent in the range of plant values."""
    if value is None or not math.isfinite(value):
        return NOTHING
    if value == 0:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    exponent = math.floor(math.log10(abs(rounded)))
    if -5 < exponent < 9:
        return f"{value:,.{max(0, digits - 1 - exponent)}f}"
    return f"{value:.{digits - 1}e}"


def signed(value: float, digits: int = 3) -> str:
    """A `number` that has a plus sign if it is positive."""
    return ("+" if value > 0 else "") + number(value, digits)


def fixed(value: float | None) -> str:
    """A number to two decimals, as suits a correlation or R2. It is never written as -0.00."""
    return f"{value:z.2f}" if value is not None and abs(value) < 100 else number(value)


def share(value: float | None, decimals: int = 0) -> str:
    """A fraction as a percentage, which never rounds to all or to nothing."""
    if value is None or not math.isfinite(value):
        return NOTHING
    step = 10.0 ** (-2 - decimals)
    if 0 < value < step / 2:
        return f"<{step:.{decimals}%}"
    if 1 - step / 2 <= value < 1:
        return f">{1 - step:.{decimals}%}"
    return f"{value:,.{decimals}%}"


def about(nanoseconds: int) -> str:
    """A duration, rounded for reading."""
    for unit, size in UNITS.items():
        if nanoseconds >= 2 * size or nanoseconds == size:
            decimals = 1 if nanoseconds < 10 * size else 0
            return f"{round(nanoseconds / size, decimals):g} {unit}"
    return f"{nanoseconds / SECOND:.3g} s"


def with_unit(name: str, unit: str) -> str:
    """A name with its unit in brackets, unless it already ends in it, as a column's heading often does."""
    ends_in_unit = re.search(rf"[\s(\[_,]{re.escape(unit)}\s*[)\]]?$", name)
    return f"{name} ({unit})" if unit and not ends_in_unit else name


def setting_text(setting: Mapping[str, Any]) -> str:
    """Hyperparameters on one line."""
    return ", ".join(f"{name.replace('_', ' ')} {value_text(value)}" for name, value in setting.items())


def value_text(value: object) -> str:
    """A hyperparameter's value, such as `yes`, `0.001`, or `32+16` for two layers."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return "+".join(map(value_text, value)) or "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
