"""Recipes and baselines side by side: each run's estimates, scored on the results that all estimated."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import stdtrit

from softgauge.assessment import baselines
from softgauge.assessment.scores import MEAN, Gain, Scoreboard, Scores, gain, scoreboard
from softgauge.assessment.tested_fit import Fit
from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.core.signals import Floats, Ints
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.data.survey import survey_tags
from softgauge.fitting.methods.baselines import fit_baseline
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.settings import Settings
from softgauge.parallel import one_thread
from softgauge.search.runner import SearchResult
from softgauge.sensor.profile import learn_profile


@dataclass(frozen=True)
class Run:
    name: str
    seed: int | None
    """None for a baseline."""
    estimates: list[float]
    """From the inputs alone, for each of `Dataset.tested`. NaN where there is none."""
    learning_s: float
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)
    search: SearchResult | None = None
    dropout_sweep: dict[float, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.name if self.seed is None else f"{self.name}, seed {self.seed}"


def run_of(name: str, seed: int, fit: Fit, dataset: Dataset) -> Run:
    rows, learned = fit.assessment.estimates, fit.learned
    tested = dataset.tested()
    mistyped = np.isin(tested.sampled, fit.assessment.mistyped.sampled)
    estimates = np.where(mistyped, np.nan, tested.means_of(rows.times, rows.estimate)).tolist()
    chosen = {member: dict(setting) for member, setting in learned.chosen.items()}
    found = chosen, learned.search, dict(learned.dropout_sweep)
    doubts = [fit.survey.clock_doubt] if fit.survey.clock_doubt else []
    return Run(name, seed, estimates, fit.learning_s, *found, (*doubts, *fit.assessment.warnings))


def baseline_runs(dataset: Dataset, recipe: Recipe, settings: Settings) -> list[Run]:
    """With the recipe's cleaning and split, on every tag that moves."""
    stage, runs = Stage(dataset, dataset.test_from), []
    with one_thread():
        wiring = survey_tags(stage, recipe.cleaning, False, settings).wiring
        cleaner, problem = stage.problem(wiring, recipe.cleaning, recipe.split.valid_share)
        rows = baselines.rows_for_test(dataset, cleaner)
        for name in baselines.NAMES:
            started = time.monotonic()
            model = fit_baseline(problem, name)
            learning_s = time.monotonic() - started
            estimates = baselines.estimate_test(model, rows, problem, dataset.tested())
            runs.append(Run(name, None, estimates.tolist(), learning_s))
    return runs


def remembered(path: Path, work: Callable[[], list[Run]]) -> list[Run]:
    """The runs that an earlier start left in the file, or else new ones, which are left there."""
    if not path.exists():
        write_atomically(path, json.dumps([asdict(run) for run in work()]).encode())
    try:
        return TypeAdapter(list[Run]).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"{path} is damaged. Delete it, and that part will be done again.") from None


@dataclass(frozen=True)
class Standing:
    """A recipe's runs, one for each seed, or a baseline's one."""

    name: str
    runs: tuple[Run, ...]
    scores: tuple[Scores, ...]

    @property
    def is_baseline(self) -> bool:
        return self.runs[0].seed is None

    def values(self, measure: str) -> Floats:
        """A field of `Scores` [runs], with NaN where it could not be computed."""
        return np.array([getattr(each, measure) for each in self.scores], dtype=float)

    def improvement(self, measure: str, reference: "Standing") -> float:
        """The share by which the mean over seeds is below the reference's."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(1 - self.values(measure).mean() / reference.values(measure).mean())


@dataclass(frozen=True)
class Difference:
    """The best recipe's gain over another, allowing for luck in the test's results and in the seeds."""

    best: str
    other: str
    gain: Gain


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    times: Ints
    measured: Floats
    """Of the whole test period, as each run's estimates are."""
    test: tuple[Standing, ...]
    """The recipes in the order given, then the baselines."""
    running: tuple[Standing, ...] | None
    """Where the target has an off state, the same on the results above it."""
    differences: tuple[Difference, ...]
    """From each other recipe, the nearest first."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def rank(dataset: Dataset, groups: Sequence[Sequence[Run]]) -> Comparison:
    results, runs = dataset.tested(), [run for group in groups for run in group]
    profile = learn_profile(Stage(dataset, dataset.test_from).results().values)
    board = scoreboard(results, {run.label: np.array(run.estimates) for run in runs}, profile)

    def standings(board: Scoreboard) -> tuple[Standing, ...]:
        every = (*groups, [Run(MEAN, None, [], 0.0)])
        return tuple(Standing(g[0].name, tuple(g), tuple(board[run.label] for run in g)) for g in every)

    running = standings(board.running) if board.running else None
    warnings = _warnings([run for run in runs if run.seed is not None])
    notes = (*dataset.notes, *_notes(runs, len(results) - len(board.measured)))
    differences = _differences([group for group in groups if group[0].seed is not None], board.judged)
    return Comparison(
        dataset, results.sampled, results.values, standings(board), running, differences, warnings, notes
    )


def _differences(recipes: Sequence[Sequence[Run]], board: Scoreboard) -> tuple[Difference, ...]:
    def errors(runs: Sequence[Run]) -> Floats:
        """[seeds, results]."""
        return np.array([board.estimates[run.label] - board.measured.values for run in runs])

    best, *others = sorted(recipes, key=lambda runs: np.mean([board[run.label].rmse for run in runs]))
    return tuple(
        Difference(best[0].name, each[0].name, _gain_over_seeds(errors(best), errors(each)))
        for each in others
    )


def _gain_over_seeds(ours: Floats, theirs: Floats) -> Gain:
    """From errors [seeds, results]. The two kinds of luck add as squares, on the log of the RMSEs' ratio."""
    by_time = gain(*(np.sqrt(np.mean(each**2, axis=0)) for each in (ours, theirs)))
    rmse = [np.sqrt(np.mean(each**2, axis=1)) + 1e-300 for each in (ours, theirs)]
    by_seed = 0.0
    if freedom := len(ours) + len(theirs) - 2:
        variance = sum(np.log(each).var() / max(1, len(each) - 1) for each in rmse)
        by_seed = stdtrit(freedom, 0.975) * np.sqrt(variance)
    logs = np.log1p(-np.minimum([by_time.low, by_time.point, by_time.high], 1 - 1e-12))
    (worse, better), ratio = np.hypot(np.diff(logs), by_seed), rmse[0].mean() / rmse[1].mean()
    return Gain(*(float(1 - ratio * np.exp(reach)) for reach in (0, worse, -better)))


def _warnings(runs: Sequence[Run]) -> tuple[str, ...]:
    """Those that differ only in their figures are given once, with every run that has one."""
    kinds: dict[str, dict[str, str]] = {}
    for run in runs:
        for text in run.warnings:
            kinds.setdefault(re.sub(r"(?<= )[-\d.]+", "", text), {})[run.label] = text
    found = []
    for texts in kinds.values():
        (label, text), *rest = texts.items()
        if len(texts) == len(runs):
            who = "All runs"
        else:
            seeds: dict[str, list[str]] = {}
            for run in runs:
                if run.label in texts:
                    seeds.setdefault(run.name, []).append(str(run.seed))
            who = "; ".join(
                f"{name}, seed{'s' * (len(each) > 1)} {', '.join(each)}" for name, each in seeds.items()
            )
        if any(other != text for _, other in rest):
            found.append(f"{who} (figures of {label}): {text}")
        else:
            found.append(text if len(texts) == len(runs) else f"{who}: {text}")
    return tuple(found)


def _notes(runs: Sequence[Run], left_out: int) -> list[str]:
    unscored = f"{left_out:,} test results look mistyped or lack an estimate, and are scored for none."
    notes = [unscored] if left_out else []
    for run in runs:
        if run.search and run.search.resumed:
            notes.append(f"{run.label}, was resumed: its time covers only the last start.")
        if run.search and run.search.timed_out:
            notes.append(f"The time limit ended the search of {run.label}.")
    return notes
