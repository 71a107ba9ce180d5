"""The commands that start the workbench and the live service, and review that."""

from typing import TYPE_CHECKING

from softgauge.cli.command import command
from softgauge.cli.jobs import print_fitted
from softgauge.cli.progress import watched
from softgauge.core.errors import import_extra

if TYPE_CHECKING:
    from softgauge.cli.requests import DemoRequest, ServeRequest, WorkbenchRequest
    from softgauge.jobs.requests import ReviewRequest

_LIVE = ("fastapi", "uvicorn", "prometheus_client", "cryptography")


@command("cli.requests.WorkbenchRequest")
def workbench(request: "WorkbenchRequest") -> None:
    """Go from an export to a live sensor in a browser. All the work is kept in FOLDER (workbench).

    Example: softgauge workbench thickener
    """
    for module in (*_LIVE, "tomlkit"):
        import_extra(module, "live")
    from softgauge.workbench.app import run_workbench

    run_workbench(request.folder, request.port, not request.no_browser)


@command("cli.requests.ServeRequest")
def serve(request: "ServeRequest") -> None:
    """Run sensors live, over HTTP, OPC UA or MQTT, with an operator page. A sensor's name is its folder's.

    Example: softgauge serve density --config live.toml
    """
    for module in _LIVE:
        import_extra(module, "live")
    from softgauge.history.timebase import Pace
    from softgauge.live import service
    from softgauge.live.check import check
    from softgauge.live.config import read_config

    config = read_config(request.config)
    setups = service.make_setups(request.folders, config, request.state, Pace())
    service.start_logging(quiet=request.check)
    service.run_loop(check(setups, print) if request.check else service.serve(setups, request.port))


@command("jobs.requests.ReviewRequest")
def review(request: "ReviewRequest") -> None:
    """Report on a served sensor's history: error against the lab, time good, tonnes and every change.

    The service may keep running.

    Example: softgauge review density --last 30d
    """
    from softgauge.jobs.review import run
    from softgauge.report.review import print_review

    done = run(request)
    print_review(done.review)
    print(f"\nReport: {done.report}")


@command("cli.requests.DemoRequest")
def demo(request: "DemoRequest") -> None:
    """Simulate a day of a thickener's feed pump, fit a density sensor, and write its report.

    Example: softgauge demo --out demo
    """
    from dataclasses import replace

    from softgauge.fitting.settings import Settings
    from softgauge.historian.read import Sources, read_settled
    from softgauge.historian.write import write_table
    from softgauge.jobs.fit import fit_into
    from softgauge.simulate.pump import simulate_pump

    for module in (*_LIVE, "asyncua") if request.live else ():
        import_extra(module, "live")
    out, frame = request.out, simulate_pump()
    samples, reading = read_settled(frame)
    units = {"pump_current": "A", "pump_frequency": "Hz", "flow_rate": "m³/h", "feed_density": "% solids"}
    sources = Sources(replace(samples, units=units, notes=("The data is simulated.",)), reading)
    settings, data = Settings(target="feed_density"), out / "pump.csv"
    print_fitted(watched(fit_into, out, sources, settings, request.overwrite, resumable=True), out)
    if request.overwrite or not data.exists():
        write_table(frame, data)
    print(f"Simulated data: {data}")
    if request.live:
        from softgauge.live.demo import run_demo
        from softgauge.live.service import run_loop, start_logging

        start_logging()
        run_loop(run_demo(out, request.port))
