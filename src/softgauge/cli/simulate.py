"""`softgauge simulate`: simulated plant data to try the other commands on."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from softgauge.errors import UserError


class Plant(StrEnum):
    PUMP = "pump"
    CIRCUIT = "circuit"
    STATION = "station"


def simulate(
    plant: Annotated[
        Plant,
        typer.Argument(
            help="pump: a feed pump, every 10 s. circuit: 58 tags of a concentrator, every 5 s. "
            "station: duty and standby pumps, every minute, with Marcy readings in NAME-lab.csv."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    rows: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="1 to 2,000,000. Default: pump 8,640 (a day), circuit 200,000, station 129,600 (90 days).",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same data.")] = 0,
) -> None:
    """Write simulated plant data.

    Example: softgauge simulate pump --out pump.csv
    """
    from softgauge.historian.write import check_output
    from softgauge.simulate.dynamics import check_rows

    check_output(out)
    if rows is not None:
        check_rows(rows)
    if plant is Plant.STATION:
        fit_options = _write_station(out, rows, seed)
    else:
        fit_options = _write_gauged(plant, out, rows, seed)
    typer.echo(f'To fit a sensor: softgauge fit "{out}" {fit_options} --out {plant}-sensor')


def _write_gauged(plant: Plant, out: Path, rows: int | None, seed: int) -> str:
    """Write a plant whose target is its last column. Returns the options that fit it."""
    from softgauge.historian.write import write_table
    from softgauge.simulate.circuit import simulate_circuit
    from softgauge.simulate.pump import simulate_pump

    simulator = simulate_pump if plant is Plant.PUMP else simulate_circuit
    frame = simulator(seed=seed) if rows is None else simulator(rows, seed)
    write_table(frame, out)
    typer.echo(f"Wrote {len(frame):,} rows of simulated {plant} data to {out}.")
    return f"--target {frame.columns[-1]}"


def _write_station(out: Path, rows: int | None, seed: int) -> str:
    """Write the station's tags and lab file. Returns the options that fit them."""
    from softgauge.historian.write import write_table
    from softgauge.simulate.station import ROWS_PER_DAY, simulate_station

    lab = out.with_name(f"{out.stem}-lab.csv")
    if lab.exists() and not out.exists():
        raise UserError(f"The Marcy readings would replace {lab}. Move that file, or give another --out.")
    station = simulate_station(seed=seed) if rows is None else simulate_station(rows / ROWS_PER_DAY, seed)
    write_table(station.tags, out)
    write_table(station.lab, lab)
    typer.echo(f"Wrote {len(station.tags):,} rows of simulated station data to {out}.")
    typer.echo(f"Wrote {len(station.lab):,} simulated Marcy readings to {lab}.")
    for time in station.events.impeller_changes:
        typer.echo(f"A new impeller takes duty at {time:%Y-%m-%d %H:%M}.")
    running = "pump_a_running + pump_b_running > 0"
    return f'--target feed_density --lab "{lab}" --lab-delay 30min --running "{running}"'
