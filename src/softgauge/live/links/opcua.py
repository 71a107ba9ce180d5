"""The link to an OPC UA server. Each scan reads the nodes, so there is no subscription to go stale."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.node import Node
from asyncua.common.ua_utils import data_type_to_variant_type, get_base_data_type
from asyncua.crypto import security_policies
from asyncua.ua import MessageSecurityMode, NodeId, StatusCode, VariantType
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaError, UaStatusCodeError
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from softgauge.core.errors import UserError
from softgauge.live.links import TIMEOUT_S, Link, LinkSettings, LoginRefused, Unsafe, Value, Writes
from softgauge.live.links.certificates import application_uri, make_certificate, read_certificate, read_key

QUALITY_CODES = {"good": 192, "uncertain": 64, "bad": 0}
"""As in classic OPC, which control engineers know by heart."""

_LIMIT_NODES = {
    "read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "write": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
}
_MOST_NODES = 1000
"""In one request, whatever the server allows, so that each is answered within the timeout."""
_UNSTATED_LIMIT = 100
"""The nodes in one request to a server that states no limit. It is halved if that proves too many."""
_REFUSED_LOGINS = (
    StatusCodes.BadUserAccessDenied,
    StatusCodes.BadIdentityTokenRejected,
    StatusCodes.BadIdentityTokenInvalid,
)
_SESSION_MS = 60_000
"""A PLC has few sessions, and those of a killed service should soon be free again."""
_REALS = {"Float", "Double"}
_NUMBERS = _REALS | {"Int16", "UInt16", "Int32", "UInt32", "Int64", "UInt64"}
_FIELD_TYPES = {"quality": _NUMBERS | {"Byte", "Boolean", "String"}, "heartbeat": _NUMBERS}
"""The types of node that these fields can be written to. All others need `_REALS`."""
_ABSTRACT_TYPES: dict[object, str] = {
    ObjectIds.BaseDataType: "Double",
    ObjectIds.Number: "Double",
    ObjectIds.Integer: "Int32",
    ObjectIds.UInteger: "UInt32",
}
"""Data types that take any of their subtypes, each with the one that is written by default."""
_CASTS: dict[str, type] = {"Float": float, "Double": float, "Boolean": bool, "String": str}


class OpcUa(LinkSettings):
    """The table [opcua]."""

    url: str
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = "Basic256Sha256"
    server_certificate: Path | None = None
    certificate: Path = Path("softgauge-client.der")
    private_key: Path = Path("softgauge-client.pem")
    plain_password: bool = False
    """Whether the password may be sent readably, if the server asks for that."""

    def link(self, reads: Sequence[str], writes: Writes) -> Link:
        return OpcUaLink(self, reads, writes)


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


class OpcUaLink(Link):
    """Reads and writes nodes by their ids, within the server's limits on a request."""

    def __init__(self, config: OpcUa, reads: Sequence[str], writes: Writes) -> None:
        super().__init__(config.url)
        if not config.url.startswith("opc.tcp://"):
            raise UserError(f"`opcua.url=` is {config.url!r}.", "Write it like opc.tcp://plc.example:4840.")
        self.config = config
        self.reads = reads
        self.writes = writes
        self.given = {address: _node_id(address) for address in [*reads, *(address for _, address in writes)]}
        """By address, its node id as the user wrote it."""
        self.password = config.password("SOFTGAUGE_OPCUA_PASSWORD")
        self.uri = "urn:softgauge:client"
        self.security = None if config.security == "none" else _security(config)
        if self.security:
            self.uri = application_uri(config.certificate)
            self.check_advice = (
                " Check also that `opcua.server_certificate=` is its own, and that it trusts "
                f"{config.certificate}."
            )
        self.client: Client | None = None
        """None unless a session is up and unbroken."""
        self.nodes: dict[str, NodeId] = {}
        """By address, its node id with the namespace index of this session."""
        self._types: dict[str, str] = {}
        """By address, the name of the variant type to write, for each output that is fit for its field."""
        self._limits: dict[str, int] = {}
        """The most nodes in a read, and in a write."""

    async def session(self) -> None:
        client = await self._new_client()
        self._broken = asyncio.Future[None]()
        try:
            try:
                await client.connect()
            except UaStatusCodeError as error:
                if self.config.username and error.code in _REFUSED_LOGINS:
                    raise LoginRefused(StatusCode(error.code).name) from None
                raise
            self.nodes = {}
            self._types = {}
            self._limits = {service: await _limit(client, node) for service, node in _LIMIT_NODES.items()}
            await self._look_up(client)
            self.client = client
            self.connected()
            await self._broken  # This raises the error of a failed read or write.
        finally:
            self.client = None
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), 1)
            client.disconnect_socket()

    async def read(self) -> dict[str, object] | None:
        client = self.client
        if client is None:
            return None
        addresses = [address for address in self.reads if address in self.nodes]
        values = {}
        try:
            answers = await self.read_nodes(client, [self.nodes[address] for address in addresses])
            for address, answer in zip(addresses, answers, strict=True):
                fault = _fault(answer.StatusCode)
                self.report(address, fault)
                if fault is None and answer.Value is not None:
                    value = answer.Value.Value
                    values[address] = value.Text if isinstance(value, ua.LocalizedText) else value
            await self._look_up(client)  # A server may come up before its nodes do.
        except Exception as error:
            self._end_session(client, error)
            return None
        return values

    async def read_nodes(self, client: Client, nodes: Sequence[NodeId]) -> list[ua.DataValue]:
        """The nodes' values, which the server may take from a cache that is up to half a scan old."""

        async def request(batch: Sequence[Any]) -> list[ua.DataValue]:
            # With an age of zero, a gateway would have to fetch every value from its device there and then.
            return await client.uaclient.read(
                ua.ReadParameters(MaxAge=500 * self.scan_s, NodesToRead=[*batch])
            )

        return await self._in_batches(
            "read", [ua.ReadValueId(node, AttributeIds.Value) for node in nodes], request
        )

    async def write(self, values: Sequence[tuple[str, Value]], time: str) -> set[str]:
        client = self.client
        if client is None:
            return set()
        writes = {
            address: ua.WriteValue(
                self.nodes[address], AttributeIds.Value, None, _data(value, self._types[address])
            )
            for address, value in values
            if address in self._types and address in self.nodes
        }
        try:
            statuses = await self._in_batches(
                "write", list(writes.values()), lambda batch: client.uaclient.write(ua.WriteParameters(batch))
            )
        except Exception as error:
            self._end_session(client, error)
            return set()
        for address, status in zip(writes, statuses, strict=True):
            self.report(address, _fault(status))
        return writes.keys() - self.faults.keys()

    def identity(self, address: str) -> object:
        return self.nodes.get(address, address)

    async def _in_batches(
        self, service: str, items: list[Any], request: Callable[[list[Any]], Awaitable[list[Any]]]
    ) -> list[Any]:
        """The answer to each item, from as many requests as the server's limit takes."""
        answers: list[Any] = []
        while batch := items[len(answers) :][: self._limits[service]]:
            try:
                answers += [answer for _, answer in zip(batch, await request(batch), strict=True)]
            except UaStatusCodeError as error:
                if error.code != StatusCodes.BadTooManyOperations or len(batch) == 1:
                    raise
                self._limits[service] = len(batch) // 2
        return answers

    def _end_session(self, client: Client, error: Exception) -> None:
        if client is self.client and not self._broken.done():
            self.client = None
            self._broken.set_exception(error)

    async def _new_client(self) -> Client:
        config = self.config
        client = _DiscreetClient(config.url, timeout=TIMEOUT_S, watchdog_intervall=TIMEOUT_S)
        client.name = client.description = "softgauge"
        client.application_uri = self.uri
        client.session_timeout = _SESSION_MS
        if config.username and self.password:
            client.set_user(config.username)
            client.set_password(self.password)
            client.plain_password = config.plain_password
        if self.security:
            await client.set_security(**self.security)
        return client

    async def _look_up(self, client: Client) -> None:
        """Find the nodes, and the outputs' types, that are not known yet."""
        if len(self.nodes) < len(self.given):
            namespaces = await client.get_namespace_array()
            nodes = {address: self._resolve(address, namespaces) for address in self.given}
            self.nodes = {address: node for address, node in nodes.items() if node}
        for field, address in self.writes:
            if address in self.nodes and address not in self._types:
                self.report(address, await self._check_output(client, field, address))

    def _resolve(self, address: str, namespaces: list[str]) -> NodeId | None:
        """The address's node id in this session, or None if the server lacks its namespace.

        Only a namespace's URI lasts: its index may differ in each session (OPC UA Part 3, 5.2.2). So for an
        address with an index, `memory` keeps the URI that the index first stood for.
        """
        given = self.given[address]
        index = given.NamespaceIndex
        uri = getattr(given, "NamespaceUri", None)
        memory_key = f"{self.place} {address}"
        if uri:
            uri = uri if uri in namespaces else unquote(uri)
            if uri in namespaces:
                return NodeId(given.Identifier, ua.Int16(namespaces.index(uri)))
        elif index < len(namespaces):
            uri = self.memory.setdefault(memory_key, namespaces[index])
            if uri == namespaces[index]:
                return NodeId(given.Identifier, index)
            raise Unsafe(
                f"On the server, ns={index} was {uri} and is now {namespaces[index]}, so nothing is read "
                "or written.",
                "Name the namespace that you mean in each address, like "
                f"nsu={quote(uri, ':/')};{NodeId(given.Identifier).to_string()}.",
            )
        self.report(address, f"the server has no namespace {uri or self.memory.get(memory_key, index)}")
        return None

    async def _check_output(self, client: Client, field: str, address: str) -> str | None:
        """Learn which type to write to the node, or return why it cannot take this field."""
        if list(self.nodes.values()).count(self.nodes[address]) > 1:
            return "another address names the same node"
        node = client.get_node(self.nodes[address])
        allowed = _FIELD_TYPES.get(field, _REALS)
        try:
            kind = await _type_to_write(client, node, allowed)
            writable = ua.AccessLevel.CurrentWrite in await node.get_user_access_level()
        except UaStatusCodeError as error:
            return _fault(StatusCode(error.code))
        if kind not in allowed:
            return f"it is {kind}, but {field} needs {' or '.join(sorted(allowed))}"
        if not writable:
            return "this user may not write to it"
        self._types[address] = kind
        return None


async def _type_to_write(client: Client, node: Node, allowed: set[str]) -> str:
    """A node of an abstract type keeps that of its present value if that will do, as some servers insist."""
    data_type = await get_base_data_type(client.get_node(await node.read_data_type()))
    default = _ABSTRACT_TYPES.get(data_type.nodeid.Identifier)
    if default is None:
        return (await data_type_to_variant_type(data_type)).name
    present = (await node.read_data_value(raise_on_bad_status=False)).Value
    return present.VariantType.name if present and present.VariantType.name in allowed else default


async def _limit(client: Client, node: int) -> int:
    """The limit that a node states. The node is optional, and zero means that there is no limit."""
    with suppress(UaStatusCodeError):
        return min(await client.get_node(node).read_value() or _UNSTATED_LIMIT, _MOST_NODES)
    return _UNSTATED_LIMIT


def _fault(status: StatusCode | None) -> str | None:
    return None if status is None or status.is_good() else f"the server answers {status.name}"


def _data(value: Value, kind: str) -> ua.DataValue:
    """The value in the node's own type, with no status and no time stamps: PLCs refuse anything else."""
    if isinstance(value, str) and kind != "String":
        value = QUALITY_CODES[value]
    cast = _CASTS.get(kind, int)
    return ua.DataValue(ua.Variant(cast(value), VariantType[kind]), None)


def _node_id(address: str) -> NodeId:
    with suppress(UaError):
        node = NodeId.from_string(address)
        if not getattr(node, "ServerIndex", 0):
            return node
    raise UserError(
        f"{address!r} is not an OPC UA node id on this server.",
        "Write it like nsu=urn:plc;s=Pump.Current, or ns=2;s=Pump.Current.",
    )


def _security(config: OpcUa) -> dict[str, Any]:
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
