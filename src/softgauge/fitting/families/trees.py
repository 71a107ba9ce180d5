"""The tree member: small boosted trees on trailing means, which follow regimes and never extrapolate."""

from collections.abc import Iterator

import numpy as np

from softgauge.fitting import PLENTY, thin
from softgauge.fitting.families import CrossFit, Fits
from softgauge.fitting.method import Resources
from softgauge.fitting.training_set import Fold, TrainingSet, folds_and_whole
from softgauge.models.trees import Trees, grow_trees
from softgauge.models.windows import widening_spans

_MOST_EXAMPLES = 4000
"""It bounds the time. Trees this small gain little from more."""
_STAGE = "Fitting the trees"


def members(training: TrainingSet, resources: Resources, *_: object) -> Fits:
    """The member "trees"."""
    folds = folds_and_whole(training)
    models = []
    resources.progress(_STAGE, 0, len(folds))
    for model in fit_trees(training, folds, resources.settings.seed):
        models.append(model)
        resources.progress(_STAGE, len(models), len(folds))
    return {"trees": CrossFit(models[-1], training.out_of_block(models))}


def fit_trees(training: TrainingSet, folds: list[Fold], seed: int, rounds: int = 90) -> Iterator[Trees]:
    """A model from each fold's training examples. With fewer `rounds` it is rougher, but as fully boosted."""
    examples = thin(np.arange(len(training)), _MOST_EXAMPLES)
    has_many = len(training) > 2 * PLENTY  # Only then can it afford finer lags and larger trees.
    spans = widening_spans(training.reach, 1.8 if has_many else 4.0)
    # Neighbouring lags are much alike, so each tree sees only some features and some examples.
    options = {
        "num_iterations": rounds,
        "learning_rate": 10 / rounds,
        "num_leaves": 7 if has_many else 4,
        "feature_fraction": 0.3,
        "bagging_fraction": 0.6,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
    }
    fits = []
    for fold, (train, _) in enumerate(folds):
        rows = np.flatnonzero(np.isin(examples, train))
        fits.append((rows, options | {"min_data_in_leaf": max(8, len(rows) // 100), "seed": seed + fold}))
    weights = training.recency()[examples]
    return grow_trees(
        spans, training.means(spans, examples), training.targets[examples], weights / weights.mean(), fits
    )
