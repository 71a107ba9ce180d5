"""Sequences of calls for a function block: recorded plant data, and the made-up vectors of its self-test."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softgauge.clean.wiring import Wiring, fill_inputs
from softgauge.core.arrays import Ints
from softgauge.core.codes import LARGEST
from softgauge.core.samples import LabResults, Samples
from softgauge.exporting.calculation import Call, Trace
from softgauge.exporting.checks import BAD, GOOD
from softgauge.exporting.function_block import OTHER_STATE, FunctionBlock, Pin
from softgauge.models.equation import rounded

Point = dict[str, float]
"""An operating point: each tag's `PV_` and `OK_` input."""

_NOT_A_NUMBER = 10 * LARGEST
"""It fails the same test as NaN, which a controller could not make without risk."""
_SCANS_AT_A_POINT = 4
"""Fewer than it takes any input to count as frozen."""
_NOISE_LEVELS = (0.01, 0.03, 0.1, 0.003)
"""Shares of each tag's range. With too little noise the inputs are frozen, and with too much they jump."""
_SWEPT_VALUES = 400
_LONGEST_FREEZE = 500
_MOST_RESULTS = 200
"""This and the two above bound the time that an export takes, and the length of its self-test."""


def recorded_calls(
    block: FunctionBlock, samples: Samples, lab: LabResults, start: int
) -> tuple[Ints, Iterator[Call]]:
    """The time and the call of each of the sensor's rows from `start` on. A gap in the data is a restart."""
    cleaner = block.sensor.suited_to(samples).cleaner
    tags = block.sensor.tags
    rows, after_gap = cleaner.grid.rows_of(samples.select(tags))
    # A controller has each tag's present value, and bridges bad ones for itself.
    fill = replace(cleaner.fill, bridge=0)
    readings = fill_inputs(Wiring(tags, {}, tags, None), fill, fill.start(), rows, after_gap)[1].values

    sampled_rows = rows.times.searchsorted(cleaner.grid.result_time(lab.middles))
    entries = {}
    row = -1
    for count, result in enumerate(np.argsort(lab.available, kind="stable"), 1):
        row = max(row + 1, int(rows.times.searchsorted(lab.available[result])))  # A call takes one result.
        entries[row] = {
            "LabCount": count,
            "LabValue": lab.values[result],
            "LabAge": row - sampled_rows[result],
        }

    first_row = rows.times.searchsorted(start)
    calls = (
        {"ElapsedMs": block.period_ms, "Restart": after_gap[row]}
        | block.inputs(readings[row])
        | entries.get(row, {})
        for row in range(first_row, len(rows))
    )
    return rows.times[first_row:], calls


class Vectors:
    """Made-up calls that take a block to each of its limits, so that a mistake in it shows in an output."""

    def __init__(self, block: FunctionBlock) -> None:
        calculation = block.calculation
        self._run = calculation.run
        self._pins = block.pins.values()
        self._points = [*map(block.inputs, block.sensor.origin.points)]
        self._constants = {constant.name: constant.value for constant in calculation.constants}
        self._flags = ["Quality", *(output.name for output in calculation.outputs if output.kind == "BOOL")]
        self._usual_inputs = {"ElapsedMs": block.period_ms, "Restart": False, "UseLab": True}
        self._lab_count = 0

        self.calls: list[Call] = []
        self.notes: list[str] = []
        """For each call, the event that it starts, if any."""
        self._run_and_stop()
        self._fail_each_tag()
        self._sweep_each_tag()
        self._vary_the_clock()
        self._try_lab_results()

        inputs = [variable.name for variable in calculation.inputs]
        self.trace = calculation.run(self.calls, inputs + [output.name for output in calculation.outputs])
        """The inputs, and the outputs to expect."""
        flag_changes = _changes(self.trace, self._flags)
        last_call = len(self.calls) - 1
        self.checkpoints = np.unique(
            [*_changes(self.trace, inputs), *flag_changes, *flag_changes + 1, last_call]
        )
        """The calls to check: the last before the inputs change, and those beside a change in a flag."""
        tolerance = max(block.equation.scale.span.item() / 1000, abs(block.equation.base) * 1e-6)
        self.tolerance = rounded(tolerance, tolerance, 1)
        """For REAL outputs: a thousandth of the target's spread, or what single precision can hold."""

    def _call(self, note: str, point: Call, times: int = 1, **changes: Any) -> None:
        self.calls += [{**self._usual_inputs, **point, **changes}] * times
        self.notes += [note] + [""] * (times - 1)

    def _restart(self, note: str, point: Call, **changes: Any) -> None:
        """A call with a restart, which fills the delays and lags with this point at once."""
        self._call(note, point, Restart=True, **changes)

    def _walk(self, note: str, points: list[Point]) -> None:
        for point in points:
            self._call(note, point, _SCANS_AT_A_POINT)
            note = ""

    def _enter_result(self, note: str, value: float, age: int = 0, **changes: Any) -> None:
        """A lab result, in a call that follows the last at once, and so does no scan."""
        self._lab_count += 1
        value = rounded(value, self._constants["ErrorLimit"], 5)
        inputs = {**self.calls[-1], **self._usual_inputs, "ElapsedMs": 1}
        self._call(note, inputs, LabCount=self._lab_count, LabValue=value, LabAge=age, **changes)

    def _steady_state(self, points: list[Point]) -> Trace:
        """The flags at each point, and `RawEstimate`, masked where the quality is bad. No call is added."""
        calls = [self._usual_inputs | point | {"Restart": True} for point in points]
        trace = self._run(calls, [*self._flags, "RawEstimate"])
        return trace | {"RawEstimate": np.ma.masked_where(trace["Quality"] == BAD, trace["RawEstimate"])}

    def _calm_points(self, noise: float) -> list[Point]:
        """Enough noisy copies of the last training point for the block to settle."""
        random = np.random.default_rng(0)
        last = self._points[-1]
        points = [last.copy() for _ in range(self._constants["ClearScans"] // _SCANS_AT_A_POINT + 2)]
        for pin in self._pins:
            reading = f"PV_{pin.stem}"
            if pin.kind == "REAL" and not pin.codes and last[reading]:
                size = noise * np.ptp([point[reading] for point in self._points])
                for point in points:
                    point[reading] = rounded(point[reading] + random.uniform(-size, size), size, 2)
        return points

    def _good_scans(self, points: list[Point]) -> int:
        calls = [self._usual_inputs | point for point in points for _ in range(_SCANS_AT_A_POINT)]
        return sum(self._run(calls, ["Quality"])["Quality"] == GOOD)

    def _busiest_point(self, reading: str) -> Point:
        """The point where a reading is largest, since a standby pump's tags matter only while it runs."""
        return max(self._points, key=lambda point: abs(point[reading]))

    def _run_and_stop(self) -> None:
        calm = max(map(self._calm_points, _NOISE_LEVELS), key=self._good_scans)
        all_lost = self._points[-1] | {f"OK_{pin.stem}": False for pin in self._pins}
        all_zero = self._points[-1] | {f"PV_{pin.stem}": 0 for pin in self._pins}
        base = self._constants["BaseValue"]
        self._walk("normal running", calm)
        self._enter_result("a lab result", base, age=3)
        self._call("every tag is lost", all_lost, self._constants["BridgeScans"] + 1)
        self._walk("they are back", calm)
        self._call("every tag is zero", all_zero, 3)
        self._walk("steps between training points", self._points)
        self._restart("a restart with no good tag", all_lost)
        self._enter_result("a result from that time is rejected", base)

    def _fail_each_tag(self) -> None:
        freeze_limits = [scans for name, scans in self._constants.items() if name.startswith("Max")]
        scans_to_freeze = min(max(freeze_limits, default=0), _LONGEST_FREEZE) + 2
        for pin in self._pins:
            reading = f"PV_{pin.stem}"
            point = self._busiest_point(reading)
            bad_status = point | {f"OK_{pin.stem}": False}
            garbled = bad_status | {reading: _NOT_A_NUMBER if pin.kind == "REAL" else not point[reading]}
            self._restart(f"a restart, to test OK_{pin.stem}", point)
            self._call("a bad status is bridged, then lost", garbled, self._constants["BridgeScans"] + 2)
            self._call("every tag repeats exactly", point, scans_to_freeze)
            self._restart("a restart with that status bad", bad_status)

    def _sweep_each_tag(self) -> None:
        """Try many values of each tag, and keep those on either side of a change in a flag.

        The very nearest are skipped, since a controller's own rounding could put them on the other side.
        """
        lowest = self._points[0].copy()
        highest = lowest.copy()
        for pin in self._pins:
            reading = f"PV_{pin.stem}"
            values = self._swept_values(pin)
            busiest = self._busiest_point(reading)
            points = [busiest | {reading: value} for value in values]
            steady = self._steady_state(points)
            changes = _changes(steady, self._flags)
            for index in np.setdiff1d(
                [0, *changes - 1, *changes + 2, len(values) - 1], [changes, changes + 1]
            ):
                self._restart(f"{reading} is near a limit", points[index])
            lowest[reading] = values[steady["RawEstimate"].argmin()]
            highest[reading] = values[steady["RawEstimate"].argmax()]
        self._restart("every tag lowers the estimate", lowest)
        self._restart("every tag raises it", highest)

    def _swept_values(self, pin: Pin) -> list[float]:
        """Rising values, well past those of training. A lone one comes three times, so one is not skipped."""
        if pin.kind == "BOOL":
            return sorted([0, 1] * 3)
        not_numbers = [-_NOT_A_NUMBER, _NOT_A_NUMBER]
        if pin.codes:
            return sorted([*not_numbers, OTHER_STATE, *pin.codes.values()] * 3)
        seen = [point[f"PV_{pin.stem}"] for point in self._points]
        reach = 3 * np.ptp(seen) or 1
        near = np.linspace(min(seen) - reach, max(seen) + reach, _SWEPT_VALUES)
        wide = np.linspace(-1, 3, _SWEPT_VALUES) * max(seen)
        return sorted([*{rounded(value, reach, 4) for value in (*near, *wide)}, *not_numbers * 3])

    def _vary_the_clock(self) -> None:
        first = self._points[0]
        last = self._points[-1]
        longest_ms = self._constants["LongestMs"]
        self._restart("a restart", first)
        self._call("a fast task", last, 12, ElapsedMs=max(1, self._constants["PeriodMs"] * 3 // 10))
        self._call("a slow task falls behind, and starts afresh", first, 3, ElapsedMs=longest_ms)
        self._call("", last, 2, ElapsedMs=longest_ms)
        self._call("a call is late", first, ElapsedMs=longest_ms + 1)
        self._call("no time is given", last, ElapsedMs=0)

    def _try_lab_results(self) -> None:
        """Results that come at the wrong time, and then results that drive the bias to each limit."""
        constants = self._constants
        estimates = self._steady_state(self._points)["RawEstimate"]
        lowest = self._points[estimates.argmin()]
        highest = self._points[estimates.argmax()]
        error_limit = constants["ErrorLimit"]
        plausible = np.ma.getdata(estimates)[estimates.argmin()] + 0.3 * error_limit
        oldest = constants["LabScans"]
        self._restart("the bias is switched off", lowest, UseLab=False)
        self._enter_result("so a result is rejected", plausible, UseLab=False)
        self._enter_result("so is one at a restart", plausible, Restart=True)
        self._enter_result("one from before it", plausible, age=1)
        self._enter_result("and one from the future", plausible, age=-1)
        self._call("a long wait", lowest)
        self._call("", highest, oldest - 1)
        for _ in range(2):  # One of the two must reach back past the ring's end.
            self._enter_result("the oldest result that can be used", plausible, oldest)
            self._call("", self._points[0])
        self._enter_result("a result that is too old", plausible, oldest + 1)

        results_to_limit = int(constants["BiasLimit"] / (constants["BiasShare"] * error_limit))
        for point, limit, sign in (lowest, constants["LabHigh"], 1), (highest, constants["LabLow"], -1):
            self._restart("the bias is cleared", point, UseLab=False)
            self._enter_result("a result that is just implausible", limit + sign * error_limit / 10)
            self._enter_result("a result that is no number", sign * _NOT_A_NUMBER)
            for _ in range(min(results_to_limit + 3, _MOST_RESULTS)):
                self._enter_result("a large error is limited, and so is the bias", limit)


def _changes(trace: Trace, names: Sequence[str]) -> Ints:
    """The calls after which any of these variables changes."""
    return np.flatnonzero(np.diff([trace[name] for name in names]).any(axis=0))
