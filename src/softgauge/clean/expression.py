"""Arithmetic and conditions over tags, as users type them. The text is parsed, and never executed.

A value is NaN where it cannot be known. Conditions follow Kleene's three-valued logic, with 1 for true, 0 for
false and NaN for unknown: `a or b` is true if either is true, even while the other's tag is lost.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import pairwise, permutations
from typing import Any, TypeGuard

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.codes import LARGEST, state_number
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import find_tag, match_tag
from softgauge.slurry import dry_tph, percent_solids, pulp_sg

MAX_LENGTH = 1000
"""The most characters in a typed expression, which bounds the time and the depth of parsing."""
AS_MODE = " as mode"
"""The suffix of the input that stands for a text tag as the operating mode."""

_QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_SPELLINGS = {"=": "==", "<>": "!=", "^": "**", "&&": " and ", "&": " and ", "||": " or ", "|": " or "}
"""The operators of spreadsheets and controllers, as Python writes them."""


def truth(values: Floats) -> Floats:
    """The values as conditions: 0 for zero, NaN for NaN, and 1 for anything else."""
    return np.abs(np.sign(values))


def _connect(decisive: int, left: Floats, right: Floats) -> Floats:
    """`and` (decisive 0) or `or` (decisive 1). One decisive side settles it, even if the other is unknown."""
    left = truth(left)
    right = truth(right)
    settled = np.logical_or(left == decisive, right == decisive)
    return np.where(settled, decisive, np.maximum(left, right))  # `maximum` keeps a NaN.


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda values: 1 - truth(values),
    ast.And: partial(_connect, 0),
    ast.Or: partial(_connect, 1),
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.abs, "sqrt": np.sqrt, "log": np.log, "exp": np.exp}
_EXTREMES: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}
_SLURRY: dict[str, Callable[..., Floats]] = {
    formula.__name__: formula for formula in (dry_tph, percent_solids, pulp_sg)
}
"""No export can write these, so they are not for a sensor's inputs."""


@dataclass(frozen=True)
class Expression:
    """A checked formula or condition over tags."""

    text: str
    """Python's expression syntax, with every tag as a quoted string and every state as its number.

    A built-in formula names its steps with `:=`. The names are only for people who read it."""
    state_tags: tuple[str, ...] = ()
    """The text tags that it compares with states."""

    @cached_property
    def tree(self) -> ast.expr:
        """The parsed text. It is shared, so it must not be changed."""
        return _parse(self.text)

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """The tags that it uses, each once."""
        return _tags(self.tree)

    @property
    def flows(self) -> list[str]:
        """The tags that are by themselves the flow of a `dry_tph`, in whatever unit."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        flows = (_tags(call.args[1]) for call in calls if ast.unparse(call.func).lower() == "dry_tph")
        return [tags[0] for tags in flows if len(tags) == 1]

    def shown(self, states: Mapping[str, Sequence[str]] | None = None) -> str:
        """The text for a reader, with states by their names, and no quotes around a tag that needs none."""
        names = {
            state_number(state): state for tag in self.state_tags for state in (states or {}).get(tag, ())
        }

        class Reworded(ast.NodeTransformer):
            """Replaces tags and states by `Name` nodes, whose text `ast.unparse` writes as it is."""

            def visit_Constant(self, node: ast.Constant) -> ast.expr:
                match node.value:
                    case str(tag):
                        return ast.Name(tag if tag.isidentifier() else f'"{tag}"')
                    case float(number) if number > 1 and number in names:
                        return ast.Name(f'"{names[number]}"')
                return node

        return ast.unparse(Reworded().visit(_parse(self.text)))

    def evaluate(self, columns: Mapping[str, Floats]) -> Floats:
        """Its value in each row, from each tag's values [rows]. A division by zero or an overflow is NaN.

        It uses only elementwise NumPy functions, so that the ONNX export can trace it.
        """
        with np.errstate(all="ignore"):
            value = _evaluate(self.tree, columns)
        return np.where(np.abs(value) < LARGEST, value, np.nan)


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _tags(tree: ast.expr) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(node.value) for node in ast.walk(tree) if _is_tag(node)))


def _is_tag(node: ast.AST) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _evaluate(node: ast.expr, columns: Mapping[str, Floats]) -> Any:
    """The value of a node. It raises KeyError or ValueError for any syntax that is not allowed."""

    def values(*nodes: ast.expr) -> list[Any]:
        return [_evaluate(child, columns) for child in nodes]

    match node:
        case ast.Constant(str(tag)):
            return columns[tag]
        case ast.Constant(int(number) | float(number)):
            return np.float64(number)
        case ast.NamedExpr(_, step):
            return _evaluate(step, columns)
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)](*values(left, right))
        case ast.UnaryOp(operator, operand):
            return _OPERATORS[type(operator)](*values(operand))
        case ast.BoolOp(operator, operands):
            return reduce(_OPERATORS[type(operator)], values(*operands))
        case ast.Compare(left, operators, rights):
            pairs = zip(operators, pairwise(values(left, *rights)), strict=True)
            tests = (
                np.where(np.isnan(a + b), np.nan, _OPERATORS[type(test)](a, b)) for test, (a, b) in pairs
            )
            return reduce(_OPERATORS[ast.And], tests)
        case ast.IfExp(test, body, orelse):
            condition, if_true, if_false = values(test, body, orelse)
            return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))
        case ast.Call(ast.Name(name), arguments, []) if name.lower() in _SLURRY:
            return _SLURRY[name.lower()](*values(*arguments))
        case ast.Call(ast.Name(name), [argument], []):
            return _FUNCTIONS[name.lower()](*values(argument))
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []):
            return reduce(_EXTREMES[name.lower()], values(*arguments))
    raise ValueError(ast.dump(node))


def parse_expression(
    text: str,
    tags: Collection[str],
    states: Mapping[str, Sequence[str]] | None = None,
    *,
    slurry: bool = False,
    any_tag: bool = False,
) -> Expression:
    """Check what a user typed, and resolve its tag names, which may be bare, quoted or in backticks.

    `states` has the states of the text tags, as in `Samples`. `slurry` allows the slurry formulas as
    functions. With `any_tag`, a name that is not among `tags` is taken for another tag.
    """
    if len(text) > MAX_LENGTH:
        raise UserError(f"An expression may have {MAX_LENGTH} characters, and {text[:30]!r}... has more.")
    resolver = _TagResolver(tags, states or {}, slurry, any_tag)
    try:
        tree = resolver.visit(_parse(_as_python(text, tags).strip()))
        expression = Expression(ast.unparse(tree), tuple(resolver.state_tags))
        expression.evaluate(dict.fromkeys(expression.tags, np.ones(1)))
    except (SyntaxError, KeyError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        formulas = (
            "The slurry formulas are dry_tph(percent_solids, flow_m3h, solids_sg), pulp_sg(percent_solids, "
            "solids_sg) and percent_solids(pulp_sg, solids_sg)."
        )
        raise UserError(
            f"Cannot read the expression {text!r}.",
            "Use tags, numbers, + - * / **, comparisons, and, or, not, A if CONDITION else B, min, max, abs, "
            "sqrt, log and exp, as in: flow > 20 and current > 5",
            *([formulas] if slurry else []),
        ) from None
    if not expression.tags:
        raise UserError(f"The expression {text!r} names no tag.", "Write it like: flow > 20")
    return expression


def _as_python(text: str, tags: Iterable[str]) -> str:
    """The text with quotes around bare tags such as FIT-101.PV, and with Python's spelling of operators."""
    awkward = [tag for tag in tags if not tag.isidentifier() and re.search(r"[^\d.]", tag)]
    # The longest first, as one name may begin another. With no such tags, the pattern matches nothing.
    bare = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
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


@dataclass
class _TagResolver(ast.NodeTransformer):
    """Rewrites each tag as its exact name in quotes, each state as its number, and `in` as `==` and `or`."""

    tags: Collection[str]
    states: Mapping[str, Sequence[str]]
    slurry: bool
    any_tag: bool
    state_tags: dict[str, None] = field(default_factory=dict)
    """The tags that were compared with a state, as an ordered set."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return self.visit_Constant(ast.Constant(node.id))

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        if not isinstance(node.value, str):
            return node
        is_new = self.any_tag and not match_tag(node.value, self.tags)
        tag = node.value if is_new else find_tag(node.value, self.tags)
        if tag in self.states:
            raise not_a_number(tag, self.states[tag][0])
        return ast.Constant(tag)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        """A function's name is no tag."""
        if not self.slurry and ast.unparse(node.func).lower() in _SLURRY:
            raise UserError(
                f"{ast.unparse(node.func)} is for a plant's outputs and a derived target.",
                "Write out its arithmetic.",
            )
        return ast.Call(node.func, list(map(self.visit, node.args)), node.keywords)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [right]):
                options = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
                tests = [self.visit(ast.Compare(left, [ast.Eq()], [option])) for option in options]
                any_equal = ast.BoolOp(ast.Or(), tests)
                return any_equal if isinstance(operator, ast.In) else ast.UnaryOp(ast.Not(), any_equal)
            case ast.Compare(
                ast.Name(left_word) | ast.Constant(left_word),
                [ast.Eq() | ast.NotEq()],
                [ast.Name(right_word) | ast.Constant(right_word)],
            ):
                for name, state in permutations([str(left_word), str(right_word)]):
                    tag = match_tag(name, self.tags)
                    if tag and state and self._is_state(tag, state):
                        self.state_tags[tag] = None
                        return ast.Compare(ast.Constant(tag), node.ops, [ast.Constant(state_number(state))])
        return self.generic_visit(node)

    def _is_state(self, tag: str, word: str) -> bool:
        """Whether a word that is compared with the tag names a state. For a text tag, it must."""
        if tag in self.states:
            if state_number(word) not in map(state_number, self.states[tag]):
                raise UserError(
                    f"{tag!r} is never {word!r} in the data.", nearest_names(word, self.states[tag])
                )
            return True
        # A tag with only words such as RUNNING and STOPPED was read as 1 and 0.
        is_literal = word in ("0", "1", "True", "False")
        return state_number(word) in (0, 1) and not is_literal and not match_tag(word, self.tags)


def not_a_number(tag: str, example: str = "RUNNING") -> UserError:
    """The error for a text tag that is used in arithmetic. `example` is one of its states."""
    return UserError(
        f"{tag!r} holds states, which are not numbers.", f'Compare it with one, like {tag} == "{example}".'
    )


def state_indicators(tag: str, states: Sequence[str]) -> dict[str, Expression]:
    """One-hot inputs for a text tag, by name. In a state that is not among `states`, all are 0 / 0 = NaN."""
    tests = {state: _state_test(tag, state) for state in states}
    in_any = " or ".join(tests.values())
    return {f"{tag} is {state}": Expression(f"{test} / ({in_any})", (tag,)) for state, test in tests.items()}


def numbered_states(tag: str, states: Sequence[str]) -> dict[str, Expression]:
    """The input, by name, for a text tag as the operating mode: 1, 2 and so on for its states.

    Any other state gets a fraction of its own, so that two new states are not taken for one mode.
    """
    numbered = " + ".join(f"{number} * {_state_test(tag, state)}" for number, state in enumerate(states, 1))
    return {tag + AS_MODE: Expression(f"max({numbered}, log(abs({tag!r}) + 1) / 100)", (tag,))}


def _state_test(tag: str, state: str) -> str:
    return f"({tag!r} == {state_number(state)!r})"


def mode_input(tag: str, inputs: Collection[str]) -> str | None:
    """The input that stands for a tag as the operating mode: its `numbered_states`, or the tag itself."""
    return match_tag(tag + AS_MODE, inputs) or match_tag(tag, inputs)


def duty_number(expression: Expression) -> Expression | None:
    """For an expression that picks a tag, as `a if a_runs else b` does: 1, 2 and so on for its pick."""
    tree = node = _parse(expression.text)
    number = 1
    while isinstance(node, ast.IfExp) and _is_tag(node.body):
        node.body = ast.Constant(number)
        number += 1
        if _is_tag(node.orelse):
            node.orelse = ast.Constant(number)
            return Expression(ast.unparse(tree), expression.state_tags)
        node = node.orelse
    return None
