"""One step of Adam with gradient clipping, decoupled weight decay and a moving average, in one pass."""

from typing import NamedTuple

import numpy as np

from softgauge.models.recurrent.kernels.lanes import Rows, flush, kernel, spread, sqrt, total

WEIGHTS, GRADIENTS, MOMENTUM, SQUARES, DECAYS, AVERAGE = PARTS = range(6)
"""The optimiser's state is these arrays, one after another, each laid out like the packed weights."""

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
_TINY = 1e-30


class Rates(NamedTuple):
    learning: float = 0.0
    clip_norm: float = np.inf
    decay: float = 0.0
    """The share of each weight lost in a step."""
    averaging: float = 0.0
    """The newest weights' share in the moving average; zero for no average."""


@kernel
def adam_step(state: Rows, rows: int, step: int, rates: Rates) -> None:
    """Take step number `step` (from 1), and clear the gradients. Each part of `state` has `rows` rows."""
    weights, gradients, average = state + WEIGHTS * rows, state + GRADIENTS * rows, state + AVERAGE * rows
    momentum, squares, decays = state + MOMENTUM * rows, state + SQUARES * rows, state + DECAYS * rows
    clip = min(1.0, rates.clip_norm / (_norm(gradients, rows) + 1e-6))
    settled = np.sqrt(1.0 - BETA_2 ** float(step))
    rate = rates.learning * settled / (1.0 - BETA_1 ** float(step))
    for j in range(rows):
        gradient = gradients[j] * clip
        gradients[j] = spread(0.0)
        mean = flush(BETA_1 * momentum[j] + (1.0 - BETA_1) * gradient, _TINY)
        square = flush(BETA_2 * squares[j] + (1.0 - BETA_2) * gradient * gradient, _TINY)
        momentum[j], squares[j] = mean, square
        weight = weights[j]
        if rates.decay:
            weight = flush(weight - rates.decay * decays[j] * weight, _TINY)
        weights[j] = weight - rate * mean / (sqrt(square) + EPSILON * settled)
    if rates.averaging:
        # This share corrects for the start: the first average is the first weights.
        share = rates.averaging / (1.0 - (1.0 - rates.averaging) ** float(step))
        for j in range(rows):
            average[j] = flush(average[j] + share * (weights[j] - average[j]), _TINY)


@kernel
def _norm(values: Rows, rows: int) -> float:
    squares = spread(0.0)
    for j in range(rows):
        squares += values[j] * values[j]
    return np.sqrt(total(squares))
