"""CPU time and memory of `softgauge serve`, with a default sensor on a simulated plant.

    python benchmarks/live.py load      many sensors against an OPC UA server, and then the HTTP routes
    python benchmarks/live.py memory    one sensor through a million samples

The service is used from outside, so `--against` can name a Python with any other version. Each version
fits its own sensor. Times are the service's CPU time, so that other work on the machine matters little.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from asyncua import Server, ua

from softgauge.connections.certificates import application_uri, make_certificate
from softgauge.simulate.circuit import simulate_circuit
from softgauge.simulate.pump import simulate_pump

SCAN_S = 5
TONNAGE = '{ flow = "flow_rate", flow_unit = "m3/h", density_unit = "percent_solids", solids_sg = 2.7 }'
FULL_ROWS, ROWS_A_RESULT = 54_000, 120
"""By then a sensor's state has reached its largest size, and it has learned from over 400 lab results."""
ROUTES = {"": "list", "/s0": "status", "/s0/trend": "trend", "/s0/labs": "labs", "/s0/totals": "totals"}


@dataclass(frozen=True)
class Plant:
    """A simulated plant, `pump` or `circuit`, with its service's configuration."""

    name: str

    @cached_property
    def frame(self):
        """Its rows are labelled 5 s apart, so that every scan makes a row."""
        frame = simulate_pump() if self.name == "pump" else simulate_circuit(30_000)
        return frame.assign(time=pd.date_range("2025-01-01", periods=len(frame), freq=f"{SCAN_S}s"))

    @property
    def target(self):
        return self.frame.columns[-1]

    @property
    def training(self):
        """The circuit has a result in every sixtieth row."""
        known = self.frame.index % (1 if self.name == "pump" else 60) == 0
        return self.frame.assign(**{self.target: self.frame[self.target].where(known)})

    @property
    def tags(self):
        return list(self.frame.columns[1:-1])

    @property
    def outputs(self):
        return ["estimate", "lower", "upper", "quality", "heartbeat", *["dry_tph"] * (self.name == "pump")]

    @cached_property
    def _rows(self):
        return self.frame.iloc[:, 1:].ffill().bfill().to_numpy()

    def row(self, number):
        """The tags, then the target. The plant's run repeats."""
        return self._rows[number % len(self._rows)].tolist()

    def configuration(self, names, url=None, retention="180d"):
        lines = [f'timezone = "UTC"\nscan = "{SCAN_S}s"\nretention = "{retention}"']
        if url:
            tags = ", ".join(f'"{tag}" = "ns=1;s={tag}"' for tag in self.tags)
            lines += [f'[opcua]\nurl = "{url}"\nserver_certificate = "server.der"\ntags = {{ {tags} }}']
        for name in names:
            outputs = ", ".join(f'{field} = "ns=1;s={name}.{field}"' for field in self.outputs)
            lines += [f"[sensors.{name}]", *[f"publish = {{ {outputs} }}"] * bool(url)]
            lines += [f"tonnage = {TONNAGE}"] * ("dry_tph" in self.outputs)
        return "\n".join(lines)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def plant_server(folder, url, plant, names):
    async def run():
        server = Server()
        await server.init()
        server.set_endpoint(url)
        await server.set_application_uri(application_uri(folder / "server.der"))
        await server.load_certificate(folder / "server.der")
        await server.load_private_key(folder / "server.pem")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        nodes = []
        for name in [*plant.tags, *(f"{name}.{field}" for name in names for field in plant.outputs)]:
            nodes.append(await server.nodes.objects.add_variable(f"ns=1;s={name}", f"1:{name}", 0.0))
            await nodes[-1].set_writable()
        async with server:
            for number in range(FULL_ROWS, 2 * FULL_ROWS):
                for node, value in zip(nodes, plant.row(number)[:-1], strict=False):
                    await node.write_value(value)
                await asyncio.sleep(SCAN_S - (time.time() + SCAN_S / 2) % SCAN_S)

    asyncio.run(run())


@dataclass(frozen=True)
class Service:
    """A running `softgauge serve`."""

    process: psutil.Process
    client: httpx.Client

    @property
    def cpu_ms(self):
        return 1000 * sum(self.process.cpu_times()[:2])

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    def get(self, path):
        return self.client.get(path).raise_for_status()

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"softgauge_{name}"))

    def post(self, plant, start_s, rows, result=False):
        """These rows, and perhaps a lab result from the first of them."""

        def at(row):
            return pd.Timestamp(start_s + row * SCAN_S, unit="s", tz="UTC").isoformat()

        tags = plant.tags
        samples = [{"time": at(row), "values": dict(zip(tags, plant.row(row), strict=False))} for row in rows]
        self.client.post("/sensors/s0/samples", json=samples).raise_for_status()
        if result:
            lab = {"sampled_at": at(rows[0]), "value": plant.row(rows[0])[-1]}
            self.client.post("/sensors/s0/labs", json=lab).raise_for_status()


@dataclass(frozen=True)
class Version:
    """An installed version of softgauge."""

    python: Path
    kept: Path
    """Where its fitted sensor is."""

    def start(self, folder, *arguments):
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        return subprocess.Popen(
            [self.python, "-m", "softgauge", *map(str, arguments)],
            cwd=folder,
            env=os.environ | threads,
            stdout=subprocess.PIPE,
            stderr=(folder / "log.txt").open("w"),
        )

    def fit(self, folder, plant):
        if not self.kept.exists():
            plant.training.to_csv(folder / "plant.csv", index=False)
            options = "--target", plant.target, "--workers", 1, "--out", self.kept
            self.start(folder, "fit", "plant.csv", *options).communicate()
            assert self.kept.exists(), (folder / "log.txt").read_text()
        shutil.copytree(self.kept, folder / "s0")
        blend = json.loads((self.kept / "sensor.json").read_bytes())["sensor"]["blend"]
        print(f"{self.python}: {', '.join(member['name'] for member in blend['members'])}.")

    @contextmanager
    def serving(self, folder, names, configuration):
        (folder / "live.toml").write_text(configuration, encoding="utf-8")
        port = free_port()
        with self.start(folder, "serve", *names, "--config", "live.toml", "--port", port) as process:
            try:
                assert process.stdout.readline(), (folder / "log.txt").read_text()
                with httpx.Client(
                    base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False
                ) as client:
                    yield Service(psutil.Process(process.pid), client)
            finally:
                process.send_signal(signal.SIGTERM)


def mean_ms(services, request, rows):
    """Each one's CPU time for a request. They take turns, so that other work slows all alike."""
    started = np.array([service.cpu_ms for service in services])
    for row in rows:
        for service in services:
            request(service, row)
    return ([service.cpu_ms for service in services] - started) / len(rows)


def fill_and_ask(folders, plant):
    """Brings each version's sensor `s0` to its full size, and times the routes on it."""
    start_s = (int(time.time()) // SCAN_S - FULL_ROWS) * SCAN_S
    rows = range(FULL_ROWS - 4 * ROWS_A_RESULT, FULL_ROWS)

    def post(service, row, result=False):
        service.post(plant, start_s, [row], result)

    def watch(service, row):
        post(service, row)
        service.get("/sensors/s0")
        service.get("/sensors/s0/trend")

    with ExitStack() as stack:
        configuration = plant.configuration(["s0"])
        services = [
            stack.enter_context(version.serving(folder, ["s0"], configuration))
            for version, folder in folders.items()
        ]
        for service in services:
            for row in range(0, rows[0], ROWS_A_RESULT):
                service.post(plant, start_s, range(row, row + ROWS_A_RESULT), result=True)
        figures = {
            "POST a sample, ms": mean_ms(services, post, rows[:-228]),
            "POST a sample, GET status and trend, ms": mean_ms(services, watch, rows[-228:-128]),
            "POST a sample and a lab result, ms": mean_ms(services, partial(post, result=True), rows[-128:]),
        }
        for path, name in ROUTES.items():
            figures[f"GET {name}, ms"] = mean_ms(services, Service.get, [f"/sensors{path}"] * 200)
    return pd.DataFrame(figures).T


def scanned(folders, plant, names, url, scans):
    """For each version: its CPU time to start and for a scan, and its memory. They run side by side."""
    with ExitStack() as stack:
        services, starts_ms = [], []
        for version, folder in folders.items():
            services.append(
                stack.enter_context(version.serving(folder, names, plant.configuration(names, url)))
            )
            starts_ms.append(services[-1].cpu_ms)
        marks = []
        for wait in 3, scans:
            time.sleep(wait * SCAN_S - (time.time() + 1) % SCAN_S)
            marks.append(np.array([service.cpu_ms for service in services]))
        for service in services:
            assert service.get("/health").json() == {"status": "ok"}, "Something is unread or unwritten."
            assert not service.metric("scan_overruns_total"), "A scan overran."
            assert all(sensor["estimate"] is not None for sensor in service.get("/sensors").json())
        return np.array(
            [starts_ms, (marks[1] - marks[0]) / scans, [service.megabytes for service in services]]
        )


def load(place, folders, plant, count, scans):
    """A sensor's figures are what each further one adds to a service that has one."""
    names, url = [f"s{number}" for number in range(count)], f"opc.tcp://127.0.0.1:{free_port()}"
    make_certificate(place / "server.der", place / "server.pem", "plant")
    routes = fill_and_ask(folders, plant)
    for folder in folders.values():
        shutil.copy(place / "server.der", folder)
        for name in names[1:]:
            shutil.copytree(folder / "s0", folder / name, ignore=shutil.ignore_patterns("reserve"))
            (folder / name / "live" / "reserve").touch()  # A restart finds this file, and need not write it.
    server = multiprocessing.get_context("spawn").Process(
        target=plant_server, args=(place, url, plant, names)
    )
    server.start()
    try:
        many, one = (scanned(folders, plant, some, url, scans) for some in (names, names[:1]))
    finally:
        server.kill()
    rows = ["resuming, ms", "a scan, ms", "memory, MB"]
    sensor = pd.DataFrame((many - one) / (count - 1), [f"a sensor: {row}" for row in rows])
    table = pd.concat([sensor, pd.DataFrame(many, [f"{count} sensors: {row}" for row in rows]), routes])
    table.columns = ["this", "against"][: len(folders)]
    if len(folders) > 1:
        table["ratio"] = table["this"] / table["against"]
    print(table.round(2).to_string())


def memory(version, folder, plant, rows):
    start_s = (int(time.time()) // SCAN_S - rows) * SCAN_S
    print("samples, memory MB, database MB")
    with version.serving(folder, ["s0"], plant.configuration(["s0"], retention="7d")) as service:
        for done in range(1000, rows + 1, 1000):
            service.post(plant, start_s, range(done - 1000, done), result=True)
            if done % 50_000 == 0:
                stored = sum(file.stat().st_size for file in folder.glob("s0/live/history.*")) / 1e6
                print(f"{done:9,} {service.megabytes:7.1f} {stored:7.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["load", "memory"])
    parser.add_argument("--plant", choices=["pump", "circuit"], default="pump", help="3 tags, or 58")
    parser.add_argument("--against", help="the Python of an environment with another version")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the fitted sensors between runs")
    parser.add_argument("--sensors", type=int, default=50)
    parser.add_argument("--scans", type=int, help="load: 12; memory: 1,000,000")
    options = parser.parse_args()
    plant, pythons = Plant(options.plant), {"this": sys.executable, "against": options.against}
    with tempfile.TemporaryDirectory() as name:
        place, folders = Path(name), {}
        for label, python in pythons.items():
            if python:
                kept = (options.keep or place).resolve() / f"{label}-{plant.name}"
                version = Version(Path(python).absolute(), kept)
                folders[version] = place / label
                folders[version].mkdir()
                version.fit(folders[version], plant)
        if options.what == "load":
            load(place, folders, plant, options.sensors, options.scans or 12)
        else:
            for version, folder in folders.items():
                memory(version, folder, plant, options.scans or 1_000_000)


if __name__ == "__main__":
    main()
