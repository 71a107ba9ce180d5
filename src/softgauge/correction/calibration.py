"""Learns how a model's error drifts, and how wide its intervals must be, from held-out errors."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats, Ints
from softgauge.core.times import HOUR
from softgauge.correction.clues import Clues
from softgauge.correction.experts import Expert, Posterior
from softgauge.correction.intervals import Intervals
from softgauge.correction.learner import WINDOW, Seeds, least_error_shares
from softgauge.correction.screening import SURPRISING
from softgauge.models.evidence import OUTLIER, tune
from softgauge.models.kernel import Kernel, Levels
from softgauge.models.priors import FIT_STEPS, SOME_RESULTS, target_levels, with_modes, with_times

_TUNED_ON = 320
_SEEDS = WINDOW - 32
_SHARED_ON = 64
_LEAST_SHARE = 0.1
_TABLE_SIZE = 200
_USUAL_LEVEL = 0.9
_UNKNOWN_SPACING = 4 * HOUR
_DRIFT = 1.25
"""The variance that a plant adds by moving away from its training, beside that of the held-out errors."""
_DRIFT_TIME, _LATELY = 0.25, 0.25
"""Of the training span."""
_STEADINESS = 20
"""Results. With few, the latest errors differ from the others mostly by chance."""


@dataclass(frozen=True)
class HeldOut:
    """Results in time order, whose `clues` hold the estimates of members that had not seen them."""

    clues: Clues
    values: Floats
    events: Ints
    spans: int
    modes: bool
    target_variance: float
    """Of one row's value about the formula or the mean."""
    unseen: float
    """A row's variance that composites hide, over that which they show. Zero for grab samples."""
    trained_for: int

    @property
    def errors(self) -> Floats:
        return self.values - self.clues.blend[:, 0]


@dataclass(frozen=True)
class Calibrated:
    experts: tuple[Expert, ...]
    seeds: Seeds | None
    intervals: Intervals
    usual_error: float


def calibrate_errors(held_out: HeldOut, level: float) -> Calibrated:
    """The seeds' times are still those of the results."""
    count, chosen = len(held_out.values), _at_many_spacings(len(held_out.values), _TUNED_ON)
    clues, values = held_out.clues[chosen], held_out.values[chosen]
    # Two imagined errors keep a handful of lucky ones from promising too much.
    variance = float((held_out.errors**2).sum() + held_out.target_variance / 2) / (count + 2) + 1e-10
    experts, extras, scores, errors = [], [], [], []
    for expert in _untuned(held_out, clues, variance):
        points, left = expert.points(clues, held_out.events), values - expert.base(clues)
        kernel, extra = tune(expert.kernel, expert.prior, points, left, np.zeros(len(left)), FIT_STEPS)
        # What was learned from results that are no seeds must live on in the prior.
        experts.append(replace(expert, kernel=kernel, prior=expert.prior if count <= _SEEDS else kernel))
        extras.append(extra[-_SEEDS:])
        whitener = Posterior.of(kernel, points, left, 0 * extra).whitener
        scores.append(np.abs(whitener @ left))
        errors.append(
            (whitener @ left / whitener.diagonal())[count // 4 if count <= _SEEDS else 0 :][-_SHARED_ON:]
        )
    if len(experts) > 1:
        table, first = np.array(errors), np.array([each.share for each in experts])
        shares = least_error_shares(table @ table.T, table.shape[1], first / first.sum())
        # The first expert works alone until a result comes from after the training span.
        shares[0] = max(shares[0], _LEAST_SHARE)
        experts = [replace(each, share=float(share)) for each, share in zip(experts, shares, strict=True)]
    expected = experts[0].kernel.variance(experts[0].points(held_out.clues, held_out.events))
    unaided = np.abs(held_out.errors) / np.sqrt(expected)
    intervals = calibrate(level, unaided * _lately(unaided), scores[0])
    intervals = replace(
        intervals,
        drift_variance=_DRIFT * float(np.median(expected)) if count >= SOME_RESULTS else 0.0,
        drift_time=max(1.0, _DRIFT_TIME * held_out.trained_for),
        unseen_variance=held_out.unseen * variance,
    )
    seeds = Seeds(clues[-_SEEDS:], values[-_SEEDS:], np.array(extras), count <= _SEEDS) if count else None
    return Calibrated(tuple(experts), seeds, intervals, float(np.sqrt(variance + intervals.unseen_variance)))


def _lately(scores: Floats) -> float:
    """How much larger the latest errors are than all of them. They say most about the time to come."""
    weights = np.exp(-np.linspace(1, 0, len(scores)) / _LATELY)
    usual = float(np.sum(scores**2)) / max(len(scores), 1) + 1e-12
    return float(np.sqrt((weights @ scores**2 / usual + _STEADINESS) / (weights.sum() + _STEADINESS)))


def _untuned(held_out: HeldOut, clues: Clues, variance: float) -> list[Expert]:
    """One expert for the blend's error, and one that learns the target afresh."""
    count, members, constants = len(held_out.values), clues.blend.shape[1] - 1, clues.formula.shape[1] - 1
    spacing = gap = float(_UNKNOWN_SPACING)
    if count > 1:
        spacing, gap = np.diff(clues.times).mean(), np.median(np.diff(held_out.clues.times))

    def expert(of_blend: bool, levels: Levels, offset: float, share: float) -> Expert:
        levels = with_times(levels._replace(doubt=1.0), gap, spacing, spacing * len(clues))
        levels = with_modes(levels, variance) if held_out.modes else levels
        kernel = Kernel.of(levels, clues.lags, held_out.spans, offset, variance)
        sizes = np.r_[np.full(1 + members, float(of_blend)), np.full(constants, float(not of_blend))]
        return Expert(of_blend, sizes, kernel, kernel, SURPRISING if of_blend else OUTLIER, share)

    terms = 1.0 if constants else 0.0
    of_target = target_levels(held_out.target_variance)._replace(terms=terms, wandering_terms=0.03 * terms)
    afresh = expert(False, of_target, held_out.target_variance, 0.5 if count > _SEEDS else 1.5)
    if count < SOME_RESULTS:
        return [replace(afresh, of_blend=True)]
    of_error = Levels(
        quick=0.1 * variance,
        fast=0.3 * variance,
        slow=0.3 * variance,
        wandering_terms=0.1,
        noise=0.15 * variance,
    )
    return [expert(True, of_error, 0.0, 1.0), afresh]


def _at_many_spacings(count: int, most: int) -> Ints:
    """Some of `count` examples, the last included.

    The lab's schedule in service is unknown here, so their spacings are spread evenly over all scales.
    """
    if count <= most:
        return np.arange(count)
    powers = np.random.default_rng(0).random(most - 1)
    widest = brentq(lambda base: (base**powers).sum() - (count - 1), 1, count**2)
    return np.unique(np.maximum(0, count - 1 - np.r_[0, np.cumsum(widest**powers)].round()).astype(np.int64))


def calibrate(level: float, without_lab: Floats, with_lab: Floats) -> Intervals:
    """Split-conformal intervals from the scores of errors that the model was not trained on.

    Too few scores for that are taken to follow Student's t, which is safe enough at the usual levels.
    """
    count, shares = len(without_lab), (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE
    if (rank := math.ceil(round((count + 1) * level, 9))) <= count:
        return Intervals(level, float(np.sort(without_lab)[rank - 1]), np.quantile(with_lab, shares))
    if level > _USUAL_LEVEL and count:
        raise UserError(
            f"{count} validation errors are too few for a {100 * level:g}% interval, which needs "
            f"{math.ceil(round(level / (1 - level), 9))}. Give more results, or lower `interval=`."
        )
    freedom = max(count, 4)
    return Intervals(level, float(stdtrit(freedom, (1 + level) / 2)), stdtrit(freedom, (1 + shares) / 2))
