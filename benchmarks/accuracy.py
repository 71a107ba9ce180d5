"""Accuracy on real plants against tuned peers, through the public interface with default settings.

    python benchmarks/accuracy.py DATA_FOLDER [--task NAME] [--mode MODE] [--development]

The folder holds the data files, `tasks.json` and `peers.json`.

- inputs: a sensor is fitted on the first 85% of a file's rows, and scored on the rest.
- lab: the same sensor also gets the target as late lab results.
- cold: it is fitted on the first 40 of about 300 evenly spread results, and gets the others as they come.
- sparse: the same, with every second later result left out. The peers' figures are those with all results.

`--development` is for deciding between designs. It leaves out the last 15% of the rows and the data sets
that are set aside, and reports RMSE over the target's spread, since the peers have no figures there.
"""

import argparse
import hashlib
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import softgauge

MODES = ("inputs", "lab", "cold", "sparse")
CUT, DEVELOPMENT_SHARE = 0.85, 0.85
ROWS_AFTER_A_GAP = 60
COLD_RESULTS, COLD_FIRST, COLD_SCORED = 300, 40, 2000
SET_ASIDE = 5


@dataclass(frozen=True)
class Task:
    frame: pd.DataFrame
    target: str
    lab_every: int
    lab_delay: int

    @classmethod
    def load(cls, folder: Path, task: dict, share: float) -> "Task":
        frame = pd.read_csv(folder / task["file"]).drop(columns=task["exclude"]).copy()
        if "period" in task:
            frame.insert(0, "time", pd.date_range("2021-01-01", periods=len(frame), freq=task["period"]))
        frame["time"] = pd.to_datetime(frame["time"])
        if "target_valid" in task:
            frame[task["target"]] = frame[task["target"]].where(frame.eval(task["target_valid"]))
        return cls(frame[: int(share * len(frame))], task["target"], task["lab_every"], task["lab_delay"])

    @property
    def period(self) -> pd.Timedelta:
        return self.frame["time"].diff().median()

    def scorable(self, start: int) -> np.ndarray:
        since_gap = self.frame.groupby((self.frame["time"].diff() > 5 * self.period).cumsum()).cumcount()
        rows = np.flatnonzero((since_gap >= ROWS_AFTER_A_GAP) & self.frame[self.target].notna())
        return rows[rows >= start]

    def lab(self, rows: np.ndarray | slice) -> pd.DataFrame:
        return self.frame[["time", self.target]].iloc[rows].dropna()

    def score(
        self, sensor: softgauge.Sensor, lab: pd.DataFrame | None, rows: np.ndarray, mean: float
    ) -> dict:
        delay = f"{int(self.lab_delay * self.period.total_seconds())}s"
        shown = sensor.predict(self.frame.drop(columns=self.target), lab, delay).set_index("time")
        shown, measured = shown.reindex(self.frame["time"][rows]), self.frame[self.target][rows].to_numpy()
        return {
            "rmse": np.sqrt(np.mean((shown["estimate"].fillna(mean) - measured) ** 2)),
            "coverage": np.mean((shown["lower"] <= measured) & (measured <= shown["upper"])),
            "good": np.mean(shown["quality"] == "good"),
        }


def full_history(task: Task, modes: list[str], options: dict) -> dict[str, dict]:
    cut, started = int(CUT * len(task.frame)), time.process_time()
    sensor = softgauge.fit(task.frame[:cut], task.target, **options)
    cost = {"fit_cpu_s": time.process_time() - started}
    rows, mean = task.scorable(cut), task.frame[task.target][:cut].mean()
    labs = {"inputs": None, "lab": task.lab(slice(None, None, task.lab_every))}
    return {mode: task.score(sensor, labs[mode], rows, mean) | cost for mode in modes}


def cold_start(task: Task, modes: list[str], options: dict) -> dict[str, dict]:
    known = np.flatnonzero(task.frame[task.target].notna())
    results = known[:: max(1, len(known) // COLD_RESULTS)]
    cut, first, started = (
        results[COLD_FIRST - 1] + task.lab_delay + 1,
        results[:COLD_FIRST],
        time.process_time(),
    )
    tags = task.frame[:cut].drop(columns=task.target)
    sensor = softgauge.fit(tags, task.target, lab=task.lab(first), **options)
    cost, rows = {"fit_cpu_s": time.process_time() - started}, task.scorable(cut)
    if len(rows) > COLD_SCORED:
        rows = np.unique(np.random.default_rng(0).choice(rows, COLD_SCORED))
    mean = task.frame[task.target][first].mean()
    given = {"cold": results, "sparse": np.concatenate([first, results[COLD_FIRST + 1 :: 2]])}
    return {mode: task.score(sensor, task.lab(given[mode]), rows, mean) | cost for mode in modes}


def set_aside(tasks: dict) -> set[str]:
    """The files that `--development` leaves out: those whose names hash lowest."""
    files = sorted(
        {task["file"] for task in tasks.values()}, key=lambda name: hashlib.sha256(name.encode()).digest()
    )
    return set(files[:SET_ASIDE])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """For each mode. The best single peer is the best of those that have a figure for every task."""
    by_peer = (
        np.log(table.filter(like="over ")).groupby(table["mode"]).agg(lambda logs: logs.mean(skipna=False))
    )
    figures = table.groupby("mode", sort=False).agg(
        geometric_mean=("ratio", lambda ratios: np.exp(np.log(ratios).mean())),
        worst=("ratio", "max"),
        median_coverage=("coverage", "median"),
        least_coverage=("coverage", "min"),
        median_good=("good", "median"),
    )
    return figures.assign(best_single_peer=by_peer.idxmax(axis=1), ratio_to_it=np.exp(by_peer.max(axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", action="append", help="run only this task (repeatable)")
    parser.add_argument("--mode", action="append", choices=MODES, help="run only this mode (repeatable)")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--recipe", default="auto")
    parser.add_argument("--peer", help="compare with this peer, not with the best")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tasks, peers = (
        json.loads((arguments.folder / name).read_text(encoding="utf-8"))
        for name in ("tasks.json", "peers.json")
    )
    aside, modes, options = set_aside(tasks), arguments.mode or MODES, {"seed": arguments.seed, "workers": 1}
    options["recipe"] = arguments.recipe
    print("| Task | Mode | RMSE | Against | Ratio | In the 90% interval | Good | Fit, CPU |")
    print("|---|---|--:|---|--:|--:|--:|--:|")
    lines = []
    for name in arguments.task or tasks:
        if arguments.development and tasks[name]["file"] in aside:
            continue
        task = Task.load(arguments.folder, tasks[name], DEVELOPMENT_SHARE if arguments.development else 1)
        warm = [mode for mode in modes if mode in ("inputs", "lab")]
        cold = [mode for mode in modes if mode not in warm]
        found = full_history(task, warm, options) if warm else {}
        found |= cold_start(task, cold, options) if cold else {}
        for mode, own in found.items():
            others = peers["cold" if mode in cold else mode][name]
            if arguments.development:
                others = {"spread": task.frame[task.target].std()}
            best = arguments.peer or min(others, key=others.get)
            ratios = {f"over {peer}": own["rmse"] / rmse for peer, rmse in others.items()}
            lines.append(own | ratios | {"mode": mode, "ratio": ratios[f"over {best}"]})
            print(
                f"| {name} | {mode} | {own['rmse']:.4g} | {best} {others[best]:.4g} "
                f"| {lines[-1]['ratio']:.2f} "
                f"| {own['coverage']:.0%} | {own['good']:.0%} | {own['fit_cpu_s']:.0f} s |",
                flush=True,
            )
    table = pd.DataFrame(lines)
    print(summary(table).round(3).to_string())


if __name__ == "__main__":
    main()
