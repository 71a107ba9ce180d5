"""Puts the block that an equation is exported as through the sensor's own test."""

from dataclasses import replace

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.scores import SENSOR, WITH_LAB, rms
from softgauge.core.arrays import Floats
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.times import HOUR, NEVER, values_at
from softgauge.exporting.calls import recorded_calls
from softgauge.exporting.equation import whole_equation
from softgauge.exporting.function_block import FunctionBlock
from softgauge.models.equation import BlockTest, Equation
from softgauge.sensor.sensor import Sensor

_BIAS_SHARES = (0.3, 0.2, 0.5, 0.1, 0.8)
"""The first is kept unless results say otherwise."""
_TO_CHOOSE_A_SHARE = 10
_LAB_REACH = 8 * HOUR
_LAB_ROWS = (24, 3000)


def with_block_test(saved: Sensor, assessment: Assessment, test_from: int) -> Sensor:
    """If the saved model is an equation alone, it gets the test of the one that it was refitted from."""
    equation, tested = whole_equation(saved), whole_equation(assessment.sensor)
    if not (equation and tested and tested.terms):
        return saved
    model = replace(equation, block=_measure(assessment, tested, test_from))
    return replace(saved, blend=replace(saved.blend, members=(replace(saved.blend.members[0], model=model),)))


def _measure(assessment: Assessment, equation: Equation, test_from: int) -> BlockTest:
    """The bias is tuned on the results before the test. An estimate that is held counts as it stands."""
    sensor, samples, judged = assessment.sensor, assessment.samples, assessment.test.judged
    lab = sensor.cleaner.grid.on_rows(assessment.lab)
    before = lab[(lab.sampled < test_from) & (lab.available < NEVER)]
    rows = assessment.estimates
    errors = before.values - before.means_of(rows.times, rows.estimate)
    known = np.isfinite(errors)
    share = _BIAS_SHARES[0]
    if known.sum() >= _TO_CHOOSE_A_SHARE:
        share = min(_BIAS_SHARES, key=lambda each: _error_with_bias(before[known], errors[known], each))
    usual_age = np.median(before.available - before.middles) if len(before) else 0
    lab_rows = int(max(np.clip(_LAB_REACH // sensor.period, *_LAB_ROWS), 2 * usual_age // sensor.period))

    block = FunctionBlock(sensor, equation, share, lab_rows)
    start = (lab.sampled - lab.spans).min(initial=test_from) - sensor.blend.window * sensor.period

    def rmse(use_lab: bool) -> float:
        times, calls = recorded_calls(block, samples, lab if use_lab else NO_RESULTS, start)
        estimates = block.calculation.run(calls, ["Estimate"])["Estimate"].astype(float)
        # What the block holds through a stop is no part of a composite.
        blank = np.isnan(values_at(rows.times, rows.estimate, times))
        means = judged.measured.means_of(times, np.where(blank, np.nan, estimates))
        return rms(means - judged.measured.values)

    own, sensors = (rmse(False), rmse(True)), (judged[SENSOR].rmse, judged[WITH_LAB].rmse)
    return BlockTest(share, lab_rows, len(judged.measured), own, sensors)


def _error_with_bias(results: LabResults, errors: Floats, share: float) -> float:
    """The mean size of the errors, each less the bias that stood when it was sampled."""
    order, biases = np.argsort(results.available, kind="stable"), [0.0]
    for error in errors[order]:
        biases.append(biases[-1] + share * (error - biases[-1]))
    stood = results.available[order].searchsorted(results.middles, side="right")
    return float(np.abs(errors - np.array(biases)[stood]).mean())
