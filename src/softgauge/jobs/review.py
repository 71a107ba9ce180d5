"""Report on how a sensor has done in service, from what it stored at the time.

Only the trend of its gains is worked out anew. The sensor learns again from the stored observations, and at
each of a few times estimates one stretch of good rows with a tag raised and then lowered (a central
difference). The plant's own moves cancel, so only what lab results have taught differs between the times.
"""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from softgauge.assessment.gains import step_responses
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import Block, find_tag
from softgauge.core.storage import write_atomically
from softgauge.core.times import HOUR, LONG_AGO, NEVER, format_duration, parse_duration
from softgauge.core.words import Clock
from softgauge.correction.features import Features, Observation, rows_between
from softgauge.correction.learner import HELD_RESULTS
from softgauge.fitting import thin
from softgauge.history.forecasts import present_trend
from softgauge.history.reading import History, StateFolder, sensor_name
from softgauge.history.schema import Event
from softgauge.history.scoring import results_of, totals_of, track_record
from softgauge.history.timebase import TimeBase
from softgauge.history.warnings import warnings_since
from softgauge.jobs.requests import ReviewRequest
from softgauge.jobs.review_plant import PlantReviewed, review_plant
from softgauge.plant.description import load_plant, plant_folder
from softgauge.report.page import check_page_output
from softgauge.report.review import GainTrend, LoggedChange, Review, review_html
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.version_log import VersionLog
from softgauge.tonnage import Tonnage, Total

_TREND_POINTS = 1500
"""About one for each pixel of a wide page."""
_LONGEST_DAY = 26 * HOUR
"""Longer than any production day, even one with a change of clocks."""
_GAIN_TIMES = 10
_GAIN_TAGS = 6
"""The gains of so many tags are found at so many times."""
_GAIN_RESULTS = 400
"""They are learned from at most so many results, evenly spread, which bounds the time for a long span."""
_SETTLING_ROWS = 60
"""Beyond the model's window, for the correction's features to settle on the probe."""
_AVERAGED_ROWS = 10
"""The probe's last rows, over which the correction is averaged against noise."""
_STEP_SHARE = 0.25
"""A tag is moved by this share of its spread in training: too little to take it anywhere new."""


@dataclass(frozen=True)
class Reviewed:
    """A served sensor's record, and the page that it was written to."""

    review: Review
    report: Path


def run(request: ReviewRequest, _progress: Progress = silent) -> Reviewed | PlantReviewed:
    """Review the sensor or the plant, and write the page. The service may keep running."""
    if plant := plant_folder(request.sensor):
        return review_plant(request, load_plant(plant), review_of)
    folder = Path(request.sensor)
    state = StateFolder.of(folder, request.state)
    out = request.out or state.path / "review.html"
    check_page_output(out, ": review", request.overwrite)
    review = review_of(state, sensor_name(folder), parse_duration(request.last))
    write_atomically(out, review_html(review).encode())
    return Reviewed(review, out)


def review_of(state: StateFolder, name: str, span: int) -> Review:
    """The record of the `span` (ns) that ends with the newest estimate."""
    with state.reading_with_sensor() as (history, clock, sensor):
        latest = history.latest_row()
        if not latest:
            raise UserError(f"{name} has made no estimates yet.", "Review it once it has had samples.")
        period = sensor.period
        if previous := state.version(history.fact("previous")):  # Its rows may be further apart.
            period = max(period, previous.period)
        end = latest.time
        first_estimate = history.rows(LONG_AGO, NEVER, 1)[0]
        start = max(end - max(span, period), first_estimate.time - period)

        labs = history.labs(start + 1, end)
        record = track_record(sensor, history, labs, start)
        reasons = history.reasons(start, period)
        time_by_quality = Counter(good=0, uncertain=0, bad=0)
        for quality, _, duration in reasons:
            time_by_quality[quality] += duration
        step = period * max(1, (end - start) // _TREND_POINTS // period)
        trend = history.trend(start, step)
        good_times = [time for time, *_, worst_quality in trend if not worst_quality]
        events = history.events_since(start)
        changes = [_change(event, clock) for event in events if event.kind != "lab"]
        changes += _version_changes(state.versions.log(), history, start)
        return Review(
            name=name,
            target=sensor.target,
            unit=history.fact("unit") or sensor.unit,
            horizon=sensor.horizon,
            is_metered=sensor.is_metered,
            clock=Clock(bool(clock.utc), period, zone=clock.zone),
            events=[(event.time, event.kind) for event in history.changes() if event.time > start],
            warnings=warnings_since(history, start),
            start=start,
            end=end,
            test=record.test,
            verdict=record.verdict,
            level=sensor.learner.intervals.level,
            coverage=record.coverage,
            results=results_of(labs),
            rejected=np.array([lab.status == "rejected" for lab in labs], bool),
            time={**time_by_quality, "no data": end - start - time_by_quality.total()},
            reasons=[reason for reason in reasons if reason[0] != "good"],
            step=step,
            trend=trend,
            present=present_trend(history, start, step) if sensor.horizon else [],
            gains=_gain_trends(history, sensor, start, end, good_times[-1])
            if record.test and good_times
            else [],
            days=_daily_tonnes(history, clock, start, end),
            changes=sorted(changes, key=lambda change: change.recorded),
            entries=[_change(event, clock) for event in events if event.kind == "lab"],
        )


def _daily_tonnes(history: History, clock: TimeBase, start: int, end: int) -> list[tuple[Total, list[str]]]:
    """Each whole day's total, with the bases that it was counted on. The first may begin before `start`."""
    slots = history.slots(start - _LONGEST_DAY)
    if not slots:
        return []
    shifts = tuple(map(dt.time.fromisoformat, history.fact("shifts") or ()))
    totals = totals_of(slots, shifts or Tonnage.model_fields["shifts"].default, clock.zone, start, end)
    return [(total, bases) for total, bases in totals if total.kind == "day"]


def _change(event: Event, clock: TimeBase) -> LoggedChange:
    """An event as a line of the review's log."""
    composite = f"composite over {format_duration(event.span)}" if event.span else ""
    note = "; ".join(filter(None, [composite, event.note]))
    return LoggedChange(event.kind, event.time, event.lab, event.value, note, event.who, event.recorded)


def _version_changes(log: VersionLog, history: History, start: int) -> list[LoggedChange]:
    """What only the sensor's folder knows: retrains, and swaps that no service has put in."""
    noted = [
        ("retrain", version.time, f"Challenger {version.id}. {version.comparison}", version.who)
        for version in log.versions
        if version.made_by == "retrain"
    ]
    in_history = [event.note for event in history.changes("swap")]
    for replaced, promotion in pairwise(log.promotions):
        note = promotion.note(replaced.id)
        if note in in_history:
            in_history.remove(note)
        else:
            noted.append(("swap", promotion.time, note, promotion.who))
    return [
        LoggedChange(kind, None, None, None, note, who, time)
        for kind, time, note, who in noted
        if time and time > start
    ]


def _gain_trends(history: History, sensor: Sensor, start: int, end: int, good_time: int) -> list[GainTrend]:
    """How lab results changed the main tags' gains. The rows up to `good_time` are the probe."""
    stored_tags = history.fact("tags")
    columns = [stored_tags.index(find_tag(tag, stored_tags)) for tag in sensor.tags]
    probe_start = good_time - (sensor.blend.window + _SETTLING_ROWS) * sensor.period
    stored = list(history.samples(probe_start, good_time))
    responses = step_responses(sensor, _GAIN_TAGS)
    observations = _observations(history, start, end)
    if not (stored and responses and observations):
        return []
    probe = Block(stored[-1].times, stored[-1].values[:, columns])
    steps = _STEP_SHARE * np.array([response.step for response in responses])
    moved = [
        _features_after(sensor, probe, response.tag, sign * step)
        for sign in (1, -1)
        for response, step in zip(responses, steps, strict=True)
    ]
    features = Features.joined(*moved)

    in_units = sensor.learner.scale.invert
    times = np.linspace(start, end, _GAIN_TIMES + 1).astype(np.int64)[1:]
    learned = []  # [times, tags]: (c(x + h) - c(x - h)) / 2h, where c is the lab correction.
    state = sensor.correction.start(history.maintenance(sensor))
    for since, time in pairwise([LONG_AGO, *times]):
        state = sensor.correction.relearn(
            state, [each for each in observations if since < each.sampled <= time]
        )
        then = np.full(len(features), time)
        estimates = sensor.correction.of_rows.corrected(
            [state.journal.screening], 0 * then, replace(features, times=then, run=then), state.events
        ).estimate
        corrections = in_units(estimates) - in_units(features.uncorrected)
        raised, lowered = corrections.reshape(2, -1)
        learned.append((raised - lowered) / (2 * steps))
    units = sensor.origin.units
    return [
        GainTrend(fitted.tag, units.get(fitted.tag, ""), fitted.step, fitted.gain, times, fitted.gain + added)
        for fitted, added in zip(responses, np.transpose(learned), strict=True)
        if np.isfinite(added).all()
    ]


def _features_after(sensor: Sensor, probe: Block, tag: str, change: float) -> Features:
    """The mean features of the probe's last rows, with that change to a tag. NaN if they get no estimate."""
    is_moved = np.array(sensor.tags) == tag
    state = sensor.run(sensor.start(), Block(probe.times, probe.values + change * is_moved))[0].correction
    rows = rows_between(state.buffer, LONG_AGO, NEVER)
    last = np.arange(len(rows))[-_AVERAGED_ROWS:]
    extractor = sensor.correction.extractor
    return rows.features(extractor, *rows.history(extractor.spans.window), last).mean()


def _observations(history: History, start: int, end: int) -> list[Observation]:
    """Those of the span's results, and of the earlier ones that an expert held at its start, in order."""
    labs = history.labs(last=start)[-HELD_RESULTS:] + history.labs(start + 1, end)
    chosen = set(thin(np.array([lab.id for lab in labs]), _GAIN_RESULTS))
    return list(history.observations(history.fact("active"), chosen).values())
