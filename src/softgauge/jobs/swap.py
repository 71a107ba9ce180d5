"""Make another version of a sensor the current one. A service that runs it follows by itself."""

import time
from dataclasses import dataclass
from pathlib import Path

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import match_tag
from softgauge.history.reading import Presence, StateFolder
from softgauge.jobs.requests import SwapRequest
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.version_log import Promotion
from softgauge.sensor.versions import signed


@dataclass(frozen=True)
class Swapped:
    """The version that is now current."""

    id: str
    replaced: str
    """The id of the one that was."""
    sensor: Sensor
    served: bool
    """Whether a service on this computer is running it."""


def run(request: SwapRequest, _progress: Progress = silent) -> Swapped:
    """Swap, unless a running service could not feed the new version."""
    state = StateFolder.of(Path(request.sensor), request.state)
    folder = state.versions
    replaced = folder.settle().current or ""
    stored = folder.named(request.to)
    if stored.id == replaced:
        raise UserError(f"That sensor ({stored.id}) is already the current one.")
    sensor = stored.unpack(Sensor)
    service = Presence.found_in(state.path)
    for tag in sensor.tags:
        if service and service.tags is not None and match_tag(tag, service.tags) is None:
            raise UserError(
                f"Sensor {stored.id} reads {tag!r}, for which the running service has no address.",
                "Add it to the service's configuration, restart the service, and swap again.",
            )
    asked_as = "version" if request.to == stored.id else request.to
    folder.promote(Promotion(stored.id, asked_as, time.time_ns(), signed(request.by), request.reason))
    return Swapped(stored.id, replaced, sensor, bool(service))
