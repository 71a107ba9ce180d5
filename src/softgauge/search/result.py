"""What a search found."""

from dataclasses import dataclass, field
from typing import Literal

from softgauge.search.training import Setting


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
