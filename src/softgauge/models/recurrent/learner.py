"""A network in training: the kernels' buffers, and the checks that make calling them safe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.clean.scale import Scale
from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.recurrent.kernels.adam import AVERAGE, DECAYS, PARTS, WEIGHTS, Rates
from softgauge.models.recurrent.kernels.lanes import LANES
from softgauge.models.recurrent.kernels.layout import Layout, aligned_zeros
from softgauge.models.recurrent.kernels.sweep import Lesson, Windows, sweep
from softgauge.models.recurrent.network import Network

WINDOWS_PER_CALL = 4096
"""Python sees Ctrl-C only between calls of the kernel."""


class Learner:
    """Holds the weights and the optimiser's state, which change in place. For one thread at a time.

    With a `scale`, the network reads the series through it, and offsets are in the scaled units.
    """

    def __init__(
        self, network: Network, series: Floats32, rates: Rates | None = None, scale: Scale | None = None
    ) -> None:
        self._start, self._series = network, _plain(series, np.float32)
        rows = np.array([] if scale is None else [scale.offset, 1 / scale.span])
        self._scale = _plain(rows.reshape(0 if scale is None else 2, network.channels), np.float32)
        self._rates = Rates(*map(float, rates or Rates()))
        self._layout = Layout.of(network.architecture, network.channels)
        self._plans, self._work = self._layout.table(), self._layout.new_work()
        self._steps = 0
        self.state = aligned_zeros(len(PARTS), self._layout.weight_count)
        self.state[WEIGHTS] = self.state[AVERAGE] = self._layout.pack(network.weights)
        if self._rates.decay:
            # Biases do not decay: the output's has to hold the targets' mean.
            self.state[DECAYS] = self._layout.pack(
                tuple(np.full_like(w, w.ndim == 2) for w in network.weights)
            )
        self._result = AVERAGE if self._rates.averaging else WEIGHTS

    def network(self, part: int | None = None) -> Network:
        """A copy of the weights (their moving average, if one is kept), or of another part of the state."""
        return self._layout.unpack(self.state[self._result if part is None else part])

    def estimate(self, ends: Ints) -> Floats:
        """The estimates of `network()` for the windows that end at `ends`."""
        nothing = _plain(np.empty(0), np.float64)
        lesson = Lesson(nothing, nothing, LANES, np.inf, 0.0, 0, 0, Rates())
        estimates = np.empty(len(ends))
        for start in range(0, len(ends), WINDOWS_PER_CALL):
            some = slice(start, start + WINDOWS_PER_CALL)
            estimates[some] = self._sweep(self.state[self._result :], ends[some], None, lesson)
        return estimates

    def learn(
        self,
        ends: Ints,
        targets: Floats,
        weights: Floats,
        batch: int,
        *,
        huber: float = np.inf,
        dropout: float = 0.0,
        dropout_key: int = 0,
        offsets: Floats32 | None = None,
    ) -> Floats:
        """Take a step for each batch, in the order given, and return the estimates made on the way."""
        if not ends.shape == targets.shape == weights.shape:
            raise ValueError("Each window needs one target and one weight.")
        lesson = Lesson(
            _plain(targets, np.float64),
            _plain(weights, np.float64),
            int(batch),
            float(huber),
            float(dropout),
            int(dropout_key),
            self._steps,
            self._rates,
        )
        self._steps += -(-len(ends) // int(batch))
        return self._sweep(self.state, ends, offsets, lesson)

    def _sweep(self, state: Floats32, ends: Ints, offsets: Floats32 | None, lesson: Lesson) -> Floats:
        self._start.check_windows(self._series, ends)
        channels = self._start.channels
        offsets = (
            np.empty((0, channels), np.float32) if offsets is None else offsets.reshape(len(ends), channels)
        )
        offsets = _plain(offsets / self._scale[1] if len(self._scale) else offsets, np.float32)
        stride = int(self._start.architecture.stride)
        windows = Windows(self._series, _plain(ends, np.int64), stride, offsets, self._scale)
        estimates = np.empty(len(ends))
        sweep(self._plans, self._work, state, windows, lesson, estimates)
        return estimates


def _plain(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """A contiguous read-only view. Numba would compile again for an array that differs in either way."""
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view
