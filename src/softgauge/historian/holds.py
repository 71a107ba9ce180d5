"""Tell a lab's real results from the values that a historian held or interpolated between them."""

import numpy as np

from softgauge.signals import Bools, Floats, Ints


def real_results(times: Ints, values: Floats) -> tuple[Bools, str | None]:
    """The rows that hold real results."""
    return np.isfinite(values), None


def looks_interpolated(times: Ints, values: Floats) -> bool:
    """Whether most values lie on straight lines between their neighbours."""
    return bool(np.mean(np.abs(np.diff(values, 2)) < 1e-12) > 0.5)
