"""Scales for the inputs and the target: z-score or min-max, and a warp for a skewed target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from softgauge.core.arrays import Floats, Floats32

Scaling = Literal["z-score", "min-max"]

FARTHEST = 100.0
"""No reading counts as more standard deviations off than this, so that a wild one cannot swamp a sum."""
UNUSUAL = 0.01
"""The share of training rows that a learned limit leaves out, since training data has faults too."""
USUAL = 1 - UNUSUAL
RARE = UNUSUAL / 10
"""The same, for a limit that healthy data should nearly never cross."""

_WILD = 10
"""A value is wild if it lies beyond a tag's usual range by this many times that range."""
_FEW_LEVELS = 10
"""A tag with no more distinct values than this is a switch or a selector, not a measurement."""


@dataclass(frozen=True)
class Scale:
    """scaled = (value - offset) / span. Arrays are [tags]."""

    offset: Floats
    span: Floats

    def apply(self, values: Floats | Floats32) -> Floats:
        return (values - self.offset) / self.span

    def invert(self, scaled: Floats) -> Floats:
        return scaled * self.span + self.offset


def capped(scores: Floats) -> Floats:
    """Z-scores, limited to ±`FARTHEST`."""
    return scores.clip(-FARTHEST, FARTHEST)


def clamped(values: Floats, low: Floats, high: Floats) -> Floats:
    """The values [rows, tags] within each tag's limits. With arrays for limits, `clip` is twice as slow."""
    return np.minimum(np.maximum(values, low), high)


class TagStatistics(NamedTuple):
    """The range, mean and standard deviation of each tag. Arrays are [tags]."""

    low: Floats
    high: Floats
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, columns: Iterable[Floats]) -> "TagStatistics":
        """From the finite values of each tag."""
        table = np.array([(column.min(), column.max(), column.mean(), column.std()) for column in columns])
        return cls(*table.T.copy())

    def scale(self, scaling: Scaling) -> Scale:
        """A tag that is constant but for rounding gets a span of 1."""
        offset = self.mean if scaling == "z-score" else self.low
        span = self.deviation if scaling == "z-score" else self.high - self.low
        return Scale(offset, np.where(span > 1e-12 * np.abs(offset), span, 1.0))


def learn_scale(values: Floats, scaling: Scaling) -> Scale:
    """The scale of each column of `values` [rows, tags], from its plausible values."""
    return TagStatistics.of(map(plausible, values.T)).scale(scaling)


def plausible(column: Floats) -> Floats:
    """A tag's finite values, sorted, without those so wild that they would set its mean and its range."""
    values = np.sort(column[np.isfinite(column)])
    if not len(values):
        return np.zeros(1)
    values = values[~_is_wild(values, values)]
    for extreme in values[0], values[-1]:
        if _is_failure_value(extreme, values):
            values = values[values != extreme]
    return values


def _is_wild(values: Floats | float, ordered: Floats) -> np.ndarray:
    """Whether each value lies far outside the usual range of the sorted values `ordered`."""
    low, high = (ordered[round(share * (len(ordered) - 1))] for share in (UNUSUAL, USUAL))
    reach = _WILD * (high - low) if high > low else np.inf
    return (values < low - reach) | (values > high + reach)


def _is_failure_value(extreme: float, ordered: Floats) -> bool:
    """Whether a tag's lowest or highest value is the fixed one that its transmitter gives when it fails.

    Such a value is too frequent for `_is_wild` to see, but is still a clear minority.
    """
    repeats = ordered == extreme
    if not UNUSUAL <= repeats.mean() < 0.25:
        return False
    others = ordered[~repeats]
    is_measurement = np.count_nonzero(np.diff(others)) >= _FEW_LEVELS
    # If it is the smaller in size, the extreme is "off". If the others are next to nothing, it is "on".
    is_level = not 0.002 * abs(extreme) < np.abs(others).max() < abs(extreme)
    return bool(is_measurement and not is_level and _is_wild(extreme, others))


@dataclass(frozen=True)
class Warp:
    """Johnson's SU transformation: warped = factor * asinh((value - limit) / width).

    A few widths from the limit, on either side, it is the logarithm of the distance. So it serves a target
    that spans decades above a floor, and one that crowds under a ceiling. Unlike a logarithm, it also has a
    value for a result at the limit or beyond it.
    """

    limit: float
    width: float
    factor: float
    """It makes the slope 1 at the target's median, so that an error there keeps its size."""

    def apply(self, values: Floats | Floats32) -> Floats:
        return self.factor * np.arcsinh((np.asarray(values, float) - self.limit) / self.width)

    def invert(self, warped: Floats) -> Floats:
        return self.limit + self.width * np.sinh(capped(warped / self.factor))  # The cap prevents overflow.

    def slope(self, values: Floats) -> Floats:
        """The derivative of `apply`."""
        return self.factor / np.hypot(values - self.limit, self.width)


@dataclass(frozen=True)
class TargetScale(Scale):
    """The scale on which a target is modelled: a warp, if there is one, and then a linear `Scale`."""

    warp: Warp | None = None

    def apply(self, values: Floats | Floats32) -> Floats:
        return super().apply(self.warp.apply(values) if self.warp else values)

    def invert(self, scaled: Floats) -> Floats:
        warped = super().invert(scaled)
        return self.warp.invert(warped) if self.warp else warped


def learn_target_scale(values: Floats, scaling: Scaling, warp: Warp | None = None) -> TargetScale:
    """The scale of lab results [results]. All of them count, since gross errors were screened out before."""
    if not len(values):
        return TargetScale(np.zeros(1), np.ones(1))
    linear = TagStatistics.of([warp.apply(values) if warp else values]).scale(scaling)
    return TargetScale(linear.offset, linear.span, warp)
