"""Small made-up plants whose right answers are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from softgauge.api import Sensor
from softgauge.assessment.tested_fit import fit_dataset
from softgauge.core.progress import silent
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples
from softgauge.jobs.read import read_sources

MINUTE = 60 * 10**9
DEAD_TIME = 6


def wander(random, rows, memory=0.9):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.standard_normal(rows))


def plant(rows=1500, seed=0):
    """Density follows current six minutes later, falls with flow, and owes a little to level."""
    random = np.random.default_rng(seed)
    current, flow, level = (wander(random, rows + DEAD_TIME) for _ in range(3))
    now = slice(DEAD_TIME, None)
    density = 31 + 2 * current[:rows] - flow[now] + 0.3 * level[now] + 0.1 * random.standard_normal(rows)
    columns = {"current": 80 + 5 * current[now], "flow": 1200 + 50 * flow[now], "level": 50 + 8 * level[now]}
    times = pd.date_range("2024-03-14", periods=rows, freq="1min", unit="ns")
    return pd.DataFrame({"time": times, **columns, "density": density})


def later(frame):
    """The same rows a year on, clear of anything that a sensor was trained on."""
    return frame.assign(time=frame["time"] + pd.Timedelta(days=365))


SMALL_NETWORK = {"units": [8, 6], "dense": [6], "epochs": 10, "learning_rate": 0.01}


def fit(frame, lab=None, test_only=False, **settings):
    """`test_only` spares the earlier periods and a rival recipe, for a test that reads neither."""
    settings = Settings(**{"target": "density", "budget": "quick", "workers": 1} | settings)
    sources = read_sources([frame], () if lab is None else [lab], settings.target, ReadOptions())
    recipe = recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    return for_python(fit_dataset(dataset, settings, recipe, None, silent, test_only))


def for_python(fitted):
    """The fit, with sensors that have `predict`."""
    assessment = replace(fitted.assessment, sensor=Sensor.of(fitted.assessment.sensor))
    return replace(fitted, sensor=Sensor.of(fitted.sensor), assessment=assessment)


def block_of(sensor, frame):
    return read_samples(frame).select(sensor.tags)


def with_correction(sensor, **changes):
    return replace(sensor, correction=replace(sensor.correction, **changes))


def overriding(arguments, *more):
    """The command's arguments and `more`, whose value stands in for that of a flag that both have."""
    kept = list(arguments)
    for flag in {*more} & {each for each in kept if each.startswith("--")} - {"--recipe"}:
        del kept[kept.index(flag) : kept.index(flag) + 2]
    return [*kept, *more]
