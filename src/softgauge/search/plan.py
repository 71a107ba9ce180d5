"""What a search is asked to do."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from softgauge.core.errors import UserError, nearest_names
from softgauge.search.ga import GASampler, HGASampler
from softgauge.search.pso import PSOSampler
from softgauge.search.sampler import require_range, seed_for

Space = Mapping[str, BaseDistribution]

SAMPLERS = ("ga", "hga", "pso", "random", "tpe")
_OURS: dict[str, type[GASampler | PSOSampler]] = {"ga": GASampler, "hga": GASampler, "pso": PSOSampler}


@dataclass(frozen=True)
class Plan:
    """`generations` of `population` trials each; "hga" adds `sqp_rounds` of five.

    `first` holds parameters to try before any others; the sampler fills in those left out.
    `max_trainings` ends the search after so many distinct settings, SQP's included.
    `constants` are keyword arguments of `GASampler` or `PSOSampler`, such as `{"mutation": 0.05}`.
    """

    sampler: str = "hga"
    population: int = 30
    generations: int = 20
    seed: int = 0
    prune: bool = True
    time_limit_s: float | None = None
    first: Sequence[Mapping[str, Any]] = ()
    max_trainings: int | None = None
    sqp_rounds: int = 1
    constants: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise UserError(f"There is no search {self.sampler!r}.", nearest_names(self.sampler, SAMPLERS))
        require_range("population", self.population, 1)
        require_range("generations", self.generations, 1)
        require_range("sqp_rounds", self.sqp_rounds, 1)
        if self.time_limit_s is not None:
            require_range("time limit", self.time_limit_s, 0.0)
        if self.max_trainings is not None:
            require_range("max_trainings", self.max_trainings, 1)
        self._check_constants()

    def sampler_for(self, generation: int, ga_trials: float = math.inf) -> BaseSampler:
        """A fresh sampler, so that Optuna's own also draw from the seed and the generation alone."""
        ours = {"population": self.population, "seed": self.seed, **self.constants}
        if self.sampler == "hga":
            return HGASampler(generations=self.generations, ga_trials=ga_trials, **ours)
        if self.sampler in _OURS:
            return _OURS[self.sampler](**ours)
        seed = seed_for(self.seed, {"generation": generation})
        if self.sampler == "random":
            return RandomSampler(seed=seed)
        # Without the liar, a generation asked for all at once would crowd around one point.
        return TPESampler(seed=seed, constant_liar=True, n_startup_trials=min(10, self.population))

    def check_first(self, space: Space) -> None:
        """Refuse first settings that lie outside the space."""
        for name, value in (pair for params in self.first for pair in params.items()):
            if name not in space:
                raise UserError(
                    f"A first setting names {name!r}, which is not searched.", nearest_names(name, space)
                )
            if not _contains(space[name], value):
                raise UserError(
                    f"A first setting has {name} = {value!r}, outside {space[name]}.",
                    "Widen the range or change the setting.",
                )

    def _check_constants(self) -> None:
        every = fields(_OURS[self.sampler]) if self.sampler in _OURS else ()
        known = [constant.name for constant in every if constant.name not in ("population", "seed")]
        for name in self.constants:
            if name not in known:
                remedy = nearest_names(name, known) if known else "It takes none."
                raise UserError(f"The search {self.sampler!r} has no constant {name!r}.", remedy)
        if known:
            self.sampler_for(0)  # The sampler checks the values.


def _contains(distribution: BaseDistribution, value: Any) -> bool:
    try:
        return distribution._contains(distribution.to_internal_repr(value))
    except ValueError:
        return False
