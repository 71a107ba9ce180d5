"""Recipes and baselines side by side: what is compared, each run's estimates, and their ranking."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from softgauge.assessment.scores import MEAN, Scoreboard, Scores, beside_rivals
from softgauge.assessment.tested_fit import Fit, run_baselines
from softgauge.assessment.verdict import Difference, compare_errors
from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults
from softgauge.core.settings import read_toml, validated
from softgauge.core.storage import write_atomically
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.survey import survey_tags
from softgauge.fitting.learning import Past
from softgauge.fitting.recipes import Recipe, Split, named_recipe, recipe_for
from softgauge.fitting.settings import Settings
from softgauge.parallel import one_thread
from softgauge.search.runner import SearchResult
from softgauge.sensor.origin import learn_profile

_VARIANT_KEYS = ("recipe", "budget", "cleaning", "network", "search")
"""What a compared file may set. Any other setting would change the results that are scored."""
_WITH_LAB = ", with lab"


@dataclass(frozen=True)
class ComparedRecipe:
    """One of the things compared: a recipe by name, or a TOML file that varies one."""

    name: str
    settings: Settings
    """Its own, over those that all share."""
    split: Split
    """That of the first recipe, so that all are tested on the same results."""

    def seeded(self, seed: int) -> tuple[Settings, Recipe]:
        """The settings and the recipe of its run with that seed."""
        settings = self.settings.model_copy(update={"seed": seed})
        return settings, replace(recipe_for(settings), split=self.split)


def compared_recipes(names: Sequence[str], shared: Settings) -> list[ComparedRecipe]:
    """The recipes of these names or TOML files. All are checked here, before the first is trained."""
    if not names:
        raise UserError("Name what to compare, for example: `recipes=lstm` and `recipes=hga-lstm`.")
    if "recipe" in shared.model_fields_set or (shared.search and shared.search.method):
        raise UserError(
            "The settings that all recipes share name a recipe or a search method, which would make them "
            "alike.",
            "Move that key to a file of its own, and compare it with `recipes=FILE.toml`.",
        )
    every_settings = [_settings_of(name, shared) for name in names]
    labels = [Path(name).stem for name in names]
    for index, label in enumerate(labels):
        if label.casefold() in map(str.casefold, labels[:index]):
            raise UserError(f"`recipes=` names {label!r} twice.", "Leave one out, or rename its file.")
    for table in "network", "search":
        if getattr(shared, table) and not any(getattr(settings, table) for settings in every_settings):
            raise UserError(
                f"`{table}=` bears on none of {', '.join(labels)}.", "Remove it.", place="Settings"
            )
    first, *_ = map(recipe_for, every_settings)
    return [ComparedRecipe(*named, first.split) for named in zip(labels, every_settings, strict=True)]


def _settings_of(name: str, shared: Settings) -> Settings:
    """A recipe's settings. It gets only those shared tables that bear on it."""
    variant = read_toml(Path(name)) if name.lower().endswith(".toml") else {"recipe": name}
    for key in variant:
        if key not in _VARIANT_KEYS:
            raise UserError(
                f"{name} sets {key!r}, but a compared file may set only {', '.join(_VARIANT_KEYS)}.",
                "Give what all recipes share with `config=`.",
            )
    alone = validated(Settings, variant | {"target": shared.target}, name)
    tables = set(named_recipe(alone.recipe).sections)
    if alone.search and alone.search.method:
        tables = {"network"} if alone.search.method == "none" else {"network", "search"}
    inherited = shared.model_dump(exclude_none=True, exclude={"network", "search"} - tables)
    return validated(Settings, _merged(inherited, variant), name)


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return under | {
        key: _merged(under.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }


@dataclass(frozen=True)
class RecipeRun:
    """What a comparison keeps of one fit. It is stored as JSON, under these fields' names."""

    name: str
    seed: int | None
    """None for a baseline."""
    estimates: list[float]
    """From the tags alone, for each result of `Dataset.tested`. NaN where there is none."""
    learning_s: float
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each member's hyperparameters."""
    search: SearchResult | None = None
    dropout_sweep: dict[float, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    with_lab: list[float] | None = None
    """The estimates with lab correction, if the sensor will have lab results."""
    suspected: tuple[int, ...] = ()
    """The times of the suspected slips."""
    verdict: Verdict | None = None

    @property
    def label(self) -> str:
        """A name that no other run has."""
        return self.name if self.seed is None else f"{self.name}, seed {self.seed}"


def run_of(name: str, seed: int, fit: Fit, dataset: Dataset) -> RecipeRun:
    """The part of a fit that a comparison keeps."""
    tested = fit.assessment
    alone, corrected = (
        dataset.tested().means_of(rows.times, rows.estimate).tolist()
        for rows in (tested.estimates, tested.corrected)
    )
    return RecipeRun(
        name,
        seed,
        alone,
        fit.learning_s,
        chosen={member: dict(setting) for member, setting in fit.learned.chosen.items()},
        search=fit.learned.search,
        dropout_sweep=dict(fit.learned.dropout_sweep),
        warnings=tested.warnings,
        with_lab=corrected if tested.with_lab else None,
        suspected=tuple(tested.test.measured.sampled[tested.test.suspected].tolist()),
        verdict=tested.verdict,
    )


def baseline_runs(dataset: Dataset, recipe: Recipe, settings: Settings) -> list[RecipeRun]:
    """The baselines' runs, with the recipe's cleaning and split, on every tag that moves."""
    past = Past(dataset, dataset.test_from)
    with one_thread():
        wiring = survey_tags(past, recipe.cleaning, False, settings).wiring
        cleaner, training = past.training_set(wiring, recipe.cleaning, recipe.split.valid_share)
        estimates, seconds = run_baselines(dataset, cleaner, training)
    return [RecipeRun(name, None, estimates[name].tolist(), seconds[name]) for name in estimates]


def cached_runs(path: Path, make_runs: Callable[[], list[RecipeRun]]) -> list[RecipeRun]:
    """The runs that an earlier start left in the file, or else new ones, which are left there."""
    if not path.exists():
        write_atomically(path, json.dumps(make_runs(), default=asdict).encode())
    try:
        return TypeAdapter(list[RecipeRun]).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"{path} is damaged.", "Delete it, and that part will be done again.") from None


@dataclass(frozen=True)
class Standing:
    """A recipe's runs, one for each seed, or a baseline's one run, with the scores of each."""

    runs: Sequence[RecipeRun]
    scores: Sequence[Scores]

    @property
    def name(self) -> str:
        """The recipe's or the baseline's."""
        return self.runs[0].name

    @property
    def is_baseline(self) -> bool:
        """Whether it is a baseline, and not one of the recipes that were asked for."""
        return self.runs[0].seed is None

    def values(self, measure: str) -> Floats:
        """A field of `Scores` [runs], with NaN where it could not be computed."""
        return np.array([getattr(scores, measure) for scores in self.scores], dtype=float)

    @property
    def rmse(self) -> float:
        """The mean over its runs."""
        return float(self.values("rmse").mean())

    @property
    def median_run(self) -> RecipeRun:
        """The run to show, so that no recipe is seen at its luckiest."""
        return self.runs[np.argsort(self.values("rmse"))[len(self.runs) // 2]]

    def improvement(self, measure: str, reference: "Standing") -> float:
        """The share by which the measure's mean over the runs is below the reference's."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(1 - self.values(measure).mean() / reference.values(measure).mean())


@dataclass(frozen=True)
class Comparison:
    """Recipes and baselines, scored on the test results that all of them estimated."""

    dataset: Dataset
    results: LabResults
    """All those of the test period, which each run's estimates are of."""
    test: Sequence[Standing]
    """From the tags alone: the recipes in the order given, and then the baselines."""
    running: Sequence[Standing] | None
    """Where the target has an off state, the same on the results above it."""
    with_lab: Sequence[Standing] | None
    """The recipes with lab correction, if they will have lab results. They are then ranked by these."""
    best: Standing
    differences: Sequence[Difference]
    """Between the best recipe and each other one, the nearest first."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def clock(self) -> Clock:
        """How the data's times are written."""
        return Clock.of(self.dataset.samples, self.dataset.grid.period)

    @property
    def span(self) -> str:
        """The test period, in words."""
        return self.clock.span(*self.results.sampled[[0, -1]].tolist())


def rank(dataset: Dataset, groups: Sequence[Sequence[RecipeRun]]) -> Comparison:
    """Scores and ranks the runs. Each group is one recipe's, or one baseline's."""
    results = dataset.tested()
    runs = [run for group in groups for run in group]
    estimates = {run.label: np.array(run.estimates) for run in runs}
    estimates |= {run.label + _WITH_LAB: np.array(run.with_lab) for run in runs if run.with_lab}
    suspected = np.isin(results.sampled, [time for run in runs for time in run.suspected])
    profile = learn_profile(Past(dataset, dataset.test_from).results().values)
    board = beside_rivals(Scoreboard(results, estimates, suspected, profile))

    recipes = [group for group in groups if group[0].seed is not None]
    with_lab = all(run.with_lab for group in recipes for run in group)
    suffix = _WITH_LAB if with_lab else ""
    ranked = _standings(board.judged, recipes, suffix)
    best, *others = sorted(ranked, key=lambda standing: standing.rmse)
    differences = []
    for other in others:
        errors = {
            standing.name: np.array([board.judged.errors(run.label + suffix) for run in standing.runs])
            for standing in (best, other)
        }
        differences.append(compare_errors(errors, board.judged.suspected))

    groups = [*groups, [RecipeRun(MEAN, None, [], 0.0)]]
    return Comparison(
        dataset,
        results,
        test=_standings(board, groups),
        running=_standings(board.running, groups) if board.running else None,
        with_lab=ranked if with_lab else None,
        best=best,
        differences=differences,
        warnings=tuple(_warnings([group[0] for group in recipes])),
        notes=(*dataset.notes, *_notes(runs, len(results) - len(board.measured))),
    )


def _standings(board: Scoreboard, groups: Sequence[Sequence[RecipeRun]], suffix: str = "") -> list[Standing]:
    return [Standing(group, [board[run.label + suffix] for run in group]) for group in groups]


def _warnings(runs: Sequence[RecipeRun]) -> Iterator[str]:
    """Each warning once. It names the runs that have it, unless all do."""
    for text in dict.fromkeys(text for run in runs for text in run.warnings):
        labels = [run.label for run in runs if text in run.warnings]
        yield text if len(labels) == len(runs) else f"{'; '.join(labels)}: {text}"


def _notes(runs: Sequence[RecipeRun], unscored: int) -> Iterator[str]:
    if unscored:
        yield f"{unscored:,} test results lack an estimate, and are scored for none."
    for run in runs:
        if run.search and run.search.resumed:
            yield f"{run.label}, was resumed: its time covers only the last start."
        if run.search and run.search.timed_out:
            yield f"The time limit ended the search of {run.label}."
