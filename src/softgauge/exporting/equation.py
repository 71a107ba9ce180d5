"""A sensor's equation in words and round numbers, the same in its report and in its exports."""

import ast

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.core.text import counted
from softgauge.core.times import format_duration
from softgauge.models.equation import BlockTest, Equation, Term, rounded
from softgauge.sensor.sensor import Sensor

NOT_IN_THE_BLOCK = (
    "Only the full sensor removes spikes, infers lost tags, gives intervals, and lets lab results change its "
    "gains or clear a suspect input."
)
NOT_TRIED = (
    "No vendor's compiler has been tried: run the self-test in the controller before you use the block."
)


def equation_of(sensor: Sensor) -> Equation | None:
    """The sensor's equation, whether that is its whole model or the part that keeps the plant's rules.

    That of a warped target is not in the target's unit, so it is neither shown nor exported.
    """
    model = sensor.blend.members[-1].model
    return model if isinstance(model, Equation) and not sensor.learner.scale.warp else None


def whole_equation(sensor: Sensor) -> Equation | None:
    """The sensor's equation, if that is its whole model."""
    return equation_of(sensor) if len(sensor.blend.members) == 1 else None


def input_limits(sensor: Sensor, name: str) -> tuple[float, float]:
    """The range that an input is held within, in its own unit."""
    envelope = sensor.cleaner.envelope
    index = sensor.inputs.index(name)
    return round_range(envelope.low[index], envelope.high[index])


def estimate_limits(sensor: Sensor) -> tuple[float, float]:
    """The range that the equation's result is held within, in the target's unit."""
    return round_range(*sensor.learner.scale.invert(np.array([sensor.blend.low, sensor.blend.high])))


def round_range(low: float, high: float) -> tuple[float, float]:
    """Both ends, rounded at the fourth significant digit of the range's width."""
    return rounded(low, high - low, 4), rounded(high, high - low, 4)


def term_name(term: Term) -> str:
    """The name of a term's input, or "formula"."""
    return "formula" if term.input is None else term.input


def with_tag_unit(sensor: Sensor, name: str) -> str:
    """A tag's name, followed by its unit in brackets unless the name has it."""
    unit = sensor.origin.units.get(name)
    return f"{name} [{unit}]" if unit and unit not in name else name


def rows_as_time(sensor: Sensor, rows: int) -> str:
    """A dead time or a lag as a duration, such as "6min", or "none"."""
    return format_duration(rows * sensor.period) if rows else "none"


def equation_lines(sensor: Sensor, equation: Equation, left: str) -> list[str]:
    """`left = base`, and then a line for each term, such as `+ 0.4 * (delay(current, 6min) - 79.7)`."""
    lines = [f"{left} = {equation.base:.12g}"]
    for term in equation.terms:
        name = term_name(term)
        text = name if name.isidentifier() else f'"{name}"'
        if term.dead_rows:
            text = f"delay({text}, {rows_as_time(sensor, term.dead_rows)})"
        if term.lag_rows:
            text = f"lag({text}, {rows_as_time(sensor, term.lag_rows)})"
        gain = "" if term.input is None else f"{abs(term.gain):g} * "
        less_usual = f"{'+' if term.usual < 0 else '-'} {abs(term.usual):.12g}"
        lines.append(f"    {'-' if term.gain < 0 else '+'} {gain}({text} {less_usual})")
    return lines


def formula_steps(expression: Expression) -> list[str]:
    """A line for each step that the formula names, in the order of working, and then one for the whole."""
    steps = {}

    class StepExtractor(ast.NodeTransformer):
        """Moves each `name := value` into `steps`, and leaves its name behind."""

        def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.Name:
            steps[node.target.id] = self.visit(node.value)
            return node.target

    steps["formula"] = StepExtractor().visit(ast.parse(expression.text))
    return [f"{name} = {Expression(ast.unparse(step)).shown()}" for name, step in steps.items()]


def definitions(sensor: Sensor, equation: Equation) -> list[str]:
    """Lines that define the formula, its constants and clamps, and the derived inputs that are used."""
    lines = []
    formula = equation.formula
    if formula:
        lines += formula_steps(formula.expression)
        lines += [f"{name} = {constant.value:.12g}" for name, constant in formula.constants.items()]
        for name in formula.columns:
            low, high = input_limits(sensor, name)
            lines.append(f"the formula's {name} is clamped between {low:.12g} and {high:.12g}")
    derived = sensor.cleaner.wiring.keeping(equation.used).derived
    return lines + [f"{name} = {value.shown(sensor.origin.states)}" for name, value in derived.items()]


def error_sentence(test: BlockTest, unit: str) -> str:
    """The block's test error in words, beside the full sensor's."""
    alone, with_lab, full_alone, full_with_lab = (
        f"{rmse:.4g} {unit}".strip() for rmse in test.rmse + test.sensor_rmse
    )
    return (
        "Test error (RMSE) of this calculation in single precision, on the latest "
        f"{counted(test.results, 'result')}, which it had not seen: {alone} from the inputs alone, and "
        f"{with_lab} with its lab bias. The full sensor had {full_alone} and {full_with_lab}. The terms are "
        "those that were tested; their numbers were then refitted with the test's results included."
    )
