"""What a kind of model must do to be a member of the blend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from softgauge.core.signals import Floats
from softgauge.fitting.method import Curve, Resources
from softgauge.fitting.problem import Fold, Problem
from softgauge.models.blend import Model
from softgauge.search.runner import SearchResult
from softgauge.search.training import Setting

Kind = TypeVar("Kind", bound=Model, covariant=True)


@dataclass(frozen=True)
class CrossFit(Generic[Kind]):
    """A member fitted once for each fold, to see its errors, and once on every example, to keep."""

    model: Kind
    out_of_block: Floats
    """Each example's estimate by the fit that left its block out."""
    setting: Setting = field(default_factory=dict, kw_only=True)
    """What a search chose for it, which a refit takes over."""
    search: SearchResult | None = field(default=None, kw_only=True)
    curve: Curve | None = field(default=None, kw_only=True)


Fits = Mapping[str, CrossFit[Model]]
Chosen = Mapping[str, Setting] | None
"""For a refit, the members' settings by name. None asks for a search."""


@dataclass(frozen=True)
class Family:
    fit: Callable[[Problem, Resources, Fits, Chosen], Fits]
    """Its members by name, given those of the families before it in the table."""
    fewest_results: int = 0
    takes_composites: bool = True
    least_weight: float = 0.0
    """A member with less is not worth its time in service."""
    share: float = 1.0
    """The blend is shrunk toward weights in these proportions. With none, a member has what it earns."""


def folds_and_whole(problem: Problem) -> list[Fold]:
    return [*problem.folds(), (np.arange(len(problem)), np.arange(0))]


def joined_folds(fits: Sequence[tuple[Kind, Floats]]) -> CrossFit[Kind]:
    """From a model and its validation estimates for each of `folds_and_whole`."""
    return CrossFit(fits[-1][0], np.concatenate([estimates for _, estimates in fits]))
