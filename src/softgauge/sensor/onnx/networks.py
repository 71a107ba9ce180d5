"""Recurrent networks as operators. Sequences are [steps, batch, channels]."""

import numpy as np

from softgauge.models.recurrent.cells import CellWeights
from softgauge.models.recurrent.network import Network
from softgauge.sensor.onnx.graph import Graph
from softgauge.signals import Floats32

_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}
"""ONNX stacks i, o, f, g where we stack i, f, g, o; and z, r, n where we stack r, z, n."""


def network_estimate(graph: Graph, network: Network, sequence: str) -> str:
    """[batch, 1]."""
    shape = network.architecture
    recurrent, dense = network.layers
    for weights in recurrent:
        if shape.cell == "peephole":
            sequence = _peephole_layer(graph, weights, sequence, shape.window)
        else:
            sequence = _standard_layer(graph, weights, sequence, shape.cell)
    values = graph.take(sequence, shape.window - 1, axis=0)
    for layer in dense[:-1]:
        values = graph.op("Relu", affine(graph, values, *layer))
    return affine(graph, values, *dense[-1])


def affine(graph: Graph, values: str, matrix: Floats32, bias: Floats32) -> str:
    """`matrix` is [outputs, inputs]."""
    return graph.op("Add", graph.op("MatMul", values, graph.singles(matrix.T)), graph.singles(bias))


def _standard_layer(graph: Graph, weights: CellWeights, sequence: str, cell: str) -> str:
    order = _GATE_ORDER[cell]

    def reordered(*arrays: Floats32) -> str:
        gates = [np.split(array, len(order))[gate] for array in arrays for gate in order]
        return graph.singles(np.concatenate(gates)[None])

    state_bias = np.zeros_like(weights.bias) if weights.state_bias is None else weights.state_bias
    arrays = reordered(weights.input), reordered(weights.state), reordered(weights.bias, state_bias)
    options = {"linear_before_reset": 1} if cell == "gru" else {}
    outputs = graph.op(cell.upper(), sequence, *arrays, hidden_size=weights.state.shape[1], **options)
    return graph.take(outputs, 0, axis=1)  # The only direction.


def _peephole_layer(graph: Graph, weights: CellWeights, sequence: str, steps: int) -> str:
    """Written out step by step, because the peepholes of ONNX's LSTM are diagonal and ours are full."""
    from_inputs = affine(graph, sequence, weights.input, weights.bias)
    state_matrix = graph.singles(weights.state.T)
    gates = [graph.integers(places) for places in np.arange(len(weights.bias)).reshape(4, -1)]
    outputs: list[str] = []
    c = graph.singles(0)
    for step in range(steps):
        sums = graph.take(from_inputs, [step], axis=0)
        if outputs:
            state = graph.op("Concat", outputs[-1], c, axis=2)
            sums = graph.op("Add", sums, graph.op("MatMul", state, state_matrix))
        i, f, g, o = (
            graph.op(activation, graph.op("Gather", sums, places, axis=2))
            for activation, places in zip(("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"), gates, strict=True)
        )
        c = graph.op("Add", graph.op("Mul", f, c), graph.op("Mul", i, g))
        outputs.append(graph.op("Mul", o, graph.op("Tanh", c)))
    return graph.op("Concat", *outputs, axis=0)
