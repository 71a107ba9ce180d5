"""The score tables and the sentences that the terminal and the page share."""

from dataclasses import dataclass

from softgauge.fitting.assessment import Table
from softgauge.fitting.scores import Scores
from softgauge.report.summary import Summary
from softgauge.report.words import counted, fixed, number, share

BASELINE_NAMES = {
    "mean": "Guessing the mean",
    "ridge": "Ridge regression",
    "pls": "PLS",
    "lightgbm": "LightGBM",
    "last_lab": "Holding the last lab result",
}


@dataclass(frozen=True)
class Row:
    cells: tuple[str, ...]
    ours: bool


@dataclass(frozen=True)
class ScoreTable:
    title: str
    header: tuple[str, ...]
    without_lab: tuple[Row, ...]
    with_lab: tuple[Row, ...]
    footnote: str


def score_tables(summary: Summary) -> list[ScoreTable]:
    """The one that the verdict is about comes first."""
    results = counted(summary.test.sensor.count, "test result")
    if summary.running is None:
        return [_table(results, summary.test, summary)]
    running = f"While running: {counted(summary.running.sensor.count, 'test result')}"
    return [
        _table(running, summary.running, summary),
        _table(f"Stops included: {results}", summary.test, summary),
    ]


def coverage_sentence(summary: Summary) -> str:
    coverage = summary.coverage
    return (
        f"The {coverage.level * 100:g}% interval held {share(coverage.without_lab)} of the test results "
        f"from the inputs alone, and {share(coverage.with_lab)} with lab correction."
    )


def refit_sentence(summary: Summary) -> str:
    if summary.training is None:
        return "The saved sensor was scored as it is. Nothing was refitted."
    if summary.training.refitted:
        return (
            "The figures are for a sensor that never saw the test period. The saved sensor was then refitted "
            "with the same tags and settings on all the data, so it has no test of its own."
        )
    return "The saved sensor is the one that was tested. It never saw the test period."


def _table(title: str, table: Table, summary: Summary) -> ScoreTable:
    header = ["", "RMSE", "MAE", "MRE", "R2"]
    if summary.tolerance is not None:
        header.append(f"Within {summary.tolerance:g}")
    others = {name: _row(BASELINE_NAMES.get(name, name), each) for name, each in table.baselines.items()}
    last_lab = others.pop("last_lab")
    left_out = table.sensor.mre_left_out
    return ScoreTable(
        f"{title}; errors in {summary.unit}" if summary.unit else title,
        tuple(header),
        (_row("Sensor, inputs alone", table.sensor, ours=True), *others.values()),
        (_row("Sensor with lab correction", table.with_lab, ours=True), last_lab),
        f"MRE leaves out {counted(left_out, 'result')} too near zero to divide by." if left_out else "",
    )


def _row(name: str, scores: Scores, ours: bool = False) -> Row:
    mre = share(scores.mre, 2 if scores.mre is not None and scores.mre < 0.1 else 1)
    within = () if scores.within_tolerance is None else (share(scores.within_tolerance),)
    return Row((name, number(scores.rmse), number(scores.mae), mre, fixed(scores.r2), *within), ours)
