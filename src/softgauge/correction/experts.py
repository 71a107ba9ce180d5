"""One way to correct a sensor: a Gaussian process, and the latest results that it has been told."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.core.signals import Floats, Ints
from softgauge.correction.clues import Clues
from softgauge.correction.screening import SURPRISING
from softgauge.models.evidence import OUTLIER, noisy, outlier_noise, own_noise, tune, whitening
from softgauge.models.kernel import Kernel, Points

_FORGETTING = 0.9


@dataclass(frozen=True)
class Expert:
    of_blend: bool
    """It learns the blend's error. Otherwise it learns the target afresh, from the formula or the mean."""
    term_sizes: Floats
    """The factor on each term: the blend's estimate, each member's lead over it, and the formula's slopes."""
    kernel: Kernel
    """As the fit left it."""
    prior: Kernel
    patience: float
    """A lone result that errs by more standard deviations than this counts as if it erred by so many."""
    share: float
    """Of the correction, until results say otherwise."""

    def base(self, clues: Clues) -> Floats:
        """What it estimates with no results."""
        return clues.blend[:, 0] if self.of_blend else clues.formula[:, 0]

    def points(self, clues: Clues, events: Ints) -> Points:
        """`events` are the times of maintenance."""
        terms, epoch = clues.terms * self.term_sizes, events.searchsorted(clues.times, "right")
        steps = np.zeros(len(terms))
        return Points(clues.lags, terms, clues.doubt, clues.mode, clues.times, epoch, clues.run, steps)


@dataclass(frozen=True)
class Forecast:
    """Of what the base leaves, at some points. Arrays are [points]."""

    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Leaps:
    """How often a great surprise has turned out to be a jump in the plant, and not a slip or a spike."""

    lasted: float = 0.0
    count: float = 0.0
    last: float = 0.0
    """The last result's error, if that was one."""

    @property
    def share(self) -> float:
        return (self.lasted + 1) / (self.count + 2)

    def after(self, error: float, great: bool) -> "Leaps":
        """The last one lasted if this result is nearer to it than to the level before it."""
        if not self.last:
            return replace(self, last=error * great)
        lasted = error / self.last + self.share > 0.5
        return Leaps(_FORGETTING * self.lasted + lasted, _FORGETTING * self.count + 1, error * great)


NO_LEAPS = Leaps()


@dataclass(frozen=True)
class Posterior:
    """A window of results, in order of sampling."""

    kernel: Kernel
    points: Points
    values: Floats
    """Each result less the base."""
    extra: Floats
    """The variance that makes an outlier count for less."""
    whitener: Floats
    """The inverse of the covariances' Cholesky factor [results, results]. It is empty when `light`."""
    surprise: float = 0.0
    """The last result's error before it was learned, in standard deviations."""
    leaps: Leaps = NO_LEAPS

    @classmethod
    def of(cls, kernel: Kernel, points: Points, values: Floats, extra: Floats) -> "Posterior":
        return cls(kernel, points, values, extra, np.zeros((0, 0))).whole()

    def light(self) -> "Posterior":
        """Without what `whole` can work out again."""
        return replace(self, whitener=np.zeros((0, 0)))

    def whole(self) -> "Posterior":
        covariance = noisy(self.kernel, self.kernel.between(self.points, self.points), self.extra)
        return replace(self, whitener=whitening(covariance))

    def forecast(self, points: Points) -> Forecast:
        points = self._following(points)
        links = self._links(points)
        return self._forecast(self.kernel.variance(points), links)

    def forecasts(self, point: Points, known: int) -> tuple[Forecast, Forecast]:
        """At one point: from every result, and from only the first `known`."""
        point = self._following(point)
        links, variance = self._links(point), self.kernel.variance(point)
        return self._forecast(variance, links), self._forecast(variance, links[:, :known])

    def told(
        self, point: Points, value: float, expected: Forecast, caution: float, patience: float, step: bool
    ) -> "Posterior":
        """With one more result. `caution` is how much larger than expected the errors have lately been.

        An outlier counts for less. A second one the same way, or `step`, frees the level to follow it.
        """
        point, error = self._following(point), value - expected.mean
        variance = expected.variance * caution**2
        surprise = float(error[0] / np.sqrt(variance[0]))
        leaps = self.leaps.after(float(error[0]), abs(surprise) > SURPRISING)
        if step or (min(abs(surprise), abs(self.surprise)) > OUTLIER and surprise * self.surprise > 0):
            point, extra = point.with_steps(point.steps + error**2), np.zeros(1)
        elif abs(surprise) > SURPRISING:
            # A jump or a slip: the next result will tell. No gain should be bent to explain it meanwhile.
            point = point.with_steps(point.steps + leaps.share * error**2)
            extra = (1 - leaps.share) * error**2
        else:
            extra = outlier_noise(error / caution, expected.variance, patience)
        link = self._links(point)[0]
        own = self.kernel.variance(point) - self.kernel.levels.noise
        noise = own_noise(self.kernel, own) + extra
        count = len(self.values)
        whitener = np.empty((count + 1, count + 1))
        whitener[:count, :count], whitener[:count, count] = self.whitener, 0
        whitener[count] = np.append(-link @ self.whitener, 1) / np.sqrt(
            np.maximum(own - link @ link, 0) + noise
        )
        values, extras = np.append(self.values, value), np.append(self.extra, extra)
        return Posterior(self.kernel, self.points + point, values, extras, whitener, surprise, leaps)

    def renewed(self, prior: Kernel, most: int, steps: int) -> "Posterior":
        """With only the latest results, and the kernel moved toward what they say."""
        points, values, extra = self.points[-most:], self.values[-most:], self.extra[-most:]
        kernel, extra = tune(self.kernel, prior, points, values, extra, steps)
        return replace(self, kernel=kernel, points=points, values=values, extra=extra).whole()

    def _following(self, points: Points) -> Points:
        """Later points, which share the steps that their epoch has had."""
        if not len(self.values) or not (steps := self.points.steps.item(-1)):
            return points
        return points.with_steps(np.where(points.epoch == self.points.epoch[-1:], steps, 0.0))

    def _links(self, points: Points) -> Floats:
        """Covariances [points, results] with the results, once those are made independent."""
        return self.kernel.between(points, self.points, self._sizes).dot(self.whitener.T)

    @cached_property
    def _sizes(self) -> Floats | None:
        return self.kernel.sizes(self.points) if self.kernel.levels.smooth else None

    @cached_property
    def _whitened(self) -> Floats:
        return self.whitener @ self.values

    def _forecast(self, prior: Floats, links: Floats) -> Forecast:
        mean = links.dot(self._whitened[: links.shape[1]])
        return Forecast(mean, np.maximum(prior - np.vecdot(links, links), self.kernel.levels.noise))
