"""The blocks of time on which a network is judged, and what it may learn from for each."""

import math
from dataclasses import dataclass

import numpy as np

from softgauge.clean.scale import Scale, learn_scale
from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.fitting import MOST_CELLS
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.recurrent.training import Examples
from softgauge.models.windows import widening_spans

BLOCKS = 4
_SCORED_SHARE = 2 / 3
"""Of each block. The rest has no say in any choice, so that its errors can set the intervals."""
_RIDGE = 0.1
"""Per example, in the regression that ranks the inputs."""
_EXAMPLES = (300, 3000)
"""That regression takes as many examples as fit in `MOST_CELLS`, within those limits."""
_LEAST_GAIN = 1e-4
"""Keeps the scale of an input of no importance finite."""

Periods = tuple[tuple[int, int], ...]
"""The first and the last time of each."""


@dataclass(frozen=True)
class ScaledExamples:
    """Examples to train on, and all that is measured on them beforehand."""

    examples: Examples
    """With standardised targets."""
    target: Scale
    inputs: Scale
    """These two standardise the training set's values, so that training is the same under any scaling."""
    importance: Floats
    """Of each input, from 0 to 1."""

    def focused(self, focus: float) -> Scale:
        """The scale that multiplies each standardised input by `importance ** focus`."""
        return Scale(self.inputs.offset, self.inputs.span / np.maximum(self.importance**focus, _LEAST_GAIN))


@dataclass(frozen=True)
class TimeBlock:
    """A stretch of the examples, which a network that learned from the others has to estimate."""

    others: ScaledExamples
    examples: Ints
    scored: Ints
    """Those of its examples that networks are compared on."""


def make_blocks(training_set: TrainingSet, most_scored: int) -> tuple[TimeBlock, ...]:
    """The blocks in time order, with at most `most_scored` scored examples in all, evenly spread."""
    blocks = []
    for train_on, examples in training_set.folds(BLOCKS):
        scored = examples[: round(_SCORED_SHARE * len(examples))]
        step = math.ceil(len(scored) * BLOCKS / most_scored)
        blocks.append(TimeBlock(scale_examples(training_set, train_on), examples, scored[::step]))
    return tuple(blocks)


def scored_periods(training_set: TrainingSet, blocks: tuple[TimeBlock, ...]) -> Periods:
    """The stretch of each block that chooses among networks."""
    times = [training_set.times[block.scored] for block in blocks]
    return tuple((int(scored[0]), int(scored[-1])) for scored in times)


def outside(periods: Periods, times: Ints) -> Bools:
    """Which times lie in none of the periods."""
    return np.all([(times < first) | (times > last) for first, last in periods], axis=0)


def scale_examples(training_set: TrainingSet, chosen: Ints) -> ScaledExamples:
    """An input's importance is the spread of its part in a ridge regression on means over widening ages."""
    from sklearn.linear_model import Ridge

    spans = widening_spans(training_set.reach, 4)
    most = int(np.clip(MOST_CELLS // (len(spans) * training_set.inputs), *_EXAMPLES))
    sample = chosen[:: math.ceil(len(chosen) / most)]
    inputs = learn_scale(training_set.history[training_set.ends[sample]].astype(float), "z-score")
    target = learn_scale(training_set.targets[chosen, None], "z-score")
    features = inputs.apply(
        training_set.means(spans, sample).reshape(len(sample), len(spans), -1).astype(float)
    )
    ridge = Ridge(_RIDGE * len(sample)).fit(features.reshape(len(sample), -1), training_set.targets[sample])
    parts = np.einsum("esi,si->ei", features, ridge.coef_.reshape(len(spans), -1)).std(axis=0) + 1e-12
    examples = Examples(training_set.ends[chosen], target.apply(training_set.targets[chosen]))
    return ScaledExamples(examples, target, inputs, parts / parts.max())
