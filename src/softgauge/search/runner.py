"""The search loop: ask for a generation, train what is new in it, and tell the scores in trial order.

Resuming is the same loop from the start, with outcomes read from the journal in place of trainings.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Literal

import optuna
from optuna.distributions import BaseDistribution

from softgauge.core.errors import UserError
from softgauge.parallel import Workers
from softgauge.search.ga import REPEAT, STARTS, HGASampler
from softgauge.search.journal import SearchJournal
from softgauge.search.plan import Plan, Space
from softgauge.search.sampler import seed_for
from softgauge.search.training import (
    GroupObjective,
    Job,
    Objective,
    Setting,
    TrainingOutcome,
    Watch,
    pruning_limits,
    train,
)

SearchProgress = Callable[[int, int, float | None], object]
"""Takes the trials done, their total, and the best score so far."""


@dataclass(frozen=True)
class Trial:
    """One proposal. A "repeat" has an earlier trial's setting and score, and cost nothing.

    `stage` is "ga", "sqp", "pso", "random" or "tpe". `score` is None if the training failed.
    `steps` counts the epochs that gave a score.
    """

    number: int
    generation: int
    stage: str
    setting: Setting
    score: float | None
    state: Literal["complete", "pruned", "failed", "repeat"]
    steps: int
    seconds: float = field(compare=False)


@dataclass(frozen=True)
class SearchResult:
    """`best` is the earliest complete trial with the lowest score. `resumed` counts trainings read back."""

    trials: tuple[Trial, ...]
    best: Trial
    resumed: int
    timed_out: bool


def run_search(
    objective: Objective,
    space: Space,
    plan: Plan,
    workers: Workers,
    journal: Path | None = None,
    progress: SearchProgress | None = None,
) -> SearchResult:
    """Find the setting with the lowest score, resuming from `journal` if that file exists.

    The caller sees to it that the journal belongs to the same data, and that nobody else writes to it.
    `progress(done, total, best_score)` counts trials; the score is None until a training has completed.
    It is also called during trainings, and an exception from it stops them.
    The time limit waits for the first completed training.
    """
    plan.check_first(space)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))  # Optuna announces every study.
    try:
        search = _Search(objective, dict(space), plan, workers, SearchJournal(journal, space, plan), progress)
        search.run()
    except _TimeUp:
        return search.result(timed_out=True)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return search.result(timed_out=False)


class _TimeUp(Exception):
    """The time limit has passed."""


@dataclass(frozen=True)
class _Candidate:
    """A `Trial` that has been asked for. `key` is its setting as text."""

    number: int
    generation: int
    stage: str
    setting: Setting
    key: str
    is_repeat: bool


@dataclass
class _Search:
    """The state of one run of `run_search`."""

    _objective: Objective
    _space: dict[str, BaseDistribution]
    _plan: Plan
    _workers: Workers
    _journal: SearchJournal
    _progress: SearchProgress | None

    def __post_init__(self) -> None:
        plan = self._plan
        self._ends_at = time.monotonic() + (math.inf if plan.time_limit_s is None else plan.time_limit_s)
        self._sqp_trials = STARTS * plan.sqp_rounds if plan.sampler == "hga" else 0
        self._study = optuna.create_study(direction="minimize")
        self._candidates: list[_Candidate] = []
        self._outcomes: dict[
            str, TrainingOutcome | None
        ] = {}  # By setting, in trial order; None until trained.
        self._best_score: float | None = None
        self._resumed = 0

    def run(self) -> None:
        plan = self._plan
        for params in plan.first:
            self._study.enqueue_trial(dict(params))
        cap = plan.max_trainings or math.inf
        # Under a cap, the GA leaves room for the SQP stage. Other samplers are a first stage with no second.
        ga_cap = cap - min(self._sqp_trials, (plan.max_trainings or 0) // 2)
        ga_trials = plan.population * plan.generations
        for generation in count():
            number = len(self._candidates)
            if len(self._outcomes) >= ga_cap:
                ga_trials = min(ga_trials, number)
            if number >= ga_trials + self._sqp_trials or len(self._outcomes) >= cap:
                break
            sampler = self._study.sampler = plan.sampler_for(generation, ga_trials)
            staged = isinstance(sampler, HGASampler) and sampler.stage_at(number)
            stage, size = staged or (plan.sampler, plan.population)
            self._run_generation(generation, stage, size, ga_cap if number < ga_trials else cap)
        self._report(finished=True)

    def result(self, timed_out: bool) -> SearchResult:
        outcomes = [(candidate, self._outcomes[candidate.key]) for candidate in self._candidates]
        trials = tuple(_trial(candidate, outcome) for candidate, outcome in outcomes if outcome)
        complete = [trial for trial in trials if trial.state == "complete"]
        if not complete:
            raise UserError(
                f"All {len(self._outcomes)} settings that the search trained gave a score that is not a "
                "finite number.",
                "Look for extreme values in the data, or lower the learning rate.",
            )
        best = min(complete, key=lambda trial: trial.score or 0.0)
        return SearchResult(trials, best, self._resumed, timed_out)

    def _run_generation(self, generation: int, stage: str, size: int, cap: float) -> None:
        # SQP's few points are trained in full: they are compared with the winner, and fitted.
        prune = self._plan.prune and stage != "sqp"
        limits = pruning_limits(filter(None, self._outcomes.values())) if prune else {}
        asked: list[_Candidate] = []
        while len(asked) < size and len(self._outcomes) < cap:
            asked.append(self._ask(generation, stage))
        self._report()
        new = [candidate for candidate in asked if not candidate.is_repeat]
        self._train([candidate for candidate in new if self._outcomes[candidate.key] is None], limits)
        for candidate in asked:
            self._tell(candidate)

    def _ask(self, generation: int, stage: str) -> _Candidate:
        trial = self._study.ask(self._space)
        setting = self._objective.canonical(trial.params)
        key = json.dumps(setting, sort_keys=True)
        candidate = _Candidate(trial.number, generation, stage, setting, key, key in self._outcomes)
        trial.set_user_attr(REPEAT, candidate.is_repeat)
        notes = {"setting": setting, "generation": generation, "stage": stage, REPEAT: candidate.is_repeat}
        saved = self._journal.enter(trial.number, trial.params, notes)
        self._candidates.append(candidate)
        if not candidate.is_repeat:
            self._outcomes[key] = None
            if saved is not None:
                self._resumed += 1
                self._keep(candidate, saved)
        return candidate

    def _train(self, candidates: list[_Candidate], limits: dict[int, float]) -> None:
        def jobs() -> Iterator[Job]:
            # Made as a worker falls free, and given a span of time, so that no two clocks need agree.
            for candidate in candidates:
                self._check_time()
                setting = candidate.setting
                yield Job(setting, seed_for(self._plan.seed, setting), limits, self._seconds_left())

        def on_done(index: int, outcome: TrainingOutcome | None) -> None:
            if outcome is None:
                raise _TimeUp
            self._keep(candidates[index], outcome)
            self._report()

        def while_waiting() -> None:
            self._check_time()
            self._report()

        objective = self._objective
        if isinstance(objective, GroupObjective) and objective.group_size > 1:
            waiting = jobs()
            for first in range(0, len(candidates), objective.group_size):
                watches = [Watch(job, while_waiting) for job in islice(waiting, objective.group_size)]
                for index, score in objective.scores([watch.attempt for watch in watches]):
                    on_done(first + index, watches[index].outcome(score))
        elif candidates:
            work = partial(train, each_epoch=self._report) if self._workers.in_process else train
            self._workers.map(work, objective, jobs(), on_done, while_waiting)

    def _keep(self, candidate: _Candidate, outcome: TrainingOutcome) -> None:
        self._journal.finish(candidate.number, outcome)
        self._outcomes[candidate.key] = outcome
        if outcome.state == "complete" and outcome.score is not None:
            self._best_score = min(outcome.score, math.inf if self._best_score is None else self._best_score)

    def _tell(self, candidate: _Candidate) -> None:
        """To the sampler, a pruned candidate's best score so far is a fitness like any other."""
        outcome = self._outcomes[candidate.key]
        assert outcome is not None
        if candidate.is_repeat:
            self._journal.finish(candidate.number, replace(outcome, curve=(), seconds=0.0))
        state = optuna.trial.TrialState.FAIL if outcome.score is None else optuna.trial.TrialState.COMPLETE
        self._study.tell(candidate.number, outcome.score, state)

    def _check_time(self) -> None:
        if self._seconds_left() <= 0:
            raise _TimeUp

    def _seconds_left(self) -> float:
        return math.inf if self._best_score is None else self._ends_at - time.monotonic()

    def _report(self, finished: bool = False) -> None:
        if self._progress is None:
            return
        known = [candidate for candidate in self._candidates if self._outcomes[candidate.key] is not None]
        done = len(known)
        total = self._plan.population * self._plan.generations + self._sqp_trials
        cap = self._plan.max_trainings
        if cap is not None and cap < total:
            done = sum(not candidate.is_repeat for candidate in known)
            total = cap
        self._progress(total if finished else done, total, self._best_score)


def _trial(candidate: _Candidate, outcome: TrainingOutcome) -> Trial:
    place = candidate.number, candidate.generation, candidate.stage, candidate.setting
    if candidate.is_repeat:
        return Trial(*place, outcome.score, "repeat", 0, 0.0)
    return Trial(*place, outcome.score, outcome.state, len(outcome.curve), outcome.seconds)
