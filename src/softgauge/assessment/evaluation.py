"""Scores a saved sensor on data that it may not have seen."""

from dataclasses import replace

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.verdict import Finding
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import LabResults, Samples
from softgauge.fitting.data.chosen_rows import span_of
from softgauge.fitting.data.dataset import first_row
from softgauge.fitting.data.holds import real_results
from softgauge.fitting.data.stops import valid_results
from softgauge.fitting.data.targets import one_per_row, target_column
from softgauge.fitting.settings import Scoring
from softgauge.historian.read import Sources
from softgauge.parallel import one_thread
from softgauge.sensor.sensor import Sensor

_OTHER_DATA = "Evaluate on later data, or see the report of its fit."


def evaluate_sensor(
    sensor: Sensor, sources: Sources, settings: Scoring, progress: Progress = silent
) -> Assessment:
    """Where the data runs on past what the sensor learned from, only that later part is scored."""
    samples, grid = sensor.origin.completed(sources.samples, sensor.tags), sensor.cleaner.grid
    notes = [*samples.notes, *sensor.origin.differences(samples, sources.lab, sensor.target)]
    measured = _results(sensor, samples, sources.lab, notes)
    test_from, doubt = first_row(measured, grid), None
    if not samples.timed:
        if sensor.origin.has_rows_of_the_fit(samples.select(sensor.tags)):
            doubt = "The sensor may have learned from some of these rows, which have no times to tell by."
    elif trained := sensor.learner.trained:
        times = grid.result_time(measured.sampled)
        seen, later = int(((times >= trained[0]) & (times <= trained[1])).sum()), times > trained[1]
        if seen and later.any():
            test_from = max(first_row(measured[later], grid), trained[1] + 1)
            notes.append(f"The sensor learned from the time of {seen:,} results. Only later ones are scored.")
        elif seen:
            doubt = f"The sensor learned from the time of {seen:,} of these results, which flatters it."
    with one_thread():
        tested = assess(sensor, replace(sources, samples=samples), measured, test_from, settings, progress)
    doubts = (Finding("not proven", doubt, _OTHER_DATA),) if doubt else ()
    return replace(tested, doubts=doubts).remarked((), notes)


def _results(sensor: Sensor, samples: Samples, lab: LabResults | None, notes: list[str]) -> LabResults:
    """The valid ones within the data's time, from the lab or else from the target's column."""
    grid = sensor.cleaner.grid
    if lab is None:
        measured = one_per_row(target_column(samples, sensor.target, sensor.tags, grid), grid)
        real, note = real_results(measured.sampled, measured.values)
        measured = measured[real]
        notes += [f"{sensor.target}: {note}"] if note else []
    else:
        measured = lab
        notes += lab.notes
    valid, derived = sensor.settings.get("valid"), sensor.cleaner.wiring.derived
    if not (counted := valid_results(valid, sensor.target, measured, samples, grid, derived)).all():
        notes.append(f"{(~counted).sum():,} values of {sensor.target} fail {valid}, and are not scored.")
    first, last = grid.row_time(samples.block.times[[0, -1]])
    times = grid.on_rows(measured).middles
    if not len(measured := measured[counted & (times >= first) & (times <= last)]):
        raise UserError(
            f"There is no value of {sensor.target!r} to score against in the data, which runs "
            f"{span_of(samples)}. Give results from that span with `lab=`."
        )
    return measured
