"""Every family of `auto`, in the order in which they are fitted."""

import numpy as np

from softgauge.fitting.families import formula, linear, process, recurrent, sparse, trees
from softgauge.fitting.families.family import Chosen, CrossFit, Family, Fits, folds_and_whole
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Problem
from softgauge.models.linear import constant
from softgauge.models.priors import SOME_RESULTS


def _mean(problem: Problem, _resources: Resources, _earlier: Fits, _chosen: Chosen) -> Fits:
    """Lets the blend shrink toward guessing the mean."""
    recency, folds = problem.recency(), folds_and_whole(problem)
    means = [float(np.average(problem.targets[train], weights=recency[train])) for train, _ in folds]
    out_of_block = np.repeat(means, [len(valid) for _, valid in folds])
    return {"mean": CrossFit(constant(means[-1], problem.inputs), out_of_block)}


FAMILIES = {
    "formula": Family(formula.members),
    "linear": Family(linear.members, fewest_results=20),
    "sparse": Family(sparse.members, fewest_results=20),
    "process": Family(process.members, fewest_results=SOME_RESULTS, least_weight=0.03),
    "trees": Family(trees.members, fewest_results=80, takes_composites=False, least_weight=0.03),
    "recurrent": Family(recurrent.members, fewest_results=250, takes_composites=False, least_weight=0.03),
    "mean": Family(_mean, fewest_results=SOME_RESULTS, share=0.0),
}
