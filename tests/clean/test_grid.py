from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.clean.grid import Grid, learn_grid
from softgauge.core.errors import UserError
from softgauge.core.samples import Block
from softgauge.core.times import SECOND
from softgauge.models.windows import padded


def samples(seconds, values=None):
    values = np.arange(len(seconds)) if values is None else values
    return Block(
        (np.array(seconds) * SECOND).astype(np.int64), np.array(values, float).reshape(len(seconds), -1)
    )


def rows_of(grid, block):
    return grid.apply(grid.start(block.values.shape[1]), grid.closed(block))[1:]


def test_no_window_crosses_a_gap_in_irregular_times():
    block = samples([0, 5, 11, 15, 3600])
    rows, first = rows_of(learn_grid(block, on_change=False), block)
    assert rows.times[first].tolist() == [rows.times[0], rows.times[-1]]
    assert len(rows) <= 6
    history, ends = padded(rows.values.astype(np.float32), first, 3)
    assert history[ends[-1] - 2 : ends[-1] + 1, 0].tolist() == [4, 4, 4]


def test_a_row_holds_each_tags_last_entry_at_or_before_its_time():
    block = samples([0, 3, 7, 10, 12], [[1, 1], [2, 2], [3, np.nan], [np.nan, np.nan], [5, 5]])
    rows, _ = rows_of(Grid(10 * SECOND, 0, 5), block)
    assert rows.values.tolist() == [[1, 1], [3, 2], [5, 5]]


def test_jittered_samples_each_get_a_row():
    seconds = 10 * np.arange(1, 500) + np.random.default_rng(0).uniform(-0.4, 0.4, 499)
    grid = learn_grid(samples(seconds), on_change=False)
    assert grid.period == 10 * SECOND
    assert rows_of(grid, samples(seconds))[0].values[:, 0].tolist() == list(range(499))


def test_a_stray_time_from_1970_makes_one_row():
    block = samples([0, *(1_700_000_000 + np.arange(100))])
    assert len(rows_of(learn_grid(block, on_change=False), block)[0]) == 101


def test_a_grid_past_the_limit_is_refused_before_it_is_built():
    block = samples(3600 * np.arange(100))
    with pytest.raises(UserError, match="limit"):
        learn_grid(block, on_change=False, period=SECOND // 1000).check_size(block.times)


@given(st.lists(st.integers(1, 90), min_size=2, max_size=60), st.data())
def test_any_chunking_gives_the_same_rows(steps, data):
    values = data.draw(
        st.lists(st.sampled_from([1.0, 2.0, np.nan]), min_size=len(steps), max_size=len(steps))
    )
    grid = Grid(10 * SECOND, 3 * SECOND, 5)
    block = grid.closed(samples(np.cumsum(steps), values))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(block)))) | {0, len(block)})
    state, parts = grid.start(1), []
    for start, stop in pairwise(cuts):
        state, rows, first = grid.apply(state, block[start:stop])
        parts.append(np.column_stack([rows.times, rows.values, first]))
    rows, first = rows_of(grid, block)
    np.testing.assert_array_equal(np.vstack(parts), np.column_stack([rows.times, rows.values, first]))
