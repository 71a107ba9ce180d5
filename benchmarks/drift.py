"""How soon the drift alarm is raised on the simulated pump station, and how often without cause.

    python benchmarks/drift.py [--stations 7] [--first-seed 10]

Each sensor is fitted on ten days of Marcy readings. The pump's current, or the lab, then drifts for 20 days.
The controls have no such drift, but the simulator's usual wear.
"""

import argparse

import numpy as np
import pandas as pd

import softgauge
from softgauge.core.times import DAY
from softgauge.sensor.advice import find_drift
from softgauge.simulate.station import ROWS_PER_DAY, simulate_station

FITTED_DAYS, DRIFTING_DAYS = 10, 20
DRIFTS = {
    "none": (0, 0),
    "current +4%": (0.04, 0),
    "current -8%": (-0.08, 0),
    "lab +4": (0, 4),
    "lab -8": (0, -8),
}
"""The share that the current, and the points that the lab, are off by in the end."""


def days_to_the_alarm(seed: int) -> dict[str, float]:
    station = simulate_station(90, seed)
    tags = station.tags[: (FITTED_DAYS + DRIFTING_DAYS) * ROWS_PER_DAY]
    start = tags["time"][FITTED_DAYS * ROWS_PER_DAY]
    early = station.lab["time"] < start
    running = "pump_a_running or pump_b_running"
    past = tags[tags["time"] < start]
    sensor = softgauge.fit(
        past, "feed_density", lab=station.lab[early], running=running, budget="quick", workers=1
    )

    def progress(times: pd.Series) -> pd.Series:
        return ((times - start) / pd.Timedelta(days=DRIFTING_DAYS)).clip(0, 1)

    days = {}
    for name, (current, lab_bias) in DRIFTS.items():
        factor = 1 + current * progress(tags["time"])
        drifted = tags.assign(**{tag: tags[tag] * factor for tag in ("pump_a_current", "pump_b_current")})
        lab = station.lab[~early & (station.lab["time"] < tags["time"].max())]
        lab = pd.merge_asof(
            lab, sensor.predict(drifted).astype({"time": lab["time"].dtype}), on="time"
        ).dropna()
        sampled = lab["time"].to_numpy("M8[ns]").astype(np.int64)
        values = (lab["feed_density"] + lab_bias * progress(lab["time"])).to_numpy()
        estimates = lab["estimate"].to_numpy()
        counts = range(1, len(lab) + 1)
        raised = next((n for n in counts if find_drift(sensor, sampled[:n], values[:n], estimates[:n])), None)
        days[name] = (sampled[raised - 1] - start.value) / DAY if raised else np.nan
    return days


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stations", type=int, default=7)
    parser.add_argument("--first-seed", type=int, default=10)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.stations)
    table = pd.DataFrame([days_to_the_alarm(seed) for seed in seeds], index=seeds)
    print("Days to the alarm", table.round(1).to_string(), table.agg(["count", "median"]).round(1), sep="\n")


if __name__ == "__main__":
    main()
