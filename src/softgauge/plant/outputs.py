"""Calculated outputs: a value, an interval, a quality and a reason, from those of sensors and tags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import numpy as np
from pydantic import Field

from softgauge.clean.expression import Expression
from softgauge.core.arrays import Bools, Columns, Floats, Ints, Texts
from softgauge.core.samples import Quality
from softgauge.core.settings import Duration
from softgauge.core.times import HOUR, UNITS
from softgauge.core.verdict import Grade, Verdict
from softgauge.limits import Distribution, Limits
from softgauge.sensor.quality import OK
from softgauge.tonnage import RateEstimates, ShiftStarts

NUMBERS = ("estimate", "lower", "upper", "lower_90", "upper_90")
"""The fields of `OutputRows` that are numbers."""
_QUALITIES = np.array([quality.value for quality in Quality], object)
_GOOD, _UNCERTAIN, _BAD = range(3)
"""The places in `_QUALITIES`, so that the worst of several is their maximum."""
_RATE_UNIT = re.compile(r"(.+?) */ *(s|min|h|d)(?:ec|r|our|ay)?")


class OutputSettings(Limits):
    """The table [outputs.NAME]."""

    unit: str = ""
    total: bool = False
    """Whether it is a rate that is added up by shift and day."""
    hold: Duration | None = None
    """How long a tag's reading stands without a new one."""
    max_flow: float | None = Field(None, gt=0)
    """A flow tag above this is faulty."""


@dataclass(frozen=True)
class OutputRows(Columns):
    """What a sensor, a tag or an output gives. Arrays are [rows], and a bad row's numbers are NaN."""

    times: Ints
    estimate: Floats
    lower: Floats
    upper: Floats
    lower_90: Floats
    upper_90: Floats
    """As in `Estimates`."""
    quality: Texts
    reason: Texts

    @classmethod
    def of(cls, estimates: object) -> Self:
        """The rows of anything that has these fields."""
        return cls(*(getattr(estimates, name) for name in cls.__dataclass_fields__))

    @classmethod
    def of_records(cls, records: Sequence[Any]) -> Self:
        """The rows of a history's records, which have None for NaN."""

        def column(name: str, kind: type) -> np.ndarray:
            return np.array([getattr(record, name) for record in records], kind)

        numbers = (column(name, float) for name in NUMBERS)
        texts = (column(name, object) for name in ("quality", "reason"))
        return cls(column("time", np.int64), *numbers, *texts)

    @classmethod
    def of_tag(cls, tag: str, times: Ints, readings: Floats, unusable: Bools, suspect: Bools) -> Self:
        """A tag's readings, which are taken as exact."""
        faults = [
            (np.isnan(readings) * _BAD, f"missing: {tag}"),
            ((unusable & np.isfinite(readings)) * _BAD, f"frozen or impossible: {tag}"),
            (suspect * _UNCERTAIN, f"jumped or out of range: {tag}"),
        ]
        value = np.where(unusable, np.nan, readings)
        return cls(times, value, value, value, value, value, *_worst(faults))

    @classmethod
    def absent(cls) -> Self:
        """One bad row."""
        nan = np.full(1, np.nan)
        reason = np.array(["no data"], object)
        return cls(np.zeros(1, np.int64), nan, nan, nan, nan, nan, _QUALITIES[_BAD:], reason)

    @property
    def distribution(self) -> Distribution:
        """What limits are judged on."""
        return Distribution(self.estimate, self.lower_90, self.upper_90)

    def held(self, times: Ints, period: int) -> Self:
        """The latest row at each of `times`. A row stands until the next is due, a `period` later."""
        if np.array_equal(times, self.times):
            return self
        return replace(
            self.joined(self, self.absent())[standing_rows(self.times, period, times)], times=times
        )

    def blaming(self, name: str) -> Self:
        """The rows with that name before the reason of each that is not good."""
        reason = self.reason.copy()
        faulty = self.quality != Quality.GOOD.value
        reason[faulty] = f"{name}: " + reason[faulty]
        return replace(self, reason=reason)


def standing_rows(row_times: Ints, period: int, times: Ints) -> Ints:
    """For each of `times`, the index of the latest row that is less than a period old, or -1."""
    latest = row_times.searchsorted(times, "right") - 1
    return np.where(times - np.append(row_times, 0)[latest] < period, latest, -1)


@dataclass(frozen=True)
class CalculatedOutput:
    """A calculated output, traced back through any others to the sensors and tags that are its parts."""

    name: str
    settings: OutputSettings
    shifts: ShiftStarts
    steps: Mapping[str, Expression]
    """The outputs that it needs and then itself, each after those that it uses."""
    leader: str
    """The sensor on whose rows it is calculated: the fastest of its own, or else of the plant's."""
    sensors: tuple[str, ...]
    tags: tuple[str, ...]

    @property
    def flows(self) -> list[str]:
        """The tags that are the flow of a `dry_tph`, by themselves or through other outputs."""
        flows = {flow for step in self.steps.values() for flow in step.flows}
        for name, step in reversed(list(self.steps.items())):
            if name in flows and len(step.tags) == 1:
                flows.update(step.tags)
        return [tag for tag in self.tags if tag in flows]

    @property
    def basis(self) -> str:
        """How it is calculated, to be shown with every total."""
        return "; ".join(f"{name} = {step.shown()}" for name, step in reversed(list(self.steps.items())))

    @property
    def amount_unit(self) -> str:
        """The unit of its totals."""
        unit = self.settings.unit
        rate = _RATE_UNIT.fullmatch(unit)
        return rate[1] if rate else unit and f"{unit}·h"

    def grade(self, verdicts: Mapping[str, Verdict]) -> str:
        """The worst grade of its sensors. An output of tags alone is `measured`."""
        grades = [verdicts[name].grade for name in self.sensors]
        return max(grades, key=get_args(Grade).index, default="measured")

    def calculate(self, times: Ints, parts: Mapping[str, OutputRows]) -> OutputRows:
        """Its rows, from those of its sensors and tags as they stand at `times`."""
        faults: list[_Fault] = [(_rank(rows.quality), rows.reason) for rows in parts.values()]
        has_parts = np.max([rank for rank, _ in faults], axis=0) < _BAD
        values = {name: rows.estimate for name, rows in parts.items()}
        estimate = np.where(has_parts, self._value(values), np.nan)
        edges = {name: np.array([rows.lower, rows.upper]) for name, rows in parts.items()}
        edges_90 = {name: np.array([rows.lower_90, rows.upper_90]) for name, rows in parts.items()}
        lower, upper, undefined = self._interval(estimate, values, edges)
        lower_90, upper_90, _ = self._interval(estimate, values, edges_90)
        faults += [
            ((has_parts & np.isnan(estimate)) * _BAD, "its parts give no value, as in a division by zero"),
            (undefined * _UNCERTAIN, "an edge of a part's interval gives no value"),
        ]
        return OutputRows(times, estimate, lower, upper, lower_90, upper_90, *_worst(faults))

    def rates(self, rows: OutputRows) -> RateEstimates:
        """The rows as amounts per hour. A rate is per hour unless its unit ends in /s, /min or /d."""
        rate = _RATE_UNIT.fullmatch(self.settings.unit)
        scale = HOUR / UNITS[rate[2]] if rate else 1
        uncertain = rows.quality != Quality.GOOD.value
        return RateEstimates(scale * rows.estimate, scale * rows.lower, scale * rows.upper, uncertain)

    def _interval(
        self, estimate: Floats, values: Mapping[str, Floats], edges: Mapping[str, Floats]
    ) -> tuple[Floats, Floats, Bools]:
        """Its lower and upper edge from each part's [2, rows], and the rows in which one gave no value.

        This is Kragten's method: each part in turn is moved to its edges, and the changes add in
        quadrature. A part that enters twice moves in both places at once. No edge lies beyond the value with
        all parts moved together, so a product of wide intervals keeps its sign.
        """
        rows = np.arange(len(estimate))
        ways = np.array([[-1], [1]])  # Down, then up.
        combined, largest = np.zeros((2, 2, len(estimate)))
        corners = {}
        undefined = np.zeros(len(estimate), bool)
        for name, own in edges.items():
            changes = self._value({**values, name: own}) - estimate
            undefined |= np.isnan(changes).any(axis=0)
            changes = np.where(np.isnan(changes), -changes[::-1], changes)  # The other edge stands in.
            worst_edges = np.array([changes.argmin(axis=0), changes.argmax(axis=0)])
            reach = np.maximum(ways * changes[worst_edges, rows], 0)
            corners[name] = np.where(reach > 0, own[worst_edges, rows], values[name])
            combined = np.hypot(combined, reach)
            largest = np.maximum(largest, reach)
        together = np.maximum(ways * (self._value(corners) - estimate), largest)
        lower, upper = estimate + ways * np.fmin(combined, together)
        return lower, upper, undefined

    def _value(self, parts: Mapping[str, Floats]) -> Floats:
        values = dict(parts)
        for name, step in self.steps.items():
            values[name] = step.evaluate(values)
        return values[self.name]


_Fault = tuple[Ints, str | Texts]
"""The rank of the quality that something allows [rows], and the reason: one for all rows, or one for each."""


def _rank(quality: Texts) -> Ints:
    return (quality != Quality.GOOD.value).astype(np.int64) + (quality == Quality.BAD.value)


def _worst(faults: Sequence[_Fault]) -> tuple[Texts, Texts]:
    """Each row's worst quality, with the reasons of all that have it."""
    worst = np.max([rank for rank, _ in faults], axis=0)
    reason = np.array([OK, "", ""], object)[worst]
    for rank, phrase in faults:
        rows = (rank == worst) & (worst > _GOOD)
        if rows.any():
            reason[rows & (reason != "")] += "; "
            reason[rows] += phrase if isinstance(phrase, str) else phrase[rows]
    return _QUALITIES[worst], reason
