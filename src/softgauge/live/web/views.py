"""A served sensor as the routes' JSON."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from softgauge.clean.cleaner import Flag
from softgauge.core.times import DAY, HOUR, LONG_AGO, SECOND, format_duration
from softgauge.historian.tables.words import not_formula
from softgauge.live.scan import Scanner
from softgauge.live.serving.estimator import service_verdict
from softgauge.live.serving.served import ServedSensor
from softgauge.live.store.history import Event, History, Lab, Row, totals_of
from softgauge.live.store.timebase import TimeBase
from softgauge.sensor.advice import sample_advice

_LABS = 8
_REPLAY = DAY
"""Rows that are older than this are shown on their own time, not up to the present."""
_HEALTH = {
    Flag.LOST: "missing",
    Flag.FROZEN: "frozen",
    Flag.OUT_OF_RANGE: "out of range",
    Flag.UNUSUAL: "out of step",
    Flag.JUMP: "jumped",
    Flag.SPIKE: "spike",
    Flag.FILLED: "held",
}
_TREND_POINTS = 600
_MILLISECOND = SECOND // 1000


class Estimate(BaseModel):
    time: str
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: Literal["good", "uncertain", "bad"]
    reason: str


class Change(BaseModel):
    kind: str
    at: str
    value: float | None
    recorded_at: str
    note: str
    who: str


class StoredLab(BaseModel):
    id: int
    sampled_at: str
    value: float
    span: str = Field(description="A composite's. 0s for a grab sample.")
    typed: float | None = Field(description="With `typed_unit`, as it was entered, if in another unit.")
    typed_unit: str | None
    status: Literal["waiting", "applied", "cleared", "rejected", "withdrawn"] = Field(
        description="`cleared`: it was applied, but a maintenance event has come since."
    )
    estimate: float | None = Field(description="The estimate that stood at the sampling time.")
    rejection: str | None
    doubted: bool = Field(description="The sensor asks for it to be confirmed or withdrawn.")
    trail: list[Change]


class Total(BaseModel):
    kind: Literal["shift", "day"]
    start: str
    end: str
    tonnes: float | None = Field(description="Measured and uncertain dry tonnes. null if there were none.")
    lower: float | None = Field(description="The interval of `tonnes`. null for those counted without one.")
    upper: float | None
    measured_tonnes: float
    uncertain_tonnes: float
    measured_s: float = Field(description="The time with a good estimate and a sound flow.")
    uncertain_s: float
    unmeasured_s: float = Field(description="The time so far with no usable estimate or flow.")
    basis: list[str] = Field(description="The solids SG and the units. Several, if they were changed.")


def brief(served: ServedSensor) -> dict[str, Any]:
    row, sensor = served.present, served.estimator.sensor
    return row._asdict() | {
        "time": None if row.time == LONG_AGO else served.clock.text(row.time),
        "name": served.name,
        "target": sensor.target,
        "unit": served.settings.unit or sensor.unit,
        "drift": served.retrain_signs,
        "storage": served.recorder.problem,
        "behind_s": served.behind / SECOND,
    }


def status(served: ServedSensor, scanner: Scanner, labs_until: int) -> dict[str, Any]:
    sensor, tonnage, clock = served.estimator.sensor, served.settings.tonnage, served.clock
    recent = total_list(served, 1, _shown_until(served))
    labs = served.history.latest_labs(_LABS + 1, labs_until)
    challenger, watcher = served.setup.state.challenger_id, scanner.watchers.get(served)
    previous, verdict = served.history.fact("previous"), service_verdict(sensor, served.history)
    return brief(served) | {
        "sensor": {"id": served.estimator.id, "recipe": sensor.recipe, "verdict": sensor.verdict},
        "proven": verdict.grade == "skill" or (verdict.grade != "no skill" and not served.estimator.doubt),
        "in_service": {"grade": verdict.grade, "verdict": verdict.text},
        "sample_now": None if served.outage else sample_advice(sensor, served.position.state),
        "previous": previous,
        "rolled_back": served.history.fact("rolled_back", False),
        "challenger": challenger not in (None, served.estimator.id),
        "level": sensor.learner.intervals.level,
        "typical": sensor.profile.typical,
        "period_s": sensor.period / SECOND,
        "zone": clock.zone or ("UTC" if clock.utc else None),
        "inputs": _inputs(served, scanner),
        "density_unit": tonnage and tonnage.density_unit,
        "totals": [
            each for kind in ("shift", "day") for each in [t for t in reversed(recent) if t.kind == kind][:2]
        ],
        "lab_span": format_duration(sensor.origin.lab_span),
        "labs": lab_list(served, labs[:_LABS]),
        "older_labs": clock.text(labs[_LABS].sampled) if labs[_LABS:] else None,
        "lab_tag": watcher and watcher.problem,
        "events": [change(each, clock) for each in served.history.changes()[::-1][:5]],
        "unwritten": scanner.unwritten(served),
        "now": clock.text(served.now // SECOND * SECOND),
        "replay": served.behind > _REPLAY,
    }


def trend(served: ServedSensor, span: int) -> dict[str, Any]:
    """A point is time in milliseconds, estimate, lower, upper, bias, and 0, 1 or 2 for good to bad."""
    if (end := _shown_until(served)) is None:
        return {"points": [], "labs": [], "events": []}
    period = served.estimator.sensor.period
    step = period * max(1, span // _TREND_POINTS // period)
    with served.setup.state.reading() as history:
        labs, events = history.labs(end - span + 1), history.changes(end - span)
        cleared = _cleared(served, history)
        return {
            "start": (end - span) // _MILLISECOND,
            "first": next((row.time for row in history.rows(LONG_AGO, end, 1)), end) // _MILLISECOND,
            "end": end // _MILLISECOND,
            "step": step / _MILLISECOND,
            "points": [[time // _MILLISECOND, *rest] for time, *rest in history.trend(end - span, step)],
            "labs": [[each.sampled // _MILLISECOND, each.value, _standing(each, cleared)] for each in labs],
            "events": [[each.time // _MILLISECOND, each.kind] for each in events],
        }


def _shown_until(served: ServedSensor) -> int | None:
    """While a source is dead or behind, the page runs on to the present, and shows the gap."""
    if served.latest is None:
        return None
    last, now = served.latest.time, served.now
    return now if (served.outage or served.behind) and 0 < now - last <= _REPLAY else last


def lab_list(served: ServedSensor, labs: Sequence[Lab]) -> list[StoredLab]:
    clock, cleared, doubted = served.clock, _cleared(served, served.history), served.position.doubted
    return [
        StoredLab(
            **each._asdict() | {"status": _standing(each, cleared), "span": format_duration(each.span)},
            sampled_at=clock.text(each.sampled),
            doubted=each.sampled in doubted
            and each.status != "withdrawn"
            and not served.history.is_confirmed(each.id),
            trail=[change(event, clock) for event in served.history.trail(each.id)],
        )
        for each in labs
    ]


def _cleared(served: ServedSensor, history: History) -> int:
    """The time of the last maintenance event that the rows have reached."""
    times = history.maintenance(served.estimator.sensor)
    return max((each for each in times if each <= served.position.last_sample), default=LONG_AGO)


def _standing(lab: Lab, cleared: int) -> str:
    return "cleared" if lab.status == "applied" and lab.sampled < cleared else lab.status


def change(event: Event, clock: TimeBase) -> Change:
    recorded_at = TimeBase(clock.zone, utc=True).text(event.recorded // SECOND * SECOND)
    return Change(**event._asdict(), at=clock.text(event.time), recorded_at=recorded_at)


def total_list(served: ServedSensor, days: int, last: int | None) -> list[Total]:
    """The shifts and days that reach into that many days before `last`."""
    if not (tonnage := served.settings.tonnage) or last is None:
        return []
    clock, first = served.clock, max(last - days * DAY, served.history.first_counted(last - 1))
    slots = served.recorder.slots_since(first - 26 * HOUR)
    return [
        Total(
            kind=each.kind,
            start=clock.text(each.start),
            end=clock.text(each.end),
            tonnes=each.tonnes,
            lower=each.lower,
            upper=each.upper,
            measured_tonnes=each.measured_tonnes,
            uncertain_tonnes=each.uncertain_tonnes,
            measured_s=each.measured / SECOND,
            uncertain_s=each.uncertain / SECOND,
            unmeasured_s=each.unmeasured / SECOND,
            basis=bases or [tonnage.basis],
        )
        for each, bases in totals_of(slots, tonnage.shifts, clock.zone, first, last)
    ]


def estimates_csv(served: ServedSensor, after: int, until: int) -> Iterator[str]:
    """Read piece by piece, so that a slow download holds nothing up."""
    columns = [name for name in Row._fields if name != "dry_tph" or served.settings.tonnage]
    yield "\ufeff" + ",".join(columns) + "\r\n"  # Without the mark, Excel misreads tag names.
    while True:
        with served.setup.state.reading() as history:
            rows = history.rows(after, until, 5000)
        if not rows:
            return
        text = io.StringIO()
        for row in rows:
            cells = (served.clock.text(row.time), *row._replace(reason=not_formula(row.reason))[1:])
            csv.writer(text).writerow(cells[: len(columns)])
        yield text.getvalue()
        after = rows[-1].time


def _inputs(served: ServedSensor, scanner: Scanner) -> list[dict[str, Any]]:
    """With the values that the sensor is using, so never a historian's code for no value."""
    sensor, inputs = served.estimator.sensor, []
    values = sensor.cleaner.wiring.apply(served.position.state.cleaner.fill.value[None])[0][0]
    for name, value, flags, importance in zip(
        sensor.inputs, values, served.flags, sensor.influence.importance, strict=True
    ):
        health = next((words for flag, words in _HEALTH.items() if flags & int(flag)), "ok")
        known = np.isfinite(value) and health != "missing" and not served.outage
        inputs.append(
            {
                "tag": name,
                "value": float(value) if known else None,
                "unit": sensor.origin.units.get(name, ""),
                "health": "no data" if served.outage else health,
                "fault": None if scanner.problem else scanner.fault(served, name),
                "importance": float(importance),
            }
        )
    return sorted(inputs, key=lambda each: -each["importance"])
