"""The terms that an equation could have, forward selection among them, and the formula as a term.

A term is an input, or the formula, after a dead time and a first-order lag.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from softgauge.core.arrays import Bools, Floats, Floats32, Ints
from softgauge.core.errors import UserError
from softgauge.core.resampling import NORMAL_QUANTILE
from softgauge.fitting import FEW_RESULTS, LEAST_VARIANCE, MOST_CELLS, SAMPLE_SIZE, thin
from softgauge.fitting.families.formula import cross_fit_formula, prior_formula
from softgauge.fitting.rules import Allowed, allowed
from softgauge.fitting.settings import Settings
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.equation import Term, rounded
from softgauge.models.formula import Constant, Formula

DIGITS = 4
"""The significant digits of an equation's gains and constants, which someone may have to type."""
_LAG_ROWS = (0, 1, 2, 3, 6, 12, 18, 30, 60, 120, 240)
"""The time constants that are tried. They make round times at the usual periods."""
_CANDIDATES_PER_INPUT = (12, 1500)
"""The fewest and the most, whatever room there is."""
_FADED = 0.05
"""An autocorrelation under this is mostly noise, so the sum of them stops there."""


class Source(NamedTuple):
    """What a term can be made from: an input, or the formula."""

    series: Floats | Floats32
    """Its scaled value in each row of the history."""
    allowed: Allowed


@dataclass(frozen=True)
class Candidates:
    """Terms without gains, and their values at a sample of the examples. Other arrays are [candidates]."""

    terms: list[Term]
    examples: Ints
    values: Floats32
    """Scaled values [sampled examples, candidates]."""
    source: Ints
    """The number of each one's source, ascending. A source's first has the least dead time, and no lag."""
    sign: Ints
    """The sign that the gain must have, or zero."""
    cost: Floats
    """Twice the log of the prior odds against its dynamics: a long dead time needs more evidence."""


def input_sources(training: TrainingSet) -> dict[str | None, Source]:
    """The inputs for which the rules leave some term, by name."""
    return {
        name: Source(column, limits)
        for name, column in zip(training.tags, training.history.T, strict=True)
        if (limits := allowed(training.rules, [name], itemgetter(name)))
    }


def make_candidates(training: TrainingSet, sources: Mapping[str | None, Source]) -> Candidates:
    """As many dead times and lags of each source as there is room for. A few are searched row by row."""
    examples = thin(np.arange(len(training)), SAMPLE_SIZE)
    room = np.clip(MOST_CELLS // (len(examples) * max(len(sources), 1)), *_CANDIDATES_PER_INPUT)
    lags = [lag for lag in _LAG_ROWS if lag <= training.reach / 4]
    if room < 8 * len(lags):  # Dead times matter more than lags.
        lags = lags[::2]
    terms = []
    values = [np.zeros((len(examples), 0), np.float32)]
    facts = []
    for number, (name, (series, limits)) in enumerate(sources.items()):
        choices = max(1, min(limits.latest + 1, training.reach) - limits.earliest)
        delays = _widening_steps(choices, max(2, room // len(lags)))
        for lag in lags:
            delayed = _delayed(_lagged(series, lag), training.span_rows[examples], limits.earliest + delays)
            values.append(delayed.astype(np.float32))
            for delay in delays.tolist():
                terms.append(Term(name, limits.earliest + delay, lag))
                cost = 2 * np.log1p(delay / (1 + lag)) + np.log1p(lag) + np.log1p(delay)
                facts.append((number, sum(limits.signs), cost))
    numbers, signs, costs = np.reshape(facts, (-1, 3)).T
    return Candidates(terms, examples, np.hstack(values), numbers.astype(int), signs.astype(int), costs)


def _widening_steps(stop: int, count: int) -> Ints:
    """At most `count` whole numbers from 0 to below `stop`: consecutive at first, and then geometric."""
    steps = [0]
    for before, after in pairwise(np.geomspace(1, stop, count)):
        steps.append(min(stop - 1, max(steps[-1] + 1, round(after - 1), round(before))))
    return np.unique(steps)


def _lagged(series: Floats | Floats32, lag_rows: int) -> Floats:
    """A first-order lag that starts at rest: y[t] = p y[t-1] + (1 - p) x[t]."""
    from scipy.signal import lfilter  # Slow to import, and every front end loads the recipes.

    pole = 1 - Term(None, 0, lag_rows).smoothing_factor
    return lfilter([1 - pole], [1, -pole], series, zi=[pole * float(series[0])])[0]


def _delayed(series: Floats, span_rows: Ints, dead_rows: Ints) -> Floats:
    """The mean [examples, dead times] of a series [rows] over each example's rows, so many rows earlier."""
    total = sum((series[np.maximum(rows[:, None] - dead_rows, 0)] for rows in span_rows.T), np.zeros(1))
    return total / span_rows.shape[1]


def _at_examples(training: TrainingSet, term: Term, series: Floats | Floats32) -> Floats:
    """A series [rows] with a term's dynamics, at each example."""
    return _delayed(_lagged(series, term.lag_rows), training.span_rows, np.array([term.dead_rows]))[:, 0]


def term_values(training: TrainingSet, terms: Sequence[Term]) -> Floats:
    """The scaled values [examples, terms] of terms in inputs."""
    series = dict(zip(training.tags, training.history.T, strict=True))
    values = [_at_examples(training, term, series[str(term.input)]) for term in terms]
    return np.reshape(values, (-1, len(training))).T


def effective_size(errors: Floats) -> float:
    """How many independent results a series of errors is worth: n / (1 + 2 * sum of autocorrelations)."""
    centred = errors - errors.mean()
    covariances = np.correlate(centred, centred, "full")[len(errors) - 1 :]
    faded_at = np.argmax(covariances < _FADED * covariances[0]) or 1
    inflation = 2 * covariances[:faded_at].sum() / (covariances[0] or 1) - 1
    return max(len(errors) / max(inflation, 1), min(len(errors), FEW_RESULTS))


def signed_ridge(covariance: Floats, with_target: Floats, signs: Ints, penalty: float) -> Floats:
    """Ridge gains from the normal equations. The worst against its sign is set to zero until none is left."""
    kept = np.ones(len(signs), bool)
    while True:
        gains = np.zeros(len(signs))
        gains[kept] = np.linalg.solve(
            covariance[kept][:, kept] + penalty * np.eye(kept.sum()), with_target[kept]
        )
        if (gains * signs >= 0).all():
            return gains
        kept[(gains * signs).argmin()] = False


class Style(NamedTuple):
    """How freely terms are chosen."""

    penalty: float
    """The ridge penalty on the gains, as a share of an input's variance."""
    terms_per_input: int = 1


@dataclass(frozen=True)
class Subset:
    """A regression on some candidates: level + values[:, chosen] @ gains."""

    chosen: list[int]
    gains: Floats
    level: float

    def estimates(self, candidates: Candidates) -> Floats:
        return self.level + candidates.values[:, self.chosen] @ self.gains


class Selector:
    """Forward selection of candidates. After each is added, every earlier one is chosen afresh.

    It minimises  evidence * log(unexplained variance) + the chosen candidates' costs,  where `evidence` is
    how many independent results the examples are worth. It learns from those sampled examples that are in
    `train`, for which `targets` [examples] are weighted by recency.
    """

    def __init__(
        self, training: TrainingSet, candidates: Candidates, targets: Floats, train: Ints, evidence: float
    ) -> None:
        self.candidates = candidates
        self.evidence = evidence
        in_train = np.isin(candidates.examples, train)
        examples = candidates.examples[in_train]
        weights = training.weights(examples)
        # The table is centred and scaled in place, so that products of its columns are covariances.
        table = candidates.values[in_train]
        self.means = weights.astype(np.float32) @ table
        table -= self.means
        table *= np.sqrt(weights, dtype=np.float32)[:, None]
        self.target_mean = weights @ targets[examples]
        centred = (targets[examples] - self.target_mean) * np.sqrt(weights)
        self.target_variance = centred @ centred
        self.variances = np.einsum("ec,ec->c", table, table).astype(float)
        self.with_target = (centred.astype(np.float32) @ table).astype(float)
        # The whole covariance matrix would be too large, so a row is worked out when it is first asked for.
        self._covariance_row = cache(lambda candidate: (table[:, candidate] @ table).astype(float))

    def path(self, style: Style, most: int) -> list[Subset]:
        """The best subsets of no terms, of one, and so on. The last repeats once no more can be added."""
        path = [self._rechosen([], style)]
        source = self.candidates.source
        for _ in range(most):
            chosen = path[-1].chosen + self.best(path[-1].chosen, style)
            # Two terms that cancel hold each other at any dead time, so start from the least as well.
            undelayed = source.searchsorted(source[chosen]).tolist()
            path.append(min(self._rechosen(chosen, style), self._rechosen(undelayed, style), key=self._loss))
        return path

    def best(self, chosen: list[int], style: Style, among: Bools | bool = True) -> list[int]:
        """The candidate that adds most to the chosen ones, in a list that is empty if none may be added."""
        covariances = self._covariances(chosen)
        inverse = np.linalg.inv(covariances[:, chosen] + style.penalty * np.eye(len(chosen)))
        gains = inverse @ self.with_target[chosen]
        # Each candidate's covariance with the target, and its variance, given the chosen ones.
        with_target = self.with_target - gains @ covariances
        variances = np.maximum(self.variances - (inverse @ covariances * covariances).sum(axis=0), 0)
        explained = gains @ self.with_target[chosen] + with_target**2 / (variances + style.penalty)
        losses = self._misfit(explained) + self.candidates.cost

        source = self.candidates.source
        has_room = (source[:, None] == source[chosen]).sum(axis=1) < style.terms_per_input
        has_right_sign = with_target * self.candidates.sign >= 0
        usable = among & has_room & has_right_sign & (self.variances > LEAST_VARIANCE)
        usable[chosen] = False
        return [int(np.where(usable, losses, np.inf).argmin())] if usable.any() else []

    def _rechosen(self, chosen: list[int], style: Style) -> Subset:
        """The regression after each term but the newest has been dropped, and the best added in its place."""
        for _ in chosen[1:]:
            chosen = chosen[1:] + self.best(chosen[1:], style)
        covariance = self._covariances(chosen)[:, chosen]
        signs = self.candidates.sign[chosen]
        gains = signed_ridge(covariance, self.with_target[chosen], signs, style.penalty)
        level = float(self.target_mean - self.means[chosen] @ gains)
        return Subset(list(compress(chosen, gains)), gains[gains != 0], level)

    def _loss(self, subset: Subset) -> float:
        explained = subset.gains @ self.with_target[subset.chosen]
        return float(self._misfit(explained) + self.candidates.cost[subset.chosen].sum())

    def _misfit(self, explained: Floats) -> Floats:
        return self.evidence * np.log(np.maximum(self.target_variance - explained, LEAST_VARIANCE))

    def _covariances(self, chosen: list[int]) -> Floats:
        """Covariances [chosen, candidates]."""
        rows = list(map(self._covariance_row, chosen))
        return np.reshape(rows, (len(chosen), len(self.variances)))


@dataclass(frozen=True)
class FormulaTerm:
    """The formula as a term. Its gain is 1, since its constants take the place of a gain."""

    term: Term
    formula: Formula
    by_fold: Floats
    """Its scaled values [folds + 1, examples], with the constants from each of `folds_and_whole`."""

    def margins(self, training: TrainingSet, errors: Floats) -> dict[str, float]:
        """Each constant's 95% margin, by Laplace's approximation, from the equation's centred `errors`.

        In units of the prior spreads, the posterior precision is I + J J' / noise variance, where J holds the
        formula's slopes [constants, examples], less their means, which the equation's base takes up.
        """
        constants = self.formula.constants
        by_row = self.formula.with_slopes(training.history)[:, 1:].T
        slopes = np.reshape(
            [_at_examples(training, self.term, series) for series in by_row], (-1, len(training))
        )
        slopes -= slopes.mean(axis=1, keepdims=True)
        noise_variance = errors @ errors / max(len(errors) - len(constants) - 1, 1) + LEAST_VARIANCE
        independent_share = effective_size(errors) / len(errors)
        precision = np.eye(len(slopes)) + slopes @ slopes.T * independent_share / noise_variance
        narrowing = np.sqrt(np.linalg.inv(precision).diagonal())
        return {
            name: float(NORMAL_QUANTILE * factor * constant.spread)
            for (name, constant), factor in zip(constants.items(), narrowing, strict=True)
        }


def formula_term(training: TrainingSet, settings: Settings, term: Term | None = None) -> FormulaTerm | None:
    """The formula with the dynamics of `term`, or else the best. None if there is none, or it is refuted."""
    prior = prior_formula(training, settings)
    if prior is None:
        return None
    limits = allowed(training.rules, prior.columns, prior.of)
    if not limits or 1 not in limits.signs:
        if settings.formula:
            raise UserError(
                "The formula goes against `gains=` at some operating points, or its tags' `dead_times=` have "
                "no time in common.",
                "Correct one of them, or give the tag a term of its own under `derived=`.",
            )
        return None
    term = term or _formula_dynamics(training, prior, limits)
    # The constants are refined on inputs with these dynamics, which is nearly the same as lagging the result.
    history = training.history.copy()
    for column in prior.columns.values():
        history[:, column] = _lagged(history[:, column], term.lag_rows)
    delayed = replace(training, history=history, span_rows=training.span_rows - term.dead_rows)
    fit = cross_fit_formula(delayed, settings)
    if fit is None:
        return None
    formulas = [_in_round_numbers(formula) for formula in fit.by_fold]
    if 1 not in allowed(training.rules, prior.columns, formulas[-1].of).signs:  # Refining it broke a rule.
        formulas = [replace(prior, window=1)] * len(formulas)
    by_fold = np.array([_at_examples(training, term, _series(training, formula)) for formula in formulas])
    return FormulaTerm(term, formulas[-1], by_fold)


def _formula_dynamics(training: TrainingSet, prior: Formula, limits: Allowed) -> Term:
    """The dead time and lag with which the formula fits best. With few results, a lag as long as its mean."""
    if len(training) < FEW_RESULTS:
        return Term(None, limits.earliest, max(lag for lag in _LAG_ROWS if lag <= prior.window / 2))
    candidates = make_candidates(training, {None: Source(_series(training, prior), limits)})
    values = candidates.values - candidates.values.mean(axis=0)
    targets = training.targets[candidates.examples]
    slopes = np.maximum(targets @ values, 0) / (np.square(values).sum(axis=0) + LEAST_VARIANCE)
    errors = targets[:, None] - slopes * values
    variances = errors.var(axis=0) + LEAST_VARIANCE
    evidence = effective_size(errors[:, variances.argmin()])
    return candidates.terms[np.argmin(evidence * np.log(variances) + candidates.cost)]


def _in_round_numbers(formula: Formula) -> Formula:
    """The formula with its refined constants rounded. The term's lag replaces its trailing mean."""
    constants = {
        name: Constant(rounded(old.value, min(old.spread, abs(old.value)), DIGITS), old.spread)
        if old.spread
        else old
        for name, old in formula.constants.items()
    }
    return replace(formula, constants=constants, window=1)


def _series(training: TrainingSet, formula: Formula) -> Floats:
    """The formula's scaled value in each row of the history."""
    return np.nan_to_num(formula.values(training.history), nan=formula.usual)
