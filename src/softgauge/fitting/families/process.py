"""The process member: a Gaussian process over tags and time, of which the blend keeps the lasting part.

Its parts in time take up the drift, so that no tag which drifted too is blamed. Each tag's and each lag's
relevance is set by the evidence, which lets it find the few tags that matter among many.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.signals import Floats, Ints
from softgauge.fitting.families.family import Chosen, Fits, folds_and_whole, joined_folds
from softgauge.fitting.families.formula import FormulaPath
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Problem
from softgauge.models.evidence import noisy, outlier_noise, precision, tune
from softgauge.models.formula import Formula
from softgauge.models.kernel import Kernel, Points, lag_spans, softened
from softgauge.models.priors import FIT_STEPS, target_levels, with_modes, with_times
from softgauge.models.process import ModeGains, Process
from softgauge.models.windows import Spans

_MOST_EXAMPLES = 400
_AXES = (16, 24, 32, 48, 64, 96)
_UNSEEN = 0.05
"""Of the noise. A change in the estimates that is this small adds a thousandth to the error."""


def members(problem: Problem, resources: Resources, earlier: Fits, _chosen: Chosen) -> Fits:
    formula, folds = earlier.get("formula"), folds_and_whole(problem)
    under = formula.by_fold if isinstance(formula, FormulaPath) else [None] * len(folds)
    spans = lag_spans(problem.reach, problem.inputs)
    fitter = _Fitter(problem, spans, problem.mode_column(resources.settings.mode))
    # Among few results, a kernel that had seen a block would flatter the estimates for it.
    shared = fitter.tuned(folds[-1][0], under[-1]) if len(problem) > _MOST_EXAMPLES else None
    fits = []
    for (train, valid), each in zip(folds, under, strict=True):
        model = fitter.fit(train, kernel := shared or fitter.tuned(train, each), each)
        if not len(valid):
            model = _on_few_axes(model, problem, _UNSEEN * kernel.levels.noise**0.5)
        fits.append((model, problem.estimates(model, valid)))
    return {"process": joined_folds(fits)}


@dataclass(frozen=True)
class _Fitter:
    problem: Problem
    spans: Spans
    mode: int | None

    def tuned(self, train: Ints, under: Formula | None) -> Kernel:
        points, left = self._examples(_evenly(train, _MOST_EXAMPLES), under)
        length, variance = float(np.ptp(points.times)) or 1.0, self.problem.row_variance(left)
        levels = with_times(target_levels(variance), length / len(left), length / len(left), length)
        levels = levels if self.mode is None else with_modes(levels, variance / 2)
        prior = Kernel.of(levels, points.lags, len(self.spans), variance, 0.0)
        return tune(prior, prior, points, left, np.zeros(len(left)), FIT_STEPS)[0]

    def fit(self, train: Ints, kernel: Kernel, under: Formula | None) -> Process:
        points, left = self._examples(_evenly(train, _MOST_EXAMPLES), under)
        covariance, own = kernel.between(points, points), kernel.levels
        inverse = precision(noisy(kernel, covariance, np.zeros(len(left))))
        extra = outlier_noise(inverse @ left / inverse.diagonal(), 1 / inverse.diagonal())
        pull = np.linalg.solve(noisy(kernel, covariance, extra), left)
        weighted, modes = points.lags * kernel.relevance * pull[:, None], None
        if self.mode is not None:
            values = np.unique(points.mode)
            within = points.mode[:, None] == values
            weights, biases = own.mode_gains * weighted.T @ within, own.mode_bias * pull @ within
            modes = ModeGains(self.mode, values.astype(np.float32), weights, biases)
        stretch = np.sqrt(3 * kernel.relevance) / own.length
        return Process(
            spans=self.spans,
            weights=own.linear * weighted.sum(axis=0),
            bias=float(kernel.offset * pull.sum()),
            stretch=stretch,
            centres=(points.lags * stretch).astype(np.float32),
            heights=own.smooth * pull,
            modes=modes,
            under=under,
        )

    def _examples(self, chosen: Ints, under: Formula | None) -> tuple[Points, Floats]:
        problem = self.problem
        lags = problem.averaged(lambda ends: softened(self.spans.means(problem.history, ends)), chosen)
        mode, run = problem.modes(self.mode)[chosen], problem.runs[chosen]
        points = Points.plain(lags.astype(np.float32), problem.middles[chosen], mode, run)
        return points, problem.targets[chosen] - (problem.estimates(under, chosen) if under else 0)


def _on_few_axes(model: Process, problem: Problem, tolerance: float) -> Process:
    """Many lags move together, so a few axes hold the bumps, which then cost less in every estimate."""
    if not (counts := [count for count in _AXES if 2 * count < min(model.centres.shape)]):
        return model
    axes = np.linalg.svd(model.centres.astype(float), full_matrices=False)[2].T
    means = model.spans.means(problem.history, _evenly(problem.running, _MOST_EXAMPLES))
    estimates = model.from_features(means)
    for few in (axes[:, :count].copy() for count in counts):
        small = replace(model, axes=few, centres=(model.centres @ few).astype(np.float32))
        if np.mean((small.from_features(means) - estimates) ** 2) < tolerance**2:
            return small
    return model


def _evenly(examples: Ints, most: int) -> Ints:
    return examples[np.unique(np.linspace(0, len(examples) - 1, most).round().astype(int))]
