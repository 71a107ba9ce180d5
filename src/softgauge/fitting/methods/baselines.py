"""What an engineer would try first: ridge, PLS and LightGBM on lagged inputs.

Each is tuned on the validation block, and then fitted again with that block included.
"""

import warnings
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
            _fit(self.name, spans, value, features[train], sample.targets[train])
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
    return _fit(name, spans, value, sample.means(spans), sample.targets)


def _thinned(training: TrainingSet) -> TrainingSet:
    most_features = len(widening_spans(min(_WINDOWS[-1], training.reach), _GROWTH)) * training.inputs
    return training.thinned(np.clip(MOST_CELLS // most_features, SAMPLE_SIZE, _MOST_EXAMPLES))


def _tune(training: TrainingSet, name: str) -> tuple[Spans, float]:
    """The lags and the hyperparameter with the least squared error on the validation block."""
    train_targets, valid_targets = np.split(training.targets, [training.valid_from])
    errors: dict[tuple[Spans, float], float] = {}
    for window in sorted({min(window, training.reach) for window in _WINDOWS}):
        spans = widening_spans(window, _GROWTH)
        train_features, valid_features = np.split(training.means(spans), [training.valid_from])
        for value in _GRIDS[name][1]:
            estimates = _fit(name, spans, value, train_features, train_targets).from_features(valid_features)
            errors[spans, value] = np.nan_to_num(np.sum((estimates - valid_targets) ** 2), nan=np.inf)
    return min(errors, key=errors.__getitem__)


def _fit(name: str, spans: Spans, value: float, features: Floats32, targets: Floats) -> Linear | Trees:
    """A baseline with this `value` of its hyperparameter, on `features` [examples, spans * inputs]."""
    if name == "lightgbm":
        options = {
            "num_iterations": 75,
            "learning_rate": 0.1,
            "num_leaves": int(value),
            "feature_fraction": 0.5,
            "min_data_in_leaf": max(5, len(targets) // 200),
        }
        return next(grow_trees(spans, features, targets, None, [(np.arange(len(targets)), options)]))

    from sklearn.cross_decomposition import PLSRegression  # Slow to import.
    from sklearn.linear_model import Ridge

    means = features.mean(axis=0, dtype=float)
    if name == "ridge":
        regression = Ridge(value * len(targets) * (features.var(axis=0).mean() or 1))
    else:
        centred = features - means
        tall = centred if len(centred) > centred.shape[1] else centred.T
        rank = np.linalg.matrix_rank(tall.T @ tall, hermitian=True)
        regression = PLSRegression(int(np.clip(rank, 1, value)), scale=False)
    with warnings.catch_warnings(action="ignore"):  # PLS warns when fewer components fit exactly.
        weights = regression.fit(features.astype(float), targets).coef_.ravel()
    return Linear(spans, weights, float(targets.mean() - means @ weights))
