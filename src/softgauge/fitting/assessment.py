"""Runs a sensor as it would run in service, and scores it against what was measured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from softgauge.errors import UserError
from softgauge.fitting.method import Progress
from softgauge.fitting.scores import Scores, follows, gain, score
from softgauge.fitting.targets import slips
from softgauge.fitting.verdict import FEWEST_TO_JUDGE, Verdict, give_verdict, too_few
from softgauge.historian.lab import LabSheet
from softgauge.sensor.estimates import Estimates, joined
from softgauge.sensor.results import Results, arrivals
from softgauge.sensor.sensor import Sensor
from softgauge.signals import Bools, Floats, Ints, Samples, format_duration

_WARM_UP_RESULTS = 200
Others = Callable[[Ints], Mapping[str, Floats]]
"""Other estimators' estimates at row times, by name."""


@dataclass(frozen=True)
class Table:
    """Scores on one set of results."""

    sensor: Scores
    with_lab: Scores
    baselines: Mapping[str, Scores]


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    test: Table
    running: Table | None
    """Where the target has an off state, the results above it. The verdict is then about these."""
    coverage: float
    coverage_with_lab: float
    """The shares of test results inside their intervals."""
    estimates: Estimates
    """Of every row, from the inputs alone."""
    corrected: Estimates
    """Of the test period's rows, with each lab result scored before it is applied."""
    measured: LabSheet
    """Every result, before the test period too."""
    scored: Bools
    """Which of those were scored."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Terms:
    """How a sensor is put to the test."""

    test_from: int
    lab_delay: int | None
    lab_every: int
    tolerance: float | None


def assess(
    sensor: Sensor, samples: Samples, measured: LabSheet, terms: Terms, others: Others, progress: Progress
) -> Assessment:
    results, notes = _lab_results(measured, terms, sensor, samples.utc)
    estimates, corrected = _run(sensor, samples, results, terms.test_from, progress)
    times = sensor.cleaner.grid.result_time(measured.sampled)
    index = np.minimum(corrected.times.searchsorted(times), len(corrected) - 1)
    in_test = corrected.times[index] == times
    scored = in_test & ~np.isnan(corrected.estimate[index])
    if not scored.any():
        raise UserError(
            f"No result in the test period has an estimate to compare it with: {corrected.reason[-1]}. "
            "If a tag died, leave it out with --exclude, or end the data before that with --to."
        )
    if unscored := int((in_test & ~scored).sum()):
        notes.append(f"{unscored} test results fall on rows with no estimate, and are not scored.")
    values, index, times = measured.values[scored], index[scored], times[scored]
    if odd := int(slips(measured.values)[scored].sum()):
        notes.append(
            f"{odd} test results look mistyped. They are scored as they are, which inflates the errors."
        )
    results = results[~slips(results.values)]  # Nobody would hold a result of 310 for 31.0.
    plain = index + len(estimates) - len(corrected)
    columns = {"sensor": estimates.estimate[plain], "with_lab": corrected.estimate[index]}
    columns |= {
        "mean": np.full(len(values), sensor.habits.mean),
        "last_lab": _last(results, times, sensor.habits.mean),
    }
    columns |= others(times)
    test, running = _table(values, columns, sensor, terms), None
    coverage = _coverage(values, estimates, plain), _coverage(values, corrected, index)
    if sensor.habits.has_off_state:
        on, mean = ~sensor.habits.near_zero(values), sensor.habits.running_mean
        last = _last(results[~sensor.habits.near_zero(results.values)], times, mean)
        columns |= {"mean": np.full(len(values), mean), "last_lab": last}
        values, columns = values[on], {name: column[on] for name, column in columns.items()}
        running = _table(values, columns, sensor, terms) if on.any() else None
    verdict = _verdict(values, columns, " on running rows" if sensor.habits.has_off_state else "")
    return Assessment(verdict, test, running, *coverage, estimates, corrected, measured, scored, tuple(notes))


def _lab_results(measured: LabSheet, terms: Terms, sensor: Sensor, utc: bool) -> tuple[Results, list[str]]:
    """A densely logged target is thinned to a lab's pace: in service, nobody knows it ten seconds later."""
    notes = []
    if len(measured.sampled) > 1 and np.median(np.diff(measured.sampled)) < terms.lab_every / 2:
        kept = np.unique(measured.sampled // terms.lab_every, return_index=True)[1]
        available = None if measured.available is None else measured.available[kept]
        measured = LabSheet(measured.sampled[kept], measured.values[kept], available)
        notes.append(
            f"The figures with lab assume a result every {format_duration(terms.lab_every)} (--lab-every)."
        )
    results, rule = arrivals(measured, terms.lab_delay, utc)
    # No result may correct the row that it is scored on.
    earliest = sensor.cleaner.grid.result_time(results.sampled) + 1
    results = replace(results, available=np.maximum(results.available, earliest))
    return results[max(0, results.sampled.searchsorted(terms.test_from) - _WARM_UP_RESULTS) :], [
        *notes,
        *rule,
    ]


def _run(
    sensor: Sensor, samples: Samples, results: Results, test_from: int, progress: Progress
) -> tuple[Estimates, Estimates]:
    """Two runs that share the rows before the first result: one never sees the lab, and one does."""
    sensor = sensor.suited_to(samples)
    block = sensor.cleaner.grid.closed(samples.select(sensor.tags))
    fork = min(
        test_from, results.sampled.min(initial=test_from) - sensor.correction.lab_window - sensor.period
    )
    shared = max(0, int(block.times.searchsorted(fork - sensor.period)))

    def after(earlier: int) -> Callable[[int], object]:
        return lambda done: progress("Testing", earlier + done, 2 * len(block) - shared)

    state, before = sensor.run(sensor.start(), block[:shared], after(0))
    plain = sensor.run(state, block[shared:], after(shared))[1]
    corrected = sensor.run(sensor.receive(state, results), block[shared:], after(len(block)))[1]
    return joined([before, plain]), corrected.since(test_from)


def _last(results: Results, times: Ints, default: float) -> Floats:
    """At each time, the most recently sampled of the results that have arrived."""
    order = np.argsort(results.available, kind="stable")
    newest = np.r_[0, np.maximum.accumulate(order) + 1]
    return np.r_[default, results.values][newest[results.available[order].searchsorted(times, side="right")]]


def _table(values: Floats, columns: Mapping[str, Floats], sensor: Sensor, terms: Terms) -> Table:
    scores = {name: score(values, column, sensor.habits, terms.tolerance) for name, column in columns.items()}
    return Table(scores.pop("sensor"), scores.pop("with_lab"), scores)


def _coverage(values: Floats, estimates: Estimates, index: Ints) -> float:
    return float(np.mean((estimates.lower[index] <= values) & (values <= estimates.upper[index])))


def _verdict(values: Floats, columns: Mapping[str, Floats], rows: str) -> Verdict:
    if len(values) < FEWEST_TO_JUDGE:
        return too_few(len(values), rows)
    errors = {name: column - values for name, column in columns.items()}
    gains = gain(errors["sensor"], errors["mean"]), gain(errors["with_lab"], errors["last_lab"])
    return give_verdict(*gains, follows(values, columns["sensor"]), len(values), rows)
