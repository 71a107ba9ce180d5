"""Checks of an equation: its exported block's error, and whether the data disagrees with its rules."""

from dataclasses import replace
from itertools import accumulate
from operator import itemgetter

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.scores import SENSOR, WITH_LAB, improvement, rms
from softgauge.core.arrays import Floats
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import HOUR, NEVER, format_duration, values_at
from softgauge.exporting.calls import recorded_calls
from softgauge.exporting.equation import whole_equation
from softgauge.exporting.function_block import FunctionBlock
from softgauge.fitting import SAMPLE_SIZE
from softgauge.fitting.method import Resources
from softgauge.fitting.methods.equation import Structure, choose_structure, fit_equations
from softgauge.fitting.rules import Rule, allowed
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.equation import BlockTest, Equation, Term
from softgauge.sensor.sensor import Sensor

_BIAS_SHARES = (0.3, 0.2, 0.5, 0.1, 0.8)
"""The shares of a result's error that the block's bias may take up. The first is the default."""
_RESULTS_TO_CHOOSE_A_SHARE = 10
"""With fewer, the choice would be luck."""
_LAB_MEMORY = 8 * HOUR
_LAB_ROWS = (24, 3000)
"""The block keeps a shift of estimates to match late results with, in an array that a PLC has room for."""
_WORTH_SAYING = 0.03
"""A rule that adds less than this share to the error earns no warning."""


def with_block_test(saved: Sensor, assessment: Assessment, test_from: int) -> Sensor:
    """The saved sensor with its block's test, if its model is an equation alone.

    The block that is tested is that of the assessed sensor, from which the saved one was refitted.
    """
    equation = whole_equation(saved)
    tested = whole_equation(assessment.sensor)
    if not (equation and tested and tested.terms) or saved.horizon:
        return saved
    member = replace(
        saved.blend.members[0], model=replace(equation, block=_test_block(assessment, tested, test_from))
    )
    return replace(saved, blend=replace(saved.blend, members=(member,)))


def _test_block(assessment: Assessment, equation: Equation, test_from: int) -> BlockTest:
    """Tunes the block's bias on the results before the test, and then scores it as the sensor was scored."""
    sensor = assessment.sensor
    rows = assessment.estimates
    judged = assessment.test.judged
    lab = sensor.cleaner.grid.on_rows(assessment.lab)
    before = lab[(lab.sampled < test_from) & (lab.available < NEVER)]
    errors = before.values - before.means_of(rows.times, rows.estimate)
    known = np.isfinite(errors)
    bias_share = _BIAS_SHARES[0]
    if known.sum() >= _RESULTS_TO_CHOOSE_A_SHARE:
        bias_share = min(
            _BIAS_SHARES, key=lambda share: _error_with_bias(before[known], errors[known], share)
        )
    usual_delay = np.median(before.available - before.middles) if len(before) else 0
    lab_rows = int(max(np.clip(_LAB_MEMORY // sensor.period, *_LAB_ROWS), 2 * usual_delay // sensor.period))
    block = FunctionBlock(sensor, equation, bias_share, lab_rows)
    start = (lab.sampled - lab.spans).min(initial=test_from) - sensor.blend.window * sensor.period

    def block_rmse(given: LabResults) -> float:
        times, calls = recorded_calls(block, assessment.samples, given, start)
        estimates = block.calculation.run(calls, ["Estimate"])["Estimate"].astype(float)
        # What the block holds through a stop is no part of a composite.
        estimates[np.isnan(values_at(rows.times, rows.estimate, times))] = np.nan
        return rms(judged.measured.means_of(times, estimates) - judged.measured.values)

    of_block = block_rmse(NO_RESULTS), block_rmse(lab)
    of_sensor = judged[SENSOR].rmse, judged[WITH_LAB].rmse
    return BlockTest(bias_share, lab_rows, len(judged.measured), of_block, of_sensor)


def _error_with_bias(results: LabResults, errors: Floats, share: float) -> float:
    """The mean absolute error that is left by the bias which stood when each result was sampled.

    As each result arrives, bias += share (error - bias).
    """
    by_arrival = np.argsort(results.available, kind="stable")
    biases = [*accumulate(errors[by_arrival], lambda bias, error: bias + share * (error - bias), initial=0.0)]
    arrived = results.available[by_arrival].searchsorted(results.middles, side="right")
    return np.abs(errors - np.take(biases, arrived)).mean()


def disagreements(training: TrainingSet, resources: Resources) -> list[str]:
    """A warning for each stated sign or dead time that the data disagrees with. The sensor keeps them all.

    Each is lifted in turn. The data disagrees if an equation then validates better, by more than luck.
    """
    if not training.rules:
        return []
    training = training.unwarped().thinned(SAMPLE_SIZE)  # An equation is fitted for each rule.
    measured = training.scale.invert(training.targets)
    most_terms = resources.settings.most_terms
    errors_with_rules = choose_structure(training, resources, most_terms).estimates - measured
    warnings = []
    for rule in training.rules:
        others = [other for other in training.rules if other is not rule]
        lifted = {"gains": replace(rule, sign=0)} if rule.sign else {}
        if rule.dead_rows:
            lifted["dead_times"] = replace(rule, dead_rows=None)
        for table, looser in lifted.items():
            freer = replace(training, rules=(*others, looser))
            structure = choose_structure(freer, resources, most_terms)
            lead = improvement(structure.estimates - measured, errors_with_rules)
            is_sure = lead.low > 0
            if table == "gains":
                equation = fit_equations(freer, resources, structure)[-1]
                is_sure |= any(_is_surely_against(rule, term) for term in equation.terms)
                # One term may go against the rule only to trim another, so the whole equation must do so too.
                rise = np.nansum(equation.steady_state(rule.higher) - equation.steady_state(rule.lower))
                is_sure &= rule.sign * float(rise) < 0
                hint = ". Check the tag, and whether a control loop moves it in answer to the target"
            else:
                hint = _dead_time_hint(rule, structure, training.period)
            if is_sure and lead.point > _WORTH_SAYING:
                warnings.append(
                    f"The data disagrees with `{table}=` on {rule.tag}: without that rule, an equation's "
                    f"validation error is {lead.point:.0%} lower{hint}. The sensor keeps the rule."
                )
    return warnings


def _is_surely_against(rule: Rule, term: Term) -> bool:
    """Whether the term's sign is sure, and is not the one that the rule allows it."""
    if term.input is None or term.margin is None or abs(term.gain) <= term.margin:
        return False
    return allowed([rule], [term.input], itemgetter(term.input)).signs == {-np.sign(term.gain)}


def _dead_time_hint(rule: Rule, structure: Structure, period: int) -> str:
    terms = filter(None, (*structure.terms, structure.formula))
    dead_rows = [term.dead_rows for term in terms if term.input in (None, *rule.reaches)]
    return f", with a dead time of {format_duration(min(dead_rows) * period)}" if dead_rows else ""


def idle_rules(sensor: Sensor, rules: tuple[Rule, ...]) -> list[str]:
    """The note on tags that have a rule but no term in the equation, if there are any."""
    model = sensor.blend.members[-1].model
    used = model.used if isinstance(model, Equation) else ()
    idle = [rule.tag for rule in rules if rule.reaches.isdisjoint(used)]
    if not idle:
        return []
    return [
        f"No term within `gains=` and `dead_times=` was of use for {', '.join(idle)}, "
        f"so the estimate ignores {'it' if len(idle) == 1 else 'them'}."
    ]
