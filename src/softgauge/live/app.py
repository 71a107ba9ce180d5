"""The HTTP application: the sensors' routes, the page, health and metrics, and refusals in plain words.

A route's docstring is shown in /openapi.json. Routes are plain functions, which run in threads, so that none
stalls a scan.
"""

import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import Field

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import Quality
from softgauge.core.settings import with_flags
from softgauge.core.times import HOUR, LONG_AGO, NEVER, SECOND, parse_duration
from softgauge.history.schema import Locked, NotStored, storage_error
from softgauge.history.timebase import RepeatedHour
from softgauge.history.warnings import warnings_since
from softgauge.live import entries, versions, views
from softgauge.live.calculated import ServedOutput
from softgauge.live.entries import LabResult, Note, RequestBody, Time
from softgauge.live.guard import Guard, Token
from softgauge.live.posted import Sample, SampleInbox, take_for_all
from softgauge.live.scan import Scanner
from softgauge.live.served import Conflict, ServedSensor, Unknown
from softgauge.live.stream import Stream
from softgauge.live.versions import Replacement, Retrainer
from softgauge.live.views import Estimate, StoredEvent, StoredLab, Tonnes, stored_event, stored_labs
from softgauge.report.page import CHART_SCRIPT, LOOK
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.versions import NoSuchVersion

MOST_SAMPLES = 50_000
_PAGE = Path(__file__).parent / "page"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
"""Named here, because Windows takes them from its registry, where scripts are often plain text."""
_STATUS: dict[type[Exception], int] = {
    Unknown: 404,
    Conflict: 409,
    NoSuchVersion: 409,
    Locked: 503,
    NotStored: 507,
}
_CANDIDATE_NAMES = {"challenger": "challenger", "previous": "previous sensor", "folder": "folder's sensor"}

router = APIRouter(prefix="/sensors/{name}")


def make_app(scanner: Scanner, tokens: Sequence[Token]) -> FastAPI:
    """The application for the scanner's sensors."""
    # The interactive documentation is off, since it loads its scripts from the internet.
    app = FastAPI(title="softgauge", version=version("softgauge"), docs_url=None, redoc_url=None)
    app.state.sensors = {served.name: served for served in scanner.streams}
    app.state.scanner = scanner
    app.state.inboxes = {served: SampleInbox(served) for served in scanner.sensors}
    app.state.retrainer = Retrainer()
    app.add_middleware(Guard, tokens=tokens)
    for kind in UserError, RequestValidationError, sqlite3.Error:
        app.add_exception_handler(kind, _refuse)
    page_file = page_files(*_PAGE.iterdir())

    @app.get("/health")
    async def health() -> dict[str, str]:
        """`ok`, or `degraded` while the plant is silent, something is unwritten, or a clock is wrong."""
        return {"status": "degraded" if scanner.degraded else "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(_Metrics(scanner)), media_type=CONTENT_TYPE_LATEST)

    @app.get("/sensors")
    def list_sensors() -> list[dict[str, Any]]:
        """Each sensor's and calculated output's present estimate and alarms."""
        return list(map(views.brief, scanner.streams))

    @app.get("/overview")
    def overview(request: Request) -> dict[str, Any]:
        """The `rows` are as from /sensors, with a trend, totals, the error in service and lab results."""
        return _token(request) | {"rows": list(map(views.overview_row, scanner.streams))}

    @app.post("/samples")
    def post_to_all(samples: Samples) -> list[dict[str, Any]]:
        """Gives the samples to each posted sensor that has a tag in them, and answers as /sensors does.

        One sensor's refusal does not hold up the others. Resending is safe.
        """
        try:
            take_for_all(list(app.state.inboxes.values()), samples)
        finally:
            scanner.calculate()
        return list_sensors()

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return await page_file("index.html")

    app.add_api_route("/page/{file}", page_file, include_in_schema=False)
    app.include_router(router)
    return app


def page_files(*paths: Path) -> Callable[[str], Awaitable[FileResponse]]:
    """A route for these files by name, and for the look and the icon that every page shares."""
    files = {path.name: path for path in (LOOK, CHART_SCRIPT, _PAGE / "icon.svg", *paths)}

    async def page_file(file: str) -> FileResponse:
        if file not in files:
            raise HTTPException(404, "The page has no such file.")
        return FileResponse(files[file], media_type=_MEDIA_TYPES[files[file].suffix])

    return page_file


async def _refuse(_request: Request, error: Exception) -> JSONResponse:
    """An error as an answer, with the reason in `detail`."""
    if isinstance(error, sqlite3.Error):
        error = storage_error(error, "The history cannot be read")
    if isinstance(error, RequestValidationError):
        # Only the first finding is given, and not its input, which may be huge or not a number.
        first = error.errors()[0]
        place = ".".join(str(part)[:100] for part in first["loc"])
        is_bad_reading = first["type"] == "finite_number" and ".values." in place
        remedy = "Send null for a bad reading." if is_bad_reading else "See /openapi.json."
        error = UserError(f"{first['msg']}.", remedy, place=place)
    detail = with_flags(str(error)).encode(errors="replace").decode()
    choices = {"choices": error.choices} if isinstance(error, RepeatedHour) else {}
    return JSONResponse({"detail": detail, **choices}, _STATUS.get(type(error), 422))


@dataclass
class _Metrics(Collector):
    """The metrics for Prometheus, read off the service when they are asked for."""

    scanner: Scanner

    def collect(self) -> Iterator[Metric]:
        scanner = self.scanner
        yield from PROCESS_COLLECTOR.collect()
        yield CounterMetricFamily("softgauge_scans", "Scans done.", scanner.scans)
        yield CounterMetricFamily(
            "softgauge_scan_overruns", "Scans that outlasted the period.", scanner.overruns
        )
        yield GaugeMetricFamily("softgauge_scan_seconds", "How long the last scan took.", scanner.last_scan_s)
        if scanner.poller:
            yield GaugeMetricFamily(
                "softgauge_link_up", "1 while the source is alive.", not scanner.poller.problem
            )
        gauges: dict[str, GaugeMetricFamily] = {}
        qualities = GaugeMetricFamily(
            "softgauge_quality", "1 for the present quality.", labels=["sensor", "quality"]
        )
        for served in scanner.streams:
            row = served.present
            drift = bool(served.drift) if isinstance(served, ServedSensor) else None
            for quality in Quality:
                qualities.add_metric([served.name, quality.value], row.quality == quality)
            for name, meaning, value in (
                ("estimate", "The estimate. Absent while it is bad.", row.estimate),
                ("lower", "The interval's lower end.", row.lower),
                ("upper", "The interval's upper end.", row.upper),
                ("bias", "The lab correction.", row.bias),
                ("behind_seconds", "The age of a backlog or replay.", served.behind / SECOND),
                ("dry_tph", "Dry tonnes an hour.", row.dry_tph),
                ("low_probability", "Of being below the low limit.", row.low_probability),
                ("high_probability", "Of being above the high limit.", row.high_probability),
                ("limit_warning", "1 until it has cleared and is acknowledged.", bool(served.watch.standing)),
                ("drift_alarm", "1 from a drift until it is acknowledged.", drift),
                ("storage_ok", "0 while the history cannot be read or written.", not served.storage_problem),
                ("last_row_timestamp_seconds", "The latest row's time.", served.latest and row.time / SECOND),
            ):
                gauges.setdefault(name, GaugeMetricFamily(f"softgauge_{name}", meaning, labels=["sensor"]))
                if value is not None:
                    gauges[name].add_metric([served.name], value)
        yield from gauges.values()
        yield qualities


class Remark(RequestBody):
    """A note for the audit trail."""

    note: Note = ""


class Maintenance(Remark):
    """An event such as a new impeller."""

    at: Time


class Acknowledgement(Remark):
    """Which warnings a person has seen."""

    until: Time | None = None
    """The `raised_at` of the newest. By default, all."""


class Swap(RequestBody):
    """Which sensor to put in, and why."""

    to: Replacement
    id: str | None = Field(None, max_length=64)
    """The sensor that is meant. Another is refused."""
    reason: Note = ""


async def _stream(name: str, request: Request) -> Stream:
    sensors = request.app.state.sensors
    if name not in sensors:
        raise Unknown(f"There is no sensor {name[:100]!r}.", nearest_names(name[:100], sensors))
    return sensors[name]


async def _served(name: str, request: Request) -> ServedSensor:
    served = await _stream(name, request)
    if not isinstance(served, ServedSensor):
        raise Conflict(f"{name} is a calculated output, and this is for a sensor.")
    return served


async def _who(
    request: Request, by: Annotated[str, Query(max_length=100, description="A person's name.")] = ""
) -> str:
    """Who asks, for the audit trail. A typed name is only a claim, so the token's stands beside it."""
    known = request.auth.name if request.auth else "this computer"
    return f"{by.strip()} ({known})" if by.strip() else known


async def _named(request: Request, by: Annotated[str, Query(max_length=100)] = "") -> str:
    """As `_who`, where a person's name is required."""
    if not by.strip():
        raise UserError("An alarm is acknowledged by name.", "Give yours, as ?by=NAME.")
    return await _who(request, by)


def _token(request: Request) -> dict[str, Any]:
    """The token that the request came with, as the page shows it."""
    token = request.auth
    return {"token": token and {"name": token.name, "read_only": token.read_only}}


def _time(served: Stream, text: str | None, default: int) -> int:
    return served.clock.settled(text).parse(text) if text else default


def _attachment(file_name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{file_name}"'}


Served = Annotated[ServedSensor, Depends(_served)]
SensorOrOutput = Annotated[Stream, Depends(_stream)]
Who = Annotated[str, Depends(_who)]
Named = Annotated[str, Depends(_named)]
Id = Annotated[int, fastapi.Path(ge=1, lt=2**62)]
Samples = Annotated[list[Sample], Body(max_length=MOST_SAMPLES, fail_fast=True)]


@router.get("")
def show_sensor(served: SensorOrOutput, request: Request, labs_until: str | None = None) -> dict[str, Any]:
    """All that the operator page shows, but the trend.

    The lab results are the last eight to `labs_until`, after any of the newest that wait to be confirmed.
    """
    shown = _token(request)
    if isinstance(served, ServedOutput):
        return shown | views.output_status(served)
    assert isinstance(served, ServedSensor)
    shown["retraining"] = request.app.state.retrainer.latest(served)
    return shown | views.status(served, _time(served, labs_until, NEVER))


@router.post("/samples")
def post_samples(served: Served, samples: Samples, request: Request, response: Response) -> list[Estimate]:
    """The estimates of the rows that these samples complete. Resending is safe; a late sample is refused."""
    rows = request.app.state.inboxes[served].take(samples)
    request.app.state.scanner.calculate()
    if served.recorder.problems["written"]:
        response.headers["softgauge-stored"] = "false"
    return [views.estimate(row, served) for row in rows]


@router.post("/labs")
def post_lab(served: Served, result: LabResult, who: Who) -> StoredLab:
    """Once acknowledged, the result is on disk. Resending is safe."""
    return stored_labs(served, [entries.enter(served, result, who=who)])[0]


@router.get("/labs")
def list_labs(served: Served, withdrawn: bool = False) -> list[StoredLab]:
    """The results in order of sampling, each with its trail."""
    with served.lock:
        return stored_labs(served, served.history.labs(withdrawn=withdrawn))


@router.put("/labs/{id}")
def correct_lab(served: Served, id: Id, result: LabResult, who: Who) -> StoredLab:
    """Gives a result new figures, or a note."""
    return stored_labs(served, [entries.enter(served, result, id, who)])[0]


@router.delete("/labs/{id}")
def withdraw_lab(served: Served, id: Id, who: Who, note: Note = "") -> StoredLab:
    """Takes a result back, with all that the sensor learned from it."""
    return stored_labs(served, [entries.withdraw(served, id, note, who)])[0]


@router.post("/labs/{id}/confirmation")
def confirm_lab(served: Served, id: Id, who: Who, body: Remark) -> StoredLab:
    """Vouches for this one result, which the sensor doubts. It counts in full from the next row."""
    return stored_labs(served, [entries.confirm(served, id, body.note, who)])[0]


@router.post("/maintenance")
def post_maintenance(served: Served, event: Maintenance, who: Who) -> StoredEvent:
    """An event such as a new impeller. From its time, the lab correction's bias starts afresh."""
    return stored_event(entries.enter_maintenance(served, event.at, event.note, who), served.clock)


@router.delete("/maintenance/{id}")
def withdraw_maintenance(served: Served, id: Id, who: Who, note: Note = "") -> StoredEvent:
    """The lab correction goes on as if the event had never been entered. Resending is safe."""
    return stored_event(entries.withdraw_maintenance(served, id, note, who), served.clock)


@router.post("/drift/acknowledgement")
def acknowledge_drift(served: Served, body: Remark, who: Named) -> StoredEvent:
    """Takes the drift alarm down, and starts its test afresh. `by` is required. Resending is safe."""
    return stored_event(served.acknowledge_drift(body.note, who), served.clock)


@router.get("/warnings")
def list_warnings(served: SensorOrOutput, start: str | None = None) -> list[views.StoredWarning]:
    """The warnings of limits, oldest first: those that had not cleared by `start`, or all."""
    with served.setup.state_folder.reading() as history:
        return views.stored_warnings(warnings_since(history, _time(served, start, LONG_AGO)), served.clock)


@router.post("/warnings/acknowledgement")
def acknowledge_warnings(
    served: SensorOrOutput, body: Acknowledgement, who: Named
) -> list[views.StoredWarning]:
    """Acknowledges warnings, and answers with those that had not been. `by` is required."""
    with served.lock:
        seen = served.watch.acknowledge(_time(served, body.until, NEVER), served.pace.now(), who, body.note)
    return views.stored_warnings(seen, served.clock)


@router.get("/totals")
def list_totals(served: SensorOrOutput, days: Annotated[int, Query(ge=1, le=400)] = 7) -> list[Tonnes]:
    """Dry tonnes, or a calculated output's totals, of each shift and then of each day."""
    return views.totals(served, days)


@router.get("/trend")
def show_trend(served: SensorOrOutput, hours: Annotated[float, Query(ge=0.1, le=744)] = 8) -> dict[str, Any]:
    """The points of the page's chart, with its lab results and events."""
    return views.trend(served, round(hours * HOUR))


@router.get("/estimates.csv")
def download_estimates(
    served: SensorOrOutput, start: str | None = None, end: str | None = None
) -> StreamingResponse:
    """The stored estimates, from `start` to `end` or all of them."""
    chunks = views.estimates_csv(served, _time(served, start, LONG_AGO) - 1, _time(served, end, NEVER))
    return StreamingResponse(chunks, headers=_attachment("estimates.csv"), media_type="text/csv")


@router.get("/review.html", response_class=HTMLResponse)
def download_review(served: Served, last: Annotated[str, Query(max_length=40)] = "30d") -> HTMLResponse:
    """The report of `softgauge review`."""
    from softgauge.jobs.review import (
        review_of,  # The reports' code is large, and most services never need it.
    )
    from softgauge.report.review import review_html

    review = review_of(served.setup.state_folder, served.name, parse_duration(last))
    return HTMLResponse(review_html(review), headers=_attachment("review.html"))


@router.get("/versions.html", response_class=HTMLResponse)
def download_versions(served: Served) -> HTMLResponse:
    """The page of `softgauge versions`."""
    from softgauge.jobs.versions import listed_versions
    from softgauge.report.versions import versions_html

    listed = listed_versions(served.setup.state_folder.versions, served.clock.zone)
    return HTMLResponse(versions_html(served.name, listed), headers=_attachment("versions.html"))


@router.post("/retrain")
def start_retraining(served: Served, request: Request, who: Who) -> dict[str, str]:
    """Starts `softgauge retrain`. The sensor's status says when it has ended. Nothing is swapped."""
    return request.app.state.retrainer.start(served, who)


@router.get("/candidates/{to}")
def compare_candidate(served: Served, to: Replacement) -> dict[str, Any]:
    """The sensor that a swap would put in, and how it does against the one in service."""
    from softgauge.jobs.retrain import comparison  # It brings the training code.

    stored = versions.candidate(served, to)
    sensor = stored.unpack(Sensor)
    compared = comparison(served.setup.state_folder, stored, _CANDIDATE_NAMES[to])
    return {"id": stored.id, "recipe": sensor.recipe, "verdict": sensor.verdict.text, "comparison": compared}


@router.post("/swap")
def swap_sensor(served: Served, choice: Swap, who: Who) -> dict[str, str]:
    """Puts in the challenger, the previous sensor, or the folder's latest fit. Resending never undoes it."""
    versions.swap(served, choice.to, choice.id, choice.reason, who)
    return {"id": served.estimator.id}
