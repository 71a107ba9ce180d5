"""The rows and target values that the user chose, with the test period set apart."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import Wiring
from softgauge.clean.grid import Grid, learn_grid
from softgauge.clean.learning import fill_inputs
from softgauge.errors import UserError
from softgauge.fitting.selection import chosen_times, keep_rows, strays
from softgauge.fitting.settings import Settings
from softgauge.fitting.targets import one_per_row, slips, subset, target_column
from softgauge.fitting.wiring import make_wiring
from softgauge.historian.holds import real_results
from softgauge.historian.lab import LabSheet
from softgauge.historian.options import ReadOptions
from softgauge.historian.times import parse_time
from softgauge.historian.write import time_column
from softgauge.sensor.origin import require_times
from softgauge.signals import Bools, Samples, find_tag, match_tag, parse_duration

FEWEST_RESULTS = 30
_ENOUGH_REAL_RESULTS = 40


@dataclass(frozen=True)
class Sources:
    """What was read for a fit."""

    samples: Samples
    reading: ReadOptions
    lab: LabSheet | None = None

    def time(self, text: str) -> int:
        return parse_time(
            text, utc=self.samples.utc, timezone=self.reading.timezone, offsets_s=self.samples.offsets_s
        )


@dataclass(frozen=True)
class Dataset:
    target: str
    samples: Samples
    wiring: Wiring
    grid: Grid
    measured: LabSheet
    """The target's values, whether from its column or from a lab file."""
    test_from: int
    """The time of the test period's first row. Nothing that is tested has learned from there on."""
    notes: tuple[str, ...]


def make_dataset(sources: Sources, settings: Settings, test_share: float) -> Dataset:
    samples, lab = sources.samples, sources.lab
    if lab is None:
        target = find_tag(settings.target, samples.tags)
    else:
        require_times(samples)
        target = match_tag(settings.target, samples.tags) or settings.target
    wiring = make_wiring(samples, target, settings)
    notes = [*samples.notes, *(lab.notes if lab else ())]
    samples = _chosen_samples(sources, settings, wiring, notes)
    period = sources.reading.period
    early = replace(samples, block=samples.block[: min(200_000, max(2, len(samples.block) * 7 // 10))])
    grid = learn_grid(
        early.select(wiring.tags), samples.on_change, parse_duration(period) if period else None
    )
    grid.check_size(samples.block.times)

    measured = lab or target_column(samples, target, wiring.tags, grid)
    usable = _on_usable_rows(measured, samples, wiring, grid)
    if lab:
        usable &= chosen_times(lab.sampled, settings, sources.time)
        if left_out := int((~usable).sum()):
            notes.append(f"{left_out} lab results fall outside the chosen, running rows and are not used.")
    measured = one_per_row(subset(measured, usable), grid)
    if len(measured.values) < FEWEST_RESULTS:
        raise UserError(
            f"{target!r} has {len(measured.values)} values on usable rows: too few, as a fit needs "
            f"{FEWEST_RESULTS}. The plant data runs {span_of(samples)}; give more results in that span."
        )
    test_from = int(grid.result_time(measured.sampled)[-max(5, round(test_share * len(measured.values)))])
    training = grid.result_time(measured.sampled) < test_from
    if not training.any() or np.ptp(measured.values[training]) == 0:
        raise UserError(
            f"{target!r} is constant at {measured.values[0]:g} before the test period, so there is nothing "
            "to learn. Check the tag, or export a span in which it moves."
        )
    if lab is None:
        measured = _without_holds(measured, training, target, notes)
    if odd := int(slips(measured.values[grid.result_time(measured.sampled) < test_from]).sum()):
        notes.append(
            f"{odd} values of {target} before the test period look mistyped, and are not trained on."
        )
    return Dataset(target, samples, wiring, grid, measured, test_from, tuple(notes))


def _chosen_samples(sources: Sources, settings: Settings, wiring: Wiring, notes: list[str]) -> Samples:
    samples, times = sources.samples, sources.samples.block.times
    if (stray := strays(times)).any():
        example = time_column(times[stray], samples.utc)[0]
        notes.append(
            f"{stray.sum()} rows are dated far from all the others, such as {example}, and are not used."
        )
    chosen = chosen_times(times, settings, sources.time) & ~stray
    if not chosen.any():
        raise UserError(f"--from, --to and --skip leave no rows. The data runs {span_of(samples)}.")
    return samples if chosen.all() else keep_rows(samples, chosen, wiring.tags)


def _on_usable_rows(measured: LabSheet, samples: Samples, wiring: Wiring, grid: Grid) -> Bools:
    """The results on rows where the plant runs, within the span in which the tags have entries."""
    narrow = wiring.keeping(wiring.running.tags if wiring.running else wiring.inputs[:1])
    filled = fill_inputs(samples.select(narrow.tags), narrow, grid, samples.on_change)
    entries = grid.row_time(samples.block.times[samples.has_entry(wiring.tags)])
    times = grid.result_time(measured.sampled)
    within = (times >= entries[0]) & (times <= entries[-1]) if len(entries) else True
    return np.isin(times, filled.rows.times[filled.running]) & within


def _without_holds(measured: LabSheet, training: Bools, target: str, notes: list[str]) -> LabSheet:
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
    return subset(measured, np.r_[real, real_results(measured.sampled, measured.values)[0][~training]])


def span_of(samples: Samples) -> str:
    first, last = time_column(samples.block.times[[0, -1]], samples.utc)
    return f"from {first} to {last}"
