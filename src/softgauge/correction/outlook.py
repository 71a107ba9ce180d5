"""The experts' joint forecast of the next results, which is conditioned on each in turn as it is taken.

So the kernels are worked out once for many results. A result that is taken adds a column to the Cholesky
factor of their covariance, and that column extends the others' links v (see `experts`).
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.correction.experts import Forecast, Posterior, predictive
from softgauge.correction.features import Observation
from softgauge.models.evidence import JITTER, huber_noise
from softgauge.models.kernel import Points, covariances


@dataclass(frozen=True)
class ComingResults:
    """Results of one epoch, as a posterior sees them. Arrays are [experts, results] unless stated."""

    observations: tuple[Observation, ...]
    points: Points
    values: Floats
    """On the model's scale [results]."""
    prior_mean: Floats
    prior_variance: Floats
    links: Floats
    """v for the posterior's results [experts, results, held]."""
    covariance: Floats
    """Given the posterior's results, and without the noise [experts, results, results]."""
    shift_covariance: Floats
    """`Kernel.shift_covariance` [experts, results, results]."""
    noise: Floats
    """[experts]."""


@dataclass(frozen=True)
class Outlook:
    """Coming results, after some of them have been taken. Each is known by its `place` among them."""

    coming: ComingResults
    columns: Floats
    """The further entries of v: one for each result that was taken [experts, results, taken]."""
    whitened: Floats
    """L^-1 y [experts, held + taken]."""
    shift_variance: float = 0.0
    """The summed variance of the level shifts that those results have shown."""

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        observations: tuple[Observation, ...],
        points: Points,
        values: Floats,
        prior_mean: Floats,
    ) -> "Outlook":
        """The outlook of a completed posterior."""
        points = posterior.following(points, len(posterior))
        prior = covariances(posterior.kernels, points, points)
        links = posterior.links(points)
        coming = ComingResults(
            observations=observations,
            points=points,
            values=values,
            prior_mean=prior_mean,
            prior_variance=prior.diagonal(axis1=1, axis2=2),
            links=links,
            covariance=prior - links @ links.mT,
            shift_covariance=np.array([kernel.shift_covariance(points) for kernel in posterior.kernels]),
            noise=posterior.noise,
        )
        return cls(coming, links[..., :0], posterior.whitened)

    def place_of(self, observation: Observation) -> int | None:
        """None if it is not among the coming results. It lies no earlier than the number that were taken."""
        observations = self.coming.observations
        places = range(self.columns.shape[2], len(observations))
        return next((place for place in places if observations[place] is observation), None)

    def forecast(self, place: int, known: int | None = None) -> Forecast:
        """Each expert's forecast of one result [experts], from all before it or from the first `known`."""
        coming = self.coming
        links = np.concatenate([coming.links[:, place], self.columns[:, place]], axis=1)
        residual = predictive(links[:, :known], self.whitened[:, :known], self._variance(place), coming.noise)
        return Forecast(coming.prior_mean[:, place] + residual.mean, residual.variance)

    def taking(
        self, place: int, forecast: Forecast, shift_variance: float, huber_thresholds: Floats
    ) -> tuple["Outlook", Floats]:
        """The outlook after a result with that forecast and that shift before it, and its extra noise."""
        coming = self.coming
        shifts = coming.shift_covariance[:, place]
        shifted = replace(self, shift_variance=self.shift_variance + shift_variance)
        error = coming.values[place] - forecast.mean
        variance = forecast.variance + shift_variance * shifts[:, place] + JITTER * shifted._variance(place)
        extra_noise = huber_noise(error, variance, huber_thresholds)
        deviation = np.sqrt(variance + extra_noise)[:, None]

        covariance = coming.covariance[:, place] + shifted.shift_variance * shifts
        covariance -= (self.columns @ self.columns[:, place, :, None])[..., 0]
        columns = np.concatenate([self.columns, (covariance / deviation)[..., None]], axis=2)
        whitened = np.concatenate([self.whitened, error[:, None] / deviation], axis=1)
        return Outlook(coming, columns, whitened, shifted.shift_variance), extra_noise

    def point(self, place: int) -> Points:
        """One result's point, with the level shifts so far."""
        point = self.coming.points[place : place + 1]
        return replace(point, shift_variance=point.shift_variance + self.shift_variance)

    def _variance(self, place: int) -> Floats:
        """k(x, x) [experts]."""
        coming = self.coming
        return (
            coming.prior_variance[:, place] + self.shift_variance * coming.shift_covariance[:, place, place]
        )
