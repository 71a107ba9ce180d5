"""The one description of what an exported equation does in a call. Every export is written from it.

The names of its variables are those that users see, and their meanings become the exported comments.
"""

import ast
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.codes import LARGEST, state_number
from softgauge.core.times import SECOND, format_duration
from softgauge.exporting.arithmetic import ExpressionCompiler, GuardedValue
from softgauge.exporting.calculation import DUE, Calculation, clamped
from softgauge.exporting.checks import BAD, check_each_input, compare_inputs, judge_quality
from softgauge.exporting.equation import estimate_limits, round_range, rows_as_time, term_name, with_tag_unit
from softgauge.models.equation import Equation, Term, rounded
from softgauge.sensor.sensor import Sensor

OTHER_STATE = -1.0
"""The code for a state of a text tag that training did not see."""
_LONGEST_STEM = 20
"""With a prefix and a number, a name stays within the 32 characters that older controllers tell apart."""
_MOST_SCANS = 1_000_000
"""The count of scans stops here, so that it cannot overflow."""
_USUAL_ERRORS = 3
"""A lab result's error counts as at most this many usual errors, so a wrong one moves the bias little."""


class FunctionBlock:
    """An equation sensor as a `calculation`, with a pin for each plant tag that it reads.

    `bias_share` of each lab result's error is added to the bias, if the result is at most `lab_rows` old.
    """

    def __init__(self, sensor: Sensor, equation: Equation, bias_share: float, lab_rows: int) -> None:
        self.sensor = sensor
        self.equation = equation
        self.wiring = sensor.cleaner.wiring.keeping(equation.used)
        self.period_ms = max(1, round(1000 * sensor.period / SECOND))
        constants = equation.formula.constants if equation.formula else ()
        self.stems = identifier_stems([*self.wiring.tags, *self.wiring.derived, *constants])
        self.pins = {tag: Pin(sensor, tag, self.stems[tag]) for tag in self.wiring.tags}
        self.calculation = block = Calculation(f"SG_{identifier_stems([sensor.target])[sensor.target]}")

        input_stems = {name: self.stems[name] for name in equation.used}
        self._keep_time(block)
        self._read_tags(block)
        self._derive_inputs(block)
        check_each_input(block, sensor, input_stems)
        compare_inputs(block, sensor, input_stems)
        self._sum_terms(block)
        judge_quality(block, sensor, input_stems, equation.terms)
        self._declare_lab(block, bias_share, lab_rows)
        self._update_bias(block)
        self._add_bias(block)

    def inputs(self, readings: Floats) -> dict[str, float]:
        """The tags' part of a call, from readings [the sensor's tags], in which NaN is a bad one."""
        call: dict[str, float] = {}
        for tag, pin in self.pins.items():
            reading = readings[self.sensor.tags.index(tag)]
            good = bool(np.isfinite(reading))
            if pin.codes and reading not in (0, 1):
                reading = pin.codes.get(reading, OTHER_STATE)
            call |= {f"PV_{pin.stem}": reading if good else 0.0, f"OK_{pin.stem}": good}
        return call

    def _keep_time(self, block: Calculation) -> None:
        """Each call adds to the time that is owed and each scan pays a period, so jitter does not add up."""
        block.input("ElapsedMs", "DINT", "milliseconds since the previous call: the task's cycle")
        block.input("Restart", "BOOL", "forget all but the bias, as after a power cut")
        block.constant("PeriodMs", self.period_ms, f"one scan: {format_duration(self.sensor.period)}")
        block.constant("LongestMs", self.period_ms * 3 // 2, "a longer wait means that a scan was missed")
        block.section("Keep time", once_a_scan=False)
        block.let(
            "ClockFault",
            "BOOL",
            "ElapsedMs < 1 or ElapsedMs > LongestMs",
            "ElapsedMs is not wired, or this call is late",
            output=True,
        )
        block.let(
            "Fresh",
            "BOOL",
            "Restart or ClockFault or not Started or OwedMs > LongestMs",
            "start afresh: nothing from before this call may be used",
        )
        block.let("Started", "BOOL", "True")
        block.let(
            DUE,
            "BOOL",
            "True if Fresh else OwedMs + ElapsedMs >= PeriodMs",
            "this call does a scan",
            output=True,
        )
        block.let(
            "OwedMs",
            "DINT",
            f"0 if Fresh else OwedMs + ElapsedMs - PeriodMs if {DUE} else OwedMs + ElapsedMs",
            "the time that no scan has covered yet",
        )

    def _read_tags(self, block: Calculation) -> None:
        block.constant(
            "BridgeScans",
            self.sensor.cleaner.fill.bridge // self.sensor.period,
            "a tag may be bad for this many scans before it counts as lost",
        )
        block.constant("Largest", LARGEST, "a larger reading is no number")
        block.section("Read the tags. A reading with a bad status is not touched")
        block.let(
            "Scans",
            "DINT",
            f"0 if Fresh else Scans + 1 if Scans < {_MOST_SCANS} else Scans",
            "scans since the start",
        )
        for tag, pin in self.pins.items():
            reading = f"PV_{pin.stem}"
            good = f"OK_{pin.stem}"
            misses = f"Bad_{pin.stem}"
            block.input(reading, pin.kind, pin.meaning)
            block.input(good, "BOOL", "its status is good", default=True)
            if pin.kind == "BOOL":
                reading = f"(1.0 if {reading} else 0.0)"
            else:
                good = block.let(
                    f"Good_{pin.stem}",
                    "BOOL",
                    f"-Largest <= {reading} <= Largest if {good} else False",
                    f"{tag} has a good status and is a number",
                )
            block.let(
                misses,
                "DINT",
                f"0 if {good} else BridgeScans + 1 if Fresh or {misses} > BridgeScans else {misses} + 1",
                f"bad readings of {tag} in a row. At a start, one is too many",
            )
            block.let(
                f"Val_{pin.stem}", "REAL", f"{reading} if {good} else Val_{pin.stem}", "its last good reading"
            )
            block.let(f"Lost_{pin.stem}", "BOOL", f"{misses} > BridgeScans", f"{tag} is lost", output=True)

    def _derive_inputs(self, block: Calculation) -> None:
        states = self.sensor.origin.states
        values = {
            name: GuardedValue(f"Val_{stem}", (f"not Lost_{stem}",)) for name, stem in self.stems.items()
        }
        compiler = ExpressionCompiler(
            block, values, {tag: pin.codes for tag, pin in self.pins.items() if pin.codes}
        )
        block.section("Work out any derived inputs, and whether the plant runs")
        for name, expression in self.wiring.derived.items():
            stem = self.stems[name]
            value = compiler.number(expression.tree)
            _let_guarded(block, f"Val_{stem}", f"Lost_{stem}", value, f"{name} = {expression.shown(states)}")
        if self.wiring.running:
            running = compiler.condition(self.wiring.running.tree)
            block.let(
                "RunLost", "BOOL", f"not ({running.is_known})", "it is not known whether the plant runs"
            )
            block.let(
                "Stopped",
                "BOOL",
                f"not RunLost and not {running.rule}",
                f"the plant is stopped. It runs when {self.wiring.running.shown(states)}",
                output=True,
            )
        else:
            block.let("Stopped", "BOOL", "False", "never set: the fit had no running condition", output=True)

    def _sum_terms(self, block: Calculation) -> None:
        block.section("Delay each input, lag it, and multiply it by its gain")
        block.constant("BaseValue", self.equation.base, "the estimate with every term at its usual value")
        terms = [self._term(block, number, term) for number, term in enumerate(self.equation.terms, 1)]
        low, high = estimate_limits(self.sensor)
        block.constant("RawLow", low, "lower limit of the equation's result")
        block.constant("RawHigh", high, "its upper limit")
        block.let("Total", "REAL", " + ".join(["BaseValue", *terms]), "the sum of the terms")
        block.let(
            "RawEstimate",
            "REAL",
            clamped("Total", "RawLow", "RawHigh"),
            "the equation's result, without the lab bias",
            output=True,
        )

    def _term(self, block: Calculation, number: int, term: Term) -> str:
        """Add gain * lag(delay(input - usual)). Returns its variable."""
        sensor = self.sensor
        name = term_name(term)
        source = self._formula(block) if term.input is None else f"In_{self.stems[name]}"
        margin = "" if term.margin is None else f", +/- {term.margin:.2g}"
        block.constant(
            f"Gain_{number}",
            term.gain,
            f"term {number}: {sensor.unit or 'change'} per unit of {with_tag_unit(sensor, name)}{margin}",
        )
        block.constant(f"Usual_{number}", term.usual, f"the usual value of {name}")
        value = block.let(
            f"Dev_{number}",
            "REAL",
            f"{source} - Usual_{number}",
            f"term {number}: {name}, less its usual value",
            history=term.dead_rows,
        )
        if term.dead_rows:
            block.constant(
                f"Dead_{number}",
                term.dead_rows,
                f"its dead time in scans: {rows_as_time(sensor, term.dead_rows)}",
            )
            value = block.let(
                f"Delayed_{number}",
                "REAL",
                f"Ring_{value}[Dead_{number}] if Scans > Dead_{number} else Ring_{value}[Scans]",
                "the same, after its dead time",
            )
        if term.lag_rows:
            time_constant = rows_as_time(sensor, term.lag_rows)
            block.constant(
                f"Share_{number}",
                rounded(term.smoothing_factor, term.smoothing_factor, 6),
                f"its lag of {time_constant}, as a share per scan: 1 - exp(-scan / {time_constant})",
            )
            value = block.let(
                f"Lag_{number}",
                "REAL",
                f"{value} if Fresh else Lag_{number} + Share_{number} * ({value} - Lag_{number})",
                "the same, after a first-order lag",
            )
        return block.let(f"Term_{number}", "REAL", f"Gain_{number} * {value}", "what it adds to the estimate")

    def _formula(self, block: Calculation) -> str:
        """Add the formula of the clamped inputs. Returns its variable."""
        formula = self.equation.formula
        assert formula
        values = {name: GuardedValue(f"In_{self.stems[name]}") for name in formula.columns}
        for name, constant in formula.constants.items():
            values[name] = GuardedValue(
                block.constant(f"Const_{self.stems[name]}", float(constant.value), f"the formula's {name}")
            )
        value = ExpressionCompiler(block, values, {}).number(formula.expression.tree)
        _let_guarded(block, "FormulaValue", "FormulaLost", value, "the formula")
        usual = formula.scale.invert(np.array(formula.usual)).item()
        return block.let(
            "FormulaUsed",
            "REAL",
            f"{rounded(usual, usual, 7)} if FormulaLost else FormulaValue",
            "its usual value then stands in",
        )

    def _declare_lab(self, block: Calculation, bias_share: float, lab_rows: int) -> None:
        """The inputs and limits for lab results, and the past estimates that they are compared with."""
        sensor = self.sensor
        block.input(
            "UseLab", "BOOL", "FALSE clears the bias and keeps it at zero, as after maintenance", True
        )
        block.input("LabCount", "DINT", "change this, say by adding 1, to enter a lab result")
        block.input("LabValue", "REAL", f"the lab's result for {with_tag_unit(sensor, sensor.target)}")
        block.input("LabAge", "DINT", "scans (not calls) since its sample was taken, or a composite's middle")

        # A result may lie a little beyond the estimate's limits. But for a positive target it may not lie
        # below half the lower one, so that a zero or a slipped decimal point is rejected.
        low, high = estimate_limits(sensor)
        margin = (high - low) / 4
        low, high = round_range(max(low - margin, low / 2 if low > 0 else -np.inf), high + margin)
        error_limit = _USUAL_ERRORS * sensor.learner.usual_error * sensor.learner.scale.span.item()
        bias_limit = sensor.correction.limit
        if bias_limit is None:
            bias_limit = max(error_limit, (high - low) / 10)
            bias_limit = rounded(bias_limit, bias_limit, 2)
        block.constant("LabLow", low, "a lower lab result is rejected")
        block.constant("LabHigh", high, "so is a higher one")
        block.constant(
            "LabScans", lab_rows, f"and one more scans old than this: {rows_as_time(sensor, lab_rows)}"
        )
        block.constant(
            "ErrorLimit", rounded(error_limit, error_limit, 2), "a result's error counts as at most this"
        )
        block.constant("BiasShare", bias_share, "the share of each result's error that is added to the bias")
        block.constant("BiasLimit", float(bias_limit), "the largest bias, either way")
        block.let(
            "RawKept",
            "REAL",
            f"-Largest if Quality == {BAD} else RawEstimate",
            "what later lab results are compared with",
            history=lab_rows,
        )

    def _update_bias(self, block: Calculation) -> None:
        """bias += share * (lab result - raw estimate at its sampling time - bias), within limits."""
        block.section("Compare a new lab result with the equation at its sampling time", once_a_scan=False)
        block.let("LabNew", "BOOL", "LabCount != LastLabCount", "a result was entered in this call")
        block.let("LastLabCount", "DINT", "LabCount")
        in_history = "LabNew and not Fresh and LabAge >= 0 and LabAge <= Scans and LabAge <= LabScans"
        block.let(
            "RawThen",
            "REAL",
            f"Ring_RawKept[LabAge] if {in_history} else -Largest",
            "the equation's result at the sampling time, if it had one",
        )
        block.let(
            "LabUsed",
            "BOOL",
            "LabLow <= LabValue <= LabHigh if UseLab and RawThen > -Largest else False",
            "the result is plausible, and can be compared",
        )
        block.let(
            "LabRejected",
            "BOOL",
            "not LabUsed if LabNew else LabRejected",
            "the latest lab result was not used",
            output=True,
        )
        block.let("LabError", "REAL", "LabValue - RawThen - Bias if LabUsed else 0.0", "the result's error")
        block.let("LimitedError", "REAL", clamped("LabError", "-ErrorLimit", "ErrorLimit"))
        block.let("MovedBias", "REAL", "Bias + BiasShare * LimitedError if UseLab else 0.0")
        block.let(
            "Bias",
            "REAL",
            clamped("MovedBias", "-BiasLimit", "BiasLimit"),
            "what lab results have added. Trend it to see the equation drift",
            output=True,
        )

    def _add_bias(self, block: Calculation) -> None:
        profile = self.sensor.profile
        estimate = "RawEstimate + Bias"
        if profile.floor is not None:
            block.constant("LowestValue", float(profile.floor), "the estimate is never lower")
            estimate = f"(LowestValue if RawEstimate + Bias < LowestValue else {estimate})"
        if profile.ceiling is not None:
            block.constant("HighestValue", float(profile.ceiling), "the estimate is never higher")
            estimate = f"(HighestValue if RawEstimate + Bias > HighestValue else {estimate})"
        block.let(
            "Estimate",
            "REAL",
            f"{estimate} if Quality != {BAD} else Estimate",
            f"{with_tag_unit(self.sensor, self.sensor.target)}. It holds its value while Quality is bad",
            value=self.equation.base,
            output=True,
        )


def _let_guarded(block: Calculation, name: str, lost: str, value: GuardedValue, meaning: str) -> None:
    """Add an expression's value as the variable `name`, and the flag `lost` for when it has none."""
    block.let(name, "REAL", value.rule, meaning)
    finite = GuardedValue(name, (*value.conditions, f"-Largest <= {name} <= Largest"))
    block.let(lost, "BOOL", f"not ({finite.is_known})", "it could not be worked out")


class Pin:
    """A plant tag as two inputs of a block: its value `PV_stem`, and its status `OK_stem`."""

    def __init__(self, sensor: Sensor, tag: str, stem: str) -> None:
        states = {state_number(state): state for state in sensor.origin.states_of(tag)}
        spare_codes = count(2.0)
        self.stem = stem
        self.kind = "REAL"
        self.meaning = with_tag_unit(sensor, tag)
        self.codes: dict[float, float] = {}
        """For a text tag, a small number that an engineer can type, for each `state_number`."""
        if states.keys() <= {0, 1} and _is_run_bit(sensor, tag):
            self.kind = "BOOL"
            self.meaning = f"{tag}: TRUE when it is 1, on or running"
        elif states:
            self.codes = {number: number if number in (0, 1) else next(spare_codes) for number in states}
            legend = ", ".join(f"{self.codes[number]:g} = {state}" for number, state in states.items())
            self.meaning = f"{tag}: {legend}, {OTHER_STATE:g} = any other state"


def _is_run_bit(sensor: Sensor, tag: str) -> bool:
    """Whether the running condition reads the tag, and neither it nor training knows more than 0 and 1."""
    wiring = sensor.cleaner.wiring
    if not wiring.running or tag not in wiring.running.tags:
        return False
    compared_above_one = any(
        isinstance(part, ast.Constant) and isinstance(part.value, int | float) and part.value > 1
        for test in ast.walk(wiring.running.tree)
        if isinstance(test, ast.Compare) and repr(tag) in ast.unparse(test)
        for part in ast.walk(test)
    )
    seen = set(np.nan_to_num(sensor.origin.points[:, sensor.tags.index(tag)]))
    # An input that is zero at every point may be the current of a pump that seldom runs.
    seldom_runs = seen == {0} and tag in replace(wiring, running=None).keeping(wiring.inputs).tags
    return seen <= {0, 1} and not compared_above_one and not seldom_runs


def identifier_stems(names: Iterable[str]) -> dict[str, str]:
    """For each name, the end of an ASCII identifier, distinct in any case.

    A stem always gets a prefix such as `PV_`, so it cannot be a reserved word.
    """
    stems: dict[str, str] = {}
    for name in names:
        letters = unicodedata.normalize("NFKD", name)
        unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
        stem = "_".join(re.findall("[A-Za-z0-9]+", unaccented)) or "tag"
        stem = stem[-_LONGEST_STEM:].lstrip("_")  # A long name is a path, whose end tells it from others.
        taken = {other.lower() for other in stems.values()}
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        stems[name] = next(candidate for candidate in candidates if candidate.lower() not in taken)
    return stems
