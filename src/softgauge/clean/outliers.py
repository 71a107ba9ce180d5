"""Spike filters. A spike is replaced by the value before it; a change that lasts is let through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softgauge.clean.scale import FARTHEST, Scale, learn_scale
from softgauge.core.arrays import Bools, Floats, Ints, forward_fill, run_length
from softgauge.core.quantiles import quantiles

OutlierRule = Literal["none", "3-sigma", "moving-median", "learned"]

LONGEST_SPIKE = 3
"""Rows. A reading that stays out for longer is a new level."""
_SUDDEN = 0.75
_FAR = 3.0
"""Times the distance from the short median that nine in ten of a tag's readings keep within."""


@dataclass(frozen=True)
class ThreeSigma:
    """Equation 14 of the HGA-LSTM paper: more than three standard deviations from the training mean."""

    kind: Literal["3-sigma"] = "3-sigma"

    @property
    def window(self) -> int:
        return 0

    def suspects(self, scores: Floats) -> Bools:
        return np.abs(scores) > 3


@dataclass(frozen=True)
class MovingMedian:
    """The PSO-GRU paper's rule, on a window that trails and leaves out the sample under test."""

    window: int = 70
    deviations: float = 5.0
    kind: Literal["moving-median"] = "moving-median"

    def suspects(self, scores: Floats) -> Bools:
        """Flags for the rows of z-scores [window + rows, tags] that follow the first window."""
        known = np.nan_to_num(scores)
        count, total, squares = (self._trailing_sum(part) for part in (~np.isnan(scores), known, known**2))
        mean = total / np.maximum(count, 1)
        # The floor keeps the first step of a flat, coarsely read tag from being a spike.
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0.02**2))
        now = scores[self.window :]
        # A median lies within one deviation of the mean, so few cells need theirs worked out.
        flags = (np.abs(now - mean) > (self.deviations - 1) * deviation) & (count >= self.window // 4)
        if flags.any():
            median = np.nanmedian(sliding_window_view(scores[:-1], self.window, axis=0)[flags], axis=1)
            flags[flags] = np.abs(now[flags] - median) > self.deviations * deviation[flags]
        return flags

    def _trailing_sum(self, values: Floats | Bools) -> Floats:
        sums = np.zeros(values.shape)
        np.cumsum(values[:-1], axis=0, out=sums[1:])
        return sums[self.window :] - sums[: -self.window]


@dataclass(frozen=True)
class ShortMedian:
    """Far from the median of the last few rows, by each tag's own measure of far."""

    limit: Floats
    """In z-scores [watched tags]."""
    kind: Literal["short-median"] = "short-median"

    @property
    def window(self) -> int:
        return 2 * LONGEST_SPIKE + 1

    def suspects(self, scores: Floats) -> Bools:
        # The median lags behind a steep ramp too, but a spike comes all at once.
        lately = scores[self.window - LONGEST_SPIKE :]
        sudden = np.abs(lately[1:] - lately[:-1]) > _SUDDEN * self.limit
        suspects = np.asarray(sliding_window_view(sudden, LONGEST_SPIKE, axis=0).any(axis=2))
        windows = sliding_window_view(scores, self.window + 1, axis=0)[suspects]
        suspects[suspects] = self.distances(windows) > self.limit[suspects.nonzero()[1]]
        return suspects

    def distances(self, windows: Floats) -> Floats:
        """Of the last z-score in each window [windows, window + 1] from the median of the others."""
        return np.abs(windows[:, -1] - np.sort(windows[:, :-1])[:, LONGEST_SPIKE])


@dataclass(frozen=True)
class SpikeState:
    recent: Floats
    """Z-scores [window, tags], NaN before the stretch began."""
    accepted: Floats
    suspect_rows: Ints


@dataclass(frozen=True)
class SpikeFilter:
    rule: ThreeSigma | MovingMedian | ShortMedian
    scale: Scale
    watched: Bools
    """The tags that the filter applies to."""

    @cached_property
    def _watched(self) -> tuple[Ints, Scale]:
        columns = np.flatnonzero(self.watched)
        return columns, Scale(self.scale.offset[columns], self.scale.span[columns])

    def start(self) -> SpikeState:
        tags = int(self.watched.sum())
        recent = np.full((self.rule.window, tags), np.nan)
        return SpikeState(recent, np.full(tags, np.nan), np.zeros(tags, np.int64))

    def apply(self, state: SpikeState, values: Floats) -> tuple[SpikeState, Floats, Bools]:
        """The values [rows, tags] of one stretch with spikes held over, and where that was done."""
        spikes = np.zeros(values.shape, bool)
        columns, scale = self._watched
        if not len(columns):
            return state, values, spikes
        own = values.take(columns, axis=1)
        # Clipping keeps a wild reading from swamping the precision of the running sums.
        scores = np.concatenate([state.recent, np.clip(scale.apply(own), -FARTHEST, FARTHEST)])
        suspects, recent = self.rule.suspects(scores), scores[len(values) :].copy()
        length = run_length(suspects, state.suspect_rows)
        short = (length > 0) & (length <= LONGEST_SPIKE)
        accepted = forward_fill(own, ~short, state.accepted)
        spikes[:, columns] = held = short & ~np.isnan(accepted)
        cleaned = values.copy()
        cleaned[spikes] = accepted[held]
        return SpikeState(recent, accepted[-1].copy(), length[-1].copy()), cleaned, spikes


def learn_spike_filter(values: Floats, rule: OutlierRule) -> SpikeFilter:
    """The filter for training `values` [rows, tags]. The `learned` rule watches only tags that do spike."""
    scale = learn_scale(values, "z-score")
    if rule == "learned":
        columns = zip(values[-200_000:].T, scale.offset, scale.span, strict=True)
        limits = np.array([_spike_limit((column - offset) / span) for column, offset, span in columns])
        return SpikeFilter(ShortMedian(limits[limits > 0]), scale, limits > 0)
    watched = np.full(values.shape[1], rule != "none")
    return SpikeFilter(ThreeSigma() if rule == "3-sigma" else MovingMedian(), scale, watched)


def _spike_limit(scores: Floats) -> float:
    """Zero unless most of a tag's sudden jumps come straight back: holding them would only add delay."""
    rule, scores = ShortMedian(np.zeros(1)), np.clip(scores, -FARTHEST, FARTHEST)
    if len(scores) <= 10 * rule.window:
        return 0.0
    distances = rule.distances(sliding_window_view(scores[:-LONGEST_SPIKE], rule.window + 1))
    if not (distances > 0).any():
        return 0.0
    limit = _FAR * float(quantiles(distances[distances > 0], 0.9))
    far = distances > limit
    jumps = rule.window + np.flatnonzero(far & ~np.r_[False, far[:-1]])
    size = np.abs(scores[jumps] - scores[jumps - 1])
    returned = np.abs(scores[jumps + LONGEST_SPIKE] - scores[jumps - 1]) < 0.5 * size
    sudden = size > _SUDDEN * limit
    return limit if (returned & sudden).sum() >= max(2, 0.6 * sudden.sum()) else 0.0
