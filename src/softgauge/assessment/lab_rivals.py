"""What a plant can do with lab results and no sensor. Each estimate uses the results that had arrived."""

import numpy as np
import pandas as pd

from softgauge.core.labs import LabResults
from softgauge.core.signals import Floats, Ints

_WEIGHTS = (0.3, 1.0, 0.7, 0.5, 0.2, 0.1, 0.05, 0.02)
"""Of the newest result in a filter. The first is used until results tell them apart."""


def last_result(results: LabResults, times: Ints, default: float) -> Floats:
    """At each time, the most recently sampled of the results that have arrived."""
    order = np.argsort(results.available, kind="stable")
    newest = np.r_[0, np.maximum.accumulate(order) + 1]
    return np.r_[default, results.values][newest[results.available[order].searchsorted(times, side="right")]]


def filtered_result(results: LabResults, times: Ints, default: float) -> Floats:
    """At each time, the results' exponential mean, with the weight that has foretold them best so far."""
    results = results[np.argsort(results.available, kind="stable")]
    values = pd.Series(np.r_[default, results.values])
    levels = np.array([values.ewm(alpha=w, adjust=False).mean() for w in _WEIGHTS])  # [weights, arrived]
    arrived = np.minimum(results.available.searchsorted(results.sampled, "right"), np.arange(len(results)))
    errors = np.cumsum(np.pad((levels[:, arrived] - results.values) ** 2, [(0, 0), (1, 0)]), axis=1)
    now = results.available.searchsorted(times, side="right")
    return levels[errors.argmin(axis=0)[now], now]
