"""What every simulated plant is built from: a clock, disturbances, lags, dead times and instruments."""

from pathlib import Path

import numpy as np
import pandas as pd

from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86400
MAX_ROWS = 2_000_000
"""The circuit's readings then take about 1 GB."""

_INSTRUMENTS = pd.read_csv(Path(__file__).with_name("instruments.csv"), index_col="tag")
"""The instrument list of all three plants, with a row for each tag.

| Column | Meaning |
|---|---|
| `noise` | the standard deviation of each reading, in the tag's `unit` |
| `drift` | the standard deviation of the calibration, as a share of the reading; it changes over days |
| `decimals` | how many the historian keeps |
| `spikes` | whether one reading in 2,000 is off by 10% to 50% |
| `full_scale` | the top of the transmitter's range, whose bottom is zero |
"""


def check_rows(rows: int) -> None:
    """Refuse a number of rows that cannot be simulated."""
    if not 1 <= rows <= MAX_ROWS:
        raise UserError(f"Cannot simulate {rows:,} rows.", f"Use `rows=` from 1 to {MAX_ROWS:,}.")


def _first_order_lag(series: Floats, decay: float) -> Floats:
    """y[0] = x[0], and y[t] = decay y[t - 1] + (1 - decay) x[t]. SciPy's filter is slow to import."""
    return pd.Series(series, copy=False).ewm(alpha=1 - decay, adjust=False).mean().to_numpy(copy=True)


class Simulation:
    """One run of a plant: its clock, its random numbers and the readings so far. Every series is [rows]."""

    def __init__(self, rows: int, period_s: int, seed: int) -> None:
        check_rows(rows)
        if seed < 0:
            raise UserError(f"The seed {seed} is negative.", "Set `seed=` to 0 or more.")
        self.rows = rows
        self.period_s = period_s
        self.rng = np.random.default_rng(seed)
        self.seconds = np.arange(rows, dtype=float) * period_s
        self.times = pd.date_range("2025-01-06", periods=rows, freq=f"{period_s}s", unit="ns")
        self.readings: dict[str, Floats] = {}

    def wander(self, sd: float, time_constant_s: float) -> Floats:
        """A disturbance about zero with this standard deviation: a stationary AR(1) process."""
        decay = np.exp(-self.period_s / time_constant_s)
        noise = sd * self.rng.standard_normal(self.rows)
        # The lag shrinks white noise by this factor, but passes the first row as it is.
        noise[1:] *= np.sqrt(1 - decay**2) / (1 - decay)
        return _first_order_lag(noise, decay)

    def factor(self, sd: float, time_constant_s: float) -> Floats:
        """A positive disturbance about 1, whose logarithm wanders."""
        return np.exp(self.wander(sd, time_constant_s))

    def setpoint(self, reach: float, every_s: float) -> Floats:
        """An operator's setting: held, and moved within +-`reach` of zero on average once in `every_s`."""
        moves_so_far = np.cumsum(self.rng.random(self.rows) < self.period_s / every_s)
        return self.rng.uniform(-reach, reach, moves_so_far[-1] + 1)[moves_so_far]

    def upsets(self, every_s: float, lasting_s: float) -> Floats:
        """1 during upsets, which come as a Poisson process, and otherwise 0. Both times are means."""
        upset = np.zeros(self.rows)
        count = self.rng.poisson(self.rows * self.period_s / every_s)
        lengths = np.ceil(self.rng.exponential(lasting_s / self.period_s, count)).astype(int)
        for start, length in zip(self.rng.integers(self.rows, size=count), lengths, strict=True):
            upset[start : start + length] = 1
        return upset

    def daily(self, amplitude: float, peak_hour: float = 15) -> Floats:
        """A cycle of 24 hours about zero."""
        return amplitude * np.cos(2 * np.pi * (self.seconds - peak_hour * HOUR_S) / DAY_S)

    def lag(self, inflow: Floats, residence_s: float) -> Floats:
        """What leaves a stirred tank that starts in balance: residence * d(out)/dt = in - out."""
        return inflow[0] + _first_order_lag(inflow - inflow[0], np.exp(-self.period_s / residence_s))

    def surge(self, flow: Floats, time_constant_s: float) -> Floats:
        """How far a flow is above its recent mean, which is what a level loop has yet to catch up with."""
        return flow - self.lag(flow, time_constant_s)

    def delay(self, inflow: Floats, dead_time_s: float) -> Floats:
        """What leaves a belt or a pipe that starts in balance: out(t) = in(t - dead time)."""
        dead_rows = round(dead_time_s / self.period_s)
        return np.pad(inflow, (dead_rows, 0), "edge")[: self.rows]

    def record(self, tag: str, truth: Floats) -> None:
        """Keep what the tag's instrument reads: truth * calibration + noise, and NaN in dropouts."""
        instrument = _INSTRUMENTS.loc[tag]
        calibration = 1 + self.wander(instrument.drift, 3 * DAY_S)
        reading = truth * calibration + self.rng.normal(0, instrument.noise, self.rows)
        if instrument.spikes:
            count = self.rng.binomial(self.rows, 1 / 2000)
            spiked = self.rng.integers(self.rows, size=count)
            reading[spiked] *= 1 + self.rng.choice([-1, 1], count) * self.rng.uniform(0.1, 0.5, count)
        reading[truth == 0] = 0
        reading[self.upsets(every_s=8 * HOUR_S, lasting_s=60) > 0] = np.nan
        self.readings[tag] = reading.clip(0, instrument.full_scale).round(instrument.decimals)

    def frame(self) -> pd.DataFrame:
        """`time`, and then the tags in the order that they were recorded."""
        return pd.DataFrame({"time": self.times, **self.readings}, copy=False)
