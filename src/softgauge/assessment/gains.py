"""How the estimate answers a step in one plant tag, and how far the results bear that out.

Derived inputs follow the step. Only the model's estimates are used, so this holds for any kind of member.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from softgauge.assessment.assessment import Assessment
from softgauge.assessment.scores import suspected_slips
from softgauge.clean.flatline import off_rows
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.resampling import BLOCKS, TINY, jackknife_margin, jackknife_slopes
from softgauge.core.samples import LabResults, Samples
from softgauge.core.text import listed
from softgauge.core.verdict import TagGain
from softgauge.fitting import SAMPLE_SIZE, thin
from softgauge.sensor.sensor import Sensor

_MOST_STEPS = 600
"""Tags times operating points. Each step costs a window of estimates."""
_MOST_INPUTS = 400
"""Of more inputs, only the most important get a gain: the work grows as the square of their number."""
_LAGS = 28
"""How many lags of a response are measured. They are spaced evenly in their logarithm."""
_RESULTS_PER_TAG = 4
"""The regression for the margins takes only as many tags as have this many results each."""
_FURTHEST_STEPS = 5
"""A reading further from its tag's usual value is a fault, which would decide a regression."""
_HORIZONS = 4 ** np.arange(5)
"""Rows ahead at which feedback is looked for. A controller answers in a scan, and an operator in hours."""
_FEEDBACK_CONFIDENCE = 0.998
"""At each horizon, so that about one tag in a hundred is named by chance."""
_LEAST_EXPLAINED = 0.05
"""The share of a tag's next move that a result must explain. A noisy instrument gives a little."""


@dataclass(frozen=True)
class StepResponse:
    """The estimate's change after a step in a tag, per unit of the tag, averaged over operating points."""

    tag: str
    step: float
    """The step's size: the tag's usual spread."""
    lags: Ints
    """Rows since the step. The last is a whole window, after which nothing changes."""
    change: Floats
    """The change at each of those lags."""
    change_at: Callable[[Ints], Floats]
    """Measures the change at other lags."""

    @property
    def gain(self) -> float:
        """The change once it has settled."""
        return float(self.change[-1])

    @property
    def effect(self) -> float:
        """The most that the whole step moves the estimate."""
        return float(np.abs(self.change).max() * self.step)

    @property
    def dead_rows(self) -> int:
        """The dead time, by Smith's two-point method (1972): t28 - (t63 - t28) / 2.

        After its dead time, a first-order lag reaches 28% in a third of a time constant, and 63% in one.
        """
        t28 = self._lag_to_reach(1 - np.exp(-1 / 3))
        t63 = self._lag_to_reach(1 - np.exp(-1))
        return max(0, round(t28 - (t63 - t28) / 2) + 1)

    def _lag_to_reach(self, share: float) -> float:
        """The lag at which the change passes that share of the gain for good."""
        lags = np.r_[-1, self.lags]
        last_below = np.flatnonzero(np.r_[0, self.change] / self.gain < share)[-1]
        between = np.arange(lags[last_below], lags[last_below + 1] + 1)
        return float(np.interp(share, np.maximum.accumulate(self.change_at(between) / self.gain), between))


def in_service(values: Floats) -> Bools:
    """The values of a tag at which a step means something: not the zeros of a pump that stands by."""
    usable = np.isfinite(values)
    if usable.any():
        usable[usable] = ~off_rows(values[usable])
    return usable


def step_response(
    sensor: Sensor, tag: str, tag_count: int = 1, lag_count: int = _LAGS
) -> StepResponse | None:
    """The response to a plant tag or a derived one. None if it never moved in service, like a running flag.

    `tag_count` is how many tags are being measured. The more there are, the fewer operating points each gets.
    """
    if sensor.is_metered:  # Its blend is only one member, and gives a change.
        return None
    wiring = sensor.cleaner.wiring
    points = sensor.origin.points
    if tag in wiring.derived:  # It is stepped alone, as if it were a plant tag.
        points = np.column_stack([points, replace(wiring, inputs=(tag,)).apply(points)[0]])
        others = {name: expression for name, expression in wiring.derived.items() if name != tag}
        wiring = replace(wiring, tags=(*wiring.tags, tag), derived=others)
    column = wiring.tags.index(tag)
    points = points[in_service(points[:, column])]
    step = len(points) and _usual_spread(sensor, tag, points[:, column])
    if not step:
        return None
    points = points[np.unique(np.linspace(0, len(points) - 1, 2 + _MOST_STEPS // tag_count).astype(int))]
    half_step = np.where(np.arange(len(wiring.tags)) == column, step / 2, 0)
    # The inputs before and after the step [points, 2, inputs], at the points where all have a value.
    sides = np.stack([wiring.apply(points + shift)[0] for shift in (-half_step, half_step)], axis=1)
    sides = sides[np.isfinite(sides).all(axis=(1, 2))]
    if not len(sides):
        return None
    window = sensor.blend.window

    def change_at(lags: Ints) -> Floats:
        # Each point gets a window of rows on each side of the step. Lag -1 is the last row before it.
        scaled = sensor.cleaner.scaled(sides.reshape(2 * len(sides), -1)).astype(np.float32)
        distinct, position = np.unique(np.r_[-1, lags], return_inverse=True)
        ends = 2 * window * np.arange(len(sides))[:, None] + window + distinct
        estimates = sensor.blend.estimate(np.repeat(scaled, window, axis=0), ends.ravel())
        estimates = sensor.learner.scale.invert(estimates.reshape(ends.shape)[:, position])
        return (estimates[:, 1:] - estimates[:, :1]).sum(axis=0) / (len(sides) * step)

    lags = np.unique(np.geomspace(1, window, lag_count).round().astype(np.int64)) - 1
    change = change_at(lags)
    return StepResponse(tag, step, lags, change, change_at) if np.isfinite(change).all() else None


def _usual_spread(sensor: Sensor, tag: str, values: Floats) -> float:
    """The standard deviation of the tag's values. A sensor that kept only one point has its input's scale."""
    if len(sensor.origin.points) == 1 and tag in sensor.inputs:
        return float(sensor.cleaner.scale.span[sensor.inputs.index(tag)])
    return float(values.std()) if np.ptp(values) else 0.0


def step_responses(sensor: Sensor, most: int | None = None) -> list[StepResponse]:
    """The response to each plant tag that reaches the model, or to the `most` strongest, in that order."""
    tags = _stepped_tags(sensor)
    ranked = [gain.tag for gain in sensor.gains]
    wanted = ranked[:most] if most and ranked else tags
    responses = (step_response(sensor, tag, len(tags)) for tag in wanted)
    return sorted(filter(None, responses), key=lambda response: -response.effect)[:most]


def _stepped_tags(sensor: Sensor) -> list[str]:
    strongest = np.sort(np.argsort(-sensor.influence.importance, kind="stable")[:_MOST_INPUTS])
    wiring = replace(sensor.cleaner.wiring, running=None).keeping(
        [sensor.inputs[index] for index in strongest]
    )
    return [tag for tag in wiring.tags if tag not in sensor.origin.states]


def measure_gains(sensor: Sensor, tested: Assessment) -> tuple[TagGain, ...]:
    """Each plant tag's gain, the strongest first, with a margin for as many tags as the results allow.

    `tested` is the assessment of this sensor, or of the one that it was refitted from.
    """
    responses = step_responses(sensor)
    gains = [TagGain(response.tag, response.gain, response.step) for response in responses]
    results, estimates = _ordinary_results(tested)
    responses = responses[: len(results) // _RESULTS_PER_TAG]
    if len(results) < BLOCKS or not responses:
        return tuple(gains)
    margins = _margins(tested, results, estimates, responses, len(_stepped_tags(sensor)))
    for index, (response, margin) in enumerate(zip(responses, margins.tolist(), strict=True)):
        gains[index] = replace(
            gains[index],
            margin=margin,
            dead_time=response.dead_rows * sensor.period if abs(response.gain) > margin else None,
            follows_target=_follows_target(tested, response, results, estimates),
        )
    return tuple(gains)


def _ordinary_results(tested: Assessment) -> tuple[LabResults, Floats]:
    """Results from across the data that are neither off nor slips, and their estimates from the tags."""
    profile = tested.sensor.profile
    results = tested.measured
    estimates = results.means_of(tested.estimates.times, tested.estimates.estimate)
    off = profile.near_zero(results.values) & profile.has_off_state
    slips = suspected_slips(tested.sensor, results.values, estimates)
    ordinary = thin(np.flatnonzero(np.isfinite(estimates) & ~off & ~slips), SAMPLE_SIZE)
    return results[ordinary], estimates[ordinary]


def _margins(
    tested: Assessment,
    results: LabResults,
    estimates: Floats,
    responses: Sequence[StepResponse],
    tag_count: int,
) -> Floats:
    """How far from each gain [responses] the results allow the true one to be.

    The errors are regressed on all the tags, each delayed as the sensor delays it. A slope is then the gain
    that the tested sensor lacks, of which the refit may have made some up:

        margin = |slope - (saved gain - tested gain)| + the slope's jackknife margin

    The last term is wide for tags that only ever moved together, since the data cannot tell them apart.
    """
    period = tested.sensor.period
    times = results.times_within(period)
    delayed = []
    made_up = []
    for response in responses:
        impulse_response = np.abs(np.diff(response.change, prepend=0)) + TINY
        lagged = _standardised(tested.samples, response, times[..., None] - period * response.lags)
        delayed.append(np.nan_to_num(lagged).mean(axis=1) @ (impulse_response / impulse_response.sum()))
        as_tested = step_response(tested.sensor, response.tag, tag_count, lag_count=2)
        made_up.append(response.gain - (as_tested.gain if as_tested else 0))
    slopes = jackknife_slopes(np.column_stack(delayed), results.values - estimates)
    slopes /= [response.step for response in responses]
    return np.abs(slopes.mean(axis=0) - made_up) + jackknife_margin(slopes)


def _standardised(samples: Samples, response: StepResponse, times: Ints) -> Floats:
    """The tag at those times, in steps from its median. NaN where it is out of service."""
    values = samples.at([response.tag], times)[..., 0]
    values[~in_service(values.ravel()).reshape(values.shape)] = np.nan
    median = np.nanmedian(values) if np.isfinite(values).any() else 0
    return np.clip((values - median) / response.step, -_FURTHEST_STEPS, _FURTHEST_STEPS)


def _follows_target(
    tested: Assessment, response: StepResponse, results: LabResults, estimates: Floats
) -> bool:
    """Whether the tag answers the target, as a controller's output does, by Granger's causality test (1969).

    It does if a result predicts the tag's later value, beyond what the tag's past and the estimate predict.
    """
    ages = np.r_[0, _HORIZONS, 2 * _HORIZONS]
    times = results.sampled[:, None] + tested.sensor.period * np.r_[_HORIZONS, -ages]
    futures, past = np.split(_standardised(tested.samples, response, times), [len(_HORIZONS)], axis=1)
    for future in futures.T:
        complete = np.isfinite(future + past.sum(axis=1))
        if complete.sum() < 2 * max(BLOCKS, len(ages)):
            continue
        # What is known already is regressed out of both the result and the tag's later value.
        known = np.column_stack([past, estimates, np.ones(len(results))])[complete]
        both = np.column_stack([results.values, future])[complete]
        innovation, move = (both - known @ np.linalg.lstsq(known, both)[0]).T
        explained = (innovation @ move) ** 2 / max((innovation @ innovation) * (move @ move), TINY)
        slopes = jackknife_slopes(innovation[:, None], move)
        if explained > _LEAST_EXPLAINED and abs(slopes.mean()) > jackknife_margin(
            slopes, _FEEDBACK_CONFIDENCE
        ):
            return True
    return False


def following_sentence(tags: Sequence[str]) -> str:
    """The warning about tags that follow the target."""
    return (
        f"The target acts on {listed(tags)}, as it does on a controller's output or on an instrument that it "
        "passes. Such a tag helps the estimate, but its gain is no guide to moving it: the plant may do the "
        "opposite."
    )
