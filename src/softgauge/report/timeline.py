"""A time axis on which long gaps are closed up, so that a few days spread over a year stay readable."""

from dataclasses import dataclass

import numpy as np

from softgauge.signals import SECOND, Floats, Ints

_LONG_GAP = 0.02
_CLOSED_GAP = 0.004
_ALL_CLOSED_GAPS = 0.1
"""Shares of the time that has data."""
_MOST_CLOSED = 200


@dataclass(frozen=True)
class Timeline:
    """Spans of time laid end to end. Arrays are [spans]."""

    starts: Ints
    ends: Ints
    places_s: Floats
    """Where each span starts on the axis."""

    def place_s(self, times: Ints) -> Floats:
        span = np.maximum(self.starts.searchsorted(times, side="right") - 1, 0)
        return self.places_s[span] + (np.minimum(times, self.ends[span]) - self.starts[span]) / SECOND


def make_timeline(times: Ints, period: int) -> Timeline:
    """For rows at `times`, which are a period apart except at gaps."""
    covered, steps = len(times) * period, np.diff(times)
    long = np.flatnonzero(steps > max(period, _LONG_GAP * covered))
    closed = np.sort(long[np.argsort(-steps[long], kind="stable")[:_MOST_CLOSED]])
    starts, ends = times[np.r_[0, closed + 1]], times[np.r_[closed, -1]]
    width = covered * min(_CLOSED_GAP, _ALL_CLOSED_GAPS / len(starts))
    return Timeline(starts, ends, np.r_[0, np.cumsum(ends - starts + width)[:-1]] / SECOND)


def stretch_numbers(times: Ints, period: int) -> Ints:
    """Rows with no gap between them share a number."""
    return np.cumsum(np.diff(times, prepend=times[:1]) > period)
