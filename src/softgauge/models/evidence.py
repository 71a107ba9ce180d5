"""Sets a kernel's numbers by the evidence under mild priors, so that few results need no validation split.

Each step is Newton's, with the average information for the curvature, as in restricted maximum likelihood.
A set number of steps and no line search keep the outcome a smooth function of the data: rounding that
differs between two divisions into blocks cannot send it another way.
"""

from dataclasses import replace

import numpy as np

from softgauge.core.signals import Floats
from softgauge.models.kernel import Kernel, Levels, Pairs, Points

OUTLIER = 2.5
"""A value further than this from the expected, in standard deviations, counts as if it were this far."""
_LEVEL_SPREAD, _LENGTH_SPREAD, _RELEVANCE_SPREAD = 1.5, 0.7, 1.25
"""Of the priors on the numbers' logarithms."""
_JITTER = 1e-7
"""Of each variance. It keeps a target without noise from making the covariances singular."""


def noisy(kernel: Kernel, covariance: Floats, extra: Floats) -> Floats:
    """The covariances among values, of which each has some `extra` noise of its own."""
    out = covariance.copy()
    out.flat[:: len(out) + 1] += own_noise(kernel, covariance.diagonal()) + extra
    return out


def whitening(covariance: Floats) -> Floats:
    """The inverse of its Cholesky factor."""
    return _inverted(np.asarray(np.linalg.cholesky(covariance), float))


def _inverted(lower: Floats) -> Floats:
    """By halves, since NumPy's own inverse makes no use of the zeros."""
    if (half := len(lower) // 2) < 20:
        return np.tril(np.linalg.inv(lower))
    out, first, last = np.zeros_like(lower), _inverted(lower[:half, :half]), _inverted(lower[half:, half:])
    out[:half, :half], out[half:, half:], out[half:, :half] = first, last, -last @ lower[half:, :half] @ first
    return out


def precision(covariance: Floats) -> Floats:
    whitener = whitening(covariance)
    return whitener.T @ whitener


def own_noise(kernel: Kernel, variance: Floats) -> Floats:
    return kernel.levels.noise + _JITTER * variance


def outlier_noise(error: Floats, variance: Floats, limit: float = OUTLIER) -> Floats:
    """The extra noise that makes each error at most `limit` deviations. It gives the noise heavy tails."""
    return np.maximum(0, (error / limit) ** 2 - variance)


def tune(
    kernel: Kernel, prior: Kernel, points: Points, values: Floats, extra: Floats, steps: int
) -> tuple[Kernel, Floats]:
    """The kernel after some steps, and each value's extra noise, judged by what all the others say of it."""
    free = kernel.numbers > 0
    spread = np.full(len(free), _RELEVANCE_SPREAD)
    spread[: len(Levels._fields)] = _LEVEL_SPREAD
    spread[Levels._fields.index("length")] = _LENGTH_SPREAD
    firmness = spread[free] ** -2
    for step in range(steps if len(values) else 0):
        pairs = Pairs(kernel, points, points)
        inverse = precision(noisy(kernel, pairs.covariance, extra))
        pull = inverse @ values
        slope, moves = _derivatives(kernel, pairs, points, inverse, pull)
        slope, moves = slope[free], moves[:, free]
        # The slope stands in for the curvature that taking logarithms adds.
        own = firmness + np.abs(slope) / 2
        slope += firmness * np.log(kernel.numbers[free] / prior.numbers[free])
        numbers = kernel.numbers.copy()
        numbers[free] *= np.exp(-np.clip(_newton_step(own, moves, inverse / 2, slope), -1, 1))
        kernel = replace(kernel, numbers=numbers)
        if step >= steps // 2:
            extra = outlier_noise(pull / inverse.diagonal(), 1 / inverse.diagonal() - extra)
    return kernel, extra


def _newton_step(own: Floats, moves: Floats, weight: Floats, slope: Floats) -> Floats:
    """For the curvature `diag(own) + moves.T @ weight @ moves`."""
    if len(own) <= len(moves):
        return np.asarray(np.linalg.solve(moves.T @ weight @ moves + np.diag(own), slope), float)
    # With more numbers than values, Woodbury's identity keeps the work in proportion to the inputs.
    pulled = weight @ (moves / own)
    inner = np.linalg.solve(np.eye(len(moves)) + pulled @ moves.T, pulled @ slope)
    return (slope - moves.T @ inner) / own


def _derivatives(
    kernel: Kernel, pairs: Pairs, points: Points, inverse: Floats, pull: Floats
) -> tuple[Floats, Floats]:
    """By each number's logarithm: the slope of minus the log evidence, and dK @ pull [points, numbers]."""
    own, weight = kernel.levels, (inverse - np.outer(pull, pull)) / 2
    slope, moves = np.zeros(len(kernel.numbers)), np.zeros((len(pull), len(kernel.numbers)))
    changes = {
        "linear": lambda: own.linear * pairs.dot,
        "smooth": lambda: pairs.near * (1 + pairs.distance),
        "quick": lambda: pairs.quick * (1 + pairs.quick_age),
        "fast": lambda: pairs.fast,
        "slow": lambda: own.slow * pairs.fade,
        "gains": lambda: own.gains * pairs.dot * pairs.fade,
        "terms": lambda: own.terms * pairs.terms,
        "wandering_terms": lambda: own.wandering_terms * pairs.terms * pairs.fade,
        "doubt": lambda: own.doubt * pairs.doubt * pairs.fade,
        "mode_bias": lambda: own.mode_bias * pairs.same_mode,
        "mode_gains": lambda: own.mode_gains * pairs.same_mode * pairs.dot,
        "noise": lambda: own.noise * np.eye(len(pull)),
        "quick_time": lambda: pairs.quick * pairs.quick_age**2,
        "fast_time": lambda: pairs.fast * pairs.apart / own.fast_time,
        "slow_time": lambda: pairs.wandering * pairs.apart / own.slow_time,
        "length": lambda: pairs.near * pairs.distance**2 if own.smooth else 0 * weight,
    }
    for place, name in enumerate(Levels._fields):
        if own[place]:
            change = changes[name]()
            slope[place], moves[:, place] = np.vdot(weight, change), change @ pull
    if not pairs.reads_lags:
        return slope, moves

    lags, gains = points.lags.astype(float), pairs.lasting_gains + own.gains * pairs.fade
    # Each lag's share of a squared distance is a^2 - 2ab + b^2, whose middle term acts as a gain does.
    near = -1.5 / own.length**2 * pairs.near if own.smooth else 0 * weight
    crossed, squares = gains - 2 * near, lags**2
    by_lag = np.vstack(
        [
            (lags * ((weight * crossed) @ lags)).sum(axis=0) + 2 * (weight * near).sum(axis=1) @ squares,
            lags * (crossed @ (lags * pull[:, None]))
            + squares * (near @ pull)[:, None]
            + near @ (squares * pull[:, None]),
        ]
    )
    # Relevances are shares, so one gains what the others lose.
    by_lag = (by_lag - (by_lag @ kernel.relevance)[:, None]) * kernel.relevance
    by_lag = by_lag.reshape(len(by_lag), kernel.spans, -1)
    both = np.hstack([by_lag.sum(axis=2), by_lag.sum(axis=1)])
    slope[len(own) :], moves[:, len(own) :] = both[0], both[1:]
    return slope, moves
