"""A simulated thickener feed pump, with a density gauge to learn from.

A centrifugal pump on an induction motor empties a stirred sump up a pipeline, at the speed that holds the
level. Speed is a share of full speed throughout.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softgauge import slurry
from softgauge.core.arrays import Bools, Floats
from softgauge.simulate.dynamics import DAY_S, HOUR_S, MINUTE_S, Simulation

PERIOD_S = 10
DAY_ROWS = int(DAY_S) // PERIOD_S
FULL_SPEED_HZ = 50.0
IMPELLER_LIFE_S = 75 * DAY_S
SOLIDS_SG = 2.7
"""The figure that the plant assumes. The ore's true SG wanders about it."""
SUMP_AREA_M2 = 14.0
SUMP_HEIGHT_M = 4.5
LEVEL_SETPOINT_M = 2.2
LIFT_M = 16.0
"""The height from the sump's floor to the end of the pipe."""
PIPE_FRICTION = 7.0 / 420**2
"""Metres of head per (m3/h)^2: the pipe loses 7 m at the usual flow of 420 m3/h."""

_PROPORTIONAL_GAIN = 0.16
"""The level controller's change of speed for each metre above the setpoint."""
_RESET_TIME_S = 900.0
_MIN_SPEED = 0.5


@dataclass(frozen=True)
class CentrifugalPump:
    """A pump's curves for water at full speed with a new impeller, and its motor's nameplate.

    The `best_` figures are at the best efficiency point. Other speeds follow the affinity laws.
    """

    shutoff_head_m: float = 43.0
    best_flow_m3h: float = 520.0
    best_head_m: float = 35.0
    best_power_kw: float = 65.0
    motor_kw: float = 90.0
    full_load_a: float = 160.0
    magnetising_a: float = 55.0

    @property
    def droop(self) -> float:
        """Metres of head lost per (m3/h)^2. On water, head = shutoff head * speed^2 - droop * flow^2."""
        return (self.shutoff_head_m - self.best_head_m) / self.best_flow_m3h**2

    def speed_for(self, flow_m3h: Floats, head_m: Floats, head_ratio: Floats) -> Floats:
        """The speed at which the pump delivers this flow against this head."""
        return np.sqrt((head_m / head_ratio + self.droop * flow_m3h**2) / self.shutoff_head_m)

    def power_kw(self, speed: Floats, flow_m3h: Floats, load: Floats) -> Floats:
        """Shaft power, which on water at full speed rises in a straight line from 45% of the best point's.

        `load` is SG * head ratio / efficiency ratio, which is 1 on water.
        """
        return load * self.best_power_kw * speed**2 * (0.45 * speed + 0.55 * flow_m3h / self.best_flow_m3h)

    def current_a(self, speed: Floats, flow_m3h: Floats, load: Floats) -> Floats:
        """Motor current = sqrt(magnetising current^2 + torque current^2), or zero at a standstill."""
        turning = speed > 0
        torque_share = self.power_kw(speed, flow_m3h, load) / self.motor_kw / np.where(turning, speed, 1)
        full_torque_a = np.sqrt(self.full_load_a**2 - self.magnetising_a**2)
        return turning * np.hypot(self.magnetising_a, torque_share * full_torque_a)


def derating(percent_solids: Floats, coarseness: Floats, wear: Floats) -> tuple[Floats, Floats]:
    """The head ratio and the efficiency ratio, each against a new pump on water.

    `coarseness` is 1 for the usual grind. `wear` is 0 for a new impeller, and 1 at the end of its life.
    """
    solids_loss = 0.0018 * percent_solids * coarseness
    head_ratio = (1 - solids_loss) * (1 - 0.08 * wear)
    efficiency_ratio = (1 - 1.1 * solids_loss) * (1 - 0.11 * wear)
    return head_ratio, efficiency_ratio


@dataclass(frozen=True)
class SumpFeed:
    """What arrives at the sump, each [rows]. No instrument sees any of it."""

    flow_m3h: Floats
    percent_solids: Floats
    solids_sg: Floats
    coarseness: Floats
    air: Floats
    """Froth that reaches the pump, as a share of the volume."""


@dataclass(frozen=True)
class SumpState:
    """The true state of the sump and its running pump, each [rows]."""

    level_m: Floats
    frequency_hz: Floats
    current_a: Floats
    flow_m3h: Floats
    """The flow of pulp alone. A flowmeter also counts the air."""
    percent_solids: Floats
    pulp_sg: Floats


def plant_feed(sim: Simulation, throughput: Floats | float = 1.0) -> SumpFeed:
    """Ore and water that vary independently, so that a high flow may be either rich or dilute.

    `throughput` is the share of the usual tonnage. Of the water, 60% flows even with no ore.
    """
    log_tonnage = (
        sim.setpoint(0.14, 3 * HOUR_S) + sim.wander(0.06, 2 * HOUR_S) + sim.wander(0.04, 15 * MINUTE_S)
    )
    solids_tph = 170 * np.exp(sim.lag(log_tonnage, 6 * MINUTE_S))
    log_dilution = sim.setpoint(0.10, 2 * HOUR_S) + sim.wander(0.05, HOUR_S) + sim.wander(0.02, 3 * MINUTE_S)
    hosing_m3h = 45 * sim.upsets(every_s=8 * HOUR_S, lasting_s=15 * MINUTE_S)
    water_m3h = (270 + 0.5 * solids_tph) * np.exp(sim.lag(log_dilution, 2 * MINUTE_S)) + hosing_m3h
    solids_tph *= throughput
    water_m3h *= 0.6 + 0.4 * throughput
    solids_sg = SOLIDS_SG + sim.wander(0.03, 2 * DAY_S)
    return SumpFeed(
        flow_m3h=water_m3h + solids_tph / solids_sg,
        percent_solids=100 * solids_tph / (solids_tph + water_m3h),
        solids_sg=solids_sg,
        coarseness=sim.factor(0.15, 8 * HOUR_S),
        air=0.012 * sim.factor(0.3, 3 * HOUR_S),
    )


def pump_out(sim: Simulation, feed: SumpFeed, wear: Floats, running: Bools) -> SumpState:
    """Run the sump and its pump. While `running` is false, nothing arrives and the pump stands still."""
    pump = CentrifugalPump()
    # Solids change the head little, so the feed's density stands in for the sump's in the level loop.
    head_ratio, _ = derating(sim.lag(feed.percent_solids, 4 * MINUTE_S), feed.coarseness, wear)
    head_ratio *= 1 - 1.5 * feed.air
    friction = PIPE_FRICTION * sim.factor(0.05, 2 * DAY_S)  # Scale and settled sand come and go.
    level_m, speed, flow_m3h, sg = _hold_level(
        sim.period_s,
        inflows_m3h=feed.flow_m3h * running,
        inflow_sgs=slurry.pulp_sg(feed.percent_solids, feed.solids_sg),
        shutoff_heads_m=head_ratio * pump.shutoff_head_m,
        resistances=head_ratio * pump.droop + friction,
    )
    percent_solids = slurry.percent_solids(sg, feed.solids_sg)
    head_ratio, efficiency_ratio = derating(percent_solids, feed.coarseness, wear)
    drag = 1 + sim.wander(0.004, 6 * HOUR_S) + sim.daily(0.002)  # Gland, belts and winding temperature.
    load = sg * (1 - feed.air) * head_ratio / efficiency_ratio * drag
    current_a = pump.current_a(speed, flow_m3h, load)
    return SumpState(level_m, speed * FULL_SPEED_HZ, current_a, flow_m3h, percent_solids, sg)


def _hold_level(
    period_s: float, inflows_m3h: Floats, inflow_sgs: Floats, shutoff_heads_m: Floats, resistances: Floats
) -> Floats:
    """Step a PI level controller and the sump. Returns [4, rows]: level in m, speed, flow in m3/h and SG.

    Pump and pipe:  shutoff head * speed^2 = lift - level + resistance * flow^2
    Volume:         area * d(level)/dt = inflow - flow
    Mass:           area * level * d(SG)/dt = inflow * (inflow SG - SG)
    """
    level = LEVEL_SETPOINT_M
    sg = float(inflow_sgs[0])
    # The integral term starts at the speed that balances the first inflow.
    integral = math.sqrt((LIFT_M - level + resistances[0] * inflows_m3h[0] ** 2) / shutoff_heads_m[0])
    metres_per_m3h = period_s / HOUR_S / SUMP_AREA_M2
    history = np.empty((len(inflows_m3h), 4))
    series = (map(float, values) for values in (inflows_m3h, inflow_sgs, shutoff_heads_m, resistances))
    for row, (inflow, inflow_sg, shutoff_head, resistance) in enumerate(zip(*series, strict=True)):
        speed = flow = 0.0
        if inflow > 0:
            proportional = _PROPORTIONAL_GAIN * (level - LEVEL_SETPOINT_M)
            speed = min(max(integral + proportional, _MIN_SPEED), 1.0)
            # It follows the limited speed, and so cannot wind up.
            integral += (speed - integral) * period_s / _RESET_TIME_S
            flow = math.sqrt(max(shutoff_head * speed**2 - (LIFT_M - level), 0.0) / resistance)
        history[row] = level, speed, flow, sg
        level = min(level + (inflow - flow) * metres_per_m3h, SUMP_HEIGHT_M)
        sg += (inflow_sg - sg) * inflow * metres_per_m3h / level
    return history.T


def simulate_pump(rows: int = 8640, seed: int = 0) -> pd.DataFrame:
    """`time`, `pump_current` (A), `pump_frequency` (Hz), `flow_rate` (m3/h), `feed_density` (% solids)."""
    sim = Simulation(rows, PERIOD_S, seed)
    feed = plant_feed(sim)
    wear = (sim.rng.uniform(0.1, 0.6) + sim.seconds / IMPELLER_LIFE_S) % 1
    sump = pump_out(sim, feed, wear, running=np.ones(rows, bool))
    sim.record("pump_current", sump.current_a)
    sim.record("pump_frequency", sump.frequency_hz)
    sim.record("flow_rate", sump.flow_m3h / (1 - feed.air))
    # The gauge measures SG, and shows it as percent solids for the assumed ore.
    sim.record("feed_density", slurry.percent_solids(sump.pulp_sg, SOLIDS_SG))
    return sim.frame()


def simulate_thickener(rows: int) -> pd.DataFrame:
    """`simulate_pump`, with `flocculant_kgh`, which an operator sets without knowing the tonnage."""
    sim = Simulation(rows, PERIOD_S, seed=1)
    dose_kgh = sim.lag(4.5 * np.exp(sim.setpoint(0.2, 4 * HOUR_S)), 2 * MINUTE_S) * sim.factor(0.01, MINUTE_S)
    return simulate_pump(rows).assign(flocculant_kgh=dose_kgh.round(2))
