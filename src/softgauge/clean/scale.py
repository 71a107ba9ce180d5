"""Min-max and z-score scaling, with numbers from the training rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from softgauge.core.signals import Bools, Floats, Floats32

Scaling = Literal["z-score", "min-max"]
_FEW_LEVELS = 10


@dataclass(frozen=True)
class Scale:
    offset: Floats
    span: Floats

    def apply(self, values: Floats | Floats32) -> Floats:
        return (values - self.offset) / self.span

    def invert(self, scaled: Floats) -> Floats:
        return scaled * self.span + self.offset


def plausible(column: Floats) -> Floats:
    """A tag's finite values, less the few so wild that one of them would set its mean and range."""
    values = column[np.isfinite(column)]
    if not len(values):
        return np.zeros(1)
    values = values[_within_reach(values, values)]
    for extreme in values.min(), values.max():
        if _is_a_code(extreme, values):
            values = values[values != extreme]
    return values


def _within_reach(values: Floats, others: Floats) -> Bools:
    low, high = np.quantile(others, [0.01, 0.99], method="nearest")
    reach = 10 * (high - low) if high > low else np.inf
    return (values >= low - reach) & (values <= high + reach)


def _is_a_code(extreme: float, values: Floats) -> bool:
    """Whether one exact value stands far from all the rest, and is neither off (zero) nor a switch's on."""
    others = values[values != extreme]
    if not 0.01 <= 1 - len(others) / len(values) < 0.25 or abs(extreme) <= np.abs(others).max():
        return False
    measures = len(np.unique(others[:10_000])) > _FEW_LEVELS and np.abs(others).max() > 0.002 * abs(extreme)
    return measures and not _within_reach(np.array([extreme]), others)[0]


def learn_scale(values: Floats, scaling: Scaling) -> Scale:
    """The scale of each column of `values` [rows, tags]."""
    columns = map(plausible, values.T)
    pairs = [(c.mean(), c.std()) if scaling == "z-score" else (c.min(), np.ptp(c)) for c in columns]
    offset, span = np.array(pairs).T
    return Scale(offset, np.where(span > 1e-12 * np.abs(offset), span, 1.0))
