"""Resampling: from samples at any times to rows at one period, with a zero-order hold for each tag.

`Grid` puts each tag's last entry in (t - period, t] into row t. `ForwardFill` then holds that value through
the rows without an entry, up to an age. A long gap gets no rows; the rows between two gaps are a *stretch*.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from softgauge.clean.scale import USUAL
from softgauge.core.arrays import Bools, Floats, Ints, forward_fill, previous_rows
from softgauge.core.codes import without_codes
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, LabResults, Samples
from softgauge.core.times import LONG_AGO, SECOND, format_duration

BRIDGED_ROWS = 5
"""A silence this short is always bridged by holding values: a few missed scans are no outage."""
MAX_ROWS = 20_000_000
"""More rows than this would not fit in a laptop's memory, and usually mean a mistyped period."""
CHUNK_ROWS = 8192
"""A long block goes through a sensor in chunks of about this many rows, which bounds the memory."""

_PIECE_CELLS = 32_768
"""The cleaning steps work on pieces of about this many values, which stay in the CPU's cache."""
_FEWEST_PIECE_ROWS = 128
_REGULAR = 0.9
"""Samples are on a schedule if this share of them keep to it."""
_ROUND_PERIODS = SECOND * np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 86400])
_ROUNDING = 0.05
"""Jittered samples whose usual interval is within this share of a round period are taken to have that."""


@dataclass(frozen=True)
class GridState:
    """Where the grid has got to."""

    last_sample: int | None
    """The time of the last sample taken in."""
    last_row: int | None
    """The number of the last row given out."""
    open_row: Floats
    """The entries [tags] of the row that `last_sample` falls in, which may still gain samples."""


@dataclass(frozen=True)
class Grid:
    """Evenly spaced rows: row n is at the time origin + n * period. Times are in nanoseconds."""

    period: int
    origin: int
    max_gap: int
    """The most empty rows that are bridged. A longer gap gets no rows, and starts a new stretch."""

    def row_number(self, times: Ints) -> Ints:
        """The number of the row that each sample belongs to: ceil((time - origin) / period)."""
        return -((self.origin - times) // self.period)

    def row_time(self, times: Ints) -> Ints:
        """The time of the row that each sample belongs to."""
        return self.origin + self.row_number(times) * self.period

    def result_time(self, sampled: Ints) -> Ints:
        """The time of the row that a lab result is compared with: the last before it, or one just after."""
        return self.row_time(sampled - result_lag(self.period))

    def on_rows(self, results: LabResults) -> LabResults:
        """The results, each moved to the time of its row."""
        return replace(results, sampled=self.result_time(results.sampled))

    def gaps(self, times: Ints) -> Bools:
        """For each sample but the first, whether a gap lies before it."""
        return np.diff(self.row_number(times)) > self.max_gap + 1

    def new_rows(self, times: Ints) -> Ints:
        """For each sample but the first, how many rows it adds."""
        return np.where(self.gaps(times), 1, np.diff(self.row_number(times)))

    def start(self, tags: int) -> GridState:
        return GridState(None, None, np.full(tags, np.nan))

    def apply(self, state: GridState, block: Block) -> tuple[GridState, Block, Bools]:
        """The rows that `block` completes, and which of them are the first of a stretch.

        A row is complete once a sample at or after its time has arrived.
        """
        if not len(block):
            return state, block, np.zeros(0, bool)
        if state.last_sample is not None:
            if block.times[0] <= state.last_sample:
                raise UserError(
                    "A sample is not later than the one before it.", "Send samples in time order."
                )
            if (state.last_sample - self.origin) % self.period:  # Its row is still open.
                block = Block.joined(Block(np.array([state.last_sample]), state.open_row[None]), block)

        numbers, values = _last_entries(self.row_number(block.times), block.values)
        previous = LONG_AGO if state.last_row is None else state.last_row
        steps = numbers - np.concatenate([[previous], numbers[:-1]])
        first = steps > self.max_gap + 1
        steps[first] = 1
        if steps.max() > 1:
            numbers, values, first = _with_empty_rows(numbers, values, first, steps)

        times = self.origin + numbers * self.period
        complete = times.searchsorted(block.times[-1], "right")
        last_row = int(numbers[complete - 1]) if complete else state.last_row
        state = GridState(int(block.times[-1]), last_row, values[-1].copy())
        return state, Block(times[:complete], values[:complete]), first[:complete]

    def closed(self, block: Block) -> Block:
        """The block with an empty sample that completes its last row, for use at the end of a file."""
        end = self.row_time(block.times[-1:])
        if (end == block.times[-1:]).all():
            return block
        return Block.joined(block, Block(end, np.full_like(block.values[-1:], np.nan)))

    def rows_of(self, block: Block) -> tuple[Block, Bools]:
        """All the rows of a whole file, and which of them are the first of a stretch."""
        self.check_size(block.times)
        return self.apply(self.start(block.values.shape[1]), self.closed(block))[1:]

    def check_size(self, times: Ints) -> None:
        """Raise if samples at these times would make too many rows."""
        rows = self.new_rows(times).sum()
        if rows > MAX_ROWS:
            raise UserError(
                f"At a period of {format_duration(self.period)} the data makes {rows:,} rows, and the limit "
                f"is {MAX_ROWS:,}.",
                "Use a shorter span of data.",
                "Set a longer `period=` for the fit.",
            )


def result_lag(period: int) -> int:
    """How long after a row a lab sample still belongs to it. The last quarter period allows for jitter."""
    return period - period // 4 - 1


def _last_entries(numbers: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The samples' distinct row numbers, and each tag's last entry in each of those rows [rows, tags]."""
    if (numbers[1:] > numbers[:-1]).all():
        return numbers, values
    distinct, starts = np.unique(numbers, return_index=True)
    # Each entry points to its own sample, and each empty cell to the first sample of its row.
    pointers = np.where(
        np.isnan(values), numbers.searchsorted(numbers)[:, None], np.arange(len(values))[:, None]
    )
    return distinct, np.take_along_axis(values, np.maximum.reduceat(pointers, starts), axis=0)


def _with_empty_rows(numbers: Ints, values: Floats, first: Bools, steps: Ints) -> tuple[Ints, Floats, Bools]:
    """The same three arrays, with `steps - 1` empty rows put in before each row."""
    places = np.cumsum(steps) - 1
    rows = np.arange(places[-1] + 1)
    table = np.full_like(values, np.nan, shape=(len(rows), values.shape[1]))
    table[places] = values
    return rows + np.repeat(numbers - places, steps), table, np.isin(rows, places[first])


def learn_grid(block: Block, on_change: bool, period: int | None = None) -> Grid:
    """The grid that suits these samples. It follows the fastest tag, unless `period` is given."""
    if len(block) < 2:
        raise UserError(
            f"The data has {len(block)} rows, too few to find its period.", "Export a longer span."
        )
    period = period or _usual_period(block)
    # A log of changes is silent whenever the plant is steady, so it takes a rarer silence to be an outage.
    silence = _interval_quantile(block.times, USUAL if on_change else _REGULAR)
    return Grid(period, _origin(block.times, period), max(BRIDGED_ROWS, 4 * silence // period))


def _interval_quantile(times: Ints, share: float) -> int:
    return int(np.quantile(np.diff(times), share, method="lower"))


def _usual_period(block: Block) -> int:
    """The shortest median interval among the tags with at least half as many entries as the busiest."""
    entered = ~np.isnan(block.values)
    counts = entered.sum(axis=0)
    busy = entered.T[counts >= max(2, counts.max() / 2)]
    entry_times = [block.times[rows] for rows in busy] or [block.times]
    period = min(_interval_quantile(times, 0.5) for times in entry_times)
    if np.mean(np.diff(block.times) == period) > _REGULAR:
        return period
    misses = np.abs(_ROUND_PERIODS / period - 1)
    return int(_ROUND_PERIODS[misses.argmin()]) if misses.min() < _ROUNDING else period


def _origin(times: Ints, period: int) -> int:
    """The samples' phase. If they jitter, it is their latest phase, so that each gets a row of its own."""
    phases, counts = np.unique(times % period, return_counts=True)
    if counts.max() > _REGULAR * len(times):
        return int(phases[counts.argmax()])
    room_after = np.diff(phases, append=phases[0] + period)
    return int(phases[room_after.argmax()]) if room_after.max() > period / 4 else 0


@dataclass(frozen=True)
class FillState:
    """Each tag's last good reading. Arrays are [tags]."""

    value: Floats
    good_at: Ints
    """When that value was read."""
    bad_at: Ints
    """When the tag's latest run of bad readings began."""


@dataclass(frozen=True)
class ForwardFill:
    """A zero-order hold: each tag keeps its last good value until that is too old. Ages are nanoseconds."""

    max_age: Ints
    """How long each tag's value holds without a new entry [tags]."""
    bridge: int
    """How long a value holds once its source has called the tag bad."""

    def start(self) -> FillState:
        never = np.full(len(self.max_age), LONG_AGO)
        return FillState(np.full(len(never), np.nan), never, never)

    def apply(self, state: FillState, block: Block) -> tuple[FillState, Floats, Bools]:
        """The held values [rows, tags], NaN where the tag is lost; and which of them are fresh readings."""
        readings = without_codes(block.values, state.value)
        good = np.isfinite(readings)
        times = np.broadcast_to(block.times[:, None], readings.shape)
        values = forward_fill(readings, good, state.value)
        good_at = forward_fill(times, good, state.good_at)

        bad = np.isinf(readings)
        bad_at = state.bad_at[None]
        if bad.any():
            previous_bad_at = previous_rows(forward_fill(times, bad, state.bad_at), state.bad_at)
            bad_at = forward_fill(times, bad & (previous_bad_at < good_at), state.bad_at)

        too_old = good_at < times - self.max_age
        bad_too_long = (good_at < bad_at) & (bad_at <= times - self.bridge)
        state = FillState(values[-1].copy(), good_at[-1].copy(), bad_at[-1].copy())
        return state, np.where(too_old | bad_too_long, np.nan, values), good

    def keeping(self, tags: list[int]) -> "ForwardFill":
        """The hold for only these columns."""
        return ForwardFill(self.max_age[tags], self.bridge)


def uniform_hold(tags: int, max_age: int, bridge: int) -> ForwardFill:
    """The same hold for each of so many tags."""
    return ForwardFill(np.full(tags, max_age), bridge)


def learn_fill(rows: Block, period: int, on_change: bool) -> ForwardFill:
    """The hold that suits rows on the grid: a scanned tag is soon lost, and one logged on change is not."""
    ages = np.array([_max_age_rows(column, on_change) for column in rows.values.T], np.int64)
    return ForwardFill(np.maximum(ages, BRIDGED_ROWS) * period, BRIDGED_ROWS * period)


def _max_age_rows(column: Floats, on_change: bool) -> int:
    """Three of a scanned tag's scans, or three times the longest silence of any other tag."""
    intervals = np.diff(np.flatnonzero(~np.isnan(column)), append=len(column))
    if not len(intervals):
        return 0
    scan = np.median(intervals)
    scanned = not on_change and np.mean(intervals <= 1.5 * scan + 1) >= _REGULAR
    return int(3 * (scan if scanned else intervals.max()))


def pieces(first: Bools, tags: int) -> list[slice]:
    """Slices of the rows that each lie within one stretch, and are small enough for the CPU's cache."""
    length = max(_FEWEST_PIECE_ROWS, _PIECE_CELLS // max(tags, 1))
    edges = {*first.nonzero()[0].tolist(), *range(0, len(first), length), len(first)}
    return [slice(start, stop) for start, stop in pairwise(sorted(edges))]


def chunks(block: Block, grid: Grid, window: int = 1) -> Iterator[Block]:
    """Parts of a block that each make about `CHUNK_ROWS` rows, counting those that bridge a silence.

    After each gap a model pads its `window`. Padding skips the cleaner, so a row of it counts as an eighth.
    """
    rows = np.maximum(grid.new_rows(block.times), 1) + grid.gaps(block.times) * (window // 8)
    chunk_numbers = rows.cumsum() // CHUNK_ROWS  # Of each sample but the first.
    edges = np.flatnonzero(np.diff(chunk_numbers)) + 2
    return (block[start:stop] for start, stop in pairwise([0, *edges, len(block)]))


def chunks_of(
    samples: Samples, tags: Iterable[str], grid: Grid, window: int = 1, rows: slice = slice(None)
) -> Iterator[Block]:
    """The `chunks` of some tags and rows of an export, without a copy of the whole.

    The chunk that ends the export is `closed`.
    """
    block = samples.block[rows]
    columns = samples.columns(tags)
    grid.check_size(block.times)
    for chunk in chunks(block, grid, window):
        selected = Block(chunk.times, chunk.values[:, columns])
        ends_export = len(chunk) and chunk.times[-1] == samples.block.times[-1]
        yield grid.closed(selected) if ends_export else selected
