"""Every fit that was started, each in a numbered folder, and the processes that fit and serve it."""

import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import psutil
import tomlkit

from softgauge.core.errors import UserError
from softgauge.core.storage import write_atomically
from softgauge.history.reading import running_process
from softgauge.jobs.folder import Record, read_record, write_record
from softgauge.jobs.requests import FitRequest
from softgauge.report.files import METRICS
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.versions import RUN, SensorFolder
from softgauge.workbench.files import EDITING, TomlFile, digest_of
from softgauge.workbench.workspace import Workspace

STARTING = threading.Lock()
"""Held from the look at what is running until the start, so that a double click starts one process."""
ASKED = "asked.json"
"""What a fit was asked, beside its choices: the `target`, when it `started`, the paths of `data` and `lab`,
their digests as `contents`, and the `reading` options."""
_KILL_WAIT_S = 5


@dataclass(frozen=True)
class WorkerProcess:
    """A fit or a service in a process of its own. It is known by its files, so a new workbench finds it."""

    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def stop_file(self) -> Path:
        """A file whose presence asks for an orderly end. Windows has no signal for that."""
        return self.folder / "stop"

    @property
    def status(self) -> Record:
        """Its `stage`, `done` and `total`; or its `error`; or that it was `cancelled`."""
        return read_record(self.folder / "status.json")

    def set_status(self, **status: Any) -> None:
        write_record(self.folder / "status.json", status)

    @property
    def identity(self) -> Record:
        """Its `pid`, and when it `started` in seconds since 1970. Empty if it never has."""
        return read_record(self.folder / "process.json")

    @property
    def running(self) -> psutil.Process | None:
        identity = self.identity
        return running_process(**identity) if identity else None

    def start(self, *arguments: str) -> None:
        """Start it with the arguments of `worker.main`."""
        self.set_status()
        self.stop_file.unlink(missing_ok=True)
        command = [sys.executable, "-P", "-X", "utf8", "-m", "softgauge.workbench.worker", *arguments]
        with self.log.open("wb") as log:
            child = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
        write_record(self.folder / "process.json", {"pid": child.pid, "started": child.create_time()})
        threading.Thread(target=child.wait, daemon=True).start()  # Or it would end as a zombie.

    def stop(self, grace_s: float = 0) -> None:
        """Ask it to end within `grace_s`, if that is given. Then kill it, with its own workers."""
        if grace_s and self.running:
            self.stop_file.touch()
            self._wait(grace_s)
        if process := self.running:
            with suppress(psutil.Error):
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.Error):
                        member.kill()
            self._wait(_KILL_WAIT_S)

    def _wait(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self.running and time.monotonic() < deadline:
            time.sleep(0.05)


@dataclass(frozen=True)
class StoredFit:
    """The folder `fits/NUMBER`: a copy of the choices, `ASKED`, and the sensor's own folder."""

    workspace: Workspace
    number: int

    @property
    def folder(self) -> Path:
        return self.workspace.folder / f"fits/{self.number}"

    @property
    def process(self) -> WorkerProcess:
        return WorkerProcess(self.folder)

    @property
    def service_process(self) -> WorkerProcess:
        """The live service, if the workbench starts it."""
        return WorkerProcess(self.folder / "service")

    @property
    def config(self) -> TomlFile:
        return TomlFile(self.folder / "fit.toml")

    @cached_property
    def asked(self) -> Record:
        asked = read_record(self.folder / ASKED)
        if not asked:
            raise UserError(f"There is no fit {self.number}.", "Choose one under Fit.")
        return asked

    @property
    def target(self) -> str:
        return self.asked["target"]

    @property
    def name(self) -> str:
        """That of the sensor's folder, and so the sensor's on the operator page."""
        stem = re.sub(r"\W+", "_", self.target)[:40].strip("_")
        return f"{stem or 'sensor'}-{self.number}"

    @property
    def sensor_folder(self) -> Path:
        return self.folder / self.name

    @property
    def tested(self) -> bool:
        """A fit that starts from a formula may have too few results for a test."""
        return (self.sensor_folder / METRICS).exists()

    @property
    def sensor(self) -> Sensor:
        """The current version, which is not the fit's own once another has been swapped in."""
        return _load(self.versions, self.sensor_id)

    @property
    def versions(self) -> SensorFolder:
        return SensorFolder(self.sensor_folder)

    @property
    def sensor_id(self) -> str:
        return self.versions.log().current or ""

    @cached_property
    def state(self) -> Literal["done", "running", "failed", "cancelled", "interrupted"]:
        was_running = self.process.running  # Asked first, since it may finish at any moment.
        if read_record(self.sensor_folder / RUN).get("finished"):
            return "done"
        if was_running:
            return "running"
        status = self.process.status
        return "failed" if "error" in status else "cancelled" if "cancelled" in status else "interrupted"

    def request(self) -> FitRequest:
        self._require_files()
        paths = {
            kind: [self.workspace.folder / path for path in self.asked[kind]] for kind in ("data", "lab")
        }
        return FitRequest.of(
            config=self.config.path, out=self.sensor_folder, overwrite=True, **paths, **self.asked["reading"]
        )

    def resume(self) -> None:
        self._require_files()
        with STARTING:
            _refuse_a_second(self.workspace)
            self.process.start("fit", str(self.workspace.folder), str(self.number))

    def cancel(self) -> None:
        """Kill it. Its files are safe from that, and its journal lets it go on."""
        self.process.stop()
        self.process.set_status(cancelled=True)

    def repeat_with(self, recipe: str) -> None:
        """Start a fit of this one's files and choices, whatever has been chosen since."""
        self._require_files()
        choices = tomlkit.parse(self.config.text())
        choices["recipe"] = recipe
        _start(self.workspace, self.asked, tomlkit.dumps(choices))

    def _require_files(self) -> None:
        for name, digest in self.asked["contents"].items():
            path = self.workspace.folder / name
            if not path.is_file() or digest_of(path) != digest:
                raise UserError(
                    f"{path.name} has been changed or removed since fit {self.number} began.",
                    "Put it back under Data, or start a new fit from Define.",
                )


@lru_cache(64)
def _load(versions: SensorFolder, _id: str) -> Sensor:
    return versions.current().unpack(Sensor)


def stored_fits(workspace: Workspace) -> list[StoredFit]:
    """All the fits, the newest first."""
    names = (path.parent.name for path in workspace.folder.glob(f"fits/*/{ASKED}"))
    numbers = sorted(map(int, filter(str.isdecimal, names)), reverse=True)
    return [StoredFit(workspace, number) for number in numbers]


def start_fit(workspace: Workspace) -> None:
    """Start a fit of the present files and choices. It takes a copy, so they may change while it runs."""
    with EDITING:
        target = workspace.settings().target
        choices = workspace.config.text()
        request = workspace.training.request(target)
        asked = {
            "target": target,
            "data": list(map(workspace.short_path, request.data)),
            "lab": list(map(workspace.short_path, request.lab)),
            "contents": {workspace.short_path(path): digest_of(path) for path in request.data + request.lab},
            "reading": request.reading.given(),
        }
    _start(workspace, asked, choices)


def resume_last_run(workspace: Workspace) -> None:
    """Resume the fit that ran last, which need not be the newest, if it was cut short."""
    last = max(stored_fits(workspace), key=lambda fit: fit.process.identity.get("started", 0), default=None)
    if last and last.state == "interrupted":
        last.resume()


def _start(workspace: Workspace, asked: Record, choices: str) -> None:
    with STARTING:
        _refuse_a_second(workspace)
        fits = stored_fits(workspace)
        fit = StoredFit(workspace, fits[0].number + 1 if fits else 1)
        write_atomically(fit.config.path, choices.encode())
        write_record(fit.folder / ASKED, asked | {"started": time.strftime("%Y-%m-%d %H:%M")})
        fit.process.start("fit", str(workspace.folder), str(fit.number))


def _refuse_a_second(workspace: Workspace) -> None:
    for fit in stored_fits(workspace):
        if fit.state == "running":
            raise UserError(f"Fit {fit.number} is still running.", "Let it end, or cancel it.")
