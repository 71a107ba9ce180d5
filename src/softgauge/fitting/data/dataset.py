"""The rows and results that a fit may use, with the test period set apart."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.flatline import meter_off
from softgauge.clean.grid import ForwardFill, Grid, learn_fill, learn_grid
from softgauge.clean.wiring import Filled, Wiring, fill_span
from softgauge.core.arrays import Bools, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import NO_RESULTS, Block, LabResults, Samples, find_tag, match_tag
from softgauge.core.times import DAY, NEVER, parse_duration, time_column
from softgauge.fitting import FEW_RESULTS, FEWEST_TO_SPLIT
from softgauge.fitting.data.horizon import check_pairs, horizon_of, is_metered
from softgauge.fitting.data.inputs import make_wiring
from softgauge.fitting.data.results import (
    derived_target,
    first_row,
    gross_errors,
    one_per_row,
    real_results,
    target_column,
    with_derived_target,
)
from softgauge.fitting.data.stops import find_running, find_valid, valid_results
from softgauge.fitting.data.time_spans import ReadTime, keep_rows, span_of, span_times, within
from softgauge.fitting.rules import ruled_tags
from softgauge.fitting.settings import Settings, mistakes_in
from softgauge.historian.read import Sources

_FEWEST_TESTED = 5
"""The test period takes this many results even where that is more than its share, but never over half."""
_FEWEST_REAL_RESULTS = 2 * FEW_RESULTS
"""With fewer, a target that looks held may be a slow measurement, and dropping its rows risks too much."""
_GRID_ROWS = 200_000
"""The samples from which the period is learned, which bounds the time that it takes."""
_MOST_STRAYS = 5
"""More timestamps than this, far off at one end, are a period of data and not slips of a clock."""


@dataclass(frozen=True)
class Dataset:
    """The data of a fit, on a regular grid of rows. Nothing in it is cleaned or scaled yet."""

    target: str
    sources: Sources
    """The data as it was read, less the samples that the settings leave out."""
    wiring: Wiring
    """Every candidate input, and the condition under which the plant runs."""
    grid: Grid
    fill: ForwardFill
    rows: Filled
    """Every row's time and running state. To save memory it has no inputs: `Past.filled` gives those."""
    measured: LabResults
    """The target's usable results, at most one per row, from its column or from a lab file."""
    test_from: int
    """The time of the test period's first row, or `NEVER` if a formula has too few results for a test."""
    notes: tuple[str, ...]
    """What was inferred or left out, for the report."""
    detected: dict[str, str]
    """The settings `running` and `valid`, where they were not given but detected in the data."""
    horizon: int = 0
    """How far ahead the sensor is to forecast."""

    @property
    def samples(self) -> Samples:
        return self.sources.samples

    def tested(self) -> LabResults:
        """The test period's results, at the times of their rows."""
        results = self.grid.on_rows(self.measured)
        return results[results.sampled >= self.test_from]

    def noting(self, note: str) -> "Dataset":
        return replace(self, notes=(*self.notes, note))


def make_dataset(sources: Sources, settings: Settings, test_share: float) -> Dataset:
    """The dataset that the settings choose, with the last `test_share` of its results as the test period."""
    from softgauge.fitting.recipes import named_recipe  # Slow to import, and an evaluation does without.

    recipe = named_recipe(settings.recipe)
    dataset = _with_rows(sources, settings, test_share, recipe.finds_mode)
    dataset = _with_usable_results(dataset, settings)
    usable_count = len(dataset.measured)
    dataset = _with_valid_results(dataset, settings, test_share)
    target = dataset.target
    values = dataset.measured.values
    if dataset.wiring.meter and "valid" in dataset.detected:
        as_detected = settings.model_copy(update=dataset.detected)
        dataset = replace(
            dataset, wiring=make_wiring(dataset.samples, target, as_detected, recipe.finds_mode, True)
        )

    if settings.bounds and len(values):  # Noise may put some results beyond the bounds, but not half.
        median = np.median(values)
        if median != np.clip(median, *settings.bounds):
            raise UserError(
                f"{target!r} is usually {median:g}, which is outside `bounds=`.", "Give them in its unit."
            )
    if len(values) >= FEWEST_TO_SPLIT:
        dataset = _with_test_period(dataset, test_share)
        if dataset.horizon:
            check_pairs(dataset.grid, dataset.measured, dataset.rows, dataset.horizon, dataset.test_from)
        return dataset
    if settings.has_formula and not recipe.needs_results:
        return dataset
    remedies = [
        "Give more results in that span.",
        "Or start from `formula=` or `pump=`, with the default recipe.",
    ]
    if len(values) < usable_count:
        remedies.append(
            f"Only those with {settings.valid or dataset.detected['valid']} count: check `valid=`."
        )
    raise UserError(
        f"{target!r} has {len(values)} values on usable rows: too few, as a fit needs {FEWEST_TO_SPLIT}. "
        f"The plant data runs {span_of(dataset.samples)}.",
        *remedies,
    )


def _with_rows(sources: Sources, settings: Settings, test_share: float, finds_mode: bool) -> Dataset:
    """The chosen samples on their grid, with when the plant runs. It still has all results, and no test."""
    samples = sources.samples
    lab = sources.lab
    target = match_tag(settings.target, samples.tags) or settings.target
    if lab is None and not match_tag(target, [*samples.tags, *settings.derived]):
        if not settings.has_formula:
            with mistakes_in("target"):
                find_tag(target, samples.tags)  # It raises, and offers the nearest names.
        lab = NO_RESULTS
    metered = is_metered(sources, target, settings)
    wiring = make_wiring(samples, target, settings, finds_mode, metered)
    ruled_tags(settings, wiring, samples)  # A mistake in the rules is refused before any work.

    notes = [*samples.notes, *(lab.notes if lab else ())]
    samples = _chosen_samples(sources, settings, wiring, notes)
    grid, fill, rows = _on_grid(samples, wiring, sources.reading.period)
    if lab is None:
        measured = target_column(
            with_derived_target(samples, target, settings.derived), target, wiring.tags, grid
        )
    else:
        measured = lab
    expression = derived_target(samples, target, settings.derived)
    if expression and not metered:
        notes.append(f"{target} is {expression.shown()}. Its tags are inputs only if `inputs=` names them.")
    early = grid.on_rows(_early(measured, test_share))
    running = settings.running or find_running(rows, wiring.inputs, early, grid.period)
    rows = _without_inputs(rows)
    detected = {"running": running} if running and not settings.running else {}
    if detected:
        wiring = make_wiring(samples, target, settings.model_copy(update=detected), finds_mode, metered)
        rows = _without_inputs(fill_span(wiring, grid, fill, samples, rows.times, rows.first))
    notes.insert(0, _running_note(rows, running, bool(detected)))
    horizon = horizon_of(settings, sources, grid.period)
    if metered:
        notes.append(f"{target} is taken to be measured on line. If it comes from a lab, give `lab_delay=`.")
    sources = replace(sources, samples=samples)
    return Dataset(
        target, sources, wiring, grid, fill, rows, measured, NEVER, tuple(notes), detected, horizon
    )


def _with_usable_results(dataset: Dataset, settings: Settings) -> Dataset:
    """Only the results that fall on a running row within the span of the inputs' entries, and one per row."""
    grid = dataset.grid
    rows = dataset.rows
    measured = dataset.measured
    usable_rows = rows.running == 1
    entry_times = grid.row_time(dataset.samples.block.times[dataset.samples.has_entry(dataset.wiring.tags)])
    if len(entry_times):
        usable_rows &= (rows.times >= entry_times[0]) & (rows.times <= entry_times[-1])
    usable = grid.on_rows(measured).last_rows(rows.times, usable_rows, grid.period)[1]
    if dataset.sources.lab:
        usable &= _chosen_times(measured.middles, settings, dataset.sources.time)
        if not usable.all():
            dataset = dataset.noting(
                f"{(~usable).sum()} lab results fall outside the chosen, running rows and are not used."
            )
    return replace(dataset, measured=one_per_row(measured[usable], grid))


def _with_valid_results(dataset: Dataset, settings: Settings, test_share: float) -> Dataset:
    """Only the results that meet `valid=`, or else a condition that is detected for a meter that was off."""
    target = dataset.target
    measured = dataset.measured
    condition = settings.valid or find_valid(target, _early(measured, test_share).values)
    with mistakes_in("valid"):
        valid = valid_results(
            condition, target, measured, dataset.samples, dataset.grid, dataset.wiring.derived
        )
    note = (
        f"{(~valid).sum():,} values of {target} fail {condition}, and are neither learned from nor tested on."
    )
    if condition and not settings.valid:
        dataset = replace(dataset, detected=dataset.detected | {"valid": condition})
        note += " They stand apart at zero, as when a meter is off."
        note += " If they are true, give `valid=` the word always."
    return dataset if valid.all() else replace(dataset.noting(note), measured=measured[valid])


def _with_test_period(dataset: Dataset, test_share: float) -> Dataset:
    """Set the last results apart. Gross errors do not count toward their share."""
    measured = dataset.measured
    sound = measured[~gross_errors(measured.values) | meter_off(measured.values)]
    count = min(max(_FEWEST_TESTED, round(test_share * len(sound))), len(sound) // 2)
    dataset = replace(dataset, test_from=first_row(sound[-count:], dataset.grid))
    in_training = dataset.grid.result_time(measured.sampled) < dataset.test_from
    if len(np.unique(measured.values[in_training])) < 2:
        raise UserError(
            f"{dataset.target!r} is constant at {measured.values[0]:g} before the test period, so there is "
            "nothing to learn.",
            "Check the tag, or export a span in which it moves.",
        )
    return _without_holds(dataset, in_training) if dataset.sources.lab is None else dataset


def _without_holds(dataset: Dataset, in_training: Bools) -> Dataset:
    """Only the real results of a logged target that was held or interpolated between them.

    The training period alone decides whether it was, so that test values cannot change what is learned.
    """
    measured = dataset.measured
    real, note = real_results(measured.sampled[in_training], measured.values[in_training])
    if note is None:
        return dataset
    if real.sum() < _FEWEST_REAL_RESULTS:
        return dataset.noting(
            f"{dataset.target} looks held or interpolated between only {real.sum()} training results, too "
            "few to train on alone. Every row is used, so the counts overstate the evidence."
        )
    real_in_test = real_results(measured.sampled, measured.values)[0][~in_training]
    dataset = dataset.noting(f"{dataset.target}, in the training period: {note}")
    return replace(dataset, measured=measured[np.r_[real, real_in_test]])


def _on_grid(samples: Samples, wiring: Wiring, period: str | None) -> tuple[Grid, ForwardFill, Filled]:
    """The grid, the forward fill, and all rows. The first two are learned from the first 70% alone."""
    times = samples.block.times
    # That is clear of the test period, whose start is not known yet.
    early = replace(samples, block=samples.block[: max(2, len(times) * 7 // 10)]).select(wiring.tags)
    grid = learn_grid(early[:_GRID_ROWS], samples.on_change, parse_duration(period) if period else None)
    fill = learn_fill(grid.rows_of(early)[0], grid.period, samples.on_change)
    del early  # It is a copy of most of the data.
    rows, first = grid.rows_of(Block(times, np.empty((len(times), 0))))
    filled = fill_span(wiring, grid, fill, samples, rows.times, first)
    if wiring.running and not (filled.running == 1).any():
        raise UserError(f"`running=` {wiring.running.text} is never true in the data.", "Check it.")
    return grid, fill, filled


def _without_inputs(filled: Filled) -> Filled:
    return replace(Filled.empty(filled.times, filled.first, 0), running=filled.running)


def _early(results: LabResults, test_share: float) -> LabResults:
    """The results before the test period, with 5% to spare, since it moves as results are left out."""
    return results[np.arange(len(results)) < (0.95 - test_share) * len(results)]


def _running_note(rows: Filled, condition: str | None, is_detected: bool) -> str:
    if not condition:
        return "No stops were found, so every row counts as running. If the plant stops, give `running=`."
    share = f"{rows.stopped.mean():.1%} of the rows"
    if is_detected:
        return (
            f"The plant looks stopped in {share}: those without {condition}. "
            "If that is wrong, give `running=`."
        )
    return f"The plant runs when {condition}, and is stopped in {share}."


def _chosen_samples(sources: Sources, settings: Settings, wiring: Wiring, notes: list[str]) -> Samples:
    """The samples that `start=`, `end=` and `skip=` leave, less those with stray timestamps."""
    samples = sources.samples
    times = samples.block.times
    stray = strays(times)
    if stray.any():
        example = time_column(times[stray], samples.utc, samples.zone)[0]
        notes.append(
            f"{stray.sum()} rows are dated far from all the others, such as {example}, and are not used."
        )
    chosen = _chosen_times(times, settings, sources.time) & ~stray
    if not chosen.any():
        raise UserError(f"`start=`, `end=` and `skip=` leave no rows. The data runs {span_of(samples)}.")
    return samples if chosen.all() else keep_rows(samples, chosen, wiring.tags)


def _chosen_times(times: Ints, settings: Settings, read: ReadTime) -> Bools:
    chosen = within(times, settings, read)
    for span in settings.skip:
        start, end = span_times(span, read)
        chosen &= (times < start) | (times >= end)
    return chosen


def strays(times: Ints) -> Bools:
    """The few timestamps, such as 1970 or 2099, that lie further from the rest than the rest is long."""
    if len(times) <= 4 * _MOST_STRAYS:
        return np.zeros(len(times), bool)
    first, last = times[[_MOST_STRAYS, -1 - _MOST_STRAYS]]
    margin = max(float(last - first), 30 * DAY)
    return (times < first - margin) | (times > last + margin)
