"""The link to an MQTT broker. Plants publish by exception, so silence means unchanged while the link lives.

An address is a topic, or `topic#field.subfield` for one field of a JSON message.
"""

import asyncio
import datetime as dt
import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

import aiomqtt
from aiomqtt import MqttCodeError, MqttError, ProtocolVersion

from softgauge.connections import TIMEOUT_S, in_words
from softgauge.core.errors import UserError
from softgauge.core.settings import Duration
from softgauge.core.times import SECOND, parse_duration
from softgauge.live.links import Link, Value, Writes
from softgauge.live.links.broker import NO_ECHO, Broker, BrokerLink
from softgauge.live.links.payloads import Payload

_ONLINE_WORDS = ("online", "1", "true")
_MOST_UNECHOED = 3
"""So many publishes to a topic may be on their way back before it counts as denied."""
_STEADY_S = 60
"""A value that came late, and is still being sent after this long, is no backlog but the present one."""
_WESTMOST = dt.timezone(dt.timedelta(hours=-12))
"""A time without an offset is read in this zone, so that it is called old only if it is so everywhere."""


class Mqtt(Broker):
    """The table [mqtt]."""

    table = "mqtt"
    status: str = ""
    """The address where the plant's publisher leaves its birth message and its will."""
    max_silence: Duration = "15min"
    max_age: Duration = "1d"
    """Of a retained value, by its own time stamp."""
    time_stamps: bool = True
    good_quality: tuple[str | int, ...] = ()
    """Further codes and words that mean good in a message."""

    def link(self, reads: Sequence[str], writes: Writes) -> Link:
        return MqttLink(self, reads, writes)

    def occupies(self, address: str) -> list[str]:
        return [_topic(address)]


class _AnsweredClient(aiomqtt.Client):
    """A client that hears a publish's answer, which aiomqtt drops. That is where version 5 denies one."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        """By message id."""
        self._client.on_publish = self._answered

    async def send(self, topic: str, payload: str) -> None:
        """Publish at QoS 1, and raise unless the broker accepts it."""
        sent = self._client.publish(topic, payload, qos=1)
        if sent.rc:
            raise MqttCodeError(sent.rc)
        self._answers[sent.mid] = asyncio.Future()
        try:
            answer = await asyncio.wait_for(self._answers[sent.mid], TIMEOUT_S)
        finally:
            del self._answers[sent.mid]
        if answer.is_failure:
            raise MqttError(f"the broker refuses it: {answer}")

    def _answered(self, _client: Any, _data: Any, mid: int, answer: Any, _properties: Any) -> None:
        if mid in self._answers and not self._answers[mid].done():
            self._answers[mid].set_result(answer)


class MqttLink(BrokerLink):
    """Keeps the latest value of each address as messages come. A scan reads those."""

    def __init__(self, config: Mqtt, reads: Sequence[str], writes: Writes) -> None:
        super().__init__(config)
        self.config = config
        for address in reads:
            self.inputs.setdefault(_topic(address), []).append(address)
        self.outputs = [address for _, address in writes]
        self.status_topic = _topic(config.status)
        self.topics = [self.status_topic, *self.inputs] if self.status_topic else [*self.inputs]
        for topic in self.topics + self.outputs:
            if not topic or topic.endswith("/") or set(topic) & set("+#\0"):
                raise UserError(
                    f"{topic!r} is not a single MQTT topic.", "Give its whole name, with no wildcard."
                )
        self.tag_addresses = set(config.tags.values())
        """All that is read but the lab results, which are old by nature and may have another publisher."""
        self.max_silence_s = parse_duration(config.max_silence) / SECOND
        self.max_age_s = parse_duration(config.max_age) / SECOND

    async def connect(self, stack: AsyncExitStack) -> _AnsweredClient:
        """Anything may have changed unheard, so values from another connection count for nothing."""
        self.values: dict[str, object] = {}
        self.faults = {}
        self.online = True
        """False from the publisher's will until its birth message or its next fresh value."""
        self.before_will: dict[str, object] = {}
        """The values while the publisher is offline. Only a birth message makes them count again."""
        self.stamps: dict[str, tuple[dt.datetime, float]] = {}
        """Each address's last time stamp, and until when a value with that stamp counts as late."""
        self.connected_at = time.monotonic()
        self.heard_at: float | None = None
        """When the publisher was last known to be alive, by `time.monotonic`."""
        self.needs_echo = False
        """Version 3.1.1 acknowledges even what it denies, so the link then listens for its own messages."""
        self.unechoed = Counter[str]()
        """By topic, the publishes since the last one that came back."""
        self.echoed = False
        try:
            client = await self.log_in(stack, _AnsweredClient, ProtocolVersion.V5)
        except MqttError as error:
            # An older broker says that it lacks the version, or just hangs up.
            cause = error.__context__
            if isinstance(cause, OSError) and not isinstance(cause, TimeoutError):
                raise
            client = await self.log_in(stack, _AnsweredClient, ProtocolVersion.V311)
            self.needs_echo = True
        topics = dict.fromkeys(self.topics + self.outputs if self.needs_echo else self.topics)
        await self.subscribe(client, list(topics), [self.status_topic])
        return client

    async def _read(self, client: _AnsweredClient) -> dict[str, object] | None:
        self.problem = None
        if not self.online:
            self.problem = f"{self.status_topic} says that the publisher is offline"
        elif self.inputs and time.monotonic() - (self.heard_at or self.connected_at) > self.max_silence_s:
            self.problem = f"no message from {self.place} is from the last {self.config.max_silence}"
        return None if self.problem else dict(self.values)

    async def _write(
        self, client: _AnsweredClient, values: Sequence[tuple[str, Value]], time: str
    ) -> set[str]:
        """Nothing is retained, or a dead service's last `good` would greet every new subscriber."""
        sends = (
            self._send(client, topic, json.dumps({"time": time, "value": value})) for topic, value in values
        )
        return set(filter(None, await asyncio.gather(*sends)))

    async def _send(self, client: _AnsweredClient, topic: str, payload: str) -> str | None:
        """Returns the topic if it took the message."""
        self.unechoed[topic] += self.needs_echo
        try:
            await client.send(topic, payload)
        except Exception as error:
            self.report(topic, in_words(error))
            return None
        if self.unechoed[topic] <= _MOST_UNECHOED:
            self.report(topic, None)
            return topic
        self.report(topic, NO_ECHO)
        # With no echo on any topic, the user may simply lack the right to read.
        return None if self.echoed else topic

    async def _receive(self, client: _AnsweredClient, message: aiomqtt.Message) -> None:
        topic = message.topic.value
        payload = Payload(message.payload, self.config.good_quality)
        retained = message.retain
        if topic in self.outputs and not retained:
            self.unechoed[topic] = 0
            self.echoed = True
        if topic == self.status_topic:
            self._receive_status(payload)
        if topic not in self.inputs:
            return
        ages_s = []
        for address in self.inputs[topic]:
            tag_value = payload.find(_path(address))
            if tag_value is None:
                continue  # This message is about other fields.
            value, stamp, bad_field = tag_value
            age_s, fault = self._judge_age(address, stamp, retained)
            ages_s.append(age_s)
            if not retained and address in self.tag_addresses and topic != self.status_topic:
                # A publisher may have a will and no birth. Only what it sends from now on counts.
                self.online = True
            if value is None and not fault:
                fault = (
                    f"its message's {bad_field!r} says that it is bad"
                    if bad_field
                    else "its message has no value"
                )
            (self.values if self.online else self.before_will)[address] = None if fault else value
            self.report(address, fault)
        alive_at = time.monotonic() - min(ages_s, default=0)
        self.heard_at = max(alive_at, self.heard_at or alive_at)

    def _receive_status(self, payload: Payload) -> None:
        status = payload.find(_path(self.config.status))
        if status:
            self.online = str(status.value).lower() in _ONLINE_WORDS
            self.heard_at = time.monotonic()
            values = self.before_will | self.values
            self.values = values if self.online else {}
            self.before_will = {} if self.online else values

    def _judge_age(self, address: str, stamp: dt.datetime | None, retained: bool) -> tuple[float, str | None]:
        """How many seconds ago the message shows the publisher alive, and why it is too old, if it is.

        A stamp may mark the last change, so a steady value that is sent again is as good as new.
        """
        if not (stamp and self.config.time_stamps and address in self.tag_addresses):
            return 0, None
        age_s = max(0, time.time() - stamp.replace(tzinfo=stamp.tzinfo or _WESTMOST).timestamp())
        last_stamp, late_until = self.stamps.get(address, (None, -math.inf))
        if stamp != last_stamp:
            came_late = last_stamp and age_s > self.max_silence_s
            late_until = time.monotonic() + _STEADY_S if came_late else -math.inf
        self.stamps[address] = stamp, late_until
        if time.monotonic() < late_until:
            return age_s, f"its values come over {self.config.max_silence} late, by their time stamps"
        if retained and age_s > self.max_age_s:
            return age_s, f"its value is stamped {stamp:%Y-%m-%d %H:%M}, over {self.config.max_age} ago"
        return age_s if retained else 0, None


def _topic(address: str) -> str:
    return address.partition("#")[0]


def _path(address: str) -> str:
    return address.partition("#")[2]
