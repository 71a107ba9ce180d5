"""What a sensor's recent past says beyond the estimate: which instrument drifted, and when to sample."""

from dataclasses import replace
from statistics import median

import numpy as np

from softgauge.core.signals import Floats
from softgauge.core.times import LONG_AGO
from softgauge.correction.clues import Clues
from softgauge.correction.journal import AT_HAND
from softgauge.models.kernel import unsoftened
from softgauge.sensor.sensor import Sensor, State
from softgauge.sensor.suspects import Suspect, inputs_at, suspects

_FOR_AN_OFFSET, _FOR_A_GAIN = 6, 24
"""Results."""
_CLEAR = 4.0**2
"""The evidence that it takes to name an instrument."""
_FOLLOWED = 0.85
"""The correlation of the errors with an input whose gain has changed."""
_MOST_NAMED = 3
_WIDER = 1.25


def drifted_inputs(sensor: Sensor, state: State) -> str | None:
    """Where the latest results and the inputs at their times point at a plant tag, a clause that says so."""
    correction = state.correction
    since = correction.events[correction.events <= correction.now].max(initial=LONG_AGO)
    unused = correction.journal.belief.set_aside
    latest = correction.journal.latest[-AT_HAND:]
    lessons = [each for each in latest if each.sampled >= since and each.sampled not in unused]
    if len(lessons := lessons[-_FOR_A_GAIN:]) < _FOR_AN_OFFSET:
        return None
    clues, scale = Clues.joined([each.clues for each in lessons]), sensor.learner.scale
    errors = np.array([each.value for each in lessons]) - scale.invert(clues.blend[:, 0])
    recent, usual = slice(-_FOR_AN_OFFSET, None), sensor.learner.usual_error * scale.span.item()
    return _instruments(sensor, state, clues[recent], errors[recent], usual) or _gains(
        sensor, clues, errors, usual
    )


def moved_tags(sensor: Sensor, state: State, span: int) -> list[str]:
    """The plant tags whose fault would explain the inputs over that latest span, without the lab.

    They need not be the flagged ones: a tag that drifts along with its derived inputs looks sound.
    """
    times = state.correction.now - np.arange(_FOR_AN_OFFSET) * (span // _FOR_AN_OFFSET)
    found = suspects(sensor, state, inputs_at(sensor, state, times))[:_MOST_NAMED]
    return [each.tag for each in found if each.still_shows and each.evidence > found[0].evidence / 2]


def _instruments(sensor: Sensor, state: State, clues: Clues, errors: Floats, usual: float) -> str | None:
    remembered = clues.times > state.correction.forgotten
    times, errors = clues.times[remembered], errors[remembered]
    if len(times) < _FOR_AN_OFFSET / 2:
        return None
    biased = abs(median(errors.tolist())) >= 2 * usual
    if not (biased or np.count_nonzero(clues.off)) or not len(inputs := inputs_at(sensor, state, times)):
        return None
    placed = sensor.cleaner.envelope.apply(inputs)
    if not biased and (placed.outside | placed.unusual).any(axis=1).mean() < 0.5:
        return None
    found = suspects(sensor, state, inputs, errors)
    if not 0 < len(found) <= _MOST_NAMED or found[0].evidence < _CLEAR or not found[0].still_shows:
        return None
    # A new impeller gives more flow for the speed, just as a flowmeter that reads high seems to.
    return f"the drift points at {', or '.join(map(_described, found))}, unless the equipment has changed"


def _described(suspect: Suspect) -> str:
    size = float(f"{abs(suspect.offset):.2g}")
    return f"{suspect.tag}, as if it read about {size:g} {'high' if suspect.offset > 0 else 'low'}"


def _gains(sensor: Sensor, clues: Clues, errors: Floats, usual: float) -> str | None:
    if np.ptp(errors) < 4 * usual:  # Then no part of them varies enough.
        return None
    lags = unsoftened(clues.lags[:, : len(sensor.inputs)])
    inputs = sensor.cleaner.scale.invert(sensor.correction.reader.standard.invert(lags))
    # In one operating state, or any tag of the other pump would follow the difference between the two.
    states = sensor.cleaner.envelope.states_of(inputs)
    table = np.column_stack([inputs, errors])[[each is states[-1] for each in states]]
    if len(table) < _FOR_A_GAIN // 2 or table[:, -1].std() < 2 * usual:
        return None
    # Changes from result to result, so that an input which merely drifted alongside is not blamed.
    changes = np.diff(table, axis=0)
    scores = (changes - changes.mean(axis=0)) / (changes.std(axis=0) + 1e-300)
    follows = np.abs(scores[:, -1] @ scores[:, :-1]) / len(scores) > _FOLLOWED
    names = [sensor.inputs[place] for place in np.flatnonzero(follows) if sensor.inputs[place] in sensor.tags]
    if not 0 < len(names) <= _MOST_NAMED:
        return None
    return f"the model's error follows {' or '.join(names)}, whose gain seems to have changed"


def sample_advice(sensor: Sensor, state: State) -> str | None:
    """Why a lab sample would teach more now than at most times, if it would."""
    correction, own = sensor.correction, state.correction
    trail, belief = own.recent, own.journal.belief
    if not len(rows := trail.usable(max(0, len(trail) - 1), len(trail))):
        return None
    now = trail[rows].clues_from(correction.reader, own.window, own.window.end)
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
    clues = replace(clues, times=now.times.repeat(len(clues)), run=now.run.repeat(len(clues)))
    widths = sensor.learner.forecast(belief, clues, own.events)[1]
    if widths[0] > _WIDER * np.median(widths[1:]):
        return "the plant is running where the sensor has had few results"
    return None
