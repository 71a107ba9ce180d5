"""`equation`: a few terms that an engineer can read and a control system can run. Rules use them too.

`choose_structure` settles which terms there are, and `fit_equations` gives them their gains.
"""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.resampling import BLOCKS, NORMAL_QUANTILE, jackknife_margin, jackknife_slopes
from softgauge.core.times import values_at
from softgauge.fitting import LEAST_VARIANCE
from softgauge.fitting.data.inputs import needed_inputs
from softgauge.fitting.method import Learned, Method, Resources
from softgauge.fitting.methods.terms import (
    DIGITS,
    FormulaTerm,
    Selector,
    Style,
    effective_size,
    formula_term,
    input_sources,
    make_candidates,
    signed_ridge,
    term_values,
)
from softgauge.fitting.rules import ruled_inputs
from softgauge.fitting.training_set import FOLDS, TrainingSet, folds_and_whole
from softgauge.models.blend import Member, zeroing
from softgauge.models.equation import Equation, Term, rounded
from softgauge.models.evidence import FEWEST_TO_LEARN

_MOST_EXAMPLES = 12_000
"""It bounds the time. A few gains are well known long before."""
_PENALTY = 0.07
"""The ridge penalty over the share of the target's variance that is noise, so a clean gain is not shrunk."""
_LIGHTER = 10
"""Two terms of one input can stand for its rate of change, which is small: its penalty is divided by this."""
_ROUGH_TERMS = 3
"""The terms of a first equation, whose errors stand for the noise."""
_RESULTS_PER_TERM = 3
"""Each term has a gain, a dead time and a lag to learn."""
_BARELY = 0.5
_CLEARLY = 2.0
"""Standard errors by which a simpler choice may be behind the best. The usual one left out useful terms."""


@dataclass(frozen=True)
class Structure:
    """An equation's terms, without their gains."""

    terms: tuple[Term, ...]
    formula: Term | None
    """The dynamics of the formula's term, if there is one."""
    penalty: float
    """The ridge penalty with which the terms were chosen."""
    times: Ints
    estimates: Floats
    """Estimates of the results at `times`, in their unit, by equations with terms chosen without them."""


@dataclass(frozen=True)
class EquationMethod:
    """The method whose only member is an equation."""

    structure: Structure | None = None
    """For a refit, which changes only the gains and the base."""
    window: int = 1

    @property
    def unsearched(self) -> "EquationMethod":
        return EquationMethod()

    def learn(self, training: TrainingSet, resources: Resources) -> Learned:
        settings = resources.settings
        sample = training.thinned(_MOST_EXAMPLES)
        structure = self.structure or choose_structure(sample, resources, settings.most_terms)
        equations = fit_equations(sample, resources, structure)
        equation = equations[-1]
        estimates = sample.out_of_block(equations)
        # Results that chose the terms would flatter them, so those keep the estimates that were made without.
        chose = sample.times <= structure.times[-1]
        estimates[chose] = sample.scale.apply(
            values_at(structure.times, structure.estimates, sample.times[chose])
        )
        known = np.isfinite(estimates)
        used = {*equation.used, *needed_inputs(settings, training.tags)}
        return Learned(
            members=(Member("equation", 1.0, equation),),
            held_out=training.ends.searchsorted(sample.ends)[known],
            estimates=estimates[known, None],
            formula=equation.formula,
            ruled=ruled_inputs(training.rules, training.tags),
            inputs=tuple(name for name in training.tags if name in used) or training.tags[:1],
            refit=EquationMethod(structure),
        )


@dataclass(frozen=True)
class UnderRules:
    """Makes any method keep `gains=` and `dead_times=`.

    A tag with a rule, and each input made from it, acts only through terms of an equation that keep the rule.
    The method learns the equation's residuals, and never sees those inputs. The equation has terms for free
    inputs too: where tags move together, one tag's part alone can be many times the target's whole range.
    """

    method: Method
    structure: Structure | None = None
    """For a refit, the equation's terms."""

    @property
    def window(self) -> int:
        return self.method.window

    @property
    def unsearched(self) -> "UnderRules":
        return UnderRules(self.method.unsearched)

    def learn(self, training: TrainingSet, resources: Resources) -> Learned:
        settings = resources.settings
        ruled = ruled_inputs(training.rules, training.tags)
        if not ruled:
            return self.method.learn(training, resources)
        if len(training) < FEWEST_TO_LEARN:
            return _formula_alone(training, resources)
        training = training.unwarped()  # A warp only rises, so it changes no gain's sign.
        names = tuple(training.tags[column] for column in ruled)
        structure = self.structure or choose_structure(
            training.thinned(_MOST_EXAMPLES), resources, settings.most_terms + len(names), names
        )
        alone = EquationMethod(structure).learn(training, resources)
        if len(ruled) == training.inputs:
            return replace(alone, inputs=None, refit=UnderRules(self.method, structure))
        (equation,) = alone.members
        estimates = training.estimates(equation.model)
        # What leaving a block out does to the terms. Its effect on the level is for the method to show.
        changes = alone.estimates[:, 0] - estimates[alone.held_out]
        for block in np.array_split(changes, min(FOLDS, len(changes))):
            block -= block.mean()

        def with_equation(learned: Learned) -> Learned:
            held_out = estimates[learned.held_out] + np.interp(learned.held_out, alone.held_out, changes)
            return replace(
                learned,
                members=(*learned.members, equation),
                estimates=np.c_[learned.estimates, held_out],
                ruled=ruled,
                calibration=learned.calibration and with_equation(learned.calibration),
                refit=learned.refit and UnderRules(learned.refit, structure),
            )

        residuals = replace(
            training, history=zeroing(training.history, ruled), targets=training.targets - estimates
        )
        without_formula = settings.model_copy(update={"formula": None, "constants": {}, "pump": None})
        return with_equation(self.method.learn(residuals, replace(resources, settings=without_formula)))


def _formula_alone(training: TrainingSet, resources: Resources) -> Learned:
    """An equation of the formula alone, for results too few to choose terms by. Each one is a block."""
    fitted = formula_term(training, resources.settings)
    if fitted is None:
        raise UserError(
            "`pump=` gives no formula that suits the results, `gains=` and `dead_times=`, and "
            f"{len(training)} results are too few to do without one.",
            "Check those settings, or give more results.",
        )
    formula = fitted.formula
    margins = {name: NORMAL_QUANTILE * constant.spread for name, constant in formula.constants.items()}
    terms = (replace(fitted.term, gain=1.0),)
    equation = Equation(0.0, terms, training.tags, training.input_scale, training.scale, formula, margins)
    return Learned(
        members=(Member("equation", 1.0, equation),),
        held_out=np.arange(len(training)),
        estimates=fitted.by_fold[:-1].diagonal()[:, None],
        formula=formula,
        ruled=ruled_inputs(training.rules, training.tags),
    )


def choose_structure(
    training: TrainingSet, resources: Resources, most: int, wanted: tuple[str, ...] = ()
) -> Structure:
    """At most `most` terms. The whole selection is cross-validated, which sets its length and its style.

    Each `wanted` input gets a term even if it adds little, unless the data asks for the wrong sign.
    """
    formula = formula_term(training, resources.settings)
    folds = folds_and_whole(training)
    everything = folds[-1][0]
    targets = _beyond_formula(training, formula)
    most = min(most - bool(formula), max(1, len(training) // _RESULTS_PER_TERM))
    sources = input_sources(training)
    candidates = make_candidates(training, sources)
    sampled = candidates.examples

    # A rough equation's errors show how noisy the results are, and how many of them are independent.
    selector = Selector(training, candidates, targets[-1], everything, len(sampled) / BLOCKS)
    rough = selector.path(Style(LEAST_VARIANCE), min(_ROUGH_TERMS, most))[-1]
    noise = targets[-1, sampled] - rough.estimates(candidates)
    evidence = effective_size(noise)
    penalty = _PENALTY * float(noise.var()) + LEAST_VARIANCE
    styles = [Style(penalty)] if formula else [Style(penalty), Style(penalty / _LIGHTER, 2)]

    paths = []  # [folds, styles, lengths]
    errors = np.zeros((len(styles), most + 1, len(sampled)))
    for (train, valid), fold_targets in zip(folds, targets, strict=True):
        selector = Selector(training, candidates, fold_targets, train, evidence)
        paths.append([selector.path(style, most) for style in styles])
        estimates = np.array([[subset.estimates(candidates) for subset in path] for path in paths[-1]])
        np.copyto(errors, estimates - fold_targets[sampled], where=np.isin(sampled, valid))
    style_number, length = _simplest(errors**2 * training.recency()[sampled], bool(formula))
    style = styles[style_number]

    held_out = training.targets.copy()  # Each block's errors are added, which makes estimates of them.
    for (_, valid), of_fold, fold_targets in zip(folds, paths, targets, strict=True):
        subset = of_fold[style_number][length]
        terms = [candidates.terms[number] for number in subset.chosen]
        estimates = subset.level + term_values(training, terms) @ subset.gains
        held_out[valid] += (estimates - fold_targets)[valid]

    # The last terms came from every example. Among their few inputs, there is room for finer dead times.
    names = {*(term.input for term in terms), *wanted}
    finer = make_candidates(training, {name: source for name, source in sources.items() if name in names})
    selector = Selector(training, finer, targets[-1], everything, evidence)
    chosen = selector.path(style, len(terms))[-1].chosen
    for name in wanted:
        of_input = np.array([term.input == name for term in finer.terms], bool)
        if not of_input[chosen].any():
            chosen += selector.best(chosen, style, of_input)
    return Structure(
        tuple(finer.terms[number] for number in chosen),
        formula.term if formula else None,
        style.penalty,
        training.times,
        training.scale.invert(held_out),
    )


def _beyond_formula(training: TrainingSet, formula: FormulaTerm | None) -> Floats:
    """What the inputs' terms must explain [folds + 1, examples]: the scaled targets less the formula."""
    return training.targets - (formula.by_fold if formula else np.zeros((len(training.folds()) + 1, 1)))


def _simplest(squares: Floats, has_formula: bool) -> tuple[int, int]:
    """The number of a style, and a length, from squared validation errors [styles, lengths, examples].

    A formula is knowledge, so it may stand alone. Terms beside it must be clearly better, and so must a
    style that repeats inputs, since that confuses a reader.
    """
    fewest = 0 if has_formula else 1
    standard_errors = _CLEARLY if has_formula else _BARELY
    lengths = [fewest + _first_as_good(of_style[fewest:], standard_errors) for of_style in squares]
    style_number = _first_as_good(squares[np.arange(len(squares)), lengths], _CLEARLY)
    return style_number, lengths[style_number]


def _first_as_good(squares: Floats, standard_errors: float) -> int:
    """Breiman's standard-error rule on squared errors [choices, examples], paired by blocks of time."""
    by_block = np.array([block.sum(axis=1) for block in np.array_split(squares, BLOCKS, axis=1)])
    excess = by_block - by_block[:, [by_block.sum(axis=0).argmin()]]
    tolerance = standard_errors * excess.std(axis=0, ddof=1) / np.sqrt(BLOCKS)
    return int(np.argmax(excess.mean(axis=0) <= tolerance))


def fit_equations(training: TrainingSet, resources: Resources, structure: Structure) -> list[Equation]:
    """An equation for each of `folds_and_whole`, by ridge regression. Only the last has margins."""
    formula = formula_term(training, resources.settings, structure.formula) if structure.formula else None
    sources = input_sources(training)
    terms = [term for term in structure.terms if term.input in sources]
    values = term_values(training, terms)
    signs = np.array([sum(sources[term.input].allowed.signs) for term in terms], int)
    equations = []
    for (train, valid), targets in zip(
        folds_and_whole(training), _beyond_formula(training, formula), strict=True
    ):
        weights = training.weights(train)
        centred = values[train] - weights @ values[train]
        weighted = centred.T * weights
        gains = signed_ridge(weighted @ centred, weighted @ targets[train], signs, structure.penalty)
        margins = None
        if not len(valid):  # The block jackknife of plain least squares, plus what the penalty took.
            slopes = jackknife_slopes(values, targets)
            margins = jackknife_margin(slopes) + np.abs(slopes.mean(axis=0) - gains)
        equations.append(_in_plant_units(training, formula, terms, values, gains, margins, train))
    if formula:
        errors = targets - values @ gains
        equations[-1] = replace(equations[-1], margins=formula.margins(training, errors - errors.mean()))
    return equations


def _in_plant_units(
    training: TrainingSet,
    formula: FormulaTerm | None,
    terms: list[Term],
    values: Floats,
    gains: Floats,
    margins: Floats | None,
    train: Ints,
) -> Equation:
    """The equation with its strongest term first, and in round numbers, so that what is shown is what runs.

    `values`, `gains` and `margins` are scaled. The base is fitted last, on `train`, to take up the rounding.
    """
    target_span = training.scale.span.item()
    residuals = training.scale.invert(training.targets)
    finished = []
    if formula:
        unscaled = training.scale.invert(formula.by_fold[-1])
        usual = rounded(unscaled.mean(), unscaled.std(), 2)
        finished.append(replace(formula.term, usual=usual, gain=1.0))
        residuals -= unscaled - usual
    for number in np.argsort(-np.abs(gains) * values.std(axis=0), kind="stable")[: np.count_nonzero(gains)]:
        column = training.tags.index(str(terms[number].input))
        input_span = training.input_scale.span[column]
        unscaled = values[:, number] * input_span + training.input_scale.offset[column]
        usual = rounded(unscaled.mean(), input_span, 2)
        gain = gains[number] * target_span / input_span
        gain = rounded(gain, gain, DIGITS)
        gain_margin = None if margins is None else float(margins[number] * target_span / input_span)
        finished.append(replace(terms[number], usual=usual, gain=gain, margin=gain_margin))
        residuals -= gain * (unscaled - usual)
    base = rounded(float(training.weights(train) @ residuals[train]), target_span, DIGITS)
    scales = training.input_scale, training.scale
    return Equation(base, tuple(finished), training.tags, *scales, formula.formula if formula else None)
