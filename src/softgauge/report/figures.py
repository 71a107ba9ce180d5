"""The charts of a fit's report: its estimates beside the measurements, its gains, and its training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.gains import StepResponse
from softgauge.core.arrays import Floats
from softgauge.core.times import SECOND, UNITS
from softgauge.core.words import Clock, setting_text, signed, with_unit
from softgauge.report.charts import COLOURS, Chart, Lane, Series, TimeAxis
from softgauge.report.limits import limit_lines
from softgauge.report.summary import Period
from softgauge.sensor.quality import STOPPED

if TYPE_CHECKING:
    from softgauge.fitting.method import Curve
    from softgauge.search.runner import SearchResult, Trial

_PERIOD_COLOURS = {"validation": "orange", "test": "blue"}
_MOST_DOTS = 2000
"""More would only blot a parity plot."""
_SOLID_DOTS = 100
"""More are drawn translucent, so that the plot shows where they are dense."""
_SETTLED = 0.03
"""A response has settled once it is within this share of the strongest one's effect."""
_LOG_RATIO = 5
"""Scores this far apart go on a logarithmic scale, or the poor ones would flatten the good."""


def trend_chart(assessment: Assessment, periods: Sequence[Period], axis: TimeAxis) -> Chart:
    """Estimates and measurements over time, with the errors below. The page shows one group at a time."""
    sensor = assessment.sensor
    rows = assessment.estimates
    results = assessment.measured
    last_row, has_row = results.last_rows(rows.times, np.ones(len(rows), bool), sensor.period)
    # A meter's zeros in a stop would flatten the rest, and the stop is shaded anyway.
    meter_off = np.isnan(rows.estimate[last_row]) & sensor.profile.near_zero(results.values)
    results = results[has_row & ~meter_off]

    shades = _shades(assessment, periods, axis)
    starts = axis.place([period.first for period in periods])
    marks = Series("marks", "", "grey", starts, notes=[period.name for period in periods])
    measured = axis.results("Measured", "ink", results, sensor.period)
    levels = [Series("levels", "", "ink", y=np.zeros(1))]
    tolerance = assessment.settings.tolerance
    if tolerance:
        levels.append(Series("levels", "", "ink", y=np.array([-tolerance, tolerance]), variant="dashed"))

    interval = f"{assessment.coverage.level * 100:g}% interval"
    bands, lines, errors = [], [], []
    noun = "Forecast" if sensor.horizon else "Estimate"
    for group, name, colour, run in (
        ("alone", noun, "blue", rows),
        ("with lab", f"{noun} with lab correction", "green", assessment.corrected),
    ):
        test = run.since(periods[-1].first)
        bands.append(axis.series("band", interval, colour, test.times, test.lower, test.upper, group=group))
        lines.append(axis.series("line", name, colour, run.times, run.estimate, group=group))
        error = replace(results, values=results.means_of(run.times, run.estimate) - results.values)
        errors.append(axis.results("", colour, error, sensor.period, group=group))
    limits = limit_lines(assessment.settings.by_side.values())
    title = with_unit(sensor.target, sensor.unit)
    lanes = [
        Lane(title, [*shades, marks, *bands, *limits, measured, *lines], height=310, clips_outliers=True),
        Lane("Error", [*shades, *levels, *errors], height=110, clips_outliers=True),
    ]
    return axis.chart(lanes, assessment.clock)


def _shades(assessment: Assessment, periods: Sequence[Period], axis: TimeAxis) -> list[Series]:
    """The validation and test periods, and the times without an estimate by their cause."""
    rows = assessment.estimates
    shades = [
        axis.shade("", _PERIOD_COLOURS[period.name], np.array([[period.first, period.last]]), "pale")
        for period in periods
        if period.name in _PERIOD_COLOURS
    ]
    blank = np.isnan(rows.estimate)
    around = np.array([-1, 1]) * assessment.sensor.period // 2
    spans = rows.times[blank, None] + around
    stopped = rows.reason[blank] == STOPPED
    return [
        *shades,
        axis.shade("No data", "gap", axis.gaps),
        axis.shade("Stopped", "stopped", spans[stopped]),
        axis.shade("No forecast" if assessment.sensor.horizon else "Inputs lost", "bad", spans[~stopped]),
    ]


def parity_chart(measured: Floats, estimates: Floats, unit: str) -> Chart:
    """Each estimate against its result. Of many, it shows an even sample and the worst errors."""
    ends = np.quantile([measured, estimates], [0, 1])
    even = np.linspace(0, len(measured) - 1, _MOST_DOTS).astype(np.int64)
    worst = np.argsort(np.abs(estimates - measured))[-_MOST_DOTS // 20 :]
    shown = np.union1d(even, worst)
    variant = "cloud" if len(shown) > _SOLID_DOTS else ""
    dots = Series("dots", "", "blue", measured[shown], estimates[shown], variant=variant)
    perfect = Series("line", "", "ink", ends, ends, variant="thin")
    return Chart(with_unit("Measured", unit), [Lane(with_unit("Estimate", unit), [dots, perfect])])


def step_chart(responses: Sequence[StepResponse], clock: Clock, unit: str) -> Chart:
    """Step responses, the strongest first. The axis ends soon after the slowest has settled."""
    settling_rows = 8  # Even an instant response gets an axis of some length.
    for response in responses:
        unsettled = np.abs(response.change - response.gain) * response.step > _SETTLED * responses[0].effect
        settling_rows = response.lags[unsettled].max(initial=settling_rows)
    rows = 1.3 * settling_rows
    long_enough = ((name, size) for name, size in UNITS.items() if rows * clock.period >= 3 * size)
    time_unit, size = ("rows", clock.row_interval) if clock.row_interval else next(long_enough, ("s", SECOND))
    scale = clock.period / size
    lines = [
        Series(
            "line",
            f"{response.tag} {signed(response.step, 2)}",
            colour,
            scale * np.r_[-rows, -1, response.lags, max(rows, response.lags[-1])],
            response.step * np.r_[0, 0, response.change, response.gain],
        )
        for response, colour in zip(responses, COLOURS, strict=False)
    ]
    lane = Lane(with_unit("Change of the estimate", unit), lines)
    return Chart(f"Time after the step ({time_unit})", [lane], [-0.05 * scale * rows, scale * rows])


def curve_chart(curve: "Curve", unit: str) -> Chart:
    """A network's errors after each epoch, with a ring at the epoch that was kept."""
    epochs = np.arange(1, len(curve.training) + 1)
    errors = np.array(curve.validation)
    training = Series("line", "Training", "grey", epochs, np.array(curve.training), variant="dotted")
    validation = Series("line", "Validation", "blue", epochs[: len(errors)], errors, variant="dotted")
    best = slice(curve.kept_epoch - 1, min(curve.kept_epoch, len(errors)))
    kept = Series("dots", "Kept", "orange", epochs[best], errors[best], variant="ring")
    return Chart("Epoch", [Lane(with_unit("RMSE", unit), [training, validation, kept])], whole_numbers=True)


def search_chart(search: "SearchResult", unit: str) -> Chart:
    """Each trial's score, coloured by the stage of the search that proposed it."""
    finished = [trial for trial in search.trials if trial.state == "complete"]
    pruned = [trial for trial in search.trials if trial.state == "pruned"]
    series = [_trial_dots("Stopped early", "grey", pruned)]
    for stage, colour in zip(dict.fromkeys(trial.stage for trial in finished), COLOURS, strict=False):
        name = "Random" if stage == "random" else stage.upper()
        series.append(_trial_dots(name, colour, [trial for trial in finished if trial.stage == stage]))
    series.append(best_so_far("Best so far", "ink", search))
    scores = [trial.score or 0.0 for trial in finished + pruned]
    log = 0 < _LOG_RATIO * min(scores) < max(scores)
    return Chart("Trial", [Lane(with_unit("Validation RMSE", unit), series, log=log)], whole_numbers=True)


def _trial_dots(name: str, colour: str, trials: Sequence["Trial"]) -> Series:
    numbers = np.array([trial.number for trial in trials])
    scores = np.array([trial.score for trial in trials], float)
    settings = [setting_text(trial.setting) for trial in trials]
    return Series("dots", name, colour, numbers, scores, notes=settings)


def best_so_far(name: str, colour: str, search: "SearchResult") -> Series:
    """The lowest score of the finished trials, up to each trial."""
    scores = np.array([trial.score if trial.state == "complete" else None for trial in search.trials], float)
    numbers = np.array([trial.number for trial in search.trials])
    return Series("steps", name, colour, numbers, np.fmin.accumulate(scores))


def sweep_chart(sweep: Mapping[float, float], unit: str) -> Chart:
    """The validation error at each dropout rate, with a ring at the lowest."""
    line = sweep_line("", "blue", sweep)
    rate = min(sweep, key=lambda rate: np.nan_to_num(sweep[rate], nan=np.inf))
    lowest = Series("dots", "Lowest", "orange", np.array([rate]), np.array([sweep[rate]]), variant="ring")
    return Chart("Dropout rate", [Lane(with_unit("Validation RMSE", unit), [line, lowest])])


def sweep_line(name: str, colour: str, sweep: Mapping[float, float]) -> Series:
    """The line of a sweep, which has the validation error by dropout rate."""
    rates, errors = np.array(sorted(sweep.items())).T
    return Series("line", name, colour, rates, errors, variant="dotted")
