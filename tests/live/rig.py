"""Ways to run the service in a test: in this process, or as the real command."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx
import numpy as np
import uvicorn
from fastapi.testclient import TestClient

from softgauge.core.errors import UserError
from softgauge.core.times import SECOND
from softgauge.history.timebase import Pace
from softgauge.live.app import make_app
from softgauge.live.calculated import outputs_in_service
from softgauge.live.config import read_config
from softgauge.live.guard import read_tokens
from softgauge.live.scan import Scanner
from softgauge.live.service import check, listen, make_setups
from softgauge.live.versions import in_service
from softgauge.sensor.storage import StoredSensor
from softgauge.sensor.version_log import Version
from softgauge.sensor.versions import SensorFolder

TAGS = ["pump_current", "pump_frequency", "flow_rate"]
TONNAGE = """
[sensors.density.tonnage]
flow = "flow_rate"
flow_unit = "m3/h"
density_unit = "percent_solids"
solids_sg = 2.7
"""
SAMPLES, LABS = "/sensors/density/samples", "/sensors/density/labs"
PATIENCE_S = 90


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def samples(frame, suffix=""):
    return [
        {"time": row.pop("time").isoformat() + suffix, "values": {k: v for k, v in row.items() if v == v}}
        for row in frame.to_dict("records")
    ]


def lab(frame, row, value=None):
    value = frame["feed_density"].iloc[row] if value is None else value
    return {"sampled_at": frame["time"].iloc[row].isoformat(), "value": value}


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def assert_same(estimates, expected):
    assert [each["reason"] for each in estimates] == list(expected["reason"])
    assert [each["quality"] for each in estimates] == list(expected["quality"])
    for name in "estimate", "lower", "upper":
        np.testing.assert_allclose(
            np.array([each[name] for each in estimates], float), expected[name], atol=1e-4
        )


def add_challenger(folder, sensor):
    """As a retraining would. Returns its id."""
    stored, versions = StoredSensor.of(sensor), SensorFolder(folder)
    versions.keep(stored)
    versions.add_challenger(Version(stored.id, "retrain"))
    return stored.id


def setups_for(folder, toml, pace=None):
    path = folder.parent / "live.toml"
    path.write_text(toml, encoding="utf-8")
    return make_setups([folder], read_config(path), None, pace or Pace())


@contextmanager
def scanner_of(folder, toml, pace=None, make_link=lambda config: None):
    """The scanner of a sensor's or a plant's folder. Its `served` is the first sensor."""
    setups = setups_for(folder, toml, pace)
    config = setups[0].config
    with ExitStack() as stack:
        sensors = [stack.enter_context(in_service(setup)) for setup in setups]
        calculated = stack.enter_context(outputs_in_service(sensors))
        scanner = Scanner(config, sensors, make_link(config), setups[0].pace, calculated)
        scanner.served = sensors[0]
        yield scanner


@contextmanager
def serving(folder, toml="", pace=None):
    """A client of the service in this process. Its `served` is the first sensor."""
    with scanner_of(folder, toml, pace) as scanner:
        app = make_app(scanner, read_tokens(scanner.config.http))
        with TestClient(app, base_url="http://127.0.0.1") as client:
            client.served, client.scanner = scanner.served, scanner
            yield client


@contextmanager
def listening(folder, toml="", pace=None):
    """The same, on a port too, for a browser."""
    with serving(folder, toml, pace) as client, listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(client.app, log_config=None, lifespan="off", ws="none"))
        client.base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@dataclass
class StepPace:
    """A present that moves only when the test moves it."""

    time: int = 1_750_000_000 * SECOND

    def now(self):
        return self.time

    def seconds(self, _duration):
        return 30.0


@contextmanager
def scanning(folder, toml, link=None, scan_s=10):
    """A scanner whose `tick()` runs one whole scan, a scan's period after the last."""
    toml = f'timezone = "Europe/Berlin"\nscan = "{scan_s}s"\n{toml}'
    with scanner_of(folder, toml, StepPace(), lambda config: link or config.make_link()) as scanner:

        async def tick(count=1):
            for _ in range(count):
                scanner.pace.time += scan_s * SECOND
                await scanner.scan(scanner.pace.now())
                if scanner._publishing:
                    await scanner._publishing
            return scanner.served.present

        scanner.tick = tick
        yield scanner


async def checked(folder, toml):
    """What `serve --check` prints, and its refusal."""
    lines = []
    try:
        await check(setups_for(folder, 'timezone = "UTC"\n' + toml), lines.append)
    except UserError as error:
        lines.append(str(error))
    return "\n".join(map(str, lines))


def health(scanner):
    client = TestClient(make_app(scanner, []), base_url="http://127.0.0.1")
    return ok(client.get("/health"))["status"]


def softgauge(*arguments):
    command = [sys.executable, "-m", "softgauge", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)


@contextmanager
def process(*arguments, env=None):
    """Python with these arguments, once it serves. The client's `process` is its Popen."""
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, encoding="utf-8", env=os.environ | (env or {})
    ) as child:
        try:
            line = next((line for line in child.stdout if line.startswith("Serving")), None)
            assert line, child.stderr.read()
            with httpx.Client(base_url=line.split()[-1], timeout=PATIENCE_S, trust_env=False) as client:
                client.process = child
                client.logs = lambda: [json.loads(line) for line in child.stderr]
                yield client
        finally:
            child.kill()


def command(folder, toml="", env=None):
    (config := folder.parent / "live.toml").write_text(toml, encoding="utf-8")
    return process("-m", "softgauge", "serve", folder, "--config", config, "--port", 0, env=env)
