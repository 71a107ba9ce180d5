"""`softgauge demo`."""

from pathlib import Path
from typing import Annotated

import typer

from softgauge.cli.fit import fit_and_tell
from softgauge.cli.serve import Port, require_live
from softgauge.errors import import_extra


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the data, sensor and report.")
    ] = Path("demo"),
    live: Annotated[
        bool, typer.Option("--live", help="Then run the pump as an OPC UA server, with the operator page.")
    ] = False,
    port: Port = None,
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

    if live:
        require_live()
        import_extra("asyncua", "live")
    frame = simulate_pump()
    sources = read_sources(frame, None, "feed_density", ReadOptions())
    units = {"pump_current": "A", "pump_frequency": "Hz", "flow_rate": "m³/h", "feed_density": "% solids"}
    samples = replace(sources.samples, units=units, notes=("The data is simulated.",))
    fit_and_tell(out, replace(sources, samples=samples), Settings(target="feed_density"), overwrite=False)
    write_table(frame, out / "pump.csv")
    print(f"Simulated data: {out / 'pump.csv'}")
    if live:
        from softgauge.live.demo import run_demo
        from softgauge.live.logs import start_logging
        from softgauge.live.service import run_loop

        start_logging()
        run_loop(run_demo(out, port))
