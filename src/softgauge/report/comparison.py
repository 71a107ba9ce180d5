"""A comparison in the terminal, as JSON and CSV, and as one offline page."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from softgauge.fitting.comparison.standings import Comparison, Standing
from softgauge.historian.write import write_table
from softgauge.report.comparison_figures import comparison_figures
from softgauge.report.comparison_tables import chosen_text, comparison_tables, headline
from softgauge.report.console import Printer
from softgauge.report.page import render_page
from softgauge.report.records import strict
from softgauge.report.words import Clock
from softgauge.sensor.origin import sample_interval
from softgauge.sensor.storage import write_atomically

PAGE = "comparison.html"
RECORD = "comparison.json"
TABLE = "comparison.csv"


def print_comparison(comparison: Comparison) -> None:
    out = Printer()
    out.line(headline(comparison), "bold")
    for warning in comparison.warnings:
        out.line(f"Warning: {warning}", "yellow")
    out.line()
    out.line(f"{comparison.dataset.target}, tested from {_span(comparison)}.")
    for table in comparison_tables(comparison):
        out.line()
        out.line(table.title, "bold")
        out.table(table.header, table.rows, table.words, table.bold)
        out.line(table.footnote)
    for note in comparison.notes:
        out.line(f"Note: {note}")


def write_comparison(comparison: Comparison, folder: Path) -> None:
    write_atomically(folder / RECORD, json.dumps(strict(_record(comparison)), indent=2).encode())
    write_table(_frame(comparison), folder / TABLE)
    page = render_page(
        "comparison.html",
        comparison=comparison,
        span=_span(comparison),
        headline=headline(comparison),
        tables=comparison_tables(comparison),
        figures=comparison_figures(comparison, _clock(comparison)),
    )
    write_atomically(folder / PAGE, page.encode())


def _record(comparison: Comparison) -> dict[str, Any]:
    first, last = (_clock(comparison).exact(int(time)) for time in comparison.times[[0, -1]])
    record: dict[str, Any] = {"target": comparison.dataset.target, "test_period": {"from": first, "to": last}}
    record |= {"recipes": {}, "baselines": {}}
    for place, each in enumerate(comparison.test):
        running = comparison.running[place] if comparison.running else None
        record["baselines" if each.is_baseline else "recipes"][each.name] = {
            "test": _over_seeds(each, comparison.test[0]),
            "running": _over_seeds(running, comparison.running[0])
            if running and comparison.running
            else None,
            "runs": [_run(each, running, index) for index in range(len(each.runs))],
        }
    return record | {"warnings": comparison.warnings, "notes": comparison.notes}


def _over_seeds(standing: Standing, reference: Standing) -> dict[str, Any]:
    return {
        measure: {
            "mean": float(standing.values(measure).mean()),
            "deviation": float(standing.values(measure).std(ddof=1)) if len(standing.runs) > 1 else None,
            "improvement": standing.improvement(measure, reference),
        }
        for measure in ("rmse", "mre")
    }


def _run(standing: Standing, running: Standing | None, index: int) -> dict[str, Any]:
    run = standing.runs[index]
    return {
        "seed": run.seed,
        "test": asdict(standing.scores[index]),
        "running": asdict(running.scores[index]) if running else None,
        "learning_s": run.learning_s,
        "trials": len(run.search.trials) if run.search else 0,
        "chosen": run.chosen,
        "warnings": run.warnings,
        "dropout_sweep": [
            {"dropout": rate, "validation_rmse": rmse} for rate, rmse in run.dropout_sweep.items()
        ],
    }


def _frame(comparison: Comparison) -> pd.DataFrame:
    """A row for each run."""
    rows = []
    for place, each in enumerate(comparison.test):
        for index, run in enumerate(each.runs):
            row: dict[str, Any] = {"name": each.name, "seed": run.seed}
            row |= {measure: each.values(measure)[index] for measure in ("rmse", "mae", "mre", "r2")}
            if comparison.running:
                row["running_rmse"] = comparison.running[place].scores[index].rmse
            rows.append(row | {"learning_s": round(run.learning_s, 2), "chosen": chosen_text(run)})
    return pd.DataFrame(rows).astype({"seed": "Int64"})


def _clock(comparison: Comparison) -> Clock:
    samples = comparison.dataset.samples
    return Clock(
        samples.utc, comparison.dataset.grid.period, None if samples.timed else sample_interval(samples)
    )


def _span(comparison: Comparison) -> str:
    return _clock(comparison).span(int(comparison.times[0]), int(comparison.times[-1]))
