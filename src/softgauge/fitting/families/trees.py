"""The tree member: small boosted trees on trailing means, which follow regimes and never extrapolate."""

import numpy as np

from softgauge.core.signals import Floats
from softgauge.fitting.families.family import Chosen, Fits, folds_and_whole, joined_folds
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Fold, Problem
from softgauge.models.trees import Trees, grow_trees
from softgauge.models.windows import widening_spans

_MOST_EXAMPLES = 4000


def members(problem: Problem, resources: Resources, _earlier: Fits, _chosen: Chosen) -> Fits:
    jobs = [(fold, resources.settings.seed + number) for number, fold in enumerate(folds_and_whole(problem))]
    fits = resources.map("Fitting the trees", lambda shared, job: fit_trees(shared, *job), problem, jobs)
    return {"trees": joined_folds(fits)}


def fit_trees(problem: Problem, fold: Fold, seed: int, rounds: int = 90) -> tuple[Trees, Floats]:
    """Trees from the fold's training examples, and their estimates for its validation examples."""
    train, valid = fold
    train = train[:: 1 + len(train) // _MOST_EXAMPLES]
    spans = widening_spans(problem.reach, 1.8 if len(problem) > 1000 else 4.0)
    options = {
        "num_iterations": rounds,
        "learning_rate": 10 / rounds,
        "num_leaves": 7 if len(problem) > 1000 else 4,
        "min_data_in_leaf": max(8, len(train) // 100),
        "feature_fraction": 0.3,
        "bagging_fraction": 0.6,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 2000,
        "seed": seed,
    }
    recency = problem.recency()[train]
    features = problem.means(spans, train)
    trees = grow_trees(spans, features, problem.targets[train], recency / np.mean(recency), options)
    return trees, trees.estimate(problem.history, problem.ends[valid])
