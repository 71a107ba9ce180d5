"""A simulated concentrator whose tails feed a thickener: 58 tags and the thickener's dry feed rate.

Ore passes feeders, a SAG mill, a ball mill closed by cyclones, a conditioner and four flotation cells.
The functions below follow that order. Each records its area's tags, in the units of `instruments.csv`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from softgauge.core.arrays import Floats
from softgauge.simulate.dynamics import DAY_S, HOUR_S, MINUTE_S, Simulation
from softgauge.simulate.pump import (
    FULL_SPEED_HZ,
    LEVEL_SETPOINT_M,
    LIFT_M,
    PIPE_FRICTION,
    SOLIDS_SG,
    CentrifugalPump,
    derating,
)

PERIOD_S = 5
BELT_S = 90
"""The dead time from the belt scale to the SAG mill."""
TAILS_LINE_S = 75
"""The dead time from the tails pump to the thickener."""
_ROCK_RESIDENCE_S = 14 * MINUTE_S
"""How long coarse rock stays in the SAG mill."""
_REGRIND_S = 9 * MINUTE_S
"""How long the cyclones' underflow stays in the ball mill, over all its passes."""
_ASSAY_CYCLE_S = 10 * MINUTE_S
_CYCLONE_PUMP = CentrifugalPump(
    shutoff_head_m=52,
    best_flow_m3h=750,
    best_head_m=43,
    best_power_kw=120,
    motor_kw=200,
    full_load_a=345,
    magnetising_a=110,
)


@dataclass(frozen=True)
class Stream:
    """A flow of dry solids and water, each [rows]. Every operation conserves both."""

    solids_tph: Floats
    water_m3h: Floats

    @property
    def flow_m3h(self) -> Floats:
        return self.water_m3h + self.solids_tph / SOLIDS_SG

    @property
    def percent_solids(self) -> Floats:
        return 100 * self.solids_tph / (self.solids_tph + self.water_m3h)

    @property
    def pulp_sg(self) -> Floats:
        return (self.solids_tph + self.water_m3h) / self.flow_m3h

    def __add__(self, other: "Stream") -> "Stream":
        return Stream(self.solids_tph + other.solids_tph, self.water_m3h + other.water_m3h)

    def diluted(self, water_m3h: Floats) -> "Stream":
        return Stream(self.solids_tph, self.water_m3h + water_m3h)

    def split(self, solids_share: Floats, water_share: Floats | float = 0.0) -> tuple["Stream", "Stream"]:
        """The part with these shares, and the rest."""
        part = Stream(self.solids_tph * solids_share, self.water_m3h * water_share)
        return part, Stream(self.solids_tph - part.solids_tph, self.water_m3h - part.water_m3h)

    def through(self, sim: Simulation, dead_time_s: float, residence_s: float) -> "Stream":
        """The stream after a pipe or a belt, and then a stirred vessel."""
        parts = self.solids_tph, self.water_m3h
        return Stream(*(sim.lag(sim.delay(part, dead_time_s), residence_s) for part in parts))


def simulate_circuit(rows: int = 200_000, seed: int = 0) -> pd.DataFrame:
    """`time`, 58 input tags in the order of the flowsheet, and the target `feed_rate` in dry t/h."""
    sim = Simulation(rows, PERIOD_S, seed)
    run_circuit(sim)
    return sim.frame()


def run_circuit(sim: Simulation) -> tuple[Stream, ...]:
    """Take ore through the flowsheet. Returns the ore, and then the pebbles, concentrate and tails."""
    hardness = np.exp(sim.lag(sim.wander(0.12, 6 * HOUR_S), 10 * MINUTE_S))  # 1 for the usual ore.
    ore = _feeders(sim)
    pulp, pebbles = _sag_mill(sim, ore, hardness)
    pulp = _ball_mill(sim, pulp, sim.lag(hardness, 10 * MINUTE_S))
    pulp, concentrate = _flotation(sim, pulp)
    pulp = _tails_pump(sim, pulp)
    _thickener(sim, pulp.solids_tph)
    _utilities(sim)
    sim.record("feed_rate", pulp.solids_tph)
    return ore, pebbles, concentrate, pulp


def _feeders(sim: Simulation) -> Stream:
    """Three feeders under a stockpile. Returns the damp ore as it crosses the belt scale."""
    master_speed = 60 * np.exp(sim.lag(sim.setpoint(0.15, 3 * HOUR_S), MINUTE_S))
    bulk_density = sim.factor(0.04, 4 * HOUR_S)
    wet_tph = np.zeros(sim.rows)
    for number in 1, 2, 3:
        speed = master_speed + sim.setpoint(6, 8 * HOUR_S)
        sim.record(f"feeder_{number}_speed", speed)
        # A chute that hangs up starves its feeder, whose speed shows nothing.
        filling = sim.factor(0.06, 4 * MINUTE_S) * (1 - 0.9 * sim.upsets(DAY_S, 10 * MINUTE_S))
        wet_tph += sim.delay(1.1 * speed * bulk_density * filling, dead_time_s=15 * number)
    sim.record("belt_weight", wet_tph)
    sim.record("belt_current", 38 + 0.16 * sim.lag(wet_tph, 45))
    moisture = 0.04 * sim.factor(0.25, 12 * HOUR_S)
    return Stream(wet_tph * (1 - moisture), wet_tph * moisture)


def _sag_mill(sim: Simulation, ore: Stream, hardness: Floats) -> tuple[Stream, Stream]:
    """Returns the screened discharge, and the pebbles that leave for a stockpile."""
    # Water is added in ratio to the ore.
    water_m3h = 0.33 * sim.lag(ore.solids_tph, 2 * MINUTE_S) * (1 + sim.setpoint(0.1, 6 * HOUR_S))
    speed_rpm = 12.5 + sim.setpoint(0.6, 8 * HOUR_S)
    feed = ore.through(sim, BELT_S, 10).diluted(water_m3h)
    # Hard ore and a slow mill leave more rock unbroken.
    coarse_share = np.clip(0.35 * hardness * 12.5 / speed_rpm, 0, 0.8)
    coarse, fine = feed.split(coarse_share)
    rocks = coarse.through(sim, 30, _ROCK_RESIDENCE_S)
    pebbles, ground = rocks.split(0.2 * sim.factor(0.2, 40 * MINUTE_S))
    # Hold-up = flow * residence time.
    rock_charge_t = rocks.solids_tph * _ROCK_RESIDENCE_S / HOUR_S
    ball_charge = 1 + sim.wander(0.015, 2 * DAY_S)
    sim.record("sag_water_flow", water_m3h)
    sim.record("sag_speed", speed_rpm)
    # Power = speed * torque, and the torque levels off as the mill fills.
    sim.record("sag_power", speed_rpm * ball_charge * (95 + 65 * np.tanh(rock_charge_t / 22)))
    sim.record("sag_bearing_pressure", 3600 * ball_charge + 45 * rock_charge_t)
    sim.record("sag_sound", 88 + 0.8 * speed_rpm - 0.5 * rock_charge_t)
    sim.record("pebble_rate", sim.delay(pebbles.solids_tph, 60))
    return fine.through(sim, 30, 3 * MINUTE_S) + ground, pebbles


def _ball_mill(sim: Simulation, discharge: Stream, hardness: Floats) -> Stream:
    """A sump, a pump and cyclones, whose underflow returns through the mill. Returns their overflow."""
    log_water = sim.setpoint(0.12, 2 * HOUR_S) + sim.wander(0.03, 20 * MINUTE_S)
    water_m3h = 255 * np.exp(sim.lag(log_water, 30))
    new_feed = discharge.diluted(water_m3h).through(sim, 15, 60)
    # Circulating load = underflow / new feed. Hard ore and a thick feed raise it, and so does roping.
    circulating_load = 2.4 * hardness * np.sqrt(new_feed.percent_solids / 35) * sim.factor(0.06, HOUR_S)
    circulating_load *= 1 + 0.4 * sim.lag(sim.upsets(DAY_S, 8 * MINUTE_S), MINUTE_S)
    # A split with a stirred recycle equals a bypass beside one vessel of longer residence.
    recycled, direct = new_feed.split(circulating_load / (1 + circulating_load), water_share=0.3)
    reground = recycled.through(sim, 45, _REGRIND_S)
    overflow = direct + reground
    underflow_tph = reground.solids_tph * (1 + sim.lag(circulating_load, _REGRIND_S))
    feed = overflow + Stream(underflow_tph, underflow_tph / 3)  # The underflow is 75% solids.
    # Pressure is in proportion to SG * flow^2: 95 kPa at an SG of 1.55 and 700 m3/h.
    pressure_kpa = 95 * feed.pulp_sg / 1.55 * (feed.flow_m3h / 700) ** 2 * sim.factor(0.03, DAY_S)
    # Head = lift + pressure / (g * SG).
    head_m = 12 + pressure_kpa / 9.81 / feed.pulp_sg
    surge_m3h = sim.surge(feed.flow_m3h, 10 * MINUTE_S)
    p80_um = 130 * np.sqrt(hardness) * (sim.lag(overflow.percent_solids, 2 * MINUTE_S) / 35) ** 0.8

    sim.record("sump_water_flow", water_m3h)
    sim.record("cyclone_sump_level", 60 + 0.3 * surge_m3h + sim.wander(1.5, 5 * MINUTE_S))
    _record_pump(sim, "cyclone_pump", _CYCLONE_PUMP, feed, head_m)
    sim.record("cyclone_feed_flow", feed.flow_m3h)
    sim.record("cyclone_feed_density", feed.percent_solids)
    sim.record("cyclone_pressure", pressure_kpa)
    sim.record("ball_mill_power", 2300 - 0.15 * underflow_tph + sim.wander(25, DAY_S))
    sim.record("overflow_density", overflow.percent_solids)
    sim.record("overflow_p80", p80_um)
    return overflow


def _flotation(sim: Simulation, overflow: Stream) -> tuple[Stream, Stream]:
    """A conditioner and four cells in series. Returns the tails and the concentrate.

    A mass pull is the share of the solids that goes to the froth. Grades are in percent.
    """
    grade = 1.1 * np.exp(sim.lag(sim.wander(0.2, 10 * HOUR_S), 20 * MINUTE_S))
    floatability = _reagents(sim) * np.sqrt(grade / 1.1) * sim.factor(0.12, 5 * HOUR_S)
    pulp = overflow.through(sim, 40, 2 * MINUTE_S)
    concentrate = Stream(np.zeros(sim.rows), np.zeros(sim.rows))
    for number, usual_pull in enumerate((0.035, 0.025, 0.018, 0.012), start=1):
        floatability = sim.lag(floatability, 3 * MINUTE_S)
        froth, pulp = _flotation_cell(sim, f"cell_{number}", pulp, usual_pull * floatability)
        concentrate += froth.through(sim, 30, MINUTE_S)

    # The lags bring the feed into step with the concentrate that it becomes.
    mass_pull = sim.lag(concentrate.solids_tph, 10 * MINUTE_S) / sim.lag(overflow.solids_tph, 22 * MINUTE_S)
    recovery = 0.95 * (1 - np.exp(-30 * mass_pull))
    floated_grade = sim.lag(grade, 14 * MINUTE_S)
    sim.record("concentrate_flow", concentrate.flow_m3h)
    # The metal balance: feed grade = mass pull * concentrate grade + (1 - mass pull) * tails grade.
    _record_assay(sim, "feed_grade", grade)
    _record_assay(sim, "concentrate_grade", floated_grade * recovery / mass_pull)
    _record_assay(sim, "tails_grade", floated_grade * (1 - recovery) / (1 - mass_pull))
    return pulp, concentrate


def _reagents(sim: Simulation) -> Floats:
    """Doses at the operator's settings. Returns their factor on the mass pull, which is about 1."""
    collector, frother, lime = (1 + sim.setpoint(0.2, 5 * HOUR_S) for _ in range(3))
    ph = 10.3 + 2 * sim.lag(sim.delay(lime - 1, 40), 4 * MINUTE_S) + sim.wander(0.12, 3 * HOUR_S)
    sim.record("collector_flow", 220 * collector)
    sim.record("frother_flow", 110 * frother)
    sim.record("lime_flow", 900 * lime)
    sim.record("pulp_ph", ph)
    return collector**0.4 * frother**0.5 * np.exp(-0.15 * (ph - 10.3))


def _flotation_cell(sim: Simulation, name: str, feed: Stream, usual_pull: Floats) -> tuple[Stream, Stream]:
    """Returns a cell's froth and tails. `usual_pull` is at 480 m3/h of air and 200 mm of froth."""
    pulp = feed.through(sim, 10, 3 * MINUTE_S)
    air_m3h = 480 * (1 + sim.lag(sim.setpoint(0.2, 4 * HOUR_S), 20))
    depth_setpoint_mm = 200 + sim.lag(sim.setpoint(50, 6 * HOUR_S), 2 * MINUTE_S)
    # A surge in flow lifts the pulp, and so thins the froth, until the level valve catches up.
    depth_mm = depth_setpoint_mm - 2 * sim.surge(pulp.flow_m3h, 4 * MINUTE_S) + sim.wander(6, 90)
    mass_pull = np.minimum(usual_pull * (air_m3h / 480) * np.exp((200 - depth_mm) / 220), 0.2)
    froth, tails = pulp.split(mass_pull, water_share=1.2 * mass_pull)
    froth_speed = 30 * np.sqrt(froth.flow_m3h) * sim.factor(0.1, HOUR_S)
    # Sanding and wear change how far the dart valve must open.
    valve_percent = tails.flow_m3h / 7.5 * sim.factor(0.06, DAY_S) + sim.wander(1, 2 * MINUTE_S)
    sim.record(f"{name}_air_flow", air_m3h)
    sim.record(f"{name}_froth_depth", depth_mm)
    sim.record(f"{name}_froth_speed", froth_speed)
    sim.record(f"{name}_valve", valve_percent)
    return froth, tails


def _tails_pump(sim: Simulation, tails: Stream) -> Stream:
    """A launder, a sump that also takes spillage, and a pump. Returns what reaches the thickener."""
    spillage_m3h = 45 * sim.factor(0.3, HOUR_S) + 40 * sim.upsets(6 * HOUR_S, 15 * MINUTE_S)
    # Sand settles in the launder in changing amounts, and is washed on later.
    settled, moving = tails.diluted(spillage_m3h).split(0.08 * sim.factor(0.3, 10 * MINUTE_S))
    inflow = moving + settled.through(sim, 0, 25 * MINUTE_S)
    pumped = inflow.through(sim, 20, 90)
    surge_m3h = sim.surge(pumped.flow_m3h, 15 * MINUTE_S)
    friction_m = PIPE_FRICTION * sim.factor(0.05, 2 * DAY_S) * pumped.flow_m3h**2
    sim.record("tails_sump_level", 50 + 0.2 * surge_m3h + sim.wander(1, 5 * MINUTE_S))
    _record_pump(sim, "tails_pump", CentrifugalPump(), pumped, LIFT_M - LEVEL_SETPOINT_M + friction_m)
    sim.record("tails_flow", pumped.flow_m3h)
    return pumped.through(sim, TAILS_LINE_S, 10)


def _thickener(sim: Simulation, feed_tph: Floats) -> None:
    """Tags that follow the target by an hour or more. Flocculant is set by hand, and follows nothing."""
    bed_tph = sim.lag(sim.delay(feed_tph, 10 * MINUTE_S), 2 * HOUR_S)
    flocculant = 1 + sim.setpoint(0.2, 8 * HOUR_S)
    bed_stiffness = np.sqrt(sim.lag(flocculant, HOUR_S)) * sim.factor(0.1, 6 * HOUR_S)
    underflow_m3h = 1.1 * sim.lag(bed_tph, 30 * MINUTE_S) * (1 + sim.setpoint(0.06, 4 * HOUR_S))
    sim.record("flocculant_flow", 6 * flocculant)
    sim.record("rake_torque", 0.2 * bed_tph * bed_stiffness)
    sim.record("bed_pressure", 48 + 0.12 * bed_tph + sim.wander(1, 8 * HOUR_S))
    sim.record("underflow_flow", underflow_m3h)


def _utilities(sim: Simulation) -> None:
    """Tags that an export sweeps up, and that have nothing to do with the ore."""
    ambient_c = 24 + sim.daily(6) + sim.wander(2.5, 2 * DAY_S)
    oil_c = 36 + 0.4 * sim.lag(ambient_c, HOUR_S) + sim.wander(0.6, 2 * HOUR_S)
    compressor_cycle = np.abs(sim.seconds / (7 * MINUTE_S) % 2 - 1)  # A triangle wave from 0 to 1.
    tank_percent = 65 + sim.daily(12, peak_hour=5) + sim.wander(5, 9 * HOUR_S)
    sim.record("ambient_temperature", ambient_c)
    sim.record("lube_oil_temperature", oil_c)
    sim.record("instrument_air_pressure", 660 + 60 * compressor_cycle)
    sim.record("fire_water_pressure", 900 + sim.wander(12, HOUR_S))
    sim.record("potable_tank_level", tank_percent)


def _record_pump(sim: Simulation, name: str, pump: CentrifugalPump, pulp: Stream, head_m: Floats) -> None:
    """Record the frequency and current of a pump that moves this stream against this head."""
    wear = np.clip(0.4 + sim.wander(0.15, 30 * DAY_S), 0, 1)
    coarseness = sim.factor(0.15, 8 * HOUR_S)
    head_ratio, efficiency_ratio = derating(pulp.percent_solids, coarseness, wear)
    speed = pump.speed_for(pulp.flow_m3h, head_m, head_ratio)
    load = pulp.pulp_sg * head_ratio / efficiency_ratio * (1 + sim.wander(0.006, 4 * HOUR_S))
    sim.record(f"{name}_frequency", speed * FULL_SPEED_HZ)
    sim.record(f"{name}_current", pump.current_a(speed, pulp.flow_m3h, load))


def _record_assay(sim: Simulation, tag: str, grade: Floats) -> None:
    """An on-stream analyser visits each stream once a cycle, and shows the result until the next."""
    cycle_rows = _ASSAY_CYCLE_S // sim.period_s
    calibration = 1 + sim.wander(0.03, 3 * DAY_S)
    samples = (sim.delay(grade, _ASSAY_CYCLE_S / 2) * calibration)[::cycle_rows]
    results = samples * sim.rng.normal(1, 0.03, len(samples))
    sim.record(tag, results.repeat(cycle_rows)[: sim.rows])
