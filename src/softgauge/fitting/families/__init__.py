"""The kinds of model that `auto` blends, and what each must do. `methods.auto.FAMILIES` lists them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, TypeVar

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.fitting.method import Curve, Resources
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.blend import Model
from softgauge.search.runner import SearchResult
from softgauge.search.training import Setting

Kind = TypeVar("Kind", bound=Model, covariant=True)


@dataclass(frozen=True)
class CrossFit(Generic[Kind]):
    """A member that was fitted once for each fold, to see its errors, and once on every example, to keep."""

    model: Kind
    out_of_block: Floats
    """Each example's scaled estimate, by the fit that left its block out."""
    _: KW_ONLY
    setting: Setting = field(default_factory=dict)
    """The hyperparameters that a search chose for it, which a refit takes over."""
    search: SearchResult | None = None
    curve: Curve | None = None


Fits = Mapping[str, CrossFit[Model]]
"""Members by name."""
Chosen = Mapping[str, Setting] | None
"""For a refit, each member's hyperparameters by its name. None asks for a search."""


@dataclass(frozen=True)
class Family:
    """One kind of member, and when `auto` uses it."""

    fit: Callable[[TrainingSet, Resources, Fits, Chosen], Fits]
    """Fits its members, given those of the families that are listed before it."""
    fewest_results: int = 0
    takes_composites: bool = True
    least_weight: float = 0.0
    """A member with less weight in the blend is dropped, as not worth its time in service."""
    share: float = 1.0
    """The blend's weights are shrunk toward these proportions."""


def joined_folds(fits: Sequence[tuple[Kind, Floats]]) -> CrossFit[Kind]:
    """The cross fit from a model and its validation estimates for each of `folds_and_whole`."""
    return CrossFit(fits[-1][0], np.concatenate([estimates for _, estimates in fits]))
