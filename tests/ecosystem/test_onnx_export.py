import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper

from softgauge.clean.expression import parse_expression
from softgauge.clean.scale import TargetScale, Warp
from softgauge.clean.wiring import Wiring
from softgauge.cli.command import app
from softgauge.core.errors import UserError
from softgauge.exporting import onnx_model
from softgauge.exporting.onnx_model import build_model, export_onnx, graph_wiring
from softgauge.exporting.onnx_tensor import Graph, Tensor
from softgauge.models.blend import Blend, Member, Recurrent
from softgauge.models.process import Process
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.trees import Trees
from softgauge.models.windows import Linear, Spans, constant
from tests import plants

FRAME = plants.later(plants.plant(400, seed=5)).astype(dict.fromkeys(["current", "flow", "level"], "float32"))


def open_graph(sensor):
    return onnxruntime.InferenceSession(build_model(sensor).SerializeToString())


def metadata(session):
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


def windows_of(session, frame):
    facts = metadata(session)
    rows = frame[facts["tags"]].to_numpy(np.float32)
    return sliding_window_view(rows, facts["window"], axis=0).transpose(0, 2, 1).copy()


def run(session, windows):
    return session.run(None, {"window": windows})[0]


def assert_matches_predict(sensor, session, frame=FRAME):
    windows = windows_of(session, frame)
    expected = sensor.predict(frame)["estimate"].to_numpy()[-len(windows) :]
    assert expected.std() > 0.05
    for batch in 1, 7, len(windows):
        np.testing.assert_allclose(run(session, windows[-batch:]), expected[-batch:], atol=1e-4, rtol=0)


def with_model(sensor, model, bound=9.0):
    """The sensor with one model in place of its own."""
    first, *others = (member.name for member in sensor.blend.members)
    spare = [Member(name, 0.0, constant(0, len(sensor.inputs))) for name in others]
    return replace(sensor, blend=Blend((Member(first, 1.0, model), *spare), -bound, bound))


def random_network(shape, channels, random):
    sizes = [size for layer in shape.layer_shapes(channels) for size in layer]
    return Network(shape, tuple(random.normal(0.05, 0.5, size).astype(np.float32) for size in sizes))


def test_the_command_exports_what_predict_estimates(plant_fit, tmp_path):
    sensor, path = plant_fit.sensor, tmp_path / "density.onnx"
    sensor.save(tmp_path)
    result = CliRunner().invoke(app, ["export", str(tmp_path), "--onnx", str(path)])
    assert result.exit_code == 0, result.exception
    assert ", ".join(sensor.tags) in result.output
    session = onnxruntime.InferenceSession(path)
    facts = metadata(session)
    assert (facts["target"], facts["tags"], facts["period_s"]) == ("density", list(sensor.tags), 60)
    assert session.get_inputs()[0].shape == ["batch", sensor.blend.window, len(sensor.tags)]
    assert_matches_predict(sensor, session)


@pytest.mark.parametrize("cell", ["lstm", "gru", "peephole"])
@pytest.mark.parametrize(("units", "dense", "stride", "count"), [((5,), (), 1, 1), ((6, 4), (8, 5), 3, 2)])
def test_every_cell_matches_predict(plant_fit, tmp_path, cell, units, dense, stride, count):
    random, channels = np.random.default_rng(1), len(plant_fit.sensor.inputs)
    shape = Architecture(cell, 5, units, dense, stride)
    under = Linear(Spans((0, 2), (2, 20)), random.normal(0, 0.1, 2 * channels), 0.2) if count > 1 else None
    model = Recurrent(tuple(random_network(shape, channels, random) for _ in range(count)), under)
    sensor = with_model(plant_fit.sensor, model)
    export_onnx(sensor, tmp_path / "m.onnx")
    assert_matches_predict(sensor, onnxruntime.InferenceSession(tmp_path / "m.onnx"))


def test_bumps_along_a_few_axes_match_predict(plant_fit):
    random, lags = np.random.default_rng(2), 2 * len(plant_fit.sensor.inputs)
    axes, centres = np.linalg.qr(random.normal(size=(lags, 2)))[0], random.normal(size=(9, 2))
    spans, stretch, heights = Spans((0, 0), (1, 5)), random.random(lags), random.normal(size=9)
    model = Process(spans, np.zeros(lags), 0.0, stretch, centres.astype(np.float32), heights, axes=axes)
    sensor = with_model(plant_fit.sensor, model)
    assert_matches_predict(sensor, open_graph(sensor))


def test_trees_take_the_same_branches_right_at_their_thresholds(plant_fit):
    sensor, spans = plant_fit.sensor, Spans((0,), (7,))
    history = sensor.cleaner.apply(sensor.cleaner.start(), plants.block_of(sensor, FRAME))[1].inputs
    means = spans.means(history, np.arange(6, len(history)))[:, 0].astype(np.float64)
    cuts = np.r_[means, np.nextafter(means, -np.inf)]
    stumps = 3 * np.arange(len(cuts))
    children = (stumps[:, None] + [1, 2, 1, 1, 2, 2]).reshape(-1, 2)
    values = np.tile([0, -0.002, 0.002], len(cuts))
    trees = Trees(spans, stumps, np.zeros(len(values), np.int64), cuts.repeat(3), children, values, 1)
    sensor = with_model(sensor, trees)
    assert_matches_predict(sensor, open_graph(sensor))


def test_inputs_members_and_the_estimate_keep_their_bounds(plant_fit):
    inputs = len(plant_fit.sensor.inputs)
    sensor = with_model(plant_fit.sensor, Linear(Spans((0,), (1,)), np.eye(inputs)[0], 0.0))
    wild = np.full((2, 1, inputs), [[[-1e9]], [[1e9]]], np.float32)
    cleaner, scale = sensor.cleaner, sensor.learner.scale
    edges = cleaner.scale.apply(np.array([cleaner.envelope.low, cleaner.envelope.high]))[:, 0]
    assert run(open_graph(sensor), wild) == pytest.approx(scale.invert(edges), abs=1e-3)
    sensor = with_model(sensor, sensor.blend.members[0].model, bound=0.5)
    sensor = replace(sensor, profile=replace(sensor.profile, floor=30.9))
    assert run(open_graph(sensor), wild) == pytest.approx([30.9, scale.invert(0.5).item()])


def test_a_target_that_spans_decades_is_checked_on_its_own_scale(plant_fit, tmp_path):
    sensor = with_model(
        plant_fit.sensor, Linear(Spans((0,), (3,)), np.full(len(plant_fit.sensor.inputs), 1.1), 0.0)
    )
    scale = TargetScale(np.array([5.0]), np.array([1.5]), Warp(limit=0.0, width=1.0, factor=1.0))
    sensor = replace(
        sensor, correction=replace(sensor.correction, learner=replace(sensor.learner, scale=scale))
    )
    assert export_onnx(sensor, tmp_path / "m.onnx") < 1e-5
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    estimates = run(session, windows_of(session, FRAME))
    assert estimates.max() > 100 * np.median(estimates) > 0
    np.testing.assert_allclose(estimates, sensor.predict(FRAME)["estimate"][-len(estimates) :], rtol=1e-4)


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_a_missing_value_spoils_only_its_own_window(plant_fit, missing):
    session = open_graph(plant_fit.sensor)
    windows = windows_of(session, FRAME)[:3]
    windows[1, 0, 0] = missing
    assert np.isnan(run(session, windows)).tolist() == [False, True, False]


def test_derived_tags_are_computed_in_the_graph_and_the_check_exercises_them(plant_fit, tmp_path):
    sensor, tags = plant_fit.sensor, ("amps", "flow", "level", "speed", "valve")
    derived = {"ratio": "amps / speed ** 2", "current": "sqrt(ratio) * 1000"}
    derived = {name: parse_expression(text, [*tags, "ratio"]) for name, text in derived.items()}
    wiring = Wiring(tags, derived, sensor.inputs, parse_expression("valve > 0", tags))
    fill = replace(sensor.cleaner.fill, max_age=sensor.cleaner.fill.max_age[:1].repeat(len(tags)))
    sensor = replace(sensor, cleaner=replace(sensor.cleaner, wiring=wiring, fill=fill))
    export_onnx(sensor, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert "valve" not in metadata(session)["tags"]
    frame = FRAME.assign(amps=(FRAME["current"] / 25) ** 2, speed=40.0, valve=1.0).drop(columns="current")
    assert_matches_predict(sensor, session, frame)
    wiring, envelope = graph_wiring(sensor), sensor.cleaner.envelope
    outside = envelope.apply(
        wiring.apply(onnx_model._likely_rows(wiring, envelope, {}, 500).astype(float))[0]
    ).outside
    assert outside.mean(axis=0).max() < 0.2


FORMS = [f"({{}} {op} {{}})" for op in ["+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=", "and", "or"]]
FORMS += ["({} ** 2)", "(-{})", "(+{})", "(not {})", "({} if {} else {})", "({} < {} <= {})"]
FORMS += ["abs({})", "SQRT({})", "log({})", "exp({})", "min({}, {})", "max({}, {}, {})"]
OPERANDS = st.permutations(["a", "b", "(a - 1)", "log(b)", "(a / b)"])


@given(operands=OPERANDS)
def test_formulas_agree_with_expressions_even_where_values_are_unknown(operands):
    levels = [-2, 0, 1, 2, 0.5, np.nan]
    columns = {"a": np.repeat(levels, len(levels)), "b": np.tile(levels, len(levels))}
    expressions = [parse_expression(form.format(*operands), columns) for form in FORMS]
    graph = Graph()
    tensors = {name: Tensor(graph, name, float) for name in columns}
    outputs = [expression.evaluate(tensors).name for expression in expressions]
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in names]
        for names in (columns, outputs)
    )
    whole = helper.make_graph(graph.nodes, "formulas", *ends, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, columns)
    for expression, result in zip(expressions, results, strict=True):
        np.testing.assert_allclose(
            result, expression.evaluate(columns), rtol=1e-12, atol=1e-300, err_msg=expression.text
        )


def test_a_wrong_graph_is_not_kept(plant_fit, tmp_path, monkeypatch):
    shape, channels = Architecture("gru", 5, (4,)), len(plant_fit.sensor.inputs)
    model = Recurrent((random_network(shape, channels, np.random.default_rng(0)),))
    monkeypatch.setitem(onnx_model._GATE_ORDER, "gru", [0, 1, 2])
    path = tmp_path / "m.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(UserError, match="was not written"):
        export_onnx(with_model(plant_fit.sensor, model), path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("name", ["sensor.json", "weights.safetensors", "."])
def test_the_sensors_own_files_are_not_replaced(plant_fit, tmp_path, name):
    plant_fit.sensor.save(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(UserError, match="would be lost"):
        export_onnx(plant_fit.sensor, tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
