"""A session with an OPC UA server: its security and login, node ids, statuses and history."""

import asyncio
import datetime as dt
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies
from asyncua.ua import MessageSecurityMode, NodeId, StatusCode
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaError, UaStatusCodeError
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from softgauge.connections import LoginRefused, Unsafe
from softgauge.connections.archive import (
    MICROSECOND,
    NO_ENTRIES,
    Archive,
    ArchiveSettings,
    Entries,
    PageTooLarge,
    Refused,
)
from softgauge.connections.certificates import application_uri, make_certificate, read_certificate, read_key
from softgauge.core.errors import UserError
from softgauge.core.times import LONG_AGO, NEVER

_REFUSED_LOGINS = (
    StatusCodes.BadUserAccessDenied,
    StatusCodes.BadIdentityTokenRejected,
    StatusCodes.BadIdentityTokenInvalid,
)
_SESSION_MS = 60_000
"""A PLC has few sessions, and those of a killed service should soon be free again."""
_NOT_RECORDED = (
    StatusCodes.BadHistoryOperationUnsupported,
    StatusCodes.BadServiceUnsupported,
    StatusCodes.BadNotReadable,
    StatusCodes.BadNoData,
)
"""How servers answer for a node that has no history."""
_TOO_LARGE = (
    StatusCodes.BadResponseTooLarge,
    StatusCodes.BadEncodingLimitsExceeded,
    StatusCodes.BadTooManyOperations,
)
_NO_BOUND = (StatusCodes.BadBoundNotFound, StatusCodes.BadBoundNotSupported)
"""These mark the ends of a request, and nothing that was recorded."""
_MOST_CONTINUATIONS = 200
"""In a row without a later value. A server that needs more is taken to be going round in circles."""
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)

# Failures are reported as errors, which the library would print again in its own words.
logging.getLogger("asyncua").addHandler(logging.NullHandler())


class OpcUaSettings(ArchiveSettings):
    """The table [opcua]."""

    table = "opcua"
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = "Basic256Sha256"
    server_certificate: Path | None = None
    certificate: Path = Path("softgauge-client.der")
    private_key: Path = Path("softgauge-client.pem")
    plain_password: bool = False
    """Whether the password may be sent readably, if the server asks for that."""

    @property
    def advice(self) -> str:
        trust = f"Check that `opcua.server_certificate=` is its own, and that it trusts {self.certificate}."
        return super().advice if self.security == "none" else f"{super().advice} {trust}"

    @asynccontextmanager
    async def archive(self, timeout_s: float, password: str | None) -> AsyncIterator[Archive]:
        async with Connector(self, password).session(timeout_s) as client:
            yield OpcUaArchive(client, await client.get_namespace_array())


class _DiscreetClient(Client):
    """A client that hides its password. asyncua takes the server's first policy, even that of plain text."""

    plain_password = False

    def server_policy(self, token_type: ua.UserTokenType) -> ua.UserTokenPolicy:
        plain = security_policies.SecurityPolicyNone.URI
        self._policy_ids = sorted(
            self._policy_ids,
            key=lambda policy: (policy.SecurityPolicyUri or self.security_policy.URI) == plain,
        )
        policy = super().server_policy(token_type)
        sent_plain = token_type == ua.UserTokenType.UserName and policy.SecurityPolicyUri == plain
        encrypted = self.security_policy.Mode == MessageSecurityMode.SignAndEncrypt
        if sent_plain and not encrypted and not self.plain_password:
            raise Unsafe(
                "The server asks for the password as plain text.",
                'Set `opcua.security="encrypt"`.',
                "Or set `opcua.plain_password=True` to let anyone on the network read it.",
            )
        return policy


class Connector:
    """Opens sessions with one server. Making it checks the settings, and reads the password and the keys."""

    def __init__(self, config: OpcUaSettings, password: str | None = None) -> None:
        if not config.url.startswith("opc.tcp://"):
            raise UserError(f"`opcua.url=` is {config.url!r}.", "Write it like opc.tcp://plc.example:4840.")
        self.config = config
        self._password = password or config.password()
        self._security = None if config.security == "none" else _security(config)
        self._uri = application_uri(config.certificate) if self._security else "urn:softgauge:client"

    @asynccontextmanager
    async def session(self, timeout_s: float) -> AsyncIterator[Client]:
        """A client that is logged in while the block runs. `timeout_s` is for each request."""
        config = self.config
        client = _DiscreetClient(config.url, timeout=timeout_s, watchdog_intervall=timeout_s)
        client.name = client.description = "softgauge"
        client.application_uri = self._uri
        client.session_timeout = _SESSION_MS
        if config.username and self._password:
            client.set_user(config.username)
            client.set_password(self._password)
            client.plain_password = config.plain_password
        if self._security:
            await client.set_security(**self._security)
        try:
            try:
                await client.connect()
            except UaStatusCodeError as error:
                if config.username and error.code in _REFUSED_LOGINS:
                    raise LoginRefused(StatusCode(error.code).name) from None
                raise
            yield client
        finally:
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), 1)
            client.disconnect_socket()


class OpcUaArchive(Archive):
    """Reads raw values with the service HistoryRead (OPC UA Part 11, 6.5.3)."""

    def __init__(self, client: Client, namespaces: list[str]) -> None:
        super().__init__()
        self._client = client
        self._namespaces = namespaces

    async def page(self, address: str, start: int, end: int, size: int) -> Entries:
        """Continuation points are followed only until there is a value beyond `start`."""
        node = in_session(parse_node_id(address), self._namespaces)
        if node is None:
            raise Refused("the server lacks its namespace")
        details = ua.ReadRawModifiedDetails(False, _as_datetime(start), _as_datetime(end), size, False)
        page, point = await self._request(node, details)
        answer = page
        for continuations in count():
            if not point or (page.times > start if start < end else page.times <= start).any():
                break
            if continuations == _MOST_CONTINUATIONS:
                raise Refused("the server promises more values, but gives none")
            previous = answer
            answer, point = await self._request(node, details, point)
            if (
                len(answer)
                and answer.values.tolist() == previous.values.tolist()
                and start == answer.times[-1]
            ):
                break  # It cannot get past the values of one time.
            if start in page.times and (answer.times > start).any():
                # Only the values of that time are taken, since the next may have been lost on the way.
                page = Entries.joined(page, answer[answer.times == start])
                break
            page = Entries.joined(page, answer)
        if point:  # A session may hold only a few. asyncua's server sends values even now.
            with suppress(Refused):
                await self._request(node, replace(details, NumValuesPerNode=1), point, release=True)
        return page

    async def now(self) -> int:
        return _as_time(await self._client.get_node(ObjectIds.Server_ServerStatus_CurrentTime).read_value())

    async def _request(
        self,
        node: NodeId,
        details: ua.ReadRawModifiedDetails,
        point: bytes | None = None,
        release: bool = False,
    ) -> tuple[Entries, bytes | None]:
        """One answer's entries, and its continuation point."""
        wanted = ua.HistoryReadValueId(node, ContinuationPoint=point)
        request = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, [wanted])
        try:
            (result,) = await self._client.uaclient.history_read(request)
            result.StatusCode.check()
        except UaStatusCodeError as error:
            if error.code in _NOT_RECORDED:
                return NO_ENTRIES, None
            kind = PageTooLarge if error.code in _TOO_LARGE else Refused
            raise kind(status_fault(StatusCode(error.code))) from None
        times = []
        values = []
        for entry in getattr(result.HistoryData, "DataValues", None) or ():
            stamp = entry.SourceTimestamp or entry.ServerTimestamp
            fault = status_fault(entry.StatusCode)
            if stamp and not (fault and entry.StatusCode.value in _NO_BOUND):
                times.append(_as_time(stamp))
                values.append(None if fault or entry.Value is None else plain_value(entry.Value))
        return Entries.of(times, values), result.ContinuationPoint


def _as_datetime(time: int) -> Any:
    return _EPOCH + dt.timedelta(microseconds=time // MICROSECOND)


def _as_time(stamp: dt.datetime) -> int:
    """OPC UA's dates run from 1601 to 9999, which is more than nanoseconds can count."""
    return min(max((stamp - _EPOCH) // dt.timedelta.resolution * MICROSECOND, LONG_AGO), NEVER)


def status_fault(status: StatusCode | None) -> str | None:
    """Why a value or an operation with this status is no good, or None if it is good."""
    return None if status is None or status.is_good() else f"the server answers {status.name}"


def plain_value(variant: ua.Variant) -> object:
    """The number, Boolean or text that a variant holds."""
    value = variant.Value
    return value.Text if isinstance(value, ua.LocalizedText) else value


def in_session(given: NodeId, namespaces: list[str]) -> NodeId | None:
    """A node id with its namespace's index in this session, or None if the server lacks that namespace."""
    index = given.NamespaceIndex
    if uri := getattr(given, "NamespaceUri", None):
        uri = uri if uri in namespaces else unquote(uri)
        index = ua.Int16([*namespaces, uri].index(uri))
    return NodeId(given.Identifier, index) if index < len(namespaces) else None


def parse_node_id(address: str) -> NodeId:
    """The node id that the user typed."""
    with suppress(UaError):
        node = NodeId.from_string(address)
        if not getattr(node, "ServerIndex", 0):
            return node
    raise UserError(
        f"{address!r} is not an OPC UA node id on this server.",
        "Write it like nsu=urn:plc;s=Pump.Current, or ns=2;s=Pump.Current.",
    )


def _security(config: OpcUaSettings) -> dict[str, Any]:
    """The arguments of `Client.set_security`. The files go in as DER, or asyncua would go by their names."""
    if config.server_certificate is None:
        raise UserError(
            "There is no `opcua.server_certificate=`, so the server cannot be told from an impostor.",
            "Export its certificate and give the path.",
            'Or set `opcua.security="none"` to connect without any protection.',
        )
    server_certificate = read_certificate(config.server_certificate)
    make_certificate(config.certificate, config.private_key)
    key = read_key(config.private_key)
    return {
        "policy": getattr(security_policies, f"SecurityPolicy{config.policy}"),
        "certificate": read_certificate(config.certificate).public_bytes(Encoding.DER),
        "private_key": key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
        "server_certificate": server_certificate.public_bytes(Encoding.DER),
        "mode": MessageSecurityMode.Sign if config.security == "sign" else MessageSecurityMode.SignAndEncrypt,
    }
