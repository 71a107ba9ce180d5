"""Sensors and outputs as the routes answer with them. An `Answer`'s docstrings are in /openapi.json."""

import csv
import io
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from softgauge.clean.cleaner import Flag
from softgauge.core.errors import UserError
from softgauge.core.times import DAY, HOUR, LONG_AGO, MINUTE, SECOND, format_duration
from softgauge.core.verdict import Verdict
from softgauge.historian.words import escape_formula
from softgauge.history.forecasts import present_trend
from softgauge.history.reading import History
from softgauge.history.schema import SAME_TIME_NS, EstimateRow, Event, LabRecord, WarningRecord
from softgauge.history.scoring import latest_track_record
from softgauge.history.timebase import TimeBase
from softgauge.limits import RISK_COLUMNS, Side
from softgauge.live.calculated import ServedOutput
from softgauge.live.served import ServedSensor
from softgauge.live.stream import REPLAY_AGE, Stream
from softgauge.sensor.advice import sample_advice
from softgauge.sensor.version_log import VersionLog

_LABS_SHOWN = 8
_EVENTS_SHOWN = 30
_TREND_POINTS = 600
"""About one for each pixel of the chart."""
_OVERVIEW_SPAN = 8 * HOUR
_OVERVIEW_POINTS = 100
_CSV_CHUNK_ROWS = 5000
_RESCORED = 10 * MINUTE
"""How often a forecast is scored again on its meter's readings."""
_MILLISECOND = SECOND // 1000
_HEALTH = {
    Flag.LOST: "missing",
    Flag.FROZEN: "frozen",
    Flag.OUT_OF_RANGE: "out of range",
    Flag.UNUSUAL: "out of step",
    Flag.JUMP: "jumped",
    Flag.SPIKE: "spike",
    Flag.FILLED: "held",
}
"""The word for each flag of an input, the worst first."""


class Answer(BaseModel, use_attribute_docstrings=True):
    """The JSON of an answer. It is made from a record's fields, and ignores those that it does not have."""


class Estimate(Answer):
    """The estimate of one row, with its interval."""

    time: str
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: Literal["good", "uncertain", "bad"]
    reason: str
    forecast_for: str | None
    """The time that a forecast is for. `time` is when it was made. null for a sensor of the present."""
    present: float | None
    """What a forecast starts from: the meter's reading, or the estimate of the present."""
    low_probability: float | None
    """Of being below the low limit. This and the rest are null without their limit."""
    low_warning: bool | None
    high_probability: float | None
    high_warning: bool | None


class StoredWarning(Answer):
    """A time in which the target was likely enough to be beyond a limit."""

    side: Side
    limit: float
    raised_at: str
    cleared_at: str | None
    acknowledged_at: str | None
    who: str
    note: str


class StoredEvent(Answer):
    """Something that a person or the service did."""

    id: int
    kind: str
    at: str
    value: float | None
    recorded_at: str
    note: str
    who: str


class StoredLab(Answer):
    """A lab result as it now stands."""

    id: int
    sampled_at: str
    value: float
    span: str
    """A composite's. 0s for a grab sample."""
    typed: float | None
    """With `typed_unit`, as it was entered, if in another unit."""
    typed_unit: str | None
    status: Literal["waiting", "applied", "cleared", "rejected", "withdrawn"]
    """`cleared`: it was applied, but a maintenance event has come since."""
    estimate: float | None
    """The estimate that stood at the sampling time."""
    rejection: str | None
    doubted: bool
    """The sensor asks for it to be confirmed or withdrawn."""
    trail: list[StoredEvent]


class Tonnes(Answer):
    """The dry tonnes of one shift or day, or a calculated output's total."""

    kind: Literal["shift", "day"]
    start: str
    end: str
    unit: str
    """Of the amounts. They are tonnes only for a rate in t/h."""
    tonnes: float | None
    """The measured and the uncertain amount. null if there was none."""
    lower: float | None
    """The interval of `tonnes`. null for those counted without one."""
    upper: float | None
    measured_tonnes: float
    uncertain_tonnes: float
    measured_s: float
    """The time with a good estimate and a sound flow."""
    uncertain_s: float
    unmeasured_s: float
    """The time so far with no usable estimate or flow."""
    basis: list[str]
    """The solids SG and the units, or the expression. Several, if they were changed."""


def estimate(row: EstimateRow, served: ServedSensor) -> Estimate:
    """A row as it is answered."""
    return Estimate(**row._asdict() | _times(row, served))


def _horizon(served: Stream) -> int:
    return served.sensor.horizon if isinstance(served, ServedSensor) else 0


def _times(row: EstimateRow, served: Stream) -> dict[str, str | None]:
    """A row's `time` and `forecast_for`, as text."""
    if row.time == LONG_AGO:
        return {"time": None, "forecast_for": None}
    horizon = _horizon(served)
    forecast_for = served.clock.text(row.time + horizon) if horizon else None
    return {"time": served.clock.text(row.time), "forecast_for": forecast_for}


def stored_event(event: Event, clock: TimeBase) -> StoredEvent:
    """An event as it is answered."""
    recorded_at = _utc_text(event.recorded, clock)
    return StoredEvent(**event._asdict(), at=clock.text(event.time), recorded_at=recorded_at)


def stored_warnings(warnings: Sequence[WarningRecord], clock: TimeBase) -> list[StoredWarning]:
    """Warnings as they are answered."""
    return [
        StoredWarning(
            **warning._asdict(),
            raised_at=clock.text(warning.raised),
            cleared_at=None if warning.cleared is None else clock.text(warning.cleared),
            acknowledged_at=None if warning.acknowledged is None else _utc_text(warning.acknowledged, clock),
        )
        for warning in warnings
    ]


def _utc_text(time: int, clock: TimeBase) -> str:
    """A time of the computer's clock, in whole seconds and in the plant's zone."""
    return TimeBase(clock.zone, utc=True).text(time // SECOND * SECOND)


def stored_labs(served: ServedSensor, labs: Sequence[LabRecord]) -> list[StoredLab]:
    """Lab results as they are answered."""
    history = served.history
    with served.lock:
        doubted = served.state.doubted
        return [
            StoredLab(
                **lab._asdict() | {"span": format_duration(lab.span), "status": status},
                sampled_at=served.clock.text(lab.sampled),
                doubted=lab.sampled in doubted and status != "withdrawn" and not history.is_confirmed(lab.id),
                trail=[stored_event(event, served.clock) for event in history.trail(lab.id)],
            )
            for lab, status in _with_status(served, history, labs)
        ]


def _with_status(
    served: ServedSensor, history: History, labs: Sequence[LabRecord]
) -> list[tuple[LabRecord, str]]:
    """An applied result is shown as cleared once the rows have reached a later maintenance event."""
    reached = (time for time in history.maintenance(served.sensor) if time <= served.last_sample)
    cleared_at = max(reached, default=LONG_AGO)
    return [
        (lab, "cleared" if lab.status == "applied" and lab.sampled < cleared_at else lab.status)
        for lab in labs
    ]


def brief(served: Stream) -> dict[str, Any]:
    """The present estimate and every alarm. This needs neither the history nor the lock."""
    row = served.present
    shown = row._asdict() | {
        **_times(row, served),
        "ahead_s": _horizon(served) / SECOND,
        "name": served.name,
        "unit": served.unit,
        "limits": served.limits.by_side,
        "warnings": stored_warnings(served.watch.standing, served.clock),
        "storage": served.storage_problem,
        "unwritten": served.output_faults,
        "behind_s": served.behind / SECOND,
    }
    if isinstance(served, ServedOutput):
        return shown | {"calculated": served.output.basis, "drift": []}
    assert isinstance(served, ServedSensor)
    return shown | {
        "target": served.sensor.target,
        "drift": served.drift,
        "reserve": served.recorder.reserve_problem,
        "clock": served.clock_problem,
        "lab_tag": served.lab_tag_problem,
        "version_problem": served.version_problem,
        "repeating_s": served.repeating / SECOND,
    }


def _common_status(served: Stream) -> dict[str, Any]:
    """The part of the status that sensors and calculated outputs share."""
    clock = served.clock
    newest_first = totals(served, days=1)[::-1]
    shifts = [total for total in newest_first if total.kind == "shift"]
    days = [total for total in newest_first if total.kind == "day"]
    return brief(served) | {
        "period_s": served.period / SECOND,
        "now": clock.text(served.now // SECOND * SECOND),
        "zone": clock.zone or ("UTC" if clock.utc else None),
        "replay": served.behind > REPLAY_AGE,
        "totalled": bool(served.totalled),
        "totals": shifts[:2] + days[:2],
    }


def output_status(served: ServedOutput) -> dict[str, Any]:
    """All that the page shows of a calculated output, but the trend."""
    sensors = [sensor for sensor in served.sensors if sensor.name in served.output.sensors]
    with served.lock:
        shown = _common_status(served)
        recent = served.history.trend(served.latest.time - HOUR, HOUR) if served.latest else []
    levels = {sensor.sensor.learner.intervals.level for sensor in sensors}
    return shown | {
        "proven": all(map(_is_proven, sensors)),
        "level": min(levels, default=None),
        "typical": max((abs(mean or 0) for _, mean, *_ in recent), default=0),
    }


def overview_row(served: Stream) -> dict[str, Any]:
    """The `brief`, and what the overview adds to it. A history that cannot be read hides no other row."""
    try:
        return _with_history(served)
    except (sqlite3.Error, UserError):
        return brief(served) | {"unread": True}


def _with_history(served: Stream) -> dict[str, Any]:
    chart = trend(served, _OVERVIEW_SPAN, _OVERVIEW_POINTS)
    if isinstance(served, ServedOutput):
        return output_status(served) | {"trend": chart}
    assert isinstance(served, ServedSensor)
    with served.lock:
        verdict = _in_service(served)
        labs = [lab for lab in served.history.latest_labs(_LABS_SHOWN) if lab.status != "withdrawn"]
        return _common_status(served) | {
            "trend": chart,
            "typical": served.sensor.profile.typical,
            "proven": _is_proven(served),
            "in_service": {"grade": verdict.grade, "rmse": verdict.rmse, "count": verdict.count},
            "labs": stored_labs(served, labs),
        }


def status(served: ServedSensor, labs_until: int) -> dict[str, Any]:
    """All that the operator page shows, but the trend. Its page of lab results ends at `labs_until`."""
    versions = VersionLog()
    with suppress(UserError):  # `version_problem` says what is wrong.
        versions = served.setup.state_folder.versions.log()
    with served.lock:
        history = served.history
        clock = served.clock
        sensor = served.sensor
        tonnage = served.settings.tonnage
        verdict = _in_service(served)
        labs = history.latest_labs(_LABS_SHOWN + 1, labs_until)
        newer = [lab for lab in history.latest_labs(_LABS_SHOWN) if lab.sampled > labs_until + SAME_TIME_NS]
        to_confirm = [lab for lab in stored_labs(served, newer) if lab.doubted]
        return _common_status(served) | {
            "sensor": {"id": served.estimator.id, "recipe": sensor.recipe, "verdict": sensor.verdict.text},
            "proven": _is_proven(served),
            "in_service": {"grade": verdict.grade, "verdict": verdict.text, "next_step": verdict.next_step},
            "previous": versions.previous,
            "rolled_back": versions.rolled_back,
            "challenger": versions.challenger not in (None, versions.current),
            "level": sensor.learner.intervals.level,
            "typical": sensor.profile.typical,
            "metered": sensor.is_metered,
            "density_unit": tonnage and tonnage.density_unit,
            "lab_span": format_duration(sensor.origin.lab_span),
            "labs": to_confirm + stored_labs(served, labs[:_LABS_SHOWN]),
            "older_labs": clock.text(labs[-1].sampled) if len(labs) > _LABS_SHOWN else None,
            "events": [stored_event(event, clock) for event in history.changes()[::-1][:_EVENTS_SHOWN]],
            "sample_now": None if served.outage else sample_advice(sensor, served.state.sensor),
            "inputs": _inputs(served),
        }


def _is_proven(served: ServedSensor) -> bool:
    """Whether its fit or its service has shown skill, and its service has not shown the opposite."""
    grade = _in_service(served).grade
    return grade != "no skill" and "skill" in (grade, served.sensor.verdict.grade)


def _in_service(served: ServedSensor) -> Verdict:
    with served.lock:
        return _verdict(
            served, served.recorder.edits, served.sensor.is_metered * served.last_sample // _RESCORED
        )


@lru_cache
def _verdict(served: ServedSensor, _edits: int, _turn: int) -> Verdict:
    """An open page asks every two seconds, so this is kept until a result, an event or the turn changes."""
    return latest_track_record(served.sensor, served.history).verdict


def _inputs(served: ServedSensor) -> list[dict[str, Any]]:
    """The most important first, with the values that the sensor is using: never a code for no value."""
    sensor = served.sensor
    values = sensor.cleaner.wiring.apply(served.state.sensor.cleaner.fill.value[None])[0][0]
    inputs = []
    for tag, value, flags, importance in zip(
        sensor.inputs, values.tolist(), served.flags, sensor.influence.importance.tolist(), strict=True
    ):
        health = (
            "no data" if served.outage else next((_HEALTH[flag] for flag in _HEALTH if flags & flag), "ok")
        )
        inputs.append(
            {
                "tag": tag,
                "value": value if math.isfinite(value) and health not in ("missing", "no data") else None,
                "unit": sensor.origin.units.get(tag, ""),
                "health": health,
                "fault": served.input_faults.get(tag),
                "importance": importance,
            }
        )
    return sorted(inputs, key=lambda shown: -shown["importance"])


def totals(served: Stream, days: int) -> list[Tonnes]:
    """The shifts, and then the days, that reach into the last so many days."""
    clock = served.clock
    unit = served.totalled.rate.amount_unit if served.totalled else ""
    return [
        Tonnes(
            **vars(total) | {"start": clock.text(total.start), "end": clock.text(total.end)},
            unit=unit,
            tonnes=total.amount,
            measured_tonnes=total.good_amount,
            uncertain_tonnes=total.uncertain_amount,
            measured_s=total.good_time / SECOND,
            uncertain_s=total.uncertain_time / SECOND,
            unmeasured_s=total.unknown_time / SECOND,
            basis=bases,
        )
        for total, bases in served.totals(days * DAY)
    ]


def trend(served: Stream, span: int, points: int = _TREND_POINTS) -> dict[str, Any]:
    """The chart of the last `span` of time, with all times in milliseconds.

    A point is as from `History.trend`. A lab result is its time, value, status and span, and an event is its
    time and kind. A forecast's points are at the times when they were made, and so are its `present` values.
    """
    end = served.shown_until
    if end is None:
        return {"points": [], "labs": [], "events": []}
    start = end - span
    period = served.period
    step = period * max(1, span // points // period)
    with served.setup.state_folder.reading() as history:
        labs = (
            _with_status(served, history, history.labs(start + 1)) if isinstance(served, ServedSensor) else []
        )
        first = next((row.time for row in history.rows(LONG_AGO, end, 1)), end)
        return {
            "start": start // _MILLISECOND,
            "first": first // _MILLISECOND,
            "end": end // _MILLISECOND,
            "step": step / _MILLISECOND,
            "points": [[time // _MILLISECOND, *numbers] for time, *numbers in history.trend(start, step)],
            "present": [
                [time // _MILLISECOND, value]
                for time, value in (present_trend(history, start, step) if _horizon(served) else ())
            ],
            "labs": [
                [lab.sampled // _MILLISECOND, lab.value, status, lab.span // _MILLISECOND]
                for lab, status in labs
            ],
            "events": [
                [event.time // _MILLISECOND, event.kind] for event in history.changes() if event.time > start
            ],
        }


def estimates_csv(served: Stream, after: int, until: int) -> Iterator[str]:
    """The stored estimates as CSV. They are read in chunks, so that a slow download holds nothing up."""
    columns = ["time", "estimate", "lower", "upper", "quality", "reason"]
    columns += ["uncorrected"] if isinstance(served, ServedSensor) else []
    columns += ["forecast_for", "present"] if _horizon(served) else []
    columns += ["dry_tph"] if served.settings.tonnage else []
    columns += [name for name, side in RISK_COLUMNS.items() if side in served.limits.by_side]
    yield "\ufeff" + ",".join(columns) + "\r\n"  # Without the byte order mark, Excel misreads tag names.
    while True:
        with served.setup.state_folder.reading() as history:
            rows = history.rows(after, until, _CSV_CHUNK_ROWS)
        if not rows:
            return
        text = io.StringIO()
        csv.DictWriter(text, columns, extrasaction="ignore").writerows(
            row._asdict() | _times(row, served) | {"reason": escape_formula(row.reason)} for row in rows
        )
        yield text.getvalue()
        after = rows[-1].time
