"""The plant data that every package passes around: samples of tags, lab results, and the names of tags."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softgauge.core.arrays import Bools, Columns, Floats, Ints
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.times import NEVER, NO_TIME, values_at

BAD = np.inf
"""A reading that its source reported as bad. NaN is different: no entry was made at that time."""

_LAB_ARRAYS = ("sampled", "values", "available", "spans")
_COMPOSITE_TIMES = 48
"""A composite's span is represented by this many times: one every quarter of an hour in a 12-hour shift."""


class Quality(StrEnum):
    """How far an estimate can be trusted, in OPC's terms."""

    GOOD = "good"
    UNCERTAIN = "uncertain"
    BAD = "bad"


@dataclass(frozen=True)
class Block(Columns):
    """Samples of some tags, in time order."""

    times: Ints
    """Nanoseconds since 1970 [rows], strictly increasing."""
    values: Floats
    """The readings [rows, tags], with NaN for no entry and `BAD` for a bad reading."""


@dataclass(frozen=True)
class Samples:
    """An export as it was read: a block with the names of its tags, and what the reader found out."""

    block: Block
    tags: tuple[str, ...]
    utc: bool = False
    """Times are UTC, because the source or `timezone=` gave a zone. Otherwise they are as written."""
    timed: bool = True
    """False when the source had no times, so that its rows were numbered at a period."""
    on_change: bool = False
    """Each tag has entries of its own (a long or paired layout), so its value holds between them."""
    units: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Inferences and counts to announce to the user, one sentence each."""
    offsets_s: frozenset[int] = frozenset()
    """The offsets from UTC that the source's times were written with."""
    states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of each text tag's states. Its column holds their `codes.state_number`."""
    zone: str | None = None
    """The plant's time zone, in which UTC times are shown."""

    def columns(self, names: Iterable[str]) -> list[int]:
        """The column of each named tag."""
        column_of = {tag: column for column, tag in enumerate(self.tags)}
        return [column_of[find_tag(name, column_of)] for name in names]

    def select(self, names: Iterable[str]) -> Block:
        """A block of the named tags, in the order given."""
        return Block(self.block.times, self.block.values[:, self.columns(names)])

    def has_entry(self, names: Iterable[str]) -> Bools:
        """Whether any of the named tags has an entry, in each row."""
        return np.logical_not(np.isnan(self.block.values)[:, self.columns(names)].all(axis=1))

    def at(self, names: Iterable[str], times: Ints) -> Floats:
        """Each named tag's last good reading at these times [..., names], or NaN before its first."""
        held = []
        for column in self.columns(names):
            good = np.isfinite(self.block.values[:, column])
            readings = np.r_[np.nan, self.block.values[good, column]]
            held.append(readings[self.block.times[good].searchsorted(times, "right")])
        return np.stack(held, axis=-1)


def sample_interval(samples: Samples) -> int:
    """The median time between rows, in nanoseconds, or 0 with fewer than two rows."""
    intervals = np.diff(samples.block.times)
    return int(np.quantile(intervals, 0.5, method="lower")) if len(intervals) else 0


def require_times(samples: Samples) -> None:
    """Raise unless the samples have real times, against which lab results can be placed."""
    if not samples.timed:
        raise UserError(
            "The data has no times, so lab results cannot be placed in it.",
            "Add a time column, or put the results in a column of the data.",
        )


@dataclass(frozen=True)
class LabResults:
    """Values of the target, from a lab sheet, a logged column or an operator. Arrays are [results].

    The methods that take the times of rows expect results that `Grid.on_rows` has moved to such times.
    """

    sampled: Ints
    """When each sample was taken, or when a composite ended."""
    values: Floats
    available: Ints
    """No estimate before this time may use the result. It is `NO_TIME` where the source does not say."""
    spans: Ints
    """A composite is the mean over this many nanoseconds up to `sampled`. It is zero for a grab sample."""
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
        """Results from lists or arrays. One number for `available` or `spans` applies to all of them."""
        times = np.asarray(sampled, np.int64)
        return cls(
            times, np.asarray(values, float), np.full_like(times, available), np.full_like(times, spans), unit
        )

    def __len__(self) -> int:
        return len(self.sampled)

    def __getitem__(self, chosen: slice | Bools | Ints) -> "LabResults":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _LAB_ARRAYS})

    def __add__(self, other: "LabResults") -> "LabResults":
        arrays: dict[str, Any] = {
            name: np.append(getattr(self, name), getattr(other, name)) for name in _LAB_ARRAYS
        }
        return replace(self, **arrays, unit=self.unit or other.unit)

    @property
    def middles(self) -> Ints:
        """The middle of each composite's span, or a grab sample's time."""
        return self.sampled - self.spans // 2

    def times_within(self, period: int) -> Ints:
        """Times [results, parts] spread evenly over each span, a whole number of periods before its end."""
        parts = _COMPOSITE_TIMES if self.spans.any() else 1
        rows_back = self.spans[:, None] // period * np.arange(parts) // parts
        return self.sampled[:, None] - period * rows_back

    def means_of(self, times: Ints, column: Floats) -> Floats:
        """What a column [rows] gives for each result: its value then, or its mean over a composite's span.

        It is NaN where the column has no value for the result.
        """
        means = values_at(times, column, self.sampled)
        starts, stops = self._row_ranges(times)
        for result in np.flatnonzero(self.spans):
            values = column[starts[result] : stops[result]]
            means[result] = np.nanmean(values) if np.isfinite(values).any() else np.nan
        return means

    def last_rows(self, times: Ints, wanted: Bools, period: int) -> tuple[Ints, Bools]:
        """The last `wanted` row that each result was sampled from, and whether the result has such a row.

        A composite's shift may end in a stop or a gap, but half of its span must have rows.
        """
        wanted_rows = np.flatnonzero(wanted)
        if not len(wanted_rows):
            return np.zeros_like(self.sampled), np.zeros(len(self), bool)
        starts, stops = self._row_ranges(times)
        last = wanted_rows[np.maximum(wanted_rows.searchsorted(stops) - 1, 0)]
        half_covered = 2 * (stops - starts) * period >= self.spans
        return last, (starts <= last) & (last < stops) & half_covered

    def _row_ranges(self, times: Ints) -> Ints:
        """The start and the exclusive stop [2, results] of the rows that each result was sampled from."""
        return times.searchsorted([self.sampled - np.maximum(self.spans, 1), self.sampled], "right")

    def with_arrival_times(self, delay: int | None) -> "LabResults":
        """The results with every `available` time known. They must be in order of sampling.

        A result without one arrives `delay` after its sampling or, with no delay, at the next sampling time.
        """
        unknown = self.available == NO_TIME
        notes = self.notes
        if delay is not None:
            assumed = self.sampled + delay
        else:
            assumed = np.r_[self.sampled, NEVER][self.sampled.searchsorted(self.sampled, "right")]
            if unknown.any():
                notes += (
                    "With no `lab_delay=`, each lab result counts from the next result's sampling time.",
                )
        return replace(self, available=np.where(unknown, assumed, self.available), notes=notes)


NO_RESULTS = LabResults.of([], [])


@lru_cache(maxsize=4096)
def fold_tag(name: str) -> str:
    """The form in which tag names are compared: case and stray spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_tag(name: str, tags: Collection[str]) -> str | None:
    """The tag that `name` refers to, if any. An exact spelling wins."""
    if name in tags:
        return name
    folded = fold_tag(name)
    return next((tag for tag in tags if fold_tag(tag) == folded), None)


def find_tag(name: str, tags: Collection[str]) -> str:
    """The tag that `name` refers to. If there is none, the error offers the nearest names."""
    tag = match_tag(name, tags)
    if tag is None:
        raise UserError(f"The data has no tag {name!r}.", nearest_names(name, tags))
    return tag


def same_unit(one: str, other: str) -> bool:
    """Whether two units are spelled alike, apart from case and spaces."""
    return fold_tag(one).replace(" ", "") == fold_tag(other).replace(" ", "")
