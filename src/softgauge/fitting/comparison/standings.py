"""Scores every run on the test results that all of them estimated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.errors import UserError
from softgauge.fitting.comparison.runs import Run, held_back
from softgauge.fitting.dataset import Dataset
from softgauge.fitting.scores import Scores, score
from softgauge.fitting.survey import Stage
from softgauge.sensor.habits import learn_habits
from softgauge.signals import Floats, Ints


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
class Comparison:
    dataset: Dataset
    times: Ints
    measured: Floats
    """Of the whole test period, as each run's estimates are."""
    test: tuple[Standing, ...]
    """The recipes in the order given, then the baselines."""
    running: tuple[Standing, ...] | None
    """Where the target has an off state, the same on the results above it."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def rank(dataset: Dataset, groups: Sequence[Sequence[Run]]) -> Comparison:
    results, habits = held_back(dataset), learn_habits(Stage(dataset, dataset.test_from).measured()[1])
    runs = [run for group in groups for run in group]
    common = np.isfinite([run.estimates for run in runs]).all(axis=0)
    if not common.any():
        raise UserError("No test result has an estimate from every recipe. Exclude the tags that drop out.")

    def standings(rows: np.ndarray, mean: float) -> tuple[Standing, ...]:
        def scores(run: Run) -> Scores:
            return score(results.values[rows], np.array(run.estimates)[rows], habits, None)

        guess = [Run("mean", None, [mean] * len(rows), 0.0)]
        return tuple(Standing(g[0].name, tuple(g), tuple(map(scores, g))) for g in (*groups, guess))

    on = common & ~habits.near_zero(results.values)
    running = standings(on, habits.running_mean) if habits.has_off_state and on.any() else None
    warnings = _warnings([run for run in runs if run.seed is not None])
    notes = (*dataset.notes, *_notes(runs, int((~common).sum())))
    test = standings(np.asarray(common), habits.mean)
    return Comparison(dataset, results.sampled, results.values, test, running, warnings, notes)


def _warnings(runs: Sequence[Run]) -> tuple[str, ...]:
    """Those that differ only in their figures are given once, for the first run that has one."""
    kinds: dict[str, str] = {}
    for run in runs:
        for text in run.warnings:
            shared = all(text in other.warnings for other in runs)
            kind = re.sub(r"(?<= )[-\d.]+", "", text)
            kinds.setdefault(kind, text if shared else f"{run.name}, seed {run.seed}: {text}")
    return tuple(kinds.values())


def _notes(runs: Sequence[Run], left_out: int) -> list[str]:
    notes = [f"{left_out:,} test results lack an estimate from some run, and are scored for none."] * bool(
        left_out
    )
    for run in runs:
        if run.search and run.search.resumed:
            notes.append(f"{run.name}, seed {run.seed}, was resumed: its time covers only the last start.")
        if run.search and run.search.timed_out:
            notes.append(f"The time limit ended the search of {run.name}, seed {run.seed}.")
    return notes
