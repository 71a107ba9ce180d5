"""The kernels against the NumPy equations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.engine import BETA_1, MOMENTUM, Draw, StepRule, Trainee, noise_table
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.windows import trailing_means

CELLS = ["lstm", "gru", "peephole"]
sizes = st.integers(1, 21)
architectures = st.builds(
    Architecture,
    cell=st.sampled_from(CELLS),
    window=st.integers(1, 7),
    units=st.lists(sizes, min_size=1, max_size=3).map(tuple),
    dense=st.lists(sizes, max_size=2).map(tuple),
    stride=st.integers(1, 3),
)


def problem(architecture, channels=3, windows=37):
    random = np.random.default_rng(0)
    shapes = [shape for layer in architecture.layer_shapes(channels) for shape in layer]
    weights = tuple((random.normal(size=shape) / shape[-1] ** 0.5).astype(np.float32) for shape in shapes)
    series = random.normal(size=(80, channels)).astype(np.float32)
    ends = random.integers(architecture.reach, len(series), windows)
    return Network(architecture, weights), series, ends, random.normal(size=windows)


def learn(network, series, ends, targets, weights, **rule):
    """The engine after learning from these windows, and its estimates on the way."""
    engine = CpuEngine([Trainee(network, StepRule(**{"batch": len(ends)} | rule))], series)
    return engine, engine.learn({0: Draw(ends, targets, weights, np.arange(len(ends)), 5)})[0]


def estimate_fast(network, series, ends):
    return CpuEngine([Trainee(network)], series).estimate({0: ends})[0]


def equations(network, series, ends):
    """In double precision, with the engine's means over each stride."""
    return network.estimate(trailing_means(series, network.architecture.stride).astype(float), ends)


def gradients(*problem, **rule):
    """After one step, Adam's momentum is a known share of the gradient."""
    engine, _ = learn(*problem, **rule)
    return [array / (1 - BETA_1) for array in engine.network(0, MOMENTUM).weights]


def slope(loss, network, index, direction, step):
    def moved(by):
        weights = list(network.weights)
        weights[index] = weights[index] + by * direction
        return loss(replace(network, weights=tuple(weights)))

    return (moved(step) - moved(-step)) / (2 * step)


@given(architectures, st.integers(1, 19), st.integers(0, 70))
def test_estimates_match_the_equations(architecture, channels, windows):
    network, series, ends, _ = problem(architecture, channels, windows)
    assert estimate_fast(network, series, ends) == pytest.approx(equations(network, series, ends), abs=2e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_saturated_gates_match_the_equations(cell):
    network, series, ends, _ = problem(Architecture(cell, 6, (5,)))
    for scale in 10, 1e4, 1e20:
        wild = series * np.float32(scale)
        assert estimate_fast(network, wild, ends) == pytest.approx(network.estimate(wild, ends), abs=2e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_every_gradient_matches_finite_differences(cell):
    network, series, ends, targets = problem(Architecture(cell, 4, (3, 2), (5, 6), stride=2), channels=2)
    weights = np.linspace(0.0, 2.0, len(ends))

    def loss(network):
        return np.mean(weights * (equations(network, series, ends) - targets) ** 2)

    for index, found in enumerate(gradients(network, series, ends, targets, weights)):
        directions = np.eye(found.size).reshape(-1, *found.shape)
        expected = np.array([slope(loss, network, index, direction, 1e-6) for direction in directions])
        assert np.abs(expected).max() > 1e-5
        assert found.ravel() == pytest.approx(expected, abs=1e-4 * np.abs(expected).max())


@given(architectures, st.integers(1, 19), st.integers(1, 70), st.sampled_from([0.3, 1e9]))
def test_gradients_of_any_shape_with_huber_loss(architecture, channels, windows, huber):
    network, series, ends, targets = problem(architecture, channels, windows)

    def loss(network):
        error = np.abs(equations(network, series, ends) - targets)
        return np.mean(np.where(error < huber, error**2, huber * (2 * error - huber)))

    random = np.random.default_rng(1)
    for index, found in enumerate(gradients(network, series, ends, targets, np.ones(windows), huber=huber)):
        direction = random.normal(size=found.shape)
        expected = slope(loss, network, index, direction, 1e-7)
        assert np.sum(found * direction) == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("cell", CELLS)
def test_gradients_follow_the_dropout_mask(cell):
    network, series, ends, targets = problem(Architecture(cell, 4, (7, 6)))
    ones, options = np.ones(len(ends)), {"dropout": 0.4}

    def loss(network):
        return np.mean((learn(network, series, ends, targets, ones, **options)[1] - targets) ** 2)

    for index, found in enumerate(gradients(network, series, ends, targets, ones, **options)):
        length = np.linalg.norm(found)
        assert slope(loss, network, index, found / length, 1e-2) == pytest.approx(length, rel=1e-2)


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    network, series, _, _ = problem(Architecture("lstm", 3, (2,)))
    ends = np.full(8000, 10)
    whole = network.estimate(series, ends[:1])[0]
    _, found = learn(network, series, ends, np.zeros(8000), np.ones(8000), batch=32, dropout=0.25)
    _, counts = np.unique(found.round(5), return_counts=True)
    assert np.sort(counts) / 8000 == pytest.approx([1 / 16, 3 / 16, 3 / 16, 9 / 16], abs=0.015)
    assert found.mean() == pytest.approx(whole, abs=4 * found.std() / 8000**0.5)
    for lag in 1, 16, 32:
        assert abs(np.corrcoef(found[lag:], found[:-lag])[0, 1]) < 0.05


def test_offsets_shift_every_step_of_their_own_window():
    network, series, ends, targets = problem(Architecture("gru", 5, (4,)))
    offsets = 0.7 * noise_table(3)[: len(ends)]
    _, found = learn(network, series, ends, targets, np.ones(len(ends)), batch=8, input_noise=0.7)
    expected = [network.estimate(series + offset, ends[[k]])[0] for k, offset in enumerate(offsets)]
    assert found == pytest.approx(expected, abs=2e-5)


def test_steps_are_adam_with_clipping_decay_and_an_average():
    network, series, ends, targets = problem(Architecture("lstm", 3, (5,), (4,)), windows=50)
    rule = StepRule(batch=20, learning_rate=0.01, clip_norm=0.5, decay=0.02, averaging=0.3)
    ones = np.ones(50)
    engine = CpuEngine([Trainee(network, rule)], series)
    for part in slice(0, 40), slice(40, 50):
        engine.learn({0: Draw(ends[part], targets[part], ones[part], ends[part])})

    weights = [array.astype(float) for array in network.weights]
    mean, square, average = ([np.zeros_like(array) for array in weights] for _ in range(3))
    for step in 1, 2, 3:
        batch = slice(20 * step - 20, 20 * step)
        found = gradients(
            replace(network, weights=tuple(weights)), series, ends[batch], targets[batch], ones[batch]
        )
        clip = min(1, 0.5 / np.sqrt(sum(np.sum(array**2) for array in found)))
        for k, gradient in enumerate(found):
            mean[k] = 0.9 * mean[k] + 0.1 * clip * gradient
            square[k] = 0.999 * square[k] + 0.001 * (clip * gradient) ** 2
            change = mean[k] / (1 - 0.9**step) / (np.sqrt(square[k] / (1 - 0.999**step)) + 1e-8)
            weights[k] = weights[k] * (0.98 if gradient.ndim == 2 else 1) - 0.01 * change
            average[k] = 0.7 * average[k] + 0.3 * weights[k]
    for found, expected in zip(engine.network(0).weights, average, strict=True):
        assert found == pytest.approx(expected / (1 - 0.7**3), abs=1e-5)


def test_activations_are_accurate_over_their_whole_range():
    # With only the candidate's input weight set, one GRU step gives tanh(x) / 2.
    arrays = [[0], [0], [1]], [[0], [0], [0]], [0, 0, 0], [0, 0, 0], [[2]], [0]
    network = Network(Architecture("gru", 1, (1,)), tuple(np.array(array, np.float32) for array in arrays))
    x = np.linspace(-12, 12, 20001, dtype=np.float32)
    assert np.abs(estimate_fast(network, x[:, None], np.arange(len(x))) - np.tanh(x)).max() < 1.5e-6
