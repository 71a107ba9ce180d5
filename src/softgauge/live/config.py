"""The service's TOML file, and what it means for each sensor.

An address is in the notation of the link that reads or writes it. docs/live-reference.md describes
every key.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model, field_validator

from softgauge.connections import Port, Section, refuse_secrets
from softgauge.connections.archive import ArchiveSettings, archive_settings
from softgauge.core.errors import UserError, import_extra, nearest_names
from softgauge.core.samples import match_tag
from softgauge.core.settings import Duration, Zone, read_toml, validated
from softgauge.core.times import SECOND, format_duration, parse_duration
from softgauge.history.reading import StateFolder
from softgauge.history.timebase import Pace, TimeBase
from softgauge.limits import RISK_COLUMNS, Limits, limits_in
from softgauge.live.links import Link, LinkSettings
from softgauge.plant.outputs import CalculatedOutput
from softgauge.sensor.sensor import Sensor
from softgauge.tonnage import Tonnage

LINKS = {"opcua": "OpcUa", "mqtt": "Mqtt", "modbus": "Modbus", "sparkplug": "Sparkplug"}
"""For each link, its table, which is also its module in `links`, and the name of its `LinkSettings` there."""


class Http(Section):
    """The table [http]: where the operator page and the routes are served."""

    host: str = "127.0.0.1"
    port: Port = 8000
    certificate: Path | None = None
    private_key: Path | None = None
    tls: bool | None = None
    """By default, on with a certificate or beyond loopback."""


class Publish(Section):
    """The table [sensors.NAME.publish]: the address that each field is written to."""

    quality: str
    """Required, since a value that holds while it is bad would otherwise pass for a good one."""
    estimate: str | None = None
    lower: str | None = None
    upper: str | None = None
    dry_tph: str | None = None
    shift_total: str | None = None
    day_total: str | None = None
    low_probability: str | None = None
    low_warning: str | None = None
    high_probability: str | None = None
    high_warning: str | None = None
    heartbeat: str | None = None


class LabTag(Section):
    """The table [sensors.NAME.lab]: where the control system shows the latest lab result."""

    value: str
    sampled_at: str | None = None
    """The address of its sampling time."""
    delay: Duration | None = None
    """In place of `sampled_at`: how long before the value changes its sample is taken."""
    span: Duration | None = None
    """The time that a composite is the mean of. By default the sensor's."""


class SensorConfig(Section, Limits):
    """The table [sensors.NAME]. A limit here replaces the fit's. NAME may be a plant's calculated output."""

    source: Literal["link", "http"] = "link"
    unit: str | None = None
    ramp: Duration = "5min"
    """The time over which a jump of the published values is spread."""
    max_correction: float | None = Field(None, ge=0)
    publish: Publish | None = None
    lab: LabTag | None = None
    tonnage: Tonnage | None = None


class LinkChoice(Section):
    """A table that may hold a link's. `read_config` adds a field for each of `LINKS`."""

    @property
    def link_names(self) -> list[str]:
        """The links that have a table here. More than one is refused."""
        return [name for name in LINKS if getattr(self, name, None)]

    @property
    def link_name(self) -> str:
        """The name of the link's table, or an empty text without a link."""
        return next(iter(self.link_names), "")

    @property
    def link(self) -> LinkSettings | None:
        """The link's table."""
        return getattr(self, self.link_name, None)


class _OwnPassword(LinkSettings):
    """Mixed into the output link's table, so that one server's password is never sent to the other."""

    table = "output"


class Config(LinkChoice):
    """The whole file. Its own link is read, and is written to unless `output` has another."""

    timezone: Zone | None = None
    scan: Duration | None = None
    retention: Duration = "180d"
    max_ahead: Duration = "1h"
    """How far a posted sample may be ahead of the clock, or leap ahead alone."""
    http: Http = Http()
    output: LinkChoice = LinkChoice()
    pi: ArchiveSettings | None = None
    """The historian that gaps are filled from. It is no link."""
    sensors: dict[str, SensorConfig] = Field(default_factory=dict)

    @field_validator("scan", "retention")
    @classmethod
    def _not_zero(cls, text: str) -> str:
        if parse_duration(text) < SECOND // 100:
            raise ValueError("that is too short")
        return text

    @property
    def reads(self) -> list[str]:
        """Every address that is read: the tags, then the lab results and their times."""
        addresses: list[str | None] = list(self.link.tags.values()) if self.link else []
        for sensor in self.sensors.values():
            if sensor.lab:
                addresses += [sensor.lab.value, sensor.lab.sampled_at]
        return [address for address in dict.fromkeys(addresses) if address is not None]

    @property
    def writes(self) -> list[tuple[str, str]]:
        """Each field that is published, with its address."""
        tables = [sensor.publish.given() for sensor in self.sensors.values() if sensor.publish]
        return [pair for table in tables for pair in table.items()]

    def make_link(self) -> Link | None:
        """The link that is read, not yet connected."""
        return self.link.link(self.reads, [] if self.output.link else self.writes) if self.link else None

    def make_output_link(self, read_link: Link) -> Link:
        """The link that is written to: `read_link`, or else another that shares its memory."""
        if not (self.output.link and self.writes):
            return read_link
        try:
            link = self.output.link.link([], self.writes)
        except UserError as error:
            raise UserError(f"Under `output=`: {error}") from None
        link.memory = read_link.memory
        return link


@dataclass(frozen=True)
class Setup:
    """How one sensor or calculated output is to be served: its folders, and its part of the configuration."""

    name: str
    sensor_folder: Path
    state_folder: StateFolder
    config: Config
    pace: Pace
    led: tuple["Setup", ...] = ()
    """Those of the outputs that are calculated on this sensor's rows. Its history keeps their tags."""
    output: CalculatedOutput | None = None
    """What is calculated, if this is no sensor's."""

    @cached_property
    def settings(self) -> SensorConfig:
        """The sensor's own table."""
        return self.config.sensors.get(self.name, SensorConfig())

    @cached_property
    def link(self) -> LinkSettings | None:
        """The link that the sensor is scanned from. None if its samples are posted."""
        return self.config.link if self.settings.source == "link" else None

    def tags_of(self, sensor: Sensor) -> list[str]:
        """The tags that serving that sensor needs: its own, any flow for tonnage, and its outputs'."""
        flow = [self.settings.tonnage.flow] if self.settings.tonnage else []
        return [
            *sensor.tags,
            *flow,
            *(tag for setup in self.led if setup.output for tag in setup.output.tags),
        ]

    def time_base(self, sensor: Sensor, utc: bool | None = None) -> TimeBase:
        """The time base for that sensor. Without a known zone, `utc` is as the history has it so far."""
        zone = self.config.timezone or sensor.origin.reading.timezone
        if self.link and not zone:
            raise UserError(
                "the plant's time zone is needed for shifts and lab times.",
                'Put it first in the configuration, such as `.timezone="Australia/Perth"`.',
                place=self.name,
            )
        return TimeBase(zone, True if zone else utc)

    def check_published(self, own_limits: Mapping[str, Any] | Limits, has_totals: bool) -> None:
        """Refuse to publish a total that is not counted, or the risk of a limit that is not set."""
        published = self.settings.publish.given() if self.settings.publish else {}
        limits = limits_in(own_limits, self.settings)
        for column, side in RISK_COLUMNS.items():
            if column in published and side not in limits.by_side:
                remedy = f"Set `.{side}=` for it" + ("." if self.output else f", or fit it with `{side}=`.")
                raise UserError(f"{self.name} publishes {column}, but has no {side} limit.", remedy)
        if not has_totals and published.keys() & {"shift_total", "day_total"}:
            remedy = "Give it total = true in plant.toml." if self.output else "Add `tonnage=` for it."
            raise UserError(f"{self.name} publishes a total, but has none.", remedy)

    def check_can_feed(self, sensor: Sensor) -> None:
        """Refuse a sensor that the link cannot feed, or that cannot give what is published."""
        self.check_published(sensor.settings, bool(self.settings.tonnage))
        if not self.link:
            return
        for tag in self.tags_of(sensor):
            if match_tag(tag, self.link.tags) is None:
                hints = [nearest_names(tag, self.link.tags)] if self.link.tags else []
                remedy = f"Add it to `{self.config.link_name}.tags=`."
                raise UserError(f"{self.name} reads {tag!r}, which has no address.", remedy, *hints)
        scan = self.config.scan
        if scan and parse_duration(scan) > sensor.period:
            raise UserError(
                f"{self.name} needs a sample every {format_duration(sensor.period)}, but scan is {scan}.",
                "Set a shorter `.scan=`.",
            )


def read_config(path: Path | None) -> Config:
    """The checked configuration in that file, or the defaults without one."""
    if path is None:
        return Config()
    values = read_toml(path)
    output_values = values["output"] if isinstance(values.get("output"), dict) else {}
    refuse_secrets(values.get("http"), "http", path, "SOFTGAUGE_TOKEN")
    for name in *LINKS, "pi":
        refuse_secrets(values.get(name), name, path)
        refuse_secrets(output_values.get(name), "output", path)
    output = create_model("Output", __base__=LinkChoice, **_link_fields(output_values, _OwnPassword))
    fields = _link_fields(values)
    if "pi" in values:
        fields["pi"] = archive_settings("pi"), ...
    model = create_model("Config", __base__=Config, output=(output, LinkChoice()), **fields)
    config = validated(model, values, str(path)).under(path.parent)
    contradiction = _contradiction(config)
    if contradiction:
        raise UserError(*contradiction, place=str(path))
    return config


def _link_fields(values: dict[str, Any], *mixins: type) -> dict[str, Any]:
    """A field for each of `LINKS`. Only those among `values` are imported, and so need their libraries."""
    fields: dict[str, Any] = dict.fromkeys(LINKS, (None, None))
    for name in LINKS.keys() & values.keys():
        settings = getattr(import_extra(f"softgauge.live.links.{name}", "live"), LINKS[name])
        fields[name] = create_model(LINKS[name], __base__=(*mixins, settings)), ...
    return fields


def _contradiction(config: Config) -> tuple[str, str] | None:
    """The finding and the remedy for the first keys that do not fit together."""
    links = config.link_names
    if len(links) > 1:
        return (
            f"it has both `{links[0]}=` and `{links[1]}=`, but a service reads one link.",
            f"Name the one that is written to like [output.{links[1]}].",
        )
    if len(config.output.link_names) > 1:
        return "`output=` has several links, but a service writes to one.", "Keep one."
    if config.output.link and config.output.link.tags:
        return "`output=` has tags, but it is only written to.", "Move them to the link that is read."
    for name, sensor in config.sensors.items():
        if (sensor.publish or sensor.lab) and not (links and sensor.source == "link"):
            any_link = " or ".join(f"`{link}=`" for link in LINKS)
            return f"sensors.{name} has publish or lab, but is not scanned.", f"Add {any_link} for it."
        if sensor.publish and sensor.publish.dry_tph and not sensor.tonnage:
            return f"sensors.{name} publishes dry_tph.", "Add `tonnage=` for it."
        if sensor.lab and (sensor.lab.sampled_at is None) == (sensor.lab.delay is None):
            return f"sensors.{name}.lab needs the sampling time.", "Set either `.sampled_at=` or `.delay=`."
    return _shared_address(config)


def _shared_address(config: Config) -> tuple[str, str] | None:
    """The finding and the remedy for the first output that would overwrite an input or another output."""
    if not config.link:
        return None
    written = config.output.link or config.link
    reads = config.reads if written.server == config.link.server else []
    users = {part: address for address in reads for part in config.link.occupies(address)}
    for _, address in config.writes:
        for part in written.occupies(address):
            if part in users:
                other = "elsewhere" if users[part] == address else f"by {users[part]!r}"
                return (
                    f"{address!r} is written to, and is also used {other}.",
                    "Give each output its own address.",
                )
            users[part] = address
    return None
