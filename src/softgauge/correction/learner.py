"""The filter that learns from true lab results: Gaussian process experts, stacked by their recent errors.

The *candidates* for the estimate are the uncorrected blend and each expert. A result is taken in three steps:

1. `innovation` compares it with the candidates' mixture, for `screening` to judge.
2. `update` scores the candidates on it. That sets the intervals and the stacking weights, so an expert that
   harms drops out.
3. `update` then gives it to each expert, and now and then tunes their kernels again.
"""

from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated

import numpy as np

from softgauge.clean.scale import TargetScale
from softgauge.core.arrays import Floats, Ints
from softgauge.core.storage import stored_as
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.experts import Expert, Forecast, Posterior, Projection, mixture
from softgauge.correction.features import Features, Observation
from softgauge.correction.intervals import NORMAL_FACTOR_90, RECENT_SCORES, Intervals
from softgauge.correction.lab_habit import LabHabit
from softgauge.correction.validated_range import ValidatedRange
from softgauge.models.blend import stacking_weights
from softgauge.models.kernel import Points

HELD_RESULTS = 224
"""The results that an expert keeps when it is retuned, since its work grows with their square."""
RETUNED_EVERY = 32
"""Results. While there are few, an expert is retuned whenever they have grown by the same share."""
WILD_SCORE = 4.5
"""No error counts as more standard deviations than this, in the stacking weights or in the intervals."""
_TUNING_STEPS = 2
"""Each retuning goes on from the last, on nearly the same results, so few steps are enough."""
_SETTLED_RETUNING = (1, 2 * RETUNED_EVERY)
"""The steps, and the results between retunings, once results in service have replaced all of training's."""
_FORGETTING = 0.99
"""The stacking weights follow about the last hundred results."""
_PRIOR_RESULTS = 6.0
"""What the fit found, of the stacking weights and of the usual error, counts as this many results."""
_FEWEST_DELAYS = 8
"""With fewer results, one late one could pass for the lab's usual delay, so that is taken to be zero."""
_UNPROVEN_RESULTS = 3
"""The latest results do not widen the target's spread, or a run of slips would vouch for itself."""
_FAR_APART = 3650 * DAY


@dataclass(frozen=True)
class TrainingObservations:
    """The latest training results, which the experts start from."""

    features: Features
    """Their estimates are from members that had not seen them. Times count from the end of training."""
    values: Floats
    extra_noise: Floats
    """[experts, results], as in `Posterior`."""
    complete: bool
    """Training had no others, so the blend knows nothing that the experts do not."""


@dataclass(frozen=True)
class FilterState:
    """What a series of true results has taught."""

    held: Annotated[Points | None, stored_as("seen")]
    """The points of the results that the experts hold. None before the first result."""
    posteriors: tuple[Posterior, ...]
    """One for each expert, but only the first until a result comes from after the training span."""
    has_training: bool
    """The training observations have been taken in."""
    error_products: Floats
    """The discounted sums of the products of the candidates' errors [1 + experts, 1 + experts]."""
    error_count: float
    """The discounted number of results in those sums."""
    weights: Floats
    """The candidates' stacking weights [1 + posteriors]."""
    scores: Floats
    """The recent results' conformal scores, oldest first."""
    interval_factor: float
    factor_90: float
    """`Intervals.factors` of those scores."""
    delays: tuple[int, ...]
    """The recent results' times from sampling until they were available."""
    validated: ValidatedRange
    extremes: tuple[float, float] = (0.0, 0.0)
    """The lowest and the highest result that it has learned from, or else the centre of the scale."""
    until_retuning: int = 0
    """Results."""
    count: int = 0
    """How many results from outside the training span it has learned from."""
    last_sampled: int = LONG_AGO

    @property
    def inflation(self) -> float:
        """How many times larger than predicted the errors have lately been. It is at least 1."""
        return max(1.0, self.factor_90 / NORMAL_FACTOR_90) if len(self.scores) else 1.0

    def as_checkpoint(self) -> "FilterState":
        """The state without its large matrices, which `from_checkpoint` works out again."""
        empty = np.zeros((0, 0))
        return replace(self, posteriors=tuple(replace(old, whitener=empty) for old in self.posteriors))

    def from_checkpoint(self) -> "FilterState":
        if self.held is None:
            return self
        posteriors = (
            Posterior.of(old.kernel, self.held, old.residuals, old.extra_noise) for old in self.posteriors
        )
        return replace(self, posteriors=tuple(posteriors))

    def later_points(self, features: Features, maintenance: Ints) -> Points:
        """The points of later rows, which share the level shifts that their epoch has had."""
        points = features.points(maintenance)
        if not self.held:
            return points
        same_epoch = points.epoch == self.held.epoch[-1]
        return replace(points, shift_variance=self.held.shift_variance[-1] * same_epoch)

    def project(self, points: Points) -> list[Projection]:
        """Later points, as each posterior sees them."""
        assert self.held is not None
        return [posterior.project(self.held, points) for posterior in self.posteriors]


@dataclass(frozen=True)
class Innovation:
    """A result beside what the filter expected of it."""

    state: FilterState
    """The state before the result, made ready to take it."""
    observation: Observation
    point: Points
    """Where the result was taken, were it ordinary."""
    projections: list[Projection]
    value: float
    error: float
    """The value less the corrected estimate."""
    deviation: float
    """The standard deviation of `error`, were the result ordinary."""
    spread: float
    """The standard deviation of what the target itself may do, which is no less than `deviation`."""

    @property
    def uncorrected_error(self) -> float:
        """The value less the blend's estimate."""
        return self.value - self.observation.features.uncorrected.item()


@dataclass(frozen=True)
class Learner:
    """The filter's fitted numbers. Its methods take a `FilterState`, and the `maintenance` times."""

    experts: tuple[Expert, ...]
    """The first learns the blend's error."""
    training: TrainingObservations | None
    intervals: Intervals
    scale: TargetScale
    """From the target's unit to the model's scale."""
    trained: tuple[int, int] | None
    """The span of time that the blend learned from, or None if its rows had no times."""
    usual_error: float
    """The root-mean-square error of an ordinary row's uncorrected estimate."""
    spread: float
    """The target's standard deviation in training."""
    habit: LabHabit
    inputs: int
    """How many inputs the model has."""

    def start(self) -> FilterState:
        """The state before any result."""
        candidates = len(self.experts) + 1
        return FilterState(
            held=None,
            posteriors=(),
            has_training=False,
            error_products=np.zeros((candidates, candidates)),
            error_count=0.0,
            weights=np.ones(1),
            scores=np.zeros(0),
            interval_factor=self.intervals.without_lab,
            factor_90=self.intervals.first_factor_90,
            delays=(),
            validated=ValidatedRange.empty(self.inputs),
        )

    def in_force(self, state: FilterState, time: int, maintenance: Ints) -> FilterState:
        """The state that gives the estimate at that time.

        After maintenance, a blend with a long history is the better guide until a result says what holds.
        """
        maintained = ((maintenance > state.last_sampled) & (maintenance <= time)).any()
        if maintained and self.training and not self.training.complete:
            return replace(self.start(), validated=state.validated)
        return state

    def forecast(self, state: FilterState, features: Features, maintenance: Ints) -> Forecast:
        """The corrected estimate of later rows, and its variance. With no results, it is the blend's."""
        if state.posteriors:
            projections = state.project(state.later_points(features, maintenance))
            forecast = mixture(state.weights, self._candidates(features, projections))
        else:
            kernel = self.experts[0].kernel
            forecast = Forecast(
                features.uncorrected, kernel.variance(features.points(maintenance)) + kernel.noise
            )
        unmodelled = self._drift_variance(state, features) + self.intervals.unseen_variance
        return Forecast(forecast.mean, forecast.variance + unmodelled)

    def error_in_service(self, state: FilterState) -> float:
        """The usual error, or the recent results' if that is larger, as it may be after a short fit."""
        count = len(state.weights)
        squares = state.weights @ state.error_products[:count, :count] @ state.weights
        variance = (squares + _PRIOR_RESULTS * self.usual_error**2) / (state.error_count + _PRIOR_RESULTS)
        return max(self.usual_error, float(np.sqrt(variance)))

    def innovation(self, state: FilterState, observation: Observation, maintenance: Ints) -> Innovation:
        """Compares a result, which was sampled no earlier than the others, with its forecast."""
        state = self._prepared(state, observation, maintenance)
        features = observation.features
        point = state.later_points(features, maintenance)
        projections = state.project(point)
        candidates = self._candidates(features, projections)
        value = self.scale.apply(np.array(observation.value)).item()
        error = value - mixture(state.weights, candidates).mean.item()
        # This leaves out the candidates' disagreement, which after a shift is as large as the shift.
        mean_variance = state.weights @ [candidate.variance for candidate in candidates]
        variance = state.inflation**2 * (mean_variance + self._drift_variance(state, features)).item()
        # Once the plant has gone further than in training, the results that are held show its range.
        proven = state.posteriors[-1].residuals[:-_UNPROVEN_RESULTS]
        target_spread = max(self.spread, float(proven.std()) if len(proven) else 0.0)
        spread = (target_spread**2 + variance) ** 0.5
        return Innovation(state, observation, point, projections, value, error, variance**0.5, spread)

    def update(self, new: Innovation, shift_probability: float) -> FilterState:
        """The state after a true result, which follows a level shift with that probability."""
        state = new.state
        features = new.observation.features
        held = state.held
        assert held is not None
        shift_variance = shift_probability * new.error**2
        point = replace(new.point, shift_variance=new.point.shift_variance + shift_variance)
        in_training = self.trained is not None and self.trained[0] <= features.times.item() <= self.trained[1]
        if in_training:  # The blend has seen this result, and its error flatters it. So only biases learn.
            point = replace(point, lags=0 * point.lags, terms=0 * point.terms)
            projections = state.project(point)
        else:
            # No earlier result shares the new shift, so only the point's own variance has changed.
            projections = [
                replace(
                    old, prior_variance=old.prior_variance + posterior.kernel.shift_factor * shift_variance
                )
                for old, posterior in zip(new.projections, state.posteriors, strict=True)
            ]
            state = self._scored(new, shift_probability)

        posteriors = []
        for expert, posterior, projection in zip(self.experts, state.posteriors, projections, strict=False):
            residual = new.value - expert.prior_mean(features).item()
            threshold = expert.huber_threshold * state.inflation
            posteriors.append(posterior.updated(projection, residual, threshold))
        score = abs(new.error) / max(new.deviation, self.usual_error)
        state = replace(
            state,
            held=Points.joined(held, point),
            posteriors=tuple(posteriors),
            delays=(*state.delays, new.observation.delay)[-RETUNED_EVERY:],
            validated=state.validated.updated(features, score),
            extremes=(min(state.extremes[0], new.value), max(state.extremes[1], new.value)),
            until_retuning=state.until_retuning - 1,
            count=state.count + (not in_training),
            last_sampled=new.observation.sampled,
        )
        return state if state.until_retuning > 0 else self._retuned(state, in_training)

    def _retuned(self, state: FilterState, in_training: bool) -> FilterState:
        """The state with only the latest results, and with the experts' kernels tuned on them."""
        assert state.held is not None
        held = state.held[-RETUNED_EVERY:] if in_training else state.held[-HELD_RESULTS:]
        steps = 0 if in_training else _TUNING_STEPS
        until_retuning = max(2, len(held) * RETUNED_EVERY // HELD_RESULTS)
        if not in_training and state.count > HELD_RESULTS:
            steps, until_retuning = _SETTLED_RETUNING
        pairs = zip(self.experts, state.posteriors, strict=False)
        posteriors = tuple(posterior.retuned(held, expert.prior, steps) for expert, posterior in pairs)
        return replace(state, held=held, posteriors=posteriors, until_retuning=until_retuning)

    def _drift_variance(self, state: FilterState, features: Features) -> Floats:
        """`Intervals.drift` [rows], by the time from the last result or from training, whichever is less."""
        start, end = self.trained or (LONG_AGO, LONG_AGO)
        times = features.times.astype(float)
        from_training = np.maximum(np.maximum(times - end, start - times), 0)
        return self.intervals.drift(np.minimum(from_training, np.abs(times - state.last_sampled)))

    def _prepared(self, state: FilterState, observation: Observation, maintenance: Ints) -> FilterState:
        """The state with posteriors. The training observations join the first result that follows them."""
        after_training = not self.trained or observation.features.times[0] > self.trained[1]
        if self.training and after_training and not state.has_training:
            # Rows that were only numbered have no place in time beside those of training.
            end = self.trained[1] if self.trained else observation.sampled - _FAR_APART
            features = replace(self.training.features, times=self.training.features.times + end)
            held = features.points(maintenance)
            posteriors = tuple(
                Posterior.of(expert.kernel, held, self.training.values - expert.prior_mean(features), noise)
                for expert, noise in zip(self.experts, self.training.extra_noise, strict=True)
            )
            state = replace(state, has_training=True)
        elif not state.posteriors:
            held = observation.features.points(maintenance)[:0]
            posteriors = (Posterior.of(self.experts[0].kernel, held, np.zeros(0), np.zeros(0)),)
        else:
            return state
        return replace(state, held=held, posteriors=posteriors, weights=self._prior_weights(len(posteriors)))

    def _candidates(
        self, features: Features, projections: list[Projection], known: int | None = None
    ) -> list[Forecast]:
        """The blend's forecast and then each expert's, from all the results or from the first `known`."""
        forecasts = []
        for expert, projection in zip(self.experts, projections, strict=False):
            residual = projection.forecast(known)
            forecasts.append(Forecast(expert.prior_mean(features) + residual.mean, residual.variance))
        return [Forecast(features.uncorrected, forecasts[0].variance), *forecasts]

    def _scored(self, new: Innovation, shift_probability: float) -> FilterState:
        """The state with new stacking weights and intervals.

        The candidates are scored as a user meets them: without the results that were still in the lab at the
        sampling time, by its median delay.
        """
        state = new.state
        assert state.held is not None
        features = new.observation.features
        delay = int(median(state.delays)) if len(state.delays) >= _FEWEST_DELAYS else 0
        known = int(state.held.times.searchsorted(features.times[0] - delay, "right"))
        candidates = self._candidates(features, new.projections, known)
        shown = mixture(state.weights, candidates)
        deviation = np.sqrt(shown.variance.item())
        score = min(abs(new.value - shown.mean.item()) / deviation, WILD_SCORE * state.inflation)
        scores = np.append(state.scores, score)[-RECENT_SCORES:]

        errors = np.array([new.value - candidate.mean.item() for candidate in candidates])
        # If even the best candidate erred wildly, all errors shrink in proportion.
        wild = WILD_SCORE * max(state.inflation * deviation, self.usual_error)
        errors *= wild / max(wild, np.abs(errors).min())
        # Nothing could have foretold a shift, so it says nothing about which candidate is better.
        errors *= 1 - shift_probability
        count = len(errors)
        products = _FORGETTING * state.error_products
        products[:count, :count] += np.outer(errors, errors)
        error_count = _FORGETTING * state.error_count + 1
        weights = candidate_weights(products[:count, :count], error_count, self._prior_weights(count - 1))
        # Only an expert can follow a shift, so the first takes over the blend's weight.
        handed_over = shift_probability * weights[0]
        weights[0] -= handed_over
        weights[1] += handed_over
        interval_factor, factor_90 = self.intervals.factors(scores)
        return replace(
            state,
            error_products=products,
            error_count=error_count,
            weights=weights,
            scores=scores,
            interval_factor=interval_factor,
            factor_90=factor_90,
        )

    def _prior_weights(self, experts: int) -> Floats:
        """The fit's weights of the blend, which has what the experts leave, and of so many experts."""
        weights = [expert.weight for expert in self.experts]
        weights = [max(0, 1 - sum(weights)), *weights[:experts]]
        return np.array(weights) / sum(weights)


def candidate_weights(error_products: Floats, error_count: float, prior: Floats) -> Floats:
    """The stacking weights with the least squared error, shrunk toward the `prior` ones."""
    best_variance = error_products.diagonal().min() / error_count + 1e-12
    return stacking_weights(error_products / best_variance, prior, _PRIOR_RESULTS)
