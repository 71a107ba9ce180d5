"""What a search minimises, how a candidate's training is watched, and when it is stopped as hopeless."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

Setting = dict[str, Any]
KeepGoing = Callable[[int, float], bool]
"""Takes an epoch's number and its score, and says whether the training should go on."""

FIRST_RUNG = 2
LATE_RUNG = 16
"""The epochs after which pruning starts, and after which it gets stricter."""
FEWEST_CURVES = 4
"""A median of fewer says too little to prune by."""
LEADERS = 3


class Objective(Protocol):
    """What a search minimises. It is pickled and sent to each worker once."""

    def canonical(self, params: dict[str, Any], /) -> Setting:
        """The parameters as a JSON-able setting without inactive genes. Equal settings are trained once."""

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing, /) -> float:
        """Train, calling `keep_going(epoch, score)` after each epoch. On False, return the best so far."""


class Attempt(NamedTuple):
    """The arguments of one call of an `Objective`."""

    setting: Setting
    seed: int
    keep_going: KeepGoing


class GroupObjective(ABC):
    """An `Objective` that can train several settings at once."""

    @property
    @abstractmethod
    def group_size(self) -> int:
        """How many settings it wants at once, in this process. With 1, the workers share them out."""

    @abstractmethod
    def scores(self, attempts: Sequence[Attempt]) -> Iterator[tuple[int, float]]:
        """Each attempt's place and score, as its training ends."""

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing) -> float:
        _, score = next(self.scores([Attempt(setting, seed, keep_going)]))
        return score


@dataclass(frozen=True)
class Job:
    """A candidate to train."""

    setting: Setting
    seed: int
    limits: dict[int, float]
    """As from `pruning_limits`."""
    seconds_left: float


@dataclass(frozen=True)
class TrainingOutcome:
    """How a candidate's training ended. The journal stores these fields."""

    state: Literal["complete", "pruned", "failed"]
    score: float | None
    curve: tuple[float, ...]
    """The best score so far, after each epoch."""
    seconds: float = field(compare=False)


class Watch:
    """Follows one training's scores, and stops it when it fails, lags or runs out of time."""

    def __init__(self, job: Job, each_epoch: Callable[[], object]) -> None:
        self.attempt = Attempt(job.setting, job.seed, self._keep_going)
        self._job = job
        self._each_epoch = each_epoch
        self._started = time.monotonic()
        self._curve: list[float] = []
        self._state: Literal["complete", "pruned", "failed", "late"] = "complete"

    def outcome(self, score: float) -> TrainingOutcome | None:
        """None if time ran out: such a training depends on the clock, so nothing of it is kept."""
        seconds = time.monotonic() - self._started
        if self._state == "late":
            return None
        if self._state == "failed" or not math.isfinite(score):
            return TrainingOutcome("failed", None, tuple(self._curve), seconds)
        return TrainingOutcome(self._state, float(score), tuple(self._curve), seconds)

    def _keep_going(self, _epoch: int, score: float) -> bool:
        """Epochs are counted here, so it does not matter whether the objective's start at 0 or at 1."""
        self._each_epoch()
        if not math.isfinite(score):
            self._state = "failed"
        if self._state != "complete":
            return False
        best = min([float(score), *self._curve[-1:]])
        self._curve.append(best)
        if best > self._job.limits.get(len(self._curve), math.inf):
            self._state = "pruned"
        elif time.monotonic() - self._started > self._job.seconds_left:
            self._state = "late"
        return self._state == "complete"


def train(
    objective: Objective, job: Job, each_epoch: Callable[[], object] = lambda: None
) -> TrainingOutcome | None:
    """Train one candidate, as a worker does."""
    watch = Watch(job, each_epoch)
    return watch.outcome(objective(*watch.attempt))


def pruning_limits(earlier: Iterable[TrainingOutcome]) -> dict[int, float]:
    """For epochs 2, 4, 8 and so on, the worst best-so-far score with which a candidate may go on.

    That is the median of the candidates that got so far, or their best quarter from epoch 16, when the order
    has mostly settled. It is relaxed to let the three best finishers through, so where winners start
    slowly, slow starters are kept.
    """
    usable = [outcome for outcome in earlier if outcome.score is not None and outcome.curve]
    finishers = [outcome for outcome in usable if outcome.state == "complete"]
    leaders = sorted(finishers, key=lambda outcome: outcome.score or 0.0)[:LEADERS]
    longest = max((len(outcome.curve) for outcome in finishers), default=0)
    limits = {}
    rung = FIRST_RUNG
    while rung < longest:
        so_far = [outcome for outcome in usable if outcome.state == "complete" or len(outcome.curve) >= rung]
        scores = [_best_after(outcome, rung) for outcome in so_far]
        if len(scores) >= FEWEST_CURVES:
            usual = float(np.quantile(scores, 0.5 if rung < LATE_RUNG else 0.25))
            limits[rung] = max(usual, *(_best_after(leader, rung) for leader in leaders))
        rung *= 2
    return limits


def _best_after(outcome: TrainingOutcome, epochs: int) -> float:
    """A training that stopped of its own accord keeps its last score."""
    return outcome.curve[:epochs][-1]
