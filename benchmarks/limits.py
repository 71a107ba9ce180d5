"""Whether the probabilities of limits are calibrated on real plants, and what the warnings gain.

    python benchmarks/limits.py DATA_FOLDER [--task NAME] [--present] [--development]

The folder holds the data files, `forecasts.json` and `tasks.json`. Each task is forecast at both of its
horizons or, with `--present`, estimated with lab results. A sensor is fitted on the first 75% of the rows,
and evaluated on the rest. The limits are the 20% and 80% quantiles of the target in the fit's last third.

`--development` is for choosing the distribution's shape: it leaves out the last 25% of the rows.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from accuracy import Task

import softgauge
from softgauge.assessment.assessment import Assessment
from softgauge.limits import OUTWARD, risks_of

CUT = 0.75
BINS = [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1]


def evaluations(task: Task, horizons: list[int]):
    """The summary of an evaluation at each horizon, in rows."""
    cut = int(CUT * len(task.frame))
    low, high = task.frame[task.target][2 * cut // 3 : cut].quantile([0.2, 0.8])
    seconds = task.period.total_seconds()
    for horizon in horizons:
        options = {"ahead": f"{horizon * seconds:.0f}s"}
        if not horizon:
            lab = {"lab_every": task.lab_every, "lab_delay": task.lab_delay}
            options = {name: f"{rows * seconds:.0f}s" for name, rows in lab.items()} | {"recipe": "ridge"}
        sensor = softgauge.fit(task.frame[:cut], task.target, low=low, high=high, workers=1, **options)
        yield horizon, softgauge.evaluate(sensor, task.frame).summary


def outcomes(assessment: Assessment) -> pd.DataFrame:
    """For each test result and limit, the probability of being beyond it, and whether it was."""
    rows = assessment.corrected
    results = assessment.test.judged.measured
    frames = []
    for side, risk in risks_of(rows.distribution, assessment.settings).items():
        beyond = OUTWARD[side] * (results.values - assessment.settings.by_side[side]) > 0
        frames.append(pd.DataFrame({"said": results.means_of(rows.times, risk.probability), "came": beyond}))
    return pd.concat(frames).dropna()


def reliability(table: pd.DataFrame) -> pd.DataFrame:
    """In each bin of probability, the weighted means of what was said and what came."""
    weighted = table[["said", "came"]].mul(table["weight"], axis=0).assign(weight=table["weight"])
    sums = weighted.groupby(pd.cut(table["said"], BINS, include_lowest=True).to_numpy()).sum()
    return (
        sums[["said", "came"]].div(sums["weight"], axis=0).assign(share=sums["weight"] / sums["weight"].sum())
    )


def calibration_error(table: pd.DataFrame) -> float:
    bins = reliability(table)
    return float((bins["said"] - bins["came"]).abs() @ bins["share"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", action="append", help="run only this task (repeatable)")
    parser.add_argument("--present", action="store_true")
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    tasks = json.loads(
        (arguments.folder / f"{'tasks' if arguments.present else 'forecasts'}.json").read_bytes()
    )
    print("| Task | Rows ahead | Calibration error | Crossings | Caught | False | Minutes | Time raised |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    tables = []
    for name in arguments.task or tasks:
        described = {"lab_every": 1, "lab_delay": 0} | tasks[name]
        task = Task.load(arguments.folder, described, CUT if arguments.development else 1)
        for horizon, summary in evaluations(task, described.get("horizons", [0])):
            table = outcomes(summary.assessment)
            tables.append(table.assign(weight=1 / len(table)))
            cells = [name, horizon, f"{calibration_error(tables[-1]):.3f}"]
            cells.append(sum(score.warning.caught + score.warning.missed for score in summary.limits))
            ours = pd.DataFrame([score.warning for score in summary.limits], dtype=float)
            plain = pd.DataFrame([score.plain_alarm for score in summary.limits], dtype=float)
            cells += [f"{ours[count].sum():g} ({plain[count].sum():g})" for count in ("caught", "false")]
            cells.append(" / ".join(score.warning.minutes for score in summary.limits))
            cells.append(f"{ours['share_of_time'].mean():.0%} ({plain['share_of_time'].mean():.0%})")
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    pooled = pd.concat(tables, ignore_index=True)
    print("\nThe plain alarm's figures are in brackets. With each run weighted equally:")
    print(
        reliability(pooled).round(3).to_string(),
        f"Calibration error {calibration_error(pooled):.3f}",
        sep="\n",
    )


if __name__ == "__main__":
    main()
