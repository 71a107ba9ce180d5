"""What every way of learning a model takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from softgauge.fitting.problem import Problem
from softgauge.fitting.settings import Settings
from softgauge.models.blend import Member
from softgauge.search.result import SearchResult
from softgauge.search.workers import Workers
from softgauge.signals import Floats, Ints

Progress = Callable[[str, int, int], object]
"""Called with a stage's name, the work done in it, and its total."""


def silent(_stage: str, _done: int, _total: int) -> None:
    """The progress of a fit that nobody watches."""


@dataclass(frozen=True)
class Bench:
    """What a method works with."""

    settings: Settings
    workers: Workers
    journal: Path | None = None
    progress: Progress = silent

    def map(
        self, stage: str, function: Callable[[Any, Any], Any], shared: Any, items: list[Any]
    ) -> list[Any]:
        """`Workers.map`, as a stage of the progress."""
        done = iter(range(1, len(items) + 1))
        self.progress(stage, 0, len(items))
        return self.workers.map(
            function, shared, items, lambda *_: self.progress(stage, next(done), len(items))
        )


@dataclass(frozen=True)
class Curve:
    """RMSE after each epoch, in the target's units."""

    training: tuple[float, ...]
    validation: tuple[float, ...]
    kept_epoch: int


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
    refit: "Method | None" = None
    """Learns the same settings again, so that the saved sensor also gains from the test period."""


class Method(Protocol):
    @property
    def window(self) -> int:
        """The most rows that it needs before an example, if that may exceed a problem's usual reach."""

    def learn(self, problem: Problem, bench: Bench) -> Learned: ...
