"""Puts the exported function block through the faults of `faults.py`, beside the sensor that it came from.

    python benchmarks/block_faults.py [DATA_FOLDER] [--plant NAME] [--seed N] [--sensors FOLDER]

Each plant is fitted with the recipe `equation`, and the pump once more with its physics. The block's own
calculation runs in single precision. Both are judged as in `faults.py`, by the sensor's interval.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import faults
import numpy as np
import pandas as pd

import softgauge
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import NEVER, parse_duration
from softgauge.exporting.block_export import BlockExport
from softgauge.exporting.calls import recorded_calls
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples

PUMP = {"current": "pump_current", "speed": "pump_frequency", "flow": "flow_rate"}


class ByTag:
    """A sensor whose inputs seem to be its plant tags, since faults strike those and not derived inputs."""

    def __init__(self, sensor: "softgauge.Sensor") -> None:
        self.sensor = sensor
        wiring = replace(sensor.cleaner.wiring, running=None)
        shares = Counter()
        for name, share in zip(sensor.inputs, sensor.influence.importance, strict=True):
            shares.update(dict.fromkeys(wiring.keeping([name]).tags, share))
        self.inputs = tuple(shares)
        self.influence = SimpleNamespace(importance=np.array([*shares.values()]))

    def __getattr__(self, name: str) -> object:
        return getattr(self.sensor, name)


class BlockAsSensor(ByTag):
    """The same, with the block's estimates and qualities in place of the sensor's."""

    def __init__(self, sensor: "softgauge.Sensor") -> None:
        super().__init__(sensor)
        self.block = BlockExport(sensor, sensor_id="").block

    def predict(self, tags: pd.DataFrame, lab: pd.DataFrame | None, lab_delay: str | None) -> pd.DataFrame:
        results = NO_RESULTS
        if lab is not None:
            sampled = lab["time"].dt.as_unit("ns").astype("int64")
            results = LabResults.of(sampled, lab[self.sensor.target]).with_arrival_times(
                parse_duration(lab_delay)
            )
        _, calls = recorded_calls(self.block, read_samples(tags, ReadOptions()), results, -NEVER)
        found = self.block.calculation.run(calls, ["Estimate", "Quality"])
        quality = np.array(["bad", "uncertain", "good"])[found["Quality"]]
        return self.sensor.predict(tags).assign(estimate=found["Estimate"], quality=quality)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--plant", action="append", help="run only this plant (repeatable)")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated plants")
    parser.add_argument("--sensors", type=Path, help="keep fitted sensors here, and use those that are")
    arguments = parser.parse_args()
    makers, figures = faults.plants(arguments.folder, arguments.seed), {}
    pump = makers[f"pump-{arguments.seed}"]
    makers[f"pump-physics-{arguments.seed}"] = lambda: replace(pump(), options={"pump": PUMP})
    faults.ONE_TAG["times 1.08"] = lambda x, past: 1.08 * x
    for name in arguments.plant or makers:
        plant = makers[name]()
        plant = replace(plant, options=plant.options | {"recipe": "equation"})
        sensor = faults.kept_sensor(plant, arguments.sensors and arguments.sensors / name)
        for label, judged in ("sensor", ByTag(sensor)), ("block", BlockAsSensor(sensor)):
            shares, counts, _ = faults.measure(plant, judged, with_faults=True)
            misleading = sum(count > faults.ALLOWED for count in counts.values())
            figures[name, label] = counts | shares | {f"faults over {faults.ALLOWED} rows": misleading}
    print(pd.DataFrame(figures).to_string(float_format="{:.0f}".format))


if __name__ == "__main__":
    main()
