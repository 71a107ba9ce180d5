"""One time step of each cell, in plain NumPy. The kernels are tested against these equations.

Several networks of one shape step together. The output h and the memory c are [networks, units, windows].
`from_x` [gates, networks, units, windows] is what the input and the bias add to each gate's sum. It waits for
no earlier step, so it can be worked out for many steps at once. All have one precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from softgauge.core.signals import Floats, Floats32

Cell = Literal["lstm", "gru", "peephole"]
Values = NDArray[np.floating[Any]]
State = tuple[Values, Values]

_HALF = np.array(0.5, np.float32)


@dataclass(frozen=True)
class CellWeights:
    """One recurrent layer. Gates are stacked by rows: i, f, g, o for the LSTMs and r, z, n for the GRU."""

    input: Floats32
    """[gates * units, inputs]"""
    state: Floats32
    """[gates * units, units]; the peephole cell has twice the columns, for h and then c."""
    bias: Floats32
    """[gates * units]"""
    state_bias: Floats32 | None = None
    """[gates * units], in the GRU only, where the reset gate multiplies part of it."""


@dataclass(frozen=True)
class Gates:
    """The `CellWeights` of several networks, as [gates, networks, units, columns]."""

    input: Floats
    state: Floats
    bias: Floats32
    state_bias: Floats32

    @classmethod
    def of(cls, layers: Sequence[CellWeights], units: int) -> "Gates":
        def by_gate(arrays: list[Floats32], precision: type | None = None) -> NDArray[Any]:
            each = [array.reshape(len(array) // units, units, -1) for array in arrays]
            return np.stack(each, axis=1, dtype=precision)

        state_biases = [0 * each.bias if each.state_bias is None else each.state_bias for each in layers]
        return cls(
            by_gate([each.input for each in layers], np.float64),
            by_gate([each.state for each in layers], np.float64),
            by_gate([each.bias for each in layers]),
            by_gate(state_biases),
        )


def lstm(weights: Gates, from_x: Values, state: State) -> State:
    h, c = state
    return _remember(from_x + product(weights.state, h), c)


def peephole(weights: Gates, from_x: Values, state: State) -> State:
    """Equations 1 to 6 of the HGA-LSTM paper: every gate also sees the whole previous memory."""
    return _remember(from_x + product(weights.state, np.concatenate(state, axis=1)), state[1])


def gru(weights: Gates, from_x: Values, state: State) -> State:
    """The reset gate acts after the product, as in PyTorch. The memory c is not used."""
    h, c = state
    from_h = product(weights.state, h) + weights.state_bias
    r_z = _sigmoid(from_x[:2] + from_h[:2])
    n = np.tanh(from_x[2] + r_z[0] * from_h[2])
    return n + r_z[1] * (h - n), c


STEPS: dict[Cell, Callable[[Gates, Values, State], State]] = {
    "lstm": lstm,
    "gru": gru,
    "peephole": peephole,
}


def product(matrices: Floats, values: Values) -> Values:
    """In the values' precision.

    The sums are taken in double precision, because BLAS orders them differently for each number of
    windows, and in single precision that would show in the estimates.
    """
    return (matrices @ values.astype(np.float64)).astype(values.dtype)


def _remember(sums: Values, c: Values) -> State:
    gates = _sigmoid(sums)  # That of g is wasted, which costs no more than a second call.
    c = gates[1] * c + gates[0] * np.tanh(sums[2])
    return gates[3] * np.tanh(c), c


def _sigmoid(x: Values) -> Values:
    """(1 + tanh(x / 2)) / 2, which unlike 1 / (1 + exp(-x)) cannot overflow."""
    y: Values = np.tanh(_HALF * x)
    y *= _HALF
    y += _HALF
    return y
