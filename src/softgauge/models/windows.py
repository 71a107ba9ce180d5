"""Windows over rows of inputs: their padding, their means over spans of age, and a linear filter on those.

A *history* is scaled inputs [rows, inputs]. *Ends* are rising places in it, each with a whole window of rows
up to it. A row's *age* is how many rows it lies before an end. A *stretch* is the rows between two gaps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from softgauge.core.arrays import Bools, Floats, Floats32, Ints

_BATCH_ROWS = 4096
_BATCH_FEATURES = 200_000
"""How many rows of a history, and how many features, are worked on at once. Both bound the memory."""


def padded(inputs: Floats32, first: Bools, window: int) -> tuple[Floats32, Ints]:
    """A history of these rows, and each row's place in it.

    The `first` row of each stretch is repeated, so that no window reaches across a gap.
    """
    repeats = np.where(first, window, 1)
    return inputs.repeat(repeats, axis=0), repeats.cumsum() - 1


def padded_after(earlier: Floats32, inputs: Floats32, first: Bools, window: int) -> tuple[Floats32, Ints]:
    """As `padded`, for rows that follow the last `window` of an `earlier` history, which may be empty."""
    first = first.copy()
    first[0] |= not len(earlier)
    history, ends = padded(inputs, first, window)
    return np.concatenate([earlier, history]), ends + len(earlier)


def batches(ends: Ints, window: int) -> Iterator[tuple[slice, slice]]:
    """Groups of `ends` that lie close together, each with the rows that its windows cover."""
    start = 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] + _BATCH_ROWS))
        yield slice(start, stop), slice(ends[start] - window + 1, ends[stop - 1] + 1)
        start = stop


def in_parts(estimate: Callable[[Any], Floats], rows: Floats32 | Ints, at_once: int) -> Floats:
    """`estimate(rows)` [rows], worked out for so many rows at once."""
    estimates = np.empty(len(rows))
    for start in range(0, len(rows), at_once):
        part = slice(start, start + at_once)
        estimates[part] = estimate(rows[part])
    return estimates


@dataclass(frozen=True)
class Spans:
    """Spans of age, each from `newest` up to but not including `oldest`. Their means are the features."""

    newest: tuple[int, ...]
    oldest: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.newest)

    @cached_property
    def window(self) -> int:
        """How many rows the spans reach over."""
        return max(self.oldest)

    @cached_property
    def lengths(self) -> Floats:
        """The number of rows in each span [spans, 1]."""
        return np.subtract(self.oldest, self.newest, dtype=float)[:, None]

    def running_sums(self, history: Floats32, ends: Ints) -> Iterator[tuple[slice, Floats, Ints, Ints]]:
        """For each group of `ends`: the group, running sums [rows, inputs], and two places [ends, spans].

        A span's sum is the running sum at the first place less that at the second.
        """
        for group, rows in batches(ends, self.window):
            sums = np.zeros((rows.stop - rows.start + 1, history.shape[1]))
            sums[1:] = history[rows]
            sums.cumsum(axis=0, out=sums)
            places = ends[group, None] + (1 - rows.start)
            yield group, sums, places - self.newest, places - self.oldest

    def means(self, history: Floats32, ends: Ints) -> Floats32:
        """Each input's mean over each span [ends, spans * inputs]."""
        means = np.empty((len(ends), len(self), history.shape[1]), np.float32)
        for group, sums, newest, oldest in self.running_sums(history, ends):
            totals = sums.take(newest, axis=0)
            totals -= sums.take(oldest, axis=0)
            np.divide(totals, self.lengths, out=means[group], casting="same_kind")
        return means.reshape(len(ends), len(self) * history.shape[1])

    def apply(self, model: Callable[[Floats32], Floats], history: Floats32, ends: Ints) -> Floats:
        """A model's estimates [ends] from these means, which are never all built at once."""
        at_once = max(self.window, _BATCH_FEATURES // (len(self) * history.shape[1]))
        return in_parts(lambda some: model(self.means(history, some)), ends, at_once)


def widening_spans(window: int, growth: float) -> Spans:
    """Spans that tile a window: single rows at first, then each reaching `growth` times as far back."""
    edges = [0]
    while edges[-1] < window:
        edges.append(min(window, max(edges[-1] + 1, round(edges[-1] * growth))))
    return Spans(tuple(edges[:-1]), tuple(edges[1:]))


def step_spans(steps: int, stride: int) -> Spans:
    """A network's time steps of `stride` rows each, the oldest first."""
    newest = range(stride * (steps - 1), -1, -stride)
    return Spans(tuple(newest), tuple(age + stride for age in newest))


def trailing_means(history: Floats32, rows: int) -> Floats32:
    """Each row's mean with the `rows - 1` before it. The earliest rows, which no window uses, are zero."""
    if rows == 1:
        return history
    means = np.zeros_like(history)
    means[rows - 1 :] = step_spans(1, rows).means(history, np.arange(rows - 1, len(history)))
    return means


@dataclass(frozen=True)
class Linear:
    """A finite impulse response filter: means @ weights + bias."""

    spans: Spans
    weights: Floats
    """One for each of `Spans.means` [spans * inputs]."""
    bias: float
    kind: Literal["linear"] = "linear"

    @property
    def window(self) -> int:
        return self.spans.window

    def estimate(self, history: Floats32, ends: Ints) -> Floats:
        # Weighting the running sums first spares building the means, which takes several times as long.
        weights = self.weights.reshape(len(self.spans), -1) / self.spans.lengths
        span = np.arange(len(self.spans))
        estimates = np.empty(len(ends))
        for group, sums, newest, oldest in self.spans.running_sums(history, ends):
            weighted = sums @ weights.T
            estimates[group] = (weighted[newest, span] - weighted[oldest, span]).sum(axis=1)
        return estimates + self.bias

    def from_features(self, features: Floats32) -> Floats:
        return features @ self.weights + self.bias


def constant(value: float, inputs: int) -> Linear:
    """A model that always gives this value."""
    return Linear(step_spans(1, 1), np.zeros(inputs), value)
