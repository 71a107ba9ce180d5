"""The forecast of a series' change: a mix of members, which learns from each value that comes true.

Two members are ridge regressions on the `Trends`: a linear one with a short memory, and a curved one with a
long memory. A third is an autoregression. The others are fixed: no change, the sensor's blend, and trees.
The stacking weights follow the members' recent errors, and the interval is the conformal quantile of the
mix's own, relative to the unrest.

Values are learned from in batches, which begin at fixed times. So any division into blocks learns the same.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from softgauge.core.arrays import Floats, Ints, quantiles
from softgauge.models.ahead.autoregression import ORDER, sum_of_next, with_steps
from softgauge.models.ahead.regression import Hinges, Regression
from softgauge.models.ahead.trends import Course, Motion, Trends, TrendState
from softgauge.models.blend import stacking_weights
from softgauge.models.trees import Trees

_MEMBERS = ("no change", "blend", "trees", "recent regression", "curved regression", "autoregression")
_SHARES = np.array([0.02, 0.03, 0.27, 0.14, 0.36, 0.18])
"""The weights that the members start from, and are shrunk toward."""
_LARGEST_CHANGE = 5.0
"""No change teaches as more than this many times the unrest, since it may be the meter's fault."""
MEMORY_STRIDES = 20_000
"""The curved regression's memory."""
_STEP_MEMORY_STRIDES = 2000
_STEP_PENALTY_STRIDES = 2.0
"""The autoregression's."""
_BATCH_STRIDES = 16
"""Solving costs far more than a row does, and the coefficients hardly move in so few."""
# Forecasts within a horizon of each other share their errors. So the rest count in `Trends.episode`s.
_LINEAR_MEMORY_EPISODES = 40
_LINEAR_PENALTY = 3.0
_CURVED_PENALTY = 6.0
_SHRINKAGE_EPISODES = 30
_RECENT_EPISODES = 100
"""The memory of the stacking weights and the interval."""


@dataclass(frozen=True)
class Made(Motion):
    """Forecasts, with what it takes to learn from them when their time comes. Arrays are [rows]."""

    times: Ints
    series: Floats
    changes: Floats
    """What each member expects, and then their mix [rows, members + 1]."""
    given: Floats
    """The change that was given out: the mix, or zero."""


@dataclass(frozen=True)
class Memory:
    """What the values that came true have taught. The sums are weighted, and discounted by their age."""

    linear: Regression
    curved: Regression
    stepwise: Regression
    error_products: Floats
    """Of the members and their mix [members + 1, members + 1]."""
    error_count: float
    weights: Floats
    """[members]."""
    scores: Floats
    """The latest errors' sizes over their unrest, oldest first."""
    factors: Floats
    """The scores' quantiles at the user's level and at 90% [2]."""


@dataclass(frozen=True)
class ForecastState:
    """What a forecaster carries from one block to the next."""

    trends: TrendState
    memory: Memory
    waiting: Made | None = None
    """The forecasts that have not yet been learned from."""


@dataclass(frozen=True)
class Forecaster:
    """A forecast's fitted numbers. Its methods take a state and give a new one."""

    trends: Trends
    hinges: Hinges
    trees: Trees | None
    """They give the change over the unrest."""
    usual_unrest: float
    level: float
    """The share of values that an interval should hold."""
    memory: Memory
    """As training left it."""
    trained: tuple[int, int] | None = None
    """The span of time that is in that memory already, if the rows had times."""
    least_lead: float | None = None
    """If set, it forecasts no change unless the mix has lately had this share less error than that."""

    @property
    def shares(self) -> dict[str, float]:
        """Each member's weight as training left it. Without trees, the blend stands in for them."""
        weights = self.memory.weights if self._has_lead(self.memory) else np.eye(len(_MEMBERS))[0]
        shares = dict(zip(_MEMBERS, weights.tolist(), strict=True))
        if not self.trees:
            shares["blend"] += shares.pop("trees")
        return shares

    def start(self) -> ForecastState:
        return ForecastState(self.trends.start(), self.memory)

    def apply(self, state: ForecastState, course: Course) -> tuple[ForecastState, Floats]:
        """For each row: the change, half its interval's width, and half that of a 90% one [rows, 3]."""
        forecasts = np.zeros((len(course), 3))
        if not len(course):
            return state, forecasts
        trend_state, motion = self.trends.apply(state.trends, course)
        by_trees = (
            self.trees.from_features(motion.features) * motion.unrest if self.trees else course.by_blend
        )
        fixed = np.column_stack([np.zeros(len(course)), course.by_blend, by_trees])
        memory = state.memory
        waiting = state.waiting
        batch_time = _BATCH_STRIDES * self.trends.stride * self.trends.period
        batches = course.times // batch_time
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(batches)) + 1, len(course)]):
            if waiting and waiting.times[-1] // batch_time != batches[start]:
                memory = self._learned(memory, waiting)
                waiting = waiting[-self.trends.rows_ahead :]
            rows = slice(start, stop)
            batch = motion[rows]
            members = np.column_stack([fixed[rows], *self._by_regressions(memory, batch)])
            mix = members @ memory.weights
            given = mix * self._has_lead(memory)
            forecasts[rows] = np.column_stack([given, np.outer(batch.unrest, memory.factors)])
            made = Made(
                **vars(batch),
                times=course.times[rows],
                series=course.series[rows],
                changes=np.column_stack([members, mix]),
                given=given,
            )
            waiting = Made.joined(waiting, made) if waiting else made
        return ForecastState(trend_state, memory, waiting), forecasts

    def in_doubt(self, least_lead: float) -> "Forecaster":
        """The forecaster with that `least_lead`, and with no lead so far."""
        products = self.memory.error_products.copy()
        products[-1, -1] = products[0, 0]
        return replace(self, least_lead=least_lead, memory=replace(self.memory, error_products=products))

    def regressed(self, memory: Memory, motion: Motion, changes: Floats) -> Memory:
        """The memory with these examples in its regressions.

        They are relative to the unrest, but an error matters in the target's unit. Weighting them by the
        unrest lies halfway between the two.
        """
        targets = _limited(changes, motion.unrest) / motion.unrest
        weights = motion.unrest / self.usual_unrest
        return replace(
            memory,
            linear=memory.linear.updated(motion.features, targets, weights),
            curved=memory.curved.updated(self.hinges.beside(motion.features), targets, weights),
            stepwise=with_steps(memory.stepwise, motion.steps, motion.unrest),
        )

    def scored(self, memory: Memory, scores: Floats) -> Memory:
        """The memory with these conformal scores."""
        scores = np.append(memory.scores, scores)[-_RECENT_EPISODES * self.trends.episode :]
        # As in split conformal prediction, the error to come takes a share of the ranks.
        levels = np.minimum(np.array([self.level, 0.9]) * (1 + 1 / len(scores)), 1)
        return replace(memory, scores=scores, factors=quantiles(scores, levels))

    def _by_regressions(self, memory: Memory, motion: Motion) -> list[Floats]:
        """The change [rows] that each of the three expects."""
        strides = round(self.trends.rows_ahead / self.trends.stride)
        return [
            motion.features @ memory.linear.coefficients * motion.unrest,
            self.hinges.beside(motion.features) @ memory.curved.coefficients * motion.unrest,
            _limited(sum_of_next(memory.stepwise, motion.steps, strides), motion.unrest),
        ]

    def _learned(self, memory: Memory, waiting: Made) -> Memory:
        """The memory after the waiting forecasts that have come true."""
        earlier, changes = came_true(waiting.times, waiting.series, self.trends)
        if self.trained:
            due = waiting.times[earlier] + self.trends.horizon
            is_new = (due < self.trained[0]) | (due > self.trained[1])
            earlier = earlier[is_new]
            changes = changes[is_new]
        if not len(earlier):
            return memory
        made = waiting[earlier]
        memory = self.regressed(memory, made, changes)
        memory = self.scored(memory, np.abs(made.given - changes) / made.unrest)

        errors = (made.changes - _limited(changes, made.unrest)[:, None]) / np.sqrt(made.unrest)[:, None]
        kept = np.exp(-len(made) / (_RECENT_EPISODES * self.trends.episode))
        products = kept * memory.error_products + errors.T @ errors
        count = kept * memory.error_count + len(made)
        of_members = products[:-1, :-1]
        best_variance = of_members.diagonal().min() / count + 1e-6 * self.usual_unrest
        shrinkage = _SHRINKAGE_EPISODES * self.trends.episode
        weights = stacking_weights(of_members / best_variance, _SHARES, shrinkage)
        return replace(memory, error_products=products, error_count=count, weights=weights)

    def _has_lead(self, memory: Memory) -> bool:
        of_no_change, *_, of_mix = memory.error_products.diagonal()
        return self.least_lead is None or bool(of_mix < (1 - self.least_lead) ** 2 * of_no_change)


def blank_memory(trends: Trends, hinges: Hinges) -> Memory:
    """The memory before any value. A normal error's 90% quantile is twice its mean size."""
    errors = len(_MEMBERS) + 1
    features, bends = hinges.directions.shape
    episode = trends.episode
    stride = trends.stride
    return Memory(
        linear=Regression.blank(features, _LINEAR_PENALTY * episode, _LINEAR_MEMORY_EPISODES * episode),
        curved=Regression.blank(features + bends, _CURVED_PENALTY * episode, MEMORY_STRIDES * stride),
        stepwise=Regression.blank(ORDER, _STEP_PENALTY_STRIDES * stride, _STEP_MEMORY_STRIDES * stride),
        error_products=np.zeros((errors, errors)),
        error_count=0.0,
        weights=_SHARES,
        scores=np.full(1, 2.0),
        factors=np.full(2, 2.0),
    )


def came_true(times: Ints, series: Floats, trends: Trends) -> tuple[Ints, Floats]:
    """The rows that are followed by a whole horizon with no row skipped, and the series' change over it."""
    ahead = trends.rows_ahead
    rows = np.flatnonzero(times[ahead:] - times[:-ahead] == trends.horizon)
    return rows, series[rows + ahead] - series[rows]


def _limited(changes: Floats, unrest: Floats) -> Floats:
    return np.clip(changes, -_LARGEST_CHANGE * unrest, _LARGEST_CHANGE * unrest)
