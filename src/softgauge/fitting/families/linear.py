"""The two linear members. Each is an average of many regressions on the inputs' trailing means.

"linear" averages ridge regressions over windows, penalties and ways of discounting drift. "sparse" averages
regressions on the few features that explain most, by forward selection. Unlike a lasso, that does not shrink
a gain that is plain to see.

Averaging by validation error is steadier than picking the winner, and costs nothing in service, since a mean
of linear filters is one linear filter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.fitting import EPSILON, PLENTY, SAMPLE_SIZE
from softgauge.fitting.families import CrossFit
from softgauge.fitting.training_set import Fold, TrainingSet, folds_and_whole
from softgauge.models.windows import Linear, Spans, widening_spans

# The candidates that are averaged. The grids can be coarse, since the average fills in between.
_WINDOWS = (1, 4, 16, 64, 256)
_RIDGE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_SPARSE_SIZES = (1, 2, 3, 5, 8, 12, 20, 32)
_SPARSE_PENALTIES = (1e-3, 0.03, 0.3)
_TEMPERATURE = 0.05
"""A candidate whose RMSE is 5% above the best one's gets 1/e of its weight."""
_LEAST_NOISE = 1e-4
"""A floor for the target's variance in a fold, so that a flat stretch still has a penalty."""

# A regression's work grows with the square of its features, which these bound.
_RIDGE_FEATURES = 800
_SPARSE_FEATURES = 300
_MOST_INPUTS = 600
_COMPONENTS = 100

_Detrending = tuple[float, float]
"""The share of a trailing level that is taken out of every column, and its half-life in examples.

It stops a slow drift of the target from being pinned on whichever input drifted too.
"""
_NO_DETRENDING = (0.0, 1.0)
_QUICK_DETRENDING = (0.95, 10.0)  # Close to a regression on changes, yet it keeps a little of the level.


@dataclass(frozen=True)
class LinearFit(CrossFit[Linear]):
    """A linear member, with the fits that others build on."""

    models: list[Linear]
    """One for each of `folds_and_whole`."""
    by_fold: Floats
    """Every example's estimate [folds + 1, examples] by each of `models`."""


def cross_fit_linear(
    training: TrainingSet, detrend: bool = True, most_features: int = _RIDGE_FEATURES
) -> LinearFit:
    """The member "linear": the average of the ridge regressions."""
    if training.inputs > _MOST_INPUTS:  # A ridge gives little weight to any but the leading components.
        from sklearn.utils.extmath import randomized_svd

        rows = training.history[training.running_rows]
        axes = randomized_svd(rows - rows.mean(axis=0), min(_COMPONENTS, len(rows)), random_state=0)[2]
        return _on_axes(axes, training, partial(cross_fit_linear, detrend=detrend))
    spans = _finest_spans(training, most_features)
    # Features are in order of age, so a shorter window is a leading subset of them.
    sizes = np.unique(np.searchsorted(spans.newest, [*_WINDOWS, spans.window])) * training.inputs
    # Each doubling of age is expected to matter alike, however many spans it is cut into.
    prior_variances = np.log2(np.add(spans.oldest, 1) / np.add(spans.newest, 1)).repeat(training.inputs)
    slow_detrending = (0.9, len(training) / 20)
    detrendings = [_NO_DETRENDING, slow_detrending, _QUICK_DETRENDING] if detrend else [_NO_DETRENDING]
    solve = partial(_ridge_weights, sizes, prior_variances)
    return _averaged(training, spans, detrendings, _RIDGE_PENALTIES, solve)


def cross_fit_sparse(training: TrainingSet) -> LinearFit:
    """The member "sparse": the average of the forward selections."""
    if training.inputs > _MOST_INPUTS:  # Only the inputs with a mean that best matches the target go on.
        sample = training.thinned(SAMPLE_SIZE)
        means = sample.means(_finest_spans(sample, 0))
        match = np.abs((sample.targets - sample.targets.mean()) @ means) / (means.std(axis=0) + EPSILON)
        best = np.argsort(-match.reshape(-1, training.inputs).max(axis=0), kind="stable")[:_MOST_INPUTS]
        axes = (best[:, None] == np.arange(training.inputs)).astype(np.float32)
        return _on_axes(axes, training, cross_fit_sparse)
    spans = _finest_spans(training, _SPARSE_FEATURES)
    detrendings = [_NO_DETRENDING, _QUICK_DETRENDING]
    return _averaged(training, spans, detrendings, _SPARSE_PENALTIES, _forward_weights)


def _on_axes(
    axes: Floats32, training: TrainingSet, cross_fit: Callable[[TrainingSet], LinearFit]
) -> LinearFit:
    """Fit on the mixtures `axes` [fewer, inputs] of the inputs, and give filters of the inputs themselves."""
    fit = cross_fit(replace(training, history=training.history @ axes.T))
    models = [
        replace(mixed, weights=(mixed.weights.reshape(-1, len(axes)) @ axes).ravel()) for mixed in fit.models
    ]
    return replace(fit, model=models[-1], models=models)


def _finest_spans(training: TrainingSet, most_features: int) -> Spans:
    """Spans of age as fine as the number of inputs allows, so that a sharp dead time is not blurred."""
    growth = 1.1 if len(training) > PLENTY else 1.2
    while True:
        spans = widening_spans(training.reach, growth)
        if len(spans) * training.inputs <= most_features or len(spans) <= 3:
            return spans
        growth = 1 + 1.2 * (growth - 1)


def _averaged(
    training: TrainingSet,
    spans: Spans,
    detrendings: Sequence[_Detrending],
    penalties: Sequence[float],
    solve: Callable[[Floats, float], Floats],
) -> LinearFit:
    """Fit the candidates on every fold, and average them with weights RMSE ^ (-1 / temperature).

    `solve` gives weights [candidates, features] from the covariance of the features and the target, which is
    its last column, and from a penalty in units of the target's variance.
    """
    table = np.c_[training.means(spans), training.targets.astype(np.float32)]
    features = table[:, :-1]
    folds = folds_and_whole(training)
    solutions = []
    for detrending in detrendings:
        covariances = _covariances(_detrended(table, *detrending), training.recency(), folds)
        for penalty in penalties:
            solutions.append([solve(fold, penalty * max(fold[-1, -1], _LEAST_NOISE)) for fold in covariances])
    weights = np.hstack(solutions)  # [folds, candidates, features]
    means = np.array([np.einsum("e,ec", training.weights(train), table[train]) for train, _ in folds])
    biases = means[:, -1:] - np.einsum("fcd,fd->fc", weights, means[:, :-1])  # [folds, candidates]
    out_of_block = np.hstack(
        [weights[fold] @ features[valid].T + biases[fold, :, None] for fold, (_, valid) in enumerate(folds)]
    )

    errors = training.error(out_of_block) + EPSILON
    shares = (errors / errors.min()) ** (-1 / _TEMPERATURE)
    shares /= shares.sum()
    weights = shares @ weights
    biases = biases @ shares
    by_fold = np.einsum("fd,ed->fe", weights, features) + biases[:, None]  # It makes no copy in double.
    models = [Linear(spans, *fold) for fold in zip(weights, biases.tolist(), strict=True)]
    return LinearFit(models[-1], shares @ out_of_block, models, by_fold)


def _detrended(table: Floats32, share: float, half_life: float) -> Floats32:
    """Each row x[t] less a share of the level before it: level[t] = p level[t-1] + (1 - p) x[t-1]."""
    if not share:
        return table
    from scipy.signal import lfilter  # Slow to import, and a survey of the tags has no need of it.

    pole = np.float32(0.5 ** (1 / half_life))  # Single precision halves the memory.
    numerator, denominator = np.array([[0, 1 - pole], [1, -pole]], np.float32)
    levels = lfilter(numerator, denominator, table, axis=0, zi=table[:1])[0]
    levels *= share
    return np.subtract(table, levels, out=levels)


def _covariances(table: Floats32, weights: Floats, folds: list[Fold]) -> list[Floats]:
    """The weighted covariance of the columns over each fold's training examples.

    A fold's sums are those of all examples less its validation block and its purge, so one pass serves all.
    """

    def moments(examples: Ints) -> Floats:
        """The weighted sums of products of the columns and a constant, from a few rows at a time."""
        sums = np.zeros((table.shape[1] + 1,) * 2)
        for rows in np.array_split(examples, 1 + len(examples) // SAMPLE_SIZE):
            scaled = np.c_[table[rows], np.ones(len(rows))]
            scaled *= np.sqrt(weights[rows, None])
            sums += scaled.T @ scaled
        return sums

    by_block = [moments(valid) for _, valid in folds]
    total = sum(by_block)
    covariances = []
    for (train, valid), in_block in zip(folds, by_block, strict=True):
        sums = total - in_block - moments(np.delete(np.arange(len(table)), np.r_[train, valid]))
        means = sums[-1, :-1] / sums[-1, -1]
        covariances.append(sums[:-1, :-1] / sums[-1, -1] - np.outer(means, means))
    return covariances


def _ridge_weights(sizes: Ints, prior_variances: Floats, covariance: Floats, penalty: float) -> Floats:
    """Ridge weights [sizes, features] for each leading subset of the features.

    They solve (C + penalty / (2 prior variances)) w = c. A leading subset's Cholesky factor is the corner of
    the whole one, so all share one factorisation.
    """
    ridged = covariance[:-1, :-1].copy()
    ridged[np.diag_indices_from(ridged)] += penalty / 2 / prior_variances
    factor = cholesky(ridged.T, lower=True, overwrite_a=True, check_finite=False)
    solve = partial(solve_triangular, factor, lower=True, check_finite=False)
    in_subset = np.arange(len(factor))[:, None] < sizes
    return solve(solve(covariance[:-1, -1:]) * in_subset, "T").T


def _forward_weights(covariance: Floats, penalty: float) -> Floats:
    """Ridge weights [`_SPARSE_SIZES`, features] by forward selection.

    It is a pivoted Cholesky factorisation, in which each pivot is the feature that lowers the error most.
    """
    features = len(covariance) - 1
    steps = min(_SPARSE_SIZES[-1], features)
    factor = np.zeros((steps, features + 1))
    chosen = np.zeros(steps, int)
    # Each feature's variance, and its covariance with the target, given the chosen features.
    variances = covariance.diagonal()[:-1] + penalty
    with_target = covariance[-1, :-1].copy()
    for step in range(steps):
        explained = np.where(np.isinf(variances), -1, with_target**2 / variances)
        # The lags of a tag that seldom changes can be equal at every example. The newest then wins the tie.
        chosen[step] = best = np.argmax(explained >= explained.max() * (1 - 1e-9))
        row = covariance[best] - factor[:, best] @ factor
        row[best] = variances[best]
        row /= np.sqrt(variances[best])
        factor[step] = row
        with_target -= row[:-1] * row[-1]
        variances = np.maximum(variances - row[:-1] ** 2, penalty)
        variances[best] = np.inf  # It marks a chosen feature.
    weights = np.zeros((len(_SPARSE_SIZES), features))
    in_subset = np.arange(steps)[:, None] < _SPARSE_SIZES
    weights[:, chosen] = np.linalg.solve(np.triu(factor[:, chosen]), factor[:, -1:] * in_subset).T
    return weights
