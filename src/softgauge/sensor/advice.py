"""What a sensor's recent lab results say beyond the estimate: which input drifted, and when to sample."""

from dataclasses import replace

import numpy as np

from softgauge.core.signals import Floats
from softgauge.core.times import LONG_AGO
from softgauge.correction.clues import Clues
from softgauge.correction.journal import AT_HAND
from softgauge.models.kernel import SOFT_LIMIT
from softgauge.sensor.sensor import Sensor, State

_FOR_AN_OFFSET, _FOR_A_GAIN = 6, 24
"""Results."""
_OUT_OF_STEP = 1.5
"""Standard deviations of what the other inputs say of one."""
_AS_LIKELY = 0.8
_EXPLAINED = (0.5, 2.0)
"""What an input's offset does to the estimate, over the bias that the lab found."""
_FOLLOWED = 0.85
"""The correlation of the errors with an input whose gain has changed."""
_MOST_NAMED = 2
_WIDER = 1.25


def drifted_inputs(sensor: Sensor, state: State) -> str | None:
    """Where the lab's disagreement with the fitted model points at an input, a clause that says so."""
    correction = state.correction
    since = correction.events[correction.events <= correction.now].max(initial=LONG_AGO)
    unused = correction.journal.belief.set_aside
    latest = correction.journal.latest[-AT_HAND:]
    lessons = [each for each in latest if each.sampled >= since and each.sampled not in unused]
    if len(lessons := lessons[-_FOR_A_GAIN:]) < _FOR_AN_OFFSET:
        return None
    clues, scale = Clues.joined([each.clues for each in lessons]), sensor.learner.scale
    errors = np.array([each.value for each in lessons]) - scale.invert(clues.blend[:, 0])
    inputs, usual = _inputs(sensor, clues), sensor.learner.usual_error * scale.span.item()
    recent = slice(-_FOR_AN_OFFSET, None)
    return _offsets(sensor, inputs[recent], float(np.median(errors[recent])), usual) or _gains(
        sensor, inputs, errors, usual
    )


def _inputs(sensor: Sensor, clues: Clues) -> Floats:
    """In their own units [results, inputs]."""
    scores = SOFT_LIMIT * np.sinh(clues.lags[:, : len(sensor.inputs)].astype(float) / SOFT_LIMIT)
    return sensor.cleaner.scale.invert(sensor.correction.reader.standard.invert(scores))


def _offsets(sensor: Sensor, inputs: Floats, bias: float, usual: float) -> str | None:
    """An input is to blame if it is the furthest out of step with the others, by enough for this bias."""
    if abs(bias) < 2 * usual:
        return None
    envelope, found = sensor.cleaner.envelope, []
    surprise = np.median(envelope.apply(inputs).surprise, axis=0)
    for place in np.flatnonzero(surprise >= max(_OUT_OF_STEP, _AS_LIKELY * surprise.max())):
        expected = envelope.apply(np.where(np.arange(len(surprise)) == place, np.nan, inputs)).values
        offset = float(np.median((inputs - expected)[:, place]))
        if _EXPLAINED[0] < -sensor.influence.gain[place] * offset / bias < _EXPLAINED[1]:
            name, way = sensor.inputs[place], "high" if offset > 0 else "low"
            found.append(f"{name}, which reads about {abs(offset):.2g} {way}")
    return f"the drift points at {', or '.join(found)}" if 0 < len(found) <= _MOST_NAMED else None


def _gains(sensor: Sensor, inputs: Floats, errors: Floats, usual: float) -> str | None:
    if len(errors) < _FOR_A_GAIN // 2 or errors.std() < 2 * usual:
        return None
    # Changes from result to result, so that an input which merely drifted alongside is not blamed.
    changes = np.diff(np.column_stack([inputs, errors]), axis=0)
    scores = (changes - changes.mean(axis=0)) / (changes.std(axis=0) + 1e-300)
    match = np.abs(scores[:, -1] @ scores[:, :-1]) / len(scores)
    names = [sensor.inputs[place] for place in np.flatnonzero(match > _FOLLOWED)]
    if not 0 < len(names) <= _MOST_NAMED:
        return None
    return f"the model's error follows {' or '.join(names)}, whose gain seems to have changed"


def sample_advice(sensor: Sensor, state: State) -> str | None:
    """Why a lab sample would teach more now than at most times, if it would."""
    correction, own = sensor.correction, state.correction
    trail, belief = own.recent, own.journal.belief
    if not len(rows := trail.usable(max(0, len(trail) - 1), len(trail))):
        return None
    now = trail.clues(correction.reader, rows)
    if belief.doubt:
        return "it would show whether the last result was true"
    if correction.reader.mode is not None and now.mode[0] not in correction.known_modes(belief):
        return "the sensor has had few results in this mode"
    trained, seeds = sensor.learner.trained, sensor.learner.seeds
    latest = max(belief.learned, trained[1]) if trained and seeds else belief.learned
    if ((own.events > latest) & (own.events <= now.times[0])).any():
        return "there has been none since the maintenance"
    earlier = [each.clues for each in own.journal.latest[-AT_HAND:]]
    earlier += [seeds.clues[-AT_HAND:]] if seeds and len(earlier) < AT_HAND else []
    if not earlier:
        return "the sensor has had no result yet"
    # The same moment at the points that were sampled before, so that only the operating point differs.
    clues = Clues.joined([now, *earlier])
    widths = correction.learner.forecast(
        belief, replace(clues, times=np.full(len(clues), now.times[0])), own.events
    )[1]
    if widths[0] > _WIDER * np.median(widths[1:]):
        return "the plant is running where the sensor has had few results"
    return None
