"""Boosted trees as arrays, so that a saved sensor does not depend on the library that grew them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.windows import Spans, WindowModel, Windows, in_parts

_CACHED_CELLS = 400_000
"""Nodes times rows: as many as stay in the CPU's cache."""
_LARGEST = np.finfo(np.float32).max
_COMMON = {
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
    "max_bin": 63,
    "bin_construct_sample_cnt": 2000,
    "feature_pre_filter": False,
}
"""LightGBM's options for every fit: repeatable, silent, and with bins that are quick to find."""


@dataclass(frozen=True)
class Trees(WindowModel):
    """All trees' nodes in one list. A row goes to `children[node, 1]` if its feature is above the threshold.

    A leaf is its own child, so `depth` moves from the roots end on leaves, whose values add up.
    A tree has at most 64 leaves.
    """

    spans: Spans
    roots: Ints
    """Each tree's first node [trees]."""
    feature: Ints
    threshold: Floats
    children: Ints
    value: Floats
    """`feature`, `threshold` and `value` are [nodes], and `children` is [nodes, 2]."""
    depth: int
    kind: Literal["trees"] = "trees"

    @property
    def window(self) -> int:
        return self.spans.window

    def from_windows(self, windows: Windows) -> Floats:
        return windows.apply(self.spans, self.from_features)

    def from_features(self, features: Floats32) -> Floats:
        return in_parts(self._sum_of_leaves, features, 1 + _CACHED_CELLS // len(self.value))

    def _sum_of_leaves(self, features: Floats32) -> Floats:
        """By QuickScorer (Lucchese et al., 2015), which makes all tests at once and follows no path.

        A test that goes right rules out the leaves on its left. A row ends on the first leaf that remains.
        """
        feature, threshold, left_leaves, values = self._tables
        goes_right = np.ascontiguousarray(features.T).take(feature, axis=0) > threshold
        ruled_out = np.bitwise_or.reduce(goes_right * left_leaves, axis=1)
        leaves = np.bitwise_count(ruled_out & ~(ruled_out + 1))  # The number of set bits at the low end.
        tree_starts = np.arange(0, values.size, values.shape[1])[:, None]
        return values.take(tree_starts + leaves).sum(axis=0)

    @cached_property
    def _tables(self) -> tuple[Ints, Floats32, NDArray[Any], Floats]:
        """Each test's feature [trees, tests]; its threshold, and a bit for each leaf on its left
        [trees, tests, 1]; and the leaves' values [trees, leaves]. A spare test rules out nothing.
        """
        trees = [self._tests_and_leaves(root) for root in self.roots.tolist()]
        most = max(len(leaves) for _, leaves in trees)
        nodes = np.zeros((len(trees), most - 1), np.int64)
        left_leaves = np.zeros(nodes.shape, np.min_scalar_type(2**most - 1))
        values = np.zeros((len(trees), most))
        for tree, (tests, leaves) in enumerate(trees):
            nodes[tree, : len(tests)] = list(tests)
            left_leaves[tree, : len(tests)] = list(tests.values())
            values[tree, : len(leaves)] = self.value[leaves]
        return self.feature[nodes], self.single_threshold[nodes, None], left_leaves[..., None], values

    def _tests_and_leaves(self, node: int) -> tuple[dict[int, int], list[int]]:
        """A subtree's inner nodes, each with the bits of the leaves on its left; and its leaves in order."""
        left, right = self.children[node].tolist()
        if left == node:
            return {}, [node]
        tests, leaves = self._tests_and_leaves(left)
        right_tests, right_leaves = self._tests_and_leaves(right)
        tests[node] = 2 ** len(leaves) - 1
        tests |= {inner: bits << len(leaves) for inner, bits in right_tests.items()}
        return tests, leaves + right_leaves

    @property
    def single_threshold(self) -> Floats32:
        """`threshold` rounded down, so that it divides single-precision features as it did."""
        nearest = np.clip(self.threshold, -_LARGEST, _LARGEST).astype(np.float32)
        return np.where(nearest > self.threshold, np.nextafter(nearest, -_LARGEST), nearest)


def grow_trees(
    spans: Spans,
    features: Floats32,
    targets: Floats,
    weights: Floats | None,
    fits: Iterable[tuple[Ints, dict[str, Any]]],
) -> Iterator[Trees]:
    """Fit LightGBM on features from `spans.means`: for each of the `fits`, on its examples with its options.

    They share the features' bins, which take as long to find as one fit.
    """
    import lightgbm

    examples = lightgbm.Dataset(features, targets, weight=weights, params=_COMMON).construct()
    for chosen, options in fits:
        subset = examples
        if len(chosen) < len(targets):  # `Dataset.subset` gives wrong features in the Windows build.
            chosen_weights = None if weights is None else weights[chosen]
            subset = examples.create_valid(features[chosen], targets[chosen], chosen_weights, params=_COMMON)
        yield _as_arrays(spans, lightgbm.train(options | _COMMON, subset))


_Node = tuple[int, float, int, int, float, int]
"""A node's feature, threshold, left child, right child, value and depth."""


def _as_arrays(spans: Spans, booster: Any) -> Trees:
    nodes: list[_Node] = []
    roots = [_add(tree["tree_structure"], nodes, 0) for tree in booster.dump_model()["tree_info"]]
    feature, threshold, left, right, value, depth = map(np.array, zip(*nodes, strict=True))
    children = np.column_stack([left, right])
    return Trees(spans, np.array(roots), feature, threshold, children, value, int(depth.max()))


def _add(node: dict[str, Any], nodes: list[_Node], depth: int) -> int:
    """Appends a node of LightGBM's dump after its children, and returns its number."""
    if "split_feature" in node:
        left, right = (_add(node[side], nodes, depth + 1) for side in ("left_child", "right_child"))
        nodes.append((node["split_feature"], float(node["threshold"]), left, right, 0.0, depth))
    else:
        nodes.append((0, 0.0, len(nodes), len(nodes), float(node["leaf_value"]), depth))
    return len(nodes) - 1
