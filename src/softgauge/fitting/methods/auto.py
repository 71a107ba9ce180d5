"""`auto`: cross-fit every family's members over blocks of time, and blend them by stacking."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.resampling import BLOCKS
from softgauge.fitting import EPSILON, FEW_RESULTS, PLENTY
from softgauge.fitting.families import (
    Chosen,
    CrossFit,
    Family,
    Fits,
    formula,
    linear,
    process,
    recurrent,
    trees,
)
from softgauge.fitting.method import Learned, Resources
from softgauge.fitting.training_set import TrainingSet, folds_and_whole
from softgauge.models.blend import Member, Model, stacking_weights
from softgauge.models.evidence import FEWEST_TO_LEARN
from softgauge.models.windows import constant

_MOST_EXAMPLES = 40_000
_QUICK_BLOCKS = 3
"""These bound the time. The quick budget also takes half the examples."""
_LEAST_WEIGHT = 0.03
"""A member that is slow in service must earn this much weight."""
_SHRINKAGE = 0.6
"""The pull of the weights toward their shares, in units of the best member's squared error."""
_CHANCE_RESULTS = 15
"""Among about this many results the members' order is mostly luck, so n results add 15 / n to the pull."""


def _mean_member(training: TrainingSet, *_: object) -> Fits:
    """The member "mean", which lets the blend shrink toward guessing the mean."""
    means = [training.weights(train) @ training.targets[train] for train, _ in folds_and_whole(training)]
    models = [constant(float(mean), training.inputs) for mean in means]
    return {"mean": CrossFit(models[-1], training.out_of_block(models))}


FAMILIES = {
    "formula": Family(formula.members),
    "linear": Family(lambda training, *_: {"linear": linear.cross_fit_linear(training)}, FEW_RESULTS),
    "sparse": Family(lambda training, *_: {"sparse": linear.cross_fit_sparse(training)}, FEW_RESULTS),
    "process": Family(process.members, FEWEST_TO_LEARN, least_weight=_LEAST_WEIGHT),
    "trees": Family(trees.members, 4 * FEW_RESULTS, takes_composites=False, least_weight=_LEAST_WEIGHT),
    "recurrent": Family(recurrent.members, PLENTY // 2, takes_composites=False, least_weight=_LEAST_WEIGHT),
    "mean": Family(_mean_member, FEWEST_TO_LEARN, share=0.0),
}
"""Every family, in the order in which they are fitted. The more flexible need more results."""


@dataclass(frozen=True)
class Auto:
    """The default method: a blend of every family that the results can support."""

    chosen: Chosen = None

    @property
    def window(self) -> int:
        return max((setting["window"] for setting in (self.chosen or {}).values()), default=1)

    @property
    def unsearched(self) -> "Auto":
        """With no hyperparameters chosen, the families that need a search give no members."""
        return Auto({})

    def learn(self, training: TrainingSet, resources: Resources) -> Learned:
        if resources.settings.budget == "quick" and len(training) >= PLENTY:
            sample = replace(training.thinned(_MOST_EXAMPLES // 2), blocks=_QUICK_BLOCKS)
        else:
            sample = training.thinned(_MOST_EXAMPLES)
        fits: dict[str, CrossFit[Model]] = {}
        families: list[Family] = []  # One for each member.
        for family in FAMILIES.values():
            if len(sample) >= family.fewest_results and (
                family.takes_composites or not sample.has_composites
            ):
                members = family.fit(sample, resources, fits, self.chosen)
                fits |= members
                families += [family] * len(members)
        if not fits:
            raise UserError(
                f"`pump=` gives a density, and these {len(training)} results do not look like one.",
                "Set `pump.density_unit=`, or give more results.",
            )
        estimates = np.column_stack([fit.out_of_block for fit in fits.values()])
        weights = _blend_weights(sample, estimates, np.array([family.share for family in families]))
        kept = weights >= [family.least_weight for family in families]
        weights /= weights[kept].sum()
        blend = map(Member, fits, weights.tolist(), (fit.model for fit in fits.values()))
        chosen = {name: fit.setting for name, fit in fits.items() if fit.setting}
        formula_fit = fits.get("formula")
        return Learned(
            members=tuple(compress(blend, kept)),
            held_out=training.ends.searchsorted(sample.ends),
            estimates=estimates[:, kept],
            chosen=chosen,
            curve=next((fit.curve for fit in fits.values() if fit.curve), None),
            search=next((fit.search for fit in fits.values() if fit.search), None),
            refit=Auto(chosen),
            formula=formula_fit.model if isinstance(formula_fit, formula.FormulaFit) else None,
        )


def _blend_weights(training: TrainingSet, estimates: Floats, shares: Floats) -> Floats:
    """Least squares on the simplex for `estimates` [examples, members], shrunk toward `shares` [members]."""
    if len(shares) == 1:
        return np.ones(1)
    prior = shares / shares.sum()
    errors = estimates - training.targets[:, None]
    recency = training.recency()
    products = np.zeros((len(prior), len(prior)))
    for block in np.array_split(np.arange(len(training)), np.clip(len(training) // BLOCKS, 1, BLOCKS)):
        # A block's mean error is a single piece of evidence, however many rows repeat it, so it counts half.
        in_block = errors[block] - errors[block].mean(axis=0) / 2
        # One upset must not choose the weights, so each block is scaled by the prior blend's error in it.
        block_error = np.mean((in_block @ prior) ** 2) + EPSILON
        products += in_block.T @ (in_block * recency[block, None]) / block_error
    products /= products.diagonal().min() + EPSILON
    shrinkage = _SHRINKAGE + _CHANCE_RESULTS * (1 + training.hidden_variance) / len(training)
    return stacking_weights(products, prior, shrinkage)
