"""PI Web API: the recorded values of points in a PI Data Archive, with a password or Windows' sign-in."""

import base64
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import numpy as np
import spnego
from spnego.exceptions import SpnegoError

from softgauge.connections import LoginRefused, Unsafe, tls_context
from softgauge.connections.archive import Archive, ArchiveSettings, Entries, PageTooLarge, Refused
from softgauge.core.errors import UserError
from softgauge.core.times import SECOND

_FIELDS = "Items.Timestamp;Items.Value;Items.Good;Items.Questionable;Items.Errors"


class PiSettings(ArchiveSettings):
    """The table [pi]. A tag's address is the name of its point."""

    table = "pi"
    server: str
    """The Data Archive's name."""
    server_certificate: Path | None = None
    """The web server's or its authority's, if this computer does not trust it already."""

    @property
    def advice(self) -> str:
        return f"{super().advice} To trust its certificate, give it as `pi.server_certificate=`."

    @asynccontextmanager
    async def archive(self, timeout_s: float, password: str | None) -> AsyncIterator[Archive]:
        if not self.url.startswith(("https://", "http://")):
            raise UserError(f"`pi.url=` is {self.url!r}.", "Write it like https://pi.example/piwebapi.")
        login: httpx.Auth | None = None
        if self.url.startswith("https://"):
            password = password or self.password()
            login = httpx.BasicAuth(self.username, password or "") if self.username else _WindowsSignIn()
        elif self.username:
            raise Unsafe("Over http://, anyone on the network could read the password.", "Use https://.")
        trusted = tls_context(self.server_certificate)
        # The office's proxy, which the environment may name, is not the way to the plant.
        async with httpx.AsyncClient(
            base_url=self.url, auth=login, verify=trusted, timeout=timeout_s, trust_env=False
        ) as client:
            archive = PiArchive(client, self.server)
            await archive.now()  # This proves the address and the login.
            yield archive


class _WindowsSignIn(httpx.Auth):
    """HTTP Negotiate (RFC 4559), as the user who is signed in to this computer."""

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        challenge = _challenge((yield request))
        if challenge is None:
            return
        with suppress(SpnegoError):  # This user has no sign-in, so the refusal stands.
            context = spnego.client(hostname=request.url.host, service="HTTP")
            while (
                challenge is not None and not context.complete and (token := context.step(challenge or None))
            ):
                request.headers["Authorization"] = f"Negotiate {base64.b64encode(token).decode()}"
                challenge = _challenge((yield request)) or None


def _challenge(response: httpx.Response) -> bytes | None:
    """The token, which may be empty, with which the server asks to negotiate. None if it does not."""
    for offer in response.headers.get_list("www-authenticate", split_commas=True):
        scheme, _, token = offer.partition(" ")
        if response.status_code == httpx.codes.UNAUTHORIZED and scheme.lower() == "negotiate":
            return base64.b64decode(token)
    return None


class PiArchive(Archive):
    """Reads through the API's actions Point GetByPath and Stream GetRecorded."""

    def __init__(self, client: httpx.AsyncClient, server: str) -> None:
        super().__init__()
        self._client = client
        self._server = server
        self._web_ids: dict[str, str] = {}

    async def page(self, address: str, start: int, end: int, size: int) -> Entries:
        if address not in self._web_ids:
            point = (await self._get("points", path=f"\\\\{self._server}\\{address}")).json()
            self._web_ids[address] = quote(point["WebId"], safe="")
            self.units[address] = point.get("EngineeringUnits") or ""
        response = await self._get(
            f"streams/{self._web_ids[address]}/recorded",
            startTime=_time_text(start),
            endTime=_time_text(end),
            boundaryType="Inside",
            maxCount=size,
            selectedFields=_FIELDS,
        )
        items = response.json()["Items"]
        for item in items:
            if item.get("Errors"):  # The server failed after it had begun to answer.
                raise Refused(f"the server answers {item['Errors']!s:.200}")
        times = np.array([item["Timestamp"].removesuffix("Z") for item in items], "datetime64[ns]")
        return Entries.of(times.view(np.int64), list(map(_reading, items)))

    async def now(self) -> int:
        response = await self._get("")
        return int(parsedate_to_datetime(response.headers["date"]).timestamp()) * SECOND

    async def _get(self, route: str, **query: str | int) -> httpx.Response:
        response = await self._client.get(route, params=query)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise LoginRefused("HTTP 401")
        is_json = "json" in response.headers.get("content-type", "")
        if not response.is_success:
            errors = " ".join(response.json().get("Errors", ())) if is_json else ""
            kind = PageTooLarge if "maxCount" in errors else Refused
            raise kind(f"the server answers {response.status_code} {errors or response.reason_phrase:.200}")
        if not is_json:
            raise Refused("what answers there is not PI Web API")
        return response


def _time_text(time: int) -> str:
    return f"{np.datetime64(time, 'ns').astype('datetime64[us]')}Z"


def _reading(item: dict[str, Any]) -> object:
    """A digital state counts by its name. The system's states, such as I/O Timeout, are no readings."""
    value = item.get("Value")
    if not item.get("Good") or item.get("Questionable"):
        return None
    if isinstance(value, dict):
        return None if value.get("IsSystem") else value.get("Name")
    return value
