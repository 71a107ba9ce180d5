"""Tests on the periods before the test period, each by a sensor that knows only that period's past.

This is rolling-origin evaluation. Limits, scales, tags, weights and the lab correction are learned afresh.
Nothing is searched: the test's search has seen these periods, and a new one for each would take too long.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.scores import WARM_UP_RESULTS, Scoreboard
from softgauge.assessment.verdict import MOST_PERIODS, Judgement
from softgauge.core.errors import UserError
from softgauge.fitting.assembly import assemble
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.results import first_row
from softgauge.fitting.data.survey import choose_inputs
from softgauge.fitting.data.time_spans import keep_rows
from softgauge.fitting.learning import Past, build_training_set, learn
from softgauge.fitting.method import Resources
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.settings import Settings
from softgauge.models.evidence import FEWEST_TO_LEARN
from softgauge.parallel import Workers

_LEAST_PAST = 0.35
"""The share of all results that precede a period. With less, it says more about the data than the sensor."""
_FEW_RESULTS = 60
"""With fewer in all, the periods cover all but the first few, since a verdict needs every result."""
_MOST_RESULTS = 8000
"""In a period. Its sensor learns from at most twice as many."""
_MOST_CELLS = 40_000
_EXAMPLES = (1000, 4000)
"""A period's training set is thinned to that many examples times inputs, within these limits, to be quick."""
_MOST_READINGS_IN_PARALLEL = 20_000_000
"""With more, the periods take turns, since each needs about as much memory as the fit."""


def earlier_periods(
    dataset: Dataset,
    recipe: Recipe,
    resources: Resources,
    leaks: Mapping[str, str],
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Scoreboard | str]:
    """Each period's scores in time order, or else the reason why it could not be tested.

    `leaks` are the tags that the survey found to be made from the target.
    `meanwhile` is as for `Resources.map`.
    """
    times = dataset.grid.result_time(dataset.measured.sampled)
    first_tested = int(times.searchsorted(dataset.test_from))
    if len(times) < _FEW_RESULTS and first_tested > FEWEST_TO_LEARN:
        size = math.ceil((first_tested - FEWEST_TO_LEARN) / (MOST_PERIODS - 1))
        starts = list(range(FEWEST_TO_LEARN, first_tested, size))
    else:
        size = min(len(times) - first_tested, _MOST_RESULTS)
        starts = [first_tested - size * back for back in range(MOST_PERIODS - 1, 0, -1)]
        starts = [start for start in starts if start >= _LEAST_PAST * len(times)]
    # Their intervals are never read, and a short past may be too little for the level that was asked.
    settings = resources.settings.model_copy(update={"interval": Settings.model_fields["interval"].default})
    one_worker = Resources(settings, Workers(None))

    def test_period(dataset: Dataset, start: int) -> Scoreboard | str:
        try:
            period = _period_dataset(dataset, start, min(start + size, first_tested))
            return _fit_and_score(period, recipe, one_worker, leaks)
        except UserError as error:
            return str(error)

    in_parallel = dataset.samples.block.values.size <= _MOST_READINGS_IN_PARALLEL
    workers = resources.workers.if_running() if in_parallel else one_worker.workers
    resources = replace(resources, workers=workers)
    return resources.map("Testing on earlier periods", test_period, dataset, starts, meanwhile)


def _period_dataset(dataset: Dataset, start: int, stop: int) -> Dataset:
    """The dataset whose test is the results from `start` to `stop`, without any from long before them."""
    first = max(0, start - 2 * _MOST_RESULTS)
    measured = dataset.measured[first:stop]
    rows = dataset.rows
    if first:
        rows = rows[rows.times.searchsorted(measured.sampled[0]) :]
        rows = replace(rows, first=rows.first | (rows.times == rows.times[0]))
    return replace(
        dataset, measured=measured, rows=rows, test_from=first_row(dataset.measured[start:], dataset.grid)
    )


def _fit_and_score(
    dataset: Dataset, recipe: Recipe, resources: Resources, leaks: Mapping[str, str]
) -> Scoreboard:
    past = Past(dataset, dataset.test_from)
    settings = resources.settings
    method = recipe.method.unsearched
    most_examples = int(np.clip(_MOST_CELLS // len(dataset.wiring.inputs), *_EXAMPLES))
    wiring, _ = choose_inputs(past, recipe.cleaning, recipe.selects_tags, settings, leaks, most_examples)
    cleaner, training = build_training_set(past, wiring, recipe, settings, method.window)
    thinned = cleaner, training.thinned(most_examples)
    sensor = assemble(dataset, settings, *learn(past, thinned, recipe, method, resources))

    # The run starts early enough to fill the window, and to give the lab correction its first results.
    warm_up = past.results()[-max(WARM_UP_RESULTS, len(dataset.tested()) // 2) :]
    start = first_row(warm_up, dataset.grid) - sensor.blend.window * sensor.period
    end = dataset.measured.sampled[-1] + sensor.period
    times = dataset.samples.block.times
    samples = keep_rows(dataset.samples, (times >= start) & (times <= end), wiring.tags)
    return assess(
        sensor, replace(dataset.sources, samples=samples), dataset.measured, dataset.test_from, settings
    ).test


def with_earlier(tested: Assessment, periods: list[Scoreboard | str]) -> Assessment:
    """The assessment with what `earlier_periods` gave.

    A period that could not be tested might have been lost, so it stands against skill. Only among few results
    is a short past a good excuse.
    """
    tested = replace(tested, earlier=tuple(period for period in periods if not isinstance(period, str)))
    notes = [f"An earlier period could not be tested: {why}" for why in periods if isinstance(why, str)]
    if notes and len(tested.measured) >= _FEW_RESULTS:
        objection = Judgement("An earlier period could not be tested.", "The report's notes say why.")
        tested = replace(tested, objections=(*tested.objections, objection))
    return tested.with_notes(notes)
