"""The one compiled entry point: a sweep over windows, to estimate or to learn from them."""

import hashlib
from importlib import resources
from typing import Any, NamedTuple

from numba import njit

from softgauge.models.recurrent.kernels import layers
from softgauge.models.recurrent.kernels.adam import GRADIENTS, Rates, adam_step
from softgauge.models.recurrent.kernels.lanes import (
    LANES,
    Rows,
    as_numbers,
    as_rows,
    inlined,
    kernel,
    spread,
    uniform,
    where_positive,
)
from softgauge.models.recurrent.kernels.layout import DENSE, GRU, LSTM, Layer, open_layer
from softgauge.models.recurrent.kernels.products import multiply
from softgauge.signals import Floats, Floats32, Ints


class Windows(NamedTuple):
    series: Floats32
    """[rows, channels]"""
    ends: Ints
    stride: int
    offsets: Floats32
    """[windows, channels], added to every step of a window; or no rows at all."""


class Lesson(NamedTuple):
    """What to learn from the windows. With no targets, the sweep only estimates."""

    targets: Floats
    weights: Floats
    batch: int
    huber: float
    dropout: float
    dropout_key: int
    steps_taken: int
    rates: Rates


def _compile(sources: str) -> Any:
    def sweep(
        plans: Any, work: Floats32, state: Floats32, windows: Windows, lesson: Lesson, estimates: Floats
    ) -> None:
        """Write an estimate for each window, and take an Adam step after each batch if there are targets.

        `state` is the optimiser's, [parts, weight count]; for estimates alone, the weights' row is enough.
        """
        # Numba's cache notices edits to this file alone, but its key includes a closure's contents.
        sources  # noqa: B018
        count, learning, last = len(estimates), len(lesson.targets) > 0, len(plans) - 1
        rows, weights = as_rows(work), as_numbers(state)
        gradients = weights + GRADIENTS * state.shape[1]
        bottom = open_layer(plans[0], rows, weights, gradients)
        top = open_layer(plans[last], rows, weights, gradients)
        key, step = lesson.dropout_key, lesson.steps_taken
        for batch_start in range(0, count, lesson.batch):
            batch_stop = min(batch_start + lesson.batch, count)
            for start in range(batch_start, batch_stop, LANES):
                live = min(LANES, batch_stop - start)
                key += len(work)
                _gather(bottom, windows, start, live)
                layer = bottom
                for index in range(last + 1):
                    below, layer = layer, open_layer(plans[index], rows, weights, gradients)
                    if index:
                        _hand_up(below, layer, lesson.dropout, key + plans[index].stack)
                    _forward(layer)
                for lane in range(live):
                    estimates[start + lane] = as_numbers(top.gates)[lane]
                if not learning:
                    continue
                _start_errors(top, lesson, start, live, batch_stop - batch_start)
                for index in range(last, -1, -1):
                    above, layer = layer, open_layer(plans[index], rows, weights, gradients)
                    if index < last:
                        _hand_down(above, layer, lesson.dropout, key + plans[index + 1].stack)
                    _backward(layer)
            if learning:
                step += 1
                adam_step(as_rows(state), state.shape[1] // LANES, step, lesson.rates)

    try:
        return njit(nogil=True, error_model="numpy", cache=True)(sweep)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return njit(nogil=True, error_model="numpy")(sweep)


@kernel
def _gather(layer: Layer, windows: Windows, start: int, live: int) -> None:
    """Copy windows into the first layer's stack. Spare lanes repeat the last one, to stay finite."""
    channels, series, offsets = layer.inputs, as_numbers(windows.series), as_numbers(windows.offsets)
    for lane in range(LANES):
        window = start + min(lane, live - 1)
        first_row = windows.ends[window] - windows.stride * (layer.steps - 1)
        for t in range(layer.steps):
            row = series + (first_row + t * windows.stride) * channels
            x = as_numbers(layer.stack + t * layer.stack_span) + lane
            for k in range(channels):
                x[k * LANES] = row[k] + offsets[window * channels + k] if len(windows.offsets) else row[k]


@kernel
def _start_errors(top: Layer, lesson: Lesson, start: int, live: int, batch: int) -> None:
    """The gradient of the batch's mean loss: the squared error, continued as a line beyond `huber`."""
    top.errors[0] = spread(0.0)
    estimates, errors = as_numbers(top.gates), as_numbers(top.errors)
    for lane in range(live):
        error = estimates[lane] - lesson.targets[start + lane]
        errors[lane] = (
            2.0 * lesson.weights[start + lane] * min(max(error, -lesson.huber), lesson.huber) / batch
        )


@inlined
def _forward(layer: Layer) -> None:
    if layer.kind == LSTM:
        layers.lstm_forward(layer)
    elif layer.kind == GRU:
        layers.gru_forward(layer)
    else:
        layers.dense_forward(layer)


@inlined
def _backward(layer: Layer) -> None:
    if layer.kind == LSTM:
        layers.lstm_backward(layer)
    elif layer.kind == GRU:
        layers.gru_backward(layer)
    else:
        layers.dense_backward(layer)


@kernel
def _hand_up(below: Layer, above: Layer, dropout: float, key: int) -> None:
    """Copy a layer's outputs into the next one's stack. A dense layer takes only the last step."""
    skipped = below.steps - above.steps
    for t in range(above.steps):
        outputs = below.gates
        if below.kind != DENSE:
            state = below.inputs + (2 if below.kind == GRU else 1)
            outputs = below.stack + ((skipped + t + 1) * below.stack_span + state)
        _drop(above.stack + t * above.stack_span, outputs, below, dropout, key + t * below.units)


@kernel
def _hand_down(above: Layer, below: Layer, dropout: float, key: int) -> None:
    """The gradient of a layer's outputs, from that of the next one's sums."""
    n, skipped = below.units, below.steps - above.steps
    for j in range(skipped * n):
        below.errors[j] = spread(0.0)
    for t in range(above.steps):
        errors, gates = below.errors + (skipped + t) * n, above.gates + t * above.gate_span
        multiply(errors, n, above.weights, above.pitch, 1, gates, above.sums, False)
        _drop(errors, errors, below, dropout, key + t * n)


@kernel
def _drop(out: Rows, values: Rows, layer: Layer, dropout: float, key: int) -> None:
    """Copy one step's values, with dropout if the layer is recurrent. The same key gives the same mask."""
    if dropout and layer.kind != DENSE:
        scale = spread(1.0 / (1.0 - dropout))
        for j in range(layer.units):
            out[j] = where_positive(uniform(key + j) - dropout, values[j] * scale)
    else:
        for j in range(layer.units):
            out[j] = values[j]


def _digest_sources() -> str:
    files = sorted(
        resources.files("softgauge.models.recurrent.kernels").iterdir(), key=lambda file: file.name
    )
    return hashlib.sha256(
        b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    ).hexdigest()


sweep = _compile(_digest_sources())
