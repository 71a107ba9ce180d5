"""One time step of each cell, in plain NumPy. The kernels are tested against these equations.

Inputs are [windows, inputs]; the output h and the memory c are [windows, units].
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from softgauge.signals import Floats

Cell = Literal["lstm", "gru", "peephole"]
State = tuple[Floats, Floats]


@dataclass(frozen=True)
class CellWeights:
    """One recurrent layer. Gates are stacked by rows: i, f, g, o for the LSTMs and r, z, n for the GRU."""

    input: Floats
    """[gates * units, inputs]"""
    state: Floats
    """[gates * units, units]; the peephole cell has twice the columns, for h and then c."""
    bias: Floats
    """[gates * units]"""
    state_bias: Floats | float = 0.0
    """[gates * units], in the GRU only, where the reset gate multiplies part of it."""


def lstm(weights: CellWeights, x: Floats, state: State) -> State:
    return _remember(x @ weights.input.T + state[0] @ weights.state.T + weights.bias, state[1])


def peephole(weights: CellWeights, x: Floats, state: State) -> State:
    """Equations 1 to 6 of the HGA-LSTM paper: every gate also sees the whole previous memory."""
    return _remember(x @ weights.input.T + np.hstack(state) @ weights.state.T + weights.bias, state[1])


def gru(weights: CellWeights, x: Floats, state: State) -> State:
    """The reset gate acts after the product, as in PyTorch. The memory c is not used."""
    h, c = state
    x_r, x_z, x_n = _gates(x @ weights.input.T + weights.bias, 3)
    h_r, h_z, h_n = _gates(h @ weights.state.T + weights.state_bias, 3)
    n = np.tanh(x_n + _sigmoid(x_r + h_r) * h_n)
    return n + _sigmoid(x_z + h_z) * (h - n), c


STEPS: dict[Cell, Callable[[CellWeights, Floats, State], State]] = {
    "lstm": lstm,
    "gru": gru,
    "peephole": peephole,
}


def _remember(sums: Floats, c: Floats) -> State:
    i, f, g, o = _gates(sums, 4)
    c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(c), c


def _gates(sums: Floats, count: int) -> Floats:
    """[windows, count * units] as [count, windows, units]."""
    return sums.reshape(len(sums), count, -1).swapaxes(0, 1)


def _sigmoid(x: Floats) -> Floats:
    # Unlike 1 / (1 + exp(-x)), this form cannot overflow.
    return 0.5 + 0.5 * np.tanh(0.5 * x)
