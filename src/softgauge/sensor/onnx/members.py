"""A blend and its members as operators. Estimates are [batch, 1], on the model's scale."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from softgauge.models.blend import Blend, Model, Recurrent
from softgauge.models.linear import Linear
from softgauge.models.trees import Trees
from softgauge.models.windows import Spans
from softgauge.sensor.onnx.graph import Graph
from softgauge.sensor.onnx.networks import affine, network_estimate


def blend_estimate(graph: Graph, blend: Blend, scaled: str) -> str:
    """`scaled` holds doubles [batch, window, inputs]."""
    padded = graph.op("Pad", scaled, graph.integers([0, 1, 0, 0, 0, 0]))
    members = _Members(graph, graph.op("CumSum", padded, graph.integers(1)), blend.window)
    used = [member for member in blend.members if member.weight]
    estimates = graph.op("Concat", *(members.estimate(member.model) for member in used), axis=1)
    bounded = graph.op("Clip", estimates, graph.singles(blend.low), graph.singles(blend.high))
    return graph.op("MatMul", bounded, graph.singles([[member.weight] for member in used]))


@dataclass(frozen=True)
class _Members:
    graph: Graph
    sums: str
    """[batch, window + 1, inputs]: row r holds the exact sum of the rows before r."""
    window: int

    def estimate(self, model: Model) -> str:
        match model:
            case Linear():
                weights, bias = model.weights[None].astype(np.float32), np.array([model.bias], np.float32)
                return affine(self.graph, self._features(model.spans), weights, bias)
            case Trees():
                return self._trees(model)
            case Recurrent():
                return self._recurrent(model)

    def _means(self, spans: Spans) -> str:
        """Singles [batch, spans, inputs], bit for bit those of `Spans.means`."""
        graph, newest, oldest = self.graph, np.array(spans.newest), np.array(spans.oldest)
        sums = graph.op("Sub", *(graph.take(self.sums, self.window - ages, 1) for ages in (newest, oldest)))
        return graph.as_singles(graph.op("Div", sums, graph.doubles((oldest - newest)[:, None])))

    def _features(self, spans: Spans) -> str:
        return self.graph.op("Flatten", self._means(spans), axis=1)

    def _recurrent(self, model: Recurrent) -> str:
        graph, shape = self.graph, model.networks[0].architecture
        ages = range(shape.reach, -1, -shape.stride)
        steps = self._means(Spans(tuple(ages), tuple(age + shape.stride for age in ages)))
        sequence = graph.op("Transpose", steps, perm=[1, 0, 2])
        mean = graph.op("Mean", *(network_estimate(graph, each, sequence) for each in model.networks))
        return graph.op("Add", mean, self.estimate(model.under)) if model.under else mean

    def _trees(self, trees: Trees) -> str:
        """The walk of `Trees`, in core operators, which more runtimes have than the tree ensembles."""
        graph, features = self.graph, self._features(trees.spans)
        # Rounded down, a threshold splits single-precision features exactly as it did before.
        nearest = trees.threshold.astype(np.float32)
        threshold = graph.singles(
            np.where(nearest > trees.threshold, np.nextafter(nearest, -np.inf), nearest)
        )
        feature, children = graph.integers(trees.feature), graph.integers(trees.children.ravel())
        one_per_window = graph.op("Shape", graph.take(features, [0], axis=1))
        nodes = graph.op("Expand", graph.integers(trees.roots[None]), one_per_window)
        for _ in range(trees.depth):
            values = graph.op("GatherElements", features, graph.op("Gather", feature, nodes), axis=1)
            above = graph.op("Greater", values, graph.op("Gather", threshold, nodes))
            side = graph.op("Cast", above, to=TensorProto.INT64)
            nodes = graph.op("Gather", children, graph.op("Add", graph.op("Add", nodes, nodes), side))
        return graph.total(graph.op("Gather", graph.singles(trees.value), nodes), axis=1)
