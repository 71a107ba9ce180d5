"""A calculation as a workbook: a row for each scan, a column for each variable, and named constants."""

import ast
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from softgauge.exporting.block.calculation import Calculation, Columns, Variable, parts_of
from softgauge.exporting.block.structured_text import rule_text

MAKER = "softgauge export"
_TITLES, _MEANINGS, _NAMES, _BEFORE, _FIRST = range(5)
"""Rows of the sheet of scans."""
_LEADING = 2
"""Its columns before the variables: the scan's number, and a note."""
_MOST_DECIMALS = 8
_SIGNS: dict[type | str, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"},
    **{ast.Eq: "=", ast.NotEq: "<>", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
_FUNCTIONS: dict[type | str, str] = {
    **{ast.And: "AND", ast.Or: "OR", ast.Not: "NOT", ast.IfExp: "IF"},
    **{"expt": "POWER", "limit": "MEDIAN", "valid": "ISNUMBER"},
}
_HOW_TO = (
    "Blue cells are typed, and all others are formulas. The sheet Scans has a row for each scan, and uses "
    "the constants below by name. Paste your own rows over its blue cells, and fill the formulas down for "
    "more. An empty or text reading counts as bad. The sheet Steps lists each rule."
)
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "text": {"text_wrap": True, "valign": "top"},
    "code": {"font_name": "Consolas", "text_wrap": True, "valign": "top"},
    "head": {"bold": True, "bg_color": "#E7ECF2", "bottom": 1},
    "step": {"bold": True, "left": 1},
    "meaning": {"text_wrap": True, "valign": "bottom", "font_size": 9, "font_color": "#555555"},
    "typed": {"font_color": "#0000CC", "valign": "top"},
    "note": {"indent": 1},
    "before": {"italic": True, "font_color": "#777777"},
    "decimals None": {},
    **{
        f"decimals {count}": {"num_format": f"0.{'0' * count}".rstrip(".")}
        for count in range(_MOST_DECIMALS + 1)
    },
}


def workbook(calculation: Calculation, heading: Sequence[str], scans: Columns, notes: Sequence[str]) -> bytes:
    """`scans` has the inputs. Each formula is stored with its value, for viewers that do not calculate."""
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"title": calculation.name, "author": MAKER})
        styles = {name: book.add_format(style) for name, style in _STYLES.items()}
        front, rows, steps = (book.add_worksheet(name) for name in ("Equation", "Scans", "Steps"))
        for name, row in _write_front(front, styles, calculation, heading).items():
            book.define_name(name, f"=Equation!$B${row + 1}")
        _write_scans(rows, styles, calculation, scans, notes)
        _write_steps(steps, styles, calculation)
        for sheet in front, steps:
            sheet.fit_to_pages(1, 0)
        rows.set_landscape()
        rows.repeat_rows(_TITLES, _NAMES)
    return content.getvalue()


def _write_front(
    sheet: Any, styles: dict[str, Any], calculation: Calculation, heading: Sequence[str]
) -> dict[str, int]:
    """Returns each constant's row."""
    for column, width in enumerate((30, 14, 76)):
        sheet.set_column(column, column, width)
    sheet.hide_gridlines(2)
    sheet.write_string(0, 0, heading[0], styles["title"])
    for row, text in enumerate([*heading[1:], "", _HOW_TO], 1):
        style = styles["code" if text.startswith(" ") else "text"]
        sheet.merge_range(row, 0, row, 2, "", style)
        sheet.write_string(row, 0, text, style)
        sheet.set_row(row, 15 * (1 + len(text) // (95 if text.startswith(" ") else 120)))
    sheet.write_row(row + 2, 0, ["Constant", "Value", "Meaning"], styles["head"])
    places = {each.name: place for place, each in enumerate(calculation.constants, row + 3)}
    for each in calculation.constants:
        sheet.write_string(places[each.name], 0, each.name, styles["text"])
        sheet.write_number(places[each.name], 1, each.value, styles["typed"])
        sheet.write_string(places[each.name], 2, " " + each.meaning, styles["text"])
    return places


def _write_scans(
    sheet: Any, styles: dict[str, Any], calculation: Calculation, scans: Columns, notes: Sequence[str]
) -> None:
    shown = [calculation.by_name[name] for name in ("Estimate", "Quality")]
    groups = {"Result": shown, "Inputs": list(calculation.inputs)} | {
        f"{number}. {step.title}": [each for each in step.variables if each not in shown]
        for number, step in enumerate(calculation.steps, 1)
    }
    ordered = [each for group in groups.values() for each in group]
    columns = {each.name: place for place, each in enumerate(ordered, _LEADING)}
    for title, group in groups.items():
        if group:
            sheet.write_string(_TITLES, columns[group[0].name], title, styles["step"])
    sheet.write_row(_NAMES, 0, ["Scan", "What happens", *columns], styles["head"])
    sheet.write_string(_BEFORE, 1, "before the first scan", styles["before"])
    sheet.write_column(_FIRST, 0, range(1, len(notes) + 1))
    for row, note in enumerate(notes, _FIRST):
        if note:
            sheet.write_string(row, 1, note, styles["note"])
    letters = {name: xl_col_to_name(place) for name, place in columns.items()}
    results = calculation.run(scans)
    for variable in ordered:
        column = columns[variable.name]
        sheet.set_column(column, column, max(13, 1.15 * len(variable.name) + 2))
        sheet.write_string(_MEANINGS, column, variable.meaning, styles["meaning"])
        first = bool(variable.value) if variable.kind == "BOOL" else variable.value
        sheet.write(_BEFORE, column, first, styles["before"])
        style = styles[f"decimals {_decimals(results[variable.name])}"] if variable.kind == "REAL" else None
        form = variable.rule and "=" + _formula(variable.tree, letters)
        for row, value in enumerate(_plain(variable, results[variable.name]), _FIRST):
            if form:
                sheet.write_formula(row, column, form.format(now=row + 1, last=row), style, value)
            else:
                sheet.write(row, column, value, styles["typed"])
    sheet.set_column(0, 0, 6)
    sheet.set_column(1, 1, 38)
    sheet.set_row(_MEANINGS, 76)
    sheet.freeze_panes(_BEFORE, _LEADING + len(shown))


def _write_steps(sheet: Any, styles: dict[str, Any], calculation: Calculation) -> None:
    for column, width in enumerate((28, 44, 140)):
        sheet.set_column(column, column, width)
    sheet.write_row(0, 0, ["Variable", "Meaning", "Rule, in this order once a scan"], styles["head"])
    row = 0
    for number, step in enumerate(calculation.steps, 1):
        sheet.write_string(row := row + 2, 0, f"{number}. {step.title}", styles["step"])
        for each in step.variables:
            lines = rule_text(each).split("\n")
            sheet.set_row(row := row + 1, 15 * max(len(lines), 1 + len(each.meaning) // 44))
            sheet.write_string(row, 0, each.name, styles["text"])
            sheet.write_string(row, 1, each.meaning, styles["text"])
            sheet.write_string(row, 2, "\n".join(lines), styles["code"])


def _decimals(values: np.ndarray) -> int | None:
    """Enough to show five digits of the largest. None where only an exponent would do."""
    count = 4 - np.floor(np.log10(np.abs(values).max() or 1))
    return int(max(count, 0)) if -5 < count <= _MOST_DECIMALS else None


def _plain(variable: Variable, values: np.ndarray) -> list[Any]:
    """Single-precision numbers in their shortest digits, and an empty cell for one that is not finite."""
    if variable.kind != "REAL":
        return values.tolist()
    return [float(str(each)) if np.isfinite(each) else "" for each in values]


def _formula(node: ast.expr, letters: dict[str, str]) -> str:
    """With `{now}` and `{last}` for the numbers of the row and of the one above."""
    match node:
        case ast.Constant(value):
            return repr(value).upper().removesuffix(".0")
        case ast.Name(name):
            return f"{letters[name]}{{now}}" if name in letters else name
        case ast.Call(ast.Name("last"), [ast.Name(name)]):
            return f"{letters[name]}{{last}}"
        case ast.Call(ast.Name("past"), [ast.Name(name), age, _]):
            return f"INDEX({letters[name]}:{letters[name]},ROW()-({_formula(age, letters)}))"
    what, parts = parts_of(node)
    texts = [_formula(each, letters) for each in parts]
    if what in _FUNCTIONS or isinstance(what, str):
        return f"{_FUNCTIONS.get(what, str(what).upper())}({','.join(texts)})"
    sums, products = (ast.Add, ast.Sub), (ast.Mult, ast.Div)
    for place, part in enumerate(parts):
        if isinstance(part, ast.BinOp) and not isinstance(node, ast.Compare):
            tighter = isinstance(part.op, products) and what in sums
            in_order = place == 0 and len(parts) == 2 and isinstance(part.op, sums) == (what in sums)
            texts[place] = texts[place] if tighter or in_order else f"({texts[place]})"
    return f"-{texts[0]}" if what is ast.USub else _SIGNS[what].join(texts)
