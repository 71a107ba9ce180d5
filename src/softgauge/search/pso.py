"""Particle swarm optimisation: global best, with inertia, a velocity limit and bounds."""

from dataclasses import dataclass

from optuna.trial import FrozenTrial

from softgauge.search.sampler import (
    POINT,
    PastTrials,
    Point,
    PointSampler,
    clip,
    decode,
    generator_for,
    point_of,
    require_range,
)

VELOCITY = "softgauge:velocity"


@dataclass(frozen=True, kw_only=True)
class PSOSampler(PointSampler):
    """Trial n is particle `n % population` in generation `n // population`.

    Each coordinate moves by `v = inertia v + cognitive r1 (own best - x) + social r2 (swarm's best - x)`,
    with r1 and r2 uniform from 0 to 1. `max_velocity` is a fraction of the parameter's range.
    """

    population: int = 30
    inertia: float = 0.5
    cognitive: float = 1.5
    social: float = 1.5
    max_velocity: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("population", self.population, 1)
        require_range("inertia", self.inertia, 0.0, 1.0)
        require_range("cognitive", self.cognitive, 0.0)
        require_range("social", self.social, 0.0)
        require_range("max_velocity", self.max_velocity, 0.0, 1.0)

    def propose(self, past: PastTrials, number: int) -> dict[str, Point]:
        generation, particle = divmod(number, self.population)
        past = past.before(generation * self.population)
        ranked = past.best_first(past.scored())
        if not ranked:
            return {POINT: {}}
        last = past.trials[number - self.population]
        own_trials = (trial for trial in ranked if trial.number % self.population == particle)
        own_best = _position(next(own_trials, last))
        swarm_best = _position(ranked[0])
        rng = generator_for(self.seed, "pso", generation, particle)
        position = {}
        velocity = {}
        for name, x in sorted(_position(last).items()):
            r1, r2, r0 = rng.random(3).tolist()
            first_velocity = (2 * r0 - 1) * self.max_velocity
            v = self.inertia * last.system_attrs.get(VELOCITY, {}).get(name, first_velocity)
            v += self.cognitive * r1 * (own_best.get(name, x) - x)
            v += self.social * r2 * (swarm_best.get(name, x) - x)
            v = min(max(v, -self.max_velocity), self.max_velocity)
            position[name] = clip(x + v)
            # A particle that only stopped at a wall would stay there, and draw the swarm after it.
            velocity[name] = v if 0 <= x + v <= 1 else -v / 2
        return {POINT: position, VELOCITY: velocity}


def _position(trial: FrozenTrial) -> Point:
    """Where the particle was before rounding, unless the trial ran elsewhere, as an enqueued one does."""
    position: Point = dict(trial.system_attrs.get(POINT, {}))
    for name, coordinate in point_of(trial).items():
        if name not in position or decode(position[name], trial.distributions[name]) != trial.params[name]:
            position[name] = coordinate
    return position
