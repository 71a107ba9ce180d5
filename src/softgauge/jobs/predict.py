"""Run a sensor over an export, with tonnes if they are asked for."""

from pathlib import Path

from softgauge.core.progress import Progress, silent
from softgauge.core.settings import validated
from softgauge.core.words import Clock
from softgauge.historian.read import Sources
from softgauge.historian.write import written_columns
from softgauge.history.reading import sensor_name
from softgauge.jobs.destination import check_data_suits, check_destination
from softgauge.jobs.memory import Memory
from softgauge.jobs.prediction import (
    Prediction,
    check_confirmed,
    check_totals_file,
    run_sensor,
    shift_notes,
    shifts_and_days,
)
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import PredictRequest
from softgauge.limits import RISK_COLUMNS
from softgauge.plant.calculator import calculate_export, dry_tonnage
from softgauge.plant.description import load_plant, plant_folder
from softgauge.report.totals import Totals
from softgauge.sensor.estimates import FORECAST_FOR
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Tonnage

_ESTIMATE_COLUMNS = ["time", "estimate", "lower", "upper", "quality", "reason", "dry_tph"]
_TOTAL_COLUMNS = [
    *("kind", "start", "end", "tonnes", "measured_h", "unmeasured_h", "basis", "uncertain_h"),
    *("measured_tonnes", "uncertain_tonnes", "lower", "upper", "grade"),
]
_AS_TONNES = {
    "total": "tonnes",
    "good_total": "measured_tonnes",
    "uncertain_total": "uncertain_tonnes",
    "good_h": "measured_h",
    "unknown_h": "unmeasured_h",
}


def run(request: PredictRequest, progress: Progress = silent) -> Prediction:
    """Estimate every period. A lab result corrects the estimates from the time at which it was reported."""
    if folder := plant_folder(request.sensor):
        from softgauge.jobs.predict_plant import predict_plant  # It loads the workers' machinery.

        return predict_plant(request, load_plant(folder), progress)
    tonnage = request.tonnage
    if request.totals and not tonnage:
        validated(Tonnage, {})  # Names the settings that are missing.
    check_destination(request, _is_our_table)
    check_totals_file(request, _TOTAL_COLUMNS)
    memory = Memory.read(request.memory)
    sensor = request.load_sensor().limited_to(request.max_correction)
    sources = read_requested(request, sensor.target, sensor.reading, progress)
    samples = sensor.origin.prepared(sources.samples, sensor.tags)
    check_data_suits(request, samples, sensor.period)
    check_confirmed(request, sources, [sources.lab])
    notes = [*samples.notes, *(shift_notes(samples) if tonnage else ())]

    sources = Sources(samples, sources.reading, sources.lab)
    ran = run_sensor(request, sensor, sources, memory, progress, with_flags=bool(tonnage))
    totals = None
    totalled = []
    if tonnage:
        output = dry_tonnage(tonnage)
        rows = calculate_export(output, {output.leader: sensor}, samples, {output.leader: ran.estimates})
        ran.extras["dry_tph"] = rows.estimate
        clock = Clock.of(samples, sensor.period)
        periods = shifts_and_days(output, rows, clock)
        totalled = [Totals("Estimated dry tonnes", "t", tonnage.basis, sensor.verdict.grade, clock, periods)]
        totals = totalled[0].frame.rename(columns=_AS_TONNES)[_TOTAL_COLUMNS]
    utc, zone = samples.utc, samples.zone
    del sources, samples  # A large export's memory then serves the table and its writing.

    frame = ran.estimates.frame(utc, zone).assign(**ran.extras)
    prediction = Prediction(frame, totals, (*notes, *ran.notes), totalled)
    name = sensor.target if isinstance(request.sensor, Sensor) else sensor_name(Path(request.sensor))
    prediction.write(request, name, memory)
    return prediction


def _is_our_table(path: Path) -> bool:
    """A table that the user has added a column to is no longer ours. Ours may lack the last column."""
    columns = [name for name in written_columns(path) if name not in (*RISK_COLUMNS, FORECAST_FOR)]
    return columns in (_ESTIMATE_COLUMNS, _ESTIMATE_COLUMNS[:-1])
