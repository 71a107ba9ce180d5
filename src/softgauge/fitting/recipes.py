"""The named ways to fit. Each is a cleaning, a split and a method."""

from dataclasses import dataclass

from softgauge.clean.learning import Cleaning
from softgauge.errors import UserError, nearest_names
from softgauge.fitting.auto.method import Auto
from softgauge.fitting.fixed import FixedNetwork
from softgauge.fitting.method import Method
from softgauge.fitting.settings import Settings
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Schedule


@dataclass(frozen=True)
class Split:
    """Shares of all the target's values, from the end: the test, and the validation before it."""

    validation: float
    test: float


@dataclass(frozen=True)
class Recipe:
    cleaning: Cleaning
    split: Split
    method: Method
    selects_tags: bool = False
    """Drop duplicate and useless tags. Dead ones always go."""


_HGA_PAPER = Cleaning("3-sigma", "min-max"), Split(0.16, 0.2)
_PSO_PAPER = Cleaning("moving-median", "z-score"), Split(0.15, 0.15)
_SCHEDULE = Schedule(epochs=30, dropout=0.2, max_windows=20_000)

RECIPES = {
    "auto": Recipe(Cleaning("learned", "z-score"), Split(0.15, 0.15), Auto(), selects_tags=True),
    "lstm": Recipe(*_HGA_PAPER, FixedNetwork(Architecture("lstm", 10, (90, 60), (80,)), _SCHEDULE)),
    "gru": Recipe(*_PSO_PAPER, FixedNetwork(Architecture("gru", 20, (64, 64), (32,)), _SCHEDULE)),
}


def recipe_for(settings: Settings) -> Recipe:
    if settings.recipe not in RECIPES:
        raise UserError(f"There is no recipe {settings.recipe!r}. {nearest_names(settings.recipe, RECIPES)}")
    return RECIPES[settings.recipe]
