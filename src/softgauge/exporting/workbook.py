"""A calculation as a workbook: a row for each call, a column for each variable, and named constants."""

import ast
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name
from xlsxwriter.worksheet import Worksheet

from softgauge.exporting.calculation import DUE, Calculation, Call, infix
from softgauge.exporting.structured_text import StructuredText

AUTHOR = "softgauge export"
"""It stands in each exported file, so that a later export knows the file as one that it may replace."""
_MOST_CALLS = 300
"""The rows of formulas that are written. Each has a cell for every variable, so more would swell the file."""
_TITLE_ROW, _MEANING_ROW, _NAME_ROW, _INITIAL_ROW, _FIRST_CALL_ROW = range(5)
_FIRST_VARIABLE_COLUMN = 2
"""These lay out the sheet Scans. Its first columns are the count of scans and a note."""
_LINE_HEIGHT = 15
"""In points. A row that holds merged cells does not grow by itself, so its height follows its text."""
_HOW_TO = (
    "Blue cells are typed, and all others are formulas. The sheet Scans has a row for each call, and uses "
    "the constants below by name. Paste your own rows over its blue cells, and fill the formulas down for "
    "more. An empty or text reading counts as bad. The sheet Steps lists each rule."
)
_STYLES = {
    "plain": {},
    "title": {"bold": True, "font_size": 14},
    "text": {"text_wrap": True, "valign": "top"},
    "code": {"font_name": "Consolas", "text_wrap": True, "valign": "top"},
    "head": {"bold": True, "bg_color": "#E7ECF2", "bottom": 1},
    "section": {"bold": True, "left": 1},
    "meaning": {"text_wrap": True, "font_size": 9, "font_color": "#555555"},
    "typed": {"font_color": "#0000CC", "valign": "top"},
    "note": {"indent": 1},
    "initial": {"italic": True, "font_color": "#777777"},
}


def workbook(
    calculation: Calculation, heading: Sequence[str], calls: Sequence[Call], notes: Sequence[str]
) -> bytes:
    """An .xlsx file that shows the first of these calls, each with its note."""
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"title": calculation.name, "author": AUTHOR})
        writer = _SheetWriter(book, calculation)
        writer.write_equation(heading)
        writer.write_scans(calls[:_MOST_CALLS], notes[:_MOST_CALLS])
        writer.write_steps()
    return content.getvalue()


class _SheetWriter:
    """Adds the three sheets to a workbook."""

    def __init__(self, book: Workbook, calculation: Calculation) -> None:
        self.book = book
        self.calculation = calculation
        self.styles = {name: book.add_format(style) for name, style in _STYLES.items()}

    def _add_sheet(self, name: str, *columns: tuple[int, str]) -> Worksheet:
        """A sheet whose first columns have these widths and styles."""
        sheet = self.book.add_worksheet(name)
        sheet.add_write_handler(str, Worksheet.write_string)  # A tag's name must never become a formula.
        for column, (width, style) in enumerate(columns):
            sheet.set_column(column, column, width, self.styles[style])
        return sheet

    def write_equation(self, heading: Sequence[str]) -> None:
        sheet = self._add_sheet("Equation", (30, "text"), (14, "typed"), (76, "text"))
        sheet.hide_gridlines(2)
        sheet.fit_to_pages(1, 0)
        sheet.write(0, 0, heading[0], self.styles["title"])
        for row, text in enumerate([*heading[1:], "", _HOW_TO], 1):
            style, line_length = ("code", 95) if text.startswith(" ") else ("text", 120)
            sheet.merge_range(row, 0, row, 2, text, self.styles[style])
            sheet.set_row(row, _LINE_HEIGHT * (1 + len(text) // line_length))
        row += 2
        sheet.write_row(row, 0, ["Constant", "Value", "Meaning"], self.styles["head"])
        for constant in self.calculation.constants:
            row += 1
            sheet.write_row(row, 0, [constant.name, constant.value, f" {constant.meaning}"])
            self.book.define_name(constant.name, f"=Equation!$B${row + 1}")

    def write_scans(self, calls: Sequence[Call], notes: Sequence[str]) -> None:
        """Each formula is stored with its value, for viewers that do not calculate."""
        calculation = self.calculation
        sheet = self._add_sheet("Scans", (6, "plain"), (38, "note"))
        results = [calculation.by_name["Estimate"], calculation.by_name["Quality"]]
        groups = {"Result": results, "Inputs": calculation.inputs}
        for section in calculation.sections:
            groups[section.title] = [variable for variable in section.variables if variable not in results]
        columns: dict[str, int] = {}
        for title, variables in groups.items():
            sheet.write(_TITLE_ROW, _FIRST_VARIABLE_COLUMN + len(columns), title, self.styles["section"])
            for variable in variables:
                columns[variable.name] = _FIRST_VARIABLE_COLUMN + len(columns)

        trace = calculation.run(calls, [*columns])
        letters = {name: xl_col_to_name(column) for name, column in columns.items()}
        formulas = _formulas(calculation, letters)
        sheet.write_row(_NAME_ROW, 0, ["Scan", "What happens", *columns], self.styles["head"])
        _write_formulas(sheet, 0, f"=A{{above}}+{letters[DUE]}{{row}}", trace[DUE].cumsum())
        sheet.write(_INITIAL_ROW, 1, "before the first call", self.styles["initial"])
        sheet.write_column(_FIRST_CALL_ROW, 1, notes)
        for name, column in columns.items():
            variable = calculation.by_name[name]
            initial = bool(variable.value) if variable.kind == "BOOL" else variable.value
            sheet.write(_MEANING_ROW, column, variable.meaning, self.styles["meaning"])
            sheet.write(_INITIAL_ROW, column, initial, self.styles["initial"])
            sheet.set_column(column, column, max(13, 1.15 * len(name) + 2))
            if name in formulas:
                style = self.book.add_format({"num_format": _number_format(trace[name])})
                _write_formulas(sheet, column, formulas[name], trace[name], style)
            else:
                sheet.write_column(_FIRST_CALL_ROW, column, _cell_values(trace[name]), self.styles["typed"])
        sheet.set_row(_MEANING_ROW, 76)
        sheet.freeze_panes(_INITIAL_ROW, _FIRST_VARIABLE_COLUMN + len(results))
        sheet.set_landscape()
        sheet.repeat_rows(_TITLE_ROW, _NAME_ROW)

    def write_steps(self) -> None:
        sheet = self._add_sheet("Steps", (28, "text"), (44, "text"), (140, "code"))
        sheet.fit_to_pages(1, 0)
        sheet.write_row(0, 0, ["Variable", "Meaning", "Rule, in this order"], self.styles["head"])
        row = 0
        for section in self.calculation.sections:
            row += 2
            title = f"{section.title} (only if {DUE})" if section.once_a_scan else section.title
            sheet.write(row, 0, title, self.styles["section"])
            for variable in section.variables:
                row += 1
                rule = "\n".join(StructuredText(self.calculation).statements(variable))
                sheet.write_row(row, 0, [variable.name, variable.meaning, rule])
                sheet.set_row(row, _LINE_HEIGHT * (1 + max(rule.count("\n"), len(variable.meaning) // 44)))


def _write_formulas(
    sheet: Worksheet, column: int, formula: str, values: np.ndarray, style: Any = None
) -> None:
    """Fill a formula down a column. XlsxWriter counts rows from 0, and a formula counts them from 1."""
    for row, value in enumerate(_cell_values(values), _FIRST_CALL_ROW):
        sheet.write_formula(row, column, formula.format(row=row + 1, above=row), style, value)


def _cell_values(values: np.ndarray) -> list[Any]:
    """Python's own types: a REAL in its shortest digits, or empty text if it is not finite."""
    if values.dtype != np.float32:
        return values.tolist()
    return [float(str(value)) if np.isfinite(value) else "" for value in values]


def _number_format(values: np.ndarray) -> str:
    """For REALs, enough decimals to show five digits of the largest, unless it needs an exponent."""
    if values.dtype == np.float32:
        decimals = 4 - np.floor(np.log10(np.abs(values).max() or 1))
        if -5 < decimals <= 8:
            return f"0.{'0' * int(decimals)}".rstrip(".")
    return "General"


def _formulas(calculation: Calculation, letters: dict[str, str]) -> dict[str, str]:
    """Each computed variable's formula, with `{row}` and `{above}` for rows. `letters` has the columns.

    A variable is read from the row above until it has been computed, and then from the formula's own row.
    """
    cells = {name: letter + "{above}" for name, letter in letters.items()}
    cells |= {variable.name: letters[variable.name] + "{row}" for variable in calculation.inputs}

    def text(node: ast.expr) -> str:
        match node:
            case ast.Constant(value):
                return repr(value).upper().removesuffix(".0")
            case ast.Name(name):
                return cells.get(name, name)  # A constant is a named cell.
            case ast.Subscript(ast.Name(ring), age):
                letter = letters[ring.removeprefix("Ring_")]
                return f"INDEX({letter}:{letter},MATCH(A{{row}}-{text(age)},A:A))"
            case ast.Compare(low, [_, _], [number, high]):
                cell = text(number)
                return f"IF(ISNUMBER({cell}),AND({cell}>={text(low)},{cell}<={text(high)}),FALSE)"
            case ast.IfExp(test, body, orelse):
                return call("IF", test, body, orelse)
            case ast.Call(ast.Name(function), arguments):
                return call("POWER" if function == "expt" else function, *arguments)
            case ast.BoolOp(op, parts):
                return call(type(op).__name__, *parts)
            case ast.UnaryOp(ast.Not(), part):
                return call("NOT", part)
        return infix(node, text)

    def call(function: str, *arguments: ast.expr) -> str:
        return f"{function.upper()}({','.join(map(text, arguments))})"

    formulas = {}
    for section in calculation.sections:
        for variable in section.variables:
            name = variable.name
            rule = text(variable.tree)
            formulas[name] = f"=IF({cells[DUE]},{rule},{cells[name]})" if section.once_a_scan else f"={rule}"
            cells[name] = letters[name] + "{row}"
    return formulas
