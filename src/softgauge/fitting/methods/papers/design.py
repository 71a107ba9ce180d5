"""From a recipe's network, the budget and the [network] and [search] sections to a method."""

import math
from dataclasses import dataclass, replace
from typing import Any

from softgauge.core.errors import UserError
from softgauge.fitting.method import Method
from softgauge.fitting.methods.papers.fixed import FixedNetwork
from softgauge.fitting.methods.papers.searched import GENES, Chromosome, SearchedNetwork, changed
from softgauge.fitting.settings import Ranges, Sampler, Settings
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Schedule
from softgauge.search.plan import Plan

_PATIENCE = 6
"""Epochs without a better score, after which a trial stops."""
_SCHEDULE = Schedule(
    epochs=30,
    learning_rate=3e-3,
    dropout=0.2,
    weight_decay=0.3,
    huber=1.0,
    zero_output=True,
    average=3.0,
    input_noise=0.05,
)
_FOCUS = 1.5


@dataclass(frozen=True)
class Size:
    """What a budget buys. docs/papers.md has the same table."""

    population: int
    generations: int
    trial_windows: int
    windows_per_epoch: int
    validation_windows: int
    seeds: int
    dropout_sweep: tuple[float, ...]


SIZES = {
    "quick": Size(8, 3, 256, 1024, 512, 1, (0.0, 0.2, 0.4)),
    "normal": Size(12, 6, 512, 2048, 1024, 3, (0.0, 0.2, 0.4)),
    "thorough": Size(30, 20, 2048, 8192, 4096, 5, (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)),
}


@dataclass(frozen=True)
class Design:
    """A recipe's network, and how it is searched."""

    shape: Architecture
    """The network that is trained where nothing is searched."""
    sampler: Sampler
    ranges: Ranges

    @property
    def sections(self) -> tuple[str, ...]:
        """The tables of the settings that have an effect."""
        return ("network",) if self.sampler == "none" else ("network", "search")

    def method(self, settings: Settings) -> Method:
        """With the budget's sizes, and the settings' [network] and [search] over the recipe's own."""
        size = SIZES[settings.budget]
        fixed = settings.network.given() if settings.network else {}
        search = settings.search.given() if settings.search else {}
        sampler = search.pop("method", self.sampler)
        # One network is cheap, and its validation error can fall again after a long pause.
        patience = _PATIENCE if sampler != "none" and search.get("prune", True) else None
        schedule = replace(_SCHEDULE, patience=patience, max_windows=size.windows_per_epoch)
        network = changed(
            FixedNetwork(self.shape, schedule, _FOCUS, size.validation_windows, size.seeds), fixed
        )
        if sampler == "none":
            if search:
                raise UserError(
                    f"`search.{next(iter(search))}=` has no effect, since nothing is searched.",
                    'Remove it, or give a search such as `search.method="pso"`.',
                )
            return network
        ranges = search.pop("ranges", Ranges()).given()
        # Whoever gives a window means rows, unless they also give a stride.
        stretches = not {"window", "stride"} & {*ranges, *fixed}
        chromosome = Chromosome(network, self._ranges(ranges, fixed), stretches)
        rates = search.pop("dropout_sweep", () if "dropout" in fixed else size.dropout_sweep)
        plan = _plan(sampler, search, size, settings.seed)
        return SearchedNetwork(chromosome, plan, rates, fixed.get("windows_per_epoch", size.trial_windows))

    def _ranges(self, given: dict[str, Any], fixed: dict[str, Any]) -> Ranges:
        pinned = {gene: part for part, genes in GENES.items() if part in fixed for gene in genes}
        both = [gene for gene in given if gene in pinned]
        if both:
            raise UserError(
                f"`network.{pinned[both[0]]}=` fixes what `search.ranges.{both[0]}=` would search.",
                "Remove one of them.",
            )
        ranges = {gene: pair for gene, pair in (self.ranges.given() | given).items() if gene not in pinned}
        if not ranges:
            raise UserError("`network=` leaves nothing to search.", 'Set `search.method="none"`.')
        return Ranges(**ranges)


def _plan(sampler: str, given: dict[str, Any], size: Size, seed: int) -> Plan:
    if "sqp_rounds" in given and sampler != "hga":
        raise UserError(f'`search.sqp_rounds=` needs `search.method="hga"`, not "{sampler}".', "Remove it.")
    usual: dict[str, Any] = {"population": size.population, "generations": size.generations}
    if "max_trainings" in given:
        # The cap ends the search, unless nine proposals in ten are repeats.
        usual["generations"] = 10 * math.ceil(given["max_trainings"] / (usual | given)["population"])
    return Plan(sampler, seed=seed, **(usual | given))
