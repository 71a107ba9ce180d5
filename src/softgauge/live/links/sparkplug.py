"""The link to Sparkplug B on an MQTT broker: it follows the plant's edge nodes, and publishes as its own.

An input's address is `group/node/device#metric`, or `group/node#metric`. An output's is its metric's name.
"""

import math
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from aiomqtt import Client, Message, MqttError, ProtocolVersion, Will

from softgauge.core.errors import UserError, nearest_names
from softgauge.live.links import QUALITY_CODES, Link, Value, Writes, kind_of
from softgauge.live.links.broker import NO_ECHO, Broker, BrokerLink
from softgauge.live.links.sparkplug_payloads import decode, encode, fault_of, value_of

_NODE = r"[^/+#\0]+/[^/+#\0]+"
_ADDRESS = re.compile(rf"({_NODE})(/[^/+#\0]+)?#.+")
_NODE_MESSAGES = ("NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH")
_REBIRTH = "Node Control/Rebirth"
_SESSION = "bdSeq"
"""The metric that pairs a death with its birth."""
_COUNTS = 256
"""Sessions and messages are numbered modulo this."""
_TYPES = {"quality": "Int32", "heartbeat": "Int32", "switch": "Boolean", "real": "Double"}
_REBIRTH_WAIT_S = 30
"""Between requests to one node, whose birth may be large and goes to every host."""
_MOST_UNECHOED = 12
"""So many messages, which is three scans' at least, may be on their way back before they count as denied."""


class Sparkplug(Broker):
    """The table [sparkplug]."""

    table = "sparkplug"
    rebirth: bool = False
    """Whether the plant's nodes may be sent a request to repeat their births."""
    edge_node: str = ""
    """The service's own, as `group/node`."""

    def link(self, reads: Sequence[str], writes: Writes) -> Link:
        return SparkplugLink(self, reads, writes)

    def occupies(self, address: str) -> list[str]:
        return [address.casefold()]  # Some hosts ignore case.


class PlantNode:
    """What is known of one of the plant's edge nodes. A value stands for as long as no message is missed."""

    def __init__(self, addresses: Iterable[str], suggests_names: bool) -> None:
        self._suggests_names = suggests_names
        """For a missing metric. In a large birth that takes a second, which a scan cannot spare."""
        self.addresses = set(addresses)
        self._owners = {address.partition("#")[0] for address in self.addresses}
        self.asked_at = -math.inf
        self._forget("has sent no birth")

    def _forget(self, trouble: str | None) -> None:
        """The aliases go too, since a missed birth may have dealt them out anew."""
        self.trouble = trouble
        """Why it needs a birth, if it does."""
        self.values: dict[str, object] = {}
        self.faults: dict[str, str | None] = {}
        self._names: dict[tuple[str, int], str] = {}
        """By the start of its address and its alias, each metric's name."""
        self._datatypes: dict[str, int] = {}
        self._session: int | None = None
        self._next_seq: int | None = None

    def receive(self, kind: str, owner: str, payload: Any) -> None:
        """Take a message from `owner`, which is the node or one of its devices, as an address names it."""
        if payload is None:
            self._forget("has sent a message that is not Sparkplug B")
            return
        if kind == "NDEATH":
            session = _session_of(payload)
            # The will of an earlier connection may come after the next one's birth.
            if session == self._session or None in (session, self._session):
                self._forget("is offline")
            return
        if kind == "NBIRTH":
            self._forget(None)
            self._session = _session_of(payload)
        elif self._next_seq not in (None, payload.seq):
            self._forget("has skipped a message")
        self._next_seq = (payload.seq + 1) % _COUNTS
        if owner not in self._owners:
            return
        if kind == "DDEATH":
            self._forget_metrics(f"{owner}#", "its device is offline")
            return
        is_birth = kind.endswith("BIRTH")
        if is_birth:
            self._forget_metrics(f"{owner}#", "it has no present value")
        self._take(f"{owner}#", payload.metrics, is_birth)
        if is_birth:
            self._note_missing(f"{owner}#", [metric.name for metric in payload.metrics])

    def _note_missing(self, prefix: str, names: Sequence[str]) -> None:
        for address in self.addresses - self._datatypes.keys():
            if address.startswith(prefix):
                fault = "the birth has no such metric"
                if self._suggests_names:
                    fault += f". {nearest_names(address.removeprefix(prefix), names)}"
                self.faults[address] = fault

    def _forget_metrics(self, prefix: str, fault: str) -> None:
        self._names = {key: name for key, name in self._names.items() if not key[0].startswith(prefix)}
        for address in self.addresses:
            if address.startswith(prefix):
                self.faults[address] = fault
                self._datatypes.pop(address, None)

    def _take(self, prefix: str, metrics: Iterable[Any], is_birth: bool) -> None:
        """Without a birth, only a metric that states its own name and type can be used."""
        for metric in metrics:
            name = metric.name
            if metric.HasField("alias"):
                if is_birth:
                    self._names[prefix, metric.alias] = name
                name = name or self._names.get((prefix, metric.alias), "")
            address = f"{prefix}{name}"
            if metric.HasField("template") and not metric.is_historical:
                self._take(f"{address}/", metric.template.metrics, is_birth)
            if address in self.addresses and (metric.datatype or address in self._datatypes):
                datatype = self._datatypes.setdefault(address, metric.datatype)
                if not metric.is_historical:
                    self.values[address] = value_of(metric, datatype)
                    self.faults[address] = fault_of(metric)


class SparkplugLink(BrokerLink):
    """Keeps each input's latest value as messages come, and publishes the outputs that change."""

    def __init__(self, config: Sparkplug, reads: Sequence[str], writes: Writes) -> None:
        super().__init__(config)
        self.may_ask = config.rebirth
        for address in reads:
            found = _ADDRESS.fullmatch(address)
            if not found:
                remedy = "Write it like group/node/device#metric, or group/node#metric."
                raise UserError(f"{address!r} is not a Sparkplug metric.", remedy)
            self.inputs.setdefault(found[1], []).append(address)
        self.outputs = {address: kind_of(field) for field, address in writes}
        for address in self.outputs:
            if "#" in address or address in ("", _SESSION, _REBIRTH):
                remedy = "Name a metric of the service's own node, like Density/Estimate."
                raise UserError(f"{address!r} cannot be published.", remedy)
        self.own_node = config.edge_node if writes else ""
        if writes and (not re.fullmatch(_NODE, self.own_node) or self.own_node in self.inputs):
            raise UserError(
                "Outputs are published by an edge node of the service's own.",
                'Give it a name that no other has, like `sparkplug.edge_node="Mine/softgauge"`.',
            )
        self._checking = False
        self._seq = 0

    async def first_values(self, count: int) -> tuple[dict[str, object], float]:
        self._checking = True
        return await super().first_values(count)

    async def connect(self, stack: AsyncExitStack) -> Client:
        self.nodes = {name: PlantNode(addresses, self._checking) for name, addresses in self.inputs.items()}
        # A check's birth and death would be taken for those of a running service.
        will = self._next_will() if self.own_node and not self._checking else None
        # Under version 5, a clean stop would need a reason code that aiomqtt cannot send.
        client = await self.log_in(stack, Client, ProtocolVersion.V311, will)
        topics = [_topic(name, "+") + "/#" for name in self.nodes]
        await self.subscribe(client, topics, needed=topics)
        if will:
            commands = _topic(self.own_node, "NCMD")
            await self.subscribe(client, [_topic(self.own_node, "NDATA"), commands], needed=[commands])
            stack.push_async_callback(_publish_will, client, will)
            await self._publish_birth(client)
        await self._ask_for_births(client)
        return client

    async def _read(self, client: Client) -> dict[str, object] | None:
        values = {}
        troubles = []
        for name, node in self.nodes.items():
            fault = "its device has sent no birth"
            if node.trouble:
                advice = (
                    "asking for one has had no answer" if self.may_ask else "rebirth = true would ask for one"
                )
                fault = f"{name} {node.trouble}, so a birth is awaited; {advice}"
                troubles.append(fault)
            for address in node.addresses:
                self.report(address, node.faults.get(address, fault))
                if address not in self.faults:
                    values[address] = node.values[address]
        self.problem = troubles[0] if troubles and not values else None
        await self._ask_for_births(client)
        return None if self.problem else values

    async def _write(self, client: Client, values: Sequence[tuple[str, Value]], time: str) -> set[str]:
        numbers = {name: QUALITY_CODES.get(value, value) for name, value in values}
        changed = [name for name, number in numbers.items() if number != self._published[name]]
        self._published |= numbers
        if changed:
            self._seq = (self._seq + 1) % _COUNTS
            self._unechoed += 1
            await client.publish(_topic(self.own_node, "NDATA"), encode(self._metrics(changed), self._seq))
        # Sparkplug's messages are not acknowledged, so only a missing echo shows that they are denied.
        for name in self.outputs:
            self.report(name, NO_ECHO if self._unechoed > _MOST_UNECHOED else None)
        return set(numbers)

    async def _receive(self, client: Client, message: Message) -> None:
        if message.retain:  # Sparkplug retains none of these, and it would be of unknown age.
            return
        _, group, kind, node, *device = message.topic.value.split("/")
        name = f"{group}/{node}"
        if name in self.nodes and kind in _NODE_MESSAGES:
            self.nodes[name].receive(kind, "/".join([name, *device]), decode(message.payload))
        elif name == self.own_node and kind == "NDATA":
            self._unechoed = 0
        elif name == self.own_node:
            command = decode(message.payload)
            if command and any(metric.name == _REBIRTH and value_of(metric) for metric in command.metrics):
                await self._publish_birth(client)

    async def _ask_for_births(self, client: Client) -> None:
        for name, node in self.nodes.items():
            if self.may_ask and node.trouble and time.monotonic() > node.asked_at + _REBIRTH_WAIT_S:
                node.asked_at = time.monotonic()
                await client.publish(_topic(name, "NCMD"), encode([(_REBIRTH, "Boolean", True)]))

    def _next_will(self) -> Will:
        """Begin a session of the own node. Its number is remembered, so that none repeats after a kill."""
        key = f"{self.place} {self.own_node} {_SESSION}"
        number = (int(self.memory.get(key, -1)) + 1) % _COUNTS
        self.memory[key] = str(number)
        self._session_metric = _SESSION, "Int64", number
        self._published: dict[str, Value | None] = {
            name: QUALITY_CODES["bad"] if kind == "quality" else None for name, kind in self.outputs.items()
        }
        self._unechoed = 0
        return Will(_topic(self.own_node, "NDEATH"), encode([self._session_metric]), qos=1)

    async def _publish_birth(self, client: Client) -> None:
        self._seq = 0
        metrics = [self._session_metric, (_REBIRTH, "Boolean", False), *self._metrics(self.outputs)]
        await client.publish(_topic(self.own_node, "NBIRTH"), encode(metrics, self._seq))

    def _metrics(self, names: Iterable[str]) -> list[tuple[str, str, object]]:
        return [(name, _TYPES[self.outputs[name]], self._published[name]) for name in names]


def _topic(node: str, kind: str) -> str:
    return "spBv1.0/" + node.replace("/", f"/{kind}/")


def _session_of(payload: Any) -> int | None:
    return next((value_of(metric) for metric in payload.metrics if metric.name == _SESSION), None)


async def _publish_will(client: Client, will: Will) -> None:
    """A broker drops the will of a client that disconnects cleanly."""
    with suppress(MqttError):
        await client.publish(will.topic, will.payload, will.qos)
