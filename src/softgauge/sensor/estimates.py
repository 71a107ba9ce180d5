"""What a sensor gives out: for each row a time, an estimate, its interval, its quality and the reason."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from softgauge.core.arrays import Floats, Ints, Texts, rows_since_start
from softgauge.core.samples import Quality
from softgauge.core.times import time_column
from softgauge.correction.outcomes import Outcome
from softgauge.limits import Distribution
from softgauge.sensor.quality import STOPPED

if TYPE_CHECKING:
    import pandas as pd

FORECAST_FOR = "forecast_for"
"""The column with the time that a forecast is for."""
_LISTED_REJECTIONS = 5


@dataclass(frozen=True)
class Estimates:
    """Arrays are [rows]. Values are in the target's unit, and NaN where the quality is bad."""

    times: Ints
    estimate: Floats
    lower: Floats
    upper: Floats
    lower_90: Floats
    upper_90: Floats
    """The 90% interval, whatever the user's level, and not cut off at the target's bounds."""
    present: Floats
    """The target as it is now, which is the estimate itself unless that is a forecast."""
    uncorrected: Floats
    """The estimate from the inputs alone. Its difference from `estimate` is the bias."""
    quality: Texts
    reason: Texts
    flags: np.ndarray
    """The cleaner's `Flag` bits [rows, inputs]."""
    outcomes: tuple[Outcome, ...]
    """What became of the lab results that came due in these rows."""

    @classmethod
    def none(cls, inputs: int) -> "Estimates":
        """No rows, from a sensor with so many inputs."""
        arrays: dict[str, Any] = dict.fromkeys(_ARRAYS, np.zeros(0))
        arrays["times"] = np.zeros(0, np.int64)
        arrays["quality"] = arrays["reason"] = np.zeros(0, object)
        arrays["flags"] = np.zeros((0, inputs), np.uint8)
        return cls(**arrays, outcomes=())

    def __len__(self) -> int:
        return len(self.times)

    @property
    def distribution(self) -> Distribution:
        """What limits are judged on."""
        return Distribution(self.estimate, self.lower_90, self.upper_90)

    def since(self, time: int) -> "Estimates":
        """The rows and outcomes from that time on."""
        start = self.times.searchsorted(time)
        arrays = {name: getattr(self, name)[start:] for name in _ARRAYS}
        outcomes = tuple(outcome for outcome in self.outcomes if outcome.time >= time)
        return Estimates(**arrays, outcomes=outcomes)

    def when_due(self, horizon: int, period: int) -> "Estimates":
        """Forecasts, each moved to the row that it is for. None is moved across a stop or a gap."""
        if not horizon:
            return self
        stopped = self.reason == STOPPED
        age = rows_since_start(np.diff(self.times, prepend=0) != period, stopped)
        has_forecast = age >= horizon // period
        made = np.flatnonzero(has_forecast) - horizon // period
        blanks = dict.fromkeys(_ARRAYS, np.nan) | {
            "quality": Quality.BAD.value,
            "reason": "no forecast was made",
        }
        arrays = {}
        for name in blanks.keys() - {"times", "flags"}:
            column = getattr(self, name)
            arrays[name] = np.full_like(column, blanks[name])
            arrays[name][has_forecast] = column[made]
        arrays["reason"][stopped] = STOPPED
        return replace(self, **arrays)

    def lab_notes(self, given: int, utc: bool, zone: str | None = None) -> list[str]:
        """Sentences that say what became of the lab results, of which so many were `given`."""
        due = [outcome for outcome in self.outcomes if not outcome.revised]
        revised = {outcome.sampled: outcome for outcome in self.outcomes if outcome.revised}
        final = [revised.get(outcome.sampled, outcome) for outcome in due]
        rejected = [outcome for outcome in final if outcome.rejection]
        counts = f"{len(due) - len(rejected):,} applied, {len(rejected):,} rejected, {given - len(due):,}"
        notes = [f"Lab results: {counts} not yet due at the end of the data."] if given else []
        rejected.sort(key=lambda outcome: outcome.estimate is None)  # A slip says more than a missing row.
        for outcome in rejected[:_LISTED_REJECTIONS]:
            when = time_column(np.array([outcome.sampled]), utc, zone)[0]
            notes.append(f"The result {outcome.value:g} of {when} was rejected: {outcome.rejection}.")
        return notes

    def frame(self, utc: bool, zone: str | None = None) -> "pd.DataFrame":
        """The table that users get: time, estimate, lower, upper, quality and reason."""
        import pandas as pd  # Slow to import, and a sensor can be loaded and stepped without it.

        columns = {name: getattr(self, name) for name in ("estimate", "lower", "upper", "quality", "reason")}
        frame = pd.DataFrame({"time": time_column(self.times, utc, zone), **columns})
        return frame.astype({"quality": "str", "reason": "str"})


_ARRAYS = [field.name for field in fields(Estimates) if field.name != "outcomes"]


def joined(parts: Sequence[Estimates]) -> Estimates:
    """Successive parts as one."""
    if len(parts) == 1:
        return parts[0]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
    return Estimates(**arrays, outcomes=tuple(outcome for part in parts for outcome in part.outcomes))
