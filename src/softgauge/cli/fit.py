"""`softgauge fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli import options
from softgauge.cli.progress import progress_bars
from softgauge.cli.reading import Data, with_read_options

if TYPE_CHECKING:
    from softgauge.fitting.dataset import Sources
    from softgauge.fitting.settings import Settings
    from softgauge.historian.options import ReadOptions


@with_read_options
def fit(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the sensor and its report.")],
    reading: "ReadOptions",
    target: options.Target = None,
    inputs: options.Inputs = None,
    exclude: options.Exclude = None,
    lab: options.Lab = None,
    lab_delay: options.LabDelay = None,
    lab_window: options.LabWindow = None,
    lab_every: options.LabEvery = None,
    running: options.Running = None,
    start: options.Start = None,
    end: options.End = None,
    skip: options.Skip = None,
    tolerance: options.Tolerance = None,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share that intervals should cover (0.9).")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="auto (default), lstm, gru, ga-lstm, hga-lstm, random-lstm, pso-gru."
        ),
    ] = None,
    budget: options.Budget = None,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    config: options.Config = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a sensor, test it on the latest data, and write its report.

    Example: softgauge fit plant.csv --target feed_density --running "flow > 20" --out density
    """
    flags = dict(locals())
    from softgauge.api import read_sources
    from softgauge.fitting.settings import Settings, make_settings

    settings = make_settings(config, {name: flags.get(name) for name in Settings.model_fields})
    fit_and_tell(out, read_sources(data, lab, settings.target, reading), settings, overwrite)


def fit_and_tell(out: Path, sources: "Sources", settings: "Settings", overwrite: bool) -> None:
    from softgauge.api import fit_into
    from softgauge.report.terminal import print_summary

    try:
        with progress_bars() as progress:
            written = fit_into(out, sources, settings, overwrite, progress)
    except KeyboardInterrupt:
        typer.echo("Stopped. Run the same command again to resume.", err=True)
        raise typer.Exit(130) from None
    if written.summary is None:
        print(
            f"{written.sensor.verdict}\n\n{out} already holds this fit, finished. --overwrite does it again."
        )
    else:
        print_summary(written.summary)
        print("\nThe search resumed from its journal." * written.resumed)
    print(f"Sensor: {out}\nReport: {out / 'report.html'}")
