"""Column-wise scans that continue from one block to the next."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softgauge.core.signals import Bools, Ints

_CELLS_A_FLAG, _CELLS_TO_START = 5, 4000
"""What following the set cells alone costs, in cells of a scan."""
_LONG = 8


def latest(values: NDArray[Any], usable: Bools, before: NDArray[Any]) -> NDArray[Any]:
    """Each cell's latest usable value in its column [rows, tags], or `before` [tags] until there is one."""
    if np.count_nonzero(usable) == usable.size:
        return values
    if (runs := _few_runs(~usable)) is None:
        rows = np.maximum.accumulate(np.where(usable, np.arange(len(usable))[:, None], -1), axis=0)
        return np.where(rows >= 0, values[rows, np.arange(usable.shape[1])], before)
    (rows, tags, starts), found = runs, values.copy(order="K")
    found[rows, tags] = np.where(starts > 0, values[starts - 1, tags], before.take(tags, mode="clip"))
    return found


def run_length(flags: Bools, before: Ints) -> Ints:
    """How many rows in a row each flag [rows, tags] has been set, continuing the counts `before` [tags]."""
    if len(flags) == 1:
        return (before + 1) * flags
    if (runs := _few_runs(flags)) is None:
        rows = np.arange(len(flags))[:, None]
        return rows - np.maximum.accumulate(np.where(flags, -1 - before, rows), axis=0)
    (rows, tags, starts), lengths = runs, np.zeros_like(flags, np.int64)
    lengths[rows, tags] = rows + 1 - starts + before.take(tags, mode="clip") * (starts == 0)
    return lengths


def runs_beyond(flags: Bools, before: Ints, limits: Ints) -> tuple[Bools, Ints]:
    """Where the `run_length` is beyond each tag's limit, and what it is in the last row."""
    if len(flags) < 2 * _LONG or limits.min() < _LONG:
        lengths = run_length(flags, before)
        return lengths > limits, lengths[-1].copy()
    # Only in the few columns that have a long run are all the rows counted.
    long = flags
    for rows in 1, 2, 4:
        long = long[rows:] & long[:-rows]
    tags = (long.any(axis=0) | (before + _LONG > limits) & flags[0]).nonzero()[0]
    beyond, last = np.zeros_like(flags), run_length(flags[-_LONG:], 0 * before)[-1]
    lengths = run_length(flags[:, tags], before[tags])
    beyond[:, tags], last[tags] = lengths > limits[tags], lengths[-1]
    return beyond, last


def _few_runs(flags: Bools) -> tuple[Ints, Ints, Ints] | None:
    """Each set cell's row, its column, and the row at which its run starts. None where a scan is quicker."""
    if _CELLS_A_FLAG * np.count_nonzero(flags) + _CELLS_TO_START > flags.size:
        return None
    cells = np.flatnonzero(flags.T)
    tags = cells // len(flags)
    rows = cells - tags * len(flags)
    starts = rows == 0
    starts[:1], starts[1:] = True, starts[1:] | (cells[1:] - cells[:-1] > 1)
    return rows, tags, rows[starts][np.cumsum(starts) - 1]


def rows_since_start(first: Bools, stopped: Bools, before: int = 0) -> Ints:
    """Each row's count since the last gap or stop, continuing the count `before`. It is -1 in a stop."""
    number = np.arange(len(first))
    if not np.count_nonzero(first | stopped):
        return number + before
    return number - np.maximum.accumulate(np.where(stopped, number + 1, np.where(first, number, -before)))


def true_runs(flags: Bools) -> Ints:
    """Where each run of set flags starts, and the place after its end [runs, 2]."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
