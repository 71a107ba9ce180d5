"""Each kind of layer, forward and backward, on one tile of `LANES` windows.

A backward pass starts from `layer.errors`, leaves the gradients of the sums in `layer.gates`, and adds the
weights' gradients to `layer.gradients`. The state before the first step is zero, so its products are skipped.
"""

from softgauge.models.recurrent.kernels.activations import sigmoid, tanh
from softgauge.models.recurrent.kernels.lanes import at_least, flush, kernel, spread, where_positive
from softgauge.models.recurrent.kernels.layout import DENSE, Layer
from softgauge.models.recurrent.kernels.products import correlate, multiply

_FADED = 1e-15
"""A gradient carried back through time is dropped below this."""


@kernel
def lstm_forward(layer: Layer) -> None:
    """Also the peephole cell, whose matrix reaches further down the stack. Gates: i, f, g, o, tanh(c)."""
    n, state = layer.units, layer.inputs + 1
    for t in range(layer.steps):
        stack, gates = layer.stack + t * layer.stack_span, layer.gates + t * layer.gate_span
        multiply(gates, 4 * n, layer.weights, 1, layer.pitch, stack, layer.depth if t else state, False)
        c_before, h = stack + (state + n), stack + (layer.stack_span + state)
        c = h + n
        # Short loops let the CPU overlap one unit's long chain of arithmetic with the next unit's.
        for j in range(2 * n):
            gates[j] = sigmoid(gates[j])
        for j in range(n):
            g = tanh(gates[2 * n + j])
            gates[2 * n + j] = g
            c[j] = gates[n + j] * c_before[j] + gates[j] * g
        for j in range(n):
            o, squashed = sigmoid(gates[3 * n + j]), tanh(c[j])
            gates[3 * n + j], gates[4 * n + j] = o, squashed
            h[j] = o * squashed


@kernel
def lstm_backward(layer: Layer) -> None:
    n, state, pitch, carry = layer.units, layer.inputs + 1, layer.pitch, layer.carry
    for j in range(n):
        carry[j] = spread(0.0)
    for t in range(layer.steps - 1, -1, -1):
        gates, errors = layer.gates + t * layer.gate_span, layer.errors + t * n
        c_before = layer.stack + (t * layer.stack_span + state + n)
        for j in range(n):
            i, f, g, o = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j]
            squashed = gates[4 * n + j]
            through_o = flush(errors[j], _FADED) * o
            dc = flush(carry[j] + through_o * (1.0 - squashed * squashed), _FADED)
            through_i, through_f = dc * i, dc * f
            gates[j] = through_i * g * (1.0 - i)
            gates[n + j] = through_f * c_before[j] * (1.0 - f)
            gates[2 * n + j] = through_i * (1.0 - g * g)
            gates[3 * n + j] = through_o * squashed * (1.0 - o)
            carry[j] = through_f
        if t:
            multiply(errors + -n, n, layer.weights + state * pitch, pitch, 1, gates, 4 * n, True)
            if layer.depth > state + n:
                multiply(carry, n, layer.weights + (state + n) * pitch, pitch, 1, gates, 4 * n, True)
    _add_gradients(layer, 0, state, 0, 0, 4 * n, 0)
    _add_gradients(layer, state, layer.depth - state, 0, 0, 4 * n, 1)


@kernel
def gru_forward(layer: Layer) -> None:
    """Gates: r, z, n, and the state's part of n's sum before r multiplies it."""
    n, pitch, split, state = layer.units, layer.pitch, layer.inputs + 1, layer.inputs + 2
    for t in range(layer.steps):
        stack, gates = layer.stack + t * layer.stack_span, layer.gates + t * layer.gate_span
        depth = layer.depth if t else state
        multiply(gates, 2 * n, layer.weights, 1, pitch, stack, depth, False)
        new_weights = layer.weights + 2 * n
        multiply(gates + 2 * n, n, new_weights, 1, pitch, stack, split, False)
        multiply(gates + 3 * n, n, new_weights + split * pitch, 1, pitch, stack + split, depth - split, False)
        h_before, h = stack + state, stack + (layer.stack_span + state)
        for j in range(2 * n):
            gates[j] = sigmoid(gates[j])
        for j in range(n):
            new = tanh(gates[2 * n + j] + gates[j] * gates[3 * n + j])
            gates[2 * n + j] = new
            h[j] = new + gates[n + j] * (h_before[j] - new)


@kernel
def gru_backward(layer: Layer) -> None:
    n, pitch, split, state = layer.units, layer.pitch, layer.inputs + 1, layer.inputs + 2
    state_weights = layer.weights + state * pitch
    for t in range(layer.steps - 1, -1, -1):
        gates, errors = layer.gates + t * layer.gate_span, layer.errors + t * n
        h_before, errors_before = layer.stack + (t * layer.stack_span + state), errors + -n
        for j in range(n):
            r, z, new, from_state = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j]
            dh = flush(errors[j], _FADED)
            through_new = dh * (1.0 - z)
            d_sum = through_new * (1.0 - new * new)
            d_state = d_sum * r
            gates[j] = d_state * from_state * (1.0 - r)
            gates[n + j] = through_new * (h_before[j] - new) * z
            gates[2 * n + j], gates[3 * n + j] = d_sum, d_state
            if t:
                errors_before[j] += dh * z
        if t:
            multiply(errors_before, n, state_weights, pitch, 1, gates, 2 * n, True)
            multiply(errors_before, n, state_weights + 2 * n, pitch, 1, gates + 3 * n, n, True)
    _add_gradients(layer, 0, split, 0, 0, 3 * n, 0)
    for column, gate, count in (0, 0, 2 * n), (2 * n, 3 * n, n):
        _add_gradients(layer, split, 1, column, gate, count, 0)
        _add_gradients(layer, state, n, column, gate, count, 1)


@kernel
def dense_forward(layer: Layer) -> None:
    multiply(layer.gates, layer.units, layer.weights, 1, layer.pitch, layer.stack, layer.depth, False)
    if layer.kind == DENSE:
        for j in range(layer.units):
            layer.gates[j] = at_least(layer.gates[j], 0.0)


@kernel
def dense_backward(layer: Layer) -> None:
    for j in range(layer.units):
        error = layer.errors[j]
        layer.gates[j] = where_positive(layer.gates[j], error) if layer.kind == DENSE else error
    _add_gradients(layer, 0, layer.depth, 0, 0, layer.units, 0)


@kernel
def _add_gradients(
    layer: Layer, row: int, rows: int, column: int, gate: int, columns: int, step: int
) -> None:
    """Add the gradients of a block of the matrix, whose sums start at `gate`, from `step` on."""
    correlate(
        layer.gradients + (row * layer.pitch + column),
        layer.pitch,
        layer.stack + (step * layer.stack_span + row),
        rows,
        layer.stack_span,
        layer.gates + (step * layer.gate_span + gate),
        columns,
        layer.gate_span,
        layer.steps - step,
    )
