"""The one description of what an exported equation does in a scan. Every export is written from it."""

import ast
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.clean.wiring import Wiring
from softgauge.core.states import state_number
from softgauge.core.times import format_duration
from softgauge.exporting.block.arithmetic import Arithmetic, Value
from softgauge.exporting.block.calculation import Calculation, Kind, Step, Variable
from softgauge.exporting.equation import clamp, estimate_range, round_range, rows_as_time, term_name
from softgauge.models.equation import Equation, Term, rounded
from softgauge.sensor.sensor import Sensor

BAD, UNCERTAIN, GOOD = range(3)
OTHER_STATE = -1.0
_LONGEST_STEM = 20
"""With a prefix and a number, a name stays within the 32 characters that older controllers tell apart."""
_MOST_SCANS = 1_000_000
_USUAL_ERRORS = 3


@dataclass(frozen=True)
class Block:
    calculation: Calculation
    stems: dict[str, str]
    """For each plant tag that it reads, the part of its inputs' names after `PV_` and `OK_`."""
    codes: dict[str, dict[float, float]]
    """As in `Arithmetic`."""


def describe(sensor: Sensor, equation: Equation, bias_share: float, lab_rows: int) -> Block:
    wiring = sensor.cleaner.wiring.keeping(equation.used)
    constants = equation.formula.constants if equation.formula else ()
    writer = _Writer(sensor, equation, wiring, stems([*wiring.tags, *wiring.derived, *constants]))
    writer.read_tags()
    writer.derive()
    writer.check_inputs()
    writer.add_terms()
    writer.sum_terms()
    writer.judge()
    writer.declare_lab(bias_share, lab_rows)
    writer.follow_lab(lab_rows)
    writer.estimate()
    steps = tuple(Step(title, tuple(variables)) for title, variables in writer.steps.items() if variables)
    name = f"SG_{stems([sensor.target])[sensor.target]}"
    calculation = Calculation(name, tuple(writer.inputs), tuple(writer.constants), steps)
    return Block(calculation, {tag: writer.stems[tag] for tag in wiring.tags}, writer.codes)


def stems(names: Iterable[str]) -> dict[str, str]:
    """Ends of identifiers, distinct in any case. Each gets a prefix, so none can be a reserved word."""
    found: dict[str, str] = {}
    for name in names:
        letters = "".join(
            each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each)
        )
        stem = "_".join(re.findall("[A-Za-z0-9]+", letters)) or "tag"
        if len(stem) > _LONGEST_STEM:  # A long name is a path, whose end tells it from its neighbours.
            stem = stem[-_LONGEST_STEM:].lstrip("_")
        taken = {each.lower() for each in found.values()}
        tries = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        found[name] = next(each for each in tries if each.lower() not in taken)
    return found


class _Writer:
    def __init__(self, sensor: Sensor, equation: Equation, wiring: Wiring, stems: dict[str, str]) -> None:
        self.sensor, self.equation, self.wiring, self.stems = sensor, equation, wiring, stems
        self.inputs: list[Variable] = []
        self.constants: list[Variable] = []
        self.steps: dict[str, list[Variable]] = {}
        self.values: dict[str, Value] = {}
        self.codes: dict[str, dict[float, float]] = {}
        self.faults: dict[str, float] = {}
        """The variables that say that a part of the equation has failed, with that part's importance."""
        self.parts = count(1)
        self.heading = ""
        """For the next variable."""
        self.current: list[Variable] = []

    def step(self, title: str) -> None:
        self.steps[title] = self.current = []

    def let(
        self, name: str, kind: Kind, rule: str, meaning: str, first: float = 0, output: bool = False
    ) -> str:
        self.current.append(Variable(name, kind, meaning, first, rule, output, self.heading))
        self.heading = ""
        return name

    def constant(self, name: str, value: float, meaning: str) -> str:
        self.constants.append(Variable(name, "DINT" if isinstance(value, int) else "REAL", meaning, value))
        return name

    def labelled(self, name: str) -> str:
        unit = self.sensor.origin.units.get(name)
        return f"{name} [{unit}]" if unit and unit not in name else name

    def read_tags(self) -> None:
        bridge = self.sensor.cleaner.fill.bridge // self.sensor.period
        self.constant("BridgeScans", bridge, "a tag may be bad for this many scans before it counts as lost")
        self.step("Read the tags. A bad reading is replaced by the last good one")
        self.let(
            "Scans",
            "DINT",
            f"0 if Restart else min(last(Scans) + 1, {_MOST_SCANS})",
            "scans since the first call or a restart",
            -1,
        )
        for tag in self.wiring.tags:
            stem, meaning, self.heading = self.stems[tag], self.labelled(tag), tag
            if states := self.sensor.origin.states_of(tag):
                numbers, spare = [*map(state_number, states)], count(2)
                self.codes[tag] = {each: each if each in (0, 1) else float(next(spare)) for each in numbers}
                pairs = (
                    f"{self.codes[tag][each]:g} = {state}"
                    for each, state in zip(numbers, states, strict=True)
                )
                meaning += f": {', '.join(pairs)}, {OTHER_STATE:g} = any other state"
            self.inputs += [
                Variable(f"PV_{stem}", "REAL", meaning),
                Variable(f"OK_{stem}", "BOOL", "its status is good", True),
            ]
            bad = f"Bad_{stem}"
            rule = f"0 if OK_{stem} and valid(PV_{stem}) else min(last({bad}), BridgeScans) + 1"
            self.let(bad, "DINT", rule, f"bad readings of {tag} in a row; it starts as lost", bridge + 1)
            rule = f"PV_{stem} if {bad} == 0 else last(Val_{stem})"
            held = self.let(f"Val_{stem}", "REAL", rule, f"the last good reading of {tag}")
            known = self.let(f"Known_{stem}", "BOOL", f"{bad} <= BridgeScans", f"{tag} is not lost")
            self.values[tag] = Value(held, (known,))

    def arithmetic(self, values: dict[str, Value], of: str) -> Arithmetic:
        def keep(rule: str, kind: Kind) -> str:
            return self.let(f"Part{next(self.parts)}", kind, rule, f"a part of {of}")

        return Arithmetic(values, self.codes, keep)

    def worked_out(self, names: tuple[str, str], of: str, value: Value) -> Value:
        """As two variables: the value, and whether it is known."""
        number = self.let(names[0], "REAL", value.rule, of)
        rule = Value("", (*value.known, f"valid({number})")).if_known
        return Value(number, (self.let(names[1], "BOOL", rule, f"{of} could be worked out"),))

    def derive(self) -> None:
        states = self.sensor.origin.states
        self.step("Work out the derived inputs. A zero divisor is replaced, and the result marked unknown")
        for name, expression in self.wiring.derived.items():
            self.heading = f"{name} = {expression.shown(states)}"
            value, stem = self.arithmetic(self.values, name).number(_tree(expression)), self.stems[name]
            self.values[name] = self.worked_out((f"Val_{stem}", f"Known_{stem}"), name, value)

        self.step("Is the plant running? If that is not known, it is taken to be")
        if condition := self.wiring.running:
            running = self.arithmetic(self.values, "the running condition").truth(_tree(condition))
            self.let("RunKnown", "BOOL", running.if_known, "the running condition can be decided")
            meaning = f"the plant is stopped. It runs when {condition.shown(states)}"
            self.let("Stopped", "BOOL", f"RunKnown and not {running.rule}", meaning, output=True)
        else:
            self.let("Stopped", "BOOL", "False", "never set: the fit had no running condition", output=True)

    def check_inputs(self) -> None:
        self.step("Check and clamp each input. It keeps its value while it is lost or the plant is stopped")
        for name in self.equation.used:
            self.heading = name
            place, stem, value = self.sensor.inputs.index(name), self.stems[name], self.values[name]
            number, known, (low, high) = value.rule, value.known[0], clamp(self.sensor, name)
            self.constant(f"Low_{stem}", low, f"lower clamp of {self.labelled(name)}")
            self.constant(f"High_{stem}", high, "its upper clamp")
            rule = " or ".join([f"not {known}", *self.frozen(name, place)])
            fault = self.let(
                f"Fault_{stem}", "BOOL", rule, f"{name} is lost, or frozen away from its resting values"
            )
            self.faults[fault] = float(self.sensor.influence.importance[place])
            usual = rounded(self.sensor.cleaner.envelope.scale.offset[place], high - low, 3)
            rule = f"limit(Low_{stem}, {number}, High_{stem}) if {known} and not Stopped else last(In_{stem})"
            self.let(f"In_{stem}", "REAL", rule, f"{name}, clamped. It starts at its usual value", usual)

    def frozen(self, name: str, place: int) -> list[str]:
        """The condition, unless the input may stay as it is for ever, as a mode may."""
        check, stem, number = self.sensor.cleaner.frozen, self.stems[name], self.values[name].rule
        if (patience := int(check.max_rows[0, place])) > _MOST_SCANS:
            return []
        self.constant(f"Freeze_{stem}", patience, "it is frozen once it has repeated for more scans")
        repeats = f"{number} == last({number}) and Scans > 0 and not Stopped"
        rule = f"min(last(Still_{stem}), Freeze_{stem}) + 1 if {repeats} else 0"
        self.let(f"Still_{stem}", "DINT", rule, f"scans in which {name} has repeated exactly")
        tests = [f"Still_{stem} > Freeze_{stem}"]
        for level in check.resting[np.isfinite(check.resting[:, place]), place]:
            slack = max(check.tolerance[-1, place], 1e-5 * abs(level))
            distance = f"{number} - {float(f'{level:.7g}')!r}" if level else number
            tests.append(f"abs({distance}) > {rounded(slack, slack, 2)!r}")
        return [" and ".join(tests)]

    def add_terms(self) -> None:
        equation, unit = self.equation, self.sensor.unit or "change"
        self.step("Delay each input, lag it, and multiply it by its gain")
        self.constant("BaseValue", equation.base, "the estimate with every term at its usual value")
        for number, term in enumerate(equation.terms, 1):
            name = term_name(term)
            self.heading = f"term {number}: {name}"
            source = self.formula(term) if term.input is None else f"In_{self.stems[name]}"
            margin = "" if term.margin is None else f", +/- {term.margin:.2g}"
            self.constant(
                f"Gain_{number}",
                term.gain,
                f"term {number}: {unit} per unit of {self.labelled(name)}{margin}",
            )
            rule = f"{source} - {self.constant(f'Usual_{number}', term.usual, f'the usual value of {name}')}"
            if rows := term.dead_rows:
                self.constant(
                    f"Dead_{number}", rows, f"its dead time in scans: {rows_as_time(self.sensor, rows)}"
                )
                rule = f"past({source}, min(Dead_{number}, Scans), {rows}) - Usual_{number}"
            meaning = f"{name}{', delayed' * bool(rows)}, less its usual value"
            value = self.let(f"Dev_{number}", "REAL", rule, meaning)
            if term.lag_rows:
                lag, time = f"Lag_{number}", rows_as_time(self.sensor, term.lag_rows)
                scan = format_duration(self.sensor.period)
                meaning = f"its lag of {time}, as a share per scan: 1 - exp(-{scan} / {time})"
                share = self.constant(f"Share_{number}", rounded(term.share, term.share, 6), meaning)
                rule = f"{value} if Scans == 0 else last({lag}) + {share} * ({value} - last({lag}))"
                value = self.let(lag, "REAL", rule, "the same, after a first-order lag")
            self.let(
                f"Term_{number}", "REAL", f"Gain_{number} * {value}", f"what {name} adds to the estimate"
            )

    def sum_terms(self) -> None:
        equation, (low, high) = self.equation, estimate_range(self.sensor)
        self.heading = "the sum"
        self.constant("RawLow", low, "lower limit of the equation's result")
        self.constant("RawHigh", high, "its upper limit")
        total = " + ".join(["BaseValue", *(f"Term_{number + 1}" for number in range(len(equation.terms)))])
        self.let(
            "RawEstimate",
            "REAL",
            f"limit(RawLow, {total}, RawHigh)",
            "the equation's result, without the lab bias",
            output=True,
        )

    def formula(self, term: Term) -> str:
        formula = self.equation.formula
        assert formula
        values = {name: Value(f"In_{self.stems[name]}") for name in formula.columns}
        for name, each in formula.constants.items():
            values[name] = Value(
                self.constant(f"Const_{self.stems[name]}", float(each.value), f"the formula's {name}")
            )
        value = self.arithmetic(values, "the formula").number(_tree(formula.expression))
        self.worked_out(("FormulaValue", "FormulaKnown"), "the formula", value)
        self.faults["not FormulaKnown"] = 1.0
        usual = float(f"{formula.scale.invert(np.array(formula.usual)).item():.7g}")
        return self.let(
            "FormulaUsed", "REAL", f"FormulaValue if FormulaKnown else {usual!r}", "or else its usual value"
        )

    def judge(self) -> None:
        self.step("Judge the quality")
        outside = [
            f"({self.values[name].known[0]} and {self.values[name].rule} != In_{self.stems[name]})"
            for name in self.equation.used
        ]
        rule = f"not Stopped and ({' or '.join(outside)} or RawEstimate <= RawLow or RawEstimate >= RawHigh)"
        self.let("OutOfRange", "BOOL", rule, "an input or the result is held at a limit", output=True)
        faults = [*self.faults, *["not RunKnown"] * bool(self.wiring.running)]
        rule = f"not Stopped and ({' or '.join(faults)})"
        self.let("InputFault", "BOOL", rule, "an input is lost or frozen", output=True)
        rule = " + ".join(
            f"({round(share, 3)!r} if {fault} else 0.0)" for fault, share in self.faults.items()
        )
        self.let("FailedShare", "REAL", rule, "the failed inputs' share of what moves the estimate")
        settling = self.sensor.influence.settling_rows
        self.constant("SettleScans", int(settling), "the delays and lags need this many scans to fill")
        rule = "-1 if Stopped or InputFault else 0 if Scans == 0 else min(last(SteadyScans) + 1, SettleScans)"
        self.let("SteadyScans", "DINT", rule, "scans since a start, a stop or a fault")
        rule = (
            f"{BAD} if Stopped or FailedShare > 0.5 "
            f"else {UNCERTAIN} if InputFault or OutOfRange or SteadyScans < SettleScans else {GOOD}"
        )
        self.let(
            "Quality",
            "DINT",
            rule,
            f"{GOOD} good, {UNCERTAIN} uncertain, {BAD} bad: do not control on it",
            output=True,
        )

    def declare_lab(self, share: float, rows: int) -> None:
        sensor, correction = self.sensor, self.sensor.correction
        self.inputs += [
            Variable("Restart", "BOOL", "start the delays and lags afresh, as after missed calls"),
            Variable(
                "UseLab", "BOOL", "FALSE clears the bias and keeps it at zero, as after maintenance", True
            ),
            Variable("LabCount", "DINT", "change this, say by adding 1, to enter a lab result"),
            Variable("LabValue", "REAL", f"the lab's result for {self.labelled(sensor.target)}"),
            Variable("LabAge", "DINT", "scans since its sample was taken; for a composite, since the middle"),
        ]
        low, high = estimate_range(sensor)
        # No zero and no slipped decimal point is plausible for a target that has stayed far from zero.
        low, high = round_range(
            max(low - (high - low) / 4, low / 2 if low > 0 else -np.inf), high + (high - low) / 4
        )
        error = _USUAL_ERRORS * correction.learner.usual_error * correction.learner.scale.span.item()
        most = max(error, (high - low) / 10) if correction.limit is None else correction.limit
        self.constant("LabLow", low, "a lower lab result is rejected")
        self.constant("LabHigh", high, "so is a higher one")
        self.constant(
            "LabScans", rows, f"and one that is more scans old than this: {rows_as_time(sensor, rows)}"
        )
        self.constant(
            "ErrorLimit", rounded(error, error, 2), "a larger error of one result counts as only this large"
        )
        self.constant("BiasShare", share, "the share of each result's error that is added to the bias")
        self.constant(
            "BiasLimit",
            rounded(most, most, 2) if correction.limit is None else float(most),
            "the largest bias, either way",
        )
        self.constant("NoValue", -1e30, "marks a scan whose quality was bad")

    def follow_lab(self, rows: int) -> None:
        self.step("Compare a new lab result with the equation at its sampling time, and update the bias")
        self.let(
            "RawKept",
            "REAL",
            f"NoValue if Quality == {BAD} else RawEstimate",
            "what is kept for later results",
        )
        self.let("LabReach", "DINT", "min(Scans, LabScans)", "how many earlier scans have been kept")
        self.let(
            "RawThen",
            "REAL",
            f"past(RawKept, limit(0, LabAge, LabReach), {rows})",
            "that of the sampling time",
        )
        self.let("LabNew", "BOOL", "LabCount != last(LabCount)", "a result was entered in this scan")
        rule = (
            "LabNew and UseLab and LabAge >= 0 and LabAge <= LabReach and RawThen > NoValue "
            "and valid(LabValue) and LabValue >= LabLow and LabValue <= LabHigh"
        )
        self.let("LabUsed", "BOOL", rule, "it is in range, and there is an estimate to compare it with")
        rule = "not LabUsed if LabNew else last(LabRejected)"
        self.let("LabRejected", "BOOL", rule, "the latest lab result was not used", output=True)
        change = "BiasShare * limit(-ErrorLimit, LabValue - RawThen - last(Bias), ErrorLimit)"
        moved = f"limit(-BiasLimit, last(Bias) + {change}, BiasLimit)"
        rule = f"0.0 if not UseLab else {moved} if LabUsed else last(Bias)"
        self.let(
            "Bias",
            "REAL",
            rule,
            "what lab results have added. Trend it to see the equation drift",
            output=True,
        )

    def estimate(self) -> None:
        self.step("The estimate")
        estimate, floor = "RawEstimate + Bias", self.sensor.profile.floor
        if floor is not None:
            self.constant("LowestValue", float(floor), "the estimate is never lower")
            estimate = f"max({estimate}, LowestValue)"
        meaning = f"{self.labelled(self.sensor.target)}. It holds its value while Quality is bad"
        rule = f"{estimate} if Quality != {BAD} else last(Estimate)"
        self.let("Estimate", "REAL", rule, meaning, self.equation.base, output=True)


def _tree(expression: Expression) -> ast.expr:
    return ast.parse(expression.text, mode="eval").body
