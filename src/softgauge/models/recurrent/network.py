"""A recurrent network as a value, and its estimates in plain NumPy, with no compile step."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.recurrent.cells import STEPS, Cell, CellWeights, Values, affine, join

Shape = tuple[int, ...]

_VALUES_AT_ONCE = 6144
"""Windows times units: enough to hide NumPy's cost per call, and few enough to stay in the CPU's cache."""


@dataclass(frozen=True)
class Architecture:
    cell: Cell
    window: int
    """Time steps."""
    units: tuple[int, ...]
    """The stacked recurrent layers."""
    dense: tuple[int, ...] = ()
    """The ReLU layers before the single linear output."""
    stride: int = 1
    """Rows between steps: step k of the window that ends at row e is row e - stride * (window - 1 - k)."""

    def __post_init__(self) -> None:
        if self.cell not in STEPS:
            raise ValueError(f"The cell {self.cell!r} is not one of {', '.join(STEPS)}.")
        if not self.units or min(self.window, self.stride, *self.units, *self.dense) < 1:
            raise ValueError(f"A network needs a recurrent layer, and sizes of 1 or more: {self}.")

    @property
    def reach(self) -> int:
        """How many rows before its end a window starts."""
        return self.stride * (self.window - 1)

    def layer_shapes(self, channels: int) -> list[tuple[Shape, ...]]:
        """The shapes of each layer's arrays, in the order of `Network.weights`."""
        gates, biases = (3, 2) if self.cell == "gru" else (4, 1)
        states = 2 if self.cell == "peephole" else 1
        layers: list[tuple[Shape, ...]] = []
        for inputs, units in pairwise((channels, *self.units)):
            sums = gates * units
            layers.append(((sums, inputs), (sums, states * units), *[(sums,)] * biases))
        for inputs, units in pairwise((self.units[-1], *self.dense, 1)):
            layers.append(((units, inputs), (units,)))
        return layers


@dataclass(frozen=True)
class Network:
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
        return self.weights[0].shape[1]

    @cached_property
    def layers(self) -> tuple[list[CellWeights], list[tuple[Floats32, Floats32]]]:
        """The recurrent layers, and the (matrix, bias) of each dense layer and the output."""
        arrays = iter(self.weights)
        groups = [tuple(islice(arrays, len(layer))) for layer in self.architecture.layer_shapes(0)]
        depth = len(self.architecture.units)
        return [CellWeights(*group) for group in groups[:depth]], [(m, b) for m, b in groups[depth:]]

    def unscaled(self, inputs: Scale, target: Scale) -> "Network":
        """From a network that reads and gives scaled values, one for the values themselves."""
        first, state, bias, *middle, last, level = self.weights
        gains, output = first / inputs.span, (last * target.span, level * target.span + target.offset)
        arrays = gains, state, bias - gains @ inputs.offset, *middle, *output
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
        estimates = np.empty(len(ends))
        at_once = max(64, _VALUES_AT_ONCE // max(self.architecture.units))
        for start in range(0, len(ends), at_once):
            some = slice(start, start + at_once)
            estimates[some] = self._estimate(series, ends[some])
        return estimates

    def _estimate(self, series: Floats32, ends: Ints) -> Values:
        shape, precision = self.architecture, np.result_type(series, np.float32)
        step = STEPS[shape.cell]
        recurrent, dense = self.layers
        zeros = (np.zeros((units, len(ends)), precision) for units in shape.units)
        states = [(zero, zero) for zero in zeros]
        for rows_back in range(shape.reach, -1, -shape.stride):
            x = series[ends - rows_back].T.astype(precision, copy=False)
            for depth, weights in enumerate(recurrent):
                states[depth] = step(weights, x, states[depth])
                x = states[depth][0]
        for layer in dense[:-1]:
            x = np.maximum(affine(join(*layer), x), 0.0)
        return affine(join(*dense[-1]), x)[0]
