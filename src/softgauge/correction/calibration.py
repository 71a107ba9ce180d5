"""Sets up the correction during a fit: its experts and its intervals, from the blend's held-out errors."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from softgauge.core.arrays import Floats, Ints
from softgauge.core.times import HOUR
from softgauge.correction.candidates import WILD_SCORE, candidate_weights
from softgauge.correction.experts import Expert, Posterior
from softgauge.correction.features import Features
from softgauge.correction.intervals import REFERENCE_LEVEL, Intervals
from softgauge.correction.learner import (
    HELD_RESULTS,
    RETUNED_EVERY,
    TrainingObservations,
)
from softgauge.models.evidence import (
    FEWEST_TO_LEARN,
    FIT_STEPS,
    HUBER_THRESHOLD,
    bias_and_gains,
    prior_kernel,
    target_variances,
    time_constants,
    tune,
)

_TUNED_ON = 320
"""The most results that the kernels are tuned on, since that work grows with their cube."""
_KEPT = HELD_RESULTS - RETUNED_EVERY
"""How many training results the experts start from. That leaves room for the first ones in service."""
_LEAST_WEIGHT = 0.1
"""The first expert's least weight. It works alone until a result comes from after the training span."""
_QUANTILES = 200
"""How many quantiles of the scores a sensor stores: enough for a level of 99.5%."""
_FEWEST_SCORES = 9
"""The fewest that have a conformal 90% quantile. Fewer are taken to follow Student's t."""
_UNKNOWN_SPACING = 4 * HOUR
"""The time between results where there are not two to tell it: a common schedule for a grab sample."""
_ERROR_SHARES = {"quick": 0.1, "fast": 0.3, "slow": 0.3}
_DAILY_SHARE = 0.02
"""Prior variances of the biases and of the daily cycle, over the variance of the blend's error."""
_WANDERING_WEIGHTS = 0.1
_WANDERING_CONSTANTS = 0.03
"""The variances by which the blend's weights, and a formula's constants in their spreads, may wander."""
_DRIFT = 1.25
"""The variance that a plant adds by moving away from its training, over that of the held-out errors."""
_LATELY = 0.25
"""The time that this takes, and that the latest errors are taken over, as a share of the training span."""
_STEADYING_RESULTS = 20
"""The latest errors are averaged with so many usual ones, since few differ mostly by chance."""


@dataclass(frozen=True)
class HeldOut:
    """Training results in time order, whose `features` hold estimates from members that had not seen them."""

    features: Features
    values: Floats
    events: Ints
    """The times of maintenance."""
    spans: int
    """How many trailing means of each input the features have."""
    has_modes: bool
    target_variance: float
    """The variance of one row's value about the formula or the mean."""
    unseen: float
    """The variance of a row that composites hide, over that which they show. Zero for grab samples."""
    trained_for: int
    """The length of the training span."""


@dataclass(frozen=True)
class Calibrated:
    """The fields of a `Learner` that come from held-out errors."""

    experts: tuple[Expert, ...]
    training: TrainingObservations | None
    """Their times do not yet count from the end of training."""
    intervals: Intervals
    usual_error: float


def calibrate_errors(held_out: HeldOut, level: float) -> Calibrated:
    """Tunes and weights the experts, and sizes the intervals to hold the share `level` of results."""
    count = len(held_out.values)
    errors = held_out.values - held_out.features.uncorrected
    # Two imagined errors keep a handful of lucky ones from promising too much.
    variance = float((errors**2).sum() + held_out.target_variance / 2) / (count + 2)

    chosen = _at_many_spacings(count, _TUNED_ON)
    features = held_out.features[chosen]
    values = held_out.values[chosen]
    points = features.points(held_out.events)
    no_noise = np.zeros(len(values))
    complete = count <= _KEPT
    experts = []
    extra_noises = []
    candidate_errors = [errors[chosen]]
    for expert in _prior_experts(held_out, features, variance):
        residuals = values - expert.prior_mean(features)
        kernel, extra_noise = tune(expert.kernel, expert.prior, points, residuals, no_noise, FIT_STEPS)
        # What was learned from the results that are not kept must live on in the prior.
        experts.append(replace(expert, kernel=kernel, prior=expert.prior if complete else kernel))
        extra_noises.append(extra_noise[-_KEPT:])
        posterior = Posterior.of([kernel], points, residuals[None], extra_noise[None])
        # The diagonal of L^-1 is one over each result's predictive standard deviation.
        candidate_errors.append(posterior.whitened[0] / posterior.whitener[0].diagonal())
    if len(experts) > 1:
        # The first quarter of the results are forecast from too few before them.
        experts = _weighted(experts, np.array(candidate_errors)[:, len(values) // 4 :])

    kernel = experts[0].kernel
    prior_variance = kernel.variance(held_out.features.points(held_out.events)) + kernel.noise
    without_lab = np.abs(errors) / np.sqrt(prior_variance)
    with_lab = np.abs(Posterior.of([kernel], points, errors[None, chosen], no_noise[None]).whitened[0])
    without_lab *= _recent_size(without_lab)
    intervals = replace(
        split_conformal(level, without_lab, with_lab),
        without_lab_90=split_conformal(REFERENCE_LEVEL, without_lab, with_lab).without_lab,
        drift_variance=_DRIFT * float(np.median(prior_variance)) if count >= FEWEST_TO_LEARN else 0.0,
        drift_time=max(1.0, _LATELY * held_out.trained_for),
        unseen_variance=held_out.unseen * variance,
    )
    training = TrainingObservations(features[-_KEPT:], values[-_KEPT:], np.array(extra_noises), complete)
    usual_error = float(np.sqrt(variance + intervals.unseen_variance))
    return Calibrated(tuple(experts), training if count else None, intervals, usual_error)


def _prior_experts(held_out: HeldOut, features: Features, variance: float) -> list[Expert]:
    """One expert for the blend's error, which has this variance, and one that learns the target afresh."""
    count = len(held_out.values)
    constants = features.formula.shape[1] - 1
    spacing = gap = float(_UNKNOWN_SPACING)
    if count > 1:
        spacing = np.diff(features.times).mean()
        gap = np.median(np.diff(held_out.features.times))
    # The sizes of shifts and faults are in the points, so their variances here are only factors.
    common = {"level_shifts": 1.0, "daily": _DAILY_SHARE * variance}
    common |= bias_and_gains("fault", "fault_gains", 1.0)
    common |= bias_and_gains("maintenance_bias", "maintenance_gains", variance)
    if held_out.has_modes:
        common |= bias_and_gains("mode_bias", "mode_gains", variance)
        common |= {"level_shifts": 0.5, "mode_shifts": 0.5}  # A shift may well be of one mode alone.

    def expert(of_blend: bool, parts: dict[str, float], total_variance: float, weight: float) -> Expert:
        times = time_constants(gap, spacing)
        kernel = prior_kernel(parts | common, total_variance, times, features.lags, held_out.spans)
        # The points' terms are the blend's columns and then the formula's slopes. Each expert takes its own.
        term_scales = np.repeat([of_blend, not of_blend], [features.blend.shape[1], constants]).astype(float)
        kernel = replace(kernel, term_scales=term_scales)
        return Expert(of_blend, kernel, kernel, WILD_SCORE if of_blend else HUBER_THRESHOLD, weight)

    of_target = target_variances(held_out.target_variance)
    if constants:
        of_target |= {"terms": 1.0, "wandering_terms": _WANDERING_CONSTANTS}
    # An expert that holds every training result knows all that the blend does, and starts with more weight.
    afresh = expert(False, of_target, held_out.target_variance, 1.5 if count <= _KEPT else 0.5)
    if count < FEWEST_TO_LEARN:  # The blend is then the formula, so one expert is both.
        return [replace(afresh, of_blend=True)]
    of_error = {part: share * variance for part, share in _ERROR_SHARES.items()}
    return [expert(True, of_error | {"wandering_terms": _WANDERING_WEIGHTS}, variance, 1.0), afresh]


def _weighted(experts: list[Expert], errors: Floats) -> list[Expert]:
    """The experts with stacking weights, from the blend's errors and theirs [1 + experts, results]."""
    prior = np.array([0, *(expert.weight for expert in experts)])
    weights = candidate_weights(errors @ errors.T, errors.shape[1], prior / prior.sum())[1:]
    weights[0] = max(weights[0], _LEAST_WEIGHT)
    return [replace(expert, weight=float(weight)) for expert, weight in zip(experts, weights, strict=True)]


def _recent_size(scores: Floats) -> float:
    """How much larger the latest scores are than all of them. They say most about the time to come."""
    weights = np.exp(-np.linspace(1, 0, len(scores)) / _LATELY)
    mean_square = float(np.sum(scores**2)) / max(len(scores), 1) or 1.0
    recent_squares = weights @ scores**2 / mean_square
    return float(np.sqrt((recent_squares + _STEADYING_RESULTS) / (weights.sum() + _STEADYING_RESULTS)))


def _at_many_spacings(count: int, most: int) -> Ints:
    """At most `most` of `count` examples, the last included.

    The lab's schedule in service is unknown here, so their spacings are spread evenly on a logarithmic scale.
    """
    if count <= most:
        return np.arange(count)
    powers = np.random.default_rng(0).random(most - 1)
    widest = brentq(lambda base: (base**powers).sum() - (count - 1), 1, count**2)
    ages = np.r_[0, np.cumsum(widest**powers)].round().astype(np.int64)
    return np.unique(np.maximum(0, count - 1 - ages))


def split_conformal(level: float, without_lab: Floats, with_lab: Floats) -> Intervals:
    """Intervals from the scores of errors that the model was not trained on.

    The factor is the ceil((n + 1) level)-th smallest of n scores. Where n is too few, Student's t takes over.
    """
    count = len(without_lab)
    freedom = max(count, FEWEST_TO_LEARN)
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    table = np.quantile(with_lab, shares) if count >= _FEWEST_SCORES else stdtrit(freedom, (1 + shares) / 2)
    rank = math.ceil((count + 1) * level - 1e-9)
    if rank <= count:
        return Intervals(level, float(np.sort(without_lab)[rank - 1]), table)
    largest = without_lab.max() if count >= _FEWEST_SCORES else 0.0
    return Intervals(level, float(max(largest, stdtrit(freedom, (1 + level) / 2))), table)
