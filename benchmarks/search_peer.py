"""An `hga-lstm` search, and the same search on PyTorch with every proposal trained for all its epochs."""

import time
from dataclasses import dataclass, field, replace

import psutil

from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.learning import Past
from softgauge.fitting.methods.papers.blocks import BLOCKS
from softgauge.fitting.methods.papers.searched import Fitness
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.search import open_workers, run_search, seed_for
from softgauge.simulate.pump import simulate_pump


@dataclass(frozen=True)
class TorchFitness:
    ours: Fitness
    seed: int
    serials: list = field(default_factory=list)

    def canonical(self, params):
        """A serial number makes every proposal a new setting, so that none is taken from the cache."""
        self.serials.append(len(self.serials))
        return {"network": self.ours.canonical(params), "serial": self.serials[-1]}

    def __call__(self, setting, _seed, keep_going):
        import torch_peer

        fitness, network = replace(self.ours, engine=torch_peer.TorchEngine), setting["network"]
        return fitness(network | {"patience": None}, seed_for(self.seed, network), keep_going)


def time_search(population, generations, windows, workers, seed=0):
    """PyTorch's wall time over ours, and a line that describes it."""
    search = {"population": population, "generations": generations}
    network = {"windows_per_epoch": windows // BLOCKS}
    settings = Settings(target="feed_density", recipe="hga-lstm", seed=seed, search=search, network=network)
    recipe = recipe_for(settings)
    method, problem = recipe.method, problem_of(settings, recipe, simulate_pump())
    ours = method.fitness(problem, CpuEngine)
    space, unpruned = ours.chromosome.space(), replace(method.plan, prune=False)
    our, our_s, our_cpu_s = timed(ours, space, method.plan, workers)
    their, their_s, their_cpu_s = timed(TorchFitness(ours, seed), space, unpruned, workers)
    our_epochs, their_epochs = (sum(trial.steps for trial in each.trials) for each in (our, their))
    return their_s / our_s, (
        f"({their_cpu_s / our_cpu_s:.1f} in CPU time); {population} by {generations} on {workers} worker(s); "
        f"ours {our_s:.0f} s for {our_epochs} epochs, PyTorch {their_s:.0f} s for {their_epochs}; our winner "
        f"validates at {our.best.score:.4f}, {our.best.score / their.best.score - 1:+.1%} on PyTorch's"
    )


def problem_of(settings, recipe, frame):
    sources = read_sources([frame], (), settings.target, ReadOptions())
    dataset = make_dataset(sources, settings, recipe.split.test)
    past = Past(dataset, dataset.test_from)
    return past.training_set(dataset.wiring, recipe.cleaning, recipe.split.valid_share)[1]


def timed(objective, space, plan, count):
    """The result, and its wall and CPU seconds. Imports and compiling come before the clock starts."""
    with open_workers(count) as workers:
        smallest = objective.canonical({name: distribution.low for name, distribution in space.items()})
        workers.map(lambda each, setting: each(setting, 0, lambda *_: False), objective, [smallest] * count)
        started, cpu_s = time.monotonic(), _cpu_seconds()
        result = run_search(objective, space, plan, workers)
        return result, time.monotonic() - started, _cpu_seconds() - cpu_s


def _cpu_seconds():
    parent = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children()))
