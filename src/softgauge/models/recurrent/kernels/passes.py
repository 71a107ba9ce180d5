"""One tile of windows through the whole network, forward and backward, with dropout between the layers.

Each value that passes between layers draws its dropout from `key` plus a number of its own, which is below
the number of rows in the work area.
"""

from softgauge.models.recurrent.kernels import layers
from softgauge.models.recurrent.kernels.lanes import Rows, kernel, spread, uniform, where_positive
from softgauge.models.recurrent.kernels.layout import DENSE, GRU, LSTM, Layer, Net, open_layer
from softgauge.models.recurrent.kernels.products import multiply


@kernel
def forward(net: Net, dropout: float, key: int) -> None:
    """From the inputs in the first layer's stack to the estimates in the last layer's gates."""
    for index in range(len(net.plans)):
        layer = open_layer(net, index)
        if index:
            _hand_up(open_layer(net, index - 1), layer, dropout, key + net.plans[index].stack)
        if layer.kind == LSTM:
            layers.lstm_forward(layer)
        elif layer.kind == GRU:
            layers.gru_forward(layer)
        else:
            layers.dense_forward(layer)


@kernel
def backward(net: Net, dropout: float, key: int) -> None:
    """From the last layer's errors to every weight's gradient. The inputs' gradient is never needed."""
    for index in range(len(net.plans) - 1, -1, -1):
        layer = open_layer(net, index)
        if layer.kind == LSTM:
            layers.lstm_backward(layer)
        elif layer.kind == GRU:
            layers.gru_backward(layer)
        else:
            layers.dense_backward(layer)
        if index:
            _hand_down(layer, open_layer(net, index - 1), dropout, key + net.plans[index].stack)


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
