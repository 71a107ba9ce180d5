"""Advice for an operator: when a lab sample is worth taking, and when the sensor has drifted."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.correction.features import Features
from softgauge.sensor.sensor import Sensor, State

_COMPARED_RESULTS = 32
_WIDER = 1.25
"""A sample is asked for where the interval is a quarter wider than at the median of the last 32 results."""

_ALLOWANCE = 1.0
"""The CUSUM's k: a lasting error of one usual error is no drift. Neighbouring errors are alike."""
_THRESHOLD = 10.0
"""Its h, in usual errors. The textbook's 4 or 5 is for independent errors, and a sensor's come in spells.

A bias of two usual errors raises the alarm in about ten results. `benchmarks/drift.py` measures it.
"""
_LARGEST_ERROR = 3.0
"""Usual errors. So it takes more than five results to raise the alarm, however wild they are."""


def sample_advice(sensor: Sensor, state: State) -> str | None:
    """Why a lab sample would teach more now than at most times, if it would."""
    recent = state.correction
    if not recent.buffer or sensor.is_metered:
        return None
    latest = sensor.correction.sampled_rows(recent.buffer, np.array([recent.now]), np.array([recent.now + 1]))
    now = latest.features(sensor.correction.extractor).get(0)
    if now is None:
        return None
    if recent.journal.screening.doubt:
        return "it would show whether the last result was true"
    learned = recent.journal.screening.governing.state
    if sensor.correction.of_rows.in_new_mode(learned, now.mode).item():
        return "the sensor has had few results in this mode"
    trained = sensor.learner.trained
    training = sensor.learner.training
    last_sampled = max(learned.last_sampled, trained[1]) if trained and training else learned.last_sampled
    if ((recent.events > last_sampled) & (recent.events <= recent.now)).any():
        return "there has been none since the maintenance"
    earlier = [observation.features for observation in recent.journal.observations[-_COMPARED_RESULTS:]]
    if training and len(earlier) < _COMPARED_RESULTS:
        earlier.append(training.features[-_COMPARED_RESULTS:])
    if not earlier:
        return "the sensor has had no result yet"
    # The earlier points are moved to this moment, so that only the operating point differs.
    points = Features.joined(now, *earlier)
    points = replace(points, times=now.times.repeat(len(points)), run=now.run.repeat(len(points)))
    deviations = np.sqrt(
        sensor.learner.forecast([learned], np.zeros(len(points), np.int64), points, recent.events).variance
    )
    if deviations[0] > _WIDER * np.median(deviations[1:]):
        return "the plant is running where the sensor has had few results"
    return None


@dataclass(frozen=True)
class Drift:
    """A drift alarm."""

    since: int
    """When the first result was sampled that counts toward the alarm."""
    bias: float
    """The lab's median excess over the uncorrected estimate from then until the alarm, in its unit."""


def find_drift(sensor: Sensor, sampled: Ints, values: Floats, uncorrected: Floats) -> Drift | None:
    """The first drift that these results show, in order of sampling. Later results cannot undo it.

    This is Page's two-sided CUSUM on the uncorrected errors e: S = max(0, S +- e - k), alarming at S > h.
    """
    scale = sensor.learner.scale
    errors = (scale.apply(values) - scale.apply(uncorrected)) / sensor.learner.usual_error
    errors = np.clip(errors, -_LARGEST_ERROR, _LARGEST_ERROR)
    # S [2, 1 + results] is the running sum of its steps, less that sum's lowest so far.
    steps = np.array([errors, -errors]) - _ALLOWANCE
    sums = np.cumsum(np.pad(steps, [(0, 0), (1, 0)]), axis=1)
    cusum = sums - np.minimum.accumulate(sums, axis=1)
    alarms = np.argwhere(cusum.T > _THRESHOLD)
    if not len(alarms):
        return None
    stop, side = alarms[0]
    start = sums[side, :stop].argmin()
    return Drift(int(sampled[start]), float(np.median((values - uncorrected)[start:stop])))
