"""Windows over rows of inputs: padding at the start of a stretch, and means over spans of age."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from softgauge.core.signals import Bools, Floats, Floats32, Ints

_BATCH_ROWS = 4096
_SHARED_CELLS = 1_500_000
_CACHED_CELLS = 12_000
_FEATURE_CELLS = 2_000_000
_SPARSE = 8
"""Where fewer than one row in this many is wanted, the rows between are added up first."""


def padded(inputs: Floats32, first: Bools, window: int) -> tuple[Floats32, Ints]:
    """Rows with each stretch's first one repeated, so that no window reaches across a gap.

    Returns that history and each row's place in it.
    """
    if not np.count_nonzero(first):
        return inputs, np.arange(len(inputs))
    repeats = np.where(first, window, 1)
    return inputs.repeat(repeats, axis=0), repeats.cumsum() - 1


def _running_sums(steps: Floats | Floats32) -> Floats:
    """[steps + 1, inputs], from zero."""
    inputs = steps.shape[1]
    sums = np.zeros((len(steps) + 1, inputs + inputs % 2))
    sums[1:, :inputs] = steps
    pairs = sums.view(complex)  # Each sum waits for the last, so two columns take no longer than one.
    pairs.cumsum(axis=0, out=pairs)
    return np.ascontiguousarray(sums[:, :inputs])


@dataclass(frozen=True)
class Summed:
    """A short history whose running sums are taken once, for all the models that read it."""

    rows: Floats32

    @cached_property
    def sums(self) -> Floats:
        return _running_sums(self.rows)


@dataclass(frozen=True)
class Window:
    """The latest rows, which one step leaves to the next: a whole window, and the row that has just left it.

    When it moves on by one row, it is itself the history, of that row alone. What a reader leaves in `found`
    is then in the next window's `earlier`, to be moved on by a row too instead of being worked out again.
    """

    rows: Floats32
    earlier: Annotated[dict[Any, Any], Field(exclude=True)] = field(default_factory=dict)
    found: Annotated[dict[Any, Any], Field(exclude=True)] = field(default_factory=dict)

    @classmethod
    def empty(cls, window: int, inputs: int) -> "Window":
        return cls(np.zeros((window + 1, inputs), np.float32))

    def extended(self, inputs: Floats32, first: Bools) -> tuple["Window", "Floats32 | Window", Ints]:
        """The window after these rows, then a history that is `padded` and each row's place in it."""
        if len(inputs) == 1 and not first[0]:
            after = Window(np.concatenate([self.rows[1:], inputs]), self.found, {})
            return after, after, after.end
        history, ends = padded(inputs, first, len(self.rows) - 1)
        history = np.concatenate([self.rows, history])
        return Window(history[-len(self.rows) :].copy()), history, ends + len(self.rows)

    @property
    def end(self) -> Ints:
        return np.array([len(self.rows) - 1])


History = Floats32 | Summed | Window


def shared(history: History, window: int) -> History:
    """For several models. A long history is left to each, which goes through it in batches."""
    if not isinstance(history, np.ndarray):
        return history
    short = len(history) <= window + _BATCH_ROWS or history.size <= _SHARED_CELLS
    return Summed(history) if short else history


def rows_of(history: History) -> Floats32:
    return history if isinstance(history, np.ndarray) else history.rows


def _sums_before(history: Floats32, rows: Ints) -> tuple[Floats, Ints]:
    """Sums [places, inputs] of the history before some of its rows, and the place of each of `rows`."""
    if rows.size * _SPARSE >= len(history):
        return _running_sums(history), rows
    wanted = np.zeros(len(history) + 1, bool)
    wanted[rows] = wanted[0] = wanted[-1] = True
    (starts,) = wanted.nonzero()
    return _running_sums(np.add.reduceat(history, starts[:-1], dtype=float)), starts.searchsorted(rows)


def batches(ends: Ints, window: int) -> list[tuple[slice, slice]]:
    """Rising `ends` in groups that lie close together, each with the rows that its windows cover."""
    inner = (np.flatnonzero(np.diff(ends // _BATCH_ROWS)) + 1).tolist() if len(ends) > 1 else []
    edges = [0, *inner, len(ends)] if len(ends) else []
    return [
        (slice(start, stop), slice(ends[start] - window + 1, ends[stop - 1] + 1))
        for start, stop in pairwise(edges)
    ]


@dataclass(frozen=True)
class Spans:
    """Features: each input's mean over the ages from `newest` up to, but not including, `oldest`."""

    newest: tuple[int, ...]
    oldest: tuple[int, ...]

    @cached_property
    def window(self) -> int:
        return max(self.oldest)

    @cached_property
    def _edges(self) -> tuple[Ints, Ints, Ints]:
        """The ages at which spans begin or end, and the places of `newest` and `oldest` among them."""
        ages = np.union1d(self.newest, self.oldest)
        return ages, ages.searchsorted(self.newest), ages.searchsorted(self.oldest)

    @cached_property
    def _shares(self) -> Floats:
        """Of one row in each span's mean [spans, 1]."""
        return 1 / np.subtract(self.oldest, self.newest, dtype=float)[:, None]

    def __len__(self) -> int:
        return len(self.newest)

    @cached_property
    def _moves(self) -> tuple[bytes, Ints, Ints]:
        """A key that equal spans share, and the rows that have just entered and left each, from the end."""
        places = -1 - np.array([self.newest, self.oldest])
        return places.tobytes(), places[0], places[1]

    def totals(self, window: Window) -> Floats:
        """Each span's sum [spans, inputs]. Sums of scaled inputs are exact, so no error builds up."""
        (key, entered, left), rows = self._moves, window.rows
        if (totals := window.found.get(key)) is None:
            if (earlier := window.earlier.get(key)) is None:
                sums = _running_sums(rows[-self.window :])
                totals = sums[entered] - sums[left]
            else:
                totals = rows.take(entered, axis=0).astype(float)
                totals += earlier - rows.take(left, axis=0).astype(float)
            window.found[key] = totals
        return totals

    def _sums(self, history: Floats32 | Summed, ends: Ints) -> Iterator[tuple[slice, Floats, Ints]]:
        """For each batch of `ends`: running sums, and where the spans' edges [ends, edges] lie in them."""
        if not isinstance(history, Summed):
            for group, rows in batches(ends, self.window):
                yield (
                    group,
                    *_sums_before(history[rows], ends[group, None] - (rows.start - 1 + self._edges[0])),
                )
        elif (places := ends[:, None] + (1 - self._edges[0])).size < len(history.sums):
            yield slice(None), history.sums[places.ravel()], np.arange(places.size).reshape(places.shape)
        else:
            yield slice(None), history.sums, places

    def means(self, history: History, ends: Ints) -> Floats32:
        """[ends, spans * inputs] for windows that end at the rising rows `ends`."""
        if isinstance(history, Window):
            return (self.totals(history) * self._shares).astype(np.float32).reshape(1, -1)
        inputs, (_, newest, oldest) = rows_of(history).shape[1], self._edges
        at_once, shares = 1 + _CACHED_CELLS // (len(self) * inputs), self._shares.repeat(inputs, axis=1)
        out = np.empty((len(ends), len(self), inputs), np.float32)
        for group, sums, places in self._sums(history, ends):
            after, before, means = places.take(newest, axis=1), places.take(oldest, axis=1), out[group]
            for start in range(0, len(places), at_once):
                some = slice(start, start + at_once)
                totals = sums.take(after[some], axis=0)
                totals -= sums.take(before[some], axis=0)
                means[some] = np.multiply(totals, shares, out=totals)
        return out.reshape(len(ends), len(self) * inputs)

    def on_totals(self, weights: Floats) -> Floats:
        """Weights on the features, as weights [spans, inputs] on the spans' `totals`."""
        return weights.reshape(len(self), -1) * self._shares

    def on_sums(self, weights: Floats) -> Floats:
        """Weights on the features, as weights [inputs, edges] on the running sums at the spans' edges."""
        ages, newest, oldest = self._edges
        signs = np.eye(len(ages))[newest] - np.eye(len(ages))[oldest]
        return self.on_totals(weights).T @ signs

    def weighted(self, on_sums: Floats, history: Floats32 | Summed, ends: Ints) -> Floats:
        """The features' weighted sum [ends], without building them."""
        if isinstance(history, Summed) and 2 * len(ends) > len(history.rows) > self.window:
            # For most of the rows, it is quickest to take them all.
            ages, count = self._edges[0], len(history.sums) - self.window
            by_edge = sliding_window_view(on_sums.T @ history.sums.T, count, axis=1)
            return by_edge[np.arange(len(ages)), self.window - ages].sum(axis=0)[ends + 1 - self.window]
        out = np.empty(len(ends))
        for group, sums, places in self._sums(history, ends):
            out[group] = (sums @ on_sums)[places, np.arange(places.shape[1])].sum(axis=1)
        return out

    def apply(self, model: Callable[[Floats32], Floats], history: History, ends: Ints) -> Floats:
        """A model's estimates from these features, which are never all built at once."""
        if len(ends) == 1:
            return model(self.means(history, ends))
        estimates, at_once = (
            np.empty(len(ends)),
            1 + _FEATURE_CELLS // (len(self) * rows_of(history).shape[1]),
        )
        for start in range(0, len(ends), at_once):
            estimates[start : start + at_once] = model(self.means(history, ends[start : start + at_once]))
        return estimates


def widening_spans(window: int, growth: float) -> Spans:
    """Spans that tile a window: single rows at first, then each reaching `growth` times as far back."""
    edges = [0]
    while edges[-1] < window:
        edges.append(min(window, max(edges[-1] + 1, round(edges[-1] * growth))))
    return Spans(tuple(edges[:-1]), tuple(edges[1:]))


def step_spans(steps: int, stride: int) -> Spans:
    """A network's steps of `stride` rows each, the oldest first."""
    newest = range(stride * (steps - 1), -1, -stride)
    return Spans(tuple(newest), tuple(age + stride for age in newest))


def trailing_means(history: Floats32, rows: int) -> Floats32:
    """Each row's mean with the `rows - 1` before it. The earliest rows, which no window uses, are zero."""
    if rows == 1:
        return history
    out, spans, ends = np.zeros_like(history), Spans((0,), (rows,)), np.arange(rows - 1, len(history))
    for group, _ in batches(ends, rows):
        out[rows - 1 :][group] = spans.means(history, ends[group])
    return out
