"""The link to an OPC UA server. Each scan reads the nodes, so there is no subscription to go stale."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any
from urllib.parse import quote

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.node import Node
from asyncua.common.ua_utils import data_type_to_variant_type, get_base_data_type
from asyncua.ua import NodeId, StatusCode, VariantType
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaStatusCodeError

from softgauge.connections import TIMEOUT_S, Unsafe
from softgauge.connections.opcua import (
    Connector,
    OpcUaSettings,
    in_session,
    parse_node_id,
    plain_value,
    status_fault,
)
from softgauge.live.links import QUALITY_CODES, Link, LinkSettings, Value, Writes, kind_of

_LIMIT_NODES = {
    "read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "write": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
}
_MOST_NODES = 1000
"""In one request, whatever the server allows, so that each is answered within the timeout."""
_UNSTATED_LIMIT = 100
"""The nodes in one request to a server that states no limit. It is halved if that proves too many."""
_REALS = {"Float", "Double"}
_NUMBERS = _REALS | {"Int16", "UInt16", "Int32", "UInt32", "Int64", "UInt64"}
_SWITCHES = _NUMBERS | {"Byte", "Boolean"}
_FIELD_TYPES = {
    "quality": _SWITCHES | {"String"},
    "heartbeat": _NUMBERS,
    "switch": _SWITCHES,
    "real": _REALS,
}
"""The types of node that each kind of field can be written to."""
_ABSTRACT_TYPES: dict[object, str] = {
    ObjectIds.BaseDataType: "Double",
    ObjectIds.Number: "Double",
    ObjectIds.Integer: "Int32",
    ObjectIds.UInteger: "UInt32",
}
"""Data types that take any of their subtypes, each with the one that is written by default."""
_CASTS: dict[str, type] = {"Float": float, "Double": float, "Boolean": bool, "String": str}


class OpcUa(OpcUaSettings, LinkSettings):
    """The table [opcua]."""

    def link(self, reads: Sequence[str], writes: Writes) -> Link:
        return OpcUaLink(self, reads, writes)


class OpcUaLink(Link):
    """Reads and writes nodes by their ids, within the server's limits on a request."""

    keeps_history = True  # Until a session shows otherwise.

    def __init__(self, config: OpcUa, reads: Sequence[str], writes: Writes) -> None:
        super().__init__(config.url, config.advice)
        self.connector = Connector(config)
        self.reads = reads
        self.writes = writes
        self.given = {
            address: parse_node_id(address) for address in [*reads, *(address for _, address in writes)]
        }
        """By address, its node id as the user wrote it."""
        self.nodes: dict[str, NodeId] = {}
        """By address, its node id with the namespace index of this session."""
        self._types: dict[str, str] = {}
        """By address, the name of the variant type to write, for each output that is fit for its field."""
        self._limits: dict[str, int] = {}
        """The most nodes in a read, and in a write."""

    async def connect(self, stack: AsyncExitStack) -> Client:
        client = await stack.enter_async_context(self.connector.session(TIMEOUT_S))
        self.nodes = {}
        self._types = {}
        self._limits = {service: await _limit(client, node) for service, node in _LIMIT_NODES.items()}
        await self._look_up(client)
        self.keeps_history = await self._any_recorded(client)
        return client

    async def _read(self, client: Client) -> dict[str, object]:
        values = {}
        for address, answer in (await self._read_inputs(client, AttributeIds.Value)).items():
            self.report(address, status_fault(answer.StatusCode))
            if address not in self.faults and answer.Value is not None:
                values[address] = plain_value(answer.Value)
        await self._look_up(client)  # A server may come up before its nodes do.
        return values

    async def _read_inputs(self, client: Client, attribute: AttributeIds) -> dict[str, ua.DataValue]:
        nodes = {address: self.nodes[address] for address in self.reads if address in self.nodes}
        return dict(zip(nodes, await self.read_nodes(client, nodes.values(), attribute), strict=True))

    async def read_nodes(
        self, client: Client, nodes: Iterable[NodeId], attribute: AttributeIds = AttributeIds.Value
    ) -> list[ua.DataValue]:
        """The server may answer from a cache that is up to half a scan old.

        With an age of zero, a gateway would have to fetch every value from its device there and then.
        """
        return await self._in_batches(
            "read",
            [ua.ReadValueId(node, attribute) for node in nodes],
            lambda batch: client.uaclient.read(ua.ReadParameters(500 * self.scan_s, NodesToRead=batch)),
        )

    async def _write(self, client: Client, values: Sequence[tuple[str, Value]], time: str) -> set[str]:
        writes = {
            address: ua.WriteValue(
                self.nodes[address], AttributeIds.Value, None, _data(value, self._types[address])
            )
            for address, value in values
            if address in self._types and address in self.nodes
        }
        statuses = await self._in_batches(
            "write", list(writes.values()), lambda batch: client.uaclient.write(ua.WriteParameters(batch))
        )
        for address, status in zip(writes, statuses, strict=True):
            self.report(address, status_fault(status))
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

    async def _look_up(self, client: Client) -> None:
        """Find the nodes, and the outputs' types, that are not known yet."""
        if len(self.nodes) < len(self.given):
            namespaces = await client.get_namespace_array()
            nodes = {address: self._resolve(address, namespaces) for address in self.given}
            self.nodes = {address: node for address, node in nodes.items() if node}
        for field, address in self.writes:
            if address in self.nodes and address not in self._types:
                self.report(address, await self._check_output(client, field, address))

    async def _any_recorded(self, client: Client) -> bool:
        """Whether any node that is read has a history. One that has not come up yet may have."""
        answers = (await self._read_inputs(client, AttributeIds.AccessLevel)).values()
        levels = [answer.Value.Value for answer in answers if answer.Value and answer.Value.Value is not None]
        return not levels or any(level & ua.AccessLevel.HistoryRead.mask for level in levels)

    def _resolve(self, address: str, namespaces: list[str]) -> NodeId | None:
        """The address's node id in this session, or None if the server lacks its namespace.

        Only a namespace's URI lasts: its index may differ in each session (OPC UA Part 3, 5.2.2). So for an
        address with an index, `memory` keeps the URI that the index first stood for.
        """
        given = self.given[address]
        node = in_session(given, namespaces)
        index = given.NamespaceIndex
        uri = getattr(given, "NamespaceUri", None)
        memory_key = f"{self.place} {address}"
        if node is None:
            self.report(address, f"the server has no namespace {uri or self.memory.get(memory_key, index)}")
        elif not uri and self.memory.setdefault(memory_key, namespaces[index]) != namespaces[index]:
            first = self.memory[memory_key]
            raise Unsafe(
                f"On the server, ns={index} was {first} and is now {namespaces[index]}, so nothing is read "
                "or written.",
                "Name the namespace that you mean in each address, like "
                f"nsu={quote(first, ':/')};{NodeId(given.Identifier).to_string()}.",
            )
        return node

    async def _check_output(self, client: Client, field: str, address: str) -> str | None:
        """Learn which type to write to the node, or return why it cannot take this field."""
        if list(self.nodes.values()).count(self.nodes[address]) > 1:
            return "another address names the same node"
        node = client.get_node(self.nodes[address])
        allowed = _FIELD_TYPES[kind_of(field)]
        try:
            kind = await _type_to_write(client, node, allowed)
            writable = ua.AccessLevel.CurrentWrite in await node.get_user_access_level()
        except UaStatusCodeError as error:
            return status_fault(StatusCode(error.code))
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


def _data(value: Value, kind: str) -> ua.DataValue:
    """The value in the node's own type, with no status and no time stamps: PLCs refuse anything else."""
    if kind != "String":
        value = QUALITY_CODES.get(value, value)
    cast = _CASTS.get(kind, int)
    return ua.DataValue(ua.Variant(cast(value), VariantType[kind]), None)
