"""How the estimate answers a step in one plant tag, with the derived inputs following it.

Only the model's estimates are used, so this holds for any kind of member.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.feedback import follows_target
from softgauge.assessment.scores import suspected_slips
from softgauge.clean.flatline import off_rows
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.resampling import BLOCKS, TINY, jackknife_margin, jackknife_slopes
from softgauge.core.samples import LabResults, Samples
from softgauge.core.verdict import TagGain
from softgauge.sensor.sensor import Sensor

_MOST_STEPS = 600
"""Tags times operating points."""
_MOST_INPUTS = 400
"""Each costs an estimate from all of them, so of more, only the most important get a gain."""
_LAGS = 28
_MOST_RESULTS = 2000
_RESULTS_PER_TAG = 4
_FURTHEST = 5
"""Steps from a tag's usual value. A reading beyond that is a fault, and would decide a regression."""


@dataclass(frozen=True)
class Response:
    """To a step of the tag's usual spread, averaged over operating points, and per unit of the tag."""

    tag: str
    step: float
    lags: Ints
    """Rows since the step. The last is a whole window, after which nothing changes."""
    change: Floats
    """Of the estimate [lags]."""
    change_at: Callable[[Ints], Floats]
    """The same at other lags."""

    @property
    def gain(self) -> float:
        return float(self.change[-1])

    @property
    def effect(self) -> float:
        """The most that the step moves the estimate."""
        return float(np.abs(self.change).max() * self.step)

    @property
    def dead_rows(self) -> int:
        """By Smith's two-point method: a first-order lag passes 28% and 63% at 1/3 and 1 time constant."""
        early, late = (self._reaches(1 - np.exp(-time_constants)) for time_constants in (1 / 3, 1))
        return max(0, round(early - (late - early) / 2) + 1)

    def _reaches(self, share: float) -> float:
        """The lag at which it passes that share of its gain for good."""
        lags = np.r_[-1, self.lags]
        below = np.flatnonzero(np.r_[0, self.change] / self.gain < share)[-1]
        lags = np.arange(lags[below], lags[below + 1] + 1)
        return float(np.interp(share, np.maximum.accumulate(self.change_at(lags) / self.gain), lags))


def in_service(column: Floats) -> Bools:
    """The values of a tag at which a step means something: not the zeros of a pump that stands by."""
    known = np.isfinite(column)
    if known.any():
        known[known] = ~off_rows(column[known])
    return known


def step_response(sensor: Sensor, tag: str, tags: int = 1) -> Response | None:
    """None for a tag that never moved in service, such as a running flag. A derived one is stepped alone.

    The more `tags` are measured, the fewer operating points each gets.
    """
    wiring, points, window = sensor.cleaner.wiring, sensor.origin.points, sensor.blend.window
    if tag in wiring.derived:
        points = np.column_stack([points, replace(wiring, inputs=(tag,)).apply(points)[0]])
        others = {name: expression for name, expression in wiring.derived.items() if name != tag}
        wiring = replace(wiring, tags=(*wiring.tags, tag), derived=others)
    column = wiring.tags.index(tag)
    points = points[in_service(points[:, column])]
    if not len(points) or not (step := _usual_spread(sensor, tag, points[:, column])):
        return None
    points = points[np.unique(np.linspace(0, len(points) - 1, 2 + _MOST_STEPS // tags).astype(int))]
    half = np.where(np.arange(len(wiring.tags)) == column, step / 2, 0)

    def change_at(lags: Ints) -> Floats:
        sides = np.stack([wiring.apply(points + side)[0] for side in (-half, half)], axis=1)
        estimates = _estimates(sensor, sides, np.r_[-1, lags])
        return (estimates[:, 1:] - estimates[:, :1]).sum(axis=0) / (len(estimates) * step or np.nan)

    lags = np.unique(np.geomspace(1, window, _LAGS).round().astype(np.int64)) - 1
    change = change_at(lags)
    return Response(tag, step, lags, change, change_at) if np.isfinite(change).all() else None


def _estimates(sensor: Sensor, sides: Floats, lags: Ints) -> Floats:
    """In the target's unit [points, lags], after the inputs step between `sides` [points, 2, inputs].

    A point at which an input has no value is left out.
    """
    window, sides = sensor.blend.window, sides[np.isfinite(sides).all(axis=(1, 2))]
    if not len(sides):
        return np.zeros((0, len(lags)))
    scaled = sensor.cleaner.scaled(sides.reshape(-1, sides.shape[-1])).astype(np.float32)
    ends = 2 * window * np.arange(len(sides))[:, None] + window + np.unique(lags)
    estimates = sensor.blend.estimate(np.repeat(scaled, window, axis=0), ends.ravel()).reshape(ends.shape)
    return sensor.learner.scale.invert(estimates[:, np.unique(lags, return_inverse=True)[1]])


def _usual_spread(sensor: Sensor, tag: str, values: Floats) -> float:
    if len(sensor.origin.points) == 1 and tag in sensor.inputs:
        return float(sensor.cleaner.scale.span[sensor.inputs.index(tag)])
    return float(values.std()) if np.ptp(values) else 0.0


def measure_gains(sensor: Sensor, tested: Assessment) -> tuple[TagGain, ...]:
    """Those of `step_responses`.

    The margins come from the errors in `tested`, which is of this sensor or of the one it was refitted from.
    """
    responses, tags = step_responses(sensor), _stepped_tags(sensor)
    results, estimates = _sound_results(tested)
    known = responses[: len(results) // _RESULTS_PER_TAG if len(results) >= BLOCKS else 0]
    gains = [TagGain(response.tag, response.gain, response.step) for response in responses]
    for place, reach in enumerate(_margins(tested, results, estimates, known, len(tags)) if known else ()):
        response = responses[place]
        tag_at = partial(_in_steps, tested.samples, response)
        gains[place] = replace(
            gains[place],
            margin=float(reach),
            dead_time=response.dead_rows * sensor.period if abs(response.gain) > reach else None,
            follows_target=follows_target(tag_at, results, estimates, sensor.period),
        )
    return tuple(gains)


def step_responses(sensor: Sensor) -> list[Response]:
    """For each plant tag that reaches the model, the strongest first."""
    tags = _stepped_tags(sensor)
    found = (step_response(sensor, tag, len(tags)) for tag in tags)
    return sorted(filter(None, found), key=lambda response: -response.effect)


def _stepped_tags(sensor: Sensor) -> list[str]:
    strongest = np.sort(np.argsort(-sensor.influence.importance, kind="stable")[:_MOST_INPUTS])
    wiring = replace(sensor.cleaner.wiring, running=None).keeping([sensor.inputs[i] for i in strongest])
    return [tag for tag in wiring.tags if tag not in sensor.origin.states]


def _sound_results(tested: Assessment) -> tuple[LabResults, Floats]:
    """Some from across the data that are neither off nor slips, with their estimates from the tags."""
    profile, results = tested.sensor.profile, tested.measured
    estimates = results.means_of(tested.estimates.times, tested.estimates.estimate)
    off = profile.near_zero(results.values) & profile.has_off_state
    slips = suspected_slips(tested.sensor, results.values, estimates)
    sound = np.flatnonzero(np.isfinite(estimates) & ~off & ~slips)
    sound = sound[:: 1 + len(sound) // _MOST_RESULTS]
    return results[sound], estimates[sound]


def _margins(
    tested: Assessment, results: LabResults, estimates: Floats, responses: Sequence[Response], tags: int
) -> Floats:
    """The errors are regressed on all the tags, each delayed as the sensor delays it.

    A slope is the gain that the tested sensor lacks. Its jackknife scatter is wide for tags that only ever
    moved together: the data cannot share out their effect.
    """
    period, delayed, refitted = tested.sensor.period, [], []
    times = results.times_within(period)
    for response in responses:
        weights = np.abs(np.diff(response.change, prepend=0)) + TINY
        steps = np.nan_to_num(_in_steps(tested.samples, response, times[..., None] - period * response.lags))
        delayed.append(steps.mean(axis=1) @ (weights / weights.sum()))
        before = step_response(tested.sensor, response.tag, tags)
        refitted.append(response.gain - (before.gain if before else 0))
    slopes = jackknife_slopes(np.column_stack(delayed), results.values - estimates)
    slopes /= [response.step for response in responses]
    return np.abs(slopes.mean(axis=0) - refitted) + jackknife_margin(slopes)


def _in_steps(samples: Samples, response: Response, times: Ints) -> Floats:
    """The tag at those times, in steps from its usual value. NaN where it is out of service."""
    values = samples.at([response.tag], times)[..., 0]
    values[~in_service(values.ravel()).reshape(values.shape)] = np.nan
    usual = np.nanmedian(values) if np.isfinite(values).any() else 0
    return np.clip((values - usual) / response.step, -_FURTHEST, _FURTHEST)
