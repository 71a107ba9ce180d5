"""A sensor's model: several members, and the stacking weights that mix their estimates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Discriminator

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.equation import Equation
from softgauge.models.formula import Formula
from softgauge.models.process import Process
from softgauge.models.recurrent.network import Ensemble, Network
from softgauge.models.trees import Trees
from softgauge.models.windows import Linear, Spans, WindowModel, Windows, batches, step_spans


@dataclass(frozen=True)
class Recurrent(WindowModel):
    """The mean of recurrent networks of one shape. Each of their time steps is the mean of `stride` rows."""

    networks: tuple[Network, ...]
    under: Linear | None = None
    """The linear model whose residual they learned, and whose estimate is added."""
    kind: Literal["recurrent"] = "recurrent"

    @property
    def window(self) -> int:
        return max(self.spans.window, self.under.window if self.under else 1)

    @cached_property
    def spans(self) -> Spans:
        shape = self.networks[0].architecture
        return step_spans(shape.window, shape.stride)

    def from_windows(self, windows: Windows) -> Floats:
        shape = self.networks[0].architecture
        ends = windows.ends
        if len(ends) > 1 and ends[-1] - ends[0] + shape.reach < len(ends) * min(shape.window, 2):
            # Windows this close share their time steps, which are then worked out only once.
            first = ends[0] - shape.reach
            steps = windows.means(step_spans(1, shape.stride), np.arange(first, ends[-1] + 1))
            estimates = self._ensemble.estimate(steps, ends - first, shape.stride)
        else:
            estimates = windows.apply(self.spans, self.from_features)
        return estimates + self.under.from_windows(windows) if self.under else estimates

    def from_features(self, features: Floats32) -> Floats:
        """The estimates [rows] from `Spans.means`, without the linear model."""
        steps = features.reshape(len(features) * len(self.spans), -1)
        ends = np.arange(len(self.spans) - 1, len(steps), len(self.spans))
        return self._ensemble.estimate(steps, ends, stride=1)

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self.networks)


Model = Annotated[Linear | Trees | Recurrent | Process | Formula | Equation, Discriminator("kind")]
"""A kind that reads only means also has `spans`, and `from_features(means)`."""


@dataclass(frozen=True)
class Member:
    """One model in a blend, with its stacking weight."""

    name: str
    weight: float
    model: Model


@dataclass(frozen=True)
class Blend:
    """The weighted sum of the members' estimates. It is the sensor's estimate before any lab correction."""

    members: tuple[Member, ...]
    low: float
    high: float
    """Each member's estimate is held within these scaled bounds, which limits extrapolation."""
    ruled: tuple[int, ...] = ()
    """The inputs that plant knowledge has rules for. If there are any, only the last member sees them.

    That is an equation with a weight of 1, to which the mix of the other members is added.
    """

    @cached_property
    def window(self) -> int:
        return max(member.model.window for member in self.members)

    @cached_property
    def weights(self) -> Floats:
        return np.array([member.weight for member in self.members])

    def bounded(self, members: Floats) -> Floats:
        """The members' estimates [rows, members] within the bounds.

        Under rules the members are parts of a sum, so only the equation is clipped, to bound that sum.
        """
        if not self.ruled:
            return np.minimum(np.maximum(members, self.low), self.high)
        mix = members[:, :-1] @ self.weights[:-1]
        return np.column_stack([members[:, :-1], np.clip(members[:, -1], self.low - mix, self.high - mix)])

    def member_histories(self, history: Floats32) -> list[Floats32]:
        """The history that each member reads: for all but the last, without the ruled inputs."""
        without_ruled = zeroing(history, self.ruled)
        return [without_ruled] * (len(self.members) - 1) + [history]

    def member_estimates(self, history: Floats32, ends: Ints) -> Floats:
        """The members' bounded estimates [ends, members]."""
        estimates = np.empty((len(ends), len(self.members)))
        for group, whole in batches(history, ends, self.window):
            without_ruled = Windows(zeroing(whole.history, self.ruled), whole.ends) if self.ruled else whole
            for column, member in enumerate(self.members[:-1]):
                estimates[group, column] = member.model.from_windows(without_ruled)
            estimates[group, -1] = self.members[-1].model.from_windows(whole)
        return self.bounded(estimates)

    def with_deviations(self, members: Floats) -> Floats:
        """The blend's estimate, and then each of the `members`' estimates less it [rows, 1 + members].

        Under rules, the last column is the equation's own estimate, and the deviations are from the mix.
        """
        estimate = members.dot(self.weights)[:, None]
        if self.ruled:
            equation = members[:, -1:]
            mix = estimate - equation
            return np.hstack([estimate, members[:, :-1] - mix, equation])
        return np.concatenate([estimate, members - estimate], axis=1)

    def estimate(self, history: Floats32, ends: Ints) -> Floats:
        return self.member_estimates(history, ends) @ self.weights


def zeroing(history: Floats32, inputs: tuple[int, ...]) -> Floats32:
    """The history with zeros for these inputs."""
    if not inputs:
        return history
    hidden = history.copy()
    hidden[..., list(inputs)] = 0
    return hidden


def stacking_weights(error_products: Floats, prior: Floats, shrinkage: float) -> Floats:
    """Weights w >= 0 that add up to one, with the least w' P w + shrinkage |w - prior|^2.

    P is `error_products` [estimates, estimates], the sums of the products of the estimates' errors.
    The most negative weight is dropped until none is left.
    """
    # The jitter keeps two estimates with the same huge errors from making the matrix singular.
    matrix = error_products + np.diag(shrinkage + 1e-9 * error_products.diagonal())
    sides = np.column_stack([shrinkage * prior, np.ones(len(prior))])
    kept = np.ones(len(prior), bool)
    while True:
        unconstrained, toward_one = np.linalg.solve(matrix[kept][:, kept], sides[kept]).T
        lagrange_multiplier = (1 - unconstrained.sum()) / toward_one.sum()
        weights = np.zeros(len(prior))
        weights[kept] = unconstrained + lagrange_multiplier * toward_one
        if weights.min() >= 0:
            return weights
        kept[weights.argmin()] = False
