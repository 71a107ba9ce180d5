"""Accuracy on real plants against tuned peers, through the public interface with default settings.

    python benchmarks/accuracy.py DATA_FOLDER [--task NAME] [--development]

The folder holds the data files, `tasks.json` and `peers.json`. A sensor is fitted on the first 85% of a
file's rows and scored on the rest. `--development` is for deciding between designs: it rolls the origin
inside the first 85%, and reports RMSE over the target's spread, since the peers have no figures there.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

import softgauge

TEST = [(0.85, 1.0)]
DEVELOPMENT = [(0.40, 0.55), (0.55, 0.70), (0.70, 0.85)]
ROWS_AFTER_A_GAP = 60


def load_task(folder: Path, task: dict) -> pd.DataFrame:
    frame = pd.read_csv(folder / task["file"])
    if "period" in task:
        frame.insert(0, "time", pd.date_range("2020-01-01", periods=len(frame), freq=task["period"]))
    frame["time"] = pd.to_datetime(frame["time"])
    if "target_valid" in task:
        frame[task["target"]] = frame[task["target"]].where(frame.eval(task["target_valid"]))
    return frame


def run_task(frame: pd.DataFrame, task: dict, origin: float, end: float, options: dict) -> dict[str, float]:
    target, cut = task["target"], int(origin * len(frame))
    frame = frame.iloc[: int(end * len(frame))]
    started = time.monotonic()
    sensor = softgauge.fit(frame.iloc[:cut], target, exclude=task["exclude"], **options)
    figures = {"fit_s": time.monotonic() - started, "spread": frame[target].iloc[:cut].std()}
    steps = frame["time"].diff()
    since_gap = frame.groupby((steps > steps.median()).cumsum()).cumcount()
    scored = (frame.index >= cut) & (since_gap >= ROWS_AFTER_A_GAP) & frame[target].notna()
    measured = frame[target][scored].to_numpy()
    lab = frame[["time", target]].iloc[:: task["lab_every"]].dropna()
    delay = f"{int(task['lab_delay'] * steps.median().total_seconds())}s"
    for mode, feedback in {"inputs": {}, "lab": {"lab": lab, "lab_delay": delay}}.items():
        rows = sensor.predict(frame.drop(columns=target), **feedback).set_index("time")
        rows = rows.reindex(frame["time"][scored])
        estimates = rows["estimate"].fillna(frame[target].iloc[:cut].mean())
        figures[mode] = np.sqrt(np.mean((estimates - measured) ** 2))
        figures[f"{mode}_coverage"] = np.mean((rows["lower"] <= measured) & (measured <= rows["upper"]))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", action="append", help="run only this task (repeatable)")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tasks, peers = (
        json.loads((arguments.folder / name).read_text(encoding="utf-8"))
        for name in ("tasks.json", "peers.json")
    )
    print(
        "| Task | Inputs only | Against | Ratio | With lab | Against | Ratio | 90% interval, with lab | Fit |"
    )
    print("|---|--:|---|--:|--:|---|--:|--:|--:|")
    ratios: dict[str, list[float]] = {"inputs": [], "lab": []}
    for name in arguments.task or tasks:
        frame = load_task(arguments.folder, tasks[name])
        for origin, end in DEVELOPMENT if arguments.development else TEST:
            figures = run_task(frame, tasks[name], origin, end, {"seed": arguments.seed})
            cells = [f"{name} from {origin:.0%}" if arguments.development else name]
            for mode, found in ratios.items():
                others = {"spread": figures["spread"]} if arguments.development else peers[mode][name]
                best = min(others, key=others.get)
                found.append(figures[mode] / others[best])
                cells += [f"{figures[mode]:.4g}", f"{best} {others[best]:.4g}", f"{found[-1]:.2f}"]
            cells += [f"{figures['lab_coverage']:.1%}", f"{figures['fit_s']:.0f} s"]
            print(f"| {' | '.join(cells)} |", flush=True)
    for label, sum_up in {"Geometric mean": lambda r: np.exp(np.mean(np.log(r))), "Worst": max}.items():
        print(f"| {label} | | | {sum_up(ratios['inputs']):.3f} | | | {sum_up(ratios['lab']):.3f} | | |")


if __name__ == "__main__":
    main()
