"""How a sensor has done in service, from what it stored at the time. Only its gains need a replay."""

import datetime as dt
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.core.progress import Progress, silent
from softgauge.core.times import HOUR, LONG_AGO, NEVER, format_duration, parse_duration
from softgauge.history.reader import Event, History, StateFolder, results_of, sensor_name, totals_of
from softgauge.history.scoring import score_service
from softgauge.history.timebase import TimeBase
from softgauge.jobs.gain_trend import gain_trends
from softgauge.jobs.requests import ReviewRequest
from softgauge.report.page import check_page_output
from softgauge.report.review import Change, Review, review_html
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Tonnage, Total

_TREND_POINTS = 1500


@dataclass(frozen=True)
class Reviewed:
    review: Review
    report: Path


def run(request: ReviewRequest, progress: Progress = silent) -> Reviewed:
    folder = StateFolder.of(Path(request.sensor), request.state)
    out = request.out or folder.path / "review.html"
    check_page_output(out, ": review", request.overwrite)
    review = review_of(folder, sensor_name(Path(request.sensor)), parse_duration(request.last))
    write_atomically(out, review_html(review).encode())
    return Reviewed(review, out)


def review_of(folder: StateFolder, name: str, span: int) -> Review:
    with folder.served_history() as (history, clock, sensor):
        if not (latest := history.latest_row()):
            raise UserError(f"{name} has made no estimates yet. Review it once it has had samples.")
        previous = history.fact("previous")
        period = max(sensor.period, folder.read_copy(previous).unpack(Sensor).period if previous else 0)
        last = latest.time
        start = max(last - max(span, period), history.rows(LONG_AGO, NEVER, 1)[0].time - period)
        step = period * max(1, (last - start) // _TREND_POINTS // period)
        labs, reasons = history.labs(start + 1, last), history.reasons(start, period)
        record = score_service(sensor, history, labs)
        time = Counter({"good": 0, "uncertain": 0, "bad": 0})
        for quality, _, duration in reasons:
            time[quality] += duration
        trend = history.trend(start, step)
        good_at = max((point[0] for point in trend if not point[-1]), default=None)
        return Review(
            name=name,
            target=sensor.target,
            unit=history.fact("unit") or sensor.unit,
            local=lambda at: clock.text(at)[:19].replace("T", " "),
            zone=clock.zone or ("UTC" if clock.utc else "plant time"),
            start=start,
            end=last,
            test=record.test,
            verdict=record.verdict,
            level=sensor.learner.intervals.level,
            coverage=record.coverage,
            results=results_of(labs),
            rejected=np.array([lab.status == "rejected" for lab in labs], bool),
            time={**time, "no data": last - start - time.total()},
            reasons=[each for each in reasons if each[0] != "good"],
            step=step,
            trend=trend,
            gains=gain_trends(history, sensor, start, last, good_at) if record.test and good_at else [],
            days=[pair for pair in _totals(history, clock, start, last) if pair[0].kind == "day"],
            changes=[_change(each, clock) for each in history.events_since(start)],
        )


def _totals(history: History, clock: TimeBase, start: int, last: int) -> list[tuple[Total, list[str]]]:
    """Of whole days, so the first may begin before `start`."""
    shifts = (
        tuple(map(dt.time.fromisoformat, history.fact("shifts") or ()))
        or Tonnage.model_fields["shifts"].default
    )
    slots = history.slots(start - 26 * HOUR)
    return totals_of(slots, shifts, clock.zone, start, last) if slots else []


def _change(event: Event, clock: TimeBase) -> Change:
    recorded = TimeBase(clock.zone, utc=True).text(event.recorded)[:16].replace("T", " ")
    composite = f"composite over {format_duration(event.span)}" if event.span else ""
    note = "; ".join(filter(None, [composite, event.note]))
    return Change(event.kind, event.time, event.lab, event.value, note, event.who, recorded)
