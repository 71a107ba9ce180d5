"""Array types, tables of arrays, and scans down the rows that continue from one block to the next.

Arrays [rows, tags] are best kept in column order, in which NumPy's inner loops run down the many rows.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
        return type(self)(*[column[rows] for column in self._columns()])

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


def stacked(earlier: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """The `earlier` rows and then the values [rows, tags], in column order."""
    rows = np.empty((len(earlier) + len(values), values.shape[1]), values.dtype, "F")
    rows[: len(earlier)] = earlier
    rows[len(earlier) :] = values
    return rows


def forward_fill(values: NDArray[Any], usable: Bools, before: NDArray[Any] | float) -> NDArray[Any]:
    """The values [rows, tags], each replaced by the latest `usable` one in its column.

    `before` [tags] stands in until a column has a usable value.
    """
    if usable.all():
        return values
    series = stacked(np.asarray(before)[None], values)
    cells = series.ravel("F")
    unusable, latest_usable = _runs(~np.broadcast_to(usable, values.shape))
    cells[unusable] = cells[latest_usable]
    return series[1:]


def previous_rows(values: NDArray[Any], before: NDArray[Any]) -> NDArray[Any]:
    """The row before each row of `values` [rows, tags]. For the first row, that is `before` [tags]."""
    return stacked(before[None], values[:-1])


def run_length(flags: Bools, before: Ints | int) -> Ints:
    """For how many consecutive rows each flag [rows, tags] has been set, continuing the counts `before`."""
    lengths = np.zeros((1 + len(flags), flags.shape[1]), np.int64, "F")
    lengths[0] = before
    cells = lengths.ravel("F")
    flagged, latest_clear = _runs(flags)
    cells[flagged] = cells[latest_clear] + (flagged - latest_clear)
    return lengths[1:]


def _runs(flags: Bools) -> tuple[Ints, Ints]:
    """The cell of each set flag [rows, tags], and the cell just before the run that it is in.

    Cells are numbered down one column after another, in a table with one more row on top.
    """
    cells = stacked(np.zeros((1, 1), bool), flags).ravel("F").nonzero()[0]
    before = cells - 1
    before[1:] *= before[1:] != cells[:-1]  # Zero within a run.
    return cells, np.maximum.accumulate(before)


def quantiles(values: Floats, shares: ArrayLike) -> Floats:
    """As `np.quantile` of finite values, in a third of its time: NumPy sorts faster than it selects."""
    ranks = np.arange(len(values), dtype=float)
    return np.interp(np.multiply(shares, len(values) - 1), ranks, np.sort(values))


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
