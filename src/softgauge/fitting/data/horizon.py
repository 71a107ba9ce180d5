"""What a forecast asks of the data: a horizon that fits its rows, and the pairs that lie a horizon apart."""

from dataclasses import replace

import numpy as np

from softgauge.clean.grid import Grid
from softgauge.clean.wiring import GridRows
from softgauge.core.arrays import Ints, rows_since_start
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults, sample_interval
from softgauge.core.times import format_duration, parse_duration
from softgauge.fitting.data.results import real_results, with_derived_target
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources
from softgauge.models.evidence import FEWEST_TO_LEARN

_MOST_ROWS_AHEAD = 3000
"""A forecast keeps several horizons of rows, which every scan copies."""


def is_metered(sources: Sources, target: str, settings: Settings) -> bool:
    """Whether a forecast's target is measured on line: in every row, or faster than a lab could give it."""
    if not settings.ahead or sources.lab is not None or settings.lab_delay:
        return False
    samples = with_derived_target(sources.samples, target, settings.derived)
    if target not in samples.tags:
        return False
    column = samples.select([target])
    early = column[: len(column) * 7 // 10]  # Clear of the test period.
    intervals = np.diff(early.times[real_results(early.times, early.values[:, 0])[0]])
    slowest = max(parse_duration(settings.lab_every) / 2, 2 * sample_interval(samples))
    metered = len(intervals) > 0 and bool(np.median(intervals) < slowest)
    if metered and settings.has_formula:
        raise UserError(
            f"{target} is measured, so its forecast starts from the meter, and not from a formula.",
            "Leave out `formula=` and `pump=`.",
            "If it comes from a lab, give `lab_delay=`.",
        )
    return metered


def horizon_of(settings: Settings, sources: Sources, period: int) -> int:
    """`ahead=` in nanoseconds, or zero without it."""
    if not settings.ahead:
        return 0
    if not (sources.samples.timed or sources.reading.period):
        raise UserError("The data has no times to count `ahead=` in.", "Give its rows' `period=`.")
    horizon = parse_duration(settings.ahead)
    rows = f"rows of {format_duration(period)}"
    if horizon % period or not horizon:
        nearest = format_duration(max(1, round(horizon / period)) * period)
        raise UserError(
            f"`ahead=` {settings.ahead} is not one or more whole {rows}.", f"Give one such as {nearest}."
        )
    if horizon > _MOST_ROWS_AHEAD * period:
        raise UserError(
            f"`ahead=` {settings.ahead} is {horizon // period:,} {rows}, and may be {_MOST_ROWS_AHEAD:,}.",
            "Set a longer `period=`.",
        )
    return horizon


def check_pairs(grid: Grid, results: LabResults, rows: GridRows, horizon: int, test_from: int) -> None:
    """Raise unless both the training and the test have results that a forecast could have been made for."""
    times = grid.result_time(results.sampled)
    times = times[_time_in_run(rows, times, grid.period) >= horizon]
    if (times < test_from).sum() < FEWEST_TO_LEARN or not (times >= test_from + horizon).any():
        raise UserError(
            f"Too few results follow {format_duration(horizon)} with no stop or gap, to train and test on.",
            "Give a shorter `ahead=`, or more data.",
        )


def _time_in_run(rows: GridRows, times: Ints, period: int) -> Ints:
    """How long the plant had run with no stop or gap, in the row at each of these times."""
    return rows_since_start(rows.first, rows.stopped)[rows.times.searchsorted(times, "right") - 1] * period


def changes_ahead(results: LabResults, rows: GridRows, period: int, horizon: int) -> LabResults:
    """Each result less the one that stood a horizon before it in the same run, dated at that earlier time."""
    made = results.sampled - horizon
    standing = results.sampled.searchsorted(made, "right") - 1
    elapsed = results.sampled - results.sampled[standing]
    unbroken = (standing >= 0) & (elapsed <= _time_in_run(rows, results.sampled, period))
    return replace(results, sampled=made, values=results.values - results.values[standing])[unbroken]
