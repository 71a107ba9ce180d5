"""A simulated pair of duty and standby feed pumps, whose only labels are Marcy scale readings."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from softgauge import slurry
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.simulate.dynamics import (
    AMMETER,
    DAY_S,
    DRIVE_FREQUENCY,
    FLOWMETER,
    HOUR_S,
    LEVEL,
    MINUTE_S,
    Panel,
    Run,
)
from softgauge.simulate.pump import BRIM_M, IMPELLER_LIFE_S, SOLIDS_SG, Pump, plant_feed, pump_out

PERIOD_S = MINUTE_S
ROWS_PER_DAY = DAY_S // PERIOD_S
_ROWS_PER_HOUR = HOUR_S // PERIOD_S
_WORN_OUT = 0.85


@dataclass(frozen=True)
class Events:
    changeovers: tuple[pd.Timestamp, ...]
    stops: tuple[pd.Timestamp, ...]
    restarts: tuple[pd.Timestamp, ...]
    impeller_changes: tuple[pd.Timestamp, ...]
    """When a pump takes duty with a new impeller, which was fitted while it stood by."""


@dataclass(frozen=True)
class Station:
    tags: pd.DataFrame
    """`time`; `pump_a_` and `pump_b_` `current`, `frequency` and `running`; `flow_rate`; `sump_level`."""
    lab: pd.DataFrame
    """`time` as written on the log sheet, and `feed_density` in percent solids."""
    truth: pd.DataFrame
    """`time`, the true `feed_density` (NaN in stops) and `dry_tph`, `running`, and the duty pump's `wear`."""
    events: Events


def simulate_station(days: float = 90, seed: int = 0) -> Station:
    """One row a minute, and a Marcy reading about every two hours."""
    run = Run.seeded(round(days * ROWS_PER_DAY), PERIOD_S, seed)
    running, throughput = _stops(run)
    changeovers = _changeovers(run)
    duty = np.searchsorted(changeovers, np.arange(run.rows), side="right") % 2
    wear, renewals = _wear(run, changeovers, running)
    feed = plant_feed(run, throughput)
    state = pump_out(run, feed, Pump(), wear, running)

    panel = Panel(run)
    for number, name in enumerate(("pump_a", "pump_b")):
        on = running & (duty == number)
        motor_difference = run.rng.normal(1, 0.01)  # No two motors and belt drives are alike.
        panel.record(f"{name}_current", state.current_a * motor_difference * on, AMMETER)
        panel.record(f"{name}_frequency", state.frequency_hz * on, DRIVE_FREQUENCY)
        panel.readings[f"{name}_running"] = on.astype(float)
    panel.record("flow_rate", state.flow_m3h / (1 - feed.air), FLOWMETER)
    panel.record("sump_level", 100 * state.level_m / BRIM_M, LEVEL)

    times = run.times()
    density = np.where(running, state.percent_solids, np.nan)
    truth = pd.DataFrame({"time": times, "feed_density": density, "running": running, "wear": wear})
    truth["dry_tph"] = running * state.flow_m3h * state.pulp_sg * state.percent_solids / 100
    switch = np.diff(running.astype(int), prepend=1)
    events = Events(*(tuple(times[rows]) for rows in (changeovers, switch < 0, switch > 0, renewals)))
    return Station(panel.frame(), _marcy_readings(run, state.pulp_sg, running), truth, events)


def _stops(run: Run) -> tuple[Bools, Floats]:
    """Whether the plant runs, and its share of the usual tonnage: ore goes off before the water does."""
    running, fed = np.ones(run.rows, bool), np.ones(run.rows)
    count = max(round(run.rows / ROWS_PER_DAY / 9), int(run.rows >= 2 * ROWS_PER_DAY))
    for start in (run.rng.uniform(0.05, 0.95, count) * run.rows).astype(int):
        end = start + round(run.rng.lognormal(np.log(4), 0.7) * _ROWS_PER_HOUR)
        running[start:end] = False
        fed[start - _ROWS_PER_HOUR // 2 : end] = 0
    return running, np.clip(run.mix(fed, 15 * MINUTE_S), 0.01, 1)


def _changeovers(run: Run) -> Ints:
    """Rows at which the standby pump takes duty: about weekly, or sooner so that a short run has some."""
    usual = min(7 * ROWS_PER_DAY, max(run.rows / 8, ROWS_PER_DAY / 2))
    rows = np.cumsum(run.rng.uniform(0.7, 1.3, int(run.rows / usual / 0.7) + 1) * usual).astype(np.int64)
    return rows[rows < run.rows]


def _wear(run: Run, changeovers: Ints, running: Bools) -> tuple[Floats, list[int]]:
    """The duty pump's wear, which grows with its running hours, and the rows where a new impeller starts."""
    per_row = run.period_s / IMPELLER_LIFE_S
    # Pump A starts far enough through its life to wear out near the middle of the run.
    worn = [max(_WORN_OUT - 0.25 * run.rows * per_row, 0.4), 0.05]
    wear, renewals = np.empty(run.rows), []
    for turn, (start, end) in enumerate(pairwise([0, *changeovers, run.rows])):
        if worn[turn % 2] >= _WORN_OUT:
            worn[turn % 2] = 0.0
            renewals.append(start)
        wear[start:end] = worn[turn % 2] + np.cumsum(running[start:end]) * per_row
        worn[turn % 2] = wear[end - 1]
    return wear, renewals


def _marcy_readings(run: Run, pulp_sg: Floats, running: Bools) -> pd.DataFrame:
    """An operator weighs a can of pulp near each even hour, and writes down the hour."""
    nominal = np.arange(2 * _ROWS_PER_HOUR, run.rows, 2 * _ROWS_PER_HOUR)
    minutes_late = np.clip(run.rng.normal(3, 8, len(nominal)), -25, 25)
    taken = np.minimum(nominal + np.rint(minutes_late * MINUTE_S / PERIOD_S).astype(int), run.rows - 1)
    shift = (nominal + 6 * _ROWS_PER_HOUR) // (12 * _ROWS_PER_HOUR)
    shift_bias = run.rng.normal(0, 0.004, shift.max(initial=0) + 1)[shift]  # Each zeroes the scale anew.
    weighed_sg = np.maximum(pulp_sg[taken] + shift_bias + run.rng.normal(0, 0.009, len(nominal)), 1)
    dial = np.round(2 * slurry.percent_solids(weighed_sg, SOLIDS_SG)) / 2
    kept = running[nominal] & running[taken] & (run.rng.random(len(nominal)) > 0.08)
    return pd.DataFrame({"time": run.times()[nominal[kept]], "feed_density": dial[kept]})
