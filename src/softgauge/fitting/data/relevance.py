"""Each input's dead time and relevance to the target, and which inputs are worth keeping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from softgauge.core.signals import Floats
from softgauge.fitting.families.linear import cross_fit_linear
from softgauge.fitting.families.trees import fit_trees
from softgauge.fitting.problem import Problem
from softgauge.models.linear import Linear
from softgauge.models.trees import Trees

_MOST_EXAMPLES = 5000
_MOST_PARTS = 48
_BLOCKS = 20
_CLEAR = 3.5
"""A t statistic that is reason enough to keep a tag, though the best of many lags can reach it by chance."""
_FALSE_DEAD_TIMES = 0.005
"""The share of unrelated tags that may be given one."""
_FAINT = 0.2
_MANY_TAGS = 20
_TO_DROP = 100
"""Fewer results cannot show that a tag is useless, and later ones may yet show its gain."""
_COPY, _TO_SHOW_A_COPY = 0.995, 12
"""A correlation, and the results that it takes: with fewer, some lag of some tag matches by chance."""
_DUPLICATE = 0.99999


@dataclass(frozen=True)
class Relevance:
    tag: str
    correlation: float = 0.0
    """With the target, at the lag where it is strongest."""
    dead_time: int | None = None
    """The lag at which the tag's changes best match the target's, or None if none clearly does."""
    related: bool = False
    """On its own, it moves with the target by more than chance."""
    dropped: str | None = None
    """Why it is not an input."""
    copies_target: bool = False


def measure_relevance(problem: Problem) -> list[Relevance]:
    """Levels give the strength. Changes give the dead time, since slow drift matches at any lag."""
    lags = np.unique(np.r_[0, np.geomspace(1, problem.reach - 1, 96).round()].astype(int))
    dense = np.median(np.diff(problem.ends)) <= 4
    apart = int(np.clip(problem.reach // 32, 1, len(problem) // 20)) if dense else 1
    now = np.arange(apart, len(problem), 1 + len(problem) // _MOST_EXAMPLES)
    target, change = problem.targets[now], problem.targets[now] - problem.targets[now - apart]
    significant = stdtrit(min(_BLOCKS, len(now)) - 1, 1 - _FALSE_DEAD_TIMES / (2 * len(lags)))
    parts = problem.parts.T[:: 1 + problem.parts.shape[1] // _MOST_PARTS]
    found, rows, rows_before = [], parts[:, now, None] - lags, parts[:, now - apart, None] - lags
    for tag, column in zip(problem.tags, problem.history.T, strict=True):
        column = np.ascontiguousarray(column)
        levels = column.take(rows).mean(axis=0)
        correlation, level_t = _association(levels, target)
        match, change_t = _association(levels - column.take(rows_before).mean(axis=0), change)
        strongest, sharpest = np.abs(correlation).argmax(), np.abs(match).argmax()
        dead_time = int(lags[sharpest]) * problem.period if change_t[sharpest] > significant else None
        related = max(change_t[sharpest], level_t[strongest]) > _CLEAR
        copy = bool(abs(correlation[strongest]) > _COPY and len(now) >= _TO_SHOW_A_COPY)
        found.append(Relevance(tag, float(correlation[strongest]), dead_time, bool(related), None, copy))
    return found


def _association(lagged: np.ndarray, target: Floats) -> tuple[Floats, Floats]:
    """Each column's correlation with the target, and how steadily blocks of time agree on its sign."""
    lagged, target = lagged - lagged.mean(axis=0, dtype=float), target - target.mean()
    spread = np.sqrt(np.einsum("ij,ij->j", lagged, lagged) / len(target)) * target.std() + 1e-12
    count = min(_BLOCKS, len(target))
    sizes = len(target) // count + (np.arange(count) < len(target) % count)
    sums = ((np.arange(count)[:, None] == np.repeat(np.arange(count), sizes)) * target) @ lagged / spread
    blocks = sums / sizes[:, None]
    steadiness = np.abs(blocks.mean(axis=0)) / (blocks.std(axis=0, ddof=1) / np.sqrt(len(blocks)) + 1e-12)
    return sums.sum(axis=0) / len(target), steadiness


def shortlist(
    relevance: list[Relevance], protected: set[str], most: int
) -> tuple[list[Relevance], list[Relevance]]:
    """The `most` likeliest inputs and any that are protected, in their order; and the others, dropped."""
    ranked = sorted(relevance, key=lambda each: (each.dead_time is None, -abs(each.correlation)))
    kept = protected | {each.tag for each in ranked[:most]}
    weak = [
        replace(each, dropped=f"weaker than {most} other tags") for each in ranked if each.tag not in kept
    ]
    return [each for each in relevance if each.tag in kept], weak


def select_tags(problem: Problem, relevance: list[Relevance], protected: set[str]) -> list[Relevance]:
    """Drop duplicates, and tags that neither move with the target nor help a model beside the others."""
    thin = problem.thinned(_MOST_EXAMPLES)
    with np.errstate(invalid="ignore", divide="ignore"):
        twins = (
            np.abs(np.atleast_2d(np.corrcoef(thin.history[:: 1 + len(thin.history) // 50_000].T)))
            > _DUPLICATE
        )
    # Dropping a useful tag costs far more than keeping an idle one, so every sign must be against it.
    # Among many tags others can stand in, and a correlation that blocks of time dispute is no defence.
    faint = 1.0 if problem.inputs > _MANY_TAGS else max(_FAINT, 3.5 / np.sqrt(len(thin)))
    doubtful = [
        i
        for i, each in enumerate(relevance)
        if not each.related and abs(each.correlation) < faint and each.tag not in protected
    ]
    useless = set(doubtful) - _helpful(thin, doubtful) if len(problem) >= _TO_DROP else set()
    selected = []
    for i, each in enumerate(relevance):
        if twins[i, :i].any() and each.tag not in protected:
            each = replace(each, dropped=f"duplicates {relevance[twins[i].argmax()].tag}")
        elif i in useless:
            each = replace(each, dropped="no use beside the other tags")
        selected.append(each)
    # With nothing to go on, the verdict should say so, rather than an error about inputs.
    return selected if any(each.dropped is None for each in selected) else relevance


def _helpful(problem: Problem, inputs: list[int]) -> set[int]:
    """Those whose loss raises the out-of-block error of a linear or a tree model."""
    if not inputs:
        return set()
    path, folds = cross_fit_linear(problem, detrend=False), problem.folds()
    trees = list(fit_trees(problem, folds, 0, rounds=40))
    helpful: set[int] = set()
    families: list[Sequence[Linear | Trees]] = [path.fold_models, trees]
    for models in families:
        rises = np.array(
            [_rises(m, problem, valid, inputs) for m, (_, valid) in zip(models, folds, strict=True)]
        )
        clear = (rises.mean(axis=0) > 0.01) & (np.median(rises, axis=0) > 0.002)
        now_and_then = np.sort(rises, axis=0)[-2] > 0.01 + 10 / len(problem)
        helpful.update(np.array(inputs)[clear | now_and_then].tolist())
    return helpful


def _rises(model: Linear | Trees, problem: Problem, valid: np.ndarray, inputs: list[int]) -> Floats:
    """The log of the factor by which the squared error grows when each input is held at its mean."""
    features = problem.means(model.spans, valid)

    def error() -> float:
        return float(np.mean((model.from_features(features) - problem.targets[valid]) ** 2) + 1e-12)

    usual, errors = error(), []
    for tag in inputs:
        columns = features[:, tag :: problem.inputs]
        kept, columns[:] = columns.copy(), problem.history[problem.ends, tag].mean()
        errors.append(error())
        columns[:] = kept
    return np.log(np.array(errors) / usual)
