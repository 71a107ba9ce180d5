"""How the target behaved in training: what later scores and limits are measured against."""

from dataclasses import dataclass

import numpy as np

from softgauge.core.quantiles import quantiles
from softgauge.core.signals import Bools, Floats

NEAR_ZERO = 0.05
"""Of the typical running value."""


@dataclass(frozen=True)
class TargetProfile:
    mean: float
    typical: float
    """The usual size of a running value."""
    has_off_state: bool
    running_mean: float
    floor: float | None
    """Set for a target that cannot be negative. No estimate or interval goes below it."""

    def near_zero(self, values: Floats) -> Bools:
        return np.abs(values) < NEAR_ZERO * self.typical


def typical_size(values: Floats) -> float:
    size = np.abs(values)
    return float(quantiles(size[size >= 0.25 * quantiles(size, 0.95)], 0.5))


def off_rows(values: Floats) -> Bools:
    """The values in a cluster at zero that stands clear of the rest. None, if there is no such cluster."""
    size, typical = np.abs(values), typical_size(values)
    off = size < NEAR_ZERO * typical
    between = ~off & (size < 6 * NEAR_ZERO * typical)
    return off & (off.mean() >= 0.01 and off.sum() > 2 * between.sum())


def learn_profile(values: Floats) -> TargetProfile:
    off, typical, lowest = off_rows(values), typical_size(values), float(values.min())
    floor = min(lowest, 0.0) if lowest > -NEAR_ZERO * typical else None
    return TargetProfile(float(values.mean()), typical, bool(off.any()), float(values[~off].mean()), floor)
