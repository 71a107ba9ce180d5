"""The points of an assessment that are plotted."""

from dataclasses import dataclass

import numpy as np

from softgauge.fitting.assessment import Assessment
from softgauge.report.series import Band, Line, extremes, thin_band, thin_line
from softgauge.report.timeline import Timeline, make_timeline, stretch_numbers
from softgauge.sensor.sensor import Sensor
from softgauge.signals import Floats, Ints

MOST_POINTS = 8000
"""Of one line, in the test period and again before it."""
MOST_DOTS = 2000


@dataclass(frozen=True)
class Pairs:
    """Scored test results, with their estimates from the inputs alone."""

    times: Ints
    measured: Floats
    estimate: Floats


@dataclass(frozen=True)
class Trends:
    timeline: Timeline
    measured: Line
    dense: bool
    """The target has a value in most rows, so it is drawn as a line."""
    estimate: Line
    corrected: Line
    interval: Band
    corrected_interval: Band
    """Intervals and lab correction cover the test period only."""
    pairs: Pairs
    thinned: bool


def make_trends(assessment: Assessment, sensor: Sensor) -> Trends:
    rows, corrected, sheet = assessment.estimates, assessment.corrected, assessment.measured
    stretch, test = stretch_numbers(rows.times, sensor.period), len(rows) - len(corrected)
    row_times = sensor.cleaner.grid.result_time(sheet.sampled)
    row = np.minimum(rows.times.searchsorted(row_times), len(rows) - 1)
    on_row = rows.times[row] == row_times
    measured = np.full(len(rows), np.nan)
    measured[row[on_row]] = sheet.values[on_row]
    dense = bool(len(row) > 1 and np.median(np.diff(row)) <= 1)

    def line(values: Floats, most: int) -> Line:
        before, after = (
            thin_line(rows.times[part], values[part], stretch[part], most)
            for part in (slice(test), slice(test, None))
        )
        return before + Line(after.times[:1], np.full_like(after.values[:1], np.nan)) + after

    tested = corrected.times, stretch[test:]
    scored = row[assessment.scored]
    return Trends(
        timeline=make_timeline(rows.times, sensor.period),
        measured=line(measured, MOST_POINTS if dense else MOST_DOTS),
        dense=dense,
        estimate=line(rows.estimate, MOST_POINTS),
        corrected=thin_line(tested[0], corrected.estimate, tested[1], MOST_POINTS),
        interval=thin_band(tested[0], rows.lower[test:], rows.upper[test:], tested[1], MOST_POINTS // 2),
        corrected_interval=thin_band(
            tested[0], corrected.lower, corrected.upper, tested[1], MOST_POINTS // 2
        ),
        pairs=_thinned(Pairs(rows.times[scored], sheet.values[assessment.scored], rows.estimate[scored])),
        thinned=max(test, len(corrected)) > MOST_POINTS,
    )


def _thinned(pairs: Pairs) -> Pairs:
    """Mostly an even sample, which keeps the cloud's shape, with the worst errors and widest values added."""
    if len(pairs.times) <= MOST_DOTS:
        return pairs
    few = MOST_DOTS // 20
    even = np.linspace(0, len(pairs.times) - 1, MOST_DOTS - 2 * few).astype(np.int64)
    kept = np.unique(
        np.r_[even, extremes(pairs.estimate - pairs.measured, few), extremes(pairs.measured, few)]
    )
    return Pairs(pairs.times[kept], pairs.measured[kept], pairs.estimate[kept])
