"""An output's one step, from files and in service alike. Dry tonnage is one such output.

A row takes each sensor's latest row and each tag's latest reading up to its time. So it never sees the
future, and any division into blocks gives the same rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.clean.grid import FillState, ForwardFill, Grid, GridState
from softgauge.clean.wiring import Filled
from softgauge.core.arrays import Floats, forward_fill
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, Quality, Samples, match_tag
from softgauge.core.times import parse_duration
from softgauge.plant.flow import FlowMonitor, InputFlow
from softgauge.plant.outputs import CalculatedOutput, OutputRows, OutputSettings
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Tonnage


@dataclass(frozen=True)
class CalculatorState:
    """What a `Calculator` carries from one block to the next."""

    grid: GridState
    fill: FillState
    monitors: dict[str, FlowMonitor]
    """By the tag of each flow that is no input of the leader."""
    trusted: Floats
    """The edges of each part's last `good` interval [parts, 2]."""


@dataclass(frozen=True)
class Calculator:
    """Puts an output's sensors and tags on its leader's rows, checks its flows, and calculates it."""

    output: CalculatedOutput
    grid: Grid
    fill: ForwardFill
    periods: Mapping[str, int]
    """Of its sensors, by name."""
    input_flows: Mapping[str, InputFlow]
    """By the tag of each flow that is an input of the leader."""

    @classmethod
    def of(cls, output: CalculatedOutput, sensors: Mapping[str, Sensor]) -> Self:
        """A tag is held as the leader holds it. One that it does not read is held as its fastest is."""
        parts = {name: sensors[name] for name in output.sensors}
        if output.settings.total and any(sensor.horizon for sensor in parts.values()):
            raise UserError(
                "A forecast gives no tonnes or other totals, since it is for a later time than its row.",
                "Use a sensor of the present.",
            )
        leader = sensors[output.leader]
        own = leader.cleaner.fill
        ages = dict(zip(leader.tags, own.max_age, strict=True))
        max_ages = [ages.get(match_tag(tag, ages) or "", own.max_age.min()) for tag in output.tags]
        if output.settings.hold:
            max_ages = [parse_duration(output.settings.hold)] * len(output.tags)
        flows = {tag: InputFlow.of(tag, leader, output.settings.max_flow) for tag in output.flows}
        return cls(
            output,
            leader.cleaner.grid,
            ForwardFill(np.array(max_ages, np.int64), own.bridge),
            {name: sensor.period for name, sensor in parts.items()},
            {tag: flow for tag, flow in flows.items() if flow},
        )

    def start(self) -> CalculatorState:
        tags = len(self.output.tags)
        monitors = {tag: FlowMonitor.start() for tag in self.output.flows if tag not in self.input_flows}
        trusted = np.full((len(self.periods) + tags, 2), np.nan)
        return CalculatorState(self.grid.start(tags), self.fill.start(), monitors, trusted)

    def step(
        self,
        state: CalculatorState,
        samples: Block,
        sensors: Mapping[str, Estimates | OutputRows],
        flags: np.ndarray,
    ) -> tuple[CalculatorState, OutputRows]:
        """The rows that `samples` [samples, the output's tags] complete.

        `sensors` must reach as far. The leader's `flags` [rows, inputs] are needed only for `input_flows`.
        """
        grid, rows, first = self.grid.apply(state.grid, samples)
        if not len(rows):
            return replace(state, grid=grid), OutputRows.absent()[:0]
        fill, readings, fresh = self.fill.apply(state.fill, rows)
        parts = {
            name: OutputRows.of(sensors[name]).held(rows.times, period).blaming(name)
            for name, period in self.periods.items()
        }
        running = np.ones(len(rows))
        for part in parts.values():
            running *= np.isfinite(part.estimate)

        monitors = dict(state.monitors)
        for column, tag in enumerate(self.output.tags):
            values = readings[:, column]
            unusable = suspect = np.zeros(len(rows), bool)
            if tag in self.input_flows:
                unusable, suspect = self.input_flows[tag].apply(values, flags)
            elif tag in monitors:
                flow = Filled(rows.times, first, running, values[:, None], ~fresh[:, [column]])
                monitors[tag], unusable, suspect = monitors[tag].apply(
                    flow, self.grid.period, self.output.settings.max_flow
                )
            parts[tag] = OutputRows.of_tag(tag, rows.times, values, unusable, suspect)

        trusted = state.trusted.copy()
        for place, (name, part) in enumerate(parts.items()):
            parts[name], trusted[place] = _widened(part, trusted[place])
        return CalculatorState(grid, fill, monitors, trusted), self.output.calculate(rows.times, parts)


def _widened(part: OutputRows, trusted: Floats) -> tuple[OutputRows, Floats]:
    """The truth of an `uncertain` part may be anything up to its last `good` interval, which comes too."""
    edges = np.column_stack([part.lower, part.upper])
    good = (part.quality == Quality.GOOD.value)[:, None]
    last_good = forward_fill(edges, good & np.isfinite(edges), trusted)
    lower = np.fmin(part.lower, last_good[:, 0])
    upper = np.fmax(part.upper, last_good[:, 1])
    return replace(part, lower=lower, upper=upper), last_good[-1]


def calculate_export(
    output: CalculatedOutput, sensors: Mapping[str, Sensor], samples: Samples, rows: Mapping[str, Estimates]
) -> OutputRows:
    """An output's rows for a whole export, from the `rows` that its sensors gave for that."""
    calculator = Calculator.of(output, {name: sensor.suited_to(samples) for name, sensor in sensors.items()})
    tags = calculator.grid.closed(samples.select(output.tags))
    return calculator.step(calculator.start(), tags, rows, rows[output.leader].flags)[1]


def dry_tonnage(tonnage: Tonnage) -> CalculatedOutput:
    """The output that a lone sensor's tonnage settings describe. That sensor is its leader."""
    density = f"density at {tonnage.flow}"  # So that it differs from the flow's name, whatever that is.
    settings = OutputSettings(unit="t/h", total=True, max_flow=tonnage.max_flow)
    steps = {"dry_tph": Expression(tonnage.formula(density, tonnage.flow))}
    return CalculatedOutput("dry_tph", settings, tonnage.shifts, steps, density, (density,), (tonnage.flow,))
