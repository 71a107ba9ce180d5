"""`auto`: search the networks, fit every member across blocks of time, and blend them."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.optimize import minimize

from softgauge.fitting.auto.boosting import fit_trees
from softgauge.fitting.auto.crossfit import CrossFit, cross_fit_mean, folds_and_whole
from softgauge.fitting.auto.networks import NetworkTrainer, first_settings, space_for
from softgauge.fitting.auto.ridge import cross_fit_linear
from softgauge.fitting.fixed import curve_of
from softgauge.fitting.method import Bench, Learned
from softgauge.fitting.problem import FOLDS, Problem
from softgauge.models.blend import Member, Model, Recurrent
from softgauge.models.linear import Linear
from softgauge.models.recurrent.network import Network
from softgauge.models.trees import Trees
from softgauge.search.plan import Plan
from softgauge.search.result import SearchResult
from softgauge.search.runner import run_search
from softgauge.search.training import Setting
from softgauge.signals import SECOND, Floats, parse_duration

MOST_EXAMPLES = 40_000
_FEWEST_FOR_TREES = 80
_FEWEST_FOR_NETWORKS = 250
_LEAST_WEIGHT = 0.03
_SWARMS = {"quick": (4, 1), "normal": (8, 3), "thorough": (16, 8)}
"""Particles and generations."""
_SEEDS = {"quick": 1, "normal": 2, "thorough": 3}


@dataclass(frozen=True)
class Auto:
    networks: dict[str, Setting] | None = None
    """The recurrent members' settings by name, or None to search for them."""

    @property
    def window(self) -> int:
        return max((setting["window"] for setting in (self.networks or {}).values()), default=1)

    def learn(self, problem: Problem, bench: Bench) -> Learned:
        thin = problem.thinned(MOST_EXAMPLES)
        trainer = NetworkTrainer(thin, cross_fit_linear(thin))
        search, networks = None, self.networks or {}
        if self.networks is None and len(thin) >= _FEWEST_FOR_NETWORKS:
            first = first_settings(thin)[0]
            # Trained here first, so that a cold cache is compiled once and not by every worker.
            bench.progress("Preparing the engine", 0, 1)
            trainer.watch(first | {"epochs": 1}, 0)
            bench.progress("Preparing the engine", 1, 1)
            search = _search(trainer, bench)
            networks = _best_of_each_kind(search)
        fits = _cross_fit(
            trainer, networks, bench, "Fitting the members" if self.networks is None else "Refitting"
        )
        estimates = np.column_stack([fit.out_of_block for fit in fits.values()])
        weights = _blend_weights(thin, estimates)
        # A member with next to no weight is not worth its time in service, unless it costs none.
        kept = (weights >= _LEAST_WEIGHT) | [isinstance(fit.model, Linear) for fit in fits.values()]
        fits, estimates = dict(compress(fits.items(), kept)), estimates[:, kept]
        weights = weights[kept] / weights[kept].sum()
        members = tuple(
            Member(name, float(w), fits[name].model) for name, w in zip(fits, weights, strict=True)
        )
        curve = None
        if search is not None:
            trained = trainer.watch(search.best.setting, bench.settings.seed)
            curve = replace(curve_of(trained, thin), kept_epoch=len(trained.train_rmse))
        held_out = problem.ends.searchsorted(thin.ends)
        return Learned(members, held_out, estimates, networks, curve, search, refit=Auto(networks))


def _search(trainer: NetworkTrainer, bench: Bench) -> SearchResult:
    settings = bench.settings
    limit_s = parse_duration(settings.time_limit) / SECOND if settings.time_limit else None
    first = first_settings(trainer.problem)[: _SWARMS[settings.budget][0]]
    plan = Plan(
        "pso", *_SWARMS[settings.budget], settings.seed, prune=False, time_limit_s=limit_s, first=first
    )

    def progress(done: int, total: int, _best: float | None) -> None:
        bench.progress("Searching the networks", done, total)

    return run_search(trainer, space_for(trainer.problem), plan, bench.workers, bench.journal, progress)


def _best_of_each_kind(search: SearchResult) -> dict[str, Setting]:
    """A network on the linear path and one without it err differently, which is what a blend needs."""
    worst_first = sorted((t for t in search.trials if t.state == "complete"), key=lambda t: -(t.score or 0.0))
    best = {"linear + network" if t.setting["linear_path"] else "network": t.setting for t in worst_first}
    return dict(sorted(best.items()))


def _cross_fit(
    trainer: NetworkTrainer, networks: dict[str, Setting], bench: Bench, stage: str
) -> dict[str, CrossFit[Model]]:
    """Fresh seeds keep the luck that won the search out of the errors that set weights and intervals."""
    problem, seed = trainer.problem, bench.settings.seed
    seeds = [seed + 1000 * n for n in range(_SEEDS[bench.settings.budget])]
    kinds: dict[str, Setting | None] = {"trees": None} if len(problem) >= _FEWEST_FOR_TREES else {}
    kinds |= networks
    jobs = [(setting, fold, seeds) for setting in kinds.values() for fold in range(FOLDS + 1)]
    done = iter(bench.map(stage, _fit_fold, trainer, jobs))
    fits: dict[str, CrossFit[Model]] = {"linear": trainer.linear}
    for name in kinds:
        models, estimates = zip(*(next(done) for _ in range(FOLDS + 1)), strict=True)
        fits[name] = CrossFit(models[-1], np.concatenate(estimates))
    return fits | {"mean": cross_fit_mean(problem)}


def _fit_fold(
    trainer: NetworkTrainer, job: tuple[Setting | None, int, list[int]]
) -> tuple[Trees | Recurrent, Floats]:
    setting, fold, seeds = job
    if setting is None:
        return fit_trees(trainer.problem, folds_and_whole(trainer.problem)[fold], seeds[0] + fold)
    series = trainer.series(setting)
    fits = [trainer.fit(setting, fold, seed + fold, series) for seed in seeds]
    networks: tuple[Network, ...] = tuple(network for network, _ in fits)
    under = trainer.linear.model if setting["linear_path"] else None
    return Recurrent(networks, under), np.mean([estimates for _, estimates in fits], axis=0)


def _blend_weights(problem: Problem, estimates: Floats) -> Floats:
    """Least squares on the simplex, shrunk toward equal shares for all but the mean, which comes last."""
    errors = (estimates - problem.targets[:, None]) * np.sqrt(problem.recency())[:, None]
    members = estimates.shape[1]
    equal = np.r_[np.full(members - 1, 1 / (members - 1)), 0.0]
    products = errors.T @ errors
    products /= products.diagonal().min() + 1e-12
    shrinkage = 0.25 * (np.arange(members) < members - 1)
    weights = minimize(
        lambda w: w @ products @ w + shrinkage @ (w - equal) ** 2,
        equal,
        method="SLSQP",
        bounds=[(0, 1)] * members,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    ).x
    weights = np.where(weights > 1e-3, weights, 0.0)
    return weights / weights.sum()
