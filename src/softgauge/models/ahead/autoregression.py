"""An autoregression on a series' steps, which is iterated to the horizon.

Every step is a new example, so it finds a rhythm in fewer rows than a regression on the whole change does.
"""

import numpy as np

from softgauge.core.arrays import Floats, Floats32
from softgauge.models.ahead.regression import Regression

ORDER = 32
_PRIOR_SIZES = np.arange(1, ORDER + 1) ** -0.5
"""Older steps are shrunk harder, as in Litterman's Minnesota prior."""
_LARGEST_STEP = 5.0
"""In mean steps. A larger one may be the meter's fault."""
_LEAST_STEP = 0.05
"""This share of the unrest is added to the mean step, for a still series."""


def with_steps(regression: Regression, steps: Floats32, unrest: Floats) -> Regression:
    """The regression after these examples [examples, 1 + ORDER], each a step and then those before it."""
    mean_step = np.abs(steps[:, 1:]).mean(axis=1) + _LEAST_STEP * unrest
    relative = np.clip(steps / mean_step[:, None], -_LARGEST_STEP, _LARGEST_STEP)
    return regression.updated(relative[:, 1:] * _PRIOR_SIZES, relative[:, 0], np.ones(len(steps)))


def sum_of_next(regression: Regression, steps: Floats32, count: int) -> Floats:
    """The sum of the next `count` steps [rows], after these [rows, 1 + ORDER], the latest first."""
    # The companion matrix moves the state (latest step, ..., oldest step, sum so far) on by one step.
    companion = np.eye(ORDER + 1, k=-1)
    companion[[0, -1], :-1] = regression.coefficients * _PRIOR_SIZES
    companion[-1, -1] = 1
    return steps[:, :-1] @ np.linalg.matrix_power(companion, count)[-1, :-1]
