"""Confidence intervals by the block bootstrap and the block jackknife.

Rows that are near in time are alike, so both methods resample whole blocks of consecutive rows.
"""

import sys
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from softgauge.core.arrays import Floats

BLOCKS = 10
"""Few enough that each block outlasts a plant's slow swings, and enough for a usable Student's t."""
CONFIDENCE = 0.95
NORMAL_QUANTILE = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
"""The half-width of a normal interval at that confidence, in standard deviations."""
TINY = sys.float_info.epsilon**2
"""A floor for a divisor that may be zero."""
_RESAMPLES = 2000


def bootstrap_margins(rows: Floats, figure: Callable[[Floats], Floats]) -> Floats:
    """How far a figure's interval reaches below and above it [2], from rows [rows, columns].

    `figure` computes it from the columns' sums [..., columns]. With so few blocks n, plain percentiles are
    too narrow, so these are Hesterberg's expanded ones: each tail is Φ(-sqrt(n / (n - 1)) t[n - 1]).
    """
    sums = np.array([block.sum(axis=0) for block in _blocks(rows)])
    count = len(sums)
    drawn = sums[np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))].sum(axis=1)
    tail = NormalDist().cdf(-np.sqrt(count / (count - 1)) * student_t(count - 1))
    return np.abs(np.quantile(figure(drawn), [tail, 1 - tail]) - figure(sums.sum(axis=0)))


def jackknife_slopes(table: Floats, targets: Floats) -> Floats:
    """Least-squares slopes [blocks, columns] of `targets` on `table` [rows, columns] and a constant.

    Each fit leaves out one block.
    """
    rows = np.column_stack([table - table.mean(axis=0), np.ones(len(table)), targets])
    by_block = np.array([block[:, :-1].T @ block for block in _blocks(rows)])  # [X'X, X'y]
    moments = by_block.sum(axis=0) - by_block
    return (np.linalg.pinv(moments[..., :-1], hermitian=True) @ moments[..., -1:])[:, :-1, 0]


def jackknife_margin(figures: Floats, confidence: float = CONFIDENCE) -> Floats:
    """The half-width of a figure's interval, from its values [n, ...] with each of n blocks left out.

    It is t[n - 1] times the jackknife's standard error, sqrt(n - 1) std(figures).
    """
    freedom = len(figures) - 1
    return student_t(freedom, confidence) * np.sqrt(freedom) * figures.std(axis=0)


def student_t(freedom: float, confidence: float = CONFIDENCE) -> float:
    """The half-width of a two-sided interval, in standard errors, with these degrees of freedom."""
    from scipy.special import stdtrit  # Slow to import, and a sensor runs without it.

    return float(stdtrit(freedom, (1 + confidence) / 2))


def _blocks(rows: Floats) -> list[Floats]:
    return np.array_split(rows, min(BLOCKS, len(rows)))
