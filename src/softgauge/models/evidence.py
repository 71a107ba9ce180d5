"""A kernel's hyperparameters: their priors, and their tuning by the marginal likelihood (the evidence).

For values y with the covariance K, `tune` moves the hyperparameters h toward the least of

    y' K^-1 y / 2  +  log det K / 2  +  the sum of ((log h - log median) / spread)^2 / 2,

so few results need no validation split. Each step is Newton's, with the average information for the
curvature, as in restricted maximum likelihood. A set number of steps and no line search keep the outcome a
smooth function of the data, so that a difference in rounding cannot send it another way.
"""

from collections.abc import Mapping

import numpy as np

from softgauge.core.arrays import Floats, Floats32
from softgauge.models.kernel import Kernel, PointPairs, Points

FIT_STEPS = 10
"""Newton steps in a fit. Each may change a hyperparameter by a factor of e, so they reach any likely one."""
FEWEST_TO_LEARN = 4
"""With fewer results than this, only a formula can be fitted, and its held-out errors say too little."""
HUBER_THRESHOLD = 2.5
"""A value further than this from the expected, in standard deviations, counts as if it were this far."""

_TARGET_SHARES = {
    "offset": 1.0,
    "linear": 0.25,
    "smooth": 0.4,
    "quick": 0.05,
    "fast": 0.1,
    "slow": 0.1,
    "gains": 0.07,
}
_NOISE_SHARE = 0.15
"""Prior variances over the target's variance, most of which the inputs are hoped to explain."""
_GAINS_BESIDE_A_BIAS = 0.25
"""Whatever may move the level by some variance may move the gains by this share of it."""
_SMOOTH_LENGTH = 1.5
"""Standard deviations of the inputs: a plant is expected to bend about once across its range."""
_VARIANCE_SPREAD = 1.5
_SMOOTH_LENGTH_SPREAD = 0.7
_RELEVANCE_SPREAD = 2.0
"""The standard deviations of the priors on the logarithms. Time constants have that of the variances.

Relevances have the widest, since most of many tags do not matter at all.
"""
JITTER = 1e-7
"""This share of each variance is added to it, so that a target without noise leaves K invertible."""
_SMALL_MATRIX = 40
"""Rows. Below this, inverting by halves costs more in calls than it saves."""


def target_variances(variance: float) -> dict[str, float]:
    """The prior variances of the kernel's parts, for a target of this variance."""
    return {part: share * variance for part, share in _TARGET_SHARES.items()}


def bias_and_gains(bias: str, gains: str, variance: float) -> dict[str, float]:
    """The prior variances of two parts, for something such as a mode that may cause an error of this one."""
    return {bias: variance, gains: _GAINS_BESIDE_A_BIAS * variance}


def time_constants(gap: float, spacing: float) -> dict[str, float]:
    """The biases' prior time constants, for results `spacing` apart that were chosen from some `gap` apart.

    The quick one lasts for about two results, the fast one for six and the slow one for a hundred.
    """
    return {"quick": 2 * float(np.sqrt(gap * spacing)), "fast": 6 * spacing, "slow": 100 * spacing}


def prior_kernel(
    variances: Mapping[str, float], variance: float, times: Mapping[str, float], lags: Floats32, spans: int
) -> Kernel:
    """The priors' medians, for results of this `variance` at these `lags` [results, spans * inputs].

    Where long means hardly move, no result could rein their gains in, so they start with less relevance.
    """
    span_relevance = np.ones(spans)
    if len(lags) > 2:
        span_relevance = np.median(lags.var(axis=0, dtype=float).reshape(spans, -1), axis=1) + 1e-3
    lengths = {**times, "smooth": _SMOOTH_LENGTH} if "smooth" in variances else times
    input_relevance = np.ones(lags.shape[1] // spans)
    return Kernel(variances, _NOISE_SHARE * variance, lengths, span_relevance, input_relevance)


def with_noise(kernel: Kernel, covariance: Floats, extra_noise: Floats) -> Floats:
    """K, the covariances among results [results, results], from those among their true values."""
    return covariance + np.diag(kernel.noise + JITTER * covariance.diagonal() + extra_noise)


def inverse_cholesky(covariance: Floats) -> Floats:
    """L^-1, where K = L L'. It whitens: it turns the values into independent ones of unit variance."""
    return _inverted(np.asarray(np.linalg.cholesky(covariance), float))


def _inverted(lower: Floats) -> Floats:
    """A lower triangular matrix's inverse, by halves, since NumPy's own makes no use of the zeros."""
    if len(lower) < _SMALL_MATRIX:
        return np.tril(np.linalg.inv(lower))
    half = len(lower) // 2
    top = slice(half)
    bottom = slice(half, None)
    inverse = np.zeros_like(lower)
    inverse[top, top] = _inverted(lower[top, top])
    inverse[bottom, bottom] = _inverted(lower[bottom, bottom])
    inverse[bottom, top] = -inverse[bottom, bottom] @ lower[bottom, top] @ inverse[top, top]
    return inverse


def precision_of(covariance: Floats) -> Floats:
    """K^-1."""
    whitener = inverse_cholesky(covariance)
    return whitener.T @ whitener


def huber_noise(error: Floats, variance: Floats, threshold: Floats | float = HUBER_THRESHOLD) -> Floats:
    """The extra noise variance that makes each error at most `threshold` standard deviations."""
    return np.maximum(0, (error / threshold) ** 2 - variance)


def leave_one_out_noise(precision: Floats, values: Floats, extra_noise: Floats) -> Floats:
    """Each value's `huber_noise`, by its leave-one-out error. `precision` includes the old `extra_noise`."""
    # Rasmussen and Williams, equation 5.12.
    variance = 1 / precision.diagonal()
    error = precision @ values * variance
    return huber_noise(error, variance - extra_noise)


def tune(
    kernel: Kernel, prior: Kernel, points: Points, values: Floats, extra_noise: Floats, steps: int
) -> tuple[Kernel, Floats]:
    """The kernel after some Newton steps, and each value's extra noise. `prior` holds the priors' medians."""
    prior_precision = _prior_spreads(kernel) ** -2
    pairs = PointPairs(kernel, points, points)
    for step in range(steps if len(values) else 0):
        pairs = pairs.under(kernel)
        precision = precision_of(with_noise(kernel, pairs.covariance(), extra_noise))
        gradient, working_variates = derivatives(pairs, precision, values)
        # The gradient stands in for the curvature that taking logarithms adds.
        curvature = prior_precision + np.abs(gradient) / 2
        gradient += prior_precision * np.log(kernel.hyperparameters / prior.hyperparameters)
        change = newton_step(curvature, working_variates, precision / 2, gradient)
        kernel = kernel.with_hyperparameters(kernel.hyperparameters * np.exp(-np.clip(change, -1, 1)))
        if step >= steps // 2:  # Until the kernel fits, a large error is no sign of an outlier.
            extra_noise = leave_one_out_noise(precision, values, extra_noise)
    return kernel, extra_noise


def _prior_spreads(kernel: Kernel) -> Floats:
    """The standard deviation of each prior, in the order of `Kernel.hyperparameters`."""
    return np.r_[
        np.full(1 + len(kernel.tuned_parts), _VARIANCE_SPREAD),
        [_SMOOTH_LENGTH_SPREAD if length == "smooth" else _VARIANCE_SPREAD for length in kernel.lengths],
        np.full(len(kernel.span_relevance) + len(kernel.input_relevance), _RELEVANCE_SPREAD),
    ]


def newton_step(diagonal: Floats, variates: Floats, weight: Floats, gradient: Floats) -> Floats:
    """The step that solves (diag(diagonal) + variates' weight variates) step = gradient."""
    if len(diagonal) <= len(variates):
        curvature = variates.T @ weight @ variates + np.diag(diagonal)
        return np.asarray(np.linalg.solve(curvature, gradient), float)
    # With more hyperparameters than values, Woodbury's identity keeps the work in proportion to the inputs.
    weighted = weight @ (variates / diagonal)
    inner = np.linalg.solve(np.eye(len(variates)) + weighted @ variates.T, weighted @ gradient)
    return (gradient - variates.T @ inner) / diagonal


def derivatives(pairs: PointPairs, precision: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The gradient of minus the log evidence [hyperparameters], and the working variates [values, same].

    With the dual weights a = K^-1 y and dK = dK / d log(h), the gradient is trace((K^-1 - a a') dK) / 2
    (Rasmussen and Williams, equation 5.9). A working variate is dK a.
    """
    dual_weights = precision @ values
    weight = (precision - np.outer(dual_weights, dual_weights)) / 2
    columns = [np.append(np.vdot(weight, dk), dk @ dual_weights) for dk in pairs.gradients()]
    table = np.column_stack([*columns, _by_relevance(pairs, weight, dual_weights)])
    return table[0], table[1:]


def _by_relevance(pairs: PointPairs, weight: Floats, dual_weights: Floats) -> Floats:
    """The relevances' gradient, and under it their working variates [1 + values, spans + inputs].

    There may be thousands of lags, so their matrices dK are never built.
    """
    kernel = pairs.kernel
    lags = pairs.one.lags.astype(float)
    squares = lags**2
    by_product, by_square = pairs.relevance_gradient()
    gradient = (lags * ((weight * by_product) @ lags)).sum(axis=0)
    gradient += 2 * (weight * by_square).sum(axis=1) @ squares
    variates = (
        lags * (by_product @ (lags * dual_weights[:, None]))
        + squares * (by_square @ dual_weights)[:, None]
        + by_square @ (squares * dual_weights[:, None])
    )
    by_lag = np.vstack([gradient, variates])
    # Relevances are shares, so one gains what the others lose.
    by_lag = (by_lag - (by_lag @ kernel.relevance)[:, None]) * kernel.relevance
    by_lag = by_lag.reshape(len(by_lag), len(kernel.span_relevance), -1)
    return np.hstack([by_lag.sum(axis=2), by_lag.sum(axis=1)])
