"""A user's formula over the inputs, with constants that are known only roughly."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from softgauge.clean.expression import Expression
from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats, Floats32
from softgauge.models.windows import Spans, WindowModel, Windows, step_spans

_STEP = 1e-3
"""The step of a forward difference, in spreads of the constant: far above rounding, and still linear."""


@dataclass(frozen=True)
class Constant:
    """A formula's constant, in its own unit."""

    value: float
    spread: float
    """Its prior standard deviation: how well it was known before any result."""


@dataclass(frozen=True)
class Formula(WindowModel):
    """An expression in engineering units, as a model on the scaled inputs and target."""

    expression: Expression
    """It gives the target from the inputs and the constants, by name."""
    constants: Mapping[str, Constant]
    columns: Mapping[str, int]
    """Where its inputs are in a row."""
    input_scale: Scale
    scale: Scale
    """The target's scale."""
    usual: float
    """The scaled estimate where the formula has no value."""
    window: int = 1
    """It is worked out from the inputs' means over this many rows."""
    kind: Literal["formula"] = "formula"

    @cached_property
    def spans(self) -> Spans:
        return step_spans(1, self.window)

    def from_windows(self, windows: Windows) -> Floats:
        return windows.apply(self.spans, self.from_features)

    def from_features(self, means: Floats32) -> Floats:
        """As `values`, with `usual` where the formula has none."""
        return np.nan_to_num(self.values(means), nan=self.usual)

    def values(self, rows: Floats32, /, **changed: float) -> Floats:
        """The scaled target [rows], or NaN, for scaled `rows` [rows, inputs] and any `changed` constants."""
        unscaled = self.input_scale.invert(rows.astype(float))
        inputs = {name: unscaled[:, column] for name, column in self.columns.items()}
        return self.scale.apply(self.of(inputs, **changed))

    def of(self, inputs: Mapping[str, Floats], /, **changed: float) -> Floats:
        """The target for inputs by name and any `changed` constants, all in their own units."""
        constants = {name: np.array(changed.get(name, known.value)) for name, known in self.constants.items()}
        return self.expression.evaluate({**inputs, **constants})

    def with_slopes(self, rows: Floats32) -> Floats:
        """The scaled estimate, and its change for one spread of each constant [rows, 1 + constants]."""
        value = self.values(rows)
        slopes = [
            (self.values(rows, **{name: constant.value + _STEP * constant.spread}) - value) / _STEP
            for name, constant in self.constants.items()
        ]
        return np.nan_to_num(np.column_stack([np.nan_to_num(value, nan=self.usual), *slopes]))
