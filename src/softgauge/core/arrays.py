"""Array types, tables of arrays, and scans down the rows that continue from one block to the next."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from softgauge.core.storage import StoredArray

Floats = Annotated[NDArray[np.float64], StoredArray]
Floats32 = Annotated[NDArray[np.float32], StoredArray]
Floats16 = Annotated[NDArray[np.float16], StoredArray]
Ints = Annotated[NDArray[np.int64], StoredArray]
Bools = Annotated[NDArray[np.bool_], StoredArray]
Texts = NDArray[np.object_]


@dataclass(frozen=True)
class Columns:
    """The base of a table: a frozen dataclass whose fields are arrays with the same number of rows."""

    def __len__(self) -> int:
        first = next(iter(self.__dataclass_fields__))
        return len(getattr(self, first))

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(column[rows] for column in self._columns()))

    @classmethod
    def joined(cls, *tables: Self) -> Self:
        """The tables' rows, one table after another. It is a copy, so it keeps no larger array in memory."""
        return cls(*map(np.concatenate, zip(*map(cls._columns, tables), strict=True)))

    def fill(self, rows: Ints | Bools, other: Self) -> None:
        """Overwrite these rows with all the rows of another table."""
        for column, values in zip(self._columns(), other._columns(), strict=True):
            column[rows] = values

    def _columns(self) -> list[NDArray[Any]]:
        return [getattr(self, name) for name in self.__dataclass_fields__]


def forward_fill(values: NDArray[Any], usable: Bools, before: NDArray[Any] | float) -> NDArray[Any]:
    """The values [rows, tags], each replaced by the latest `usable` one in its column.

    `before` [tags] stands in until a column has a usable value.
    """
    if usable.all():
        return values
    source_rows = np.where(usable, np.arange(len(usable))[:, None], -1)
    np.maximum.accumulate(source_rows, axis=0, out=source_rows)
    return np.where(source_rows >= 0, np.take_along_axis(values, source_rows, axis=0), before)


def previous_rows(values: NDArray[Any], before: NDArray[Any]) -> NDArray[Any]:
    """The row before each row of `values` [rows, tags]. For the first row, that is `before` [tags]."""
    return np.concatenate([before[None], values[:-1]])


def run_length(flags: Bools, before: Ints | int) -> Ints:
    """For how many consecutive rows each flag [rows, tags] has been set, continuing the counts `before`."""
    rows = np.arange(len(flags))[:, None]
    last_clear = np.where(flags, -1 - before, rows)
    np.maximum.accumulate(last_clear, axis=0, out=last_clear)
    return np.subtract(rows, last_clear, out=last_clear)


def rows_since_start(first: Bools, stopped: Bools, before: int = 0) -> Ints:
    """The number of rows [rows] since the last gap or stop, continuing the count `before`; -1 in a stop.

    `first` marks the first row after each gap.
    """
    rows = np.arange(len(first))
    starts = np.where(stopped, rows + 1, np.where(first, rows, -before))
    return rows - np.maximum.accumulate(starts)


def true_runs(flags: Bools) -> Ints:
    """The start and the exclusive stop [runs, 2] of each run of set flags [rows]."""
    padded = np.concatenate([[False], flags, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
