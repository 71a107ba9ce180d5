"""Search for a network's shape, sweep the winner's dropout, and train the best again for its weights."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import CategoricalDistribution

from softgauge.fitting.fixed import FixedNetwork, deadline
from softgauge.fitting.method import Bench, Learned
from softgauge.fitting.papers.chromosome import Chromosome, changed
from softgauge.fitting.problem import Problem
from softgauge.models.recurrent.training import Diverged
from softgauge.search.plan import Plan, Space
from softgauge.search.result import SearchResult, Trial
from softgauge.search.runner import run_search
from softgauge.search.seeds import seed_for
from softgauge.search.training import KeepGoing, Objective, Setting


@dataclass(frozen=True)
class SearchedNetwork:
    chromosome: Chromosome
    plan: Plan
    dropout_rates: tuple[float, ...]
    """To try on the winner, beside the rate that the search used."""

    @property
    def window(self) -> int:
        return self.chromosome.window

    def learn(self, problem: Problem, bench: Bench) -> Learned:
        ends_at, base = deadline(bench.settings), self.chromosome.base
        _compile(base, problem, bench)
        fitness, space = Fitness(self.chromosome, problem), self.chromosome.space()
        search = _run("Searching the networks", fitness, space, self.plan, bench, ends_at)
        winner, seed = changed(base, search.best.setting), seed_for(self.plan.seed, search.best.setting)
        sweep: dict[float, float] = {}
        if self.dropout_rates and not search.timed_out:
            swept = self._sweep(_Sweep(winner, seed, search.best, problem), bench, ends_at)
            sweep = {t.setting["dropout"]: t.score for t in swept.trials if t.score is not None}
            winner, search = changed(winner, swept.best.setting), replace(search, timed_out=swept.timed_out)
        # A training depends on its seed alone, so this repeats the one that won.
        learned = winner.learn_with(problem, seed, bench.progress)
        return replace(learned, search=search, dropout_sweep=dict(sorted(sweep.items())))

    def _sweep(self, sweep: "_Sweep", bench: Bench, ends_at: float) -> SearchResult:
        """Figure 8 of the HGA-LSTM paper, as a search of one generation in which every trial is given."""
        rates = list(dict.fromkeys([sweep.winner.schedule.dropout, *self.dropout_rates]))
        plan = Plan("random", len(rates), 1, prune=False, first=[{"dropout": rate} for rate in rates])
        journal = bench.journal and bench.journal.with_stem(f"{bench.journal.stem}-dropout")
        space = {"dropout": CategoricalDistribution(rates)}
        return _run("Sweeping the dropout", sweep, space, plan, replace(bench, journal=journal), ends_at)


@dataclass(frozen=True)
class Fitness:
    """A setting's RMSE on the validation rows, in the target's units."""

    chromosome: Chromosome
    problem: Problem

    def canonical(self, params: dict[str, Any]) -> Setting:
        return self.chromosome.decode(params)

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing) -> float:
        return _score(changed(self.chromosome.base, setting), self.problem, seed, keep_going)


@dataclass(frozen=True)
class _Sweep:
    """Every rate gets the winner's starting weights and batches, so that only the dropout differs."""

    winner: FixedNetwork
    seed: int
    trial: Trial
    problem: Problem

    def canonical(self, params: dict[str, Any]) -> Setting:
        return self.trial.setting | params

    def __call__(self, setting: Setting, _seed: int, keep_going: KeepGoing) -> float:
        if setting["dropout"] == self.winner.schedule.dropout and self.trial.score is not None:
            return self.trial.score
        return _score(changed(self.winner, setting), self.problem, self.seed, keep_going)


def _score(network: FixedNetwork, problem: Problem, seed: int, keep_going: KeepGoing) -> float:
    span = problem.scale.span.item()
    try:
        trained = network.train(problem, seed, lambda epoch, rmse: keep_going(epoch, span * rmse))
    except Diverged:
        return math.nan
    return span * min(trained.valid_rmse)


def _compile(network: FixedNetwork, problem: Problem, bench: Bench) -> None:
    """One batch in this process, so that a cold cache is compiled once and not by every worker."""
    bench.progress("Preparing the engine", 0, 1)
    brief = {"epochs": 1, "windows_per_epoch": 1, "validation_windows": 1, "stride": 1, "window": 1}
    _score(changed(network, brief), problem, 0, lambda *_: True)
    bench.progress("Preparing the engine", 1, 1)


def _run(
    stage: str, objective: Objective, space: Space, plan: Plan, bench: Bench, ends_at: float
) -> SearchResult:
    def progress(done: int, total: int, _best: float | None) -> None:
        bench.progress(stage, done, total)

    plan = replace(plan, time_limit_s=max(0.0, ends_at - time.monotonic()))
    return run_search(objective, space, plan, bench.workers, bench.journal, progress)
