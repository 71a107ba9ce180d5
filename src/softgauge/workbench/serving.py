"""A fit's live service: its configuration, which no other fit's page changes, and whether it runs."""

import json
import socket
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import tomlkit

from softgauge.core.errors import UserError
from softgauge.core.signals import fold_tag
from softgauge.history.reader import StateFolder
from softgauge.history.schema import FILE
from softgauge.history.timebase import Pace
from softgauge.live.config import Http, read_config
from softgauge.live.presence import Presence
from softgauge.live.service import make_setups
from softgauge.live.serving.served import Setup
from softgauge.workbench.controls import put
from softgauge.workbench.fits import KeptFit, kept_fits
from softgauge.workbench.forms import PORT
from softgauge.workbench.processes import Process
from softgauge.workbench.toml_file import EDITING, TomlFile

SIGN_OFF_S = 15
"""Time for the service to tell the plant that its estimate is bad from now on."""
_TABLES = ("opcua.tags", "http", "sensors.*.publish")
_PORTS_TRIED = 200


@dataclass(frozen=True)
class Service:
    fit: KeptFit

    @property
    def name(self) -> str:
        return self.fit.sensor_folder.name

    @property
    def process(self) -> Process:
        """Of a service that the workbench started."""
        return self.fit.service_process

    @property
    def presence(self) -> Presence | None:
        """Of a service that is up, whoever started it."""
        return Presence.found_in(self._state.path)

    @property
    def running(self) -> bool:
        return bool(self.process.running or self.presence)

    @property
    def has_run(self) -> bool:
        return (self._state.path / FILE).exists()

    @property
    def config(self) -> TomlFile:
        """`live.toml` is the file of the first fit to be set up, which it names. The others have numbers."""
        numbered = self._file(f"live-{self.fit.number}.toml")
        first = self._file("live.toml")
        taken = first.path.exists() and self.name not in first.read().get("sensors", ())
        return numbered if taken or numbered.path.exists() else first

    def others(self) -> list["Service"]:
        return [Service(fit) for fit in kept_fits(self.fit.workspace) if fit != self.fit]

    def values(self) -> dict[str, Any]:
        return self.config.read() if self.config.path.exists() else self._inherited().unwrap()

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        if self.running:
            raise UserError(f"Fit {self.fit.number} is live with these settings. Stop it to change them.")
        with EDITING:
            config = self.config
            document = tomlkit.parse(config.text()) if config.read() else self._inherited()
            yield document
            document.setdefault("sensors", tomlkit.table(True)).setdefault(self.name, {})
            config.write(document)

    def setups(self) -> list[Setup]:
        return make_setups([self.fit.sensor_folder], read_config(self.config.path), None, Pace())

    def outputs(self) -> dict[str, str]:
        """By address, the fields that it writes while it runs."""
        if presence := self.presence:
            return presence.outputs
        published = self.values().get("sensors", {}).get(self.name, {}).get("publish", {})
        return {str(address): field for field, address in published.items()}

    def free_port(self) -> int:
        """The first from the usual one on that no program listens on, and no other fit's file has."""
        reserved = [PORT.stored(other.config.read()) for other in self.others()]
        for port in range(Http().port, Http().port + _PORTS_TRIED):
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                if port not in reserved:
                    return port
        raise UserError("Fill in `port=` with one that is free.")

    def health(self) -> str | None:
        """`ok` or `degraded`, as the service says. None if it is not up, or cannot be asked from here."""
        if presence := self.presence:
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with (
                suppress(OSError, ValueError),
                without_proxy.open(f"{presence.page}health", timeout=2) as reply,
            ):
                return json.load(reply)["status"]
        return None

    def sensor_in_service(self) -> str:
        """Its id. That is not the fit's, once a retrained one has been swapped in."""
        with self._state.reading() as history:
            return history.fact("active")

    @property
    def _state(self) -> StateFolder:
        return StateFolder.of(self.fit.sensor_folder, None)

    def _file(self, name: str) -> TomlFile:
        return TomlFile(self.fit.workspace.folder / name, _TABLES)

    def _inherited(self) -> tomlkit.TOMLDocument:
        """The server and inputs that were set last. Outputs and port pass only to the same target."""
        set_up = [other for other in self.others() if other.config.path.exists()]
        set_up.sort(key=lambda other: other.config.path.stat().st_mtime_ns, reverse=True)
        target = fold_tag(self.fit.asked["target"])
        alike = [other for other in set_up if fold_tag(other.fit.asked["target"]) == target]
        source = next((other.config for other in (*alike, *set_up)), self._file("live.toml"))
        sensors = source.read().get("sensors", {})
        document = tomlkit.parse(source.text())
        document.pop("sensors", None)
        if alike:
            document["sensors"] = {self.name: sensors.get(alike[0].name, {})}
        else:
            put(document, PORT.path, None)
        return document
