"""Compressed history: training follows its lines, and nothing that is scored does."""

import numpy as np
import pytest

from softgauge.core.samples import BAD, Block, Samples
from softgauge.core.times import MINUTE
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.data.lines import along_lines, compressed_tags
from softgauge.fitting.learning import Past
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources

ROWS = np.arange(3000)
CORNERS = np.unique(np.r_[0, np.random.default_rng(0).choice(ROWS, 200), ROWS[-1]])
FLOW = np.interp(ROWS, CORNERS, np.random.default_rng(1).normal(100, 10, len(CORNERS)))


def logged(kept):
    values = np.column_stack([np.where(np.isin(ROWS, kept), FLOW, np.nan), FLOW / 3])
    return Samples(Block(ROWS * MINUTE, values), ("flow", "density"), on_change=True)


def deadband():
    kept = [0]
    for row in ROWS:
        if abs(FLOW[row] - FLOW[kept[-1]]) > 3 or row - kept[-1] >= 30:
            kept.append(row)
    return kept


@pytest.mark.parametrize(
    ("kept", "found"), [(CORNERS, ("flow",)), (deadband(), ()), (ROWS[::7], ()), (ROWS, ())]
)
def test_only_corners_are_joined(kept, found):
    assert compressed_tags(logged(kept), {"flow"}) == found


def test_lines_stop_at_a_bad_reading_and_short_of_the_test_period():
    samples = logged(CORNERS)
    samples.block.values[CORNERS[50], 0] = BAD
    dataset = make_dataset(Sources(samples, ReadOptions(period="1min")), Settings(target="density"), 0.2)
    held = Past(dataset, dataset.test_from).filled(dataset.wiring)
    lined = along_lines(held, samples, ["flow"], dataset.wiring, dataset.grid, dataset.fill).values[:, 0]
    rows, last = ROWS[: len(lined)], CORNERS[len(lined) > CORNERS][-1]
    holds = (rows > last) | ((rows > CORNERS[49]) & (rows < CORNERS[51]))
    np.testing.assert_allclose(lined[~holds], FLOW[rows[~holds]])
    np.testing.assert_array_equal(lined[holds], held.values[holds, 0])
