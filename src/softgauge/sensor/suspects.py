"""Which one instrument's fault would explain the inputs' departure, and the lab's disagreement with it.

Each plant tag is tried with a wrong zero and with a wrong scale. The fault is taken out of the tag, and the
derived inputs follow. What is left is the misfit: a row's squared distance from its operating state, plus its
squared lab error in usual errors. The rows' mean counts as one row, since a plant's drift does not cancel.
"""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.cleaner import RESOLUTION
from softgauge.core.signals import Floats, Ints
from softgauge.correction.trail import Trail, pages_since
from softgauge.sensor.sensor import Sensor, State

_AS_LIKELY = 3.0**2
"""Misfits this close cannot be told apart."""
_SAME = 0.05
"""Standard deviations."""
_MOST_TRIED = 16
_NUDGE, _STEPS = 1e-3, 3


@dataclass(frozen=True)
class Suspect:
    tag: str
    offset: float
    """How much too high it would be reading."""
    evidence: float
    """The misfit that its fault removes, beyond what a bias of the lab would."""
    still_shows: bool
    """In the latest row."""


def inputs_at(sensor: Sensor, state: State, times: Ints) -> Floats:
    """[times, inputs] in their own units, from the next rows with an estimate. Empty if no row has one."""
    own = state.correction
    pages = pages_since(own.older, own.recent, int(times.min()), 0)
    trail = Trail.joined(*(page.rows.get() for page in pages), own.recent)
    if len(rows := trail.usable(0, len(trail))):
        rows = rows[np.minimum(trail.times[rows].searchsorted(times), len(rows) - 1)]
    return sensor.cleaner.scale.invert(trail.inputs[rows].astype(float))


def suspects(sensor: Sensor, state: State, inputs: Floats, errors: Floats | None = None) -> list[Suspect]:
    """The likeliest, then those that cannot be told from it. `errors` are the lab's at those rows."""
    wiring, envelope, count = sensor.cleaner.wiring, sensor.cleaner.envelope, len(inputs)
    # The latest row has no weight. It only shows whether the fault is still there.
    if not count or not len(now := inputs_at(sensor, state, np.array([state.correction.now]))):
        return []
    tags = _plant_tags(sensor, state, inputs := np.vstack([inputs, now]))
    if not (tried := _worth_trying(sensor, inputs, tags)):
        return []
    faults = np.zeros((2 * len(tried), *tags.shape))
    for zero, scale, place in zip(faults[::2], faults[1::2], tried, strict=True):
        zero[:, place], scale[:, place] = np.abs(tags[:, place]).max(), tags[:, place]
    states, derived = envelope.states_of(inputs), wiring.apply(tags)[0]
    scores = envelope.scale.apply(inputs) - np.array([each.centre for each in states])
    held = np.clip(inputs, envelope.low, envelope.high)
    usual = sensor.learner.usual_error * sensor.learner.scale.span.item()
    lab, gain = np.zeros(count + 1), np.zeros(len(sensor.inputs))
    if errors is not None:
        lab[:count], gain = errors / usual, sensor.influence.gain / usual

    def left(sizes: Floats) -> Floats:
        """[faults, rows, inputs + 1]: the scores and the lab's error, without a fault of each size."""
        mended = wiring.apply((tags - sizes[:, None, None] * faults).reshape(-1, tags.shape[1]))[0]
        change = np.nan_to_num(mended.reshape(len(faults), *inputs.shape) - derived, posinf=0, neginf=0)
        seen = np.clip(inputs + change, envelope.low, envelope.high) - held  # By the model.
        return np.dstack([scores + change / envelope.scale.span, lab - seen @ gain])

    def pull(row: int, each: Floats) -> Floats:
        return np.column_stack([states[row].pull(each[:, row, :-1]), each[:, row, -1] * (row < count)])

    def product(one: Floats, other: Floats, rows: range = range(count)) -> Floats:
        return np.mean([(pull(row, one) * other[:, row]).sum(axis=1) for row in rows], axis=0)

    as_read = mended = left(sizes := np.zeros(len(faults)))
    for _ in range(_STEPS):  # Gauss-Newton, since derived inputs may be curved.
        slope = (left(sizes + _NUDGE) - mended) / _NUDGE
        sizes -= product(slope, mended) / (product(slope, slope) + 1e-12)
        mended = left(sizes)
    misfit, latest = product(mended, mended), range(count, count + 1)
    order = misfit.argsort()
    shows = product(as_read, as_read, latest) - product(mended, mended, latest) > 1
    # Where even the best fault leaves much unexplained, differences count for less.
    unexplained = max(1, misfit[order[0]] / mended.shape[2])
    evidence = (product(as_read, as_read) - lab[:count].mean() ** 2 - misfit) / unexplained
    found: dict[str, Suspect] = {}
    for at in order[evidence[order] > evidence[order[0]] - _AS_LIKELY]:
        name, fault = wiring.tags[tried[at // 2]], faults[at, :, tried[at // 2]]
        offset = sizes[at] * fault[np.abs(fault).argmax()]
        found.setdefault(name, Suspect(name, offset, evidence[at], shows[at]))
    return list(found.values())


def _plant_tags(sensor: Sensor, state: State, inputs: Floats) -> Floats:
    """[rows, tags]. A tag that only feeds derived inputs has no past here, so its present stands in.

    That must give the last row's derived inputs, which it does not in a stop or a changeover.
    """
    wiring, present, whole = sensor.cleaner.wiring, state.cleaner.fill.value, np.rint(inputs)
    apart = np.abs(wiring.apply(present[None])[0][0] - inputs[-1]) / sensor.cleaner.envelope.scale.span
    agrees = (apart[[name in wiring.derived for name in wiring.inputs]] < _SAME).all()
    tags = np.tile(np.where(agrees, present, np.nan), (len(inputs), 1))
    # A switch must be exactly 0 or 1 again, for the expressions that test it.
    exact = np.where(np.abs(inputs - whole) <= RESOLUTION * sensor.cleaner.scale.span, whole, inputs)
    for name, column in zip(sensor.inputs, exact.T, strict=True):
        if name in sensor.tags:
            tags[:, sensor.tags.index(name)] = column
    return tags


def _worth_trying(sensor: Sensor, inputs: Floats, tags: Floats) -> list[int]:
    """Measurements that feed a derived input, or are among the most important or the most out of step."""
    surprise = np.abs(sensor.cleaner.envelope.apply(inputs).surprise.mean(axis=0))
    names = {tag for expression in sensor.cleaner.wiring.derived.values() for tag in expression.tags}
    for merit in surprise, sensor.influence.importance:
        names |= {sensor.inputs[place] for place in merit.argsort()[-_MOST_TRIED:]}
    measured = np.asarray(np.isfinite(tags).all(axis=0) & ~np.isin(tags, (0, 1)).all(axis=0))
    names -= sensor.origin.states.keys()
    return [place for place, name in enumerate(sensor.tags) if name in names and measured[place]]
