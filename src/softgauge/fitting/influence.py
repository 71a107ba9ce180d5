"""Measures what a blend's estimate owes to each input and to each age of row, by perturbing them."""

import math
from collections.abc import Callable

import numpy as np

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.blend import Blend, Model, Recurrent
from softgauge.models.equation import Equation
from softgauge.models.formula import Formula
from softgauge.models.process import Process
from softgauge.models.windows import widening_spans
from softgauge.sensor.quality import Influence

_SAMPLED_ROWS = 30_000
_SAMPLED_WINDOWS = (48, 256)
"""The rows of all sampled windows together, which bound the time, and the fewest and most windows."""
_NUDGE = 0.25
"""A perturbation in standard deviations: small for a curve, but large enough to cross a tree's splits."""
_SETTLED = 0.3
"""Padding no longer matters once it moves the estimate by less than this share of the usual error."""
_MOST_MEASUREMENTS = 400
"""Each costs an estimate from all inputs, so with more inputs than this the weak ones are taken in groups."""

_Swapper = Callable[[range], Floats]
"""Gives the estimates [windows] with the inputs in a range of columns swapped for other values."""


def sample_windows(training: TrainingSet, window: int) -> tuple[Floats32, Ints]:
    """A short history of whole windows from across the training set, and the rows at which they end."""
    count = np.clip(_SAMPLED_ROWS // max(window, 2 * training.inputs), *_SAMPLED_WINDOWS)
    ends = training.ends if len(training) >= count else training.running_rows
    ends = ends[:: math.ceil(len(ends) / count)]
    history = training.history[np.maximum(ends[:, None] + np.arange(1 - window, 1), 0).ravel()]
    return history, np.arange(window - 1, len(history), window)


def measure_influence(blend: Blend, training: TrainingSet, usual_error: float) -> Influence:
    """The influence at a sample of operating points. `usual_error` is on the scale of the targets."""
    history, ends = sample_windows(training, blend.window)
    windows = history.reshape(len(ends), blend.window, -1)
    estimates = blend.estimate(history, ends)
    spread = history.std(axis=0)
    nudge = _NUDGE * spread

    def change_with(other_windows: Floats32) -> float:
        return _rms(blend.estimate(other_windows.reshape(history.shape), ends) - estimates)

    # An input's effect is the change when it is held at its mean, and its gain the slope for a nudge.
    at_mean = _blend_swapper(blend, history, np.full_like(history, history.mean(axis=0, dtype=float)), ends)
    nudged = _blend_swapper(blend, history, history + nudge, ends)
    effect, gain = np.zeros((2, training.inputs))
    for group, change in _by_group(training.inputs, lambda group: _rms(at_mean(group) - estimates)).items():
        effect[group] = change / np.sqrt(len(group))
        if len(group) == 1 and nudge[group.start]:
            gain[group] = (nudged(group) - estimates).mean() / nudge[group]
    sensitivity = np.maximum(np.abs(gain) * spread, effect)

    # After a start, a window is padded with its first real row. Double the real rows until that is harmless.
    ages = np.arange(blend.window)[::-1]
    real_rows = 2
    while real_rows < blend.window:
        if change_with(windows[:, -1 - np.minimum(ages, real_rows - 1)]) < _SETTLED * usual_error:
            break
        real_rows *= 2
    settling = min(real_rows, blend.window) - 1

    # The response by age: put an error on all inputs from each age back, and take the differences.
    signs = np.random.default_rng(0).choice([-1, 1], (len(ends), 1, training.inputs))
    errors = (nudge * signs).astype(np.float32)
    spans = widening_spans(blend.window, 2)
    changes = [change_with(windows + errors * (ages >= age)[:, None]) for age in spans.newest]
    lengths = np.subtract(spans.oldest, spans.newest)
    full_change = max(changes[0], _NUDGE * float(np.linalg.norm(sensitivity))) or 1.0
    response = np.repeat(-np.diff(changes, append=0) / lengths, lengths) / full_change

    gain *= training.scale.span / training.input_scale.span
    return Influence(effect, gain, settling, sensitivity, response)


def _by_group(inputs: int, measure: Callable[[range], float]) -> dict[range, float]:
    """The measure of each input alone. Among very many, the strongest group is halved again and again."""
    if inputs <= _MOST_MEASUREMENTS:
        return {range(column, column + 1): measure(range(column, column + 1)) for column in range(inputs)}
    groups = {range(inputs): 0.0}
    for _ in range(_MOST_MEASUREMENTS // 2):
        strongest = max((group for group in groups if len(group) > 1), key=groups.__getitem__)
        del groups[strongest]
        middle = len(strongest) // 2
        groups |= {half: measure(half) for half in (strongest[:middle], strongest[middle:])}
    return groups


def _blend_swapper(blend: Blend, history: Floats32, other: Floats32, ends: Ints) -> _Swapper:
    seen = zip(blend.members, blend.member_histories(history), blend.member_histories(other), strict=True)
    members = [_swapper(member.model, rows, other_rows, ends) for member, rows, other_rows in seen]
    return lambda group: blend.bounded(np.column_stack([member(group) for member in members])) @ blend.weights


def _swapper(model: Model, history: Floats32, other: Floats32, ends: Ints) -> _Swapper:
    """An input's features depend on its own column alone, so they are worked out once, and then swapped."""
    if isinstance(model, Formula | Equation):
        return lambda group: model.estimate(_swapped(history, other, group), ends)
    means = [
        model.spans.means(rows, ends).reshape(len(ends), len(model.spans), -1) for rows in (history, other)
    ]

    def alone(group: range) -> Floats:
        return model.from_features(_swapped(means[0], means[1], group).reshape(len(ends), -1))

    if isinstance(model, Process | Recurrent) and model.under:
        under = _swapper(model.under, history, other, ends)
        return lambda group: alone(group) + under(group)
    return alone


def _swapped(values: Floats32, other: Floats32, columns: range) -> Floats32:
    swapped = values.copy()
    swapped[..., columns] = other[..., columns]
    return swapped


def _rms(changes: Floats) -> float:
    return float(np.sqrt(np.mean(changes**2)))
