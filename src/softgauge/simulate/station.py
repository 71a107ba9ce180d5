"""A simulated pair of duty and standby feed pumps, whose only lab results are Marcy scale readings.

A row is a minute, so a count of rows here is also a time in minutes.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from softgauge import slurry
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.simulate.dynamics import MINUTE_S, Simulation
from softgauge.simulate.pump import IMPELLER_LIFE_S, SOLIDS_SG, SUMP_HEIGHT_M, plant_feed, pump_out

_ROWS_PER_HOUR = 60
ROWS_PER_DAY = 24 * _ROWS_PER_HOUR
_WORN_OUT = 0.85
"""The wear at which an impeller is replaced, the next time that its pump stands by."""


@dataclass(frozen=True)
class StationEvents:
    """When things happened at the station."""

    changeovers: tuple[pd.Timestamp, ...]
    stops: tuple[pd.Timestamp, ...]
    restarts: tuple[pd.Timestamp, ...]
    impeller_changes: tuple[pd.Timestamp, ...]
    """When a pump takes duty with a new impeller."""


@dataclass(frozen=True)
class Station:
    """A simulated station's records, and the truth to score an estimate against."""

    tags: pd.DataFrame
    """`time`; `pump_a_` and `pump_b_` `current`, `frequency` and `running`; `flow_rate`; `sump_level`."""
    lab: pd.DataFrame
    """`time` as written on the log sheet, and `feed_density` in percent solids."""
    truth: pd.DataFrame
    """`time`, the true `feed_density` (NaN in stops) and `dry_tph`, `running`, and the duty pump's `wear`."""
    events: StationEvents


def simulate_station(days: float = 90, seed: int = 0) -> Station:
    """One row a minute, and a Marcy reading about every two hours."""
    sim = Simulation(round(days * ROWS_PER_DAY), MINUTE_S, seed)
    running, throughput = _stops(sim)
    changeovers = _changeovers(sim)
    duty_pump = changeovers.searchsorted(np.arange(sim.rows), side="right") % 2
    wear, new_impellers = _wear(sim, changeovers, running)
    feed = plant_feed(sim, throughput)
    sump = pump_out(sim, feed, wear, running)

    for number, name in enumerate(("pump_a", "pump_b")):
        on = running & (duty_pump == number)
        motor_factor = sim.rng.normal(1, 0.01)  # No two motors and belt drives are alike.
        sim.record(f"{name}_current", sump.current_a * motor_factor * on)
        sim.record(f"{name}_frequency", sump.frequency_hz * on)
        sim.readings[f"{name}_running"] = on.astype(float)
    sim.record("flow_rate", sump.flow_m3h / (1 - feed.air))
    sim.record("sump_level", 100 * sump.level_m / SUMP_HEIGHT_M)

    truth = {
        "time": sim.times,
        "feed_density": np.where(running, sump.percent_solids, np.nan),
        "running": running,
        "wear": wear,
        "dry_tph": running * sump.flow_m3h * sump.pulp_sg * sump.percent_solids / 100,
    }
    switched = np.diff(running.astype(int), prepend=1)
    event_rows = changeovers, switched < 0, switched > 0, new_impellers
    events = StationEvents(*(tuple(sim.times[rows]) for rows in event_rows))
    return Station(sim.frame(), _marcy_readings(sim, sump.pulp_sg, running), pd.DataFrame(truth), events)


def _stops(sim: Simulation) -> tuple[Bools, Floats]:
    """Whether the plant runs, and its share of the usual tonnage.

    It stops about every nine days, and at least once in a run of two days. A stop lasts about four hours,
    and the ore goes off half an hour before it.
    """
    running = np.ones(sim.rows, bool)
    ore_on = np.ones(sim.rows)
    days = sim.rows / ROWS_PER_DAY
    count = max(round(days / 9), int(days >= 2))
    for start in (sim.rng.uniform(0.05, 0.95, count) * sim.rows).astype(int):
        end = start + round(sim.rng.lognormal(np.log(4), 0.7) * _ROWS_PER_HOUR)
        running[start:end] = False
        ore_on[start - 30 : end] = 0
    return running, sim.lag(ore_on, 15 * MINUTE_S).clip(0.01, 1)


def _changeovers(sim: Simulation) -> Ints:
    """Rows at which the standby pump takes duty: about weekly, or sooner so that a short run has some."""
    usual_turn = np.clip(sim.rows / 8, ROWS_PER_DAY / 2, 7 * ROWS_PER_DAY)
    turns = sim.rng.uniform(0.7, 1.3, int(sim.rows / usual_turn / 0.7) + 1) * usual_turn
    rows = turns.cumsum().astype(np.int64)
    return rows[rows < sim.rows]


def _wear(sim: Simulation, changeovers: Ints, running: Bools) -> tuple[Floats, list[int]]:
    """The duty pump's wear, which grows with its running hours, and the rows where a new impeller starts."""
    wear_per_row = sim.period_s / IMPELLER_LIFE_S
    # Pump A starts far enough through its life to wear out near the middle of the run.
    duty_wear = max(_WORN_OUT - 0.25 * sim.rows * wear_per_row, 0.4)
    standby_wear = 0.05
    wear = np.empty(sim.rows)
    new_impellers = []
    for start, end in pairwise([0, *changeovers, sim.rows]):
        if duty_wear >= _WORN_OUT:
            duty_wear = 0.0
            new_impellers.append(start)
        wear[start:end] = duty_wear + running[start:end].cumsum() * wear_per_row
        duty_wear, standby_wear = standby_wear, wear[end - 1]
    return wear, new_impellers


def _marcy_readings(sim: Simulation, pulp_sg: Floats, running: Bools) -> pd.DataFrame:
    """An operator weighs a can of pulp near each even hour, and writes down the hour. 8% are skipped."""
    written = np.arange(2 * _ROWS_PER_HOUR, sim.rows, 2 * _ROWS_PER_HOUR)
    count = len(written)
    minutes_late = sim.rng.normal(3, 8, count).clip(-25, 25)
    taken = np.minimum(written + minutes_late.round().astype(int), sim.rows - 1)
    shift = (written + 6 * _ROWS_PER_HOUR) // (12 * _ROWS_PER_HOUR)
    shift_bias = sim.rng.normal(0, 0.004, shift.max(initial=0) + 1)[shift]  # Each shift zeroes the scale.
    weighed_sg = np.maximum(pulp_sg[taken] + shift_bias + sim.rng.normal(0, 0.009, count), 1)
    dial = np.round(2 * slurry.percent_solids(weighed_sg, SOLIDS_SG)) / 2  # It is read to 0.5% solids.
    kept = running[written] & running[taken] & (sim.rng.random(count) > 0.08)
    return pd.DataFrame({"time": sim.times[written[kept]], "feed_density": dial[kept]})
