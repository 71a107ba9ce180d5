"""`softgauge compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softgauge.cli import options
from softgauge.cli.progress import progress_bars
from softgauge.cli.reading import Data, with_read_options

if TYPE_CHECKING:
    from softgauge.historian.options import ReadOptions


@with_read_options
def compare(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables and the page.")],
    recipes: Annotated[
        list[str],
        typer.Option(
            "--recipe",
            metavar="NAME|FILE.toml",
            help="A recipe, or a file that varies one (repeatable). The first gives the split.",
        ),
    ],
    reading: "ReadOptions",
    target: options.Target = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Runs of each, from --seed on.")
    ] = 3,
    inputs: options.Inputs = None,
    exclude: options.Exclude = None,
    lab: options.Lab = None,
    running: options.Running = None,
    start: options.Start = None,
    end: options.End = None,
    skip: options.Skip = None,
    budget: options.Budget = None,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    config: options.Config = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test recipes side by side on one split, over several seeds, beside the baselines.

    Example: softgauge compare pump.csv --target feed_density --recipe lstm --recipe hga-lstm --out papers
    """
    flags = dict(locals())
    from softgauge.api import read_sources
    from softgauge.fitting.comparison.compare import compare_recipes, describe_comparison
    from softgauge.fitting.comparison.entries import make_entries
    from softgauge.fitting.folder import claim
    from softgauge.fitting.settings import Settings, make_settings
    from softgauge.report.comparison import PAGE, print_comparison, write_comparison

    settings = make_settings(config, {name: flags.get(name) for name in Settings.model_fields})
    entries = make_entries(recipes, settings)
    sources = read_sources(data, lab, settings.target, reading)
    job = describe_comparison(sources, settings, entries, seeds)
    try:
        with claim(out, job, overwrite, PAGE) as folder, progress_bars() as progress:
            comparison = compare_recipes(sources, entries, seeds, folder, progress)
            if not folder.finished:
                write_comparison(comparison, out)
                folder.record(finished=True)
    except KeyboardInterrupt:
        typer.echo("Stopped. Run the same command again to resume.", err=True)
        raise typer.Exit(130) from None
    print_comparison(comparison)
    if folder.finished:
        print(f"{out} already held this comparison, finished. --overwrite does it again.")
    print(f"Report: {out / PAGE}")
