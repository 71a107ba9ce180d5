"""Brings a sensor of an earlier format up to date, as plain data, so that only one kind of sensor runs.

The format is the shape of `Sensor` and of all that it holds, the fit's settings and reading options included.
`tests/released/test_shape.py` fails when that shape changes without a step here. A field that is only renamed
needs no step: `stored_as` keeps its stored name.

A step changes the data in place, and uses the stored names of its own time. The data names each array by its
key in `arrays`.
"""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np

from softgauge.core.storage import Arrays, Plain, keep_array
from softgauge.core.verdict import verdict_of_old_text
from softgauge.correction.lab_habit import learn_habit
from softgauge.models.evidence import bias_and_gains

_VARIANCES_IN_2 = (
    *("linear", "smooth", "quick", "fast", "slow", "gains", "terms", "wandering_terms", "fault"),
    *("mode_bias", "mode_gains", "noise"),
)
_LENGTHS_IN_2 = ("quick", "fast", "slow", "smooth")
"""A format 2 kernel's `numbers` are these two in turn, then the spans' relevances, and then the inputs'."""
_RANGE_IN_SPREADS = 7.7
"""The width of format 2's plausible range, in standard deviations of a normal target."""


def _kept(arrays: Arrays, **named: Any) -> Plain:
    """Plain data with these arrays, which are added to `arrays`."""
    return {name: keep_array(arrays, array) for name, array in named.items()}


def _offset_and_span(scale: Plain, arrays: Arrays) -> tuple[Any, Any]:
    return arrays[scale["offset"]], arrays[scale["span"]]


def _to_format_2(sensor: Plain, arrays: Arrays) -> None:
    """Format 2 adds operating points and states, and a Gaussian process for the lab correction."""
    # Format 1 kept no rows, so the mean is its one point. It knows nothing of a tag that is no input.
    wiring = sensor["cleaner"]["wiring"]
    mean, _ = _offset_and_span(sensor["cleaner"]["envelope"]["scale"], arrays)
    means = dict(zip(wiring["inputs"], mean, strict=True))
    sensor["origin"] |= _kept(arrays, points=np.array([[means.get(tag, np.nan) for tag in wiring["tags"]]]))
    sensor["profile"] = sensor.pop("habits")
    _checks_to_2(sensor, arrays)
    _correction_to_2(sensor, arrays)


def _checks_to_2(sensor: Plain, arrays: Arrays) -> None:
    """Format 1 knew one operating state, and nothing of a tag's noise, for which its spread stands in."""
    cleaner = sensor["cleaner"]
    envelope = cleaner["envelope"]
    mean, spread = _offset_and_span(envelope["scale"], arrays)
    repeats = arrays[cleaner["frozen"].pop("max_repeats")]
    tolerance = np.outer([0, 0, 0.003], spread)
    cleaner["frozen"] |= _kept(arrays, tolerance=tolerance, max_rows=np.outer([1, 2, 2], repeats))
    cleaner["jumps"] = _kept(arrays, limit=np.outer([4, np.inf, np.inf], spread), leap=4 * spread)
    cleaner["jumps"]["suspect_rows"] = 24

    # The precision matrix becomes diag(own) - common' common.
    precision = arrays[envelope.pop("precision")]
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    ones = np.ones(len(mean))
    state = _kept(
        arrays,
        centre=0 * ones,
        spread=ones,
        low=(arrays[envelope["low"]] - mean) / spread,
        high=(arrays[envelope["high"]] - mean) / spread,
        own=eigenvalues[-1] * ones,
        common=(eigenvectors * np.sqrt(eigenvalues[-1] - eigenvalues)).T,
        max_residual=min(4.0, np.sqrt(envelope.pop("max_distance"))) / np.sqrt(precision.diagonal()),
    )
    envelope["states"] = [state]

    influence = sensor["influence"]
    gain = np.abs(arrays[influence["gain"]]) * spread / arrays[sensor["correction"]["scale"]["span"]]
    sensitivity = np.maximum(gain, arrays[influence["effect"]])
    response = 1 / np.arange(1, influence["settling_rows"] + 2)
    influence |= _kept(arrays, sensitivity=sensitivity, response=response / response.sum())


def _correction_to_2(sensor: Plain, arrays: Arrays) -> None:
    """Format 1's Kalman filter is a Gaussian process: two biases, a gain and the members' weights.

    It stays the same until results come, and then learns the inputs' gains too.
    """
    correction = sensor["correction"]
    cleaner = sensor["cleaner"]
    drift = correction.pop("drift")
    slow, fast, *terms = arrays[drift["variance"]]
    slow_time, fast_time, *_ = arrays[drift["memory"]]
    noise = arrays[drift["noise"]].item()
    usual_variance = float(slow + fast + noise)
    edges = [0, 1, 4, 16, 64]
    spans = len(edges) - 1
    inputs = len(cleaner["wiring"]["inputs"])

    def kernel(new: float) -> Plain:
        """`new` scales the parts that format 1 lacked."""
        variances = [0, 0, 0, fast, slow, 0.03 * usual_variance * new, 0, 1, new, 0, 0, noise]
        numbers = np.r_[variances, 1, fast_time, slow_time, 2, np.ones(spans + inputs)]
        return _kept(arrays, numbers=numbers) | {"spans": spans, "offset": 0, "freed": 0}

    expert = {"of_blend": True, "patience": 3, "share": 1, "kernel": kernel(1e-7), "prior": kernel(1)}
    expert |= _kept(arrays, term_sizes=np.sqrt(terms).astype(float))
    mean, spread = _offset_and_span(cleaner["envelope"]["scale"], arrays)
    offset, span = _offset_and_span(cleaner["scale"], arrays)
    correction["reader"] = {
        "spans": {"newest": edges[:-1], "oldest": edges[1:]},
        "standard": _kept(arrays, offset=(mean - offset) / span, span=spread / span),
        "formula": None,
        "mean": 0,
        "reach": 0,
        "mode": None,
    }
    # The range was stretched by any flush before a stop, so that SG for percent solids fell inside it.
    low, high = correction.pop("plausible")
    profile = sensor["profile"]
    if profile["floor"] is not None and not profile["has_off_state"]:
        offset, span = _offset_and_span(correction["scale"], arrays)
        low = max(low, ((profile["running_mean"] / 4 - offset) / span).item())
    correction["learner"] = {
        "experts": [expert],
        "seeds": None,
        "familiar": [low, high],
        "usual_error": usual_variance**0.5,
        "inputs": inputs,
        **{name: correction.pop(name) for name in ("intervals", "scale", "trained")},
    }
    correction["modes"] = []


def _to_format_3(sensor: Plain, arrays: Arrays) -> None:
    """Format 3 names a kernel's parts, knows the lab's habit, and keeps the verdict as data."""
    sensor["verdict"] = verdict_of_old_text(sensor["verdict"])
    correction = sensor["correction"]
    correction["extractor"] = correction.pop("reader")
    learner = correction["learner"]
    for expert in learner["experts"]:
        expert["huber_threshold"] = expert.pop("patience")
        expert["weight"] = expert.pop("share")
        for name in "kernel", "prior":
            expert[name] = _kernel_to_3(expert[name], arrays) | {"term_scales": expert["term_sizes"]}

    low, high = learner.pop("familiar")
    learner["spread"] = (high - low) / _RANGE_IN_SPREADS
    training = learner["training"] = learner.pop("seeds")
    results = np.array([sensor["profile"]["running_mean"]])
    if training:
        training["features"] = training.pop("clues")
        training["extra_noise"] = training.pop("extra")
        offset, span = _offset_and_span(learner["scale"], arrays)
        results = arrays[training["values"]] * span + offset
    target = sensor["target"]
    learner["habit"] = asdict(learn_habit(target, sensor["origin"]["units"].get(target, ""), results))


def _kernel_to_3(old: Plain, arrays: Arrays) -> Plain:
    edges = np.cumsum([len(_VARIANCES_IN_2), len(_LENGTHS_IN_2), old["spans"]])
    old_variances, old_lengths, span_relevance, input_relevance = np.split(arrays[old["numbers"]], edges)
    variances = dict(zip(_VARIANCES_IN_2, old_variances.tolist(), strict=True))
    variances |= {"offset": old["offset"], "level_shifts": 1.0}
    variances |= bias_and_gains("maintenance_bias", "maintenance_gains", old["freed"])
    noise = variances.pop("noise")
    lengths = dict(zip(_LENGTHS_IN_2, old_lengths.tolist(), strict=True))
    if not variances["smooth"]:
        del lengths["smooth"]
    return {
        "noise": noise,
        "variances": {part: variance for part, variance in variances.items() if variance},
        "lengths": lengths,
        **_kept(arrays, span_relevance=span_relevance, input_relevance=input_relevance),
    }


_STEPS = [_to_format_2, _to_format_3]
FORMAT = len(_STEPS) + 1
"""The format that this version writes."""


def migrate(stored_format: int, data: Plain, arrays: Arrays) -> tuple[Plain, Arrays]:
    """A sensor's data and arrays in today's format."""
    data = deepcopy(data)
    for step in _STEPS[stored_format - 1 :]:
        step(data, arrays)
    return data, arrays
