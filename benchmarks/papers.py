"""Whether the papers' searches pay: test error against the fixed networks, random search and ridge.

    python benchmarks/papers.py DATA_FOLDER [--results FILE] [--task NAME] [--run NAME] [--development]

The protocol is that of accuracy.py from the inputs alone, on its real tasks and on three simulated plants.
Each fit is added to the results file as it ends, and is not repeated. `--tables` only prints what is there.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import CUT, DEVELOPMENT_SHARE, Task, set_aside

from softgauge.api import Sensor
from softgauge.assessment.tested_fit import fit_dataset
from softgauge.core.progress import silent
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.simulate.circuit import simulate_circuit
from softgauge.simulate.pump import simulate_pump

HGA = ["lstm", "ga-lstm", "hga-lstm", "hga-lstm, random"]
PSO = ["gru", "pso-gru", "pso-gru, random"]
PAIRINGS = ["pso-gru, LSTM", "random-lstm"]
"""The PSO-GRU paper changes cell and search together, so its own plant also gets the other two pairings."""
AT_RANDOM = {"hga-lstm, random": "hga-lstm", "pso-gru, random": "pso-gru", "random-lstm": "pso-gru, LSTM"}
"""Each random search trains as many distinct settings as the search that it is compared with."""
SIMULATED = {
    "pump": (lambda seed: simulate_pump(seed=seed), "feed_density", ["ridge", *HGA]),
    "circuit-10000": (
        lambda seed: simulate_circuit(10_000, seed=seed),
        "feed_rate",
        ["ridge", *PSO, *PAIRINGS],
    ),
    "circuit-200000": (lambda seed: simulate_circuit(200_000, seed=seed), "feed_rate", ["ridge", *PSO]),
}
RATIOS = [
    ("hga-lstm", "lstm"),
    ("hga-lstm", "ridge"),
    ("hga-lstm", "hga-lstm, random"),
    ("hga-lstm", "ga-lstm"),
    ("pso-gru", "gru"),
    ("pso-gru", "ridge"),
    ("pso-gru", "pso-gru, random"),
]


def options_of(run, trainings):
    """`trainings` counts the distinct settings of the task's earlier runs."""
    options = {"recipe": run.partition(",")[0]}
    if run == "pso-gru, LSTM":
        options["network"] = {"cell": "lstm"}
    if run in AT_RANDOM:
        options["search"] = {"method": "random", "max_trainings": trainings[AT_RANDOM[run]]}
    return options


def measure(task, options):
    """As `softgauge.fit`, without the tests on earlier periods, which only the verdict reads."""
    cut, settings = int(CUT * len(task.frame)), Settings(target=task.target, workers=1, **options)
    started, recipe = time.process_time(), recipe_for(settings)
    sources = read_sources([task.frame[:cut]], (), task.target, ReadOptions())
    dataset = make_dataset(sources, settings, recipe.split.test)
    fit = fit_dataset(dataset, settings, recipe, None, silent, test_only=True)
    search = fit.learned.search
    found = {
        "cpu_s": time.process_time() - started,
        "trainings": sum(trial.state != "repeat" for trial in search.trials) if search else 0,
        "fitness": search and search.best.score,
        "stage": search and search.best.stage,
        "chosen": fit.learned.chosen,
        "epochs": fit.learned.curve and fit.learned.curve.kept_epoch,
    }
    scores = task.score(Sensor.of(fit.sensor), None, task.scorable(cut), task.frame[task.target][:cut].mean())
    return found | {key: float(scores[key]) for key in ("rmse", "coverage")}


def read_results(path, shared):
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [each for each in map(json.loads, lines) if shared.items() <= each.items()]


def run_missing(arguments, tasks, shared):
    @cache
    def load(name):
        if name in tasks:
            return Task.load(arguments.folder, tasks[name], DEVELOPMENT_SHARE if arguments.development else 1)
        simulate, target, _ = SIMULATED[name]
        return Task(simulate(5 if arguments.development else 0), target, 1, 0)

    for name in arguments.task or [*tasks, *SIMULATED]:
        runs = SIMULATED[name][2] if name in SIMULATED else ["ridge"] * arguments.development + HGA + PSO
        for run in (run for run in runs if run in (arguments.run or runs)):
            done = read_results(arguments.results, shared | {"task": name})
            if run not in (trainings := {each["run"]: each["trainings"] for each in done}):
                options = options_of(run, trainings) | {"seed": arguments.seed, "budget": arguments.budget}
                result = shared | {"task": name, "run": run} | measure(load(name), options)
                with arguments.results.open("a", encoding="utf-8") as file:
                    print(json.dumps(result), file=file)


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("| " + " | ".join(cells) + " |", flush=True)


def geometric(values):
    return np.exp(np.log(values).mean())


def print_tables(results, peers, aside):
    """`peers` has the ridge peer's RMSE by task. Where it has none, the recipe `ridge` stands in."""
    rmse, coverage, cpu_s = (
        results.pivot(index="task", columns="run", values=key).reindex(
            index=results["task"].unique(), columns=["ridge", *HGA, *PSO, *PAIRINGS]
        )
        for key in ("rmse", "coverage", "cpu_s")
    )
    rmse["ridge"] = rmse["ridge"].fillna(pd.Series(peers, dtype=float))
    shown = rmse.dropna(axis=1, how="all")
    print_table(
        "Test RMSE (* set aside)",
        ["Task", *shown],
        [
            [name + " *" * (name in aside), *(f"{x:.4g}" * (x > 0) for x in row)]
            for name, row in shown.iterrows()
        ],
    )
    real = ~rmse.index.isin(SIMULATED)
    parts = {"All": real, "Set aside": rmse.index.isin(aside), "The others": real & ~rmse.index.isin(aside)}
    rows = []
    for run, rival in RATIOS:
        ratios = rmse[run] / rmse[rival]
        logs = np.log(ratios[real].dropna())
        means = [f"{geometric(ratios[part]):.3f}" for part in parts.values()]
        rows.append([f"{run} / {rival}", *means, f"{logs.sem():.3f}", f"{(logs < 0).sum()} of {len(logs)}"])
    print_table("Geometric means over the real tasks", ["Ratio", *parts, "Standard error", "Lower on"], rows)
    print_table(
        "On the real tasks",
        ["Run", "In the 90% interval, median", "Least", "Tasks under 70%", "Fit, mean CPU"],
        [
            [
                run,
                f"{each.median():.0%}",
                f"{each.min():.0%}",
                f"{(each < 0.7).sum()}",
                f"{cpu_s[run][real].mean():.0f} s",
            ]
            for run, each in coverage[real].dropna(axis=1, how="all").items()
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=Path, default=Path("papers-results.jsonl"))
    parser.add_argument("--task", action="append", help="run only this task (repeatable)")
    parser.add_argument("--run", action="append", choices=["ridge", *HGA, *PSO, *PAIRINGS], metavar="NAME")
    parser.add_argument(
        "--development", action="store_true", help="as in accuracy.py, with other simulations"
    )
    parser.add_argument("--budget", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", action="store_true")
    arguments = parser.parse_args()
    tasks, peers = (
        json.loads((arguments.folder / name).read_text(encoding="utf-8"))
        for name in ("tasks.json", "peers.json")
    )
    aside = [name for name, task in tasks.items() if task["file"] in set_aside(tasks)]
    ridge = {name: scores["ridge"] for name, scores in peers["inputs"].items()}
    if arguments.development:
        tasks, ridge = {name: task for name, task in tasks.items() if name not in aside}, {}
    if unknown := set(arguments.task or ()) - {*tasks, *SIMULATED}:
        parser.error(f"no {', '.join(sorted(unknown))} among {', '.join([*tasks, *SIMULATED])}")
    shared = {key: getattr(arguments, key) for key in ("development", "budget", "seed")}
    if not arguments.tables:
        run_missing(arguments, tasks, shared)
    if results := read_results(arguments.results, shared):
        print_tables(pd.DataFrame(results), ridge, aside)


if __name__ == "__main__":
    main()
