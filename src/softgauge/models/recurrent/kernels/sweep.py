"""The CPU's one compiled entry point: a sweep over windows, to estimate or to learn from them."""

from typing import Any, NamedTuple

import numba
import numpy as np

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.recurrent.compiling import compiled, source_digest
from softgauge.models.recurrent.engine import (
    AVERAGE,
    BETA_1,
    BETA_2,
    DECAYS,
    EPSILON,
    GRADIENTS,
    MOMENTUM,
    SQUARES,
    WEIGHTS,
    StepRule,
)
from softgauge.models.recurrent.kernels.lanes import (
    LANES,
    Rows,
    as_numbers,
    as_rows,
    flush,
    kernel,
    spread,
    sqrt,
    total,
)
from softgauge.models.recurrent.kernels.layers import backward, forward
from softgauge.models.recurrent.kernels.layout import Layer, Net, open_layer

_TINY = 1e-30
"""Smaller parts of the optimiser's state are set to zero before they become denormal."""


class Windows(NamedTuple):
    """What the network reads."""

    series: Floats32
    """[rows, channels]"""
    ends: Ints
    stride: int
    offsets: Floats32
    """[windows, channels], added to every step of a window; or no rows at all."""
    scale: Floats32
    """[2, channels]: what is then subtracted, and the factor after that."""


class Targets(NamedTuple):
    """What to learn from the windows, as in `Draw`. With no values, the sweep only estimates."""

    values: Floats
    weights: Floats
    rule: StepRule
    dropout_key: int
    steps_taken: int


def _compile(digest: str) -> Any:
    def sweep(
        plans: Any, work: Floats32, state: Floats32, windows: Windows, targets: Targets, estimates: Floats
    ) -> None:
        """Write an estimate for each window, and take an Adam step after each batch if there are targets.

        `state` is the optimiser's, [parts, weight count]; for estimates alone, the weights' row is enough.
        """
        digest  # noqa: B018
        weights = as_numbers(state)
        net = Net(plans, as_rows(work), weights, weights + GRADIENTS * state.shape[1])
        bottom = open_layer(net, 0)
        top = open_layer(net, len(plans) - 1)
        rule = targets.rule
        learning = len(targets.values) > 0
        key = targets.dropout_key
        step = targets.steps_taken
        for batch_start in range(0, len(estimates), rule.batch):
            batch_stop = min(batch_start + rule.batch, len(estimates))
            for start in range(batch_start, batch_stop, LANES):
                used_lanes = min(LANES, batch_stop - start)
                key += len(work)
                _gather(bottom, windows, start, used_lanes)
                forward(net, rule.dropout, key)
                for lane in range(used_lanes):
                    estimates[start + lane] = as_numbers(top.gates)[lane]
                if learning:
                    _loss_gradient(top, targets, start, used_lanes, batch_stop - batch_start)
                    backward(net, rule.dropout, key)
            if learning:
                step += 1
                _adam_step(as_rows(state), state.shape[1] // LANES, step, rule)

    return compiled(numba.njit, numba.config, sweep, nogil=True, error_model="numpy")


@kernel
def _gather(layer: Layer, windows: Windows, start: int, used_lanes: int) -> None:
    """Copy windows into the first layer's stack. Spare lanes repeat the last one, to stay finite."""
    channels = layer.inputs
    series = as_numbers(windows.series)
    offsets = as_numbers(windows.offsets)
    for lane in range(LANES):
        window = start + min(lane, used_lanes - 1)
        first_row = windows.ends[window] - windows.stride * (layer.steps - 1)
        for t in range(layer.steps):
            row = series + (first_row + t * windows.stride) * channels
            x = as_numbers(layer.stack + t * layer.stack_span) + lane
            for k in range(channels):
                x[k * LANES] = row[k] + offsets[window * channels + k] if len(windows.offsets) else row[k]
    for t in range(layer.steps):
        inputs = layer.stack + t * layer.stack_span
        for k in range(channels):
            inputs[k] = (inputs[k] - windows.scale[0, k]) * windows.scale[1, k]


@kernel
def _loss_gradient(top: Layer, targets: Targets, start: int, used_lanes: int, batch: int) -> None:
    """The gradient of the batch's mean Huber loss: the squared error, continued as a line."""
    top.errors[0] = spread(0.0)
    huber = targets.rule.huber
    for lane in range(used_lanes):
        error = as_numbers(top.gates)[lane] - targets.values[start + lane]
        limited = min(max(error, -huber), huber)
        as_numbers(top.errors)[lane] = 2.0 * targets.weights[start + lane] * limited / batch


@kernel
def _adam_step(state: Rows, rows: int, step: int, rule: StepRule) -> None:
    """Take AdamW's step number `step` (from 1), and clear the gradients. Each part has `rows` rows."""
    weights = state + WEIGHTS * rows
    gradients = state + GRADIENTS * rows
    momentum = state + MOMENTUM * rows
    squares = state + SQUARES * rows
    decays = state + DECAYS * rows
    average = state + AVERAGE * rows
    squared_norm = spread(0.0)
    for j in range(rows):
        squared_norm += gradients[j] * gradients[j]
    clip = min(1.0, rule.clip_norm / (np.sqrt(total(squared_norm)) + 1e-6))
    # Both moments start at zero, and these factors take that bias out.
    second_correction = np.sqrt(1.0 - BETA_2 ** float(step))
    rate = rule.learning_rate * second_correction / (1.0 - BETA_1 ** float(step))
    for j in range(rows):
        gradient = gradients[j] * clip
        gradients[j] = spread(0.0)
        mean = flush(BETA_1 * momentum[j] + (1.0 - BETA_1) * gradient, _TINY)
        square = flush(BETA_2 * squares[j] + (1.0 - BETA_2) * gradient * gradient, _TINY)
        momentum[j] = mean
        squares[j] = square
        weight = weights[j]
        if rule.decay:
            weight = flush(weight - rule.decay * decays[j] * weight, _TINY)
        weights[j] = weight - rate * mean / (sqrt(square) + EPSILON * second_correction)
    if rule.averaging:
        # This share corrects for the start: the first average is the first weights.
        share = rule.averaging / (1.0 - (1.0 - rule.averaging) ** float(step))
        for j in range(rows):
            average[j] = flush(average[j] + share * (weights[j] - average[j]), _TINY)


sweep = _compile(source_digest())
