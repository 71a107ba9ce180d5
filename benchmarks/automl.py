"""A tested sensor beside FLAML, which gets as much CPU time as the sensor's fit took, on the real tasks.

    pip install "flaml[automl]", then: python benchmarks/automl.py DATA_FOLDER [--task NAME]

Both learn from the first 85% of the rows, and get late lab results in the rest, as in `accuracy.py`.
FLAML reads each tag's trailing means, is tuned on rows 70 to 85%, and is then refitted on all 85%. Its lab
errors are filtered into a bias, whose gain is the best on the rows that it was tuned on.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import CUT, Task, full_history
from flaml import AutoML
from sklearn.base import clone
from threadpoolctl import threadpool_limits

TUNING_CUT = 0.70
WINDOWS = (1, 4, 16, 64)
BIAS_GAINS = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)


def trailing_means(task: Task) -> np.ndarray:
    """Each tag's means over the `WINDOWS` [rows, windows * tags]. None reaches across a gap."""
    tags = task.frame.drop(columns=["time", task.target]).ffill()
    tags = tags.fillna(tags[: int(TUNING_CUT * len(tags))].mean()).fillna(0)
    stretches = tags.groupby((task.frame["time"].diff() > 5 * task.period).cumsum())
    return np.hstack([stretches.rolling(window, min_periods=1).mean() for window in WINDOWS])


def with_bias(task: Task, estimates: np.ndarray, gain: float, start: int) -> np.ndarray:
    """The estimates, plus the filtered errors of the results from the row `start` on that have arrived."""
    if not gain:
        return estimates
    errors = (task.frame[task.target] - estimates)[:: task.lab_every].dropna().loc[start:]
    from_zero = pd.concat([pd.Series([0.0], [start - 1]), errors])
    bias = from_zero.ewm(alpha=gain, adjust=False).mean()
    bias.index += task.lab_delay
    return estimates + bias.reindex(task.frame.index, method="ffill").fillna(0).to_numpy()


def flaml_rmse(task: Task, seconds: float) -> tuple[float, float]:
    """FLAML's error with lab results, and the CPU seconds that it took."""
    features = trailing_means(task)
    target = task.frame[task.target].to_numpy()
    tuning_cut = int(TUNING_CUT * len(target))
    cut = int(CUT * len(target))
    known = np.flatnonzero(np.isfinite(target[:cut]))
    train = known[known < tuning_cut]
    valid = known[known >= tuning_cut]

    def rmse(estimates: np.ndarray, rows: np.ndarray) -> float:
        return np.sqrt(np.mean((estimates - target)[rows] ** 2))

    started = time.process_time()
    automl = AutoML(task="regression", metric="rmse", time_budget=seconds, n_jobs=1, seed=0, verbose=0)
    automl.fit(features[train], target[train], X_val=features[valid], y_val=target[valid])
    tuned = automl.model.estimator
    held_out = clone(tuned).fit(features[train], target[train]).predict(features)
    gain = min(BIAS_GAINS, key=lambda gain: rmse(with_bias(task, held_out, gain, tuning_cut), valid))
    estimates = clone(tuned).fit(features[known], target[known]).predict(features)
    cpu_s = time.process_time() - started
    return rmse(with_bias(task, estimates, gain, tuning_cut), task.scorable(cut)), cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", action="append", help="run only this task (repeatable)")
    arguments = parser.parse_args()
    tasks = json.loads((arguments.folder / "tasks.json").read_text(encoding="utf-8"))
    print("| Task | RMSE | FLAML's | Ratio | CPU s | FLAML's |\n|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name in arguments.task or tasks:
        task = Task.load(arguments.folder, tasks[name], 1)
        ours = full_history(task, ["lab"], {"workers": 1})["lab"]
        with threadpool_limits(1):
            theirs, their_cpu_s = flaml_rmse(task, ours["fit_cpu_s"])
        ratios.append(ours["rmse"] / theirs)
        print(
            f"| {name} | {ours['rmse']:.4g} | {theirs:.4g} | {ratios[-1]:.2f} "
            f"| {ours['fit_cpu_s']:.0f} | {their_cpu_s:.0f} |",
            flush=True,
        )
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
