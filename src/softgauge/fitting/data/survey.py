"""Looks at the training period's tags before any model is fitted: which to keep, and what to warn of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import Cleaning
from softgauge.clean.wiring import Wiring
from softgauge.core.arrays import Floats
from softgauge.core.errors import UserError
from softgauge.core.samples import match_tag
from softgauge.core.text import listed
from softgauge.core.times import HOUR
from softgauge.fitting import CHECKED_ROWS, FEW_RESULTS, SAMPLE_SIZE, thin
from softgauge.fitting.data.inputs import needed_inputs
from softgauge.fitting.data.lab_clock import ClockShift, find_clock_shift
from softgauge.fitting.data.leaks import find_leaks
from softgauge.fitting.data.lines import looks_interpolated
from softgauge.fitting.data.relevance import Relevance, measure_relevance, select_tags, shortlist
from softgauge.fitting.learning import Past
from softgauge.fitting.settings import Settings
from softgauge.fitting.training_set import TrainingSet

_SAME_ROWS = 0.95
"""A tag that equals a derived one in this share of the rows has been all but its only source."""
_AS_A_CLOCK = 0.99
"""The rank correlation with time above which a tag is a counter."""
_LONGEST_CYCLE = 6 * HOUR
"""A counter is reset once a shift at most. What starts over more often is a batch's cycle, as of a filter."""
_MOST_TOGETHER = 400
"""Cleaning and models cost the square of their inputs, so more tags are first looked at in groups."""
_FEWEST_SHORTLISTED = 30
_RESULTS_PER_SHORTLISTED = 4
"""Among very many tags a good share look related by chance, and few results cannot sort them out."""


@dataclass(frozen=True)
class Survey:
    """The inputs that a fit keeps, and what in the data could make its figures false."""

    wiring: Wiring
    """The wiring of the inputs that are kept."""
    relevance: tuple[Relevance, ...]
    """Every candidate's relevance, the strongest first."""
    interpolated: tuple[str, ...]
    """The tags that were exported as straight lines between readings."""
    leaks: Mapping[str, str]
    """The leaks: tags that are made from the target, with how. They are inputs only if the user says so."""
    clock: ClockShift | None
    compressed: tuple[str, ...] = ()
    """The tags of which the historian kept only the corners of straight lines."""

    def keeping(self, inputs: tuple[str, ...], why: str) -> "Survey":
        """The survey with all other inputs dropped for that reason, unless a kept one is made from them."""
        sources = replace(self.wiring, running=None).keeping(inputs)
        used = {*inputs, *sources.tags, *sources.derived}
        relevance = tuple(
            replace(entry, dropped=None if entry.tag in used else entry.dropped or why)
            for entry in self.relevance
        )
        return replace(self, wiring=self.wiring.keeping(inputs), relevance=relevance)

    @property
    def copies(self) -> list[str]:
        """The inputs that are made from the target, or that match it too well to be trusted."""
        kept = (entry for entry in self.relevance if not entry.dropped)
        return [entry.tag for entry in kept if entry.copies_target or entry.tag in self.leaks]

    @property
    def notes(self) -> list[str]:
        """A remark on results that lag every tag, which may be a true dead time."""
        return [str(self.clock)] if self.clock and not self.clock.is_early else []

    @property
    def all_warnings(self) -> list[str]:
        """The warnings, after one on an early lab clock, which a fit states in its verdict instead."""
        return [str(self.clock), *self.warnings] if self.clock and self.clock.is_early else self.warnings

    @property
    def warnings(self) -> list[str]:
        copies = self.copies
        warnings = [
            f"{tag} is left out: it is {how}, and would flatter the test. If it is a measurement of its own "
            "that will be there in service, name it and the other inputs with `inputs=`."
            for tag, how in self.leaks.items()
            if tag not in copies
        ]
        warnings += [
            f"{tag} looks like a copy of the target. If it is computed from the target, or will be missing "
            "in service, the figures are too good: use `exclude=`."
            for tag in copies
        ]
        if tags := [tag for tag in self.interpolated if tag in self.wiring.tags]:
            warnings.append(
                f"These inputs look interpolated, and so contain the future: {listed(tags)}. Export recorded "
                "values."
            )
        if tags := [tag for tag in self.compressed if tag in self.wiring.tags]:
            warnings.append(
                f"The historian compressed {listed(tags)}. The sensor learns from the lines "
                "between their entries, but is tested on held ones, so raw readings should serve it better "
                "than the test says. Less compression would teach it more."
            )
        return warnings


def survey_tags(past: Past, cleaning: Cleaning, select: bool, settings: Settings) -> Survey:
    """Drop dead tags and leaks and, with `select`, duplicate and useless ones. Then check what is kept."""
    candidates = past.dataset.wiring
    # Where the target's meter is an input, nothing that is made from it leaks, and there is no lab's clock.
    metered = candidates.meter is not None
    period = past.dataset.grid.period
    leaks = {} if metered else find_leaks(past.filled(candidates), candidates.inputs, past.results(), period)
    for name, expression in candidates.derived.items():
        for tag in expression.tags:
            if tag in leaks and name in candidates.inputs:
                leaks.setdefault(name, f"made from the target, through {tag}")
    wiring, relevance = choose_inputs(past, cleaning, select, settings, leaks)
    honest = [entry.tag for entry in relevance if entry.tag not in leaks]
    clock = None if metered else find_clock_shift(past, honest)
    recent = replace(past.samples, block=past.samples.block[-CHECKED_ROWS:]).select(wiring.tags)
    columns = zip(wiring.tags, recent.values.T, strict=True)
    interpolated = tuple(tag for tag, column in columns if looks_interpolated(recent.times, column))
    return Survey(wiring, relevance, interpolated, leaks, clock, past.compressed)


def choose_inputs(
    past: Past,
    cleaning: Cleaning,
    select: bool,
    settings: Settings,
    leaks: Mapping[str, str],
    most_examples: int | None = None,
) -> tuple[Wiring, tuple[Relevance, ...]]:
    """The wiring of the inputs that are kept, and every candidate's relevance, the strongest first."""
    candidates = past.dataset.wiring
    named = _named_inputs(candidates, settings)
    unusable = dead_tags(past, settings) | {tag: how for tag, how in leaks.items() if tag not in named}
    tags = [tag for tag in candidates.inputs if tag not in unusable]
    if not tags:
        reasons = "; ".join(f"{tag} is {why}" for tag, why in list(unusable.items())[:5])
        if leaks:
            raise UserError(f"No input is left: {reasons}.", "To use such a tag, name it with `inputs=`.")
        raise UserError(
            f"No input moves in the training period: {reasons}.", "Export other tags or another span."
        )

    def training_set(tags: list[str]) -> TrainingSet:
        return past.training_set(candidates.keeping(tags), cleaning, valid_share=0)[1]

    relevance: list[Relevance] = []
    for start in range(0, len(tags), _MOST_TOGETHER):
        training = training_set(tags[start : start + _MOST_TOGETHER])
        relevance += measure_relevance(training)
    weak: list[Relevance] = []
    if select:
        if len(tags) > _MOST_TOGETHER:
            most = int(
                np.clip(len(training) // _RESULTS_PER_SHORTLISTED, _FEWEST_SHORTLISTED, _MOST_TOGETHER)
            )
            relevance, weak = shortlist(relevance, named, most)
            training = training_set([entry.tag for entry in relevance])
        relevance = select_tags(training.thinned(most_examples or len(training)), relevance, named)
    wiring = candidates.keeping([entry.tag for entry in relevance if not entry.dropped])
    ranked = sorted(relevance + weak, key=lambda entry: -abs(entry.correlation))
    return wiring, (*ranked, *(Relevance(tag, dropped=why) for tag, why in unusable.items()))


def _named_inputs(wiring: Wiring, settings: Settings) -> set[str]:
    """The inputs that the user named, or that stand for a named tag's states. No statistic drops them."""
    named = [*settings.inputs, *_needed(wiring, settings)]
    of_states = (
        name
        for name, expression in wiring.derived.items()
        for tag in expression.state_tags
        if match_tag(tag, named)
    )
    return {match_tag(name, wiring.inputs) or name for name in (*named, *of_states)}


def _needed(wiring: Wiring, settings: Settings) -> list[str]:
    return needed_inputs(settings, wiring.inputs) + [name for name in (wiring.mode, wiring.meter) if name]


def dead_tags(past: Past, settings: Settings) -> dict[str, str]:
    """The inputs that no model can use, each with why. One that a formula or the mode needs is never dead."""
    wiring = past.dataset.wiring
    rows = past.filled(wiring)
    needed = _needed(wiring, settings)
    running = rows.running == 1
    columns = dict(zip(wiring.inputs, rows.values.T, strict=True))
    dead = {}
    for tag, column in columns.items():
        if tag in needed:
            continue
        known = column[running & ~np.isnan(column)]
        if len(known) < running.sum() / 2:
            dead[tag] = "missing in most rows"
        elif np.ptp(known) == 0:
            dead[tag] = "constant"
        elif tag in settings.inputs:
            continue
        elif _is_counter(column[~np.isnan(column)], past.dataset.grid.period):
            dead[tag] = "a counter, which would act as a clock until it is reset"
        else:
            # While one pump alone has run, its own tags equal the duty pump's. A changeover would end that.
            derived = [] if tag in wiring.derived else [name for name in settings.derived if name in columns]
            for name in needed + derived:
                if np.mean(column[running] == columns[name][running]) > _SAME_ROWS:
                    dead[tag] = f"duplicates {name}"
    return dead


def _is_counter(readings: Floats, period: int) -> bool:
    """Whether a tag is a totaliser or an hour meter: it rises between resets, or keeps step with time."""
    changes = np.diff(readings)
    resets = ((changes < 0) & (readings[1:] < readings[:-1] / 2)).sum()
    other_falls = (changes < 0).sum() - resets
    is_cycle = resets * _LONGEST_CYCLE > len(readings) * period
    if not is_cycle and (changes > 0).sum() >= max(FEW_RESULTS, 4 * resets, 100 * other_falls):
        return True
    sample = thin(readings, SAMPLE_SIZE)
    ranks = np.sort(sample).searchsorted(sample)
    return len(readings) > FEW_RESULTS and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _AS_A_CLOCK
