"""The HGA-LSTM paper's chromosome (section 4.2): window, numbers of layers, and each layer's units."""

from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from softgauge.fitting.fixed import FixedNetwork
from softgauge.fitting.settings import Ranges
from softgauge.search.training import Setting

GENES = {
    "window": ("window",),
    "stride": ("stride",),
    "units": ("layers", "units"),
    "dense": ("dense_layers", "dense_units"),
    "learning_rate": ("learning_rate",),
}
"""For each part of a network that can be searched, the ranges that do it."""


@dataclass(frozen=True)
class Chromosome:
    base: FixedNetwork
    """Gives whatever has no range."""
    ranges: Ranges

    @property
    def window(self) -> int:
        """The rows that the longest window covers."""
        shape, ranges = self.base.architecture, self.ranges
        return max(ranges.window or [shape.window]) * max(ranges.stride or [shape.stride])

    def space(self) -> dict[str, BaseDistribution]:
        """Every possible layer has a gene for its units, which is silent while the layer is absent."""
        ranges = self.ranges.given()
        space: dict[str, BaseDistribution] = {
            name: IntDistribution(*ranges[name])
            for name in ("window", "stride", "layers", "dense_layers")
            if name in ranges
        }
        for layers, units in GENES["units"], GENES["dense"]:
            for depth in range(max(ranges.get(layers, [0]))):
                space[f"{units}_{depth + 1}"] = IntDistribution(*ranges[units])
        if "learning_rate" in ranges:
            low, high = ranges["learning_rate"]
            space["learning_rate"] = FloatDistribution(low, high, log=True)
        return space

    def decode(self, genes: dict[str, Any]) -> Setting:
        """Without the silent genes, so that two chromosomes of one network are one setting."""
        setting: Setting = {name: genes[name] for name in ("window", "stride") if name in genes}
        for part in "units", "dense":
            layers, units = GENES[part]
            if layers in genes:
                setting[part] = [genes[f"{units}_{depth + 1}"] for depth in range(genes[layers])]
        if "learning_rate" in genes:
            setting["learning_rate"] = float(f"{genes['learning_rate']:.2g}")
        return setting


def changed(network: FixedNetwork, setting: Setting) -> FixedNetwork:
    """The network with the setting's values in place of its own."""
    shape: Setting = {name: setting[name] for name in ("cell", "window", "stride") if name in setting}
    shape |= {name: tuple(setting[name]) for name in ("units", "dense") if name in setting}
    training = ("learning_rate", "dropout", "epochs", "batch", "patience")
    schedule = {name: setting[name] for name in training if name in setting}
    schedule["max_windows"] = setting.get("windows_per_epoch", network.schedule.max_windows)
    return FixedNetwork(
        replace(network.architecture, **shape),
        replace(network.schedule, **schedule),
        setting.get("validation_windows", network.validation_windows),
    )
