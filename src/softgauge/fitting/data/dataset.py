"""The rows and target values that the user chose, with the test period set apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.fill import ForwardFill, learn_fill
from softgauge.clean.grid import Grid, learn_grid
from softgauge.clean.wiring import Filled, Wiring, fill_span
from softgauge.core.errors import UserError
from softgauge.core.labs import NO_RESULTS, LabResults
from softgauge.core.signals import Block, Bools, Ints, Samples, find_tag, match_tag
from softgauge.core.text import counted
from softgauge.core.times import DAY, NEVER, parse_duration, time_column
from softgauge.fitting.data.holds import real_results
from softgauge.fitting.data.stops import find_running, find_valid, valid_results
from softgauge.fitting.data.targets import one_per_row, slips, target_column
from softgauge.fitting.data.wiring import make_wiring
from softgauge.fitting.rules import named_tags
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources

FEWEST_RESULTS = 8
_ENOUGH_REAL_RESULTS = 40
ReadTime = Callable[[str, bool], int]
"""Reads a typed time, as a start or (with True) as an end."""
_MOST_STRAYS = 5


@dataclass(frozen=True)
class Dataset:
    target: str
    sources: Sources
    """Of the chosen rows."""
    wiring: Wiring
    grid: Grid
    fill: ForwardFill
    rows: Filled
    """Every row, without its inputs: `Stage.filled` gives those."""
    measured: LabResults
    """The target's values, whether from its column or from a lab file."""
    test_from: int
    """The time of the test period's first row. Nothing that is tested has learned from there on.

    `NEVER` where a formula has too few results for a test period.
    """
    notes: tuple[str, ...]
    found: Mapping[str, str]
    """The conditions `running` and `valid`, where they were not given but found."""

    @property
    def samples(self) -> Samples:
        return self.sources.samples

    def tested(self) -> LabResults:
        """The test period's results, at the times of their rows."""
        results = self.grid.on_rows(self.measured)
        return results[results.sampled >= self.test_from]


def make_dataset(sources: Sources, settings: Settings, test_share: float) -> Dataset:
    samples, lab = sources.samples, sources.lab
    from_knowledge = bool(settings.formula or settings.pump) and settings.recipe == "auto"
    if lab is None and from_knowledge and not match_tag(settings.target, samples.tags):
        lab = NO_RESULTS
    if lab is None:
        target = find_tag(settings.target, samples.tags)
    else:
        target = match_tag(settings.target, samples.tags) or settings.target
    wiring = make_wiring(samples, target, settings)
    named_tags(settings, wiring, samples)
    notes = [*samples.notes, *(lab.notes if lab else ())]
    samples = _chosen_samples(sources, settings, wiring, notes)
    grid, fill, filled = _filled(samples, wiring, sources.reading.period)
    measured = target_column(samples, target, wiring.tags, grid) if lab is None else lab
    found: dict[str, str] = {}
    if not settings.running and (
        running := _stops(filled, wiring, _early(grid.on_rows(measured), test_share), grid.period)
    ):
        found["running"] = running
        wiring = make_wiring(samples, target, settings.model_copy(update=found))
        filled = _without_inputs(filled)
        filled = fill_span(wiring, grid, fill, samples, filled.times, filled.first)
        notes.append(
            f"The plant looks stopped in {(filled.running == 0).mean():.1%} of the rows: those without "
            f"{running}. They are not learned from, and get no estimate. If that is wrong, give `running=` "
            "another condition, or the word always."
        )
    rows = _without_inputs(filled)
    del filled
    entries = grid.row_time(samples.block.times[samples.has_entry(wiring.tags)])
    usable = grid.on_rows(measured).last_rows(rows.times, _usable_rows(rows, entries), grid.period)[1]
    if lab:
        usable &= chosen_times(lab.middles, settings, sources.time)
        if left_out := int((~usable).sum()):
            notes.append(f"{left_out} lab results fall outside the chosen, running rows and are not used.")
    measured = one_per_row(measured[usable], grid)
    if not settings.valid and (valid := find_valid(target, _early(measured, test_share).values)):
        found["valid"] = valid
    condition = settings.valid or found.get("valid")
    if not (counts := valid_results(condition, target, measured, samples, grid, wiring.derived)).all():
        notes.append(_invalid_note(target, int((~counts).sum()), str(condition), "valid" in found))
        measured = measured[counts]
    if len(measured) < FEWEST_RESULTS and from_knowledge:
        sources = replace(sources, samples=samples)
        return Dataset(target, sources, wiring, grid, fill, rows, measured, NEVER, tuple(notes), found)
    if len(measured) < FEWEST_RESULTS:
        raise UserError(
            f"{target!r} has {len(measured)} values on usable rows: too few, as a fit needs "
            f"{FEWEST_RESULTS}. The plant data runs {span_of(samples)}; give more results in that span, "
            "or start from `formula=` or [pump]."
            + (f" Only those with {condition} count: check `valid=`." if not counts.all() else "")
        )
    tested = min(max(5, round(test_share * len(measured))), len(measured) // 2)
    test_from = first_row(measured[-tested:], grid)
    training = grid.result_time(measured.sampled) < test_from
    if not training.any() or np.ptp(measured.values[training]) == 0:
        raise UserError(
            f"{target!r} is constant at {measured.values[0]:g} before the test period, so there is nothing "
            "to learn. Check the tag, or export a span in which it moves."
        )
    if lab is None:
        measured = _without_holds(measured, training, target, notes)
    if odd := int(slips(measured.values[grid.result_time(measured.sampled) < test_from]).sum()):
        notes.append(f"Not trained on, as mistyped: {counted(odd, 'value')} of {target}.")
    return Dataset(
        target,
        replace(sources, samples=samples),
        wiring,
        grid,
        fill,
        rows,
        measured,
        test_from,
        tuple(notes),
        found,
    )


def _early(results: LabResults, test_share: float) -> LabResults:
    """Those before the test period, with room for it to move as results are left out."""
    return results[np.arange(len(results)) < (0.95 - test_share) * len(results)]


def _stops(filled: Filled, wiring: Wiring, early: LabResults, period: int) -> str | None:
    rows = slice(filled.times.searchsorted(early.sampled[-1], "right") if len(early) else 0)
    return find_running(filled.part(rows), wiring.inputs, early, period)


def _invalid_note(target: str, count: int, condition: str, found: bool) -> str:
    note = f"{count:,} values of {target} fail {condition}, and are neither learned from nor tested on."
    why = (
        " They stand apart at zero, as when a meter is off. If they are true, give `valid=` the word always."
    )
    return note + why * found


def first_row(results: LabResults, grid: Grid) -> int:
    """The time of the first row that the first of these results was sampled from."""
    return int(grid.result_time(results.sampled - np.maximum(results.spans - grid.period, 0))[0])


def _chosen_samples(sources: Sources, settings: Settings, wiring: Wiring, notes: list[str]) -> Samples:
    samples, times = sources.samples, sources.samples.block.times
    if (stray := strays(times)).any():
        example = time_column(times[stray], samples.utc, samples.zone)[0]
        notes.append(
            f"{stray.sum()} rows are dated far from all the others, such as {example}, and are not used."
        )
    chosen = chosen_times(times, settings, sources.time) & ~stray
    if not chosen.any():
        raise UserError(f"`start=`, `end=` and `skip=` leave no rows. The data runs {span_of(samples)}.")
    return samples if chosen.all() else keep_rows(samples, chosen, wiring.tags)


def _filled(samples: Samples, wiring: Wiring, period: str | None) -> tuple[Grid, ForwardFill, Filled]:
    """The grid and the ages of readings come from the first 70% of the samples, clear of the test period."""
    times = samples.block.times
    early = replace(samples, block=samples.block[: max(2, len(times) * 7 // 10)]).select(wiring.tags)
    grid = learn_grid(early[:200_000], samples.on_change, parse_duration(period) if period else None)
    rows, first = grid.rows_of(Block(times, np.empty((len(times), 0))))
    fill = learn_fill(grid.rows_of(early)[0], grid.period, samples.on_change)
    del early
    filled = fill_span(wiring, grid, fill, samples, rows.times, first)
    if wiring.running and not (filled.running == 1).any():
        raise UserError(f"`running=` {wiring.running.text} is never true in the data. Check it.")
    return grid, fill, filled


def _without_inputs(filled: Filled) -> Filled:
    return replace(Filled.empty(filled.times, filled.first, 0), running=filled.running)


def _usable_rows(rows: Filled, entries: Ints) -> Bools:
    """Those in which the plant runs, within the span of the rows that have `entries`."""
    within = (rows.times >= entries[0]) & (rows.times <= entries[-1]) if len(entries) else True
    return (rows.running == 1) & within


def _without_holds(measured: LabResults, training: Bools, target: str, notes: list[str]) -> LabResults:
    """The training rows alone decide whether the column was held, so that test values cannot change them."""
    real, note = real_results(measured.sampled[training], measured.values[training])
    if note is None:
        return measured
    if real.sum() < _ENOUGH_REAL_RESULTS:
        notes.append(
            f"{target} looks held or interpolated between only {real.sum()} training results, too few to "
            "train on alone. Every row is used, so the counts overstate the evidence."
        )
        return measured
    notes.append(f"{target}, in the training period: {note}")
    return measured[np.r_[real, real_results(measured.sampled, measured.values)[0][~training]]]


def span_of(samples: Samples) -> str:
    first, last = time_column(samples.block.times[[0, -1]], samples.utc, samples.zone)
    return f"from {first} to {last}"


def chosen_times(times: Ints, settings: Settings, read: ReadTime) -> Bools:
    chosen = np.ones(len(times), bool)
    if settings.start:
        chosen &= times >= read(settings.start, False)
    if settings.end:
        chosen &= times < read(settings.end, True)
    for span in settings.skip:
        start, end = span_times(span, read)
        chosen &= (times < start) | (times >= end)
    return chosen


def span_times(span: str, read: ReadTime) -> tuple[int, int]:
    # A date may have slashes of its own, so the middle one divides.
    parts = span.split("/")
    start, end = "/".join(parts[: len(parts) // 2]), "/".join(parts[len(parts) // 2 :])
    if len(parts) % 2 or read(start, False) >= read(end, True):
        raise UserError(f"`skip=` {span!r} is not a span. Write it like 2024-03-14T08:00/2024-03-15T20:00.")
    return read(start, False), read(end, True)


def strays(times: Ints) -> Bools:
    """The few stamps, such as 1970 or 2099, that lie further from the rest than the rest is long."""
    if len(times) <= 4 * _MOST_STRAYS:
        return np.zeros(len(times), bool)
    first, last = times[_MOST_STRAYS], times[-1 - _MOST_STRAYS]
    reach = max(float(last - first), 30 * DAY)
    return (times < first - reach) | (times > last + reach)


def keep_rows(samples: Samples, kept: Bools, carried: tuple[str, ...]) -> Samples:
    """Only these rows. A `carried` tag that changed in a dropped span starts the next at that value."""
    values, places = samples.block.values[kept], np.flatnonzero(kept)
    dropped_from = np.r_[0, places[:-1] + 1]
    for row in np.flatnonzero(dropped_from < places):
        for column in map(samples.tags.index, carried):
            entries = samples.block.values[dropped_from[row] : places[row] + 1, column]
            values[row, column] = next(iter(entries[~np.isnan(entries)][::-1]), np.nan)
    return replace(samples, block=Block(samples.block.times[kept], values))
