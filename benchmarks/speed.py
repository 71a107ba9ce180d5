"""Time the engine beside PyTorch with the same networks, windows, batches and optimiser.

Epochs are timed on one core. The search runs on two, and its blocks of time share its windows in an epoch.
At the paper's size (--search 30 20 6912) it takes PyTorch hours.

pip install torch, then: python benchmarks/speed.py [--json] [KEY ...]
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch_peer
from search_peer import time_search
from threadpoolctl import threadpool_info, threadpool_limits

from softgauge.models.recurrent import training
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.engine import BETA_1, MOMENTUM, Draw, Trainee
from softgauge.models.recurrent.kernels.lanes import LANES
from softgauge.models.recurrent.network import Architecture

SCHEDULE = training.Schedule(epochs=1, batch=32)
GRADIENT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Epoch:
    architecture: Architecture
    channels: int

    def data(self, windows):
        random = np.random.default_rng(0)
        series = random.normal(size=(windows + self.architecture.reach, self.channels)).astype(np.float32)
        ends = np.arange(self.architecture.reach, len(series))
        return series, training.Examples(ends, np.tanh(series[ends - 2, 0] + series[ends, 1], dtype=float))

    def flops_per_window(self):
        """Of the matrix products that the engine performs: forward, weights' gradients, inputs' gradients."""
        shape, count = self.architecture, 0
        for depth, (inputs, state, *_) in enumerate(shape.layer_shapes(self.channels)):
            if depth >= len(shape.units):
                count += 3 * np.prod(inputs)
            else:
                count += (3 if depth else 2) * np.prod(inputs) * shape.window
                count += 3 * np.prod(state) * (shape.window - 1)
        return 2 * count


EPOCHS = {
    "lstm_small": Epoch(Architecture("lstm", 11, (32,), (16,)), channels=3),
    "lstm_paper": Epoch(Architecture("lstm", 11, (88, 53), (72,)), channels=3),
    "gru_wide": Epoch(Architecture("gru", 20, (64, 64), (32,)), channels=58),
}


def gradient_gap(epoch, engine=CpuEngine):
    """The largest difference between the two gradients of one batch, relative to its array's largest."""
    series, examples = epoch.data(SCHEDULE.batch)
    network = training.starting_network(epoch.architecture, epoch.channels, 0.0, np.random.default_rng(0))
    learner = engine([Trainee(network)], series)
    learner.learn({0: Draw(examples.ends, examples.targets, examples.loss_weights, examples.ends)})
    model = torch_peer.Model(network)
    estimates = model(torch.tensor(series), torch.tensor(examples.ends))
    torch.nn.functional.mse_loss(estimates, torch.tensor(examples.targets).float()).backward()
    ours = (momentum / (1 - BETA_1) for momentum in learner.network(0, MOMENTUM).weights)
    theirs = (weight.grad.numpy() for weight in model.weights())
    return np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)])


def one_epoch(engine, architecture, series, examples):
    return training.train([training.Task(architecture, SCHEDULE, examples, 0)], series, engine).network(0)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def time_epoch(key, windows, rounds):
    """PyTorch's time over ours, as the median of interleaved rounds, and a line that describes it."""
    epoch = EPOCHS[key]
    if not (gap := gradient_gap(epoch)) < GRADIENT_TOLERANCE:
        raise SystemExit(f"{key}: the gradients differ from PyTorch's by {gap:.1e}.")

    def runs(count):
        job = (epoch.architecture, *epoch.data(count))
        return [partial(one_epoch, engine, *job) for engine in (CpuEngine, torch_peer.TorchEngine)]

    for warm_up in runs(4 * SCHEDULE.batch):
        warm_up()
    ours, theirs = np.array([[cpu_seconds(run) for run in runs(windows)] for _ in range(rounds)]).T
    ratios = theirs / ours
    rate = epoch.flops_per_window() * windows / np.median(ours) / 1e9
    return statistics.median(ratios.tolist()), (
        f"({ratios.min():.1f} to {ratios.max():.1f}); ours {np.median(ours):.3f} s at {rate:.0f} GFLOP/s, "
        f"PyTorch {np.median(theirs):.3f} s; gradients within {gap:.0e}"
    )


def describe_machine():
    size = 1536
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    seconds = min(cpu_seconds(lambda: matrix @ matrix) for _ in range(5))
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kernels = sorted({f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in pools})
    return (
        f"PyTorch {torch.__version__}; {LANES} lanes; BLAS {', '.join(kernels)}, "
        f"{2 * size**3 / seconds / 1e9:.0f} GFLOP/s on large matrices"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "keys", nargs="*", metavar="KEY", help=f"of {', '.join(EPOCHS)}, search; all by default"
    )
    parser.add_argument("--json", action="store_true", help="print only PyTorch's time over ours, by key")
    parser.add_argument("--windows", type=int, default=6912, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=5)
    sizes = "POPULATION", "GENERATIONS", "WINDOWS"
    parser.add_argument("--search", type=int, nargs=3, default=(10, 6, 2048), metavar=sizes, help="its size")
    parser.add_argument("--workers", type=int, default=2, help="of the search")
    options = parser.parse_args()
    measures = {key: partial(time_epoch, key, options.windows, options.rounds) for key in EPOCHS}
    measures["search"] = partial(time_search, *options.search, options.workers)
    if unknown := set(options.keys) - set(measures):
        parser.error(f"unknown keys: {', '.join(sorted(unknown))}")
    ratios = {}
    with threadpool_limits(1):
        if not options.json:
            print(describe_machine())
        for key in options.keys or measures:
            ratios[key], details = measures[key]()
            if not options.json:
                print(f"{key:<11}{ratios[key]:5.1f} times {details}", flush=True)
    if options.json:
        print(json.dumps({key: round(ratio, 2) for key, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
