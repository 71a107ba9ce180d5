"""Ridge regression with exponential forgetting, and random features with which it can bend."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.arrays import Floats, Floats32

_HINGES = 256
_FEATURES_PER_HINGE = 8
_HINGE_SIZE = 0.4
"""Smaller features are shrunk harder, so a straight line is preferred."""
_HINGE_SPREAD = 0.5
"""The standard deviation of the hinges' places, in that of the examples along the same direction."""
_LEAST_SPREAD = 0.1
"""Features that stood still in training must not be magnified."""


@dataclass(frozen=True)
class Regression:
    """A regression and what it has learned. An example's weight falls by 1/e in `memory` later ones."""

    penalty: float
    memory: float
    moments: Floats
    """The weighted sums of the products of the features and the target, which is last [1 + features] * 2."""
    coefficients: Floats

    @classmethod
    def blank(cls, features: int, penalty: float, memory: float) -> "Regression":
        return cls(penalty, memory, np.zeros((features + 1, features + 1)), np.zeros(features))

    def updated(self, features: Floats | Floats32, targets: Floats, weights: Floats) -> "Regression":
        """The regression after these examples, of which the latest is last."""
        from scipy.linalg import cho_factor, cho_solve  # Slow to import, and only a forecast needs it.

        ages = np.arange(len(targets))[::-1]
        table = np.column_stack([features, targets]) * np.sqrt(weights * np.exp(-ages / self.memory))[:, None]
        moments = np.exp(-len(targets) / self.memory) * self.moments + table.T @ table
        matrix = moments[:-1, :-1] + self.penalty * np.eye(len(self.coefficients))
        factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        coefficients = cho_solve(factor, moments[:-1, -1], check_finite=False)
        return replace(self, moments=moments, coefficients=coefficients)


@dataclass(frozen=True)
class Hinges:
    """Random features (Rahimi and Recht, 2008): the hidden layer of a network that is never trained."""

    directions: Floats
    """[features, hinges]."""
    offsets: Floats

    @classmethod
    def across(cls, examples: Floats32, seed: int) -> "Hinges":
        """Hinges that lie among these examples [examples, features]."""
        random = np.random.default_rng(seed)
        directions = random.standard_normal((examples.shape[1], _HINGES))
        directions *= random.random(directions.shape) < _FEATURES_PER_HINGE / len(directions)
        spread = (examples @ directions).std(axis=0)
        return cls(
            directions / np.maximum(spread, _LEAST_SPREAD), _HINGE_SPREAD * random.standard_normal(_HINGES)
        )

    def beside(self, features: Floats32) -> Floats:
        """The features, and then their hinges [rows, features + hinges]."""
        return np.hstack([features, _HINGE_SIZE * np.maximum(features @ self.directions + self.offsets, 0)])
