"""Where the plant has run beyond its training, and lab results have borne the estimate out."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.signals import Bools, Floats
from softgauge.correction.clues import Clues

_AGREES, _DISAGREES = 2.0, 3.0
"""Usual errors."""
_MARGIN = 1.25
_FORGETTING = 0.99
_PACE = 0.05


@dataclass(frozen=True)
class Proven:
    off: Floats
    """How far each input has been off, as in `Clues`: [2, inputs], below its mean and above it."""
    low: float
    high: float
    """The blend's estimates that have been borne out."""
    agreed: bool
    """The last result bore the estimate out. One may do so by chance, so it takes two in a row."""
    variance: float = 1.0
    """Of the recent errors where no input was off, in usual errors. A short fit may understate it."""

    @classmethod
    def nowhere(cls, inputs: int) -> "Proven":
        return cls(np.zeros((2, inputs)), 1e30, -1e30, False)

    def after(self, clues: Clues, error: float) -> "Proven":
        """After a result that the estimate missed by so many usual errors."""
        off, estimate = _FORGETTING * self.off, float(clues.blend[0, 0])
        own = clues.off * (self._sides(clues) == np.arange(2)[:, None])
        error, variance = error / self._yardstick, self.variance
        if not own.any():
            variance += _PACE * ((min(error, _DISAGREES) * self._yardstick) ** 2 - variance)
        if error > _DISAGREES:
            off = np.where(own > 0, np.minimum(off, own / 2), off)
        if error > _AGREES or not self.agreed:
            return replace(self, off=off, agreed=error <= _AGREES, variance=variance)
        return Proven(np.maximum(off, own), min(self.low, estimate), max(self.high, estimate), True, variance)

    def forgiven(self, clues: Clues) -> Floats:
        """How much [rows, inputs] of each input's being off is no longer a reason for doubt."""
        if not np.count_nonzero(clues.off) or (self._yardstick == 1 and not np.count_nonzero(self.off)):
            return np.zeros(clues.off.shape)
        proven = _MARGIN * np.where(self._sides(clues), self.off[1], self.off[0])
        return clues.off - np.maximum(clues.off - proven, 0) / self._yardstick

    @property
    def _yardstick(self) -> float:
        return max(1.0, self.variance**0.5)

    def covers(self, clues: Clues) -> Bools:
        return (self.low <= clues.blend[:, 0]) & (clues.blend[:, 0] <= self.high)

    def _sides(self, clues: Clues) -> Bools:
        return clues.lags[:, : self.off.shape[1]] > 0
