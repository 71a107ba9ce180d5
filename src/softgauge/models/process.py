"""A Gaussian process as a blend member: its posterior mean, without the parts that drift in time."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.core.storage import stored_as
from softgauge.models.formula import Formula
from softgauge.models.kernel import matern, softened
from softgauge.models.windows import Spans, in_parts

_CACHED_ROWS = 128
"""Few enough rows for their distances to all the centres to stay in the CPU's cache."""


@dataclass(frozen=True)
class ModeGains:
    """What each operating mode adds to the shared gains and bias. An unknown mode adds nothing."""

    column: int
    """The input that names the mode."""
    values: Floats32
    """The scaled value of that input in each mode [modes]."""
    weights: Floats
    """[lags, modes]."""
    biases: Floats
    """[modes]."""


@dataclass(frozen=True)
class Process:
    """With x the softened means [lags], the estimate is

    x @ weights + bias + the sum over the training examples of dual_weight * matern(|stretch * x - centre|).
    """

    spans: Spans
    weights: Floats
    bias: float
    stretch: Floats
    """The factor on each lag [lags] that turns distances into length scales."""
    centres: Floats32
    """The training examples' stretched lags, in the coordinates of `axes` [examples, axes]."""
    dual_weights: Annotated[Floats, stored_as("heights")]
    """K^-1 y, times the smooth part's variance [examples]."""
    modes: ModeGains | None = None
    under: Formula | None = None
    """The formula whose residual it learned, and whose estimate is added."""
    axes: Floats | None = None
    """An orthonormal basis [lags, axes] of the centres. With none, each lag is its own axis."""
    kind: Literal["process"] = "process"

    @property
    def window(self) -> int:
        return self.spans.window

    def estimate(self, history: Floats32, ends: Ints) -> Floats:
        estimates = self.spans.apply(self.from_features, history, ends)
        return estimates + self.under.estimate(history, ends) if self.under else estimates

    def from_features(self, means: Floats32) -> Floats:
        """The estimates [rows] from `Spans.means`, without the formula."""
        return in_parts(self._posterior_mean, means, _CACHED_ROWS)

    def _posterior_mean(self, means: Floats32) -> Floats:
        lags = softened(means).astype(float)
        estimates = lags @ self.weights + self.bias
        if self.modes:
            # The first span is the latest row alone, so it holds the mode.
            in_mode = means[:, self.modes.column, None] == self.modes.values
            estimates += ((lags @ self.modes.weights + self.modes.biases) * in_mode).sum(axis=1)
        lags *= self.stretch
        centres = self.centres.astype(float)
        # |x - c|^2 = x.x + c.c - 2 x.c
        products = (lags if self.axes is None else lags @ self.axes) @ centres.T
        squares = np.vecdot(lags, lags)[:, None] + np.vecdot(centres, centres) - 2 * products
        return estimates + matern(np.sqrt(np.maximum(squares, 0))) @ self.dual_weights
