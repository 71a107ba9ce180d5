"""Runs a sensor as it would run in service, and scores it against what was measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softgauge.assessment.gains import Response, measure_gains
from softgauge.assessment.modes import ModeScore, score_modes
from softgauge.assessment.scores import SENSOR, WITH_LAB, Scoreboard, scoreboard
from softgauge.assessment.verdict import Verdict, give_verdict
from softgauge.core.labs import LabResults
from softgauge.core.progress import Progress, silent
from softgauge.core.signals import Bools, Floats, Samples
from softgauge.core.text import counted, listed
from softgauge.core.times import format_duration, parse_duration
from softgauge.fitting.data.targets import slips
from softgauge.fitting.settings import Scoring
from softgauge.sensor.estimates import Estimates, joined
from softgauge.sensor.profile import TargetProfile
from softgauge.sensor.sensor import Sensor

_WARM_UP_RESULTS = 200
_COVERAGE_SLACK = 0.15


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
    verdict: Verdict
    test: Scoreboard
    earlier: tuple[Scoreboard, ...]
    """The periods before the test that the verdict also counts."""
    by_mode: tuple[ModeScore, ...]
    mistyped: LabResults
    """The test period's results that look mistyped, and are not scored."""
    coverage: Coverage
    estimates: Estimates
    """Of every row, from the inputs alone."""
    corrected: Estimates
    """Of the test period's rows, with each lab result scored before it is applied."""
    measured: LabResults
    """Every result, before the test period too, at the time of its row."""
    warnings: tuple[str, ...]
    """Reasons to doubt the verdict, to be shown right under it."""
    notes: tuple[str, ...]

    @cached_property
    def gains(self) -> list[Response]:
        profile, rows, results = self.sensor.profile, self.estimates, self.measured
        errors = results.values - results.means_of(rows.times, rows.estimate)
        off = profile.near_zero(results.values) & profile.has_off_state
        usable = np.isfinite(errors) & ~off & ~slips(results.values, profile.has_off_state)
        return measure_gains(self.sensor, self.samples, replace(results, values=errors)[usable])

    def remarked(self, warnings: Sequence[str], notes: Sequence[str]) -> "Assessment":
        return replace(
            self, warnings=(*warnings, *self.warnings), notes=tuple(dict.fromkeys((*notes, *self.notes)))
        )


def assess(
    sensor: Sensor,
    samples: Samples,
    measured: LabResults,
    test_from: int,
    settings: Scoring,
    progress: Progress = silent,
    rivals: Mapping[str, Floats] | None = None,
    earlier: Sequence[Scoreboard] = (),
) -> Assessment:
    """`rivals` are other estimates of the results from `test_from` on.

    The verdict also counts the `earlier` periods, each of which was estimated from its own past.
    """
    lab = as_lab_results(measured, settings, sensor, test_from)
    plain, corrected = _run(sensor, samples, lab, test_from, progress)
    measured = sensor.cleaner.grid.on_rows(measured)
    tested = measured[measured.sampled >= test_from]
    ways = {SENSOR: plain, WITH_LAB: corrected}
    estimates = {name: tested.means_of(rows.times, rows.estimate) for name, rows in ways.items()}
    odd = _mistyped(measured, estimates[SENSOR], sensor.profile)
    has_rows = tested.last_rows(plain.times, np.isfinite(plain.estimate), sensor.period)[1]
    estimates[SENSOR] = np.where(odd | ~has_rows, np.nan, estimates[SENSOR])
    held = lab[~slips(lab.values, sensor.profile.has_off_state)]  # Nobody would hold 310 for 31.0.
    test = scoreboard(tested, {**estimates, **(rivals or {})}, sensor.profile, settings.tolerance, held)
    notes = list(lab.notes)
    if unscored := len(tested) - len(test.measured) - int(odd.sum()):
        notes.append(f"{unscored} test results fall on rows with no estimate, and are not scored.")
    coverage = Coverage(
        sensor.learner.intervals.level, *(_covered(test.measured, rows) for rows in ways.values())
    )
    verdict = give_verdict([*earlier, test], sensor.profile.has_off_state)
    if odd.any():
        values = listed([f"{value:g}" for value in tested.values[odd]], 3)
        verdict = verdict.adding(f"Not scored, as mistyped: {counted(odd.sum(), 'result')} ({values}).")
    return Assessment(
        sensor=sensor,
        samples=samples,
        settings=settings,
        verdict=verdict,
        test=test,
        earlier=tuple(earlier),
        by_mode=score_modes(sensor, samples, [*earlier, test]),
        mistyped=tested[odd],
        coverage=coverage,
        estimates=plain,
        corrected=corrected,
        measured=measured,
        warnings=_coverage_warnings(coverage),
        notes=tuple(notes),
    )


def _coverage_warnings(coverage: Coverage) -> tuple[str, ...]:
    warning = (
        f"Without lab results, only {coverage.without_lab:.0%} of the results fell inside the "
        f"{coverage.level:.0%} interval: the plant has moved from where it was in training. "
        "Give the sensor lab results in service."
    )
    return (warning,) if coverage.without_lab < coverage.level - _COVERAGE_SLACK else ()


def _mistyped(measured: LabResults, estimates: Floats, profile: TargetProfile) -> Bools:
    """Which of the last results, whose `estimates` these are, are slips that the inputs do not bear out."""
    tested = slice(len(measured) - len(estimates), None)
    values, usual = measured.values[tested], np.median(measured.values)
    doubted = np.abs(values - estimates) > np.abs(values - usual) / 2
    return slips(measured.values, profile.has_off_state)[tested] & doubted


def _covered(results: LabResults, rows: Estimates) -> float:
    lower, upper = (results.means_of(rows.times, bound) for bound in (rows.lower, rows.upper))
    return float(np.mean((lower <= results.values) & (results.values <= upper)))


def as_lab_results(measured: LabResults, settings: Scoring, sensor: Sensor, test_from: int) -> LabResults:
    """A densely logged target is thinned to a lab's pace: in service, nobody knows it ten seconds later."""
    results, every = replace(measured, notes=()), parse_duration(settings.lab_every)
    if len(results) > 1 and (usual := np.median(np.diff(results.sampled))) < every / 2:
        note = f"The figures with lab assume a result every {format_duration(every)} (`lab_every=`)."
        # A round that finds the plant stopped is missed. The first value after it would be a start-up's.
        due = results[(results.sampled % every < 2 * usual) | (results.sampled == results.sampled[0])]
        results = replace(due[np.unique(due.sampled // every, return_index=True)[1]], notes=(note,))
    results = results.arriving(settings.delay)
    # No result may correct the row that it is scored on.
    earliest = sensor.cleaner.grid.result_time(results.sampled) + 1
    results = replace(results, available=np.maximum(results.available, earliest))
    return results[max(0, results.sampled.searchsorted(test_from) - _WARM_UP_RESULTS) :]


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
