"""The HTTP application: its page, health and metrics, and its refusals in plain words."""

import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from softgauge.core.errors import UserError
from softgauge.core.signals import Quality
from softgauge.core.times import SECOND
from softgauge.history.reader import Conflict, Locked, NotStored, Unknown
from softgauge.history.schema import failure
from softgauge.history.timebase import RepeatedHour
from softgauge.live.scan import Scanner
from softgauge.live.serving.retrainer import Retrainer
from softgauge.live.serving.served import ServedSensor
from softgauge.live.serving.wrong_clock import LateSamples
from softgauge.live.web.guard import Guard, Token
from softgauge.live.web.routes import router
from softgauge.live.web.views import View
from softgauge.report.page import LOOK

_PAGE = Path(__file__).parent / "page"
# Named here, because Windows takes them from its registry, where scripts are often plain text.
_KINDS = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_STATUS: dict[type[Exception], int] = {Unknown: 404, Conflict: 409, Locked: 503, NotStored: 507}


def make_app(sensors: Mapping[str, ServedSensor], scanner: Scanner, tokens: Sequence[Token]) -> FastAPI:
    # The interactive documentation is off, since it loads its scripts from the internet.
    app = FastAPI(title="softgauge", version=version("softgauge"), docs_url=None, redoc_url=None)
    app.state.views = {name: View(served, scanner) for name, served in sensors.items()}
    app.state.late_samples = {name: LateSamples() for name in sensors}
    app.state.retrainer = Retrainer()
    app.add_middleware(Guard, tokens=tokens)
    app.add_exception_handler(UserError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(sqlite3.Error, _refuse_unread)
    app.include_router(router)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Metrics(sensors, scanner))
    page_file = page_files(*_PAGE.iterdir())

    @app.get("/health")
    async def health() -> dict[str, str]:
        """`ok`, or `degraded` while the plant is silent, something is unwritten, or a clock is wrong."""
        return {"status": "degraded" if scanner.troubled else "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return await page_file("index.html")

    app.add_api_route("/page/{file}", page_file, include_in_schema=False)
    return app


def page_files(*paths: Path) -> Callable[[str], Awaitable[FileResponse]]:
    """A route for these files by name, and for the look and the icon that every page shares."""
    files = {path.name: path for path in (LOOK, _PAGE / "icon.svg", *paths)}

    async def page_file(file: str) -> FileResponse:
        if file not in files:
            raise HTTPException(404, "The page has no such file.")
        return FileResponse(files[file], media_type=_KINDS[files[file].suffix])

    return page_file


async def _refuse(_request: Request, error: Exception) -> JSONResponse:
    detail = str(error) if not isinstance(error, RequestValidationError) else _finding(error)
    choices = {"choices": error.choices} if isinstance(error, RepeatedHour) else {}
    body = {"detail": detail.encode(errors="replace").decode(), **choices}
    return JSONResponse(body, _STATUS.get(type(error), 422))


async def _refuse_unread(request: Request, error: Any) -> JSONResponse:
    return await _refuse(request, NotStored(failure(error, "read")))


def _finding(error: RequestValidationError) -> str:
    """The first one, without the input, which may be huge or not a number."""
    first = error.errors()[0]
    place = ".".join(str(part)[:100] for part in first["loc"])
    bad_reading = first["type"] == "finite_number" and ".values." in place
    return (
        f"{place}: {first['msg']}. {'Send null for a bad reading.' if bad_reading else 'See /openapi.json.'}"
    )


@dataclass(frozen=True, eq=False)
class _Metrics(Collector):
    """For Prometheus, read off the service when they are asked for."""

    sensors: Mapping[str, ServedSensor]
    scanner: Scanner

    def collect(self) -> Iterator[Metric]:
        scanner = self.scanner
        yield Counter("softgauge_scans", "Scans done.", scanner.scans)
        yield Counter("softgauge_scan_overruns", "Scans that outlasted the period.", scanner.overruns)
        yield Gauge("softgauge_scan_seconds", "How long the last scan took.", scanner.scan_s)
        if scanner.link:
            yield Gauge("softgauge_link_up", "1 while the source is alive.", not scanner.problem)
        yield self._gauge("estimate", "The estimate. Absent while it is bad.", lambda s: s.present.estimate)
        yield self._gauge("lower", "The interval's lower end.", lambda s: s.present.lower)
        yield self._gauge("upper", "The interval's upper end.", lambda s: s.present.upper)
        yield self._gauge("bias", "The lab correction.", lambda s: s.present.bias)
        yield self._gauge("behind_seconds", "The age of a backlog or replay.", lambda s: s.behind / SECOND)
        yield self._gauge("dry_tph", "Dry tonnes an hour.", lambda s: s.present.dry_tph)
        yield self._gauge("drift_alarm", "1 from a drift until it is acknowledged.", lambda s: bool(s.drift))
        yield self._gauge(
            "storage_ok", "0 while the history cannot be read or written.", lambda s: not s.storage_problem
        )
        yield self._gauge(
            "last_row_timestamp_seconds",
            "The latest row's time.",
            lambda s: s.latest and s.latest.time / SECOND,
        )
        family = Gauge("softgauge_quality", "1 for the present quality.", labels=["sensor", "quality"])
        for name, served in self.sensors.items():
            for quality in Quality:
                family.add_metric([name, quality.value], served.present.quality == quality)
        yield family

    def _gauge(self, metric: str, meaning: str, read: Callable[[ServedSensor], float | None]) -> Metric:
        family = Gauge(f"softgauge_{metric}", meaning, labels=["sensor"])
        for name, served in self.sensors.items():
            if (value := read(served)) is not None:
                family.add_metric([name], value)
        return family
