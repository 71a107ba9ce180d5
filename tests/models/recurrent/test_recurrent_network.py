"""The NumPy equations and the stored layout of the weights."""

import math
import tracemalloc

import numpy as np
import pytest

from softgauge.models.recurrent.network import Architecture, Ensemble, Network
from softgauge.models.recurrent.training import starting_network

SERIES = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)


def network_of(*sizes, **more):
    return starting_network(Architecture(*sizes, **more), 4, 3.0, np.random.default_rng(0))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def one_unit(cell, *arrays):
    """The output of one unit after the inputs 0.5 and -1.5, through an output layer of 2 h + 1."""
    weights = tuple(np.array(array, np.float32) for array in (*arrays, [[2]], [1]))
    return Network(Architecture(cell, 2, (1,)), weights).estimate(np.float32([[0.5], [-1.5]]), np.array([1]))[
        0
    ]


@pytest.mark.parametrize("cell", ["lstm", "peephole"])
def test_lstm_weights_are_stored_in_the_documented_order(cell):
    of_x, of_h, bias = np.array([[0.1, 0.2, 0.9, 0.4], [0.5, -0.6, 0.7, 0.8], [-0.3, 1.0, 0.2, 0.6]])
    of_c = np.array([0.9, -0.8, 0.3, -0.5]) * (cell == "peephole")
    h = c = 0.0
    for x in 0.5, -1.5:
        i, f, g, o = of_x * x + of_h * h + of_c * c + bias
        c = sigmoid(f) * c + sigmoid(i) * math.tanh(g)
        h = sigmoid(o) * math.tanh(c)
    state = np.column_stack([of_h, of_c] if cell == "peephole" else [of_h])
    assert one_unit(cell, of_x[:, None], state, bias) == pytest.approx(2 * h + 1, abs=1e-6)


def test_gru_weights_are_stored_in_the_documented_order():
    of_x, of_h, bias, state_bias = np.array(
        [[0.1, 0.2, 0.9], [0.5, -0.6, 0.7], [-0.3, 1, 0.2], [0.4, 0.1, 0.8]]
    )
    h = 0.0
    for x in 0.5, -1.5:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = of_x * x + bias, of_h * h + state_bias
        z = sigmoid(x_z + h_z)
        h = (1 - z) * math.tanh(x_n + sigmoid(x_r + h_r) * h_n) + z * h
    assert one_unit("gru", of_x[:, None], of_h[:, None], bias, state_bias) == pytest.approx(
        2 * h + 1, abs=1e-6
    )


def test_a_window_reads_exactly_its_own_rows():
    network, end = network_of("gru", 3, (6,), stride=4), np.array([20])
    whole = network.estimate(SERIES, end)

    def matters(row):
        changed = SERIES.copy()
        changed[row] += 1
        return network.estimate(changed, end) != whole

    assert [row for row in range(30) if matters(row)] == [12, 16, 20]


@pytest.mark.parametrize("cell", ["lstm", "gru", "peephole"])
def test_estimates_do_not_depend_on_how_many_are_made_at_once(cell):
    network, ends = network_of(cell, 12, (40, 30), (20,)), np.arange(11, 400)
    parts = [network.estimate(SERIES, part) for part in np.split(ends, [0, 1, 2, 3, 5, 12, 45])]
    assert np.abs(np.concatenate(parts) - network.estimate(SERIES, ends)).max() < 1e-6


def test_memory_does_not_grow_with_the_windows():
    network, ends = network_of("lstm", 4, (16,)), np.full(50_000, 9)
    tracemalloc.start()
    estimates = network.estimate(SERIES, ends)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < estimates.nbytes + 2**20


def test_mismatches_are_refused():
    network = network_of("lstm", 3, (2,), stride=2)
    for series, ends in (SERIES, [3]), (SERIES, [400]), (SERIES, [-1]), (SERIES, [9.0]), (SERIES[:, :3], [9]):
        with pytest.raises(ValueError, match=r"window|shape"):
            network.estimate(series, np.array(ends))
    for weights in (), network.weights[:-1], network.weights[::-1]:
        with pytest.raises(ValueError, match="do not fit"):
            Network(network.architecture, weights)
    for sizes in ("rnn", 3, (2,)), ("gru", 0, (2,)), ("gru", 3, ()), ("gru", 3, (2,), (0,)):
        with pytest.raises(ValueError, match=r"cell|layer"):
            Architecture(*sizes)


@pytest.mark.parametrize("cell", ["lstm", "gru", "peephole"])
def test_networks_run_as_one_give_their_mean_for_any_number_of_windows(cell):
    shape, ends = Architecture(cell, 7, (5, 3), (4,), stride=2), np.arange(12, 400)
    networks = [starting_network(shape, 4, 3.0, np.random.default_rng(seed)) for seed in range(3)]
    expected = np.mean([each.estimate(SERIES, ends) for each in networks], axis=0)
    for count in 1, 300, len(ends):
        found = Ensemble(networks).estimate(SERIES, ends[:count], shape.stride)
        np.testing.assert_allclose(found, expected[:count], atol=1e-7)
