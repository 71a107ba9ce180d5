"""What every simulated plant is built from: a clock, disturbances, mixing, dead time and instruments."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86400
MAX_ROWS = 2_000_000
START = pd.Timestamp("2025-01-06")
_SPIKE_SHARE = 0.0005


def check_rows(rows: int) -> None:
    if not 1 <= rows <= MAX_ROWS:
        raise UserError(f"Cannot simulate {rows:,} rows. Ask for 1 to {MAX_ROWS:,}.")


def _lagged(series: Floats, keep: float) -> Floats:
    """A first-order lag that starts at the first value. SciPy's is slow to import."""
    return pd.Series(series, copy=False).ewm(alpha=1 - keep, adjust=False).mean().to_numpy(copy=True)


@dataclass(frozen=True)
class Run:
    """One simulation's clock and its source of chance. Every series is [rows]."""

    rows: int
    period_s: int
    rng: np.random.Generator

    @classmethod
    def seeded(cls, rows: int, period_s: int, seed: int) -> "Run":
        check_rows(rows)
        if seed < 0:
            raise UserError(f"The seed {seed} is negative. Give 0 or more.")
        return cls(rows, period_s, np.random.default_rng(seed))

    def seconds(self) -> Floats:
        return np.arange(self.rows, dtype=float) * self.period_s

    def times(self) -> pd.DatetimeIndex:
        return pd.date_range(START, periods=self.rows, freq=f"{self.period_s}s", unit="ns")

    def wander(self, spread: float, memory_s: float) -> Floats:
        """A disturbance about zero with this standard deviation, which forgets its past over `memory_s`."""
        keep = np.exp(-self.period_s / memory_s)
        kicks = spread * self.rng.standard_normal(self.rows)
        kicks[1:] *= np.sqrt(1 - keep**2) / (1 - keep)  # The first is whole, so row 0 has the right spread.
        return _lagged(kicks, keep)

    def moves(self, reach: float, every_s: float) -> Floats:
        """An operator's setpoint: held, then moved within +-`reach`, on average once in `every_s`."""
        move = np.cumsum(self.rng.random(self.rows) < self.period_s / every_s)
        return self.rng.uniform(-reach, reach, move[-1] + 1)[move]

    def spells(self, every_s: float, lasting_s: float) -> Floats:
        """1 during upsets that come at random, otherwise 0. Both times are means."""
        upset = np.zeros(self.rows)
        count = self.rng.poisson(self.rows * self.period_s / every_s)
        lengths = np.ceil(self.rng.exponential(lasting_s / self.period_s, count)).astype(int)
        for start, length in zip(self.rng.integers(self.rows, size=count), lengths, strict=True):
            upset[start : start + length] = 1
        return upset

    def daily(self, amplitude: float, peak_hour: float = 15) -> Floats:
        return amplitude * np.cos(2 * np.pi * (self.seconds() - peak_hour * HOUR_S) / DAY_S)

    def mix(self, inflow: Floats, residence_s: float) -> Floats:
        """What leaves a stirred tank that starts in balance. All that goes in comes out."""
        keep = np.exp(-self.period_s / residence_s)
        return inflow[0] + _lagged(inflow - inflow[0], keep)

    def delay(self, inflow: Floats, dead_time_s: float) -> Floats:
        """What leaves a belt or a pipe that starts in balance."""
        shift = min(round(dead_time_s / self.period_s), self.rows)
        return np.concatenate([np.full(shift, inflow[0]), inflow[: self.rows - shift]])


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
