"""`softgauge predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli import options
from softgauge.cli.progress import progress_bars
from softgauge.cli.reading import Data, with_read_options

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
) -> None:
    """Estimate the target for each period with data: time, estimate, lower, upper, quality, reason.

    Example: softgauge predict density june.csv --lab june-lab.csv --lab-delay 30min --out estimates.csv
    """
    from softgauge.historian.write import check_output, write_table
    from softgauge.sensor.sensor import load
    from softgauge.signals import Quality

    check_output(out, [*data, *(lab or ())])
    sensor = load(folder)
    samples, results, notes = sensor.read(data, lab, lab_delay, reading)
    with progress_bars() as progress:
        estimates = sensor.replay(
            samples, results, lambda done: progress("Estimating", done, len(samples.block))
        )
    write_table(estimates.frame(samples.utc), out)
    counts = ", ".join(f"{(estimates.quality == quality).sum():,} {quality}" for quality in Quality)
    print(f"Wrote {len(estimates):,} rows to {out}: {counts}.")
    for note in [*notes, *estimates.lab_notes(len(results), samples.utc)]:
        print(f"Note: {note}")
