"""Tests on the periods before the test period, each by a sensor that knows only that period's past.

Limits, scales, tags, weights and the lab correction are all learned afresh. Nothing is searched: the test's
search has seen these periods, and a new one for each would take too long.
"""

from collections.abc import Mapping
from dataclasses import replace

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.scores import WARM_UP_RESULTS, Scoreboard
from softgauge.assessment.verdict import MOST_PERIODS, Finding
from softgauge.core.errors import UserError
from softgauge.fitting.assembly import assemble
from softgauge.fitting.data.chosen_rows import keep_rows
from softgauge.fitting.data.dataset import Dataset, first_row
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.data.survey import choose_inputs
from softgauge.fitting.learning import learn, pose
from softgauge.fitting.method import Resources
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.settings import Settings
from softgauge.models.evidence import FEWEST_RESULTS
from softgauge.parallel import Workers

_STAGE = "Testing on earlier periods"
_LEAST_PAST = 0.35
"""Of all the results. With less, a period says more about a lack of data than about the sensor."""
_FEW_RESULTS = 60
"""With fewer, all but the first few are scored, each before any sensor has learned from it."""
_MOST_RESULTS = 8000
"""In a period. Its sensor learns from at most twice as many."""
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 1000, 4000
_MOST_CELLS = 40_000
"""Examples times inputs."""
_SIDE_BY_SIDE = 20_000_000
"""Readings. With more, the periods take turns, since each needs about as much memory as the fit."""


def earlier_periods(
    dataset: Dataset, recipe: Recipe, resources: Resources, made: Mapping[str, str]
) -> list[Scoreboard | str]:
    """In time order, each with as many results as the test, or else why it could not be tested.

    `made` are the tags made from the target.
    """
    times = dataset.grid.result_time(dataset.measured.sampled)
    test = int(times.searchsorted(dataset.test_from))
    size = min(len(times) - test, _MOST_RESULTS)
    starts = [test - size * back for back in range(MOST_PERIODS - 1, 0, -1)]
    starts = [start for start in starts if start >= _LEAST_PAST * len(times)]
    if len(times) < _FEW_RESULTS and (size := -(-(test - FEWEST_RESULTS) // (MOST_PERIODS - 1))):
        starts = list(range(FEWEST_RESULTS, test, size))
    # Their intervals are never read, and a short past may be too little for the level that was asked.
    settings = resources.settings.model_copy(update={"interval": Settings.model_fields["interval"].default})
    alone = Resources(settings, Workers(None))

    def tested(dataset: Dataset, start: int) -> Scoreboard | str:
        known = _with_results(dataset, max(0, start - 2 * _MOST_RESULTS), min(start + size, test))
        period = replace(known, test_from=first_row(dataset.measured[start:], dataset.grid))
        try:
            return _scored(period, recipe, alone, made)
        except UserError as error:
            return str(error)

    together = dataset.samples.block.values.size <= _SIDE_BY_SIDE
    resources = replace(resources, workers=resources.workers.if_running() if together else alone.workers)
    return resources.map(_STAGE, tested, dataset, starts)


def with_earlier(tested: Assessment, periods: list[Scoreboard | str]) -> Assessment:
    """A period that is missing might have been lost. Only among few results is a short past a good excuse."""
    tested = replace(tested, earlier=tuple(period for period in periods if not isinstance(period, str)))
    notes = [f"An earlier period could not be tested: {why}" for why in periods if isinstance(why, str)]
    if notes and len(tested.measured) >= _FEW_RESULTS:
        doubt = Finding("not proven", "An earlier period could not be tested.", "The report's notes say why.")
        tested = replace(tested, doubts=(*tested.doubts, doubt))
    return tested.remarked((), notes)


def _with_results(dataset: Dataset, start: int, stop: int) -> Dataset:
    """Only these results, and no rows from long before them."""
    measured, rows = dataset.measured[start:stop], dataset.rows
    if start:
        rows = rows.part(slice(rows.times.searchsorted(measured.sampled[0]), None))
        rows = replace(rows, first=rows.first | (rows.times == rows.times[0]))
    return replace(dataset, measured=measured, rows=rows)


def _scored(dataset: Dataset, recipe: Recipe, resources: Resources, made: Mapping[str, str]) -> Scoreboard:
    past, settings, method = Stage(dataset, dataset.test_from), resources.settings, recipe.method.unsearched
    most = min(max(_MOST_CELLS // len(dataset.wiring.inputs), _FEWEST_EXAMPLES), _MOST_EXAMPLES)
    wiring = choose_inputs(past, recipe.cleaning, recipe.selects_tags, settings, made, most)[0]
    cleaner, problem = pose(past, wiring, recipe, settings, method.window)
    sensor = assemble(
        dataset, settings, *learn(past, (cleaner, problem.thinned(most)), recipe, method, resources)
    )

    # Before the period come enough rows to fill the window, and enough results to start the correction.
    measured, times, period = dataset.measured, dataset.samples.block.times, dataset.grid.period
    warm_up = max(WARM_UP_RESULTS, len(dataset.tested()) // 2)
    first = first_row(past.results()[-warm_up:], dataset.grid)
    rows = (times >= first - sensor.blend.window * period) & (times <= measured.sampled[-1] + period)
    sources = replace(dataset.sources, samples=keep_rows(dataset.samples, rows, wiring.tags))
    return assess(sensor, sources, measured, dataset.test_from, settings).test
