"""Runs a sensor as it would run in service, and scores it against what was measured."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.assessment.scores import (
    NO_CHANGE,
    SENSOR,
    WARM_UP_RESULTS,
    WITH_LAB,
    NothingToScore,
    Scoreboard,
    pooled,
    score_sensor,
)
from softgauge.assessment.verdict import FEWEST_TO_JUDGE, Judgement, give_verdict, way_in_words
from softgauge.clean.expression import AS_MODE
from softgauge.core.arrays import Floats, true_runs
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import NO_RESULTS, LabResults, Samples
from softgauge.core.text import listed
from softgauge.core.times import LONG_AGO, format_duration, parse_duration
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.correction.features import commonest
from softgauge.fitting.data.results import (
    first_row,
    one_per_row,
    real_results,
    target_column,
    with_derived_target,
)
from softgauge.fitting.data.stops import valid_results
from softgauge.fitting.data.time_spans import span_of
from softgauge.fitting.settings import Scoring, make_settings
from softgauge.historian.read import Sources
from softgauge.parallel import one_thread
from softgauge.sensor.estimates import Estimates, joined
from softgauge.sensor.sensor import Sensor

_COVERAGE_SLACK = 0.15
"""An interval that holds this much less than its level earns a warning. A few dozen results may by luck."""
_BY_CHANCE = 0.001
"""A run of equal results earns a warning if chance would give one less often than this."""


@dataclass(frozen=True)
class Coverage:
    """The share of test results that the intervals should hold, and the shares that they held."""

    level: float
    without_lab: float
    with_lab: float


@dataclass(frozen=True)
class ModeScore:
    """A sensor's errors on the results of one operating mode."""

    mode: str
    count: int
    rmse: float
    rmse_with_lab: float


@dataclass(frozen=True)
class Assessment:
    """A sensor's run over some data, and its scores on the test period."""

    sensor: Sensor
    samples: Samples
    settings: Scoring
    with_lab: bool
    """Whether the sensor will have lab results in service."""
    test: Scoreboard
    coverage: Coverage
    estimates: Estimates
    """The estimates of every row, from the tags alone. Here and below, a forecast is in the row it is for."""
    corrected: Estimates
    """The estimates of the test period's rows, with each lab result scored before it is applied."""
    measured: LabResults
    """Every result, before the test period too, at the time of its row."""
    lab: LabResults
    """The results that the corrected run was given."""
    notes: tuple[str, ...]
    earlier: tuple[Scoreboard, ...] = ()
    """The periods before the test that the verdict also counts."""
    objections: tuple[Judgement, ...] = ()
    caveats: tuple[str, ...] = ()
    """Both are as for `give_verdict`."""
    other_warnings: tuple[str, ...] = ()
    """Those that come from the fit, and not from these scores."""

    @property
    def clock(self) -> Clock:
        """How the data's times are written."""
        return Clock.of(self.samples, self.sensor.period)

    @cached_property
    def judged(self) -> Scoreboard:
        """The results that the verdict counts, from all its periods."""
        earlier = [board for board in self.earlier if board.running or not self.test.running]
        return pooled([*earlier, self.test])

    @cached_property
    def verdict(self) -> Verdict:
        """The verdict on the earlier periods and the test."""
        tests = [*self.earlier, self.test]
        return give_verdict(tests, self.with_lab, self.sensor.unit, self.clock, self.objections, self.caveats)

    @property
    def by_mode(self) -> list[ModeScore]:
        """The scores on the verdict's results in each mode. Empty for a sensor without modes."""
        sensor = self.sensor
        column = sensor.correction.extractor.mode
        if column is None:
            return []
        times = self.judged.measured.times_within(sensor.period)
        inputs, running = sensor.cleaner.wiring.apply(self.samples.at(sensor.tags, times.ravel()))
        modes = inputs[:, column]
        if self.judged.measured.spans.any():  # A composite's mode is the one that ran for most of its span.
            spans = zip(modes.reshape(times.shape), running.reshape(times.shape) != 0, strict=True)
            modes = np.array([commonest(span[ran] if ran.any() else span) for span, ran in spans])
        names = dict(enumerate(sensor.origin.states_of(sensor.inputs[column].removesuffix(AS_MODE)), 1))
        boards = {
            mode: self.judged.only(modes == mode) for mode in np.unique(modes[np.isfinite(modes)]).tolist()
        }
        return [
            ModeScore(
                names.get(mode, f"{mode:g}"), len(board.measured), board[SENSOR].rmse, board[WITH_LAB].rmse
            )
            for mode, board in boards.items()
        ]

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to read beside the verdict."""
        from_scores = self._slip_warning(), self._held_warning(), self._coverage_warning()
        return (*self.other_warnings, *filter(None, from_scores))

    def _slip_warning(self) -> str:
        slips = self.judged.measured[self.judged.suspected]
        texts = [
            f"{value:g} at {self.clock.text(time)}"
            for time, value in zip(slips.sampled, slips.values, strict=True)
        ]
        return f"Suspected slips, far from other results and the estimate: {listed(texts)}." if texts else ""

    def _held_warning(self) -> str:
        """Among n results that repeat with probability p, about n p^k runs of k repeats come by chance."""
        results = self.judged.measured
        repeats = np.diff(results.values) == 0
        first, last = max(true_runs(repeats).tolist(), key=np.ptp, default=(0, 0))
        length = last - first
        if length < FEWEST_TO_JUDGE or len(results) * repeats.mean() ** length > _BY_CHANCE:
            return ""
        start, end = results.sampled[[first, last]].tolist()
        return (
            f"The target stayed at {results.values[first]:g} for {self.clock.duration(end - start)}, from "
            f"{self.clock.text(start)}. If it was only held, leave that span out with `skip=`."
        )

    def _coverage_warning(self) -> str:
        level = self.coverage.level
        held = self.coverage.with_lab if self.with_lab else self.coverage.without_lab
        if held >= level - _COVERAGE_SLACK or len(self.test.measured) < FEWEST_TO_JUDGE:
            return ""
        remedy = "" if self.with_lab or self.sensor.is_metered else " Give the sensor lab results in service."
        way = way_in_words(self.with_lab, self.sensor.horizon).capitalize()
        return f"{way}, the {level:.0%} interval held only {held:.0%} of the latest results.{remedy}"

    def with_notes(self, notes: Sequence[str]) -> "Assessment":
        """The assessment with these notes before its own, and none twice."""
        return replace(self, notes=tuple(dict.fromkeys((*notes, *self.notes))))


def assess(
    sensor: Sensor,
    sources: Sources,
    measured: LabResults,
    test_from: int,
    settings: Scoring,
    progress: Progress = silent,
    baselines: Mapping[str, Floats] | None = None,
) -> Assessment:
    """Runs the sensor with and without lab results, and scores it on those `measured` from `test_from` on.

    `baselines` are other estimates of those results, by name.
    """
    lab = as_lab_results(measured, settings, sensor, test_from, sources.lab is not None)
    runs = _run_both_ways(sensor, sources.samples, lab, test_from, progress)
    alone, corrected = (run.when_due(sensor.horizon, sensor.period) for run in runs)
    measured = sensor.cleaner.grid.on_rows(measured)
    tested = measured[measured.sampled >= test_from + sensor.horizon]
    has_lab = bool(sources.lab or settings.lab_delay) or not _is_logged(measured, settings, sensor, False)
    with_lab = has_lab and sensor.settings.get("max_correction") != 0 and not sensor.is_metered
    _, has_rows = tested.last_rows(alone.times, np.isfinite(alone.estimate), sensor.period)
    estimates = {
        SENSOR: np.where(has_rows, tested.means_of(alone.times, alone.estimate), np.nan),
        WITH_LAB: tested.means_of(corrected.times, corrected.estimate),
        **(baselines or {}),
    }
    if sensor.horizon:
        judged_run = corrected if with_lab else alone
        estimates[NO_CHANGE] = tested.means_of(judged_run.times, judged_run.present)
    test = score_sensor(sensor, tested, estimates, lab, settings.tolerance)

    notes = lab.notes
    unscored = len(tested) - len(test.measured)
    if unscored:
        notes += (f"{unscored} test results fall on rows with no estimate, and are not scored.",)
    judged = test.judged.measured
    coverage = Coverage(
        sensor.learner.intervals.level, _share_held(judged, alone), _share_held(judged, corrected)
    )
    return Assessment(
        sensor, sources.samples, settings, with_lab, test, coverage, alone, corrected, measured, lab, notes
    )


def _share_held(results: LabResults, rows: Estimates) -> float:
    lower = results.means_of(rows.times, rows.lower)
    upper = results.means_of(rows.times, rows.upper)
    return float(np.mean((lower <= results.values) & (results.values <= upper)))


def _is_logged(measured: LabResults, settings: Scoring, sensor: Sensor, from_lab_file: bool) -> bool:
    """Whether the target comes faster than a lab could give it. A lab file must also fill every row."""
    fastest_lab = parse_duration(settings.lab_every) / 2
    if from_lab_file:
        fastest_lab = min(fastest_lab, 2 * sensor.period)
    return len(measured) > 1 and bool(np.median(np.diff(measured.sampled)) < fastest_lab)


def as_lab_results(
    measured: LabResults, settings: Scoring, sensor: Sensor, test_from: int, from_lab_file: bool
) -> LabResults:
    """The results that the sensor is given in a test, with the times at which they arrive.

    A densely logged target is thinned to a lab's pace: in service, nobody knows it ten seconds later.
    """
    if sensor.is_metered:
        return NO_RESULTS
    results = replace(measured, notes=())
    if _is_logged(measured, settings, sensor, from_lab_file):
        every = parse_duration(settings.lab_every)
        times = results.sampled
        # A sampling round that finds the plant stopped is missed. The next value would be a start-up's.
        on_time = (times % every < 2 * np.median(np.diff(times))) | (times == times[0])
        _, first_of_round = np.unique(times[on_time] // every, return_index=True)
        note = f"The figures with lab assume a result every {format_duration(every)} (`lab_every=`)."
        results = replace(results[on_time][first_of_round], notes=(note,))
    results = results.with_arrival_times(settings.delay)
    # No result may correct the row that it is scored on.
    earliest = sensor.cleaner.grid.result_time(results.sampled) + 1
    results = replace(results, available=np.maximum(results.available, earliest))
    return results[max(0, results.sampled.searchsorted(test_from) - WARM_UP_RESULTS) :]


def _run_both_ways(
    sensor: Sensor, samples: Samples, lab: LabResults, test_from: int, progress: Progress
) -> tuple[Estimates, Estimates]:
    """The estimates of every row from the tags alone, and those of the test period with lab results.

    The two runs are alike until the first row that a result could be matched to, so that part is run once.
    """
    sensor = sensor.suited_to(samples)
    first_needed = (lab.sampled - lab.spans).min(initial=test_from) - sensor.correction.lab_window
    fork = int(samples.block.times.searchsorted(first_needed - 2 * sensor.period))
    total = len(samples.block)
    ((state, before),) = sensor.run_together(
        [sensor.start()], samples, slice(fork), lambda done: progress("Testing", done, total)
    )
    runs = sensor.run_together(
        [state, sensor.receive(state, lab)] if lab else [state],
        samples,
        slice(fork, None),
        lambda done: progress("Testing", fork + done, total),
    )
    return joined([before, runs[0][1]]), runs[-1][1].since(test_from)


def evaluate_sensor(
    sensor: Sensor, sources: Sources, settings: Scoring, progress: Progress = silent
) -> Assessment:
    """Assesses a saved sensor. Where the data runs on past what it learned from, only that part is scored."""
    grid = sensor.cleaner.grid
    samples = sensor.origin.prepared(sources.samples, sensor.tags)
    measured, notes = _results_to_score(sensor, samples, sources.lab)
    notes = [*samples.notes, *sensor.origin.differences(samples, sources.lab, sensor.target), *notes]
    test_from = first_row(measured, grid)
    objection = ""
    if not samples.timed:
        if sensor.origin.has_rows_of_the_fit(samples.select(sensor.tags)):
            objection = "The sensor may have learned from some of these rows, which have no times to tell by."
    elif sensor.learner.trained:
        start, end = sensor.learner.trained
        times = grid.result_time(measured.sampled)
        later = times > end
        seen = np.count_nonzero((times >= start) & ~later)
        if seen and later.any():
            test_from = max(first_row(measured[later], grid), end + 1)
            notes.append(f"The sensor learned from the time of {seen:,} results. Only later ones are scored.")
        elif seen:
            objection = f"The sensor learned from the time of {seen:,} of these results, which flatters it."
    with one_thread():
        tested = assess(sensor, replace(sources, samples=samples), measured, test_from, settings, progress)
    if objection:
        remedy = "Evaluate on later data, or see the report of its fit."
        tested = replace(tested, objections=(Judgement(objection, remedy),))
    return tested.with_notes(notes)


def _results_to_score(
    sensor: Sensor, samples: Samples, lab: LabResults | None
) -> tuple[LabResults, list[str]]:
    """The valid results in the data's time, from the lab or else the target's column, and notes on them."""
    grid = sensor.cleaner.grid
    if lab:
        sensor.refuse_lab()
    if lab is None:
        samples = with_derived_target(samples, sensor.target, sensor.settings.get("derived", {}))
        logged = one_per_row(target_column(samples, sensor.target, sensor.tags, grid), grid)
        is_real, note = real_results(logged.sampled, logged.values)
        measured = logged[is_real]
        notes = [f"{sensor.target}: {note}"] if note else []
    else:
        measured = lab
        notes = list(lab.notes)
    rule = sensor.settings.get("valid")
    is_valid = valid_results(rule, sensor.target, measured, samples, grid, sensor.cleaner.wiring.derived)
    if not is_valid.all():
        notes.append(f"{(~is_valid).sum():,} values of {sensor.target} fail {rule}, and are not scored.")
    first, last = grid.row_time(samples.block.times[[0, -1]])
    times = grid.on_rows(measured).middles
    measured = measured[is_valid & (times >= first) & (times <= last)]
    if not measured:
        raise UserError(
            f"There is no value of {sensor.target!r} to score against in the data, which runs "
            f"{span_of(samples)}.",
            "Give results from that span with `lab=`.",
        )
    return measured, notes


def learned_until(sensor: Sensor) -> int:
    """The time of the last result that a sensor learned from. `LONG_AGO` if its data had no times."""
    return sensor.learner.trained[1] if sensor.learner.trained else LONG_AGO


def unseen_results(sensor: Sensor, tested: Scoreboard | None, sources: Sources) -> Scoreboard | None:
    """A sensor's estimates of results that it had not learned from when it made them.

    First come those of its fit's test, `tested`, that the refit went on to learn from. Then come those in
    `sources` that are later than all its data.
    """
    end = learned_until(sensor)
    boards = [tested.only(tested.measured.sampled <= end)] if tested else []
    times = sources.samples.block.times if sources.lab is None else sources.lab.sampled
    if (sensor.cleaner.grid.result_time(times[-1:]) > end).any():
        with suppress(NothingToScore):  # The plant may have been stopped since.
            later = evaluate_sensor(sensor, sources, make_settings(None, dict(sensor.settings))).judged
            boards.append(later.only(later.measured.sampled > end))
    return pooled(boards) if boards else None
