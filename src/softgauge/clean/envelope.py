"""Whether each input is where it has been before, and in step with the other inputs.

The training rows are divided into operating states, such as one for each duty pump. In each state the tags'
z-scores are modelled as a Gaussian with mean m and precision (inverse covariance) P. A tag's residual from
its linear regression on all the others is then

    r[i] = (P (z - m))[i] / P[i, i],  with variance 1 / P[i, i]

and a lost tag is replaced by its conditional mean. The covariance is that of a factor model: a few common
factors plus each tag's own noise. So time and memory grow only in proportion to the number of tags.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import numpy as np

from softgauge.clean.scale import RARE, USUAL, Scale, TagStatistics, capped, clamped
from softgauge.core.arrays import Bools, Columns, Floats, Ints
from softgauge.core.storage import stored_as

_CLAMP_MARGIN = 0.1
"""How far past its training range an input may go before it is clamped, as a share of that range."""
_CULPRIT = 0.9
"""One wrong tag puts others out of step too. Only those with this share of the worst residual are blamed."""

# Dividing the rows into states.
_MOST_STATES = 8
"""With more, so much equipment switches independently that a new combination is nothing new."""
_FEWEST_STATE_ROWS, _LEAST_STATE_SHARE = 60, 0.005
"""A smaller group of rows is an upset, and has too few rows for a covariance."""
_TWO_LEVELS = 0.92
"""The share of a tag's variance that two levels must explain. For an even spread it is 0.75."""
_FEWEST_SWITCHES = 8
"""A setpoint that was moved once or twice makes no state."""

# A state's Gaussian and its limits.
_MOST_FACTORS, _ROWS_PER_FACTOR = 64, 20
"""The first bounds the cost, and the second keeps the factors from fitting noise."""
_RIDGE = 0.005
"""Added to each tag's own variance, so that ordinary drift between twin instruments is not out of step."""
_LEAST_SPREAD = 0.02
"""A floor for the standard deviation of a tag that is constant in a state."""
_FOLDS = 3
"""The limits are cross-validated on this many blocks of time."""
_RANGE_MARGIN = 0.15
"""The least widening of a state's range on each side, as a share of that range."""
_RESIDUAL_FACTOR, _LEAST_RESIDUAL_LIMIT = 1.3, 4.0
"""A residual's limit is this many times its usual held-out size, and at least this many deviations."""

# More rows than these take longer, and change little.
_MOST_ROWS, _MOST_CELLS = 25_000, 10_000_000
_SPLIT_ROWS, _HELD_OUT_ROWS = 4000, 2000


@dataclass(frozen=True)
class OperatingState:
    """The Gaussian of one state, and its limits. Arrays are [tags], in z-scores.

    The precision matrix is P = diag(diagonal) - low_rank.T @ low_rank.
    """

    centre: Floats
    spread: Floats
    """Each tag's standard deviation within the state."""
    low: Floats
    high: Floats
    """The range of each tag in the state, with a margin for drift."""
    diagonal: Annotated[Floats, stored_as("own")]
    low_rank: Annotated[Floats, stored_as("common")]
    """[factors, tags]."""
    max_residual: Floats
    """The largest residual at which a tag is still in step with the others."""

    @cached_property
    def precision(self) -> Floats:
        """P[i, i]: one over the variance of each tag, given the others."""
        return self.diagonal - (self.low_rank**2).sum(axis=0)

    def residuals(self, scores: Floats) -> Floats:
        """How far each z-score [rows, tags] lies above its regression on the others."""
        offsets = scores - self.centre
        common = (self.low_rank.T @ (self.low_rank @ offsets.T)).T  # In column order.
        return (offsets * self.diagonal - common) / self.precision

    def imputed(self, scores: Floats) -> Floats:
        """The z-scores [rows, tags], with each NaN replaced by its conditional mean given the others."""
        imputed = scores.copy("F")
        rows = np.flatnonzero(np.isnan(scores).any(axis=1))
        if not len(rows):
            return imputed
        incomplete = scores[rows]
        lost = np.isnan(incomplete)
        factors = np.where(lost, 0, incomplete - self.centre) @ self.low_rank.T
        new_losses = 1 + np.flatnonzero((lost[1:] != lost[:-1]).any(axis=1))
        for start, stop in pairwise([0, *new_losses, len(rows)]):
            gone = lost[start]
            # offset[gone] = -inv(P[gone, gone]) P[gone, known] offset[known], by Woodbury's identity.
            weighted = self.low_rank[:, gone] / self.diagonal[gone]
            inner = np.eye(len(self.low_rank)) - weighted @ self.low_rank[:, gone].T
            offsets = factors[start:stop] @ np.linalg.solve(inner, weighted)
            incomplete[start:stop, gone] = self.centre[gone] + offsets
        imputed[rows] = incomplete
        return imputed


@dataclass(frozen=True)
class EnvelopeFindings(Columns):
    """How rows compare with their nearest operating states. Arrays are [rows, tags]."""

    values: Floats
    """The values in their own units, clamped, and with the lost ones imputed."""
    outside: Bools
    """The value is beyond the state's range."""
    unusual: Bools
    """It is in range, but out of step with the other tags."""
    error: Floats
    """How far off a lost, outside or unusual value may be, in standard deviations of its tag. Otherwise 0."""
    residuals: Floats
    """The residual from the other tags, in its own standard deviations."""


@dataclass(frozen=True)
class Envelope:
    """Where the inputs lay in training, one by one and together."""

    low: Floats
    high: Floats
    """The limits [tags] at which the inputs are clamped, in their own units."""
    scale: Scale
    """From values to z-scores."""
    states: tuple[OperatingState, ...]

    def apply(self, values: Floats) -> EnvelopeFindings:
        """Compare each row of values [rows, tags], NaN where lost, with the state that is nearest to it."""
        scores = capped(self.scale.apply(values))
        nearest = self._nearest_states(scores)
        # Most rows share a state, so compare all with that one, and then do the others again.
        commonest = np.bincount(nearest).argmax()
        findings = self._compare(self.states[commonest], values, scores)
        for state in set(nearest.tolist()) - {commonest}:
            rows = nearest == state
            findings.fill(rows, self._compare(self.states[state], values[rows], scores[rows]))
        return findings

    def repaired(self, values: Floats) -> Floats:
        """Only the `values` of `apply`, which is quicker: just the rows with a lost input need a state."""
        repaired = clamped(values, self.low, self.high)
        incomplete = np.isnan(values).any(axis=1)
        if incomplete.any():
            repaired[incomplete] = self.apply(values[incomplete]).values
        return repaired

    def _nearest_states(self, scores: Floats) -> Ints:
        """The likeliest state [rows] with independent Cauchy tags, so that one wild tag does not decide."""
        if len(self.states) == 1:
            return np.zeros(len(scores), np.int64)
        costs = [np.log(state.spread + (scores - state.centre) ** 2 / state.spread) for state in self.states]
        known = ~np.isnan(scores)
        return np.array([cost.sum(axis=1, where=known) for cost in costs]).argmin(axis=0)

    def _compare(self, state: OperatingState, values: Floats, scores: Floats) -> EnvelopeFindings:
        lost = np.isnan(values)
        # A wild reading is held at the state's edge, or it would put all the other tags out of step.
        in_range = state.imputed(clamped(scores, state.low, state.high))
        excess = scores - in_range
        excess[lost] = 0
        outside = excess != 0

        residuals = state.residuals(in_range)
        unusual = (np.abs(residuals) > state.max_residual) & ~outside
        residuals += excess
        standardised = residuals * np.sqrt(state.precision)
        size = np.abs(standardised)
        unusual &= size >= _CULPRIT * size.max(axis=1, keepdims=True)

        error = np.where(lost, state.spread, np.abs(residuals) * (outside | unusual))
        repaired = np.where(lost, self.scale.invert(in_range), values)
        return EnvelopeFindings(clamped(repaired, self.low, self.high), outside, unusual, error, standardised)


def learn_envelope(values: Floats, statistics: TagStatistics, steady: Bools) -> Envelope:
    """The envelope of training values [rows, tags]. Only the `steady` rows [rows] make operating states."""
    low, high, _, _ = statistics
    scale = statistics.scale("z-score")
    rows = _thinned(np.flatnonzero(steady), min(_MOST_ROWS, _MOST_CELLS // len(low)))
    sample = values[rows]
    scores = scale.apply(np.where((sample >= low) & (sample <= high), sample, np.nan))
    states = tuple(map(_learn_state, _rows_by_state(scores, scale.apply(0 * low))))
    margin = _CLAMP_MARGIN * (high - low)
    return Envelope(low - margin, high + margin, scale, states)


def _thinned(rows: Ints, most: int) -> Ints:
    """At most this many of the rows, evenly spaced."""
    return rows[:: 1 + len(rows) // most]


def _rows_by_state(scores: Floats, zero: Floats) -> list[Floats]:
    """Z-scores [rows, tags], split again and again into states. `zero` [tags] is the z-score of a zero."""
    fewest = max(_FEWEST_STATE_ROWS, int(_LEAST_STATE_SHARE * len(scores)))
    to_split = [scores]
    states = []
    while to_split:
        rows = to_split.pop()
        halves = _split(rows, zero, fewest)
        to_split += halves
        if not halves:
            states.append(rows)
        if len(states) + len(to_split) > _MOST_STATES:
            return [scores]
    return states


def _split(scores: Floats, zero: Floats, fewest: int) -> list[Floats]:
    """The rows on each side of the clearest gap in any tag, by Otsu's method; or nothing, if none is clear.

    Each side needs `fewest` rows, and the tag must be off on the lower side or switch often.
    """
    step = 1 + len(scores) // _SPLIT_ROWS
    best = _TWO_LEVELS
    sides = []
    for column, off in zip(scores.T, zero, strict=True):
        known = column[::step][np.isfinite(column[::step])]
        # A tag that an earlier split has explained has little spread left.
        if len(known) * step < 2 * fewest or known.std() < 0.3:
            continue
        ordered = np.sort(known)
        below = np.arange(1, len(known))
        above = below[::-1]
        # For each cut, the variance between the two sides as a share of the whole.
        explained = np.cumsum(ordered - known.mean())[:-1] ** 2 / (below * above * known.var())
        cut = explained.argmax()
        if explained[cut] > best and min(below[cut], above[cut]) * step >= fewest:
            threshold = ordered[cut : cut + 2].mean()
            lower_level = ordered[cut // 2]
            is_off = abs(lower_level - off) < 0.2 * (threshold - lower_level)
            if is_off or np.diff(known < threshold).sum() >= _FEWEST_SWITCHES:
                best = explained[cut]
                sides = [column < threshold, column >= threshold]
    return [scores[side] for side in sides]


def _learn_state(scores: Floats) -> OperatingState:
    """The state of z-scores [rows, tags] in time order.

    Plants drift, so its limits are cross-validated: they are what each block of time needs, of a Gaussian
    that was fitted to the other blocks.
    """
    state = _fit_gaussian(scores, 0)
    residuals = []
    excesses = []
    for block in np.array_split(np.arange(len(scores)), min(_FOLDS, len(scores))):
        others = np.delete(scores, block, axis=0)
        fitted = _fit_gaussian(others, state.centre) if len(others) else state
        # Imputed, because an outage of one tag must not look like that tag at odds with the others.
        held_out = fitted.imputed(scores[_thinned(block, _HELD_OUT_ROWS)])
        residuals.append(fitted.residuals(held_out))
        excesses.append(held_out - held_out.clip(fitted.low, fitted.high))
    residual, excess = (
        np.quantile(np.abs(np.vstack(parts)), USUAL, axis=0) for parts in (residuals, excesses)
    )
    margin = np.maximum(_RANGE_MARGIN * (state.high - state.low), excess) + 3 * _LEAST_SPREAD
    max_residual = np.maximum(_RESIDUAL_FACTOR * residual, _LEAST_RESIDUAL_LIMIT / np.sqrt(state.precision))
    return replace(state, low=state.low - margin, high=state.high + margin, max_residual=max_residual)


def _fit_gaussian(scores: Floats, default: Floats | float) -> OperatingState:
    """A state with no margins or limits yet. A tag that has no value at all is constant at `default`."""
    scores = np.where(np.isnan(scores).all(axis=0), default, scores)
    last = np.isfinite(scores).sum(axis=0) - 1
    trimmed = (RARE * last).astype(int)
    low, high = np.take_along_axis(np.sort(scores, axis=0), np.array([trimmed, last - trimmed]), axis=0)
    scores = clamped(scores, low, high)
    centre = np.nanmean(scores, axis=0)
    spread = np.maximum(np.nanstd(scores, axis=0), _LEAST_SPREAD)

    loadings = _principal_loadings(np.nan_to_num((scores - centre) / spread))
    noise = np.maximum(1 - (loadings**2).sum(axis=0), 0) + _RIDGE
    # The correlation matrix is loadings.T @ loadings + diag(noise). Woodbury's identity gives its inverse.
    weighted = loadings / noise
    cholesky = np.linalg.cholesky(np.eye(len(loadings)) + weighted @ loadings.T)
    low_rank = np.linalg.solve(cholesky, weighted) / spread
    return OperatingState(centre, spread, low, high, 1 / (noise * spread**2), low_rank, np.zeros(len(centre)))


def _principal_loadings(standardised: Floats) -> Floats:
    """The loadings [factors, tags] of the leading principal components, by randomised subspace iteration."""
    rows, tags = standardised.shape
    factors = min(tags, _MOST_FACTORS, 1 + rows // _ROWS_PER_FACTOR)
    if factors == tags:
        basis = np.eye(tags)
        product = standardised.T @ standardised
    else:
        product = np.random.default_rng(0).standard_normal((tags, factors))
        for _ in range(5):
            basis = np.linalg.qr(product)[0]
            product = standardised.T @ (standardised @ basis)
    variances, axes = np.linalg.eigh(basis.T @ product)
    variances[variances <= 1e-12 * variances[-1]] = (
        np.inf
    )  # Such a component is rounding, and gets no loading.
    return (product @ axes / np.sqrt(rows * variances)).T
