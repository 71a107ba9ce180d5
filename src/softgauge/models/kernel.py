"""The covariance of a Gaussian process over tags and time, which a blend member and the lab correction share.

A value is a sum of independent parts:

| Part | Covariance | Stands for |
|---|---|---|
| linear | dot product of the lagged inputs, weighted by relevance | gains and lags |
| smooth | Matern 3/2 on the same | curvature, which fades outside the data |
| quick, fast and slow bias | Matern 3/2, then exponentials, in time | drift, which no tag is blamed for |
| wandering gains | linear times slow | wear and ore changes |
| terms | dot product, lasting and wandering | a formula's constants, and the blend's weights |
| doubt | the size of an input's trouble, times slow | an error that ends with the trouble |
| mode | a bias and gains within each mode | another pump, or another ore |
| steps | a level that was freed at some time | maintenance, and jumps that results revealed |
| noise | | sampling and weighing |

Whatever wanders starts afresh at a maintenance event, and the quick bias at every start of the plant.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from softgauge.core.signals import Bools, Floats, Floats32, Ints
from softgauge.models.windows import Spans, widening_spans

SOFT_LIMIT = 8.0
"""Standard deviations. A tag that barely moved in training must not swamp the others when it does move."""
_FEW_INPUTS = 20
_GAINS_FREED = 0.25
"""The variance that a maintenance event adds to the gains, beside that which it adds to the bias."""
_FORGOTTEN = 40.0
"""Time constants. Further on, exponentials only yield denormal numbers, which are slow."""


def lag_spans(reach: int, inputs: int) -> Spans:
    """Trailing means, from the latest row alone to the whole reach."""
    oldest = widening_spans(reach, 2.0 if inputs <= _FEW_INPUTS else 4.0).oldest
    return Spans((0,) * len(oldest), oldest)


def softened(scores: Floats | Floats32) -> Floats32:
    """Z-scores, with those far out drawn in: z / sqrt(1 + (z / limit)^2)."""
    scores = np.asarray(scores, np.float32)
    shrinkage = scores * scores
    shrinkage *= SOFT_LIMIT**-2
    shrinkage += 1
    return np.asarray(np.divide(scores, np.sqrt(shrinkage, out=shrinkage), out=shrinkage))


def unsoftened(lags: Floats32) -> Floats:
    """The z-scores again, as far out as twice the limit."""
    return lags / np.sqrt(np.maximum(1 - np.square(lags, dtype=float) / SOFT_LIMIT**2, 0.2))


@dataclass(frozen=True)
class Points:
    """Where and when values are taken. Arrays are [points], or [points, columns]."""

    lags: Floats32
    """Softened z-scores of the inputs' means over spans of age, in the order of `Spans.means`."""
    terms: Floats
    doubt: Floats
    """How far doubtful inputs could have moved the estimate."""
    mode: Floats
    times: Ints
    epoch: Ints
    """How many maintenance events came before."""
    run: Ints
    """When the plant last started, or its data came back from a gap."""
    steps: Floats
    """The variance of all the epoch's steps until then."""

    @classmethod
    def plain(cls, lags: Floats32, times: Ints, mode: Floats, run: Ints) -> "Points":
        none = np.zeros(len(times))
        return cls(lags, np.zeros((len(times), 0)), none, mode, times, 0 * times, run, none)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, chosen: slice | Ints | Bools) -> "Points":
        return Points(*(getattr(self, name)[chosen] for name in _COLUMNS))

    def with_steps(self, steps: Floats) -> "Points":
        return Points(self.lags, self.terms, self.doubt, self.mode, self.times, self.epoch, self.run, steps)

    def __add__(self, later: "Points") -> "Points":
        return Points(*(np.concatenate([getattr(self, name), getattr(later, name)]) for name in _COLUMNS))


_COLUMNS = [field.name for field in fields(Points)]


class Levels(NamedTuple):
    """Each part's variance, then time constants in nanoseconds. A part at zero is left out."""

    linear: float = 0.0
    smooth: float = 0.0
    quick: float = 0.0
    fast: float = 0.0
    slow: float = 0.0
    gains: float = 0.0
    terms: float = 0.0
    wandering_terms: float = 0.0
    doubt: float = 0.0
    mode_bias: float = 0.0
    mode_gains: float = 0.0
    noise: float = 0.0
    quick_time: float = 1.0
    fast_time: float = 1.0
    slow_time: float = 1.0
    length: float = 1.5
    """Of the smooth part, in standard deviations of the inputs."""


@dataclass(frozen=True)
class Kernel:
    numbers: Floats
    """What the evidence sets: the `Levels`, then each span's relevance, then each input's.

    A number that is zero stays so: an input with no relevance is given no gain.
    """
    spans: int
    offset: float
    """The variance of a level that never moves."""
    freed: float
    """The variance that a maintenance event adds to the bias."""

    @classmethod
    def of(cls, levels: Levels, lags: Floats32, spans: int, offset: float, freed: float) -> "Kernel":
        """A prior for results at these `lags`.

        Where long means hardly move, no result could rein their gains in, so they start with less relevance.
        """
        moves = np.ones(spans)
        if len(lags) > 2:
            moves = np.median(lags.var(axis=0, dtype=float).reshape(spans, -1), axis=1) + 1e-3
        return cls(np.r_[levels, moves, np.ones(lags.shape[1] // spans)], spans, offset, freed)

    @cached_property
    def levels(self) -> Levels:
        return Levels(*self.numbers[: len(Levels._fields)].tolist())

    @cached_property
    def relevance(self) -> Floats:
        """Shares [spans * inputs] that add up to one."""
        shares = np.outer(*np.split(self.numbers[len(Levels._fields) :], [self.spans])).ravel()
        return shares / (shares.sum() or 1)

    @cached_property
    def rates(self) -> Floats:
        """[3, 1, 1]: minus one over the quick, the fast and the slow time."""
        own = self.levels
        return -1 / np.array([own.quick_time, own.fast_time, own.slow_time])[:, None, None]

    @cached_property
    def reads_lags(self) -> bool:
        """Otherwise they count for nothing until a maintenance event frees the gains."""
        own = self.levels
        return bool(own.linear or own.smooth or own.gains or own.mode_gains)

    def sizes(self, points: Points) -> Floats:
        """Each point's squared distance from the inputs' means."""
        return np.square(points.lags.astype(float)).dot(self.relevance)

    def between(self, one: Points, other: Points, other_sizes: Floats | None = None) -> Floats:
        """Covariances [one, other], without the noise."""
        return Pairs(self, one, other, other_sizes).covariance

    def variance(self, points: Points) -> Floats:
        """Of a value at each point, noise included."""
        own, variance = self.levels, points.steps + self._bias_variance
        if gains := own.linear + own.gains + own.mode_gains:
            variance += gains * self.sizes(points)
        if terms := own.terms + own.wandering_terms:
            variance += terms * np.vecdot(points.terms, points.terms)
        if np.count_nonzero(points.doubt):
            variance += own.doubt * np.square(points.doubt)
        if np.count_nonzero(points.epoch):
            variance += self.freed * (points.epoch > 0) * (1 + _GAINS_FREED * self.sizes(points))
        return variance

    @cached_property
    def _bias_variance(self) -> float:
        own = self.levels
        return self.offset + own.smooth + own.quick + own.fast + own.slow + own.mode_bias + own.noise


class Pairs:
    """The pieces of the covariances [one, other], which their derivatives need too."""

    def __init__(self, kernel: Kernel, one: Points, other: Points, other_sizes: Floats | None = None) -> None:
        own, self._one, self._other = kernel.levels, one, other
        maintained = np.count_nonzero(one.epoch) or np.count_nonzero(other.epoch)
        self.reads_lags = kernel.reads_lags or bool(maintained)
        self.dot: Any = (
            (one.lags * kernel.relevance).dot(other.lags.astype(float).T) if self.reads_lags else 0.0
        )
        self.terms: Any = one.terms.dot(other.terms.T) if own.terms or own.wandering_terms else 0.0

        self._rates = kernel.rates
        if len(one) > 2 and len(other) and one.times.min() >= (latest := other.times.max()):
            ahead, behind = (one.times - latest).astype(float)[:, None], (latest - other.times).astype(float)
            self.apart = ahead + behind
            fades = self._faded(ahead) * self._faded(behind)  # Far fewer exponentials.
        else:
            self.apart = np.abs(one.times[:, None] - other.times).astype(float)
            fades = self._faded(self.apart)
        same_epoch: Bools | bool = True
        if maintained:
            fades *= (same_epoch := one.epoch[:, None] == other.epoch)
        self.quick_age = self.apart * (1 / own.quick_time)
        self.quick, self.fast, self.fade = fades[0], fades[1], fades[2]
        self.quick *= np.where(one.run[:, None] == other.run, own.quick, 0.0)
        self.fast *= own.fast
        wandering: Any = own.slow + own.gains * self.dot + own.wandering_terms * self.terms
        if np.count_nonzero(one.doubt):
            wandering += own.doubt * self.doubt
        wandering *= self.fade
        self.wandering = wandering
        self.covariance = self.quick * self.quick_age
        self.covariance += kernel.offset
        for part in self.quick, self.fast, self.wandering:
            self.covariance += part
        if own.terms:
            self.covariance += own.terms * self.terms
        if np.count_nonzero(one.steps):
            steps = np.minimum(one.steps[:, None], other.steps)
            self.covariance += steps * same_epoch if maintained else steps

        self.lasting_gains: Floats | float = own.linear
        if own.mode_bias:
            self.covariance += own.mode_bias * self.same_mode
            self.lasting_gains += own.mode_gains * self.same_mode
        if maintained:
            freed = kernel.freed * (same_epoch & (other.epoch > 0))
            self.covariance += freed
            self.lasting_gains += _GAINS_FREED * freed
        if self.reads_lags:
            self.covariance += self.lasting_gains * self.dot

        if own.smooth:
            squares = -2 * self.dot
            other_sizes = kernel.sizes(other) if other_sizes is None else other_sizes
            squares += (other_sizes if one is other else kernel.sizes(one))[:, None]
            squares += other_sizes
            self.distance = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
            self.distance *= 3**0.5 / own.length
            self.near = own.smooth * np.exp(-self.distance)
            self.covariance += self.near * (1 + self.distance)

    def _faded(self, apart: Floats) -> Floats:
        ages = apart * self._rates
        return np.exp(np.maximum(ages, -_FORGOTTEN, out=ages), out=ages)

    @cached_property
    def doubt(self) -> Floats:
        return self._one.doubt[:, None] * self._other.doubt

    @cached_property
    def same_mode(self) -> Bools:
        return self._one.mode[:, None] == self._other.mode
