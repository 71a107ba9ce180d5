"""Time the papers' searches on a GPU, beside all of the machine's cores and beside PyTorch on the same card.

    pip install ".[gpu]" torch, then: python benchmarks/gpu.py [--recipe NAME] [--budget NAME] [--seed N]

Both engines run the same plan, on simulated plants. Rounding can lead them to different trials, so the epochs
that each trained are shown too. Starting the workers and compiling come before the clock starts.
PyTorch is slow enough that it is timed on two epochs of the first generation alone.
"""

import argparse
import time
from dataclasses import replace

import psutil
import torch_peer
from search_peer import problem_of, timed
from speed import EPOCHS, gradient_gap

from softgauge.fitting.methods.papers.searched import changed
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.gpu.engine import GpuEngine
from softgauge.simulate.circuit import simulate_circuit
from softgauge.simulate.pump import simulate_pump

PLANTS = {
    "hga-lstm": (simulate_pump, "feed_density"),
    "pso-gru": (lambda: simulate_circuit(10_000), "feed_rate"),
}


def compare(name, budget, seed):
    simulate, target = PLANTS[name]
    settings = Settings(target=target, recipe=name, budget=budget, seed=seed)
    recipe = recipe_for(settings)
    plan = recipe.method.plan
    fitness = recipe.method.fitness(problem_of(settings, recipe, simulate()), GpuEngine)
    space = fitness.chromosome.space()
    on_gpu, gpu_s, _ = timed(fitness, space, plan, 1)
    on_cpu, cpu_s, _ = timed(replace(fitness, engine=CpuEngine), space, plan, psutil.cpu_count())
    print(f"{name}, {budget}, seed {seed}: {cpu_s / gpu_s:.1f} times the cores' speed")
    for place, result, seconds in ("GPU", on_gpu, gpu_s), ("cores", on_cpu, cpu_s):
        epochs = sum(trial.steps for trial in result.trials)
        print(f"  {place}: {seconds:.1f} s for {epochs} epochs; the winner scores {result.best.score:.4f}")
    brief = replace(fitness.chromosome, base=changed(fitness.chromosome.base, {"epochs": 2}))
    first_generation = replace(plan, sampler="random", generations=1)
    ours_s, theirs_s = (
        timed(replace(fitness, chromosome=brief, engine=engine), space, first_generation, 1)[1]
        for engine in (GpuEngine, torch_peer.TorchGpuEngine)
    )
    print(
        f"  {theirs_s / ours_s:.0f} times PyTorch on the card: {ours_s:.2f} s and {theirs_s:.1f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--recipe", choices=PLANTS, action="append")
    parser.add_argument("--budget", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started = time.monotonic()
    gap = max(gradient_gap(epoch, GpuEngine) for epoch in EPOCHS.values())
    print(f"{psutil.cpu_count()} cores; gradients within {gap:.0e} ({time.monotonic() - started:.0f} s)")
    for name in options.recipe or PLANTS:
        compare(name, options.budget, options.seed)


if __name__ == "__main__":
    main()
