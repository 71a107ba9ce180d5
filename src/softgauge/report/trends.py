"""The points of an assessment that are plotted: long series cut down, on an axis that closes up long gaps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from softgauge.core.arrays import Floats, Ints
from softgauge.core.times import SECOND

_LONG_GAP = 0.02
_CLOSED_GAP = 0.004
_ALL_CLOSED_GAPS = 0.1
"""Shares of the time that has data."""
_MOST_CLOSED = 200


@dataclass(frozen=True)
class Timeline:
    """Spans of time laid along an axis, with the long gaps between them closed up."""

    spans: Ints
    places_s: Floats
    """Both are [spans, 2]: where each span starts and ends, in time and on the axis."""

    def place_s(self, times: ArrayLike) -> Floats:
        first = self.spans[0, 0]
        return np.interp(np.subtract(times, first), self.spans.ravel() - first, self.places_s.ravel())

    def time(self, places_s: ArrayLike) -> Ints:
        first = self.spans[0, 0]
        since = np.interp(np.asarray(places_s), self.places_s.ravel(), self.spans.ravel() - first)
        return first + since.round().astype(np.int64)


def gaps_between(times: Ints, period: int) -> Ints:
    """The times on each side [gaps, 2] of wherever these are more than a period apart."""
    before = np.flatnonzero(np.diff(times) > period)
    return np.column_stack([times[before], times[before + 1]])


def make_timeline(times: Ints, period: int) -> Timeline:
    """For rows at `times`, which are a period apart except at gaps."""
    return close_gaps(int(times[0]), int(times[-1]), gaps_between(times, period), len(times) * period)


def close_gaps(first: int, last: int, gaps: Ints, covered: int) -> Timeline:
    """`gaps` are [gaps, 2], in order, and `covered` is the time that has data."""
    lengths = gaps[:, 1] - gaps[:, 0]
    long = np.flatnonzero(lengths > _LONG_GAP * covered)
    closed = gaps[np.sort(long[np.argsort(-lengths[long], kind="stable")[:_MOST_CLOSED]])]
    starts, ends = np.r_[first, closed[:, 1]], np.r_[closed[:, 0], last]
    width = covered * min(_CLOSED_GAP, _ALL_CLOSED_GAPS / len(starts))
    places = np.r_[0, np.cumsum(ends - starts + width)[:-1]]
    return Timeline(
        np.column_stack([starts, ends]), np.column_stack([places, places + (ends - starts)]) / SECOND
    )
