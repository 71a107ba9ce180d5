"""The features of a forecast: how the series and the inputs have moved, relative to the series' unrest.

*Unrest* is the recent mean size of the series' change over one horizon. In that unit a calm week and an upset
teach the same lesson, and no upset outweighs the rest.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from softgauge.core.arrays import Columns, Floats, Floats32, Ints
from softgauge.core.times import DAY, MINUTE, values_at
from softgauge.models.ahead.autoregression import ORDER
from softgauge.models.windows import Spans, padded_after

_LAGS = np.array([1, 2, 3, 5, 8, 13, 21, 34])
_MEANS = 2 ** np.arange(1, 9)
"""The ages of the series' single values, and the lengths of all trailing means, in strides."""
_STRIDES_AHEAD = 60
"""A stride is one row, or as many as keep the horizon to about this many strides."""
_DAYS = np.array([1, 7, 28])
_FINEST_CYCLE = 5 * MINUTE
"""The daily cycle is averaged over these numbers of days. At a faster period, those are too many rows."""
_HARMONICS = np.arange(1, 4)
_UNREST_HORIZONS = 5
_LEAST_UNREST = 0.4
"""Unrest is averaged over so many horizons. This share of the usual change is added, for a still series."""
_LARGEST = 6.0
"""Features level off at this size, so that a fault moves a forecast no further than a real upset does."""
_INPUT_SIZE = 0.3
"""Smaller features are shrunk harder, and the inputs are many."""


@dataclass(frozen=True)
class Course(Columns):
    """The rows in which the series has a value. A skipped row starts a stretch. Arrays are [rows]."""

    times: Ints
    series: Floats
    """Scaled."""
    inputs: Floats32
    """The sensor's scaled inputs [rows, inputs]."""
    by_blend: Floats
    """The change that the sensor's blend expects."""


@dataclass(frozen=True)
class Motion(Columns):
    """What the members forecast from."""

    features: Floats32
    """[rows, features]."""
    steps: Floats32
    """The series' changes over single strides, the latest first [rows, 1 + ORDER]."""
    unrest: Floats
    """[rows]."""


@dataclass(frozen=True)
class TrendState:
    """What the next rows' features reach back into."""

    window: Floats32
    """The series and the chosen inputs [rows, 1 + columns]."""
    times: Ints
    series: Floats
    """The latest row, or with a daily cycle those of the last weeks [rows]."""
    mean_change: float


@dataclass(frozen=True)
class Trends:
    """Works out the features. `horizon` and `period` are in nanoseconds."""

    horizon: int
    period: int
    columns: tuple[int, ...]
    """The inputs that it reads."""
    usual_change: float
    move_sizes: Floats
    """The root mean squares in training of the series' change, and of each of the inputs' `moves`."""

    @property
    def rows_ahead(self) -> int:
        return self.horizon // self.period

    @property
    def episode(self) -> int:
        """About how many successive rows share an error: a horizon, and a few for the plant's own lags."""
        return self.rows_ahead + 4

    @property
    def stride(self) -> int:
        return max(1, self.rows_ahead // _STRIDES_AHEAD)

    @property
    def has_cycle(self) -> bool:
        return _FINEST_CYCLE <= self.period < DAY

    def start(self) -> TrendState:
        window = np.zeros((0, 1 + len(self.columns)), np.float32)
        return TrendState(window, np.zeros(0, np.int64), np.zeros(0), self.usual_change)

    def apply(self, state: TrendState, course: Course) -> tuple[TrendState, Motion]:
        history, ends = self.history(state, course)
        past = history[:, 0].astype(float)
        present = past[ends]
        # An exponential mean: m = m + (|change| - m) / rows.
        rows = _UNREST_HORIZONS * self.rows_ahead
        sizes = np.abs(present - past[ends - self.rows_ahead]).tolist()
        means = [
            *accumulate(sizes, lambda mean, size: mean + (size - mean) / rows, initial=state.mean_change)
        ]
        unrest = np.array(means[1:]) + _LEAST_UNREST * self.usual_change
        steps = -np.diff(history[ends[:, None] - self.stride * np.arange(ORDER + 2), 0])
        calm = self.usual_change / unrest[:, None]

        own_moves, input_moves = self.moves(history, ends)
        own = [past[ends[:, None] - self.stride * _LAGS] - present[:, None], own_moves]
        levels = [_INPUT_SIZE * _softened(history[ends]), np.full((len(ends), 1), _INPUT_SIZE)]
        times = np.append(state.times, course.times)
        series = np.append(state.series, course.series)
        if self.has_cycle:
            own += self._earlier_days(times, series, course)
            angles = np.outer(course.times % DAY / DAY, 2 * np.pi * _HARMONICS)
            levels += [np.sin(angles), np.cos(angles)]
        features = [
            _softened(np.hstack(own) / unrest[:, None]),
            _INPUT_SIZE * _softened(calm * input_moves / self.move_sizes),
            calm * np.hstack(levels),
        ]
        kept = times >= times[-1] - self.has_cycle * (self.horizon + DAY * (_DAYS[-1] + 1))
        state = TrendState(history[-self._spans.window :].copy(), times[kept], series[kept], means[-1])
        return state, Motion(np.hstack(features, dtype=np.float32), steps, unrest)

    def history(self, state: TrendState, course: Course) -> tuple[Floats32, Ints]:
        """The padded history of the series and the chosen inputs, and the course's places in it."""
        first = np.diff(course.times, prepend=state.times[-1:] if len(state.times) else 0) != self.period
        values = np.column_stack([course.series, course.inputs[:, list(self.columns)]]).astype(np.float32)
        return padded_after(state.window, values, first, self._spans.window)

    def moves(self, history: Floats32, ends: Ints) -> tuple[Floats, Floats]:
        """Trailing means less the latest value: the series' [ends, means], and the inputs' [ends, many]."""
        means = self._spans.means(history, ends).reshape(len(ends), len(_MEANS), -1)
        moves = means.astype(float) - history[ends, None]
        return moves[..., 0], moves[..., 1:].reshape(len(ends), -1)

    @cached_property
    def _spans(self) -> Spans:
        return Spans((0,) * len(_MEANS), tuple((self.stride * _MEANS).tolist()))

    def _earlier_days(self, times: Ints, series: Floats, course: Course) -> list[Floats]:
        """On earlier days: where the series went by the forecast's time of day, and how far it moved."""
        days_back = math.ceil(self.horizon / DAY) + np.arange(_DAYS[-1])
        then = course.times[:, None] - DAY // self.period * self.period * days_back
        later = values_at(times, series, then + self.horizon)
        means = []
        for changes in later - course.series[:, None], later - values_at(times, series, then):
            counts = np.maximum(np.isfinite(changes).cumsum(axis=1), 1)
            means.append((np.nancumsum(changes, axis=1) / counts)[:, _DAYS - 1])
        return means


def _softened(features: Floats | Floats32) -> Floats:
    return _LARGEST * np.tanh(features.astype(float) / _LARGEST)
