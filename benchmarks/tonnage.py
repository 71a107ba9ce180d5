"""How often a shift total's interval holds the simulated station's true tonnes.

    python benchmarks/tonnage.py [--seed N]... [--sensors FOLDER]

The sensor and the faults are those of `faults.py`. Each fault is put on four hours of every fourth shift, and
only those shifts are scored. A total leaves out the time that was not measured, and so does its truth.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from faults import EPISODE_ROWS, ONE_TAG, RUNNING, kept_sensor, station

import softgauge
from softgauge.simulate.station import simulate_station

SLURRY = {"density_unit": "percent_solids", "flow_unit": "m3/h", "solids_sg": 2.7}
FAULTY = {
    "the duty pump's current": ("flow_rate", ["pump_a_current", "pump_b_current"]),
    "the flow": ("flow_rate", ["flow_rate"]),
    "a flow that is no input": ("meter", ["meter"]),
}


def shifts(made: "softgauge.Prediction", truth: pd.Series) -> pd.DataFrame:
    """Each whole shift's total, with the true tonnes of the rows that it counted."""
    counted = truth[made.estimates["time"][made.estimates["dry_tph"].notna()]] / 60
    totals = made.totals.query("kind == 'shift'")[1:-1].dropna(subset="tonnes")
    start, end = (pd.to_datetime(totals[name]) for name in ("start", "end"))
    true = [
        counted[(counted.index > a) & (counted.index <= b)].sum() for a, b in zip(start, end, strict=True)
    ]
    return totals.assign(start=start, end=end, true=true)


def cases(seed: int, folder: Path | None) -> Iterator[pd.DataFrame]:
    """The scored shifts of each case: healthy, and then with each fault."""
    plant = station(seed, running=RUNNING)
    truth = simulate_station(60, seed).truth.set_index("time")["dry_tph"]
    sensor = kept_sensor(plant, folder and folder / f"station-{seed}")
    tags = plant.tags[plant.cut :].reset_index(drop=True).assign(meter=lambda tags: tags["flow_rate"])
    for case, lab in {"healthy": None, "healthy, with lab results": plant.lab}.items():
        made = softgauge.predict(sensor, tags, lab=lab, lab_delay=plant.lab_delay, flow="flow_rate", **SLURRY)
        yield shifts(made, truth).assign(case=case, fault="")
    starts = tags.index[tags["time"].dt.strftime("%H:%M") == "08:00"][1::2]
    whole = tags.ffill()
    for case, (flow, faulty) in FAULTY.items():
        for name, fault in ONE_TAG.items():
            changed = tags.copy()
            for rows in (slice(start, start + EPISODE_ROWS) for start in starts):
                tag = whole[faulty][rows].mean().idxmax()
                readings = fault(whole[tag][rows].to_numpy(), plant.tags[tag.replace("meter", "flow_rate")])
                changed.iloc[rows, tags.columns.get_loc(tag)] = readings
            totals = shifts(softgauge.predict(sensor, changed, flow=flow, **SLURRY), truth)
            hit = totals["start"].isin(tags["time"][starts] - pd.Timedelta(hours=2))
            yield totals[hit].assign(case=f"a fault in {case}", fault=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--sensors", type=Path, help="as in faults.py")
    arguments = parser.parse_args()
    table = pd.concat(case for seed in arguments.seed or [1] for case in cases(seed, arguments.sensors))
    table = table.assign(
        held=100 * table["true"].between(table["lower"], table["upper"]),
        half_width=50 * (table["upper"] - table["lower"]) / table["true"],
        error=100 * np.abs(table["tonnes"] / table["true"] - 1),
    )
    figures = {"shifts": ("held", "size"), "held, %": ("held", "mean")}
    figures |= {
        "half-width, %": ("half_width", "median"),
        "9 errors in 10 within, %": ("error", lambda e: e.quantile(0.9)),
    }
    print(table.groupby("case", sort=False).agg(**figures).round(1).to_string())
    print("\nThe faults that were held least:")
    print(table.groupby(["case", "fault"]).agg(**figures).nsmallest(8, "held, %").round(1).to_string())


if __name__ == "__main__":
    main()
