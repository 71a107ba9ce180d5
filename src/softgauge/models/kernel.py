"""The covariance of a Gaussian process over tags and time, which a blend member and the lab correction share.

A lab result is taken to be a sum of independent parts and noise, so the covariance of two results is

    k(a, b) = sum over the parts of  variance * factor_1(a, b) * factor_2(a, b) * ...

`PARTS` lists each part's factors (Rasmussen and Williams, Gaussian Processes for Machine Learning, 4.2).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from softgauge.core.arrays import Bools, Columns, Floats, Floats32, Ints
from softgauge.core.times import DAY
from softgauge.models.windows import Spans, widening_spans

SOFT_LIMIT = 8.0
"""Standard deviations. A tag that barely moved in training must not swamp the others when it does move."""
_FEW_INPUTS = 20
"""More inputs than this get half as many trailing means each, which keeps the work down."""
_FARTHEST = 40.0
"""Length scales. A correlation is zero to rounding there, and further on it yields slow denormal numbers."""


def lag_spans(reach: int, inputs: int) -> Spans:
    """The trailing means that the process reads, from the latest row alone to `reach` rows."""
    growth = 2.0 if inputs <= _FEW_INPUTS else 4.0
    oldest = widening_spans(reach, growth).oldest
    return Spans((0,) * len(oldest), oldest)


def softened(scores: Floats | Floats32) -> Floats32:
    """Z-scores with those far out drawn in: z / sqrt(1 + (z / SOFT_LIMIT)^2)."""
    scores = np.asarray(scores, np.float32)
    return np.asarray(scores / np.sqrt(1 + np.square(scores / SOFT_LIMIT)))


def matern(distance: Floats) -> Floats:
    """The Matern 3/2 correlation, (1 + d) exp(-d)."""
    return (1 + distance) * np.exp(-distance)


@dataclass(frozen=True)
class Points(Columns):
    """The arguments of the process: where and when values are taken. Arrays are [points] unless stated."""

    lags: Floats32
    """Softened z-scores of the inputs' trailing means [points, spans * inputs], as from `Spans.means`."""
    terms: Floats
    """Regressors beside the inputs [points, terms], such as a formula's slopes."""
    input_error: Floats
    """How far faulty inputs could have moved the scaled estimate."""
    mode: Floats
    times: Ints
    epoch: Ints
    """How many maintenance events came before."""
    run: Ints
    """When the plant last started, or its data came back from a gap."""
    shift_variance: Floats
    """The summed variance of the level shifts that the epoch has had until then."""

    @classmethod
    def plain(cls, lags: Floats32, times: Ints, mode: Floats, run: Ints) -> "Points":
        """Points with no terms, faults, maintenance or level shifts."""
        zeros = np.zeros(len(times))
        return cls(lags, np.zeros((len(times), 0)), zeros, mode, times, 0 * times, run, zeros)

    @cached_property
    def time_of_day(self) -> Floats:
        """The sine and cosine of the day's first two harmonics [points, 4], with a sum of squares of 1."""
        angles = np.outer(self.times % DAY, [1, 2]) * (2 * np.pi / DAY)
        return np.hstack([np.sin(angles), np.cos(angles)]) / np.sqrt(2)


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters of the process. Variances are in squared units of the scaled target."""

    variances: Mapping[str, float]
    """The variance of each of the `PARTS` that this kernel has."""
    noise: float
    """The variance of sampling and weighing."""
    lengths: Mapping[str, float]
    """The length scale of each `Decay`: nanoseconds, or for `smooth` standard deviations of the inputs."""
    span_relevance: Floats
    input_relevance: Floats
    """A lag's relevance is its span's times its input's (automatic relevance determination)."""
    term_scales: Floats = field(default_factory=lambda: np.zeros(0))
    """The factor on each of the points' terms [terms]. Zero switches a term off."""

    @cached_property
    def relevance(self) -> Floats:
        """Each lag's relevance [spans * inputs], as shares that add up to one."""
        shares = np.outer(self.span_relevance, self.input_relevance).ravel()
        return shares / (shares.sum() or 1)

    @cached_property
    def tuned_parts(self) -> list[str]:
        """The parts whose variances are learned from results."""
        return [part for part in self.variances if part not in _UNTUNED_PARTS]

    def shift_covariance(self, points: Points) -> Floats:
        """What each unit of `shift_variance` adds to the covariances [points, points] within one epoch."""
        same_mode = np.equal.outer(points.mode, points.mode)
        return self.variances.get("level_shifts", 0) + self.variances.get("mode_shifts", 0) * same_mode

    @property
    def hyperparameters(self) -> Floats:
        """All that is learned, as one vector: the noise, the tuned variances, lengths and relevances."""
        variances = [self.variances[part] for part in self.tuned_parts]
        lengths = list(self.lengths.values())
        return np.r_[self.noise, variances, lengths, self.span_relevance, self.input_relevance]

    def with_hyperparameters(self, values: Floats) -> "Kernel":
        """The kernel with another vector of `hyperparameters`."""
        counts = [1, len(self.tuned_parts), len(self.lengths), len(self.span_relevance)]
        noise, variances, lengths, span_relevance, input_relevance = np.split(values, np.cumsum(counts))
        return replace(
            self,
            noise=noise.item(),
            variances={**self.variances, **dict(zip(self.tuned_parts, variances.tolist(), strict=True))},
            lengths=dict(zip(self.lengths, lengths.tolist(), strict=True)),
            span_relevance=span_relevance,
            input_relevance=input_relevance,
        )

    def between(self, one: Points, other: Points) -> Floats:
        """The prior covariances k(a, b) [one, other], without the noise."""
        return PointPairs(self, one, other).covariance()

    def variance(self, points: Points) -> Floats:
        """The prior variances k(a, a) [points], without the noise."""
        return _Diagonal(self, points).covariance()


def covariances(kernels: Sequence[Kernel], one: Points, other: Points) -> Floats:
    """`Kernel.between` for each kernel [kernels, one, other]. Factors of the points alone are shared."""
    pairs = PointPairs(kernels[0], one, other)
    by_kernel = []
    for kernel in kernels:
        pairs = pairs.under(kernel)
        by_kernel.append(pairs.covariance())
    return np.array(by_kernel)


Factor = Callable[["PointPairs"], Any]
"""A function of each pair of points [one, other]."""


class PointPairs:
    """A kernel on every pair from two sets of points. Parts share factors, so each is worked out once."""

    def __init__(self, kernel: Kernel, one: Points, other: Points) -> None:
        self.kernel = kernel
        self.one = one
        self.other = other
        self.shape: tuple[int, ...] = (len(one), len(other))
        self._values: dict[Factor, Any] = {}

    def under(self, kernel: Kernel) -> "PointPairs":
        """The same pairs under another kernel."""
        pairs = PointPairs(kernel, self.one, self.other)
        pairs._values = {
            factor: value for factor, value in self._values.items() if factor in _OF_POINTS_ALONE
        }
        return pairs

    def value(self, factor: Factor) -> Any:
        """The factor on these pairs."""
        if factor not in self._values:
            self._values[factor] = factor(self)
        return self._values[factor]

    def outer(self, operation: np.ufunc, one: Floats | Ints, other: Floats | Ints) -> Any:
        """The operation on each pair of numbers."""
        return operation.outer(one, other)

    def dot(self, one: Floats | Floats32, other: Floats | Floats32, weights: Floats) -> Floats:
        """The sum over the columns of weight * a * b, for each pair of rows."""
        return (one * weights) @ other.astype(float).T

    def parts(self) -> list[str]:
        """The kernel's parts, less those that are zero on all these pairs."""
        zero = {factor for factor, column in _ZERO_WITHOUT.items() if not getattr(self.one, column).any()}
        return [part for part in self.kernel.variances if zero.isdisjoint(PARTS[part])]

    def part(self, name: str, without: Factor | None = None) -> Any:
        """One part's covariance or, `without` a factor, its derivative by that factor."""
        values = [self.value(factor) for factor in PARTS[name] if factor is not without]
        return math.prod(values, start=self.kernel.variances[name])

    def covariance(self) -> Floats:
        """K, the sum of the parts."""
        total = np.zeros(self.shape)
        for name in self.parts():
            total += self.part(name)
        return total

    def gradients(self) -> Iterator[Floats]:
        """dK / d log(h) for each of the kernel's `hyperparameters` h, up to the relevances."""
        yield self.kernel.noise * np.eye(len(self.one))
        for name in self.kernel.tuned_parts:
            yield self.part(name)
        for length in self.kernel.lengths:
            decay = _DECAYS[length]
            decaying = sum(self.part(name) for name in self.parts() if decay in PARTS[name])
            yield decaying * decay.log_slope(self)

    def relevance_gradient(self) -> tuple[Floats, Floats]:
        """P and S, such that dK / d(the relevance of a lag x) = P x(a) x(b) + S (x(a)^2 + x(b)^2).

        The linear parts hold x(a) x(b), and the smooth one holds (x(a) - x(b))^2.
        """
        by_square = np.zeros(self.shape)
        if "smooth" in self.kernel.variances:
            slope = -1.5 * self.kernel.variances["smooth"] / self.kernel.lengths["smooth"] ** 2
            by_square = slope * np.exp(-_SMOOTH.distance(self))
        by_product = sum(self.part(name, _linear) for name in self.parts() if _linear in PARTS[name])
        return by_product - 2 * by_square, by_square


class _Diagonal(PointPairs):
    """Each point paired only with itself [points], where every correlation is 1."""

    def __init__(self, kernel: Kernel, points: Points) -> None:
        super().__init__(kernel, points, points)
        self.shape = (len(points),)
        self._values = dict.fromkeys([*_DECAYS.values(), _daily, _same_run, _same_mode, _same_epoch], 1)

    def outer(self, operation: np.ufunc, one: Floats | Ints, other: Floats | Ints) -> Any:
        return operation(one, other)

    def dot(self, one: Floats | Floats32, other: Floats | Floats32, weights: Floats) -> Floats:
        return np.einsum("pc,pc,c->p", one, other, weights)


@dataclass(frozen=True, eq=False)
class Decay:
    """A correlation that falls with the distance d = separation / length, where the length is learned."""

    length: str
    """Its name in `Kernel.lengths`."""
    separation: Factor
    is_matern: bool = False
    """It is Matern 3/2, whose paths are smooth. Otherwise it is exp(-d), a first-order Markov process."""

    def distance(self, pairs: PointPairs) -> Floats:
        """d."""
        return (pairs.value(self.separation) * (1 / pairs.kernel.lengths[self.length])).clip(0, _FARTHEST)

    def __call__(self, pairs: PointPairs) -> Floats:
        distance = self.distance(pairs)
        return matern(distance) if self.is_matern else np.exp(-distance)

    def log_slope(self, pairs: PointPairs) -> Floats:
        """d log(correlation) / d log(length)."""
        distance = self.distance(pairs)
        return distance**2 / (1 + distance) if self.is_matern else distance


def _linear(pairs: PointPairs) -> Floats:
    """The sum over the lags x of relevance * x(a) x(b)."""
    return pairs.dot(pairs.one.lags, pairs.other.lags, pairs.kernel.relevance)


def _inputs_apart(pairs: PointPairs) -> Floats:
    """sqrt(3 * the sum over the lags x of relevance * (x(a) - x(b))^2)."""
    sizes = [np.square(side.lags, dtype=float) @ pairs.kernel.relevance for side in (pairs.one, pairs.other)]
    squares = pairs.outer(np.add, *sizes) - 2 * pairs.value(_linear)
    return np.sqrt(3 * np.abs(squares))  # Rounding can make a zero negative.


def _time_apart(pairs: PointPairs) -> Floats:
    """|t(a) - t(b)|. It is infinite across a maintenance event, at which all that wanders starts afresh."""
    apart = np.abs(pairs.outer(np.subtract, pairs.one.times.astype(float), pairs.other.times.astype(float)))
    apart[~pairs.value(_same_epoch)] = np.inf
    return apart


def _daily(pairs: PointPairs) -> Floats:
    return pairs.one.time_of_day @ pairs.other.time_of_day.T


def _terms(pairs: PointPairs) -> Floats:
    return pairs.dot(pairs.one.terms, pairs.other.terms, pairs.kernel.term_scales**2)


def _input_errors(pairs: PointPairs) -> Floats:
    return pairs.outer(np.multiply, pairs.one.input_error, pairs.other.input_error)


def _level_shifts(pairs: PointPairs) -> Floats:
    """A random walk that moves only at the shifts: two points share the shifts before the earlier one."""
    shared = pairs.outer(np.minimum, pairs.one.shift_variance, pairs.other.shift_variance)
    return shared * pairs.value(_same_epoch)


def _same_run(pairs: PointPairs) -> Bools:
    return pairs.outer(np.equal, pairs.one.run, pairs.other.run)


def _same_mode(pairs: PointPairs) -> Bools:
    return pairs.outer(np.equal, pairs.one.mode, pairs.other.mode)


def _same_epoch(pairs: PointPairs) -> Bools:
    return pairs.outer(np.equal, pairs.one.epoch, pairs.other.epoch)


def _same_maintenance(pairs: PointPairs) -> Bools:
    """Both points follow the same maintenance event."""
    return pairs.value(_same_epoch) & (pairs.other.epoch > 0)


_SMOOTH = Decay("smooth", _inputs_apart, is_matern=True)
_QUICK = Decay("quick", _time_apart, is_matern=True)
_FAST = Decay("fast", _time_apart)
_SLOW = Decay("slow", _time_apart)
_DECAYS = {decay.length: decay for decay in (_SMOOTH, _QUICK, _FAST, _SLOW)}

PARTS: Mapping[str, tuple[Factor, ...]] = {
    "offset": (),
    "linear": (_linear,),  # Gains and lags.
    "smooth": (_SMOOTH,),  # Curvature, which fades outside the data.
    "quick": (_QUICK, _same_run),  # A bias that drifts at three speeds, which no tag is then blamed for.
    "fast": (_FAST,),
    "slow": (_SLOW,),
    "daily": (_daily,),
    "gains": (_linear, _SLOW),  # Gains that wander, with wear and ore changes.
    "terms": (_terms,),  # A formula's constants, and the blend's weights.
    "wandering_terms": (_terms, _SLOW),
    "fault": (_input_errors, _SLOW),  # An error that ends when its input is sound again.
    "fault_gains": (_input_errors, _SLOW, _linear),  # The other inputs may stand in for that one.
    "mode_bias": (_same_mode,),  # Another pump, or another ore.
    "mode_gains": (_same_mode, _linear),
    "level_shifts": (_level_shifts,),
    "mode_shifts": (_level_shifts, _same_mode),
    "maintenance_bias": (_same_maintenance,),
    "maintenance_gains": (_same_maintenance, _linear),
}
"""Each part's factors, by the name under which a sensor stores its variance."""
_UNTUNED_PARTS = {"offset", "level_shifts", "mode_shifts", "maintenance_bias", "maintenance_gains"}
"""Each of these is drawn only once or twice, which is no evidence about its variance."""
_OF_POINTS_ALONE = {_time_apart, _daily, _input_errors, _level_shifts, _same_run, _same_mode, _same_epoch}
"""These factors have no hyperparameters."""
_ZERO_WITHOUT = {_input_errors: "input_error", _level_shifts: "shift_variance", _same_maintenance: "epoch"}
"""These factors are zero where that column of the points is, as it usually is."""
