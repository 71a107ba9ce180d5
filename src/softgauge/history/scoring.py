"""What a history adds up to: the verdict on its estimates, their drift from the lab, and its tonnes."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.assessment.scores import NO_CHANGE, SENSOR, WARM_UP_RESULTS, WITH_LAB, Scoreboard, score_sensor
from softgauge.assessment.verdict import give_verdict
from softgauge.core.samples import LabResults
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.core.verdict import Verdict
from softgauge.core.words import Clock
from softgauge.history.forecasts import mean_forecast, meter_readings
from softgauge.history.reading import History
from softgauge.history.schema import LabRecord, Slot
from softgauge.sensor.advice import Drift, find_drift
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import SlotSums, Tally, Total, totals

_LATEST_RESULTS = 200
"""The verdict and the drift test look back over so many results, which is months of them at one a shift."""


@dataclass(frozen=True)
class TrackRecord:
    """How a history's estimates did against its lab results. With none to score, there is only a verdict."""

    verdict: Verdict
    test: Scoreboard | None = None
    coverage: float | None = None
    """The share of the judged results that the interval held."""


def results_of(labs: Sequence[LabRecord], unit: str = "") -> LabResults:
    """Stored results as a sensor takes them."""
    sampled, values, available, spans = (
        [getattr(lab, name) for lab in labs] for name in ("sampled", "value", "available", "span")
    )
    return LabResults.of(sampled, values, available, unit, spans)


def clock_of(history: History, sensor: Sensor) -> Clock:
    """How reports write the history's times."""
    return Clock(bool(history.fact("utc")), sensor.period, zone=history.fact("zone"))


def latest_track_record(sensor: Sensor, history: History) -> TrackRecord:
    """The track record on the latest results since the last swap."""
    return track_record(sensor, history, _standing(history, _LATEST_RESULTS, after=_last_swap(history)))


def track_record(
    sensor: Sensor, history: History, labs: Sequence[LabRecord], after: int = LONG_AGO
) -> TrackRecord:
    """Score the estimates that stood when `labs` were sampled.

    A result that the sensor rejected is scored too, or else its worst misses would not count. One that it was
    fitted on is not, as when its training data is played to it again. A forecast of a measured target is
    scored on its meter's latest readings `after` a time.
    """
    clock = clock_of(history, sensor)
    with_lab = sensor.settings.get("max_correction") != 0 and not sensor.is_metered
    trained_from, trained_until = sensor.learner.trained or (NEVER, NEVER)
    trained_from = max(trained_from, _last_swap(history))
    scored = []
    rows = []
    if sensor.is_metered:
        pairs = meter_readings(sensor, history, max(after, _last_swap(history)))
    else:
        pairs = _with_estimates(sensor, history, labs)
    for lab, time, row in pairs:
        if not trained_from <= time <= trained_until:
            scored.append(lab)
            # A result that was sent ahead of its samples may have corrected its own row.
            is_unseen = lab.available > time or lab.estimate is None or sensor.horizon
            rows.append(row if is_unseen else (lab.estimate, *row[1:]))
    if not scored:
        return TrackRecord(give_verdict([], with_lab, sensor.unit, clock))
    estimate, lower, upper, uncorrected, *present = np.array(rows).T
    estimates = {SENSOR: uncorrected, WITH_LAB: estimate}
    if sensor.horizon:
        (estimates[NO_CHANGE],) = present
    tested = sensor.cleaner.grid.on_rows(results_of(scored, sensor.unit))
    # The simple rivals, such as the last result held, start from the results before those that are scored.
    earlier = _standing(history, 2 * WARM_UP_RESULTS, before=scored[0].sampled)
    test = score_sensor(sensor, tested, estimates, results_of(earlier + scored))
    inside = (lower <= tested.values) & (tested.values <= upper)
    coverage = inside[np.isin(tested.sampled, test.judged.measured.sampled)].mean()
    return TrackRecord(give_verdict([test], with_lab, sensor.unit, clock), test, float(coverage))


def drift_of(sensor: Sensor, history: History, now: int) -> Drift | None:
    """Test the applied results for drift, since the last swap, maintenance or acknowledgement up to `now`."""
    restarts = history.changes("swap", "maintenance", "acknowledgement")
    since = max((event.time for event in restarts if event.time <= now), default=LONG_AGO)
    applied = [lab for lab in _standing(history, _LATEST_RESULTS, after=since) if lab.status == "applied"]
    pairs = list(_with_estimates(sensor, history, applied))
    results = results_of([lab for lab, _, _ in pairs])
    uncorrected = np.array([uncorrected for _, _, (_, _, _, uncorrected, *_) in pairs])
    return find_drift(sensor, results.sampled, results.values, uncorrected)


def totals_of(
    slots: Sequence[Slot], shifts: tuple[dt.time, ...], zone: str | None, first: int, last: int
) -> list[tuple[Total, list[str]]]:
    """Each shift and day from `first` to `last`, with the bases that its tonnes were counted on."""
    starts = np.array([slot[0] for slot in slots], np.int64)
    sums = np.array([slot[2:] for slot in slots], float).reshape(-1, len(SlotSums._fields))
    with_bases = []
    for total in totals(Tally(starts, sums), shifts, zone, first, last):
        inside = slots[slice(*starts.searchsorted([total.start, total.end]))]
        with_bases.append((total, sorted({slot[1] for slot in inside})))
    return with_bases


def _with_estimates(
    sensor: Sensor, history: History, labs: Sequence[LabRecord]
) -> Iterator[tuple[LabRecord, int, tuple[float, ...]]]:
    """Each result that has estimates, with its row's time and its `mean_row` or `mean_forecast`."""
    times = sensor.cleaner.grid.result_time(results_of(labs).sampled)
    for lab, time in zip(labs, times.tolist(), strict=True):
        row = (
            mean_forecast(sensor, history, time, lab.span)
            if sensor.horizon
            else history.mean_row(time, lab.span)
        )
        if row:
            yield lab, time, row


def _last_swap(history: History) -> int:
    return max((event.time for event in history.changes("swap")), default=LONG_AGO)


def _standing(history: History, count: int, after: int = LONG_AGO, before: int = NEVER) -> list[LabRecord]:
    """Of the last `count` results between those times, the ones not withdrawn, in order of sampling."""
    labs = reversed(history.latest_labs(count, before))
    return [lab for lab in labs if lab.status != "withdrawn" and after < lab.sampled < before]
