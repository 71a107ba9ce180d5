"""Lab results, and when each one starts to count."""

from dataclasses import dataclass

import numpy as np

from softgauge.errors import UserError
from softgauge.historian.lab import NOT_GIVEN, LabSheet
from softgauge.historian.write import time_column
from softgauge.signals import Bools, Floats, Ints

NEVER = 2**62


@dataclass(frozen=True)
class Results:
    sampled: Ints
    values: Floats
    available: Ints
    """No estimate before this time may use the result."""

    def __len__(self) -> int:
        return len(self.sampled)

    def __getitem__(self, chosen: slice | Bools | Ints) -> "Results":
        return Results(self.sampled[chosen], self.values[chosen], self.available[chosen])

    def __add__(self, other: "Results") -> "Results":
        """Both sets, in order of arrival and then of sampling."""
        both = Results(*(np.concatenate([getattr(self, f), getattr(other, f)]) for f in self.__annotations__))
        return both[np.lexsort((both.sampled, both.available))]


NO_RESULTS = Results(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))


def one_result(sampled: int, value: float, available: int) -> Results:
    return Results(np.array([sampled], np.int64), np.array([value], float), np.array([available], np.int64))


def arrivals(sheet: LabSheet, delay: int | None, utc: bool = False) -> tuple[Results, tuple[str, ...]]:
    """A result counts from its `available_at`, else after `delay`, else from the next sampling time."""
    sampled = sheet.sampled
    given = np.full(len(sampled), NOT_GIVEN) if sheet.available is None else sheet.available
    open_ = given == NOT_GIVEN
    if (early := ~open_ & (given < sampled)).any():
        raise UserError(
            f"The lab result sampled at {time_column(sampled[early], utc)[0]} has an available_at before "
            "that time. Correct one of the two."
        )
    if delay is not None:
        return Results(sampled, sheet.values, np.where(open_, sampled + delay, given)), ()
    following = np.r_[sampled, NEVER][np.searchsorted(sampled, sampled, side="right")]
    note = "With no --lab-delay, each lab result counts from the next result's sampling time."
    return Results(sampled, sheet.values, np.where(open_, following, given)), (note,) * bool(open_.any())
