"""Runs a sensor as it would run in service, and scores it against what was measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.assessment.modes import ModeScore, score_modes
from softgauge.assessment.scores import SENSOR, WARM_UP_RESULTS, WITH_LAB, Scoreboard, pooled, score_sensor
from softgauge.assessment.verdict import FEWEST_TO_JUDGE, Finding, give_verdict, way_in_words
from softgauge.core.arrays import Floats, true_runs
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import LabResults, Samples
from softgauge.core.text import listed
from softgauge.core.times import format_duration, parse_duration
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.fitting.settings import Scoring
from softgauge.historian.read import Sources
from softgauge.sensor.estimates import Estimates, joined
from softgauge.sensor.sensor import Sensor

_COVERAGE_SLACK = 0.15
_BY_CHANCE = 0.001


@dataclass(frozen=True)
class Coverage:
    """The share of test results that the intervals should hold, and the shares that they held."""

    level: float
    without_lab: float
    with_lab: float


@dataclass(frozen=True)
class Assessment:
    sensor: Sensor
    samples: Samples
    settings: Scoring
    with_lab: bool
    """Whether the sensor will have lab results in service."""
    test: Scoreboard
    coverage: Coverage
    estimates: Estimates
    """Of every row, from the inputs alone."""
    corrected: Estimates
    """Of the test period's rows, with each lab result scored before it is applied."""
    measured: LabResults
    """Every result, before the test period too, at the time of its row."""
    lab: LabResults
    """Those that the corrected run was given."""
    notes: tuple[str, ...]
    earlier: tuple[Scoreboard, ...] = ()
    """The periods before the test that the verdict also counts."""
    doubts: tuple[Finding, ...] = ()
    caveats: tuple[str, ...] = ()
    """As for `give_verdict`."""
    other_warnings: tuple[str, ...] = ()

    @property
    def clock(self) -> Clock:
        return Clock.of(self.samples, self.sensor.period)

    @cached_property
    def judged(self) -> Scoreboard:
        """The verdict's results."""
        boards = [board for board in self.earlier if board.running or not self.test.running]
        return pooled([*boards, self.test])

    @cached_property
    def verdict(self) -> Verdict:
        tests = [*self.earlier, self.test]
        return give_verdict(tests, self.with_lab, self.sensor.unit, self.clock, self.doubts, self.caveats)

    @property
    def by_mode(self) -> tuple[ModeScore, ...]:
        return score_modes(self.sensor, self.samples, [self.judged])

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to read beside the verdict."""
        own = _slip_warning(self.judged, self.clock), _held_warning(self), _coverage_warning(self)
        return (*self.other_warnings, *filter(None, own))

    def remarked(self, warnings: Sequence[str], notes: Sequence[str]) -> "Assessment":
        notes = tuple(dict.fromkeys((*notes, *self.notes)))
        return replace(self, other_warnings=(*warnings, *self.other_warnings), notes=notes)


def assess(
    sensor: Sensor,
    sources: Sources,
    measured: LabResults,
    test_from: int,
    settings: Scoring,
    progress: Progress = silent,
    baselines: Mapping[str, Floats] | None = None,
) -> Assessment:
    """`baselines` are other estimates of the results from `test_from` on."""
    lab = as_lab_results(measured, settings, sensor, test_from, sources.lab is not None)
    plain, corrected = _run(sensor, sources.samples, lab, test_from, progress)
    measured = sensor.cleaner.grid.on_rows(measured)
    tested = measured[measured.sampled >= test_from]
    ways = {SENSOR: plain, WITH_LAB: corrected}
    estimates = {name: tested.means_of(rows.times, rows.estimate) for name, rows in ways.items()}
    has_rows = tested.last_rows(plain.times, np.isfinite(plain.estimate), sensor.period)[1]
    estimates[SENSOR][~has_rows] = np.nan
    test = score_sensor(sensor, tested, {**estimates, **(baselines or {})}, lab, settings.tolerance)
    notes = list(lab.notes)
    if unscored := len(tested) - len(test.measured):
        notes.append(f"{unscored} test results fall on rows with no estimate, and are not scored.")
    covered = [_covered(test.judged.measured, rows) for rows in ways.values()]
    has_lab = bool(sources.lab or settings.lab_delay) or not _is_logged(measured, settings, sensor, False)
    return Assessment(
        sensor=sensor,
        samples=sources.samples,
        settings=settings,
        with_lab=has_lab and sensor.settings.get("max_correction") != 0,
        test=test,
        coverage=Coverage(sensor.learner.intervals.level, *covered),
        estimates=plain,
        corrected=corrected,
        measured=measured,
        lab=lab,
        notes=tuple(notes),
    )


def _slip_warning(judged: Scoreboard, clock: Clock) -> str | None:
    slips = judged.measured[judged.suspected]
    found = [
        f"{value:g} at {clock.text(time)}" for time, value in zip(slips.sampled, slips.values, strict=True)
    ]
    return f"Suspected slips, far from other results and the estimate: {listed(found)}." if found else None


def _held_warning(assessment: Assessment) -> str | None:
    """Of a run of one value that is too long for results that repeat as often as these do."""
    results, clock = assessment.judged.measured, assessment.clock
    repeated = np.diff(results.values) == 0
    if not repeated.any():
        return None
    start, stop = max(true_runs(repeated), key=lambda run: run[1] - run[0])
    if stop - start < FEWEST_TO_JUDGE or len(results) * repeated.mean() ** (stop - start) > _BY_CHANCE:
        return None
    first, last = results.sampled[[start, stop]].tolist()
    return (
        f"The target stayed at {results.values[start]:g} for {clock.duration(last - first)}, from "
        f"{clock.text(first)}. If it was only held, leave that span out with `skip=`."
    )


def _coverage_warning(assessment: Assessment) -> str | None:
    coverage, with_lab = assessment.coverage, assessment.with_lab
    held = coverage.with_lab if with_lab else coverage.without_lab
    if held >= coverage.level - _COVERAGE_SLACK or len(assessment.test.measured) < FEWEST_TO_JUDGE:
        return None
    return (
        f"{way_in_words(with_lab).capitalize()}, the {coverage.level:.0%} interval held only {held:.0%} "
        f"of the latest results.{'' if with_lab else ' Give the sensor lab results in service.'}"
    )


def _covered(results: LabResults, rows: Estimates) -> float:
    lower, upper = (results.means_of(rows.times, bound) for bound in (rows.lower, rows.upper))
    return float(np.mean((lower <= results.values) & (results.values <= upper)))


def _is_logged(measured: LabResults, settings: Scoring, sensor: Sensor, from_lab_file: bool) -> bool:
    """Whether the target comes faster than a lab could give it. A lab file must fill every row."""
    fastest = parse_duration(settings.lab_every) / 2
    fastest = min(fastest, 2 * sensor.period) if from_lab_file else fastest
    return len(measured) > 1 and bool(np.median(np.diff(measured.sampled)) < fastest)


def as_lab_results(
    measured: LabResults, settings: Scoring, sensor: Sensor, test_from: int, from_lab_file: bool
) -> LabResults:
    """A densely logged target is thinned to a lab's pace: in service, nobody knows it ten seconds later."""
    results, every = replace(measured, notes=()), parse_duration(settings.lab_every)
    if _is_logged(measured, settings, sensor, from_lab_file):
        note = f"The figures with lab assume a result every {format_duration(every)} (`lab_every=`)."
        # A round that finds the plant stopped is missed. The first value after it would be a start-up's.
        usual = np.median(np.diff(results.sampled))
        due = results[(results.sampled % every < 2 * usual) | (results.sampled == results.sampled[0])]
        results = replace(due[np.unique(due.sampled // every, return_index=True)[1]], notes=(note,))
    results = results.arriving(settings.delay)
    # No result may correct the row that it is scored on.
    earliest = sensor.cleaner.grid.result_time(results.sampled) + 1
    results = replace(results, available=np.maximum(results.available, earliest))
    return results[max(0, results.sampled.searchsorted(test_from) - WARM_UP_RESULTS) :]


def _run(
    sensor: Sensor, samples: Samples, results: LabResults, test_from: int, progress: Progress
) -> tuple[Estimates, Estimates]:
    """Two runs that share the rows before the first result: one never sees the lab, and one does."""
    sensor = sensor.suited_to(samples)
    fork = min(
        test_from,
        (results.sampled - results.spans).min(initial=test_from)
        - sensor.correction.lab_window
        - sensor.period,
    )
    shared, total = max(0, int(samples.block.times.searchsorted(fork - sensor.period))), len(samples.block)

    def after(earlier: int) -> Callable[[int], object]:
        return lambda done: progress("Testing", earlier + done, total)

    ((state, before),) = sensor.run_each([sensor.start()], samples, slice(shared), after(0))
    states = state, sensor.receive(state, results)
    (_, plain), (_, corrected) = sensor.run_each(states, samples, slice(shared, None), after(shared))
    return joined([before, plain]), corrected.since(test_from)
