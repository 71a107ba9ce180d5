"""Lab sheets: a few results, each with the time its sample was taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Source, read_samples
from softgauge.signals import Floats, Ints

NOT_GIVEN = int(np.iinfo(np.int64).min)
"""In `LabSheet.available`: the sheet does not say when this result arrived."""


@dataclass(frozen=True)
class LabSheet:
    sampled: Ints
    values: Floats
    available: Ints | None = None
    unit: str | None = None
    notes: tuple[str, ...] = ()


def read_lab(
    source: Source | Sequence[Source],
    target: str,
    options: ReadOptions,
    *,
    utc: bool,
    fallback: ReadOptions | None = None,
) -> LabSheet:
    """The target's results, in order of sampling time."""
    samples = read_samples(source, options, fallback)
    block = samples.select(samples.tags if len(samples.tags) == 1 else [target])
    block = block[np.isfinite(block.values[:, 0])]
    return LabSheet(block.times, block.values[:, 0])
