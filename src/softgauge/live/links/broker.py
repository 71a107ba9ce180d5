"""Reaching an MQTT broker, for the links that go through one."""

import asyncio
import secrets
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from aiomqtt import Client, Message, MqttCodeError, MqttError, ProtocolVersion, Will

from softgauge.connections import TIMEOUT_S, LoginRefused, Port, tls_context
from softgauge.live.links import Link, LinkSettings

AnyClient = TypeVar("AnyClient", bound=Client)

NO_ECHO = "the broker does not pass it on, or this user may not read it back"
_KEEPALIVE_S = 5
_MOST_QUEUED = 10_000
"""Messages in each direction, which is far more than one scan's."""
_TOPICS_PER_REQUEST = 8
"""Some brokers take no more in one subscription."""
_REFUSED_LOGINS = (0x86, 0x87, 0x8A)
"""Reason codes of MQTT 5, 3.2.2.2, which the client also gives for version 3.1.1's."""


class Broker(LinkSettings):
    """The keys that name a broker and secure the connection."""

    host: str
    port: Port | None = None
    tls: bool = True
    ca_file: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    client_id: str | None = None

    @property
    def advice(self) -> str:
        return f"{super().advice} A broker without TLS needs `.tls=False`." if self.tls else super().advice


class BrokerLink(Link):
    """A link through a broker."""

    check_wait_s = 10.0
    untried_writes = "not tried, since only a publish shows whether the broker allows it"

    def __init__(self, broker: Broker) -> None:
        self.port = broker.port or (8883 if broker.tls else 1883)
        super().__init__(f"{broker.host}:{self.port}", broker.advice)
        self.broker = broker
        self.tls = tls_context(broker.ca_file, broker.certificate, broker.private_key) if broker.tls else None
        self.password = broker.password()
        # Every broker must take 23 letters and digits. Two clients with one id would throw each other off.
        self.id = broker.client_id or f"softgauge{secrets.token_hex(7)}"
        self.inputs: dict[str, list[str]] = {}
        """By topic or by edge node, the addresses that are read from it."""

    @abstractmethod
    async def _receive(self, client: Any, message: Message) -> None: ...

    async def log_in(
        self, stack: AsyncExitStack, kind: type[AnyClient], version: ProtocolVersion, will: Will | None = None
    ) -> AnyClient:
        """A client of that kind, whose messages go to `_receive` until `stack` closes."""
        client = kind(
            self.broker.host,
            self.port,
            username=self.broker.username,
            password=self.password,
            identifier=self.id,
            protocol=version,
            will=will,
            tls_context=self.tls,
            timeout=TIMEOUT_S,
            keepalive=_KEEPALIVE_S,
            max_queued_incoming_messages=_MOST_QUEUED,
        )
        client.pending_calls_threshold = _MOST_QUEUED
        try:
            await stack.enter_async_context(client)
        except MqttCodeError as error:
            if getattr(error.rc, "value", None) in _REFUSED_LOGINS:
                raise LoginRefused(str(error.rc)) from None
            raise
        stack.callback(asyncio.create_task(self._listen(client)).cancel)
        return client

    async def _listen(self, client: Client) -> None:
        with self.ending_on_error():
            with suppress(MqttError):  # Its text says nothing to an operator.
                async for message in client.messages:
                    await self._receive(client, message)
            raise ConnectionError("the connection ended")

    async def subscribe(self, client: Client, topics: Sequence[str], needed: Collection[str]) -> None:
        """If one of the `needed` topics is refused, the session ends. Any other's inputs get a fault."""
        for start in range(0, len(topics), _TOPICS_PER_REQUEST):
            batch = topics[start : start + _TOPICS_PER_REQUEST]
            answers: Any = await client.subscribe([(topic, 1) for topic in batch])
            for topic, answer in zip(batch, answers, strict=True):
                if answer.is_failure:
                    fault = f"the broker refuses the subscription: {answer}"
                    if topic in needed:
                        raise ConnectionError(f"{topic}: {fault}")
                    for address in self.inputs.get(topic, ()):
                        self.report(address, fault)
