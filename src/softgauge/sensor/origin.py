"""What a sensor remembers of the data it was fitted on, so that later data is read and checked alike."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from softgauge.errors import UserError
from softgauge.historian.options import ReadOptions
from softgauge.signals import Samples, fold_tag, format_duration, match_tag


@dataclass(frozen=True)
class Origin:
    reading: ReadOptions
    utc: bool
    on_change: bool
    units: Mapping[str, str]
    sample_interval: int
    """The usual time between the data's rows."""

    def differences(self, samples: Samples) -> list[str]:
        """A sentence for each unit or period that is not what it was."""
        notes = []
        for tag, unit in self.units.items():
            now = samples.units.get(match_tag(tag, samples.tags) or "", unit)
            if fold_tag(now) != fold_tag(unit):
                notes.append(f"{tag} is in {now} here, but was in {unit} for the fit. Nothing is converted.")
        interval = sample_interval(samples)
        if interval and not samples.on_change and not 0.8 < interval / self.sample_interval < 1.25:
            notes.append(
                f"The data's period is {format_duration(interval)}, but was "
                f"{format_duration(self.sample_interval)} for the fit. Estimates keep the sensor's period."
            )
        return notes


def sample_interval(samples: Samples) -> int:
    times = samples.block.times
    return int(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else 0


def require_times(samples: Samples) -> None:
    if not samples.timed:
        raise UserError(
            "The data has no times, so lab results cannot be placed in it. Add a time column, or put the "
            "results in a column of the data."
        )
