"""A history's lab results beside the estimates that stood when they were sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.assessment.scores import SENSOR, WARM_UP_RESULTS, WITH_LAB, Scoreboard, score_sensor
from softgauge.assessment.verdict import give_verdict
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.history.reader import History, Lab, results_of
from softgauge.sensor.sensor import Sensor

_LATEST_RESULTS = 200


@dataclass(frozen=True)
class ServiceRecord:
    verdict: Verdict
    test: Scoreboard | None = None
    coverage: float | None = None
    """The share of the judged results that the interval held."""


def clock_of(history: History, sensor: Sensor) -> Clock:
    return Clock(bool(history.fact("utc")), sensor.period, zone=history.fact("zone"))


def service_verdict(sensor: Sensor, history: History) -> Verdict:
    return latest_record(sensor, history).verdict


def latest_record(sensor: Sensor, history: History) -> ServiceRecord:
    """From the latest results since the last swap."""
    since, labs = _last_swap(history), _standing(history, _LATEST_RESULTS, NEVER)
    return score_service(sensor, history, [lab for lab in labs if lab.sampled > since])


def _last_swap(history: History) -> int:
    return max((event.time for event in history.changes() if event.kind == "swap"), default=LONG_AGO)


def _standing(history: History, count: int, before: int) -> list[Lab]:
    """Of the latest results, those that were not withdrawn, in order of sampling."""
    labs = reversed(history.latest_labs(count, before))
    return [lab for lab in labs if lab.status != "withdrawn" and lab.sampled < before]


def score_service(sensor: Sensor, history: History, labs: Sequence[Lab]) -> ServiceRecord:
    """A result that the sensor rejected is scored too, or else its worst misses would not count.

    One that it was fitted on is not, as when the training data is played to it again.
    """
    clock, grid = clock_of(history, sensor), sensor.cleaner.grid
    with_lab = sensor.settings.get("max_correction") != 0
    start, end = sensor.learner.trained or (NEVER, NEVER)
    start, scored, rows = max(start, _last_swap(history)), [], []
    for lab, time in zip(labs, grid.result_time(results_of(labs).sampled).tolist(), strict=True):
        if not start <= time <= end and (row := history.mean_row(time, lab.span)):
            scored.append(lab)
            # A result that was sent ahead of its samples may have corrected its own row.
            rows.append(row if lab.available > time or lab.estimate is None else (lab.estimate, *row[1:]))
    if not scored:
        return ServiceRecord(give_verdict([], with_lab, sensor.unit, clock))
    estimate, lower, upper, uncorrected = np.array(rows).T
    earlier = _standing(history, 2 * WARM_UP_RESULTS, scored[0].sampled)
    tested, known = grid.on_rows(results_of(scored, sensor.unit)), results_of([*earlier, *scored])
    test = score_sensor(sensor, tested, {SENSOR: uncorrected, WITH_LAB: estimate}, known)
    inside = (lower <= tested.values) & (tested.values <= upper)
    coverage = inside[np.isin(tested.sampled, test.judged.measured.sampled)].mean()
    return ServiceRecord(give_verdict([test], with_lab, sensor.unit, clock), test, float(coverage))
