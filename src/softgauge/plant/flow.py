"""The checks on a tag that is the flow of dry tonnes, where one faulty reading could swamp a total.

A flow that is an input of the output's leader has been checked with the other inputs. Any other gets the
same checks, with limits that are learned from its own recent past.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import BLIND, Checks, CheckState, Cleaning, Flag, learn_checks
from softgauge.clean.wiring import Filled
from softgauge.core.arrays import Bools, Floats
from softgauge.core.samples import match_tag
from softgauge.sensor.sensor import Sensor

_BEYOND_TRAINING = 2.0
"""A flow this many times the highest in training is a fault of the meter."""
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

    @classmethod
    def start(cls) -> "FlowMonitor":
        return cls(np.zeros(0), _FEWEST_READINGS)

    def apply(self, flow: Filled, period: int, max_flow: float | None) -> tuple["FlowMonitor", Bools, Bools]:
        """The monitor after these rows, which of them are unusable, and which are suspect."""
        unusable, suspect = np.zeros((2, len(flow.times)), bool)
        monitor = self
        start = 0
        while start < len(unusable):
            rows = slice(start, min(start + monitor.rows_left, len(unusable)))
            monitor, unusable[rows], suspect[rows] = monitor._checked(flow[rows], max_flow)
            if not monitor.rows_left:
                monitor = monitor._relearned(period)
            start = rows.stop
        return monitor, unusable, suspect

    def _checked(self, flow: Filled, max_flow: float | None) -> tuple["FlowMonitor", Bools, Bools]:
        values = flow.values[:, 0]
        state = self.state
        frozen = suspect = np.zeros(len(values), bool)
        if self.checks and self.usual and state:
            state, rows = self.checks.check(state, flow)
            frozen = rows.flagged(Flag.FROZEN)[:, 0]
            max_flow = max_flow or _BEYOND_USUAL * self.usual
            error = np.maximum(rows.error, rows.jump)[:, 0] * self.checks.envelope.scale.span
            suspect = error / self.usual > np.where(rows.flagged(Flag.JUMP)[:, 0], _FAR_JUMP, _FAR_OUT)
        unusable = frozen | (values < 0) | (values > (max_flow or np.inf))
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
class InputFlow:
    """A flow that is an input of the sensor."""

    place: int
    """Among the sensor's inputs."""
    max_flow: float

    @classmethod
    def of(cls, tag: str, sensor: Sensor, max_flow: float | None) -> "InputFlow | None":
        name = match_tag(tag, sensor.inputs)
        if not name:
            return None
        place = sensor.inputs.index(name)
        return cls(place, max_flow or _BEYOND_TRAINING * float(sensor.cleaner.envelope.high[place]))

    def apply(self, values: Floats, flags: np.ndarray) -> tuple[Bools, Bools]:
        """Which rows are unusable, and which are suspect. `flags` are the sensor's [rows, inputs]."""
        own = flags[:, self.place]
        return (own & BLIND != 0) | (values < 0) | (values > self.max_flow), own & _SUSPECT != 0
