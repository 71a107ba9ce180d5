"""The target's results: on which rows they fall, which are real, and which are gross errors."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median_low

import numpy as np
import pandas as pd

from softgauge.clean.expression import Expression, parse_expression
from softgauge.clean.grid import BRIDGED_ROWS, Grid, uniform_hold
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, LabResults, Samples, find_tag, match_tag, sample_interval
from softgauge.core.times import DAY, format_duration
from softgauge.correction.screening import outlier_log_densities
from softgauge.fitting import NEARLY_ALL
from softgauge.fitting.data.lines import FEWEST_CORNERS, corners, looks_interpolated
from softgauge.fitting.settings import mistakes_in
from softgauge.models.evidence import FEWEST_TO_LEARN

_REGULAR = 0.6
"""How regular a lab's schedule is at least, on a scale from chance at 0 to never late or missed at 1."""
_ONE_STEP = 1.5
"""Anything under this many steps, of the last digit or of the clock, rounds to one step."""
_LONGEST_RUN = 12
"""The most gross errors in a row. A departure that lasts for more results is a level of the plant's."""
_SURELY_SOUND = 0.8
"""The forward search starts from this share of the results, so up to a fifth may be gross errors."""
_SMALL_SAMPLE = 10
"""Few results understate a spread, so that of n results is multiplied by 1 + 10 / n."""


def derived_target(samples: Samples, target: str, derived: Mapping[str, str]) -> Expression | None:
    """The target's expression, if it is one of the `derived` tags."""
    name = match_tag(target, derived)
    if not name or match_tag(target, samples.tags):
        return None
    with mistakes_in("derived"):
        expression = parse_expression(derived[name], [*samples.tags, *derived], samples.states, slurry=True)
        for tag in expression.tags:
            if tag in derived:
                raise UserError(
                    f"The target {name!r} uses the derived tag {tag!r}.", "Write it out in plant tags."
                )
    return expression


def with_derived_target(samples: Samples, target: str, derived: Mapping[str, str]) -> Samples:
    """The samples with a column for the target, if it is derived. It has an entry when its rarest tag does.

    In a log of changes, it has one whenever any of its tags does.
    """
    expression = derived_target(samples, target, derived)
    if not expression:
        return samples
    block = samples.select(expression.tags)
    max_age = DAY if samples.on_change else BRIDGED_ROWS * sample_interval(samples)
    hold = uniform_hold(len(expression.tags), max_age, bridge=0)
    _, held, fresh = hold.apply(hold.start(), block)
    entered = fresh.any(axis=1) if samples.on_change else fresh[:, fresh.sum(axis=0).argmin()]
    column = np.where(entered, expression.evaluate(dict(zip(expression.tags, held.T, strict=True))), np.nan)
    values = np.column_stack([samples.block.values, column])
    return replace(samples, block=Block(block.times, values), tags=(*samples.tags, target))


def target_column(samples: Samples, target: str, inputs: tuple[str, ...], grid: Grid) -> LabResults:
    """A logged target's finite values as results. One scanned with a row's latest inputs takes its time."""
    block = samples.select([target])
    values = block.values[:, 0]
    row_times = grid.row_time(block.times)
    is_last_scan = samples.has_entry(inputs)
    is_last_scan[is_last_scan] = np.diff(row_times[is_last_scan], append=row_times[-1] + 1) > 0
    times = np.where(is_last_scan, row_times, block.times)
    results = LabResults.of(times, values, unit=samples.units.get(find_tag(target, samples.tags), ""))
    results = results[np.isfinite(values)]
    return results[results.sampled.argsort(kind="stable")]


def one_per_row(results: LabResults, grid: Grid) -> LabResults:
    """Of the results that share a row, only the one that was sampled nearest to its time."""
    row_times = grid.result_time(results.sampled)
    order = np.lexsort((np.abs(results.sampled - row_times), row_times))
    return results[order[np.unique(row_times[order], return_index=True)[1]]]


def first_row(results: LabResults, grid: Grid) -> int:
    """The time of the first row that the first of these results was sampled from."""
    return int(grid.result_time(results.sampled - np.maximum(results.spans - grid.period, 0))[0])


def gross_errors(values: Floats, least_spread: float = 0.0) -> Bools:
    """Which results, in order of sampling, are too far from their neighbours to be the plant's doing.

    This is a forward search (Atkinson and Riani) with the test that a sensor applies in service. The spread
    starts as that of the nearest results, and grows as others pass the test. So a long tail is kept, and
    only a gap in the distribution stops the search.
    """
    none = np.zeros(len(values), bool)
    if len(values) <= FEWEST_TO_LEARN:
        return none
    distance = np.abs(departures(values))
    sound = distance <= np.quantile(distance, _SURELY_SOUND)
    while spread := max(least_spread, values[sound].std() * (1 + _SMALL_SAMPLE / len(values))):
        as_shift, as_gross = outlier_log_densities(distance, spread)
        passed = ~sound & (as_shift >= as_gross)
        if not passed.any():
            return ~sound
        sound |= passed
    return none


def departures(values: Floats) -> Floats:
    """Each result less the median of those around it."""
    return values - pd.Series(values).rolling(2 * _LONGEST_RUN + 1, 1, center=True).median().to_numpy()


def real_results(times: Ints, values: Floats) -> tuple[Bools, str | None]:
    """Which `values` [rows] are a lab's real results, and a note if a historian filled in the others.

    Without a regular schedule, every finite value is a result.
    """
    finite = np.flatnonzero(np.isfinite(values))
    for verb, find in ("held", _held), ("interpolated", _interpolated):
        if schedule := find(times[finite], values[finite]):
            rows, interval = schedule
            real = np.isin(np.arange(len(values)), finite[rows])
            return real, (
                f"The target is {verb} between results about {format_duration(interval)} apart: "
                f"{real.sum():,} of its {len(finite):,} values are real results."
            )
    return np.isfinite(values), None


def _held(times: Ints, values: Floats) -> tuple[Ints, int] | None:
    """The rows of the real results and the time between them, if each is held until the next."""
    changes = np.flatnonzero(np.diff(values)) + 1
    interval = _regular_interval(times, changes)
    if not interval:
        return None
    # A slow signal that climbs through its last digit also changes at even intervals, but by one step.
    steps = np.abs(np.diff(values))[changes - 1]
    if np.mean(steps < _ONE_STEP * steps.min()) > NEARLY_ALL:
        return None
    # The value that a stretch of data opens with is older than its row, unless it lasts a full interval.
    period = np.median(np.diff(times))
    rows = np.r_[0, changes]
    opens_stretch = np.r_[True, np.diff(times)[changes - 1] > max(interval / 2, _ONE_STEP * period)]
    durations = np.diff(times[rows], append=times[-1])
    return rows[~opens_stretch | (np.abs(durations - interval) < period / 2)], interval


def _interpolated(times: Ints, values: Floats) -> tuple[Ints, int] | None:
    """The rows of the real results and the time between them, if straight lines join them."""
    rows = corners(times, values) if looks_interpolated(times, values) else None  # The second is quicker.
    if rows is None or not (interval := _regular_interval(times, rows)):
        return None
    phases = (times - times[0]) % interval
    corner_phases, counts = np.unique_counts(phases[rows])
    if counts.max() < len(rows) / 2:
        return rows, interval
    # Rounding blurs a shallow corner, so where the schedule is strict each corner moves to its nearest slot.
    # A slot that the lab missed is the nearest to no corner.
    slots = np.flatnonzero(phases == corner_phases[counts.argmax()])
    halfway = times[slots[:-1]] + np.diff(times[slots]) // 2
    return np.unique(slots[halfway.searchsorted(times[rows], "right")]), interval


def _regular_interval(times: Ints, rows: Ints) -> int | None:
    """The usual time between these rows, if they keep to it but for lateness and missed turns.

    The measure is the mean of cos(2 pi gap / interval), as in Rayleigh's test. Shifts of unequal length,
    such as 00:00, 09:00 and 15:00, show instead in rows that recur a day later more often than by chance.
    """
    if len(rows) < FEWEST_CORNERS:
        return None
    gaps = np.diff(times[rows])
    interval = median_low(gaps.tolist())
    if interval < _ONE_STEP * np.median(np.diff(times)):
        return None
    periodic = np.where(gaps < interval / 2, -1, np.cos(2 * np.pi * gaps / interval)).mean()
    chance = len(rows) / len(times)
    daily = (np.isin(times[rows] + DAY, times[rows]).mean() - chance) / (1 - chance)
    return interval if max(periodic, daily) > _REGULAR else None
