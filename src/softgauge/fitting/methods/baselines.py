"""What an engineer would try first: ridge, PLS and LightGBM on lagged inputs.

Each is tuned on the validation block, and then fitted again with that block included.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.core.arrays import Floats, Floats32
from softgauge.fitting import MOST_CELLS, SAMPLE_SIZE
from softgauge.fitting.method import Learned, Resources
from softgauge.fitting.training_set import TrainingSet, folds_and_whole
from softgauge.models.blend import Member
from softgauge.models.trees import Trees, grow_trees
from softgauge.models.windows import Linear, Spans, widening_spans

_MOST_EXAMPLES = 15_000
"""Every fit pays for the baselines, so they must stay quick."""
_WINDOWS = (1, 8, 64)
_GROWTH = 1.5
"""The windows that are tried, in rows, and how much further back each span of lags reaches than the last."""
_GRIDS = {
    "ridge": ("penalty", (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)),
    "pls": ("components", (1, 2, 4, 8, 16)),
    "lightgbm": ("leaves", (15,)),
}
"""Each baseline's hyperparameter, and the values that it is tuned over."""


@dataclass(frozen=True)
class Baseline:
    """A baseline as a method. Its test figures are those that every report gives under that name."""

    name: str
    tuned: tuple[Spans, float] | None = None
    """For a refit, the lags and the hyperparameter that were chosen."""
    window: int = 1

    @property
    def unsearched(self) -> "Baseline":
        return Baseline(self.name)

    def learn(self, training: TrainingSet, _resources: Resources) -> Learned:
        sample = _thinned(training)
        spans, value = self.tuned or _tune(sample, self.name)
        features = sample.means(spans)
        models = [
            _fits(self.name, spans, [value], features[train], sample.targets[train])[0]
            for train, _ in folds_and_whole(sample)
        ]
        return Learned(
            members=(Member(self.name, 1.0, models[-1]),),
            held_out=training.ends.searchsorted(sample.ends),
            estimates=sample.out_of_block(models)[:, None],
            chosen={self.name: {"window": spans.window, _GRIDS[self.name][0]: value}},
            refit=Baseline(self.name, (spans, value), spans.window),
        )


def fit_baseline(training: TrainingSet, name: str) -> Linear | Trees:
    """The tuned baseline of that name, without the held-out estimates that a sensor would need."""
    sample = _thinned(training)
    spans, value = _tune(sample, name)
    return _fits(name, spans, [value], sample.means(spans), sample.targets)[0]


def _thinned(training: TrainingSet) -> TrainingSet:
    most_features = len(widening_spans(min(_WINDOWS[-1], training.reach), _GROWTH)) * training.inputs
    return training.thinned(np.clip(MOST_CELLS // most_features, SAMPLE_SIZE, _MOST_EXAMPLES))


def _tune(training: TrainingSet, name: str) -> tuple[Spans, float]:
    """The lags and the hyperparameter with the least squared error on the validation block."""
    train_targets, valid_targets = np.split(training.targets, [training.valid_from])
    _, values = _GRIDS[name]
    errors: dict[tuple[Spans, float], float] = {}
    for window in sorted({min(window, training.reach) for window in _WINDOWS}):
        spans = widening_spans(window, _GROWTH)
        train_features, valid_features = np.split(training.means(spans), [training.valid_from])
        models = _fits(name, spans, values, train_features, train_targets)
        for value, model in zip(values, models, strict=True):
            squares = (model.from_features(valid_features) - valid_targets) ** 2
            errors[spans, value] = np.nan_to_num(squares.sum(), nan=np.inf)
    return min(errors, key=errors.__getitem__)


def _fits(
    name: str, spans: Spans, values: Sequence[float], features: Floats32, targets: Floats
) -> Sequence[Linear | Trees]:
    """A baseline for each of the `values` of its hyperparameter, on `features` [examples, spans * inputs]."""
    if name == "lightgbm":
        options = {
            "num_iterations": 75,
            "learning_rate": 0.1,
            "feature_fraction": 0.5,
            "min_data_in_leaf": max(5, len(targets) // 200),
        }
        fits = [(np.arange(len(targets)), options | {"num_leaves": int(leaves)}) for leaves in values]
        return list(grow_trees(spans, features, targets, None, fits))
    means = features.mean(axis=0, dtype=float)
    solve = _ridge_weights if name == "ridge" else _pls_weights
    solutions = solve(features - means, targets, np.array(values))
    return [Linear(spans, weights, float(targets.mean() - means @ weights)) for weights in solutions]


def _ridge_weights(centred: Floats, targets: Floats, penalties: Floats) -> Floats:
    """Weights [penalties, features]. Each gets a copy of the targets, so that all share one Gram matrix."""
    from sklearn.linear_model import Ridge  # Slow to import.

    ridge = Ridge(penalties * len(targets) * (centred.var(axis=0).mean() or 1))
    copies = np.tile(targets[:, None], len(penalties))
    return ridge.fit(centred, copies).coef_.reshape(len(penalties), -1)


def _pls_weights(centred: Floats, targets: Floats, components: Floats) -> Floats:
    """Weights [components, features]. A fit with fewer components is the start of one with more."""
    from sklearn.cross_decomposition import PLSRegression  # Slow to import.

    tall = centred if len(centred) > centred.shape[1] else centred.T
    rank = np.linalg.matrix_rank(tall.T @ tall, hermitian=True)
    counts = components.clip(1, max(rank, 1)).astype(int)
    with warnings.catch_warnings(action="ignore"):  # It warns when fewer components fit exactly.
        pls = PLSRegression(counts.max(), scale=False).fit(centred, targets)
    return (pls.x_rotations_ * pls.y_loadings_).T.cumsum(axis=0)[counts - 1]
