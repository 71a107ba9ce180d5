"""A recurrent network as a value, and its estimates in plain NumPy, with no compile step.

The equations here are the specification that the engines' kernels are tested against.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats, Floats32, Ints

Cell = Literal["lstm", "gru", "peephole"]
Shape = tuple[int, ...]
Values = NDArray[np.floating[Any]]
"""Single precision, unless the series that they come from is in double precision."""

_VALUES_AT_ONCE = 9216
"""Networks times units times windows: enough to hide the cost of a call, and few enough to stay in cache."""


@dataclass(frozen=True)
class Architecture:
    """The shape of a network: stacked recurrent layers, then dense ones, then one linear output."""

    cell: Cell
    window: int
    """Time steps."""
    units: tuple[int, ...]
    """The width of each recurrent layer."""
    dense: tuple[int, ...] = ()
    """The width of each ReLU layer."""
    stride: int = 1
    """Rows between steps: step k of the window that ends at row e is row e - stride * (window - 1 - k)."""

    def __post_init__(self) -> None:
        if self.cell not in get_args(Cell):
            raise ValueError(f"The cell {self.cell!r} is not one of {', '.join(get_args(Cell))}.")
        if not self.units or min(self.window, self.stride, *self.units, *self.dense) < 1:
            raise ValueError(f"A network needs a recurrent layer, and sizes of 1 or more: {self}.")

    @property
    def reach(self) -> int:
        """How many rows before its end a window starts."""
        return self.stride * (self.window - 1)

    def layer_shapes(self, channels: int) -> list[tuple[Shape, ...]]:
        """The shapes of each layer's arrays, in the order of `Network.weights`."""
        gates = 3 if self.cell == "gru" else 4
        biases = 2 if self.cell == "gru" else 1
        states = 2 if self.cell == "peephole" else 1
        layers: list[tuple[Shape, ...]] = []
        for inputs, units in pairwise((channels, *self.units)):
            sums = gates * units
            layers.append(((sums, inputs), (sums, states * units), *[(sums,)] * biases))
        for inputs, units in pairwise((self.units[-1], *self.dense, 1)):
            layers.append(((units, inputs), (units,)))
        return layers


class CellWeights(NamedTuple):
    """One recurrent layer. Gates are stacked by rows: i, f, g, o for the LSTMs and r, z, n for the GRU."""

    input: Floats32
    """W [gates * units, inputs]"""
    state: Floats32
    """U [gates * units, units]; the peephole cell has twice the columns, for h and then c."""
    bias: Floats32
    """b [gates * units]"""
    state_bias: Floats32 | None = None
    """b' [gates * units], in the GRU only, where the reset gate multiplies part of it."""


@dataclass(frozen=True)
class Network:
    """An architecture with its weights."""

    architecture: Architecture
    weights: tuple[Floats32, ...]
    """A stored format. For each recurrent layer, the arrays of `CellWeights` in order (three, or four for
    the GRU); then, for each dense layer and the output, a matrix [units, inputs] and a bias [units]."""

    def __post_init__(self) -> None:
        shapes = [array.shape for array in self.weights]
        layers = self.architecture.layer_shapes(shapes[0][-1] if shapes and shapes[0] else 0)
        if shapes != [shape for layer in layers for shape in layer]:
            raise ValueError(f"Weights of shapes {shapes} do not fit {self.architecture}.")

    @property
    def channels(self) -> int:
        """How many inputs it reads at each step."""
        return self.weights[0].shape[1]

    @cached_property
    def layers(self) -> tuple[list[CellWeights], list[tuple[Floats32, Floats32]]]:
        """The recurrent layers, and the (matrix, bias) of each dense layer and the output."""
        arrays = iter(self.weights)
        groups = [tuple(islice(arrays, len(layer))) for layer in self.architecture.layer_shapes(0)]
        depth = len(self.architecture.units)
        recurrent = [CellWeights(*group) for group in groups[:depth]]
        return recurrent, [(matrix, bias) for matrix, bias in groups[depth:]]

    def unscaled(self, inputs: Scale, target: Scale) -> "Network":
        """From a network that reads and gives scaled values, one for the values themselves."""
        input_matrix, state_matrix, bias, *middle, output_matrix, output_bias = self.weights
        gains = input_matrix / inputs.span
        output = output_matrix * target.span, output_bias * target.span + target.offset
        arrays = gains, state_matrix, bias - gains @ inputs.offset, *middle, *output
        return Network(self.architecture, tuple(np.asarray(array, np.float32) for array in arrays))

    def check_windows(self, series: Floats32, ends: Ints) -> None:
        """Refuse a series of the wrong width, and windows that reach outside it."""
        if series.ndim != 2 or series.shape[1] != self.channels:
            raise ValueError(f"The series has shape {series.shape}, not [rows, {self.channels}].")
        if ends.ndim != 1 or (len(ends) and ends.dtype.kind not in "iu"):
            raise ValueError("The windows' ends must be a list of row numbers.")
        if len(ends) and not self.architecture.reach <= ends.min() <= ends.max() < len(series):
            raise ValueError(
                f"Windows end at rows {ends.min()} to {ends.max()}, "
                f"but only rows {self.architecture.reach} to {len(series) - 1} have a whole window."
            )

    def estimate(self, series: Floats32, ends: Ints) -> Floats:
        """One estimate for each window of `series` [rows, channels] that ends at a row in `ends`."""
        self.check_windows(series, ends)
        return Ensemble([self]).estimate(series, ends, self.architecture.stride)


class Ensemble:
    """Networks of one shape, which run as one."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._shape = networks[0].architecture
        self._count = len(networks)
        self._recurrent = [
            _Cells(self._shape.cell, [network.layers[0][depth] for network in networks], units)
            for depth, units in enumerate(self._shape.units)
        ]
        self._dense = [
            (np.array([matrix for matrix, _ in layer], float), np.array([bias[:, None] for _, bias in layer]))
            for layer in zip(*(network.layers[1] for network in networks), strict=True)
        ]
        self._windows_at_once = max(64, _VALUES_AT_ONCE // (self._count * max(self._shape.units)))

    def estimate(self, series: Floats32, ends: Ints, stride: int) -> Floats:
        """The networks' mean [windows], for whole windows whose steps are `stride` rows apart."""
        ages = np.arange(stride * (self._shape.window - 1), -1, -stride)
        total = np.empty(len(ends))
        for start in range(0, len(ends), self._windows_at_once):
            part = slice(start, start + self._windows_at_once)
            total[part] = self._outputs(series, ends[part] - ages[:, None]).sum(axis=0, dtype=float)
        return total / self._count

    def _outputs(self, series: Floats32, rows: Ints) -> Values:
        """[networks, windows], from the `rows` [steps, windows] of the series."""
        precision = np.result_type(series, np.float32)
        h = [np.zeros((self._count, units, rows.shape[1]), precision) for units in self._shape.units]
        c = h.copy()
        for input_sums in self._input_sums(series, rows, precision):
            for depth, cells in enumerate(self._recurrent):
                outputs = []
                for from_input in input_sums:
                    h[depth], c[depth] = cells.step(from_input, h[depth], c[depth])
                    outputs.append(h[depth])
                if depth + 1 < len(self._recurrent):
                    input_sums = self._recurrent[depth + 1].from_input(np.array(outputs)[:, None])
        x = h[-1]
        for matrices, biases in self._dense[:-1]:
            x = np.maximum(_product(matrices, x) + biases, 0.0)
        matrices, biases = self._dense[-1]
        return (_product(matrices, x) + biases)[:, 0]

    def _input_sums(self, series: Floats32, rows: Ints, precision: np.dtype[Any]) -> Iterator[Any]:
        """The first layer's W x + b for each step, in runs of steps that are short enough for the cache."""
        cells = self._recurrent[0]
        windows = rows.shape[1]
        steps_at_once = self._windows_at_once // windows
        runs = [rows[start : start + steps_at_once] for start in range(0, len(rows), steps_at_once)]
        first = rows[0, 0]
        stop = rows[-1, -1] + 1
        if stop - first < rows.size and (np.diff(rows[0]) == 1).all():
            # Windows that follow each other share their rows, so each row's product is needed once.
            sums = cells.from_input(series[first:stop].astype(precision).T)
            return ([sums[..., start : start + windows] for start in run[:, 0] - first] for run in runs)
        inputs = (series[run].transpose(0, 2, 1)[:, None, None] for run in runs)
        return (cells.from_input(np.asarray(x, precision)) for x in inputs)


class _Cells:
    """The same recurrent layer of several networks, with weights as [gates, networks, units, columns].

    The output h and the memory c are [networks, units, windows].
    """

    def __init__(self, cell: Cell, layers: Sequence[CellWeights], units: int) -> None:
        def by_gate(arrays: list[Any], precision: type | None = None) -> NDArray[Any]:
            gates = [array.reshape(len(array) // units, units, -1) for array in arrays]
            return np.stack(gates, axis=1, dtype=precision)

        self._cell = cell
        self._input = by_gate([layer.input for layer in layers], np.float64)
        self._state = by_gate([layer.state for layer in layers], np.float64)
        self._bias = by_gate([layer.bias for layer in layers])
        if cell == "gru":
            self._state_bias = by_gate([layer.state_bias for layer in layers])

    def from_input(self, x: Values) -> Values:
        """W x + b [gates, networks, units, windows]. It needs no earlier step, so x may hold many steps."""
        return _product(self._input, x) + self._bias

    def step(self, from_input: Values, h: Values, c: Values) -> tuple[Values, Values]:
        """The next h and c."""
        if self._cell == "gru":
            # The reset gate acts after the product, as in PyTorch. There is no memory.
            from_state = _product(self._state, h) + self._state_bias
            r, z = _sigmoid(from_input[:2] + from_state[:2])
            n = np.tanh(from_input[2] + r * from_state[2])
            return n + z * (h - n), c
        # In the peephole cell (equations 1 to 6 of the HGA-LSTM paper), each gate also sees the memory.
        state = np.concatenate([h, c], axis=1) if self._cell == "peephole" else h
        sums = from_input + _product(self._state, state)
        i, f, _, o = _sigmoid(sums)
        c = f * c + i * np.tanh(sums[2])
        return o * np.tanh(c), c


def _product(matrices: Floats, values: Values) -> Values:
    """The matrix product, in the values' precision.

    The sums are taken in double precision, because BLAS orders them differently for each number of
    windows, and in single precision that would show in the estimates.
    """
    return (matrices @ values.astype(np.float64)).astype(values.dtype)


def _sigmoid(x: Values) -> Values:
    """(1 + tanh(x / 2)) / 2, which unlike 1 / (1 + exp(-x)) cannot overflow."""
    return 0.5 * np.tanh(0.5 * x) + 0.5
