"""What the samplers share: each proposes a point from earlier trials, and keeps no state of its own.

A point gives every parameter a coordinate between 0 and 1, for chromosomes, particles and SQP alike. A whole
number, a step or a choice owns a stretch of the interval, so decoding is also the rounding.
Random state is derived from the run's seed and from what it is for, so that none has to be stored.
"""

import abc
import hashlib
import json
import math
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from softgauge.core.errors import UserError

POINT = "softgauge:point"
Point = dict[str, float]


@dataclass(frozen=True)
class PastTrials:
    """A study's trials, in order. `sign` times a value is a loss, whichever the study's direction."""

    trials: list[FrozenTrial]
    sign: float

    def before(self, number: int) -> "PastTrials":
        return PastTrials([trial for trial in self.trials if trial.number < number], self.sign)

    def scored(self) -> list[FrozenTrial]:
        """The trials that finished, or were pruned, with a finite value."""
        return [
            trial
            for trial in self.trials
            if trial.state in (TrialState.COMPLETE, TrialState.PRUNED) and math.isfinite(self.loss(trial))
        ]

    def loss(self, trial: FrozenTrial) -> float:
        return math.inf if trial.value is None else self.sign * trial.value

    def best_first(self, trials: Iterable[FrozenTrial]) -> list[FrozenTrial]:
        """Pruned trials come last, the further they got the better: their values are not final ones."""

        def rank(trial: FrozenTrial) -> tuple[float, float, int]:
            reached = (trial.last_step or 0) if trial.state == TrialState.PRUNED else math.inf
            return -reached, self.loss(trial), trial.number

        return sorted(trials, key=rank)


@dataclass(frozen=True, kw_only=True)
class PointSampler(BaseSampler):
    """Proposes a whole point as a trial starts, and decodes each coordinate when the objective asks.

    So the space need not be known beforehand, and a range may depend on another parameter.
    A parameter that the point lacks is drawn uniformly.
    """

    seed: int = field(default_factory=lambda: secrets.randbits(32))

    def __post_init__(self) -> None:
        if self.seed is None:  # Optuna's own samplers take None to mean any seed.
            object.__setattr__(self, "seed", secrets.randbits(32))

    @abc.abstractmethod
    def propose(self, past: PastTrials, number: int) -> dict[str, Point]:
        """What to note on the trial with this number: its POINT, and anything that later trials need."""

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if len(study.directions) > 1:
            raise UserError(f"{type(self).__name__} takes one objective.", "For several, use NSGAIISampler.")
        # Optuna gives samplers no public way to write to a trial; its own use the storage too.
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
        past = PastTrials(trials, 1.0 if study.direction == StudyDirection.MINIMIZE else -1.0)
        for key, note in self.propose(past, trial.number).items():
            study._storage.set_trial_system_attr(trial._trial_id, key, note)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        coordinate = trial.system_attrs.get(POINT, {}).get(param_name)
        if coordinate is None:
            coordinate = generator_for(self.seed, "uniform", trial.number, param_name).random()
        return decode(coordinate, param_distribution)


def require_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse a constant outside its range. An integer `low` asks for a whole number."""
    whole = isinstance(low, int)
    if not (isinstance(value, Integral if whole else Real) and low <= float(value) <= high):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UserError(f"The search's {name} is {value!r}.", f"Give a {'whole ' * whole}number {bounds}.")


def seed_for(seed: int, setting: Mapping[str, Any]) -> int:
    """The seed with which a search trains this setting: below 2**31, and the same in every process."""
    return _digest(seed, dict(setting)) % 2**31


def generator_for(seed: int, *purpose: int | str) -> np.random.Generator:
    """Random numbers that depend on the seed and on what they are for, and on nothing else."""
    return np.random.default_rng(_digest(seed, *purpose))


def _digest(seed: int, *parts: object) -> int:
    text = json.dumps([int(seed), *parts], sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16])


def encode(value: Any, distribution: BaseDistribution) -> float:
    """The coordinate of a parameter's value."""
    _, _, step, log = _axis(distribution)
    start, end = _ends(distribution)
    number = distribution.to_internal_repr(value)
    if start == end or (log and number <= 0):
        return 0.5
    if log and step:
        # The middle of the value's stretch, which on a log scale is not the value itself.
        number = math.sqrt((number - step / 2) * (number + step / 2))
    return clip(((math.log(number) if log else number) - start) / (end - start))


def decode(coordinate: float, distribution: BaseDistribution) -> Any:
    """The parameter's value at a coordinate: always of the right type and within bounds."""
    low, high, step, log = _axis(distribution)
    start, end = _ends(distribution)
    number = start + coordinate * (end - start)
    if log:
        number = math.exp(number)
    if step:
        number = low + round((number - low) / step) * step
    return distribution.to_external_repr(min(max(number, low), high))


def resolution(distribution: BaseDistribution) -> float:
    """The narrowest stretch that one value owns; 0 for a continuous parameter."""
    _, high, step, log = _axis(distribution)
    if not step:
        return 0.0
    start, end = _ends(distribution)
    return (end - math.log(high - step / 2) if log else step) / (end - start)


def point_of(trial: FrozenTrial) -> Point:
    """The coordinates of the parameters that a trial used."""
    # A running trial gains parameters while it is read.
    distributions = dict(trial.distributions)
    return {
        name: encode(value, distributions[name])
        for name, value in sorted(trial.params.items())
        if name in distributions
    }


def clip(coordinate: float) -> float:
    """The nearest coordinate from 0 to 1."""
    return min(max(coordinate, 0.0), 1.0)


def _axis(distribution: BaseDistribution) -> tuple[float, float, float, bool]:
    """Low, high, step (0 if continuous) and whether the scale is logarithmic."""
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    return distribution.low, distribution.high, distribution.step or 0, distribution.log


def _ends(distribution: BaseDistribution) -> tuple[float, float]:
    """What 0 and 1 stand for. Half a step is added at each end, so the bounds get a full share."""
    low, high, step, log = _axis(distribution)
    start = low - step / 2
    end = high + step / 2
    return (math.log(start), math.log(end)) if log else (start, end)
