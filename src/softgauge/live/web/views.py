"""A served sensor as the routes' JSON."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from softgauge.clean.cleaner import Flag
from softgauge.core.times import DAY, LONG_AGO, SECOND, format_duration
from softgauge.historian.tables.words import not_formula
from softgauge.history.reader import MOMENT, Event, History, Lab, Row, Slot, merged, totals_of
from softgauge.history.scoring import service_verdict
from softgauge.history.timebase import TimeBase
from softgauge.live.scan import Scanner
from softgauge.live.serving.served import ServedSensor
from softgauge.sensor.advice import sample_advice
from softgauge.tonnage import shift_edges

_LABS, _EVENTS = 8, 30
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
_POINT = np.dtype("i8, f8, f8, f8, f8, i1")
"""As from `History.trend`."""
_MILLISECOND = SECOND // 1000

Standing = Literal["waiting", "applied", "cleared", "rejected", "withdrawn"]


@dataclass
class Estimate:
    time: str
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: Literal["good", "uncertain", "bad"]
    reason: str


@dataclass
class Change:
    id: int
    kind: str
    at: str
    value: float | None
    recorded_at: str
    note: str
    who: str


@dataclass
class StoredLab:
    id: int
    sampled_at: str
    value: float
    span: Annotated[str, Field(description="A composite's. 0s for a grab sample.")]
    typed: Annotated[
        float | None, Field(description="With `typed_unit`, as it was entered, if in another unit.")
    ]
    typed_unit: str | None
    status: Annotated[
        Standing,
        Field(description="`cleared`: it was applied, but a maintenance event has come since."),
    ]
    estimate: Annotated[float | None, Field(description="The estimate that stood at the sampling time.")]
    rejection: str | None
    doubted: Annotated[bool, Field(description="The sensor asks for it to be confirmed or withdrawn.")]
    trail: list[Change]


@dataclass
class Total:
    kind: Literal["shift", "day"]
    start: str
    end: str
    tonnes: Annotated[
        float | None, Field(description="Measured and uncertain dry tonnes. null if there were none.")
    ]
    lower: Annotated[
        float | None, Field(description="The interval of `tonnes`. null for those counted without one.")
    ]
    upper: float | None
    measured_tonnes: float
    uncertain_tonnes: float
    measured_s: Annotated[float, Field(description="The time with a good estimate and a sound flow.")]
    uncertain_s: float
    unmeasured_s: Annotated[float, Field(description="The time so far with no usable estimate or flow.")]
    basis: Annotated[
        list[str], Field(description="The solids SG and the units. Several, if they were changed.")
    ]


def estimate(row: Row, clock: TimeBase) -> Estimate:
    quality: Any = row.quality
    return Estimate(clock.text(row.time), row.estimate, row.lower, row.upper, quality, row.reason)


class View:
    """An open page asks every two seconds. So each part of an answer is kept until its sources change.

    A cached method's arguments name those sources. Hold the sensor's lock, except for `trend`.
    """

    def __init__(self, served: ServedSensor, scanner: Scanner) -> None:
        self.served, self.scanner = served, scanner
        self._records, self._of_row = lru_cache(1)(self._read_records), lru_cache(1)(self._read_row)
        self._totals, self._shift = lru_cache(1)(self._read_totals), cache(self._read_shift)
        self._trend = (0, 0), np.zeros(0, _POINT)
        """The last one's step and the history's rewrites until then, and its points."""

    def brief(self) -> dict[str, Any]:
        """The present estimate, and every alarm that needs no reading of the history."""
        served = self.served
        row, sensor, watcher = served.present, served.estimator.sensor, self.scanner.watchers.get(served)
        return row._asdict() | {
            "time": None if row.time == LONG_AGO else served.clock.text(row.time),
            "name": served.name,
            "target": sensor.target,
            "unit": served.settings.unit or sensor.unit,
            "drift": served.drift,
            "storage": served.storage_problem,
            "reserve": served.recorder.short_reserve,
            "clock": served.clock_problem,
            "lab_tag": watcher and watcher.problem,
            "unwritten": self.scanner.unwritten(served),
            "behind_s": served.behind / SECOND,
            "repeating_s": served.repeating / SECOND,
        }

    def status(self, labs_until: int) -> dict[str, Any]:
        served, scanner, position = self.served, self.scanner, self.served.position
        edition, correction = served.recorder.edition, position.state.correction
        faults = None if scanner.problem or not scanner.link else tuple(dict(scanner.link.faults).items())
        return {
            **self.brief(),
            **self._records(labs_until, edition, served.clock, correction.resets, *position.doubted),
            **self._of_row(edition, position.last_sample, served.outage, faults),
            "totals": self._totals(_shown_until(served), served.latest, served.rewrites),
            "challenger": served.setup.state.challenger_id not in (None, served.estimator.id),
            "now": served.clock.text(served.now // SECOND * SECOND),
            "replay": served.behind > _REPLAY,
        }

    def _read_records(self, labs_until: int, *_sources: object) -> dict[str, Any]:
        served, history, clock = self.served, self.served.history, self.served.clock
        sensor, tonnage = served.estimator.sensor, served.settings.tonnage
        labs, verdict = history.latest_labs(_LABS + 1, labs_until), service_verdict(sensor, history)
        newer = (lab for lab in history.latest_labs(_LABS) if lab.sampled > labs_until + MOMENT)
        to_confirm = [lab for lab in lab_list(served, list(newer)) if lab.doubted]
        return {
            "sensor": {"id": served.estimator.id, "recipe": sensor.recipe, "verdict": sensor.verdict.text},
            "proven": verdict.grade == "skill"
            or (verdict.grade != "no skill" and not served.estimator.doubt),
            "in_service": {"grade": verdict.grade, "verdict": verdict.text, "next_step": verdict.next_step},
            "previous": history.fact("previous"),
            "rolled_back": history.fact("rolled_back", False),
            "level": sensor.learner.intervals.level,
            "typical": sensor.profile.typical,
            "period_s": sensor.period / SECOND,
            "zone": clock.zone or ("UTC" if clock.utc else None),
            "density_unit": tonnage and tonnage.density_unit,
            "lab_span": format_duration(sensor.origin.lab_span),
            "labs": to_confirm + lab_list(served, labs[:_LABS]),
            "older_labs": clock.text(labs[_LABS].sampled) if labs[_LABS:] else None,
            "events": [change(each, clock) for each in history.changes()[::-1][:_EVENTS]],
        }

    def _read_row(self, *_sources: object) -> dict[str, Any]:
        served = self.served
        advice = None if served.outage else sample_advice(served.estimator.sensor, served.position.state)
        return {"sample_now": advice, "inputs": _inputs(served, self.scanner)}

    def _read_totals(self, *_sources: object) -> list[Total]:
        recent = self.totals(1)[::-1]
        return [each for kind in ("shift", "day") for each in [t for t in recent if t.kind == kind][:2]]

    def totals(self, days: int) -> list[Total]:
        """The shifts and days that reach into the last so many days."""
        served, clock, last = self.served, self.served.clock, _shown_until(self.served)
        if not (tonnage := served.settings.tonnage) or last is None or served.latest is None:
            return []
        first, counted = max(last - days * DAY, served.history.first_counted(last - 1)), served.latest.time
        edges = shift_edges(tonnage.shifts, clock.zone, min(first, counted - DAY), counted)
        edges = [each for each in edges if each <= counted]
        slots = [slot for start, end in pairwise(edges) for slot in self._shift(start, end, served.rewrites)]
        slots += served.recorder.slots_between(edges[-1])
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

    def _read_shift(self, start: int, end: int, *_sources: object) -> list[Slot]:
        """Of one that the rows have passed, so that its tonnes are final."""
        return merged(self.served.recorder.slots_between(start, end))

    def trend(self, span: int) -> dict[str, Any]:
        """A point is time in milliseconds, estimate, lower, upper, bias, and 0, 1 or 2 for good to bad.

        A lab result is time, value, status and span.
        """
        served = self.served
        if (end := _shown_until(served)) is None:
            return {"points": [], "labs": [], "events": []}
        period = served.estimator.sensor.period
        step = period * max(1, span // _TREND_POINTS // period)
        with served.setup.state.reading() as history:
            labs, events = history.labs(end - span + 1), history.changes(end - span)
            cleared = _cleared(served, history)
            first = next((row.time for row in history.rows(LONG_AGO, end, 1)), end)
            points = self._points(history, max(end - span, first - 1), step).copy()
        points["f0"] //= _MILLISECOND
        return {
            "start": (end - span) // _MILLISECOND,
            "first": first // _MILLISECOND,
            "end": end // _MILLISECOND,
            "step": step / _MILLISECOND,
            "points": points.tolist(),
            "labs": [
                [lab.sampled // _MILLISECOND, lab.value, _standing(lab, cleared), lab.span // _MILLISECOND]
                for lab in labs
            ],
            "events": [[each.time // _MILLISECOND, each.kind] for each in events],
        }

    def _points(self, history: History, after: int, step: int) -> np.ndarray:
        """Only a rewrite changes rows, so only the points at the two ends are read anew."""
        sources = step, self.served.rewrites
        kept_sources, kept = self._trend
        kept = kept[1:-1][(kept["f0"][1:-1] // step > after // step) & (kept_sources == sources)]
        before, since = (
            (int(kept["f0"][0]) // step * step - 1, int(kept["f0"][-1])) if len(kept) else (after,) * 2
        )
        head, tail = history.trend(after, step, before), history.trend(since, step)
        points = np.concatenate([np.array(head, _POINT), kept, np.array(tail, _POINT)])
        self._trend = sources, points
        return points


def _shown_until(served: ServedSensor) -> int | None:
    """While a source is dead or behind, the page runs on to the present, and shows the gap."""
    if served.latest is None:
        return None
    last, now = served.latest.time, served.now
    return now if (served.outage or served.behind) and 0 < now - last <= _REPLAY else last


def lab_list(served: ServedSensor, labs: Sequence[Lab]) -> list[StoredLab]:
    history, cleared, doubted = served.history, _cleared(served, served.history), served.position.doubted
    trails, clock = history.trails(labs), served.clock
    return [
        StoredLab(
            id=each.id,
            sampled_at=clock.text(each.sampled),
            value=each.value,
            span=format_duration(each.span),
            typed=each.typed,
            typed_unit=each.typed_unit,
            status=_standing(each, cleared),
            estimate=each.estimate,
            rejection=each.rejection,
            doubted=each.sampled in doubted
            and each.status != "withdrawn"
            and not history.is_confirmed(each.id),
            trail=[change(event, clock) for event in trails[each.id]],
        )
        for each in labs
    ]


def _cleared(served: ServedSensor, history: History) -> int:
    """The time of the last maintenance event that the rows have reached."""
    times = history.maintenance(served.estimator.sensor)
    return max((each for each in times if each <= served.position.last_sample), default=LONG_AGO)


def _standing(lab: Lab, cleared: int) -> Standing:
    return "cleared" if lab.status == "applied" and lab.sampled < cleared else lab.status


def change(event: Event, clock: TimeBase) -> Change:
    recorded_at = TimeBase(clock.zone, utc=True).text(event.recorded // SECOND * SECOND)
    return Change(
        event.id, event.kind, clock.text(event.time), event.value, recorded_at, event.note, event.who
    )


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
    columns = values.tolist(), map(_health, served.flags.tolist()), sensor.influence.importance.tolist()
    linked = not scanner.problem
    for name, value, health, importance in zip(sensor.inputs, *columns, strict=True):
        known = math.isfinite(value) and health != "missing" and not served.outage
        inputs.append(
            {
                "tag": name,
                "value": value if known else None,
                "unit": sensor.origin.units.get(name, ""),
                "health": "no data" if served.outage else health,
                "fault": scanner.fault(served, name) if linked else None,
                "importance": importance,
            }
        )
    return sorted(inputs, key=lambda each: -each["importance"])


@cache
def _health(flags: int) -> str:
    return next((words for flag, words in _HEALTH.items() if flags & flag), "ok")
