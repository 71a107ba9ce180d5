"""The corrected estimates of rows, from what the lab results before each of them have taught."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softgauge.core.arrays import Bools, Columns, Floats, Floats32, Ints, Texts
from softgauge.correction.experts import Forecast
from softgauge.correction.features import BufferedRows, FeatureExtractor, Features
from softgauge.correction.learner import FilterState, Learner
from softgauge.correction.pairing import ranges
from softgauge.correction.screening import Screening
from softgauge.correction.validated_range import allowance, covers

RESULTS_FOR_A_MODE = 3
"""With fewer, a mode's own bias cannot be told from a slip, and its rows are uncertain."""


@dataclass(frozen=True)
class Corrected(Columns):
    """The correction's output, on the model's scale. Arrays are [rows], and a bad row's estimate is NaN."""

    estimate: Floats
    half_width: Floats
    """Half the interval's width."""
    half_width_90: Floats
    """The same for a 90% interval."""
    usual_error: Floats
    """`Standing.error_in_service`."""
    reason: Texts
    """Why the lab results make a row uncertain. Otherwise empty."""
    allowance: Floats
    """`validated_range.allowance` [rows, inputs]."""
    validated: Bools
    """`validated_range.covers`."""
    extremes: Floats
    """`FilterState.extremes` [rows, 2]."""

    @classmethod
    def blank(cls, rows: int, learner: Learner) -> "Corrected":
        """The output for so many bad rows."""
        return cls(
            estimate=np.full(rows, np.nan),
            half_width=np.full(rows, np.nan),
            half_width_90=np.full(rows, np.nan),
            usual_error=np.full(rows, learner.usual_error),
            reason=np.full(rows, "", object),
            allowance=np.zeros((rows, learner.inputs)),
            validated=np.zeros(rows, bool),
            extremes=np.zeros((rows, 2)),
        )


@dataclass(frozen=True)
class _Spell:
    """What governs some rows that have no result, stop or maintenance among them."""

    state: FilterState
    """That of the governing hypothesis."""
    other_state: FilterState
    other_weight: float
    """The rejecting hypothesis's, where it only has a part in the estimate. Otherwise the weight is zero."""
    doubt: str


@dataclass(frozen=True)
class RowCorrection:
    """The part of a `Correction` that gives out estimates, and learns nothing."""

    extractor: FeatureExtractor
    learner: Learner
    modes: tuple[float, ...]
    limit: float | None

    def corrected(
        self, screenings: Sequence[Screening], which: Ints, features: Features, events: Ints
    ) -> Corrected:
        """The output for usable rows. `which` [rows] never falls, and numbers each one's screening."""
        circumstances = np.array([which, features.run, events.searchsorted(features.times, "right")])
        begins_spell = np.append(True, (circumstances[:, 1:] != circumstances[:, :-1]).any(axis=0))
        firsts = np.flatnonzero(begins_spell)
        spells = [
            self._spell(screenings[which[row]], features.run.item(row), features.times.item(row), events)
            for row in firsts
        ]
        spell = begins_spell.cumsum() - 1
        states = [each.state for each in spells]

        forecast = self._of_hypotheses(spells, spell, features, events)
        deviation = np.sqrt(forecast.variance)
        estimate = self._limited(forecast.mean, features.uncorrected)
        held_back = np.abs(forecast.mean - estimate)

        reason = np.array([each.doubt for each in spells], object)[spell]
        too_far = (held_back > 2 * deviation) & (reason == "")
        reason[too_far] = "the lab results call for more correction than its limit allows"
        if self.extractor.mode is not None:
            is_new = map(self.in_new_mode, states, np.split(features.mode, firsts[1:]))
            reason[np.concatenate(list(is_new))] = "this mode has had too few lab results"
        validated = [state.validated for state in states]
        standings = [state.standing for state in states]
        return Corrected(
            estimate=estimate,
            half_width=np.array([each.interval_factor for each in standings])[spell] * deviation + held_back,
            half_width_90=np.array([each.factor_90 for each in standings])[spell] * deviation + held_back,
            usual_error=np.array([each.error_in_service(self.learner.usual_error) for each in standings])[
                spell
            ],
            reason=reason,
            allowance=allowance(validated, spell, features),
            validated=covers(validated, spell, features),
            extremes=np.array([state.extremes for state in states])[spell],
        )

    def in_new_mode(self, learned: FilterState, row_modes: Floats) -> Bools:
        """Whether each row's operating mode has had too few results, in training and since."""
        if self.extractor.mode is None:
            return np.zeros(len(row_modes), bool)
        modes, counts = np.unique_counts(learned.posterior.held.mode if learned.posterior else [])
        return ~np.isin(row_modes, [*self.modes, *modes[counts >= RESULTS_FOR_A_MODE]])

    def _spell(self, screening: Screening, run: int, time: int, events: Ints) -> _Spell:
        screening = screening.after_start(run)
        weights, hypotheses = zip(*screening.mixture, strict=True)
        states = [self.learner.in_force(hypothesis.state, time, events) for hypothesis in hypotheses]
        return _Spell(states[0], states[-1], 1 - weights[0], screening.doubt)

    def _of_hypotheses(self, spells: list[_Spell], spell: Ints, features: Features, events: Ints) -> Forecast:
        """The mixture of the hypotheses' forecasts. `spell` [rows] has the number of each row's spell."""
        forecast = self._forecast([each.state for each in spells], spell, features, events)
        contested = [number for number, each in enumerate(spells) if each.other_weight]
        if not contested:
            return forecast
        rows = np.flatnonzero(np.isin(spell, contested))
        states = [spells[number].other_state for number in contested]
        other = self._forecast(states, np.searchsorted(contested, spell[rows]), features[rows], events)
        weight = np.array([each.other_weight for each in spells])[spell[rows]]
        both = Forecast.stacked(forecast[rows], other)
        forecast.fill(rows, both.mixed(np.array([1 - weight, weight])))
        return forecast

    def _limited(self, estimate: Floats, uncorrected: Floats) -> Floats:
        """The estimate, no further than `limit` from the uncorrected one."""
        if self.limit is None:
            return estimate
        scale = self.learner.scale
        centre = scale.invert(uncorrected)
        return np.clip(estimate, scale.apply(centre - self.limit), scale.apply(centre + self.limit))

    def _forecast(
        self, states: Sequence[FilterState], which: Ints, features: Features, events: Ints
    ) -> Forecast:
        """The learner's forecast. Results may scale the rules' equation, down to zero, but not turn it round.

        A ruled tag reaches the mean through its faults, which are left out, and through that equation:
        mean = level + gain * (the equation's excess over the target's mean). Two forecasts give the line.
        """
        forecast = self.learner.forecast(states, which, features, events)
        if not self.extractor.ruled:
            return forecast
        excess = features.blend[:, -1] - self.extractor.mean
        faultless = replace(features, input_error=0 * features.input_error)

        def mean_at(other_excess: float) -> Floats:
            blend = features.blend.copy()
            blend[:, [0, -1]] += (other_excess - excess)[:, None]
            return self.learner.forecast(
                states, which, self.extractor.with_blend(faultless, blend), events
            ).mean

        level = mean_at(0)
        gain = np.maximum(mean_at(1) - level, 0)
        return Forecast(level + gain * excess, forecast.variance)


class CorrectedBlock:
    """New rows, whose output is filled in as the results among them are taken."""

    def __init__(
        self, correction: RowCorrection, rows: BufferedRows, earlier: Floats32, events: Ints
    ) -> None:
        """`earlier` is the window of inputs before the rows."""
        self.corrected = Corrected.blank(len(rows), correction.learner)
        self.rows = replace(rows, estimate=self.corrected.estimate)  # The two share that array.
        self._correction = correction
        self._events = events
        self._usable = np.flatnonzero(rows.usable)
        self.history, self._ends = rows.history(correction.extractor.spans.window, earlier)

    def correct(self, screenings: Sequence[Screening], starts: Ints, stops: Ints) -> Floats:
        """Corrects each range of rows by its screening, in turn, and gives the last estimate of each."""
        places, which = ranges(*self._usable.searchsorted([starts, stops]))
        last_estimates = np.full(len(starts), np.nan)
        if len(places):
            rows = self._usable[places]
            features = self.rows.features(self._correction.extractor, self.history, self._ends, rows)
            part = self._correction.corrected(screenings, which, features, self._events)
            self.corrected.fill(rows, part)
            last_estimates[which] = part.estimate
        return last_estimates
