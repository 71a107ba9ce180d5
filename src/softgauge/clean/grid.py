"""Samples at any times onto rows at one period. Row t holds each tag's last entry in (t - period, t]."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from softgauge.core.arrays import Bools, Floats, Ints, forward_fill
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, LabResults, Samples
from softgauge.core.times import SECOND, format_duration

BRIDGED_ROWS = 5
"""A silence this short is bridged by holding values, whatever the data's habits."""

MAX_ROWS = 20_000_000

CHUNK_ROWS = 8192
"""Long blocks are worked through in pieces, which bounds the memory of every step."""
_CACHED_CELLS, _FEWEST_ROWS = 32_768, 128
_ROUND_PERIODS = SECOND * np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 86400])


@dataclass(frozen=True)
class GridState:
    last_sample: int | None
    last_row: int | None
    """The number of the last row given out, counted in periods from the origin."""
    open_row: Floats
    """Entries [tags] of the row that `last_sample` falls in, while that row can still gain samples."""


@dataclass(frozen=True)
class Grid:
    period: int
    origin: int
    max_gap: int
    """The most empty rows that are bridged. A longer gap gets no rows, and starts a new stretch."""

    def row_number(self, times: Ints) -> Ints:
        return -((self.origin - times) // self.period)

    def row_time(self, times: Ints) -> Ints:
        """The time of the row that each sample belongs to."""
        return self.origin + self.row_number(times) * self.period

    def result_time(self, sampled: Ints) -> Ints:
        """The time of the row that a lab result is compared with: the last before it, or one just after."""
        return self.row_time(sampled - result_lag(self.period))

    def on_rows(self, results: LabResults) -> LabResults:
        """The results, each at the time of its row."""
        return replace(results, sampled=self.result_time(results.sampled))

    def gaps(self, times: Ints) -> Bools:
        """For each sample but the first, whether a gap lies before it."""
        return self._too_far(np.diff(self.row_number(times)))

    def new_rows(self, times: Ints) -> Ints:
        """For each sample but the first, how many rows it adds."""
        steps = np.diff(self.row_number(times))
        return np.where(self._too_far(steps), 1, steps)

    def _too_far(self, steps: Ints) -> Bools:
        return steps > self.max_gap + 1

    def start(self, tags: int) -> GridState:
        return GridState(None, None, np.full(tags, np.nan))

    def apply(self, state: GridState, block: Block) -> tuple[GridState, Block, Bools]:
        """The rows that `block` completes, and which of them start a stretch.

        A row is complete once a sample at or after its time has arrived.
        """
        if not len(block):
            return state, block, np.zeros(0, bool)
        if state.last_sample is not None:
            if block.times[0] <= state.last_sample:
                raise UserError("A sample is not later than the one before it. Send samples in time order.")
            if (state.last_sample - self.origin) % self.period:
                block = Block(
                    np.r_[state.last_sample, block.times], np.vstack([state.open_row, block.values])
                )
        numbers, values = _last_entries(self.row_number(block.times), block.values)
        previous = numbers[0] - self.max_gap - 2 if state.last_row is None else state.last_row
        steps = numbers - np.concatenate([[previous], numbers[:-1]])
        rows, table, first = numbers, values, self._too_far(steps)
        steps[first] = 1
        if steps.max() > 1:
            rows, table, first = _bridged(numbers, values, first, steps)
        times = self.origin + rows * self.period
        done = len(rows) - int(times[-1] > block.times[-1])
        last_row = int(rows[done - 1]) if done else state.last_row
        after = GridState(int(block.times[-1]), last_row, table[-1].copy())
        return after, Block(times[:done], table[:done]), first[:done]

    def closed(self, block: Block) -> Block:
        """The block with an empty sample that completes its last row: for the end of a file."""
        if not len(block) or (end := self.row_time(block.times[-1:]))[0] == block.times[-1]:
            return block
        empty = np.full(block.values.shape[1], np.nan)
        return Block(np.r_[block.times, end], np.vstack([block.values, empty]))

    def rows_of(self, block: Block) -> tuple[Block, Bools]:
        """All the rows of a whole file, and which of them start a stretch."""
        self.check_size(block.times)
        return self.apply(self.start(block.values.shape[1]), self.closed(block))[1:]

    def check_size(self, times: Ints) -> None:
        if len(times) > 1 and (rows := int(self.new_rows(times).sum())) > MAX_ROWS:
            raise UserError(
                f"At a period of {format_duration(self.period)} the data makes {rows:,} rows, and the limit "
                f"is {MAX_ROWS:,}. Use a shorter span of data, or fit with a longer `period=`."
            )


def result_lag(period: int) -> int:
    """How long after a row a result may be sampled and still belong to it. The rest allows for jitter."""
    return period - period // 4 - 1


def _last_entries(numbers: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The distinct row numbers, with each tag's last entry in each."""
    shared = numbers[1:] == numbers[:-1]
    if not shared.any():
        return numbers, values
    last, entered = np.append(~shared, True), ~np.isnan(values)
    entry_row = forward_fill(np.broadcast_to(numbers[:, None], values.shape), entered, numbers[:1] - 1)[last]
    entry = forward_fill(values, entered, np.array(np.nan))[last]
    return numbers[last], np.where(entry_row == numbers[last, None], entry, np.nan)


def _bridged(numbers: Ints, values: Floats, starts: Bools, steps: Ints) -> tuple[Ints, Floats, Bools]:
    """`numbers`, `values` and `starts`, with empty rows put in where `steps` skips some."""
    places = np.cumsum(steps) - 1
    rows = np.repeat(numbers - places, steps) + np.arange(places[-1] + 1)
    table, first = np.full_like(values, np.nan, shape=(len(rows), values.shape[1])), np.zeros(len(rows), bool)
    table[places], first[places] = values, starts
    return rows, table, first


def learn_grid(block: Block, on_change: bool, period: int | None = None) -> Grid:
    """The grid that suits these samples. It follows the fastest tag, unless `period` is given."""
    if len(block) < 2:
        raise UserError(f"The data has {len(block)} rows, too few to find its period. Export a longer span.")
    period = period or _usual_period(block)
    # A log of changes is silent whenever the plant is steady, so it takes a rarer silence to be an outage.
    silence = np.quantile(np.diff(block.times), 0.99 if on_change else 0.9, method="lower")
    return Grid(period, _origin(block.times, period), max(BRIDGED_ROWS, int(4 * silence / period)))


def _usual_period(block: Block) -> int:
    entered = ~np.isnan(block.values)
    counts = entered.sum(axis=0)
    busy = np.flatnonzero(counts >= max(2, counts.max() / 2))
    series = [block.times[entered[:, tag]] for tag in busy] or [block.times]
    period = int(min(np.sort(np.diff(times))[(len(times) - 2) // 2] for times in series))
    if np.mean(np.diff(block.times) == period) > 0.9:
        return period
    nearest = int(_ROUND_PERIODS[np.argmin(np.abs(np.log(_ROUND_PERIODS / period)))])
    return nearest if abs(nearest / period - 1) < 0.05 else period


def _origin(times: Ints, period: int) -> int:
    """The samples' own phase. Where they jitter, the late edge of it, so that each gets a row of its own."""
    phases, counts = np.unique(times % period, return_counts=True)
    if counts.max() > 0.9 * len(times):
        return int(phases[counts.argmax()])
    room = np.diff(phases, append=phases[0] + period)
    return int(phases[room.argmax()]) if room.max() > period / 4 else 0


def pieces(first: Bools, tags: int) -> list[slice]:
    """Runs of rows that lie within one stretch, and are short enough to stay in the CPU's cache."""
    length = max(_FEWEST_ROWS, _CACHED_CELLS // max(tags, 1))
    edges = {*first.nonzero()[0].tolist(), *range(0, len(first), length), len(first)}
    return [slice(start, stop) for start, stop in pairwise(sorted(edges))]


def chunks(block: Block, grid: Grid, window: int = 1) -> Iterator[Block]:
    """Parts of a block that make few rows, counting those that bridge a silence or pad a `window`."""
    if len(block) < 2:
        return iter([block])
    rows = np.cumsum(
        np.where(grid.gaps(block.times), 1 + window // 8, np.maximum(grid.new_rows(block.times), 1))
    )
    edges = [0, *(np.flatnonzero(np.diff(rows // CHUNK_ROWS)) + 2), len(block)]
    return (block[start:stop] for start, stop in pairwise(edges))


def chunks_of(
    samples: Samples, tags: Iterable[str], grid: Grid, window: int = 1, rows: slice = slice(None)
) -> Iterator[Block]:
    """`chunks` of these tags, with no copy of the whole. One that ends the samples is `closed`."""
    block, columns = samples.block[rows], samples.columns(tags)
    grid.check_size(block.times)
    for chunk in chunks(block, grid, window):
        own = Block(chunk.times, chunk.values[:, columns])
        yield grid.closed(own) if len(own) and own.times[-1] == samples.block.times[-1] else own
