"""The experts: Gaussian process regressions on the same latest lab results, each with its own kernel.

With y the results' residuals, K = L L' their covariance, k their covariances with a new point x, and
v = L^-1 k, the posterior at x is (Rasmussen and Williams, algorithm 2.1)

    mean = v . L^-1 y        variance = k(x, x) - v . v + noise

L^-1 is lower triangular, so the first entries of v and L^-1 y owe nothing to later results. One posterior
therefore gives the forecasts of all those that it grew from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.core.arrays import Columns, Floats, Ints
from softgauge.correction.features import Features
from softgauge.models.evidence import inverse_cholesky, tune, with_noise
from softgauge.models.kernel import Kernel, Points, covariances

_CACHED_POINTS = 96
"""Few enough points for their covariances with the results to stay in the CPU's cache."""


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
class Forecast(Columns):
    """The predictive mean and variance of a lab result, noise included."""

    mean: Floats
    variance: Floats

    @classmethod
    def stacked(cls, *forecasts: "Forecast") -> "Forecast":
        """Several forecasts of the same results, along a new first axis."""
        return cls(
            np.array([each.mean for each in forecasts]), np.array([each.variance for each in forecasts])
        )

    def mixed(self, weights: Floats) -> "Forecast":
        """The weighted mixture over the arrays' first axis. Its variance includes their disagreement."""
        mean = np.vecdot(weights.T, self.mean.T)
        return Forecast(mean, np.vecdot(weights.T, (self.variance + np.square(self.mean - mean)).T))


def predictive(links: Floats, whitened: Floats, prior_variance: Floats, noise: Floats) -> Forecast:
    """The equations above. `links` is v and `whitened` is L^-1 y, both [..., results]."""
    unexplained = np.maximum(prior_variance - np.vecdot(links, links), 0)
    return Forecast(np.vecdot(links, whitened), unexplained + noise)


@dataclass(frozen=True)
class Posterior:
    """The experts' Gaussian processes, given some results."""

    kernels: tuple[Kernel, ...]
    held: Points
    """The results' points."""
    residuals: Floats
    """y: each result less the expert's prior mean [experts, results]."""
    extra_noise: Floats
    """The added variance that makes an outlier count for less [experts, results]."""
    whitener: Floats
    """L^-1 [experts, results, results]. It lacks the latest results, or all, until it is `completed`."""

    @classmethod
    def of(
        cls, kernels: Sequence[Kernel], held: Points, residuals: Floats, extra_noise: Floats
    ) -> "Posterior":
        """The posterior given all these results at once."""
        return cls(tuple(kernels), held, residuals, extra_noise, np.zeros((len(kernels), 0, 0))).completed()

    def __len__(self) -> int:
        return self.residuals.shape[1]

    @cached_property
    def whitened(self) -> Floats:
        """L^-1 y: each result's error as forecast from those before it, in standard deviations."""
        return np.vecdot(self.whitener, self.residuals[:, None])

    @cached_property
    def noise(self) -> Floats:
        """Each kernel's [experts]."""
        return np.array([kernel.noise for kernel in self.kernels])

    def links(self, points: Points, known: int | None = None) -> Floats:
        """v [experts, points, results], for all the results or for the first `known`."""
        return covariances(self.kernels, points, self.held[:known]) @ self.whitener[:, :known, :known].mT

    def following(self, points: Points, known: Ints | int) -> Points:
        """Points that come after the first `known` results, and share the level shifts of their epoch.

        The results' epochs may alternate, since a composite lies before a grab sample from late in its span.
        """
        shift_variance = np.zeros(len(points))
        for epoch in set(points.epoch.tolist()):
            of_epoch = np.concatenate([[0], self.held.shift_variance * (self.held.epoch == epoch)])
            shift_variance += (points.epoch == epoch) * np.maximum.accumulate(of_epoch)[known]
        return replace(points, shift_variance=shift_variance)

    def forecast(self, points: Points, known: Ints) -> Forecast:
        """The residuals [experts, points], each from only so many of the results. `known` never falls."""
        points = self.following(points, known)
        prior_variance = np.array([kernel.variance(points) for kernel in self.kernels])
        forecast = Forecast(np.empty_like(prior_variance), np.empty_like(prior_variance))
        for start in range(0, len(points), _CACHED_POINTS):
            part = slice(start, start + _CACHED_POINTS)
            fewest, most = known[part][[0, -1]]
            links = self.links(points[part], most)
            links[..., fewest:] *= np.arange(fewest, most) < known[part, None]
            of_part = predictive(
                links, self.whitened[:, None, :most], prior_variance[:, part], self.noise[:, None]
            )
            forecast.mean[:, part] = of_part.mean
            forecast.variance[:, part] = of_part.variance
        return forecast

    def adding(self, point: Points, residuals: Floats, extra_noise: Floats) -> "Posterior":
        """The posterior with one more result, which has these values [experts]."""
        residuals = np.concatenate([self.residuals, residuals[:, None]], axis=1)
        extra_noise = np.concatenate([self.extra_noise, extra_noise[:, None]], axis=1)
        return Posterior(self.kernels, Points.joined(self.held, point), residuals, extra_noise, self.whitener)

    def grew_from(self, earlier: "Posterior") -> bool:
        """Whether it has the other's kernels, and all its results first."""
        count = len(earlier)
        return self.kernels is earlier.kernels and all(
            ours[..., :count].tobytes() == theirs.tobytes()
            for ours, theirs in zip(self._by_result, earlier._by_result, strict=True)
        )

    def completed(self) -> "Posterior":
        """The posterior with every result in its whitener.

        The missing ones have the links V, and the covariance M M' given the others. So L gains the rows
        (V, M), and L^-1 gains M^-1 (-V L^-1, I).
        """
        done = self.whitener.shape[1]
        if done == len(self):
            return self
        missing = self.held[done:]
        priors = covariances(self.kernels, missing, self.held)
        links = priors[..., :done] @ self.whitener.mT
        whitener = np.zeros((len(self.kernels), len(self), len(self)))
        whitener[:, :done, :done] = self.whitener
        parts = self.kernels, priors[..., done:], links, self.extra_noise
        for expert, (kernel, prior, v, extra_noise) in enumerate(zip(*parts, strict=True)):
            inverse = inverse_cholesky(with_noise(kernel, prior, extra_noise[done:]) - v @ v.T)
            whitener[expert, done:, :done] = -inverse @ v @ self.whitener[expert]
            whitener[expert, done:, done:] = inverse
        return replace(self, whitener=whitener)

    def as_checkpoint(self) -> "Posterior":
        """The posterior without its large matrices, which `completed` works out again."""
        return replace(self, whitener=np.zeros((len(self.kernels), 0, 0)))

    def retuned(self, results: int, priors: Sequence[Kernel], steps: int) -> "Posterior":
        """The posterior given only so many of the latest results, with the kernels tuned on them."""
        held = self.held[-results:]
        residuals = self.residuals[:, -results:]
        experts = zip(self.kernels, priors, residuals, self.extra_noise[:, -results:], strict=False)
        tuned = [tune(kernel, prior, held, values, extra, steps) for kernel, prior, values, extra in experts]
        kernels, extra_noise = zip(*tuned, strict=True)
        return Posterior.of(kernels, held, residuals, np.array(extra_noise))

    @property
    def _by_result(self) -> tuple[Ints, Floats, Floats, Floats]:
        """What tells two series of results apart."""
        return self.held.times, self.held.shift_variance, self.residuals, self.extra_noise
