"""The *candidates* for the estimate, the uncorrected blend and each expert, and their recent errors.

Those errors set the intervals and the stacking weights, so an expert that harms drops out.
"""

from dataclasses import dataclass

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.correction.experts import Forecast
from softgauge.correction.intervals import NORMAL_FACTOR_90, RECENT_SCORES, Intervals
from softgauge.models.blend import stacking_weights

WILD_SCORE = 4.5
"""No error counts as more standard deviations than this, in the stacking weights or in the intervals."""
_FORGETTING = 0.99
"""The stacking weights follow about the last hundred results."""
_PRIOR_RESULTS = 6.0
"""What the fit found, of the stacking weights and of the usual error, counts as this many results."""


def with_blend(uncorrected: Floats, experts: Forecast) -> Forecast:
    """The candidates' forecasts [1 + experts, ...]. The blend's has the first expert's variance."""
    variance = np.concatenate([experts.variance[:1], experts.variance])
    return Forecast(np.concatenate([uncorrected, experts.mean]), variance)


def candidate_weights(error_products: Floats, error_count: float, prior: Floats) -> Floats:
    """The stacking weights with the least squared error, shrunk toward the `prior` ones."""
    best_variance = error_products.diagonal().min() / error_count + 1e-12
    return stacking_weights(error_products / best_variance, prior, _PRIOR_RESULTS)


@dataclass(frozen=True)
class Standing:
    """How the candidates have done on the recent results."""

    error_products: Floats
    """The discounted sums of the products of their errors [1 + experts, 1 + experts]."""
    error_count: float
    """The discounted number of results in those sums."""
    weights: Floats
    """The stacking weights of the blend and of the experts that are at work."""
    prior_weights: Floats
    """What the fit gave those."""
    scores: Floats
    """The recent results' conformal scores, oldest first."""
    interval_factor: float
    factor_90: float
    """`Intervals.factors` of those scores."""

    @classmethod
    def start(cls, experts: int, intervals: Intervals) -> "Standing":
        """The standing before any result, when the blend has all the weight."""
        return cls(
            error_products=np.zeros((1 + experts, 1 + experts)),
            error_count=0.0,
            weights=np.ones(1),
            prior_weights=np.ones(1),
            scores=np.zeros(0),
            interval_factor=intervals.without_lab,
            factor_90=intervals.first_factor_90,
        )

    @property
    def inflation(self) -> float:
        """How many times larger than predicted the errors have lately been. It is at least 1."""
        return max(1.0, self.factor_90 / NORMAL_FACTOR_90) if len(self.scores) else 1.0

    def error_in_service(self, usual_error: float) -> float:
        """The fit's usual error, or the recent results' if that is larger, as it may be after a short fit."""
        count = len(self.weights)
        squares = float(self.weights @ self.error_products[:count, :count] @ self.weights)
        variance = (squares + _PRIOR_RESULTS * usual_error**2) / (self.error_count + _PRIOR_RESULTS)
        return max(usual_error, variance**0.5)

    def updated(
        self,
        candidates: Forecast,
        value: float,
        shift_probability: float,
        intervals: Intervals,
        usual_error: float,
    ) -> "Standing":
        """The standing after a true result, which follows a level shift with that probability."""
        shown = candidates.mixed(self.weights)
        deviation = float(shown.variance) ** 0.5
        score = min(abs(value - float(shown.mean)) / deviation, WILD_SCORE * self.inflation)
        scores = np.concatenate([self.scores, [score]])[-RECENT_SCORES:]

        errors = value - candidates.mean
        # If even the best candidate erred wildly, all errors shrink in proportion.
        wild = WILD_SCORE * max(self.inflation * deviation, usual_error)
        errors *= wild / max(wild, np.abs(errors).min())
        # Nothing could have foretold a shift, so it says nothing about which candidate is better.
        errors *= 1 - shift_probability
        count = len(errors)
        products = _FORGETTING * self.error_products
        products[:count, :count] += errors[:, None] * errors
        error_count = _FORGETTING * self.error_count + 1
        weights = candidate_weights(products[:count, :count], error_count, self.prior_weights)
        # Only an expert can follow a shift, so the first takes over the blend's weight.
        handed_over = shift_probability * weights[0]
        weights[0] -= handed_over
        weights[1] += handed_over
        return Standing(
            products, error_count, weights, self.prior_weights, scores, *intervals.factors(scores)
        )
