"""Puts a sensor together from a cleaner and what a method learned."""

from dataclasses import replace
from statistics import median_low

import numpy as np

from softgauge.clean.cleaner import Cleaner
from softgauge.clean.scale import learn_scale
from softgauge.core.arrays import Floats, Ints
from softgauge.core.samples import fold_tag, sample_interval
from softgauge.core.times import parse_duration
from softgauge.core.verdict import Verdict
from softgauge.correction.calibration import HeldOut, calibrate_errors
from softgauge.correction.correction import Correction
from softgauge.correction.features import FeatureExtractor, Features
from softgauge.correction.lab_habit import learn_habit
from softgauge.correction.learner import Learner
from softgauge.correction.rows import RESULTS_FOR_A_MODE
from softgauge.fitting import PLENTY, thin
from softgauge.fitting.data.dataset import Dataset
from softgauge.fitting.data.inputs import state_tags
from softgauge.fitting.forecast import with_forecaster
from softgauge.fitting.influence import measure_influence
from softgauge.fitting.learning import Past
from softgauge.fitting.method import Learned
from softgauge.fitting.settings import Settings, mistakes_in
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.blend import Blend
from softgauge.models.evidence import FEWEST_TO_LEARN
from softgauge.models.kernel import lag_spans
from softgauge.sensor.origin import Origin, TargetProfile, learn_profile, operating_points
from softgauge.sensor.sensor import Sensor
from softgauge.slurry import PERCENT, is_percentage

_EXTRAPOLATION = 0.25
"""How far past the training targets a member may go, as a share of their range."""
_DEVIATIONS = 4.5
"""Few results seldom show the extremes, so a member may then also go this many standard deviations out."""
_FORMULA_RANGE = (0.005, 0.995)
"""The quantiles of a formula's values that stand for the target's range. Beyond them lie faulty rows."""
_MOST_HELD_OUT = 12_000
"""More held-out examples than this would slow the calibration without changing it."""
_HELD_OUT_OF_METER = 100


def assemble(
    dataset: Dataset, settings: Settings, cleaner: Cleaner, training: TrainingSet, learned: Learned
) -> Sensor:
    """A sensor that is ready to run, but whose verdict is still to be given."""
    typical = _typical_targets(training, learned)
    blend = Blend(learned.members, *_limits(typical, len(training)), learned.ruled)
    with mistakes_in("maintenance"):
        maintenance = tuple(sorted(set(map(dataset.sources.time, settings.maintenance))))
    correction = _correction(
        dataset, settings, training, learned, blend, typical, np.array(maintenance, np.int64)
    )
    _, last = _trained_span(dataset, training)
    values = training.scale.invert(training.targets if len(training) else typical)
    if dataset.wiring.meter:  # The training set has only its changes.
        values = dataset.measured.values[dataset.grid.result_time(dataset.measured.sampled) <= last]
    sensor = Sensor(
        target=dataset.target,
        cleaner=cleaner,
        blend=blend,
        correction=correction,
        influence=measure_influence(blend, training, correction.learner.usual_error),
        profile=_profile(dataset, settings, values),
        maintenance=maintenance,
        lab_delay=settings.delay,
        settings=settings.for_storage() | dataset.detected,
        origin=_origin(dataset, cleaner.wiring.tags, training.times, settings.valid or ""),
        verdict=Verdict("not proven", "Not proven: it has not been tested."),
    )
    if not dataset.horizon:
        return sensor
    return with_forecaster(sensor, Past(dataset, last + 1), training, learned, settings.seed)


def _trained_span(dataset: Dataset, training: TrainingSet) -> tuple[int, int]:
    """The first and the last time that the examples draw on. A meter's change is known a horizon later."""
    if not len(training):
        return dataset.rows.times.item(-1), dataset.rows.times.item(-1)
    later = dataset.horizon if dataset.wiring.meter else 0
    return int(training.times[0] - training.spans[0]), int(training.times[-1]) + later


def _typical_targets(training: TrainingSet, learned: Learned) -> Floats:
    """A sample of the scaled target in single rows. Where results are too few, the formula stands in."""
    if learned.formula and len(training) < FEWEST_TO_LEARN:
        values = learned.formula.estimate(training.history, training.running_rows)
        return np.clip(values, *np.quantile(values, _FORMULA_RANGE))
    mean = training.targets.mean()
    return mean + (training.targets - mean) * np.sqrt(1 + training.hidden_variance)


def _limits(typical: Floats, results: int) -> tuple[float, float]:
    """The lowest and the highest scaled estimate that a member may give."""
    margin = _EXTRAPOLATION * np.ptp(typical)
    tail = _DEVIATIONS * typical.std() if results < PLENTY else 0
    low = min(typical.min() - margin, typical.mean() - tail)
    high = max(typical.max() + margin, typical.mean() + tail)
    return float(low), float(high)


def _profile(dataset: Dataset, settings: Settings, values: Floats) -> TargetProfile:
    """The target's profile, with the stated bounds. Without any, a percentage stays at or under 100."""
    profile = learn_profile(values)
    if settings.bounds:
        return replace(profile, floor=settings.bounds[0], ceiling=settings.bounds[1])
    if is_percentage(dataset.target, dataset.measured.unit) and values.max() <= PERCENT:
        return replace(profile, ceiling=PERCENT)
    return profile


def _correction(
    dataset: Dataset,
    settings: Settings,
    training: TrainingSet,
    learned: Learned,
    blend: Blend,
    typical: Floats,
    maintenance: Ints,
) -> Correction:
    """The lab correction and the intervals, calibrated on the members' held-out errors."""
    spans = lag_spans(training.reach, training.inputs)
    extractor = FeatureExtractor(
        spans,
        learn_scale(training.history[training.running_rows].astype(float), "z-score"),
        None if blend.ruled else learned.formula,  # Constants that moved in service could break a rule.
        float(typical.mean()),
        3 * (blend.high - blend.low),  # Only a failed tag takes the formula this far from the mean.
        training.mode,
        blend.ruled,
    )
    features, targets = _held_out(training, learned.calibration or learned, blend, extractor)
    if dataset.wiring.meter:  # No lab result will come, so only the usual error is of use.
        features = features[:: 1 + len(targets) // _HELD_OUT_OF_METER]
        targets = thin(targets, _HELD_OUT_OF_METER)
    if len(training) >= FEWEST_TO_LEARN:
        variance = training.row_variance(targets - features.formula[:, 0])
    else:  # An untested formula is taken to err by half of its own spread.
        variance = typical.var() / 4 + 1e-9
    first, last = _trained_span(dataset, training)
    results = training.targets if len(training) else np.median(typical, keepdims=True)

    has_modes = training.mode is not None
    held_out = HeldOut(
        features,
        targets,
        maintenance,
        len(spans),
        has_modes,
        variance,
        training.hidden_variance,
        last - first,
    )
    calibrated = calibrate_errors(held_out, settings.interval)
    observations = calibrated.training
    if observations:  # A sensor keeps their times as ages, counted from its last training result.
        aged = replace(observations.features, times=observations.features.times - last)
        observations = replace(observations, features=aged)
    learner = Learner(
        experts=calibrated.experts,
        training=observations,
        intervals=calibrated.intervals,
        scale=training.scale,
        trained=(first - training.period, last) if dataset.samples.timed else None,
        usual_error=calibrated.usual_error,
        spread=float(typical.std()),
        habit=learn_habit(dataset.target, dataset.measured.unit, training.scale.invert(results)),
        inputs=training.inputs,
    )
    modes, counts = np.unique_counts(training.modes)
    return Correction(
        extractor=extractor,
        learner=learner,
        modes=tuple(modes[counts >= RESULTS_FOR_A_MODE].tolist()),
        period=training.period,
        lab_window=parse_duration(settings.lab_window),
        limit=settings.max_correction,
    )


def _held_out(
    training: TrainingSet, learned: Learned, blend: Blend, extractor: FeatureExtractor
) -> tuple[Features, Floats]:
    """The features and scaled targets of evenly spread held-out examples, the latest included."""
    kept = thin(np.arange(len(learned.held_out))[::-1], _MOST_HELD_OUT)[::-1]
    examples = learned.held_out[kept]
    if training.has_composites:
        by_example = (extractor.extract(training.history, rows) for rows in training.span_rows[examples])
        features = Features.joined(*(in_span.mean() for in_span in by_example))
    else:
        features = extractor.extract(training.history, training.ends[examples])
    features = replace(features, times=training.middles[examples], run=training.run_starts[examples])
    estimates = blend.with_deviations(blend.bounded(learned.estimates[kept]))
    return extractor.with_blend(features, estimates), training.targets[examples]


def _origin(dataset: Dataset, tags: tuple[str, ...], sampled: Ints, valid: str) -> Origin:
    """The record of the data that a sensor with these `tags` and results at `sampled` was fitted on."""
    samples = dataset.samples
    times = dataset.rows.times[dataset.rows.running == 1]
    if len(sampled):  # Each result's last running row, since a composite may end in a stop.
        times = times[times.searchsorted(sampled, "right") - 1]
    points = operating_points(samples, tags, times)
    units = {tag: unit for tag, unit in samples.units.items() if tag in tags}
    if dataset.measured.unit:
        units[dataset.target] = dataset.measured.unit
    states = {
        tag: names
        for tag, names in state_tags(
            samples, [*dataset.wiring.derived.values(), dataset.wiring.running]
        ).items()
        if tag in tags or fold_tag(tag) in fold_tag(valid)
    }
    reading = dataset.sources.reading.model_copy(update={"states": tuple(states)})
    spans = dataset.measured.spans.tolist() or [0]
    span = parse_duration(reading.composite) if reading.composite else median_low(spans)
    return Origin(
        reading, samples.utc, samples.on_change, units, sample_interval(samples), points, states, span
    )
