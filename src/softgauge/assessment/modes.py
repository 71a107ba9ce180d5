"""A sensor's error in each operating mode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.assessment.scores import SENSOR, WITH_LAB, Scoreboard, rms
from softgauge.clean.expression import AS_MODE
from softgauge.core.arrays import Floats
from softgauge.core.samples import LabResults, Samples
from softgauge.correction.features import commonest
from softgauge.sensor.sensor import Sensor


@dataclass(frozen=True)
class ModeScore:
    mode: str
    count: int
    rmse: float
    rmse_with_lab: float


def score_modes(sensor: Sensor, samples: Samples, boards: Sequence[Scoreboard]) -> tuple[ModeScore, ...]:
    if (column := sensor.correction.extractor.mode) is None:
        return ()
    modes = np.concatenate([_modes(sensor, samples, each.measured, column) for each in boards])
    alone, with_lab = (
        np.concatenate([each.estimates[way] - each.measured.values for each in boards])
        for way in (SENSOR, WITH_LAB)
    )
    states = sensor.origin.states_of(sensor.inputs[column].removesuffix(AS_MODE))
    names, scores = dict(enumerate(states, 1)), []
    for mode in np.unique(modes[np.isfinite(modes)]).tolist():
        own = modes == mode
        scores.append(
            ModeScore(names.get(mode, f"{mode:g}"), int(own.sum()), rms(alone[own]), rms(with_lab[own]))
        )
    return tuple(scores)


def _modes(sensor: Sensor, samples: Samples, results: LabResults, column: int) -> Floats:
    """Each result's. A composite's is that in which the plant ran for most of its span."""
    times = results.times_within(sensor.period)
    inputs, running = sensor.cleaner.wiring.apply(samples.at(sensor.tags, times.ravel()))
    if not results.spans.any():
        return inputs[:, column]
    pairs = zip(inputs[:, column].reshape(times.shape), running.reshape(times.shape) != 0, strict=True)
    return np.array([commonest(modes[ran] if ran.any() else modes) for modes, ran in pairs])
