"""The operating states seen in training, such as one for each duty pump, and how the tags relate in each.

Everything here is in z-scores. A state's covariance is a few common factors and each tag's own noise, so time
and memory grow in proportion to the number of tags.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.core.arrays import Bools, Floats

MOST_STATES = 8
_FEWEST_ROWS = 60
_LEAST_SHARE = 0.005
_APART = 0.92
"""The share of a tag's variance that two levels must explain. For an even spread it is 0.75."""
_FEWEST_SWITCHES = 8
_BLOCKS = 3
_MOST_FACTORS = 64
_ROWS_PER_FACTOR = 20
_RIDGE = 0.005
"""Keeps twin tags from making ordinary instrument drift look out of step."""
_LEAST_SPREAD = 0.02
_RARE = 0.001
_USUAL = 0.99
_CHECKED_ROWS = 2000
_MARGIN = 0.15
_LEAST_LIMIT = 4.0
_LIMIT_FACTOR = 1.3


@dataclass(frozen=True)
class OperatingState:
    """Arrays are [tags]. The inverse of the covariance is `diag(own) - common.T @ common`."""

    centre: Floats
    spread: Floats
    low: Floats
    high: Floats
    own: Floats
    common: Floats
    """[factors, tags]."""
    max_residual: Floats
    """How far each tag may lie from what the others say of it."""

    @cached_property
    def precision(self) -> Floats:
        """One over the variance of each tag, given the others."""
        return self.own - (self.common**2).sum(axis=0)

    def residuals(self, scores: Floats) -> Floats:
        """How far each score [rows, tags] lies above its regression on the others."""
        offsets = scores - self.centre
        return (offsets * self.own - offsets @ self.common.T @ self.common) / self.precision

    def completed(self, scores: Floats, lost: Bools) -> Floats:
        """Scores [rows, tags] with each lost one replaced by its expected value, given the others."""
        offsets = np.where(lost, 0, scores - self.centre)
        rows = np.flatnonzero(lost.any(axis=1))
        changes = np.flatnonzero((lost[rows[1:]] != lost[rows[:-1]]).any(axis=1)) + 1
        for alike in np.split(rows, changes) if len(rows) else ():
            (gone,) = lost[alike[0]].nonzero()
            weighted = self.common[:, gone] / self.own[gone]
            inner = np.eye(len(self.common)) - weighted @ self.common[:, gone].T
            offsets[alike[:, None], gone] = offsets[alike] @ self.common.T @ np.linalg.solve(inner, weighted)
        return np.where(lost, self.centre + offsets, scores)


def learn_states(scores: Floats, zero: Floats) -> tuple[OperatingState, ...]:
    """From scores [rows, tags], in time order and NaN where unknown. `zero` [tags] is the score of 0."""
    fewest = max(_FEWEST_ROWS, int(_LEAST_SHARE * len(scores)))
    open_groups, groups = [scores], []
    while open_groups:
        group = open_groups.pop()
        parts = _divided(group, zero, fewest)
        open_groups += parts
        groups += [] if parts else [group]
        if len(groups) + len(open_groups) > MOST_STATES:
            # So much equipment switches on its own that a new combination is nothing new.
            return (_learn_state(scores),)
    return tuple(map(_learn_state, groups))


def _divided(scores: Floats, zero: Floats, fewest: int) -> list[Floats]:
    """The rows on each side of the clearest gap in any tag (by Otsu's measure), or nothing.

    The tag must be off on one side, or cross often. A setpoint that was moved once makes no state.
    """
    step = 1 + len(scores) // 4000
    best, parts = _APART, []
    for column, off in zip(scores.T, zero, strict=True):
        known = column[::step][np.isfinite(column[::step])]
        if len(known) * step < 2 * fewest or known.std() < 0.3:
            continue
        ordered, below = np.sort(known), np.arange(1, len(known))
        between = np.cumsum(ordered - known.mean())[:-1] ** 2 / (below * below[::-1] * known.var())
        cut = between.argmax()
        if between[cut] > best and min(cut + 1, len(below) - cut) * step >= fewest:
            middle, lower = ordered[cut : cut + 2].mean(), ordered[cut // 2]
            switches = np.diff(known < middle).sum()
            if abs(lower - off) < 0.2 * (middle - lower) or switches >= _FEWEST_SWITCHES:
                best, parts = between[cut], [column < middle, column >= middle]
    return [scores[part] for part in parts]


def _learn_state(scores: Floats) -> OperatingState:
    """Its limits are what each block of time needed, of a state learned from the others: plants drift."""
    scores = np.where(np.isnan(scores).all(axis=0), 0, scores)
    state = _shape(scores)
    residuals, beyond = [], []
    for block in np.array_split(np.arange(len(scores)), min(_BLOCKS, len(scores))):
        rest = np.delete(scores, block, axis=0)
        other = _shape(np.where(np.isnan(rest).all(axis=0), state.centre, rest)) if len(rest) else state
        # An outage of one tag must not look like that tag at odds with the others.
        own = scores[block[:: 1 + len(block) // _CHECKED_ROWS]]
        own = other.completed(own, np.isnan(own))
        residuals.append(np.abs(other.residuals(own)))
        beyond.append(np.abs(own - np.clip(own, other.low, other.high)))
    residual = np.quantile(np.concatenate(residuals), _USUAL, axis=0)
    overshoot = np.quantile(np.concatenate(beyond), _USUAL, axis=0)
    margin = np.maximum(_MARGIN * (state.high - state.low), overshoot) + 3 * _LEAST_SPREAD
    return replace(
        state,
        low=state.low - margin,
        high=state.high + margin,
        max_residual=np.maximum(_LIMIT_FACTOR * residual, _LEAST_LIMIT / np.sqrt(state.precision)),
    )


def _shape(scores: Floats) -> OperatingState:
    """A state with no margins or limits yet."""
    ordered, last = np.sort(scores, axis=0), np.isfinite(scores).sum(axis=0) - 1
    rare = (_RARE * last).astype(int)
    low, high = np.take_along_axis(ordered, np.array([rare, last - rare]), axis=0)
    scores = np.clip(scores, low, high)
    centre, spread = np.nanmean(scores, axis=0), np.maximum(np.nanstd(scores, axis=0), _LEAST_SPREAD)
    loadings = _factors(np.nan_to_num((scores - centre) / spread))
    noise = np.maximum(1 - (loadings**2).sum(axis=0), 0) + _RIDGE
    # Woodbury's identity, for the inverse of loadings.T @ loadings + diag(noise).
    inner = np.linalg.cholesky(np.eye(len(loadings)) + (loadings / noise) @ loadings.T)
    own, common = 1 / (noise * spread**2), np.linalg.solve(inner, loadings / noise) / spread
    return OperatingState(centre, spread, low, high, own, common, np.zeros(len(centre)))


def _factors(standard: Floats) -> Floats:
    """The loadings [factors, tags] of the leading principal components, by subspace iteration."""
    rows, tags = standard.shape
    count = min(tags, _MOST_FACTORS, 1 + rows // _ROWS_PER_FACTOR)
    if count == tags:
        basis, product = np.eye(tags), standard.T @ standard
    else:
        product = np.random.default_rng(0).standard_normal((tags, count))
        for _ in range(5):
            basis = np.linalg.qr(product)[0]
            product = standard.T @ (standard @ basis)
    variances, axes = np.linalg.eigh(basis.T @ product)
    some = variances > 1e-12 * variances[-1]
    return (product @ axes * some / np.sqrt(rows * np.where(some, variances, 1))).T
