"""A linear filter over a window of inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.windows import History, Spans, Window


@dataclass(frozen=True)
class Linear:
    spans: Spans
    weights: Floats
    """[spans * inputs], in the order of `Spans.means`."""
    bias: float
    kind: Literal["linear"] = "linear"

    @property
    def window(self) -> int:
        return self.spans.window

    def estimate(self, history: History, ends: Ints) -> Floats:
        if isinstance(history, Window):
            return self._on_totals.dot(self.spans.totals(history).ravel()) + self.bias
        return self.spans.weighted(self._on_sums, history, ends) + self.bias

    @cached_property
    def _on_totals(self) -> Floats:
        return self.spans.on_totals(self.weights).reshape(1, -1)

    @cached_property
    def _on_sums(self) -> Floats:
        return self.spans.on_sums(self.weights)

    def from_features(self, features: Floats32) -> Floats:
        return features @ self.weights + self.bias


def constant(value: float, inputs: int) -> Linear:
    return Linear(Spans((0,), (1,)), np.zeros(inputs), value)
