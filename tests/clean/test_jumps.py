from itertools import pairwise

import numpy as np

from softgauge.clean.jumps import learn_jump_check
from softgauge.core.times import HOUR
from tests import plants

RANDOM = np.random.default_rng(0)
CHECK = learn_jump_check(plants.wander(RANDOM, 5000, 0.99)[:, None], HOUR)
ROW = np.arange(200)


def found(values, surprise, edges=(0, 200)):
    state, parts = CHECK.start(), []
    for rows in map(slice, *zip(*pairwise(edges), strict=True)):
        state, *sizes = CHECK.apply(state, values[rows, None], surprise[rows, None], ROW[rows, None] < 0)
        parts.append(np.hstack(sizes))
    return np.vstack(parts).T > 0


def test_a_steep_ramp_is_a_jump_though_no_row_of_it_is():
    jumped, suspect = found(0.4 * np.clip(ROW - 50, 0, 10), 0.0 * ROW)
    assert jumped[54:70].all()
    assert not jumped[76:].any()
    assert not suspect.any()


def test_a_tag_that_has_leapt_is_suspect_for_as_long_as_it_is_out_of_step():
    values, surprise = 2.0 * (ROW >= 50), 2.0 * ((ROW >= 50) & (ROW < 150))
    assert np.flatnonzero(found(values, surprise)[1]).tolist() == list(range(50, 150))
    assert np.flatnonzero(found(values, surprise * (ROW < 55))[1]).tolist() == list(range(50, 75))
    np.testing.assert_array_equal(found(values, surprise, range(201)), found(values, surprise))
