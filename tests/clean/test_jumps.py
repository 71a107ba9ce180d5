from itertools import pairwise

import numpy as np

from softgauge.clean.transients import learn_jump_check
from softgauge.core.times import HOUR
from tests import plants

RANDOM = np.random.default_rng(0)
CHECK = learn_jump_check(plants.wander(RANDOM, 5000, 0.99)[:, None], HOUR)
ROW = np.arange(200)


def jumps_and_shifts(values, residuals, edges=(0, 200)):
    state, parts = CHECK.start(), []
    for rows in map(slice, *zip(*pairwise(edges), strict=True)):
        state, *sizes = CHECK.apply(state, values[rows, None], residuals[rows, None], ROW[rows, None] < 0)
        parts.append(np.hstack(sizes))
    return np.vstack(parts).T > 0


def test_a_steep_ramp_is_a_jump_though_no_row_of_it_is():
    jumped, suspect = jumps_and_shifts(0.4 * np.clip(ROW - 50, 0, 10), 0.0 * ROW)
    assert jumped[54:70].all()
    assert not jumped[76:].any()
    assert not suspect.any()


def test_a_tag_that_has_leapt_is_suspect_for_as_long_as_it_is_out_of_step():
    values, residuals = 2.0 * (ROW >= 50), 2.0 * ((ROW >= 50) & (ROW < 150))
    assert np.flatnonzero(jumps_and_shifts(values, residuals)[1]).tolist() == list(range(50, 150))
    assert np.flatnonzero(jumps_and_shifts(values, residuals * (ROW < 55))[1]).tolist() == list(range(50, 75))
    np.testing.assert_array_equal(
        jumps_and_shifts(values, residuals, range(201)), jumps_and_shifts(values, residuals)
    )
