"""Whether the results' times are on the plant's clock, judged by when the tags match them best."""

from dataclasses import dataclass

import numpy as np

from softgauge.clean.wiring import Filled
from softgauge.core.arrays import Floats, Ints
from softgauge.core.resampling import TINY
from softgauge.core.samples import LabResults
from softgauge.core.times import HOUR, MINUTE, format_duration, rows_at
from softgauge.fitting import FEWEST_TO_SPLIT, SAMPLE_SIZE
from softgauge.fitting.data.results import gross_errors
from softgauge.fitting.learning import Past
from softgauge.historian.options import parse_offset

_STEP = 15 * MINUTE
_MOST_SHIFT = 14 * HOUR
"""Time zones lie whole quarter hours apart, and none is further than this from UTC."""
_MOST_TAGS = 12
_RESULTS_PER_TAG = 5
"""These two limit the tags of each regression, so that it cannot match a wrong shift by overfitting."""
_EVIDENCE = 20.0
"""Twice the log of a likelihood ratio, which the best of a hundred shifts seldom reaches by chance."""
_CLEARLY_LESS = 0.8
"""A mean squared error must fall to this share to matter, however many results make the fall significant."""


@dataclass(frozen=True)
class ClockShift:
    """A finding that the results match the tags of another time far better than those of their own."""

    late: int
    """How long after the matching tags the results are stamped. Negative if before."""
    setting: str
    """The settings that would take the shift away, in words."""

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"

    @property
    def is_early(self) -> bool:
        """Early stamps must be wrong, since no process acts on a sample that is already taken."""
        return self.late < 0

    @property
    def finding(self) -> str:
        amount = format_duration(abs(self.late))
        if self.is_early:
            return f"The lab's clock may be {amount} early: its results match the tags of {amount} later."
        return f"Every tag acts {amount} before a result, which is taken for the process's dead time."

    @property
    def remedy(self) -> str:
        if self.is_early:
            return f"Give {self.setting}."
        return f"Only if you know the lab's clock to be that late, give {self.setting}."


def find_clock_shift(past: Past, tags: list[str]) -> ClockShift | None:
    """The shift of the results' clock, if they have one. `tags` has the most relevant first."""
    dataset = past.dataset
    sources = dataset.sources
    period = dataset.grid.period
    results = past.results()
    if not tags or not dataset.samples.timed or len(results) < 2 * FEWEST_TO_SPLIT:
        return None
    if sources.lab is None and np.median(np.diff(results.sampled)) < 2 * period:
        return None  # A target that is logged in every row shares the tags' clock.
    rows = past.filled(dataset.wiring.keeping(tags[: 2 * _MOST_TAGS]))
    late = _lateness(rows, results[~gross_errors(results.values)][-SAMPLE_SIZE // 2 :], period)
    stated = sources.reading.lab_offset
    given = parse_offset(stated) if stated else 0
    # A stated offset settles that the process is slow, unless it has itself made the results late.
    if not late or (stated and late > 0 and not 0 < given <= late):
        return None
    offset = given - late
    setting = f"`lab_offset={'-' if offset < 0 else ''}{format_duration(abs(offset))}`"
    return ClockShift(late, setting + (", with the results as `lab=`" if sources.lab is None else ""))


def _lateness(rows: Filled, results: LabResults, period: int) -> int:
    """The shift at which the tags together match the results clearly best, if those on time add nothing.

    The regressions are on changes from result to result, because slow drift matches at any shift.
    """
    step = period * max(1, round(_STEP / period))
    steps = min(_MOST_SHIFT, int(np.ptp(rows.times)) // 6) // step  # Most results must keep their rows.
    shifts = step * np.arange(-steps, steps + 1)
    moves = np.diff(results.values)
    times = results.times_within(period)
    tags_used = np.clip(len(moves) // _RESULTS_PER_TAG, 2, _MOST_TAGS)
    tables = []
    for shift in shifts:
        changes = _changes(rows, times - shift)
        tables.append(changes[:, np.argsort(-np.abs(moves @ changes), kind="stable")[:tags_used]])
    errors = np.array([_mean_squared_error(table, moves) for table in tables])

    best = errors.argmin()
    on_time = min(np.flatnonzero(np.abs(shifts) <= _STEP), key=errors.item)
    ratio = errors[best] / errors[on_time]
    if ratio > _CLEARLY_LESS or -len(moves) * np.log(ratio) < _EVIDENCE:
        return 0
    if _mean_squared_error(np.hstack([tables[best], tables[on_time]]), moves) < _CLEARLY_LESS * errors[best]:
        return 0
    whole_hours = HOUR * round(shifts[best] / HOUR)  # Clocks are mostly out by whole hours.
    return whole_hours if abs(whole_hours - shifts[best]) <= _STEP else int(shifts[best])


def _changes(rows: Filled, times: Ints) -> Floats:
    """Standardised changes [results - 1, tags] of each tag's running mean over `times` [results, parts].

    They are zero where a tag is unknown or the plant is stopped.
    """
    index, has_row = rows_at(rows.times, times)
    values = rows.values[index]
    known = (has_row & (rows.running[index] == 1))[..., None] & ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(np.diff(values.sum(axis=1, where=known) / known.sum(axis=1), axis=0))
    return changes / np.sqrt(np.mean(changes**2, axis=0)).clip(TINY)


def _mean_squared_error(table: Floats, moves: Floats) -> float:
    """The residual variance of least squares for `moves` [rows] on `table` [rows, columns]."""
    errors = moves - table @ np.linalg.lstsq(table, moves)[0]
    return max(float(errors @ errors) / max(len(moves) - table.shape[1], 1), TINY)
