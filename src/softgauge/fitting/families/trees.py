"""The tree member: small boosted trees on trailing means, which follow regimes and never extrapolate."""

from collections.abc import Iterator

import numpy as np

from softgauge.fitting.families.family import Chosen, Fits, folds_and_whole, joined_folds
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Fold, Problem
from softgauge.models.trees import Trees, grow_trees
from softgauge.models.windows import widening_spans

_MOST_EXAMPLES = 4000
_STAGE = "Fitting the trees"


def members(problem: Problem, resources: Resources, _earlier: Fits, _chosen: Chosen) -> Fits:
    folds, fits = folds_and_whole(problem), []
    resources.progress(_STAGE, 0, len(folds))
    for (_, valid), trees in zip(folds, fit_trees(problem, folds, resources.settings.seed), strict=True):
        fits.append((trees, trees.estimate(problem.history, problem.ends[valid])))
        resources.progress(_STAGE, len(fits), len(folds))
    return {"trees": joined_folds(fits)}


def fit_trees(problem: Problem, folds: list[Fold], seed: int, rounds: int = 90) -> Iterator[Trees]:
    """From each fold's training examples."""
    kept = np.arange(0, len(problem), 1 + len(problem) // _MOST_EXAMPLES)
    spans = widening_spans(problem.reach, 1.8 if len(problem) > 1000 else 4.0)
    options = {
        "num_iterations": rounds,
        "learning_rate": 10 / rounds,
        "num_leaves": 7 if len(problem) > 1000 else 4,
        "feature_fraction": 0.3,
        "bagging_fraction": 0.6,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
    }
    fits = [
        (own, options | {"min_data_in_leaf": max(8, len(own) // 100), "seed": seed + number})
        for number, own in enumerate(np.flatnonzero(np.isin(kept, train)) for train, _ in folds)
    ]
    recency = problem.recency()[kept]
    return grow_trees(
        spans, problem.means(spans, kept), problem.targets[kept], recency / recency.mean(), fits
    )
