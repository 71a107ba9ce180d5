"""`softgauge predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli import options, tonnage
from softgauge.cli.progress import progress_bars
from softgauge.cli.reading import Data, with_read_options
from softgauge.errors import UserError

if TYPE_CHECKING:
    from softgauge.historian.options import ReadOptions


@with_read_options
def predict(
    folder: options.SensorFolder,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV or Parquet file to write.")],
    reading: "ReadOptions",
    lab: options.Lab = None,
    lab_delay: options.LabDelay = None,
    flow: tonnage.Flow = None,
    flow_unit: tonnage.FlowUnit = None,
    density_unit: tonnage.DensityUnit = None,
    solids_sg: tonnage.SolidsSg = None,
    liquid_sg: tonnage.LiquidSg = None,
    max_flow: tonnage.MaxFlow = None,
    shifts: tonnage.Shifts = None,
    totals: tonnage.Totals = None,
) -> None:
    """Estimate the target for each period with data: time, estimate, lower, upper, quality, reason.

    Example: softgauge predict density june.csv --lab june-lab.csv --lab-delay 30min --out estimates.csv
    """
    from softgauge.historian.write import check_output, write_table
    from softgauge.sensor.sensor import load
    from softgauge.sensor.weigher import weigh
    from softgauge.signals import Quality

    check_output(out, [*data, *(lab or ())])
    if totals:
        check_output(totals, [*data, *(lab or ())])
        if totals.resolve() == out.resolve():
            raise UserError(f"--out and --totals are both {out}. Give each its own file.")
    slurry = {"density_unit": density_unit, "solids_sg": solids_sg, "liquid_sg": liquid_sg}
    terms = tonnage.tonnage_from(
        totals, flow=flow, flow_unit=flow_unit, max_flow=max_flow, shifts=shifts, **slurry
    )
    sensor = load(folder)
    samples, results, notes = sensor.read(data, lab, lab_delay, reading)
    if terms and not samples.timed:
        raise UserError("The data has no times, so it has no shifts to total. Add a time column.")
    with progress_bars() as progress:
        estimates = sensor.replay(
            samples, results, lambda done: progress("Estimating", done, len(samples.block))
        )
    frame = estimates.frame(samples.utc)
    if terms:
        frame["dry_tph"] = weigh(sensor, terms, samples, estimates)
    write_table(frame, out)
    counts = ", ".join(f"{(estimates.quality == quality).sum():,} {quality}" for quality in Quality)
    print(f"Wrote {len(estimates):,} rows to {out}: {counts}.")
    if terms and len(estimates):
        zone = reading.over(sensor.origin.reading).timezone if samples.utc else None
        notes += ["Shifts are in UTC. For plant time, give --timezone."] * (samples.utc and not zone)
        tonnage.report_totals(terms, frame, sensor.period, zone, totals)
    for note in [*notes, *estimates.lab_notes(len(results), samples.utc)]:
        print(f"Note: {note}")
