"""One tile of `LANES` windows through a network, forward and backward, layer by layer.

The forward equations are those of `network`. A backward pass starts from `layer.errors`, leaves the gradients
of the sums in `layer.gates`, and adds the weights' gradients to `layer.gradients`. The state before the first
step is zero, so its products are skipped.

Each value that passes between layers draws its dropout from `key` plus a number of its own, which is below
the number of rows in the work area.
"""

from softgauge.models.recurrent.kernels.lanes import (
    Rows,
    at_least,
    flush,
    kernel,
    sigmoid,
    spread,
    tanh,
    uniform,
    where_positive,
)
from softgauge.models.recurrent.kernels.layout import DENSE, GRU, LSTM, Layer, Net, open_layer
from softgauge.models.recurrent.kernels.products import correlate, multiply

_FADED = 1e-15
"""A gradient carried back through time is dropped below this."""


@kernel
def forward(net: Net, dropout: float, key: int) -> None:
    """From the inputs in the first layer's stack to the estimates in the last layer's gates."""
    for index in range(len(net.plans)):
        layer = open_layer(net, index)
        if index:
            _hand_up(open_layer(net, index - 1), layer, dropout, key + net.plans[index].stack)
        if layer.kind == LSTM:
            _lstm_forward(layer)
        elif layer.kind == GRU:
            _gru_forward(layer)
        else:
            _dense_forward(layer)


@kernel
def backward(net: Net, dropout: float, key: int) -> None:
    """From the last layer's errors to every weight's gradient. The inputs' gradient is never needed."""
    for index in range(len(net.plans) - 1, -1, -1):
        layer = open_layer(net, index)
        if layer.kind == LSTM:
            _lstm_backward(layer)
        elif layer.kind == GRU:
            _gru_backward(layer)
        else:
            _dense_backward(layer)
        if index:
            _hand_down(layer, open_layer(net, index - 1), dropout, key + net.plans[index].stack)


@kernel
def _hand_up(below: Layer, above: Layer, dropout: float, key: int) -> None:
    """Copy a layer's outputs into the next one's stack. A dense layer takes only the last step."""
    skipped = below.steps - above.steps
    for t in range(above.steps):
        outputs = below.gates
        if below.kind != DENSE:
            outputs = below.stack + ((skipped + t + 1) * below.stack_span + below.state)
        _drop(above.stack + t * above.stack_span, outputs, below, dropout, key + t * below.units)


@kernel
def _hand_down(above: Layer, below: Layer, dropout: float, key: int) -> None:
    """The gradient of a layer's outputs, from that of the next one's sums."""
    n = below.units
    skipped = below.steps - above.steps
    for j in range(skipped * n):
        below.errors[j] = spread(0.0)
    for t in range(above.steps):
        errors = below.errors + (skipped + t) * n
        gates = above.gates + t * above.gate_span
        multiply(errors, n, above.weights, above.pitch, 1, gates, above.sums, False)
        if dropout:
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


@kernel
def _lstm_forward(layer: Layer) -> None:
    """Also the peephole cell, whose matrix reaches further down the stack. Gates: i, f, g, o, tanh(c)."""
    n = layer.units
    for t in range(layer.steps):
        stack = layer.stack + t * layer.stack_span
        gates = layer.gates + t * layer.gate_span
        multiply(gates, 4 * n, layer.weights, 1, layer.pitch, stack, layer.depth if t else layer.state, False)
        c_before = stack + (layer.state + n)
        h = stack + (layer.stack_span + layer.state)
        c = h + n
        # Short loops let the CPU overlap one unit's long chain of arithmetic with the next unit's.
        for j in range(2 * n):
            gates[j] = sigmoid(gates[j])
        for j in range(n):
            g = tanh(gates[2 * n + j])
            gates[2 * n + j] = g
            c[j] = gates[n + j] * c_before[j] + gates[j] * g
        for j in range(n):
            o = sigmoid(gates[3 * n + j])
            tanh_c = tanh(c[j])
            gates[3 * n + j] = o
            gates[4 * n + j] = tanh_c
            h[j] = o * tanh_c


@kernel
def _lstm_backward(layer: Layer) -> None:
    """Backpropagation through time. dh and dc are the loss's gradients with respect to h and c."""
    n = layer.units
    pitch = layer.pitch
    state_weights = layer.weights + layer.state * pitch
    for j in range(n):
        layer.carry[j] = spread(0.0)
    for t in range(layer.steps - 1, -1, -1):
        gates = layer.gates + t * layer.gate_span
        dh = layer.errors + t * n
        c_before = layer.stack + (t * layer.stack_span + layer.state + n)
        for j in range(n):
            i, f, g, o = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j]
            tanh_c = gates[4 * n + j]
            through_o = flush(dh[j], _FADED) * o
            dc = flush(layer.carry[j] + through_o * (1.0 - tanh_c * tanh_c), _FADED)
            through_i = dc * i
            through_f = dc * f
            gates[j] = through_i * g * (1.0 - i)
            gates[n + j] = through_f * c_before[j] * (1.0 - f)
            gates[2 * n + j] = through_i * (1.0 - g * g)
            gates[3 * n + j] = through_o * tanh_c * (1.0 - o)
            layer.carry[j] = through_f
        if t:
            multiply(dh + -n, n, state_weights, pitch, 1, gates, 4 * n, True)
            if layer.depth > layer.state + n:  # The peephole cell's gates also saw c.
                multiply(layer.carry, n, state_weights + n * pitch, pitch, 1, gates, 4 * n, True)
    _add_gradients(layer, 0, layer.state, 0, 0, 4 * n, 0)
    _add_gradients(layer, layer.state, layer.depth - layer.state, 0, 0, 4 * n, 1)


@kernel
def _gru_forward(layer: Layer) -> None:
    """Gates: r, z, n, and the state's part of n's sum before r multiplies it."""
    n = layer.units
    pitch = layer.pitch
    split = layer.inputs + 1  # The stack's rows above this are the input's, and the rest the state's.
    new_weights = layer.weights + 2 * n
    for t in range(layer.steps):
        stack = layer.stack + t * layer.stack_span
        gates = layer.gates + t * layer.gate_span
        depth = layer.depth if t else layer.state
        multiply(gates, 2 * n, layer.weights, 1, pitch, stack, depth, False)
        multiply(gates + 2 * n, n, new_weights, 1, pitch, stack, split, False)
        multiply(gates + 3 * n, n, new_weights + split * pitch, 1, pitch, stack + split, depth - split, False)
        h_before = stack + layer.state
        h = h_before + layer.stack_span
        for j in range(2 * n):
            gates[j] = sigmoid(gates[j])
        for j in range(n):
            new = tanh(gates[2 * n + j] + gates[j] * gates[3 * n + j])
            gates[2 * n + j] = new
            h[j] = new + gates[n + j] * (h_before[j] - new)


@kernel
def _gru_backward(layer: Layer) -> None:
    """Backpropagation through time. dh is the loss's gradient with respect to h."""
    n = layer.units
    split = layer.inputs + 1
    state_weights = layer.weights + layer.state * layer.pitch
    for t in range(layer.steps - 1, -1, -1):
        gates = layer.gates + t * layer.gate_span
        errors = layer.errors + t * n
        errors_before = errors + -n
        h_before = layer.stack + (t * layer.stack_span + layer.state)
        for j in range(n):
            r, z, new, from_state = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j]
            dh = flush(errors[j], _FADED)
            through_new = dh * (1.0 - z)
            d_sum = through_new * (1.0 - new * new)
            d_state = d_sum * r
            gates[j] = d_state * from_state * (1.0 - r)
            gates[n + j] = through_new * (h_before[j] - new) * z
            gates[2 * n + j] = d_sum
            gates[3 * n + j] = d_state
            if t:
                errors_before[j] += dh * z
        if t:
            multiply(errors_before, n, state_weights, layer.pitch, 1, gates, 2 * n, True)
            multiply(errors_before, n, state_weights + 2 * n, layer.pitch, 1, gates + 3 * n, n, True)
    _add_gradients(layer, 0, split, 0, 0, 3 * n, 0)
    for column, gate, count in (0, 0, 2 * n), (2 * n, 3 * n, n):
        _add_gradients(layer, split, 1, column, gate, count, 0)
        _add_gradients(layer, layer.state, n, column, gate, count, 1)


@kernel
def _dense_forward(layer: Layer) -> None:
    multiply(layer.gates, layer.units, layer.weights, 1, layer.pitch, layer.stack, layer.depth, False)
    if layer.kind == DENSE:
        for j in range(layer.units):
            layer.gates[j] = at_least(layer.gates[j], 0.0)


@kernel
def _dense_backward(layer: Layer) -> None:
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
