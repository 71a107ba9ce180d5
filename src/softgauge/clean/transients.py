"""Sudden changes in a tag: a spike, which comes straight back, and a jump, which lasts.

`SpikeFilter` replaces a spike by the last accepted value. `JumpCheck` only reports.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softgauge.clean.flatline import LEARNING_ROWS
from softgauge.clean.scale import RARE, USUAL, Scale, capped, learn_scale
from softgauge.core.arrays import (
    Bools,
    Floats,
    Ints,
    forward_fill,
    previous_rows,
    quantiles,
    run_length,
    stacked,
    true_runs,
)
from softgauge.core.storage import stored_as
from softgauge.core.times import HOUR

OutlierRule = Literal["none", "3-sigma", "moving-median", "learned"]

LONGEST_SPIKE = 3
"""A reading that stays out for more rows than this is a new level."""
_MEDIAN_ROWS = 2 * LONGEST_SPIKE + 1
"""The shortest window whose median the longest spike cannot move."""
_SPIKE_FACTOR = 3.0
"""A spike is this many times as far from the median as nine in ten of the tag's readings are."""
_SUDDEN = 0.75
"""A spike covers this share of its limit in one row. The median lags a steep ramp too, which is no spike."""
_MOSTLY_SPIKES = 0.6
"""A tag is watched if this share of its sudden changes came straight back in training."""
_BACK = 0.5
"""A change has come back once over this share of it is undone."""

_JUMP_SPANS = (1, 6, 16)
"""A change is measured over each of these numbers of rows, so that a steep ramp counts as well as a step."""
_JUMP_MARGIN = 1.5
"""The factor from a quantile of the changes in training to a limit."""
_MOST_LEAP = 4
"""The leap limit is at most this many times the usual change, so that a few wild ones cannot disable it."""
_FEWEST_CHANGES = 30
"""A tag that changed less often in training has no limit."""
_SUSPECT_TIME, _FEWEST_SUSPECT_ROWS = 12 * HOUR, 24
"""A leap is suspect for a shift, in which lab results can show and correct what it did."""
_OUT_OF_STEP, _IN_STEP = 2.5, 1.0
"""Limits on a tag's standardised residual from the other tags."""


@dataclass(frozen=True)
class ThreeSigma:
    """Equation 14 of the HGA-LSTM paper: |z[t]| > 3, with the training mean and standard deviation."""

    kind: Literal["3-sigma"] = "3-sigma"

    @property
    def window(self) -> int:
        return 0

    def suspects(self, scores: Floats) -> Bools:
        return np.abs(scores) > 3


@dataclass(frozen=True)
class MovingMedian:
    """The PSO-GRU paper's rule, made causal: |z[t] - median| > deviations * std, of the window before t."""

    window: int = 70
    deviations: float = 5.0
    kind: Literal["moving-median"] = "moving-median"

    def suspects(self, scores: Floats) -> Bools:
        known = np.nan_to_num(scores)
        count, total, squares = map(self._trailing_sum, (~np.isnan(scores), known, known**2))
        mean, mean_square = (total, squares) / np.maximum(count, 1)
        # The floor keeps the first step of a flat, coarsely read tag from being a spike.
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0.02**2))
        now = scores[self.window :]
        # A median lies within one deviation of the mean, so few cells need theirs worked out.
        far = (np.abs(now - mean) > (self.deviations - 1) * deviation) & (count >= self.window // 4)
        if far.any():
            median = np.nanmedian(sliding_window_view(scores[:-1], self.window, axis=0)[far], axis=1)
            far[far] = np.abs(now[far] - median) > self.deviations * deviation[far]
        return far

    def _trailing_sum(self, values: Floats | Bools) -> Floats:
        sums = previous_rows(values.cumsum(axis=0), np.zeros(values.shape[1]))
        return sums[self.window :] - sums[: -self.window]


@dataclass(frozen=True)
class Hampel:
    """A causal Hampel filter with a learned scale: |z[t] - median(z[t-7], ..., z[t-1])| > limit."""

    limit: Floats
    """In standard deviations of each tag [watched tags]."""
    kind: Literal["short-median"] = "short-median"

    @property
    def window(self) -> int:
        return _MEDIAN_ROWS

    def suspects(self, scores: Floats) -> Bools:
        large_step = np.abs(scores[1:] - scores[:-1]) > _SUDDEN * self.limit
        # Only the few rows that closely follow a large step can be spikes, and need their median.
        suspects = large_step[_MEDIAN_ROWS - 1 :].copy("F")
        for age in range(1, LONGEST_SPIKE):
            suspects |= large_step[_MEDIAN_ROWS - 1 - age : -age]
        tags, rows = np.divmod(suspects.T.ravel().nonzero()[0], len(suspects))
        windows = scores[rows[:, None] + np.arange(_MEDIAN_ROWS + 1), tags[:, None]]
        suspects[rows, tags] = _median_distances(windows) > self.limit[tags]
        return suspects


def _median_distances(windows: Floats) -> Floats:
    """How far the last value of each window [windows, `_MEDIAN_ROWS` + 1] is from the median of the rest."""
    return np.abs(windows[:, -1] - np.sort(windows[:, :-1])[:, _MEDIAN_ROWS // 2])


@dataclass(frozen=True)
class SpikeState:
    """What the spike filter remembers of the rows so far, for the watched tags."""

    recent: Floats
    """The last z-scores [window, tags], NaN before the stretch began."""
    accepted: Floats
    """The last value that was no spike [tags]."""
    suspect_rows: Ints
    """How many of the last rows were suspect [tags]."""


@dataclass(frozen=True)
class SpikeFilter:
    """Holds the last accepted value through up to `LONGEST_SPIKE` suspect rows."""

    rule: ThreeSigma | MovingMedian | Hampel
    """Its `suspects` turns z-scores [window + rows, watched tags] into flags [rows, watched tags]."""
    scale: Scale
    """From values to z-scores."""
    watched: Bools
    """The tags [tags] that the filter applies to."""

    def start(self) -> SpikeState:
        tags = self.watched.sum()
        recent = np.full((self.rule.window, tags), np.nan)
        return SpikeState(recent, np.full(tags, np.nan), np.zeros(tags, np.int64))

    def apply(self, state: SpikeState, values: Floats) -> tuple[SpikeState, Floats, Bools]:
        """The values [rows, tags] of one stretch with their spikes replaced, and where that was done."""
        spikes = np.zeros_like(values, bool)
        if not self.watched.any():
            return state, values, spikes
        watched = values[:, self.watched]
        scores = stacked(state.recent, capped(self._watched_scale.apply(watched)))
        suspect_rows = run_length(self.rule.suspects(scores), state.suspect_rows)
        brief = (suspect_rows > 0) & (suspect_rows <= LONGEST_SPIKE)
        accepted = forward_fill(watched, ~brief, state.accepted)
        state = SpikeState(scores[len(values) :].copy(), accepted[-1].copy(), suspect_rows[-1].copy())
        replaced = brief & ~np.isnan(accepted)
        spikes[:, self.watched] = replaced
        cleaned = values.copy("F")
        cleaned.T[spikes.T] = accepted.T[replaced.T]
        return state, cleaned, spikes

    @cached_property
    def _watched_scale(self) -> Scale:
        return Scale(self.scale.offset[self.watched], self.scale.span[self.watched])


def learn_spike_filter(values: Floats, rule: OutlierRule) -> SpikeFilter:
    """The filter for training values [rows, tags]. The `learned` rule watches only the tags that spike."""
    scale = learn_scale(values, "z-score")
    if rule == "learned":
        columns = zip(values[-LEARNING_ROWS:].T, scale.offset, scale.span, strict=True)
        limits = np.array([_spike_limit(capped((column - mean) / std)) for column, mean, std in columns])
        return SpikeFilter(Hampel(limits[limits > 0]), scale, limits > 0)
    watched = np.full(values.shape[1], rule != "none")
    return SpikeFilter(ThreeSigma() if rule == "3-sigma" else MovingMedian(), scale, watched)


def _spike_limit(scores: Floats) -> float:
    """One tag's Hampel limit, or zero if its sudden changes last: a hold would only delay those."""
    if len(scores) <= 10 * _MEDIAN_ROWS:
        return 0.0
    distances = _median_distances(sliding_window_view(scores[:-LONGEST_SPIKE], _MEDIAN_ROWS + 1))
    if not (distances > 0).any():
        return 0.0
    limit = _SPIKE_FACTOR * float(quantiles(distances[distances > 0], 0.9))
    onsets = _MEDIAN_ROWS + true_runs(distances > limit)[:, 0]
    before = scores[onsets - 1]
    size = np.abs(scores[onsets] - before)
    sudden = size > _SUDDEN * limit
    came_back = np.abs(scores[onsets + LONGEST_SPIKE] - before) < _BACK * size
    return limit if (sudden & came_back).sum() >= max(2, _MOSTLY_SPIKES * sudden.sum()) else 0.0


@dataclass(frozen=True)
class JumpState:
    """What the jump check remembers of the rows so far. Arrays are [tags], but for `recent`."""

    recent: Floats
    """The last values [the longest span, tags]."""
    value: Floats
    """The last value that was known."""
    residual: Annotated[Floats, stored_as("surprise")]
    """The last row's standardised residual."""
    resting: Bools
    """Whether the last row was at a resting value."""
    shift: Floats
    """The signed size of the level shift for which the tag is suspect, or zero."""
    rows_left: Ints
    """For how many more rows it stays suspect even if it is in step with the other tags."""


@dataclass(frozen=True)
class JumpCheck:
    """A rate-of-change test. A tag *jumps* where |x[t] - x[t - span]| > limit, for any of the spans.

    A window that holds a jump, as in a flush or after a swap of pumps, is new to the model.

    A one-row jump that the other tags do not explain is also a *level shift*: the instrument has probably
    been re-ranged or damaged, even if its new readings look possible. It stays suspect until it jumps back,
    comes to rest, or is in step with the other tags again.
    """

    limit: Floats
    """The largest normal change over each span [spans, tags], in each tag's unit."""
    leap: Floats
    """A level shift larger than this [tags] stays suspect for `suspect_rows`, whatever the other tags say."""
    suspect_rows: int

    def start(self) -> JumpState:
        recent = np.full((_JUMP_SPANS[-1], len(self.leap)), np.nan)
        zeros = np.zeros(len(self.leap))
        return JumpState(recent, recent[0], zeros, zeros.astype(bool), zeros, zeros.astype(np.int64))

    def apply(
        self, state: JumpState, values: Floats, residuals: Floats, resting: Bools
    ) -> tuple[JumpState, Floats, Floats]:
        """The size of each jump, and of the level shift for which each tag is suspect, or zero.

        All arrays are [rows, tags]. `residuals` are the standardised residuals from the other tags.
        """
        series = stacked(state.recent, values)
        jumps = np.zeros_like(values)
        too_large = {}
        for span, limit in zip(_JUMP_SPANS, self.limit, strict=True):
            sizes = np.abs(values - series[-span - len(values) : -span])
            too_large[span] = sizes > limit
            np.maximum(jumps, sizes, out=jumps, where=too_large[span])

        known = forward_fill(values, ~np.isnan(values), state.value)
        changes = values - previous_rows(known, state.value)
        starts, ends = _shift_edges(state, too_large[1], residuals, resting)
        shifts = np.zeros_like(values)
        rows_left = state.rows_left.copy()
        for tag in (starts.any(axis=0) | (state.shift != 0)).nonzero()[0]:
            columns = changes[:, tag], residuals[:, tag], starts[:, tag], ends[:, tag]
            shifts[:, tag], rows_left[tag] = self._follow_shift(state, tag, *columns)

        recent = series[len(values) :].copy()
        last_rows = known[-1].copy(), residuals[-1].copy(), resting[-1].copy(), shifts[-1].copy()
        return JumpState(recent, *last_rows, rows_left), jumps, np.abs(shifts)

    def _follow_shift(
        self, state: JumpState, tag: int, changes: Floats, residuals: Floats, starts: Bools, ends: Bools
    ) -> tuple[Floats, int]:
        """One tag's signed level shift [rows], and its `rows_left` after the last row."""
        shift = state.shift[tag]
        held_until = state.rows_left[tag]
        rows = np.arange(len(changes))
        shifts = np.full(len(rows), shift)
        row = -1
        while True:
            # A much larger shift takes the place of the present one.
            replaced = starts & (np.abs(changes) > 2 * abs(shift))
            events = replaced
            if shift:
                in_step = (rows >= held_until) & (np.sign(shift) * residuals < _IN_STEP)
                events = replaced | ends | in_step | (changes / shift < -_BACK)
            later = rows[events & (rows > row)]
            if not len(later):
                return shifts, max(0, held_until - len(rows))
            row = later[0]
            shifts[row:] = shift = changes[row] if replaced[row] else 0
            held_until = row + 1 + (self.suspect_rows if abs(shift) > self.leap[tag] else 0)


def _shift_edges(state: JumpState, stepped: Bools, residuals: Floats, resting: Bools) -> tuple[Bools, Bools]:
    """Where a level shift may start, and where one must end. `stepped` [rows, tags] has the one-row jumps."""
    previous = previous_rows(residuals, state.residual)
    size, previous_size = np.abs(residuals), np.abs(previous)
    unexplained = np.abs(residuals - previous) > _IN_STEP
    out_of_step = size > _OUT_OF_STEP
    alone = stepped.sum(axis=1, keepdims=True) == 1
    # A jump toward the other tags mends an earlier fault, and one to or from rest is a switch.
    recovering = (previous_size > _OUT_OF_STEP) & (size < previous_size)
    switched = resting | previous_rows(resting, state.resting)
    starts = stepped & unexplained & (alone | out_of_step) & ~recovering & ~switched
    return starts, resting | (stepped & recovering & ~out_of_step)


def learn_jump_check(values: Floats, period: int) -> JumpCheck:
    """The check that suits training values [rows, tags] without spikes, which are NaN in and near stops."""
    changes = np.array([[_large_changes(column, span) for column in values.T] for span in _JUMP_SPANS])
    usual, rare = changes.transpose(2, 0, 1)
    leap = np.minimum(_MOST_LEAP * usual[0], _JUMP_MARGIN * rare[0])
    return JumpCheck(_JUMP_MARGIN * usual, leap, max(_FEWEST_SUSPECT_ROWS, _SUSPECT_TIME // period))


def _large_changes(column: Floats, span: int) -> Floats:
    """The sizes [2] that one tag's changes over a span usually keep within, and only rarely exceed."""
    changes = np.abs(column[span:] - column[:-span])
    changes = changes[changes > 0]
    return quantiles(changes, [USUAL, 1 - RARE]) if len(changes) >= _FEWEST_CHANGES else np.full(2, np.inf)
