"""Long series cut down to what a page can draw, with their peaks, troughs and gaps kept."""

from dataclasses import dataclass

import numpy as np

from softgauge.signals import Floats, Ints


@dataclass(frozen=True)
class Line:
    """Points in time order. A NaN value lifts the pen."""

    times: Ints
    values: Floats

    def __add__(self, later: "Line") -> "Line":
        return Line(np.r_[self.times, later.times], np.r_[self.values, later.values])


@dataclass(frozen=True)
class Band:
    """An interval's edges, NaN where it is broken."""

    times: Ints
    lower: Floats
    upper: Floats


def extremes(values: Floats, most: int) -> Ints:
    """The places of at most `most` known values: the lowest and highest of each run of neighbours."""
    known = np.flatnonzero(np.isfinite(values))
    if len(known) <= most:
        return known
    size = -(-len(known) // (most // 2))
    runs = np.pad(values[known], (0, -len(known) % size), mode="edge").reshape(-1, size)
    starts = size * np.arange(len(runs))
    return known[np.unique(np.r_[starts + runs.argmin(axis=1), starts + runs.argmax(axis=1)])]


def thin_line(times: Ints, values: Floats, stretch: Ints, most: int) -> Line:
    """`stretch` numbers the rows between gaps."""
    kept = extremes(values, most)
    breaks = _breaks(kept, values, stretch, most)
    return Line(
        np.insert(times[kept], breaks, times[kept][breaks - 1]), np.insert(values[kept], breaks, np.nan)
    )


def thin_band(times: Ints, lower: Floats, upper: Floats, stretch: Ints, most: int) -> Band:
    """Each point is as wide as the widest of the rows that it stands for."""
    known = np.flatnonzero(np.isfinite(lower))
    if not len(known):
        return Band(known, lower[known], upper[known])
    starts = np.arange(0, len(known), -(-len(known) // most))
    kept = known[starts]
    breaks = _breaks(kept, lower, stretch, most)
    return Band(
        np.insert(times[kept], breaks, times[kept][breaks - 1]),
        np.insert(np.minimum.reduceat(lower[known], starts), breaks, np.nan),
        np.insert(np.maximum.reduceat(upper[known], starts), breaks, np.nan),
    )


def _breaks(kept: Ints, values: Floats, stretch: Ints, most: int) -> Ints:
    """The kept points that follow a gap, or more rows without a value than thinning hides anyway."""
    unknown = np.cumsum(~np.isfinite(values))[kept]
    return np.flatnonzero((np.diff(stretch[kept]) != 0) | (np.diff(unknown) > len(values) // most)) + 1
