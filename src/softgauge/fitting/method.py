"""What every way of learning a model takes and gives."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from softgauge.core.progress import Progress, silent
from softgauge.core.signals import Floats, Ints
from softgauge.core.times import SECOND, parse_duration
from softgauge.fitting.problem import Problem
from softgauge.fitting.settings import Settings
from softgauge.models.blend import Member
from softgauge.models.formula import Formula
from softgauge.models.recurrent.training import Trained
from softgauge.parallel import Workers
from softgauge.search.plan import Plan, Space
from softgauge.search.runner import SearchResult, run_search
from softgauge.search.training import Objective


@dataclass(frozen=True)
class Resources:
    """What a method works with."""

    settings: Settings
    workers: Workers
    journal: Path | None = None
    progress: Progress = silent

    def map(
        self, stage: str, function: Callable[[Any, Any], Any], shared: Any, items: list[Any]
    ) -> list[Any]:
        """`Workers.map`, as a stage of the progress."""
        done: list[int] = []

        def report() -> None:
            self.progress(stage, len(done), len(items))

        def on_done(index: int, _result: object) -> None:
            done.append(index)
            report()

        report()
        return self.workers.map(function, shared, items, on_done, report)

    def search(
        self, stage: str, objective: Objective, space: Space, plan: Plan, ends_at: float
    ) -> SearchResult:
        plan = replace(plan, time_limit_s=max(0.0, ends_at - time.monotonic()))
        return run_search(
            objective,
            space,
            plan,
            self.workers,
            self.journal,
            lambda done, total, _: self.progress(stage, done, total),
        )

    def compile(self, brief_training: Callable[[], object]) -> None:
        """Train in this process first, so that a cold cache is compiled once and not by every worker."""
        self.progress("Preparing the engine", 0, 1)
        brief_training()
        self.progress("Preparing the engine", 1, 1)

    def deadline(self) -> float:
        """When a time limit that starts now is up, on the monotonic clock."""
        limit = self.settings.time_limit
        return time.monotonic() + (parse_duration(limit) / SECOND if limit else math.inf)


@dataclass(frozen=True)
class Curve:
    """RMSE after each epoch, in the target's units."""

    training: tuple[float, ...]
    validation: tuple[float, ...]
    kept_epoch: int


def curve_of(trained: Trained, problem: Problem) -> Curve:
    span = problem.scale.span.item()
    training, validation = (tuple(span * e for e in c) for c in (trained.train_rmse, trained.valid_rmse))
    return Curve(training, validation, len(training))


@dataclass(frozen=True)
class Learned:
    members: tuple[Member, ...]
    held_out: Ints
    """Examples that the members were validated on, and not trained on."""
    estimates: Floats
    """Each member's for those examples [held out, members]."""
    chosen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Hyperparameters, by member."""
    curve: Curve | None = None
    search: SearchResult | None = None
    """Its scores are validation RMSE in the target's units."""
    dropout_sweep: Mapping[float, float] = field(default_factory=dict)
    """Validation RMSE by dropout rate."""
    formula: Formula | None = None
    """With its constants refined. Results go on refining them in service."""
    calibration: "Learned | None" = None
    """Where `held_out` also chose the members: a stand-in's estimates for examples that chose nothing."""
    ruled: tuple[int, ...] = ()
    """As in `Blend`."""
    inputs: tuple[str, ...] | None = None
    """Those that the members use, if that may be only some. `refit` then learns with those alone."""
    refit: "Method | None" = None
    """Learns the same settings again, so that the saved sensor also gains from the test period."""


class Method(Protocol):
    @property
    def window(self) -> int:
        """The most rows that it needs before an example, if that may exceed a problem's usual reach."""

    @property
    def unsearched(self) -> "Method":
        """A quick stand-in with no setting that data chose. It learns for the periods before the test."""

    def learn(self, problem: Problem, resources: Resources) -> Learned: ...
