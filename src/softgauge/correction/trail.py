"""The recent rows, which a result that comes late is compared with."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.signals import Bools, Floats, Floats32, Ints
from softgauge.correction.clues import Clues, Reader
from softgauge.models.windows import padded


@dataclass(frozen=True)
class Trail:
    """Arrays are [rows], or [rows, columns]. Estimates are scaled, and NaN where a row was bad."""

    times: Ints
    run: Ints
    first: Bools
    """The row starts a stretch."""
    inputs: Floats32
    off: Floats32
    blend: Floats
    doubt: Floats
    """`run`, and from `off` to here, as in `Clues`."""
    shown: Floats
    """The corrected estimate."""

    @classmethod
    def empty(cls, inputs: int, members: int) -> "Trail":
        none, rows = np.zeros(0), np.zeros((0, inputs), np.float32)
        times = none.astype(np.int64)
        return cls(times, times, none.astype(bool), rows, rows, np.zeros((0, 1 + members)), none, none)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Trail":
        return Trail(*(column[rows] for column in vars(self).values()))

    def __add__(self, later: "Trail") -> "Trail":
        return Trail(*map(np.concatenate, zip(vars(self).values(), vars(later).values(), strict=True)))

    def usable(self, start: int, stop: int) -> Ints:
        """Those of these rows that have an estimate."""
        return start + np.flatnonzero(~np.isnan(self.blend[start:stop, 0]))

    def clues(self, reader: Reader, rows: Ints) -> Clues:
        """Of rising `rows`."""
        clues = reader.read(*self._windows(rows, reader.spans.window), self.times[rows])
        clues = replace(clues, run=self.run[rows], off=self.off[rows], doubt=self.doubt[rows])
        return reader.with_blend(clues, self.blend[rows])

    def _windows(self, rows: Ints, window: int) -> tuple[Floats32, Ints]:
        if not len(rows):
            return self.inputs, rows
        start = max(0, int(rows[0]) - window + 1)
        start += int(np.flatnonzero(self.first[start : rows[0] + 1]).max(initial=0))
        first = np.concatenate([[True], self.first[start + 1 : rows[-1] + 1]])
        history, ends = padded(self.inputs[start : rows[-1] + 1], first, window)
        return history, ends[rows - start]
