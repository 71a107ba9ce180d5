"""The baselines that every test is set beside."""

from dataclasses import replace

import numpy as np

from softgauge.clean.cleaner import Cleaner, TrainingRows
from softgauge.core.arrays import Floats
from softgauge.core.samples import LabResults
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.problem import Problem
from softgauge.models.trees import Trees
from softgauge.models.windows import Linear, padded

NAMES = ("ridge", "pls", "lightgbm")
_WARM_UP_ROWS = 20_000


def rows_for_test(dataset: Dataset, cleaner: Cleaner) -> TrainingRows:
    """The test period's, after enough earlier ones to fill any window and to settle the checks."""
    times = dataset.rows.times
    since = times[max(0, int(times.searchsorted(dataset.test_from)) - _WARM_UP_ROWS)]
    filled = Stage(dataset, NEVER).filled(cleaner.wiring, since)
    return cleaner.check_all(replace(filled, first=filled.first | (filled.times == since)))


def estimate_test(model: Linear | Trees, rows: TrainingRows, problem: Problem, results: LabResults) -> Floats:
    """A baseline's estimates of results at row times, in the target's units. NaN where there is no row."""
    history, ends = padded(rows.inputs, rows.first, model.window)
    wanted = np.isin(rows.times, results.sampled)
    if results.spans.any():
        wanted = (rows.times > (results.sampled - results.spans).min() - 1) & (rows.running == 1)
    return results.means_of(rows.times[wanted], problem.scale.invert(model.estimate(history, ends[wanted])))
