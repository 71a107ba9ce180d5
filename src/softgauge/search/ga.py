"""The HGA-LSTM paper's search: a genetic algorithm, then SQP on a function fitted to its five best."""

import math
from dataclasses import dataclass

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from softgauge.core.arrays import Bools, Floats
from softgauge.search.sampler import (
    POINT,
    PastTrials,
    Point,
    PointSampler,
    generator_for,
    point_of,
    require_range,
    resolution,
)

STARTS = 5
"""The best vectors that SQP starts from, as in the paper."""
REPEAT = "repeat"  # A user attribute that marks a trial as an earlier one under other parameters.
_RIDGE = 0.01
_PRIOR_CURVATURE = 0.5
"""The surrogate is pulled with that weight towards a bowl of this curvature, in `_refine`'s units."""
_RADIUS = (0.02, 0.25)
"""The least and the most half-width of the trust region, as shares of each range."""


@dataclass(frozen=True, kw_only=True)
class GASampler(PointSampler):
    """Trial n belongs to generation `n // population`, whose first `elites` trials repeat the best so far.

    Each other trial is the child of two parents from the roulette wheel. `crossover` is the chance of a
    one-point crossover, and `mutation` the chance of a flip **per bit**. A continuous parameter has
    `float_bits` bits; any other has just enough for its values.
    """

    population: int = 30
    crossover: float = 0.5
    mutation: float = 0.1
    elites: int = 1
    float_bits: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("population", self.population, 2)
        require_range("crossover", self.crossover, 0.0, 1.0)
        require_range("mutation", self.mutation, 0.0, 1.0)
        require_range("elites", self.elites, 0, self.population - 1)
        require_range("float_bits", self.float_bits, 1, 52)

    def propose(self, past: PastTrials, number: int) -> dict[str, Point]:
        generation, slot = divmod(number, self.population)
        past = past.before(generation * self.population)
        scored = past.scored()
        if not scored:
            return {POINT: {}}
        elites = past.best_first(scored)[: self.elites]
        if slot < len(elites):
            return {POINT: point_of(elites[slot])}
        # The last generation, with older trials standing in for those that failed or are still running.
        parents = past.best_first(scored[-self.population :])
        rng = generator_for(self.seed, "ga", generation, slot)
        mother, father = (parents[index] for index in spin_wheel(len(parents), rng))
        return {POINT: self._breed(mother, father, rng)}

    def _breed(self, mother: FrozenTrial, father: FrozenTrial, rng: np.random.Generator) -> Point:
        genes = father.distributions | mother.distributions
        widths = {name: self._width(genes[name]) for name in sorted(genes)}
        if not widths:
            return {}
        # A conditional gene that one parent lacks comes from the other.
        child = to_bits(point_of(father) | point_of(mother), widths)
        if rng.random() < self.crossover and len(child) > 1:
            cut = rng.integers(1, len(child))
            child[cut:] = to_bits(point_of(mother) | point_of(father), widths)[cut:]
        return from_bits(child ^ (rng.random(len(child)) < self.mutation), widths)

    def _width(self, distribution: BaseDistribution) -> int:
        stretch = resolution(distribution)
        return min(max(1, math.ceil(-math.log2(stretch))), 52) if stretch else self.float_bits


def spin_wheel(count: int, rng: np.random.Generator) -> list[int]:
    """Two spins of a wheel whose slice for the k-th best of `count` is 1 / k.

    Slices of 1 / RMSE would be nearly equal, and mean nothing for a score that can be negative.
    """
    slices = 1 / np.arange(1, count + 1)
    return rng.choice(count, size=2, p=slices / slices.sum()).tolist()


def to_bits(point: Point, widths: dict[str, int]) -> Bools:
    """The chromosome of a point, in Gray code: neighbouring values are one flip apart."""
    bits: list[int] = []
    for name, width in widths.items():
        level = min(int(point[name] * 2**width), 2**width - 1)
        gray = level ^ (level >> 1)
        bits += [gray >> place & 1 for place in reversed(range(width))]
    return np.array(bits, dtype=bool)


def from_bits(bits: Bools, widths: dict[str, int]) -> Point:
    """The inverse of `to_bits`: the middle of each gene's level."""
    point = {}
    remaining = iter(bits.tolist())
    for name, width in widths.items():
        level = 0
        for _ in range(width):
            level = level << 1 | (level & 1) ^ next(remaining)
        point[name] = (level + 0.5) / 2**width
    return point


@dataclass(frozen=True, kw_only=True)
class HGASampler(GASampler):
    """`generations` of the GA, then SQP: every five further trials start from the five best so far.

    The paper's search is `population * generations + 5` trials, and `ga_trials` ends the GA sooner.
    A later round also fits what the earlier ones tried, and each that finds nothing better halves the
    trust region.
    """

    generations: int = 20
    ga_trials: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("generations", self.generations, 1)

    @property
    def first_sqp_trial(self) -> int:
        return int(min(self.population * self.generations, self.ga_trials))

    def stage_at(self, number: int) -> tuple[str, int]:
        """This trial's stage, and how many trials that stage proposes from the same trials."""
        return ("ga", self.population) if number < self.first_sqp_trial else ("sqp", STARTS)

    def propose(self, past: PastTrials, number: int) -> dict[str, Point]:
        if number < self.first_sqp_trial:
            return super().propose(past, number)
        round_, slot = divmod(number - self.first_sqp_trial, STARTS)
        past = past.before(number - slot)
        distinct = _distinct(past)
        if slot >= len(distinct):
            return {POINT: {}}
        earlier_rounds = [trial for trial in distinct[STARTS:] if trial.number >= self.first_sqp_trial]
        known = distinct[:STARTS] + earlier_rounds
        last_gain = max(-1, (distinct[0].number - self.first_sqp_trial) // STARTS)
        losses = np.array([past.loss(trial) for trial in known])
        return {POINT: _refine(distinct[slot], known, losses, shrink=0.5 ** (round_ - 1 - last_gain))}


def _distinct(past: PastTrials) -> list[FrozenTrial]:
    """Completed trials, best first, each vector once."""
    by_params: dict[str, FrozenTrial] = {}
    for trial in past.best_first(past.scored()):
        if trial.state == TrialState.COMPLETE and not trial.user_attrs.get(REPEAT):
            by_params.setdefault(repr(sorted(trial.params.items())), trial)
    return list(by_params.values())


def _refine(start: FrozenTrial, known: list[FrozenTrial], losses: Floats, shrink: float) -> Point:
    """The surrogate's minimum in a trust region around `start`. Choices have no slope, so they stay."""
    point = point_of(start)
    names = [name for name in point if not isinstance(start.distributions[name], CategoricalDistribution)]
    if not names:
        return point
    known_points = [point | point_of(trial) for trial in known]
    vectors = np.array([[other[name] for name in names] for other in known_points])
    one_value = np.array([resolution(start.distributions[name]) for name in names])
    radius = np.maximum(shrink * np.clip(np.ptp(vectors[:STARTS], axis=0), *_RADIUS), one_value + 1e-12)
    # In units of the radius and of the five losses' spread, one ridge suits every objective.
    best = vectors[0]
    slope, curvature = _fit_surrogate(
        (vectors - best) / radius, (losses - losses[0]) / (np.ptp(losses[:STARTS]) or 1.0)
    )
    origin = np.array([point[name] for name in names])
    low = np.maximum(origin - radius, 0)
    high = np.minimum(origin + radius, 1)
    step = _minimise(slope, curvature, *((corner - best) / radius for corner in (origin, low, high)))
    return point | dict(zip(names, np.clip(best + step * radius, 0, 1).tolist(), strict=True))


def _fit_surrogate(steps: Floats, rises: Floats) -> tuple[Floats, Floats]:
    """Slope and curvature, each (parameters,), of `rise = slope . step + curvature . step**2`.

    `steps` is (points, parameters), from the best point. Five points cannot fix a quadratic, so a ridge
    pulls it towards a bowl around the best point. Far and poor points count for less.
    """
    size = steps.shape[1]
    prior = np.r_[np.zeros(size), np.full(size, _PRIOR_CURVATURE / size)]
    terms = np.c_[steps, steps**2]
    weights = 1 / (1 + np.mean(steps**2, axis=1) + rises)
    design = np.r_[terms * weights[:, None], np.sqrt(_RIDGE) * np.eye(2 * size)]
    wanted = np.r_[rises * weights, np.sqrt(_RIDGE) * prior]
    fitted = np.linalg.lstsq(design, wanted)[0]
    return fitted[:size], np.maximum(fitted[size:], prior[size:] / 4)


def _minimise(slope: Floats, curvature: Floats, start: Floats, low: Floats, high: Floats) -> Floats:
    """SciPy's SLSQP: sequential quadratic programming with BFGS Hessians, under bounds."""
    from scipy.optimize import Bounds, minimize  # Slow to import, and workers never need it.

    return minimize(
        lambda step: slope @ step + curvature @ step**2,
        start,
        jac=lambda step: slope + 2 * curvature * step,
        bounds=Bounds(low, high),
        method="SLSQP",
    ).x
