"""`softgauge inspect`."""

from typing import TYPE_CHECKING

from softgauge.cli import options
from softgauge.cli.reading import Data, with_read_options
from softgauge.errors import UserError

if TYPE_CHECKING:
    from softgauge.historian.options import ReadOptions


@with_read_options
def inspect(
    data: Data,
    reading: "ReadOptions",
    target: options.Target = None,
    lab: options.Lab = None,
    inputs: options.Inputs = None,
    exclude: options.Exclude = None,
    running: options.Running = None,
    start: options.Start = None,
    end: options.End = None,
    skip: options.Skip = None,
    config: options.Config = None,
) -> None:
    """Show the data's gaps and tag health and, for a target, each tag's dead time and relevance.

    Example: softgauge inspect plant.csv --target feed_density
    """
    from softgauge.api import read_sources
    from softgauge.fitting.inspection import inspect_samples, inspect_target
    from softgauge.fitting.settings import make_settings
    from softgauge.historian.read import read_samples
    from softgauge.report.inspection import print_inspection, print_target

    flags = {
        "inputs": inputs,
        "exclude": exclude,
        "running": running,
        "start": start,
        "end": end,
        "skip": skip,
    }
    if target is None and config is None:
        if lab or any(flags.values()):
            raise UserError(
                "--lab, --input, --exclude, --running, --from, --to and --skip choose the data for a "
                "target. Add --target TAG, or leave them out."
            )
        print_inspection(inspect_samples(read_samples(data, reading), reading.period))
        return
    settings = make_settings(config, flags | {"target": target})
    sources = read_sources(data, lab, settings.target, reading)
    inspection = inspect_samples(sources.samples, reading.period)
    # Shown first, because it often explains why a target cannot be used.
    print_inspection(inspection)
    print_target(inspect_target(sources, settings), inspection)
