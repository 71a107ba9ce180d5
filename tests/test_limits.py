from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softgauge.core.errors import UserError
from softgauge.limits import Distribution, Limits, limits_in, risks_of


def around(estimates, below=1.0, above=1.0):
    estimates = np.array(estimates, float)
    return Distribution(estimates, estimates - below, estimates + above)


def warnings_of(output, **limits):
    (risk,) = risks_of(output, Limits(**limits)).values()
    return risk.warning.astype(int).tolist()


def test_the_probability_agrees_with_a_skewed_interval():
    output = around([10], below=1, above=4)
    assert [output.beyond("high", limit)[0] for limit in (9, 10, 14)] == pytest.approx([0.95, 0.5, 0.05])
    assert [output.beyond("low", limit)[0] for limit in (9, 10, 14)] == pytest.approx([0.05, 0.5, 0.95])


def test_an_exact_output_is_beyond_a_limit_or_is_not():
    assert around([4, 5, 6], 0, 0).beyond("high", 5).tolist() == [0, 0, 1]


def test_a_warning_stands_until_the_estimate_is_back_by_the_deadband():
    path = np.array([8, 10.1, 9.9, 9.1, 8.9, 9.9, 10.1])
    assert warnings_of(around(path), high=10, warn_at=0.5, deadband=1) == [0, 1, 1, 1, 0, 0, 1]
    assert warnings_of(around(-path), low=-10, warn_at=0.5, deadband=1) == [0, 1, 1, 1, 0, 0, 1]
    assert warnings_of(around(path), high=10, warn_at=0.5, deadband=0) == [0, 1, 0, 0, 0, 0, 1]


def test_a_bad_row_neither_raises_nor_clears_a_warning():
    output = around([np.nan, 12, np.nan, 5, np.nan])
    assert warnings_of(output, high=10) == [0, 1, 1, 0, 0]
    assert np.isnan(output.beyond("high", 10)[::2]).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-4, 4) | st.just(np.nan), min_size=1, max_size=30), st.sets(st.integers(0, 30)))
def test_warnings_depend_on_neither_the_blocks_nor_the_unit(estimates, cuts):
    whole = risks_of(around(estimates), Limits(low=-2, high=1))
    parts = {"low": [], "high": []}
    for start, stop in pairwise(sorted({0, 30, *cuts})):
        raised = [side for side, earlier in parts.items() if earlier and earlier[-1]]
        block = around(64 * np.array(estimates[start:stop]), 64, 64)
        for side, risk in risks_of(block, Limits(low=-128, high=64), raised).items():
            parts[side] += risk.warning.tolist()
    assert parts == {side: risk.warning.tolist() for side, risk in whole.items()}


def test_later_limits_replace_earlier_ones_and_must_fit_with_them():
    of_fit = {"target": "density", "low": 0, "high": 40}
    assert limits_in(of_fit, Limits(high=45)).by_side == {"low": 0, "high": 45}
    with pytest.raises(UserError, match="low limit, 50, must be below the high limit, 40"):
        limits_in(of_fit, Limits(low=50))
