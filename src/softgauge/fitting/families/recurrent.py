"""The recurrent members: small networks, searched by particle swarm on out-of-block error.

They train for a set number of epochs with averaged weights, so no block that scores them has stopped them.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.fitting.families.family import Chosen, Fits, folds_and_whole, joined_folds
from softgauge.fitting.families.linear import LinearPath
from softgauge.fitting.method import Resources, curve_of
from softgauge.fitting.problem import PLENTY, Problem
from softgauge.models.blend import Recurrent
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.recurrent.training import Diverged, Examples, Schedule, Trained, estimate_fast, train
from softgauge.models.windows import step_spans, trailing_means
from softgauge.search.plan import Plan
from softgauge.search.runner import SearchResult
from softgauge.search.training import KeepGoing, Setting

_WINDOWS_PER_EPOCH = {"quick": 2048, "normal": 4096, "thorough": 4096}
_MOST_STEPS = 24
_NAMES = {True: "linear + network", False: "network"}
_SWARMS = {"quick": (4, 1), "normal": (8, 3), "thorough": (16, 8)}
"""Particles and generations."""
_SEEDS = {"quick": 1, "normal": 2, "thorough": 3}


def members(problem: Problem, resources: Resources, earlier: Fits, chosen: Chosen) -> Fits:
    linear = earlier["linear"]
    assert isinstance(linear, LinearPath)
    budget, seed = resources.settings.budget, resources.settings.seed
    trainer = NetworkTrainer(problem, linear, _WINDOWS_PER_EPOCH[budget])
    search = curve = None
    if chosen is None:
        search = _search(trainer, resources)
        chosen, trained = _best_of_each_kind(search), trainer.watch(search.best.setting, seed)
        curve = curve_of(trained, problem)
    # Fresh seeds keep the luck that won the search out of the errors that set weights and intervals.
    seeds = [seed + 1000 * n for n in range(_SEEDS[budget])]
    settings = {name: chosen[name] for name in _NAMES.values() if name in chosen}
    jobs = [(setting, fold, seeds) for setting in settings.values() for fold in range(problem.blocks + 1)]
    done = iter(resources.map("Fitting the networks", _fit_fold, trainer, jobs))
    return {
        name: replace(
            joined_folds(list(islice(done, problem.blocks + 1))), setting=setting, search=search, curve=curve
        )
        for name, setting in settings.items()
    }


def _search(trainer: "NetworkTrainer", resources: Resources) -> SearchResult:
    settings, first = resources.settings, first_settings(trainer.problem)
    resources.compile(lambda: trainer.watch(first[0] | {"epochs": 1}, 0))
    particles, generations = _SWARMS[settings.budget]
    plan = Plan("pso", particles, generations, settings.seed, prune=False, first=first[:particles])
    return resources.search(
        "Searching the networks", trainer, space_for(trainer.problem), plan, resources.deadline()
    )


def _best_of_each_kind(search: SearchResult) -> dict[str, Setting]:
    """A network on the linear path and one without it err differently, which is what a blend needs."""
    worst_first = sorted((t for t in search.trials if t.state == "complete"), key=lambda t: -(t.score or 0.0))
    return {_NAMES[trial.setting["linear_path"]]: trial.setting for trial in worst_first}


def _fit_fold(trainer: "NetworkTrainer", job: tuple[Setting, int, list[int]]) -> tuple[Recurrent, Floats]:
    setting, fold, seeds = job
    series = trainer.series(setting)
    networks, estimates = zip(
        *(trainer.fit(setting, fold, seed + fold, series) for seed in seeds), strict=True
    )
    under = trainer.linear.model if setting["linear_path"] else None
    return Recurrent(networks, under), np.mean(estimates, axis=0)


def space_for(problem: Problem) -> dict[str, BaseDistribution]:
    return {
        "linear_path": CategoricalDistribution([False, True]),
        "cell": CategoricalDistribution(["gru", "lstm"]),
        "window": IntDistribution(4, max(5, problem.reach // 2), log=True),
        "units": IntDistribution(16, 40, step=8),
        "epochs": IntDistribution(8, 28, step=4),
        "input_noise": FloatDistribution(0.02, 1.0, log=True),
        "weight_decay": FloatDistribution(0.03, 1.0, log=True),
    }


def first_settings(problem: Problem) -> list[Setting]:
    """Where the swarm starts: cautious, freer and precise networks, with and without the linear path."""
    common = {"cell": "gru", "window": int(np.clip(problem.reach // 2, 4, 32)), "units": 24}
    cautious = {"epochs": 12, "input_noise": 0.6, "weight_decay": 0.05}
    freer = {"epochs": 24, "input_noise": 0.15, "weight_decay": 0.2}
    # Where the target is a small difference between tags that move together, any noise hides it.
    precise = {"epochs": 24, "input_noise": 0.03, "weight_decay": 0.05}
    kinds = cautious, freer, precise
    return [common | kind | {"linear_path": path} for kind in kinds for path in (True, False)]


class _Series(NamedTuple):
    """The rows that a network trains on, where each example ends in them, and its shape for those rows."""

    rows: Floats32
    ends: Ints
    architecture: Architecture


@dataclass(frozen=True)
class NetworkTrainer:
    """Trains on a fold, and is the search's objective."""

    problem: Problem
    linear: LinearPath
    windows_per_epoch: int

    def canonical(self, params: dict[str, Any]) -> Setting:
        shape = _architecture(params)
        rounded = {name: float(f"{params[name]:.2g}") for name in ("input_noise", "weight_decay")}
        return params | rounded | {"window": shape.window * shape.stride}

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing) -> float:
        series, problem = self.series(setting), self.problem
        # The oldest blocks hold a quarter of the error's weight, and would cost two fifths of the search.
        folds = range(2 * problem.blocks // 5 if len(problem) >= PLENTY else 0, problem.blocks)
        try:
            estimates = [self.fit(setting, fold, seed + fold, series)[1] for fold in folds]
        except Diverged:
            return np.nan
        score = float(problem.error(np.concatenate(estimates))) * problem.scale.span.item()
        keep_going(1, score)
        return score

    def series(self, setting: Setting) -> _Series:
        """Each worker makes its own, so where examples lie far apart it holds their steps alone."""
        problem, shape = self.problem, _architecture(setting)
        if shape.stride == 1 or len(problem) * shape.window > len(problem.history):
            return _Series(trailing_means(problem.history, shape.stride), problem.ends, shape)
        steps = step_spans(shape.window, shape.stride).means(problem.history, problem.ends)
        ends = shape.window * np.arange(1, len(problem) + 1) - 1
        return _Series(steps.reshape(-1, problem.inputs), ends, replace(shape, stride=1))

    def fit(self, setting: Setting, fold: int, seed: int, series: _Series) -> tuple[Network, Floats]:
        """A network from one of `folds_and_whole`, and its estimates for that fold's block."""
        valid = folds_and_whole(self.problem)[fold][1]
        network = self._train(setting, fold, seed, series, watched=False).network
        own = estimate_fast(network, series.rows, series.ends[valid]) if len(valid) else 0.0
        return replace(network, architecture=_architecture(setting)), self._under(setting, fold)[valid] + own

    def watch(self, setting: Setting, seed: int) -> Trained:
        """A training that scores the last block after every epoch, for the learning curve alone."""
        return self._train(setting, self.problem.blocks - 1, seed, self.series(setting), watched=True)

    def _under(self, setting: Setting, fold: int) -> Floats:
        return self.linear.by_fold[fold] if setting["linear_path"] else np.zeros(len(self.problem))

    def _train(self, setting: Setting, fold: int, seed: int, series: _Series, watched: bool) -> Trained:
        problem, left = self.problem, self.problem.targets - self._under(setting, fold)
        train_on, valid = folds_and_whole(problem)[fold]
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
        training = Examples(series.ends[train_on], left[train_on], problem.recency()[train_on])
        validation = Examples(series.ends[valid], left[valid]) if watched else None
        return train(series.architecture, schedule, series.rows, training, validation, seed)


def _architecture(setting: Setting) -> Architecture:
    """A long window is covered by averaging rows into steps, so it costs no more than a short one."""
    stride = -(-setting["window"] // _MOST_STEPS)
    return Architecture(setting["cell"], setting["window"] // stride, (setting["units"],), (16,), stride)
