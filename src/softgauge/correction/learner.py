"""The filter that learns from true lab results: Gaussian process experts, stacked by their recent errors.

A result is taken in three steps:

1. `innovation` compares it with the mixture of the `candidates`, for `screening` to judge.
2. `update` scores the candidates on it.
3. `update` then gives it to each expert, and now and then tunes their kernels again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

import numpy as np

from softgauge.clean.scale import TargetScale
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.candidates import Standing, with_blend
from softgauge.correction.experts import Expert, Forecast, Posterior
from softgauge.correction.features import Features, Observation
from softgauge.correction.intervals import Intervals
from softgauge.correction.lab_habit import LabHabit
from softgauge.correction.outlook import Outlook
from softgauge.correction.validated_range import ValidatedRange

HELD_RESULTS = 224
"""The results that an expert keeps when it is retuned, since its work grows with their square."""
RETUNED_EVERY = 32
"""Results. While there are few, an expert is retuned whenever they have grown by the same share."""
_TUNING_STEPS = 2
"""Each retuning goes on from the last, on nearly the same results, so few steps are enough."""
LONGEST_WITHOUT_RETUNING = 2 * RETUNED_EVERY
"""Once results in service have replaced all of training's, a step at every second retuning is enough."""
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

    posterior: Posterior | None
    """None before the first result. It has only the first expert until one comes from after training."""
    has_training: bool
    """The training observations have been taken in."""
    standing: Standing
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
    outlook: Outlook | None = None
    """The posterior's forecast of the next results, while several are being taken."""

    def as_checkpoint(self) -> "FilterState":
        """The state without its large matrices, which `completed` works out again."""
        if self.posterior is None:
            return self
        return replace(self, posterior=self.posterior.as_checkpoint(), outlook=None)

    def completed(self) -> "FilterState":
        """The state to keep between results: one that can forecast at once."""
        if self.posterior is None:
            return self
        return replace(self, posterior=self.posterior.completed(), outlook=None)

    def with_whitener_of(self, later: "FilterState") -> "FilterState":
        """The checkpoint with what it can take over from a later state, which spares working that out."""
        if not (self.posterior and later.posterior and later.grew_from(self)):
            return self
        count = len(self.posterior)
        return replace(
            self, posterior=replace(self.posterior, whitener=later.posterior.whitener[:, :count, :count])
        )

    def grew_from(self, earlier: "FilterState") -> bool:
        """As `Posterior.grew_from`. Any two states without results count too."""
        if self.posterior is None or earlier.posterior is None:
            return self.posterior is earlier.posterior
        return self.posterior.grew_from(earlier.posterior)


@dataclass(frozen=True)
class Innovation:
    """A result beside what the filter expected of it."""

    state: FilterState
    """The state before the result."""
    posterior: Posterior
    outlook: Outlook
    """The state's, which it has once it is ready to take the result."""
    observation: Observation
    place: int
    """The result's place in the outlook."""
    experts: Forecast
    """Each expert's forecast of it [experts]."""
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
        standing = Standing.start(len(self.experts), self.intervals)
        return FilterState(None, False, standing, (), ValidatedRange.empty(self.inputs))

    def in_force(self, state: FilterState, time: int, maintenance: Ints) -> FilterState:
        """The state that gives the estimate at that time.

        After maintenance, a blend with a long history is the better guide until a result says what holds.
        """
        maintained = any(state.last_sampled < event <= time for event in maintenance.tolist())
        if maintained and self.training and not self.training.complete:
            return replace(self.start(), validated=state.validated)
        return state

    def forecast(
        self, states: Sequence[FilterState], which: Ints, features: Features, maintenance: Ints
    ) -> Forecast:
        """The corrected estimates of later rows, and their variances [rows].

        `which` [rows] never falls, and has the number of the state that each row follows.
        """
        parts = []
        breaks = [new for new in range(1, len(states)) if not states[new].grew_from(states[new - 1])]
        for first, stop in pairwise([0, *breaks, len(states)]):
            rows = slice(*which.searchsorted([first, stop]))
            parts.append(self._mixed(states[first:stop], which[rows] - first, features[rows], maintenance))
        forecast = Forecast.joined(*parts)
        last_sampled = np.array([state.last_sampled for state in states])[which]
        unmodelled = self._drift_variance(features.times, last_sampled) + self.intervals.unseen_variance
        return Forecast(forecast.mean, forecast.variance + unmodelled)

    def innovation(self, state: FilterState, coming: Sequence[Observation], maintenance: Ints) -> Innovation:
        """Compares the first coming result, sampled no earlier than those before, with its forecast."""
        observation = coming[0]
        state, posterior = self._with_posterior(state, observation, maintenance)
        outlook = state.outlook
        place = outlook.place_of(observation) if outlook else None
        if outlook is None or place is None:
            posterior = posterior.completed()
            outlook = self._outlook(posterior, coming[: max(state.until_retuning, 1)], maintenance)
            place = 0
        experts = outlook.forecast(place)
        candidates = with_blend(observation.features.uncorrected, experts)
        value = outlook.coming.values.item(place)
        standing = state.standing
        error = value - float(standing.weights @ candidates.mean)
        drift = self._drift_variance(observation.features.times[0], state.last_sampled)
        # This leaves out the candidates' disagreement, which after a shift is as large as the shift.
        variance = standing.inflation**2 * float(standing.weights @ candidates.variance + drift)
        # Once the plant has gone further than in training, the results that are held show its range.
        proven = posterior.residuals[-1, :-_UNPROVEN_RESULTS]
        target_spread = max(self.spread, float(proven.std()) if len(proven) else 0.0)
        spread = (target_spread**2 + variance) ** 0.5
        return Innovation(
            state, posterior, outlook, observation, place, experts, value, error, variance**0.5, spread
        )

    def update(self, new: Innovation, shift_probability: float) -> FilterState:
        """The state after a true result, which follows a level shift with that probability."""
        state = new.state
        features = new.observation.features
        in_training = bool(self._in_training(features.times[0]))
        standing = state.standing if in_training else self._scored(new, shift_probability)

        thresholds = [
            expert.huber_threshold * standing.inflation for expert in self._experts_of(new.posterior)
        ]
        shift_variance = shift_probability * new.error**2
        outlook, extra_noise = new.outlook.taking(
            new.place, new.experts, shift_variance, np.array(thresholds)
        )
        residuals = new.value - outlook.coming.prior_mean[:, new.place]
        posterior = new.posterior.adding(outlook.point(new.place), residuals, extra_noise)
        score = abs(new.error) / max(new.deviation, self.usual_error)
        state = FilterState(
            posterior=posterior,
            has_training=state.has_training,
            standing=standing,
            delays=(*state.delays, new.observation.delay)[-RETUNED_EVERY:],
            validated=state.validated.updated(features, score),
            extremes=(min(state.extremes[0], new.value), max(state.extremes[1], new.value)),
            until_retuning=state.until_retuning - 1,
            count=state.count + (not in_training),
            last_sampled=new.observation.sampled,
            outlook=outlook,
        )
        return state if state.until_retuning > 0 else self._retuned(state, posterior, in_training)

    def _mixed(
        self, states: Sequence[FilterState], which: Ints, features: Features, maintenance: Ints
    ) -> Forecast:
        """The candidates' mixture, for states that each grew from the last. Without results, the blend."""
        points = features.points(maintenance)
        posterior = states[-1].posterior
        if posterior is None:
            kernel = self.experts[0].kernel
            return Forecast(features.uncorrected, kernel.variance(points) + kernel.noise)
        known = np.array([len(state.posterior or ()) for state in states])[which]
        residual = posterior.completed().forecast(points, known)
        experts = Forecast(self._prior_means(posterior, features) + residual.mean, residual.variance)
        weights = np.array([state.standing.weights for state in states])[which].T
        return with_blend(features.uncorrected[None], experts).mixed(weights)

    def _retuned(self, state: FilterState, posterior: Posterior, in_training: bool) -> FilterState:
        """The state with only its posterior's latest results, and with the experts' kernels tuned on them."""
        if in_training:
            results, steps, until_retuning = RETUNED_EVERY, 0, RETUNED_EVERY
        elif state.count > HELD_RESULTS:
            steps = state.count // LONGEST_WITHOUT_RETUNING % 2
            results, until_retuning = HELD_RESULTS, LONGEST_WITHOUT_RETUNING
        else:
            results = min(len(posterior), HELD_RESULTS)
            steps, until_retuning = _TUNING_STEPS, max(2, results * RETUNED_EVERY // HELD_RESULTS)
        posterior = posterior.retuned(results, [expert.prior for expert in self.experts], steps)
        return replace(state, posterior=posterior, outlook=None, until_retuning=until_retuning)

    def _experts_of(self, posterior: Posterior) -> tuple[Expert, ...]:
        return self.experts[: len(posterior.kernels)]

    def _prior_means(self, posterior: Posterior, features: Features) -> Floats:
        """[the posterior's experts, rows]."""
        return np.array([expert.prior_mean(features) for expert in self._experts_of(posterior)])

    def _in_training(self, times: Ints) -> Bools:
        start, end = self.trained or (LONG_AGO, LONG_AGO)
        return (start <= times) & (times <= end)

    def _drift_variance(self, times: Ints, last_sampled: Ints | int) -> Floats:
        """`Intervals.drift`, by the time from the last result or from training, whichever is less."""
        start, end = self.trained or (LONG_AGO, LONG_AGO)
        now = times.astype(float)
        from_training = np.maximum(np.maximum(now - end, start - now), 0)
        return self.intervals.drift(np.minimum(from_training, np.abs(now - last_sampled)))

    def _with_posterior(
        self, state: FilterState, observation: Observation, maintenance: Ints
    ) -> tuple[FilterState, Posterior]:
        """The state, and its posterior. The training observations join the first result that follows them."""
        after_training = not self.trained or observation.features.times[0] > self.trained[1]
        kernels = [expert.kernel for expert in self.experts]
        if self.training and after_training and not state.has_training:
            # Rows that were only numbered have no place in time beside those of training.
            end = self.trained[1] if self.trained else observation.sampled - _FAR_APART
            features = replace(self.training.features, times=self.training.features.times + end)
            residuals = self.training.values - [expert.prior_mean(features) for expert in self.experts]
            posterior = Posterior.of(
                kernels, features.points(maintenance), residuals, self.training.extra_noise
            )
            state = replace(state, has_training=True, until_retuning=0)
        elif state.posterior is None:
            nothing = np.zeros((1, 0))
            posterior = Posterior.of(
                kernels[:1], observation.features.points(maintenance)[:0], nothing, nothing
            )
        else:
            return state, state.posterior
        weights = self._prior_weights(len(posterior.kernels))
        standing = replace(state.standing, weights=weights, prior_weights=weights)
        return replace(state, posterior=posterior, outlook=None, standing=standing), posterior

    def _outlook(self, posterior: Posterior, coming: Sequence[Observation], maintenance: Ints) -> Outlook:
        """The outlook on the coming results, until any maintenance."""
        features = Features.joined(*(observation.features for observation in coming))
        epochs = maintenance.searchsorted(features.times, "right")
        count = int(np.logical_and.accumulate(epochs == epochs[0]).sum())
        coming = tuple(coming[:count])
        features = features[:count]

        # The blend has seen the results of its training span, which flatter it. So only biases learn.
        points = features.points(maintenance)
        is_new = ~self._in_training(features.times)[:, None]
        points = replace(points, lags=points.lags * is_new, terms=points.terms * is_new)
        values = self.scale.apply(np.array([observation.value for observation in coming]))
        return Outlook.of(posterior, coming, points, values, self._prior_means(posterior, features))

    def _scored(self, new: Innovation, shift_probability: float) -> Standing:
        """The candidates' standing, once they are scored as a user meets them.

        That is without the results that were still in the lab at the sampling time, by its median delay.
        """
        state = new.state
        features = new.observation.features
        delay = int(median(state.delays)) if len(state.delays) >= _FEWEST_DELAYS else 0
        known = int(new.posterior.held.times.searchsorted(features.times[0] - delay, "right"))
        candidates = with_blend(features.uncorrected, new.outlook.forecast(new.place, known))
        return state.standing.updated(
            candidates, new.value, shift_probability, self.intervals, self.usual_error
        )

    def _prior_weights(self, experts: int) -> Floats:
        """The fit's weights of the blend, which has what the experts leave, and of so many experts."""
        weights = [expert.weight for expert in self.experts]
        weights = [max(0, 1 - sum(weights)), *weights[:experts]]
        return np.array(weights) / sum(weights)
