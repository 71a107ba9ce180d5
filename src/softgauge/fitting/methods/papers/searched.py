"""Search for a network's shape, sweep the winner's dropout, and train the best on every block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from softgauge.fitting.method import Learned, Resources
from softgauge.fitting.methods.papers.blocks import TimeBlock, make_blocks
from softgauge.fitting.methods.papers.fixed import (
    Candidate,
    FixedNetwork,
    Validation,
    check_suited,
    engine_for,
)
from softgauge.fitting.settings import Ranges
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.engine import Engine
from softgauge.search.plan import Plan
from softgauge.search.runner import SearchResult, Trial
from softgauge.search.sampler import decode, seed_for
from softgauge.search.training import Attempt, GroupObjective, Setting

GENES = {
    "window": ("window",),
    "stride": ("stride",),
    "units": ("layers", "units"),
    "dense": ("dense_layers", "dense_units"),
    "learning_rate": ("learning_rate",),
    "input_noise": ("input_noise",),
    "focus": ("focus",),
}
"""For each part of a network that can be searched, the ranges that do it."""
_CONTINUOUS = ("learning_rate", "input_noise", "focus")
_LONGEST_STRIDE = 64
_GPU_GROUP = 32
"""Candidates that a GPU trains at once. That holds the paper's generation, and bounds the memory."""


@dataclass(frozen=True)
class Chromosome:
    """The HGA-LSTM paper's (section 4.2): window, numbers of layers, and each layer's units.

    Ours adds the stride, and what holds a network back from learning a plant's drift.
    """

    base: FixedNetwork
    """Gives whatever has no range."""
    ranges: Ranges
    stretches: bool = False
    """Whether `within` adds a range for the stride."""

    @property
    def window(self) -> int:
        """The rows that the longest window covers."""
        shape = self.base.architecture
        return max(self.ranges.window or [shape.window]) * max(self.ranges.stride or [shape.stride])

    def within(self, reach: int) -> "Chromosome":
        """With strides up to that at which the longest window covers so many rows."""
        longest = min(reach // self.window, _LONGEST_STRIDE)
        if not self.stretches or longest < 2:
            return self
        return Chromosome(self.base, self.ranges.model_copy(update={"stride": (1, longest)}))

    def middle(self) -> Setting:
        """The shape in the middle of the ranges."""
        genes = {name: decode(0.5, distribution) for name, distribution in self.space().items()}
        return {name: value for name, value in self.decode(genes).items() if name not in _CONTINUOUS}

    def space(self) -> dict[str, BaseDistribution]:
        """Every possible layer has a gene for its units, which is silent while the layer is absent."""
        ranges: dict[str, tuple[Any, Any]] = self.ranges.given()
        space: dict[str, BaseDistribution] = {
            name: IntDistribution(*ranges[name], log=name == "stride")
            for name in ("window", "stride", "layers", "dense_layers")
            if name in ranges
        }
        for layers, units in GENES["units"], GENES["dense"]:
            for depth in range(ranges[layers][1] if layers in ranges else 0):
                space[f"{units}_{depth + 1}"] = IntDistribution(*ranges[units], log=True)
        for name in _CONTINUOUS:
            if name in ranges:
                space[name] = FloatDistribution(*ranges[name], log=name != "focus")
        return space

    def decode(self, genes: dict[str, Any]) -> Setting:
        """Without the silent genes, so that two chromosomes of one network are one setting."""
        setting: Setting = {name: genes[name] for name in ("window", "stride") if name in genes}
        for part in "units", "dense":
            layers, units = GENES[part]
            if layers in genes:
                setting[part] = [genes[f"{units}_{depth + 1}"] for depth in range(genes[layers])]
        return setting | {name: float(f"{genes[name]:.2g}") for name in _CONTINUOUS if name in genes}


def changed(network: FixedNetwork, setting: Setting) -> FixedNetwork:
    """The network with the setting's values in place of its own."""
    shape: Setting = {name: setting[name] for name in ("cell", "window", "stride") if name in setting}
    shape |= {name: tuple(setting[name]) for name in ("units", "dense") if name in setting}
    training = ("learning_rate", "dropout", "input_noise", "epochs", "batch", "patience")
    schedule = {name: setting[name] for name in training if name in setting}
    schedule["max_windows"] = setting.get("windows_per_epoch", network.schedule.max_windows)
    return replace(
        network,
        architecture=replace(network.architecture, **shape),
        schedule=replace(network.schedule, **schedule),
        **{name: setting[name] for name in ("focus", "validation_windows") if name in setting},
    )


@dataclass(frozen=True)
class SearchedNetwork:
    """The `Method` of a network whose shape is searched."""

    chromosome: Chromosome
    plan: Plan
    dropout_rates: tuple[float, ...]
    """To try on the winner, beside the rate that the search used."""
    trial_windows: int
    """In an epoch of a trial. The winner then trains at the base network's length."""

    @property
    def window(self) -> int:
        return self.chromosome.window

    @property
    def unsearched(self) -> FixedNetwork:
        return changed(self.chromosome.base, self.chromosome.middle()).unsearched

    def fitness(self, training_set: TrainingSet, engine: type[Engine]) -> "Fitness":
        """The search's objective."""
        base = changed(self.chromosome.base, {"windows_per_epoch": self.trial_windows})
        chromosome = replace(self.chromosome.within(training_set.reach), base=base)
        return Fitness(chromosome, training_set, make_blocks(training_set, base.validation_windows), engine)

    def learn(self, training_set: TrainingSet, resources: Resources) -> Learned:
        check_suited(training_set)
        ends_at = resources.deadline()
        fitness = self.fitness(training_set, engine_for(resources.settings))
        resources.compile(lambda: fitness({"window": 1, "stride": 1, "units": [1]}, 0, lambda *_: False))
        space = fitness.chromosome.space()
        stage = "Searching the networks" if fitness.group_size == 1 else "Searching on the GPU"
        search = resources.search(stage, fitness, space, self.plan, ends_at)
        setting = search.best.setting
        sweep: dict[float, float] = {}
        if self.dropout_rates and not search.timed_out:
            seed = seed_for(self.plan.seed, setting)
            swept = self._sweep(_Sweep(fitness, seed, search.best), resources, ends_at)
            sweep = {
                trial.setting["dropout"]: trial.score for trial in swept.trials if trial.score is not None
            }
            setting = swept.best.setting
            search = replace(search, timed_out=swept.timed_out)
        learned = changed(self.chromosome.base, setting).learn_on(fitness.blocks, training_set, resources)
        return replace(learned, search=search, dropout_sweep=dict(sorted(sweep.items())))

    def _sweep(self, sweep: "_Sweep", resources: Resources, ends_at: float) -> SearchResult:
        """Figure 8 of the HGA-LSTM paper, as a search of one generation in which every trial is given."""
        rates = list(dict.fromkeys([self.chromosome.base.schedule.dropout, *self.dropout_rates]))
        first = [{"dropout": rate} for rate in rates]
        plan = Plan("random", len(rates), 1, prune=False, first=first)
        journal = resources.journal and resources.journal.with_stem(f"{resources.journal.stem}-dropout")
        space = {"dropout": CategoricalDistribution(rates)}
        return replace(resources, journal=journal).search("Sweeping the dropout", sweep, space, plan, ends_at)


@dataclass(frozen=True)
class Fitness(GroupObjective):
    """A setting's RMSE on blocks of time that it did not learn from, in the target's units."""

    chromosome: Chromosome
    training_set: TrainingSet
    blocks: tuple[TimeBlock, ...]
    engine: type[Engine]

    @property
    def group_size(self) -> int:
        return 1 if self.engine is CpuEngine else _GPU_GROUP

    def canonical(self, params: dict[str, Any]) -> Setting:
        return self.chromosome.decode(params)

    def scores(self, attempts: Sequence[Attempt]) -> Iterator[tuple[int, float]]:
        base = self.chromosome.base
        candidates = [
            Candidate(changed(base, setting), seed, keep_going) for setting, seed, keep_going in attempts
        ]
        for place, curve, is_finished in Validation(
            self.training_set, self.blocks, candidates, self.engine
        ).epochs():
            if is_finished:
                yield place, curve.validation[curve.kept_epoch - 1]


@dataclass(frozen=True)
class _Sweep(GroupObjective):
    """Every rate gets the winner's starting weights and batches, so that only the dropout differs."""

    fitness: Fitness
    seed: int
    winner: Trial

    @property
    def group_size(self) -> int:
        return self.fitness.group_size

    def canonical(self, params: dict[str, Any]) -> Setting:
        return self.winner.setting | params

    def scores(self, attempts: Sequence[Attempt]) -> Iterator[tuple[int, float]]:
        searched_rate = self.fitness.chromosome.base.schedule.dropout
        untried = []
        for place, attempt in enumerate(attempts):
            if attempt.setting["dropout"] == searched_rate and self.winner.score is not None:
                yield place, self.winner.score
            else:
                untried.append(place)
        if untried:
            seeded = [attempts[place]._replace(seed=self.seed) for place in untried]
            for index, score in self.fitness.scores(seeded):
                yield untried[index], score
