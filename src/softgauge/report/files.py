"""A summary as files: `report.html`, and for programs `metrics.json`, the scored results and the trials."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from softgauge.assessment.scores import SENSOR, WITH_LAB, Scoreboard
from softgauge.assessment.verdict import RIVALS
from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults
from softgauge.core.settings import with_flags
from softgauge.core.storage import file_contains, refuse_to_replace, write_atomically
from softgauge.core.times import ORIGIN, SECOND, time_column
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.exporting.equation import equation_of, input_limits
from softgauge.historian.write import write_table
from softgauge.report.fit_page import report_html
from softgauge.report.page import PAGE_MARK
from softgauge.report.summary import Summary
from softgauge.sensor.sensor import Sensor

if TYPE_CHECKING:
    from softgauge.assessment.tested_fit import Fit
    from softgauge.search.runner import SearchResult

REPORT = "report.html"
METRICS = "metrics.json"
TRIALS = "trials.csv"
TEST = "test.csv"
EARLIER = "earlier.csv"
_MARKS = {REPORT: PAGE_MARK, METRICS: b'"test_quality"', TEST: b",sensor,with_lab,"}
"""The bytes that tell each file from a user's own of the same name."""
_TRIAL_COLUMNS = ["trial", "generation", "stage", "state", "validation_rmse", "epochs_run", "seconds", "best"]


def write_report(summary: Summary, folder: Path) -> Path:
    """Writes the page, the metrics, the scored results and a fit's trials. Returns the page's path."""
    assessment = summary.assessment
    write_json(_metrics(summary), folder / METRICS)
    write_atomically(folder / REPORT, report_html(summary).encode())
    write_table(_scored_results([summary.test], assessment.clock).join(summary.scored_rows), folder / TEST)
    if assessment.earlier:
        write_table(_scored_results(assessment.earlier, assessment.clock), folder / EARLIER)
    elif summary.fit:
        (folder / EARLIER).unlink(missing_ok=True)
    if summary.fit:
        write_table(_trials(summary.fit.learned.search), folder / TRIALS)
    return folder / REPORT


def check_report_output(folder: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuses a folder in which a report would replace one of the job's `inputs`, or a file of the user's."""
    for name, mark in _MARKS.items():
        refuse_to_replace(folder / name, "out", overwrite, file_contains(mark), inputs)


def refuse_to_lose_data(folder: Path) -> None:
    """Refuses a folder that holds the user's own `test.csv` or `earlier.csv`, even with `overwrite=`."""
    for path in folder / TEST, folder / EARLIER:
        if path.is_file() and not file_contains(_MARKS[TEST])(path):
            raise UserError(f"{path} is not from softgauge, and would be lost.", "Give another `out=`.")


def write_json(record: Mapping[str, Any], path: Path) -> None:
    """Writes strict JSON, with null for each NaN and infinity. A dataclass becomes an object."""
    strict = json.loads(json.dumps(record, default=asdict), parse_constant=lambda _: None)
    write_atomically(path, json.dumps(strict, indent=2).encode())


def _metrics(summary: Summary) -> dict[str, Any]:
    sensor = summary.sensor
    assessment = summary.assessment
    clock = assessment.clock
    return {
        "target": sensor.target,
        "unit": sensor.unit or None,
        "recipe": sensor.recipe,
        **_forecast_record(sensor),
        "verdict": verdict_record(summary.verdict, clock),
        "warnings": [*map(with_flags, summary.warnings)],
        **_scores_record(summary.test),
        "running": summary.test.running and _scores_record(summary.test.running),
        "modes": assessment.by_mode,
        "tolerance": assessment.settings.tolerance,
        "coverage": assessment.coverage,
        "limits": summary.limits,
        "split": {
            period.name: dates_record(period.first, period.last, clock) | {"results": period.results}
            for period in summary.periods
        },
        "rows": len(assessment.estimates),
        "period_s": sensor.period / SECOND,
        "test_quality": summary.test_quality,
        "inputs": summary.inputs,
        "gains": summary.gains,
        "members": summary.members,
        **_equation_record(sensor, summary.fit),
        **(_fit_record(summary.fit) if summary.fit else {}),
        "settings": sensor.settings,
        "notes": [*map(with_flags, assessment.notes)],
    }


def dates_record(first: int, last: int, clock: Clock) -> dict[str, Any]:
    """A span of time, for JSON."""
    return {"from": clock.exact(first), "to": clock.exact(last)}


def verdict_record(verdict: Verdict, clock: Clock) -> dict[str, Any]:
    """A verdict, for JSON. Its times become dates."""
    record: dict[str, Any] = asdict(verdict) | {"next_step": with_flags(verdict.next_step)}
    if verdict.count:
        for part in record, *record["periods"]:
            part |= dates_record(part.pop("first"), part.pop("last"), clock)
    return record


def sweep_record(sweep: Mapping[float, float]) -> list[dict[str, float]]:
    """A dropout sweep, for JSON."""
    return [{"dropout": rate, "validation_rmse": rmse} for rate, rmse in sweep.items()]


def _scores_record(board: Scoreboard) -> dict[str, Any]:
    scores = dict(board.scores)
    return {"test": scores.pop(SENSOR), "with_lab": scores.pop(WITH_LAB), "baselines": scores}


def _forecast_record(sensor: Sensor) -> dict[str, Any]:
    if not sensor.forecaster:
        return {}
    weights = sensor.forecaster.shares
    return {
        "forecast": {"ahead_s": sensor.horizon / SECOND, "metered": sensor.is_metered, "weights": weights}
    }


def _equation_record(sensor: Sensor, fit: "Fit | None") -> dict[str, Any]:
    equation = equation_of(sensor)
    if not equation:
        return {}
    period_s = sensor.period / SECOND
    terms = [
        {
            "input": term.input,
            "gain": term.gain,
            "margin": term.margin,
            "usual": term.usual,
            "dead_time_s": term.dead_rows * period_s,
            "lag_s": term.lag_rows * period_s,
            "clamp": term.input and input_limits(sensor, term.input),
        }
        for term in equation.terms
    ]
    constants = {
        name: {"value": constant.value, "margin": equation.margins[name]}
        for name, constant in (equation.formula.constants if equation.formula else {}).items()
    }
    auto = fit and fit.rival and {"rmse": [fit.rival.test[name].rmse for name in ("auto", "auto, with lab")]}
    record = {
        "base": equation.base,
        "terms": terms,
        "constants": constants,
        "block": equation.block,
        "auto": auto,
    }
    return {"equation": record}


def _fit_record(fit: "Fit") -> dict[str, Any]:
    search = fit.learned.search
    search_record = search and {
        "trials": len(search.trials),
        "best_trial": search.best.number,
        "validation_rmse": search.best.score,
        "setting": search.best.setting,
        "timed_out": search.timed_out,
    }
    return {
        "dropped": {candidate.tag: candidate.dropped for candidate in fit.dropped},
        "refitted": fit.learned.refit is not None,
        "learning_s": fit.learning_s,
        "search": search_record,
        "dropout_sweep": sweep_record(fit.learned.dropout_sweep),
    }


def _scored_results(boards: Sequence[Scoreboard], clock: Clock) -> pd.DataFrame:
    """A row for each scored result, with every estimate of it.

    For a target with an off state, `running` marks the results that the verdict counts, and `running_NAME`
    has the rivals that were made from those alone.
    """
    frames = []
    for board in boards:
        times = board.measured.sampled
        if clock.row_interval:
            when = {"row": [*map(clock.row, times)]}
        else:
            when = {"time": time_column(times, clock.utc, clock.zone)}
        frame = pd.DataFrame(
            {**when, "measured": board.measured.values, **board.estimates, "suspected": board.suspected}
        )
        if board.running:
            frame["running"] = np.isin(times, board.running.measured.sampled)
            for name in filter(board.estimates.__contains__, RIVALS):
                frame.loc[frame["running"], f"running_{name}"] = board.running.estimates[name]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def read_scored(folder: Path, sensor: Sensor, *names: str) -> Scoreboard | None:
    """The judged results in the files `TEST` and `EARLIER`, if the folder still has that sensor's report."""
    paths = [folder / name for name in names if (folder / name).exists()]
    try:
        if not paths or json.loads((folder / METRICS).read_bytes())["verdict"]["text"] != sensor.verdict.text:
            return None
        rows = pd.concat(map(pd.read_csv, paths))
        if "running" in rows:
            rows = rows[rows["running"].ne(False)]
        if "time" in rows:
            times = pd.to_datetime(rows["time"], utc=True, format="ISO8601").dt.as_unit("ns").astype(np.int64)
        else:
            times = ORIGIN + (rows["row"] - 1) * sensor.origin.sample_interval
        measured = LabResults.of(times, rows["measured"], unit=sensor.unit)
        estimates = {way: rows[way].to_numpy(float) for way in (SENSOR, WITH_LAB)}
    except (OSError, ValueError, KeyError):
        raise UserError(f"The test results in {folder} are damaged.", "Fit again.") from None
    suspected = rows["suspected"].to_numpy(bool) if "suspected" in rows else np.zeros(len(rows), bool)
    return Scoreboard(measured, estimates, suspected, sensor.profile, horizon=sensor.horizon)


def _trials(search: "SearchResult | None") -> pd.DataFrame:
    """A row for each trial, with a column for each hyperparameter. Without a search, the header alone."""
    if search is None:
        return pd.DataFrame(columns=_TRIAL_COLUMNS, dtype=float)
    rows = []
    for trial in search.trials:
        is_best = trial.number == search.best.number
        outcome = trial.state, trial.score, trial.steps, round(trial.seconds, 3), is_best
        row = dict(zip(_TRIAL_COLUMNS, (trial.number, trial.generation, trial.stage, *outcome), strict=True))
        for name, value in trial.setting.items():
            row[name] = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        rows.append(row)
    return pd.DataFrame(rows)
