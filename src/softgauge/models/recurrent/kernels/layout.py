"""Where the kernels of both engines keep a network's weights and intermediate values.

A layer has one matrix, [stack rows, sums], which multiplies its stack:

    dense      x, 1
    lstm       x, 1, h         (c follows in the stack, outside the product)
    peephole   x, 1, h, c
    gru        x, 1, 1, h      (one bias for the input and one for the state)
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softgauge.core.arrays import Floats32
from softgauge.models.recurrent.engine import AVERAGE, DECAYS, PARTS, WEIGHTS
from softgauge.models.recurrent.kernels.lanes import LANES, Numbers, Rows, inlined
from softgauge.models.recurrent.kernels.products import ACROSS
from softgauge.models.recurrent.network import Architecture, Network

LSTM, GRU, DENSE, OUTPUT = range(4)


class LayerPlan(NamedTuple):
    """One layer's sizes, and the offsets of its parts. The rest is explained in `Layer`."""

    kind: int
    steps: int
    inputs: int
    state: int
    units: int
    depth: int
    sums: int
    pitch: int
    stack_span: int
    gate_span: int
    weights: int
    stack: int
    gates: int
    errors: int
    carry: int


class Layer(NamedTuple):
    """A `LayerPlan` inside a kernel, with pointers for offsets."""

    kind: int
    steps: int
    inputs: int
    state: int
    """The row of the stack at which h starts."""
    units: int
    depth: int
    """Rows of the matrix."""
    sums: int
    """Columns of the matrix."""
    pitch: int
    """Numbers from one row of the matrix to the next."""
    stack_span: int
    gate_span: int
    weights: Numbers
    gradients: Numbers
    stack: Rows
    """[steps + 1, stack_span]. A step writes its state into the next stack; the first state is zero."""
    gates: Rows
    """[steps, gate_span]. Activations after the forward pass; the sums' gradients after the backward."""
    errors: Rows
    """[steps, units], the gradient of the layer's output."""
    carry: Rows
    """[units], the gradient of the LSTM's memory."""


class Net(NamedTuple):
    """A whole network inside a kernel."""

    plans: Any
    """From `Layout.table`."""
    work: Rows
    weights: Numbers
    gradients: Numbers


@inlined
def open_layer(net: Net, index: int) -> Layer:
    """The layer at this depth."""
    plans, work, weights, gradients = net
    plan = plans[index]
    return Layer(
        plan.kind,
        plan.steps,
        plan.inputs,
        plan.state,
        plan.units,
        plan.depth,
        plan.sums,
        plan.pitch,
        plan.stack_span,
        plan.gate_span,
        weights + plan.weights,
        gradients + plan.weights,
        work + plan.stack,
        work + plan.gates,
        work + plan.errors,
        work + plan.carry,
    )


@dataclass(frozen=True)
class Layout:
    """The places of one network's layers, in its packed weights and in its work area."""

    architecture: Architecture
    plans: tuple[LayerPlan, ...]
    weight_count: int
    """Numbers in the packed weights, padding included: a multiple of `LANES`."""
    work_rows: int
    """The size of the work area. A row has one number for each window of a tile."""

    @classmethod
    def of(cls, architecture: Architecture, channels: int) -> "Layout":
        plans = []
        weights = 0
        stack = 0
        for kind, inputs, units, depth, sums in _layer_sizes(architecture, channels):
            steps = architecture.window if kind in (LSTM, GRU) else 1
            state = inputs + (2 if kind == GRU else 1)
            pitch = _uneven(math.ceil(sums / ACROSS)) * ACROSS
            stack_span = _uneven(state + {LSTM: 2, GRU: 1}.get(kind, 0) * units)
            gate_span = _uneven({LSTM: 5, GRU: 4}.get(kind, 1) * units)
            gates = stack + (steps + 1) * stack_span
            errors = gates + steps * gate_span
            carry = errors + steps * units
            sizes = (kind, steps, inputs, state, units, depth, sums, pitch, stack_span, gate_span)
            plans.append(LayerPlan(*sizes, weights, stack, gates, errors, carry))
            weights += depth * pitch
            stack = carry + units
        # `correlate` reaches a little beyond the last layer's matrix and gates.
        return cls(architecture, tuple(plans), math.ceil((weights + ACROSS) / LANES) * LANES, stack + ACROSS)

    def table(self) -> NDArray[np.void]:
        """The plans as an array of records, which a kernel can take whatever the number of layers."""
        return np.array(list(self.plans), dtype=[(name, np.int64) for name in LayerPlan._fields])

    def new_work(self) -> Floats32:
        """[work_rows, LANES]: zero, but for the ones that multiply the biases."""
        work = _aligned_zeros(self.work_rows, LANES)
        for plan in self.plans:
            stack = work[plan.stack : plan.gates].reshape(-1, plan.stack_span, LANES)
            stack[:, plan.inputs : plan.state] = 1.0
        return work

    def new_state(self, network: Network) -> Floats32:
        """The optimiser's state [parts, weight_count] for a network that has taken no step."""
        state = _aligned_zeros(len(PARTS), self.weight_count)
        for view, array in zip(self._views(state[WEIGHTS]), network.weights, strict=True):
            view[...] = array
        state[AVERAGE] = state[WEIGHTS]
        for view in self._views(state[DECAYS]):
            view[...] = view.ndim == 2  # Biases do not decay: the output's has to hold the targets' mean.
        return state

    def unpack(self, packed: Floats32) -> Network:
        """The network whose weights are this part [weight_count] of a state."""
        return Network(self.architecture, tuple(view.copy() for view in self._views(packed)))

    def _views(self, packed: Floats32) -> Iterator[Floats32]:
        """Each array of `Network.weights`, where it lies in the packed weights."""
        for plan in self.plans:
            matrix = packed[plan.weights :][: plan.depth * plan.pitch].reshape(plan.depth, -1)[:, : plan.sums]
            yield matrix[: plan.inputs].T
            if plan.kind in (LSTM, GRU):
                yield matrix[plan.state :].T
            yield from matrix[plan.inputs : plan.state]


def _aligned_zeros(rows: int, columns: int) -> Floats32:
    """Zeros that start on a vector boundary, as `Rows` need."""
    spare = np.zeros(rows * columns + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + rows * columns].reshape(rows, columns)


def _layer_sizes(architecture: Architecture, channels: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Each layer's kind, inputs, units, and the rows and columns of its matrix."""
    layers = architecture.layer_shapes(channels)
    widths = (*architecture.units, *architecture.dense, 1)
    kinds = [GRU if architecture.cell == "gru" else LSTM] * len(architecture.units)
    kinds += [DENSE] * len(architecture.dense) + [OUTPUT]
    for kind, units, shapes in zip(kinds, widths, layers, strict=True):
        sums, inputs = shapes[0]
        yield kind, inputs, units, sum(shape[1] if len(shape) == 2 else 1 for shape in shapes), sums


def _uneven(span: int) -> int:
    """Walking memory in steps of a power of two would use only a few of the cache's sets."""
    return span | 1
