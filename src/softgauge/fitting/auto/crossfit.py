"""A member fitted once for each fold, to see its errors, and once on every example, to keep."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from softgauge.fitting.problem import Fold, Problem
from softgauge.models.blend import Model
from softgauge.models.linear import Linear, constant
from softgauge.signals import Floats

Kind = TypeVar("Kind", bound=Model, covariant=True)


@dataclass(frozen=True)
class CrossFit(Generic[Kind]):
    model: Kind
    out_of_block: Floats
    """Each example's estimate by the fit that left its block out."""


def folds_and_whole(problem: Problem) -> list[Fold]:
    return [*problem.folds(), (np.arange(len(problem)), np.arange(0))]


def cross_fit_mean(problem: Problem) -> CrossFit[Linear]:
    """The member that lets a blend shrink toward guessing the mean."""
    recency, folds = problem.recency(), folds_and_whole(problem)
    means = [float(np.average(problem.targets[train], weights=recency[train])) for train, _ in folds]
    return CrossFit(constant(means[-1], problem.inputs), np.repeat(means, [len(valid) for _, valid in folds]))
