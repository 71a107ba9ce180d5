"""Times and durations in whole nanoseconds. A time counts from 1970, in UTC or on the clock as written."""

import re
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import UserError, nearest_names

if TYPE_CHECKING:
    import pandas as pd

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": SECOND // 1000}

NEVER = 2**62
"""Later than any real time, yet small enough that adding a duration cannot overflow."""
LONG_AGO = -NEVER
NO_TIME = int(np.iinfo(np.int64).min)
"""A time that is not known. It has the same bits as NumPy's NaT."""
ORIGIN = 946_684_800 * SECOND
"""The time of the first row of data that has no dates: 2000-01-01."""


def parse_duration(text: str) -> int:
    """The nanoseconds in a duration such as `10s`, `15min`, `2h` or `1h30min`."""
    part = r"\s*(\d{1,9}(?:\.\d+)?)\s*(ms|s|min|h|d)"
    lowered = text.strip().lower()
    if lowered != "0" and not re.fullmatch(f"(?:{part})+", lowered):
        raise UserError(f"{text!r} is not a duration.", "Write it like 10s, 15min, 2h or 7d.")
    total = sum(round(float(number) * UNITS[unit]) for number, unit in re.findall(part, lowered))
    if total > 36500 * DAY:
        raise UserError(f"The duration {text!r} is over 100 years.", "Give a shorter one.")
    return total


def format_duration(nanoseconds: int) -> str:
    """A duration in the largest unit that shows it exactly, in the form `parse_duration` reads."""
    for unit, size in UNITS.items():
        if nanoseconds >= size and nanoseconds % size == 0:
            return f"{nanoseconds // size}{unit}"
    return f"{nanoseconds / SECOND:g}s"


def offset_text(nanoseconds: int) -> str:
    """An offset from UTC, such as `+08:00`."""
    hours, minutes = divmod(abs(nanoseconds) // MINUTE, 60)
    return f"{'-' if nanoseconds < 0 else '+'}{hours:02}:{minutes:02}"


def zone_name(name: str) -> str:
    """A time zone's name in its proper spelling."""
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = {zone.casefold(): zone for zone in sorted(available_timezones())}
    if name.casefold() not in zones:
        raise UserError(
            f"{name!r} is not a time zone.",
            "Give one such as UTC or Australia/Perth.",
            nearest_names(name, zones.values()),
        )
    return zones[name.casefold()]


def time_column(times: Ints, utc: bool, zone: str | None = None) -> "pd.DatetimeIndex":
    """The times as a pandas index. If they are UTC, it shows them in `zone`."""
    import pandas as pd  # Slow to import, and a command's help has no need of it.

    index = pd.DatetimeIndex(np.asarray(times, dtype=np.int64).view("datetime64[ns]"))
    return index.tz_localize("UTC").tz_convert(zone or "UTC") if utc else index


def rows_at(row_times: Ints, times: Ints) -> tuple[Ints, Bools]:
    """For each of `times`, an index into `row_times`, and whether that row has exactly this time."""
    index = np.minimum(row_times.searchsorted(times), len(row_times) - 1)
    return index, row_times[index] == times


def values_at(row_times: Ints, values: Floats, times: Ints) -> Floats:
    """The value of the row at each of `times`, or NaN where there is no such row."""
    index, exact = rows_at(row_times, times)
    return np.where(exact, values[index], np.nan)
