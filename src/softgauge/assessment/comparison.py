"""Recipes and baselines side by side: each run's estimates, scored on the results that all estimated."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from softgauge.assessment import baselines
from softgauge.assessment.contest import Difference, compare_errors
from softgauge.assessment.scores import MEAN, Scoreboard, Scores, beside_rivals
from softgauge.assessment.tested_fit import Fit
from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults
from softgauge.core.storage import write_atomically
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.data.survey import survey_tags
from softgauge.fitting.methods.baselines import fit_baseline
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.settings import Settings
from softgauge.parallel import one_thread
from softgauge.search.runner import SearchResult
from softgauge.sensor.origin import learn_profile

_WITH_LAB = ", with lab"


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
    with_lab: list[float] | None = None
    """As `estimates`, for a recipe's sensor if it will have lab results."""
    suspected: tuple[int, ...] = ()
    """The times of the results that look like slips."""
    verdict: Verdict | None = None

    @property
    def label(self) -> str:
        return self.name if self.seed is None else f"{self.name}, seed {self.seed}"


def run_of(name: str, seed: int, fit: Fit, dataset: Dataset) -> Run:
    tested, results, learned = fit.assessment, dataset.tested(), fit.learned
    plain, corrected = (
        results.means_of(rows.times, rows.estimate).tolist() for rows in (tested.estimates, tested.corrected)
    )
    return Run(
        name=name,
        seed=seed,
        estimates=plain,
        learning_s=fit.learning_s,
        chosen={member: dict(setting) for member, setting in learned.chosen.items()},
        search=learned.search,
        dropout_sweep=dict(learned.dropout_sweep),
        warnings=tested.warnings,
        with_lab=corrected if tested.with_lab else None,
        suspected=tuple(tested.test.measured.sampled[tested.test.suspected].tolist()),
        verdict=tested.verdict,
    )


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

    @property
    def rmse(self) -> float:
        return float(self.values("rmse").mean())

    @property
    def median_run(self) -> Run:
        """So that no recipe is shown at its luckiest."""
        return self.runs[np.argsort(self.values("rmse"))[len(self.runs) // 2]]

    def improvement(self, measure: str, reference: "Standing") -> float:
        """The share by which the mean over seeds is below the reference's."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(1 - self.values(measure).mean() / reference.values(measure).mean())


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    results: LabResults
    """Of the whole test period, as each run's estimates are."""
    test: tuple[Standing, ...]
    """The recipes in the order given, then the baselines."""
    running: tuple[Standing, ...] | None
    """Where the target has an off state, the same on the results above it."""
    with_lab: tuple[Standing, ...] | None
    """The recipes on the judged results, if they will have lab results. They are then ranked by these."""
    best: Standing
    differences: tuple[Difference, ...]
    """Of the best recipe from each other one, the nearest first."""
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


def rank(dataset: Dataset, groups: Sequence[Sequence[Run]]) -> Comparison:
    results, runs = dataset.tested(), [run for group in groups for run in group]
    recipes = [group for group in groups if group[0].seed is not None]
    with_lab = all(run.with_lab for group in recipes for run in group)
    columns = {run.label: np.array(run.estimates) for run in runs}
    columns |= {run.label + _WITH_LAB: np.array(run.with_lab) for run in runs if run.with_lab}
    suspected = np.isin(results.sampled, [time for run in runs for time in run.suspected])
    profile = learn_profile(Stage(dataset, dataset.test_from).results().values)
    board = beside_rivals(Scoreboard(results, columns, suspected, profile))

    def standings(board: Scoreboard, groups: Sequence[Sequence[Run]], way: str = "") -> tuple[Standing, ...]:
        return tuple(
            Standing(group[0].name, tuple(group), tuple(board[run.label + way] for run in group))
            for group in groups
        )

    def errors(*pair: Standing) -> dict[str, Floats]:
        return {
            one.name: np.array([board.judged.errors(run.label + way) for run in one.runs]) for one in pair
        }

    every, way = [*groups, [Run(MEAN, None, [], 0.0)]], _WITH_LAB if with_lab else ""
    ranked = standings(board.judged, recipes, way)
    best, *others = sorted(ranked, key=lambda standing: standing.rmse)
    return Comparison(
        dataset=dataset,
        results=results,
        test=standings(board, every),
        running=standings(board.running, every) if board.running else None,
        with_lab=ranked if with_lab else None,
        best=best,
        differences=tuple(compare_errors(errors(best, other), board.judged.suspected) for other in others),
        warnings=_warnings([group[0] for group in recipes]),
        notes=(*dataset.notes, *_notes(runs, len(results) - len(board.measured))),
    )


def _warnings(runs: Sequence[Run]) -> tuple[str, ...]:
    """Each once, with the runs that have it, unless all do."""
    found = []
    for text in dict.fromkeys(text for run in runs for text in run.warnings):
        labels = [run.label for run in runs if text in run.warnings]
        found.append(text if len(labels) == len(runs) else f"{'; '.join(labels)}: {text}")
    return tuple(found)


def _notes(runs: Sequence[Run], left_out: int) -> list[str]:
    unscored = f"{left_out:,} test results lack an estimate, and are scored for none."
    notes = [unscored] if left_out else []
    for run in runs:
        if run.search and run.search.resumed:
            notes.append(f"{run.label}, was resumed: its time covers only the last start.")
        if run.search and run.search.timed_out:
            notes.append(f"The time limit ended the search of {run.label}.")
    return notes
