"""`softgauge serve`: the whole service, started and stopped together, with its log; and its `--check`."""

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
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import combinations
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from queue import SimpleQueue
from signal import signal
from typing import Any, Literal, NamedTuple, TypeVar

import psutil
import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits
from uvicorn.server import HANDLED_SIGNALS

from softgauge.connections import TIMEOUT_S, LoginRefused, as_reading
from softgauge.connections.certificates import fingerprint, make_certificate
from softgauge.core.codes import state_number
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import BAD, match_tag
from softgauge.core.settings import with_flags
from softgauge.core.text import listed
from softgauge.core.times import SECOND
from softgauge.history.reading import Presence, StateFolder, sensor_name
from softgauge.history.timebase import Pace
from softgauge.live.app import make_app
from softgauge.live.calculated import outputs_in_service
from softgauge.live.config import Config, Http, SensorConfig, Setup
from softgauge.live.entries import sampling_time
from softgauge.live.gaps import check_history, history_source
from softgauge.live.guard import is_loopback, read_tokens
from softgauge.live.links import Link
from softgauge.live.scan import BRIDGED_SCANS, Scanner, read_timeout_s, scan_period
from softgauge.live.versions import in_service, keep_current
from softgauge.plant.description import Plant, load_plant, plant_folder
from softgauge.sensor.sensor import Sensor

Result = TypeVar("Result")

_TRIM_EVERY_S = 30
_LOG_FIELDS = ("sensor", "reason", "at", "value", "note", "who")
"""The names in a log call's `extra` that are written."""


def make_setups(folders: Sequence[Path], config: Config, state: Path | None, pace: Pace) -> list[Setup]:
    """The setup of each sensor or plant's sensor that the user named. `state` is for their histories."""
    setups = []
    for folder in folders:
        if plant := plant_folder(folder):
            setups += _plant_setups(load_plant(plant), config, state, pace)
        else:
            folder = folder.parent if folder.name == "sensor.json" else folder
            setups.append(Setup(sensor_name(folder), folder, StateFolder.of(folder, state), config, pace))
    names = [each.name for setup in setups for each in (setup, *setup.led)]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise UserError(
                f"Two folders or outputs are named {name!r}, and a sensor has its folder's name.",
                "Rename one.",
            )
    for name in config.sensors.keys() - names:
        raise UserError(f"sensors.{name} names no folder that is served.", nearest_names(name, names))
    return setups


def _plant_setups(plant: Plant, config: Config, state: Path | None, pace: Pace) -> list[Setup]:
    """The setup of each of a plant's sensors, with those of the outputs that it leads."""
    linked_tags = config.link.tags if config.link else {}
    led: dict[str, list[Setup]] = {name: [] for name in plant.sensors}
    for output in plant.outputs(linked_tags):
        folder = StateFolder.of_output(plant.folder, output.name, state)
        setup = Setup(output.name, plant.folder, folder, config, pace, output=output)
        for key in setup.settings.model_fields_set & {"source", "max_correction", "lab", "tonnage"}:
            raise UserError(f"sensors.{output.name} has {key}, but is a calculated output.", "Leave it out.")
        setup.check_published(output.settings, output.settings.total)
        if config.link and config.sensors.get(output.leader, SensorConfig()).source == "link":
            plant.check_tags(output, linked_tags, f"of `{config.link_name}.tags=`")
        led[output.leader].append(setup)
    return [
        Setup(
            name,
            plant.folder / name,
            StateFolder.of(plant.folder / name, state),
            config,
            pace,
            tuple(outputs),
        )
        for name, outputs in led.items()
    ]


def run_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """As `asyncio.run`, on a selector loop: the MQTT client cannot use the default one on Windows."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as loop:
        return loop.run(work)


async def serve(setups: Sequence[Setup], port: int | None) -> None:
    """Run the service until Ctrl+C, Ctrl+Break or SIGTERM. A `port` overrides the configuration's."""
    config = setups[0].config
    tokens = read_tokens(config.http)
    link = config.make_link()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(config.http.host, config.http.port if port is None else port))
        sensors = [stack.enter_context(in_service(setup)) for setup in setups]
        calculated = stack.enter_context(outputs_in_service(sensors))
        scanner = Scanner(config, sensors, link, setups[0].pace, calculated)
        app = make_app(scanner, tokens)
        stack.callback(app.state.retrainer.stop)
        http = _with_certificate(config.http, [setup.state_folder.path for setup in setups])
        server = _server(app, http)
        stack.enter_context(threadpool_limits(1))

        host = f"[{http.host}]" if ":" in http.host else http.host
        url = f"{'https' if http.certificate else 'http'}://{host}:{listener.getsockname()[1]}/"
        for served in sensors:
            with suppress(UserError):  # A full disk must not keep the sensors from serving.
                tags = list(served.setup.link.tags) if served.setup.link else None
                Presence.of_this_process(url, config.writes, tags).leave_in(served.setup.state_folder.path)
            if served.sensor.verdict.grade != "skill":
                served.log.warning(f"This sensor has no proven skill. {served.sensor.verdict.text}")
        if http.certificate:
            print(f"Certificate: {http.certificate}, with SHA-256 {fingerprint(http.certificate)}")
        print(f"Serving {', '.join(served.name for served in scanner.streams)} at {url}", flush=True)

        async with asyncio.TaskGroup() as group:
            scanning = group.create_task(scanner.run())
            others = [group.create_task(_return_free_memory())]
            others += [group.create_task(keep_current(served)) for served in sensors]
            for link in scanner.links:
                others.append(group.create_task(link.run(min(1.0, scanner.pace.seconds(scanner.period)))))
            await server.serve([listener])
            # The scans end first and the links last, so that the sign-off is the last thing written.
            scanning.cancel()
            await asyncio.wait([scanning])
            with suppress(TimeoutError):
                await asyncio.wait_for(scanner.sign_off(), 2 * TIMEOUT_S)
            for task in others:
                task.cancel()


async def _return_free_memory() -> None:
    """glibc has a heap for each thread. A state that moves to another leaves room that only a trim frees."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        while True:
            await asyncio.sleep(_TRIM_EVERY_S)
            ctypes.CDLL(None).malloc_trim(0)


def _with_certificate(http: Http, folders: Sequence[Path]) -> Http:
    """The settings with a certificate if, and only if, HTTP is to be encrypted.

    Where the user gave none, one is made for the host, and kept in one of the histories' `folders`.
    """
    encrypted = http.tls
    if encrypted is None:
        encrypted = bool(http.certificate) or not is_loopback(http.host)
    if not encrypted:
        return Http(host=http.host)
    if http.certificate:
        return http
    name = "https-" + re.sub(r"[^\w.]", "-", http.host)
    folder = next((folder for folder in folders if (folder / f"{name}.pem").exists()), folders[0])
    hosts = [http.host]
    if http.host in ("", "0.0.0.0", "::"):
        hosts = [
            address.address.partition("%")[0]
            for card in psutil.net_if_addrs().values()
            for address in card
            if address.family in (socket.AF_INET, socket.AF_INET6)
        ]
    computer = socket.gethostname()
    certificate = folder / f"{name}.pem"
    private_key = folder / f"{name}.key"
    make_certificate(certificate, private_key, computer[:64], [*hosts, computer, "localhost"])
    return Http(host=http.host, certificate=certificate, private_key=private_key)


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes a free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {error.strerror}.", "Use another `port=`."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _server(app: FastAPI, http: Http) -> uvicorn.Server:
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
            f"cannot load the certificate or its key ({error}).",
            "Set `.certificate=` and `.private_key=` to the paths of PEM files.",
            place="`http=`",
        ) from None
    server = uvicorn.Server(settings)
    # uvicorn raises the signal again once it has stopped, which would end the process before the sign-off.
    for number in HANDLED_SIGNALS:
        signal(number, lambda *_: setattr(server, "should_exit", True))
    return server


class JsonLines(logging.Formatter):
    """Formats each log record as one JSON object on a line."""

    def format(self, record: logging.LogRecord) -> str:
        time = dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {
            name: value
            for name, value in vars(record).items()
            if name in _LOG_FIELDS and value not in (None, "")
        }
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(quiet: bool = False) -> None:
    """Log to standard error, from a thread of its own, since a click in a Windows console blocks output."""
    handler = QueueHandler(SimpleQueue[logging.LogRecord]())
    handler.setFormatter(JsonLines())
    writer = QueueListener(handler.queue, logging.StreamHandler())
    writer.start()
    atexit.register(writer.stop)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("softgauge").setLevel(logging.CRITICAL if quiet else logging.INFO)
    # The links report their own failures, once. These libraries would repeat them at every retry.
    for library in "asyncua", "mqtt", "pymodbus":
        logging.getLogger(library).setLevel(logging.CRITICAL)


class CheckLine(NamedTuple):
    """One line of the check's result."""

    mark: Literal["ok", "look", "FAIL", ""]
    """A heading or the conclusion has none."""
    text: str

    def __str__(self) -> str:
        return f"{self.mark:4}  {self.text}" if self.mark else self.text


async def check(setups: Sequence[Setup], say: Callable[[CheckLine], None]) -> None:
    """Try every address, write nothing, and `say` what was found. Raises `UserError` unless all is well."""
    config = setups[0].config
    sensors = [(setup, setup.state_folder.versions.current().unpack(Sensor)) for setup in setups]
    read_tokens(config.http)
    for setup, sensor in sensors:
        setup.time_base(sensor)
        setup.check_can_feed(sensor)
        source = "the plant" if setup.link else "HTTP"
        say(
            CheckLine(
                "",
                f"{setup.name}: {sensor.target} from {', '.join(sensor.tags)}, with samples from {source}.",
            )
        )
        if sensor.verdict.grade != "skill":
            say(CheckLine("look", f"{setup.name} has no proven skill. {sensor.verdict.text}"))
        for output in (each.output for each in setup.led if each.output):
            say(CheckLine("", f"{output.basis}, on the rows of {setup.name}."))
    link = config.make_link()
    if not (link and config.link):
        return

    output_link = config.make_output_link(link)
    scanned = [(setup, sensor) for setup, sensor in sensors if setup.link]
    link.scan_s = scan_period(config, (sensor for _, sensor in scanned)) / SECOND
    for setup, _ in scanned:
        if setup.state_folder.has_history:
            with setup.state_folder.reading() as history:
                link.memory |= history.fact("link", {})
    values, read_s = await link.first_values(len(config.reads))
    if output_link is not link:
        await output_link.first_values(0)

    lines = [
        _check_input(link, values, tag, address, [sensor for _, sensor in sensors])
        for tag, address in config.link.tags.items()
    ]
    for setup, sensor in scanned:
        # Within one sensor only, since two sensors may well read one node under two names.
        for tag, other in combinations(sensor.tags, 2):
            address = config.link.address(tag)
            if link.identity(address) == link.identity(config.link.address(other)):
                lines.append(
                    CheckLine("FAIL", f"{tag} and {other} both read {address}. Give each its own address.")
                )
        lines += _check_lab(link, values, setup, sensor)
    lines += await _check_histories(link, scanned)
    for field, address in config.writes:
        fault = output_link.faults.get(address)
        lines.append(_line(f"{field} -> {address}", fault, output_link.untried_writes, "nothing was written"))
    if read_s > read_timeout_s(link.scan_s):
        too_slow = read_s > (BRIDGED_SCANS + 1) * link.scan_s
        effect = "the sensor will be bad" if too_slow else "values will come a scan or more late"
        text = f"A read takes {read_s:.1f} s of a {link.scan_s:g} s scan, so {effect}. Give a longer scan."
        lines.append(CheckLine("FAIL" if too_slow else "look", text))

    for line in lines:
        say(line)
    failures = sum(line.mark == "FAIL" for line in lines)
    if failures:
        raise UserError(f"{failures} of the checks failed.", "Correct those marked FAIL, and check again.")
    conclusion = "The mapping works."
    if config.writes and output_link.untried_writes:
        conclusion = (
            "The inputs work. Once the service runs, its page and /health show an output that is refused."
        )
    say(CheckLine("", conclusion))


def _line(subject: str, fault: str | None, warning: str = "", fine: object = "") -> CheckLine:
    """The line for one address, with the first of these texts that it has."""
    return CheckLine(
        "FAIL" if fault else "look" if warning else "ok", f"{subject}: {fault or warning or fine}"
    )


def _check_input(
    link: Link, values: Mapping[str, object], tag: str, address: str, sensors: Sequence[Sensor]
) -> CheckLine:
    """A wrong node or unit usually shows as a value that training never saw."""
    subject = f"{tag} <- {address}"
    states = [state for sensor in sensors for state in sensor.origin.states_of(tag)]
    value = as_reading(values.get(address), states)
    as_sent = f"{values.get(address)!r:.40}"
    if value == BAD:
        wanted = f"a state such as {states[0]!r}" if states else "a number"
        fault = f"{as_sent} is not {wanted}" if address in values else "no value came"
        if isinstance(values.get(address), float) and not states:
            fault = f"{as_sent} cannot be a reading. {link.range_advice}"
        return _line(subject, link.faults.get(address, fault))
    if states:
        is_known = value in map(state_number, states)
        return _line(
            subject, None, "" if is_known else f"{as_sent}, but the fit only had {listed(states)}", as_sent
        )
    for sensor in sensors:
        name = match_tag(tag, sensor.inputs)
        if name:
            column = sensor.inputs.index(name)
            low = sensor.cleaner.envelope.low[column]
            high = sensor.cleaner.envelope.high[column]
            if not low <= value <= high:
                warning = f"{value:g}, outside the training range of {low:.4g} to {high:.4g}."
                return _line(subject, None, f"{warning} {link.range_advice}")
    return _line(subject, None, fine=f"{value:g}")


async def _check_histories(link: Link, scanned: Sequence[tuple[Setup, Sensor]]) -> list[CheckLine]:
    """A historian that the user has named must work. The link's own server need not keep history."""
    lines = []
    for setup, sensor in scanned:
        if source := history_source(setup, sensor, link) or setup.config.pi:
            subject = f"gaps of {setup.name} <- {source.url}"
            try:
                await check_history(setup, sensor, source)
            except UserError as error:
                lines.append(
                    CheckLine("FAIL" if setup.config.pi else "look", f"{subject}: {with_flags(str(error))}")
                )
                if isinstance(error, LoginRefused):
                    break  # Accounts lock after a few.
            else:
                lines.append(CheckLine("ok", f"{subject}: every tag has a history"))
    return lines


def _check_lab(link: Link, values: Mapping[str, object], setup: Setup, sensor: Sensor) -> Iterator[CheckLine]:
    lab = setup.settings.lab
    if not lab:
        return
    result = values.get(lab.value)
    fault = f"{result!r:.40} is not a number" if result and as_reading(result) == BAD else None
    yield _line(f"lab <- {lab.value}", link.faults.get(lab.value, fault), fine=result or "no result yet")
    if lab.sampled_at:
        stamp = values.get(lab.sampled_at)
        fault = link.faults.get(lab.sampled_at)
        if (
            stamp and not fault and as_reading(result) not in (0, BAD)
        ):  # Without a result, it may hold anything.
            clock = setup.time_base(sensor)
            try:
                stamp = clock.text(sampling_time(stamp, clock, setup.pace.now()))
            except UserError as error:
                fault = str(error)
        yield _line(f"lab <- {lab.sampled_at}", fault, fine=stamp or "no result yet")
