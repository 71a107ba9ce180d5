"""The formula member: the user's formula or a pump's physics, with its constants refined by the results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from softgauge import slurry
from softgauge.clean.expression import Expression
from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import find_tag
from softgauge.fitting import FEW_RESULTS, LEAST_VARIANCE, PLENTY, thin
from softgauge.fitting.data.inputs import parsed_formula
from softgauge.fitting.families import CrossFit, Fits
from softgauge.fitting.method import Resources
from softgauge.fitting.settings import Pump, Settings
from softgauge.fitting.training_set import TrainingSet, folds_and_whole
from softgauge.models.formula import Constant, Formula

_REFUTED = 1.25
"""A formula with this many times the error of guessing the mean is no start for anything."""
_PRIOR_RESULTS = 3
"""The first guess of the noise counts as much as this many results."""
_SMOOTHING_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""The lengths of trailing mean that are tried for a pump's formula."""
_NO_LOAD_OF_RATED = 0.35
_NO_LOAD_OF_USUAL = 0.45
"""An induction motor's magnetising current, as a share of its rated current and of its usual one."""
_CURVE_SPREAD = 0.06
"""How far a pump in service may be from its maker's curve, as a relative standard deviation."""


@dataclass(frozen=True)
class FormulaFit(CrossFit[Formula]):
    """The formula member, with the fits that others build on."""

    by_fold: tuple[Formula, ...]
    """The formula as refined for each of `folds_and_whole`."""


def members(training: TrainingSet, resources: Resources, *_: object) -> Fits:
    """The member "formula", if there is one and the results do not refute it."""
    fit = cross_fit_formula(training, resources.settings)
    return {"formula": fit} if fit else {}


def cross_fit_formula(training: TrainingSet, settings: Settings) -> FormulaFit | None:
    """The formula, refined for each fold. None if there is none, or if enough results refute it."""
    prior = prior_formula(training, settings)
    if prior is None:
        return None
    by_fold = tuple(_refined(prior, training, train) for train, _ in folds_and_whole(training))
    estimates = training.out_of_block(by_fold)
    if len(training) >= FEW_RESULTS and training.error(estimates) > _REFUTED * training.targets.std():
        return None
    return FormulaFit(by_fold[-1], estimates, by_fold)


def _refined(prior: Formula, training: TrainingSet, train: Ints) -> Formula:
    """The formula with its most probable constants, each at its guess plus z times its spread.

        z = argmin  sum over results (w * 2 asinh(error / (2 noise)))^2 + |z|^2

    The asinh limits the pull of a gross error. Neighbouring results share their drift, so among many each
    has a weight w below 1. The noise is estimated in turn with z.
    """
    train = thin(train, PLENTY)
    if not len(train) or not prior.constants:
        return prior
    inputs = np.vstack([prior.spans.means(training.history, rows) for rows in training.span_rows[train]])
    weight = min(1.0, (FEW_RESULTS / len(train)) ** 0.25)

    def moved(z: Floats) -> Formula:
        pairs = zip(prior.constants.items(), z.tolist(), strict=True)
        constants = {name: Constant(old.value + step * old.spread, old.spread) for (name, old), step in pairs}
        return replace(prior, constants=constants)

    def errors(z: Floats) -> Floats:
        values = np.nan_to_num(moved(z).values(inputs), nan=prior.usual)
        return values.reshape(len(train), -1).mean(axis=1) - training.targets[train]

    def residuals(z: Floats) -> Floats:
        return np.r_[np.arcsinh(errors(z) / noise / 2) * 2 * weight, z]

    z = np.zeros(len(prior.constants))
    # Before any result, the formula is taken to err by a third of its own spread.
    prior_noise = float(prior.estimate(training.history, training.running_rows).std()) / 3 + LEAST_VARIANCE
    noise = prior_noise
    for _ in range(3):
        z = least_squares(residuals, z).x
        noise = np.sqrt(
            (np.sum(errors(z) ** 2) + _PRIOR_RESULTS * prior_noise**2) / (len(train) + _PRIOR_RESULTS)
        )
    return moved(z)


def prior_formula(training: TrainingSet, settings: Settings) -> Formula | None:
    """The user's formula, or else the pump's, with its constants at their guesses."""
    rows = training.history[training.running_rows]
    expression = parsed_formula(settings, training.tags)
    constants = {name: Constant(prior.guess, prior.spread) for name, prior in settings.constants.items()}
    if not expression and settings.pump:
        medians = dict(zip(training.tags, training.input_scale.invert(np.median(rows, axis=0)), strict=True))
        expression, constants = _pump_formula(settings.pump, medians, training.scale.invert(training.targets))
    if not expression:
        return None
    columns = {tag: training.tags.index(tag) for tag in expression.tags if tag not in constants}
    formula = Formula(expression, constants, columns, training.input_scale, training.scale, usual=0.0)
    values = formula.values(rows)
    if np.isnan(values).mean() > 0.5:
        raise UserError(
            "The formula has no value in most running rows: it divides by zero, or takes the root or the "
            "logarithm of a negative number.",
            "Check its tags and its constants' guesses.",
        )
    formula = replace(formula, usual=float(np.nanmedian(values)))
    return formula if settings.formula else _smoothed(formula, training)


def _smoothed(formula: Formula, training: TrainingSet) -> Formula:
    """The formula on its inputs' trailing means, since a pump's formula magnifies their noise.

    A few results cannot say how long a mean to take. The one that best predicts the formula's own next value
    is also the one nearest to its value without noise.
    """
    ends = training.running_rows[training.running_rows >= training.reach]
    next_values = formula.estimate(training.history, ends)
    tried = [replace(formula, window=rows) for rows in _SMOOTHING_ROWS if rows <= training.reach]
    return min(tried, key=lambda mean: np.abs(mean.estimate(training.history, ends - 1) - next_values).mean())


def _pump_formula(
    pump: Pump, medians: Mapping[str, float], results: Floats
) -> tuple[Expression | None, dict[str, Constant]]:
    """A slurry's density from its pump's current, speed and flow, and the constants in it.

    The motor's current is a fixed magnetising part and the torque's part, at right angles. By the affinity
    laws, the torque is in proportion to the pulp's SG:

        torque = sqrt(current^2 - no-load current^2)
        SG = torque / torque on water,  where torque on water = speed^2 * curve(flow / speed)

    `medians` are the inputs' usual values. There is no expression if the `results` are not a density.
    """
    tags = [find_tag(name, medians) for name in pump.tags]
    current, speed, flow = map(repr, tags)
    usual_current, usual_speed, usual_flow = (medians[tag] for tag in tags)
    density = float(np.median(results)) if len(results) else pump.usual_density
    if density is None and not pump.curve:
        raise UserError(
            "With no lab results, `pump=` cannot tell the density's level.",
            "Add `pump.usual_density=`.",
            "Or add the motor's nameplate and `pump.curve=`.",
        )
    unit = pump.density_unit or _unit_of(density)
    if unit is None or min(usual_current, usual_speed, usual_flow) <= 0:
        return None, {}

    no_load = pump.no_load_current or (
        _NO_LOAD_OF_RATED * pump.rated_current if pump.rated_current else _NO_LOAD_OF_USUAL * usual_current
    )
    no_load_spread = (0.1 if pump.no_load_current else 0.25) * no_load  # A stated one is better known.
    constants = {"no-load current": Constant(min(no_load, 0.8 * usual_current), no_load_spread)}

    # The exported block has a variable for each step that is named here, with `:=`.
    def torque(name: str, amps: object) -> str:
        """It keeps a little above zero, so that an idling motor still gives a number."""
        squared = f"max({amps} ** 2 - 'no-load current' ** 2, {(0.05 * usual_current) ** 2:.6g})"
        return f"({name} := sqrt({name}_squared := {squared}))"

    load = torque("torque", current)
    duty = f"(relative_flow := {flow} / ({usual_flow / usual_speed:.6g} * {speed}))"  # Usually 1.
    if pump.curve and pump.rated_speed:  # The maker's curve gives the torque on water.
        flows, powers = np.array(pump.curve).T
        flow_at_rated_speed = usual_flow * pump.rated_speed / usual_speed
        polynomial = np.polyfit(flows / flow_at_rated_speed, powers, min(2, len(set(flows)) - 1))[::-1]
        water = " + ".join(f"{factor:.6g} * {duty} ** {power}" for power, factor in enumerate(polynomial))
        speed_ratio = f"(relative_speed := {speed} / {pump.rated_speed:g})"
        on_water = f"(load_on_water := {speed_ratio} ** 2 * ({water}) * (1 + 'curve tilt' * ({duty} - 1)))"
        rated = torque("rated_torque", pump.rated_current)
        sg = f"'load factor' * {pump.rated_power:g} * {load} / ({rated} * {on_water})"
        constants |= {"load factor": Constant(1.0, _CURVE_SPREAD), "curve tilt": Constant(0.0, _CURVE_SPREAD)}

        usual = {**medians, **{name: constant.value for name, constant in constants.items()}}
        usual_sg = Expression(sg).evaluate({name: np.array([value]) for name, value in usual.items()}).item()
        if not pump.liquid_sg < usual_sg < pump.solids_sg:
            raise UserError(
                f"By the pump's nameplate and curve, the usual SG is {usual_sg:.3g}, which cannot be.",
                "`pump.rated_current=`, `pump.rated_speed=` and the curve's flows must be in "
                f"their tags' units, in which {usual_current:.3g}, {usual_speed:.3g} and {usual_flow:.3g} "
                "are usual, and its powers in those of `pump.rated_power=`.",
            )
    else:  # The usual density gives the level, and the curve is taken as a straight line.
        speed_ratio = f"(relative_speed := {speed} / {usual_speed:.6g})"
        on_water = f"(load_on_water := {speed_ratio} ** 2 * (1 + 'curve slope' * ({duty} - 1)))"
        usual_load = torque("usual_torque", f"{usual_current:.6g}")
        sg = f"'usual SG' * {load} / ({usual_load} * {on_water})"
        usual_sg = _as_sg(density or np.nan, unit, pump)
        if np.isnan(usual_sg):
            return None, {}
        constants["usual SG"] = Constant(usual_sg, 0.15 * (usual_sg - 1) + 0.01)  # The solids, to 15%.
        constants["curve slope"] = Constant(0.5, 0.2)  # A centrifugal pump takes about half at no flow.
    return Expression(_in_unit(sg, unit, pump)), constants


def _unit_of(density: float | None) -> slurry.DensityUnit | None:
    if density is None:
        return "percent_solids"
    return next((unit for unit, (low, high) in slurry.DENSITY_RANGES.items() if low < density <= high), None)


def _as_sg(density: float, unit: slurry.DensityUnit, pump: Pump) -> float:
    if unit == "percent_solids":
        return float(slurry.pulp_sg(density, pump.solids_sg, pump.liquid_sg))
    return density / 1000 if unit == "kg/m3" else density


def _in_unit(sg: str, unit: slurry.DensityUnit, pump: Pump) -> str:
    """An expression for the density, from one for the SG, held between the liquor's and the solids'."""
    solids = pump.solids_sg
    liquid = pump.liquid_sg
    sg = f"(pulp_SG := min(floored_SG := max(raw_SG := {sg}, {liquid:g}), {solids:g}))"
    if unit == "percent_solids":
        return f"{100 * solids / (solids - liquid):.8g} * (1 - (liquor_over_pulp := {liquid:g} / {sg}))"
    return f"1000 * {sg}" if unit == "kg/m3" else sg
