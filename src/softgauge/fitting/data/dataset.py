"""The rows and results that a fit may use, with the test period set apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.flatline import meter_off
from softgauge.clean.grid import ForwardFill, Grid, learn_fill, learn_grid
from softgauge.clean.wiring import Filled, Wiring, fill_span
from softgauge.core.arrays import Bools, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import NO_RESULTS, Block, LabResults, Samples, find_tag, match_tag
from softgauge.core.times import DAY, NEVER, parse_duration, time_column
from softgauge.fitting import FEW_RESULTS, FEWEST_RESULTS
from softgauge.fitting.data.inputs import make_wiring
from softgauge.fitting.data.results import first_row, gross_errors, one_per_row, real_results, target_column
from softgauge.fitting.data.stops import find_running, find_valid, valid_results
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

ReadTime = Callable[[str, bool], int]
"""Reads a typed time, as a start or (with True) as an end."""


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

    @property
    def samples(self) -> Samples:
        return self.sources.samples

    def tested(self) -> LabResults:
        """The test period's results, at the times of their rows."""
        results = self.grid.on_rows(self.measured)
        return results[results.sampled >= self.test_from]


def make_dataset(sources: Sources, settings: Settings, test_share: float) -> Dataset:
    """The dataset that the settings choose, with the last `test_share` of its results as the test period."""
    from softgauge.fitting.recipes import named_recipe  # Slow to import, and an evaluation does without.

    recipe = named_recipe(settings.recipe)
    lab = sources.lab
    target = match_tag(settings.target, sources.samples.tags)
    if not target and lab is None:
        if not settings.has_formula:
            with mistakes_in("target"):
                find_tag(settings.target, sources.samples.tags)  # It raises, and offers the nearest names.
        lab = NO_RESULTS
    target = target or settings.target
    wiring = make_wiring(sources.samples, target, settings, recipe.finds_mode)
    ruled_tags(settings, wiring, sources.samples)  # A mistake in the rules is refused before any work.

    # The rows, and when the plant runs.
    notes = [*sources.samples.notes, *(lab.notes if lab else ())]
    samples = _chosen_samples(sources, settings, wiring, notes)
    sources = replace(sources, samples=samples)
    grid, fill, rows = _on_grid(samples, wiring, sources.reading.period)
    measured = target_column(samples, target, wiring.tags, grid) if lab is None else lab
    detected: dict[str, str] = {}
    early = grid.on_rows(_early(measured, test_share))
    running = settings.running or find_running(rows, wiring.inputs, early, grid.period)
    rows = _without_inputs(rows)
    if running and not settings.running:
        detected["running"] = running
        wiring = make_wiring(samples, target, settings.model_copy(update=detected), recipe.finds_mode)
        rows = _without_inputs(fill_span(wiring, grid, fill, samples, rows.times, rows.first))
    notes.insert(0, _running_note(rows, running, "running" in detected))

    # The results that fall on a running row, within the span of the inputs' entries.
    usable_rows = rows.running == 1
    entry_times = grid.row_time(samples.block.times[samples.has_entry(wiring.tags)])
    if len(entry_times):
        usable_rows &= (rows.times >= entry_times[0]) & (rows.times <= entry_times[-1])
    usable = grid.on_rows(measured).last_rows(rows.times, usable_rows, grid.period)[1]
    if lab:
        usable &= _chosen_times(lab.middles, settings, sources.time)
        if not usable.all():
            notes.append(
                f"{(~usable).sum()} lab results fall outside the chosen, running rows and are not used."
            )
    measured = one_per_row(measured[usable], grid)

    # Of those, the valid ones.
    condition = settings.valid or find_valid(target, _early(measured, test_share).values)
    if condition and not settings.valid:
        detected["valid"] = condition
    with mistakes_in("valid"):
        valid = valid_results(condition, target, measured, samples, grid, wiring.derived)
    if not valid.all():
        note = (
            f"{(~valid).sum():,} values of {target} fail {condition}, and are neither learned from nor "
            "tested on."
        )
        if not settings.valid:
            note += " They stand apart at zero, as when a meter is off."
            note += " If they are true, give `valid=` the word always."
        notes.append(note)
        measured = measured[valid]

    if settings.bounds and len(measured):  # Noise may put some results beyond the bounds, but not half.
        median = np.median(measured.values)
        if median != np.clip(median, *settings.bounds):
            raise UserError(
                f"{target!r} is usually {median:g}, which is outside `bounds=`.", "Give them in its unit."
            )

    test_from = NEVER
    if len(measured) >= FEWEST_RESULTS:
        test_from = _test_start(measured, grid, test_share)
        in_training = grid.result_time(measured.sampled) < test_from
        if len(np.unique(measured.values[in_training])) < 2:
            raise UserError(
                f"{target!r} is constant at {measured.values[0]:g} before the test period, so there is "
                "nothing to learn.",
                "Check the tag, or export a span in which it moves.",
            )
        if lab is None:
            measured = _without_holds(measured, in_training, target, notes)
    elif recipe.needs_results or not settings.has_formula:
        raise UserError(
            f"{target!r} has {len(measured)} values on usable rows: too few, as a fit needs "
            f"{FEWEST_RESULTS}. The plant data runs {span_of(samples)}.",
            "Give more results in that span.",
            "Or start from `formula=` or `pump=`, with the default recipe.",
            *([] if valid.all() else [f"Only those with {condition} count: check `valid=`."]),
        )
    return Dataset(target, sources, wiring, grid, fill, rows, measured, test_from, tuple(notes), detected)


def _on_grid(samples: Samples, wiring: Wiring, period: str | None) -> tuple[Grid, ForwardFill, Filled]:
    """The grid, the forward fill, and all rows. The first two are learned clear of the test period."""
    times = samples.block.times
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


def _test_start(measured: LabResults, grid: Grid, test_share: float) -> int:
    """The time of the test period's first row. Gross errors do not count toward its share of the results."""
    sound = measured[~gross_errors(measured.values) | meter_off(measured.values)]
    count = min(max(_FEWEST_TESTED, round(test_share * len(sound))), len(sound) // 2)
    return first_row(sound[-count:], grid)


def _without_holds(measured: LabResults, in_training: Bools, target: str, notes: list[str]) -> LabResults:
    """Only the real results of a logged target that was held or interpolated between them.

    The training period alone decides whether it was, so that test values cannot change what is learned.
    """
    real, note = real_results(measured.sampled[in_training], measured.values[in_training])
    if note is None:
        return measured
    if real.sum() < _FEWEST_REAL_RESULTS:
        notes.append(
            f"{target} looks held or interpolated between only {real.sum()} training results, too few to "
            "train on alone. Every row is used, so the counts overstate the evidence."
        )
        return measured
    notes.append(f"{target}, in the training period: {note}")
    real_in_test = real_results(measured.sampled, measured.values)[0][~in_training]
    return measured[np.r_[real, real_in_test]]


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
    with mistakes_in("start"):
        chosen = times >= (read(settings.start, False) if settings.start else times)
    if settings.end:
        with mistakes_in("end"):
            chosen &= times < read(settings.end, True)
    for span in settings.skip:
        start, end = span_times(span, read)
        chosen &= (times < start) | (times >= end)
    return chosen


def span_times(span: str, read: ReadTime) -> tuple[int, int]:
    """The start and the end of a typed span. Its dates may have slashes too, so the middle one divides."""
    parts = span.split("/")
    middle = len(parts) // 2
    with mistakes_in("skip"):
        if len(parts) % 2 == 0:
            start = read("/".join(parts[:middle]), False)
            end = read("/".join(parts[middle:]), True)
            if start < end:
                return start, end
        raise UserError(f"{span!r} is not a span.", "Write it like 2024-03-14T08:00/2024-03-15T20:00.")


def span_of(samples: Samples) -> str:
    """The words "from ... to ..." for the time that the samples cover."""
    first, last = time_column(samples.block.times[[0, -1]], samples.utc, samples.zone)
    return f"from {first} to {last}"


def strays(times: Ints) -> Bools:
    """The few timestamps, such as 1970 or 2099, that lie further from the rest than the rest is long."""
    if len(times) <= 4 * _MOST_STRAYS:
        return np.zeros(len(times), bool)
    first, last = times[[_MOST_STRAYS, -1 - _MOST_STRAYS]]
    margin = max(float(last - first), 30 * DAY)
    return (times < first - margin) | (times > last + margin)


def keep_rows(samples: Samples, kept: Bools, carried: tuple[str, ...]) -> Samples:
    """Only the `kept` rows. A `carried` tag that changed in a dropped span starts the next at that value."""
    block = samples.block[kept]
    kept_rows = np.flatnonzero(kept)
    dropped_from = np.r_[0, kept_rows[:-1] + 1]
    for row in np.flatnonzero(dropped_from < kept_rows):
        for column in map(samples.tags.index, carried):
            values = samples.block.values[dropped_from[row] : kept_rows[row] + 1, column]
            block.values[row, column] = np.r_[np.nan, values[~np.isnan(values)]][-1]
    return replace(samples, block=block)


__all__ = [
    "FEWEST_RESULTS",
    "Dataset",
    "first_row",
    "keep_rows",
    "make_dataset",
    "span_of",
    "span_times",
    "strays",
]
