"""Is this lab result wrong? Harrison and Stevens' multi-process model, with two surviving hypotheses.

A result has one of three explanations: it is ordinary, it follows a shift of the level, or it is a gross
error. Gross errors come in runs, as one person's habit or a flush does, so the three form a Markov chain.

A *hypothesis* says which of the results so far were gross errors, and has learned from the others. Two are
kept: the likeliest that accepts the last result, and the likeliest that rejects it. The estimate is their
mixture. Errors are measured in the target's own spread, so its unit does not matter.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.storage import stored_as
from softgauge.core.times import HOUR
from softgauge.correction.candidates import WILD_SCORE
from softgauge.correction.features import Observation
from softgauge.correction.lab_habit import Repeats
from softgauge.correction.learner import HELD_RESULTS, FilterState, Innovation, Learner

_MOVE_PROBABILITY = 0.03
"""The prior probability that the plant has moved, by about the target's spread, since the last result."""
_LASTING_SHARE = 0.65
"""The share of those moves that are level shifts. The others pass, and so count as gross errors."""
_SHIFTS_AGAIN = 0.3
"""The probability of a shift right after a shift, since a plant that has moved seldom settles at once."""
_GROSS_PROBABILITY = 0.005
_GROSS_WIDTH = 6.0
"""The prior probability of a slip, such as a lost decimal point, and its scale in spreads of the target."""
_MISCORRECTED_PROBABILITY = 0.1
"""The prior probability that a result follows the uncorrected estimate, and the correction is wrong."""
_RUN_GOES_ON = 0.4
_RUN_TIME = 12 * HOUR
"""A time t after n gross errors, the next is one too with the probability 0.4^n exp(-t / 12 hours)."""

_CLEARLY_GROSS = 2 / 3
"""A rejecting hypothesis that is this probable gives the estimate alone."""
_PLAUSIBLE = 0.02
"""One that is this probable has a part in it."""
_NEGLIGIBLE = 1e-6
"""One that is less probable is dropped."""
_FLUSH_TIME = 4 * HOUR
"""But a surprising run is remembered for this long, however many results it has, in case a stop follows."""
_FAR_MOVE = 2.0
"""Spreads. About 95% of real values are nearer. Beyond it, results that agree may repeat one mistake."""
_MOST_RESULTS_NEEDED = 12
"""A far move is in doubt until it has two results for each spread, or this many, so that doubt ends."""
_LEFT_ITS_REST = 3.0
"""Usual errors. An estimate this far above a resting value is no chance error."""


@dataclass(frozen=True)
class GrossRun:
    """The last results in a row that a hypothesis takes for gross errors."""

    began: int
    """When the first was sampled."""
    surprising: bool
    """The first was off by more than `WILD_SCORE` standard deviations."""
    results_needed: Annotated[float, stored_as("witnesses")]
    """How many results it takes to show that the plant has really moved so far."""
    count: int
    last_error: float

    @property
    def is_unproven(self) -> bool:
        """Whether it is still too short to prove a move of the plant."""
        return self.count < self.results_needed


@dataclass(frozen=True)
class Hypothesis:
    """One account of which results were gross errors."""

    log_probability: float
    state: FilterState
    """What the results that it takes for true have taught."""
    rejected: tuple[int, ...] = ()
    """The sampling times of the latest results that it takes for gross errors."""
    gross_run: GrossRun | None = None
    """None if it took the last result that was weighed for true."""
    shift_probability: Annotated[float, stored_as("shifted")] = 0.0
    """The probability that the last result followed a level shift."""

    def without(self, observation: Observation) -> "Hypothesis":
        """The hypothesis with that result among the rejected."""
        return replace(self, rejected=(*self.rejected, observation.sampled)[-HELD_RESULTS:])


@dataclass(frozen=True)
class LastResult:
    """What the next result is compared with, as in its `Observation`."""

    sampled: int
    value: float
    run: int


@dataclass(frozen=True)
class Screening:
    """The surviving hypotheses, after all the results so far."""

    accepting: Hypothesis
    """The likeliest in which the last result was true."""
    rejecting: Hypothesis | None
    """The likeliest in which it was a gross error, if that is worth keeping."""
    repeats: Repeats
    last: LastResult | None = None
    ignored_because: Annotated[str, stored_as("ignored")] = ""
    """Why the last result was wrong under any hypothesis, if it was."""
    before_repeats: Hypothesis | None = None
    """The hypothesis from before the last value came, which rejects it, in case the lab is stuck."""

    @classmethod
    def start(cls, learner: Learner) -> "Screening":
        return cls(Hypothesis(0.0, learner.start()), None, Repeats(learner.habit.repeat_probability))

    @property
    def mixture(self) -> list[tuple[float, Hypothesis]]:
        """The hypotheses that give the estimate, with their weights."""
        if self.rejecting:
            gross = math.exp(self.rejecting.log_probability)
            if gross >= _CLEARLY_GROSS:
                return [(1.0, self.rejecting)]
            if gross >= _PLAUSIBLE:
                return [(1 - gross, self.accepting), (gross, self.rejecting)]
        return [(1.0, self.accepting)]

    @property
    def governing(self) -> Hypothesis:
        """The accepting hypothesis, unless the last result is clearly a gross error."""
        return self.mixture[0][1]

    @property
    def doubt(self) -> str:
        """The sentence that asks an operator to confirm or withdraw the last results, if they need it."""
        if self.last is None:
            return ""
        value = f"{self.last.value:g}"
        if self.ignored_because:
            return f"the lab result {value} is in doubt, as {self.ignored_because}: confirm or withdraw it"
        run = self.rejecting and self.rejecting.gross_run
        if not run:
            return ""
        contested = run.surprising and len(self.mixture) > 1
        if not (self.governing is self.rejecting or contested or run.is_unproven):
            return ""
        question = "mistyped, or the plant has moved: confirm or withdraw"
        if run.count == 1:
            return f"the lab result {value} is {question} it"
        return f"the last {run.count} lab results, such as {value}, are {question} them"

    def after_start(self, started: int) -> "Screening":
        """The screening for a row or a result, given when the plant last started before it.

        A stop that follows suspect results marks them as a flush's, until a result renews what they said.
        """
        if not (self.rejecting and self.last) or started <= self.last.run:
            return self
        accepting = replace(self.accepting, log_probability=math.log(_PLAUSIBLE))
        return replace(self, accepting=accepting, rejecting=replace(self.rejecting, log_probability=0.0))

    def with_states(self, change: Callable[[FilterState], FilterState]) -> "Screening":
        """The screening with that change to each hypothesis's state, and `before_repeats` as a checkpoint."""
        accepting = replace(self.accepting, state=change(self.accepting.state))
        rejecting = self.rejecting and replace(self.rejecting, state=change(self.rejecting.state))
        earlier = self.before_repeats
        earlier = earlier and replace(earlier, state=earlier.state.as_checkpoint())
        return replace(self, accepting=accepting, rejecting=rejecting, before_repeats=earlier)

    def updated(self, learner: Learner, coming: Sequence[Observation], maintenance: Ints) -> "Screening":
        """The screening after the first coming result, which was sampled no earlier than the others."""
        observation = coming[0]
        repeats = self._repeats_after(learner, observation)
        last = LastResult(observation.sampled, observation.value, observation.features.run.item())
        earlier = self.before_repeats if repeats.count else self.governing
        after = Screening(
            self.accepting, self.rejecting, repeats, last, "", earlier and earlier.without(observation)
        )
        if repeats.stuck and not self.repeats.stuck and earlier:
            # What the equal results have taught is taken back.
            restored = Hypothesis(0.0, earlier.state, earlier.rejected)
            after = replace(after, accepting=restored, rejecting=None, before_repeats=earlier)

        if learner.habit.is_wrong_unit(observation.value) and not observation.confirmed:
            return after._ignoring(observation, "it looks mistyped, as SG or zero for percent solids")
        # A gross error that comes again to the last digit is the same mistake, and no new evidence.
        if repeats.stuck or (repeats.count and self.governing is self.rejecting):
            return after._ignoring(observation, "it is the very number of the result before it")
        before = self.after_start(last.run)
        accepting, rejecting = _forward_step(before, learner, coming, maintenance)
        return replace(after, accepting=accepting, rejecting=rejecting)

    def _repeats_after(self, learner: Learner, observation: Observation) -> Repeats:
        """The count of equal results in a row, which a confirmed result ends."""
        repeated = self.last is not None and self.last.value == observation.value
        repeats = self.repeats.updated(repeated and not observation.confirmed)
        if repeats.count and learner.habit.rests_at(observation.value, learner.scale):
            # To rest there is no sign of a stuck lab, unless the tags say that the target has left it.
            above = observation.features.uncorrected - learner.scale.apply(np.array(observation.value))
            if above <= _LEFT_ITS_REST * learner.usual_error:
                return self.repeats
        return repeats

    def _ignoring(self, observation: Observation, why: str) -> "Screening":
        accepting = self.accepting.without(observation)
        rejecting = self.rejecting and self.rejecting.without(observation)
        return replace(self, accepting=accepting, rejecting=rejecting, ignored_because=why)


@dataclass(frozen=True)
class _Branch:
    """A hypothesis, and its joint log probability with a new result under each of the three explanations."""

    parent: Hypothesis
    innovation: Innovation
    ordinary: float
    shift: float
    gross: float

    @property
    def true(self) -> float:
        """The joint log probability that the result is ordinary or follows a shift."""
        return float(np.logaddexp(self.ordinary, self.shift))

    @property
    def must_be_kept(self) -> bool:
        """Whether the parent's run of gross errors is worth following, however improbable it has become."""
        run = self.parent.gross_run
        if run is None:
            return False
        may_be_a_flush = run.surprising and self.innovation.observation.sampled < run.began + _FLUSH_TIME
        return may_be_a_flush or run.is_unproven

    def accepted(self, log_probability: float, learner: Learner) -> Hypothesis:
        """The parent, having learned from the result. Ordinary and shifted are merged by their moments."""
        shift_probability = math.exp(self.shift - self.true)
        state = learner.update(self.innovation, shift_probability)
        return Hypothesis(log_probability, state, self.parent.rejected, None, shift_probability)

    def rejected(self, log_probability: float) -> Hypothesis:
        """The parent, with the result as one more gross error."""
        new = self.innovation
        spreads = abs(new.error) / new.spread
        run = self.parent.gross_run or GrossRun(
            began=new.observation.sampled,
            surprising=abs(new.error) > WILD_SCORE * new.deviation,
            results_needed=min(2 * spreads, _MOST_RESULTS_NEEDED) if spreads > _FAR_MOVE else 0,
            count=0,
            last_error=0.0,
        )
        run = replace(run, count=run.count + 1, last_error=new.error)
        return replace(self.parent.without(new.observation), log_probability=log_probability, gross_run=run)


def _forward_step(
    before: Screening, learner: Learner, coming: Sequence[Observation], maintenance: Ints
) -> tuple[Hypothesis, Hypothesis | None]:
    """The accepting and the rejecting hypothesis after the first coming result, by the forward algorithm.

    Each keeps only its likeliest past. A confirmation is of this result alone, and reopens no earlier one.
    """
    observation = coming[0]
    parents = [before.governing] if observation.confirmed else [before.accepting, before.rejecting]
    branches = [
        _branch(before, parent, learner.innovation(parent.state, coming, maintenance), learner.usual_error)
        for parent in parents
        if parent
    ]
    true = float(np.logaddexp.reduce([branch.true for branch in branches]))
    as_true = max(branches, key=lambda branch: branch.true)
    as_gross = None if observation.confirmed else _gross_survivor(branches, as_true)
    if as_gross is None or (as_gross.gross - true < math.log(_NEGLIGIBLE) and not as_gross.must_be_kept):
        return as_true.accepted(0.0, learner), None
    total = float(np.logaddexp(true, as_gross.gross))
    return as_true.accepted(true - total, learner), as_gross.rejected(as_gross.gross - total)


def _gross_survivor(branches: list[_Branch], as_true: _Branch) -> _Branch | None:
    """The branch from which the rejecting hypothesis goes on, if one is worth keeping."""
    rejecting = branches[-1]
    run = rejecting.parent.gross_run
    # While a run is unproven, no hypothesis that builds on its level may take its place.
    likeliest = rejecting if run and run.is_unproven else max(branches, key=lambda branch: branch.gross)
    if likeliest.gross > as_true.true:
        return likeliest
    if run and rejecting is not as_true:  # A run is followed until a result ends it.
        return rejecting
    is_ordinary = as_true.ordinary >= max(as_true.shift, as_true.gross)
    return None if is_ordinary else as_true


def _branch(before: Screening, parent: Hypothesis, new: Innovation, usual_error: float) -> _Branch:
    """Bayes' rule: log P(parent) + log P(explanation | parent) + log p(error | explanation)."""
    run = parent.gross_run
    move, slip = outlier_log_densities(np.array(new.error), new.spread)
    shift = move + math.log(_LASTING_SHARE + parent.shift_probability * _SHIFTS_AGAIN / _MOVE_PROBABILITY)
    gross = np.logaddexp(slip, move + math.log1p(-_LASTING_SHARE))
    ordinary = _log_normal(new.error, new.deviation)
    # While a rejecting hypothesis lives, a return to the uncorrected estimate speaks for that one alone.
    if before.rejecting is None or run:
        uncorrected = _log_normal(new.uncorrected_error, max(usual_error, new.deviation))
        ordinary = np.logaddexp(ordinary, math.log(_MISCORRECTED_PROBABILITY) + uncorrected)

    last = before.last
    goes_on = 0.0  # The probability that the run of gross errors goes on. A stop of the plant ends it.
    if run and last and new.observation.features.run[0] == last.run:
        goes_on = _RUN_GOES_ON**run.count * math.exp((last.sampled - new.observation.sampled) / _RUN_TIME)
    afresh = parent.log_probability + math.log1p(-goes_on)
    gross += afresh
    if run and goes_on:
        # The same mistake gives about the same error or, as often, the same number again.
        change = new.error - run.last_error
        alike = np.logaddexp(_log_normal(change, 2**0.5 * new.deviation), _log_cauchy(change, new.spread))
        gross = np.logaddexp(gross, parent.log_probability + math.log(goes_on) - math.log(2) + alike)
    return _Branch(parent, new, float(afresh + ordinary), float(afresh + shift), float(gross))


def outlier_log_densities(errors: Floats, spread: float) -> tuple[Floats, Floats]:
    """Log(prior probability * density) of each error as a move of the plant, and as a slip.

    A move follows Student's t with three degrees of freedom, and a slip a wider Cauchy distribution.
    """
    move = math.log(2 / (math.pi * 3**0.5 * spread)) - 2 * np.log1p((errors / spread) ** 2 / 3)
    slip = _log_cauchy(errors, _GROSS_WIDTH * spread)
    return math.log(_MOVE_PROBABILITY) + move, math.log(_GROSS_PROBABILITY) + slip


def _log_normal(error: float, deviation: float) -> float:
    return -np.square(error / deviation) / 2 - math.log(deviation * math.sqrt(2 * math.pi))


def _log_cauchy(errors: Floats | float, width: float) -> Floats:
    return -np.log1p(np.square(errors / width)) - math.log(math.pi * width)
