"""The sparse member: regressions on the few tags and lags that explain most, chosen one at a time.

Unlike a lasso, this does not shrink a gain that is plain to see. As for the linear member, the candidates are
averaged by their out-of-block error into one filter.
"""

import numpy as np

from softgauge.core.signals import Floats, Floats32
from softgauge.fitting.families.family import Chosen, Fits
from softgauge.fitting.families.linear import (
    AS_IT_IS,
    MOST_INPUTS,
    QUICK_DETRENDING,
    LinearPath,
    along,
    averaged_filters,
    fine_spans,
)
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Problem

_TERMS = (1, 2, 3, 5, 8, 12, 20, 32)
_PENALTIES = (1e-3, 0.03, 0.3)
_DETRENDINGS = AS_IT_IS, QUICK_DETRENDING
_MOST_FEATURES = 300
_SCREENED_ON = 2000


def members(problem: Problem, _resources: Resources, _earlier: Fits, _chosen: Chosen) -> Fits:
    if problem.inputs > MOST_INPUTS:
        return {"sparse": along(_likeliest(problem), problem, _fit)}
    return {"sparse": _fit(problem)}


def _fit(problem: Problem) -> LinearPath:
    return averaged_filters(problem, fine_spans(problem, _MOST_FEATURES), _DETRENDINGS, _solutions)


def _likeliest(problem: Problem) -> Floats32:
    """Axes that pick the inputs with a mean that best matches the target."""
    some = problem.thinned(_SCREENED_ON)
    means = some.means(fine_spans(some, 0))
    match = np.abs((some.targets - some.targets.mean()) @ means) / (means.std(axis=0) + 1e-9)
    best = np.argsort(-match.reshape(-1, problem.inputs).max(axis=0), kind="stable")[:MOST_INPUTS]
    return (best[:, None] == np.arange(problem.inputs)).astype(np.float32)


def _solutions(covariance: Floats) -> Floats:
    return np.vstack([_forward(covariance, each * max(covariance[-1, -1], 1e-4)) for each in _PENALTIES])


def _forward(covariance: Floats, ridge: float) -> Floats:
    """Ridge weights [`_TERMS`, features], from a Cholesky factor whose each pivot lowers the error most."""
    features = len(covariance) - 1
    steps = min(_TERMS[-1], features)
    factor, chosen = np.zeros((steps, features + 1)), np.zeros(steps, int)
    # Of each feature, and of its covariance with the target, what the chosen ones leave.
    variances, links = covariance.diagonal()[:-1] + ridge, covariance[-1, :-1].copy()
    for step in range(steps):
        chosen[step] = best = np.argmax(np.where(np.isinf(variances), -1, links**2 / variances))
        row = covariance[best] - factor[:, best] @ factor
        row[best] = variances[best]
        factor[step] = row = row / np.sqrt(variances[best])
        variances, links = np.maximum(variances - row[:-1] ** 2, ridge), links - row[:-1] * row[-1]
        variances[best] = np.inf
    weights, leading = np.zeros((len(_TERMS), features)), np.arange(steps)[:, None] < _TERMS
    weights[:, chosen] = np.linalg.solve(np.triu(factor[:, chosen]), factor[:, -1:] * leading).T
    return weights
