"""The sections of a block that check its inputs and judge its quality, with the sensor's own fitted numbers.

`stems` maps each input that the equation uses to its stem, the identifier that ends its variables' names.
Earlier sections have given each a value `Val_stem` and a flag `Lost_stem`. The terms then read `In_stem`.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from softgauge.clean.envelope import OperatingState
from softgauge.clean.flatline import LAG
from softgauge.exporting.calculation import Calculation, clamped
from softgauge.exporting.equation import input_limits, with_tag_unit
from softgauge.models.equation import Term, rounded
from softgauge.sensor.quality import SERIOUS_ERROR
from softgauge.sensor.sensor import Sensor

BAD, UNCERTAIN, GOOD = range(3)
_LAGS_TO_CLEAR = 3
"""After this many time constants, a lag holds 5% of a fault."""
_TOLERANCE_MARGIN = 1.01
"""A tolerance is often a whole number of a reading's steps, where a controller's rounding would decide."""
_LONGEST_FREEZE = 1_000_000
"""An input that may be still for more scans than this, as a mode may, is not checked for freezing."""
_NO_LIMIT = 1e30
"""It stands for infinity, which a controller cannot be given."""


def check_each_input(block: Calculation, sensor: Sensor, stems: dict[str, str]) -> None:
    """Add each input's `Fault_stem`, and its clamped value `In_stem`."""
    block.section("Check and clamp each input")
    for name, stem in stems.items():
        index = sensor.inputs.index(name)
        low, high = input_limits(sensor, name)
        block.constant(f"Low_{stem}", low, f"lower clamp of {with_tag_unit(sensor, name)}")
        block.constant(f"High_{stem}", high, "its upper clamp")
        block.let(f"Kept_{stem}", "REAL", f"Val_{stem}", history=LAG)
        fault = f"Lost_{stem}"
        if sensor.cleaner.frozen.max_rows[0, index] <= _LONGEST_FREEZE:
            fault += f" or {_is_frozen(block, sensor, index, stem)}"
        block.let(
            f"Fault_{stem}",
            "BOOL",
            fault,
            f"{name} is lost, or frozen away from its resting values",
            output=True,
        )
        usual = rounded(sensor.cleaner.envelope.scale.offset[index], high - low, 3)
        within = clamped(f"Val_{stem}", f"Low_{stem}", f"High_{stem}")
        block.let(
            f"In_{stem}",
            "REAL",
            f"({within}) if not (Lost_{stem} or Stopped) else {usual!r} if Fresh else In_{stem}",
            f"{name}, clamped, and held through a loss or a stop",
        )


def _is_frozen(block: Calculation, sensor: Sensor, index: int, stem: str) -> str:
    """Add a counter for each of the three tests of `FrozenCheck`. Returns the rule that combines them."""
    check = sensor.cleaner.frozen
    value = f"Kept_{stem}"
    tolerances = _TOLERANCE_MARGIN * check.tolerance[:, index]
    tests = [
        (f"Same_{stem}", 1, f"{value} - Ring_{value}[1]", "repeated exactly"),
        (f"Line_{stem}", 2, f"{value} - 2.0 * Ring_{value}[1] + Ring_{value}[2]", "followed a straight line"),
        (f"Flat_{stem}", LAG, f"{value} - Ring_{value}[{LAG}]", "hardly moved"),
    ]
    too_long = []
    for test, (count, scans_back, movement, words) in enumerate(tests):
        limit = block.constant(
            f"Max{count}",
            int(check.max_rows[test, index]),
            f"it is frozen once it has {words} for more scans",
        )
        moved = f"Stopped or abs({movement}) > {_round(tolerances[test], digits=4)}"
        counted = f"{count} + 1 if {count} <= {limit} else {count}"
        block.let(
            count,
            "DINT",
            f"0 if Scans < {scans_back} else 0 if {moved} else {counted}",
            f"scans in which {sensor.inputs[index]} has {words}",
        )
        too_long.append(f"{count} > {limit}")
    rule = f"({' or '.join(too_long)})"
    for level in filter(np.isfinite, check.resting[:, index]):
        distance = f"{value} - {_round(level, digits=7)}" if level else value
        slack = max(tolerances[-1], 1e-5 * abs(level))  # Single precision blurs a large level.
        rule += f" and abs({distance}) > {_round(slack, digits=4)}"
    return rule


class _StateRules:
    """An `OperatingState` for the equation's inputs alone, in their own units. Arrays are [inputs].

    With P the inverse of those inputs' covariance in the state, the score of input i is

        score_i = sum_j P_ij (x_j - centre_j) / sqrt(P_ii)

    which is its residual from a linear regression on the others, in standard deviations.
    Each method gives a rule for the block, and `i` counts among the equation's inputs.
    """

    def __init__(self, state: OperatingState, sensor: Sensor, stems: dict[str, str]) -> None:
        scale = sensor.cleaner.envelope.scale
        used = [*map(sensor.inputs.index, stems)]
        covariance = np.linalg.inv(np.diag(state.diagonal) - state.low_rank.T @ state.low_rank)
        precision = np.linalg.inv(covariance[np.ix_(used, used)])
        self.stems = [*stems.values()]
        self.weights = precision / np.sqrt(precision.diagonal())[:, None] / scale.span[used]
        self.max_score = (state.max_residual * np.sqrt(state.precision))[used]
        self.spread = (state.spread * scale.span)[used]
        self.centre, self.low, self.high = (
            [*map(_round, scale.invert(scores)[used], self.spread)]
            for scores in (state.centre, state.low, state.high)
        )

    def cost(self) -> str:
        """The negative log likelihood of Cauchy distributions, so that one wild input does not decide."""
        return " + ".join(
            f"ln({spread} + (In_{stem} - {centre}) * (In_{stem} - {centre}) / {spread})"
            for stem, centre, spread in zip(self.stems, self.centre, map(_round, self.spread), strict=True)
        )

    def score(self, i: int) -> str:
        weights = map(_round, self.weights[i], 1 / self.spread)
        terms = (
            f"{weight} * Offset_{stem}" for weight, stem in zip(weights, self.stems, strict=True) if weight
        )
        return " + ".join(terms).replace("+ -", "- ")

    def is_suspect(self, i: int, serious_error: float) -> str:
        """After a jump, or while the input is unusual and may be off by `serious_error` in its own unit."""
        stem = self.stems[i]
        serious = f"abs(Score_{stem}) > {_round(serious_error * self.weights[i, i])}"
        out_of_step = f"abs(Score_{stem}) > {_round(self.max_score[i])}"
        out_of_range = f"In_{stem} < {self.low[i]} or In_{stem} > {self.high[i]}"
        return f"Shift_{stem} != 0.0 or {serious} and ({out_of_step} or {out_of_range})"


def compare_inputs(block: Calculation, sensor: Sensor, stems: dict[str, str]) -> None:
    """Add each input's `Suspect_stem`, judged in the nearest operating state, and `OutOfStep` for any."""
    envelope = sensor.cleaner.envelope
    jumps = sensor.cleaner.jumps
    states = [_StateRules(state, sensor, stems) for state in envelope.states]
    # How far each of the sensor's inputs must be off, in its own unit, to matter to the estimate.
    sensitivity = np.maximum(sensor.influence.sensitivity, 1 / _NO_LIMIT) / envelope.scale.span
    serious_errors = SERIOUS_ERROR * sensor.learner.usual_error / sensitivity

    block.section("Check the inputs against each other")
    block.constant("SuspectScans", int(jumps.suspect_rows), "a leap leaves an input suspect this long")
    _choose_state(block, states)
    for i, stem in enumerate(stems.values()):
        block.let(f"Offset_{stem}", "REAL", _by_state(f"In_{stem} - {state.centre[i]}" for state in states))
    for i, (name, stem) in enumerate(stems.items()):
        index = sensor.inputs.index(name)
        block.let(f"Before_{stem}", "REAL", f"Score_{stem}", f"the score of {name}: now, and a scan ago")
        block.let(f"Score_{stem}", "REAL", _by_state(state.score(i) for state in states))
        _follow_jumps(block, stem, max(jumps.limit[0, index], serious_errors[index]), jumps.leap[index])
        block.let(
            f"Suspect_{stem}",
            "BOOL",
            _by_state(state.is_suspect(i, serious_errors[index]) for state in states),
            f"{name} has jumped, or is out of step with the other inputs",
            output=True,
        )
    any_suspect = " or ".join(f"Suspect_{stem}" for stem in stems.values())
    block.let("OutOfStep", "BOOL", f"not Stopped and ({any_suspect})", "an input is suspect", output=True)
    block.let("WasStopped", "BOOL", "Stopped")


def _choose_state(block: Calculation, states: Sequence[_StateRules]) -> None:
    """Add `State`, the number of the state with the least cost, counting from 1."""
    nearest = "1"
    for number, state in enumerate(states, 1):
        if len(states) > 1:
            block.let(f"Cost_{number}", "REAL", state.cost(), f"how far the inputs are from state {number}")
        if number > 1:
            is_least = " and ".join(f"Cost_{number} < Cost_{earlier}" for earlier in range(1, number))
            nearest = f"{number} if {is_least} else {nearest}"
    block.let("LastState", "DINT", "State", "the nearest operating state")
    block.let("State", "DINT", nearest)
    block.let("SameState", "BOOL", "State == LastState and not Fresh")


def _by_state(rules: Iterable[str]) -> str:
    """The rule that picks among these, one for each state."""
    *others, last = rules
    return "".join(f"{rule} if State == {number} else " for number, rule in enumerate(others, 1)) + last


def _follow_jumps(block: Calculation, stem: str, limit: float, leap: float) -> None:
    """Add `Shift_stem`: a change in one scan, above `limit`, that the other inputs did not share.

    This is `JumpCheck` with its thresholds: a score within 1 is in step, and one beyond 2.5 is out of step.
    After a change above `leap`, being in step does not count for `SuspectScans`.
    """
    change, score, before, shift, wait = (
        f"{prefix}_{stem}" for prefix in ("Change", "Score", "Before", "Shift", "Wait")
    )
    comparable = "SameState and not (Stopped or WasStopped or InputFault)"
    block.let(
        change,
        "REAL",
        f"Kept_{stem} - Ring_Kept_{stem}[1] if {comparable} else 0.0",
        "its change in this scan",
    )
    unexplained = f"abs({change}) > {_round(limit)} and abs({score} - {before}) > 1.0"
    recovering = f"abs({before}) > 2.5 and abs({score}) < abs({before})"
    jumped = block.let(
        f"Jumped_{stem}",
        "BOOL",
        f"{shift} == 0.0 and {unexplained} and not ({recovering})",
        "the others do not explain that change, and it mends no earlier fault",
    )
    new_wait = f"(SuspectScans if abs({change}) > {_round(leap)} else 0)"
    block.let(
        wait,
        "DINT",
        f"{new_wait} if {jumped} else {wait} - 1 if {wait} > 0 else 0",
        "scans left after a leap",
    )
    undone = f"{change} * {shift} < -0.5 * {shift} * {shift}"
    in_step = f"{wait} == 0 and {score} * {shift} < abs({shift})"
    block.let(
        shift,
        "REAL",
        f"{change} if {jumped} else 0.0 if not SameState or {undone} or {in_step} else {shift}",
        "the jump, until it is undone or the input is in step again",
    )


def judge_quality(block: Calculation, sensor: Sensor, stems: dict[str, str], terms: Sequence[Term]) -> None:
    """Add `Quality`, and the flags that say why it is not good."""
    block.section("Judge the quality")
    any_clamped = " or ".join(f"(not Lost_{stem} and Val_{stem} != In_{stem})" for stem in stems.values())
    block.let(
        "OutOfRange",
        "BOOL",
        f"not Stopped and ({any_clamped} or Total != RawEstimate)",
        "an input or the result is held at a limit",
        output=True,
    )
    any_fault = " or ".join(f"Fault_{stem}" for stem in stems.values())
    or_formula_lost = " or FormulaLost" if "FormulaLost" in block.by_name else ""
    or_run_lost = " or RunLost" if "RunLost" in block.by_name else ""
    block.let(
        "InputFault",
        "BOOL",
        f"not Stopped and ({any_fault}{or_formula_lost}{or_run_lost})",
        "an input is lost or frozen",
        output=True,
    )
    failed_share = " + ".join(
        block.let(
            f"Failed_{stem}",
            "REAL",
            f"{sensor.influence.importance[sensor.inputs.index(name)]:.3f} if Fault_{stem} else 0.0",
            f"the share of {name} in what moves the estimate, if it has failed",
        )
        for name, stem in stems.items()
    )

    settling = int(sensor.influence.settling_rows)
    clearing = max(term.dead_rows + _LAGS_TO_CLEAR * term.lag_rows for term in terms)
    block.constant("SettleScans", settling, "the delays and lags fill in this many")
    block.constant("ClearScans", max(settling, clearing) + 1, "and lose a fault or a stop in this many")
    countdown = "SettleScans if Fresh else Unsettled - 1 if Unsettled > 0 else 0"
    block.let(
        "Unsettled",
        "DINT",
        f"ClearScans if Stopped or InputFault or OutOfStep else {countdown}",
        "scans until the quality can be good",
    )
    counters = (
        variable.name
        for section in block.sections
        for variable in section.variables
        if section.once_a_scan and variable.kind == "DINT"
    )
    block.let(
        "CounterSum",
        "DINT",
        " + ".join(counters),
        "only for the self-test, which cannot see inside",
        output=True,
    )
    is_bad = f"ClockFault or Stopped or {failed_share} > 0.5{or_formula_lost}"
    block.let(
        "Quality",
        "DINT",
        f"{BAD} if {is_bad} else {UNCERTAIN} if OutOfRange or Unsettled > 0 else {GOOD}",
        f"{GOOD} good, {UNCERTAIN} uncertain, {BAD} bad: do not control on it",
        output=True,
    )


def _round(value: float, scale: float = 0, digits: int = 5) -> float:
    """A finite number for a rule, to the place of that significant digit of `scale`, or else of itself."""
    value = min(value, _NO_LIMIT)
    return rounded(value, scale or value, digits)
