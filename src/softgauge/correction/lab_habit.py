"""How a lab writes its numbers, and whether it is stuck on one."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats
from softgauge.slurry import typed_as_sg

_RESTING_VISITS = 3
"""The lowest training value is a resting value if it came this often. Rounding alone may bring it twice."""
_SAME_VALUE = 1e-6
"""On the model's scale: far above the rounding of a conversion, and far below any lab's last digit."""
_LEAST_REPEAT_PROBABILITY = 0.05
"""Results in service may be rounded more than those of training were."""
_STUCK = 1e-3
"""Equal results in a row that are less probable than this mean that the lab is stuck."""
_LEARNING_RATE = 0.02
"""The probability of a repeat follows about the last 50 results, so that one short run hardly moves it."""


@dataclass(frozen=True)
class LabHabit:
    """What the training results showed of the lab. Values are in the target's unit."""

    repeat_probability: float
    """The probability that a result is the very number of the one before, other than `resting_value`."""
    resting_value: float | None
    """Results may stay at this value for any time, as at zero or at a detection limit."""
    slip_range: tuple[float, float] | None
    """A result in this range was typed in another unit, however often it comes."""

    def is_wrong_unit(self, value: float) -> bool:
        """Whether the value lies in `slip_range`."""
        return self.slip_range is not None and self.slip_range[0] <= value < self.slip_range[1]

    def rests_at(self, value: float, scale: Scale) -> bool:
        """Whether the value is the resting one, which the target's `scale` and its inverse have rounded."""
        if self.resting_value is None:
            return False
        return bool(np.ptp(scale.apply(np.array([value, self.resting_value]))) < _SAME_VALUE)


@dataclass(frozen=True)
class Repeats:
    """The test of whether the lab is stuck: n repeats in a row have the probability p^n."""

    probability: float
    """p, the probability that a result is the very number of the one before. It follows the lab's habit."""
    count: int = 0
    """n, how many times in a row the last value has come again."""

    @property
    def stuck(self) -> bool:
        return max(self.probability, _LEAST_REPEAT_PROBABILITY) ** self.count < _STUCK

    def updated(self, repeated: bool) -> "Repeats":
        """The test after one more result. A run counts toward p once it has ended, unless it was stuck."""
        if repeated:
            return Repeats(self.probability, self.count + 1)
        expected = (self.count + 1) * self.probability
        surplus = 0 if self.stuck else self.count - expected
        return Repeats(self.probability + _LEARNING_RATE * surplus)


def learn_habit(target: str, unit: str, results: Floats) -> LabHabit:
    """The habit that these results show. There is at least one, in order of sampling and in that unit."""
    lowest = float(results.min())
    resting_value = lowest if (results == lowest).sum() >= _RESTING_VISITS else None
    repeats = (np.diff(results) == 0) & (results[1:] != resting_value)
    return LabHabit(float(repeats.sum()) / len(results), resting_value, typed_as_sg(target, unit, results))
