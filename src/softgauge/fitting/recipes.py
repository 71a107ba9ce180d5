"""The named ways to fit. All that differs between two of them is a field of `Recipe`."""

from dataclasses import dataclass, field, replace

from softgauge.clean.cleaner import Cleaning
from softgauge.core.errors import UserError, nearest_names
from softgauge.fitting.method import Method
from softgauge.fitting.methods.auto import Auto
from softgauge.fitting.methods.baselines import Baseline
from softgauge.fitting.methods.equation import EquationMethod, UnderRules
from softgauge.fitting.methods.papers.design import Design
from softgauge.fitting.settings import Ranges, Settings
from softgauge.models.recurrent.network import Architecture


@dataclass(frozen=True)
class Split:
    """The shares of all results that are in the test period, and in the validation block before it."""

    validation: float = 0.15
    test: float = 0.15

    @property
    def valid_share(self) -> float:
        """The validation block's share of the results before the test period."""
        return self.validation / (1 - self.test)


@dataclass(frozen=True)
class Recipe:
    """A cleaning, a split and a method, with what the rest of a fit needs to know of them."""

    cleaning: Cleaning = field(default=Cleaning("learned", "z-score"))
    split: Split = field(default=Split())
    network: Design | None = None
    """A paper's network and search. `recipe_for` makes the method from it and the user's settings."""
    selects_tags: bool = True
    """Whether duplicate and useless tags are dropped. Dead ones always are."""
    method: Method = field(default=Auto())
    compared_with: str | None = None
    """A recipe that is tested beside this one, to show what this one gives up."""
    takes_formula: bool = False
    keeps_rules: bool = False
    """Whether the method itself keeps `gains=` and `dead_times=`. Any other is wrapped in `UnderRules`."""
    needs_results: bool = True
    """False if a formula can start the sensor with too few results for a test period."""
    finds_mode: bool = False
    """Whether a derived tag's choice of duty equipment becomes the operating mode."""
    warps_target: bool = False
    """Whether a skewed target may be modelled on a logarithmic scale."""

    @property
    def sections(self) -> tuple[str, ...]:
        """Which of the tables `network=` and `search=` bear on it."""
        return self.network.sections if self.network else ()


_HGA_PAPER = Cleaning("3-sigma", "min-max"), Split(0.16, 0.2)
_HGA_RANGES = Ranges(
    window=(1, 16),
    layers=(1, 2),
    units=(8, 96),
    dense_layers=(1, 2),
    dense_units=(8, 96),
    learning_rate=(1e-3, 2e-2),
    input_noise=(0.01, 1.0),
    focus=(0.0, 3.0),
)
_LSTM = Architecture("lstm", 10, (90, 60), (80,))

_PSO_PAPER = Cleaning("moving-median", "z-score"), Split()
_PSO_RANGES = _HGA_RANGES.model_copy(update={"window": (4, 24), "units": (8, 64)})
_GRU = Architecture("gru", 20, (64, 64), (32,))

RECIPES = {
    "auto": Recipe(takes_formula=True, needs_results=False, finds_mode=True, warps_target=True),
    # A control system's block has no spike filter, so the equation is fitted and tested without one.
    "equation": Recipe(
        Cleaning("none", "z-score"),
        method=EquationMethod(),
        compared_with="auto",
        takes_formula=True,
        keeps_rules=True,
    ),
    "ridge": Recipe(method=Baseline("ridge")),
    "pls": Recipe(method=Baseline("pls")),
    "lstm": Recipe(*_HGA_PAPER, Design(_LSTM, "none", _HGA_RANGES), selects_tags=False),
    "ga-lstm": Recipe(*_HGA_PAPER, Design(_LSTM, "ga", _HGA_RANGES), selects_tags=False),
    "hga-lstm": Recipe(*_HGA_PAPER, Design(_LSTM, "hga", _HGA_RANGES), selects_tags=False),
    "gru": Recipe(*_PSO_PAPER, Design(_GRU, "none", _PSO_RANGES), selects_tags=False),
    "random-lstm": Recipe(*_PSO_PAPER, Design(_LSTM, "random", _PSO_RANGES)),
    "pso-gru": Recipe(*_PSO_PAPER, Design(_GRU, "pso", _PSO_RANGES)),
}
"""The recipes before any settings are applied. docs/papers.md explains the papers' numbers."""


def named_recipe(name: str) -> Recipe:
    """The entry of `RECIPES` for a name that the user typed."""
    if name not in RECIPES:
        raise UserError(f"There is no recipe {name!r}.", nearest_names(name, RECIPES))
    return RECIPES[name]


def recipe_for(settings: Settings) -> Recipe:
    """The recipe that the settings name, with their cleaning, network, search and rules applied."""
    recipe = named_recipe(settings.recipe)
    if settings.formula and not recipe.takes_formula:
        raise UserError(f"The recipe {settings.recipe} takes no formula.", "Use auto or equation.")
    if (settings.network or settings.search) and not recipe.network:
        table = "network" if settings.network else "search"
        why = "chooses its own networks" if isinstance(recipe.method, Auto) else "has no network"
        raise UserError(
            f"The recipe {settings.recipe} {why}, so `{table}=` would have no effect.",
            'Remove it, or name a recipe to start from, such as `recipe="hga-lstm"`.',
        )
    method = recipe.network.method(settings) if recipe.network else recipe.method
    if settings.has_rules and not recipe.keeps_rules:
        method = UnderRules(method)
    cleaning = settings.cleaning.given() if settings.cleaning else {}
    selects_tags = cleaning.pop("select_tags", recipe.selects_tags)
    return replace(
        recipe, cleaning=replace(recipe.cleaning, **cleaning), method=method, selects_tags=selects_tags
    )
