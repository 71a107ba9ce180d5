import numpy as np
import pandas as pd
import pytest

from softgauge.core.arrays import forward_fill, quantiles, run_length


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.9])
@pytest.mark.parametrize("order", "CF")
def test_scans_continue_from_before_however_many_flags_are_set(share, order):
    random = np.random.default_rng(0)
    values, flags = random.random((3000, 4)), np.array(random.random((3000, 4)) < share, order=order)
    flags[:2, 1:3] = flags[-2:, :2] = True
    before = np.arange(1, 5)
    held = pd.DataFrame(np.vstack([before, np.where(flags, np.nan, values)])).ffill()[1:]
    np.testing.assert_array_equal(forward_fill(values, ~flags, before), held)
    lengths = [before]
    for row in flags:
        lengths.append((lengths[-1] + 1) * row)
    np.testing.assert_array_equal(run_length(flags, before), lengths[1:])


def test_one_column_of_usable_rows_serves_every_tag():
    values, usable = np.arange(6.0).reshape(3, 2), np.array([[False], [True], [False]])
    assert forward_fill(values, usable, np.array([8, 9])).tolist() == [[8, 9], [2, 3], [2, 3]]


@pytest.mark.parametrize("count", [1, 2, 101])
def test_quantiles_are_numpys(count):
    values, shares = np.random.default_rng(0).normal(size=count).round(1), [0, 0.15, 0.5, 0.999, 1]
    np.testing.assert_allclose(quantiles(values, shares), np.quantile(values, shares), atol=1e-12)
