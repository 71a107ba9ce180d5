"""The scale on which a target is modelled: linear, or logarithmic in its distance from a limit."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import Scale, Scaling
from softgauge.core.arrays import Floats, Floats32

_LARGEST_WARPED = 100.0
"""In natural logarithms. Beyond it the inverse would overflow."""


@dataclass(frozen=True)
class Warp:
    """factor * asinh((value - limit) / width): Johnson's SU transformation.

    Some widths from the limit it is the logarithm of the distance, on either side. So it serves a target
    that spans decades above a floor, and one that crowds under a ceiling. Unlike a logarithm, it also has a
    value for a result at the limit or beyond it.
    """

    limit: float
    width: float
    factor: float
    """It makes the slope 1 at the target's median, where an error so keeps its size."""

    def apply(self, values: Floats | Floats32) -> Floats:
        return self.factor * np.arcsinh((np.asarray(values, float) - self.limit) / self.width)

    def invert(self, warped: Floats) -> Floats:
        return self.limit + self.width * np.sinh(
            np.clip(warped / self.factor, -_LARGEST_WARPED, _LARGEST_WARPED)
        )

    def slope(self, values: Floats) -> Floats:
        return self.factor / np.hypot(values - self.limit, self.width)


@dataclass(frozen=True)
class TargetScale(Scale):
    """A warp, if there is one, and then a `Scale`."""

    warp: Warp | None = None

    def apply(self, values: Floats | Floats32) -> Floats:
        return super().apply(self.warp.apply(values) if self.warp else values)

    def invert(self, scaled: Floats) -> Floats:
        warped = super().invert(scaled)
        return self.warp.invert(warped) if self.warp else warped


def learn_target_scale(values: Floats, scaling: Scaling, warp: Warp | None = None) -> TargetScale:
    """From results without gross errors. With only one value, or none, its span is 1."""
    warped = warp.apply(values) if warp else values
    if not len(values):
        return TargetScale(np.zeros(1), np.ones(1))
    offset, span = (warped.mean(), warped.std()) if scaling == "z-score" else (warped.min(), np.ptp(warped))
    return TargetScale(np.array([offset]), np.array([span if np.ptp(warped) else 1.0]), warp)
