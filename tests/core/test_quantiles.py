import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from softgauge.core.quantiles import quantiles


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_quantiles_are_numpy_s(values, shares):
    np.testing.assert_allclose(quantiles(np.array(values), shares), np.quantile(values, shares), atol=1e-6)
