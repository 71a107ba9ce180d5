"""Run a plant over an export, which is read once: every sensor, and then the outputs and their totals."""

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from loky import cpu_count

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import NO_RESULTS, LabResults
from softgauge.core.text import listed
from softgauge.core.times import time_column
from softgauge.core.words import Clock
from softgauge.historian.lab import results_named
from softgauge.historian.opening import is_file, list_sources
from softgauge.historian.options import LAB_OPTIONS, ReadOptions
from softgauge.historian.read import Sources
from softgauge.historian.write import written_columns
from softgauge.jobs.destination import check_data_suits, check_destination
from softgauge.jobs.memory import Memory, SensorMemory
from softgauge.jobs.prediction import (
    Prediction,
    SensorRun,
    check_confirmed,
    check_totals_file,
    run_sensor,
    shift_notes,
    shifts_and_days,
)
from softgauge.jobs.read import naming_files, read_exports, reading_of, with_lab
from softgauge.jobs.requests import PredictRequest
from softgauge.limits import RISK_COLUMNS, risk_columns, risks_of
from softgauge.parallel import open_workers
from softgauge.plant.calculator import calculate_export
from softgauge.plant.description import COLUMNS, Plant
from softgauge.plant.outputs import OutputRows, standing_rows
from softgauge.report.totals import Totals
from softgauge.sensor.estimates import FORECAST_FOR
from softgauge.sensor.sensor import Sensor

_ROWS_PER_WORKER = 250_000
"""Of all the sensors together. Fewer take less time than a worker needs to start."""
_MOST_WORKERS = 4
"""Each takes its own working memory."""
_TOTAL_COLUMNS = [
    *("output", "kind", "start", "end", "total", "lower", "upper", "good_total", "uncertain_total"),
    *("good_h", "uncertain_h", "unknown_h", "unit", "basis", "grade"),
]


@dataclass(frozen=True)
class _SensorTask:
    """All that a worker needs, beside the export, to run one sensor."""

    name: str
    sensor: Sensor
    lab: LabResults
    with_flags: bool


def predict_plant(request: PredictRequest, plant: Plant, progress: Progress = silent) -> Prediction:
    """A row for each of the fastest sensor's, in which a slower sensor's or output's latest row stands."""
    _check_request(request, plant)
    memory = Memory.read(request.memory)
    fastest = plant.sensors[plant.fastest]
    saved = reduce(ReadOptions.over, (sensor.reading for sensor in plant.sensors.values()), fastest.reading)
    with naming_files(request.data, request.lab, request.reading):
        exports = read_exports(request, saved.without(LAB_OPTIONS), progress)
        labs = _lab_results(request, plant, exports)
    samples = exports.samples
    check_data_suits(request, samples, fastest.period)
    if not samples.timed and len({sensor.period for sensor in plant.sensors.values()}) > 1:
        raise UserError("The data has no times, and the sensors' periods differ.", "Add a time column.")
    outputs = plant.outputs(samples.tags)
    for output in outputs:
        plant.check_tags(output, samples.tags, "of the data")
    notes = [*samples.notes, *(shift_notes(samples) if plant.has_totals else ())]
    check_confirmed(request, exports, list(labs.values()))

    with_flags = {output.leader for output in outputs if output.flows}
    parts = [
        _SensorTask(name, sensor, labs[name], name in with_flags) for name, sensor in plant.sensors.items()
    ]
    runs = _run_side_by_side(request, parts, exports, memory, progress)
    notes += [f"{name}: {note}" for name, ran in runs.items() for note in ran.notes]

    times = runs[plant.fastest].estimates.times
    columns: dict[str, Any] = {"time": time_column(times, samples.utc, samples.zone)}
    for name, ran in runs.items():
        period = plant.sensors[name].period
        rows_standing = standing_rows(ran.estimates.times, period, times)
        others = pd.DataFrame(ran.extras).reindex(rows_standing).reset_index(drop=True)
        columns |= _columns(name, OutputRows.of(ran.estimates).held(times, period), dict(others))
    totalled = []
    estimates = {name: ran.estimates for name, ran in runs.items()}
    for output in outputs:
        leader = plant.sensors[output.leader]
        rows = calculate_export(output, plant.sensors, leader.origin.prepared(samples, ()), estimates)
        held = rows.held(times, leader.period)
        columns |= _columns(output.name, held, risk_columns(risks_of(held.distribution, output.settings)))
        if output.settings.total:
            clock = Clock.of(samples, leader.period)
            periods = shifts_and_days(output, rows, clock)
            grade = output.grade({name: sensor.verdict for name, sensor in plant.sensors.items()})
            totalled.append(Totals(output.name, output.amount_unit, output.basis, grade, clock, periods))

    frames = [totals.frame[_TOTAL_COLUMNS] for totals in totalled]
    totals = pd.concat(frames, ignore_index=True) if frames else None
    prediction = Prediction(pd.DataFrame(columns, copy=False), totals, tuple(notes), totalled, plant.names)
    prediction.write(request, plant.name, memory)
    return prediction


def _run_side_by_side(
    request: PredictRequest, parts: list[_SensorTask], exports: Sources, memory: Memory, progress: Progress
) -> dict[str, SensorRun]:
    """Each sensor's run, by its name. What they learn goes into `memory`."""
    has_sheets = bool(request.lab)
    request = request.model_copy(update={"data": (), "lab": ()})  # Tables in memory need not be sent again.

    def run_one(
        shared: tuple[Sources, Memory], part: _SensorTask
    ) -> tuple[SensorRun, dict[str, SensorMemory]]:
        exports, before = shared
        sensor = part.sensor
        own = Memory(dict(before.sensors))
        try:
            prepared = sensor.origin.prepared(exports.samples, sensor.tags)
            sources = Sources(prepared, exports.reading, part.lab or None)
            ran = run_sensor(request, sensor, sources, own, silent, part.with_flags)
        except UserError as error:
            raise UserError(error.finding, *error.remedies, place=part.name) from None
        notes = [*prepared.notes[len(exports.samples.notes) :], *ran.notes]
        if has_sheets and not (part.lab or sensor.is_metered):
            notes.append(f"no lab sheet has a column {sensor.target!r}, so it has no results.")
        learned = {key: kept for key, kept in own.sensors.items() if kept is not before.sensors.get(key)}
        return replace(ran, notes=notes), learned

    worth_starting = max(1, len(exports.samples.block) * len(parts) // _ROWS_PER_WORKER)
    with open_workers(min(worth_starting, len(parts), _MOST_WORKERS, cpu_count())) as workers:
        finished = workers.map_with_progress(run_one, (exports, memory), parts, "Estimating", progress)
    for _, learned in finished:
        memory.sensors.update(learned)
    return {part.name: ran for part, (ran, _) in zip(parts, finished, strict=True)}


def _check_request(request: PredictRequest, plant: Plant) -> None:
    def is_our_table(path: Path) -> bool:
        """The plant may have had other sensors and outputs then. A column of the user's has no quality."""
        first, *columns = written_columns(path)
        names = [column.removesuffix("_quality") for column in columns if column.endswith("_quality")]
        ours = {
            name + end
            for name in names
            for end in ("", *(f"_{column}" for column in (*COLUMNS, *RISK_COLUMNS, FORECAST_FOR)))
        }
        return first == "time" and bool(names) and ours.issuperset(columns)

    if request.tonnage or (request.totals and not plant.has_totals):
        raise UserError(
            "A plant's totals are set in its plant.toml.",
            'Name a rate under [calculated], like dry_tph = "dry_tph(density, flow, 2.7)".',
            "Then give it total = true under [outputs.dry_tph].",
        )
    for setting, value in (
        ("max_correction", request.max_correction),
        ("lab_column", request.reading.lab_column),
        *request.limits,
    ):
        if value is not None:
            raise UserError(f"`{setting}=` is for one sensor, and {plant.name} is a plant.", "Leave it out.")
    check_destination(request, is_our_table)
    check_totals_file(request, _TOTAL_COLUMNS)


def _lab_results(request: PredictRequest, plant: Plant, exports: Sources) -> dict[str, LabResults]:
    """Each sensor's results, from the sheets that have a column of its name or else of its target's."""
    labs = dict.fromkeys(plant.sensors, NO_RESULTS)
    if not request.lab:
        with_lab(exports, (), "", request.reading)  # It refuses options that are about a sheet.
        return labs
    sheets = list_sources(request.lab)
    unused = set(range(len(sheets)))
    for name, sensor in plant.sensors.items():
        if sensor.is_metered:
            continue
        headings = [
            results_named(sheet, name, sensor.target, reading_of(request), sensor.reading) for sheet in sheets
        ]
        unused -= {number for number, heading in enumerate(headings) if heading}
        for heading in dict.fromkeys(filter(None, headings)):
            chosen = tuple(sheet for sheet, own in zip(sheets, headings, strict=True) if own == heading)
            read = with_lab(exports, chosen, heading, reading_of(request), sensor.reading).lab
            results = (read or NO_RESULTS) + labs[name]
            _, unrepeated = np.unique(np.c_[results.sampled, results.spans], axis=0, return_index=True)
            labs[name] = results[unrepeated]
    for number in unused:
        targets = listed(list(dict.fromkeys(sensor.target for sensor in plant.sensors.values())))
        raise UserError(
            "the sheet has no column for any of the sensors.",
            f"Name each column of results as its sensor, or as that sensor's target: {targets}.",
            place=str(sheets[number]) if is_file(sheets[number]) else "`lab=`",
        )
    return labs


def _columns(name: str, rows: OutputRows, others: dict[str, Any]) -> dict[str, Any]:
    """`NAME`, `NAME_lower` and so on."""
    return {
        name: rows.estimate,
        **{f"{name}_{column}": getattr(rows, column) for column in COLUMNS[1:]},
        **{f"{name}_{column}": values for column, values in others.items()},
    }
