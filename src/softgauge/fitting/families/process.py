"""The process member: a Gaussian process over tags and time, of which the blend keeps the lasting part.

The kernel's parts in time take up the drift, so that no tag which drifted too is blamed. Each tag's and each
lag's relevance is set by the marginal likelihood, which finds the few tags that matter among many.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.fitting import thin
from softgauge.fitting.families import Chosen, CrossFit, Fits
from softgauge.fitting.families.formula import FormulaFit
from softgauge.fitting.method import Resources
from softgauge.fitting.training_set import TrainingSet, folds_and_whole
from softgauge.models.evidence import (
    FIT_STEPS,
    bias_and_gains,
    leave_one_out_noise,
    precision_of,
    prior_kernel,
    target_variances,
    time_constants,
    tune,
    with_noise,
)
from softgauge.models.formula import Formula
from softgauge.models.kernel import Kernel, Points, lag_spans, softened
from softgauge.models.process import ModeGains, Process
from softgauge.models.windows import Spans

_MOST_EXAMPLES = 400
"""A Gaussian process costs the cube of its examples to fit, and each one costs time in service."""
_AXES = (16, 32, 64)
_UNSEEN = 0.05
"""A share of the noise's deviation. A change in the estimates this small adds a thousandth to the error."""


def members(training: TrainingSet, _resources: Resources, earlier: Fits, _chosen: Chosen) -> Fits:
    """The member "process". If there is a formula, it learns that one's errors and adds to it."""
    folds = folds_and_whole(training)
    formula_fit = earlier.get("formula")
    formulas = formula_fit.by_fold if isinstance(formula_fit, FormulaFit) else [None] * len(folds)
    spans = lag_spans(training.reach, training.inputs)
    observed = _observed(training, spans, [train for train, _ in folds], formulas)
    # Among many results one kernel serves all folds. Among few, having seen a block would flatter it.
    shared_kernel = _tuned_kernel(training, spans, *observed[-1]) if len(training) > _MOST_EXAMPLES else None
    models = []
    for (points, residuals), formula in zip(observed, formulas, strict=True):
        kernel = shared_kernel or _tuned_kernel(training, spans, points, residuals)
        models.append(_posterior(kernel, points, residuals, spans, training.mode, formula))
    means = spans.means(training.history, thin(training.running_rows, _MOST_EXAMPLES))
    final = _on_few_axes(models[-1], means, _UNSEEN**2 * kernel.noise)
    return {"process": CrossFit(final, training.out_of_block(models))}


def _on_few_axes(model: Process, means: Floats32, variance: float) -> Process:
    """The model with its centres on their first principal axes, which makes each estimate cheaper.

    It takes the fewest with which the estimates from these `means` change by less than that variance.
    """
    axes = np.linalg.svd(model.centres.astype(float), full_matrices=False).Vh.T
    estimates = model.from_features(means)
    for few in (axes[:, :count].copy() for count in _AXES if 2 * count < min(model.centres.shape)):
        reduced = replace(model, axes=few, centres=(model.centres @ few).astype(np.float32))
        if np.mean((reduced.from_features(means) - estimates) ** 2) < variance:
            return reduced
    return model


def _observed(
    training: TrainingSet, spans: Spans, trains: Sequence[Ints], formulas: Sequence[Formula | None]
) -> list[tuple[Points, Floats]]:
    """Evenly spread examples of each fold as points, and their targets less its formula's estimates."""
    by_fold = [
        train[np.unique(np.linspace(0, len(train) - 1, _MOST_EXAMPLES).round().astype(int))]
        for train in trains
    ]
    examples = np.unique(np.concatenate(by_fold))  # One pass over the history then serves all folds.
    lags = training.averaged(lambda rows: softened(spans.means(training.history, rows)), examples)
    points = Points.plain(
        lags.astype(np.float32),
        training.middles[examples],
        training.modes[examples],
        training.run_starts[examples],
    )
    observed = []
    for own, formula in zip(by_fold, formulas, strict=True):
        residuals = training.targets[own] - (training.estimates(formula, own) if formula else 0)
        observed.append((points[examples.searchsorted(own)], residuals))
    return observed


def _tuned_kernel(training: TrainingSet, spans: Spans, points: Points, residuals: Floats) -> Kernel:
    spacing = (float(np.ptp(points.times)) or 1.0) / len(points)
    variance = training.row_variance(residuals)
    parts = target_variances(variance)
    if training.mode is not None:
        parts |= bias_and_gains("mode_bias", "mode_gains", variance / 2)
    prior = prior_kernel(parts, variance, time_constants(spacing, spacing), points.lags, len(spans))
    return tune(prior, prior, points, residuals, np.zeros(len(points)), FIT_STEPS)[0]


def _posterior(
    kernel: Kernel, points: Points, residuals: Floats, spans: Spans, mode: int | None, formula: Formula | None
) -> Process:
    """The posterior mean of the kernel's lasting parts: sum over points of a[i] k(x, x[i]).

    The dual weights are a = (K + noise)^-1 residuals, with more noise on results that the others dispute.
    """
    covariance = kernel.between(points, points)
    no_noise = np.zeros(len(points))
    precision = precision_of(with_noise(kernel, covariance, no_noise))
    extra_noise = leave_one_out_noise(precision, residuals, no_noise)
    dual_weights = np.linalg.solve(with_noise(kernel, covariance, extra_noise), residuals)

    variances = kernel.variances
    gains = points.lags * kernel.relevance * dual_weights[:, None]  # Each point's part in the linear gains.
    mode_gains = None
    if mode is not None:
        values = np.unique(points.mode)
        in_mode = points.mode[:, None] == values
        mode_gains = ModeGains(
            column=mode,
            values=values.astype(np.float32),
            weights=variances["mode_gains"] * gains.T @ in_mode,
            biases=variances["mode_bias"] * dual_weights @ in_mode,
        )
    stretch = np.sqrt(3 * kernel.relevance) / kernel.lengths["smooth"]  # The Matern 3/2 kernel's distance.
    return Process(
        spans=spans,
        weights=variances["linear"] * gains.sum(axis=0),
        bias=float(variances["offset"] * dual_weights.sum()),
        stretch=stretch,
        centres=(points.lags * stretch).astype(np.float32),
        dual_weights=variances["smooth"] * dual_weights,
        modes=mode_gains,
        under=formula,
    )
