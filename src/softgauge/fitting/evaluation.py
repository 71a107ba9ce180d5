"""Scores a saved sensor on data that it may not have seen."""

from dataclasses import dataclass, replace

from softgauge.errors import UserError
from softgauge.fitting.assessment import Assessment, Terms, assess
from softgauge.fitting.dataset import Sources, span_of
from softgauge.fitting.doubts import coverage_doubts
from softgauge.fitting.method import Progress, silent
from softgauge.fitting.settings import Settings
from softgauge.fitting.targets import one_per_row, subset, target_column
from softgauge.historian.holds import real_results
from softgauge.search.calls import one_thread
from softgauge.sensor.origin import require_times
from softgauge.sensor.sensor import Sensor
from softgauge.signals import parse_duration


@dataclass(frozen=True)
class Evaluation:
    sensor: Sensor
    assessment: Assessment
    settings: Settings
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def evaluate_sensor(
    sensor: Sensor, sources: Sources, settings: Settings, progress: Progress = silent
) -> Evaluation:
    """Where the data runs on past what the sensor learned from, only that later part is scored."""
    samples, grid = sensor.origin.completed(sources.samples, sensor.tags), sensor.cleaner.grid
    measured = sources.lab
    notes = [*samples.notes, *sensor.origin.differences(samples, measured, sensor.target)]
    if measured is None:
        measured = one_per_row(target_column(samples, sensor.target, sensor.tags, grid), grid)
        real, note = real_results(measured.sampled, measured.values)
        measured = subset(measured, real)
        notes += [f"{sensor.target}: {note}"] if note else []
    else:
        require_times(samples)
        notes += measured.notes
    first, last = grid.row_time(samples.block.times[[0, -1]])
    times = grid.result_time(measured.sampled)
    measured, times = subset(measured, inside := (times >= first) & (times <= last)), times[inside]
    if not len(times):
        raise UserError(
            f"There is no value of {sensor.target!r} to score against in the data, which runs "
            f"{span_of(samples)}. Give results from that span with --lab."
        )
    test_from, warnings = int(times[0]), []
    if not samples.timed:
        warnings.append(
            "The data has no times. If the sensor learned from these rows, the figures flatter it."
        )
    if (trained := sensor.correction.trained) and (
        seen := (times >= trained[0]) & (times <= trained[1])
    ).any():
        if times[-1] > trained[1]:
            test_from = int(times[times > trained[1]][0])
            notes.append(
                f"The sensor learned from the time of {seen.sum():,} results. Only later ones are scored."
            )
        else:
            warnings.append(
                f"The sensor learned from the time of {seen.sum():,} of these {len(seen):,} results, so the "
                "figures flatter it. Evaluate on later data, or see the report of its fit."
            )
    delay = None if settings.lab_delay is None else parse_duration(settings.lab_delay)
    terms = Terms(test_from, delay, parse_duration(settings.lab_every), settings.tolerance)
    with one_thread():
        assessment = assess(sensor, samples, measured, terms, lambda _: {}, progress)
    warnings += coverage_doubts(sensor, assessment)
    on_this_clock = replace(sensor, origin=replace(sensor.origin, utc=samples.utc))
    return Evaluation(on_this_clock, assessment, settings, tuple(warnings), (*notes, *assessment.notes))
