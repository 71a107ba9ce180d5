"""What a test showed about a sensor, as data. A sensor is saved with it, and every page shows the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Grade = Literal["skill", "not proven", "no skill"]


@dataclass(frozen=True)
class Improvement:
    """The share by which one RMSE is below another, with its 95% interval."""

    point: float
    """1 - RMSE / the other RMSE. It is negative where the first is the worse."""
    low: float
    high: float


@dataclass(frozen=True)
class PeriodScore:
    """The errors in one of the successive periods that a verdict counts."""

    first: int
    last: int
    """The times of its first and last result."""
    count: int
    rmse: Mapping[str, float]
    """By estimator: the sensor with and without lab results, and each rival."""


@dataclass(frozen=True)
class Verdict:
    """Whether a sensor beats the best simple rival, with the figures that show it.

    All the figures are on the same results. A sensor saved in format 1 or 2 has only the grade and the text.
    """

    grade: Grade
    text: str
    """The grade and the figures below, in sentences."""
    next_step: str = ""
    """What the user should do next."""
    with_lab: bool = False
    """Whether it is about the estimate with lab correction, or that from the tags alone."""
    count: int = 0
    """How many results it counts."""
    first: int | None = None
    last: int | None = None
    """The times of the first and the last result."""
    rmse: float | None = None
    unit: str = ""
    rival: str | None = None
    """The simple estimate with the least error: `mean`, `last_lab` or `filtered_lab`."""
    rival_rmse: float | None = None
    over_rival: Improvement | None = None
    """The sensor's lead over that rival. None where the results are too few."""
    suspected: int = 0
    """How many of the results look like gross errors. They count in every figure but the next."""
    rmse_without_suspected: float | None = None
    periods: tuple[PeriodScore, ...] = ()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class TagGain:
    """How far the settled estimate moves for each unit of a plant tag, with the other tags held."""

    tag: str
    gain: float
    step: float
    """The size of the step in the tag that the gain was measured with."""
    margin: float | None = None
    """How far from `gain` the results allow it to be, at 95%. None where they are too few to say."""
    dead_time: int | None = None
    """That of the first-order lag which matches the step response. None where the gain's sign is unsure."""
    follows_target: bool = False
    """The tag answers the target, as a controller's output does. Its gain then says nothing of the plant."""

    @property
    def sign_is_sure(self) -> bool:
        """Whether zero lies outside the gain's margin."""
        return self.margin is not None and abs(self.gain) > self.margin


def verdict_of_old_text(text: str) -> dict[str, str]:
    """A verdict's fields, from the text that formats 1 and 2 kept. It began with any grade but skill."""
    grades = (grade for grade in ("no skill", "not proven") if text.lower().startswith(grade))
    return {"grade": next(grades, "skill"), "text": text}
