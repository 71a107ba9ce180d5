"""The tables of scores, and those of a sensor's equation."""

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.scores import (
    FILTERED_LAB,
    LAST_LAB,
    MEAN,
    NO_CHANGE,
    SENSOR,
    WITH_LAB,
    Scoreboard,
    Scores,
)
from softgauge.assessment.verdict import estimator_of, less_or_more
from softgauge.core.resampling import NORMAL_QUANTILE
from softgauge.core.text import counted
from softgauge.core.words import NOTHING, fixed, number, share, with_unit
from softgauge.exporting.equation import input_limits, rows_as_time, term_name
from softgauge.models.equation import Equation
from softgauge.report.terminal import TextTable
from softgauge.sensor.sensor import Sensor

ESTIMATOR_NAMES = {
    SENSOR: "Sensor, tags alone",
    NO_CHANGE: "No change",
    MEAN: "Guessing the mean",
    "ridge": "Ridge regression",
    "pls": "PLS",
    "lightgbm": "LightGBM",
    WITH_LAB: "Sensor with lab results",
    LAST_LAB: "Holding the last lab result",
    FILTERED_LAB: "Filtering the lab results",
}
"""What a table calls each estimator, in the order of its rows."""


def score_table(test: Scoreboard, title: str = "") -> TextTable:
    """Each estimator's scores on the judged results, since stops would flatter every one."""
    board = test.judged
    unit = board.measured.unit
    names = [name for name in board.estimates if name not in ESTIMATOR_NAMES]
    names += [name for name in ESTIMATOR_NAMES if name in board.estimates]
    labels = ESTIMATOR_NAMES
    if board.is_metered:  # It runs in only one way.
        names.remove(WITH_LAB)
        labels = labels | {SENSOR: "Forecast"}
    return TextTable(
        (title or counted(len(board.measured), "test result")) + (f"; errors in {unit}" if unit else ""),
        ["", "RMSE", "MAE", "MRE", "R2", *([f"Within {board.tolerance:g}"] if board.tolerance else [])],
        [_score_row(labels.get(name, name), board[name]) for name in names],
        bold=[row for row, name in enumerate(names) if name in (SENSOR, WITH_LAB)],
        footnote=mre_footnote(board[names[0]]),
    )


def _score_row(name: str, scores: Scores) -> list[str]:
    mre = share(scores.mre, 2 if (scores.mre or 0) < 0.1 else 1)
    within = [] if scores.within_tolerance is None else [share(scores.within_tolerance)]
    return [name, number(scores.rmse), number(scores.mae), mre, fixed(scores.r2), *within]


def mre_footnote(scores: Scores) -> str:
    """Says how many results the mean relative error leaves out, if any."""
    left_out = scores.mre_left_out
    return f"MRE leaves out {counted(left_out, 'result')} too near zero to divide by." if left_out else ""


def accuracy_tables(assessment: Assessment) -> list[TextTable]:
    """The scores on the verdict's results and then, where they add something, by period and by mode."""
    verdict = assessment.verdict
    count = len(assessment.judged.measured)
    tables = [score_table(assessment.judged, f"The verdict's {counted(count, 'result')}")]
    latest = len(assessment.test.judged.measured)
    if latest < count:
        tables.append(
            score_table(assessment.test, f"Only the latest {latest:,} of them, beside other methods")
        )

    if len(verdict.periods) > 1 and verdict.rival:
        way = estimator_of(verdict.with_lab)
        rows = []
        for period in verdict.periods:
            ours = period.rmse[way]
            theirs = period.rmse[verdict.rival]
            lead = less_or_more(1 - ours / theirs) if theirs else NOTHING
            rows.append(
                [assessment.clock.text(period.first), f"{period.count:,}", number(ours), number(theirs), lead]
            )
        estimator = "Forecast" if assessment.sensor.horizon else ESTIMATOR_NAMES[way]
        header = ["From", "Results", estimator, ESTIMATOR_NAMES[verdict.rival], "Error"]
        footnote = "The last period is the test. Each other has a sensor fitted on its past, with no search."
        tables.append(
            TextTable("RMSE by period", header, rows, footnote=footnote if assessment.earlier else "")
        )

    rows = [
        [score.mode, f"{score.count:,}", number(score.rmse), number(score.rmse_with_lab)]
        for score in assessment.by_mode
    ]
    if rows:
        header = [str(assessment.sensor.settings.get("mode")), "Results", "Sensor", "With lab"]
        tables.append(TextTable("RMSE by mode, over all the verdict's results", header, rows))
    return tables


def constant_tables(sensor: Sensor) -> list[TextTable]:
    """The table of the constants of a formula that is not part of an equation, if there are any."""
    formula = sensor.correction.extractor.formula
    if not (formula and formula.constants):
        return []
    rows = [
        [name, number(constant.value), number(constant.spread)]
        for name, constant in formula.constants.items()
    ]
    return [TextTable("The formula's constants", ["Constant", "As fitted", "Spread of its guess"], rows)]


def equation_tables(sensor: Sensor, equation: Equation) -> list[TextTable]:
    """The dynamics and limits of an equation's terms, and its formula's fitted constants."""
    terms = []
    for term in equation.terms:
        name = term_name(term)
        limits = (
            [f"{limit:.12g}" for limit in input_limits(sensor, term.input)] if term.input else [NOTHING] * 2
        )
        dynamics = rows_as_time(sensor, term.dead_rows), rows_as_time(sensor, term.lag_rows)
        terms.append([with_unit(name, sensor.origin.units.get(name, "")), *dynamics, *limits])
    footnote = "Each input is clamped between its lowest and highest value, delayed, and then lagged."
    if sensor.settings.get("formula") and not equation.formula:
        footnote += " The formula is left out: it did clearly worse than guessing the mean."
    constants = [
        [
            name,
            number(constant.value, 4),
            number(equation.margins[name], 2),
            number(NORMAL_QUANTILE * constant.spread, 2),
        ]
        for name, constant in (equation.formula.constants if equation.formula else {}).items()
        if constant.spread
    ]
    tables = (
        TextTable("", ["Term", "Dead time", "Lag", "Lowest", "Highest"], terms, footnote=footnote),
        TextTable("The formula's constants", ["Constant", "Value", "±", "± before any result"], constants),
    )
    return [table for table in tables if table.rows]
