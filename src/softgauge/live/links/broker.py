"""Reaching an MQTT broker, for the links that go through one."""

import secrets
import ssl
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar

from aiomqtt import Client, MqttCodeError, ProtocolVersion, Will

from softgauge.connections import TIMEOUT_S, LoginRefused, Port
from softgauge.core.errors import UserError
from softgauge.live.links import Link, LinkSettings

AnyClient = TypeVar("AnyClient", bound=Client)

NO_ECHO = "the broker does not pass it on, or this user may not read it back"
_KEEPALIVE_S = 5
_MOST_QUEUED = 10_000
"""Messages in each direction, which is far more than one scan's."""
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


class BrokerLink(Link):
    """A link through a broker. `table` is its name in the configuration."""

    check_wait_s = 10.0
    untried_writes = "not tried, since only a publish shows whether the broker allows it"

    def __init__(self, broker: Broker, table: str) -> None:
        self.port = broker.port or (8883 if broker.tls else 1883)
        super().__init__(f"{broker.host}:{self.port}")
        self.broker = broker
        self.tls = _tls_context(broker, table) if broker.tls else None
        self.password = broker.password(f"SOFTGAUGE_{table.upper()}_PASSWORD")
        # Every broker must take 23 letters and digits. Two clients with one id would throw each other off.
        self.id = broker.client_id or f"softgauge{secrets.token_hex(7)}"

    async def connect(
        self, stack: AsyncExitStack, kind: type[AnyClient], version: ProtocolVersion, will: Will | None = None
    ) -> AnyClient:
        """A client of that kind, which is connected until `stack` closes."""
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
                raise LoginRefused(error.rc) from None
            raise
        return client


def _tls_context(config: Broker, table: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        if config.ca_file:
            # Python 3.13 asks for extensions that a CA made with a plain `openssl req` lacks.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if config.certificate:
            context.load_cert_chain(config.certificate, config.private_key)
    except OSError as error:
        raise UserError(
            f"cannot load a certificate or key ({error}).",
            "Set `.ca_file=`, `.certificate=` and `.private_key=` to the paths of PEM files.",
            place=f"`{table}=`",
        ) from None
    return context
