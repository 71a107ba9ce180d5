"""Made-up plants, on each of which one kind of trouble would mislead a careless sensor.

Each case takes a seed, which also picks its variant, and uses the public interface with default settings.
It returns its figures. `faults.py --cases` prints them, and the tests check one seed of each.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import softgauge

ROWS_A_DAY = 144
TRAINING = 30 * ROWS_A_DAY
ROWS = 50 * ROWS_A_DAY
LATER = slice(TRAINING, None)
LAB_DELAY_ROWS = 3
Figures = dict[str, float]


@dataclass
class Plant:
    """Ten-minute rows. The target follows `drive`, which the tags explain, and a drift that they do not."""

    random: np.random.Generator
    tags: pd.DataFrame
    drive: np.ndarray
    truth: np.ndarray

    @classmethod
    def made(cls, seed: int) -> "Plant":
        random = np.random.default_rng(seed)
        current, flow, level = (wander(random, 0.97) for _ in range(3))
        columns = {"current": 80 + 5 * current, "flow": 400 + 40 * flow, "level": 50 + 8 * level}
        tags = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=ROWS, freq="10min"), **columns})
        drive = (2 * current - flow + 0.5 * level) / 2.3
        return cls(random, tags, drive, 32.5 + 2.5 * drive + 0.4 * wander(random, 0.998))

    def lab(self, every: int = 24, noise: float = 0.5) -> pd.DataFrame:
        """Indexed by row."""
        values = self.truth + noise * self.random.standard_normal(ROWS)
        return pd.DataFrame({"time": self.tags["time"], "target": values})[every // 2 :: every].dropna()

    def with_results(self, lab: pd.DataFrame, rows: np.ndarray, values: np.ndarray | float) -> pd.DataFrame:
        more = pd.DataFrame({"time": self.tags["time"][rows], "target": values})
        return pd.concat([lab.drop(rows, errors="ignore"), more]).sort_index()

    def stop(self, start: int, rows: int) -> slice:
        stopped = slice(start, start + rows)
        self.tags.iloc[stopped, [1, 2]] = 0.0
        self.truth[stopped] = np.nan
        return stopped

    def fit(self, lab: pd.DataFrame, target: str = "target", **options: object) -> softgauge.Sensor:
        known = lab[lab.index < TRAINING].rename(columns={"target": target})
        return softgauge.fit(self.tags[:TRAINING], target, lab=known, budget="quick", workers=1, **options)

    def rows(self, sensor: softgauge.Sensor, lab: pd.DataFrame | None = None) -> pd.DataFrame:
        """The estimates, beside the truth."""
        later = None if lab is None else lab[lab.index >= TRAINING].rename(columns={"target": sensor.target})
        rows = sensor.predict(self.tags, later, None if lab is None else f"{10 * LAB_DELAY_ROWS}min")
        rejected = rows["reason"].str.contains("was rejected")
        return rows.assign(truth=self.truth, good=rows["quality"] == "good", rejected=rejected)


def wander(random: np.random.Generator, memory: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.standard_normal(ROWS))


def rmse(rows: pd.DataFrame) -> float:
    return float(np.sqrt(((rows["estimate"] - rows["truth"]) ** 2).mean()))


def covered(rows: pd.DataFrame) -> float:
    return float(rows["truth"].between(rows["lower"], rows["upper"]).mean())


def reagent_stops_too(seed: int) -> Figures:
    """A reagent is off in part of each stop and at other times. The logged target reads zero in both."""
    plant = Plant.made(seed)
    day = np.arange(ROWS) % (4 * ROWS_A_DAY)
    no_feed = day < 70
    no_reagent = (day >= 40) & (day < 90 + 20 * (seed % 3))
    plant.tags["reagent"] = np.where(no_reagent, 0, 5 + 0.5 * wander(plant.random, 0.9))
    plant.tags.loc[no_feed, "flow"] = 0.0
    meter_lags = day < 2
    logged = np.where((no_feed | no_reagent) & ~meter_lags, 0, plant.truth)
    data = plant.tags.assign(target=logged)[:TRAINING]
    sensor = softgauge.fit(data, "target", recipe="ridge", workers=1)
    return {"good with no feed": plant.rows(sensor)["good"][no_feed].mean()}


def result_in_a_shutdown(seed: int) -> Figures:
    plant = Plant.made(seed)
    first = plant.stop(10 * ROWS_A_DAY, (2 + seed % 4) * ROWS_A_DAY)
    second = plant.stop(35 * ROWS_A_DAY, 5 * ROWS_A_DAY)
    lab = plant.with_results(plant.lab(every=36), first.start + 12 + 3 * np.arange(1 + seed % 3), 31.0)
    return {"good while stopped": plant.rows(plant.fit(lab))["good"][second].mean()}


def flush_before_a_stop(seed: int) -> Figures:
    plant = Plant.made(seed)
    stopped = plant.stop(40 * ROWS_A_DAY, 48)
    apart, count = ((1, 8), (3, 4), (6, 4))[seed % 3]
    flush = stopped.start - LAB_DELAY_ROWS - 1 - apart * np.arange(count)[::-1]
    plant.truth[flush[0] : stopped.start] -= np.linspace(8, 11, stopped.start - flush[0])
    lab = plant.with_results(plant.lab(), flush, plant.truth[flush])
    rows = plant.rows(plant.fit(lab, running="flow > 50"), lab)[stopped.stop : stopped.stop + 72]
    error = (rows["estimate"] - rows["truth"]).abs()
    return {
        "error after the restart": error[:12].mean(),
        "good and 4 off": (rows["good"] & (error > 4)).mean(),
    }


def recurring_excursions(seed: int) -> Figures:
    """Usually 2, and 50 to 70 in 8% of the results, when the tags are at an extreme."""
    plant = Plant.made(seed)
    cause = plant.drive if seed % 2 else plant.tags["level"].to_numpy()
    high = cause > np.quantile(cause, 0.92)
    plant.truth = np.where(high, 60 + 5 * wander(plant.random, 0.9), 2 + 0.2 * plant.drive)
    lab = plant.lab(every=12, noise=0.2)
    rows = plant.rows(plant.fit(lab), lab)[LATER]
    during = rows[high[LATER]]
    return {
        "good and under 10": (during["good"] & (during["estimate"] < 10)).mean(),
        "rejected": rows["rejected"].sum(),
    }


def four_decades(seed: int) -> Figures:
    """By the seed: grab samples, the same with a gain's sign given, or eight-hour composites."""
    plant = Plant.made(seed)
    plant.truth = 10 ** (0.3 * (plant.truth - 32.5) + seed % 3)
    lab = plant.lab(noise=0)
    options = ({}, {"gains": {"current": "+"}}, {"composite": "8h"})[seed % 3]
    if "composite" in options:
        lab = lab.assign(target=pd.Series(plant.truth).rolling(48).mean())[2::2]
    lab["target"] *= np.exp(0.15 * plant.random.standard_normal(len(lab)))
    rows = plant.rows(plant.fit(lab, **options), None if "composite" in options else lab)[LATER]
    good = rows[rows["good"]]
    off = ~(good["estimate"] / good["truth"]).between(1 / 3, 3)
    return {"good and 3 times off": off.mean(), "good": rows["good"].mean()}


def recovery(seed: int) -> Figures:
    """It crowds under 100. Odd seeds do not say what it is, and state no bounds."""
    plant = Plant.made(seed)
    plant.truth = 100 / (1 + np.exp(-3 - 0.4 * (plant.truth - 32.5)))
    lab = plant.lab(noise=0)
    lab["target"] = 100 - (100 - lab["target"]) * np.exp(0.1 * plant.random.standard_normal(len(lab)))
    rows = plant.rows(plant.fit(lab, "target" if seed % 2 else "recovery"), lab)[LATER]
    return {"highest estimate": rows["estimate"].max(), "rmse": rmse(rows)}


def mostly_zero(seed: int) -> Figures:
    plant = Plant.made(seed)
    plant.truth = 10 * np.maximum(plant.drive - 0.3 - 0.2 * (seed % 3), 0)
    lab = plant.lab(every=12, noise=0)
    rows = plant.rows(plant.fit(lab), lab)[LATER]
    zero = rows[rows["truth"] == 0]
    return {"zeros good": zero["good"].mean(), "rejected": rows["rejected"].sum(), "rmse": rmse(rows)}


def totaliser(seed: int) -> Figures:
    """The target drifts in training, as the totaliser does. That is then reset, or was every day."""
    plant = Plant.made(seed)
    plant.truth += np.minimum(np.arange(ROWS) / TRAINING, 1) * 4
    since_reset = np.arange(ROWS) // (ROWS_A_DAY if seed % 3 == 2 else TRAINING + ROWS_A_DAY)
    plant.tags["total"] = plant.tags["flow"].groupby(since_reset).cumsum() / 6
    sensor = plant.fit(plant.lab())
    rows = plant.rows(sensor)[LATER]
    return {"is an input": "total" in sensor.inputs, "covered": covered(rows)}


def batch_cycle(seed: int) -> Figures:
    """A filter's pressure rises for two to four hours and starts over. The target follows it."""
    plant = Plant.made(seed)
    lengths = plant.random.integers(12, 25, ROWS)
    filled = np.concatenate([np.arange(length) / length for length in lengths])[:ROWS]
    plant.tags["pressure"] = 600 * filled
    plant.truth += 8 * filled
    sensor = plant.fit(plant.lab())
    return {"is an input": "pressure" in sensor.inputs, "rmse": rmse(plant.rows(sensor)[LATER])}


def stuck_lab(seed: int) -> Figures:
    plant = Plant.made(seed)
    lab = plant.lab().round({"target": seed % 3})
    sensor = plant.fit(lab)
    lab.loc[lab.index >= TRAINING, "target"] = 33.0
    rows = plant.rows(sensor, lab)[LATER]
    error = rmse(rows) / rmse(plant.rows(sensor)[LATER])
    return {"error over that with no lab": error, "covered": covered(rows), "good": rows["good"].mean()}


def composites(seed: int) -> Figures:
    """Each edge of the interval should move as the estimate does."""
    plant = Plant.made(seed)
    rows_in_one = (72, 144)[seed % 2]
    means = pd.Series(plant.truth).rolling(rows_in_one).mean() + 0.3 * plant.random.standard_normal(ROWS)
    lab = pd.DataFrame({"time": plant.tags["time"], "target": means})[rows_in_one + 36 :: rows_in_one]
    rows = plant.rows(plant.fit(lab, composite=f"{10 * rows_in_one}min"))[LATER]
    above = rows[rows["estimate"] > rows["estimate"].quantile(0.7)]
    slopes = {
        f"{edge} edge's slope": np.polyfit(above["estimate"], above[edge], 1)[0]
        for edge in ("lower", "upper")
    }
    return slopes | {"covered": covered(rows)}


def lost_instruments(seed: int) -> Figures:
    """One of four parallel units, the one that matters most, is out of service for twelve days."""
    plant = Plant.made(seed)
    shared = plant.tags.pop("current").to_numpy()
    units = {f"unit {number}": shared + 3 * wander(plant.random, 0.97) for number in range(1, 5)}
    plant.truth += 0.8 * (units["unit 1"] - shared)
    plant.tags = plant.tags.assign(**units)
    out = slice(TRAINING + 2 * ROWS_A_DAY, TRAINING + 14 * ROWS_A_DAY)
    plant.tags.loc[out, "unit 1"] = (np.nan, 0.0, units["unit 1"][out.start])[seed % 3]
    lab = plant.lab()
    rows = plant.rows(plant.fit(lab), lab)
    during = rows[out][ROWS_A_DAY // 4 :]
    return {
        "estimated": during["estimate"].notna().mean(),
        "rejected": during["rejected"].sum(),
        "error over the mean's": rmse(during) / during["truth"].std(),
        "covered": covered(during),
        "good in the first hours": rows[out]["good"][12:36].mean(),
        "good in the last week": during["good"][-7 * ROWS_A_DAY :].mean(),
        "rmse once it is back": rmse(rows[out.stop + 72 :]),
    }


def two_pumps(seed: int) -> Figures:
    """They take the duty in turn, and one's current reads high by the worth of 3 points."""
    plant = Plant.made(seed)
    on_a = np.arange(ROWS) // ((3 + seed % 3) * ROWS_A_DAY) % 2 == 0
    current = plant.tags.pop("current")
    plant.tags = plant.tags.assign(a=current * on_a, b=(current + 7) * ~on_a, a_runs=on_a.astype(float))
    knowledge = {"derived": {"current": "a if a_runs else b"}, "inputs": ["current", "flow", "level"]}
    rows = plant.rows(plant.fit(plant.lab(), **knowledge))[LATER]
    errors = (rows["estimate"] - rows["truth"]).groupby(on_a[LATER]).mean()
    return {"bias between the pumps": abs(errors.diff().iloc[1]), "good": rows["good"].mean()}


CASES: list[Callable[[int], Figures]] = [
    reagent_stops_too,
    result_in_a_shutdown,
    flush_before_a_stop,
    recurring_excursions,
    four_decades,
    recovery,
    mostly_zero,
    totaliser,
    batch_cycle,
    stuck_lab,
    composites,
    lost_instruments,
    two_pumps,
]


def print_cases(names: list[str], seeds: range) -> None:
    for case in CASES:
        if not names or case.__name__ in names:
            table = pd.DataFrame([case(seed) for seed in seeds], index=seeds).astype(float).T
            print(case.__name__, table.round(2).to_string(header=False), sep="\n", end="\n\n", flush=True)
