"""An equation in engineering units: a base, plus a few terms, each with a dead time and a first-order lag."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats, Floats32
from softgauge.models.formula import Formula
from softgauge.models.windows import WindowModel, Windows

_TIME_CONSTANTS = 10
"""How many time constants back a lag reaches. Older rows have a weight of 0.005% together."""


@dataclass(frozen=True)
class Term:
    """One term of an equation, gain * (lag(delay(input)) - usual), in the input's and the target's units."""

    input: str | None
    """The input's name, or None for the formula."""
    dead_rows: int
    """The dead time."""
    lag_rows: int
    """The lag's time constant."""
    usual: float = 0.0
    """The input's value at which the term is zero."""
    gain: float = 0.0
    margin: float | None = None
    """How far the plant's own gain may lie from `gain`, at 95%."""

    @property
    def smoothing_factor(self) -> float:
        """The share of the way to its input that the lag moves in each row: 1 - exp(-1 / time constant)."""
        return -math.expm1(-1 / self.lag_rows) if self.lag_rows else 1.0

    @cached_property
    def weights(self) -> Floats:
        """The impulse response [ages]. The oldest row takes the rest, as if all had been steady before."""
        weights = (1 - self.smoothing_factor) ** np.arange(_TIME_CONSTANTS * self.lag_rows + 1)
        weights[:-1] *= self.smoothing_factor
        return np.r_[np.zeros(self.dead_rows), weights]


@dataclass(frozen=True)
class BlockTest:
    """How the exported block did in the fit's test, and what was chosen for its lab bias before that."""

    bias_share: float
    """The share of each result's error that the block adds to its bias."""
    lab_rows: int
    """The age of the oldest result that it can use."""
    results: int
    """How many results it was tested on."""
    rmse: tuple[float, float]
    """Its error from the inputs alone, and with the lab bias, in the target's unit."""
    sensor_rmse: tuple[float, float]
    """The same two errors of the full sensor, on the same results."""


@dataclass(frozen=True)
class Equation(WindowModel):
    """The model target = base + the sum of the terms, in the target's unit."""

    base: float
    terms: tuple[Term, ...]
    inputs: tuple[str, ...]
    """The names of a history's columns."""
    input_scale: Scale
    scale: Scale
    """The target's scale."""
    formula: Formula | None = None
    margins: Mapping[str, float] = field(default_factory=dict)
    """How far each of the formula's constants may be off, at 95%."""
    block: BlockTest | None = None
    kind: Literal["equation"] = "equation"

    @property
    def window(self) -> int:
        return max((len(term.weights) for term in self.terms), default=1)

    @property
    def used(self) -> tuple[str, ...]:
        """The inputs that reach the estimate."""
        names = {*(term.input for term in self.terms), *(self.formula.columns if self.formula else ())}
        return tuple(name for name in self.inputs if name in names)

    def from_windows(self, windows: Windows) -> Floats:
        ends = windows.ends
        start = ends[0] + 1 - self.window
        rows = windows.history[np.maximum(np.arange(start, ends[-1] + 1), 0)]
        total = np.full(len(ends), self.base)
        for term in self.terms:
            weights = term.weights[term.dead_rows :]
            lagged = np.convolve(self.values(term.input, rows) - term.usual, weights, "valid")
            total += term.gain * lagged[ends - start + 1 - len(term.weights)]
        return self.scale.apply(total)

    def steady_state(self, inputs: Mapping[str, Floats]) -> Floats:
        """The steady-state target for inputs by name, unclamped. All are in their own units."""
        values: dict[str | None, Floats] = {name: inputs[name] for name in self.used}
        if self.formula:
            values[None] = self.formula.of(inputs)
        parts = (term.gain * (values[term.input] - term.usual) for term in self.terms)
        return sum(parts, np.array(self.base))

    def values(self, name: str | None, rows: Floats32) -> Floats:
        """An input or the formula in its own unit, from scaled rows [rows, inputs]."""
        if name is None:
            assert self.formula
            return self.scale.invert(self.formula.from_features(rows))
        column = self.inputs.index(name)
        return rows[:, column].astype(float) * self.input_scale.span[column] + self.input_scale.offset[column]


def rounded(value: float, scale: float, digits: int) -> float:
    """The value, rounded to the decimal place of that significant digit of `scale`. It is never -0.0."""
    return round(float(value), digits - 1 - math.floor(math.log10(abs(scale) or 1))) + 0.0
