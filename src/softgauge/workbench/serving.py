"""A fit's live service: its configuration, which no other fit's page changes, and whether it runs."""

import json
import socket
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import tomlkit

from softgauge.core.errors import UserError
from softgauge.core.samples import fold_tag
from softgauge.history.reading import Presence, StateFolder
from softgauge.history.timebase import Pace
from softgauge.live.config import Http, Setup, read_config
from softgauge.live.service import make_setups
from softgauge.workbench.controls import CONTROLS, Table, put
from softgauge.workbench.files import EDITING, TomlFile
from softgauge.workbench.fits import StoredFit, stored_fits

SIGN_OFF_S = 15
"""Time for a service that is stopping to tell the plant that its estimate is bad from now on."""
PORT = CONTROLS["http.port"]
_PORTS_TRIED = 200
_TABLES = "opcua.tags", "http", "sensors.*.publish"


@dataclass(frozen=True)
class Service:
    """`softgauge serve` for one fit, whether the workbench started it, the user did, or nobody has yet."""

    fit: StoredFit

    @property
    def presence(self) -> Presence | None:
        """The mark of a service that is up, whoever started it."""
        return Presence.found_in(self._state.path)

    @property
    def running(self) -> bool:
        return bool(self.fit.service_process.running or self.presence)

    @property
    def has_run(self) -> bool:
        return self._state.has_history

    @property
    def config(self) -> TomlFile:
        """`live.toml` belongs to the first fit to be set up, which it names. Others have `live-N.toml`."""
        numbered = self._file(f"live-{self.fit.number}.toml")
        first = self._file("live.toml")
        is_taken = first.path.exists() and self.fit.name not in first.read().get("sensors", ())
        return numbered if is_taken or numbered.path.exists() else first

    def others(self) -> list["Service"]:
        """The services of the other fits."""
        return [Service(fit) for fit in stored_fits(self.fit.workspace) if fit != self.fit]

    def values(self) -> Table:
        """Its configuration or, until it has one, what it would start from."""
        return self.config.read() if self.config.path.exists() else self._inherited().unwrap()

    @property
    def server_url(self) -> str:
        return CONTROLS["opcua.url"].text(self.values())

    @contextmanager
    def editing(self) -> Iterator[Table]:
        """Its configuration, to change. Comments and keys that were written by hand stay."""
        if self.running:
            raise UserError(f"Fit {self.fit.number} is live with these settings.", "Stop it to change them.")
        with EDITING:
            config = self.config
            document = tomlkit.parse(config.text()) if config.read() else self._inherited()
            yield document
            document.setdefault("sensors", tomlkit.table(True)).setdefault(self.fit.name, {})
            config.write(document)

    def setups(self) -> list[Setup]:
        return make_setups([self.fit.sensor_folder], read_config(self.config.path), None, Pace())

    def outputs(self) -> dict[str, str]:
        """The fields that it writes to the plant while it runs, by address."""
        if presence := self.presence:
            return presence.outputs
        return {str(address): field for field, address in self.published().items()}

    def published(self) -> Table:
        """The addresses that its configuration gives, by field."""
        return self.values().get("sensors", {}).get(self.fit.name, {}).get("publish", {})

    def free_port(self) -> int:
        """The first port from the usual one on that no program listens on, and no other fit's file has."""
        reserved = [PORT.stored(other.config.read()) for other in self.others()]
        usual = Http().port
        for port in range(usual, usual + _PORTS_TRIED):
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                if port not in reserved:
                    return port
        raise UserError("Fill in `http.port=` with one that is free.")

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

    @property
    def _state(self) -> StateFolder:
        return StateFolder.of(self.fit.sensor_folder, None)

    def _file(self, name: str) -> TomlFile:
        return TomlFile(self.fit.workspace.folder / name, _TABLES)

    def _inherited(self) -> tomlkit.TOMLDocument:
        """A start from the service that was set up last, preferring one for the same target.

        The server and the inputs are always taken over. The outputs and the port need the same target.
        """

        def has_same_target(other: Service) -> bool:
            return fold_tag(other.fit.target) == fold_tag(self.fit.target)

        model = max(
            (other for other in self.others() if other.config.path.exists()),
            key=lambda other: (has_same_target(other), other.config.path.stat().st_mtime_ns),
            default=None,
        )
        source = model.config if model else self._file("live.toml")
        sensors = source.read().get("sensors", {})
        document = tomlkit.parse(source.text())
        document.pop("sensors", None)
        if model and has_same_target(model):
            document["sensors"] = {self.fit.name: sensors.get(model.fit.name, {})}
        else:
            put(document, PORT.path, None)
        return document
