"""What a plant can estimate from lab results and no tags. It uses only the results that have arrived."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.resampling import TINY
from softgauge.core.samples import LabResults
from softgauge.core.times import DAY

_SLOW = 100.0
_FAST = np.geomspace(0.5, 32, 4)
"""The biases' time constants, as multiples of the usual time between results."""
_VARIANCES = np.geomspace(1 / 20, 5000, 7)
"""A part's variance over that of the results' noise: from a part that is absent to nearly exact results."""
_FREEDOM = 12
"""The degrees of freedom of the Student's t that the noise follows. It discounts errors beyond about 3 sd."""
_FORGETTING = 0.99
"""The share of the evidence that is kept at each result, so that the latest hundred or so decide."""
_TIMES_AT_ONCE = 1024
"""This bounds the memory, since a logged target has a time for every row."""


def hold_last_result(results: LabResults, times: Ints, mean: float) -> Floats:
    """At each time, the most recently sampled of the results that have arrived, or `mean` before any has."""
    by_arrival = np.argsort(results.available, kind="stable")
    held = np.r_[mean, results.values[np.maximum.accumulate(by_arrival)]]
    return held[results.available[by_arrival].searchsorted(times, side="right")]


def filter_results(results: LabResults, times: Ints, mean: float) -> Floats:
    """At each time, the forecast of a bank of Kalman filters: the lab correction without its tags.

        result = mean + fast bias + slow bias + a cos(2 pi t / day) + b sin(2 pi t / day) + noise

    There is a filter for each of many sizes and speeds of these parts, and each is weighted by its likelihood
    so far (Magill's multiple-model adaptive estimator, 1965). Variances are in units of the noise's, which
    each filter estimates, so the target's unit does not matter.
    """
    results = results[np.argsort(results.available, kind="stable")]
    gaps = np.diff(np.unique(results.middles)).astype(float)
    bank = _FilterBank.of(np.median(gaps) if len(gaps) else DAY)
    states = _weighted_states(bank, results.middles, results.values - mean)

    # The forecast is h F x, from the last result that had arrived.
    last = results.available.searchsorted(times, side="right") - 1
    estimates = np.full(len(times), mean)
    for start in range(0, len(times), _TIMES_AT_ONCE):
        part = start + np.flatnonzero(last[start : start + _TIMES_AT_ONCE] >= 0)
        ahead = bank.transitions(np.abs(times[part] - results.middles[last[part]]))
        estimates[part] += np.einsum("ti,tdij,tdj->t", _observations(times[part]), ahead, states[last[part]])
    return estimates


@dataclass(frozen=True)
class _FilterBank:
    """A filter for each pair of *dynamics*, a speed and a smoothness, and *sizes*, which are variances.

    The five states are the fast bias and its slope, the slow bias, and the daily cycle's a and b.
    """

    time_constants: Floats
    """T [dynamics, 5]."""
    coupling: Floats
    """C [dynamics, 5, 5].

    It is zero for a rough (Ornstein-Uhlenbeck) fast bias, and ties a smooth (Matérn 3/2) one to its slope.
    """
    stationary: Floats
    """The stationary covariances [5, 5, sizes]. NumPy is quickest along the last axis."""

    @classmethod
    def of(cls, spacing: float) -> "_FilterBank":
        """The bank for results that are usually so far apart."""
        fast_time, is_smooth = np.array(list(product(_FAST, [0, 1]))).T
        time_constants = np.column_stack(np.broadcast_arrays(fast_time, fast_time, _SLOW, np.inf, np.inf))
        coupling = np.zeros((len(is_smooth), 5, 5))
        coupling[:, :2, :2] = np.multiply.outer(is_smooth, [[1, 1], [-1, -1]])
        fast, slow, cycle = np.array(list(product(_VARIANCES, _VARIANCES[::2], [0, np.median(_VARIANCES)]))).T
        stationary = np.array([fast, fast, slow, cycle, cycle]) * np.eye(5)[..., None]
        return cls(spacing * time_constants, coupling, stationary)

    def transitions(self, waits: Ints) -> Floats:
        """F = exp(-dt / T) (I + C dt / T), for each wait dt [waits, dynamics, 5, 5]."""
        elapsed = (waits[:, None, None] / self.time_constants)[..., None]
        return np.exp(-elapsed) * (np.eye(5) + elapsed * self.coupling)


def _weighted_states(bank: _FilterBank, times: Ints, values: Floats) -> Floats:
    """After each result, the weighted states, summed over the sizes [results, dynamics, 5]."""
    dynamics = len(bank.coupling)
    sizes = bank.stationary.shape[-1]
    state = np.zeros((dynamics, 5, sizes))
    covariance = np.array([bank.stationary] * dynamics)
    log_likelihood = np.zeros((dynamics, sizes))
    sum_of_squares = np.zeros((dynamics, sizes))
    count = 0.0
    waits = np.abs(np.diff(times, prepend=times[:1]))

    weighted = np.empty((len(times), dynamics, 5))
    for result, (wait, observation, value) in enumerate(
        zip(waits, _observations(times), values, strict=True)
    ):
        # Predict, with the noise that keeps the covariance stationary.
        (transition,) = bank.transitions(wait[None])
        state = transition @ state
        left_product = transition @ (covariance - bank.stationary).reshape(dynamics, 5, -1)
        covariance = bank.stationary + transition[:, None] @ left_product.reshape(covariance.shape)

        # Weigh each filter by the Student's t density of its residual, whose variance is S = h P h' + 1.
        cross_covariance = observation @ covariance
        variance = observation @ cross_covariance + 1
        residual = value - observation @ state
        square = residual**2 / variance
        noise = np.maximum((sum_of_squares + square) / (count + 1), TINY)
        log_likelihood *= _FORGETTING
        log_likelihood -= (
            np.log(noise * variance) + (_FREEDOM + 1) * np.log1p(square / noise / _FREEDOM)
        ) / 2
        weights = np.exp(log_likelihood - log_likelihood.max())

        # Update. An outlier has a robust weight w below 1, and counts as if its noise were 1 / w.
        robust_weight = np.minimum((_FREEDOM + 1) / (_FREEDOM + square / noise), 1)
        sum_of_squares = _FORGETTING * sum_of_squares + robust_weight * square
        count = _FORGETTING * count + 1
        kalman_gain = cross_covariance / (variance - 1 + 1 / robust_weight)[:, None]
        state += kalman_gain * residual[:, None]
        covariance -= kalman_gain[:, :, None] * cross_covariance[:, None]
        weighted[result] = np.vecdot(state, weights[:, None]) / weights.sum()
    return weighted


def _observations(times: Ints) -> Floats:
    """h [times, 5]: how much of each state a result at each time holds."""
    angle = 2 * np.pi * (times % DAY) / DAY
    return np.column_stack(np.broadcast_arrays(1, 0, 1, np.cos(angle), np.sin(angle)))
