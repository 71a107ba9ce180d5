"""What lab results have taught a sensor: a function of those results, in order of sampling, and nothing else.

Each result is first scored, by estimates that knew only what the lab had reported by its sampling time.
Those scores set the intervals, and share the correction out among the experts and no correction at all, so
one that harms drops out. Then it is screened, and then learned from.
"""

from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.signals import Floats, Ints
from softgauge.core.times import DAY, LONG_AGO
from softgauge.correction.clues import Clues
from softgauge.correction.experts import Expert, Forecast, Posterior
from softgauge.correction.intervals import RECENT_SCORES, Intervals
from softgauge.correction.proven import Proven
from softgauge.correction.screening import NO_RUN, SURPRISING, Lesson, Run

WINDOW = 224
"""The results that an expert keeps when it is renewed. Older ones live on only in its kernel."""
_RENEWAL = (2, 32)
"""An expert is renewed when its window has grown by an eighth, within these numbers of results."""
_TUNING_STEPS = 2
_FOR_A_BIAS = 32
_FORGETTING = 0.99
_FIRMNESS = 6.0
"""The experts' first shares count as this many results."""
_DELAYS = (8, 32)
"""The lab's usual delay is the median of the latest results', once there are enough."""


@dataclass(frozen=True)
class Seeds:
    """The latest training results, with held-out estimates. Times count from the end of training."""

    clues: Clues
    values: Floats
    extra: Floats
    """[experts, results], as in `Posterior`."""
    complete: bool
    """Training had no others, so the blend knows nothing that the experts do not."""


@dataclass(frozen=True)
class Belief:
    posteriors: tuple[Posterior, ...]
    """Only the first expert's, until a result comes from after the training span."""
    seeded: bool
    products: Floats
    """Of the recent errors [1 + experts, 1 + experts], the first being those with no correction."""
    evidence: float
    """How many results `products` is worth."""
    shares: Floats
    """[1 + experts]."""
    scores: Floats
    multiple: float
    """Of the expected error, for an interval's half-width."""
    delays: Ints
    proven: Proven
    familiar: tuple[float, float]
    """As the learner's, and wider wherever the plant has really been since."""
    until_renewal: int = 0
    learned: int = LONG_AGO
    """When the last result that it learned from was sampled."""
    run: Run = NO_RUN
    set_aside: tuple[int, ...] = ()
    """The sampling times of the latest results that have had no effect."""
    doubt: str = ""
    """Why the results leave the estimate in doubt."""

    def __post_init__(self) -> None:
        """The experts hold the same results, so they can share the largest array."""
        for each in self.posteriors[1:]:
            object.__setattr__(each.points, "lags", self.posteriors[0].points.lags)

    def light(self) -> "Belief":
        return replace(self, posteriors=tuple(each.light() for each in self.posteriors))

    def whole(self) -> "Belief":
        return replace(self, posteriors=tuple(each.whole() for each in self.posteriors))


@dataclass(frozen=True)
class Learner:
    experts: tuple[Expert, ...]
    """The first learns the blend's error."""
    seeds: Seeds | None
    intervals: Intervals
    scale: Scale
    """Of the target."""
    familiar: tuple[float, float]
    """Scaled results within these limits are never taken for slips of the hand."""
    trained: tuple[int, int] | None
    """The blend learned from this span of time. Its errors there flatter it, so they teach only the bias."""
    usual_error: float
    """Of an ordinary row, with no results."""
    inputs: int

    def start(self) -> Belief:
        products, none = np.zeros((len(self.experts) + 1,) * 2), np.zeros(0)
        return Belief(
            (),
            False,
            products,
            0.0,
            np.ones(1),
            none,
            self.intervals.without_lab,
            none.astype(np.int64),
            Proven.nowhere(self.inputs),
            self.familiar,
        )

    def forecast(self, belief: Belief, clues: Clues, events: Ints) -> tuple[Floats, Floats]:
        """The scaled estimates, and their intervals' half-widths. With no results, they are the blend's."""
        if not belief.posteriors:
            return self._unaided(clues, events)
        each: list[Forecast] = []
        for expert, posterior, share in zip(self.experts, belief.posteriors, belief.shares[1:], strict=False):
            counts = share or not each  # The first also gives the variance with no correction.
            each.append(posterior.forecast(expert.points(clues, events)) if counts else each[0])
        mixed = _mixed(belief.shares, *self._candidates(clues, each))
        age = np.maximum(clues.times - max(belief.learned, self.trained[1] if self.trained else LONG_AGO), 0)
        variance, bias = mixed.variance + self.intervals.added(age.astype(float)), belief.run.bias(clues)
        epochs = events.searchsorted(clues.times, "right")
        if np.count_nonzero(bias):
            bias = bias * (epochs == events.searchsorted(belief.run.began, "right"))
            variance += (bias / 3) ** 2
        estimate, half_width = mixed.mean, np.sqrt(variance) * belief.multiple
        # After maintenance, a long history is the better guide until a result says what still holds.
        if len(events) and self.seeds and not self.seeds.complete:
            renewed = epochs > events.searchsorted(belief.learned, "right")
            if renewed.any():
                estimate[renewed], half_width[renewed] = self._unaided(clues[renewed], events)
        return estimate + bias, half_width

    def _unaided(self, clues: Clues, events: Ints) -> tuple[Floats, Floats]:
        first, (start, end) = self.experts[0], self.trained or (LONG_AGO, LONG_AGO)
        age = np.maximum(np.maximum(clues.times - float(end), float(start) - clues.times), 0)
        variance = first.kernel.variance(first.points(clues, events)) + self.intervals.added(age)
        return first.base(clues), np.sqrt(variance) * self.intervals.without_lab

    def learn(self, belief: Belief, lesson: Lesson, events: Ints) -> Belief:
        """After one more result, sampled no earlier than the others."""
        before, belief = belief, self._prepared(belief, lesson, events)
        now, then = self._expected(belief, lesson, events)
        value = self.scale.apply(np.array(lesson.value)).item()
        expected = _mixed(belief.shares, *self._candidates(lesson.clues, now))
        error, estimate = value - expected.mean.item(), self.scale.invert(expected.mean).item()
        score = abs(error) / np.sqrt(expected.variance.item()) / self._caution(belief)

        proven = belief.proven.after(lesson.clues, abs(error) / self.usual_error)
        belief, before = replace(belief, proven=proven), replace(before, proven=proven)
        familiar = belief.familiar[0] <= value <= belief.familiar[1]
        widened = [each for each in belief.familiar if each not in self.familiar]
        been = self.scale.invert(np.array([lesson.clues.blend[0, 0], *widened]))
        if found := belief.run.suspect(lesson, estimate, error, score, familiar, been):
            run, aside = belief.run.joined_by(found), (*belief.set_aside, lesson.sampled)[-WINDOW:]
            if not (run.followed or run.believed):
                return replace(before, run=run, doubt=run.doubt, set_aside=aside)
            counted = {each.lesson.sampled for each in run.suspects}
            belief = replace(belief, set_aside=tuple(time for time in aside if time not in counted))
            if not run.believed:
                return replace(belief, run=run, doubt=run.doubt)
            for place, each in enumerate(run.suspects):
                now = self._expected(belief, each.lesson, events)[0]
                belief = self._told(
                    belief, each.lesson, now, events, step=place == 0 or each.lesson.confirmed
                )
            return self._after(run, belief, "")

        doubt, surprising = "", score > SURPRISING
        if surprising and not lesson.confirmed:
            doubt = f"the lab result {lesson.value:g} is far from the estimate: confirm or withdraw it"
        if not self._was_trained_on(lesson):
            belief = self._scored(belief, value, *self._candidates(lesson.clues, then))
        belief = self._told(belief, lesson, now, events, step=surprising and lesson.confirmed)
        return self._after(belief.run, belief, doubt)

    def _after(self, run: Run, belief: Belief, doubt: str) -> Belief:
        """Ends a run of suspects. Its true values become familiar, so that they are not doubted again."""
        been = self.scale.apply(np.array(run.true_values)).tolist()
        familiar = min([belief.familiar[0], *been]), max([belief.familiar[1], *been])
        return replace(belief, run=NO_RUN, doubt=doubt, familiar=familiar)

    def _was_trained_on(self, lesson: Lesson) -> bool:
        return self.trained is not None and self.trained[0] <= int(lesson.clues.times[0]) <= self.trained[1]

    def _caution(self, belief: Belief) -> float:
        """How much larger than expected the errors have lately been."""
        return max(1.0, belief.multiple / self.intervals.normal)

    def _prepared(self, belief: Belief, lesson: Lesson, events: Ints) -> Belief:
        """The training results join the first result that comes after them."""
        if self.seeds and not belief.seeded and (not self.trained or lesson.clues.times[0] > self.trained[1]):
            # Rows that were only numbered have no place in time beside those of training.
            end = self.trained[1] if self.trained else lesson.sampled - 3650 * DAY
            posteriors = self._seeded(self.seeds, end, events)
            return replace(
                belief, posteriors=posteriors, seeded=True, shares=self._first_shares(len(posteriors))
            )
        if belief.posteriors:
            return belief
        first, none = self.experts[0], np.zeros(0)
        empty = Posterior.of(first.kernel, first.points(lesson.clues[:0], events), none, none)
        return replace(belief, posteriors=(empty,), shares=self._first_shares(1))

    def _seeded(self, seeds: Seeds, end: int, events: Ints) -> tuple[Posterior, ...]:
        clues, posteriors = replace(seeds.clues, times=seeds.clues.times + end), []
        for expert, extra in zip(self.experts, seeds.extra, strict=True):
            points, values = expert.points(clues, events), seeds.values - expert.base(clues)
            posteriors.append(Posterior.of(expert.kernel, points, values, extra))
        return tuple(posteriors)

    def _expected(
        self, belief: Belief, lesson: Lesson, events: Ints
    ) -> tuple[list[Forecast], list[Forecast]]:
        """Each expert's forecast from all earlier results, and from those that a lab has usually reported."""
        delay = int(median(belief.delays.tolist())) if len(belief.delays) >= _DELAYS[0] else 0
        known = int(belief.posteriors[0].points.times.searchsorted(lesson.clues.times[0] - delay, "right"))
        pairs = zip(self.experts, belief.posteriors, strict=False)
        both = [
            posterior.forecasts(expert.points(lesson.clues, events), known) for expert, posterior in pairs
        ]
        return [each[0] for each in both], [each[1] for each in both]

    def _candidates(self, clues: Clues, forecasts: list[Forecast]) -> tuple[Floats, Floats]:
        """Estimates and variances [1 + experts, rows]. The first is the blend's, with no correction."""
        means = [
            expert.base(clues) + each.mean for expert, each in zip(self.experts, forecasts, strict=False)
        ]
        variances = [each.variance for each in (forecasts[0], *forecasts)]
        return np.array([self.experts[0].base(clues), *means]), np.array(variances)

    def _scored(self, belief: Belief, value: float, means: Floats, variances: Floats) -> Belief:
        shown, errors = _mixed(belief.shares, means, variances), value - means[:, 0]
        score = abs(value - shown.mean.item()) / np.sqrt(shown.variance.item())
        scores = np.append(belief.scores, score)[-RECENT_SCORES:]
        # One wild result must not decide the shares.
        errors *= min(1, SURPRISING * self._caution(belief) / (score or 1))
        count, products = len(errors), _FORGETTING * belief.products
        products[:count, :count] += np.outer(errors, errors)
        evidence = _FORGETTING * belief.evidence + 1
        shares = least_error_shares(products[:count, :count], evidence, self._first_shares(count - 1))
        multiple = self.intervals.multiple(scores)
        return replace(
            belief, products=products, evidence=evidence, shares=shares, scores=scores, multiple=multiple
        )

    def _first_shares(self, experts: int) -> Floats:
        shares = np.array([0, *(each.share for each in self.experts[:experts])])
        return shares / shares.sum()

    def _told(
        self, belief: Belief, lesson: Lesson, expected: list[Forecast], events: Ints, step: bool
    ) -> Belief:
        value, seen = self.scale.apply(np.array(lesson.value)).item(), self._was_trained_on(lesson)
        posteriors = []
        for expert, posterior, own in zip(self.experts, belief.posteriors, expected, strict=False):
            point, left = expert.points(lesson.clues, events), value - expert.base(lesson.clues).item()
            if seen:
                point = replace(point, lags=0 * point.lags, terms=0 * point.terms)
            posterior = posterior.told(point, left, own, self._caution(belief), expert.patience, step)
            if belief.until_renewal <= 0:
                kept, steps = (_FOR_A_BIAS, 0) if seen else (WINDOW, _TUNING_STEPS)
                posterior = posterior.renewed(expert.prior, kept, steps)
            posteriors.append(posterior)
        until = belief.until_renewal or int(np.clip(len(posteriors[0].values) // 7, *_RENEWAL))
        delays = np.append(belief.delays, lesson.delay)[-_DELAYS[1] :]
        return replace(
            belief,
            posteriors=tuple(posteriors),
            until_renewal=until - 1,
            learned=lesson.sampled,
            delays=delays,
        )


def _mixed(shares: Floats, means: Floats, variances: Floats) -> Forecast:
    mean = shares.dot(means)
    return Forecast(mean, shares.dot(variances + np.square(means - mean)))


def least_error_shares(products: Floats, evidence: float, first: Floats) -> Floats:
    """Least squares on the simplex, shrunk toward the `first` shares."""
    usual = products.diagonal().min() / evidence + 1e-12
    matrix, kept = products / usual + _FIRMNESS * np.eye(len(first)), np.ones(len(first), bool)
    sides = np.array([_FIRMNESS * first, np.ones(len(first))]).T
    while True:
        free, toward_one = np.linalg.solve(matrix[kept][:, kept], sides[kept]).T
        shares = np.zeros(len(first))
        shares[kept] = free + toward_one * (1 - free.sum()) / toward_one.sum()
        if shares.min() >= 0:
            return shares
        kept[shares.argmin()] = False
