"""Prediction intervals: estimate +- factor * predictive standard deviation.

A result's *score* is the size of its error over the Gaussian processes' standard deviation at that moment.
The factor is a weighted quantile of past scores, in which the latest count most (Barber, Candes, Ramdas and
Tibshirani, Conformal prediction beyond exchangeability). `drift` widens an interval beyond that, as a margin
for the time without results. The user's level is applied last, and changes nothing else.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from softgauge.core.arrays import Floats

_FORGETTING = 0.965
"""Each newer result discounts the older scores by this factor, so about the last thirty count."""
RECENT_SCORES = 150
"""Older scores would have half a percent of the weight together."""
_FIT_WEIGHT = 7.0
"""The fit's scores count as this many results: they steady the first few, and then yield."""
REFERENCE_LEVEL = 0.9
"""Where the scores are compared with a normal error's, and limits are judged, whatever the user's level."""
NORMAL_FACTOR_90 = NormalDist().inv_cdf((1 + REFERENCE_LEVEL) / 2)


@dataclass(frozen=True)
class Intervals:
    """What a fit found about the size of its errors. Variances are on the model's scale."""

    level: float
    """The share of results that an interval should hold."""
    without_lab: float
    """The score that `level` of the held-out, uncorrected errors stayed within."""
    with_lab: Floats
    """Evenly spaced quantiles of the held-out scores under lab correction."""
    drift_variance: float = 0.0
    drift_time: float = 1.0
    """Without results, the plant moves away by this variance, with this time constant."""
    unseen_variance: float = 0.0
    """The variance of the errors within a composite's span, which no composite reveals."""
    without_lab_90: float | None = None
    """`without_lab` at the reference level. A sensor of format 1 or 2 kept none."""

    def drift(self, age: Floats) -> Floats:
        """The variance added so long after the last result: drift_variance (1 - exp(-age / drift_time))."""
        return -self.drift_variance * np.expm1(-age / self.drift_time)

    @property
    def first_factor_90(self) -> float:
        """The factor at the reference level, before any result."""
        if self.without_lab_90 is None:
            return self.without_lab * NORMAL_FACTOR_90 / self._normal_factor
        return self.without_lab_90

    def factors(self, recent: Floats) -> tuple[float, float]:
        """The scores that the next error should stay within, at the user's level and at the reference level.

        They are weighted quantiles of the fit's scores and the `recent` ones, which come oldest first.
        """
        scores = np.concatenate([self.with_lab, recent])
        fit_weights = np.full(len(self.with_lab), _FIT_WEIGHT / len(self.with_lab))
        weights = np.concatenate([fit_weights, _FORGETTING ** np.arange(len(recent))[::-1]])
        order = scores.argsort(kind="stable")
        covered = weights[order].cumsum()
        # As in split conformal prediction, the error to come takes a share of the weight.
        ranks = covered.searchsorted(np.array([self.level, REFERENCE_LEVEL]) * (covered[-1] + 0.5))
        factor, factor_90 = scores[order.take(ranks, mode="clip")].tolist()
        if self.level > REFERENCE_LEVEL:
            # So far out, the largest of a few scores says too little, and a normal tail is the least.
            factor = max(factor, factor_90 / NORMAL_FACTOR_90 * self._normal_factor)
        return factor, factor_90

    @property
    def _normal_factor(self) -> float:
        """The score that `level` of normal errors stay within."""
        return NormalDist().inv_cdf((1 + self.level) / 2)
