"""A network's passes over one tile of windows, written as a list of operations on matrices.

They compute what the CPU's `kernels` do, in the same `Layout`. A layer's values are matrices
[rows, steps * TILE], in which a step has a column for each window of the tile. A network has one stretch of
the device's memory: its optimiser's state, and then its work area.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.core.arrays import Floats32
from softgauge.models.recurrent.engine import GRADIENTS, PARTS
from softgauge.models.recurrent.kernels.layout import DENSE, GRU, LSTM, LayerPlan, Layout

TILE = 32
"""The windows that are worked on together: one for each thread of a warp."""

MULTIPLY, ADD_PRODUCT, GATHER, LOSS, FILL, DROP, RELU, RELU_BACK = range(8)
LSTM_STEP, LSTM_BACK, GRU_STEP, GRU_BACK = range(8, 12)
"""The kinds of operation. `kernel` says what each does with its operands."""

MATRIX = np.dtype(
    [(name, np.int32) for name in ("start", "rows", "columns", "row_step", "column_step")], align=True
)
"""Its element [i, j] lies at start + i * row_step + j * column_step in the network's memory."""
OPERATION = np.dtype(
    [("kind", np.int32), ("number", np.int32), *((name, MATRIX) for name in "abcd")], align=True
)
"""Up to four operands, of which `a` is written. `number` is FILL's value, or DROP's own part of the key."""


@dataclass(frozen=True)
class Program:
    """The operations that prepare the work area, then those of the forward pass, then the backward."""

    operations: NDArray[Any]
    forward: int
    backward: int
    """Where those two passes start."""
    size: int
    """Of the network's memory, in numbers. A product may read `TILE` rows beyond the last matrix."""


@lru_cache(maxsize=1)
def program_for(layout: Layout) -> Program:
    """The program for networks of this shape."""
    writer = _Writer(layout)
    layers = [_Layer(plan, layout, writer.memory) for plan in layout.plans]
    for layer in layers:
        writer.add(FILL, layer.stack[layer.plan.inputs : layer.plan.state], number=1)
        writer.add(FILL, layer.state_at(0))
    forward = len(writer.operations)
    writer.add(GATHER, layers[0].factors[: layers[0].plan.inputs])
    writer.forward(layers[0])
    for below, above in pairwise(layers):
        writer.hand_up(below, above)
        writer.forward(above)
    writer.add(LOSS, layers[-1].gates[:1])
    backward = len(writer.operations)
    for above, below in pairwise(reversed(layers)):
        writer.backward(above)
        writer.hand_down(above, below)
    writer.backward(layers[0])
    longest_row = max(max(layer.plan.pitch, layer.stack.shape[1]) for layer in layers)
    size = len(writer.memory) + TILE * longest_row
    return Program(np.array(writer.operations, OPERATION), forward, backward, size)


class _Layer:
    """A layer's matrices, as views of a stand-in for the device's memory. See `layout.Layer`."""

    def __init__(self, plan: LayerPlan, layout: Layout, memory: Floats32) -> None:
        def matrix(start: int, rows: int, columns: int) -> Floats32:
            return memory[start : start + rows * columns].reshape(rows, columns)

        work = len(PARTS) * layout.weight_count
        gradients = GRADIENTS * layout.weight_count
        self.plan = plan
        self.weights = matrix(plan.weights, plan.depth, plan.pitch)[:, : plan.sums]
        self.gradients = matrix(gradients + plan.weights, plan.depth, plan.pitch)[:, : plan.sums]
        self.stack = matrix(work + plan.stack * TILE, plan.stack_span, (plan.steps + 1) * TILE)
        self.gates = matrix(work + plan.gates * TILE, plan.gate_span, plan.steps * TILE)
        self.errors = matrix(work + plan.errors * TILE, plan.units, plan.steps * TILE)
        self.carry = matrix(work + plan.carry * TILE, plan.units, TILE)
        self.factors = self.stack[: plan.depth, :-TILE]
        """What the weights multiply, at every step."""

    def state_at(self, t: int) -> Floats32:
        """h, and below it any c, before step t."""
        return _at(self.stack[self.plan.state :], t)


class _Writer:
    """Collects operations. NumPy's slicing works out each operand's place, and no value is ever read."""

    def __init__(self, layout: Layout) -> None:
        self.memory = np.empty(len(PARTS) * layout.weight_count + TILE * layout.work_rows, np.float32)
        self.operations: list[tuple[Any, ...]] = []
        self._address = self.memory.ctypes.data

    def add(self, kind: int, *operands: Floats32, number: int = 0) -> None:
        places = [self._place(operand) for operand in operands]
        self.operations.append((kind, number, *places, *[0] * (4 - len(places))))

    def forward(self, layer: _Layer) -> None:
        """From a layer's stack to its gates and its states."""
        plan = layer.plan
        n = plan.units
        split = plan.inputs + 1  # A GRU's rows above this are the input's, and the rest the state's.
        weights = layer.weights.T
        if plan.kind == GRU:
            self.add(MULTIPLY, layer.gates[2 * n : 3 * n], weights[2 * n :, :split], layer.factors[:split])
        for t in range(plan.steps):
            gates = _at(layer.gates, t)
            factors = _at(layer.factors, t)
            if plan.kind == GRU:
                self.add(MULTIPLY, gates[: 2 * n], weights[: 2 * n], factors)
                self.add(MULTIPLY, gates[3 * n : 4 * n], weights[2 * n :, split:], factors[split:])
                self.add(GRU_STEP, layer.state_at(t + 1)[:n], gates, layer.state_at(t))
            else:
                self.add(MULTIPLY, gates[: plan.sums], weights, factors)
            if plan.kind == LSTM:
                self.add(LSTM_STEP, layer.state_at(t + 1)[:n], gates, layer.state_at(t))

    def backward(self, layer: _Layer) -> None:
        """From a layer's errors to the gradients of its sums, in its gates, and then of its weights."""
        plan = layer.plan
        n = plan.units
        gradients = layer.gradients
        if plan.kind == LSTM:
            self._lstm_backward(layer)
        elif plan.kind == GRU:
            self._gru_backward(layer)
            # The state's part of n's sum has a gradient of its own, in the fourth gate.
            split = plan.inputs + 1
            of_input, of_state = np.split(layer.gates[2 * n : 4 * n], 2)
            self.add(ADD_PRODUCT, gradients[:split, 2 * n :], layer.factors[:split], of_input.T)
            self.add(ADD_PRODUCT, gradients[split:, 2 * n :], layer.factors[split:], of_state.T)
            gradients = gradients[:, : 2 * n]
        elif plan.kind == DENSE:
            self.add(RELU_BACK, layer.gates[:n], layer.errors)
        self.add(ADD_PRODUCT, gradients, layer.factors, layer.gates[: gradients.shape[1]].T)

    def hand_up(self, below: _Layer, above: _Layer) -> None:
        """Copy a layer's outputs into the next one's stack. A dense layer takes only the last step."""
        inputs = above.factors[: above.plan.inputs]
        if below.plan.kind == DENSE:
            self.add(RELU, inputs, below.gates)
        else:
            outputs = below.stack[below.plan.state :, -above.plan.steps * TILE :]
            self.add(DROP, inputs, outputs, number=above.plan.stack)

    def hand_down(self, above: _Layer, below: _Layer) -> None:
        """The gradient of a layer's outputs, from that of the next one's sums."""
        columns = above.plan.steps * TILE
        errors = below.errors[:, -columns:]
        self.add(MULTIPLY, errors, above.weights[: len(errors)], above.gates[: above.plan.sums])
        if below.plan.kind != DENSE:
            self.add(DROP, errors, errors, number=above.plan.stack)
            self.add(FILL, below.errors[:, :-columns])

    def _place(self, matrix: Floats32) -> tuple[int, ...]:
        """A view of `memory`, as a `MATRIX`."""
        row_bytes, column_bytes = matrix.strides
        return (matrix.ctypes.data - self._address) // 4, *matrix.shape, row_bytes // 4, column_bytes // 4

    def _lstm_backward(self, layer: _Layer) -> None:
        n = layer.plan.units
        state_weights = layer.weights[layer.plan.state :]
        self.add(FILL, layer.carry)
        for t in reversed(range(layer.plan.steps)):
            gates = _at(layer.gates, t)
            self.add(LSTM_BACK, layer.carry, gates, layer.state_at(t), _at(layer.errors, t))
            if t:
                self.add(ADD_PRODUCT, _at(layer.errors, t - 1), state_weights[:n], gates[: 4 * n])
            if t and len(state_weights) > n:  # The peephole cell's gates also saw c.
                self.add(ADD_PRODUCT, layer.carry, state_weights[n:], gates[: 4 * n])

    def _gru_backward(self, layer: _Layer) -> None:
        n = layer.plan.units
        state_weights = layer.weights[layer.plan.state :]
        for t in reversed(range(layer.plan.steps)):
            gates = _at(layer.gates, t)
            errors_before = _at(layer.errors, t - 1) if t else layer.carry  # The carry is spare in a GRU.
            self.add(GRU_BACK, errors_before, gates, layer.state_at(t), _at(layer.errors, t))
            if t:
                self.add(ADD_PRODUCT, errors_before, state_weights[:, : 2 * n], gates[: 2 * n])
                self.add(ADD_PRODUCT, errors_before, state_weights[:, 2 * n :], gates[3 * n : 4 * n])


def _at(values: Floats32, t: int) -> Floats32:
    """The columns of step t."""
    return values[:, t * TILE : (t + 1) * TILE]
