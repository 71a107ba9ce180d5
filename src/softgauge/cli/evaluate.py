"""`softgauge evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli import options
from softgauge.cli.progress import progress_bars
from softgauge.cli.reading import Data, with_read_options
from softgauge.errors import UserError

if TYPE_CHECKING:
    from softgauge.historian.options import ReadOptions


@with_read_options
def evaluate(
    folder: options.SensorFolder,
    data: Data,
    reading: "ReadOptions",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the report (DIR/evaluation).")
    ] = None,
    lab: options.Lab = None,
    lab_delay: options.LabDelay = None,
    lab_every: options.LabEvery = None,
    tolerance: options.Tolerance = None,
) -> None:
    """Score a saved sensor on new data, and write a report.

    Example: softgauge evaluate density june.csv --lab june-lab.csv
    """
    from softgauge.api import read_sources
    from softgauge.fitting.evaluation import evaluate_sensor
    from softgauge.fitting.folder import RUN
    from softgauge.fitting.settings import make_settings
    from softgauge.report.files import write_report
    from softgauge.report.summary import summarise
    from softgauge.report.terminal import print_summary
    from softgauge.sensor.sensor import load
    from softgauge.sensor.storage import DESCRIPTION

    sensor = load(folder)
    out = out or (folder if folder.is_dir() else folder.parent) / "evaluation"
    if (out / DESCRIPTION).exists() or (out / RUN).exists():
        raise UserError(f"{out} holds a fit, whose report would be lost. Give another --out.")
    flags = {"lab_delay": lab_delay, "lab_every": lab_every, "tolerance": tolerance}
    settings = make_settings(None, {**sensor.settings, **{k: v for k, v in flags.items() if v is not None}})
    sources = read_sources(data, lab, sensor.target, reading, sensor.reading)
    with progress_bars() as progress:
        summary = summarise(evaluate_sensor(sensor, sources, settings, progress))
    write_report(summary, out)
    print_summary(summary)
    print(f"\nReport: {out / 'report.html'}")
