"""A Kalman filter on a model's error.

The error is a sum of parts that wander and fade back to zero, each at its own pace: a slow bias, a fast
bias, an error of gain, and an error in each member's blend weight. A lab result measures the sum, with
noise. Arrays may have leading axes, which lets fitting try many filters at once.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softgauge.signals import Floats, Ints

_SURPRISE = 3.0
"""A result more standard deviations than this from the expected value moves the filter only that far."""
_STEP = 9.0
"""Standard deviations, summed over a streak."""
_NOISE_RATE = 0.04


def loadings(members: Floats, weights: Floats) -> Floats:
    """How much each part [rows, parts] adds to a row's error, from members' estimates [rows, members]."""
    estimate = (members @ weights)[:, None]
    return np.hstack([np.ones((len(members), 2)), estimate, members - estimate])


@dataclass(frozen=True)
class Belief:
    """What the results up to `time` say about the parts."""

    time: int
    mean: Floats
    explained: Floats
    """The covariance [parts, parts] that the results have taken away from the prior's."""
    extra_noise: Floats
    """The variance [1] by which the lab has proved noisier than the measurements of the fit."""
    surprise: Floats
    """The last result less what was expected of it [1]."""
    streak: Floats
    """The standard deviations [1] of the great surprises in a row that went the same way."""


@dataclass(frozen=True)
class Drift:
    variance: Floats
    """Of each part [parts], with no results."""
    memory: Floats
    """The time constant of each part, in nanoseconds."""
    noise: Floats
    """The variance [1] that no result can foretell."""

    def start(self, time: int) -> Belief:
        none = np.zeros(self.noise.shape)
        return Belief(time, np.zeros(self.variance.shape), np.zeros(self._prior.shape), none, none, none)

    def update(self, belief: Belief, time: int, loading: Floats, error: float) -> Belief:
        """The belief after a result sampled at `time`, no earlier than the belief's."""
        fade = np.exp((belief.time - time) / self.memory)
        mean = belief.mean * fade
        explained = belief.explained * fade[..., None] * fade[..., None, :]
        surprise = error - (mean @ loading)[..., None]
        link = (self._prior - explained) @ loading
        spread = (link @ loading)[..., None] + self.noise + belief.extra_noise
        # Two or three great surprises the same way are a step in the plant, which the slow bias takes up.
        size = surprise / np.sqrt(spread)
        great = np.clip(size, -_STEP / 2, _STEP / 2) * (np.abs(size) > _SURPRISE)
        streak = great + belief.streak * (great * belief.streak > 0)
        stepped = np.abs(streak) >= _STEP
        if stepped.any():
            doubt = stepped * (surprise / 2) ** 2
            explained[..., 0, :1] -= doubt
            link[..., :1] += doubt
            spread = spread + doubt
        damping = np.maximum(1, np.abs(surprise) / (_SURPRISE * np.sqrt(spread)))
        gain, damped = link / (spread * damping), surprise / damping
        # Chasing noise shows as surprises that alternate in sign.
        extra_noise = np.maximum(0, belief.extra_noise - _NOISE_RATE * damped * belief.surprise)
        explained += gain[..., None] * link[..., None, :]
        return Belief(time, mean + gain * surprise, explained, extra_noise, damped, streak)

    def forecast(self, belief: Belief, times: Ints, loading: Floats) -> tuple[Floats, Floats]:
        """The expected error and its standard deviation, for one filter and `loading` [rows, parts]."""
        faded = loading * np.exp(np.minimum(belief.time - times, 0)[:, None] / self.memory)
        variance = loading**2 @ self.variance - ((faded @ belief.explained) * faded).sum(axis=1)
        return faded @ belief.mean, np.sqrt(variance + self.noise + belief.extra_noise)

    @cached_property
    def _prior(self) -> Floats:
        return self.variance[..., None] * np.eye(self.variance.shape[-1])
