"""`softgauge serve`."""

from pathlib import Path
from typing import Annotated

import typer

from softgauge.errors import import_extra

Port = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=65535, help="Of HTTP and the page (8000).", show_default=False),
]
State = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where histories are kept. Default: `live` in each sensor's folder."),
]


def require_live() -> None:
    for module in "fastapi", "uvicorn", "prometheus_client":
        import_extra(module, "live")


def serve(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders that fit wrote.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="The link to the plant, outputs and tonnage.")
    ] = None,
    port: Port = None,
    state: State = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Test the configuration against the plant, write nothing, and exit."),
    ] = False,
) -> None:
    """Run sensors live, over HTTP, OPC UA or MQTT, with an operator page. A sensor's name is its folder's.

    Example: softgauge serve density --config plant.toml
    """
    require_live()
    from softgauge.live import service
    from softgauge.live.check import check as check_mapping
    from softgauge.live.clock import Pace
    from softgauge.live.config import read_config
    from softgauge.live.logs import start_logging

    settings = read_config(config)
    if settings.link:
        import_extra("asyncua" if settings.opcua else "aiomqtt", "live")
    posts = service.make_posts(folders, settings, state, Pace())
    start_logging(quiet=check)
    service.run_loop(check_mapping(posts, print) if check else service.serve(posts, port))
