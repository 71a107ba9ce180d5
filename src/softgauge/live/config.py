"""The service's TOML file. An address is an OPC UA node id or an MQTT topic, whichever link is set up."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model, field_validator

from softgauge.core.errors import UserError, import_extra
from softgauge.core.settings import Duration, Zone, read_toml, validated
from softgauge.core.times import SECOND, parse_duration
from softgauge.live.links.link import Link, LinkSettings, Port, Section
from softgauge.live.links.output import Publish
from softgauge.tonnage import Tonnage

LINKS = {"opcua": "OpcUa", "mqtt": "Mqtt"}
"""Each link's table, which is also its module in `links`, and its `LinkSettings` there."""


class Http(Section):
    host: str = "127.0.0.1"
    port: Port = 8000
    certificate: Path | None = None
    private_key: Path | None = None
    tls: bool | None = None
    """By default, on with a certificate or beyond loopback."""


class LabTag(Section):
    value: str
    sampled_at: str | None = None
    delay: Duration | None = None
    span: Duration | None = None


class SensorConfig(Section):
    source: Literal["link", "http"] = "link"
    unit: str | None = None
    ramp: Duration = "5min"
    max_correction: float | None = Field(None, ge=0)
    publish: Publish | None = None
    lab: LabTag | None = None
    tonnage: Tonnage | None = None


class Config(Section):
    """`read_config` adds a field for each of `LINKS`."""

    timezone: Zone | None = None
    scan: Duration | None = None
    retention: Duration = "180d"
    max_ahead: Duration = "1h"
    http: Http = Http()
    sensors: dict[str, SensorConfig] = Field(default_factory=dict)

    @field_validator("scan", "retention")
    @classmethod
    def _not_zero(cls, text: str) -> str:
        if parse_duration(text) < SECOND // 100:
            raise ValueError("that is too short")
        return text

    @property
    def link_name(self) -> str:
        return next((name for name in LINKS if getattr(self, name, None)), "")

    @property
    def link(self) -> LinkSettings | None:
        return getattr(self, self.link_name, None)

    def make_link(self) -> Link | None:
        return self.link.link(self.reads, self.writes) if self.link else None

    def of(self, name: str) -> SensorConfig:
        return self.sensors.get(name, SensorConfig())

    def scans(self, name: str) -> bool:
        return self.link is not None and self.of(name).source == "link"

    @property
    def reads(self) -> list[str]:
        labs = [each.lab for each in self.sensors.values() if each.lab]
        of_labs = [address for lab in labs for address in (lab.value, lab.sampled_at) if address]
        return list(dict.fromkeys([*(self.link.tags.values() if self.link else ()), *of_labs]))

    @property
    def writes(self) -> list[tuple[str, str]]:
        """Each field that is published, with its address."""
        tables = [each.publish.addresses for each in self.sensors.values() if each.publish]
        return [pair for table in tables for pair in table.items()]


def read_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    values = read_toml(path)
    _refuse_secrets(values, path)
    tables: dict[str, Any] = dict.fromkeys(LINKS, (None, None))
    for name in LINKS.keys() & values.keys():  # So only the link in use needs its library.
        tables[name] = getattr(import_extra(f"softgauge.live.links.{name}", "live"), LINKS[name]), ...
    model = create_model("Config", __base__=Config, **tables)
    config = validated(model, values, str(path)).under(path.parent)
    if finding := _contradiction(config):
        raise UserError(f"{path}: {finding}")
    return config


def _refuse_secrets(values: dict[str, object], path: Path) -> None:
    """Before validation, whose messages repeat the values."""
    variables = {name: f"{name.upper()}_PASSWORD" for name in LINKS} | {"http": "TOKEN"}
    for name, variable in variables.items():
        table = values.get(name)
        if not isinstance(table, dict):
            continue
        # A line added at the end of the file can land among the tags, and would be used as an address.
        keys = {*table, *(tags if isinstance(tags := table.get("tags"), dict) else ())}
        if keys & {"password", "token"} or "@" in f"{table.get('url')}{table.get('host')}":
            raise UserError(
                f"{path}: [{name}] holds a secret. Take it out, and put it in the environment variable "
                f"SOFTGAUGE_{variable}."
            )


def _contradiction(config: Config) -> str | None:
    if len(given := [f"[{name}]" for name in LINKS if getattr(config, name)]) > 1:
        both = " and ".join(given[:2])
        return f"it has both {both}. A service has one link; run a second service for the other."
    for name, each in config.sensors.items():
        if (each.publish or each.lab) and not config.scans(name):
            links = " or ".join(f"[{link}]" for link in LINKS)
            return f"sensors.{name} has publish or lab, but is not scanned. Add {links} for it."
        if each.publish and each.publish.dry_tph and not each.tonnage:
            return f"sensors.{name} publishes dry_tph. Add [sensors.{name}.tonnage]."
        if each.lab and (each.lab.sampled_at is None) == (each.lab.delay is None):
            return f"sensors.{name}.lab needs the sampling time. Give either sampled_at or delay."
    read = {config.link.source(address) for address in config.reads if config.link}
    for address, count in Counter(address for _, address in config.writes).items():
        if count > 1 or address in read:
            return f"{address!r} is written to, and is also used elsewhere. Give each output its own address."
    return None
