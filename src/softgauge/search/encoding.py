"""The one encoding of a search space: every parameter is a coordinate between 0 and 1.

Chromosomes, particles and SQP all work on these coordinates. A whole number, a step or a choice owns a
stretch of the interval, so decoding is also the rounding.
"""

import math
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

Point = dict[str, float]


def encode(value: Any, distribution: BaseDistribution) -> float:
    """The coordinate of a parameter's value."""
    _, _, step, log = _axis(distribution)
    start, end = _ends(distribution)
    number = distribution.to_internal_repr(value)
    if start == end or (log and number <= 0):
        return 0.5
    if log and step:
        # The middle of the value's stretch, which on a log scale is not the value itself.
        number = math.sqrt((number - step / 2) * (number + step / 2))
    return clip(((math.log(number) if log else number) - start) / (end - start))


def decode(coordinate: float, distribution: BaseDistribution) -> Any:
    """The parameter's value at a coordinate: always of the right type and within bounds."""
    low, high, step, log = _axis(distribution)
    start, end = _ends(distribution)
    number = start + coordinate * (end - start)
    if log:
        number = math.exp(number)
    if step:
        number = low + round((number - low) / step) * step
    return distribution.to_external_repr(min(max(number, low), high))


def resolution(distribution: BaseDistribution) -> float:
    """The narrowest stretch that one value owns; 0 for a continuous parameter."""
    _, high, step, log = _axis(distribution)
    if not step:
        return 0.0
    start, end = _ends(distribution)
    return (end - math.log(high - step / 2) if log else step) / (end - start)


def point_of(trial: FrozenTrial) -> Point:
    """The coordinates of the parameters that a trial used."""
    # A running trial gains parameters while it is read.
    distributions = dict(trial.distributions)
    return {
        name: encode(value, distributions[name])
        for name, value in sorted(trial.params.items())
        if name in distributions
    }


def clip(coordinate: float) -> float:
    return min(max(coordinate, 0.0), 1.0)


def _axis(distribution: BaseDistribution) -> tuple[float, float, float, bool]:
    """Low, high, step (0 if continuous) and whether the scale is logarithmic."""
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    return distribution.low, distribution.high, distribution.step or 0, distribution.log


def _ends(distribution: BaseDistribution) -> tuple[float, float]:
    """What 0 and 1 stand for. Half a step is added at each end, so the bounds get a full share."""
    low, high, step, log = _axis(distribution)
    start, end = low - step / 2, high + step / 2
    return (math.log(start), math.log(end)) if log else (start, end)
