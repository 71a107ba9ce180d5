"""Quantiles of a column, which a fit takes of every tag many times over."""

import numpy as np
from numpy.typing import ArrayLike

from softgauge.core.arrays import Floats


def quantiles(values: Floats, shares: ArrayLike) -> Floats:
    """As `np.quantile` of finite values, in a third of its time: NumPy sorts faster than it selects."""
    ordered, places = np.sort(values), np.multiply(shares, len(values) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)
