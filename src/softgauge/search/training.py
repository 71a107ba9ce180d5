"""One candidate's training, as a worker runs it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Setting = dict[str, Any]
KeepGoing = Callable[[int, float], bool]


class Objective(Protocol):
    """What a search minimises. It is pickled and sent to each worker once."""

    def canonical(self, params: dict[str, Any], /) -> Setting:
        """The parameters as a JSON-able setting without inactive genes. Equal settings are trained once."""

    def __call__(self, setting: Setting, seed: int, keep_going: KeepGoing, /) -> float:
        """Train, calling `keep_going(epoch, score)` after each epoch. On False, return the best so far."""


@dataclass(frozen=True)
class Job:
    setting: Setting
    seed: int
    limits: dict[int, float]  # By number of epochs run, the worst best-so-far score that may go on.
    seconds_left: float


@dataclass(frozen=True)
class Outcome:
    state: Literal["complete", "pruned", "failed"]
    score: float | None
    curve: tuple[float, ...]  # The best score so far after each epoch.
    seconds: float = field(compare=False)


def train(objective: Objective, job: Job) -> Outcome | None:
    """None if time ran out: such a training depends on the clock, so nothing of it is kept."""
    watch = _Watch(job)
    score = float(objective(job.setting, job.seed, watch.keep_going))
    if watch.verdict == "late":
        return None
    if watch.verdict == "failed" or not math.isfinite(score):
        return Outcome("failed", None, tuple(watch.curve), watch.seconds())
    return Outcome(watch.verdict, score, tuple(watch.curve), watch.seconds())


class _Watch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._started = time.monotonic()
        self.curve: list[float] = []
        self.verdict: Literal["complete", "pruned", "failed", "late"] = "complete"

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def keep_going(self, step: int, score: float) -> bool:
        """Epochs are counted here, so it does not matter whether `step` starts at 0 or at 1."""
        if not math.isfinite(score):
            self.verdict = "failed"
        if self.verdict != "complete":
            return False
        self.curve.append(min([float(score), *self.curve[-1:]]))
        if self.curve[-1] > self._job.limits.get(len(self.curve), math.inf):
            self.verdict = "pruned"
        elif self.seconds() > self._job.seconds_left:
            self.verdict = "late"
        return self.verdict == "complete"
