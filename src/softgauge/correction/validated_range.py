"""How far beyond training lab results have borne the estimate out, so that it can be `good` there again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.correction.features import Features

_AGREES = 2.0
_DISAGREES = 3.0
"""A result agrees within two standard deviations, as 95% do, and disagrees beyond three, as next to none."""
_MARGIN = 1.25
"""The range reaches a quarter further than its results, or a plant that creeps would never be inside it."""
_FORGETTING = 0.99
"""Each result shrinks the range by this factor, so that it lasts for about a hundred unless it is renewed."""


@dataclass(frozen=True)
class ValidatedRange:
    """The range grows when two results in a row agree with the estimate, since one may do so by chance."""

    departure: Floats
    """The validated `Features.departure` of each input, below its mean and above it [2, inputs + 1].

    The last column is for the uncorrected estimate: minus its lowest, and its highest.
    """
    lost: Bools
    """The inputs [inputs] that the estimate has been shown to do without. Each is cleared on its return."""
    previous: Features | None = None
    """The last result's features, if it agreed."""

    @classmethod
    def empty(cls, inputs: int) -> "ValidatedRange":
        return cls(np.zeros((2, inputs + 1)), np.zeros(inputs, bool))

    def updated(self, features: Features, score: float) -> "ValidatedRange":
        """The range after a result that the estimate missed by `score` standard deviations."""
        side = np.sign(features.lags[0, : len(self.lost)])
        signed = np.concatenate([side * features.departure[0], features.uncorrected])
        now = np.fmax([-signed, signed], 0)  # Zero for a lost input.
        now_lost = np.isnan(features.departure[0])

        departure = _FORGETTING * self.departure
        lost = self.lost & now_lost & (score <= _DISAGREES)
        if score > _DISAGREES:  # The range falls back to halfway toward this result.
            departure = np.where(now > 0, np.minimum(departure, now / 2), departure)
        if score <= _AGREES and self.previous:
            departure = np.maximum(departure, now)
            lost |= now_lost & np.isnan(self.previous.departure[0])
        return ValidatedRange(departure, lost, features if score <= _AGREES else None)


def allowance(ranges: Sequence[ValidatedRange], which: Ints, features: Features) -> Floats:
    """How much of each input's departure [rows, inputs] has been shown not to matter.

    `which` [rows] has the number of each row's range.
    """
    rows, inputs = np.nonzero(features.departure != 0)
    side = (features.lags[rows, inputs] > 0).astype(int)
    if_read = _MARGIN * np.array([each.departure for each in ranges])[which[rows], side, inputs]
    if_lost = np.where(np.array([each.lost for each in ranges])[which[rows], inputs], np.inf, 0)
    allowed = np.zeros(features.departure.shape)
    allowed[rows, inputs] = np.where(np.isnan(features.departure[rows, inputs]), if_lost, if_read)
    return allowed


def covers(ranges: Sequence[ValidatedRange], which: Ints, features: Features) -> Bools:
    """Whether results have borne out an uncorrected estimate as low or as high as each row's."""
    below, above = _MARGIN * np.array([each.departure[:, -1] for each in ranges])[which].T
    return (-below <= features.uncorrected) & (features.uncorrected <= above)
