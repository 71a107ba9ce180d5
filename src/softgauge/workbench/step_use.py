"""Step 5, Use: a fit's report, what-ifs, estimates for a new export, and downloads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd
from fastapi import Depends, Request
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response

from softgauge.assessment.gains import in_service
from softgauge.core.errors import Question, UserError
from softgauge.core.settings import flag_of
from softgauge.core.storage import write_atomically
from softgauge.core.words import Clock, with_unit
from softgauge.exporting.equation import (
    NOT_IN_THE_BLOCK,
    NOT_TRIED,
    definitions,
    equation_lines,
    error_sentence,
    whole_equation,
)
from softgauge.historian.write import write_table
from softgauge.jobs import export, whatif
from softgauge.jobs.requests import ExportRequest, WhatIfRequest
from softgauge.jobs.versions import listed_versions
from softgauge.limits import limits_in
from softgauge.report.charts import TimeAxis, gaps_between
from softgauge.report.files import REPORT
from softgauge.report.limits import limit_lines
from softgauge.report.versions import versions_html
from softgauge.sensor.sensor import Sensor
from softgauge.workbench.controls import CONTROLS, label_of
from softgauge.workbench.fits import StoredFit, stored_fits
from softgauge.workbench.pages import Bench, get, go_to, post, refusal, render

_REPORT_POLICY = (
    "sandbox allow-scripts allow-downloads allow-modals; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data: blob:; frame-ancestors 'none'"
)
"""A report's scripts are inside it. The sandbox gives them an origin that the guard refuses."""
_SETTING_IN_REPORT = re.compile(r'<i data-setting="([\w.]+)">[^<]*</i>|(?<=[\s>(])(--[a-z-]+|\[[a-z_]+\])')
"""A report's mark of a setting. Earlier versions wrote its flag or its [table] instead."""
_SLIDER_STEPS = 50
"""To each side."""
_SUFFIXES = {"plcopen": "xml", "l5x": "L5X"}
_BESIDE_BLOCK = {"vectors": 1, "selftest": 2}
"""The places of these among the files that are written with Structured Text."""


def _finished(bench: Bench, number: int) -> StoredFit:
    fit = StoredFit(bench, number)
    if fit.state != "done":
        raise UserError(f"Fit {number} has not finished.", "Look under Fit.")
    return fit


Finished = Annotated[StoredFit, Depends(_finished)]
"""The fit that a route's `number` names."""


def use_page(fit: StoredFit, tab: str, **context: Any) -> Response:
    """One of the step's tabs."""
    return render(fit.workspace, f"use/{tab}.html", tab=tab, fit=fit, **context)


def download(path: Path, name: str) -> Response:
    """A file for the browser to save under a name, and never to show."""
    return FileResponse(path, media_type="application/octet-stream", filename=name)


@get("/use")
def latest(bench: Bench) -> Response:
    """Go to the newest finished fit."""
    for fit in stored_fits(bench):
        if fit.state == "done":
            return RedirectResponse(f"/use/{fit.number}/report")
    raise UserError("There is no sensor yet.", "Start one under Fit.")


@get("/use/{number}/report")
def report(fit: Finished) -> Response:
    """The current version's report. An earlier release did not keep that of every version."""
    if not (fit.sensor_folder / REPORT).exists():
        return RedirectResponse("versions")
    return _under_bars(fit, "report", _labelled_report(fit))


@get("/use/{number}/versions")
def versions_page(fit: Finished) -> Response:
    """The page of `softgauge versions`."""
    return _under_bars(fit, "versions", versions_html(fit.name, listed_versions(fit.versions)))


def _under_bars(fit: StoredFit, tab: str, page: str) -> Response:
    """A report is the page, under the workbench's bars. In a frame, only its first page would print."""
    bars = bytes(render(fit.workspace, "use.html#over_report", fit=fit, tab=tab).body).decode()
    page = page.replace("<body>", f"<body>{bars}", 1)
    return HTMLResponse(page, headers={"content-security-policy": _REPORT_POLICY})


@get("/use/{number}/report.html")
def download_report(fit: Finished) -> Response:
    """The report without the bars."""
    write_atomically(fit.folder / REPORT, _labelled_report(fit).encode())
    return download_file(fit, REPORT)


def _labelled_report(fit: StoredFit) -> str:
    """The fit's report, with its settings named as the controls are."""
    by_old_spelling = {
        spelling: name for name in CONTROLS for spelling in (f"[{name}]", *flag_of(name).split("/"))
    }

    def label(mark: re.Match[str]) -> str:
        name = mark[1] or by_old_spelling.get(mark[2], "")
        return f"“{label_of(name)}”" if name in CONTROLS else mark[0]

    try:
        page = (fit.sensor_folder / REPORT).read_text("utf-8")
    except FileNotFoundError:
        raise UserError(f"The report of sensor {fit.sensor_id} was not kept.") from None
    main = page.partition("<main>")[2].partition("</main>")[0]
    return page.replace(main, _SETTING_IN_REPORT.sub(label, main), 1)


class Slider(NamedTuple):
    """A what-if's control of a tag. It sets a change, since each operating point has a value of its own."""

    tag: str
    usual: float
    reach: float
    """The largest change to either side: the tag's range over the operating points, as a round number."""
    step: float


@get("/use/{number}/whatif")
def what_if_page(fit: Finished) -> Response:
    """A slider for each tag that varies, and a list for each tag that has states."""
    sensor = fit.sensor
    sliders = []
    states = {}
    for tag, column in zip(sensor.tags, sensor.origin.points.T, strict=True):
        values = column[in_service(column)]
        if names := sensor.origin.states_of(tag):
            states[tag] = names
        elif len(values) and np.ptp(values):
            reach = float(f"{np.ptp(values):.1g}")
            sliders.append(Slider(tag, values.mean(), reach, float(f"{reach / _SLIDER_STEPS:.3g}")))
    return use_page(fit, "whatif", sliders=sliders, states=states)


@get("/use/{number}/whatif/answer")
def what_if(fit: Finished, request: Request) -> Response:
    """The settled estimate. The query has `set TAG` for each slider, and `state TAG` for each list."""
    changes = []
    for name, value in request.query_params.items():
        kind, _, tag = name.partition(" ")
        if kind == "state" and value:
            changes.append(f"{tag}={value}")
        elif kind == "set" and value != "0":
            changes.append(f"{tag}={value if value.startswith('-') else '+' + value}")
    answer = changes and whatif.run(WhatIfRequest.of(sensor=fit.sensor, set=changes))
    return render(fit.workspace, "use.html#whatif", answer=answer)


@get("/use/{number}/estimate")
def estimate_page(fit: Finished) -> Response:
    """The page that takes a new export."""
    return use_page(fit, "estimate")


@get("/use/{number}/estimates.csv")
def download_estimates(bench: Bench, fit: Finished) -> Response:
    """The new export's estimates, as `predict` writes them."""
    try:
        write_table(bench.estimates(fit).estimates, fit.folder / "estimates.csv")
    except Question:  # The files have changed since the link was drawn.
        return RedirectResponse("estimate")
    return download_file(fit, "estimates.csv")


@get("/use/{number}/estimate/chart")
def estimate_chart(bench: Bench, fit: Finished) -> Response:
    """The new export's estimates as a trend that is shaded by quality, with the commonest reasons."""
    sensor = fit.sensor
    try:
        prediction = bench.estimates(fit)
    except UserError as error:
        return refusal(bench, error, area="new", target=fit.target)
    rows = prediction.estimates
    index = pd.DatetimeIndex(rows["time"])
    times = index.as_unit("ns").asi8
    # An export may have its rows much further apart than the sensor's, and those are no gaps.
    spacing = max(sensor.period, int(np.median(np.diff(times))) if len(times) > 1 else 0)
    shades = {"gap": gaps_between(times, spacing + spacing // 2)}
    for quality in "uncertain", "bad":
        ends = times[rows["quality"] == quality]
        shades[quality] = np.column_stack([ends - spacing, ends])
    axis = TimeAxis.over(int(times[0]) - spacing, int(times[-1]), shades["gap"])
    lane = axis.lane(
        with_unit(sensor.target, sensor.unit), times, rows["estimate"].to_numpy(), shades, height=220
    )
    lane = replace(lane, series=[*lane.series, *limit_lines(limits_in(sensor.settings).by_side.values())])
    chart = axis.chart([lane], Clock(index.tz is not None, sensor.period, zone=str(index.tz or "UTC")))
    reasons = rows["reason"][rows["quality"] != "good"].astype(str).value_counts()
    return render(bench, "use.html#estimates", fit=fit, prediction=prediction, chart=chart, reasons=reasons)


@get("/use/{number}/download")
def download_page(fit: Finished) -> Response:
    """All that can be downloaded. Only a tested equation with terms has a function block."""
    equation = whole_equation(fit.sensor)
    block_test = equation and equation.terms and equation.block
    about_block = block_test and [error_sentence(block_test, fit.sensor.unit), NOT_IN_THE_BLOCK, NOT_TRIED]
    return use_page(fit, "download", equation=_equation_text(fit.sensor), about_block=about_block)


@post("/use/{number}/export/{kind}")
def write_export(
    fit: Finished, kind: Literal["txt", "st", "vectors", "selftest", "plcopen", "l5x", "xlsx", "onnx"]
) -> Response:
    """Export into the fit's folder, and have the browser fetch the file."""
    setting = "st" if kind in _BESIDE_BLOCK else kind
    path = fit.folder / f"{fit.name}.{_SUFFIXES.get(setting, setting)}"
    if kind == "txt":
        write_atomically(path, _equation_text(fit.sensor).encode())
    else:
        request = ExportRequest.of(sensor=fit.sensor_folder, overwrite=True, **{setting: path})
        path = export.run(request).files[_BESIDE_BLOCK.get(kind, 0)]
    return go_to(f"/use/{fit.number}/file/{quote(path.name)}")


@get("/use/{number}/file/{name}")
def download_file(fit: Finished, name: str) -> Response:
    """A file of the fit. Only a name that its folders list is served, so no path leads out of them."""
    for path in *fit.folder.iterdir(), *fit.sensor_folder.iterdir():
        if path.name == name and path.is_file():
            return download(path, name if name.startswith(fit.name) else f"{fit.name}-{name}")
    raise UserError(f"Fit {fit.number} has no file {name!r}.")


def _equation_text(sensor: Sensor) -> str:
    """Empty unless an equation is the whole model."""
    equation = whole_equation(sensor)
    if not equation:
        return ""
    return "\n".join([*equation_lines(sensor, equation, sensor.target), *definitions(sensor, equation), ""])
