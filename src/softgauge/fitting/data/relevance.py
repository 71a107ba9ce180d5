"""Each input's dead time and relevance to the target, and which inputs are worth keeping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.fitting import EPSILON, thin
from softgauge.fitting.families.linear import cross_fit_linear
from softgauge.fitting.families.trees import fit_trees
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.trees import Trees
from softgauge.models.windows import Linear

_MOST_EXAMPLES = 5000
_MOST_LAGS = 96
_MOST_SPAN_ROWS = 48
_TWIN_ROWS = 50_000
"""These four bound the time that each tag takes."""
_BLOCKS = 20
"""Neighbouring examples are alike, so a t statistic takes the means of this many blocks of time."""
_CLEAR_T = 3.5
"""A t statistic that is reason enough to keep a tag, though the best of many lags can reach it by chance."""
_FALSE_DEAD_TIMES = 0.005
"""The share of unrelated tags that may be given a dead time."""
_FAINT = 0.2
"""A correlation under this explains at most 4% of the target's variance."""
_MANY_TAGS = 20
"""Among more tags than this, others can stand in for one that is dropped by mistake."""
_RESULTS_TO_DROP = 100
"""Fewer results cannot show that a tag is useless, and later ones may yet show its gain."""
_COPY = 0.995
_RESULTS_FOR_A_COPY = 12
"""A correlation that suggests a copy, and the results that it takes: with fewer, chance can give it."""
_TWIN = 0.99999
"""The correlation of two tags that differ only by their unit and rounding."""
_HELPS = 0.01
"""The rise in squared error, without a tag, that makes it worth keeping."""


@dataclass(frozen=True)
class Relevance:
    """What one candidate input has to do with the target."""

    tag: str
    correlation: float = 0.0
    """Its correlation with the target, at the lag where that is strongest."""
    dead_time: int | None = None
    """The lag in nanoseconds at which its changes best match the target's, or None if none clearly does."""
    related: bool = False
    """Whether, on its own, it moves with the target by more than chance."""
    dropped: str | None = None
    """Why it is not an input, or None if it is one."""
    copies_target: bool = False


def measure_relevance(training: TrainingSet) -> list[Relevance]:
    """Each input's relevance, by cross-correlation.

    Levels give the strength. Changes give the dead time, since slow drift matches at any lag.
    """
    lags = np.unique(np.r_[0, np.geomspace(1, training.reach - 1, _MOST_LAGS).round()].astype(int))
    # From one row to the next, a dense target changes mostly by noise, so its changes span several examples.
    is_dense = np.median(np.diff(training.ends)) <= 4
    step = np.clip(training.reach // 32, 1, len(training) // _BLOCKS) if is_dense else 1
    examples = np.arange(step, len(training), 1 + len(training) // _MOST_EXAMPLES)
    with_target = _correlator(training.targets[examples])
    with_changes = _correlator(training.targets[examples] - training.targets[examples - step])
    span_rows = thin(training.span_rows.T, _MOST_SPAN_ROWS)
    rows = span_rows[:, examples, None] - lags  # [parts, examples, lags]
    earlier_rows = span_rows[:, examples - step, None] - lags
    # A two-sided test, with Bonferroni's correction for the number of lags.
    significant_t = stdtrit(min(_BLOCKS, len(examples)) - 1, 1 - _FALSE_DEAD_TIMES / (2 * len(lags)))

    relevance = []
    for tag, strided in zip(training.tags, training.history.T, strict=True):
        column = strided.copy()
        levels = column.take(rows).mean(axis=0)
        of_levels, level_t = with_target(levels)
        of_changes, change_t = with_changes(levels - column.take(earlier_rows).mean(axis=0))
        strongest = np.abs(of_levels).argmax()
        sharpest = np.abs(of_changes).argmax()
        correlation = float(of_levels[strongest])
        dead_time = int(lags[sharpest]) * training.period if change_t[sharpest] > significant_t else None
        related = bool(max(change_t[sharpest], level_t[strongest]) > _CLEAR_T)
        is_copy = abs(correlation) > _COPY and len(examples) >= _RESULTS_FOR_A_COPY
        relevance.append(Relevance(tag, correlation, dead_time, related, None, is_copy))
    return relevance


def _correlator(targets: Floats) -> Callable[[Floats32], tuple[Floats, Floats]]:
    """Gives each column's correlation with the targets [examples], and its |t| over blocks of time."""
    scores = (targets - targets.mean()) / (targets.std() + EPSILON)
    blocks = np.array_split(np.arange(len(targets)), min(_BLOCKS, len(targets)))
    block_weights = np.zeros((len(blocks), len(targets)))
    for weights, block in zip(block_weights, blocks, strict=True):
        weights[block] = scores[block] / len(block)

    def correlations(lagged: Floats32) -> tuple[Floats, Floats]:
        centred = lagged - lagged.mean(axis=0, dtype=float)
        spreads = np.sqrt(np.einsum("el,el->l", centred, centred) / len(scores)) + EPSILON
        by_block = block_weights @ centred / spreads
        standard_errors = by_block.std(axis=0, ddof=1) / np.sqrt(len(blocks)) + EPSILON
        return scores @ centred / len(scores) / spreads, np.abs(by_block.mean(axis=0)) / standard_errors

    return correlations


def shortlist(
    relevance: list[Relevance], protected: set[str], most: int
) -> tuple[list[Relevance], list[Relevance]]:
    """The `most` likeliest inputs and any that are protected, in their order; and the others, dropped."""
    ranked = sorted(relevance, key=lambda entry: (entry.dead_time is None, -abs(entry.correlation)))
    kept = protected | {entry.tag for entry in ranked[:most]}
    weak = [
        replace(entry, dropped=f"weaker than {most} other tags") for entry in ranked if entry.tag not in kept
    ]
    return [entry for entry in relevance if entry.tag in kept], weak


def select_tags(training: TrainingSet, relevance: list[Relevance], protected: set[str]) -> list[Relevance]:
    """Mark as dropped the duplicates, and the tags that neither move with the target nor help a model."""
    training = training.thinned(_MOST_EXAMPLES)
    with np.errstate(invalid="ignore", divide="ignore"):
        twins = np.abs(np.atleast_2d(np.corrcoef(thin(training.history, _TWIN_ROWS).T))) > _TWIN
    # Dropping a useful tag costs far more than keeping an idle one, so every sign must be against it.
    # Among many tags, though, a correlation that the blocks of time dispute is no defence.
    faint = 1.0 if training.inputs > _MANY_TAGS else max(_FAINT, _CLEAR_T / np.sqrt(len(training)))
    doubtful = [
        column
        for column, entry in enumerate(relevance)
        if not entry.related and abs(entry.correlation) < faint and entry.tag not in protected
    ]
    useless = _useless(training, doubtful) if doubtful and len(training) >= _RESULTS_TO_DROP else set()
    selected = []
    for column, entry in enumerate(relevance):
        if twins[column, :column].any() and entry.tag not in protected:
            entry = replace(entry, dropped=f"duplicates {relevance[twins[column].argmax()].tag}")
        elif column in useless:
            entry = replace(entry, dropped="no use beside the other tags")
        selected.append(entry)
    # With nothing to go on, the verdict should say so, rather than an error about inputs.
    return relevance if all(entry.dropped for entry in selected) else selected


def _useless(training: TrainingSet, columns: list[int]) -> set[int]:
    """The `columns` whose loss raises the out-of-block error of neither a linear nor a tree model."""
    folds = training.folds()
    by_family: list[Sequence[Linear | Trees]] = [
        cross_fit_linear(training, detrend=False).models[:-1],
        list(fit_trees(training, folds, seed=0, rounds=40)),
    ]
    helps = np.zeros(len(columns), bool)
    for models in by_family:
        pairs = zip(models, folds, strict=True)
        rises = np.array([_error_rises(model, training, valid, columns) for model, (_, valid) in pairs])
        # It helps on average and a little in most blocks, or by more than chance in two of them.
        helps |= (rises.mean(axis=0) > _HELPS) & (np.median(rises, axis=0) > _HELPS / 5)
        helps |= np.sort(rises, axis=0)[-2] > _HELPS + 10 / len(training)
    return set(np.array(columns)[~helps])


def _error_rises(model: Linear | Trees, training: TrainingSet, valid: Ints, columns: list[int]) -> Floats:
    """The log of the factor [columns] by which the squared error grows when an input is held at its mean."""
    features = training.means(model.spans, valid)

    def error() -> float:
        return float(np.mean((model.from_features(features) - training.targets[valid]) ** 2) + EPSILON)

    errors = []
    for column in columns:
        of_input = features[:, column :: training.inputs]  # A view, since the table may be large.
        original = of_input.copy()
        of_input[:] = training.history[training.ends, column].mean()
        errors.append(error())
        of_input[:] = original
    return np.log(np.array(errors) / error())
