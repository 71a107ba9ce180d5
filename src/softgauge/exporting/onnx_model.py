"""A sensor's model as one ONNX graph: plant tags, derived tags, bounds, scaling, the blend, and the estimate.

The file is written only if ONNX Runtime agrees with the sensor, on made-up rows like those of training.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnx import ModelProto, TensorProto, helper

from softgauge.clean.envelope import Envelope
from softgauge.clean.wiring import Wiring
from softgauge.core.arrays import Floats, Floats32
from softgauge.core.codes import state_number
from softgauge.core.errors import UserError
from softgauge.core.storage import file_contains, refuse_to_replace, write_atomically
from softgauge.core.times import SECOND
from softgauge.exporting.onnx_tensor import Graph, Tensor
from softgauge.models.blend import Blend, Model, Recurrent, zeroing
from softgauge.models.equation import Equation
from softgauge.models.formula import Formula
from softgauge.models.kernel import SOFT_LIMIT, matern
from softgauge.models.process import Process
from softgauge.models.recurrent.network import CellWeights, Network
from softgauge.models.trees import Trees
from softgauge.models.windows import Linear, Spans
from softgauge.sensor.sensor import Sensor

INPUT = "window"
OUTPUT = "estimate"
TOLERANCE = 1e-4
"""The most that the graph may differ from the sensor, as a share of the target's spread."""

_PRODUCER_FIELD = b"\x12\x09softgauge"
"""`producer_name` as Protocol Buffers write it, by which an earlier export is known."""
_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}
"""ONNX stacks i, o, f, g where we stack i, f, g, o; and z, r, n where we stack r, z, n."""
_CHECKED_BATCHES = (1, 7) * 8
"""The sizes of the check's batches. A size of 1 alone would hide a mistake in broadcasting."""
_ROWS_BETWEEN_WINDOWS = 8
_SMOOTHED_ROWS = 30
"""The check's noise is smoothed over this many rows. A window's mean of white noise would hardly vary."""


def export_onnx(sensor: Sensor, path: Path, overwrite: bool = False) -> float:
    """Check the graph and write it. Returns its largest difference, as a share of the target's spread."""
    refuse_to_replace(path, "onnx", overwrite, file_contains(_PRODUCER_FIELD))
    content = build_model(sensor).SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    difference = _largest_difference(sensor, content)
    if not difference <= TOLERANCE:  # It may be NaN.
        raise UserError(
            f"{path} was not written: ONNX Runtime differs from the sensor by {difference:.2g} of the "
            f"target's spread, and the limit is {TOLERANCE:g}.",
            "Upgrade onnxruntime.",
            "You can also run the sensor with softgauge serve.",
        )
    write_atomically(path, content)
    return difference


def graph_wiring(sensor: Sensor) -> Wiring:
    """The tags that the graph reads. The running condition stays outside, with any that only it needs."""
    return replace(sensor.cleaner.wiring, running=None).keeping(sensor.inputs)


def build_model(sensor: Sensor) -> ModelProto:
    """The graph from float32 [batch, window, tags] to float32 [batch], with its metadata."""
    graph = Graph()
    wiring = graph_wiring(sensor)
    envelope = sensor.cleaner.envelope
    # In double precision, as in the cleaner: a last bit's difference could send a tree another way.
    inputs = _inputs(Tensor(graph, INPUT, np.float32).astype(float), wiring)
    scaled_inputs = inputs.clip(envelope.low, envelope.high).through(sensor.cleaner.scaled)
    scaled_estimate = _blend_estimate(sensor.blend, scaled_inputs, len(sensor.inputs))
    estimate = scaled_estimate.through(sensor.learner.scale.invert).through(sensor.profile.bounded)
    # This adds zero, or NaN for a window with a value that is not finite, which bounds and trees would hide.
    estimate += (inputs - inputs).row_sums()
    output = estimate.astype(np.float32).take(0, axis=1)

    input_shape: list[str | int] = ["batch", sensor.blend.window, len(wiring.tags)]
    model = helper.make_model(
        helper.make_graph(
            [*graph.nodes, helper.make_node("Identity", [output.name], [OUTPUT])],
            "soft_sensor",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch"])],
            graph.constants,
        ),
        # These are the versions of ONNX 1.8, since runtimes at plants are seldom new.
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=7,
        producer_name="softgauge",
        producer_version=version("softgauge"),
        doc_string="Input: [batch, window, tags] in engineering units, oldest row first. Metadata is JSON.",
    )
    helper.set_model_props(model, _metadata(sensor, wiring))
    return model


def _metadata(sensor: Sensor, wiring: Wiring) -> dict[str, str]:
    running = sensor.cleaner.wiring.running
    facts = {
        "target": sensor.target,
        "tags": wiring.tags,
        "window": sensor.blend.window,
        "period_s": sensor.period / SECOND,
        "units": dict(sensor.origin.units),
        "derived": {name: expression.text for name, expression in wiring.derived.items()},
        "states": {
            tag: {name: state_number(name) for name in names} for tag, names in sensor.origin.states.items()
        },
        "running": running.text if running else None,
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}


def _inputs(tags: Tensor, wiring: Wiring) -> Tensor:
    """The model's inputs [batch, window, inputs], from the tags [batch, window, tags]."""
    if wiring.inputs == wiring.tags:
        return tags
    columns: dict[str, Any] = {tag: tags.take([index], axis=2) for index, tag in enumerate(wiring.tags)}
    for name, expression in wiring.derived.items():
        columns[name] = expression.evaluate(columns)
    first, *others = (columns[name] for name in wiring.inputs)
    return first.op("Concat", *others, axis=2)


def _blend_estimate(blend: Blend, rows: Tensor, input_count: int) -> Tensor:
    """As `Blend.estimate`: the scaled estimate [batch, 1], from scaled rows [batch, window, inputs]."""
    all_inputs = free_inputs = _MemberTracer(rows, blend.window)
    if blend.ruled:
        free_inputs = _MemberTracer(
            rows * zeroing(np.ones(input_count, np.float32), blend.ruled), blend.window
        )
    total: Any = 0
    for member in blend.members:
        if member.weight:
            tracer = all_inputs if member is blend.members[-1] else free_inputs
            estimate = tracer.estimate(member.model).astype(float)
            total += member.weight * (estimate if blend.ruled else estimate.clip(blend.low, blend.high))
    return total.clip(blend.low, blend.high) if blend.ruled else total


class _MemberTracer:
    """Adds each kind of model to the graph, on scaled rows [batch, window, inputs] in double precision."""

    def __init__(self, rows: Tensor, window: int) -> None:
        self.rows = rows
        self.window = window
        self.sums = rows.op("Pad", [0, 1, 0, 0, 0, 0]).op("CumSum", 1)
        """[batch, window + 1, inputs]. Row r holds the exact sum of the rows before r."""

    def estimate(self, model: Model) -> Tensor:
        """The model's scaled estimate [batch, 1]."""
        match model:
            case Linear():
                return self._features(model.spans) @ model.weights[:, None].astype(np.float32) + model.bias
            case Trees():
                return self._trees(model)
            case Recurrent():
                return self._recurrent(model)
            case Process():
                return self._process(model)
            case Formula():
                return _formula_values(model, self._means(model.spans))
            case Equation():
                return self._equation(model)

    def _means(self, spans: Spans) -> Tensor:
        """Float32 [batch, spans, inputs], bit for bit those of `Spans.means`."""
        ends = self.window - np.array(spans.newest)
        starts = self.window - np.array(spans.oldest)
        sums = self.sums.take(ends, axis=1) - self.sums.take(starts, axis=1)
        return (sums / (ends - starts)[:, None]).astype(np.float32)

    def _features(self, spans: Spans) -> Tensor:
        """The same means as [batch, spans * inputs]."""
        return self._means(spans).op("Flatten")

    def _equation(self, model: Equation) -> Tensor:
        inputs = self.rows.through(model.input_scale.invert)
        total = model.base + 0 * inputs.row_sums()  # Even with no terms, it has the batch's shape.
        for term in model.terms:
            if term.input is None:
                assert model.formula
                values = _formula_values(model.formula, self.rows).through(model.scale.invert)
            else:
                values = inputs.take(model.inputs.index(term.input), axis=2)
            rows_by_age = self.window - 1 - np.arange(len(term.weights))
            total += term.gain * (values.take(rows_by_age, axis=1) - term.usual) @ term.weights[:, None]
        return total.through(model.scale.apply)

    def _process(self, model: Process) -> Tensor:
        """In double precision, since the dual weights are large and nearly cancel."""
        means = self._features(model.spans)
        lags = (means / np.sqrt(1 + (means / SOFT_LIMIT) ** 2)).astype(float)
        stretched = lags * model.stretch
        projected = stretched if model.axes is None else stretched @ model.axes
        centres = model.centres.astype(float)
        # |x - c|^2 = |x|^2 + |c|^2 - 2 x.c
        squares = (stretched * stretched).row_sums() + np.vecdot(centres, centres) - 2 * projected @ centres.T
        correlations = matern(np.sqrt(squares.clip(0)))
        estimate = lags @ model.weights[:, None] + model.bias + correlations @ model.dual_weights[:, None]
        modes = model.modes
        if modes:
            in_mode = means.take([modes.column], axis=1) == modes.values
            estimate += ((lags @ modes.weights + modes.biases) * in_mode).row_sums()
        return estimate + self.estimate(model.under) if model.under else estimate

    def _trees(self, trees: Trees) -> Tensor:
        """The walk of `Trees` in core operators, which more runtimes have than ONNX's tree ensembles."""
        features = self._features(trees.spans)
        constant = features.graph.tensor
        thresholds = constant(trees.single_threshold)
        split_features = constant(trees.feature, np.int64)
        children = constant(trees.children.ravel(), np.int64)
        one_per_window = features.take([0], axis=1).op("Shape")
        nodes = constant(trees.roots[None], np.int64).op("Expand", one_per_window)  # [batch, trees]
        for _ in range(trees.depth):
            values = features.op("GatherElements", split_features.take(nodes), axis=1)
            goes_right = values > thresholds.take(nodes)
            nodes = children.take(2 * nodes + goes_right)
        return constant(trees.value, np.float32).take(nodes).row_sums()

    def _recurrent(self, model: Recurrent) -> Tensor:
        sequence = self._means(model.spans).op("Transpose", perm=[1, 0, 2])
        mean: Any = sum(_network_estimate(network, sequence) for network in model.networks) / len(
            model.networks
        )
        return mean + self.estimate(model.under) if model.under else mean


def _formula_values(model: Formula, rows: Tensor) -> Tensor:
    """The formula's scaled value [batch, rows], from scaled rows [batch, rows, inputs]."""
    inputs = rows.through(model.input_scale.invert)
    columns: dict[str, Any] = {name: inputs.take(index, axis=2) for name, index in model.columns.items()}
    values = model.scale.apply(model.of(columns))
    return rows.graph.tensor(np.where(np.isnan(values), model.usual, values))


def _network_estimate(network: Network, sequence: Tensor) -> Tensor:
    """A network's estimate [batch, 1], from a sequence [steps, batch, channels]."""
    shape = network.architecture
    recurrent_layers, dense_layers = network.layers
    for weights in recurrent_layers:
        if shape.cell == "peephole":
            sequence = _peephole_layer(weights, sequence, shape.window)
        else:
            sequence = _standard_layer(weights, sequence, shape.cell)
    values = sequence.take(shape.window - 1)
    for matrix, bias in dense_layers[:-1]:
        values = (values @ matrix.T + bias).op("Relu")
    matrix, bias = dense_layers[-1]
    return values @ matrix.T + bias


def _standard_layer(weights: CellWeights, sequence: Tensor, cell: str) -> Tensor:
    """An LSTM or GRU layer, as ONNX's operator of that name."""
    order = _GATE_ORDER[cell]

    def stacked(*arrays: Floats32) -> Floats32:
        return np.concatenate([np.split(array, len(order))[gate] for array in arrays for gate in order])[None]

    state_bias = np.zeros_like(weights.bias) if weights.state_bias is None else weights.state_bias
    arrays = stacked(weights.input), stacked(weights.state), stacked(weights.bias, state_bias)
    options: dict[str, Any] = {"linear_before_reset": 1} if cell == "gru" else {}
    outputs = sequence.op(cell.upper(), *arrays, hidden_size=weights.state.shape[1], **options)
    return outputs.take(0, axis=1)  # The only direction.


def _peephole_layer(weights: CellWeights, sequence: Tensor, steps: int) -> Tensor:
    """Written out step by step, because the peepholes of ONNX's LSTM are diagonal and ours are full."""
    from_inputs = sequence @ weights.input.T + weights.bias
    state_matrix = sequence.graph.tensor(weights.state.T)
    gate_columns = [*map(sequence.graph.tensor, np.arange(len(weights.bias)).reshape(4, -1))]
    outputs: list[Tensor] = []
    c: Any = 0
    for step in range(steps):
        sums = from_inputs.take([step])
        if outputs:
            sums += outputs[-1].op("Concat", c, axis=2) @ state_matrix
        i, f, g, o = (sums.take(columns, axis=2) for columns in gate_columns)
        c = f.op("Sigmoid") * c + i.op("Sigmoid") * g.op("Tanh")
        outputs.append(o.op("Sigmoid") * c.op("Tanh"))
    return outputs[0].op("Concat", *outputs[1:], axis=0)


def _largest_difference(sensor: Sensor, content: bytes) -> float:
    """How far the graph in `content` differs from the sensor, on the model's scale of the target.

    Both get the same single-precision values, so that rounding them cannot send a tree another way.
    """
    wiring = graph_wiring(sensor)
    envelope = sensor.cleaner.envelope
    window = sensor.blend.window
    scale = sensor.learner.scale
    ends = window - 1 + _ROWS_BETWEEN_WINDOWS * np.arange(sum(_CHECKED_BATCHES))
    rows = _likely_rows(wiring, envelope, sensor.origin.states, ends[-1] + 1)

    windows = rows[ends[:, None] + np.arange(1 - window, 1)]
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    batches = np.split(windows, np.cumsum(_CHECKED_BATCHES)[:-1])
    exported = np.concatenate([session.run([OUTPUT], {INPUT: batch})[0] for batch in batches])

    inputs = envelope.apply(wiring.apply(rows.astype(float))[0]).values
    history = sensor.cleaner.scaled(inputs).astype(np.float32)
    expected = sensor.profile.bounded(scale.invert(sensor.blend.estimate(history, ends)))
    # The rounding of the output to single precision does not count.
    rounding = np.spacing(np.abs(exported)).astype(float) / 2
    nearest = np.clip(expected, exported - rounding, exported + rounding)
    return float(np.abs(scale.apply(nearest) - scale.apply(expected)).max())


def _likely_rows(
    wiring: Wiring, envelope: Envelope, states: Mapping[str, Sequence[str]], count: int
) -> Floats32:
    """Rows [count, tags] that wander 1.5 times as widely as in training, and so reach the bounds."""
    random = np.random.default_rng(0)
    noise = random.standard_normal((count + _SMOOTHED_ROWS - 1, len(wiring.tags)))
    scores = sliding_window_view(noise, _SMOOTHED_ROWS, axis=0).sum(axis=2) / np.sqrt(_SMOOTHED_ROWS)
    usual = _usual_row(wiring, envelope, random)
    # A tag that only feeds derived inputs has no saved spread, and is given 2% of its level.
    spreads = _by_tag(wiring, envelope.scale.span, 0.02 * usual)
    rows = usual + 1.5 * spreads * scores
    for index, tag in enumerate(wiring.tags):
        if tag in states:
            rows[:, index] = random.choice([*map(state_number, states[tag])], count)
            usual[index] = rows[0, index]
    rows[np.isnan(wiring.apply(rows)[0]).any(axis=1)] = usual
    return rows.astype(np.float32)


def _usual_row(wiring: Wiring, envelope: Envelope, random: np.random.Generator) -> Floats:
    """Levels of the tags [tags] that give usual inputs, by a random search with shrinking steps.

    `Origin.points` cannot serve: in older sensors it lacks the tags that only feed derived inputs.
    """
    best = np.ones(len(wiring.tags))
    for step in np.geomspace(6, 0.01, 12):
        candidates = best * np.exp(step * random.standard_normal((500, len(best))))
        candidates[::4] *= random.choice([-1, 1], candidates[::4].shape)
        candidates = _by_tag(wiring, envelope.scale.offset, np.vstack([best, candidates]))
        distances = np.log1p(np.abs(envelope.scale.apply(wiring.apply(candidates)[0])))
        best = candidates[np.nan_to_num(distances, nan=1e6).sum(axis=1).argmin()]
    return best


def _by_tag(wiring: Wiring, by_input: Floats, otherwise: Floats) -> Floats:
    """A figure for each tag [..., tags]: from `by_input` [inputs] if the tag is itself an input."""
    figures = dict(zip(wiring.inputs, by_input, strict=True))
    known = np.array([figures.get(tag, np.nan) for tag in wiring.tags])
    return np.where(np.isnan(known), otherwise, known)
