"""Spans of time that a user names, and the samples within them. Reading needs these too, without a fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from softgauge.core.arrays import Bools, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import Samples
from softgauge.core.times import time_column
from softgauge.fitting.settings import mistakes_in
from softgauge.historian.options import TimeSpan

ReadTime = Callable[[str, bool], int]
"""Reads a typed time, as a start or (with True) as an end."""


def within(times: Ints, span: TimeSpan, read: ReadTime) -> Bools:
    """Whether each time lies from the span's start to its end."""
    chosen = np.ones(len(times), bool)
    if span.start:
        with mistakes_in("start"):
            chosen &= times >= read(span.start, False)
    if span.end:
        with mistakes_in("end"):
            chosen &= times < read(span.end, True)
    return chosen


def span_times(span: str, read: ReadTime) -> tuple[int, int]:
    """The start and the end of a typed span. Its dates may have slashes too, so the middle one divides."""
    parts = span.split("/")
    middle = len(parts) // 2
    with mistakes_in("skip"):
        if len(parts) % 2 == 0:
            start = read("/".join(parts[:middle]), False)
            end = read("/".join(parts[middle:]), True)
            if start < end:
                return start, end
        raise UserError(f"{span!r} is not a span.", "Write it like 2024-03-14T08:00/2024-03-15T20:00.")


def span_of(samples: Samples) -> str:
    """The words "from ... to ..." for the time that the samples cover."""
    first, last = time_column(samples.block.times[[0, -1]], samples.utc, samples.zone)
    return f"from {first} to {last}"


def keep_rows(samples: Samples, kept: Bools, carried: tuple[str, ...]) -> Samples:
    """Only the `kept` rows. A `carried` tag that changed in a dropped span starts the next at that value."""
    block = samples.block[kept]
    kept_rows = np.flatnonzero(kept)
    dropped_from = np.r_[0, kept_rows[:-1] + 1]
    for row in np.flatnonzero(dropped_from < kept_rows):
        for column in map(samples.tags.index, carried):
            values = samples.block.values[dropped_from[row] : kept_rows[row] + 1, column]
            block.values[row, column] = np.r_[np.nan, values[~np.isnan(values)]][-1]
    return replace(samples, block=block)
