"""Looks at the training period's tags before any model is fitted: which to keep, and what to warn of."""

from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.cleaner import Cleaner, Rows, Wiring
from softgauge.clean.learning import Cleaning, fill_inputs, learn_cleaner
from softgauge.errors import UserError
from softgauge.fitting.dataset import Dataset
from softgauge.fitting.problem import Problem, make_problem
from softgauge.fitting.relevance import Relevance, measure_relevance, select_tags
from softgauge.fitting.settings import Settings
from softgauge.fitting.stops import propose_running
from softgauge.historian.holds import looks_interpolated
from softgauge.signals import Block, Floats, Ints, match_tag

_CHECKED_ROWS = 20_000


@dataclass(frozen=True)
class Stage:
    """A dataset up to some time: all that one round of learning may see."""

    dataset: Dataset
    before: int

    def block(self, wiring: Wiring) -> Block:
        samples, grid = self.dataset.samples, self.dataset.grid
        rows = grid.row_time(samples.block.times).searchsorted(self.before)
        return replace(samples, block=samples.block[:rows]).select(wiring.tags)

    def measured(self) -> tuple[Ints, Floats]:
        """The target's values, at the times of their rows."""
        times = self.dataset.grid.result_time(self.dataset.measured.sampled)
        return times[times < self.before], self.dataset.measured.values[times < self.before]

    def clean(self, wiring: Wiring, cleaning: Cleaning) -> tuple[Cleaner, Rows]:
        block = self.block(wiring)
        cleaner = learn_cleaner(block, wiring, self.dataset.grid, cleaning, self.dataset.samples.on_change)
        return cleaner, cleaner.run(block)

    def problem(self, rows: Rows, cleaning: Cleaning, valid_share: float, window: int = 1) -> Problem:
        period = self.dataset.grid.period
        return make_problem(rows, *self.measured(), period, cleaning.scaling, valid_share, window)


@dataclass(frozen=True)
class Survey:
    wiring: Wiring
    """Of the inputs that are kept."""
    relevance: tuple[Relevance, ...]
    """Of every candidate, the strongest first."""
    interpolated: tuple[str, ...]
    proposed_running: str | None


def survey_tags(stage: Stage, cleaning: Cleaning, select: bool, settings: Settings) -> Survey:
    """`select` also drops duplicate and useless tags."""
    dead, proposal = _dead_tags_and_stops(stage)
    wiring = stage.dataset.wiring
    if len(dead) == len(wiring.inputs):
        found = "; ".join(f"{each.tag} is {each.dropped}" for each in dead[:5])
        raise UserError(f"No input moves in the training period: {found}. Export other tags or another span.")
    wiring = wiring.keeping([tag for tag in wiring.inputs if tag not in {each.tag for each in dead}])
    problem = stage.problem(stage.clean(wiring, cleaning)[1], cleaning, 0.2)
    relevance = measure_relevance(problem, wiring.inputs)
    if select:
        relevance = select_tags(problem, relevance, _protected(stage.dataset, settings))
    wiring = wiring.keeping([each.tag for each in relevance if each.dropped is None])
    recent = stage.block(wiring)[-_CHECKED_ROWS:]
    columns = zip(wiring.tags, recent.values.T, strict=True)
    interpolated = tuple(tag for tag, column in columns if looks_interpolated(recent.times, column))
    ranked = sorted(relevance, key=lambda each: -abs(each.correlation))
    return Survey(wiring, (*ranked, *dead), interpolated, proposal)


def _protected(dataset: Dataset, settings: Settings) -> set[str]:
    """Inputs that the user named stay, whatever the statistics say."""
    named = [*settings.inputs, *(settings.pump.model_dump().values() if settings.pump else ())]
    return {match_tag(name, dataset.wiring.inputs) or name for name in named}


def _dead_tags_and_stops(stage: Stage) -> tuple[list[Relevance], str | None]:
    dataset, wiring = stage.dataset, stage.dataset.wiring
    filled = fill_inputs(stage.block(wiring), wiring, dataset.grid, dataset.samples.on_change)
    dead = []
    for tag, column in zip(wiring.inputs, filled.rows.values.T, strict=True):
        known = column[filled.running & ~np.isnan(column)]
        if len(known) < filled.running.sum() / 2:
            dead.append(Relevance(tag, dropped="missing in most rows"))
        elif np.ptp(known) == 0:
            dead.append(Relevance(tag, dropped="constant"))
    return dead, None if wiring.running else propose_running(filled.rows, wiring.inputs, *stage.measured())
