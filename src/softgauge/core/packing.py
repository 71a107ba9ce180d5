"""Frozen dataclasses to plain data and back, with their arrays kept aside by name. Nothing is pickled."""

from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from typing import Any, Generic, TypeVar, cast, get_args
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value")
Arrays = dict[str, NDArray[Any]]
Aside = dict[str, Any]
"""Arrays and `Stowed` parts. For `unpack`, a part may be a function that reads it, given its type."""


class StoredArray:
    """Marks an array field. In the plain data it is a name, under which the array is kept aside."""

    @staticmethod
    def __get_pydantic_core_schema__(_source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.with_info_plain_validator_function(
            lambda name, info: info.context[name],
            serialization=core_schema.plain_serializer_function_ser_schema(_keep_aside, info_arg=True),
        )

    @staticmethod
    def __get_pydantic_json_schema__(_schema: Any, _handler: Any) -> dict[str, str]:
        return {"type": "string", "format": "array"}


def _keep_aside(array: NDArray[Any], info: Any) -> str:
    name = f"a{len(info.context)}"
    info.context[name] = np.ascontiguousarray(array)
    return name


class Stowed(Generic[Value]):
    """A large part of a state that is seldom read, so that whoever stores the state may leave it on disk."""

    def __init__(self, value: Value) -> None:
        self._value: Any = value
        self._read: Callable[[], Value] | None = None

    @cached_property
    def name(self) -> str:
        return uuid4().hex

    @property
    def in_memory(self) -> bool:
        return self._read is None

    def get(self) -> Value:
        return self._read() if self._read else self._value

    def release(self, read: Callable[[type[Value]], Value]) -> None:
        """From now on it is read whenever it is needed."""
        self._value, self._read = None, partial(read, type(self._value))

    @staticmethod
    def __get_pydantic_core_schema__(source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        def named(part: Stowed[Any], info: Any) -> str:
            info.context[part.name] = part
            return part.name

        def found(name: str, info: Any) -> Stowed[Any]:
            if isinstance(given := info.context[name], Stowed):
                return given
            part = Stowed(None)
            part.name, part._read = name, partial(given, *get_args(source))
            return part

        serialization = core_schema.plain_serializer_function_ser_schema(named, info_arg=True)
        return core_schema.with_info_plain_validator_function(found, serialization=serialization)


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def pack(value: Any) -> tuple[Any, Aside]:
    """Data that JSON can hold, and what it names."""
    aside: Aside = {}
    return _adapter(cast(Hashable, type(value))).dump_python(value, mode="json", context=aside), aside


def unpack(kind: type[Value], data: Any, aside: Aside) -> Value:
    """The inverse of `pack`. Raises ValueError or KeyError where the data does not fit the type."""
    return _adapter(cast(Hashable, kind)).validate_python(data, context=aside)
