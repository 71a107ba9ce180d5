"""Whether each input is where it has been before, and in step with the others."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import FARTHEST, Extent, Scale
from softgauge.clean.states import OperatingState, learn_states
from softgauge.core.arrays import Bools, Columns, Floats

RANGE_MARGIN = 0.1
"""How far past its training range, as a share of that range, an input may go before it is held."""
_AS_LIKELY = 0.9
_MOST_ROWS = 25_000
_MOST_CELLS = 10_000_000


@dataclass(frozen=True)
class Placed(Columns):
    """Rows beside the nearest operating state. Arrays are [rows, tags]."""

    values: Floats
    """Within the training range, and with lost ones inferred from the others."""
    outside: Bools
    unusual: Bools
    """In range, but among the furthest in its row from what the others say of it."""
    error: Floats
    """How far off each lost or flagged value may be, in standard deviations of its tag. Otherwise zero."""
    residual_score: Floats
    """How far each value lies above what the others say of it, in standard deviations of that."""


@dataclass(frozen=True)
class Envelope:
    """Where the inputs lay in training, one by one and together."""

    low: Floats
    high: Floats
    scale: Scale
    states: tuple[OperatingState, ...]

    def apply(self, values: Floats) -> Placed:
        scores = self._scores(values)
        lost = np.isnan(values)
        nearest = _nearest(self.states, scores, lost)
        groups = {place: np.flatnonzero(nearest == place) for place in np.unique(nearest)}
        parts = (
            self._place(self.states[at], values[rows], scores[rows], lost[rows])
            for at, rows in groups.items()
        )
        return Placed.joined(*parts)[np.argsort(np.concatenate(list(groups.values())))]

    def within(self, values: Floats) -> Floats:
        """The `values` of `apply`, which only the rows with a lost one need their state for."""
        bounded = self._bounded(values)
        if len(rows := np.flatnonzero(np.isnan(values).any(axis=1))):
            bounded[rows] = self.apply(values[rows]).values
        return bounded

    def _bounded(self, values: Floats) -> Floats:
        return np.maximum(np.minimum(values, self.high), self.low)

    def _scores(self, values: Floats) -> Floats:
        return np.clip(self.scale.apply(values), -FARTHEST, FARTHEST)

    def _place(self, state: OperatingState, values: Floats, scores: Floats, lost: Bools) -> Placed:
        # A wild reading is held at the state's edge, or it would put all the other tags out of step.
        near = state.completed(np.clip(scores, state.low, state.high), lost)
        beyond = np.where(lost, 0, scores - near)
        outside = beyond != 0
        residual = state.residuals(near)
        unusual = (np.abs(residual) > state.max_residual) & ~outside
        residual += beyond
        residual_score = residual * np.sqrt(state.precision)
        # One wrong tag puts its neighbours out of step too, but by less.
        unusual &= np.abs(residual_score) >= _AS_LIKELY * np.abs(residual_score).max(axis=1, keepdims=True)
        error = np.where(lost, state.spread, np.abs(residual) * (outside | unusual))
        bounded = self._bounded(np.where(lost, self.scale.invert(near), values))
        return Placed(bounded, outside, unusual, error, residual_score)


def _nearest(states: tuple[OperatingState, ...], scores: Floats, lost: Bools) -> np.ndarray:
    """By the likelihood of each tag alone, with heavy tails, so that one wild tag does not decide."""
    if len(states) == 1:
        return np.zeros(len(scores), int)
    costs = [np.log(state.spread + (scores - state.centre) ** 2 / state.spread) for state in states]
    return np.array(costs).sum(axis=2, where=~lost).argmin(axis=0)


def learn_envelope(values: Floats, extent: Extent, steady: Bools) -> Envelope:
    """From values [rows, tags]. Only `steady` rows make operating states."""
    low, high, scale = extent.low, extent.high, extent.scale("z-score")
    margin = RANGE_MARGIN * (high - low)
    rows = np.flatnonzero(steady)
    some = values[rows[:: 1 + len(rows) // min(_MOST_ROWS, _MOST_CELLS // values.shape[1])]]
    scores = scale.apply(np.where((some >= low) & (some <= high), some, np.nan))
    return Envelope(low - margin, high + margin, scale, learn_states(scores, scale.apply(0 * low)))
