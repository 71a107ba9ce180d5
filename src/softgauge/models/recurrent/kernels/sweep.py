"""The one compiled entry point: a sweep over windows, to estimate or to learn from them."""

import hashlib
from importlib import resources
from typing import Any, NamedTuple

from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.recurrent.compiling import compiled
from softgauge.models.recurrent.kernels.adam import GRADIENTS, Rates, adam_step
from softgauge.models.recurrent.kernels.lanes import LANES, as_numbers, as_rows, kernel, spread
from softgauge.models.recurrent.kernels.layout import Layer, Net, open_layer
from softgauge.models.recurrent.kernels.passes import backward, forward


class Windows(NamedTuple):
    series: Floats32
    """[rows, channels]"""
    ends: Ints
    stride: int
    offsets: Floats32
    """[windows, channels], added to every step of a window; or no rows at all."""
    scale: Floats32
    """[2, channels]: what is then subtracted, and the factor after that; or no rows at all."""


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
        rows, weights = as_rows(work), as_numbers(state)
        net = Net(plans, rows, weights, weights + GRADIENTS * state.shape[1])
        bottom, top = open_layer(net, 0), open_layer(net, len(plans) - 1)
        learning, key, step = len(lesson.targets) > 0, lesson.dropout_key, lesson.steps_taken
        for batch_start in range(0, len(estimates), lesson.batch):
            batch_stop = min(batch_start + lesson.batch, len(estimates))
            for start in range(batch_start, batch_stop, LANES):
                live = min(LANES, batch_stop - start)
                key += len(work)
                _gather(bottom, windows, start, live)
                forward(net, lesson.dropout, key)
                for lane in range(live):
                    estimates[start + lane] = as_numbers(top.gates)[lane]
                if learning:
                    _start_errors(top, lesson, start, live, batch_stop - batch_start)
                    backward(net, lesson.dropout, key)
            if learning:
                step += 1
                adam_step(as_rows(state), state.shape[1] // LANES, step, lesson.rates)

    return compiled(sweep, nogil=True, error_model="numpy")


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
    if len(windows.scale):
        for t in range(layer.steps):
            step = layer.stack + t * layer.stack_span
            for k in range(channels):
                step[k] = (step[k] - windows.scale[0, k]) * windows.scale[1, k]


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


def _digest_sources() -> str:
    files = sorted(
        resources.files("softgauge.models.recurrent.kernels").iterdir(), key=lambda file: file.name
    )
    return hashlib.sha256(
        b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    ).hexdigest()


sweep = _compile(_digest_sources())
