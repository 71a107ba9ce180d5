"""What a function block does in one call, as data, and a run of it in single precision.

A controller calls the block in every cycle of its task, and the block does a scan once in each of the
sensor's periods. Each variable is assigned once, in order, by a rule in Python's syntax. As in a controller,
it keeps its value until then: a rule that names its own variable, or a later one, reads the previous value.

| In a rule | Meaning |
|---|---|
| `a if test else b` | an IF statement, which works out one branch. Only a whole rule or a branch may be one |
| `and`, `or` | a controller may work out both sides, so neither protects the other |
| `low <= x <= high` | x is a number in that range |
| `Ring_x[age]` | x as it was `age` scans ago, from 0 to its `history` |
| `abs`, `sqrt`, `ln`, `expt` | as in IEC 61131-3 |
"""

import ast
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Mapping[str, Any]
"""The inputs of one call, by name."""
Trace = dict[str, NDArray[Any]]
"""Variables' values after each call [calls], by name."""

DUE = "Due"
"""The variable that is true in the calls in which the block does a scan."""
_TYPES: dict[str, Any] = {"REAL": np.float32, "DINT": int, "BOOL": bool}
_FUNCTIONS = {"__builtins__": {}, "abs": abs, "sqrt": np.sqrt, "ln": np.log, "expt": np.power, **_TYPES}

SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
"""The operators as both controllers and spreadsheets spell them."""
_COMPARISON, _SUM, _PRODUCT, _ATOM = range(4)
"""Precedence, from the loosest to the tightest."""


@dataclass(frozen=True)
class Variable:
    """An input, a constant or a computed variable of a block."""

    name: str
    kind: str
    """Its IEC 61131-3 type: REAL, DINT or BOOL."""
    meaning: str
    """The comment that it gets in the exported files."""
    value: Any = 0
    """A constant's value, or else the value before the first call. An array has a list."""
    rule: str = ""
    output: bool = False
    history: int = 0
    """How many earlier scans' values are kept."""

    @property
    def tree(self) -> ast.expr:
        return ast.parse(self.rule, mode="eval").body


@dataclass(frozen=True)
class BlockSection:
    """Variables that are computed under one heading."""

    title: str
    once_a_scan: bool
    """If false, they are computed in every call."""
    variables: list[Variable]


@dataclass(frozen=True)
class Calculation:
    """A block's variables, in the order of working. It is filled in by the four methods that come first."""

    name: str
    inputs: list[Variable] = field(default_factory=list)
    constants: list[Variable] = field(default_factory=list)
    sections: list[BlockSection] = field(default_factory=list)

    def input(self, name: str, kind: str, meaning: str, default: float = 0) -> None:
        self.inputs.append(Variable(name, kind, meaning, default))

    def constant(self, name: str, value: float, meaning: str) -> str:
        """Add a constant, which is a DINT if the value is an int. Returns its name, for use in rules."""
        self.constants.append(Variable(name, "DINT" if isinstance(value, int) else "REAL", meaning, value))
        return name

    def section(self, title: str, once_a_scan: bool = True) -> None:
        self.sections.append(BlockSection(f"{len(self.sections) + 1}. {title}", once_a_scan, []))

    def let(self, name: str, kind: str, rule: str, meaning: str = "", **details: Any) -> str:
        """Add a variable to the latest section. Returns its name, for use in rules."""
        self.sections[-1].variables.append(Variable(name, kind, meaning, rule=rule, **details))
        return name

    @property
    def computed(self) -> list[Variable]:
        return [variable for section in self.sections for variable in section.variables]

    @property
    def outputs(self) -> list[Variable]:
        """The outputs, last computed first, so that the estimate heads the list."""
        return [variable for variable in reversed(self.computed) if variable.output]

    @property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.inputs + self.constants + self.computed}

    def run(self, calls: Iterable[Call], names: Sequence[str]) -> Trace:
        """These variables after each call of a new instance. An input stays as it was until it is given."""
        types = {name: _TYPES[variable.kind] for name, variable in self.by_name.items()}
        state = {name: types[name](variable.value) for name, variable in self.by_name.items()}
        statements = []
        for section in self.sections:
            statements.append(f"if {DUE if section.once_a_scan else True}:")
            for variable in section.variables:
                statements.append(f"    {variable.name} = {variable.kind}({variable.rule})")
                if variable.history:
                    state[f"Ring_{variable.name}"] = deque(maxlen=variable.history + 1)
                    statements.append(f"    Ring_{variable.name}.appendleft({variable.name})")
        # Rules hold only numbers and this package's own names, and never a user's text.
        code = compile("\n".join(statements), self.name, "exec")
        rows = []
        with np.errstate(all="ignore"):
            for call in calls:
                state |= {name: types[name](value) for name, value in call.items()}
                exec(code, _FUNCTIONS, state)
                rows.append([state[name] for name in names])
        return {name: np.array([row[index] for row in rows], types[name]) for index, name in enumerate(names)}


def clamped(value: str, low: str, high: str) -> str:
    """The rule that holds a value between two limits."""
    return f"{low} if {value} < {low} else {high} if {value} > {high} else {value}"


def infix(node: ast.expr, translate: Callable[[ast.expr], str]) -> str:
    """A sum, product, negation or comparison for a controller or a spreadsheet, with few brackets.

    `translate` gives the text of an operand in that language.
    """

    def operand(part: ast.expr, loosest: int) -> str:
        return translate(part) if _precedence(part) >= loosest else f"({translate(part)})"

    match node:
        case ast.UnaryOp(ast.USub(), part):
            return f"-{operand(part, _ATOM)}"
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            precedence = _precedence(node)
            return f"{operand(left, precedence)} {SYMBOLS[type(op)]} {operand(right, precedence + 1)}"
    raise ValueError(ast.dump(node))


def _precedence(node: ast.expr) -> int:
    """A minus sign may not follow another operator, so it ranks with the sums."""
    match node:
        case ast.Compare():
            return _COMPARISON
        case ast.UnaryOp() | ast.BinOp(op=ast.Add() | ast.Sub()):
            return _SUM
    return _PRODUCT if isinstance(node, ast.BinOp) else _ATOM
