"""Which terms an equation has."""

import numpy as np

from softgauge.core.signals import Floats
from softgauge.fitting.equation.candidates import Candidates, candidates
from softgauge.fitting.equation.formula import formula_term
from softgauge.fitting.equation.gains import Design, Regression, input_sources, term_values
from softgauge.fitting.equation.selection import Choice, Selector, Style, independent
from softgauge.fitting.families.family import folds_and_whole
from softgauge.fitting.method import Resources
from softgauge.fitting.problem import Problem
from softgauge.models.equation import Term

MOST_EXAMPLES = 12_000
_MOST_TO_CHOOSE_BY = 2000
_WORTH_A_TERM = 0.005
"""The share by which each further term must lower the validation error."""
_STYLES = {
    Style(1e-4): 0.0,
    Style(1e-2): 0.005,
    Style(1e-1): 0.01,
    Style(1e-4, 2): 0.05,
    Style(1e-2, 2): 0.055,
}
"""By how much each style must lower it. A shrunken gain is not the plant's, and a repeated input confuses."""
_RESULTS_PER_TERM = 3
_FEW_RESULTS = 50
"""Among fewer, two terms of one input look alike, and even a true term's sign is often in doubt."""


def choose_design(problem: Problem, resources: Resources, most: int, wanted: tuple[str, ...] = ()) -> Design:
    """Blocks of time take turns to validate the whole selection, which sets its length and its penalty.

    Each `wanted` input gets a term even if it adds little, unless the data asks for the wrong sign.
    With none wanted, the equation is for a reader, and loses the terms whose sign is in doubt.
    """
    formula, folds = formula_term(problem, resources), folds_and_whole(problem)
    left = problem.targets - (formula.by_fold if formula else np.zeros((len(folds), 1)))
    most = min(most - bool(formula), max(1, len(problem) // _RESULTS_PER_TERM))
    some = np.arange(0, len(problem), 1 + len(problem) // _MOST_TO_CHOOSE_BY)
    sources, weights = input_sources(problem), problem.recency()[some]
    tried, every = candidates(problem, sources, some), np.arange(len(some))
    *_, rough = Selector(tried, left[-1, some], weights, every, len(some) / 10).path(
        Style(0.03), min(3, most)
    )
    evidence = independent(left[-1, some] - rough.estimates(tried, every))

    paths: list[list[list[Choice]]] = []  # [folds, styles, lengths]
    errors = np.zeros((len(_STYLES), most + 1, len(some)))
    for (train, valid), targets in zip(folds, left[:, some], strict=True):
        train, valid = (np.flatnonzero(np.isin(some, each)) for each in (train, valid))
        selector = Selector(tried, targets, weights, train, evidence)
        paths.append([list(selector.path(style, most)) for style in _STYLES])
        estimates = [[choice.estimates(tried, valid) for choice in path] for path in paths[-1]]
        errors[..., valid] = np.array(estimates) - targets[valid]
    scores = np.log(errors**2 @ weights + 1e-12) / 2
    scores += np.add.outer(list(_STYLES.values()), _WORTH_A_TERM * np.arange(most + 1))
    if not formula:
        scores[:, 0] = np.inf
    if len(problem) < _FEW_RESULTS:
        scores[[style.terms_of_an_input > 1 for style in _STYLES]] = np.inf
    place, length = np.unravel_index(scores.argmin(), scores.shape)
    style, choices = list(_STYLES)[place], [each[place][length] for each in paths]

    held_out = problem.targets.copy()
    for (_, valid), choice, targets in zip(folds[:-1], choices, left, strict=False):
        values = term_values(problem, [tried.terms[each] for each in choice.chosen])[valid]
        held_out[valid] += choice.level + values @ choice.gains - targets[valid]

    # Among fewer inputs there is room for finer dead times.
    names = {*(tried.terms[each].input for each in choices[-1].chosen), *wanted}
    finer = candidates(problem, {name: each for name, each in sources.items() if name in names}, some)
    selector = Selector(finer, left[-1, some], weights, every, evidence)
    terms = _final_terms(selector, finer, style, len(choices[-1].chosen), wanted)
    if not wanted:
        terms = _with_sure_signs(problem, left[-1], list(terms), style.penalty, int(not formula))
    return Design(
        terms, formula.term if formula else None, style.penalty, problem.times, problem.scale.invert(held_out)
    )


def _final_terms(
    selector: Selector, tried: Candidates, style: Style, length: int, wanted: tuple[str, ...]
) -> tuple[Term, ...]:
    chosen = list(selector.path(style, length))[-1].chosen
    for name in wanted:
        if not (own := np.array([term.input == name for term in tried.terms], bool))[chosen].any():
            chosen = chosen + selector.best(chosen, style, own)
    return tuple(tried.terms[each] for each in chosen)


def _with_sure_signs(
    problem: Problem, targets: Floats, terms: list[Term], penalty: float, fewest: int
) -> tuple[Term, ...]:
    """The least sure goes first, since that may settle its neighbours. A sign that a rule gives is sure."""
    while len(terms) > fewest and len(problem) >= _FEW_RESULTS:
        regression = Regression.of(problem, terms, penalty)
        sureness = np.abs(regression.gains(targets)) / (regression.margins(targets) + 1e-12)
        sureness[regression.signs != 0] = np.inf
        if sureness.min() >= 1:
            break
        del terms[sureness.argmin()]
    return tuple(terms)
