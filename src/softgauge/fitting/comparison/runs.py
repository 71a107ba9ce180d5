"""One recipe under one seed, or one baseline, as its estimates of the test results."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from softgauge.errors import UserError
from softgauge.fitting import baselines
from softgauge.fitting.dataset import Dataset
from softgauge.fitting.fit import Fit
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.settings import Settings
from softgauge.fitting.survey import Stage, survey_tags
from softgauge.historian.lab import LabSheet
from softgauge.models.windows import padded
from softgauge.search.calls import one_thread
from softgauge.search.result import SearchResult
from softgauge.sensor.storage import write_atomically
from softgauge.signals import Floats, Ints


@dataclass(frozen=True)
class Run:
    name: str
    seed: int | None
    """None for a baseline."""
    estimates: list[float]
    """From the inputs alone, for each of `held_back`. NaN where there is none."""
    learning_s: float
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)
    search: SearchResult | None = None
    dropout_sweep: dict[float, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def held_back(dataset: Dataset) -> LabSheet:
    """The test period's results, at the times of their rows."""
    times = dataset.grid.result_time(dataset.measured.sampled)
    later = times >= dataset.test_from
    return LabSheet(times[later], dataset.measured.values[later], unit=dataset.measured.unit)


def run_of(name: str, fit: Fit, dataset: Dataset) -> Run:
    rows, learned = fit.assessment.estimates, fit.learned
    estimates = _at(held_back(dataset).sampled, rows.times, lambda index: rows.estimate[index])
    chosen = {member: dict(setting) for member, setting in learned.chosen.items()}
    found = chosen, learned.search, dict(learned.dropout_sweep)
    return Run(name, fit.settings.seed, estimates, fit.learning_s, *found, fit.warnings)


def baseline_runs(dataset: Dataset, recipe: Recipe) -> list[Run]:
    """With the recipe's cleaning and split, on every tag that moves."""
    stage, times = Stage(dataset, dataset.test_from), held_back(dataset).sampled
    with one_thread():
        wiring = survey_tags(stage, recipe.cleaning, False, Settings(target=dataset.target)).wiring
        cleaner, rows = stage.clean(wiring, recipe.cleaning)
        problem = stage.problem(rows, recipe.cleaning, recipe.split.valid_share)
        rows = cleaner.run(dataset.samples.select(wiring.tags))
        history, ends = padded(rows.inputs, rows.first, problem.reach)

        def run(name: str) -> Run:
            started = time.monotonic()
            model = baselines.fit_baseline(problem, name)
            learning_s = time.monotonic() - started
            estimates = _at(
                times, rows.times, lambda i: problem.scale.invert(model.estimate(history, ends[i]))
            )
            return Run(name, None, estimates, learning_s)

        return [run(name) for name in baselines.NAMES]


def remembered(path: Path, work: Callable[[], list[Run]]) -> list[Run]:
    """The runs that an earlier start left in the file, or else new ones, which are left there."""
    if not path.exists():
        write_atomically(path, json.dumps([asdict(run) for run in work()]).encode())
    try:
        return TypeAdapter(list[Run]).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"{path} is damaged. Delete it, and that part will be done again.") from None


def _at(times: Ints, row_times: Ints, estimate: Callable[[Ints], Floats]) -> list[float]:
    index = np.minimum(row_times.searchsorted(times), len(row_times) - 1)
    return np.where(row_times[index] == times, estimate(index), np.nan).tolist()
