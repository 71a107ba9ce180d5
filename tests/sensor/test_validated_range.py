from functools import reduce

import numpy as np
import pytest

from softgauge.correction.features import Features
from softgauge.correction.validated_range import ValidatedRange, allowance


def row(departure, side=1):
    one = np.ones((1, 1), np.float32)
    return Features(
        *np.zeros((2, 1), np.int64), side * one, departure * one, one, one, np.zeros(1), np.zeros(1)
    )


def after(departure, scores, start=None):
    start = start or ValidatedRange.empty(1)
    return reduce(lambda validated, score: validated.updated(row(departure), score), scores, start)


def allowed_by(validated, features):
    return allowance([validated], np.zeros(1, int), features).item()


@pytest.mark.parametrize(("scores", "allowed"), [([1], 0), ([1, 1], 5), ([1, 2.5], 0), ([1, 1, 4], 2.5)])
def test_two_results_that_agree_widen_the_range_and_a_miss_takes_half_back(scores, allowed):
    assert allowed_by(after(4, scores), row(9)) == pytest.approx(allowed)
    assert allowed_by(after(4, scores), row(9, side=-1)) == 0


def test_a_lost_input_is_done_without_only_until_it_returns():
    assert allowed_by(after(4, [1, 1]), row(np.nan)) == 0
    without = after(np.nan, [1, 1])
    assert allowed_by(without, row(np.nan)) == np.inf
    assert allowed_by(after(0, [1], without), row(np.nan)) == 0
