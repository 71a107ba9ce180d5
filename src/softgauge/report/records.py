"""A summary for programs: the contents of `metrics.json` and `trials.csv`."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from softgauge.fitting.assessment import Table
from softgauge.report.summary import Input, Summary, Training
from softgauge.search.result import Trial
from softgauge.signals import SECOND

_TRIAL_COLUMNS = ["trial", "generation", "stage", "state", "validation_rmse", "epochs_run", "seconds", "best"]


def metrics(summary: Summary) -> dict[str, Any]:
    """Strict JSON values: what cannot be computed is None."""
    exact, training = summary.clock.exact, summary.training
    record = {
        "target": summary.target,
        "unit": summary.unit or None,
        "recipe": summary.settings["recipe"],
        "verdict": asdict(summary.verdict),
        "warnings": summary.warnings,
        **_scores(summary.test),
        "running": _scores(summary.running) if summary.running else None,
        "tolerance": summary.tolerance,
        "coverage": asdict(summary.coverage),
        "split": {
            each.name: {"from": exact(each.first), "to": exact(each.last), "results": each.results}
            for each in summary.periods
        },
        "rows": summary.rows,
        "period_s": summary.clock.period / SECOND,
        "test_quality": summary.test_quality,
        "inputs": {each.tag: _input(each) for each in summary.inputs},
        "members": [asdict(each) for each in summary.members],
        **(_training(training) if training else {}),
        "settings": summary.settings,
        "notes": summary.notes,
    }
    return strict(record)


def trials(training: Training) -> pd.DataFrame:
    """A row for each trial, with a column for each hyperparameter. Without a search, the header alone."""
    if training.search is None:
        return pd.DataFrame({name: pd.Series(dtype=float) for name in _TRIAL_COLUMNS})
    return pd.DataFrame([_trial(each, training.search.best) for each in training.search.trials])


def strict(value: Any) -> Any:
    """The value with None for every NaN and infinity, which JSON does not have."""
    if isinstance(value, Mapping):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _scores(table: Table) -> dict[str, Any]:
    baselines = {name: asdict(scores) for name, scores in table.baselines.items()}
    return {"test": asdict(table.sensor), "with_lab": asdict(table.with_lab), "baselines": baselines}


def _input(each: Input) -> dict[str, Any]:
    record: dict[str, Any] = {"unit": each.unit or None, "importance": each.importance, "gain": each.gain}
    if relevance := each.relevance:
        dead_time_s = None if relevance.dead_time is None else relevance.dead_time / SECOND
        record |= {"correlation": relevance.correlation, "dead_time_s": dead_time_s}
    return record | {"cleaning": each.cleaning}


def _training(training: Training) -> dict[str, Any]:
    search = training.search
    return {
        "dropped": {each.tag: each.dropped for each in training.dropped},
        "refitted": training.refitted,
        "learning_s": training.learning_s,
        "search": search
        and {
            "trials": len(search.trials),
            "best_trial": search.best.number,
            "validation_rmse": search.best.score,
            "setting": search.best.setting,
            "timed_out": search.timed_out,
        },
        "dropout_sweep": [
            {"dropout": rate, "validation_rmse": rmse} for rate, rmse in training.dropout_sweep.items()
        ],
    }


def _trial(trial: Trial, best: Trial) -> dict[str, Any]:
    score = math.nan if trial.score is None else trial.score
    outcome = trial.state, score, trial.steps, round(trial.seconds, 3), trial.number == best.number
    row = dict(zip(_TRIAL_COLUMNS, (trial.number, trial.generation, trial.stage, *outcome), strict=True))
    return row | {
        name: " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in trial.setting.items()
    }
