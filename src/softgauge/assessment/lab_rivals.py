"""What a plant can do with lab results and no tags. Each estimate uses the results that had arrived."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.resampling import TINY
from softgauge.core.samples import LabResults
from softgauge.core.times import DAY

_SLOW = 100.0
_FAST = np.geomspace(0.5, 32, 4)
"""Time constants, in usual times between results."""
_VARIANCES = np.geomspace(1 / 20, 5000, 7)
"""Of a part, over that of the results' noise."""
_FREEDOM = 12
"""Of the Student's t that the errors are taken to follow."""
_FORGETTING = 0.99
"""Of the evidence, at each result."""


def last_result(results: LabResults, times: Ints, mean: float) -> Floats:
    """At each time, the most recently sampled of the results that have arrived."""
    order = np.argsort(results.available, kind="stable")
    newest = np.r_[0, np.maximum.accumulate(order) + 1]
    return np.r_[mean, results.values][newest[results.available[order].searchsorted(times, side="right")]]


def correction_without_tags(results: LabResults, times: Ints, mean: float) -> Floats:
    """At each time, what the lab correction's parts in time alone make of the results.

    Those are a slow bias about `mean`, a fast one that is rough or smooth, a daily cycle, and noise with
    heavy tails. A bank of Kalman filters has one for each of many sizes and speeds of them, and each counts
    by its likelihood so far (Magill's adaptive estimator).
    """
    results = results[np.argsort(results.available, kind="stable")]
    gaps = np.diff(np.unique(results.middles)).astype(float)
    bank = _Bank.of(float(np.median(gaps)) if len(gaps) else DAY)
    state, covariance = np.zeros(bank.prior.shape[:2]), bank.prior
    squares, log_likelihood = np.zeros((2, len(state)))
    count = 0.0
    estimates = np.full(len(times), mean)
    arrived = results.available.searchsorted(times, side="right")
    order = np.argsort(arrived, kind="stable")
    edges = arrived[order].searchsorted(np.arange(len(results) + 1), side="right")
    waits = np.diff(results.middles, prepend=results.middles[:1])
    for place, (time, wait, value) in enumerate(zip(results.middles, waits, results.values, strict=True)):
        moved, seen = bank.transition(wait), _seen_at(time)
        state = np.einsum("fij,fj->fi", moved, state)
        covariance = bank.prior + moved @ (covariance - bank.prior) @ moved.mT
        link = covariance @ seen
        variance = link @ seen + 1
        residual = value - mean - state @ seen
        # Variances are in units of the noise's own, which is estimated, so the target's unit does not matter.
        square = residual**2 / variance
        noise = ((squares + square) / (count + 1)).clip(TINY)
        trust = ((_FREEDOM + 1) / (_FREEDOM + square / noise)).clip(max=1)
        log_likelihood *= _FORGETTING
        log_likelihood -= (
            np.log(noise * variance) + (_FREEDOM + 1) * np.log1p(square / noise / _FREEDOM)
        ) / 2
        squares = _FORGETTING * squares + trust * square
        count = _FORGETTING * count + 1
        kalman_gain = link / (variance - 1 + 1 / trust)[:, None]
        state = state + kalman_gain * residual[:, None]
        covariance = covariance - kalman_gain[:, :, None] * link[:, None, :]
        weights = np.exp(log_likelihood - log_likelihood.max())
        wanted = order[edges[place] : edges[place + 1]]
        estimates[wanted] += bank.forecast(state * (weights / weights.sum())[:, None], time, times[wanted])
    return estimates


@dataclass(frozen=True)
class _Bank:
    """A filter's states are the fast bias and its slope, the slow bias, and the cycle's cosine and sine."""

    prior: Floats
    """The stationary covariance [filters, states, states]."""
    memory: Floats
    """Time constants [filters, states, 1]."""
    coupling: Floats
    """What makes a fast bias Matérn 3/2, or else zeros [filters, states, states]."""

    @classmethod
    def of(cls, spacing: float) -> "_Bank":
        choices = product(_FAST, [0, 1], _VARIANCES, _VARIANCES[::2], [0, np.median(_VARIANCES)])
        speed, smooth, fast, slow, cycle = np.array(list(choices)).T
        variances = np.column_stack([fast, fast, slow, cycle, cycle])
        memory = np.full(variances.shape, _SLOW)
        memory[:, :2] = speed[:, None]
        memory[:, -2:] = np.inf
        prior = variances[..., None] * np.eye(variances.shape[1])
        coupling = np.zeros(prior.shape)
        coupling[smooth == 1, :2, :2] = [[1, 1], [-1, -1]]
        return cls(prior, spacing * memory[..., None], coupling)

    def transition(self, wait: int) -> Floats:
        elapsed = abs(wait) / self.memory
        return np.exp(-elapsed) * (np.eye(self.prior.shape[1]) + elapsed * self.coupling)

    def forecast(self, state: Floats, now: int, times: Ints) -> list[float]:
        """The sum of the filters' forecasts. This is `transition`, without making a matrix for each time."""
        slope = np.einsum("fij,fj->fi", self.coupling, state)
        forecasts = []
        for time in times.tolist():
            elapsed = abs(time - now) / self.memory[..., 0]
            forecasts.append((np.exp(-elapsed) * (state + elapsed * slope)).sum(axis=0) @ _seen_at(time))
        return forecasts


def _seen_at(time: int) -> Floats:
    """What a result at that time shows of each state."""
    angle = 2 * np.pi * (time % DAY) / DAY
    return np.array([1, 0, 1, np.cos(angle), np.sin(angle)])
