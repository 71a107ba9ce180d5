from functools import reduce

import numpy as np
import pytest

from softgauge.correction.clues import Clues
from softgauge.correction.proven import Proven


def row(off):
    one = np.ones((1, 1), np.float32)
    return Clues(*np.zeros((2, 1), np.int64), one, off * one, one, one, np.zeros(1), np.zeros(1))


def after(off, errors):
    return reduce(lambda proven, error: proven.after(row(off), error), errors, Proven.nowhere(1))


@pytest.mark.parametrize(("errors", "forgiven"), [([1], 0), ([1, 1], 5), ([1, 2.5], 0), ([1, 1, 4], 2.5)])
def test_two_results_that_agree_widen_the_range_and_a_miss_takes_half_back(errors, forgiven):
    assert after(4, errors).forgiven(row(9)).item() == pytest.approx(forgiven)


def test_a_doubt_counts_against_the_errors_that_results_show_on_healthy_rows():
    assert after(0, [2] * 100).forgiven(row(4)).item() == pytest.approx(2, abs=0.05)
    assert after(0, [0.2] * 100).forgiven(row(4)).item() == 0
    assert after(4, [2.5] * 100).forgiven(row(4)).item() == 0
