"""Measures what a model's estimate owes to each input."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.fitting.problem import Problem
from softgauge.models.blend import Blend, Model, Recurrent
from softgauge.models.linear import Linear
from softgauge.models.process import Process
from softgauge.models.trees import Trees
from softgauge.models.windows import Spans, widening_spans
from softgauge.sensor.quality import Influence

_SPOTS = 48
_NUDGE = 0.25
"""Standard deviations."""
_SETTLED = 0.3
"""Padding no longer matters once it moves the estimate by less than this share of the usual error."""
_MOST_MEASURED = 400
"""Inputs. Each measurement costs an estimate from all of them."""

_Changed = Callable[[slice], Floats]


def sample_windows(problem: Problem, window: int) -> tuple[Floats32, Ints]:
    """A short history of whole windows from across the problem, and where they end."""
    count = int(np.clip(30_000 // max(window, 2 * problem.inputs), _SPOTS, 256))
    ends = problem.ends if len(problem) >= count else problem.running
    ends = ends[:: -(-len(ends) // count)]
    history = problem.history[np.maximum(ends[:, None] + np.arange(1 - window, 1), 0).ravel()]
    return history, window * np.arange(1, len(ends) + 1) - 1


def measure_influence(blend: Blend, problem: Problem, usual_error: float) -> Influence:
    history, ends = sample_windows(problem, blend.window)
    estimates = blend.estimate(history, ends)
    spread = history.std(axis=0)
    nudge = _NUDGE * spread
    at_mean = _with_changes(
        blend,
        history,
        np.broadcast_to(history.mean(axis=0, dtype=float).astype(np.float32), history.shape),
        ends,
    )
    nudged = _with_changes(blend, history, history + nudge, ends)
    effect, gain = np.zeros((2, problem.inputs))
    for tags, size in _groups(problem.inputs, lambda tags: _size(at_mean(tags) - estimates)):
        effect[tags] = size / np.sqrt(tags.stop - tags.start)
        if tags.stop == tags.start + 1 and nudge[tags.start]:
            gain[tags] = (nudged(tags) - estimates).mean() / nudge[tags]

    def settled(rows: int) -> bool:
        windows = history.reshape(len(ends), blend.window, -1).copy()
        windows[:, :-rows] = windows[:, -rows, None]
        return (
            _size(blend.estimate(windows.reshape(history.shape), ends) - estimates) < _SETTLED * usual_error
        )

    lengths = [2**n for n in range(1, 11) if 2**n < blend.window]
    settling = next((rows for rows in lengths if settled(rows)), blend.window) - 1
    sensitivity = np.maximum(np.abs(gain) * spread, effect)
    gain *= problem.scale.span / problem.input_scale.span
    return Influence(
        effect, gain, settling, sensitivity, _response(blend, history, ends, estimates, sensitivity)
    )


def _groups(inputs: int, measure: Callable[[slice], float]) -> list[tuple[slice, float]]:
    """Each input alone, with its measure. Among very many, the weaker ones stay in groups."""
    if inputs <= _MOST_MEASURED:
        return [(each := slice(tag, tag + 1), measure(each)) for tag in range(inputs)]
    found = [(slice(0, inputs), 0.0)]
    for _ in range(_MOST_MEASURED // 2):
        tags, _ = strongest = max(
            (each for each in found if each[0].stop > each[0].start + 1), key=itemgetter(1)
        )
        found.remove(strongest)
        middle = (tags.start + tags.stop) // 2
        found += [(half, measure(half)) for half in (slice(tags.start, middle), slice(middle, tags.stop))]
    return found


def _with_changes(blend: Blend, history: Floats32, other: Floats32, ends: Ints) -> _Changed:
    """Gives the estimates with some inputs' columns taken from `other`."""
    members = [
        _model_with_changes(each.model, own, changed, ends)
        for each, own, changed in zip(blend.members, blend.seen(history), blend.seen(other), strict=True)
    ]
    return lambda tags: blend.bounded(np.column_stack([each(tags) for each in members])) @ blend.weights


def _model_with_changes(model: Model, history: Floats32, other: Floats32, ends: Ints) -> _Changed:
    """An input's means depend on its own column alone, so a model's long windows are gone through once."""

    def of_means(spans: Spans, estimate: Callable[[Floats32], Floats]) -> _Changed:
        own, changed = (
            spans.means(each, ends).reshape(len(ends), len(spans), -1) for each in (history, other)
        )
        return lambda tags: estimate(_mixed(own, changed, tags).reshape(len(ends), -1))

    match model:
        case Linear() | Trees():
            return of_means(model.spans, model.from_features)
        case Process() | Recurrent():
            own = of_means(model.spans, model.from_features)
            if model.under is None:
                return own
            under = _model_with_changes(model.under, history, other, ends)
            return lambda tags: own(tags) + under(tags)
    return lambda tags: model.estimate(_mixed(history, other, tags), ends)


def _mixed(own: Floats32, other: Floats32, tags: slice) -> Floats32:
    mixed = own.copy()
    mixed[..., tags] = other[..., tags]
    return mixed


def _response(blend: Blend, history: Floats32, ends: Ints, estimates: Floats, sensitivity: Floats) -> Floats:
    """What an error in the row of each age does, over the sensitivity, with all inputs in error."""
    signs = np.random.default_rng(0).choice([-1, 1], (len(ends), 1, history.shape[1]))
    errors = (_NUDGE * history.std(axis=0) * signs).astype(np.float32)

    def change(newest: int) -> float:
        windows = history.reshape(len(ends), blend.window, -1).copy()
        windows[:, : blend.window - newest] += errors
        return _size(blend.estimate(windows.reshape(history.shape), ends) - estimates)

    spans = widening_spans(blend.window, 2)
    rows = np.subtract(spans.oldest, spans.newest)
    left = np.array([*map(change, spans.newest), 0])
    return np.repeat(-np.diff(left) / rows, rows) / (
        max(left[0], _NUDGE * float(np.linalg.norm(sensitivity))) or 1.0
    )


def _size(changes: Floats) -> float:
    return float(np.sqrt(np.mean(changes**2)))
