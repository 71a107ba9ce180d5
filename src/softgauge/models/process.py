"""The lasting part of a Gaussian process over tags and time: what it expects once all drift has faded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.formula import Formula
from softgauge.models.kernel import softened
from softgauge.models.windows import History, Spans

_CACHED_ROWS = 256
_MOST_ROUNDING = 5e-5
"""Of the target's spread."""
_SQUARES = np.float32(1e-8), np.float32(80**2)
"""Of distances. A bump is flat within the first, where rounding decides, and nothing beyond the second."""


@dataclass(frozen=True)
class ModeGains:
    """What each mode adds to the shared gains and bias. Another mode adds nothing."""

    column: int
    values: Floats32
    """The scaled input that stands for each mode [modes]."""
    weights: Floats
    """[lags, modes]."""
    biases: Floats


@dataclass(frozen=True)
class Process:
    """A linear filter, plus a bump around each of some training examples. Lags are softened span means."""

    spans: Spans
    weights: Floats
    bias: float
    stretch: Floats
    """The factor on each lag that makes a distance of one the bumps' width."""
    centres: Floats32
    """Stretched lags, along the axes [bumps, axes]."""
    heights: Floats
    modes: ModeGains | None = None
    under: Formula | None = None
    """It adds to this formula's estimate."""
    axes: Floats | None = None
    """A few orthonormal ones [lags, axes] that the centres lie along. With none, each lag is its own."""
    kind: Literal["process"] = "process"

    @property
    def window(self) -> int:
        return self.spans.window

    def estimate(self, history: History, ends: Ints) -> Floats:
        estimates = self.spans.apply(self.from_features, history, ends)
        return estimates + self.under.estimate(history, ends) if self.under else estimates

    def from_features(self, means: Floats32) -> Floats:
        """Without the formula. The first span is the latest row alone, so it holds the mode."""
        estimates = np.empty(len(means))
        for start in range(0, len(means), _CACHED_ROWS):
            estimates[start : start + _CACHED_ROWS] = self._of_few(means[start : start + _CACHED_ROWS])
        return estimates

    def _of_few(self, means: Floats32) -> Floats:
        lags = softened(means).astype(float)
        estimates = lags @ self.weights + self.bias
        if self.modes:
            own = means[:, self.modes.column, None] == self.modes.values
            estimates += ((lags @ self.modes.weights + self.modes.biases) * own).sum(axis=1)
        lags *= self.stretch
        point = np.ones((len(lags), len(self._to_squares)))
        point[:, :-2], point[:, -1] = lags if self.axes is None else lags @ self.axes, np.vecdot(lags, lags)
        # Sums are taken in double precision, so that no estimate depends on how many are taken together.
        distance: np.ndarray = (point @ self._to_squares).astype(self._precision, copy=False)
        np.sqrt(distance.clip(*_SQUARES, out=distance), out=distance)
        growth = np.exp(distance)
        distance += 1
        distance /= growth
        return estimates + distance @ self.heights

    @cached_property
    def _precision(self) -> type:
        """Of the bumps. Single is faster, but tall ones nearly cancel, which leaves their rounding."""
        rounding = np.linalg.norm(self.heights) * np.finfo(np.float32).eps
        return np.float32 if rounding < _MOST_ROUNDING else np.float64

    @cached_property
    def _to_squares(self) -> Floats:
        """From a point, a one and the point's squared size, to its squared distance from each centre."""
        centres = self.centres.astype(float)
        return np.vstack([-2 * centres.T, (centres**2).sum(axis=1), np.ones(len(centres))])
