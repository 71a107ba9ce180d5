"""Which sensor is in service: at a start, after a swap or a rollback, and the retraining of a challenger."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

import psutil

from softgauge.core.errors import UserError
from softgauge.core.samples import fold_tag
from softgauge.core.storage import locked
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.history.reading import StateFolder
from softgauge.history.recorder import Recorder
from softgauge.history.redating import move_entries
from softgauge.history.timebase import offset_of
from softgauge.live.config import Setup
from softgauge.live.estimator import Estimator
from softgauge.live.served import Conflict, ServedSensor
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor, read_stored

Replacement = Literal["challenger", "previous", "folder"]
"""What a swap can put in: the retrained sensor, the last one that served, or the one in the user's folder."""

_FAILURE_SHOWN_S = 3600

log = logging.getLogger(__name__)


@contextmanager
def in_service(setup: Setup) -> Iterator[ServedSensor]:
    """Lock the sensor's history, resume it, and at the end save it."""
    in_folder = read_stored(setup.sensor_folder)
    with locked(setup.state_folder.path, "service", "state"):
        recorder = Recorder(setup.state_folder.path, setup.name)
        with closing(recorder.database):
            served = _resume(setup, recorder, in_folder)
            del in_folder  # This frame lasts as long as the service.
            try:
                yield served
            finally:
                served.stop()


def _resume(setup: Setup, recorder: Recorder, in_folder: StoredSensor) -> ServedSensor:
    """The sensor that served last goes on. A sensor that was fitted into its folder since is swapped in."""
    history = recorder.history
    active = history.fact("active", in_folder.id)
    refitted = in_folder.id not in (history.fact("folder"), active)
    stored = in_folder if active == in_folder.id else setup.state_folder.read_copy(active)
    sensor = stored.unpack(Sensor)

    clock = setup.time_base(sensor if stored is in_folder else in_folder.unpack(Sensor), history.fact("utc"))
    zone_is_new = clock.zone and history.fact("utc") is False
    if zone_is_new and history.sample_time() > LONG_AGO:
        raise UserError(
            f"The history in {setup.state_folder.path} has times without a zone, which cannot be mixed with "
            f"times in {clock.zone}.",
            "Use another `state=`.",
            "Or leave out `.timezone=`.",
        )
    if not refitted:
        setup.check_can_feed(sensor)
        recorder.add_facts(folder=in_folder.id)
    estimator = Estimator.of(setup, active, clock.adopt(sensor), history.fact("tags", ()))
    setup.state_folder.keep_copy(stored)
    if zone_is_new:  # There are only entries so far, and they keep the time of day that was typed.
        latest = max((event.time for event in history.events_since(LONG_AGO)), default=0)
        offset = offset_of(clock.text(latest))
        recorder.commit(rewrite=lambda history: move_entries(history, offset), utc=True)

    tonnage = setup.settings.tonnage
    recorder.add_facts(
        active=active,
        tags=estimator.tags,
        utc=clock.utc,
        zone=clock.zone,
        unit=setup.settings.unit,
        shifts=tonnage and [start.isoformat() for start in tonnage.shifts],
    )
    served = ServedSensor(setup, recorder, clock, estimator)
    served.save()
    if refitted:
        swap(served, "folder", None, "The folder was fitted again.", "the service")
    return served


def candidate(served: ServedSensor, to: Replacement, wanted: str | None = None) -> StoredSensor:
    """The sensor that a swap would put in. If an id is `wanted`, any other is refused."""
    folder = served.setup.state_folder
    if to == "folder":
        stored = read_stored(served.setup.sensor_folder)
    elif to == "challenger":
        if not folder.challenger_id:
            raise Conflict(f"{served.name} has no challenger.", "Run `softgauge retrain` first.")
        stored = read_stored(folder.challenger)
    else:
        with served.lock:
            previous = served.history.fact("previous")
        if not previous:
            raise Conflict(f"{served.name} has had no other sensor, so there is none to go back to.")
        stored = folder.read_copy(previous)
    if wanted not in (None, stored.id):
        raise Conflict(
            f"The {to} sensor is now {stored.id}, not {wanted}.", "Compare them again before you swap."
        )
    if stored.id == served.estimator.id:
        raise Conflict(f"That sensor ({stored.id}) is already in service.")
    return stored


def swap(served: ServedSensor, to: Replacement, wanted: str | None, reason: str, who: str) -> None:
    """Put in another sensor. It first replays the recent history, while the old one goes on estimating.

    Asking again changes nothing. So a sensor that was rolled back returns only if its id is `wanted`.
    """
    setup = served.setup
    with served.swap_lock:
        with served.lock:
            old = served.estimator
            rewrites = served.rewrites
            rolled_back = served.history.fact("rolled_back")
        if wanted == old.id or (to == "previous" and rolled_back and not wanted):
            return
        stored = candidate(served, to, wanted)
        sensor = stored.unpack(Sensor)
        _check_same_quantity(setup, old.sensor, sensor)
        setup.check_can_feed(sensor)
        setup.state_folder.keep_copy(stored)
        new = Estimator.of(setup, stored.id, served.clock.adopt(sensor), old.tags)
        with setup.state_folder.reading() as history:
            state, _ = new.replay(history, None)

        note = f"Sensor {new.id} ({to}) replaced {old.id}. {reason}".strip()
        facts: dict[str, Any] = {"active": new.id, "previous": old.id, "tags": new.tags}
        facts["rolled_back"] = to == "previous" and not rolled_back
        if to == "folder":
            facts["folder"] = new.id
        with served.lock:  # It now catches up with what came during its replay.
            served.recorder.commit()
            state, _ = new.replay(served.history, state if served.rewrites == rewrites else None)
            event = served.event(
                "swap", served.now if state.last_sample == LONG_AGO else state.last_sample, note, who
            )
            state = replace(state, last_event=event.id)
            served.recorder.add_observations(new.id, state.sensor.correction.journal.observations)
            served.recorder.commit(event=event, snapshot=(new.snapshot_key, state), **facts)
            served.put_in(new, state)
    log.info(note, extra={"sensor": served.name, "who": who})


def _check_same_quantity(setup: Setup, old: Sensor, new: Sensor) -> None:
    """A history is of one target in one unit. A sensor whose data gave no unit fits any."""
    for was, now in (old.target, new.target), (old.unit, new.unit):
        if was and now and fold_tag(was) != fold_tag(now):
            raise Conflict(
                f"The history in {setup.state_folder.path} is of {was!r}, but the new sensor gives {now!r}.",
                "Serve it under another name.",
                "Or use another `state=`.",
            )
    if old.horizon != new.horizon:
        raise Conflict(
            f"The history in {setup.state_folder.path} looks {format_duration(old.horizon)} ahead, "
            f"but the new sensor {format_duration(new.horizon)}.",
            "Serve it under another name.",
            "Or use another `state=`.",
        )


class Retrainer:
    """Runs `softgauge retrain` for the page, one at a time, in a process that yields to the scans.

    A run is shown as its `state`, which is running, done or failed, and a `message`. One that a stop cuts
    short resumes when it is asked for again.
    """

    def __init__(self) -> None:
        self._runs: dict[str, dict[str, str]] = {}
        """By sensor, its latest run."""
        self._failed: dict[str, tuple[float, int]] = {}
        """By sensor, when its last run failed, by `time.monotonic` and by the id of its last event."""
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def latest(self, served: ServedSensor) -> dict[str, str] | None:
        """The sensor's latest run. A failure is shown for an hour, or until the sensor's next event."""
        run = self._runs.get(served.name)
        if run and run["state"] == "failed":
            failed_at, last_event = self._failed[served.name]
            if time.monotonic() - failed_at > _FAILURE_SHOWN_S or served.state.last_event != last_event:
                return None
        return run

    def start(self, served: ServedSensor, who: str) -> dict[str, str]:
        """Start a run for this sensor, unless it has one running."""
        setup = served.setup
        command = [sys.executable, "-P", "-m", "softgauge", "retrain", "--workers", "1"]
        command.append(str(setup.sensor_folder.absolute()))
        if setup.state_folder != StateFolder.of(setup.sensor_folder, None):
            command += ["--state", str(setup.state_folder.path.parent.absolute())]
        running = {"state": "running", "message": ""}
        with self._lock:
            for name, run in self._runs.items():
                if run == running:
                    if name == served.name:
                        return run
                    raise Conflict(f"{name} is being retrained.", "Try again when that has ended.")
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
            self._runs[served.name] = running
            log.info("Retraining has started.", extra={"sensor": served.name, "who": who})
            threading.Thread(target=self._wait, args=(served, self._process), daemon=True).start()
        return running

    def stop(self) -> None:
        """Kill any run."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _wait(self, served: ServedSensor, process: subprocess.Popen[str]) -> None:
        output, errors = process.communicate()
        if process.returncode == 0:
            run = {"state": "done", "message": output.partition("\n")[0]}
            served.log.info(f"Retraining has ended. {run['message']}")
        else:
            refusal = errors.rpartition("Error: ")[2].strip() if process.returncode == 2 else ""
            run = {"state": "failed", "message": refusal or "Retraining failed. See the service's log."}
            self._failed[served.name] = time.monotonic(), served.state.last_event
            served.log.error(f"Retraining failed. {errors[-4000:]}")
        self._runs[served.name] = run
