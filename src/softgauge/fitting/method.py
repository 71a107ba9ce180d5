"""What every way of learning a model takes and gives."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from softgauge.core.arrays import Floats, Ints
from softgauge.core.progress import Progress, silent
from softgauge.core.times import SECOND, parse_duration
from softgauge.fitting.settings import Settings
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.blend import Member
from softgauge.models.formula import Formula
from softgauge.parallel import Workers
from softgauge.search.plan import Plan, Space
from softgauge.search.runner import SearchResult, run_search
from softgauge.search.training import Objective


@dataclass(frozen=True)
class Resources:
    """What a method works with, besides its training set."""

    settings: Settings
    workers: Workers
    journal: Path | None = None
    """The file in which a search records its trials, so that it can resume."""
    progress: Progress = silent

    def map(
        self,
        stage: str,
        function: Callable[[Any, Any], Any],
        shared: Any,
        items: list[Any],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Any]:
        """`Workers.map_with_progress`, on these workers."""
        return self.workers.map_with_progress(function, shared, items, stage, self.progress, meanwhile)

    def search(
        self, stage: str, objective: Objective, space: Space, plan: Plan, ends_at: float
    ) -> SearchResult:
        """Run a search on the workers as a stage of progress, until `ends_at` on the monotonic clock."""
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
    """A network's learning curve: its RMSE after each epoch, in the target's unit."""

    training: tuple[float, ...]
    validation: tuple[float, ...]
    kept_epoch: int


@dataclass(frozen=True)
class Learned:
    """What a method gives: the blend's members, and their estimates for examples that they had not seen."""

    members: tuple[Member, ...]
    held_out: Ints
    """The indices of the examples that have such an estimate."""
    estimates: Floats
    """Scaled estimates [held out, members], each by a fit that did not train on that example."""
    chosen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The hyperparameters that were chosen, by member."""
    curve: Curve | None = None
    search: SearchResult | None = None
    """The search that chose them. Its scores are validation RMSE in the target's unit."""
    dropout_sweep: Mapping[float, float] = field(default_factory=dict)
    """Validation RMSE by dropout rate."""
    formula: Formula | None = None
    """The formula, with its constants refined. Results go on refining them in service."""
    calibration: "Learned | None" = None
    """Estimates to set the intervals from, where those of `held_out` are flattered by a search on them."""
    ruled: tuple[int, ...] = ()
    """The columns of the inputs that have rules, which only the last member may see."""
    inputs: tuple[str, ...] | None = None
    """The inputs that the members use, if that may be only some. `refit` then learns with those alone."""
    refit: "Method | None" = None
    """A method that learns again with the same choices, so that the saved sensor gains the test period."""


class Method(Protocol):
    """A way to learn a sensor's members. Calibration, testing and the report are the same for all."""

    @property
    def window(self) -> int:
        """The most rows that it needs before an example, if that may exceed a training set's usual reach."""

    @property
    def unsearched(self) -> "Method":
        """A quick stand-in with nothing that data chose. It learns for the periods before the test."""

    def learn(self, training: TrainingSet, resources: Resources, /) -> Learned: ...
