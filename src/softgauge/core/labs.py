"""Lab results, and when each one starts to count."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softgauge.core.signals import Bools, Floats, Ints
from softgauge.core.times import NEVER, NO_TIME, values_at

_ARRAYS = ("sampled", "values", "available", "spans")
_TIMES_IN_A_SPAN = 48


@dataclass(frozen=True)
class LabResults:
    """Values of the target, from a lab sheet, a logged column or an operator. Arrays are [results]."""

    sampled: Ints
    values: Floats
    available: Ints
    """No estimate before this time may use the result. `NO_TIME` where the source does not say."""
    spans: Ints
    """A composite is the mean over this span, which ends at its sampling time. Zero for a grab sample."""
    unit: str = ""
    notes: tuple[str, ...] = ()
    """Inferences and counts to announce to the user, one sentence each."""

    @classmethod
    def of(
        cls,
        sampled: ArrayLike,
        values: ArrayLike,
        available: ArrayLike = NO_TIME,
        unit: str = "",
        spans: ArrayLike = 0,
    ) -> "LabResults":
        times = np.asarray(sampled, np.int64)
        available, spans = (np.full(len(times), each, np.int64) for each in (available, spans))
        return cls(times, np.asarray(values, float), available, spans, unit)

    def __len__(self) -> int:
        return len(self.sampled)

    def __getitem__(self, chosen: slice | Bools | Ints) -> "LabResults":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _ARRAYS})

    def __add__(self, other: "LabResults") -> "LabResults":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _ARRAYS
        }
        return replace(self, **arrays, unit=self.unit or other.unit)

    @property
    def middles(self) -> Ints:
        return self.sampled - self.spans // 2

    def times_within(self, period: int) -> Ints:
        """[results, parts]: times evenly spread over each span, a whole number of periods before its end."""
        parts = _TIMES_IN_A_SPAN if self.spans.any() else 1
        return self.sampled[:, None] - period * (self.spans[:, None] // period * np.arange(parts) // parts)

    def means_of(self, times: Ints, column: Floats) -> Floats:
        """What each result would be, if it were taken from the finite values of these rows. Otherwise NaN.

        The results are at the times of their rows.
        """
        found = values_at(times, column, self.sampled)
        stops = times.searchsorted(self.sampled, side="right")
        starts = times.searchsorted(self.sampled - self.spans, side="right")
        for place in np.flatnonzero(self.spans):
            values = column[starts[place] : stops[place]]
            found[place] = np.nanmean(values) if np.isfinite(values).any() else np.nan
        return found

    def last_rows(self, times: Ints, wanted: Bools, period: int) -> tuple[Ints, Bools]:
        """The last `wanted` row that each result was taken from, and whether it has one.

        The results are at the times of their rows. A composite's shift may end in a stop or a gap, but half
        of its span must have rows.
        """
        if not len(places := np.flatnonzero(wanted)):
            return np.zeros(len(self), np.int64), np.zeros(len(self), bool)
        stops = times.searchsorted(self.sampled, side="right")
        starts = times.searchsorted(self.sampled - np.maximum(self.spans, 1), side="right")
        last = places[np.maximum(places.searchsorted(stops) - 1, 0)]
        return last, (starts <= last) & (last < stops) & (2 * (stops - starts) * period >= self.spans)

    def arriving(self, delay: int | None) -> "LabResults":
        """A result counts from its `available_at`, else after `delay`, else from the next sampling time.

        The results are in order of sampling.
        """
        unknown, notes = self.available == NO_TIME, self.notes
        if delay is not None:
            assumed = self.sampled + delay
        else:
            assumed = np.r_[self.sampled, NEVER][self.sampled.searchsorted(self.sampled, side="right")]
            if unknown.any():
                notes += (
                    "With no `lab_delay=`, each lab result counts from the next result's sampling time.",
                )
        return replace(self, available=np.where(unknown, assumed, self.available), notes=notes)


NO_RESULTS = LabResults.of([], [])
