"""List a sensor's versions, for the terminal and as a page."""

from dataclasses import dataclass
from pathlib import Path

from softgauge.assessment.gains import step_responses
from softgauge.core.progress import Progress, silent
from softgauge.core.storage import write_atomically
from softgauge.core.words import Clock
from softgauge.history.reading import StateFolder, sensor_name
from softgauge.jobs.requests import VersionsRequest
from softgauge.report.page import check_page_output
from softgauge.report.versions import GainChange, ListedVersion, WentIn, versions_html
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.version_log import Promotion, VersionLog
from softgauge.sensor.versions import SensorFolder

_WHY = {"challenger": "As the challenger.", "previous": "By a rollback.", "version": "By a swap."}


@dataclass(frozen=True)
class VersionList:
    """A sensor's versions, the newest first, and the page that they were written to."""

    versions: list[ListedVersion]
    report: Path


def run(request: VersionsRequest, _progress: Progress = silent) -> VersionList:
    """List the versions and write the page. The service may keep running."""
    folder = StateFolder.of(Path(request.sensor), request.state).versions
    folder.settle()
    out = request.out or folder.path / "versions.html"
    check_page_output(out, ": versions", request.overwrite)
    versions = listed_versions(folder)
    write_atomically(out, versions_html(sensor_name(folder.path), versions).encode())
    return VersionList(versions, out)


def listed_versions(folder: SensorFolder, zone: str | None = None) -> list[ListedVersion]:
    """The versions that are still kept, the newest first. Times are in `zone`, or else in the sensor's."""
    log = folder.log()
    sensors = {id: folder.read(id).unpack(Sensor) for id in log.ids if folder.holds(id)}
    gains = {id: _gains(sensor) for id, sensor in sensors.items()}
    listed = []
    for version in reversed(log.versions):
        sensor = sensors.get(version.id)
        if sensor is None:
            continue
        plant_zone = zone or sensor.origin.reading.timezone
        trained = sensor.learner.trained
        own = gains[version.id]
        parent = version.parent if version.parent in gains else None
        earlier = gains.get(parent or "", {})
        listed.append(
            ListedVersion(
                id=version.id,
                status=_status(log, version.id),
                made_by=version.made_by,
                when=_when(version.time, plant_zone),
                who=version.who,
                files=version.files,
                span=Clock(sensor.origin.utc, sensor.period, zone=plant_zone).span(*trained)
                if trained
                else "",
                recipe=sensor.recipe,
                verdict=sensor.verdict,
                parent=parent,
                comparison=version.comparison if parent else "",
                gains=[GainChange(tag, earlier.get(tag), own.get(tag)) for tag in own | earlier],
                went_in=[
                    WentIn(_when(promotion.time, plant_zone), promotion.who, _why(promotion))
                    for promotion in log.promotions
                    if promotion.id == version.id
                ],
                folder=folder.folder_of(version.id),
            )
        )
    return listed


def _gains(sensor: Sensor) -> dict[str, float]:
    """By tag, the strongest first. They are measured now for a sensor that was saved without them."""
    return {gain.tag: gain.gain for gain in sensor.gains or step_responses(sensor)}


def _status(log: VersionLog, id: str) -> str:
    for status in "current", "previous", "challenger":
        if getattr(log, status) == id:
            return status
    return "retired" if any(promotion.id == id for promotion in log.promotions) else "unused"


def _when(time: int | None, zone: str | None) -> str:
    clock = Clock(utc=True, period=0, zone=zone)
    return "" if time is None else f"{clock.minute(time)} {clock.zone_name}"


def _why(promotion: Promotion) -> str:
    return f"{_WHY.get(promotion.asked_as, '')} {promotion.reason}".strip()
