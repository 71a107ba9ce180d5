"""What `predict` does alike for one sensor and for a plant: a sensor's run over an export, and totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress
from softgauge.core.samples import NO_RESULTS, LabResults, Quality, Samples
from softgauge.core.storage import refuse_to_replace
from softgauge.core.text import counted
from softgauge.core.times import time_column
from softgauge.core.words import Clock
from softgauge.historian.read import Sources
from softgauge.historian.write import check_table_name, write_table, written_columns
from softgauge.jobs.destination import write_estimates
from softgauge.jobs.memory import Memory
from softgauge.jobs.requests import PredictRequest
from softgauge.limits import limits_in, risk_columns, risks_of, warning_notes
from softgauge.plant.outputs import CalculatedOutput, OutputRows
from softgauge.report.totals import Totals
from softgauge.sensor.estimates import FORECAST_FOR, Estimates
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Total, tally, totals


@dataclass(frozen=True)
class Prediction:
    """A sensor's or a plant's output for an export."""

    estimates: pd.DataFrame
    """A row for each period with data."""
    totals: pd.DataFrame | None
    """Dry tonnes of each shift, then of each day. A plant has those of each output that is totalled."""
    notes: tuple[str, ...]
    """What the reader inferred, how the data differs from training, and how the results were used."""
    totalled: Sequence[Totals]
    """The `totals` as people read them."""
    names: tuple[str, ...] = ()
    """A plant's sensors and outputs."""

    def count_qualities(self, name: str = "") -> dict[str, int]:
        """The number of rows of each quality. In a plant, they are those of that sensor or output."""
        column = self.estimates[f"{name}_quality" if name else "quality"]
        return {quality.value: int((column == quality).sum()) for quality in Quality}

    def write(self, request: PredictRequest, name: str, memory: Memory) -> None:
        """Write all that the request asks for. `name` is the sensor's or the plant's."""
        write_estimates(request, self.estimates, name)
        if request.totals:
            write_table(self.totals, request.totals)
        if request.memory:
            memory.write(request.memory)
        self.estimates.attrs["notes"] = list(self.notes)  # Only now, or a Parquet file would hold them.


@dataclass(frozen=True)
class SensorRun:
    """One sensor's estimates for an export."""

    estimates: Estimates
    extras: dict[str, Any]
    """The columns that users get beside those of `Estimates.frame`: a forecast's time, and limits' risks."""
    notes: list[str]
    """All but the reader's notes on the export."""


def run_sensor(
    request: PredictRequest,
    sensor: Sensor,
    sources: Sources,
    memory: Memory,
    progress: Progress,
    with_flags: bool,
) -> SensorRun:
    """Estimate every period of samples that have been `prepared` for this sensor. A flow needs its flags."""
    samples = sources.samples
    limits = limits_in(sensor.settings, request.limits)
    if request.limits.given() and not limits.by_side:
        raise UserError("There is no limit to warn of.", "Give `low=` or `high=`.")
    if sources.lab:
        sensor.refuse_lab()
    sensor = sensor.maintained_at(map(sources.time, request.maintenance))
    lab_delay = request.timing.delay if request.timing.lab_delay else sensor.lab_delay
    lab = (sources.lab or NO_RESULTS).with_arrival_times(lab_delay)
    confirmed = [time for time in map(sources.time, request.confirm) if time in lab.sampled]
    notes = [*sensor.origin.differences(samples, sources.lab, sensor.target), *lab.notes]

    def on_rows(done: int) -> None:
        progress("Estimating", done, len(samples.block))

    if request.memory:
        estimates, recalled = memory.replay(sensor, samples, lab, on_rows, confirmed, with_flags)
        notes.append(_memory_note(sensor, recalled))
    else:
        estimates = sensor.replay(samples, lab, on_rows, confirmed, with_flags)
    notes += estimates.lab_notes(len(lab), samples.utc, samples.zone)
    risks = risks_of(estimates.distribution, limits)
    extras: dict[str, Any] = {}
    if sensor.horizon:
        extras[FORECAST_FOR] = time_column(estimates.times + sensor.horizon, samples.utc, samples.zone)
    return SensorRun(estimates, extras | risk_columns(risks), notes + warning_notes(risks, limits))


def _memory_note(sensor: Sensor, recalled: int) -> str:
    if sensor.is_metered:
        return "The memory holds only lab results. To teach this forecast, give earlier rows too."
    if recalled:
        return f"The estimates go on from {counted(recalled, 'earlier lab result')}."
    return "The memory has no earlier lab result for this sensor, so it starts as fitted."


def check_confirmed(request: PredictRequest, sources: Sources, labs: Sequence[LabResults | None]) -> None:
    """Refuse to confirm a result that none of the sheets has."""
    for text in request.confirm:
        if not any(lab and sources.time(text) in lab.sampled for lab in labs):
            raise UserError(
                "no lab result was sampled then.",
                "Give its time as the notes do.",
                place=f"`confirm=` {text}",
            )


def check_totals_file(request: PredictRequest, columns: list[str]) -> None:
    """Refuse a `totals=` that holds anything but an earlier table of these columns, or all but the last."""

    def is_ours(path: Path) -> bool:
        return written_columns(path) in (columns, columns[:-1])

    if request.totals:
        check_table_name(request.totals)
        refuse_to_replace(request.totals, "totals", request.overwrite, is_ours, request.data + request.lab)


def shift_notes(samples: Samples) -> list[str]:
    """What to say of the clock by which shifts are totalled. Data without one is refused."""
    if not samples.timed:
        raise UserError("The data has no times, so it has no shifts to total.", "Add a time column.")
    return (
        ["Shifts are in UTC. For plant time, give `timezone=`."] if samples.utc and not samples.zone else []
    )


def shifts_and_days(output: CalculatedOutput, rows: OutputRows, clock: Clock) -> list[Total]:
    """The totals of an output's rows: each shift's, and then each day's."""
    first = int(rows.times[0]) - clock.period  # The first row may reach back into the shift before.
    zone = clock.zone if clock.utc else None
    slots = tally(rows.times, clock.period, output.rates(rows))
    return totals(slots, output.shifts, zone, first, int(rows.times[-1]))
