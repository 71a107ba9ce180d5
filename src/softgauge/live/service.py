"""The whole service, started and stopped together, with its log."""

import asyncio
import atexit
import ctypes
import datetime as dt
import json
import logging
import platform
import re
import socket
import sys
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack, suppress
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from queue import SimpleQueue
from signal import signal
from typing import Any, TypeVar

import psutil
import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.server import HANDLED_SIGNALS

from softgauge.core.errors import UserError, nearest_names
from softgauge.history.reader import StateFolder, sensor_name
from softgauge.history.timebase import Pace
from softgauge.live.config import Config, Http
from softgauge.live.links.certificates import fingerprint, make_certificate
from softgauge.live.links.link import TIMEOUT_S
from softgauge.live.presence import Presence
from softgauge.live.scan import Scanner
from softgauge.live.serving.served import Setup, in_service
from softgauge.live.web.app import make_app
from softgauge.live.web.guard import is_loopback, read_tokens

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_TRIM_S = 30
_FIELDS = ("sensor", "reason", "at", "value", "note", "who")


def make_setups(folders: Sequence[Path], config: Config, state: Path | None, pace: Pace) -> list[Setup]:
    folders = [each.parent if each.name == "sensor.json" else each for each in folders]
    names = [sensor_name(each) for each in folders]
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise UserError(
                f"Two folders are named {name!r}, and a sensor's name is its folder's. Rename one."
            )
    for name in config.sensors.keys() - set(names):
        raise UserError(f"[sensors.{name}] names no folder that is served. {nearest_names(name, names)}")
    return [Setup(sensor_name(each), each, StateFolder.of(each, state), config, pace) for each in folders]


def run_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """On a selector loop: the MQTT client cannot use the one that Windows has by default."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as loop:
        return loop.run(work)


async def serve(setups: Sequence[Setup], port: int | None) -> None:
    """Until Ctrl+C, Ctrl+Break or SIGTERM."""
    config, http = setups[0].config, setups[0].config.http
    tokens, link = read_tokens(http), config.make_link()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(http.host, http.port if port is None else port))
        sensors = {setup.name: stack.enter_context(in_service(setup)) for setup in setups}
        scanner = Scanner(config, list(sensors.values()), link, setups[0].pace)
        app, http = make_app(sensors, scanner, tokens), _secured(http, [each.state.path for each in setups])
        stack.callback(app.state.retrainer.stop)
        server = _server(app, http)
        stack.enter_context(threadpool_limits(1))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(scanner.run())]
            if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
                tasks.append(group.create_task(_return_free_memory()))
            if link:
                tasks.append(group.create_task(link.run(min(1.0, scanner.pace.seconds(scanner.period)))))
            host = f"[{http.host}]" if ":" in http.host else http.host
            url = f"http{'s' * bool(http.certificate)}://{host}:{listener.getsockname()[1]}/"
            for setup in setups:
                with suppress(UserError):  # A full disk must not keep the sensors from serving.
                    Presence.of_this_process(url, config.writes).leave_in(setup.state.path)
            for served in sensors.values():
                if doubt := served.estimator.doubt:
                    log.warning(f"This sensor has no proven skill. {doubt}", extra={"sensor": served.name})
            if http.certificate:
                print(f"Certificate: {http.certificate}, with SHA-256 {fingerprint(http.certificate)}")
            print(f"Serving {', '.join(sensors)} at {url}", flush=True)
            await server.serve([listener])
            tasks[0].cancel()
            await asyncio.wait(tasks[:1])
            with suppress(TimeoutError):
                await asyncio.wait_for(scanner.sign_off(), 2 * TIMEOUT_S)
            for task in tasks:
                task.cancel()


async def _return_free_memory() -> None:
    """glibc has a heap for each thread. A state that moves to another leaves room that nothing takes."""
    trim = ctypes.CDLL(None).malloc_trim
    while True:
        await asyncio.sleep(_TRIM_S)
        trim(0)


def _secured(http: Http, folders: Sequence[Path]) -> Http:
    """With a certificate if it is to be encrypted. One that is made is kept with a history, for its host."""
    if http.tls is False or not (http.tls or http.certificate or not is_loopback(http.host)):
        return http.model_copy(update={"certificate": None, "private_key": None})
    if http.certificate:
        return http
    name = "https-" + re.sub(r"[^\w.]", "-", http.host)
    folder = next((each for each in folders if (each / f"{name}.pem").exists()), folders[0])
    hosts = [http.host]
    if http.host in ("", "0.0.0.0", "::"):
        cards = [each for card in psutil.net_if_addrs().values() for each in card]
        hosts = [each.address.partition("%")[0] for each in cards if each.family in _INTERNET]
    files = {"certificate": folder / f"{name}.pem", "private_key": folder / f"{name}.key"}
    make_certificate(
        **files, name=socket.gethostname()[:64], hosts=[*hosts, socket.gethostname(), "localhost"]
    )
    return http.model_copy(update=files)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Give another `port=`."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _server(app: Any, http: Http) -> uvicorn.Server:
    settings = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        limit_concurrency=400,
        timeout_graceful_shutdown=5,
        ssl_certfile=http.certificate,
        ssl_keyfile=http.private_key,
    )
    try:
        settings.load()
    except OSError as error:
        raise UserError(
            f"[http]: cannot load certificate or private_key ({error}). Give PEM files."
        ) from None
    server = uvicorn.Server(settings)
    # uvicorn raises the signal again once it has stopped, which would end the process before the sign-off.
    for number in HANDLED_SIGNALS:
        signal(number, lambda *_: setattr(server, "should_exit", True))
    return server


class JsonLines(logging.Formatter):
    """One JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        time = dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {name: value for name in _FIELDS if (value := getattr(record, name, None)) not in (None, "")}
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(quiet: bool = False) -> None:
    """Written by a thread of its own: a click in a Windows console blocks all output."""
    handler = QueueHandler(lines := SimpleQueue[logging.LogRecord]())
    handler.setFormatter(JsonLines())
    (writer := QueueListener(lines, logging.StreamHandler())).start()
    atexit.register(writer.stop)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("softgauge").setLevel(logging.CRITICAL if quiet else logging.INFO)
    # The links report their own failures, once. These libraries would repeat them at every retry.
    for library in "asyncua", "mqtt":
        logging.getLogger(library).setLevel(logging.CRITICAL)
