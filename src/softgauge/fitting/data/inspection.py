"""A look at the data before any fit: its gaps, each tag's health, and what a fit of a target would find."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from softgauge.clean.flatline import learn_frozen_check
from softgauge.clean.grid import BRIDGED_ROWS, Grid, learn_fill, learn_grid
from softgauge.core.arrays import Bools, Floats, Ints, true_runs
from softgauge.core.samples import Block, Samples
from softgauge.core.times import NEVER, parse_duration
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.learning import Past
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources

if TYPE_CHECKING:
    from softgauge.fitting.data.survey import Survey


@dataclass(frozen=True)
class Episode:
    """A gap in the data, or a fault of one tag. Its times are in nanoseconds."""

    start: int
    duration: int


@dataclass(frozen=True)
class TagHealth:
    """One tag's range and faults."""

    tag: str
    unit: str
    range: tuple[float, float, float] | None
    """The lowest, median and highest good reading. None if it has none, or holds states."""
    good: int
    bad: int
    missing: int
    """These three count the data's rows."""
    faults: dict[str, list[Episode]]
    """When it was "bad", "missing" and "frozen". Gaps in the whole data do not count."""


@dataclass(frozen=True)
class Inspection:
    """The data with its period, its gaps, and the health of each tag."""

    samples: Samples
    period: int
    gaps: list[Episode]
    tags: list[TagHealth]


@dataclass(frozen=True)
class TargetInspection:
    """What a fit with the same settings would find, before it learns anything."""

    target: str
    recipe: str
    training_results: int
    test_results: int
    test_from: int
    survey: "Survey"
    notes: tuple[str, ...]


def inspect_samples(samples: Samples, period: str | None = None) -> Inspection:
    """Inspect the data on a grid of this period, or else of its own."""
    block = samples.block
    grid = learn_grid(block, samples.on_change, parse_duration(period) if period else None)
    gap_starts = np.flatnonzero(grid.gaps(block.times))
    gaps = map(Episode, block.times[gap_starts].tolist(), np.diff(block.times)[gap_starts].tolist())
    # One tag at a time, so that no second copy of a large table is made.
    tags = [
        _health(samples, tag, column, grid) for tag, column in zip(samples.tags, block.values.T, strict=True)
    ]
    return Inspection(samples, grid.period, list(gaps), tags)


def inspect_target(sources: Sources, settings: Settings) -> TargetInspection:
    """Take a fit's steps up to the survey of its tags."""
    # The machinery of a fit takes a second to import, which a look at the data alone should not pay.
    from softgauge.fitting.data.survey import Survey, survey_tags
    from softgauge.fitting.recipes import recipe_for
    from softgauge.parallel import one_thread

    recipe = recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    past = Past(dataset, dataset.test_from)
    survey = Survey(dataset.wiring, (), (), {}, None)  # A start from a formula has too few results for one.
    if dataset.test_from != NEVER:
        with one_thread():
            survey = survey_tags(past, recipe.cleaning, recipe.selects_tags, settings)
    counts = len(past.results()), len(dataset.tested())
    notes = (*dataset.notes, *survey.notes)
    return TargetInspection(dataset.target, settings.recipe, *counts, dataset.test_from, survey, notes)


def _health(samples: Samples, tag: str, column: Floats, grid: Grid) -> TagHealth:
    rows, first = grid.rows_of(Block(samples.block.times, column[:, None]))
    fill = learn_fill(rows, grid.period, samples.on_change)
    faults = _outages(rows.values[:, 0], fill.max_age[0] // grid.period)
    faults["frozen"] = _frozen(fill.apply(fill.start(), rows)[1], first, grid.period)
    episodes = {
        kind: [Episode(int(rows.times[start]), (stop - start) * grid.period) for start, stop in runs.tolist()]
        for kind, runs in faults.items()
    }
    good = column[np.isfinite(column)]
    extent = None
    if tag in samples.states:
        episodes["frozen"] = []
    elif len(good):
        extent = float(good.min()), float(np.median(good)), float(good.max())
    missing = int(np.isnan(column).sum())
    bad = len(column) - len(good) - missing
    return TagHealth(tag, samples.units.get(tag, ""), extent, len(good), bad, missing, episodes)


def _outages(column: Floats, max_age_rows: int) -> dict[str, Ints]:
    """The start and stop rows [outages, 2] of the "bad" and "missing" runs that are too long to be filled."""
    starts, stops = true_runs(~np.isfinite(column)).T
    bad_rows = np.r_[np.flatnonzero(np.isinf(column)), len(column)]
    first_bad = bad_rows[bad_rows.searchsorted(starts)]
    bad = stops - first_bad > BRIDGED_ROWS
    missing = ~bad & (stops - starts > max_age_rows)
    return {"bad": np.c_[first_bad, stops][bad], "missing": np.c_[starts, stops][missing]}


def _frozen(values: Floats, first: Bools, period: int) -> Ints:
    """The start and stop rows [runs, 2] in which a sensor would call a tag's `values` [rows, 1] frozen."""
    gaps = np.flatnonzero(first)[1:]
    parted = np.insert(values, gaps, np.nan, axis=0)  # So that no run reaches across a gap.
    runs = true_runs(learn_frozen_check(parted, period).in_hindsight(parted)[:, 0])
    inserted_rows = gaps + np.arange(len(gaps))
    return runs - inserted_rows.searchsorted(runs)
