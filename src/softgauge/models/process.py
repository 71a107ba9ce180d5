"""A Gaussian process as a blend member: its posterior mean, without the parts that drift in time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from softgauge.core.arrays import Floats, Floats32
from softgauge.core.storage import stored_as
from softgauge.models.formula import Formula
from softgauge.models.kernel import matern, softened
from softgauge.models.windows import Spans, WindowModel, Windows, in_parts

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
class Process(WindowModel):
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

    def from_windows(self, windows: Windows) -> Floats:
        estimates = windows.apply(self.spans, self.from_features)
        return estimates + self.under.from_windows(windows) if self.under else estimates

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
        # |x - c|^2 = [x, 1, x.x] . [-2 c, c.c, 1], which rounding may leave just below zero.
        on_axes = lags if self.axes is None else lags @ self.axes
        squares = np.column_stack([on_axes, np.ones(len(lags)), np.vecdot(lags, lags)]) @ self._centre_terms
        distances = np.sqrt(np.abs(squares, out=squares), out=squares)
        return estimates + matern(distances) @ self.dual_weights

    @cached_property
    def _centre_terms(self) -> Floats:
        """[-2 c, c.c, 1] for each centre c [axes + 2, examples]."""
        centres = self.centres.astype(float)
        return np.vstack([-2 * centres.T, np.vecdot(centres, centres), np.ones(len(centres))])
