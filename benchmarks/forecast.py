"""Forecasts on real plant data: error, coverage and cost, through the public interface.

    python benchmarks/forecast.py DATA [TASK...] [--design] [--chronos]

DATA is a folder with `forecasts.json`, its files and `forecast_peers.json`. A fit gets the first 75% of the
rows. `predict` gets all, the target included, and is scored at 150 evenly spread rows of the rest. A missing
forecast counts as no change, and as outside its interval.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import accuracy
import numpy as np
import pandas as pd

import softgauge
from softgauge.core.samples import Block

TRAINING = 0.75
ORIGINS = 150
WARM_UP_ROWS = 30
SCANS = 200
CHRONOS_CALLS = 3


@dataclass(frozen=True)
class Task:
    """A table with a column `time`, and its target's horizons in rows."""

    frame: pd.DataFrame
    target: str
    horizons: list[int]

    @classmethod
    def read(cls, folder: Path, spec: dict[str, Any], share: float) -> "Task":
        table = accuracy.Task.load(folder, spec | {"lab_every": 1, "lab_delay": 0}, share)
        return cls(table.frame, table.target, spec["horizons"])

    @property
    def period(self) -> pd.Timedelta:
        return self.frame["time"].diff().median()

    @property
    def cut(self) -> int:
        return int(TRAINING * len(self.frame))

    @property
    def starts(self) -> pd.Series:
        """The first row of each row's unbroken stretch."""
        rows = self.frame.index.to_series()
        return rows.where(self.frame["time"].diff() > 5 * self.period, 0).cummax()

    def later(self, horizon: int) -> np.ndarray:
        """The target that many periods after each row, in the same stretch."""
        by_time = self.frame.set_index("time")[self.target]
        values = by_time.reindex(self.frame["time"] + horizon * self.period)
        return np.where(self.starts.shift(-horizon) == self.starts, values, np.nan)

    def origins(self, count: int | None = ORIGINS) -> np.ndarray:
        """So many evenly spread rows at which forecasts are scored, or all that could be."""
        rows = np.arange(len(self.frame))
        known = np.isfinite([self.later(horizon) for horizon in (0, *self.horizons)]).all(axis=0)
        usable = rows[known & (rows >= self.cut) & (rows - self.starts >= WARM_UP_ROWS)]
        return np.unique(usable[np.linspace(0, len(usable) - 1, count or len(usable)).astype(int)])


def cpu_seconds(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def measure(task: Task, horizon: int, origins: np.ndarray) -> dict[str, Any]:
    """One task at one horizon."""
    frame = task.frame
    ahead = f"{(horizon * task.period).total_seconds():.0f}s"
    sensor, fit_s = cpu_seconds(lambda: softgauge.fit(frame[: task.cut], task.target, ahead=ahead, workers=1))
    rows, predict_s = cpu_seconds(lambda: sensor.predict(frame))
    scored = rows.set_index("time").reindex(frame["time"][origins])
    true = task.later(horizon)[origins]
    present = frame[task.target].to_numpy()[origins]
    forecast = np.where(scored["estimate"].notna(), scored["estimate"], present)
    return {
        "rmse": np.sqrt(np.mean((forecast - true) ** 2)),
        "no change": np.sqrt(np.mean((present - true) ** 2)),
        "coverage": np.mean((scored["lower"] <= true) & (true <= scored["upper"])),
        "good": np.mean(scored["quality"] == "good"),
        "grade": sensor.verdict.grade,
        "fit_s": fit_s,
        "row_ms": 1000 * predict_s / len(rows),
        "scan_ms": 1000 * scan_seconds(sensor, frame[task.cut :]),
    }


def scan_seconds(sensor: softgauge.Sensor, frame: pd.DataFrame) -> float:
    """The mean CPU time of a forecast from one new sample, as in service, with its share of the learning."""
    block = Block(
        frame["time"].dt.as_unit("ns").to_numpy().view(np.int64), frame[list(sensor.tags)].to_numpy(float)
    )
    state, _ = sensor.run(sensor.start(), block[:-SCANS])
    started = time.process_time()
    for row in range(len(block) - SCANS, len(block)):
        state, _ = sensor.step(state, block[row : row + 1])
    return (time.process_time() - started) / SCANS


@cache
def chronos() -> Any:
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos_seconds(task: Task, horizon: int) -> float:
    """The median CPU time of a forecast by Chronos-2, from 256 rows of the target and five other tags."""
    model = chronos()
    rows = task.frame.drop(columns="time")[task.cut - 256 : task.cut]
    others = {tag: rows[tag].to_numpy() for tag in rows.columns.drop(task.target)[:5]}
    inputs = [{"target": rows[task.target].to_numpy(), "past_covariates": others}]
    calls = (lambda: model.predict(inputs, prediction_length=horizon) for _ in range(CHRONOS_CALLS))
    return median(cpu_seconds(call)[1] for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--design", action="store_true", help="leave out the test rows, and score every row")
    parser.add_argument("--chronos", action="store_true", help="time Chronos-2 too (chronos-forecasting)")
    arguments = parser.parse_args()
    specs = json.loads((arguments.data / "forecasts.json").read_text())
    peers = json.loads((arguments.data / "forecast_peers.json").read_text())

    records = []
    for name in arguments.tasks or specs:
        task = Task.read(arguments.data, specs[name], TRAINING if arguments.design else 1)
        origins = task.origins(None if arguments.design else ORIGINS)
        for horizon in task.horizons:
            record = {"task": name, "horizon": horizon, **measure(task, horizon, origins)}
            record["over no change"] = record["rmse"] / record.pop("no change")
            if not arguments.design:
                record["over chronos"] = record["rmse"] / peers[name][str(horizon)]["chronos-2"]
            if arguments.chronos:
                record["chronos_ms"] = 1000 * chronos_seconds(task, horizon)
            records.append(record)
    table = pd.DataFrame(records)
    print(table.to_string(index=False, float_format="{:.3f}".format))
    for column in table.filter(like="over "):
        print(f"Error {column}: {geometric_mean(table[column]):.3f}, at worst {table[column].max():.3f}")
    print("Medians:", table.filter(regex="coverage|good|_m?s$").median().round(3).to_dict())
    if arguments.chronos:
        ratios = table["chronos_ms"] / table["scan_ms"]
        print(
            f"Chronos-2 takes {ratios.median():.0f} times a scan's CPU time, and at least {ratios.min():.0f}."
        )


if __name__ == "__main__":
    main()
