"""The blocks of time on which a network is judged, and what it may learn from for each."""

import math
from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import Scale, learn_scale
from softgauge.core.signals import Bools, Floats, Ints
from softgauge.fitting.problem import Problem
from softgauge.models.recurrent.training import Examples
from softgauge.models.windows import widening_spans

BLOCKS = 4
_SCORED_SHARE = 2 / 3
"""Of each block. The rest has no say in any choice, so that its errors can set the intervals."""
_RIDGE = 0.1
_EXAMPLES = (300, 3000)
_MOST_CELLS = 3_000_000
_LEAST_GAIN = 1e-4

Periods = tuple[tuple[int, int], ...]
"""The first and the last time of each."""


@dataclass(frozen=True)
class Lesson:
    """Examples to train on, and all that is measured on them beforehand."""

    examples: Examples
    """With standardised targets."""
    target: Scale
    inputs: Scale
    """These two standardise the problem's values, so that training is the same under any scaling."""
    importance: Floats
    """Of each input, from 0 to 1."""

    def focused(self, focus: float) -> Scale:
        """The scale that multiplies each standardised input by `importance ** focus`."""
        return Scale(self.inputs.offset, self.inputs.span / np.maximum(self.importance**focus, _LEAST_GAIN))


@dataclass(frozen=True)
class Block:
    lesson: Lesson
    """From the other blocks."""
    examples: Ints
    scored: Ints
    """Those of its examples that networks are compared on."""


def make_blocks(problem: Problem, most_scored: int) -> tuple[Block, ...]:
    blocks = []
    for train_on, own in problem.folds(BLOCKS):
        scored = own[: round(_SCORED_SHARE * len(own))]
        step = math.ceil(len(scored) * BLOCKS / most_scored)
        blocks.append(Block(make_lesson(problem, train_on), own, scored[::step]))
    return tuple(blocks)


def scored_periods(problem: Problem, blocks: tuple[Block, ...]) -> Periods:
    return tuple((int(problem.times[b.scored[0]]), int(problem.times[b.scored[-1]])) for b in blocks)


def outside(periods: Periods, times: Ints) -> Bools:
    return np.all([(times < first) | (times > last) for first, last in periods], axis=0)


def make_lesson(problem: Problem, chosen: Ints) -> Lesson:
    """An input's importance is the spread of its part in a ridge regression on means over widening ages."""
    from sklearn.linear_model import Ridge

    spans = widening_spans(problem.reach, 4)
    most = int(np.clip(_MOST_CELLS // (len(spans) * problem.inputs), *_EXAMPLES))
    some = chosen[:: math.ceil(len(chosen) / most)]
    inputs = learn_scale(problem.history[problem.ends[some]].astype(float), "z-score")
    target = learn_scale(problem.targets[chosen, None], "z-score")
    features = inputs.apply(problem.means(spans, some).reshape(len(some), len(spans), -1).astype(float))
    ridge = Ridge(_RIDGE * len(some)).fit(features.reshape(len(some), -1), problem.targets[some])
    parts = np.einsum("esi,si->ei", features, ridge.coef_.reshape(len(spans), -1)).std(axis=0) + 1e-12
    examples = Examples(problem.ends[chosen], target.apply(problem.targets[chosen]))
    return Lesson(examples, target, inputs, parts / parts.max())
