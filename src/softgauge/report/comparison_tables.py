"""A comparison's tables and its headline, for the terminal and the page alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.fitting.comparison.runs import Run
from softgauge.fitting.comparison.standings import Comparison, Standing
from softgauge.report.tables import BASELINE_NAMES
from softgauge.report.words import NOTHING, counted, number, setting_text, with_unit
from softgauge.signals import Floats


@dataclass(frozen=True)
class Grid:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    words: tuple[int, ...] = (0,)
    """The columns that are not numbers."""
    bold: tuple[int, ...] = ()
    footnote: str = ""


def label(standing: Standing) -> str:
    return BASELINE_NAMES[standing.name] if standing.is_baseline else standing.name


def headline(comparison: Comparison) -> str:
    first, second = sorted(comparison.running or comparison.test, key=_rmse)[:2]
    rows = " on running rows" if comparison.running else ""
    if first.is_baseline and second.is_baseline:
        doubt = "Both are baselines: no recipe does as well here."
    elif any(len(each.runs) == 1 and not each.is_baseline for each in (first, second)):
        doubt = "One seed says nothing of the spread: give --seeds 3 or more."
    elif first.values("rmse").max() < second.values("rmse").min():
        doubt = "That order holds for every seed, on this one test period."
    else:
        doubt = "Their seeds overlap, so the order is not settled."
    return (
        f"{label(first)} has the lowest test RMSE{rows}, {number(_rmse(first))}; "
        f"next is {label(second)}, {number(_rmse(second))}. {doubt}"
    )


def comparison_tables(comparison: Comparison) -> list[Grid]:
    unit, test, running = comparison.dataset.measured.unit or "", comparison.test, comparison.running
    scores = [_scores("While running: ", running, unit)] if running else []
    return [*scores, _scores("Stops included: " if running else "", test, unit), _chosen(test, unit)]


def _scores(rows_named: str, standings: Sequence[Standing], unit: str) -> Grid:
    reference, counts = standings[0], standings[0].scores[0]

    def row(each: Standing) -> tuple[str, ...]:
        rmse, mre = (
            NOTHING if each is reference else _percent(each.improvement(measure, reference))
            for measure in ("rmse", "mre")
        )
        seconds = np.array([run.learning_s for run in each.runs])
        errors = spread(each.values("rmse")), rmse, spread(100 * each.values("mre")), mre
        return label(each), *errors, spread(seconds, lambda value: f"{value:,.1f}")

    footnote = f"Improvement is on {reference.name}. Time is for learning, the search included."
    if len(reference.runs) > 1:
        footnote = f"Mean ± standard deviation over {len(reference.runs)} seeds. {footnote}"
    if counts.mre_left_out:
        footnote += f" MRE leaves out {counted(counts.mre_left_out, 'result')} too near zero to divide by."
    return Grid(
        f"{rows_named}{counted(counts.count, 'test result')}, from the inputs alone",
        ("", with_unit("RMSE", unit), "Improvement", "MRE (%)", "Improvement", "Time (s)"),
        tuple(map(row, standings)),
        bold=(standings.index(min(standings, key=_rmse)),),
        footnote=footnote,
    )


def _chosen(standings: Sequence[Standing], unit: str) -> Grid:
    rows = tuple(
        (each.name, str(run.seed), number(scores.rmse), chosen_text(run) or "none")
        for each in standings
        if not each.is_baseline
        for run, scores in zip(each.runs, each.scores, strict=True)
    )
    return Grid(
        "Chosen hyperparameters", ("", "Seed", with_unit("RMSE", unit), "Network"), rows, words=(0, 3)
    )


def chosen_text(run: Run) -> str:
    named = len(run.chosen) > 1
    return "; ".join(f"{member}: " * named + setting_text(setting) for member, setting in run.chosen.items())


def spread(values: Floats, text: Callable[[float], str] = number) -> str:
    """The mean and the standard deviation, to the same decimal place."""
    mean = text(float(values.mean()))
    if len(values) == 1 or mean == NOTHING:
        return mean
    deviation = float(values.std(ddof=1))
    return f"{mean} ± " + (
        text(deviation) if "e" in mean else f"{deviation:,.{len(mean.partition('.')[2])}f}"
    )


def _percent(value: float) -> str:
    return f"{value:+,.1%}" if np.isfinite(value) else NOTHING


def _rmse(standing: Standing) -> float:
    return float(standing.values("rmse").mean())
