"""Every fit that was started, each in a numbered folder with what it was asked."""

import json
import re
import time
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.jobs.folder import RUN
from softgauge.jobs.requests import FitRequest
from softgauge.report.files import METRICS
from softgauge.sensor.sensor import Sensor, load
from softgauge.workbench.processes import STARTING, Process
from softgauge.workbench.workspace import Workspace, stored

_ASKED = "asked.json"


@dataclass(frozen=True)
class KeptFit:
    workspace: Workspace
    number: int

    @property
    def folder(self) -> Path:
        return self.workspace.folder / "fits" / str(self.number)

    @property
    def process(self) -> Process:
        return Process(self.folder)

    @cached_property
    def asked(self) -> dict[str, Any]:
        if not (self.folder / _ASKED).exists():
            raise UserError(f"There is no fit {self.number}. Choose one under Fit.")
        return json.loads((self.folder / _ASKED).read_bytes())

    @property
    def sensor_folder(self) -> Path:
        """Its name is the sensor's on the operator page."""
        stem = re.sub(r"\W+", "_", self.asked["target"])[:40].strip("_")
        return self.folder / f"{stem or 'sensor'}-{self.number}"

    @cached_property
    def metrics(self) -> dict[str, Any] | None:
        """None for a fit with too few results for a test."""
        path = self.sensor_folder / METRICS
        return json.loads(path.read_bytes()) if path.exists() else None

    @property
    def sensor(self) -> Sensor:
        return _loaded(self.sensor_folder, (self.sensor_folder / RUN).stat().st_mtime_ns)

    @property
    def choices(self) -> dict[str, Any]:
        files = [path.partition("/")[2] for path in (*self.asked["data"], *self.asked["lab"])]
        return {"files": files} | self.asked["reading"] | stored(self.folder / "fit.toml")

    @cached_property
    def state(self) -> Literal["done", "running", "failed", "cancelled", "interrupted"]:
        running, run = self.process.running, self.sensor_folder / RUN  # In this order, as it may end now.
        if run.exists() and json.loads(run.read_bytes())["finished"]:
            return "done"
        if running:
            return "running"
        status = self.process.status
        return "failed" if "error" in status else "cancelled" if "cancelled" in status else "interrupted"

    def request(self) -> FitRequest:
        if self.asked["stamps"] != self.workspace.training.stamps("exports", "lab"):
            raise UserError("The files have changed since this fit began. Start a new fit.")
        paths = {
            kind: [self.workspace.folder / each for each in self.asked[kind]] for kind in ("data", "lab")
        }
        given = paths | self.asked["reading"]
        return FitRequest.of(config=self.folder / "fit.toml", out=self.sensor_folder, overwrite=True, **given)

    def resume(self) -> None:
        with STARTING:
            _refuse_a_second(self.workspace)
            self.process.start("fit", str(self.workspace.folder), str(self.number))

    def cancel(self) -> None:
        """A fit's files are safe from a kill, and its journal lets it go on."""
        self.process.stop()
        self.process.say(cancelled=True)


@lru_cache(64)
def _loaded(folder: Path, _written: int) -> Sensor:
    return load(folder)


def kept_fits(workspace: Workspace) -> list[KeptFit]:
    """The newest first."""
    names = (path.parent.name for path in workspace.folder.glob(f"fits/*/{_ASKED}"))
    return [KeptFit(workspace, n) for n in sorted(map(int, filter(str.isdecimal, names)), reverse=True)]


def start_fit(workspace: Workspace) -> None:
    """With a copy of the choices, so that they may change while it runs."""
    files = workspace.training
    asked = {
        "target": workspace.settings().target,
        "started": time.strftime("%Y-%m-%d %H:%M"),
        "data": files.paths("exports"),
        "lab": files.paths("lab"),
        "stamps": files.stamps("exports", "lab"),
        "reading": files.reading().given(),
    }
    with STARTING:
        _refuse_a_second(workspace)
        fit = KeptFit(workspace, 1 + max((each.number for each in kept_fits(workspace)), default=0))
        write_atomically(fit.folder / "fit.toml", workspace.config.read_bytes())
        write_atomically(fit.folder / _ASKED, json.dumps(asked, indent=1).encode())
        fit.process.start("fit", str(workspace.folder), str(fit.number))


def service_of(workspace: Workspace) -> Process:
    return Process(workspace.folder / "service")


def _refuse_a_second(workspace: Workspace) -> None:
    for fit in kept_fits(workspace):
        if fit.state == "running":
            raise UserError(f"Fit {fit.number} is still running. Let it end, or cancel it.")
