"""The target's values: placed on rows, and told from slips of the hand."""

import numpy as np

from softgauge.clean.grid import Grid
from softgauge.core.labs import LabResults
from softgauge.core.runs import true_runs
from softgauge.core.signals import Bools, Floats, Samples, find_tag
from softgauge.correction.screening import IN_A_SHIFT, SLIP_FACTOR
from softgauge.sensor.profile import off_rows

_LONGEST_SLIP = 3


def target_column(samples: Samples, target: str, inputs: tuple[str, ...], grid: Grid) -> LabResults:
    """A value that was scanned together with a row's latest inputs takes that row's time."""
    block, tag = samples.select([target]), find_tag(target, samples.tags)
    scanned = samples.has_entry(inputs)
    rows = grid.row_time(block.times)
    scanned[scanned] = np.diff(rows[scanned], append=rows[-1] + 1) > 0
    finite = np.isfinite(block.values[:, 0])
    sheet = LabResults.of(
        np.where(scanned, rows, block.times), block.values[:, 0], unit=samples.units.get(tag, "")
    )
    return sheet[np.flatnonzero(finite)[np.argsort(sheet.sampled[finite], kind="stable")]]


def one_per_row(sheet: LabResults, grid: Grid) -> LabResults:
    """Of the results that share a row, the one sampled nearest its time."""
    rows = grid.result_time(sheet.sampled)
    order = np.lexsort((np.abs(sheet.sampled - rows), rows))
    return sheet[order[np.unique(rows[order], return_index=True)[1]]]


def slips(values: Floats, may_be_off: bool = True) -> Bools:
    """Values that a wide, empty band parts from the rest, such as 310 for 31.0, unless they last.

    A real excursion passes through the values between, and a new level stays. A cluster at zero is a
    meter's off state, unless the target is known to have none.
    """
    if not len(values):
        return np.zeros(0, bool)
    off = off_rows(values) & may_be_off
    counted = ~off | (off.mean() > 0.85)  # Beside a few huge slips, every true value looks like zero.
    ordered = np.sort(values[counted])
    apart = np.maximum(_band_ratio(values, ordered), _band_ratio(-values, -ordered[::-1])) * counted
    far = apart > (1.5 if len(ordered) >= 10 else 8)  # A handful leaves wide bands by chance.
    for start, stop in true_runs(far):
        if stop - start > _LONGEST_SLIP:
            far[start:stop] = apart[start:stop] > 20
    return far | _in_another_unit(values)


def _in_another_unit(values: Floats) -> Bools:
    """Up to a shift's results that miss all the others by a large factor, as SG for percent solids does."""
    shares = np.abs(values) / (np.median(np.abs(values)) or np.inf)
    factors = np.where(shares > 0.01, np.maximum(shares, 1 / shares.clip(0.01)), 1)
    far = factors > SLIP_FACTOR
    far &= 3 * np.count_nonzero((factors > 3) & ~far) < far.sum()
    for start, stop in true_runs(far):
        far[start:stop] = stop - start <= IN_A_SHIFT
    return far


def _band_ratio(values: Floats, ordered: Floats) -> Floats:
    """For each value above the bulk, the widest empty band below it, over the span of those below that."""
    tail = max(len(ordered) // 10, int(len(ordered) >= 5))
    top = ordered[len(ordered) - 1 - tail :]
    if top[0] == ordered[tail]:
        return np.zeros(len(values))
    widest = np.maximum.accumulate(np.r_[0, np.diff(top) / (top[:-1] - ordered[tail])])
    return widest[np.minimum(top.searchsorted(values), tail)]
