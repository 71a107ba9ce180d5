"""The rows and target values that the user chose, with the test period set apart."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import Wiring
from softgauge.clean.grid import Grid, learn_grid
from softgauge.clean.learning import fill_inputs
from softgauge.errors import UserError
from softgauge.fitting.settings import Settings
from softgauge.fitting.wiring import make_wiring
from softgauge.historian.holds import real_results
from softgauge.historian.lab import LabSheet
from softgauge.historian.options import ReadOptions
from softgauge.historian.times import parse_time
from softgauge.historian.write import time_column
from softgauge.sensor.origin import require_times
from softgauge.signals import Bools, Ints, Samples, find_tag, match_tag, parse_duration

FEWEST_RESULTS = 30
_ENOUGH_REAL_RESULTS = 40


@dataclass(frozen=True)
class Sources:
    """What was read for a fit."""

    samples: Samples
    reading: ReadOptions
    lab: LabSheet | None = None

    def time(self, text: str) -> int:
        return parse_time(text, utc=self.samples.utc, timezone=self.reading.timezone)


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
    if not (chosen := _chosen(samples.block.times, sources, settings)).all():
        if not chosen.any():
            raise UserError(f"--from, --to and --skip leave no rows. The data runs {_span(samples)}.")
        samples = replace(samples, block=samples.block[chosen])
    period = sources.reading.period
    early = replace(samples, block=samples.block[: min(200_000, max(2, len(samples.block) * 7 // 10))])
    grid = learn_grid(
        early.select(wiring.tags), samples.on_change, parse_duration(period) if period else None
    )
    grid.check_size(samples.block.times)

    measured = lab or target_column(samples, target)
    usable = _chosen(measured.sampled, sources, settings) & _on_running_rows(measured, samples, wiring, grid)
    notes = [*samples.notes, *(lab.notes if lab else ())]
    if lab and (left_out := int((~usable).sum())):
        notes.append(f"{left_out} lab results fall outside the chosen, running rows and are not used.")
    measured = _subset(measured, usable)
    if len(measured.values) < FEWEST_RESULTS:
        raise UserError(
            f"{target!r} has {len(measured.values)} values on usable rows: too few, as a fit needs "
            f"{FEWEST_RESULTS}. The plant data runs {_span(samples)}; give more rows or results in that span."
        )
    test_from = int(grid.row_time(measured.sampled)[-max(5, round(test_share * len(measured.values)))])
    training = grid.row_time(measured.sampled) < test_from
    if not training.any() or np.ptp(measured.values[training]) == 0:
        raise UserError(
            f"{target!r} is constant at {measured.values[0]:g} before the test period, so there is nothing "
            "to learn. Check the tag, or export a span in which it moves."
        )
    if lab is None:
        measured = _without_holds(measured, training, target, notes)
    return Dataset(target, samples, wiring, grid, measured, test_from, tuple(notes))


def target_column(samples: Samples, target: str) -> LabSheet:
    block = samples.select([target])
    block = block[np.isfinite(block.values[:, 0])]
    return LabSheet(block.times, block.values[:, 0], unit=samples.units.get(find_tag(target, samples.tags)))


def _chosen(times: Ints, sources: Sources, settings: Settings) -> Bools:
    chosen = np.ones(len(times), bool)
    if settings.start:
        chosen &= times >= sources.time(settings.start)
    if settings.end:
        chosen &= times < _end(settings.end, sources)
    for span in settings.skip:
        # A date may have slashes of its own, so the middle one divides.
        parts = span.split("/")
        start, end = "/".join(parts[: len(parts) // 2]), "/".join(parts[len(parts) // 2 :])
        if len(parts) % 2 or sources.time(start) >= _end(end, sources):
            raise UserError(
                f"--skip {span!r} is not a span. Write it like 2024-03-14T08:00/2024-03-15T20:00."
            )
        chosen &= (times < sources.time(start)) | (times >= _end(end, sources))
    return chosen


def _end(text: str, sources: Sources) -> int:
    """Just after the time, or after the whole day if only a date is given."""
    time = sources.time(text)
    return time + 1 if ":" in text else time + parse_duration("1d")


def _on_running_rows(measured: LabSheet, samples: Samples, wiring: Wiring, grid: Grid) -> Bools:
    narrow = wiring.keeping(wiring.running.tags if wiring.running else wiring.inputs[:1])
    filled = fill_inputs(samples.select(narrow.tags), narrow, grid, samples.on_change)
    return np.isin(grid.row_time(measured.sampled), filled.rows.times[filled.running])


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
    return _subset(measured, np.r_[real, real_results(measured.sampled, measured.values)[0][~training]])


def _subset(sheet: LabSheet, chosen: Bools) -> LabSheet:
    available = None if sheet.available is None else sheet.available[chosen]
    return replace(sheet, sampled=sheet.sampled[chosen], values=sheet.values[chosen], available=available)


def _span(samples: Samples) -> str:
    first, last = time_column(samples.block.times[[0, -1]], samples.utc)
    return f"from {first} to {last}"
