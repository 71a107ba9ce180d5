"""Retraining that the page starts: the ordinary command, in a process of its own that yields to the scans."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil

from softgauge.history.reader import Conflict, StateFolder
from softgauge.live.serving.served import ServedSensor

_FAILURE_SHOWN_S = 3600

log = logging.getLogger(__name__)


class Retraining(NamedTuple):
    state: Literal["running", "done", "failed"]
    message: str = ""


class Retrainer:
    """One at a time in a service. A run that a stop cuts short resumes when it is asked for again."""

    def __init__(self) -> None:
        self.runs: dict[str, Retraining] = {}
        """The latest, by sensor."""
        self._ended: dict[str, tuple[float, int]] = {}
        """When each ended, by `time.monotonic` and by its sensor's last event."""
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def latest(self, served: ServedSensor) -> Retraining | None:
        """A failure is news for an hour, or until a result, an event or a swap has changed the matter."""
        run = self.runs.get(served.name)
        if run and run.state == "failed":
            ended_at, last_event = self._ended[served.name]
            if time.monotonic() - ended_at > _FAILURE_SHOWN_S or served.position.last_event != last_event:
                return None
        return run

    def start(self, served: ServedSensor, who: str) -> Retraining:
        setup = served.setup
        with self._lock:
            for name, run in self.runs.items():
                if run.state == "running" and name == setup.name:
                    return run
                if run.state == "running":
                    raise Conflict(f"{name} is being retrained. Try again when that has ended.")
            folder = setup.sensor_folder.absolute()
            command = [sys.executable, "-P", "-m", "softgauge", "retrain", str(folder), "--workers", "1"]
            if setup.state != StateFolder.of(setup.sensor_folder, None):
                command += ["--state", str(setup.state.path.parent.absolute())]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            )
            with suppress(psutil.Error):
                psutil.Process(self._process.pid).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 19))
            self.runs[setup.name] = started = Retraining("running")
            log.info("Retraining has started.", extra={"sensor": setup.name, "who": who})
            threading.Thread(target=self._wait, args=(served, self._process), daemon=True).start()
            return started

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _wait(self, served: ServedSensor, process: subprocess.Popen[str]) -> None:
        name = served.name
        output, errors = process.communicate()
        self._ended[name] = time.monotonic(), served.position.last_event
        if process.returncode == 0:
            self.runs[name] = Retraining("done", output.partition("\n")[0])
            log.info(f"Retraining has ended. {self.runs[name].message}", extra={"sensor": name})
        else:
            refusal = errors.rpartition("Error: ")[2].strip() if process.returncode == 2 else ""
            self.runs[name] = Retraining("failed", refusal or "Retraining failed. See the service's log.")
            log.error(f"Retraining failed. {errors[-4000:]}", extra={"sensor": name})
