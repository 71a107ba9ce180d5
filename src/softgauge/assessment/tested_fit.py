"""A whole fit: survey the tags, learn without the test period, test, and refit where the method does."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.baselines import NAMES, estimate_test, rows_for_test
from softgauge.assessment.block_test import with_block_test
from softgauge.assessment.contest import Contest
from softgauge.assessment.disagreement import disagreements, idle_rules
from softgauge.assessment.earlier_periods import earlier_periods, with_earlier
from softgauge.assessment.gains import measure_gains, step_response
from softgauge.assessment.rival_recipe import beside_rival
from softgauge.assessment.scores import SENSOR
from softgauge.assessment.verdict import Finding
from softgauge.clean.cleaner import Cleaner
from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import match_tag
from softgauge.core.text import counted
from softgauge.core.times import NEVER
from softgauge.core.words import number
from softgauge.fitting.assembly import assemble
from softgauge.fitting.data.dataset import Dataset, make_dataset
from softgauge.fitting.data.relevance import Relevance
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.data.survey import Survey, survey_tags
from softgauge.fitting.learning import learn, pose
from softgauge.fitting.method import Learned, Resources
from softgauge.fitting.methods.baselines import fit_baseline
from softgauge.fitting.problem import Problem
from softgauge.fitting.recipes import RECIPES, Recipe, recipe_for
from softgauge.fitting.settings import Pump, Settings
from softgauge.historian.read import Sources
from softgauge.parallel import one_thread, open_workers
from softgauge.sensor.sensor import Sensor

_CLEARLY_BETTER = 0.9


@dataclass(frozen=True)
class Fit:
    sensor: Sensor
    """The one to save: the one that was tested, or its settings refitted with the test period included."""
    assessment: Assessment
    learned: Learned
    """Of the tested sensor."""
    survey: Survey
    valid_from: int | None
    """The time at which the validation block starts, or None where every block took its turn."""
    learning_s: float
    """Seconds that the method took for the tested sensor."""
    rival: Contest | None = None
    """The test of the recipe's rival, beside its own."""

    @property
    def dropped(self) -> list[Relevance]:
        return [each for each in self.survey.relevance if each.dropped]


def fit_sensor(
    sources: Sources, settings: Settings, journal: Path | None = None, progress: Progress = silent
) -> Fit:
    recipe = recipe_for(settings)
    return fit_dataset(
        make_dataset(sources, settings, recipe.split.test), settings, recipe, journal, progress
    )


def fit_dataset(
    dataset: Dataset,
    settings: Settings,
    recipe: Recipe,
    journal: Path | None,
    progress: Progress,
    test_only: bool = False,
) -> Fit:
    """`test_only` spares the earlier periods, the rival recipe and the gains, for a fit that is not kept."""
    training, everything = Stage(dataset, dataset.test_from), Stage(dataset, NEVER)
    with one_thread(), open_workers(settings.workers, settings.scheduler) as workers:
        resources = Resources(settings, workers, journal, progress)
        progress("Looking at the tags", 0, 1)
        survey = survey_tags(training, recipe.cleaning, recipe.selects_tags, settings)
        progress("Looking at the tags", 1, 1)
        posed = pose(training, survey.wiring, recipe, settings, recipe.method.window)
        started = time.monotonic()
        cleaner, problem, learned = learn(training, posed, recipe, recipe.method, resources)
        learning_s = time.monotonic() - started
        sensor = assemble(dataset, settings, cleaner, problem, learned)
        baselines = _baseline_estimates(dataset, *posed, resources)
        against = disagreements(posed[1], resources)
        idle = idle_rules(sensor, problem.rules)
        valid_from = int(problem.times[learned.held_out[0]]) if learned.held_out[0] else None
        left_out = _left_out_notes(problem, dataset.target)
        del posed, problem
        saved = sensor
        if learned.refit is not None:  # Before the test, whose estimates would take up memory meanwhile.
            workers.make_room()
            cleaner, problem = pose(everything, cleaner.wiring, recipe, settings, learned.refit.window)
            saved = assemble(dataset, settings, cleaner, problem, learned.refit.learn(problem, resources))
            del problem
        workers.make_room()
        earlier = [] if test_only else earlier_periods(dataset, recipe, resources, survey.made)
        tested = assess(
            sensor, dataset.sources, dataset.measured, dataset.test_from, settings, progress, baselines
        )
        survey = survey.keeping(sensor.inputs, "no term of its own")
        tested = with_earlier(_with_doubts(tested, survey), earlier)
        rival, notes = None, [*dataset.notes, *left_out, *survey.notes, *idle]
        if not test_only:
            saved = with_block_test(saved, tested, dataset.test_from)
            saved = replace(saved, gains=measure_gains(saved, tested))
        if recipe.rival and not test_only:
            try:
                rival = beside_rival(tested, recipe.rival, training, resources)
            except UserError as error:  # Such as when a tag that only the rival reads has died.
                notes.append(f"The recipe {recipe.rival} could not be tested beside this one: {error}")
        tested = tested.remarked([*against, *_warnings(tested, saved, survey, settings)], notes)
        saved = replace(saved, verdict=tested.verdict)
    return Fit(saved, tested, learned, survey, valid_from, learning_s, rival)


def _left_out_notes(problem: Problem, target: str) -> list[str]:
    count = len(problem.left_out)
    return [f"Not trained on, as mistyped: {counted(count, 'value')} of {target}."] if count else []


def _baseline_estimates(
    dataset: Dataset, cleaner: Cleaner, problem: Problem, resources: Resources
) -> dict[str, Floats]:
    """On the same cleaned rows as the sensor."""
    resources = replace(resources, workers=resources.workers.if_running())
    models = resources.map("Fitting the baselines", fit_baseline, problem, list(NAMES))
    rows, tested = rows_for_test(dataset, cleaner), dataset.tested()
    pairs = zip(NAMES, models, strict=True)
    return {name: estimate_test(model, rows, problem, tested) for name, model in pairs}


def _with_doubts(tested: Assessment, survey: Survey) -> Assessment:
    """A verdict is often read without its report, so it states what could make its figures false."""
    clock, caveats = survey.clock, []
    doubts = [Finding("not proven", clock.finding, clock.remedy)] if clock and clock.is_early else []
    if {*survey.interpolated} & {*survey.wiring.tags}:
        caveats.append("Interpolated inputs contain the future, so live results may be worse.")
    if survey.copies:
        caveats.append("An input looks like a copy of the target.")
    return replace(tested, doubts=tuple(doubts), caveats=tuple(caveats))


def _warnings(assessment: Assessment, saved: Sensor, survey: Survey, settings: Settings) -> list[str]:
    found = survey.warnings
    if settings.pump and _density_falls_with_current(saved, settings.pump):
        found.append(
            f"The estimate falls as {settings.pump.current} rises at the same speed and flow, against "
            "the physics of a pump. Check the tags, and look for a pump or impeller change in the data."
        )
    table = assessment.test.judged
    best = min(NAMES, key=lambda name: table[name].rmse)
    if (rmse := table[best].rmse) < _CLEARLY_BETTER * table[SENSOR].rmse:
        remedy = f' `recipe="{best}"` fits it.' if best in RECIPES else ""
        found.append(
            f"From the tags alone, {best} did better on the latest {len(table.measured):,} results: RMSE "
            f"{number(rmse)} against {number(table[SENSOR].rmse)}.{remedy}"
        )
    return found


def _density_falls_with_current(sensor: Sensor, pump: Pump) -> bool:
    """Denser slurry takes more current at the same speed and flow."""
    current = match_tag(pump.current, [*sensor.tags, *sensor.cleaner.wiring.derived])
    response = step_response(sensor, current) if current else None
    return response is not None and response.gain < 0
