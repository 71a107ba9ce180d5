"""Dry t/h on a density sensor's rows, from its estimates and a flow tag that it need not itself read.

A flow that is one of the sensor's inputs has been checked with them. Any other gets the same checks, with
limits that are learned from its own recent past.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import BLIND, Checks, CheckState, Cleaning, Flag, learn_checks
from softgauge.clean.grid import FillState, ForwardFill, Grid, GridState
from softgauge.clean.wiring import Filled
from softgauge.core.arrays import Bools, Floats, forward_fill
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, Quality, Samples, match_tag
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import RateEstimates, Tonnage

_BEYOND_TRAINING = 2.0
"""A flow this many times the highest in training is a fault of the meter, and would swamp a total."""
_BEYOND_USUAL = 3.0
"""The same, over the median of a flow that the sensor has not learned."""
_FEWEST_READINGS = 32
_MOST_READINGS = 2048
"""Limits are first learned from the fewest, and again whenever the readings have doubled, up to the most."""
_FAR_OUT = 0.25
_FAR_JUMP = 0.05
"""Shares of the usual flow. A short past has a narrow range, so merely leaving that is not suspect."""
_SUSPECT = np.uint8(Flag.OUT_OF_RANGE | Flag.UNUSUAL | Flag.JUMP | Flag.SPIKE)


@dataclass(frozen=True)
class FlowMonitor:
    """The checks on a flow that is no input of the sensor, with the readings that they are learned from."""

    readings: Floats
    """The latest that were not frozen or zero, while the plant ran."""
    rows_left: int
    """Rows until the checks are learned again."""
    usual: float | None = None
    """The readings' median. It and the rest are None until the checks are first learned."""
    checks: Checks | None = None
    state: CheckState | None = None

    def apply(self, flow: Filled, period: int) -> tuple["FlowMonitor", Bools, Bools]:
        """The monitor after these rows, which of them are unusable, and which are suspect."""
        unusable, suspect = np.zeros((2, len(flow.times)), bool)
        monitor = self
        start = 0
        while start < len(unusable):
            rows = slice(start, min(start + monitor.rows_left, len(unusable)))
            monitor, unusable[rows], suspect[rows] = monitor._checked(flow[rows])
            if not monitor.rows_left:
                monitor = monitor._relearned(period)
            start = rows.stop
        return monitor, unusable, suspect

    def _checked(self, flow: Filled) -> tuple["FlowMonitor", Bools, Bools]:
        values = flow.values[:, 0]
        state = self.state
        frozen = unusable = suspect = np.zeros(len(values), bool)
        if self.checks and self.usual and state:
            state, rows = self.checks.check(state, flow)
            frozen = rows.flagged(Flag.FROZEN)[:, 0]
            unusable = frozen | (values > _BEYOND_USUAL * self.usual)
            error = np.maximum(rows.error, rows.jump)[:, 0] * self.checks.envelope.scale.span
            suspect = error / self.usual > np.where(rows.flagged(Flag.JUMP)[:, 0], _FAR_JUMP, _FAR_OUT)
        sound = (values > 0) & (flow.running == 1) & ~frozen
        readings = np.append(self.readings, values[sound])[-_MOST_READINGS:]
        after = replace(self, readings=readings, rows_left=self.rows_left - len(values), state=state)
        return after, unusable, suspect

    def _relearned(self, period: int) -> "FlowMonitor":
        count = len(self.readings)
        if count < _FEWEST_READINGS:
            return replace(self, rows_left=_FEWEST_READINGS - count)
        never = np.zeros((count, 1), bool)
        past = Filled(period * np.arange(count), never[:, 0], np.ones(count), self.readings[:, None], never)
        checks = learn_checks(past, period, Cleaning("none", "z-score"))
        usual = float(np.median(self.readings))
        return FlowMonitor(self.readings, count, usual, checks, self.state or checks.start_checks())


@dataclass(frozen=True)
class TonnageState:
    """What a `TonnageCalculator` carries from one block to the next."""

    grid: GridState
    fill: FillState
    past: FlowMonitor
    trusted: Floats
    """The last flow that was not suspect, and the edges of the last `good` density's interval [3]."""


@dataclass(frozen=True)
class TonnageCalculator:
    """Puts the flow on the sensor's rows, checks it, and works out dry t/h with an interval."""

    tonnage: Tonnage
    grid: Grid
    fill: ForwardFill
    max_flow: float
    """A higher flow counts as missing."""
    input: int | None
    """The flow's place among the sensor's inputs, if it is one."""

    def start(self) -> TonnageState:
        monitor = FlowMonitor(np.zeros(0), _FEWEST_READINGS)
        return TonnageState(self.grid.start(1), self.fill.start(), monitor, np.full(3, np.nan))

    def step(
        self, state: TonnageState, flow: Block, estimates: Estimates
    ) -> tuple[TonnageState, RateEstimates]:
        """The rates in the rows of the `estimates`. `flow` [samples, 1] has the times that gave those."""
        grid, rows, first = self.grid.apply(state.grid, flow)
        if not len(rows):
            return replace(state, grid=grid), RateEstimates.unknown(0)
        fill, values, fresh = self.fill.apply(state.fill, rows)
        monitor = state.past
        if self.input is None:
            running = np.isfinite(estimates.estimate).astype(float)
            filled = Filled(rows.times, first, running, values, ~fresh)
            monitor, unusable, suspect = monitor.apply(filled, self.grid.period)
        else:
            flags = estimates.flags[:, self.input]
            unusable = flags & BLIND != 0
            suspect = flags & _SUSPECT != 0
        flows = values[:, 0]
        flows = np.where((flows >= 0) & (flows <= self.max_flow) & ~unusable, flows, np.nan)

        # The truth may be anything from a suspect reading or estimate to the last one that was trusted.
        good = estimates.quality == Quality.GOOD.value
        now = np.column_stack([flows, estimates.lower, estimates.upper])
        trusted = forward_fill(now, np.isfinite(now) & np.column_stack([~suspect, good, good]), state.trusted)
        least_flow, least_density, _ = np.fmin(now, trusted).T
        most_flow, _, most_density = np.fmax(now, trusted).T
        densities = np.array([estimates.estimate, least_density, most_density])
        dry_tph, lower, upper = self.tonnage.dry_tph(densities, np.array([flows, least_flow, most_flow]))
        rates = RateEstimates(dry_tph, np.fmax(lower, 0), np.fmax(upper, dry_tph), suspect | ~good)
        return TonnageState(grid, fill, monitor, trusted[-1].copy()), rates


def tonnage_calculator(sensor: Sensor, tonnage: Tonnage) -> TonnageCalculator:
    """The calculator for a density sensor. A flow that it does not read is held as its fastest tag is."""
    if sensor.horizon:
        raise UserError(
            "A forecast gives no tonnes, since its density is for a later time than the flow.",
            "Use a sensor of the present.",
        )
    cleaner = sensor.cleaner
    tag = match_tag(tonnage.flow, sensor.tags)
    max_age = cleaner.fill.max_age[sensor.tags.index(tag)] if tag else cleaner.fill.max_age.min()
    place = sensor.inputs.index(tag) if tag in sensor.inputs else None
    highest = np.inf if place is None else _BEYOND_TRAINING * float(cleaner.envelope.high[place])
    fill = ForwardFill(np.array([max_age]), cleaner.fill.bridge)
    return TonnageCalculator(tonnage, cleaner.grid, fill, tonnage.max_flow or highest, place)


def dry_rates(sensor: Sensor, tonnage: Tonnage, samples: Samples, estimates: Estimates) -> RateEstimates:
    """The rates for the estimates of a whole export."""
    calculator = tonnage_calculator(sensor.suited_to(samples), tonnage)
    flow = calculator.grid.closed(samples.select([tonnage.flow]))
    return calculator.step(calculator.start(), flow, estimates)[1]
