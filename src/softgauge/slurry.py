"""Slurry arithmetic: percent solids by mass, pulp SG and dry tonnage.

All of it follows from one balance. The volumes of solids and liquid add up, so with w percent solids,

    volume of 100 t of pulp = w / solids SG + (100 - w) / liquid SG    [m3]

Every function takes numbers or arrays. A density that no such slurry can have gives NaN.
"""

import re
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from softgauge.core.arrays import Floats
from softgauge.core.settings import Options, option

DensityUnit = Literal["percent_solids", "pulp_sg", "kg/m3"]
FlowUnit = Literal["m3/h", "m3/min", "m3/s", "L/s", "L/min", "usgpm"]

PERCENT = 100.0
DENSITY_RANGES: dict[DensityUnit, tuple[float, float]] = {
    "pulp_sg": (1, 3),
    "percent_solids": (3, 90),
    "kg/m3": (1000, 3000),
}
"""What a slurry's density can be in each unit. The ranges do not overlap, so a value shows its unit."""
_UNITS_PER_SG = {"pulp_sg": 1.0, "kg/m3": 1000.0}
_M3H_PER_UNIT = {
    "m3/h": 1.0,
    "m3/min": 60.0,
    "m3/s": 3600.0,
    "L/s": 3.6,
    "L/min": 0.06,
    "usgpm": 0.003785411784 * 60,
}


def is_percentage(name: str, unit: str) -> bool:
    """Whether a target's name or unit says that it is a percentage."""
    return bool(re.search(r"%|percent|pct|recovery|回收率", f"{name} {unit}", re.IGNORECASE))


def typed_as_sg(name: str, unit: str, results: Floats) -> tuple[float, float] | None:
    """The range in which a result of percent solids is really a blank, or an SG read off a Marcy scale.

    None unless the target's name or unit says that it is a density, and its results are in percent solids.
    """
    low, high = DENSITY_RANGES["percent_solids"]
    is_density = re.search(r"dens|solid|marcy|(?<![a-z])cw(?![a-z])|浓度", f"{name} {unit}", re.IGNORECASE)
    in_percent = low < np.quantile(results, 0.02) and np.median(results) <= high
    return (0.0, low) if is_density and in_percent else None


def pulp_sg(percent_solids: ArrayLike, solids_sg: float | Floats, liquid_sg: float = 1.0) -> Floats:
    """The SG of a pulp that holds this percentage of solids by mass."""
    sg = 100 / _volume_of_100_t(percent_solids, solids_sg, liquid_sg)
    return np.clip(sg, liquid_sg, solids_sg)  # Rounding must not carry 0% or 100% out of range.


def percent_solids(pulp_sg: ArrayLike, solids_sg: float | Floats, liquid_sg: float = 1.0) -> Floats:
    """The percentage of solids by mass in a pulp of this SG."""
    sg = _nan_outside(pulp_sg, liquid_sg, solids_sg)
    return 100 * ((1 / liquid_sg - 1 / sg) / (1 / liquid_sg - 1 / solids_sg))


def dry_tph(
    percent_solids: ArrayLike, flow_m3h: ArrayLike, solids_sg: float | Floats, liquid_sg: float = 1.0
) -> Floats:
    """Dry tonnes per hour in a flow of pulp. A reverse flow gives a negative tonnage."""
    dry_t_per_m3 = np.divide(percent_solids, _volume_of_100_t(percent_solids, solids_sg, liquid_sg))
    return dry_t_per_m3 * np.where(np.isfinite(flow_m3h), flow_m3h, np.nan)


class Slurry(Options):
    """A stream's solids, and the units of its density and flow. A guessed unit would misstate tonnage."""

    density_unit: DensityUnit = option(..., "UNIT", "percent_solids, pulp_sg or kg/m3.")
    flow_unit: FlowUnit = option(..., "UNIT", "m3/h, m3/min, m3/s, L/s, L/min or usgpm.")
    # No mineral is denser than osmium, so a larger figure was typed in kg/m3.
    solids_sg: float = option(..., "NUMBER", "Of the dry ore, such as 2.7.", gt=0, le=23)
    liquid_sg: float = option(1.0, "NUMBER", "Of the liquor.", gt=0)

    @model_validator(mode="after")
    def _solids_are_heavier(self) -> Self:
        if self.solids_sg <= self.liquid_sg:
            raise ValueError(
                f"`solids_sg={self.solids_sg:g}` must be above `liquid_sg={self.liquid_sg:g}`. "
                "Give both as specific gravities, such as 2.7 and 1.0"
            )
        return self

    def dry_tph(self, density: ArrayLike, flow: ArrayLike) -> Floats:
        """Dry t/h from a density and a flow, each in this slurry's unit."""
        solids = self._percent_solids(density, self.density_unit)
        flow_m3h = np.asarray(flow, float) * _M3H_PER_UNIT[self.flow_unit]
        return dry_tph(solids, flow_m3h, self.solids_sg, self.liquid_sg)

    def formula(self, density: str, flow: str) -> str:
        """`dry_tph` as the text of an expression over the tags with these names."""
        gravities = f"{self.solids_sg!r}, {self.liquid_sg!r}"
        solids = repr(density)
        if self.density_unit in _UNITS_PER_SG:
            solids = f"percent_solids({solids} / {_UNITS_PER_SG[self.density_unit]!r}, {gravities})"
        return f"dry_tph({solids}, {flow!r} * {_M3H_PER_UNIT[self.flow_unit]!r}, {gravities})"

    def convert(self, value: ArrayLike, from_unit: DensityUnit) -> Floats:
        """A density given in `from_unit`, in this slurry's density unit."""
        solids = self._percent_solids(value, from_unit)
        if self.density_unit == "percent_solids":
            return solids
        return pulp_sg(solids, self.solids_sg, self.liquid_sg) * _UNITS_PER_SG[self.density_unit]

    def _percent_solids(self, density: ArrayLike, unit: DensityUnit) -> Floats:
        if unit == "percent_solids":
            return _nan_outside(density, 0, 100)
        sg = np.asarray(density, float) / _UNITS_PER_SG[unit]
        return percent_solids(sg, self.solids_sg, self.liquid_sg)


def _volume_of_100_t(percent_solids: ArrayLike, solids_sg: float | Floats, liquid_sg: float) -> Floats:
    """The volume of 100 t of pulp, in m3."""
    solids_t = _nan_outside(percent_solids, 0, 100)
    return solids_t / solids_sg + (100 - solids_t) / liquid_sg


def _nan_outside(values: ArrayLike, low: float, high: float | Floats) -> Floats:
    array = np.asarray(values, float)
    # Indexing with () turns a 0-d array back into a number.
    return np.where((array >= low) & (array <= high), array, np.nan)[()]
