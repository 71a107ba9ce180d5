"""The workbook as LibreOffice recalculates it, and users' expressions in each form of the calculation."""

import subprocess
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import softgauge
from softgauge.clean.expression import parse_expression
from softgauge.core.errors import UserError
from softgauge.exporting.arithmetic import ExpressionCompiler, GuardedValue
from softgauge.exporting.calculation import DUE, Calculation
from softgauge.exporting.structured_text import StructuredText
from softgauge.exporting.workbook import workbook
from tests.exporting.blocks import OUTPUTS, calls_of, with_faults
from tests.parts import needed
from tests.structured_text import Unit


def recalculated(book, folder):
    """Saving with openpyxl drops the stored values, so LibreOffice must work out every one."""
    book.save(path := folder / "typed.xlsx")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [
        needed("soffice"),
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        folder / "done",
        path,
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    return pd.read_excel(folder / "done" / path.name, "Scans", header=2, engine="openpyxl", na_filter=False)[
        1:
    ].reset_index(drop=True)


def test_the_workbook_follows_pasted_rows_and_a_changed_gain(block, new_rows, files, tmp_path):
    book, calculation = openpyxl.load_workbook(files / "density.xlsx"), block.calculation
    sheet = book["Scans"]
    columns = {cell.value: cell.column for cell in sheet[3]}
    calls = with_faults(calls_of(block, new_rows[: sheet.max_row - 4]), 3).replace(np.inf, np.nan)
    for name, values in calls.items():
        for row, value in enumerate(values.tolist(), 5):
            sheet.cell(row, columns[name]).value = [None, "Bad"][row % 2] if np.isnan(value) else value
    ((_, place),) = book.defined_names["Gain_2"].destinations
    book["Equation"][place.replace("$", "")].value *= 0.5
    halved = [replace(c, value=c.value / 2) if c.name == "Gain_2" else c for c in calculation.constants]
    ours = replace(calculation, constants=halved).run(calls.to_dict("records"), OUTPUTS)
    theirs = recalculated(book, tmp_path)
    assert len(set(ours["Bias"])) > 3
    for name in OUTPUTS:
        np.testing.assert_allclose(theirs[name].astype(float), ours[name], atol=1e-4, rtol=0, err_msg=name)


def test_the_workbook_shows_the_vectors_and_names_stay_text(files):
    stored, vectors = (
        pd.read_excel(files / "density.xlsx", "Scans", header=2, engine="openpyxl")[1:],
        pd.read_csv(files / "density-vectors.csv"),
    )
    np.testing.assert_allclose(
        stored[list(OUTPUTS)].astype(float), vectors[list(OUTPUTS)][: len(stored)], rtol=1e-6
    )
    cells = [
        cell for sheet in openpyxl.load_workbook(files / "density.xlsx") for row in sheet for cell in row
    ]
    named = [cell for cell in cells if "HYPERLINK(" in str(cell.value)]
    assert {cell.data_type for cell in named} == {"s"}
    assert any(cell.value.startswith("=") for cell in named)


def test_a_workbook_of_the_users_is_not_replaced(sensor, tmp_path):
    pd.DataFrame({"flow": [1]}).to_excel(tmp_path / "own.xlsx")
    with pytest.raises(UserError, match="would be lost"):
        softgauge.export(sensor, xlsx=tmp_path / "own.xlsx")


EXPRESSIONS = [
    "a / b - (a - b) - -a * (b + 2) / (3 * a)",
    "-a ** 2 + (-b) ** 3 + a ** -2 + b ** 5 + a ** 0",
    "sqrt(a) + log(b) * exp(a - b) + abs(b) ** 1.5 + 2 ** -a",
    "abs(3 * a) ** (b / 7) if a != 0 else 1",
    "a if b > 0 else 1 / a",
    "2 * (1 / a if b > 0 else max(b, -1) ** -2)",
    "min(a, b, 1) - max(a, -b)",
    "(a > 0 or b > 0) + 2 * (a > 0 and sqrt(b) > 0) + 4 * (not a)",
    "-1 < a / 2 <= b",
    "2 ** 3 * a + 1e-5 * b",
]


@pytest.fixture(scope="module")
def arithmetic():
    """A calculation of every expression, its inputs, and Python's answers."""
    levels = [np.nan, -2.5, -1, 0, 0.5, 3]
    tags = dict(zip("ab", (each.ravel() for each in np.meshgrid(levels, levels)), strict=True))
    calculation, answers = Calculation("Test"), {}
    calculation.section("All", once_a_scan=False)
    for tag in tags:
        calculation.input(f"PV_{tag}", "REAL", "")
        calculation.input(f"OK_{tag}", "BOOL", "")
    values = {tag: GuardedValue(f"PV_{tag}", (f"OK_{tag}",)) for tag in tags}
    for number, text in enumerate(EXPRESSIONS):
        expression = parse_expression(text, tags)
        value = ExpressionCompiler(calculation, values, {}).number(expression.tree)
        calculation.let(f"Value_{number}", "REAL", value.rule)
        calculation.let(f"Known_{number}", "BOOL", value.is_known)
        answers[f"Value_{number}", f"Known_{number}"] = expression.evaluate(tags)
    for name in DUE, "Estimate", "Quality":
        calculation.let(name, "BOOL", "True")
    columns = {f"PV_{tag}": np.nan_to_num(column) for tag, column in tags.items()}
    columns |= {f"OK_{tag}": ~np.isnan(column) for tag, column in tags.items()}
    return calculation, pd.DataFrame(columns).to_dict("records"), answers


@pytest.mark.parametrize("engine", ["python", "standard", "logix", "workbook"])
def test_users_expressions_keep_their_meaning_and_never_fault(arithmetic, engine, tmp_path):
    calculation, calls, answers = arithmetic
    names = [name for pair in answers for name in pair]
    if engine == "python":
        found = calculation.run(calls, names)
    elif engine == "workbook":
        (tmp_path / "sums.xlsx").write_bytes(workbook(calculation, ["Sums"], calls, [""] * len(calls)))
        found = recalculated(openpyxl.load_workbook(tmp_path / "sums.xlsx"), tmp_path)
    else:
        declarations = "".join(f"{name} : {variable.kind};" for name, variable in calculation.by_name.items())
        body = StructuredText(calculation, engine == "logix").body
        source = f"PROGRAM P VAR {declarations} END_VAR {body} END_PROGRAM"
        found = Unit(source, engine == "logix").run(calls, *names)
    for text, ((value, known), expected) in zip(EXPRESSIONS, answers.items(), strict=True):
        values = np.where(np.asarray(found[known], bool), np.asarray(found[value], float), np.nan)
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-6, err_msg=text)
