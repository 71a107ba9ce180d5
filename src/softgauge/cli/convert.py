"""`softgauge convert`: the data exactly as every other command reads it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli.reading import Data, with_read_options

if TYPE_CHECKING:
    from softgauge.historian.options import ReadOptions


@with_read_options
def convert(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write: .csv or .parquet.")],
    reading: "ReadOptions",
) -> None:
    """Write the data as read: time, then a column per tag, with bad readings empty.

    Example: softgauge convert export.xlsx --sheet Pump --out pump.csv
    """
    from softgauge.historian.read import read_samples
    from softgauge.historian.write import check_output, to_frame, write_table

    check_output(out, data)
    samples = read_samples(data, reading)
    frame = to_frame(samples)
    write_table(frame, out)
    first, last = frame["time"].iloc[[0, -1]]
    typer.echo(f"Wrote {out}: {len(frame):,} rows of {len(samples.tags):,} tags, from {first} to {last}.")
    if samples.units:
        typer.echo("Units: " + ", ".join(f"{tag} [{unit}]" for tag, unit in samples.units.items()))
    for note in samples.notes:
        typer.echo(note)
