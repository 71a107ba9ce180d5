"""Run a sensor over an export, with tonnes if they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import NO_RESULTS, Quality
from softgauge.core.settings import validated
from softgauge.core.storage import refuse_to_replace
from softgauge.core.times import HOUR, time_column
from softgauge.historian.write import check_table_name, write_table, written_columns
from softgauge.history.reading import sensor_name
from softgauge.jobs.destination import check_data_suits, check_destination, write_estimates
from softgauge.jobs.memory import Memory
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import PredictRequest
from softgauge.sensor.dry_tonnes import dry_rates
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Tonnage, Total, tally, totals

_ESTIMATE_COLUMNS = ["time", "estimate", "lower", "upper", "quality", "reason", "dry_tph"]
_TOTAL_COLUMNS = [
    *("kind", "start", "end", "tonnes", "measured_h", "unmeasured_h", "basis", "uncertain_h"),
    *("measured_tonnes", "uncertain_tonnes", "lower", "upper", "grade"),
]


@dataclass(frozen=True)
class Prediction:
    """A sensor's output for an export."""

    estimates: pd.DataFrame
    """A row for each period with data."""
    totals: pd.DataFrame | None
    """Dry tonnes of each shift, then of each day."""
    notes: tuple[str, ...]
    """What the reader inferred, how the data differs from training, and how the results were used."""

    def count_qualities(self) -> dict[str, int]:
        """The number of rows of each quality."""
        return {quality.value: int((self.estimates["quality"] == quality).sum()) for quality in Quality}


def run(request: PredictRequest, progress: Progress = silent) -> Prediction:
    """Estimate every period. A lab result corrects the estimates from the time at which it was reported."""
    tonnage = request.tonnage
    _check_outputs(request)
    memory = Memory.read(request.memory)
    sensor = request.load_sensor().limited_to(request.max_correction)
    sources = read_requested(request, sensor.target, sensor.reading)
    sensor = sensor.maintained_at(map(sources.time, request.maintenance))
    samples = sensor.origin.prepared(sources.samples, sensor.tags)
    check_data_suits(request, samples, sensor.period)
    if tonnage and not samples.timed:
        raise UserError("The data has no times, so it has no shifts to total.", "Add a time column.")
    lab_delay = request.timing.delay if request.timing.lab_delay else sensor.lab_delay
    lab = (sources.lab or NO_RESULTS).with_arrival_times(lab_delay)
    confirmed = []
    for text in request.confirm:
        confirmed.append(sources.time(text))
        if confirmed[-1] not in lab.sampled:
            raise UserError(
                "no lab result was sampled then.",
                "Give its time as the notes do.",
                place=f"`confirm=` {text}",
            )

    rows = len(samples.block)
    estimates, memory_notes = memory.replay(
        sensor,
        samples,
        lab,
        lambda done: progress("Estimating", done, rows),
        confirmed,
        with_flags=bool(tonnage),
    )
    rates = tonnage and dry_rates(sensor, tonnage, samples, estimates)
    notes = [*samples.notes, *sensor.origin.differences(samples, sources.lab, sensor.target), *lab.notes]
    utc, zone = samples.utc, samples.zone
    del sources, samples  # A large export's memory then serves the writing.

    frame = estimates.frame(utc, zone)
    totals_frame = None
    if tonnage and rates:
        frame["dry_tph"] = rates.per_hour
        times = estimates.times
        slots = tally(times, sensor.period, rates)
        start = int(times[0]) - sensor.period  # The first row may reach back into the shift before.
        shifts_and_days = totals(slots, tonnage.shifts, zone if utc else None, start, int(times[-1]))
        totals_frame = _totals_frame(shifts_and_days, utc, zone)
        totals_frame = totals_frame.assign(basis=tonnage.basis, grade=sensor.verdict.grade)[_TOTAL_COLUMNS]
        if utc and not zone:
            notes.append("Shifts are in UTC. For plant time, give `timezone=`.")
    name = sensor.target if isinstance(request.sensor, Sensor) else sensor_name(Path(request.sensor))
    write_estimates(request, frame, name)
    if request.totals:
        write_table(totals_frame, request.totals)
    if request.memory:
        memory.write(request.memory)
    notes += [*memory_notes, *estimates.lab_notes(len(lab), utc, zone)]
    frame.attrs["notes"] = notes
    return Prediction(frame, totals_frame, tuple(notes))


def _check_outputs(request: PredictRequest) -> None:
    if request.totals and not request.tonnage:
        validated(Tonnage, {})  # Names the settings that are missing.
    check_destination(request, partial(_has_only, _ESTIMATE_COLUMNS))
    if request.totals:
        check_table_name(request.totals)
        is_ours = partial(_has_only, _TOTAL_COLUMNS)
        refuse_to_replace(request.totals, "totals", request.overwrite, is_ours, request.data + request.lab)


def _has_only(columns: list[str], path: Path) -> bool:
    """A table that the user has added a column to is no longer ours. Ours may lack the last column."""
    return written_columns(path) in (columns, columns[:-1])


def _totals_frame(shifts_and_days: Sequence[Total], utc: bool, zone: str | None) -> pd.DataFrame:
    """A row for each total. Times are text in plant time, as a shift report has them."""
    rows = []
    for total in shifts_and_days:
        start, end = map(str, time_column(np.array([total.start, total.end]), utc, zone))
        rows.append(
            {
                "kind": total.kind,
                "start": start,
                "end": end,
                "tonnes": total.amount,
                "measured_h": total.good_time / HOUR,
                "unmeasured_h": total.unknown_time / HOUR,
                "uncertain_h": total.uncertain_time / HOUR,
                "measured_tonnes": total.good_amount,
                "uncertain_tonnes": total.uncertain_amount,
                "lower": total.lower,
                "upper": total.upper,
            }
        )
    return pd.DataFrame(rows).astype({"tonnes": float, "lower": float, "upper": float})  # None becomes NaN.
