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

    def factor(self, scores: Floats) -> float:
        """The score that the next error should stay within, given at least one recent score, oldest first."""
        factor = self._quantile(scores, self.level)
        if self.level <= REFERENCE_LEVEL:
            return factor
        # So far out, the largest of a few scores says too little, and a normal tail is the least.
        return max(factor, self._relative_size(scores) * _normal_score(self.level))

    def factor_90(self, scores: Floats) -> float:
        """The factor at the reference level, given the recent scores, if there are any."""
        if len(scores):
            return self._quantile(scores, REFERENCE_LEVEL)
        if self.without_lab_90 is None:
            return self.without_lab * _normal_score(REFERENCE_LEVEL) / _normal_score(self.level)
        return self.without_lab_90

    def inflation(self, scores: Floats) -> float:
        """How many times larger than predicted the errors have lately been. It is at least 1."""
        return max(1.0, self._relative_size(scores))

    def _relative_size(self, scores: Floats) -> float:
        return self._quantile(scores, REFERENCE_LEVEL) / _normal_score(REFERENCE_LEVEL)

    def _quantile(self, recent: Floats, level: float) -> float:
        """The weighted quantile of the fit's scores and the recent ones together."""
        scores = np.concatenate([self.with_lab, recent])
        fit_weights = np.full(len(self.with_lab), _FIT_WEIGHT / len(self.with_lab))
        weights = np.concatenate([fit_weights, _FORGETTING ** np.arange(len(recent))[::-1]])
        order = scores.argsort(kind="stable")
        covered = weights[order].cumsum()
        # As in split conformal prediction, the error to come takes a share of the weight.
        rank = covered.searchsorted(level * (covered[-1] + 0.5))
        return float(scores[order[min(rank, len(order) - 1)]])


def _normal_score(level: float) -> float:
    """The score that this share of normal errors stays within."""
    return NormalDist().inv_cdf((1 + level) / 2)
