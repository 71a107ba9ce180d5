"""How an instrument departs from the truth: drift, noise, spikes, dropouts and rounding."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from softgauge.signals import Floats
from softgauge.simulate.dynamics import DAY_S, HOUR_S, Run

_SPIKE_SHARE = 0.0005


@dataclass(frozen=True)
class Instrument:
    noise: float
    """Standard deviation of each reading, in the tag's unit."""
    drift: float
    """Standard deviation of the calibration, as a share of the reading. It changes over days."""
    decimals: int
    spikes: bool = True
    top: float = np.inf
    """The top of the transmitter's range. The bottom is zero."""

    def read(self, truth: Floats, run: Run) -> Floats:
        """What the historian records: [rows], NaN during dropouts. A true zero reads zero."""
        reading = truth * (1 + run.wander(self.drift, 3 * DAY_S)) + run.rng.normal(0, self.noise, run.rows)
        if self.spikes:
            hit = run.rng.integers(run.rows, size=run.rng.binomial(run.rows, _SPIKE_SHARE))
            reading[hit] *= 1 + run.rng.choice([-1, 1], len(hit)) * run.rng.uniform(0.1, 0.5, len(hit))
        reading[truth == 0] = 0
        reading[run.spells(every_s=8 * HOUR_S, lasting_s=60) > 0] = np.nan
        return np.clip(reading, 0, self.top).round(self.decimals)


@dataclass(frozen=True)
class Panel:
    """Collects a plant's readings, so that each true series can be dropped once it has been read."""

    run: Run
    readings: dict[str, Floats] = field(default_factory=dict)

    def record(self, tag: str, truth: Floats, instrument: Instrument) -> None:
        self.readings[tag] = instrument.read(truth, self.run)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({"time": self.run.times(), **self.readings}, copy=False)


AMMETER = Instrument(noise=0.6, drift=0.003, decimals=1)
DRIVE_FREQUENCY = Instrument(noise=0.02, drift=0.0, decimals=2, spikes=False)
LEVEL = Instrument(noise=0.6, drift=0.005, decimals=1, top=100)
DENSITY_GAUGE = Instrument(noise=0.2, drift=0.004, decimals=2, spikes=False, top=100)
FLOWMETER = Instrument(noise=4.0, drift=0.007, decimals=1)
