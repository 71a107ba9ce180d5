"""Whether each input is where it has been before, and in step with the others."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import Extent, Scale
from softgauge.clean.states import OperatingState, learn_states
from softgauge.core.signals import Bools, Floats

RANGE_MARGIN = 0.1
"""How far past its training range, as a share of that range, an input may go before it is held."""
FARTHEST = 100.0
"""Standard deviations. No reading counts as further off than this."""
_AS_LIKELY = 0.9
_MOST_ROWS = 25_000
_MOST_CELLS = 10_000_000


@dataclass(frozen=True)
class Placed:
    """Rows beside the nearest operating state. Arrays are [rows, tags], but for `novelty` [rows]."""

    values: Floats
    """Within the training range, and with lost ones inferred from the others."""
    outside: Bools
    unusual: Bools
    """In range, but among the furthest in its row from what the others say of it."""
    error: Floats
    """How far off each lost or flagged value may be, in standard deviations of its tag. Otherwise zero."""
    surprise: Floats
    """How far each value lies above what the others say of it, in standard deviations of that."""
    novelty: Floats
    """The row's distance from its state, over the distance that nearly all training rows kept within."""


@dataclass(frozen=True)
class Envelope:
    """Where the inputs lay in training, one by one and together."""

    low: Floats
    high: Floats
    scale: Scale
    states: tuple[OperatingState, ...]

    def apply(self, values: Floats) -> Placed:
        scores, lost = self._scores(values), np.isnan(values)
        states = self.states
        if len(states) == 1:
            return self._place(states[0], values, scores, lost)
        nearest = _nearest(states, scores, lost)
        if (nearest == nearest[0]).all():
            return self._place(states[nearest[0]], values, scores, lost)
        groups = {place: np.flatnonzero(nearest == place) for place in np.unique(nearest)}
        parts = [
            self._place(states[at], values[rows], scores[rows], lost[rows]) for at, rows in groups.items()
        ]
        order = np.argsort(np.concatenate(list(groups.values())))
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Placed(*(np.concatenate(column)[order] for column in columns))

    def within(self, values: Floats) -> Floats:
        """The `values` of `apply`, which only the rows with a lost one need their state for."""
        bounded = self._bounded(values)
        if len(rows := np.flatnonzero(np.isnan(values).any(axis=1))):
            bounded[rows] = self.apply(values[rows]).values
        return bounded

    def _bounded(self, values: Floats) -> Floats:
        return np.maximum(np.minimum(values, self.high), self.low)

    def states_of(self, values: Floats) -> list[OperatingState]:
        """The nearest one to each row."""
        return [self.states[at] for at in _nearest(self.states, self._scores(values), np.isnan(values))]

    def _scores(self, values: Floats) -> Floats:
        return np.maximum(np.minimum(self.scale.apply(values), FARTHEST), -FARTHEST)

    def _place(self, state: OperatingState, values: Floats, scores: Floats, lost: Bools) -> Placed:
        bounded = self._bounded(values)
        # A wild reading is held at the state's edge, or it would put all the other tags out of step.
        near = np.maximum(np.minimum(scores, state.high), state.low)
        beyond = scores - near
        if any_lost := np.count_nonzero(lost):
            rows = np.flatnonzero(lost.any(axis=1))
            near[rows] = whole = state.completed(near[rows], lost[rows])
            inferred = self.scale.invert(whole).clip(self.low, self.high)
            bounded[lost], beyond[lost] = inferred[lost[rows]], 0
        offsets, outside = near - state.centre, beyond != 0
        pull = state.pull(offsets)
        residual, distance = pull / state.precision, np.vecdot(pull, offsets)
        unusual = np.abs(residual) > state.max_residual
        if np.count_nonzero(outside):
            distance += np.vecdot(beyond, 2 * pull + beyond * state.precision)
            residual += beyond
        surprise = residual * np.sqrt(state.precision)
        if np.count_nonzero(unusual):
            # One wrong tag puts its neighbours out of step too, but by less.
            sizes = np.abs(surprise[rows := np.flatnonzero(unusual.any(axis=1))])
            unusual[rows] &= ~outside[rows] & (sizes >= _AS_LIKELY * sizes.max(axis=1, keepdims=True))
        error = np.abs(residual) * (outside | unusual)
        if any_lost:
            np.copyto(error, state.spread, where=lost)
        novelty = np.sqrt(np.maximum(distance, 0) / state.usual_distance)
        return Placed(bounded, outside, unusual, error, surprise, novelty)


def _nearest(states: tuple[OperatingState, ...], scores: Floats, lost: Bools) -> np.ndarray:
    """By the likelihood of each tag alone, with heavy tails, so that one wild tag does not decide."""
    costs = [np.log(each.spread + (scores - each.centre) ** 2 / each.spread) for each in states]
    return np.array(costs).sum(axis=2, where=~lost).argmin(axis=0)


def learn_envelope(values: Floats, extent: Extent, steady: Bools) -> Envelope:
    """From values [rows, tags]. Only `steady` rows make operating states."""
    low, high, scale = extent.low, extent.high, extent.scale("z-score")
    margin = RANGE_MARGIN * (high - low)
    rows = np.flatnonzero(steady)
    some = values[rows[:: 1 + len(rows) // min(_MOST_ROWS, _MOST_CELLS // values.shape[1])]]
    scores = scale.apply(np.where((some >= low) & (some <= high), some, np.nan))
    return Envelope(low - margin, high + margin, scale, learn_states(scores, scale.apply(0 * low)))
