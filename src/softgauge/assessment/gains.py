"""How the estimate answers a step in one plant tag, with the derived inputs following it.

Only the model's `estimate` is used, so this holds for any kind of member.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.wiring import Wiring
from softgauge.core.labs import LabResults
from softgauge.core.signals import Bools, Floats, Ints, Samples
from softgauge.sensor.profile import off_rows
from softgauge.sensor.sensor import Sensor

_MOST_STEPS = 600
"""Tags times operating points."""
_FEWEST_POINTS = 3
_MOST_INPUTS = 400
"""Each costs an estimate from all of them, so of more, only the most important get a gain."""
_LAGS = 28
_MOST_RESULTS = 2000
_BLOCKS = 10
_RESULTS_PER_TAG = 4


@dataclass(frozen=True)
class Response:
    """To a step of the tag's usual spread, averaged over operating points, and per unit of the tag."""

    tag: str
    step: float
    lags: Ints
    """Rows since the step. The last is a whole window, after which nothing changes."""
    change: Floats
    """Of the estimate [lags]."""
    margin: float | None = None
    """How far the plant's own gain may lie from `gain`, at 95%. None where the results are too few."""

    @property
    def gain(self) -> float:
        return float(self.change[-1])

    @property
    def effect(self) -> float:
        """The most that the step moves the estimate."""
        return float(np.abs(self.change).max() * self.step)

    @property
    def sign_is_sure(self) -> bool:
        return self.margin is not None and abs(self.gain) > self.margin


def in_service(column: Floats) -> Bools:
    """The values of a tag at which a step means something: not the zeros of a pump that stands by."""
    known = np.isfinite(column)
    if known.any():
        known[known] = ~off_rows(column[known])
    return known


def step_response(sensor: Sensor, tag: str, most_points: int = _MOST_STEPS) -> Response | None:
    """None for a tag that never moved in service, such as a running flag. A derived one is stepped alone."""
    wiring, points, window = sensor.cleaner.wiring, sensor.origin.points, sensor.blend.window
    if tag in wiring.derived:
        points = np.column_stack([points, replace(wiring, inputs=(tag,)).apply(points)[0]])
        others = {name: each for name, each in wiring.derived.items() if name != tag}
        wiring = replace(wiring, tags=(*wiring.tags, tag), derived=others)
    column = wiring.tags.index(tag)
    points = points[in_service(points[:, column])]
    if not len(points) or not (step := _usual_spread(sensor, tag, points[:, column])):
        return None
    points = points[np.unique(np.linspace(0, len(points) - 1, most_points).astype(int))]
    half = np.where(np.arange(len(wiring.tags)) == column, step / 2, 0)
    sides = np.stack([_model_inputs(sensor, wiring, points + side) for side in (-half, half)], axis=1)
    if not len(sides := sides[np.isfinite(sides).all(axis=(1, 2))]):
        return None
    # For each point, a window below it and then a window above it.
    history = np.repeat(sides.reshape(-1, sides.shape[-1]).astype(np.float32), window, axis=0)
    lags = np.unique(np.geomspace(1, window, _LAGS).round().astype(np.int64)) - 1
    ends = 2 * window * np.arange(len(sides))[:, None] + window + np.r_[-1, lags]
    estimates = sensor.learner.scale.invert(sensor.blend.estimate(history, ends.ravel())).reshape(ends.shape)
    return Response(tag, step, lags, (estimates[:, 1:] - estimates[:, :1]).mean(axis=0) / step)


def _usual_spread(sensor: Sensor, tag: str, values: Floats) -> float:
    if len(sensor.origin.points) == 1 and tag in sensor.inputs:
        return float(sensor.cleaner.scale.span[sensor.inputs.index(tag)])
    return float(values.std()) if np.ptp(values) else 0.0


def _model_inputs(sensor: Sensor, wiring: Wiring, points: Floats) -> Floats:
    return sensor.cleaner.scaled(wiring.apply(points)[0])


def measure_gains(sensor: Sensor, samples: Samples, errors: LabResults) -> list[Response]:
    """For each plant tag that reaches the model, the strongest first. `errors` are results less estimates."""
    strongest = np.sort(np.argsort(-sensor.influence.importance, kind="stable")[:_MOST_INPUTS])
    tags = replace(sensor.cleaner.wiring, running=None).keeping([sensor.inputs[i] for i in strongest]).tags
    points = max(_FEWEST_POINTS, _MOST_STEPS // len(tags))
    responses = [
        each
        for tag in tags
        if tag not in sensor.origin.states and (each := step_response(sensor, tag, points))
    ]
    responses.sort(key=lambda each: -each.effect)
    errors = errors[:: 1 + len(errors) // _MOST_RESULTS]
    known = responses[: len(errors) // _RESULTS_PER_TAG if len(errors) >= _BLOCKS else 0]
    if not known:
        return responses
    pairs = zip(known, _margins(sensor, samples, errors, known), strict=True)
    return [replace(each, margin=float(margin)) for each, margin in pairs] + responses[len(known) :]


def _margins(sensor: Sensor, samples: Samples, errors: LabResults, responses: Sequence[Response]) -> Floats:
    """The errors are regressed on all the tags, each delayed as the sensor delays it.

    A slope is the gain that the sensor lacks. Its scatter, as blocks of time are left out in turn, is wide
    for tags that only ever moved together: the data cannot share out their effect.
    """
    from scipy.special import stdtrit  # Slow to import, and a what-if needs no margins.

    times = errors.times_within(sensor.period)
    delayed = np.column_stack([_delayed(sensor, samples, times, each) for each in responses])
    table = np.column_stack([delayed, np.ones(len(errors))])
    blocks = np.array_split(np.column_stack([table, errors.values]), _BLOCKS)
    moments = np.array([block[:, :-1].T @ block for block in blocks])
    others = moments.sum(axis=0) - moments
    slopes = np.linalg.solve(others[..., :-1] + 1e-6 * np.eye(table.shape[1]), others[..., -1:])[:, :-1, 0]
    scatter = stdtrit(_BLOCKS - 1, 0.975) * np.sqrt(_BLOCKS - 1) * slopes.std(axis=0)
    return (np.abs(slopes.mean(axis=0)) + scatter) / [each.step for each in responses]


def _delayed(sensor: Sensor, samples: Samples, times: Ints, response: Response) -> Floats:
    """The tag in steps from its usual value, averaged over `times` [results, parts] and the sensor's lags."""
    values = samples.at([response.tag], times[..., None] - sensor.period * response.lags)[..., 0]
    used = in_service(values.ravel()).reshape(values.shape)
    if not used.any():
        return np.zeros(len(times))
    steps = np.where(used, np.clip((values - np.median(values[used])) / response.step, -5, 5), 0)
    weights = np.abs(np.diff(response.change, prepend=0)) + 1e-300
    return steps.mean(axis=1) @ (weights / weights.sum())
