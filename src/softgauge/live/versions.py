"""The service runs the version that a sensor's folder names: from its start, and after any swap or refit."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

import psutil

from softgauge.core.errors import UserError
from softgauge.core.samples import fold_tag
from softgauge.core.settings import with_flags
from softgauge.core.storage import locked
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.history.reading import StateFolder
from softgauge.history.recorder import Recorder
from softgauge.history.redating import move_entries
from softgauge.history.schema import Event
from softgauge.history.timebase import offset_of
from softgauge.live.config import Setup
from softgauge.live.estimator import Estimator
from softgauge.live.served import Conflict, ServedSensor
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor
from softgauge.sensor.version_log import Promotion, VersionLog

Replacement = Literal["challenger", "previous", "folder"]
"""What a swap can put in: the retrained sensor, the last one that served, or the folder's latest fit."""

_FAILURE_SHOWN_S = 3600
_LOOK_EVERY_S = 1
_RETRY_S = 10

log = logging.getLogger(__name__)


@contextmanager
def in_service(setup: Setup) -> Iterator[ServedSensor]:
    """Lock the sensor's history, resume it, and at the end save it."""
    versions = setup.state_folder.versions.settle()
    with locked(setup.state_folder.path, "service", "state"):
        recorder = Recorder(setup.state_folder.path, setup.name)
        with closing(recorder.database):
            served = _resume(setup, recorder, versions.promotions[-1])
            try:
                yield served
            finally:
                with served.swap_lock:
                    served.stop()


def _resume(setup: Setup, recorder: Recorder, current: Promotion) -> ServedSensor:
    """If another version served last, the history notes a swap."""
    history = recorder.history
    sensor = setup.state_folder.versions.read(current.id).unpack(Sensor)
    active = history.fact("active", current.id)
    if active != current.id:
        last = setup.state_folder.version(active)
        _check_same_quantity(setup, _quantity(last) if last else history.fact("quantity", ()), sensor)

    clock = setup.time_base(sensor, history.fact("utc"))
    zone_is_new = clock.zone and history.fact("utc") is False
    if zone_is_new and history.sample_time() > LONG_AGO:
        raise UserError(
            f"The history in {setup.state_folder.path} has times without a zone, which cannot be mixed with "
            f"times in {clock.zone}.",
            "Use another `state=`.",
            "Or leave out `.timezone=`.",
        )
    setup.check_can_feed(sensor)
    estimator = Estimator.of(setup, current.id, clock.adopt(sensor), history.fact("tags", ()))
    if zone_is_new:  # There are only entries so far, and they keep the time of day that was typed.
        latest = max((event.time for event in history.events_since(LONG_AGO)), default=0)
        offset = offset_of(clock.text(latest))
        recorder.commit(rewrite=lambda history: move_entries(history, offset), utc=True)

    tonnage = setup.settings.tonnage
    recorder.add_facts(
        active=active,
        quantity=_quantity(sensor),
        tags=estimator.tags,
        utc=clock.utc,
        zone=clock.zone,
        unit=setup.settings.unit,
        shifts=tonnage and [start.isoformat() for start in tonnage.shifts],
    )
    served = ServedSensor(setup, recorder, clock, estimator)
    served.save(expire=True)  # The retention may have been shortened.
    if active != current.id:
        served.record(_swap_event(served, current, active), active=current.id, previous=active)
    return served


async def keep_current(served: ServedSensor) -> None:
    """Follow the sensor's folder until cancelled."""
    while True:
        await asyncio.sleep(_RETRY_S if served.version_problem else _LOOK_EVERY_S)
        await asyncio.to_thread(try_to_follow, served)


def try_to_follow(served: ServedSensor) -> None:
    """Put in the current version. If that fails, the old one goes on, with an alarm."""
    with served.swap_lock:
        try:
            _follow(served)
        except Exception as error:  # Nothing that is put in the folder may stop the estimates.
            problem = f"Sensor {served.estimator.id} goes on, since the current version cannot go in. {error}"
            if served.version_problem != with_flags(problem):
                served.version_problem = with_flags(problem)
                served.log.error(served.version_problem, exc_info=not isinstance(error, UserError))


def candidate(served: ServedSensor, to: Replacement, wanted: str | None = None) -> StoredSensor:
    """The sensor that a swap would put in. If an id is `wanted`, any other is refused."""
    folder = served.setup.state_folder.versions
    stored = folder.named(to)
    if wanted not in (None, stored.id):
        raise Conflict(
            f"The {to} sensor is now {stored.id}, not {wanted}.", "Compare them again before you swap."
        )
    if stored.id == served.estimator.id == folder.log().current:
        raise Conflict(f"That sensor ({stored.id}) is already in service.")
    return stored


def swap(served: ServedSensor, to: Replacement, wanted: str | None, reason: str, who: str) -> None:
    """Make another version current, and put it in. Asking again changes nothing."""
    folder = served.setup.state_folder.versions
    with served.swap_lock:
        if not _is_done(folder.log(), to, wanted):
            stored = candidate(served, to, wanted)
            _checked_sensor(served, stored)
            folder.promote(Promotion(stored.id, to, time.time_ns(), who, reason))
        _follow(served)


def _is_done(versions: VersionLog, to: Replacement, wanted: str | None) -> bool:
    """Whether that was the last swap. So a sensor that was rolled back returns only if its id is `wanted`."""
    if wanted:
        return wanted == versions.current
    if to == "previous":
        return versions.rolled_back
    return to == "folder" and bool(versions.previous) and versions.promotions[-1].asked_as == to


def _follow(served: ServedSensor) -> None:
    """The new version first replays the recent history, while the old one goes on. Hold `swap_lock`."""
    setup = served.setup
    folder = setup.state_folder.versions
    old = served.estimator
    if folder.log().current != old.id and (current := folder.settle().promotions[-1]).id != old.id:
        rewrites = served.rewrites
        sensor = _checked_sensor(served, folder.read(current.id))
        new = Estimator.of(setup, current.id, served.clock.adopt(sensor), old.tags)
        with setup.state_folder.reading() as history:
            state, _ = new.replay(history, None)

        facts: dict[str, Any] = {
            "active": new.id,
            "previous": old.id,
            "tags": new.tags,
            "quantity": _quantity(sensor),
        }
        with served.lock:  # It now catches up with what came during its replay.
            served.recorder.commit()
            state, _ = new.replay(served.history, state if served.rewrites == rewrites else None)
            event = _swap_event(served, current, old.id)
            state = replace(state, last_event=event.id)
            served.recorder.add_observations(new.id, state.sensor.correction.journal.observations)
            served.recorder.commit(event=event, snapshot=(new.snapshot_key, state), **facts)
            served.put_in(new, state)
        log.info(event.note, extra={"sensor": served.name, "who": event.who})
    served.version_problem = None


def _swap_event(served: ServedSensor, promotion: Promotion, replaced: str) -> Event:
    time = served.now if served.last_sample == LONG_AGO else served.last_sample
    return served.event("swap", time, promotion.note(replaced), promotion.who or "the service")


def _checked_sensor(served: ServedSensor, stored: StoredSensor) -> Sensor:
    """The sensor, unless this service could not run it."""
    sensor = stored.unpack(Sensor)
    _check_same_quantity(served.setup, _quantity(served.sensor), sensor)
    served.setup.check_can_feed(sensor)
    return sensor


def _quantity(sensor: Sensor) -> list[str]:
    when = f"{format_duration(sensor.horizon)} ahead" if sensor.horizon else "the present"
    return [sensor.target, sensor.unit, when]


def _check_same_quantity(setup: Setup, quantity: Sequence[str], new: Sensor) -> None:
    """A history is of one `_quantity`. A sensor whose data gave no unit fits any."""
    for was, now in zip(quantity, _quantity(new), strict=False):
        if was and now and fold_tag(was) != fold_tag(now):
            raise Conflict(
                f"The history in {setup.state_folder.path} is of {was!r}, but the new sensor gives {now!r}.",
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
        command += [str(setup.sensor_folder.absolute()), f"--by={who}"]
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
