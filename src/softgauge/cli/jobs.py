"""The commands that run a job and print its result. Each imports its machinery only when it is chosen."""

from pathlib import Path
from typing import TYPE_CHECKING

from softgauge.cli.command import command
from softgauge.cli.progress import watched

if TYPE_CHECKING:
    from softgauge.jobs import requests
    from softgauge.jobs.fit import Fitted


@command("jobs.requests.ConvertRequest")
def convert(request: "requests.ConvertRequest") -> None:
    """Write the data as read: time, then a column per tag, with bad readings empty.

    Example: softgauge convert export.xlsx --sheet Pump --out pump.csv
    """
    from softgauge.jobs.read import run
    from softgauge.report.console import Printer

    frame, out = run(request), Printer()
    first, last = frame["time"].iloc[[0, -1]]
    out.line(
        f"Wrote {request.out}: {len(frame):,} rows of {frame.shape[1] - 1:,} tags, from {first} to {last}."
    )
    if units := frame.attrs["units"]:
        out.line("Units: " + ", ".join(f"{tag} [{unit}]" for tag, unit in units.items()))
    out.notes(frame.attrs["notes"])


@command("jobs.requests.InspectRequest")
def inspect(request: "requests.InspectRequest") -> None:
    """Show the data's gaps and tag health and, for a target, each tag's dead time and relevance.

    Example: softgauge inspect plant.csv --target feed_density
    """
    from softgauge.jobs.inspect import run
    from softgauge.report.inspection import print_inspection, print_target

    found = run(request)
    print_inspection(found.data)
    if found.refusal:
        raise found.refusal
    if found.target:
        print_target(found.target, found.data)
    print(
        f"\nReport: {request.out}"
        if request.out
        else "\n--out FILE.html writes a page with trends and every stretch."
    )


@command("jobs.requests.FitRequest", "out")
def fit(request: "requests.FitRequest") -> None:
    """Fit a sensor, test it on the latest data, and write its report.

    Example: softgauge fit plant.csv --target feed_density --running "flow > 20" --out density
    """
    from softgauge.jobs.fit import run

    assert request.out
    print_fitted(watched(run, request, resumable=True), request.out)


def print_fitted(fitted: "Fitted", out: Path) -> None:
    from softgauge.core.text import counted
    from softgauge.report.console import Printer
    from softgauge.report.terminal import print_summary, print_verdict, running_line

    if fitted.summary:
        print_summary(fitted.summary)
    else:
        print_verdict(fitted.sensor.verdict)
        Printer().line(running_line(fitted.sensor))
    if fitted.notes:
        print(f"The report has {counted(len(fitted.notes), 'note')}.")
    elif fitted.notes is None and not fitted.summary:
        print(f"{out} already holds this fit, finished. --overwrite does it again.")
    if fitted.resumed:
        print("The search resumed from its journal.")
    _print_set_aside(fitted.set_aside)
    print(f"Sensor: {out}\nReport: {out / 'report.html'}")


def _print_set_aside(folder: Path | None) -> None:
    if folder:
        print(f"Another version had begun this job, so it started anew. That work is kept in {folder}.")


@command("jobs.requests.PredictRequest", "out")
def predict(request: "requests.PredictRequest") -> None:
    """Estimate the target for each period with data: time, estimate, lower, upper, quality, reason.

    Example: softgauge predict density june.csv --lab june-lab.csv --lab-delay 30min --out estimates.csv
    """
    from softgauge.core.signals import Quality
    from softgauge.jobs.predict import run
    from softgauge.report.console import Printer
    from softgauge.report.totals import print_totals

    made = watched(run, request)
    counts = ", ".join(f"{(made.estimates['quality'] == quality).sum():,} {quality}" for quality in Quality)
    print(f"Wrote {len(made.estimates):,} rows to {request.out}: {counts}.")
    if made.totals is not None:
        print_totals(made.totals)
    Printer().notes(made.notes)


@command("jobs.requests.EvaluateRequest")
def evaluate(request: "requests.EvaluateRequest") -> None:
    """Score a saved sensor on new data, and write a report.

    Example: softgauge evaluate density june.csv --lab june-lab.csv
    """
    from softgauge.jobs.evaluate import run
    from softgauge.report.terminal import print_summary

    evaluated = watched(run, request)
    print_summary(evaluated.summary)
    print(f"Report: {evaluated.report}")


@command("jobs.requests.WhatIfRequest", "set")
def whatif(request: "requests.WhatIfRequest") -> None:
    """Give the settled estimate after a lasting change in some tags, with the others held.

    Example: softgauge whatif density --set "pump_frequency=+5%"
    """
    from softgauge.core.words import number
    from softgauge.jobs.whatif import run
    from softgauge.report.console import Printer
    from softgauge.report.words import signed, with_unit

    found, out = run(request), Printer()

    def moved(name: str, *ends: float | str) -> str:
        before, after = (each if isinstance(each, str) else number(each, 4) for each in ends)
        return f"{with_unit(name, found.units.get(name, ''))}: from {before} to {after}"

    out.line(
        f"The estimate of {moved(found.target, found.before, found.estimate)} ({signed(found.change)}).",
        "bold",
    )
    out.warnings(found.warnings)
    for tag, values in found.tags.items():
        out.line(f"  {moved(tag, *values)}")
    for sentence in found.sentences:
        out.line(sentence)


@command("jobs.requests.CompareRequest")
def compare(request: "requests.CompareRequest") -> None:
    """Test recipes side by side on one split, over several seeds, beside the baselines.

    Example: softgauge compare pump.csv --target feed_density --recipe lstm --recipe hga-lstm --out papers
    """
    from softgauge.jobs.compare import run
    from softgauge.report.comparison import print_comparison

    compared = watched(run, request, resumable=True)
    print_comparison(compared.comparison)
    if compared.was_finished:
        print(f"{request.out} already held this comparison, finished. --overwrite does it again.")
    _print_set_aside(compared.set_aside)
    print(f"Report: {compared.report}")


@command("jobs.requests.RetrainRequest")
def retrain(request: "requests.RetrainRequest") -> None:
    """Fit a challenger on the history that serve has stored, and compare it with the sensor in service.

    The service may keep running, and nothing is swapped. Settings default to those of the sensor in service.

    Example: softgauge retrain density
    """
    from softgauge.history.reader import sensor_name
    from softgauge.jobs.retrain import run
    from softgauge.report.console import Printer
    from softgauge.report.tables import score_table

    done, out, name = watched(run, request, resumable=True), Printer(), sensor_name(Path(request.sensor))
    out.line(done.verdict, "bold")
    out.tables([score_table(done.test)] if done.test else [])
    out.line()
    out.line(f"The challenger's own test. {done.challenger.verdict}")
    print(f"The challenger and its report: {done.folder}")
    print(f'To put it in, use the page, or POST {{"to": "challenger"}} to /sensors/{name}/swap.')


@command("jobs.requests.ExportRequest")
def export(request: "requests.ExportRequest") -> None:
    """Write an equation as a function block or a workbook, or any sensor's model as an ONNX graph.

    Example: softgauge export density --st density.st --xlsx density.xlsx
    """
    from softgauge.core.times import format_duration
    from softgauge.exporting.equation import NOT_IN_THE_BLOCK, NOT_TRIED, error_sentence
    from softgauge.jobs.export import run
    from softgauge.report.console import Printer

    done = run(request)
    window, period = done.sensor.blend.window, format_duration(done.sensor.period)
    if done.test:
        out, files = Printer(), ", ".join(str(path) for path in done.files if path != request.onnx)
        out.line(f"Wrote {files}. One scan is {period}.")
        out.line(error_sentence(done.test, done.sensor.unit))
        out.line(NOT_IN_THE_BLOCK)
        if request.st or request.plcopen or request.l5x:
            out.line(NOT_TRIED)
    if not request.onnx:
        return
    print(
        f"Wrote {request.onnx}. ONNX Runtime differs from the sensor by {done.difference:.1g} of the "
        "target's spread."
    )
    print(f"Input:  [batch, {window}, {len(done.tags)}], rows {period} apart, the oldest first")
    print(f"Tags:   {', '.join(done.tags)}")
    print(f"Output: [batch], {done.sensor.target}")
    print("Not in the graph: gap filling, spike removal, stops, lab correction, intervals and quality.")
