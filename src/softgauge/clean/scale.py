"""Min-max and z-score scaling, with numbers from the training rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from softgauge.core.arrays import Floats, Floats32

Scaling = Literal["z-score", "min-max"]
FARTHEST = 100.0
"""Standard deviations. No reading counts as further off than this."""
_FEW_LEVELS = 10
_LARGEST = float(np.finfo(float).max)


@dataclass(frozen=True)
class Scale:
    offset: Floats
    span: Floats

    def apply(self, values: Floats | Floats32) -> Floats:
        return (values - self.offset) / self.span

    def invert(self, scaled: Floats) -> Floats:
        return scaled * self.span + self.offset


def plausible(column: Floats) -> Floats:
    """A tag's finite values in order, less the few so wild that one of them would set its mean and range."""
    values = _between(np.sort(column), -_LARGEST, _LARGEST)
    if not len(values):
        return np.zeros(1)
    values = _between(values, *_reach(values))
    for extreme in values[0], values[-1]:
        if _is_a_code(extreme, values):
            values = values[values != extreme]
    return values


def _between(ordered: Floats, low: float, high: float) -> Floats:
    return ordered[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]


def _reach(ordered: Floats) -> tuple[float, float]:
    low, high = (ordered[round(share * (len(ordered) - 1))] for share in (0.01, 0.99))
    reach = 10 * (high - low) if high > low else np.inf
    return low - reach, high + reach


def _is_a_code(extreme: float, ordered: Floats) -> bool:
    """Whether one exact value stands far from all the rest, and is neither off (zero) nor a switch's on."""
    if not 0.01 <= len(_between(ordered, extreme, extreme)) / len(ordered) < 0.25:
        return False
    others = ordered[ordered != extreme]
    low, high = _reach(others)
    measures = int(np.count_nonzero(np.diff(others))) >= _FEW_LEVELS
    return (
        measures and 0.002 * abs(extreme) < np.abs(others).max() < abs(extreme) and not low <= extreme <= high
    )


class Extent(NamedTuple):
    """Of each tag's plausible values."""

    low: Floats
    high: Floats
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, values: Floats) -> "Extent":
        return cls(*np.array([(c[0], c[-1], c.mean(), c.std()) for c in map(plausible, values.T)]).T.copy())

    def scale(self, scaling: Scaling) -> Scale:
        offset, span = (
            (self.mean, self.deviation) if scaling == "z-score" else (self.low, self.high - self.low)
        )
        return Scale(offset, np.where(span > 1e-12 * np.abs(offset), span, 1.0))


def learn_scale(values: Floats, scaling: Scaling) -> Scale:
    """The scale of each column of `values` [rows, tags]."""
    return Extent.of(values).scale(scaling)
