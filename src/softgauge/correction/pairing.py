"""Pairs lab results with the rows that they were sampled from."""

from dataclasses import dataclass

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.correction.features import BufferedRows, FeatureExtractor, Features, RowBuffer, rows_between


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The numbers from each start until before its stop, range after range, and the range of each."""
    counts = np.maximum(stops - starts, 0)
    which = np.arange(len(counts)).repeat(counts)
    return np.arange(len(which)) + (starts + counts - counts.cumsum())[which], which


@dataclass(frozen=True)
class SampledRows:
    """The usable rows that some results were sampled from, result after result."""

    near: BufferedRows
    """Those rows and the ones between them, after a window of earlier rows."""
    places: Ints
    """Each one's place in `near`."""
    result: Ints
    """Each one's result."""
    counts: Ints
    """How many each result has [results]."""
    counts_with_data: Ints
    """The same, with the rows that have no estimate."""

    @classmethod
    def of(cls, buffer: RowBuffer, starts: Ints, stops: Ints, window_time: int) -> "SampledRows":
        """The rows of results that were each sampled from a start until before a stop."""
        near = rows_between(buffer, int(starts.min()) - window_time, int(stops.max()))
        usable = np.flatnonzero(near.usable)
        places, result = ranges(*near.times[usable].searchsorted([starts, stops]))
        counts = np.bincount(result, minlength=len(starts))
        first, last = near.times.searchsorted([starts, stops])
        return cls(near, usable[places], result, counts, last - first)

    @property
    def times(self) -> Ints:
        return self.near.times[self.places]

    def features(self, extractor: FeatureExtractor) -> dict[int, Features]:
        """The mean features of each result that has rows, by its number."""
        if not len(self.places):
            return {}
        distinct, repeats = np.unique(self.places, return_inverse=True)
        history, ends = self.near.history(extractor.spans.window)
        features = self.near.features(extractor, history, ends, distinct)[repeats]
        results = np.flatnonzero(self.counts)
        means = features.means(self.counts[results])
        return {result: means[row : row + 1] for row, result in enumerate(results.tolist())}

    def mean_estimates(self, buffer: RowBuffer, due: Ints, without_it: Floats) -> Floats:
        """The mean of the buffer's estimates for each result [results], which is zero if it has no rows.

        A result may be `due` at the time of its last row, whose estimate `without_it` then counts.
        """
        times = self.times
        rows = rows_between(buffer, int(times.min(initial=due[0])), int(due[-1]) + 1)
        estimates = rows.estimate[rows.times.searchsorted(times)]
        estimates = np.where(times == due[self.result], without_it[self.result], estimates)
        return np.bincount(self.result, estimates, len(due)) / np.maximum(self.counts, 1)
