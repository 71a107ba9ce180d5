"""`softgauge demo`."""

from pathlib import Path
from typing import Annotated

import typer

from softgauge.cli.fit import fit_and_tell


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the data, sensor and report.")
    ] = Path("demo"),
) -> None:
    """Simulate a day of a thickener's feed pump, fit a density sensor, and write its report.

    Example: softgauge demo --out demo
    """
    from dataclasses import replace

    from softgauge.api import read_sources
    from softgauge.fitting.settings import Settings
    from softgauge.historian.options import ReadOptions
    from softgauge.historian.write import write_table
    from softgauge.simulate.pump import simulate_pump

    frame = simulate_pump()
    sources = read_sources(frame, None, "feed_density", ReadOptions())
    units = {"pump_current": "A", "pump_frequency": "Hz", "flow_rate": "m³/h", "feed_density": "% solids"}
    samples = replace(sources.samples, units=units, notes=("The data is simulated.",))
    fit_and_tell(out, replace(sources, samples=samples), Settings(target="feed_density"), overwrite=False)
    write_table(frame, out / "pump.csv")
    print(f"Simulated data: {out / 'pump.csv'}")
