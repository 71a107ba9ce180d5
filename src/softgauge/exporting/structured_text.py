"""A calculation and its self-test in the Structured Text that the main vendors share, and the files for it.

That is IF, arithmetic, MOD, ABS, SQRT and LN. Logix spells only a power, TRUE and FALSE in its own way.
Each file format is a template in `templates/`, which lays out the same two `ProgramUnit`s.
"""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import jinja2
import numpy as np

from softgauge.core.errors import UserError
from softgauge.exporting.calculation import DUE, Calculation, Variable, infix
from softgauge.exporting.calls import Vectors

_LINE_WIDTH = 112
_INDENT = "    "
_MOST_LOGIX_TAGS = 510
"""An Add-On Instruction has at most 512 parameters and local tags, two of which are Logix's own."""


@dataclass(frozen=True)
class StructuredText:
    """A calculation's statements, in the standard's spelling or in that of Logix."""

    calculation: Calculation
    logix: bool = False

    def local_variables(self) -> Iterator[Variable]:
        """Those that are no input, output or constant. A history is a ring buffer, with its newest slot."""
        for variable in self.calculation.computed:
            if not variable.output:
                yield variable
            if variable.history:
                meaning = f"past values of {variable.name}; to look further back, enlarge it and its MODs"
                yield Variable(f"Ring_{variable.name}", "REAL", meaning, [0] * (variable.history + 1))
                yield Variable(f"Slot_{variable.name}", "DINT", "the place of the newest")

    @property
    def body(self) -> str:
        lines = []
        for once_a_scan, sections in groupby(self.calculation.sections, lambda section: section.once_a_scan):
            indent = _INDENT if once_a_scan else ""
            inner = []
            for section in sections:
                inner += ["", comment(f"---- {section.title}. ----", indent)]
                for variable in section.variables:
                    if variable.meaning:
                        inner += ["", comment(variable.meaning, indent)]
                    inner += self.statements(variable, indent)
            lines += ["", f"IF {DUE} THEN", *inner, "END_IF;"] if once_a_scan else inner
        return "\n".join(lines)

    def statements(self, variable: Variable, indent: str = "") -> Iterator[str]:
        """The lines that compute a variable, and that add it to its history."""
        name = variable.name
        yield from self._assignment(name, variable.tree, indent)
        if variable.history:
            yield f"{indent}Slot_{name} := (Slot_{name} + 1) MOD {variable.history + 1};"
            yield f"{indent}Ring_{name}[Slot_{name}] := {name};"

    def literal(self, value: Any, kind: str) -> str:
        """A constant of that type. A REAL needs its decimal point, even before an exponent."""
        if kind == "BOOL" and not self.logix:
            return "TRUE" if value else "FALSE"
        if kind != "REAL":
            return str(int(value))
        digits, _, exponent = str(value).partition("e")
        if "." not in digits:
            digits += ".0"
        return f"{digits}E{int(exponent)}" if exponent else digits

    def _assignment(self, name: str, node: ast.expr, indent: str) -> Iterator[str]:
        if not isinstance(node, ast.IfExp):
            yield _wrapped(f"{name} := {self._text(node)};", indent)
            return
        keyword = "IF"
        while isinstance(node, ast.IfExp):
            yield _wrapped(f"{keyword} {self._text(node.test)} THEN", indent)
            yield from self._assignment(name, node.body, indent + _INDENT)
            keyword = "ELSIF"
            node = node.orelse
        if ast.unparse(node) != name:  # Otherwise the variable keeps its value.
            yield f"{indent}ELSE"
            yield from self._assignment(name, node, indent + _INDENT)
        yield f"{indent}END_IF;"

    def _text(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value):
                return self.literal(value, {bool: "BOOL", int: "DINT", float: "REAL"}[type(value)])
            case ast.Name(name):
                return name
            case ast.Subscript(ast.Name(ring), age):
                name = ring.removeprefix("Ring_")
                size = self.calculation.by_name[name].history + 1
                return f"{ring}[(Slot_{name} + {size} - {self._text(age)}) MOD {size}]"
            case ast.Call(ast.Name("expt"), [base, exponent]) if self.logix:
                return f"({self._text(base)} ** {self._bracketed(exponent)})"
            case ast.Call(ast.Name(function), arguments):
                return f"{function.upper()}({', '.join(map(self._text, arguments))})"
            case ast.Compare(low, [_, _], [number, high]):
                value = self._text(number)
                return f"({value} >= {self._text(low)}) AND ({value} <= {self._text(high)})"
            case ast.BoolOp(op, parts):
                return f" {type(op).__name__.upper()} ".join(map(self._bracketed, parts))
            case ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), part)):
                return self._bracketed(part)
            case ast.UnaryOp(ast.Not(), part):
                return f"NOT {self._bracketed(part)}"
        return infix(node, self._text)

    def _bracketed(self, node: ast.expr) -> str:
        """Compilers agree on the order of AND, OR and comparisons, but readers should not have to know it."""
        match node:
            case ast.Name() | ast.Constant() | ast.UnaryOp(ast.Not()):
                return self._text(node)
        return f"({self._text(node)})"


def comment_safe(text: str) -> str:
    """Text that cannot end a comment or a CDATA section, open another, or be taken for a pragma."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    text = text.replace("{", "[").replace("}", "]")
    # Put a space inside each of  (*  /*  *)  */  //  ]]>
    return re.sub(r"(?<=[(/])(?=\*)|(?<=\*)(?=[)/])|(?<=/)(?=/)|(?<=\]\])(?=>)", " ", text)


def comment(text: str, indent: str = "") -> str:
    """Any text as comment lines. If it is indented, as a formula is, so are the lines that continue it."""
    lines = _wrapped(comment_safe(text), hanging=_INDENT if text.startswith(" ") else "").split("\n")
    return "\n".join(f"{indent}(* {line} *)" for line in lines)


def _wrapped(text: str, indent: str = "", hanging: str = 2 * _INDENT) -> str:
    return textwrap.fill(
        text,
        _LINE_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("softgauge.exporting"),
    autoescape=jinja2.select_autoescape(["xml"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"comment": comment, "comment_safe": comment_safe}
_TEMPLATES.tests["nonzero"] = np.any


@dataclass(frozen=True)
class ProgramUnit:
    """A program organisation unit (POU) of IEC 61131-3."""

    name: str
    kind: str
    """FUNCTION_BLOCK or PROGRAM."""
    heading: Sequence[str]
    """The paragraphs of its opening comment."""
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    constants: Sequence[Variable]
    local_variables: Sequence[Variable]
    body: str


def render(template: str, calculation: Calculation, heading: Sequence[str], vectors: Vectors) -> str:
    """The text of a file that a controller imports."""
    code = StructuredText(calculation, logix=template == "logix.l5x")
    variables = calculation.inputs, calculation.outputs, calculation.constants, [*code.local_variables()]
    if code.logix and sum(map(len, variables)) > _MOST_LOGIX_TAGS:
        raise UserError(
            "This equation has too many terms for an Add-On Instruction.", "Fit with a lower `max_terms=`."
        )
    block = ProgramUnit(calculation.name, "FUNCTION_BLOCK", heading, *variables, code.body)
    self_test = _self_test(block, vectors, code.logix)
    return _TEMPLATES.get_template(template).render(block=block, self_test=self_test, literal=code.literal)


def _self_test(block: ProgramUnit, vectors: Vectors, logix: bool) -> ProgramUnit:
    """A program that calls the block with the vectors. Its tables have a row for each checkpoint."""
    rows = vectors.checkpoints
    local_variables = [
        Variable("Tested", block.name, "its own instance"),
        Variable("Row", "DINT", "of the tables"),
        Variable("LastCall", "DINT", "the call after which each row is checked", list(rows + 1)),
    ]
    for variable in *block.inputs, *block.outputs:
        kind = "REAL" if variable.kind == "REAL" else "DINT"  # Logix packs arrays of BOOL.
        local_variables.append(
            Variable(f"T_{variable.name}", kind, "", list(vectors.trace[variable.name][rows]))
        )
    outputs = [
        Variable("Passed", "BOOL", "the block gave every expected output"),
        Variable("Failed", "BOOL", "it did not"),
        Variable("Calls", "DINT", "made so far. After a failure, the test vector that failed"),
    ]
    heading = [
        f"The self-test of {block.name}, written by softgauge export. It reads and writes no plant tag.",
        f"Run it in any task. After {len(vectors.calls)} cycles, Passed is TRUE if the block is right.",
    ]
    constants = [Variable("Tolerance", "REAL", "of each REAL output", vectors.tolerance)]
    body = _TEMPLATES.get_template("self_test_body.st").render(block=block, logix=logix, rows=len(rows))
    return ProgramUnit(
        f"{block.name}_Test", "PROGRAM", heading, [], outputs, constants, local_variables, body
    )
