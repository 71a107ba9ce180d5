"""The GPU's engine against the CPU's: on a card if there is one, and always in Numba's simulator."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from softgauge.clean.scale import Scale
from softgauge.core.errors import UserError
from softgauge.models.recurrent import gpu
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.engine import MOMENTUM, Draw, StepRule, Trainee
from softgauge.models.recurrent.kernels.lanes import LANES
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Examples, Schedule, Task, Trainer, starting_network

needs_a_card = pytest.mark.skipif(not gpu.is_available(), reason="needs an NVIDIA GPU and the gpu extra")
CELLS = ["lstm", "gru", "peephole"]
# Only a CPU with as many lanes as a warp draws the same masks.
DROPOUT = 0.3 if LANES == 32 else 0.0
RULE = StepRule(
    40, 0.01, clip_norm=0.5, decay=0.02, averaging=0.3, huber=1.0, dropout=DROPOUT, input_noise=0.2
)


def with_biases(network, random):
    """Without them, many ReLU sums lie so near zero that rounding decides their gradients."""
    biases = [random.choice([-0.5, 0.5], array.shape).astype(np.float32) for array in network.weights]
    weights = (
        array if array.ndim == 2 else bias for array, bias in zip(network.weights, biases, strict=True)
    )
    return replace(network, weights=tuple(weights))


def assert_engines_agree(shapes, channels, windows, rule):
    """Estimates, gradients (as Adam's momentum) and weights, for networks that are trained together."""
    from softgauge.models.recurrent.gpu.engine import GpuEngine

    random = np.random.default_rng(0)
    history = random.normal(size=(200, channels)).astype(np.float32)
    scale = Scale(random.normal(size=channels), random.uniform(0.5, 2, channels))
    trainees = [
        Trainee(with_biases(starting_network(shape, channels, 0.3, random), random), rule, scale)
        for shape in shapes
    ]
    ends = {index: random.integers(100, 200, windows + index) for index in range(len(shapes))}
    draws = {
        index: Draw(rows, random.normal(size=len(rows)), random.random(len(rows)), rows, 7)
        for index, rows in ends.items()
    }

    def outputs(engine):
        yield from engine.learn(draws).values()
        for index in draws:
            yield from engine.network(index, MOMENTUM).weights
        yield from engine.estimate(ends).values()

    on_cpu, on_gpu = (outputs(engine(trainees, history)) for engine in (CpuEngine, GpuEngine))
    for expected, array in zip(on_cpu, on_gpu, strict=True):
        assert np.abs(array - expected).max() <= 2e-4 * np.abs(expected).max()


def test_the_kernel_agrees_with_the_cpus_in_the_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@needs_a_card
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    ("channels", "windows", "batch"), [(1, 1, 1), (3, 32, 32), (70, 130, 130), (300, 20, 50)]
)
def test_gradients_agree_for_any_shape(cell, channels, windows, batch):
    random = np.random.default_rng(channels)
    shapes = [
        Architecture(cell, 11, (88, 53), (72,)),
        Architecture(cell, 1, (1,)),
        Architecture(cell, 3, (300,)),
    ]
    for _ in range(12):
        units, dense = (tuple(random.integers(1, 100, random.integers(least, 4))) for least in (1, 0))
        shapes.append(
            Architecture(cell, int(random.integers(1, 20)), units, dense, int(random.integers(1, 5)))
        )
    assert_engines_agree(
        shapes, channels, windows, RULE._replace(batch=batch + len(shapes), learning_rate=1e-6)
    )


@needs_a_card
@pytest.mark.parametrize("cell", CELLS)
def test_a_network_learns_as_on_the_cpu_and_to_the_same_bits_in_any_group(cell):
    from softgauge.models.recurrent.gpu.engine import GpuEngine

    history = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    ends = np.arange(10, 1000)
    examples = Examples(ends, (history[ends - 3, 0] + history[ends, 1] * history[ends - 1, 2]).astype(float))
    schedule = Schedule(learning_rate=0.01, dropout=DROPOUT, weight_decay=0.1, average=1, input_noise=0.05)
    task = Task(Architecture(cell, 5, (24, 9), (16,)), schedule, examples, 0)
    diverging = replace(task, schedule=replace(schedule, learning_rate=1e38))

    def estimates(tasks, engine):
        trainer = Trainer(tasks, history, engine)
        rmse = [trainer.epoch(range(len(tasks))) for _ in range(3)][-1]
        assert [np.isfinite(value) for value in rmse.values()] == [other is task for other in tasks]
        return trainer.network(len(tasks) - 1).estimate(history, ends)

    alone = estimates([task], GpuEngine)
    assert alone == pytest.approx(estimates([task], CpuEngine), abs=0.01)
    assert np.array_equal(alone, estimates([diverging, *[task] * 200], GpuEngine))


def adapt_to_the_simulator():
    """It runs a Python thread for each of the kernel's, so use few; and it lacks some options."""
    import threading
    import types

    import numba
    from numba import cuda
    from numba.cuda.simulator.kernel import BlockThread
    from numba.cuda.simulator.kernelapi import FakeCUDAModule, FakeCUDAShared

    shared_array = FakeCUDAShared.array
    cuda.config = numba.config
    FakeCUDAShared.array = lambda self, shape, dtype, alignment: shared_array(self, shape, np.dtype(dtype))
    warps = [threading.Barrier(32) for _ in range(2)]
    FakeCUDAModule.syncwarp = lambda self: warps[self.threadIdx.x // 32].wait()
    # Its own barrier is a loop that polls the threads without a pause, and so takes most of their time.
    block = threading.Barrier(64)
    FakeCUDAModule.syncthreads = lambda self: block.wait()
    BlockThread.is_alive = lambda self: self.join(0.01) or threading.Thread.is_alive(self)
    source = Path(gpu.__file__).with_name("product.py").read_text(encoding="utf-8")
    product = sys.modules[f"{gpu.__name__}.product"] = types.ModuleType("product")
    exec(source.replace("WARPS = 8", "WARPS = 2"), vars(product))


if __name__ == "__main__":
    np.seterr(all="ignore")  # Spare threads work on whatever the memory holds.
    adapt_to_the_simulator()
    SHAPES = [Architecture("peephole", 2, (5,), (3,), stride=2), Architecture("gru", 2, (2, 3))]
    assert_engines_agree(SHAPES, 2, 3, RULE._replace(batch=2))
    from numba import cuda

    cuda.device_array = Mock(side_effect=RuntimeError("out of memory"))
    with pytest.raises(UserError, match=r"out of memory.*CUDA_VISIBLE_DEVICES"):
        assert_engines_agree(SHAPES, 2, 3, RULE)
