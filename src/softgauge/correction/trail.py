"""The recent rows, which a result that comes late is compared with."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from softgauge.core.packing import Stowed
from softgauge.core.signals import Bools, Floats, Floats16, Floats32, Ints
from softgauge.correction.clues import Clues, Reader
from softgauge.models.windows import Window, padded


@dataclass(frozen=True)
class Trail:
    """Arrays are [rows], or [rows, columns]. Estimates are scaled, and NaN where a row was bad."""

    times: Ints
    run: Ints
    first: Bools
    """The row starts a stretch."""
    inputs: Floats32
    off: Floats16
    blend: Floats
    doubt: Floats
    """`run`, `off`, `blend` and `doubt` are as in `Clues`."""
    shown: Floats
    """The corrected estimate."""

    @classmethod
    def empty(cls, inputs: int, members: int) -> "Trail":
        none, rows = np.zeros(0), np.zeros((0, inputs), np.float32)
        times, off = none.astype(np.int64), rows.astype(np.float16)
        return cls(times, times, none.astype(bool), rows, off, np.zeros((0, 1 + members)), none, none)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints) -> "Trail":
        return Trail(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, *parts: "Trail") -> "Trail":
        """Always a copy, even of one part, so that a slice does not keep its whole array in memory."""
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))

    def usable(self, start: int, stop: int) -> Ints:
        """Those of these rows that have an estimate."""
        return start + (~np.isnan(self.blend[start:stop, 0])).nonzero()[0]

    def clues(self, reader: Reader, rows: Ints) -> Clues:
        """What the correction knows of these rows, which are in rising order."""
        return self[rows].clues_from(reader, *self._windows(rows, reader.spans.window))

    def clues_from(
        self, reader: Reader, history: Floats32 | Window, ends: Ints, with_lags: bool = True
    ) -> Clues:
        """The same for all its rows, which lie at these `ends` of a history."""
        lags, formula, mode = reader.of_inputs(history, ends, with_lags)
        formula, off = reader.before_results(formula, self.blend), self.off.astype(np.float32)
        return Clues(self.times, self.run, lags, off, self.blend, formula, mode, self.doubt)

    def _windows(self, rows: Ints, window: int) -> tuple[Floats32, Ints]:
        start, stop = int(rows[0]) - window + 1, int(rows[-1]) + 1
        first = self.first[max(start, 0) : stop].copy()
        first[0], start = start < 0, max(start, 0)
        history, ends = padded(self.inputs[start:stop], first, window)
        return history, ends[rows - start]


@dataclass(frozen=True)
class Page:
    """Older rows of the trail."""

    last: int
    """The time of its last row."""
    count: int
    rows: Stowed[Trail]

    @classmethod
    def of(cls, rows: Trail) -> "Page":
        return cls(int(rows.times[-1]), len(rows), Stowed(Trail.joined(rows)))


def pages_since(pages: tuple[Page, ...], recent: Trail, time: int, window: int) -> tuple[Page, ...]:
    """The last pages that, with the `recent` rows, hold all rows from that time on and a window before."""
    place = bisect_left(pages, time, key=lambda page: page.last)
    lacking = window - int(recent.times.searchsorted(time))
    while place and lacking > 0:
        place -= 1
        lacking -= pages[place].count
    return pages[place:]
