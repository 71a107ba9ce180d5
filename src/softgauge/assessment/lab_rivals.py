"""What a plant can estimate from lab results and no tags. It uses only the results that have arrived."""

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
    stationary, time_constants, coupling = _filter_bank(np.median(gaps) if len(gaps) else DAY)
    states, filters = time_constants.shape
    identity = np.eye(states)[..., None]
    state = np.zeros((states, filters))
    covariance = stationary
    log_likelihood = np.zeros(filters)
    sum_of_squares = np.zeros(filters)
    count = 0.0

    # The times [indexes] that follow each result's arrival and precede the next one's.
    arrived = results.available.searchsorted(times, side="right")
    order = np.argsort(arrived, kind="stable")
    _, *times_after = np.split(order, arrived[order].searchsorted(np.arange(len(results)), side="right"))
    waits = np.abs(np.diff(results.middles, prepend=results.middles[:1]))

    estimates = np.full(len(times), mean)
    for time, wait, value, wanted in zip(results.middles, waits, results.values, times_after, strict=True):
        # Predict, with F = exp(-dt / T) (I + C dt / T) and the noise that keeps the covariance stationary.
        elapsed = wait / time_constants[:, None]
        transition = np.exp(-elapsed) * (identity + elapsed * coupling)
        state = np.einsum("ijf,jf->if", transition, state)
        left_product = np.einsum("ijf,jkf->ikf", transition, covariance - stationary)
        covariance = stationary + np.einsum("ikf,jkf->ijf", left_product, transition)

        # Weigh each filter by the Student's t density of its residual, whose variance is S = h P h' + 1.
        observation = _observation(time)
        cross_covariance = observation @ covariance
        variance = observation @ cross_covariance + 1
        residual = value - mean - observation @ state
        square = residual**2 / variance
        noise = ((sum_of_squares + square) / (count + 1)).clip(TINY)
        log_likelihood *= _FORGETTING
        log_likelihood -= (
            np.log(noise * variance) + (_FREEDOM + 1) * np.log1p(square / noise / _FREEDOM)
        ) / 2
        weights = np.exp(log_likelihood - log_likelihood.max())

        # Update. An outlier has a robust weight w below 1, and counts as if its noise were 1 / w.
        robust_weight = ((_FREEDOM + 1) / (_FREEDOM + square / noise)).clip(max=1)
        sum_of_squares = _FORGETTING * sum_of_squares + robust_weight * square
        count = _FORGETTING * count + 1
        kalman_gain = cross_covariance / (variance - 1 + 1 / robust_weight)
        state = state + kalman_gain * residual
        covariance = covariance - kalman_gain[:, None] * cross_covariance

        # Forecast h F x. A logged target has hundreds of times for each result, so F itself is not formed.
        weighted = state * (weights / weights.sum())
        coupled = np.einsum("ijf,jf->if", coupling, weighted)
        for index, later in zip(wanted.tolist(), times[wanted].tolist(), strict=True):
            ahead = abs(later - time) / time_constants
            forecast = (np.exp(-ahead) * (weighted + ahead * coupled)).sum(axis=1)
            estimates[index] += _observation(later) @ forecast
    return estimates


def _filter_bank(spacing: float) -> tuple[Floats, Floats, Floats]:
    """The stationary covariances [5, 5, filters], the time constants T [5, filters], and C [5, 5, filters].

    The states are the fast bias and its slope, the slow bias, and the daily cycle's a and b. C is zero for a
    rough (Ornstein-Uhlenbeck) fast bias, and couples it to its slope for a smooth (Matérn 3/2) one.
    The filters come last, since NumPy is quickest along the last axis.
    """
    choices = product(_FAST, [0, 1], _VARIANCES, _VARIANCES[::2], [0, np.median(_VARIANCES)])
    fast_time, is_smooth, fast, slow, cycle = np.array(list(choices)).T
    stationary = np.array([fast, fast, slow, cycle, cycle]) * np.eye(5)[..., None]
    time_constants = np.array(np.broadcast_arrays(fast_time, fast_time, _SLOW, np.inf, np.inf))
    coupling = np.zeros(stationary.shape)
    coupling[:2, :2] = np.multiply.outer([[1, 1], [-1, -1]], is_smooth)
    return stationary, spacing * time_constants, coupling


def _observation(time: int) -> Floats:
    """h [5]: how much of each state a result at that time holds."""
    angle = 2 * np.pi * (time % DAY) / DAY
    return np.array([1, 0, 1, np.cos(angle), np.sin(angle)])
