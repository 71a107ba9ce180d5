"""The spans of time that a fit uses: `--from`, `--to` and `--skip`, less any stray stamps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from softgauge.errors import UserError
from softgauge.fitting.settings import Settings
from softgauge.signals import DAY, Block, Bools, Ints, Samples

Clock = Callable[[str], int]
"""Reads a typed time."""

_MOST_STRAYS = 5


def chosen_times(times: Ints, settings: Settings, clock: Clock) -> Bools:
    chosen = np.ones(len(times), bool)
    if settings.start:
        chosen &= times >= clock(settings.start)
    if settings.end:
        chosen &= times < _end(settings.end, clock)
    for span in settings.skip:
        # A date may have slashes of its own, so the middle one divides.
        parts = span.split("/")
        start, end = "/".join(parts[: len(parts) // 2]), "/".join(parts[len(parts) // 2 :])
        if len(parts) % 2 or clock(start) >= _end(end, clock):
            raise UserError(
                f"--skip {span!r} is not a span. Write it like 2024-03-14T08:00/2024-03-15T20:00."
            )
        chosen &= (times < clock(start)) | (times >= _end(end, clock))
    return chosen


def _end(text: str, clock: Clock) -> int:
    """Just after the time, or after the whole day if only a date is given."""
    return clock(text) + (1 if ":" in text else DAY)


def strays(times: Ints) -> Bools:
    """The few stamps, such as 1970 or 2099, that lie further from the rest than the rest is long."""
    if len(times) <= 4 * _MOST_STRAYS:
        return np.zeros(len(times), bool)
    first, last = times[_MOST_STRAYS], times[-1 - _MOST_STRAYS]
    reach = max(float(last - first), 30 * DAY)
    return (times < first - reach) | (times > last + reach)


def keep_rows(samples: Samples, kept: Bools, carried: tuple[str, ...]) -> Samples:
    """Only these rows. A `carried` tag that changed in a dropped span starts the next at that value."""
    values, places = samples.block.values[kept], np.flatnonzero(kept)
    dropped_from = np.r_[0, places[:-1] + 1]
    for row in np.flatnonzero(dropped_from < places):
        for column in map(samples.tags.index, carried):
            entries = samples.block.values[dropped_from[row] : places[row] + 1, column]
            values[row, column] = next(iter(entries[~np.isnan(entries)][::-1]), np.nan)
    return replace(samples, block=Block(samples.block.times[kept], values))
