"""Objectives that take no time, shared by the search tests and by the processes that they start."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from softgauge.search import Plan

SPACE = {
    "layers": IntDistribution(1, 2),
    "units_1": IntDistribution(8, 128),
    "units_2": IntDistribution(8, 128),
    "rate": FloatDistribution(1e-4, 1e-1, log=True),
    "cell": CategoricalDistribution(["lstm", "gru"]),
}


def small_plan(sampler, **changes):
    return Plan(**{"sampler": sampler, "population": 6, "generations": 3, "seed": 5} | changes)


@dataclass(frozen=True)
class Learning:
    """A noisy learning curve whose floor depends on the setting. The highest rates diverge."""

    epochs: int = 30
    epoch_s: float = 0.0
    log: Path | None = None  # Gains a line for each training that ends.
    stall_after: int | None = None  # Once the log has so many lines, the next training hangs.
    on_stall: Callable | None = None

    def canonical(self, params):
        units = [params["units_1"], params["units_2"]][: params["layers"]]
        return {"units": tuple(units), "rate": params["rate"], "cell": params["cell"]}

    def __call__(self, setting, seed, keep_going):
        if self.stall_after is not None and trainings(self.log) >= self.stall_after:
            self.on_stall()
            time.sleep(600)
        best = self._learn(setting, np.random.default_rng(seed), keep_going)
        if self.log is not None:
            with self.log.open("a", encoding="utf-8") as file:
                file.write(f"{setting}\n")
        return best

    def _learn(self, setting, rng, keep_going):
        if setting["rate"] > 0.04:
            return math.nan
        floor = 1 + (sum(setting["units"]) / 90 - 1) ** 2 + math.log10(setting["rate"] / 3e-3) ** 2 / 4
        floor += 0.1 * (setting["cell"] == "lstm")
        best, speed = math.inf, rng.uniform(0.2, 0.4)
        for epoch in range(1, self.epochs + 1):
            if self.epoch_s:
                time.sleep(self.epoch_s)
            score = floor + math.exp(-speed * epoch) + 0.02 * rng.random()
            best = min(best, score)
            if not keep_going(epoch, score):
                break
        return best


@dataclass(frozen=True)
class Table:
    """Scores looked up by the parameter `k`."""

    scores: tuple

    def canonical(self, params):
        return {"k": params["k"]}

    def __call__(self, setting, seed, keep_going):
        return self.scores[setting["k"]]


class FirstHangs(Table):
    def __call__(self, setting, seed, keep_going):
        time.sleep(600 * (setting["k"] == 0))
        return super().__call__(setting, seed, keep_going)


def trainings(log):
    return len(log.read_text(encoding="utf-8").splitlines()) if log.exists() else 0


class Counted:
    """A shared value that is told apart each time it is unpickled."""

    def __init__(self, values):
        self.values = values
        self.arrival = None

    def __setstate__(self, state):
        self.values, self.arrival = state["values"], os.urandom(8)


def describe(shared, item):
    time.sleep(0.02)
    return os.getpid(), shared.arrival, float(shared.values[item])


def die_once(folder, item):
    if item == 1 and not (folder / "died").exists():
        (folder / "died").touch()
        os._exit(1)
    return item * 10
