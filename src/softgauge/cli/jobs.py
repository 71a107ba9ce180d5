"""The commands. Each runs its job and prints the result, and its docstring is its help."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

from softgauge.cli.command import command
from softgauge.core.errors import import_extra

if TYPE_CHECKING:
    from softgauge.jobs.fit import Fitted
    from softgauge.jobs.folder import JobFolder
    from softgauge.jobs.prediction import Prediction
    from softgauge.jobs.requests import (
        CompareRequest,
        ConvertRequest,
        DemoRequest,
        EvaluateRequest,
        ExportRequest,
        FitRequest,
        InspectRequest,
        PredictRequest,
        RetrainRequest,
        ReviewRequest,
        ServeRequest,
        SimulateRequest,
        SwapRequest,
        VersionsRequest,
        WhatIfRequest,
        WorkbenchRequest,
    )

Result = TypeVar("Result")


@command()
def convert(request: "ConvertRequest") -> None:
    """Write the data as read: time, then a column per tag, with bad readings empty.

    Example: softgauge convert export.xlsx --sheet Pump --out pump.csv
    """
    from softgauge.core.storage import refuse_to_replace
    from softgauge.historian.write import check_table_name, write_table
    from softgauge.jobs.read import run
    from softgauge.report.terminal import Printer

    out = request.out
    check_table_name(out)
    refuse_to_replace(out, "out", request.overwrite, inputs=request.data)
    frame = _with_progress(run, request)
    notes = frame.attrs.pop("notes")  # Or a Parquet file would hold them.
    write_table(frame, out)
    printer = Printer()
    first, last = frame["time"].iloc[[0, -1]]
    printer.line(f"Wrote {out}: {len(frame):,} rows of {frame.shape[1] - 1:,} tags, from {first} to {last}.")
    if units := frame.attrs["units"]:
        printer.line("Units: " + ", ".join(f"{tag} [{unit}]" for tag, unit in units.items()))
    printer.notes(notes)


@command()
def inspect(request: "InspectRequest") -> None:
    """Show the data's gaps and tag health and, for a target, each tag's dead time and relevance.

    Example: softgauge inspect plant.csv --target feed_density
    """
    from softgauge.jobs.inspect import run
    from softgauge.report.inspection import print_inspection, print_target

    inspected = _with_progress(run, request)
    print_inspection(inspected.data)
    if inspected.refusal:
        raise inspected.refusal
    if inspected.target:
        print_target(inspected.target, inspected.data)
    hint = "\n--out FILE.html writes a page with trends and every stretch."
    print(f"\nReport: {request.out}" if request.out else hint)


@command(required="out")
def fit(request: "FitRequest") -> None:
    """Fit a sensor, test it on the latest data, and write its report.

    With --low or --high, it warns of going beyond that limit.

    Example: softgauge fit plant.csv --target feed_density --running "flow > 20" --out density
    """
    from softgauge.jobs.fit import run

    print_fitted(_with_progress(run, request, resumable=True))


def print_fitted(fitted: "Fitted") -> None:
    """Print the verdict of a fit into a folder, and where its files are."""
    from softgauge.core.text import counted
    from softgauge.report.terminal import Printer, print_summary, print_verdict, running_line

    assert fitted.folder
    out = fitted.folder.path
    if fitted.summary:
        print_summary(fitted.summary)
    else:
        print_verdict(fitted.sensor.verdict)
        Printer().line(running_line(fitted.sensor))
    if fitted.notes:
        print(f"The report has {counted(len(fitted.notes), 'note')}.")
    if fitted.resumed:
        print("The search resumed from its journal.")
    _print_earlier_work(fitted.folder, "already holds this fit")
    if fitted.swapped:
        print("Another version has been swapped in since, and the verdict above is that one's.")
    print(f"Sensor: {out}\nReport: {out / 'report.html'}")


def _print_earlier_work(folder: "JobFolder", holds_it: str) -> None:
    if folder.was_finished:
        print(f"{folder.path} {holds_it}, finished. --overwrite does it again.")
    if folder.set_aside:
        print(
            f"Another version had begun this job, so it started anew. "
            f"That work is kept in {folder.set_aside}."
        )


@command(required="out")
def predict(request: "PredictRequest") -> None:
    """Estimate the target for each period with data: time, estimate, lower, upper, quality, reason.

    With --low or --high, or the fit's, each row has the probability of being beyond it, and a warning.
    DIR may be a plant's folder. Each of its sensors and outputs then has NAME, NAME_lower and so on.

    Example: softgauge predict density june.csv --lab june-lab.csv --lab-delay 30min --out estimates.csv
    """
    from softgauge.jobs.predict import run

    _print_prediction(_with_progress(run, request), request.out)


def _print_prediction(prediction: "Prediction", out: object) -> None:
    from softgauge.report.terminal import Printer

    def counts(name: str = "") -> str:
        return ", ".join(
            f"{count:,} {quality}" for quality, count in prediction.count_qualities(name).items()
        )

    printer = Printer()
    print(f"Wrote {len(prediction.estimates):,} rows to {out}{'.' if prediction.names else f': {counts()}.'}")
    for name in prediction.names:
        printer.line(f"  {name}: {counts(name)}")
    for totals in prediction.totalled:
        totals.print()
    printer.notes(prediction.notes)


@command()
def evaluate(request: "EvaluateRequest") -> None:
    """Score a saved sensor on new data, and write a report.

    Example: softgauge evaluate density june.csv --lab june-lab.csv
    """
    from softgauge.jobs.evaluate import run
    from softgauge.report.terminal import print_summary

    evaluated = _with_progress(run, request)
    print_summary(evaluated.summary)
    print(f"Report: {evaluated.report}")


@command(required="set")
def whatif(request: "WhatIfRequest") -> None:
    """Give the settled estimate after a lasting change in some tags, with the others held.

    Example: softgauge whatif density --set "pump_frequency=+5%"
    """
    from softgauge.core.words import number, signed, with_unit
    from softgauge.jobs.whatif import run
    from softgauge.report.terminal import Printer

    answer = run(request)

    def move(name: str, *ends: float | str) -> str:
        before, after = (end if isinstance(end, str) else number(end, 4) for end in ends)
        return f"{with_unit(name, answer.units.get(name, ''))}: from {before} to {after}"

    printer = Printer()
    printer.line(
        f"The estimate of {move(answer.target, answer.before, answer.estimate)} ({signed(answer.change)}).",
        "bold",
    )
    printer.warnings(answer.warnings)
    for tag, ends in answer.tags.items():
        printer.line(f"  {move(tag, *ends)}")
    for sentence in answer.sentences:
        printer.line(sentence)


@command()
def compare(request: "CompareRequest") -> None:
    """Test recipes side by side on one split, over several seeds, beside the baselines.

    Example: softgauge compare pump.csv --target feed_density --recipe lstm --recipe hga-lstm --out papers
    """
    from softgauge.jobs.compare import run
    from softgauge.report.comparison import print_comparison

    compared = _with_progress(run, request, resumable=True)
    print_comparison(compared.comparison)
    _print_earlier_work(compared.folder, "already held this comparison")
    print(f"Report: {compared.report}")


@command()
def export(request: "ExportRequest") -> None:
    """Write an equation as a function block or a workbook, or any sensor's model as an ONNX graph.

    Example: softgauge export density --st density.st --xlsx density.xlsx
    """
    from softgauge.core.times import format_duration
    from softgauge.exporting.equation import NOT_IN_THE_BLOCK, NOT_TRIED, error_sentence
    from softgauge.jobs.export import run
    from softgauge.report.terminal import Printer

    exported = run(request)
    sensor = exported.sensor
    period = format_duration(sensor.period)
    if exported.test:
        printer = Printer()
        files = ", ".join(str(path) for path in exported.files if path != request.onnx)
        printer.line(f"Wrote {files}. One scan is {period}.")
        printer.line(error_sentence(exported.test, sensor.unit))
        printer.line(NOT_IN_THE_BLOCK)
        if request.st or request.plcopen or request.l5x:
            printer.line(NOT_TRIED)
    if request.onnx:
        print(
            f"Wrote {request.onnx}. ONNX Runtime differs from the sensor by {exported.difference:.1g} of the "
            "target's spread.\n"
            f"Input:  [batch, {sensor.blend.window}, {len(exported.tags)}], "
            f"rows {period} apart, the oldest first\n"
            f"Tags:   {', '.join(exported.tags)}\n"
            f"Output: [batch], {sensor.target}\n"
            "Not in the graph: gap filling, spike removal, stops, lab correction, intervals and quality."
        )


@command()
def workbench(request: "WorkbenchRequest") -> None:
    """Go from an export to a live sensor in a browser. All the work is kept in FOLDER (workbench).

    Example: softgauge workbench thickener
    """
    _require_live_extra("tomlkit")
    from softgauge.workbench.app import run_workbench

    run_workbench(request.folder, request.port, not request.no_browser)


@command()
def serve(request: "ServeRequest") -> None:
    """Run sensors live, over HTTP or a plant link, with an operator page. A sensor's name is its folder's.

    DIR may be a plant's folder. Its calculated outputs are then served too.

    Example: softgauge serve density --config live.toml
    """
    _require_live_extra()
    from softgauge.history.timebase import Pace
    from softgauge.live import service
    from softgauge.live.config import read_config
    from softgauge.live.service import check

    setups = service.make_setups(request.folders, read_config(request.config), request.state, Pace())
    service.start_logging(quiet=request.check)
    service.run_loop(check(setups, print) if request.check else service.serve(setups, request.port))


@command()
def review(request: "ReviewRequest") -> None:
    """Report on a served sensor's history: error against the lab, time good, tonnes, swaps and alarms.

    DIR may be a plant's folder. The service may keep running.

    Example: softgauge review density --last 30d
    """
    from softgauge.jobs.review import run
    from softgauge.report.plant import PlantReport, print_plant_report
    from softgauge.report.review import print_review

    reviewed = run(request)
    if isinstance(reviewed.review, PlantReport):
        print_plant_report(reviewed.review)
    else:
        print_review(reviewed.review)
    print(f"\nReport: {reviewed.report}")


@command()
def retrain(request: "RetrainRequest") -> None:
    """Fit a challenger on DATA, or on the served history, and compare it with the current sensor.

    The current sensor's settings replace the defaults below. A service may keep running; nothing is swapped.

    Example: softgauge retrain density may.csv june.csv --lab lab.csv
    """
    from softgauge.jobs.retrain import run
    from softgauge.report.tables import score_table
    from softgauge.report.terminal import Printer

    retrained = _with_progress(run, request, resumable=True)
    printer = Printer()
    printer.line(retrained.verdict, "bold")
    if retrained.test:
        printer.tables([score_table(retrained.test)])
    printer.line()
    printer.line(f"The challenger's own test. {retrained.challenger.verdict}")
    print(f"The challenger and its report: {retrained.folder}")
    print(f'To put it in: softgauge swap "{request.sensor}" challenger')


@command()
def swap(request: "SwapRequest") -> None:
    """Make the challenger, the previous version or any other the current one. A running service follows.

    Example: softgauge swap density challenger --reason "New ore"
    """
    from softgauge.jobs.swap import run
    from softgauge.report.terminal import print_verdict

    swapped = run(request)
    print(f"Sensor {swapped.id} is now current, in place of {swapped.replaced}.")
    if swapped.served:
        print("The running service will put it in, once it has replayed the recent history.")
    print_verdict(swapped.sensor.verdict)


@command()
def versions(request: "VersionsRequest") -> None:
    """List a sensor's versions: who made each, when and from what, its grade and gains, and why it went in.

    Example: softgauge versions density
    """
    from softgauge.jobs.versions import run
    from softgauge.report.versions import print_versions

    listed = run(request)
    print_versions(listed.versions)
    print(f"Report: {listed.report}")


@command()
def demo(request: "DemoRequest") -> None:
    """Simulate a thickener, fit sensors of its feed's density and rate, and work out the dose per tonne.

    Example: softgauge demo --out demo
    """
    from softgauge.jobs.demo import run
    from softgauge.report.plant import print_plant_report

    if request.live:
        _require_live_extra("asyncua")
    made = _with_progress(run, request, resumable=True)
    print_plant_report(made.second_day)
    print(f"\nPlant: {request.out}\nReport: {made.report}")
    print(f"Each sensor's own report is in its folder, as in {request.out / 'density' / 'report.html'}.")
    if request.live:
        from softgauge.live.demo import run_demo
        from softgauge.live.service import run_loop, start_logging

        start_logging()
        run_loop(run_demo(request.out, request.port))


@command()
def simulate(request: "SimulateRequest") -> None:
    """Write simulated plant data.

    pump: a feed pump, every 10 s. circuit: 58 tags of a concentrator, every 5 s. station: duty and standby
    pumps, every minute, with Marcy readings in NAME-lab.csv.

    Example: softgauge simulate pump --out pump.csv
    """
    from softgauge.core.storage import refuse_to_replace
    from softgauge.historian.write import check_table_name, write_table
    from softgauge.simulate.circuit import simulate_circuit
    from softgauge.simulate.dynamics import check_rows
    from softgauge.simulate.pump import simulate_pump
    from softgauge.simulate.station import ROWS_PER_DAY, simulate_station

    plant, out, rows, seed = request.plant, request.out, request.rows, request.seed
    check_table_name(out)
    refuse_to_replace(out, "out", request.overwrite)
    if rows is not None:
        check_rows(rows)
    if plant == "station":
        lab_file = out.with_name(f"{out.stem}-lab.csv")
        refuse_to_replace(lab_file, "out", request.overwrite)
        station = simulate_station(rows / ROWS_PER_DAY, seed) if rows else simulate_station(seed=seed)
        frame = station.tags
        write_table(station.lab, lab_file)
        remarks = [f"Wrote {len(station.lab):,} simulated Marcy readings to {lab_file}."]
        remarks += [
            f"A new impeller takes duty at {time:%Y-%m-%d %H:%M}." for time in station.events.impeller_changes
        ]
        running = "pump_a_running + pump_b_running > 0"
        options = f'--target feed_density --lab "{lab_file}" --lab-delay 30min --running "{running}"'
    else:
        simulator = simulate_pump if plant == "pump" else simulate_circuit
        frame = simulator(rows, seed) if rows else simulator(seed=seed)
        remarks = []
        options = f"--target {frame.columns[-1]}"
    write_table(frame, out)
    print(f"Wrote {len(frame):,} rows of simulated {plant} data to {out}.", *remarks, sep="\n")
    print(f'To fit a sensor: softgauge fit "{out}" {options} --out {plant}-sensor')


def _require_live_extra(*more_modules: str) -> None:
    for module in "fastapi", "uvicorn", "prometheus_client", "cryptography", *more_modules:
        import_extra(module, "live")


def _with_progress(job: Callable[..., Result], *arguments: object, resumable: bool = False) -> Result:
    """Run a job, whose last parameter is its `Progress`, with a bar for each stage.

    The bars go to standard error, so the verdict stays the output's first line. A pipe gets none.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        transient=True,
    )
    tasks: dict[str, TaskID] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total)

    with bars if bars.console.is_terminal else nullcontext():
        try:
            return job(*arguments, update)
        except KeyboardInterrupt:
            print(
                "Stopped. Run the same command again to resume." if resumable else "Stopped.", file=sys.stderr
            )
            sys.exit(130)
