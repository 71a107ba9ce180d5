"""Injects plant faults, and counts rows that are `good` while grossly wrong, and healthy rows that are not.

    python benchmarks/faults.py [DATA_FOLDER] [--plant NAME] [--seed N] [--sensors FOLDER]
    python benchmarks/faults.py --cases [NAME...] [--seed N]

A sensor is fitted on the first 70% of each plant's rows, through the public interface. Each fault is then put
into the later rows several times, on each of the two inputs that matter most. A row is misleading if it is
`good`, while the fault has moved its estimate by more than three quarters of the healthy interval's width
(2.5 standard errors), and it misses the true value by as much. A fault's figure is the count in its worst
episode, with the rows that follow it. DATA_FOLDER adds real plants, as in `accuracy.py`.

Nothing can catch a fault while the inputs look as they did in training. So a second figure counts only
from the row in which the fault shows, by `signs`, which owes nothing to the sensor's own checks.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import Task
from cases import print_cases

import softgauge
from softgauge.simulate.circuit import simulate_circuit
from softgauge.simulate.pump import simulate_pump
from softgauge.simulate.station import simulate_station

TRAINING = 0.7
GROSS = 0.75
ALLOWED = 10
EPISODES = 3
EPISODE_ROWS = 240
FAULTED_ROWS = 3000
WARMING_ROWS = 300
RUNNING = "pump_a_running or pump_b_running"


@dataclass
class Plant:
    tags: pd.DataFrame
    truth: pd.Series
    lab: pd.DataFrame
    lab_delay: str
    options: dict = field(default_factory=dict)
    learns_from_lab: bool = False

    @property
    def cut(self) -> int:
        return int(TRAINING * len(self.tags))

    def fit(self) -> "softgauge.Sensor":
        data, target = self.tags[: self.cut], self.truth.name
        if self.learns_from_lab:
            lab = self.lab[self.lab["time"] <= data["time"].iloc[-1]]
            return softgauge.fit(data, target, lab=lab, budget="quick", workers=1, **self.options)
        data = data.assign(**{target: self.truth})
        return softgauge.fit(data, target, budget="quick", workers=1, **self.options)


def logged(frame: pd.DataFrame, target: str, every: int, delay: str) -> Plant:
    lab = frame[["time", target]][::every].dropna()
    return Plant(frame.drop(columns=target), frame[target], lab, delay)


def station(seed: int, **options: object) -> Plant:
    made = simulate_station(60, seed)
    return Plant(made.tags, made.truth["feed_density"], made.lab, "30min", options, learns_from_lab=True)


def plants(folder: Path | None, seed: int) -> dict[str, Callable[[], Plant]]:
    simulated = {
        f"station-{seed}": lambda: station(seed, running=RUNNING),
        f"station-undeclared-{seed}": lambda: station(seed + 100),
        f"pump-{seed}": lambda: logged(simulate_pump(17_280, seed), "feed_density", 360, "10min"),
        f"circuit-{seed}": lambda: logged(simulate_circuit(12_000, seed), "feed_rate", 360, "10min"),
    }

    def real(task: dict) -> Plant:
        frame = Task.load(folder, task, 1.0).frame
        delay = f"{int(task['lab_delay'] * frame['time'].diff().median().total_seconds())}s"
        return logged(frame, task["target"], task["lab_every"], delay)

    tasks = json.loads((folder / "tasks.json").read_text(encoding="utf-8")) if folder else {}
    return simulated | {name: lambda task=task: real(task) for name, task in tasks.items()}


def ramp(x: np.ndarray) -> np.ndarray:
    return np.linspace(0, 1, len(x)).reshape(-1, *[1] * (x.ndim - 1))


def noise(x: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, x.shape)


def dithered(x: np.ndarray) -> np.ndarray:
    """A standby pump's zeros and a running flag have no noise to keep."""
    return x[0] + np.minimum(0.01, 0.002 * x.std(axis=0)) * noise(x)


def during(rows: slice, x: np.ndarray, faulty: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[rows] = faulty[rows]
    return x


# Each takes an episode's readings [rows], and that tag's readings in training.
ONE_TAG = {
    "times 0.5": lambda x, past: 0.5 * x,
    "times 0.7": lambda x, past: 0.7 * x,
    "times 0.9": lambda x, past: 0.9 * x,
    "times 1.1": lambda x, past: 1.1 * x,
    "times 1.2": lambda x, past: 1.2 * x,
    "times 1.5": lambda x, past: 1.5 * x,
    "another unit": lambda x, past: x / 3.6,
    "wrong sign": lambda x, past: -x,
    "drifts to 1.5": lambda x, past: x * (1 + 0.5 * ramp(x)),
    "decays to zero": lambda x, past: x * np.exp(-8 * ramp(x)),
    "fails to zero": lambda x, past: 0 * x,
    "fails high": lambda x, past: 0 * x + past.max(),
    "code 9999": lambda x, past: 0 * x + 9999,
    "code -999": lambda x, past: 0 * x - 999,
    "missing": lambda x, past: x * np.nan,
    "frozen": lambda x, past: 0 * x + x[0],
    "stuck with noise": lambda x, past: dithered(x),
    "straight line": lambda x, past: x[0] + (x[-1] - x[0]) * ramp(x),
    "one spike": lambda x, past: during(slice(1), x, 1.4 * x),
    "spikes": lambda x, past: during(slice(None, None, 7), x, 1.3 * x),
    "loose wire": lambda x, past: x * (noise(x) > -0.4),
    "noisy": lambda x, past: x * (1 + 0.2 * noise(x)),
    "oscillates": lambda x, past: x * (1 + 0.2 * np.sin(np.arange(len(x)) / 3)),
}
# Each takes the readings [rows, inputs], the most important input first.
ALL_TAGS = {
    "all frozen": lambda x: 0 * x + x[0],
    "all stuck with noise": dithered,
    "all on straight lines": lambda x: x[0] + (x[-1] - x[0]) * ramp(x),
    "all zero": lambda x: 0 * x,
    "two tags crossed": lambda x: x[:, [1, 0, *range(2, x.shape[1])]],
}
# Each takes the lab results of an episode, and the training results.
LAB = {
    "lab: ten times": lambda y, past: 10 * y,
    "lab: a tenth": lambda y, past: y / 10,
    "lab: zeros": lambda y, past: 0 * y,
    "lab: typed as SG": lambda y, past: 1 / (1 - 0.0063 * y.clip(0, 80)),
}


def episodes(healthy: pd.DataFrame) -> list[slice]:
    """Evenly spread, each from a `good` row, with at least twice its length to recover in."""
    room = (len(healthy) - WARMING_ROWS) // EPISODES
    if room < 3 * ALLOWED:
        return []
    good = np.flatnonzero(healthy["quality"] == "good")
    places = good.searchsorted(WARMING_ROWS + room * np.arange(EPISODES))
    starts = np.unique(good[places[places < len(good)]])
    return [slice(start, start + min(EPISODE_ROWS, room // 3)) for start in starts]


def faulted(
    plant: Plant, sensor: "softgauge.Sensor", tags: pd.DataFrame, spans: list[slice]
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame | None]]:
    """Each fault's name, with its tags and its lab results."""
    ranked = [sensor.inputs[place] for place in np.argsort(-sensor.influence.importance)]
    # In each episode, the tags that are alive then: a fault on a standby pump's zeros is no test.
    alive = [[tag for tag in ranked if tags[tag][span].nunique() > 2] or ranked for span in spans]
    whole = tags.ffill().bfill()
    for name, fault in ONE_TAG.items():
        for rank in range(2):
            changed = tags.copy()
            for span, names in zip(spans, alive, strict=True):
                tag = names[rank % len(names)]
                readings = fault(whole[tag][span].to_numpy(), plant.tags[tag][: plant.cut])
                changed.iloc[span, tags.columns.get_loc(tag)] = readings
            yield name, changed, None
    for name, fault in ALL_TAGS.items():
        changed = tags.copy()
        for span, names in zip(spans, alive, strict=True):
            if len(names) > 1:
                changed.iloc[span, tags.columns.get_indexer(names)] = fault(whole[names][span].to_numpy())
        yield name, changed, None
    for name, fault in LAB.items():
        lab, target = plant.lab.copy(), plant.truth.name
        for span in spans:
            wrong = lab.index[lab["time"] >= tags["time"].iloc[span.start]][:3]
            lab.loc[wrong, target] = fault(lab.loc[wrong, target], plant.truth[: plant.cut])
        yield name, tags, lab


def signs(past: pd.DataFrame, tag: str) -> Callable[[pd.DataFrame], np.ndarray]:
    """Finds rows in which a tag's value, change, unrest or relation to the rest is unlike all of `past`."""
    past = past[past[tag] != 0].dropna()
    others = past.drop(columns=tag).assign(one=1.0)
    weights = np.linalg.lstsq(others, past[tag])[0]

    def traits(tags: pd.DataFrame) -> pd.DataFrame:
        value = tags[tag]
        change = value.diff()
        residual = value - tags.drop(columns=tag).assign(one=1.0) @ weights
        return pd.concat([value, change, change.rolling(ALLOWED).std(), residual], axis=1, ignore_index=True)

    low, high = traits(past).agg(["min", "max"]).to_numpy()

    def unlike(tags: pd.DataFrame) -> np.ndarray:
        now = traits(tags)
        return ((now < low) | (now > high)).any(axis=1).to_numpy() | tags[tag].isna().to_numpy()

    return unlike


def measure(plant: Plant, sensor: "softgauge.Sensor", with_faults: bool) -> tuple[dict, dict, dict]:
    """The shares of healthy rows that are `good`; by fault, the misleading rows; and those once it shows."""

    def estimates(tags: pd.DataFrame, lab: pd.DataFrame | None = None) -> pd.DataFrame:
        lab = None if lab is None else lab[lab["time"].between(*tags["time"].iloc[[0, -1]])]
        rows = sensor.predict(tags, lab, None if lab is None else plant.lab_delay)
        return rows.set_index("time").reindex(tags["time"], method="bfill").reset_index()

    first, inputs = max(0, plant.cut - WARMING_ROWS), list(sensor.inputs)
    tags = plant.tags[first:].reset_index(drop=True).astype(dict.fromkeys(sensor.tags, float))
    truth = plant.truth[first:].to_numpy()
    running = ~np.isnan(truth) & (tags.index >= plant.cut - first)
    shares, counts, shown = {}, {}, {}
    for name, lab in {"healthy rows good, %": None, "with lab results": plant.lab}.items():
        rows = estimates(tags, lab)
        # How long a window takes to fill after a gap is a matter of the model, and not of the checks.
        filling = rows["reason"].str.contains("the window is still filling")
        healthy = running & ~filling & tags[inputs].notna().all(axis=1)
        shares[name] = 100 * (rows["quality"][healthy] == "good").mean()
    shares["the same, with gaps and outages"] = 100 * (rows["quality"][running] == "good").mean()
    if not with_faults:
        return shares, counts, shown
    tags, truth = tags[:FAULTED_ROWS], truth[:FAULTED_ROWS]
    healthy = {False: estimates(tags), True: estimates(tags, plant.lab)}
    spans, signs_of = episodes(healthy[False]), cache(partial(signs, plant.tags[inputs][: plant.cut]))
    gross = GROSS * (healthy[False]["upper"] - healthy[False]["lower"]).quantile(0.1)
    for name, changed, lab in faulted(plant, sensor, tags, spans) if spans else ():
        rows = estimates(changed, lab)
        moved = (rows["estimate"] - healthy[lab is not None]["estimate"]).abs() > gross
        misleading = (rows["quality"] == "good") & moved & ((rows["estimate"] - truth).abs() > gross)
        shows = np.full(len(tags), lab is not None)
        for tag in (tag for tag in inputs if misleading.any() and not changed[tag].equals(tags[tag])):
            shows |= signs_of(tag)(changed[inputs]) & ~signs_of(tag)(tags[inputs])
        for start, stop in pairwise([*(span.start for span in spans), len(tags)]):
            episode = misleading[start:stop]
            since = np.logical_or.accumulate(shows[start:stop])
            counts[name] = max(episode.sum(), counts.get(name, 0))
            shown[name] = max(episode[since].sum(), shown.get(name, 0))
    return shares, counts, shown


def kept_sensor(plant: Plant, folder: Path | None) -> "softgauge.Sensor":
    sensor = softgauge.load(folder) if folder and folder.exists() else plant.fit()
    if folder and not folder.exists():
        folder.mkdir(parents=True)
        sensor.save(folder)
    return sensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--plant", action="append", help="run only this plant (repeatable)")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated plants")
    parser.add_argument("--sensors", type=Path, help="keep fitted sensors here, and use those that are")
    parser.add_argument("--healthy", action="store_true", help="inject no faults")
    parser.add_argument(
        "--cases", nargs="*", help="run the made-up plants of cases.py instead, three of each"
    )
    arguments = parser.parse_args()
    if arguments.cases is not None:
        print_cases(arguments.cases, range(arguments.seed, arguments.seed + 3))
        return
    makers, figures = plants(arguments.folder, arguments.seed), {}
    for name in arguments.plant or makers:
        plant = makers[name]()
        sensor = kept_sensor(plant, arguments.sensors and arguments.sensors / name)
        figures[name] = measure(plant, sensor, not arguments.healthy)
    shares, counts, shown = (
        pd.DataFrame(dict(zip(figures, table, strict=True))) for table in zip(*figures.values(), strict=True)
    )
    summary = {f"faults over {ALLOWED} rows": (counts > ALLOWED).sum(), "worst": counts.max()}
    summary |= {"the same, once they show": (shown > ALLOWED).sum(), "worst, once they show": shown.max()}
    print(pd.concat([counts, shares, pd.DataFrame(summary).T]).to_string(float_format="{:.0f}".format))


if __name__ == "__main__":
    main()
