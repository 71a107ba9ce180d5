"""Arithmetic and conditions over tags, as users type them. The text is parsed, and never executed."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import permutations
from typing import Any

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.codes import LARGEST, state_number
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import find_tag, match_tag

MAX_LENGTH = 1000

_QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
AS_MODE = " as mode"
"""Ends the name of the input that stands for a text tag as the operating mode."""
_SPELLINGS = {"=": "==", "<>": "!=", "^": "**", "&&": " and ", "&": " and ", "||": " or ", "|": " or "}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda value: 1 - _truth(value),
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.abs, "sqrt": np.sqrt, "log": np.log, "exp": np.exp}
_EXTREMES: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Expression:
    text: str
    """Python's expression syntax, with every tag as a quoted string and every state as its number.

    A built-in formula names its steps with `:=`, only for those who read it."""
    state_tags: tuple[str, ...] = ()
    """The tags that it compares with states."""

    @cached_property
    def _tree(self) -> ast.expr:
        return ast.parse(self.text, mode="eval").body

    @property
    def tags(self) -> tuple[str, ...]:
        constants = (node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        return tuple(dict.fromkeys(value for value in constants if isinstance(value, str)))

    def shown(self, states: Mapping[str, Sequence[str]] | None = None) -> str:
        """For a reader: states by name, and no quotes around a name that needs none."""
        named = {
            state_number(state): state for tag in self.state_tags for state in (states or {}).get(tag, ())
        }
        tree = ast.parse(self.text, mode="eval")

        class Reworded(ast.NodeTransformer):
            def visit_Constant(self, node: ast.Constant) -> ast.expr:
                if isinstance(node.value, str):
                    return ast.Name(node.value if node.value.isidentifier() else f'"{node.value}"')
                if isinstance(node.value, float) and node.value > 1 and node.value in named:
                    return ast.Name(f'"{named[node.value]}"')
                return node

        return ast.unparse(Reworded().visit(tree))

    def evaluate(self, columns: Mapping[str, Floats]) -> Floats:
        """A value for each row: 1 or 0 for a condition, and NaN where it cannot be known."""
        with np.errstate(all="ignore"):
            value = _evaluate(self._tree, columns)
        return np.where(np.abs(value) < LARGEST, value, np.nan)


def parse_expression(
    text: str, tags: Iterable[str], states: Mapping[str, Sequence[str]] | None = None
) -> Expression:
    """Check what the user typed, and resolve its tag names, which may be bare, quoted or in backticks.

    `states` has the text tags' states, as in `Samples`.
    """
    tags = list(tags)
    resolver = _TagResolver(tags, states or {})
    if len(text) > MAX_LENGTH:
        raise UserError(f"An expression may have {MAX_LENGTH} characters, and {text[:30]!r}... has more.")
    try:
        tree = ast.parse(_as_python(text, tags).strip(), mode="eval")
        expression = Expression(ast.unparse(resolver.visit(tree)), tuple(resolver.compared))
        expression.evaluate(dict.fromkeys(tags, np.ones(1)))
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise UserError(
            f"Cannot read the expression {text!r}. Use tags, numbers, + - * / **, comparisons, and, or, not, "
            "A if CONDITION else B, min, max, abs, sqrt, log and exp, as in: flow > 20 and current > 5"
        ) from None
    if not expression.tags:
        raise UserError(f"The expression {text!r} names no tag. Write it like: flow > 20")
    return expression


def state_indicators(tag: str, states: Sequence[str]) -> dict[str, Expression]:
    """A model's inputs for a text tag: 1 or 0 for each state. In any other state they are unknown."""
    tests = [f"({tag!r} == {state_number(state)!r})" for state in states]
    return {
        f"{tag} is {state}": Expression(f"{test} / ({' or '.join(tests)})", (tag,))
        for state, test in zip(states, tests, strict=True)
    }


def mode_input(tag: str, inputs: Iterable[str]) -> str | None:
    """The input that stands for a tag as the operating mode: itself, or the places of a text tag's states."""
    inputs = list(inputs)
    return match_tag(tag + AS_MODE, inputs) or match_tag(tag, inputs)


def state_places(tag: str, states: Sequence[str]) -> dict[str, Expression]:
    """An input of 1, 2 and so on for the states, whose own numbers cannot be scaled.

    Any other state gets a fraction of its own, so that two new ones are not taken for one mode.
    """
    terms = (f"{place} * ({tag!r} == {state_number(state)!r})" for place, state in enumerate(states, 1))
    return {tag + AS_MODE: Expression(f"max({' + '.join(terms)}, log(abs({tag!r}) + 1) / 100)", (tag,))}


def duty_number(expression: Expression) -> Expression | None:
    """For one that picks among tags, as `a if a_runs else b` does: 1, 2 and so on for its pick."""
    tree = ast.parse(expression.text, mode="eval").body
    node, number = tree, 1
    while isinstance(node, ast.IfExp) and _is_tag(node.body):
        node.body = ast.Constant(number)
        number += 1
        if _is_tag(node.orelse):
            node.orelse = ast.Constant(number)
            return Expression(ast.unparse(tree), expression.state_tags)
        node = node.orelse
    return None


def _is_tag(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def not_a_number(tag: str, example: str = "RUNNING") -> UserError:
    return UserError(
        f'{tag!r} holds states, which are not numbers. Compare it with one, like {tag} == "{example}".'
    )


def _as_python(text: str, tags: list[str]) -> str:
    """Quote bare tags that are no Python names, such as FIT-101.PV, and accept a spreadsheet's operators."""
    awkward = [tag for tag in tags if not tag.isidentifier() and re.search(r"[^\d.]", tag)]
    bare = "|".join(re.escape(tag) for tag in sorted(awkward, key=len, reverse=True)) or "(?!)"
    pattern = (
        rf"(?P<quoted>{_QUOTED})|(?P<tag>(?<!\w)(?:{bare})(?!\w))"
        r"|\b(?:and|or|not|in|if|else)\b|<>|[<>!=]?=|\^|&&?|\|\|?"
    )

    def respell(match: re.Match[str]) -> str:
        word = match.group()
        if match.lastgroup == "quoted":
            return repr(word[1:-1]) if word[0] == "`" else word
        return repr(word) if match.lastgroup == "tag" else _SPELLINGS.get(word, word.lower())

    return re.sub(pattern, respell, text, flags=re.IGNORECASE)


class _TagResolver(ast.NodeTransformer):
    def __init__(self, tags: list[str], states: Mapping[str, Sequence[str]]) -> None:
        self.tags, self.states = tags, states
        self.compared: dict[str, None] = {}

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return self.visit_Constant(ast.Constant(node.id))

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        if not isinstance(node.value, str):
            return node
        if (tag := find_tag(node.value, self.tags)) in self.states:
            raise not_a_number(tag, self.states[tag][0])
        return ast.Constant(tag)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], node.keywords)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                options = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
                tests = [self.visit(ast.Compare(left, [ast.Eq()], [each])) for each in options]
                either = ast.BoolOp(ast.Or(), tests)
                return either if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), either)
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                for name, state in permutations(map(_spelled, (left, right))):
                    if name and state and (tag := match_tag(name, self.tags)) and self._is_state(tag, state):
                        self.compared[tag] = None
                        return ast.Compare(ast.Constant(tag), node.ops, [ast.Constant(state_number(state))])
        return self.generic_visit(node)

    def _is_state(self, tag: str, word: str) -> bool:
        if tag in self.states:
            if state_number(word) not in map(state_number, self.states[tag]):
                raise UserError(
                    f"{tag!r} is never {word!r} in the data. {nearest_names(word, self.states[tag])}"
                )
            return True
        # A tag with only words such as RUNNING and STOPPED was read as 1 and 0.
        return (
            word not in ("0", "1", "True", "False")
            and not match_tag(word, self.tags)
            and state_number(word) in (0, 1)
        )


def _spelled(node: ast.expr) -> str | None:
    return (
        node.id if isinstance(node, ast.Name) else str(node.value) if isinstance(node, ast.Constant) else None
    )


def _truth(value: Floats) -> Floats:
    return np.abs(np.sign(value))


def _settled_by(decisive: int, parts: list[Floats]) -> Floats:
    """`or` (decisive 1) and `and` (decisive 0): one decisive part settles it, even if others are unknown."""
    truths = np.array(np.broadcast_arrays(*map(_truth, parts)))
    return np.where((truths == decisive).any(axis=0), decisive, truths.max(axis=0))


def _evaluate(node: ast.expr, columns: Mapping[str, Floats]) -> Any:
    def each(*nodes: ast.expr) -> list[Any]:
        return [_evaluate(child, columns) for child in nodes]

    match node:
        case ast.Constant(str(tag)):
            return columns[tag]
        case ast.Constant(int(number) | float(number)):
            return np.float64(number)
        case ast.NamedExpr(_, step):
            return _evaluate(step, columns)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](*each(left, right))
        case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](*each(operand))
        case ast.BoolOp(op, values):
            return _settled_by(int(isinstance(op, ast.Or)), each(*values))
        case ast.Compare(left, ops, rights) if all(type(op) in _COMPARISONS for op in ops):
            sides = each(left, *rights)
            pairs = zip(ops, sides, sides[1:], strict=False)
            tests = [np.where(np.isnan(a + b), np.nan, _COMPARISONS[type(op)](a, b)) for op, a, b in pairs]
            return _settled_by(0, tests)
        case ast.IfExp(test, body, orelse):
            condition, chosen, other = each(test, body, orelse)
            return np.where(np.isnan(condition), np.nan, np.where(condition != 0, chosen, other))
        case ast.Call(ast.Name(name), [argument], []) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*each(argument))
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name.lower() in _EXTREMES:
            return reduce(_EXTREMES[name.lower()], each(*arguments))
    raise ValueError(ast.dump(node))
