"""Which instrument the drift alarm names when one drifts, on the simulated pump station.

    python benchmarks/drift.py [--stations 5] [--first-seed 10]

Each sensor is fitted on eight days of Marcy readings. One instrument's scale or zero then drifts for a day,
and stays there for three more. The alarm is read every four hours, and a case counts as wrong if any reading
names only sound instruments. In the controls none drifts, and the lab is either biased, or true for 16 days.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import softgauge
from softgauge.core.labs import LabResults
from softgauge.core.signals import Block
from softgauge.core.times import DAY, HOUR
from softgauge.live.serving.estimator import NOT_MOVED, Estimator
from softgauge.sensor.advice import drifted_inputs
from softgauge.sensor.sensor import Sensor
from softgauge.simulate.station import ROWS_PER_DAY, Station, simulate_station

FITTED, WATCHED, BETWEEN_READINGS = 8 * ROWS_PER_DAY, 4 * ROWS_PER_DAY, ROWS_PER_DAY // 6
DUTY = {
    "duty_current": "pump_a_current if pump_a_running else pump_b_current",
    "duty_speed": "pump_a_frequency if pump_a_running else pump_b_frequency",
}
PUMP = {"current": "duty_current", "speed": "duty_speed", "flow": "flow_rate"}
SENSORS = {
    "plant tags": {},
    "with duty tags": {"derived": DUTY},
    "duty tags in their place": {"derived": DUTY, "inputs": [*DUTY, "flow_rate", "sump_level"]},
    "[pump]": {"derived": DUTY, "pump": PUMP},
}
DRIFTS = [
    *(("current", factor, 0) for factor in (0.88, 0.94, 1.06, 1.12)),
    *(("frequency", factor, 0) for factor in (0.94, 0.97, 1.03, 1.06)),
    *(("flow_rate", factor, 0) for factor in (0.75, 0.88, 1.12)),
    ("flow_rate", 1, 100),
    ("sump_level", 1, 20),
    *(("no tag", 1, bias) for bias in (0, -5, 5)),
]
"""An instrument, a factor and an offset. For no tag, the offset is the lab's."""


def fitted(station: Station, knowledge: dict) -> Sensor:
    tags, lab = station.tags[:FITTED], station.lab
    common = {"running": "pump_a_running or pump_b_running", "lab_delay": "30min", "budget": "quick"}
    results = lab[lab["time"] < tags["time"].max()]
    return softgauge.fit(tags, "feed_density", lab=results, workers=1, **common, **knowledge)


def drifting_tag(station: Station, instrument: str) -> str:
    """A pump's instrument is that of the pump that runs most once the drift is whole."""
    on_a = station.tags["pump_a_running"][FITTED + ROWS_PER_DAY : FITTED + WATCHED].mean() > 0.5
    return (
        f"pump_{'a' if on_a else 'b'}_{instrument}" if instrument in ("current", "frequency") else instrument
    )


def alarms(
    station: Station, sensor: Sensor, tag: str, factor: float, offset: float, rows: int
) -> Iterator[tuple[str | None, str]]:
    """At each reading, the clause that blames, and the one that lists the inputs that have moved."""
    tags, lab = station.tags[FITTED : FITTED + rows].copy(), station.lab
    times, sampled = (each["time"].to_numpy("M8[ns]").astype(np.int64) for each in (tags, lab))
    values = lab["feed_density"].to_numpy()
    if tag in tags:
        tags[tag] += np.minimum((times - times[0]) / DAY, 1) * ((factor - 1) * tags[tag] + offset)
    else:
        values = values + np.minimum((sampled - times[0]) / DAY, 1) * offset
    results = LabResults.of(sampled, values, sampled + HOUR // 2)[sampled > times[0]]
    estimator = Estimator("", sensor, None, sensor.tags, list(range(len(sensor.tags))))
    position = replace(estimator.start(), state=sensor.receive(sensor.start(), results))
    block = Block(times, tags[list(sensor.tags)].to_numpy())
    moved = NOT_MOVED
    for start in range(0, rows, BETWEEN_READINGS):
        position = estimator.step(position, block[start : start + BETWEEN_READINGS])[0]
        moved = moved.updated(sensor, position, start)
        yield drifted_inputs(sensor, position.state), "".join(moved.signs(sensor))


def outcome(sensor: Sensor, readings: Iterable[str | None], tag: str) -> str:
    named = [{name for name in sensor.tags if name in text} for text in readings if text]
    if any(tag not in each for each in named):
        return "wrong"
    return "alone" if {tag} in named else "with others" if named else "silent"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stations", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=10)
    arguments, cases = parser.parse_args(), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.stations):
        station = simulate_station(24, seed)
        for name, knowledge in SENSORS.items():
            sensor = fitted(station, knowledge)
            for instrument, factor, offset in DRIFTS:
                tag = drifting_tag(station, instrument)
                rows = WATCHED if (factor, offset) != (1, 0) else len(station.tags) - FITTED
                clauses = zip(*alarms(station, sensor, tag, factor, offset, rows), strict=True)
                found = [outcome(sensor, readings, tag) for readings in clauses]
                cases.append((name, f"{instrument} x {factor} {offset:+}", *found))
    table = pd.DataFrame(cases, columns=["sensor", "drift", "points at", "moved away"])
    for by, clause in ("drift", "points at"), ("sensor", "points at"), ("drift", "moved away"):
        print(pd.crosstab(table[by], table[clause], margins=True), end="\n\n")


if __name__ == "__main__":
    main()
