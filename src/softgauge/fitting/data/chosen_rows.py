"""The rows that `start=`, `end=` and `skip=` leave, less those with stray stamps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from softgauge.clean.wiring import Wiring
from softgauge.core.errors import UserError
from softgauge.core.signals import Block, Bools, Ints, Samples
from softgauge.core.times import DAY, time_column
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources

ReadTime = Callable[[str, bool], int]
"""Reads a typed time, as a start or (with True) as an end."""
_MOST_STRAYS = 5


def chosen_samples(sources: Sources, settings: Settings, wiring: Wiring, notes: list[str]) -> Samples:
    samples, times = sources.samples, sources.samples.block.times
    if (stray := strays(times)).any():
        example = time_column(times[stray], samples.utc, samples.zone)[0]
        notes.append(
            f"{stray.sum()} rows are dated far from all the others, such as {example}, and are not used."
        )
    chosen = chosen_times(times, settings, sources.time) & ~stray
    if not chosen.any():
        raise UserError(f"`start=`, `end=` and `skip=` leave no rows. The data runs {span_of(samples)}.")
    return samples if chosen.all() else keep_rows(samples, chosen, wiring.tags)


def span_of(samples: Samples) -> str:
    first, last = time_column(samples.block.times[[0, -1]], samples.utc, samples.zone)
    return f"from {first} to {last}"


def chosen_times(times: Ints, settings: Settings, read: ReadTime) -> Bools:
    chosen = np.ones(len(times), bool)
    if settings.start:
        chosen &= times >= read(settings.start, False)
    if settings.end:
        chosen &= times < read(settings.end, True)
    for span in settings.skip:
        start, end = span_times(span, read)
        chosen &= (times < start) | (times >= end)
    return chosen


def span_times(span: str, read: ReadTime) -> tuple[int, int]:
    # A date may have slashes of its own, so the middle one divides.
    parts = span.split("/")
    start, end = "/".join(parts[: len(parts) // 2]), "/".join(parts[len(parts) // 2 :])
    if len(parts) % 2 or read(start, False) >= read(end, True):
        raise UserError(f"`skip=` {span!r} is not a span. Write it like 2024-03-14T08:00/2024-03-15T20:00.")
    return read(start, False), read(end, True)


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
