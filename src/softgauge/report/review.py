"""A review of a sensor in service: as data, in the terminal and as a page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from softgauge.assessment.scores import WITH_LAB, Scoreboard
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.samples import LabResults
from softgauge.core.text import counted
from softgauge.core.times import HOUR
from softgauge.core.verdict import Verdict
from softgauge.core.words import NOTHING, Clock, about, number, share, with_unit
from softgauge.history.schema import WarningRecord
from softgauge.report.charts import COLOURS, ZOOMABLE_COLUMNS, Chart, Lane, Series, TimeAxis, gaps_between
from softgauge.report.limits import limit_lines, warning_table
from softgauge.report.page import render_page
from softgauge.report.tables import score_table
from softgauge.report.terminal import Printer, TextTable, print_verdict
from softgauge.report.totals import Totals
from softgauge.tonnage import Total

_SHOWN_REASONS = 8


class LoggedChange(NamedTuple):
    """Something that was entered while the sensor served, such as a lab result or a swap."""

    kind: str
    time: int | None
    """The time of the history that it concerns, if any. For a lab result, that of sampling."""
    lab: int | None
    """The number of the lab result that it concerns."""
    value: float | None
    note: str
    who: str
    recorded: int
    """When it was entered, in UTC."""


class GainTrend(NamedTuple):
    """How lab results have changed one tag's gain. Gains are in the target's unit for each of the tag's."""

    tag: str
    unit: str
    spread: float
    """The tag's standard deviation in training."""
    fitted: float
    """The gain without lab correction."""
    times: Ints
    gains: Floats
    """The gain with lab correction, at each of `times`."""


@dataclass(frozen=True)
class Review:
    """How a sensor did in service between two times."""

    name: str
    target: str
    unit: str
    horizon: int
    """How far ahead it forecasts. Zero for a sensor of the present."""
    is_metered: bool
    clock: Clock
    start: int
    end: int
    test: Scoreboard | None
    """The scores on the lab results that met an estimate. None if none did."""
    verdict: Verdict
    level: float
    """The share of results that the interval should hold."""
    coverage: float | None
    """The share that it held."""
    results: LabResults
    rejected: Bools
    """Which of the results the sensor rejected."""
    time: Mapping[str, int]
    """How long each quality stood, and how long there was no data."""
    reasons: Sequence[tuple[str, str, int]]
    """The quality, the reason and the duration of the time that was not good, the longest first."""
    step: int
    """The time that each point of the trend stands for."""
    trend: Sequence[tuple[Any, ...]]
    """For each step that has rows: time, estimate, lower, upper, lab correction and worst quality."""
    present: Sequence[tuple[int, float | None]]
    """Likewise the time and the value that a forecast started from."""
    gains: Sequence[GainTrend]
    days: Sequence[tuple[Total, Sequence[str]]]
    """Each production day's tonnes, with the bases on which they were counted."""
    changes: Sequence[LoggedChange]
    """Retrains, swaps, alarms, maintenance, and whatever was corrected or confirmed."""
    entries: Sequence[LoggedChange]
    """The lab results as they were first entered."""
    warnings: Sequence[WarningRecord]
    """Those of the limits."""
    events: Sequence[tuple[int, str]]
    """The time and the kind of each change that concerns no lab result and was not withdrawn."""

    @property
    def judge(self) -> str:
        """What the estimates are scored against."""
        return "the meter" if self.is_metered else "the lab"

    @property
    def good_share(self) -> float:
        """The share of the time, stops included, in which the estimate was good."""
        return self.time["good"] / (self.end - self.start)

    @property
    def tonnes(self) -> float | None:
        """The estimated dry tonnes of all the days. None if they were not counted."""
        return sum(day.amount or 0 for day, _ in self.days) if self.days else None

    @property
    def span(self) -> str:
        """The time that is reviewed, in words."""
        return f"{self.clock.minute(self.start)} to {self.clock.minute(self.end)} ({self.clock.zone_name})"


def print_review(review: Review) -> None:
    """Prints the verdict and the main figures."""
    out = Printer()
    print_verdict(review.verdict)
    out.line(f"{review.name} was good for {share(review.good_share)} of the time from {review.span}.")
    for sentence in _lab_sentences(review):
        out.line(sentence)
    if review.days:
        days = counted(len(review.days), "production day")
        out.line(f"It estimated {review.tonnes:,.1f} dry tonnes in {days} ({review.verdict.grade}).")
    if review.warnings:
        unseen = sum(warning.acknowledged is None for warning in review.warnings)
        out.line(f"It gave {counted(len(review.warnings), 'warning')} of a limit, {unseen:,} unacknowledged.")
    kinds = Counter(change.kind for change in review.changes)
    out.line(f"Changes: {', '.join(counted(count, kind) for kind, count in kinds.items()) or 'none'}.")


def review_html(review: Review) -> str:
    """The review as a page."""
    whole = review.end - review.start
    time = [[name, f"{time / HOUR:,.1f}", share(time / whole, 1)] for name, time in review.time.items()]
    reasons = [[reason, quality, about(time)] for quality, reason, time in review.reasons[:_SHOWN_REASONS]]
    gains = [
        [with_unit(trend.tag, trend.unit), *map(number, (trend.spread, trend.fitted, trend.gains[-1]))]
        for trend in review.gains
    ]
    return render_page(
        "review.html",
        review=review,
        scores=review.test and score_table(review.test),
        sentences=_lab_sentences(review),
        time=TextTable("Time by quality", ["", "Hours", "Share"], time),
        reasons=TextTable("The main reasons", ["Reason", "Quality", "Time"], reasons, words=(0, 1)),
        gains=TextTable(
            "The estimate's change for one unit of each tag", ["Tag", "Spread", "As fitted", "Now"], gains
        ),
        days=Totals.of_history("", "t", review.verdict.grade, review.clock, review.days),
        changes=change_table(review.changes, review.clock),
        entries=change_table(review.entries, review.clock),
        warnings=warning_table(review.warnings, review.clock),
        charts=_charts(review),
    )


def _lab_sentences(review: Review) -> list[str]:
    sentences = []
    unscored = len(review.results)
    if review.test:
        unscored -= len(review.test.measured)
        bias = review.test.judged.errors(WITH_LAB).mean()
        side = "above" if bias > 0 else "below"
        sentences.append(
            f"The {review.level * 100:g}% interval held {share(review.coverage)} of the results. "
            f"On average, the estimate was {number(abs(bias), 2)} {side} {review.judge}."
        )
    if unscored and not review.is_metered:
        sentences.append(
            f"Not scored, as the sensor had no estimate or was fitted on them: {counted(unscored, 'result')}."
        )
    return sentences


def change_table(changes: Sequence[LoggedChange], clock: Clock) -> TextTable:
    """The newest first."""
    rows = [
        [
            Clock(utc=True, period=0, zone=clock.zone).minute(change.recorded),
            change.who or NOTHING,
            ("lab result" if change.kind == "lab" else change.kind)
            + (f" (no. {change.lab})" if change.lab else ""),
            "" if change.time is None else clock.minute(change.time),
            "" if change.value is None else f"{change.value:.6g}",
            change.note,
        ]
        for change in reversed(changes)
    ]
    return TextTable("", ["Entered", "By", "What", "For", "Value", "Note"], rows, words=(0, 1, 2, 3, 5))


def _charts(review: Review) -> dict[str, Chart]:
    """No gap is closed up, since the time without estimates is part of the record.

    A forecast is drawn at the time that it is for.
    """
    axis = replace(TimeAxis.over(review.start, review.end + review.horizon), columns=ZOOMABLE_COLUMNS)
    made = np.array([point[0] for point in review.trend], np.int64)
    times = made + review.horizon
    estimate, lower, upper, correction = (
        np.array([point[1:5] for point in review.trend], float).reshape(-1, 4).T
    )
    broken = replace(axis, gaps=gaps_between(times, 2 * review.step))
    event_places = axis.place([time for time, _ in review.events])
    events = Series("marks", "", "grey", event_places, notes=[kind for _, kind in review.events])

    def chart(title: str, *series: Series, height: int = 200) -> Chart:
        return axis.chart([Lane(with_unit(title, review.unit), [events, *series], height)], review.clock)

    lines = [broken.series("line", "Forecast" if review.horizon else "Estimate", "blue", times, estimate)]
    if review.horizon:
        present = np.array([value for _, value in review.present], float)
        when_made = replace(axis, gaps=gaps_between(made, 2 * review.step))
        name = "Measured" if review.is_metered else "Estimate of the present"
        lines.append(when_made.series("line", name, "ink", made, present))
    gains = [
        axis.series("line", trend.tag, colour, trend.times, trend.gains * trend.spread, variant="dotted")
        for trend, colour in zip(review.gains, COLOURS, strict=False)
    ]
    return {
        "trend": chart(
            review.target,
            broken.series("band", f"{review.level * 100:g}% interval", "blue", times, lower, upper),
            *lines,
            *limit_lines({warning.limit for warning in review.warnings}),
            axis.results("Lab", "ink", review.results[~review.rejected]),
            axis.results("Rejected", "red", review.results[review.rejected], variant="rejected unscaled"),
            height=320,
        ),
        "gains": chart("Effect of one spread", *gains),
        "correction": chart("Lab correction", broken.series("line", "", "green", times, correction)),
    }
