"""The engine for an NVIDIA GPU, which trains all of its networks at the same time.

The networks' memories lie end to end in one array on the device, and so do their programs. A call sends one
table of jobs and one of windows, and launches the kernel once.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numba import cuda

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.core.errors import UserError
from softgauge.models.recurrent.engine import Draw, Trainee, noise_numbers
from softgauge.models.recurrent.gpu.kernel import JOB, WINDOW, sweep
from softgauge.models.recurrent.gpu.product import SHARED_BYTES, THREADS
from softgauge.models.recurrent.gpu.program import TILE, program_for
from softgauge.models.recurrent.kernels.layout import Layout
from softgauge.models.recurrent.network import Network


@contextmanager
def _refusing_on_failure() -> Iterator[None]:
    """A full card and an old driver raise errors of several libraries, which have no common base."""
    try:
        yield
    except Exception as error:
        raise UserError(
            f"The GPU cannot train these networks: {error}.",
            "Close other programs that use it, and update its driver.",
            "To train on the CPU, set the environment variable CUDA_VISIBLE_DEVICES=-1.",
        ) from error


class GpuEngine:
    """An `Engine` in which each network has one block of threads, and so one multiprocessor."""

    @_refusing_on_failure()
    def __init__(self, trainees: Sequence[Trainee], history: Floats32) -> None:
        self._trainees = trainees
        self._history = history
        self._layouts = [Layout.of(trainee.network.architecture, history.shape[1]) for trainee in trainees]
        self._programs = [program_for(layout) for layout in self._layouts]
        self._steps_taken = [0] * len(trainees)
        self._program_starts = [0, *accumulate(len(program.operations) for program in self._programs)]
        self._memory_starts = [0, *accumulate(program.size for program in self._programs)]
        self._memory = cuda.device_array(self._memory_starts[-1], np.float32)
        for layout, trainee, start in zip(self._layouts, trainees, self._memory_starts, strict=False):
            state = layout.new_state(trainee.network).ravel()
            self._memory[start : start + len(state)].copy_to_device(state)
        self._lasting_arrays = (
            cuda.to_device(np.concatenate([program.operations for program in self._programs])),
            self._memory,
            cuda.to_device(np.ascontiguousarray(history, np.float32)),
            cuda.to_device(np.array([trainee.offsets_and_factors() for trainee in trainees])),
            cuda.to_device(noise_numbers(history.shape[1])),
        )

    def learn(self, draws: Mapping[int, Draw]) -> dict[int, Floats]:
        estimates = self._sweep(draws, learning=True)
        for index, draw in draws.items():
            self._steps_taken[index] += math.ceil(len(draw.ends) / self._trainees[index].rule.batch)
        return estimates

    def estimate(self, ends: Mapping[int, Ints]) -> dict[int, Floats]:
        draws = {index: Draw(rows, *np.zeros((3, len(rows)), int)) for index, rows in ends.items()}
        return self._sweep(draws, learning=False)

    def network(self, index: int, part: int | None = None) -> Network:
        layout = self._layouts[index]
        part = self._trainees[index].result_part if part is None else part
        start = self._memory_starts[index] + part * layout.weight_count
        return layout.unpack(self._memory[start : start + layout.weight_count].copy_to_host())

    def _sweep(self, draws: Mapping[int, Draw], learning: bool) -> dict[int, Floats]:
        starts = [0, *accumulate(len(draw.ends) for draw in draws.values())]
        jobs = []
        for (index, draw), start in zip(draws.items(), starts, strict=False):
            self._trainees[index].network.check_windows(self._history, draw.ends)
            jobs.append(self._job(index, draw, start, learning))
        windows = np.empty(starts[-1], WINDOW)
        for place, name in enumerate(WINDOW.names or ()):
            windows[name] = np.concatenate([draw[place] for draw in draws.values()])
        estimates = cuda.device_array(len(windows), np.float32)
        tables = cuda.to_device(np.array(jobs, JOB)), cuda.to_device(windows)
        with warnings.catch_warnings(action="ignore"):  # Numba warns that few blocks do not fill a card.
            launch = sweep[len(jobs), THREADS, 0, SHARED_BYTES]
        with _refusing_on_failure():
            launch(*self._lasting_arrays, *tables, estimates, learning)
        return dict(zip(draws, np.split(estimates.copy_to_host().astype(float), starts[1:-1]), strict=True))

    def _job(self, index: int, draw: Draw, first_window: int, learning: bool) -> tuple[Any, ...]:
        """A row of the table of jobs, with the fields of `JOB`."""
        layout = self._layouts[index]
        program = self._programs[index]
        first_operation = self._program_starts[index]
        rule = self._trainees[index].rule
        return (
            index,
            self._memory_starts[index],
            layout.weight_count,
            layout.work_rows,
            layout.architecture.stride,
            first_operation,
            first_operation + program.forward,
            first_operation + (len(program.operations) if learning else program.backward),
            first_window,
            first_window + len(draw.ends),
            draw.dropout_key,
            self._steps_taken[index],
            *(rule if learning else rule._replace(batch=TILE, dropout=0.0, input_noise=0.0)),
        )
