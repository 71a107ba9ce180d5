"""Whether the results' times are on the plant's clock, judged by when the tags match them best."""

import numpy as np

from softgauge.clean.wiring import Filled
from softgauge.core.labs import LabResults
from softgauge.core.signals import Floats, Ints
from softgauge.core.times import HOUR, MINUTE, rows_at

_STEP = 15 * MINUTE
_LEAST_SHIFT = 30 * MINUTE
_MOST_SHIFT = 14 * HOUR
"""The furthest time zone."""
_FEWEST_RESULTS, _MOST_RESULTS = 16, 1000
_MOST_TAGS = 12
_EVIDENCE = 20.0
"""Twice the log of a likelihood ratio, which the best of a hundred shifts seldom reaches by chance."""
_CLEARLY_LESS = 0.8
"""Of the squared error."""


def lab_lateness(filled: Filled, results: LabResults, period: int) -> int | None:
    """How much later than the tags' clock the results seem stamped (negative if earlier), if clearly so.

    That is when the tags together match the results far better at one shift than on time, and those on time
    then add nothing. A process in which every tag has the same long dead time looks the same.
    `results` are at the times of their rows.
    """
    results, step = results[-_MOST_RESULTS:], period * max(1, round(_STEP / period))
    steps = int(min(_MOST_SHIFT, (filled.times[-1] - filled.times[0]) // 6) // step)
    if len(results) < _FEWEST_RESULTS:
        return None
    shifts, moves = step * np.arange(-steps, steps + 1), np.diff(results.values)
    tags = int(np.clip(len(moves) // 5, 2, _MOST_TAGS))
    # Changes from result to result, because slow drift matches at any shift.
    times = results.times_within(period)
    tables = [_changes(filled, times - shift) for shift in shifts]
    tables = [table[:, np.argsort(-np.abs(moves @ table), kind="stable")[:tags]] for table in tables]
    errors = np.array([_squared_error(table, moves) for table in tables])
    best, near = int(errors.argmin()), np.abs(shifts) < _LEAST_SHIFT
    on_time = int(np.flatnonzero(near)[errors[near].argmin()])
    gain = errors[best] / errors[on_time]
    if gain > _CLEARLY_LESS or -len(moves) * np.log(gain) < _EVIDENCE:
        return None
    with_both = _squared_error(np.hstack([tables[best], tables[on_time]]), moves)
    # No process makes a result lead its tags, so only a late clock has an innocent rival.
    if shifts[best] > 0 and with_both < _CLEARLY_LESS * errors[best]:
        return None
    hours = HOUR * round(shifts[best] / HOUR)  # Clocks are mostly out by whole hours.
    return hours if abs(hours - shifts[best]) <= _STEP else int(shifts[best])


def _changes(filled: Filled, times: Ints) -> Floats:
    """Standardised [results - 1, tags], of the means over `times` [results, parts] while the plant ran.

    They are zero where a tag is unknown.
    """
    rows, found = rows_at(filled.times, times)
    values = filled.values[rows]
    known = (found & (filled.running[rows] == 1))[..., None] & ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(np.diff(values.sum(axis=1, where=known) / known.sum(axis=1), axis=0))
    return changes / (np.sqrt(np.mean(changes**2, axis=0)) + 1e-300)


def _squared_error(table: Floats, moves: Floats) -> float:
    weights = np.linalg.solve(table.T @ table + 1e-3 * np.eye(table.shape[1]), table.T @ moves)
    return float(np.sum((moves - table @ weights) ** 2) / (len(moves) - table.shape[1])) + 1e-300
