"""Windows over rows of inputs: their padding, their means over spans of age, and a linear filter on those.

A *history* is scaled inputs [rows, inputs]. *Ends* are rising places in it, each with a whole window of rows
up to it. A row's *age* is how many rows it lies before an end. A *stretch* is the rows between two gaps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from softgauge.core.arrays import Bools, Floats, Floats32, Ints

_BATCH_ROWS = 4096
"""How many rows of a history are worked on at once, which bounds the memory."""
_CACHED_FEATURES = 100_000
"""So many means are built at once, which stay in the CPU's cache."""
_FEWEST_ENDS = 256
"""However many inputs there are, a model gets the means of at least so many ends at once."""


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


def in_parts(estimate: Callable[[Floats32], Floats], rows: Floats32, at_once: int) -> Floats:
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

    @cached_property
    def ages(self) -> Ints:
        """`newest` and `oldest` [2, spans]."""
        return np.array([self.newest, self.oldest])

    def means(
        self, history: Floats32, ends: Ints, then: Callable[[Floats32], Floats32] = np.asarray
    ) -> Floats32:
        """Each input's mean over each span [ends, spans * inputs], or what `then` makes of it."""
        means = np.empty((len(ends), len(self) * history.shape[1]), np.float32)
        for group, windows in batches(history, ends, self.window):
            for part in windows.parts(self):
                means[group][part] = then(windows.means(self, windows.ends[part]))
        return means


@dataclass(frozen=True)
class Windows:
    """Windows that lie close together in a short history. All the models that read them share its sums."""

    history: Floats32
    ends: Ints

    @cached_property
    def sums(self) -> Floats:
        """The sum of the rows before each place [rows + 1, inputs]. A span's sum is a difference of two."""
        sums = np.zeros((len(self.history) + 1, self.history.shape[1]))
        sums[1:] = self.history
        return sums.cumsum(axis=0, out=sums)

    def means(self, spans: Spans, ends: Ints) -> Floats32:
        """As `Spans.means`, for any ends in this history."""
        after, before = ends[:, None] + (1 - spans.ages[:, None])
        totals = self.sums.take(after, axis=0)
        totals -= self.sums.take(before, axis=0)
        totals = totals.reshape(len(ends), -1)
        totals /= spans.lengths.repeat(self.history.shape[1])
        return totals.astype(np.float32)

    def apply(self, spans: Spans, model: Callable[[Floats32], Floats]) -> Floats:
        """A model's estimates [ends] from these means, which are never all built at once."""
        return np.concatenate([model(self.means(spans, self.ends[part])) for part in self.parts(spans)])

    def parts(self, spans: Spans) -> list[slice]:
        """Groups of its ends whose means fit in the CPU's cache."""
        at_once = max(_FEWEST_ENDS, _CACHED_FEATURES // (len(spans) * self.history.shape[1]))
        return [slice(start, start + at_once) for start in range(0, len(self.ends), at_once)]


def batches(history: Floats32, ends: Ints, window: int) -> Iterator[tuple[slice, Windows]]:
    """Groups of `ends` that lie close together, each with its windows."""
    start = 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] + _BATCH_ROWS))
        oldest = max(0, ends[start] - window + 1)
        yield slice(start, stop), Windows(history[oldest : ends[stop - 1] + 1], ends[start:stop] - oldest)
        start = stop


class WindowModel(ABC):
    """A model that gives the scaled target from a window of rows."""

    @property
    @abstractmethod
    def window(self) -> int:
        """How many rows it reads."""

    @abstractmethod
    def from_windows(self, windows: Windows) -> Floats:
        """Its estimates [ends]."""

    def estimate(self, history: Floats32, ends: Ints) -> Floats:
        """The same for a history of any length."""
        estimates = np.empty(len(ends))
        for group, windows in batches(history, ends, self.window):
            estimates[group] = self.from_windows(windows)
        return estimates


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
class Linear(WindowModel):
    """A finite impulse response filter: means @ weights + bias."""

    spans: Spans
    weights: Floats
    """One for each of `Spans.means` [spans * inputs]."""
    bias: float
    kind: Literal["linear"] = "linear"

    @property
    def window(self) -> int:
        return self.spans.window

    def from_windows(self, windows: Windows) -> Floats:
        # Weighting the running sums first spares building the means, which takes several times as long.
        edges, weights = self._on_edges
        weighted = weights @ windows.sums.T
        edge_starts = np.arange(0, weighted.size, weighted.shape[1])  # In the flattened array.
        return weighted.take((edge_starts + 1 - edges)[:, None] + windows.ends).sum(axis=0) + self.bias

    @cached_property
    def _on_edges(self) -> tuple[Ints, Floats]:
        """The ages at which spans begin or end, and the weights [edges, inputs] of the running sums there."""
        edges = np.unique(self.spans.ages)
        is_newest, is_oldest = self.spans.ages[:, None] == edges[:, None]
        on_totals = self.weights.reshape(len(self.spans), -1) / self.spans.lengths
        return edges, is_newest @ on_totals - is_oldest @ on_totals

    def from_features(self, features: Floats32) -> Floats:
        return features @ self.weights + self.bias


def constant(value: float, inputs: int) -> Linear:
    """A model that always gives this value."""
    return Linear(step_spans(1, 1), np.zeros(inputs), value)
