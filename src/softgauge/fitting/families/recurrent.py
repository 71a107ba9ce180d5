"""The recurrent members: small networks, searched by particle swarm on out-of-block error.

They train for a set number of epochs with averaged weights, so no block that scores them has stopped them.
"""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.fitting import PLENTY
from softgauge.fitting.families import Chosen, Fits, joined_folds
from softgauge.fitting.families.linear import LinearFit
from softgauge.fitting.method import Curve, Resources
from softgauge.fitting.training_set import TrainingSet, folds_and_whole
from softgauge.models.blend import Recurrent
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.recurrent.training import Diverged, Examples, Schedule, Task, Trainer, train
from softgauge.models.windows import step_spans
from softgauge.search.plan import Plan
from softgauge.search.runner import SearchResult
from softgauge.search.training import KeepGoing, Setting

_WINDOWS_PER_EPOCH = {"quick": 2048, "normal": 4096, "thorough": 4096}
_MOST_STEPS = 24
"""A longer window is averaged into this many steps."""
_NAMES = {True: "linear + network", False: "network"}
"""The members, by whether the network adds to the linear member's estimate."""
_SWARMS = {"quick": (4, 1), "normal": (8, 3), "thorough": (16, 8)}
"""Particles and generations."""
_SEEDS = {"quick": 1, "normal": 2, "thorough": 3}


def members(training_set: TrainingSet, resources: Resources, earlier: Fits, chosen: Chosen) -> Fits:
    """The best network of each kind. Without `chosen` settings, a search finds them."""
    linear = earlier["linear"]
    assert isinstance(linear, LinearFit)
    budget = resources.settings.budget
    seed = resources.settings.seed
    trainer = NetworkTrainer(training_set, linear, _WINDOWS_PER_EPOCH[budget])
    search = curve = None
    if chosen is None:
        search = _search(trainer, resources)
        chosen = _best_of_each_kind(search)
        curve = trainer.learning_curve(search.best.setting, seed)
    # Fresh seeds keep the luck that won the search out of the errors that set weights and intervals.
    seeds = [seed + 1000 * n for n in range(_SEEDS[budget])]
    settings = {name: chosen[name] for name in _NAMES.values() if name in chosen}
    jobs = [
        (setting, fold, seeds) for setting in settings.values() for fold in range(training_set.blocks + 1)
    ]
    done = iter(resources.map("Fitting the networks", _fit_fold, trainer, jobs))
    return {
        name: replace(
            joined_folds(list(islice(done, training_set.blocks + 1))),
            setting=setting,
            search=search,
            curve=curve,
        )
        for name, setting in settings.items()
    }


def _search(trainer: "NetworkTrainer", resources: Resources) -> SearchResult:
    settings = resources.settings
    first = first_settings(trainer.training_set)
    resources.compile(lambda: trainer.learning_curve(first[0] | {"epochs": 1}, 0))
    particles, generations = _SWARMS[settings.budget]
    plan = Plan("pso", particles, generations, settings.seed, prune=False, first=first[:particles])
    return resources.search(
        "Searching the networks", trainer, space_for(trainer.training_set), plan, resources.deadline()
    )


def _best_of_each_kind(search: SearchResult) -> dict[str, Setting]:
    """A network on the linear path and one without it err differently, which is what a blend needs."""
    complete = [trial for trial in search.trials if trial.state == "complete"]
    worst_first = sorted(complete, key=lambda trial: -(trial.score or 0.0))
    return {_NAMES[trial.setting["linear_path"]]: trial.setting for trial in worst_first}


def _fit_fold(trainer: "NetworkTrainer", job: tuple[Setting, int, list[int]]) -> tuple[Recurrent, Floats]:
    """One fold's networks as a model, and their mean estimates for the fold's block."""
    setting, fold, seeds = job
    networks, estimates = trainer.fit(setting, [(fold, seed + fold) for seed in seeds])
    linear = trainer.linear.model if setting["linear_path"] else None
    return Recurrent(tuple(networks), linear), np.mean(estimates, axis=0)


def space_for(training_set: TrainingSet) -> dict[str, BaseDistribution]:
    """The ranges that the swarm searches."""
    return {
        "linear_path": CategoricalDistribution([False, True]),
        "cell": CategoricalDistribution(["gru", "lstm"]),
        "window": IntDistribution(4, max(5, training_set.reach // 2), log=True),
        "units": IntDistribution(16, 40, step=8),
        "epochs": IntDistribution(8, 28, step=4),
        "input_noise": FloatDistribution(0.02, 1.0, log=True),
        "weight_decay": FloatDistribution(0.03, 1.0, log=True),
    }


def first_settings(training_set: TrainingSet) -> list[Setting]:
    """Where the swarm starts: cautious, freer and precise networks, with and without the linear path."""
    common = {"cell": "gru", "window": int(np.clip(training_set.reach // 2, 4, 32)), "units": 24}
    cautious = {"epochs": 12, "input_noise": 0.6, "weight_decay": 0.05}
    freer = {"epochs": 24, "input_noise": 0.15, "weight_decay": 0.2}
    # Where the target is a small difference between tags that move together, any noise hides it.
    precise = {"epochs": 24, "input_noise": 0.03, "weight_decay": 0.05}
    kinds = cautious, freer, precise
    return [common | kind | {"linear_path": path} for kind in kinds for path in (True, False)]


class _Series(NamedTuple):
    """The time steps that networks train on [steps, inputs], and the one at which each example ends."""

    steps: Floats32
    ends: Ints


def _series(training_set: TrainingSet, shape: Architecture) -> _Series:
    """Each step that some example reads, once, in an order that makes every example's steps consecutive."""
    rows = np.unique(training_set.ends[:, None] - shape.stride * np.arange(shape.window))
    steps = step_spans(1, shape.stride).means(training_set.history, rows)
    order = np.argsort(rows % shape.stride, kind="stable")
    return _Series(steps[order], np.argsort(order)[rows.searchsorted(training_set.ends)])


@dataclass(frozen=True)
class NetworkTrainer:
    """Trains on a fold, and is the search's objective."""

    training_set: TrainingSet
    linear: LinearFit
    windows_per_epoch: int
    _latest_series: dict[int, _Series] = field(default_factory=dict, init=False)
    """By its window. The next fold, and often the next setting, needs the same one."""

    def canonical(self, params: dict[str, Any]) -> Setting:
        shape = _architecture(params)
        rounded = {name: float(f"{params[name]:.2g}") for name in ("input_noise", "weight_decay")}
        return params | rounded | {"window": shape.window * shape.stride}

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing) -> float:
        training_set = self.training_set
        # The oldest blocks hold a quarter of the error's weight, and would cost two fifths of the search.
        folds = range(2 * training_set.blocks // 5 if len(training_set) >= PLENTY else 0, training_set.blocks)
        try:
            _, estimates = self.fit(setting, [(fold, seed + fold) for fold in folds])
        except Diverged:
            return np.nan
        score = float(training_set.error(np.concatenate(estimates))) * training_set.scale.span.item()
        keep_going(1, score)
        return score

    def fit(self, setting: Setting, runs: list[tuple[int, int]]) -> tuple[list[Network], list[Floats]]:
        """For each fold of `folds_and_whole` and seed: a network, and its estimates for that fold's block."""
        series = self.series(setting)
        trainer = train([self._task(setting, fold, seed, series) for fold, seed in runs], series.steps)
        networks = []
        estimates = []
        for index, (fold, _) in enumerate(runs):
            _, block = folds_and_whole(self.training_set)[fold]
            networks.append(replace(trainer.network(index), architecture=_architecture(setting)))
            added = trainer.estimate({index: series.ends[block]})[index]
            estimates.append(self._linear_estimates(setting, fold)[block] + added)
        return networks, estimates

    def learning_curve(self, setting: Setting, seed: int) -> Curve:
        """Of a network that is scored on the last block after every epoch."""
        training_set = self.training_set
        fold = training_set.blocks - 1
        _, block = training_set.folds()[fold]
        series = self.series(setting)
        targets = (training_set.targets - self._linear_estimates(setting, fold))[block]
        trainer = Trainer([self._task(setting, fold, seed, series)], series.steps)
        span = training_set.scale.span.item()
        training_rmse = []
        validation_rmse = []
        for _ in range(setting["epochs"]):
            training_rmse.append(span * trainer.epoch([0])[0])
            errors = trainer.estimate({0: series.ends[block]})[0] - targets
            validation_rmse.append(span * float(np.sqrt(np.mean(errors**2))))
        return Curve(tuple(training_rmse), tuple(validation_rmse), setting["epochs"])

    def series(self, setting: Setting) -> _Series:
        """The steps for this setting's window."""
        window = setting["window"]
        if window not in self._latest_series:
            self._latest_series.clear()
            self._latest_series[window] = _series(self.training_set, _architecture(setting))
        return self._latest_series[window]

    def _linear_estimates(self, setting: Setting, fold: int) -> Floats:
        """What the network adds to [examples]."""
        return self.linear.by_fold[fold] if setting["linear_path"] else np.zeros(len(self.training_set))

    def _task(self, setting: Setting, fold: int, seed: int, series: _Series) -> Task:
        training_set = self.training_set
        residuals = training_set.targets - self._linear_estimates(setting, fold)
        train_on, _ = folds_and_whole(training_set)[fold]
        schedule = Schedule(
            epochs=setting["epochs"],
            learning_rate=3e-3,
            weight_decay=setting["weight_decay"],
            max_windows=self.windows_per_epoch,
            huber=1.0,
            zero_output=setting["linear_path"],
            average=2.0,
            input_noise=setting["input_noise"],
        )
        examples = Examples(series.ends[train_on], residuals[train_on], training_set.recency()[train_on])
        return Task(replace(_architecture(setting), stride=1), schedule, examples, seed)


def _architecture(setting: Setting) -> Architecture:
    """A long window is covered by averaging rows into steps, so it costs no more than a short one."""
    stride = -(-setting["window"] // _MOST_STEPS)
    return Architecture(setting["cell"], setting["window"] // stride, (setting["units"],), (16,), stride)
