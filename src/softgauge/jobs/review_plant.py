"""Report on a plant in service: each sensor's own review, and one page for all of them and the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.storage import write_atomically
from softgauge.core.times import DAY, parse_duration
from softgauge.history.reading import StateFolder
from softgauge.history.schema import WarningRecord
from softgauge.history.scoring import totals_of
from softgauge.history.warnings import warnings_since
from softgauge.jobs.requests import ReviewRequest
from softgauge.plant.description import Plant
from softgauge.report.charts import TimeAxis
from softgauge.report.limits import warning_table
from softgauge.report.page import check_page_output
from softgauge.report.plant import PlantReport, Trend, plant_html
from softgauge.report.review import Review, change_table, review_html
from softgauge.report.totals import Totals


@dataclass(frozen=True)
class PlantReviewed:
    """A plant's record, and the page that it was written to."""

    review: PlantReport
    report: Path
    sensors: dict[str, Review]
    """The record of each sensor that has served. Its own page is beside its history."""


def review_plant(
    request: ReviewRequest, plant: Plant, review_of: Callable[[StateFolder, str, int], Review]
) -> PlantReviewed:
    """The outputs are reviewed over the same time as the fastest sensor."""
    out = request.out or (request.state or plant.folder / "live") / "review.html"
    states = {name: StateFolder.of(plant.folder / name, request.state) for name in plant.sensors}
    served = {name: state for name, state in states.items() if state.has_history}
    for page in out, *(state.path / "review.html" for state in served.values()):
        check_page_output(page, ": review", request.overwrite)
    reviews = {}
    tags = []
    for name, state in served.items():
        with state.reading() as history:
            tags += history.fact("tags", ())
            if history.latest_row():
                reviews[name] = review_of(state, name, parse_duration(request.last))
    if not reviews:
        raise UserError(
            f"{plant.name} has made no estimates yet.",
            "Use the folder and the `state=` that the service runs with.",
        )
    fastest = min(reviews, key=lambda name: plant.sensors[name].period)
    span = reviews[fastest]

    verdicts = {name: reviews.get(name, sensor).verdict for name, sensor in plant.sensors.items()}
    trends = []
    logs = []

    def add(
        name: str,
        unit: str,
        about: str,
        good: float,
        points: Sequence[tuple[Any, ...]],
        warnings: Sequence[WarningRecord],
    ) -> None:
        times = np.array([point[0] for point in points], np.int64)
        values = np.array([point[1:4] for point in points], float).reshape(-1, 3).T
        trends.append(Trend(name, unit, about, good, times, values, {warning.limit for warning in warnings}))
        logs.append(replace(warning_table(warnings, span.clock), title=f"Warnings of {name}"))

    for name, review in reviews.items():
        add(name, review.unit, review.verdict.text, review.good_share, review.trend, review.warnings)
        logs.append(replace(change_table(review.changes, review.clock), title=f"Changes of {name}"))
    totals = []
    for output in plant.outputs(tags):
        state = StateFolder.of_output(plant.folder, output.name, request.state)
        if not state.has_history:
            continue
        with state.reading() as history:
            reasons = history.reasons(span.start, plant.sensors[output.leader].period)
            unit = history.fact("unit", "")
            points = history.trend(span.start, span.step)
            warnings = warnings_since(history, span.start)
            slots = history.slots(span.start - 2 * DAY)  # The first day began earlier.
        good_time = sum(time for quality, _, time in reasons if quality == "good")
        add(output.name, unit, output.basis, good_time / (span.end - span.start), points, warnings)
        if output.settings.total:
            counted = totals_of(slots, output.shifts, span.clock.zone, span.start, span.end)
            grade = output.grade(verdicts)
            totals.append(Totals.of_history(output.name, output.amount_unit, grade, span.clock, counted))

    unserved = [name for name in plant.names if name not in (trend.name for trend in trends)]
    notes = [f"{name} has not been served." for name in unserved]
    notes.append(f"Each sensor has a review of its own, such as {states[fastest].path / 'review.html'}.")
    axis = TimeAxis.over(span.start, span.end)
    report = PlantReport(plant.name, span.clock, axis, span.step, trends, totals, notes, logs)
    for name, review in reviews.items():
        write_atomically(states[name].path / "review.html", review_html(review).encode())
    write_atomically(out, plant_html(report, "review").encode())
    return PlantReviewed(report, out, reviews)
