"""Calculated outputs: a value, an interval, a quality and a reason, from those of sensors and tags.

An output's row at time t takes each sensor's latest row and each tag's latest reading up to t. So it never
sees the future, and any division into blocks gives the same rows, from files and in service.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.clean.grid import FillState, ForwardFill
from softgauge.core.arrays import Bools, Columns, Floats, Ints, Texts
from softgauge.core.samples import Block, Quality
from softgauge.core.times import HOUR, UNITS
from softgauge.limits import Distribution, Limits
from softgauge.sensor.quality import OK
from softgauge.tonnage import RateEstimates

_QUALITIES = np.array([quality.value for quality in Quality], object)
_GOOD, _UNCERTAIN, _BAD = range(3)
"""The places in `_QUALITIES`, so that the worst of several is their maximum."""
_RATE_UNIT = re.compile(r"(.+?) */ *(s|min|h|d)(?:ec|r|our|ay)?")


class OutputSettings(Limits):
    """The table [outputs.NAME]."""

    unit: str = ""
    total: bool = False
    """Whether it is a rate that is added up by shift and day."""


@dataclass(frozen=True)
class OutputRows(Columns):
    """What a sensor or an output gives. Arrays are [rows], and numbers are NaN where the quality is bad."""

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

    @property
    def distribution(self) -> Distribution:
        """What limits are judged on."""
        return Distribution(self.estimate, self.lower_90, self.upper_90)

    def held(self, times: Ints, period: int) -> "OutputRows":
        """The latest row at each of `times`. A row stands until the next is due, a `period` later."""
        nan = np.full(1, np.nan)
        absent = OutputRows(
            np.zeros(1, np.int64), nan, nan, nan, nan, nan, _QUALITIES[_BAD:], np.array(["no data"], object)
        )
        return replace(OutputRows.joined(self, absent)[standing_rows(self.times, period, times)], times=times)


def standing_rows(row_times: Ints, period: int, times: Ints) -> Ints:
    """For each of `times`, the index of the latest row that is less than a period old, or -1."""
    latest = row_times.searchsorted(times, "right") - 1
    return np.where(times - np.append(row_times, 0)[latest] < period, latest, -1)


def held_tags(hold: ForwardFill, state: FillState, samples: Block, times: Ints) -> tuple[FillState, Floats]:
    """The hold's next state, and the readings that stand at `times` [rows, tags]. It ignores later ones."""
    samples = samples[: samples.times.searchsorted(times[-1], "right")]
    merged = np.union1d(samples.times, times)
    entries = np.full((len(merged), samples.values.shape[1]), np.nan)
    entries[merged.searchsorted(samples.times)] = samples.values
    state, values, _ = hold.apply(state, Block(merged, entries))
    return state, values[merged.searchsorted(times)]


@dataclass(frozen=True)
class CalculatedOutput:
    """A calculated output, traced back through any others to the sensors and tags that are its parts."""

    name: str
    settings: OutputSettings
    steps: Mapping[str, Expression]
    """The outputs that it needs and then itself, each after those that it uses."""
    sensors: tuple[str, ...]
    tags: tuple[str, ...]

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

    def calculate(self, times: Ints, sensors: Mapping[str, OutputRows], readings: Floats) -> OutputRows:
        """Its rows, from its sensors' rows and its tags' readings [rows, tags] as they stand at `times`."""
        parts = {name: sensors[name] for name in self.sensors}
        values = dict(zip(self.tags, readings.T, strict=True))
        faults = [_sensor_fault(name, rows) for name, rows in parts.items()]
        faults += [(np.isnan(values[tag]) * _BAD, f"missing: {tag}") for tag in self.tags]
        has_parts = np.max([rank for rank, _ in faults], axis=0) < _BAD

        values |= {name: rows.estimate for name, rows in parts.items()}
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
        """Its lower and upper edge from each sensor's [2, rows], and the rows in which one gave no value.

        This is Kragten's method: each sensor in turn is moved to its edges, and the changes add in
        quadrature. A sensor that enters twice moves in both places at once. Tags are taken as exact.
        """
        below, above = np.zeros((2, len(estimate)))
        undefined = np.zeros(len(estimate), bool)
        for name in edges:
            changes = self._value({**values, name: edges[name]}) - estimate
            undefined |= np.isnan(changes).any(axis=0)
            changes = np.where(np.isnan(changes), -changes[::-1], changes)  # The other edge stands in.
            below = np.hypot(below, changes.min(axis=0, initial=0))
            above = np.hypot(above, changes.max(axis=0, initial=0))
        return estimate - below, estimate + above, undefined

    def _value(self, parts: Mapping[str, Floats]) -> Floats:
        values = dict(parts)
        for name, step in self.steps.items():
            values[name] = step.evaluate(values)
        return values[self.name]


_Fault = tuple[Ints, str | Texts]
"""The rank of the quality that something allows [rows], and the reason: one for all rows, or one for each."""


def _sensor_fault(name: str, rows: OutputRows) -> _Fault:
    rank = (rows.quality != Quality.GOOD.value).astype(np.int64) + (rows.quality == Quality.BAD.value)
    reason = np.empty(len(rows), object)
    reason[rank > _GOOD] = f"{name}: " + rows.reason[rank > _GOOD]
    return rank, reason


def _worst(faults: Sequence[_Fault]) -> tuple[Texts, Texts]:
    """Each row's worst quality, with the reasons of all that have it."""
    worst = np.max([rank for rank, _ in faults], axis=0)
    reason = np.array([OK, "", ""], object)[worst]
    for rank, phrase in faults:
        rows = (rank == worst) & (worst > _GOOD)
        reason[rows & (reason != "")] += "; "
        reason[rows] += phrase if isinstance(phrase, str) else phrase[rows]
    return _QUALITIES[worst], reason
