"""A user's expression as rules that no input can make fail.

Python carries an unknown value as NaN, and a controller may stop at a division by zero. So each operation
gets operands that are always safe, and beside its value goes the condition under which that value is true.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.exporting.block.calculation import Kind

_TINY = "1e-30"
_LARGEST_EXPONENT = "66.0"
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_TESTS: dict[type, str] = {
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


@dataclass(frozen=True)
class Value:
    rule: str
    known: tuple[str, ...] = ()
    """Conditions that must all hold."""

    @property
    def if_known(self) -> str:
        return " and ".join(f"({each})" for each in dict.fromkeys(self.known)) or "True"


@dataclass(frozen=True)
class Arithmetic:
    values: Mapping[str, Value]
    """For each name that an expression may have."""
    codes: Mapping[str, Mapping[float, float]]
    """For each text tag, the block's number for each of `state_number`'s."""
    keep: Callable[[str, Kind], str]
    """Gives a rule a variable of its own, and returns the name."""

    def number(self, node: ast.expr) -> Value:
        if not (part := Expression(ast.unparse(node))).tags:
            constant = float(part.evaluate({}))
            return Value(f"({constant!r})") if np.isfinite(constant) else Value("0.0", ("False",))
        match node:
            case ast.Constant(str(name)):
                return self.values[name]
            case ast.BinOp(left, ast.Div(), right):
                return self._divided(self.number(left), self.number(right))
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self._kept(self.number(left)), self.number(right))
            case ast.BinOp(left, op, right):
                return _joined(f"({{}} {_SIGNS[type(op)]} {{}})", self.number(left), self.number(right))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return _joined("(-{})" if isinstance(sign, ast.USub) else "{}", self.number(operand))
            case ast.IfExp(test, body, orelse):
                return self._chosen(
                    self._kept(self.truth(test), "BOOL"), self.number(body), self.number(orelse)
                )
            case ast.Call(ast.Name(name), arguments):
                return self._called(name.lower(), [*map(self.number, arguments)])
        return _joined("(1.0 if {} else 0.0)", self.truth(node))

    def truth(self, node: ast.expr) -> Value:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return _joined("(not {})", self.truth(operand))
            case ast.BoolOp(op, values):
                return self._settled([*map(self.truth, values)], isinstance(op, ast.Or))
            case ast.Compare(ast.Constant(str(tag)), [op], [ast.Constant(float(state))]) if tag in self.codes:
                code = Value(repr(self.codes[tag].get(state, state)))
                return _joined(f"({{}} {_TESTS[type(op)]} {{}})", self.values[tag], code)
            case ast.Compare(left, ops, rights):
                sides = [self.number(each) for each in (left, *rights)]
                sides[1:-1] = map(self._kept, sides[1:-1])
                pairs = zip(ops, sides, sides[1:], strict=False)
                return self._settled(
                    [_joined(f"({{}} {_TESTS[type(op)]} {{}})", *two) for op, *two in pairs], False
                )
        return _joined("({} != 0.0)", self.number(node))

    def _kept(self, value: Value, kind: Kind = "REAL") -> Value:
        """For a value that is needed more than once."""
        return value if value.rule.isidentifier() else Value(self.keep(value.rule, kind), value.known)

    def _settled(self, parts: list[Value], either: bool) -> Value:
        """One part that is known can settle it: a true one for `or`, and a false one for `and`."""
        form = "(" + (" or " if either else " and ").join(["{}"] * len(parts)) + ")"
        if len({frozenset(each.known) for each in parts}) == 1:
            return _joined(form, *parts)
        parts = [self._kept(each, "BOOL") for each in parts]
        whole = _joined(form, *parts)
        decisive = [Value("", (*each.known, each.rule if either else f"not {each.rule}")) for each in parts]
        known = " or ".join(f"({each.if_known})" for each in (whole, *decisive))
        return Value(whole.rule, (self.keep(known, "BOOL"),))

    def _chosen(self, test: Value, one: Value, other: Value) -> Value:
        rule = f"({one.rule} if {test.rule} else {other.rule})"
        if {*one.known} == {*other.known}:
            return Value(rule, (*test.known, *one.known))
        known = f"{test.rule} and {one.if_known} or not {test.rule} and {other.if_known}"
        return Value(rule, (*test.known, self.keep(known, "BOOL")))

    def _divided(self, above: Value, below: Value) -> Value:
        if _literal(below):
            return _joined("({} / {})", above, below)
        below = self._kept(below)
        safe = f"abs({below.rule}) > {_TINY}"
        return _joined(f"({{}} / ({{}} if {safe} else 1.0))", above, below, needs=safe)

    def _power(self, base: Value, exponent: Value) -> Value:
        """Controllers differ on the power of zero or of a negative number, so none is asked for."""
        power, name = _literal(exponent), base.rule
        if power is None:
            return _joined(
                f"expt({{}} if {name} > 0.0 else 1.0, {{}})", base, exponent, needs=f"{name} > 0.0"
            )
        if power < 0:
            return self._divided(Value("1.0"), self._power(base, Value(repr(-power))))
        if power in (0, 1, 2, 3):
            return Value(f"({' * '.join([name] * int(power)) or '1.0'})", base.known if power else ())
        size = f"expt(max(abs({name}), {_TINY}), {power!r})"
        if power % 1:
            return Value(size, (*base.known, f"{name} >= 0.0"))
        return Value(f"({size} * (-1.0 if {name} < 0.0 else 1.0))" if power % 2 else size, base.known)

    def _called(self, name: str, arguments: list[Value]) -> Value:
        if name in ("min", "max"):
            return reduce(lambda *two: _joined(f"{name}({{}}, {{}})", *two), arguments)
        if name == "abs":
            return _joined("abs({})", *arguments)
        value = self._kept(arguments[0])
        form, needs = {
            "sqrt": ("sqrt(max({}, 0.0))", ">= 0.0"),
            "log": (f"ln(max({{}}, {_TINY}))", "> 0.0"),
            "exp": (f"exp(min({{}}, {_LARGEST_EXPONENT}))", f"<= {_LARGEST_EXPONENT}"),
        }[name]
        return _joined(form, value, needs=f"{value.rule} {needs}")


def _joined(form: str, *parts: Value, needs: str = "") -> Value:
    known = (*(each for part in parts for each in part.known), *filter(None, [needs]))
    return Value(form.format(*(part.rule for part in parts)), known)


def _literal(value: Value) -> float | None:
    try:
        return float(ast.literal_eval(value.rule))
    except ValueError:
        return None
