"""What the correction knows of rows and of lab results, and the buffer of recent rows that it comes from."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Bools, Columns, Floats, Floats16, Floats32, Ints
from softgauge.core.storage import stored_as
from softgauge.core.times import LONG_AGO, MINUTE
from softgauge.models.blend import zeroing
from softgauge.models.formula import Formula
from softgauge.models.kernel import Points, softened
from softgauge.models.windows import Spans, padded_after

_BRIEF_GAP = 30 * MINUTE
"""A shorter gap in the data, as when a service restarts, is too short for the plant to have stopped."""
_BLOCK_ROWS = 512
"""The buffer is a tuple of blocks, of which only the last grows. So a scan copies at most this many rows."""


@dataclass(frozen=True)
class Features(Columns):
    """All that the correction reads of some rows. Arrays are [rows] unless stated."""

    times: Ints
    run: Ints
    """When the plant last started: see `run_starts`."""
    lags: Floats32
    """Softened z-scores of the inputs' trailing means [rows, spans * inputs]."""
    departure: Annotated[Floats32, stored_as("off")]
    """How far each input [rows, inputs] lay from training, in its standard deviations. NaN if it was lost."""
    blend: Floats
    """The blend's estimate, and its members' deviations [rows, 1 + members]: `Blend.with_deviations`."""
    formula: Floats
    """The formula's estimate, or else the mean, and its slopes [rows, 1 + constants]."""
    mode: Floats
    input_error: Annotated[Floats, stored_as("doubt")]
    """How far faulty inputs could have moved the estimate."""

    @property
    def uncorrected(self) -> Floats:
        """The blend's estimate."""
        return self.blend[:, 0]

    def points(self, maintenance: Ints) -> Points:
        """The rows as a Gaussian process's points, with no level shift."""
        return Points(
            lags=self.lags,
            terms=np.hstack([self.blend, self.formula[:, 1:]]),
            input_error=self.input_error,
            mode=self.mode,
            times=self.times,
            epoch=maintenance.searchsorted(self.times, "right"),
            run=self.run,
            shift_variance=np.zeros(len(self)),
        )

    def mean(self) -> "Features":
        """One row that stands for all these: midway in time, and in the mode that most of them were in."""
        return self.means(np.array([len(self)]))

    def means(self, counts: Ints) -> "Features":
        """The `mean` of each group of rows. The groups follow each other, and have so many rows each."""
        stops = counts.cumsum()
        starts = stops - counts

        def mean(values: Floats | Floats32 | Bools) -> Floats:
            return (np.add.reduceat(values, starts, dtype=float).T / counts).T

        modes = self.mode[starts]
        for group in np.flatnonzero(mean(self.mode != modes.repeat(counts))):
            modes[group] = commonest(self.mode[starts[group] : stops[group]])
        return Features(
            times=self.times[starts] + (self.times[stops - 1] - self.times[starts]) // 2,
            run=self.run[stops - 1],
            lags=mean(self.lags).astype(np.float32),
            departure=mean(self.departure).astype(np.float32),
            blend=mean(self.blend),
            formula=mean(self.formula),
            mode=modes,
            input_error=mean(self.input_error),
        )


def run_starts(
    times: Ints,
    first: Bools,
    stopped: Bools,
    period: int,
    last_time: int = LONG_AGO,
    last_start: int = LONG_AGO,
) -> Ints:
    """When each row's run began [rows]: after a stop, or after a gap that may have hidden one.

    `first` marks the first row after each gap. The last two arguments are those of the row before these.
    """
    after_long_gap = first & (times > np.append(last_time, times[:-1]) + _BRIEF_GAP)
    starts = np.where(stopped, times + period, np.where(after_long_gap, times, last_start))
    return np.maximum.accumulate(starts)


def commonest(values: Floats | Floats32) -> float:
    """The value that occurs most often."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


@dataclass(frozen=True)
class Observation:
    """A lab result, with all that it takes to learn from it again. Live histories store it."""

    sampled: int
    delay: int
    """The time from sampling until the result was available."""
    value: float
    estimate: float
    """The corrected estimate that stood at the sampling time. It and `value` are in the target's unit."""
    features: Annotated[Features, stored_as("clues")]
    """One row: the mean of those that the result was sampled from."""
    confirmed: bool = False
    """An operator has vouched for it."""
    span: int = 0
    """A composite's length of time. Zero for a grab sample."""


@dataclass(frozen=True)
class FeatureExtractor:
    """Works out `Features` from a history of scaled inputs."""

    spans: Spans
    standard: Scale
    """From scaled inputs to z-scores."""
    formula: Formula | None
    mean: float
    """The scaled target's mean, which stands in where there is no formula."""
    reach: float
    """How far from `mean` the formula may go, should it divide by a tag that has failed."""
    mode: int | None
    """The input that names the operating mode."""
    ruled: tuple[int, ...] = ()
    """As in `Blend`. No result may give these inputs a gain of their own, so they are not read."""

    def extract(self, history: Floats32, ends: Ints) -> Features:
        """The features that the inputs alone give: `lags`, `formula` and `mode`. The others are zero."""
        count = len(ends)
        return Features(
            times=np.zeros(count, np.int64),
            run=np.zeros(count, np.int64),
            lags=self.spans.means(zeroing(history, self.ruled), ends, self._as_lags),
            departure=np.zeros((count, history.shape[1]), np.float32),
            blend=np.zeros((count, 1)),
            formula=self._formula(history, ends),
            mode=np.zeros(count) if self.mode is None else history[ends, self.mode].astype(float),
            input_error=np.zeros(count),
        )

    def with_blend(self, features: Features, blend: Floats) -> Features:
        """The features with these of the blend. Under rules, the blend's equation serves as the formula."""
        return replace(features, blend=blend, formula=blend[:, -1:] if self.ruled else features.formula)

    def _as_lags(self, means: Floats32) -> Floats32:
        offset, span = self._standard_of_lags
        return softened((means - offset) / span)

    @cached_property
    def _standard_of_lags(self) -> Floats32:
        """The offset and the span of `standard`, for each lag [2, spans * inputs]."""
        return np.tile([self.standard.offset, self.standard.span], len(self.spans)).astype(np.float32)

    def _formula(self, history: Floats32, ends: Ints) -> Floats:
        if self.formula is None:
            return np.full((len(ends), 1), self.mean)
        values = self.formula.with_slopes(self.formula.spans.means(history, ends))
        centre = np.append(self.mean, np.zeros(len(self.formula.constants)))
        return np.clip(values, centre - self.reach, centre + self.reach)


@dataclass(frozen=True)
class BufferedRows(Columns):
    """Rows as they are kept for a result that comes later: inputs, not their many means.

    `run`, `departure`, `blend` and `input_error` are as in `Features`. A bad row has NaN for its estimates.
    """

    times: Ints
    run: Ints
    first: Bools
    """The row is the first after a gap."""
    inputs: Floats32
    """Scaled, and not held within their training range [rows, inputs]."""
    departure: Floats16
    blend: Floats
    input_error: Floats
    estimate: Floats
    """The corrected estimate."""

    @property
    def usable(self) -> Bools:
        """Whether each row has an estimate."""
        return ~np.isnan(self.blend[:, 0])

    def history(self, window: int, earlier: Floats32 | None = None) -> tuple[Floats32, Ints]:
        """Their inputs as from `padded_after`, which follow an `earlier` window if there is one."""
        return padded_after(self.inputs[:0] if earlier is None else earlier, self.inputs, self.first, window)

    def features(self, extractor: FeatureExtractor, history: Floats32, ends: Ints, rows: Ints) -> Features:
        """The features of some of the rows, which never fall, from the `history` of all."""
        features = replace(
            extractor.extract(history, ends[rows]),
            times=self.times[rows],
            run=self.run[rows],
            departure=self.departure[rows].astype(np.float32),
            input_error=self.input_error[rows],
        )
        return extractor.with_blend(features, self.blend[rows])


RowBuffer = tuple[BufferedRows, ...]
"""The recent rows, as blocks in time order, none of them empty."""


def appended(buffer: RowBuffer, new: BufferedRows, keep_from: int) -> RowBuffer:
    """The buffer with the new rows, and without the blocks that end before the time `keep_from`."""
    if buffer and len(buffer[-1]) < _BLOCK_ROWS:
        new = BufferedRows.joined(buffer[-1], new)
        buffer = buffer[:-1]
    blocks = (*buffer, new)
    return blocks[bisect_left(blocks, keep_from, key=lambda block: block.times[-1]) :]


def rows_between(buffer: RowBuffer, start: int, stop: int) -> BufferedRows:
    """The rows from one time until before another. The buffer must not be empty."""
    blocks = [block for block in buffer if block.times[-1] >= start and block.times[0] < stop]
    parts = [block[slice(*block.times.searchsorted([start, stop]))] for block in blocks or buffer[:1]]
    return BufferedRows.joined(*parts)
