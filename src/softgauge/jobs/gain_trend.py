"""How lab results have changed a served sensor's gains, found by replaying its history.

At each of a few times, the same stretch of good rows is estimated with one tag raised and lowered. The
plant's own moves therefore cancel, and only what the sensor has learned differs between the times.
"""

from dataclasses import replace

import numpy as np

from softgauge.assessment.gains import Response, step_responses
from softgauge.core.labs import NO_RESULTS
from softgauge.core.signals import Block, find_tag
from softgauge.history.reader import History, results_of
from softgauge.report.review import GainTrend
from softgauge.sensor.sensor import Sensor, State

_TIMES, _MOST_TAGS = 10, 6
_WARM_UP_ROWS, _SETTLING_ROWS, _MEAN_ROWS = 50_000, 60, 10
_STEP = 0.25
"""Of a tag's spread in training: too little to take it anywhere new."""


def gain_trends(history: History, sensor: Sensor, start: int, end: int, good_at: int) -> list[GainTrend]:
    """For the main tags. `good_at` is the time of a good row."""
    stored, period = history.fact("tags"), sensor.period
    columns = [stored.index(find_tag(tag, stored)) for tag in sensor.tags]
    stretch = list(history.samples(good_at - (sensor.blend.window + _SETTLING_ROWS) * period, good_at))
    responses = step_responses(sensor)[:_MOST_TAGS]
    if not (stretch and responses):
        return []
    probe = Block(stretch[-1].times, stretch[-1].values[:, columns])
    sensor, done = replace(sensor, maintenance=history.maintenance(sensor)), start - _WARM_UP_ROWS * period
    state = sensor.receive(sensor.start(), results_of(labs := history.labs(done, end)))
    for lab in labs:
        state = sensor.confirm(state, lab.sampled) if history.is_confirmed(lab.id) else state
    times, effects = np.linspace(start, end, _TIMES + 1).astype(np.int64)[1:], []
    for time in times.tolist():
        for block in history.samples(done, time):
            state = sensor.run(state, Block(block.times, block.values[:, columns]))[0]
        later = Block(probe.times + ((time - probe.times[0]) // period + 2) * period, probe.values)
        effects.append([_learned(sensor, state, later, response) for response in responses])
        done = time
    return [
        GainTrend(
            own.tag, sensor.origin.units.get(own.tag, ""), own.step, own.gain, times, own.gain + learned
        )
        for own, learned in zip(responses, np.transpose(effects), strict=True)
        if np.isfinite(learned).all()
    ]


def _learned(sensor: Sensor, state: State, probe: Block, response: Response) -> float:
    """What the lab correction adds to the tag's gain."""
    state = replace(sensor.start(), correction=replace(state.correction, waiting=NO_RESULTS))
    step, corrections = _STEP * response.step, []
    for change in step, -step:
        moved = probe.values + change * (np.array(sensor.tags) == response.tag)
        rows = sensor.run(state, Block(probe.times, moved))[1]
        corrections.append((rows.estimate - rows.uncorrected)[-_MEAN_ROWS:].mean())
    return float(corrections[0] - corrections[1]) / (2 * step)
