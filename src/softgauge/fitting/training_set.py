"""What a method learns from: a history of cleaned inputs, and examples that pair results with rows of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from softgauge.clean.scale import Scale, TargetScale
from softgauge.core.arrays import Bools, Floats, Floats32, Ints
from softgauge.correction.features import commonest
from softgauge.fitting import EPSILON, LEAST_VARIANCE
from softgauge.fitting.rules import Rule
from softgauge.models.blend import Model
from softgauge.models.windows import Spans

FOLDS = 5
"""Each fit then has four fifths of the examples, and a member costs six fits."""
_MOST_PURGED_ROWS = 64
"""Training examples this near a validation block share its slow errors, and would flatter the model."""
_EXAMPLES_PER_PURGED_ROW = 8 * FOLDS
"""The purge on each side is at most an eighth of a block, so that short data keeps most of its examples."""
_OLDEST_WEIGHT = 0.25
"""The oldest example's weight beside the newest one's, since plants drift."""
_MOST_HIDDEN_VARIANCE = 10.0
"""A cap for composites that hardly differ, whose ratio of variances would be mostly noise."""
_UNEXPLAINED_SHARE = 0.05
"""This share of the target's variance is added to any estimate's errors, since a close fit may be luck."""

Fold = tuple[Ints, Ints]
"""The indices of the examples to train on, and of those to validate on."""
Selection = Ints | slice
"""Some of the examples."""
ALL = slice(None)


@dataclass(frozen=True)
class TrainingSet:
    """Examples in time order, and the history that they refer to. An example is one result of the target.

    It holds nothing from the test period. The fields from `ends` to `span_rows` have an entry per example.
    """

    tags: tuple[str, ...]
    """The inputs' names."""
    input_scale: Scale
    """The scale from the inputs' units to `history`."""
    history: Floats32
    """Scaled inputs [rows, inputs], padded so that a window of `reach` rows fits before every end."""
    reach: int
    """The longest window that a model may use, in rows."""
    ends: Ints
    """The row of `history` at which the example's window ends."""
    times: Ints
    """When the result was sampled."""
    run_starts: Ints
    """When the plant had last started, or its data had last come back from a gap."""
    targets: Floats
    """The result, scaled."""
    spans: Ints
    """The time that a composite sample covers, or zero for a grab sample."""
    span_rows: Ints
    """The rows [examples, parts] that the result is the mean of. With no composites, only its end."""
    scale: TargetScale
    """The scale from the target's unit to `targets`."""
    left_out: Floats
    """The results that are not examples because they are gross errors, in the target's unit."""
    running_rows: Ints
    """A sample of the rows in which the plant ran, whether or not they have a result."""
    valid_from: int
    """The first example of the validation block, for a method that validates on one block."""
    period: int
    """The time between rows."""
    mode: int | None
    """The column of the input that names the operating mode."""
    rules: tuple[Rule, ...] = ()
    blocks: int = FOLDS
    """The number of blocks of time that take turns to validate."""

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def inputs(self) -> int:
        return self.history.shape[1]

    @property
    def has_composites(self) -> bool:
        return bool(self.spans.any())

    @property
    def middles(self) -> Ints:
        """The time at the middle of each example's span."""
        return self.times - self.spans // 2

    def averaged(self, at_rows: Callable[[Ints], Any], examples: Selection) -> Any:
        """For each example, the mean over its `span_rows` of a function of ascending rows."""
        span_rows = self.span_rows[examples]
        if span_rows.shape[1] == 1 or not len(span_rows):
            return at_rows(span_rows[:, 0])
        return np.array([at_rows(rows).mean(axis=0) for rows in span_rows])

    def estimates(self, model: Model, examples: Selection = ALL) -> Floats:
        """A model's scaled estimates [examples]."""
        return self.averaged(lambda rows: model.estimate(self.history, rows), examples)

    def means(self, spans: Spans, examples: Selection = ALL) -> Floats32:
        """Features [examples, spans * inputs]: each input's mean over each span of ages."""
        return self.averaged(lambda rows: spans.means(self.history, rows), examples)

    @cached_property
    def modes(self) -> Floats:
        """Each example's operating mode, as the scaled value of the input that names it."""
        if self.mode is None:
            return np.zeros(len(self))
        return np.array([commonest(values) for values in self.history[self.span_rows, self.mode]])

    @cached_property
    def hidden_variance(self) -> float:
        """The target's variance within a composite's span, over its variance between composites.

        Results cannot show this ratio, so the inputs' median ratio stands for it. Grab samples hide nothing.
        """
        if not self.has_composites or len(self) < 3:
            return 0.0
        rows = self.history[self.span_rows]
        within = rows.var(axis=1).mean(axis=0)
        between = rows.mean(axis=1).var(axis=0)
        return float(min(np.median(within / (between + EPSILON)), _MOST_HIDDEN_VARIANCE))

    def row_variance(self, residuals: Floats) -> float:
        """The variance of an estimate's error in a single row, from its `residuals` [examples]."""
        variance = np.mean(residuals**2) + _UNEXPLAINED_SHARE * self.targets.var() + LEAST_VARIANCE
        return float(variance) * (1 + self.hidden_variance)

    def folds(self, count: int | None = None) -> list[Fold]:
        """Purged cross-validation: each block of time validates in turn, and its neighbours do not train."""
        if not len(self):
            return []
        purge = min(
            _MOST_PURGED_ROWS, min(self.ends[-1] - self.ends[0], len(self)) // _EXAMPLES_PER_PURGED_ROW
        )
        folds = []
        for valid in np.array_split(np.arange(len(self)), min(count or self.blocks, len(self))):
            first, last = self.ends[valid[[0, -1]]]
            folds.append((np.flatnonzero((self.ends < first - purge) | (self.ends > last + purge)), valid))
        return folds

    def recency(self) -> Floats:
        """Weights [examples] that rise geometrically to 1 at the newest."""
        return _OLDEST_WEIGHT ** np.linspace(1, 0, len(self))

    def weights(self, examples: Selection) -> Floats:
        """The `recency` of some examples, scaled to add up to 1."""
        weights = self.recency()[examples]
        return weights / weights.sum()

    def out_of_block(self, models: Sequence[Model]) -> Floats:
        """Each example's estimate by the model that left its block out, from one per `folds_and_whole`."""
        pairs = zip(models, folds_and_whole(self), strict=True)
        return np.concatenate([self.estimates(model, valid) for model, (_, valid) in pairs])

    def error(self, estimates: Floats) -> Floats:
        """The RMSE, weighted by recency, of scaled estimates [..., n] of the latest n examples."""
        latest = slice(-estimates.shape[-1], None)
        return np.sqrt((estimates - self.targets[latest]) ** 2 @ self.weights(latest))

    def unwarped(self) -> "TrainingSet":
        """The set whose target is the warped one itself, for a model that is linear in its target's unit."""
        return replace(self, scale=replace(self.scale, warp=None))

    def thinned(self, most: int) -> "TrainingSet":
        """The set with at most so many examples, evenly spread. Neighbours in dense data add little."""
        return self.keeping(np.arange(len(self)) % max(1, math.ceil(len(self) / most)) == 0)

    def keeping(self, kept: Bools) -> "TrainingSet":
        """The set with only these examples."""
        columns = ("ends", "times", "run_starts", "targets", "spans", "span_rows")
        examples = {name: getattr(self, name)[kept] for name in columns}
        valid_from = min(kept[: self.valid_from].sum(), max(0, kept.sum() - 1))
        return replace(self, valid_from=int(valid_from), **examples)


def folds_and_whole(training: TrainingSet) -> list[Fold]:
    """The folds, and then one that trains on every example and validates on none."""
    return [*training.folds(), (np.arange(len(training)), np.arange(0))]
