"""One round of learning: build the training set from the data before some time, and run a method on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from softgauge.clean.cleaner import Cleaner, Cleaning, TrainingRows, learn_cleaner
from softgauge.clean.flatline import meter_off
from softgauge.clean.grid import ForwardFill
from softgauge.clean.scale import Scaling, TargetScale, Warp, learn_target_scale
from softgauge.clean.wiring import Filled, Wiring, fill_parts, fill_span
from softgauge.core.arrays import Bools, Floats, Floats32, Ints, true_runs
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults, Samples
from softgauge.core.times import HOUR, LONG_AGO, NEVER
from softgauge.correction.features import run_starts
from softgauge.fitting import FEW_RESULTS, MOST_STATES, NEARLY_ALL, thin
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.horizon import changes_ahead
from softgauge.fitting.data.lines import along_lines, compressed_tags
from softgauge.fitting.data.results import departures, gross_errors
from softgauge.fitting.rules import make_rules
from softgauge.fitting.settings import Settings
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.evidence import FEWEST_TO_LEARN
from softgauge.models.windows import padded

if TYPE_CHECKING:  # These load the training libraries, which an evaluation does without.
    from softgauge.fitting.method import Learned, Method, Resources
    from softgauge.fitting.recipes import Recipe

_RUNNING_ROWS = 4000
"""Enough rows to show each input's distribution, tails included."""
_MOST_SPAN_ROWS = 96
"""The rows that stand for a composite's span: one every five minutes of an eight-hour shift."""
_FORECAST_EXAMPLES = 1000
_FORECAST_FEATURES = 100
"""These two keep the ridge regression that judges the target quick, since it is fitted for each warp."""
_SIGNIFICANT_Z = 3.0
"""Keeping a gross error does more harm than losing an excursion, so the evidence must be strong."""
_WARP_GAPS = np.geomspace(1, 1e-3, 7)
"""How far a warp's limit may lie beyond the last result, as a share of that one's distance to the median."""
_WARP_GAIN = 0.4
"""The log likelihood per result that a warp must gain, which is a third off the errors' spread."""


@dataclass(frozen=True)
class Past:
    """The part of a dataset that lies before a time. It is all that one round of learning may see."""

    dataset: Dataset
    before: int

    @property
    def samples(self) -> Samples:
        """The samples that its rows are made from."""
        samples = self.dataset.samples
        since = self.dataset.rows.times[0] - self.dataset.grid.period + 1
        return replace(
            samples, block=samples.block[slice(*samples.block.times.searchsorted([since, self.before]))]
        )

    @cached_property
    def compressed(self) -> tuple[str, ...]:
        """The tags of which the historian kept only the corners of straight lines."""
        return compressed_tags(self.samples, set(self.dataset.wiring.tags))

    def filled(self, wiring: Wiring, since: int = LONG_AGO) -> Filled:
        """The rows of these inputs. They are worked out each time, since a copy would double the memory."""
        dataset = self.dataset
        rows = dataset.rows[slice(*dataset.rows.times.searchsorted([since, self.before]))]
        return fill_span(wiring, dataset.grid, self._fill(wiring), dataset.samples, rows.times, rows.first)

    def results(self) -> LabResults:
        """What a blend learns, at the times of its rows: the target's results, or its meter's changes."""
        dataset = self.dataset
        results = dataset.grid.on_rows(dataset.measured)
        results = results[results.sampled < self.before]
        if dataset.wiring.meter:
            return changes_ahead(results, dataset.rows, dataset.grid.period, dataset.horizon)
        return results

    def training_set(
        self, wiring: Wiring, cleaning: Cleaning, valid_share: float, window: int = 1, may_warp: bool = False
    ) -> tuple[Cleaner, TrainingSet]:
        """A cleaner that is learned from these rows, and the training set that it makes of them.

        The set reaches back at least `window` rows, and its last `valid_share` is the validation block.
        """
        dataset = self.dataset
        fill = self._fill(wiring)
        key = wiring.inputs, cleaning
        if key not in self._cleaners:
            self._cleaners[key] = learn_cleaner(
                self._filled_along_lines(wiring), wiring, dataset.grid, fill, cleaning
            )
        cleaner = self._cleaners[key]
        rows = dataset.rows[: dataset.rows.times.searchsorted(self.before)]
        # Chunks spare the memory, but a compressed tag's line may reach across any of them.
        chunks = fill_parts(wiring, dataset.grid, fill, dataset.samples, rows.times, rows.first)
        cleaned = cleaner.training_rows(
            rows, [self._filled_along_lines(wiring)] if self.compressed else chunks
        )
        training = _pair(cleaner, cleaned, self.results(), valid_share, window)
        del cleaned  # The set has its own copy.
        if len(training) < FEWEST_TO_LEARN and dataset.test_from != NEVER:
            raise UserError(
                f"Only {len(training)} target values before the test period have their inputs, too few to "
                "train on.",
                "Exclude the tags that are mostly missing, or give more data.",
            )
        return cleaner, _with_scaled_target(training, cleaning.scaling, may_warp)

    @cached_property
    def _cleaners(self) -> dict[tuple[tuple[str, ...], Cleaning], Cleaner]:
        """Those that were learned, by their inputs. The survey's serves again if it has dropped none."""
        return {}

    def _filled_along_lines(self, wiring: Wiring) -> Filled:
        """The `filled` rows, with compressed tags on the lines between their entries."""
        held = self.filled(wiring)
        if not self.compressed:
            return held
        dataset = self.dataset
        return along_lines(held, dataset.samples, self.compressed, wiring, dataset.grid, self._fill(wiring))

    def _fill(self, wiring: Wiring) -> ForwardFill:
        return self.dataset.fill.keeping([self.dataset.wiring.tags.index(tag) for tag in wiring.tags])


def build_training_set(
    past: Past, wiring: Wiring, recipe: Recipe, settings: Settings, window: int
) -> tuple[Cleaner, TrainingSet]:
    """A recipe's cleaner and training set, with the plant's rules.

    The set reaches back far enough for the method's `window` of rows, and for every stated dead time.
    """
    dataset = past.dataset
    rows = dataset.rows
    running_times = rows.times[(rows.running == 1) & (rows.times < past.before)]
    rules = make_rules(settings, dataset.wiring, dataset.samples, running_times, dataset.grid.period)
    window = max([window, *(rule.dead_rows[1] + 1 for rule in rules if rule.dead_rows)])
    if not wiring.meter:  # Whoever forecasts a lab target expects dead times of about the horizon.
        window = max(window, 2 * dataset.horizon // dataset.grid.period)
    may_warp = recipe.warps_target and not settings.has_formula  # A formula is in the target's own unit.
    cleaner, training = past.training_set(wiring, recipe.cleaning, recipe.split.valid_share, window, may_warp)
    return cleaner, replace(training, rules=rules)


def learn(
    past: Past, built: tuple[Cleaner, TrainingSet], recipe: Recipe, method: Method, resources: Resources
) -> tuple[Cleaner, TrainingSet, Learned]:
    """Run a method on what `build_training_set` gave.

    A method that uses only some inputs learns again with those alone, so that a sensor reads no idle tag.
    """
    cleaner, training = built
    learned = method.learn(training, resources)
    if learned.refit is None or learned.inputs in (None, training.tags) or cleaner.wiring.meter:
        return cleaner, training, learned
    wiring = cleaner.wiring.keeping(learned.inputs or ())
    cleaner, narrower = build_training_set(past, wiring, recipe, resources.settings, method.window)
    narrower = narrower.thinned(2 * len(training))  # A set that came thinned is thinned again.
    return cleaner, narrower, learned.refit.learn(narrower, resources)


def _pair(
    cleaner: Cleaner, rows: TrainingRows, results: LabResults, valid_share: float, window: int
) -> TrainingSet:
    """An example for each result at which the plant ran with half its inputs. Targets are not yet scaled."""
    period = cleaner.grid.period
    last_rows, usable = results.last_rows(rows.times, rows.running == 1, period)
    usable &= rows.blind[last_rows] <= 0.5
    results = results[usable]
    last_rows = last_rows[usable]

    reach = max(window, _usual_reach(rows, period))
    history, history_rows = padded(rows.inputs, rows.first, reach)
    running = np.flatnonzero(rows.running == 1)
    _check_mode(cleaner.wiring, rows.inputs, running)
    return TrainingSet(
        tags=cleaner.wiring.inputs,
        input_scale=cleaner.scale,
        history=history,
        reach=reach,
        ends=history_rows[last_rows],
        times=results.sampled,
        run_starts=run_starts(rows.times, rows.first, rows.running == 0, period)[last_rows],
        targets=results.values,
        spans=results.spans,
        span_rows=history_rows[_span_rows(rows.times, running, last_rows, results)],
        scale=TargetScale(np.zeros(1), np.ones(1)),
        left_out=np.zeros(0),
        running_rows=history_rows[thin(running, _RUNNING_ROWS)],
        valid_from=max(0, len(results) - max(1, round(valid_share * len(results)))),
        period=period,
        mode=cleaner.wiring.mode_column,
    )


def _usual_reach(rows: TrainingRows, period: int) -> int:
    """Rows for an hour of dead time at a fast scan, but few beside the data and its unbroken stretches."""
    wanted = np.clip(HOUR // period, 256, 1024)
    affordable = min(len(rows) // 6, 2 * len(rows) // rows.first.sum())
    return int(np.clip(affordable, 4, wanted))


def _check_mode(wiring: Wiring, inputs: Floats32, running: Ints) -> None:
    """A mode has few values. Some others may come, as when a historian draws a line through a changeover."""
    if wiring.mode_column is None:
        return
    counts = np.sort(np.unique_counts(inputs[running, wiring.mode_column]).counts)
    if counts[-MOST_STATES:].sum() < NEARLY_ALL * len(running):
        raise UserError(
            f"`mode=` {wiring.mode!r} has {len(counts):,} values, and may have {MOST_STATES}.",
            "Name a tag with a few states, or derive one, such as speed > 40.",
        )


def _span_rows(times: Ints, running: Ints, last_rows: Ints, results: LabResults) -> Ints:
    """Rows [results, parts] that are evenly spread over the `running` rows of each result's span."""
    if not results.spans.any():
        return last_rows[:, None]
    stop = running.searchsorted(last_rows, "right")
    start = np.minimum(times[running].searchsorted(results.sampled - results.spans, "right"), stop - 1)
    parts = min(_MOST_SPAN_ROWS, (stop - start).max())
    offsets = np.outer(stop - start, np.arange(parts) + 0.5) / parts
    return running[start[:, None] + offsets.astype(int)]


def _with_scaled_target(training: TrainingSet, scaling: Scaling, may_warp: bool) -> TrainingSet:
    """Leave out the target's gross errors and choose its scale. Both are judged by the inputs' forecast."""
    values = training.targets
    # Zeros that stand apart are still here only if the user has called them true.
    may_be_gross = ~meter_off(values)
    gross = _unexplained_gross_errors(training) & may_be_gross
    warp = None
    # A composite's warp is taken for the mean of its rows' warps, which errs less than a wrong scale.
    if may_warp and len(training) >= FEW_RESULTS:
        warp = _likeliest_warp(training.keeping(~gross).thinned(_FORECAST_EXAMPLES))
    if warp:
        gross = _unexplained_gross_errors(replace(training, targets=warp.apply(values))) & may_be_gross
    scale = learn_target_scale(values[~gross], scaling, warp)
    return replace(training, targets=scale.apply(values), scale=scale, left_out=values[gross]).keeping(~gross)


def _unexplained_gross_errors(training: TrainingSet) -> Bools:
    """The results that are far from their neighbours, unless the inputs show them to be real excursions."""
    values = training.targets
    far = gross_errors(values)
    if not far.any():
        return far
    sampled = far.copy()
    thin(sampled, _FORECAST_EXAMPLES)[:] = True
    forecast = _forecast(training.keeping(sampled), values[sampled])
    departure = departures(values)
    # The forecast's z-score in the direction in which each result departs.
    agreement = np.zeros(len(values))
    agreement[sampled] = (forecast - np.median(forecast)) / (forecast.std() or 1)
    agreement *= np.sign(departure)
    # Neighbouring results have the same inputs, so a run of far ones gives one z-score (Stouffer's method).
    by_run = [agreement[start:stop].mean() for start, stop in true_runs(far)]
    if sum(by_run) / np.sqrt(len(by_run)) < _SIGNIFICANT_Z:
        return far
    return gross_errors(values, least_spread=float(np.median(np.abs(departure[far]))) / 2)


def _likeliest_warp(training: TrainingSet) -> Warp | None:
    """The warp g under which the results y are likeliest, chosen as for a Box-Cox transformation.

        log likelihood per result = -log std(g(y) - forecast of g(y)) + mean log g'(y)

    The limit lies beyond the short tail. A warp must also not add to the errors in the target's own unit.
    """
    values = training.targets
    median = float(np.median(values))
    tail_end = np.sort(values)[1 if values.mean() > median else -2]  # The very last may be a gross error.
    if tail_end == median:
        return None
    plain_errors = values - _forecast(training, values)
    best = None
    highest = -np.log(plain_errors.std())
    needed = highest + _WARP_GAIN
    for gap in (tail_end - median) * _WARP_GAPS:
        limit = float(tail_end + gap)
        width = abs(gap) / 3  # Three widths from its limit, the warp is nearly a logarithm.
        warp = Warp(limit, width, float(np.hypot(median - limit, width)))
        warped = warp.apply(values)
        forecast = _forecast(training, warped).clip(warped.min(), warped.max())
        likelihood = -np.log((warped - forecast).std()) + np.log(warp.slope(values)).mean()
        if likelihood < highest:  # Each warp is stronger than the last, so the peak has been passed.
            break
        highest = likelihood
        errors = values - warp.invert(forecast)
        if likelihood > needed and errors @ errors <= plain_errors @ plain_errors:
            best = warp
    return best


def _forecast(training: TrainingSet, values: Floats) -> Floats:
    """Out-of-block estimates of `values` [examples] by a small ridge regression on the inputs."""
    from softgauge.fitting.families.linear import cross_fit_linear  # Slow to import, and seldom needed.

    scale = learn_target_scale(values, "z-score")
    standardised = replace(training, targets=scale.apply(values))
    return scale.invert(cross_fit_linear(standardised, False, _FORECAST_FEATURES).out_of_block)
