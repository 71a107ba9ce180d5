"""`softgauge retrain`."""

from typing import Annotated

import typer

from softgauge.cli import options
from softgauge.cli.progress import progress_bars
from softgauge.cli.serve import State


def retrain(
    folder: options.SensorFolder,
    state: State = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: that of the sensor in service.")
    ] = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
) -> None:
    """Fit a challenger on the history that serve has stored, and compare it with the sensor in service.

    The service may keep running, and nothing is swapped.

    Example: softgauge retrain density
    """
    import numpy as np

    from softgauge.live.retrain import retrain as fit_challenger
    from softgauge.live.shelf import sensor_name, state_folder

    given = {"recipe": recipe, "budget": budget, "seed": seed, "workers": workers}
    with progress_bars() as progress:
        contest = fit_challenger(state_folder(folder, state), given, progress)
    print(contest.verdict)
    print(f"\nRMSE on {contest.count} lab results from {contest.since}, which neither sensor learned from:")
    print(f"{'':12}{'inputs alone':>14}{'with lab':>14}")
    for name in "in service", "challenger":
        errors = (contest.errors[name, way] for way in ("inputs alone", "with lab"))
        print(f"{name:12}" + "".join(f"{np.sqrt(np.mean(each**2)):14.4g}" for each in errors))
    print(f"\nThe challenger and its report: {contest.folder}")
    print(
        f'To put it in, use the page, or POST {{"to": "challenger"}} to /sensors/{sensor_name(folder)}/swap.'
    )
