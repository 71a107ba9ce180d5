"""The engine for one CPU core: the kernels' buffers, and the checks that make calling them safe."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.recurrent.engine import Draw, StepRule, Trainee, noise_table
from softgauge.models.recurrent.kernels.layout import Layout
from softgauge.models.recurrent.kernels.sweep import Targets, Windows, sweep
from softgauge.models.recurrent.network import Network
from softgauge.models.windows import trailing_means

WINDOWS_PER_CALL = 4096
"""Python sees Ctrl-C only between calls of a kernel."""


class CpuEngine:
    """An `Engine` that works on one network after another."""

    def __init__(self, trainees: Sequence[Trainee], history: Floats32) -> None:
        strides = [trainee.network.architecture.stride for trainee in trainees]
        series = {stride: _read_only(trailing_means(history, stride), np.float32) for stride in set(strides)}
        self._networks = [
            _Buffers(trainee, series[stride]) for trainee, stride in zip(trainees, strides, strict=True)
        ]

    def learn(self, draws: Mapping[int, Draw]) -> dict[int, Floats]:
        return {index: self._networks[index].learn(draw) for index, draw in draws.items()}

    def estimate(self, ends: Mapping[int, Ints]) -> dict[int, Floats]:
        return {index: self._networks[index].estimate(rows) for index, rows in ends.items()}

    def network(self, index: int, part: int | None = None) -> Network:
        buffers = self._networks[index]
        return buffers.layout.unpack(buffers.state[buffers.trainee.result_part if part is None else part])


class _Buffers:
    """One network's optimiser state and work area, which the kernel changes in place."""

    def __init__(self, trainee: Trainee, series: Floats32) -> None:
        self.trainee = trainee
        self.layout = Layout.of(trainee.network.architecture, trainee.network.channels)
        self.state = self.layout.new_state(trainee.network)
        self._series = series
        self._scale = _read_only(trainee.offsets_and_factors(), np.float32)
        self._plans = self.layout.table()
        self._work = self.layout.new_work()
        self._steps_taken = 0

    def learn(self, draw: Draw) -> Floats:
        rule = self.trainee.rule
        noise_rows = draw.noise_rows if rule.input_noise else draw.noise_rows[:0]
        offsets = noise_table(self._series.shape[1])[noise_rows] * rule.input_noise / self._scale[1]
        targets = _targets(draw.targets, draw.weights, rule, draw.dropout_key, self._steps_taken)
        self._steps_taken += math.ceil(len(draw.ends) / rule.batch)
        return self._sweep(self.state, draw.ends, offsets, targets)

    def estimate(self, ends: Ints) -> Floats:
        weights = self.state[self.trainee.result_part :]
        no_offsets = np.empty((0, 0), np.float32)
        no_targets = _targets(np.empty(0), np.empty(0), StepRule(), 0, 0)
        estimates = np.empty(len(ends))
        for start in range(0, len(ends), WINDOWS_PER_CALL):
            part = slice(start, start + WINDOWS_PER_CALL)
            estimates[part] = self._sweep(weights, ends[part], no_offsets, no_targets)
        return estimates

    def _sweep(self, state: Floats32, ends: Ints, offsets: Floats32, targets: Targets) -> Floats:
        network = self.trainee.network
        network.check_windows(self._series, ends)
        windows = Windows(
            self._series,
            _read_only(ends, np.int64),
            int(network.architecture.stride),
            _read_only(offsets, np.float32),
            self._scale,
        )
        estimates = np.empty(len(ends))
        sweep(self._plans, self._work, state, windows, targets, estimates)
        return estimates


def _targets(values: Floats, weights: Floats, rule: StepRule, dropout_key: int, steps_taken: int) -> Targets:
    """With the types that the kernel is compiled for. Numba would compile it again for others."""
    typed_rule = StepRule(int(rule.batch), *map(float, rule[1:]))
    values = _read_only(values, np.float64)
    return Targets(values, _read_only(weights, np.float64), typed_rule, int(dropout_key), steps_taken)


def _read_only(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """A contiguous read-only view. Numba would compile again for an array that differs in either way."""
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view
