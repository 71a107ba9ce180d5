"""A whole fit: survey the tags, learn without the test period, test, and refit where the method does."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from softgauge.clean.cleaner import Cleaner
from softgauge.fitting import baselines
from softgauge.fitting.assembly import assemble
from softgauge.fitting.assessment import Assessment, Terms, assess
from softgauge.fitting.dataset import Dataset, Sources, make_dataset
from softgauge.fitting.doubts import doubts, qualified
from softgauge.fitting.method import Bench, Learned, Method, Progress, silent
from softgauge.fitting.problem import Problem
from softgauge.fitting.recipes import Recipe, recipe_for
from softgauge.fitting.settings import Settings
from softgauge.fitting.survey import Stage, Survey, survey_tags
from softgauge.models.blend import Model
from softgauge.models.windows import padded
from softgauge.search.calls import one_thread
from softgauge.search.workers import open_workers
from softgauge.sensor.results import NEVER
from softgauge.sensor.sensor import Sensor
from softgauge.signals import Floats, Ints, parse_duration


@dataclass(frozen=True)
class Fit:
    sensor: Sensor
    """The one to save: `tested`, or the same settings refitted with the test period included."""
    tested: Sensor
    assessment: Assessment
    learned: Learned
    """Of the tested sensor."""
    survey: Survey
    settings: Settings
    valid_from: int | None
    """The time at which the validation block starts, or None where every block took its turn."""
    test_from: int
    warnings: tuple[str, ...]
    """Reasons to doubt the verdict, to be shown right under it."""
    notes: tuple[str, ...]
    learning_s: float
    """Seconds that the method took for the tested sensor."""


def fit_sensor(
    sources: Sources,
    settings: Settings,
    journal: Path | None = None,
    progress: Progress = silent,
    recipe: Recipe | None = None,
) -> Fit:
    recipe = recipe or recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    return fit_dataset(sources, dataset, settings, recipe, journal, progress)


def fit_dataset(
    sources: Sources,
    dataset: Dataset,
    settings: Settings,
    recipe: Recipe,
    journal: Path | None,
    progress: Progress,
) -> Fit:
    with one_thread(), open_workers(settings.workers, settings.scheduler) as workers:
        bench = Bench(settings, workers, journal, progress)
        training = Stage(dataset, dataset.test_from)
        progress("Looking at the tags", 0, 1)
        survey = survey_tags(training, recipe.cleaning, recipe.selects_tags, settings)
        progress("Looking at the tags", 1, 1)
        cleaner, problem = _prepare(training, survey, recipe, recipe.method)
        started = time.monotonic()
        learned = recipe.method.learn(problem, bench)
        learning_s = time.monotonic() - started
        tested = assemble(sources, dataset, settings, cleaner, problem, learned)
        assessment = qualified(_test(tested, dataset, problem, bench), survey)
        sensor = tested = replace(tested, verdict=assessment.verdict.text)
        valid_from = int(problem.times[learned.held_out[0]]) if learned.held_out[0] else None
        if learned.refit is not None:
            del problem
            cleaner, problem = _prepare(Stage(dataset, NEVER), survey, recipe, learned.refit)
            sensor = assemble(
                sources, dataset, settings, cleaner, problem, learned.refit.learn(problem, bench)
            )
            sensor = replace(sensor, verdict=tested.verdict)
    warnings = doubts(tested, assessment, survey, settings)
    notes = (*dataset.notes, *assessment.notes)
    splits = valid_from, dataset.test_from
    return Fit(sensor, tested, assessment, learned, survey, settings, *splits, warnings, notes, learning_s)


def _prepare(stage: Stage, survey: Survey, recipe: Recipe, method: Method) -> tuple[Cleaner, Problem]:
    cleaner, rows = stage.clean(survey.wiring, recipe.cleaning)
    return cleaner, stage.problem(rows, recipe.cleaning, recipe.split.valid_share, method.window)


def _test(sensor: Sensor, dataset: Dataset, problem: Problem, bench: Bench) -> Assessment:
    settings = bench.settings
    fitted = bench.map("Fitting the baselines", baselines.fit_baseline, problem, list(baselines.NAMES))
    others = partial(_baseline_estimates, dict(zip(baselines.NAMES, fitted, strict=True)), sensor, dataset)
    terms = Terms(dataset.test_from, sensor.lab_delay, parse_duration(settings.lab_every), settings.tolerance)
    return assess(sensor, dataset.samples, dataset.measured, terms, others, bench.progress)


def _baseline_estimates(
    models: Mapping[str, Model], sensor: Sensor, dataset: Dataset, times: Ints
) -> dict[str, Floats]:
    """On the same cleaned rows as the sensor."""
    rows = sensor.cleaner.run(dataset.samples.select(sensor.tags))
    history, ends = padded(rows.inputs, rows.first, max(model.window for model in models.values()))
    ends = ends[rows.times.searchsorted(times)]
    return {
        name: sensor.correction.scale.invert(model.estimate(history, ends)) for name, model in models.items()
    }
