"""A user's expression as rules that never divide by zero or leave a function's domain.

Python carries an unknown value as NaN, at which a controller may stop. So an operation that can fail is done
only if it is safe, and each value comes with the conditions under which it is known. For example, `a / b`
becomes the rule `a / b if abs(b) > 1e-30 else 0.0`, known if `abs(b) > 1e-30`.
"""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass

from softgauge.clean.expression import Expression
from softgauge.exporting.calculation import SYMBOLS, Calculation

_SMALLEST_DIVISOR = 1e-30
_MOST_FACTORS = 12
"""A whole power up to this is written as a product."""
_PYTHON_SYMBOLS = SYMBOLS | {ast.Eq: "==", ast.NotEq: "!="}
_FUNCTIONS = {
    "sqrt": ("sqrt({})", ">= 0.0"),
    "log": ("ln({})", "> 0.0"),
    "exp": ("expt(2.718281828, {})", "<= 66.0"),  # e^66 is 5e28, which single precision holds with ease.
}
"""Each function's rule, and what its argument must be."""


@dataclass(frozen=True)
class GuardedValue:
    """The rule for a value, and the conditions that must all hold for that value to be known."""

    rule: str
    conditions: tuple[str, ...] = ()
    branches: bool = False
    """Whether the rule is an IF statement, which cannot be an operand."""

    @property
    def is_known(self) -> str:
        """The conditions as one rule."""
        return " and ".join(f"({condition})" for condition in dict.fromkeys(self.conditions)) or "True"


@dataclass(frozen=True)
class ExpressionCompiler:
    """Turns the trees of expressions into rules, and adds a variable for each part that needs one."""

    calculation: Calculation
    values: dict[str, GuardedValue]
    """What each name in an expression stands for."""
    codes: Mapping[str, Mapping[float, float]]
    """The `Pin.codes` of each text tag."""

    def number(self, node: ast.expr) -> GuardedValue:
        """The node as a REAL. Its rule may branch."""
        expression = Expression(ast.unparse(node))
        if not expression.tags:
            constant = float(expression.evaluate({}))
            if math.isfinite(constant):
                return GuardedValue(f"({constant!r})")
            return GuardedValue("0.0", ("0 > 1",))  # It is never known.
        match node:
            case ast.Constant(str(name)):
                return self.values[name]
            case ast.NamedExpr(ast.Name(name), step):
                return self._named_step(name, step)
            case ast.BinOp(left, ast.Div(), right):
                return _quotient(self._operand(left), self._operand(right))
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self._in_variable(self.number(left)), self._operand(right))
            case ast.BinOp(left, op, right):
                return _binary(op, self._operand(left), self._operand(right))
            case ast.UnaryOp(ast.USub(), operand):
                return _combined("(-{})", self._operand(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._operand(operand)
            case ast.IfExp(test, body, orelse):
                return self._choice(self.condition(test), self._operand(body), self._operand(orelse))
            case ast.Call(ast.Name(name), arguments):
                return self._function(name.lower(), [*map(self._operand, arguments)])
        return _combined("1.0 if {} else 0.0", self.condition(node), branches=True)

    def condition(self, node: ast.expr) -> GuardedValue:
        """The node as a BOOL."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return _combined("(not {})", self.condition(operand))
            case ast.BoolOp(op, parts):
                return self._logical(type(op).__name__.lower(), [*map(self.condition, parts)])
            case ast.Compare(ast.Constant(str(tag)), [op], [ast.Constant(float(state))]) if tag in self.codes:
                return _binary(op, self.values[tag], GuardedValue(repr(self.codes[tag].get(state, state))))
            case ast.Compare(left, ops, rights):
                sides = [*map(self._operand, [left, *rights])]
                return self._logical("and", [*map(_binary, ops, sides, sides[1:])])
        return _combined("({} != 0.0)", self._operand(node))

    def _operand(self, node: ast.expr) -> GuardedValue:
        """The node as a REAL whose rule can stand inside another."""
        return self._unbranched(self.number(node))

    def _unbranched(self, value: GuardedValue) -> GuardedValue:
        return self._in_variable(value) if value.branches else value

    def _in_variable(self, value: GuardedValue, kind: str = "REAL") -> GuardedValue:
        if value.rule.isidentifier():
            return value
        count = sum(name.startswith("Part_") for name in self.calculation.by_name)
        return GuardedValue(self.calculation.let(f"Part_{count + 1}", kind, value.rule), value.conditions)

    def _named_step(self, name: str, node: ast.expr) -> GuardedValue:
        """A step that a built-in formula names with `:=`. It is worked out where it first appears."""
        variable = f"Step_{name}"
        if variable not in self.values:
            value = self.number(node)
            self.calculation.let(variable, "REAL", value.rule, name.replace("_", " "))
            self.values[variable] = GuardedValue(variable, value.conditions)
        return self.values[variable]

    def _logical(self, word: str, parts: list[GuardedValue]) -> GuardedValue:
        """`and` or `or` in Kleene's three-valued logic.

        The result is known if all parts are, or if a known one decides it: a true one for `or`, and a false
        one for `and`.
        """
        form = f" {word} ".join(["{}"] * len(parts))
        if len({frozenset(part.conditions) for part in parts}) == 1:
            return _combined(f"({form})", *parts)
        parts = [self._in_variable(part, "BOOL") for part in parts]
        result = _combined(f"({form})", *parts)
        ways = [result]
        for part in parts:
            decides = part.rule if word == "or" else f"not {part.rule}"
            ways.append(GuardedValue(part.rule, (*part.conditions, decides)))
        return GuardedValue(result.rule, self._conditions(" or ".join(f"({way.is_known})" for way in ways)))

    def _choice(self, test: GuardedValue, body: GuardedValue, orelse: GuardedValue) -> GuardedValue:
        """`body if test else orelse`, of which only the chosen one need be known."""
        chosen = body.conditions
        if set(body.conditions) != set(orelse.conditions):
            chosen = self._conditions(f"{body.is_known} if {test.rule} else {orelse.is_known}")
        return GuardedValue(f"{body.rule} if {test.rule} else {orelse.rule}", test.conditions + chosen, True)

    def _conditions(self, rule: str) -> tuple[str]:
        """A long condition, kept in a variable so that the rules that depend on it stay short."""
        return (self._in_variable(GuardedValue(rule), "BOOL").rule,)

    def _power(self, base: GuardedValue, exponent: GuardedValue) -> GuardedValue:
        """Controllers differ on the power of zero or of a negative number, so none is asked for."""
        power = _literal(exponent)
        if power is not None and power < 0:
            divisor = self._unbranched(self._power(base, GuardedValue(repr(-power))))
            return _quotient(GuardedValue("1.0"), divisor)
        if power is not None and power in range(_MOST_FACTORS + 1):
            return _combined(f"({' * '.join(['{}'] * int(power)) or '1.0'})", *[base] * int(power))
        domain = f"{base.rule} > 0.0" if power is None else f"{base.rule} >= 0.0"
        rule = f"expt({base.rule}, {exponent.rule}) if {base.rule} > 0.0 else 0.0"
        return GuardedValue(rule, (*base.conditions, *exponent.conditions, domain), branches=True)

    def _function(self, name: str, arguments: list[GuardedValue]) -> GuardedValue:
        value, *others = arguments
        if name in _FUNCTIONS:
            form, domain = _FUNCTIONS[name]
            return _only_if(f"{value.rule} {domain}", _combined(form, value))
        if name == "abs":
            return _combined("abs({})", value)
        form = "{0} if {0} < {1} else {1}" if name == "min" else "{0} if {0} > {1} else {1}"
        for other in others:
            value = _combined(form, self._unbranched(value), other, branches=True)
        return value


def _combined(form: str, *parts: GuardedValue, branches: bool = False) -> GuardedValue:
    """The parts' rules put into a format string. It is known if they all are."""
    conditions = tuple(condition for part in parts for condition in part.conditions)
    return GuardedValue(form.format(*(part.rule for part in parts)), conditions, branches)


def _binary(op: ast.AST, left: GuardedValue, right: GuardedValue) -> GuardedValue:
    return _combined(f"({{}} {_PYTHON_SYMBOLS[type(op)]} {{}})", left, right)


def _only_if(safe: str, value: GuardedValue) -> GuardedValue:
    return GuardedValue(f"{value.rule} if {safe} else 0.0", (*value.conditions, safe), branches=True)


def _quotient(dividend: GuardedValue, divisor: GuardedValue) -> GuardedValue:
    quotient = _combined("({} / {})", dividend, divisor)
    return quotient if _literal(divisor) else _only_if(f"abs({divisor.rule}) > {_SMALLEST_DIVISOR}", quotient)


def _literal(value: GuardedValue) -> float | None:
    """The value's number, if it is a constant."""
    try:
        return float(ast.literal_eval(value.rule))
    except ValueError:
        return None
