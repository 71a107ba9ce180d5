"""A look at the data before any fit: its clock, its gaps, each tag's health, and what bears on a target."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.fill import learn_fill
from softgauge.clean.grid import BRIDGED_ROWS, learn_grid
from softgauge.fitting.dataset import Sources, make_dataset
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.fitting.survey import Stage, Survey, survey_tags
from softgauge.search.calls import one_thread
from softgauge.signals import Block, Bools, Floats, Ints, Samples, parse_duration

_FEWEST_FROZEN = 30
_FROZEN_FACTOR = 5
"""A tag is frozen when it repeats this many times longer than it nearly ever does."""
_RESTING_VISITS = 3


@dataclass(frozen=True)
class Stretch:
    start: int
    duration: int


@dataclass(frozen=True)
class TagHealth:
    tag: str
    unit: str
    range: tuple[float, float, float] | None
    """The lowest, median and highest good reading, if there is one."""
    good: int
    bad: int
    missing: int
    """Counts of the data's rows."""
    stretches: dict[str, list[Stretch]]
    """Those in which it was "bad", "missing" or "frozen". Gaps in the whole data do not count."""


@dataclass(frozen=True)
class Inspection:
    samples: Samples
    period: int
    gaps: list[Stretch]
    tags: list[TagHealth]


@dataclass(frozen=True)
class TargetInspection:
    """What a fit with the same settings would find, before it learns anything."""

    target: str
    recipe: str
    training_results: int
    test_results: int
    test_from: int
    survey: Survey
    notes: tuple[str, ...]


def inspect_samples(samples: Samples, period: str | None = None) -> Inspection:
    block = samples.block
    grid = learn_grid(block, samples.on_change, parse_duration(period) if period else None)
    grid.check_size(block.times)
    tags = []
    # A tag at a time, so that no second copy of a large table is made.
    for tag, column in zip(samples.tags, block.values.T, strict=True):
        _, rows, first = grid.apply(grid.start(1), grid.closed(Block(block.times, column[:, None])))
        max_age_rows = int(learn_fill(rows, grid.period, samples.on_change).max_age[0]) // grid.period
        found = _outages(rows.values[:, 0], max_age_rows) | {"frozen": _frozen(rows.values[:, 0], first)}
        stretches = {
            kind: [Stretch(int(rows.times[row]), int(length) * grid.period) for row, length in spans]
            for kind, spans in found.items()
        }
        tags.append(_health(tag, samples.units.get(tag, ""), column, stretches))
    silences = np.flatnonzero(np.diff(grid.row_number(block.times)) > grid.max_gap + 1)
    gaps = [Stretch(int(block.times[i]), int(block.times[i + 1] - block.times[i])) for i in silences]
    return Inspection(samples, grid.period, gaps, tags)


def inspect_target(sources: Sources, settings: Settings) -> TargetInspection:
    recipe = recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    training = Stage(dataset, dataset.test_from)
    with one_thread():
        survey = survey_tags(training, recipe.cleaning, recipe.selects_tags, settings)
    seen = len(training.measured()[0])
    counts = seen, len(dataset.measured.values) - seen
    return TargetInspection(
        dataset.target, settings.recipe, *counts, dataset.test_from, survey, dataset.notes
    )


def _health(tag: str, unit: str, column: Floats, stretches: dict[str, list[Stretch]]) -> TagHealth:
    good, missing = column[np.isfinite(column)], int(np.isnan(column).sum())
    spread = (float(good.min()), float(np.median(good)), float(good.max())) if len(good) else None
    return TagHealth(tag, unit, spread, len(good), len(column) - len(good) - missing, missing, stretches)


def _outages(column: Floats, max_age_rows: int) -> dict[str, Ints]:
    """First rows and lengths [stretches, 2] of the outages that are too long to be filled."""
    edges = np.r_[-1, np.flatnonzero(np.isfinite(column)), len(column)]
    starts, stops = edges[:-1] + 1, edges[1:]
    bad_rows = np.r_[np.flatnonzero(np.isinf(column)), len(column)]
    bad_from = bad_rows[bad_rows.searchsorted(starts)]
    bad = stops - bad_from > BRIDGED_ROWS
    missing = ~bad & (stops - starts > max_age_rows)
    return {
        "bad": np.column_stack([bad_from, stops - bad_from])[bad],
        "missing": np.column_stack([starts, stops - starts])[missing],
    }


def _frozen(column: Floats, first: Bools) -> Ints:
    """First rows and lengths [stretches, 2] of repeats that are unlike the tag.

    Zero, the ends of its range and values that it keeps returning to are a plant at rest, not a stuck signal.
    """
    rows = np.flatnonzero(np.isfinite(column))
    if not len(rows):
        return np.zeros((0, 2), np.int64)
    values, stretch = column[rows], np.cumsum(first)[rows]
    starts = np.flatnonzero(np.r_[True, (np.diff(values) != 0) | (np.diff(stretch) != 0)])
    repeats, level = np.diff(starts, append=len(rows)), values[starts]
    long = repeats >= max(_FEWEST_FROZEN, _FROZEN_FACTOR * np.quantile(repeats, 0.99, method="lower"))
    levels, visits = np.unique(level[long], return_counts=True)
    resting = np.r_[0, values.min(), values.max(), levels[visits >= _RESTING_VISITS]]
    lengths = rows[starts + repeats - 1] - rows[starts] + 1
    return np.column_stack([rows[starts], lengths])[long & ~np.isin(level, resting)]
