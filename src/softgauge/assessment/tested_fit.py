"""A whole fit: survey the tags, learn without the test period, test, and refit where the method does."""

import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.earlier_periods import earlier_periods, with_earlier
from softgauge.assessment.equation_checks import disagreements, idle_rules, with_block_test
from softgauge.assessment.gains import measure_gains, step_response
from softgauge.assessment.scores import SENSOR
from softgauge.assessment.verdict import Contest, Judgement, adds_nothing, compare_sensors, give_verdict
from softgauge.clean.cleaner import Cleaner
from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import match_tag
from softgauge.core.text import counted
from softgauge.core.times import NEVER
from softgauge.core.words import Clock, number
from softgauge.fitting.assembly import assemble
from softgauge.fitting.data.dataset import Dataset, make_dataset
from softgauge.fitting.data.relevance import Relevance
from softgauge.fitting.data.results import first_row
from softgauge.fitting.data.survey import Survey, dead_tags, survey_tags
from softgauge.fitting.forecast import for_meter
from softgauge.fitting.learning import Past, build_training_set, learn
from softgauge.fitting.method import Learned, Resources
from softgauge.fitting.methods.baselines import fit_baseline
from softgauge.fitting.recipes import RECIPES, Recipe, recipe_for
from softgauge.fitting.settings import Pump, Scoring, Settings
from softgauge.fitting.training_set import TrainingSet
from softgauge.historian.read import Sources
from softgauge.models.windows import padded
from softgauge.parallel import Workers, one_thread, open_workers
from softgauge.sensor.sensor import Sensor

BASELINES = ("ridge", "pls", "lightgbm")
"""The usual methods on lagged inputs, which every test is set beside."""
_BASELINES_STAGE = "Fitting the baselines"
_WARM_UP_ROWS = 20_000
"""Enough rows before the test to fill any baseline's window, and to settle the cleaner's checks."""
_CLEARLY_BETTER = 0.9
"""A baseline earns a warning if its RMSE is below this share of the sensor's."""
_LEAD_IN_SERVICE = 0.03
"""Over a forecaster's memory, luck seldom gives such a lead over no change."""


@dataclass(frozen=True)
class Fit:
    """A sensor, with its test and what was found while it was learned."""

    sensor: Sensor
    """The one to save: the one that was tested, or its settings refitted with the test period included."""
    assessment: Assessment
    learned: Learned
    """What the method learned for the tested sensor."""
    survey: Survey
    valid_from: int | None
    """The time at which the validation block starts, or None where every block took its turn."""
    learning_s: float
    """The seconds that the method took for the tested sensor."""
    rival: Contest | None = None
    """For a simple recipe, its test beside that of a richer one."""

    @property
    def dropped(self) -> list[Relevance]:
        """The candidate inputs that the sensor does not read."""
        return [candidate for candidate in self.survey.relevance if candidate.dropped]


def fit_sensor(
    sources: Sources, settings: Settings, journal: Path | None = None, progress: Progress = silent
) -> Fit:
    """Fits and tests the recipe that the settings name."""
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
    """Fits and tests a recipe. A search resumes from the file `journal`.

    `test_only` spares the earlier periods, the rival recipe and the gains, for a fit that is not kept.
    """
    past = Past(dataset, dataset.test_from)
    recipe = for_meter(recipe, dataset.wiring)
    with one_thread(), open_workers(settings.workers, settings.scheduler) as workers:
        resources = Resources(settings, workers, journal, progress)
        progress("Looking at the tags", 0, 1)
        survey = survey_tags(past, recipe.cleaning, recipe.selects_tags, settings)
        progress("Looking at the tags", 1, 1)

        # Learn. `surveyed` has every input that the survey kept, and `training` those that the method used.
        surveyed = build_training_set(past, survey.wiring, recipe, settings, recipe.method.window)
        started = time.monotonic()
        cleaner, training, learned = learn(past, surveyed, recipe, recipe.method, resources)
        learning_s = time.monotonic() - started
        sensor = assemble(dataset, settings, cleaner, training, learned)
        survey = survey.keeping(sensor.inputs, "no term of its own")
        baselines = {} if dataset.horizon else run_baselines(dataset, *surveyed, progress)[0]
        warnings = disagreements(surveyed[1], resources) + survey.warnings
        notes = [*dataset.notes, *_left_out_notes(training, dataset.target), *survey.notes]
        notes += idle_rules(sensor, training.rules)
        valid_from = int(training.times[learned.held_out[0]]) if learned.held_out[0] else None
        del surveyed, training

        # Refit. This comes before the test, whose estimates would take up memory meanwhile.
        saved = sensor
        if learned.refit is not None:
            workers.make_room()
            cleaner, training = build_training_set(
                Past(dataset, NEVER), cleaner.wiring, recipe, settings, learned.refit.window
            )
            saved = assemble(dataset, settings, cleaner, training, learned.refit.learn(training, resources))
            del training
        workers.make_room()

        # Test. If workers take the earlier periods, this process runs the sensor meanwhile.
        @cache
        def run_test() -> Assessment:
            return assess(
                sensor, dataset.sources, dataset.measured, dataset.test_from, settings, progress, baselines
            )

        earlier = [] if test_only else earlier_periods(dataset, recipe, resources, survey.leaks, run_test)
        tested = with_earlier(_with_reservations(run_test(), survey), earlier)
        saved, tested = _falling_back(saved, tested)
        rival = None
        if not test_only:
            saved = with_block_test(saved, tested, dataset.test_from)
            saved = replace(saved, gains=measure_gains(saved, tested))
            try:
                rival = (
                    _beside_recipe(tested, recipe.compared_with, past, resources)
                    if recipe.compared_with
                    else None
                )
            except UserError as error:  # Such as when a tag that only the rival reads has died.
                notes.append(
                    f"The recipe {recipe.compared_with} could not be tested beside this one: {error}"
                )
        warnings += _pump_warnings(saved, settings.pump) + (_baseline_warnings(tested) if baselines else [])
        tested = replace(tested, other_warnings=tuple(warnings)).with_notes(notes)
        return Fit(
            replace(saved, verdict=tested.verdict), tested, learned, survey, valid_from, learning_s, rival
        )


def _left_out_notes(training: TrainingSet, target: str) -> list[str]:
    count = len(training.left_out)
    return [f"Not trained on, as mistyped: {counted(count, 'value')} of {target}."] if count else []


def _with_reservations(tested: Assessment, survey: Survey) -> Assessment:
    """A verdict is often read without its report, so it must state what could make its figures false."""
    shift = survey.clock
    objections = (Judgement(shift.finding, shift.remedy),) if shift and shift.is_early else ()
    caveats = []
    if {*survey.interpolated} & {*survey.wiring.tags}:
        caveats.append("Interpolated inputs contain the future, so live results may be worse.")
    if survey.copies:
        caveats.append("An input looks like a copy of the target.")
    return replace(tested, objections=objections, caveats=tuple(caveats))


def _falling_back(saved: Sensor, tested: Assessment) -> tuple[Sensor, Assessment]:
    """A forecast that did not beat no change becomes that. Only a meter can show that it has come to."""
    if not (saved.forecaster and adds_nothing(tested.verdict)):
        return saved, tested
    caveat = "So the forecast is no change: the sensor's estimate of the present."
    least_lead = 1.0
    if saved.is_metered:
        caveat = "So the forecast is no change: the meter's reading, unless it learns to beat that."
        least_lead = _LEAD_IN_SERVICE
    saved = replace(saved, forecaster=saved.forecaster.in_doubt(least_lead))
    return saved, replace(tested, caveats=(*tested.caveats, caveat))


def _beside_recipe(tested: Assessment, name: str, past: Past, resources: Resources) -> Contest:
    """What a simple recipe gives up: the recipe `name`, put to the very test that its own fit would have."""
    dataset = past.dataset
    settings = resources.settings.model_copy(update={"recipe": name})
    recipe = for_meter(recipe_for(settings), dataset.wiring)
    resources = replace(resources, settings=settings)
    survey = survey_tags(past, recipe.cleaning, recipe.selects_tags, settings)
    surveyed = build_training_set(past, survey.wiring, recipe, settings, recipe.method.window)
    sensor = assemble(dataset, settings, *learn(past, surveyed, recipe, recipe.method, resources))
    rival = assess(sensor, dataset.sources, dataset.measured, dataset.test_from, settings, resources.progress)
    rival = with_earlier(rival, earlier_periods(dataset, recipe, resources, survey.leaks))
    return compare_sensors(
        {tested.sensor.recipe: tested.judged, name: rival.judged}, tested.with_lab, tested.clock
    )


def _pump_warnings(sensor: Sensor, pump: Pump | None) -> list[str]:
    """Denser slurry takes more current at the same speed and flow."""
    if pump:
        current = match_tag(pump.current, [*sensor.tags, *sensor.cleaner.wiring.derived])
        response = current and step_response(sensor, current)
        if response and response.gain < 0:
            return [
                f"The estimate falls as {pump.current} rises at the same speed and flow, against "
                "the physics of a pump. Check the tags, and look for a pump or impeller change in the data."
            ]
    return []


def _baseline_warnings(tested: Assessment) -> list[str]:
    board = tested.test.judged
    best = min(BASELINES, key=lambda name: board[name].rmse)
    if board[best].rmse >= _CLEARLY_BETTER * board[SENSOR].rmse:
        return []
    remedy = f' `recipe="{best}"` fits it.' if best in RECIPES else ""
    return [
        f"From the tags alone, {best} did better on the latest {len(board.measured):,} results: RMSE "
        f"{number(board[best].rmse)} against {number(board[SENSOR].rmse)}.{remedy}"
    ]


def run_baselines(
    dataset: Dataset, cleaner: Cleaner, training: TrainingSet, progress: Progress = silent
) -> tuple[dict[str, Floats], dict[str, float]]:
    """By each baseline's name, its estimates of the test's results, and the seconds that it took to learn."""
    times = dataset.rows.times
    since = times[max(0, int(times.searchsorted(dataset.test_from)) - _WARM_UP_ROWS)]
    filled = Past(dataset, NEVER).filled(cleaner.wiring, since)
    filled = replace(filled, first=filled.first | (filled.times == since))
    rows = cleaner.training_rows(filled, [filled])
    results = dataset.tested()
    if results.spans.any():
        needed = (rows.times >= (results.sampled - results.spans).min()) & (rows.running == 1)
    else:
        needed = np.isin(rows.times, results.sampled)

    estimates = {}
    seconds = {}
    progress(_BASELINES_STAGE, 0, len(BASELINES))
    for name in BASELINES:
        started = time.monotonic()
        model = fit_baseline(training, name)
        seconds[name] = time.monotonic() - started
        history, ends = padded(rows.inputs, rows.first, model.window)
        by_row = training.scale.invert(model.estimate(history, ends[needed]))
        estimates[name] = results.means_of(rows.times[needed], by_row)
        progress(_BASELINES_STAGE, len(estimates), len(BASELINES))
    return estimates, seconds


def first_fit(dataset: Dataset, settings: Settings, recipe: Recipe) -> Sensor:
    """A sensor for day one: a formula, with no lab results or too few to set a test period apart.

    Every tag that moves stays an input, so that later results can find its gain.
    """
    unusable = dead_tags(Past(dataset, NEVER), settings)
    wiring = dataset.wiring.keeping([tag for tag in dataset.wiring.inputs if tag not in unusable])

    def fitted_on(count: int) -> Sensor:
        known = replace(dataset, measured=dataset.measured[:count])
        cleaner, training = build_training_set(
            Past(known, NEVER), wiring, recipe, settings, recipe.method.window
        )
        with one_thread():
            learned = recipe.method.learn(training, Resources(settings, Workers(None)))
            return assemble(known, settings, cleaner, training, learned)

    count = len(dataset.measured)
    pump = settings.pump
    # A pump with nothing but its tags takes its level from the first result, which then cannot be scored.
    unscored = int(not settings.formula and pump is not None and not (pump.usual_density or pump.curve))
    tests = []
    if count > unscored:  # Each result is scored before it is learned from, and is known at once.
        results = dataset.measured[unscored:]
        test_from = first_row(results, dataset.grid)
        tests = [
            assess(fitted_on(unscored), dataset.sources, results, test_from, Scoring(lab_delay="0s")).test
        ]
    sensor = fitted_on(count)
    refined = f"refined by {counted(count, 'lab result')}" if count else "and has had no lab result"
    clock = Clock.of(dataset.samples, sensor.period)
    verdict = give_verdict(
        tests, True, sensor.unit, clock, caveats=[f"The sensor rests on its formula, {refined}."]
    )
    return replace(sensor, verdict=verdict)
