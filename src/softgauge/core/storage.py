"""Keeping things on disk: dataclasses as plain data, files that no command or crash loses, and locks."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from softgauge.core.errors import UserError

Value = TypeVar("Value")
Plain = dict[str, Any]
"""A packed dataclass: data that JSON can hold, in which each array is only a name."""
Arrays = dict[str, NDArray[Any]]
"""The arrays of a packed dataclass, by those names."""

LOCK = ".lock"
"""The name of the file that marks a folder as in use."""

# pydantic and filelock are imported where they are used, so that the command line starts at once.


class StoredArray:
    """The annotation that tells pydantic to pack an array field as a name in `Arrays`."""

    @staticmethod
    def __get_pydantic_core_schema__(_source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.with_info_plain_validator_function(
            lambda name, info: info.context[name],
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda array, info: keep_array(info.context, array), info_arg=True
            ),
        )

    @staticmethod
    def __get_pydantic_json_schema__(_schema: Any, _handler: Any) -> Plain:
        return {"type": "string", "format": "array"}


def keep_array(arrays: Arrays, array: NDArray[Any]) -> str:
    """Add an array under an unused name, and return that name."""
    name = next(f"a{number}" for number in count(len(arrays)) if f"a{number}" not in arrays)
    arrays[name] = np.ascontiguousarray(array)
    return name


def stored_as(name: str) -> Any:
    """The annotation for a field that files know by another name, so that renaming it changes no file."""
    from pydantic import Field

    return Field(alias=name)


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def pack(value: Any) -> tuple[Any, Arrays]:
    """A dataclass as data that JSON can hold, and the arrays that the data names. Nothing is pickled."""
    arrays: Arrays = {}
    return _adapter(value.__class__).dump_python(value, mode="json", by_alias=True, context=arrays), arrays


def unpack(kind: type[Value], data: Any, arrays: Arrays) -> Value:
    """The inverse of `pack`. It raises ValueError or KeyError where the data does not fit the type."""
    return _adapter(kind).validate_python(data, context=arrays)  # type: ignore[arg-type]  # Types do hash.


def refuse_to_replace(
    path: Path,
    setting: str,
    overwrite: bool,
    is_ours: Callable[[Path], bool] | None = None,
    inputs: Iterable[object] = (),
) -> None:
    """Raise if writing to `path` would lose something. A job checks each output so, before it does any work.

    One of the job's `inputs` is never replaced. Any other file is replaced only with `overwrite`, or if
    `is_ours` recognises it as the same job's earlier output. `setting` is the one that named the path.
    """
    if not path.exists():
        return
    elsewhere = f"Give another `{setting}=`."
    if path.is_dir():
        raise UserError(f"{path} is a folder, and would be lost.", elsewhere)
    for source in inputs:
        # An input may also be a table in memory, or a URL that `Path.exists` cannot take.
        on_disk = isinstance(source, str | os.PathLike) and os.path.exists(source)  # noqa: PTH110
        if on_disk and (path.samefile(str(source)) or path.parent.samefile(str(source))):
            raise UserError(f"{path} is one of the inputs, and would be lost.", elsewhere)
    try:
        if overwrite or not path.stat().st_size or (is_ours and is_ours(path)):
            return
    except OSError as error:
        raise UserError(f"{path} exists and cannot be read: {error.strerror}.", elsewhere) from None
    raise UserError(f"{path} exists, and would be lost.", elsewhere, "Use `overwrite=True` to replace it.")


def file_contains(*marks: bytes) -> Callable[[Path], bool]:
    """An `is_ours` test for `refuse_to_replace`: whether a file contains all these marks."""
    return lambda path: all(mark in path.read_bytes() for mark in marks)


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """An open temporary file, which takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Close the file if it is open in another program, make room, or give another place.",
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a crash leaves either all of the old content or all of the new."""
    with atomic_writer(path) as file:
        file.write(content)


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """What changes when a file is replaced, to key a cache with. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def sqlite_uri(path: Path, parameters: str) -> str:
    """The address by which SQLite opens a file with these parameters."""
    uri = f"{path.resolve().as_uri()}?{parameters}"
    # SQLite takes the server of a Windows share for an authority, unless it is moved into the path.
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


@contextmanager
def locked(folder: Path, holder: str, setting: str) -> Iterator[None]:
    """Make the folder, and keep other processes out of it.

    For the error message, `holder` is the kind of process, such as "fit", and `setting` named the folder.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another {holder} is using {folder}.", f"Let it end, or give another `{setting}=`."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}.", f"Give another `{setting}=`."
        ) from None
    try:
        yield
    finally:
        lock.release()
