"""An expert: one Gaussian process regression on the latest lab results, updated one result at a time.

With y the results' residuals, K = L L' their covariance, k their covariances with a new point x, and
v = L^-1 k, the posterior at x is (Rasmussen and Williams, algorithm 2.1)

    mean = v . L^-1 y        variance = k(x, x) - v . v + noise
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.correction.features import Features
from softgauge.models.evidence import JITTER, huber_noise, inverse_cholesky, tune, with_noise
from softgauge.models.kernel import Kernel, Points


@dataclass(frozen=True)
class Expert:
    """What a fit settled about one expert. What it learns in service is its `Posterior`."""

    of_blend: bool
    """It learns the blend's error. Otherwise it learns the target afresh, from the formula or the mean."""
    kernel: Kernel
    """The hyperparameters that it starts with."""
    prior: Kernel
    """The medians of their priors, when they are tuned again."""
    huber_threshold: float
    """A result that errs by more standard deviations than this counts as if it erred by so many."""
    weight: float
    """Its stacking weight, until results say otherwise."""

    def prior_mean(self, features: Features) -> Floats:
        """What it estimates with no results [rows]."""
        return features.uncorrected if self.of_blend else features.formula[:, 0]


@dataclass(frozen=True)
class Forecast:
    """The predictive mean and variance of a lab result, noise included, each [points]."""

    mean: Floats
    variance: Floats


def mixture(weights: Floats, forecasts: list[Forecast]) -> Forecast:
    """The mean and variance of a weighted mixture. The variance includes the forecasts' disagreement."""
    means = np.array([forecast.mean for forecast in forecasts])
    variances = np.array([forecast.variance for forecast in forecasts])
    mean = weights @ means
    return Forecast(mean, weights @ (variances + np.square(means - mean)))


@dataclass(frozen=True)
class Projection:
    """New points as a posterior sees them: the costly half of a forecast, which several can share."""

    links: Floats
    """v = L^-1 k [points, results]."""
    whitened: Floats
    """L^-1 y [results]."""
    prior_variance: Floats
    """k(x, x) [points]."""
    noise: float

    def forecast(self, known: int | None = None) -> Forecast:
        """The forecast of the residual, from all the results or from the first `known`.

        L^-1 is lower triangular, so the first entries of v and L^-1 y owe nothing to later results.
        """
        links = self.links[:, :known]
        unexplained = np.maximum(self.prior_variance - np.vecdot(links, links), 0)
        return Forecast(links @ self.whitened[:known], unexplained + self.noise)


@dataclass(frozen=True)
class Posterior:
    """An expert's Gaussian process, given some results. Their points, `held`, are common to all experts."""

    kernel: Kernel
    residuals: Floats
    """y: each result less the expert's prior mean [results]."""
    extra_noise: Floats
    """The added variance that makes an outlier count for less [results]."""
    whitener: Floats
    """L^-1 [results, results]. It is empty in a checkpoint."""

    @classmethod
    def of(cls, kernel: Kernel, held: Points, residuals: Floats, extra_noise: Floats) -> "Posterior":
        """The posterior given all these results at once."""
        covariance = with_noise(kernel, kernel.between(held, held), extra_noise)
        return cls(kernel, residuals, extra_noise, inverse_cholesky(covariance))

    @cached_property
    def whitened(self) -> Floats:
        """L^-1 y: each result's error as forecast from those before it, in standard deviations [results]."""
        return self.whitener @ self.residuals

    def project(self, held: Points, points: Points) -> Projection:
        links = self.kernel.between(points, held) @ self.whitener.T
        return Projection(links, self.whitened, self.kernel.variance(points), self.kernel.noise)

    def updated(self, projection: Projection, residual: float, huber_threshold: float) -> "Posterior":
        """The posterior given one more result, whose point has that projection."""
        forecast = projection.forecast()
        variance = forecast.variance + JITTER * projection.prior_variance
        extra = huber_noise(residual - forecast.mean, variance, huber_threshold)
        # L^-1 gains the row (-v' L^-1, 1) / s, where s^2 is the result's predictive variance.
        size = len(self.residuals) + 1
        whitener = np.zeros((size, size))
        whitener[:-1, :-1] = self.whitener
        whitener[-1] = np.append(-projection.links @ self.whitener, 1) / np.sqrt(variance + extra)
        residuals = np.append(self.residuals, residual)
        return Posterior(self.kernel, residuals, np.append(self.extra_noise, extra), whitener)

    def retuned(self, held: Points, prior: Kernel, steps: int) -> "Posterior":
        """The posterior given only the latest results, at `held`, with the kernel tuned on them."""
        residuals = self.residuals[-len(held) :]
        kernel, extra_noise = tune(self.kernel, prior, held, residuals, self.extra_noise[-len(held) :], steps)
        return Posterior.of(kernel, held, residuals, extra_noise)
