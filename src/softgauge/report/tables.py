"""The score tables and the sentences that the terminal and the page share."""

from softgauge.assessment.scores import (
    FILTERED_LAB,
    LAST_LAB,
    MEAN,
    SENSOR,
    WITH_LAB,
    Gain,
    Scoreboard,
    Scores,
)
from softgauge.assessment.verdict import RIVALS, PeriodScore
from softgauge.core.text import counted
from softgauge.report.console import TextTable
from softgauge.report.summary import Summary
from softgauge.report.words import fixed, number, share
from softgauge.sensor.sensor import Sensor

NAMES = {
    SENSOR: "Sensor, inputs alone",
    MEAN: "Guessing the mean",
    "ridge": "Ridge regression",
    "pls": "PLS",
    "lightgbm": "LightGBM",
    WITH_LAB: "Sensor with lab correction",
    LAST_LAB: "Holding the last lab result",
    FILTERED_LAB: "Filtering the lab results",
}
"""In the order of a table's rows."""


def score_table(test: Scoreboard, unit: str = "", tolerance: float | None = None) -> TextTable:
    """Of the results that the verdict is about. Stops would flatter every line."""
    board, within = test.judged, [f"Within {tolerance:g}"] if tolerance else []
    names = [name for name in test.scores if name not in NAMES] + [
        name for name in NAMES if name in test.scores
    ]
    return TextTable(
        counted(len(board.measured), "test result")
        + (" while running" if test.running else "")
        + (f"; errors in {unit}" if unit else ""),
        ["", "RMSE", "MAE", "MRE", "R2", *within],
        [_row(NAMES.get(name, name), board[name]) for name in names],
        bold=tuple(place for place, name in enumerate(names) if name in (SENSOR, WITH_LAB)),
        footnote=mre_footnote(board[MEAN]),
    )


def period_tables(summary: Summary) -> list[TextTable]:
    """The periods that the verdict counts, if there are several."""
    periods, rival = summary.verdict.periods, summary.verdict.rival
    if len(periods) < 2 or rival is None:
        return []

    def row(each: PeriodScore) -> list[str]:
        cells = [summary.clock.text(each.first), f"{each.count:,}"]
        for name, over in (SENSOR, MEAN), (WITH_LAB, rival):
            cells += [number(each.rmse[name]), number(each.rmse[over]), f"{each.gain(name, over):+,.0%}"]
        return cells

    footnote = f"The rival is {RIVALS[rival]}."
    if summary.earlier:
        footnote += (
            " The last period is the test. Each other has a sensor fitted on its past, with no search."
        )
    header = "From", "Results", "Sensor", "Mean", "Gain", "With lab", "Rival", "Gain"
    title = "RMSE by period" + (", while running" if summary.test.running else "")
    return [TextTable(title, header, [*map(row, periods)], footnote=footnote)]


def mode_tables(summary: Summary) -> list[TextTable]:
    rows = [
        [each.mode, f"{each.count:,}", number(each.rmse), number(each.rmse_with_lab)]
        for each in summary.by_mode
    ]
    header = str(summary.settings.get("mode")), "Results", "Sensor", "With lab"
    return [TextTable("RMSE by mode, over all the verdict's results", header, rows)] if rows else []


def constant_tables(sensor: Sensor) -> list[TextTable]:
    if not (formula := sensor.correction.reader.formula) or not formula.constants:
        return []
    rows = [[name, number(each.value), number(each.spread)] for name, each in formula.constants.items()]
    return [TextTable("The formula's constants", ("Constant", "As fitted", "Spread of its guess"), rows)]


def mre_footnote(scores: Scores) -> str:
    left_out = scores.mre_left_out
    return f"MRE leaves out {counted(left_out, 'result')} too near zero to divide by." if left_out else ""


def _row(name: str, scores: Scores) -> list[str]:
    mre = share(scores.mre, 2 if scores.mre is not None and scores.mre < 0.1 else 1)
    within = () if scores.within_tolerance is None else (share(scores.within_tolerance),)
    return [name, number(scores.rmse), number(scores.mae), mre, fixed(scores.r2), *within]


def coverage_sentence(summary: Summary) -> str:
    coverage = summary.coverage
    return (
        f"The {coverage.level * 100:g}% interval held {share(coverage.without_lab)} of the test results "
        f"from the inputs alone, and {share(coverage.with_lab)} with lab correction."
    )


def refit_sentence(summary: Summary) -> str:
    if summary.training is None:
        return "The saved sensor was scored as it is. Nothing was refitted."
    if summary.training.learned.refit:
        return (
            "The figures are for a sensor that never saw the test period. The saved sensor was then refitted "
            "with the same tags and settings on all the data, so it has no test of its own."
        )
    return "The saved sensor is the one that was tested. It never saw the test period."


def likely(gain: Gain) -> str:
    """A gain's interval, to stand before the word "error"."""
    if gain.low > 0:
        return f"{share(gain.low)} to {share(gain.high)} less"
    if gain.low < -10:
        return "perhaps over ten times more"
    if gain.high < 0:
        return f"{share(-gain.high)} to {share(-gain.low)} more"
    return f"between {share(abs(gain.low))} more and {share(gain.high)} less"
