"""How an instrument departs from the truth: drift, noise, spikes, dropouts and rounding."""

from dataclasses import dataclass

import numpy as np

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


AMMETER = Instrument(noise=0.6, drift=0.003, decimals=1)
DRIVE_FREQUENCY = Instrument(noise=0.02, drift=0.0, decimals=2, spikes=False)
FLOWMETER = Instrument(noise=4.0, drift=0.007, decimals=1)
