"""A comparison of recipes: in the terminal, as JSON and CSV, and as a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softgauge.assessment.comparison import Comparison, RecipeRun, Standing
from softgauge.assessment.verdict import way_in_words
from softgauge.core.arrays import Floats
from softgauge.core.storage import write_atomically
from softgauge.core.text import counted
from softgauge.core.words import NOTHING, number, setting_text, with_unit
from softgauge.historian.write import write_table
from softgauge.report.charts import COLOURS, Chart, Lane, Series, TimeAxis
from softgauge.report.figures import best_so_far, sweep_line
from softgauge.report.files import dates_record, sweep_record, verdict_record, write_json
from softgauge.report.page import render_page
from softgauge.report.tables import ESTIMATOR_NAMES, mre_footnote
from softgauge.report.terminal import Printer, TextTable

PAGE = "comparison.html"


def print_comparison(comparison: Comparison) -> None:
    """Prints all that the page says, without its charts."""
    out = Printer()
    out.line(headline(comparison), "bold")
    out.line(_best_verdict(comparison))
    out.warnings(comparison.warnings)
    out.line()
    out.line(f"{comparison.dataset.target}, tested from {comparison.span}.")
    out.tables(comparison_tables(comparison))
    out.notes(comparison.notes)


def write_comparison(comparison: Comparison, folder: Path) -> None:
    """Writes `comparison.json`, `comparison.csv` and the page."""
    record = _record(comparison)
    write_json(record, folder / "comparison.json")
    write_table(_run_table(record["recipes"] | record["baselines"]), folder / "comparison.csv")
    page = render_page(
        "comparison.html",
        comparison=comparison,
        headline=headline(comparison),
        verdict=_best_verdict(comparison),
        tables=comparison_tables(comparison),
        charts=_charts(comparison),
    )
    write_atomically(folder / PAGE, page.encode())


def _record(comparison: Comparison) -> dict[str, Any]:
    clock = comparison.clock
    first, last = comparison.results.sampled[[0, -1]].tolist()
    running = comparison.running
    groups: dict[str, Any] = {"recipes": {}, "baselines": {}}
    for index, standing in enumerate(comparison.test):
        runs = [
            {
                "seed": run.seed,
                "test": standing.scores[seed_index],
                "running": running and running[index].scores[seed_index],
                "learning_s": run.learning_s,
                "trials": len(run.search.trials) if run.search else 0,
                "chosen": run.chosen,
                "verdict": run.verdict and verdict_record(run.verdict, clock),
                "warnings": run.warnings,
                "dropout_sweep": sweep_record(run.dropout_sweep),
            }
            for seed_index, run in enumerate(standing.runs)
        ]
        groups["baselines" if standing.is_baseline else "recipes"][standing.name] = {
            "test": _over_seeds(standing, comparison.test[0]),
            "running": running and _over_seeds(running[index], running[0]),
            "runs": runs,
        }
    return {
        "target": comparison.dataset.target,
        "test_period": dates_record(first, last, clock),
        **groups,
        "differences": comparison.differences,
        "warnings": comparison.warnings,
        "notes": comparison.notes,
    }


def _over_seeds(standing: Standing, reference: Standing) -> dict[str, Any]:
    return {
        measure: {
            "mean": standing.values(measure).mean(),
            "deviation": standing.values(measure).std(ddof=1) if len(standing.runs) > 1 else None,
            "improvement": standing.improvement(measure, reference),
        }
        for measure in ("rmse", "mre")
    }


def _run_table(records: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each run, from the records of the recipes and baselines."""
    rows = []
    for name, record in records.items():
        for run in record["runs"]:
            row = {"name": name, "seed": run["seed"]}
            row |= {measure: getattr(run["test"], measure) for measure in ("rmse", "mae", "mre", "r2")}
            if run["running"]:
                row["running_rmse"] = run["running"].rmse
            rows.append(
                row | {"learning_s": round(run["learning_s"], 2), "chosen": _chosen_text(run["chosen"])}
            )
    return pd.DataFrame(rows).astype({"seed": "Int64", "mre": float, "r2": float})


def headline(comparison: Comparison) -> str:
    """Says whether the recipes really differ, and then how they stand against the best baseline."""
    best = comparison.best
    way = way_in_words(bool(comparison.with_lab)).capitalize()
    which = " while running" if comparison.running else ""
    sentences = [f"{way}, {best.name} has the lowest test RMSE{which}, {number(best.rmse)}."]
    sentences += [difference.sentence(comparison.results.unit) for difference in comparison.differences]
    if len(best.runs) == 1 and comparison.differences:
        sentences.append("One seed says nothing of the luck in training: give `seeds=` 3 or more.")
    ranked = sorted(comparison.running or comparison.test, key=attrgetter("rmse"))
    rival = next(standing for standing in ranked if standing.is_baseline)
    order = "does better than every recipe" if rival is ranked[0] else "is behind"
    sentences.append(
        f"From the tags alone, the best baseline ({_label(rival)}, {number(rival.rmse)}) {order}."
    )
    return " ".join(sentences)


def _label(standing: Standing) -> str:
    return ESTIMATOR_NAMES[standing.name] if standing.is_baseline else standing.name


def _best_verdict(comparison: Comparison) -> str:
    """The verdict on the best recipe's median seed."""
    run = comparison.best.median_run
    return f"The verdict on {run.label}. {run.verdict}" if run.verdict else ""


def comparison_tables(comparison: Comparison) -> list[TextTable]:
    """The scores with and without lab results, and last the chosen settings. Stops are not scored."""
    rmse_heading = with_unit("RMSE", comparison.results.unit)
    judged = comparison.running or comparison.test
    which = " while running" if comparison.running else ""
    tables = [
        _score_table(f"{which}, {way_in_words(with_lab)}", standings, rmse_heading)
        for with_lab, standings in ((True, comparison.with_lab), (False, judged))
        if standings
    ]
    chosen = [
        [standing.name, str(run.seed), number(scores.rmse), _chosen_text(run.chosen) or "none"]
        for standing in judged
        if not standing.is_baseline
        for run, scores in zip(standing.runs, standing.scores, strict=True)
    ]
    return [
        *tables,
        TextTable("Chosen hyperparameters", ["", "Seed", rmse_heading, "Settings"], chosen, (0, 3)),
    ]


def _score_table(title_end: str, standings: Sequence[Standing], rmse_heading: str) -> TextTable:
    reference = standings[0]
    rows = []
    for standing in standings:
        row = [_label(standing)]
        for measure, scale in ("rmse", 1), ("mre", 100):
            improvement = standing.improvement(measure, reference)
            is_shown = standing is not reference and np.isfinite(improvement)
            row += [
                _mean_and_deviation(scale * standing.values(measure)),
                f"{improvement:+,.1%}" if is_shown else NOTHING,
            ]
        seconds = np.array([run.learning_s for run in standing.runs])
        rows.append((*row, _mean_and_deviation(seconds, "{:,.1f}".format)))

    footnote = f"Improvement is on {reference.name}. Time is for learning, the search included."
    if len(reference.runs) > 1:
        footnote = f"Mean ± standard deviation over {len(reference.runs)} seeds. {footnote}"
    return TextTable(
        counted(reference.scores[0].count, "test result") + title_end,
        ["", rmse_heading, "Improvement", "MRE (%)", "Improvement", "Time (s)"],
        rows,
        bold=[standings.index(min(standings, key=attrgetter("rmse")))],
        footnote=f"{footnote} {mre_footnote(reference.scores[0])}".strip(),
    )


def _chosen_text(chosen: Mapping[str, Any]) -> str:
    return "; ".join(
        (f"{member}: " if len(chosen) > 1 else "") + setting_text(setting)
        for member, setting in chosen.items()
    )


def _mean_and_deviation(values: Floats, as_text: Callable[[float], str] = number) -> str:
    """The mean and the standard deviation, to the same decimal place."""
    mean = as_text(values.mean())
    if len(values) == 1 or mean == NOTHING:
        return mean
    deviation = values.std(ddof=1)
    decimals = len(mean.partition(".")[2])
    return f"{mean} ± " + (as_text(deviation) if "e" in mean else f"{deviation:,.{decimals}f}")


def _charts(comparison: Comparison) -> dict[str, Chart]:
    """Each recipe has one colour. The searches and the sweeps have a line for each seed."""
    results = comparison.results
    period = comparison.clock.period
    spacing = max(period, int(np.median(np.diff(results.sampled))))
    # A result or two may be missed without a gap, and results under five rows apart are a logged target's.
    axis = TimeAxis.of_rows(results.sampled, 3 * spacing)
    estimates = [
        axis.shade("No data", "gap", axis.gaps),
        axis.results("Measured", "ink", results, 4 * period),
    ]
    searches = []
    sweeps = []
    recipes = [standing for standing in comparison.test if not standing.is_baseline]
    for recipe, colour in zip(recipes, cycle(COLOURS)):
        values = np.array(recipe.median_run.estimates)
        estimates.append(axis.series("line", recipe.name, colour, results.sampled, values))
        for run in recipe.runs:
            if run.search:
                searches.append(_with_seed(best_so_far(recipe.name, colour, run.search), run))
            if run.dropout_sweep:
                sweeps.append(_with_seed(sweep_line(recipe.name, colour, run.dropout_sweep), run))
    trend = Lane(
        with_unit(comparison.dataset.target, results.unit), estimates, height=320, clips_outliers=True
    )
    rmse = with_unit("Validation RMSE", results.unit)
    return {
        "estimates": axis.chart([trend], comparison.clock),
        "search": Chart("Trial", [Lane(rmse, searches)], whole_numbers=True),
        "sweep": Chart("Dropout rate", [Lane(rmse, sweeps)]),
    }


def _with_seed(line: Series, run: RecipeRun) -> Series:
    return replace(line, notes=[f"seed {run.seed}"] * len(line.x))
