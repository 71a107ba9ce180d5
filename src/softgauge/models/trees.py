"""Boosted trees as arrays, so that a saved sensor does not depend on the library that grew them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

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
        """Finds the leaf that each row would end on from every node [nodes, rows], from the leaves up.

        Comparing whole columns costs NumPy less than following each row's own path.
        """
        columns = np.ascontiguousarray(features.T)
        ends_on = np.empty((len(self.value), len(features)), np.min_scalar_type(len(self.value)))
        leaves, levels = self._levels
        ends_on[leaves] = leaves.astype(ends_on.dtype)[:, None]
        for nodes, feature, threshold, left, right in levels:
            below = ends_on.take(left, axis=0)
            above = ends_on.take(right, axis=0)
            ends_on[nodes] = below + (above - below) * (columns.take(feature, axis=0) > threshold)
        return self.value.take(ends_on.take(self.roots, axis=0)).sum(axis=0)

    @cached_property
    def _levels(self) -> tuple[Ints, list[tuple[Any, ...]]]:
        """The leaves, and the other nodes by their height above them, each with its test and its children."""
        # Rounded down, a threshold divides single-precision features as it did.
        threshold = np.clip(self.threshold, -_LARGEST, _LARGEST).astype(np.float32)
        threshold = np.where(threshold > self.threshold, np.nextafter(threshold, -_LARGEST), threshold)
        done = self.children[:, 0] == np.arange(len(self.value))
        leaves = np.flatnonzero(done)
        levels = []
        for _ in range(self.depth):
            nodes = np.flatnonzero(done[self.children].all(axis=1) & ~done)
            left, right = self.children[nodes].T.copy()
            levels.append((nodes, self.feature[nodes], threshold[nodes, None], left, right))
            done[nodes] = True
        return leaves, levels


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
