"""Report on a plant in service: each sensor's own review, and one page for all of them and the outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from softgauge.core.errors import UserError
from softgauge.core.storage import write_atomically
from softgauge.core.times import DAY, parse_duration
from softgauge.history.reading import StateFolder
from softgauge.history.scoring import totals_of
from softgauge.history.warnings import warnings_since
from softgauge.jobs.requests import ReviewRequest
from softgauge.plant.description import Plant
from softgauge.report.page import check_page_output
from softgauge.report.plant import PlantReport, Trend, plant_html
from softgauge.report.review import Review, review_html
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

    trends = [
        Trend.of_points(
            name, review.unit, review.verdict.text, review.good_share, review.trend, review.warnings
        )
        for name, review in reviews.items()
    ]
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
        good = sum(time for quality, _, time in reasons if quality == "good")
        good_share = good / (span.end - span.start)
        trends.append(Trend.of_points(output.name, unit, output.basis, good_share, points, warnings))
        if output.settings.total:
            counted = totals_of(slots, output.shifts, span.clock.zone, span.start, span.end)
            grade = plant.grade(output)
            totals.append(Totals.of_history(output.name, output.amount_unit, grade, span.clock, counted))

    unserved = [name for name in plant.names if name not in (trend.name for trend in trends)]
    notes = [f"{name} has not been served." for name in unserved]
    report = PlantReport(plant.name, span.clock, span.start, span.end, span.step, trends, totals, notes)
    for name, review in reviews.items():
        write_atomically(states[name].path / "review.html", review_html(review).encode())
    write_atomically(out, plant_html(report, "review").encode())
    return PlantReviewed(report, out, reviews)
