"""The quick ways to means, filters and leaves, against their definitions."""

from itertools import pairwise

import lightgbm
import numpy as np
import pytest

from softgauge.models.blend import Blend, Member, Recurrent
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.trees import grow_trees
from softgauge.models.windows import Linear, Spans, padded_after, trailing_means

SPANS = Spans((0, 0, 2, 40), (1, 7, 30, 300))


def history_of(inputs):
    return (np.random.default_rng(0).integers(-(2**16), 2**16, (9000, inputs)) / 2**14).astype(np.float32)


@pytest.mark.parametrize("inputs", [1, 2, 3])
@pytest.mark.parametrize("apart", [1, 211, 9000])
def test_means_are_exact_however_far_apart_the_windows_lie(inputs, apart):
    history, ends = history_of(inputs), np.arange(8999, 298, -apart)[::-1]
    means = SPANS.means(history, ends)
    for end, row in list(zip(ends, means, strict=True))[:: 1 + len(ends) // 50]:
        ages = history[end::-1].astype(float)
        expected = [ages[new:old].mean(axis=0) for new, old in zip(SPANS.newest, SPANS.oldest, strict=True)]
        np.testing.assert_array_equal(row, np.float32(expected).ravel())
    linear = Linear(SPANS, np.linspace(-1, 2, means.shape[1]), 0.5)
    np.testing.assert_allclose(linear.estimate(history, ends), linear.from_features(means), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "ruled"),
    [
        (Architecture("lstm", 5, (4, 3), (2,), stride=3), ()),
        (Architecture("gru", 6, (4,)), (1,)),
        (Architecture("peephole", 1, (3,), stride=2), ()),
    ],
)
def test_a_window_that_moves_on_by_single_rows_gives_the_estimates_of_one_block(shape, ruled):
    random, inputs, first = np.random.default_rng(0), history_of(3)[:400], np.isin(np.arange(400), [0, 30])
    sizes = [size for layer in shape.layer_shapes(3) for size in layer]
    networks = [
        Network(shape, tuple(np.float32(random.normal(0, 0.5, size)) for size in sizes)) for _ in "ab"
    ]
    linear = Linear(SPANS, random.normal(size=12), 0.5)
    members = Member("network", 0.5, Recurrent(tuple(networks), linear)), Member("linear", 0.5, linear)
    blend, window = Blend(members, -99, 99, ruled), inputs[:0]
    expected = blend.member_estimates(*padded_after(window, inputs, first, blend.window))
    for start, stop in pairwise([*range(45), *range(47, 401, 9), 400]):
        history, ends = padded_after(window, inputs[start:stop], first[start:stop], blend.window)
        np.testing.assert_allclose(blend.member_estimates(history, ends), expected[start:stop], atol=1e-6)
        window = history[-blend.window :]


def test_trailing_means_are_those_of_one_span():
    history = history_of(3)
    expected = Spans((0,), (5,)).means(history, np.arange(4, len(history)))
    np.testing.assert_array_equal(trailing_means(history, 5)[4:], expected)


@pytest.mark.parametrize(("rounds", "leaves"), [(3, 4), (3, 8), (30, 15)])
def test_trees_branch_as_lightgbm_does_at_their_thresholds_too(rounds, leaves):
    features, spans = history_of(3)[:600], Spans((0,), (1,))
    targets = np.sin(features.prod(axis=1, dtype=float))
    options = {"num_iterations": rounds, "num_leaves": leaves, "verbose": -1, "num_threads": 1}
    trees = next(grow_trees(spans, features, targets, None, [(np.arange(600), options)]))
    edges = trees.threshold.astype(np.float32)[:, None].repeat(3, axis=1)
    rows = np.vstack([features, edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    rows = rows[np.abs(rows).min(axis=1) > 1e-30]  # LightGBM takes the least numbers for zero.
    expected = lightgbm.train(options | {"max_bin": 63}, lightgbm.Dataset(features, targets)).predict(rows)
    np.testing.assert_allclose(trees.from_features(rows), expected, atol=1e-9)


def test_a_tree_that_found_no_split_gives_the_mean():
    features = history_of(3)[:60]
    trees = next(grow_trees(Spans((0,), (1,)), features, np.full(60, 2.0), None, [(np.arange(60), {})]))
    np.testing.assert_allclose(trees.from_features(features), 2)


def test_trees_on_part_of_the_examples_learn_from_that_part_alone():
    features = history_of(3)[:600]
    targets, options = np.where(np.arange(600) < 400, features[:, 0] > 0, 9.0), {"num_iterations": 50}
    trees = next(grow_trees(Spans((0,), (1,)), features, targets, np.ones(600), [(np.arange(400), options)]))
    assert np.mean(trees.from_features(features).round() == (features[:, 0] > 0)) > 0.95
