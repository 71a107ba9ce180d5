"""Sparkplug B's payloads, as the Sparkplug 3.0 specification has them in its chapter 6.

The schema is declared to protobuf here, since pysparkplug needs an older paho-mqtt than aiomqtt allows.
"""

import time
import zlib
from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

_SCHEMA = {
    "Payload": {
        1: "optional uint64 timestamp",
        2: "repeated Metric metrics",
        3: "optional uint64 seq",
        4: "optional string uuid",
        5: "optional bytes body",
    },
    "Metric": {
        1: "optional string name",
        2: "optional uint64 alias",
        3: "optional uint64 timestamp",
        4: "optional uint32 datatype",
        5: "optional bool is_historical",
        7: "optional bool is_null",
        9: "optional PropertySet properties",
        10: "optional uint32 int_value",
        11: "optional uint64 long_value",
        12: "optional float float_value",
        13: "optional double double_value",
        14: "optional bool boolean_value",
        15: "optional string string_value",
        18: "optional Template template",
    },
    "Template": {2: "repeated Metric metrics"},
    "PropertySet": {1: "repeated string keys", 2: "repeated PropertyValue values"},
    "PropertyValue": {3: "optional uint32 int_value", 4: "optional uint64 long_value"},
}
"""The fields that are used here, by number. Protobuf skips the others."""
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
"""By data type. Their values travel as unsigned, in two's complement."""
_OUR_TYPES = {
    "Int32": (3, "int_value"),
    "Int64": (4, "long_value"),
    "Double": (10, "double_value"),
    "Boolean": (11, "boolean_value"),
}
_GOOD = 192
_COMPRESSED = "SPBV1.0_COMPRESSED"
"""The uuid of a payload whose body is another, as Eclipse Tahu compresses them."""
_MOST_BYTES = 64_000_000
"""Of a decompressed payload: a birth of several hundred thousand metrics."""


def _payload_class() -> Any:
    file = FileDescriptorProto(name="sparkplug_b.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            label, kind, name = declaration.split()
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=f"LABEL_{label.upper()}", **typed)
    return GetMessages([file])["Payload"]


_Payload = _payload_class()


def decode(data: bytes) -> Any:
    """The payload, or None if the bytes are not one."""
    try:
        payload = _Payload.FromString(data)
        if payload.uuid == _COMPRESSED:
            zlib_or_gzip = zlib.decompressobj(32 + zlib.MAX_WBITS)
            payload = _Payload.FromString(zlib_or_gzip.decompress(payload.body, _MOST_BYTES))
            return payload if zlib_or_gzip.eof else None
    except (DecodeError, zlib.error):
        return None
    return payload


def encode(metrics: Iterable[tuple[str, str, object]], seq: int | None = None) -> bytes:
    """A payload of metrics, each a name, a type such as `Double`, and a value or None."""
    now_ms = time.time_ns() // 1_000_000
    payload = _Payload(timestamp=now_ms, seq=seq)
    for name, type_name, value in metrics:
        datatype, field = _OUR_TYPES[type_name]
        content = {"is_null": True} if value is None else {field: value}
        payload.metrics.add(name=name, timestamp=now_ms, datatype=datatype, **content)
    return payload.SerializeToString()


def value_of(part: Any, datatype: int = 0) -> Any:
    """The number, Boolean or text of a metric or a property. None if it has none."""
    value = next((value for field, value in part.ListFields() if field.name.endswith("_value")), None)
    if datatype in _SIGNED_BITS and isinstance(value, int):
        half = 2 ** (_SIGNED_BITS[datatype] - 1)
        return (value + half) % (2 * half) - half
    return value


def fault_of(metric: Any) -> str | None:
    """Why the metric is not a good reading. One that states no quality is good."""
    for key, quality in zip(metric.properties.keys, metric.properties.values, strict=False):
        if key in ("Quality", "quality") and value_of(quality) != _GOOD:
            return f"its quality is {value_of(quality)}"
    if metric.is_null:
        return "it is null"
    return "it is no single number or text" if value_of(metric) is None else None
