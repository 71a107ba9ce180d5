"""A server's recorded values, each read once, whichever protocol it speaks. Times are nanoseconds in UTC."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import create_model

from softgauge.connections import ConnectionSettings, LoginRefused, Section, in_words, refuse_secrets
from softgauge.core.arrays import Columns, Ints
from softgauge.core.errors import UserError, import_extra
from softgauge.core.settings import read_toml, validated

ARCHIVES = {"pi": ("PiSettings", "pi"), "opcua": ("OpcUaSettings", "live")}
"""By table, which is also its module here: its settings' class and its extra, in order of preference."""
PAGE = 20_000
"""Values in one request: half a megabyte in OPC UA, and well under PI Web API's usual limit of 150,000."""
MICROSECOND = 1000
"""The finest step of a time in a request."""
_STEP = 1000 * MICROSECOND
"""From a page that has only one time to the next. Many servers would round a finer step away."""


class Refused(Exception):
    """The server did not give a tag's history, for the reason in the message."""


class PageTooLarge(Refused):
    """The server would give fewer values at a time."""


@dataclass(frozen=True)
class Entries(Columns):
    """Recorded values of one tag. Arrays are [entries]."""

    times: Ints
    values: np.ndarray
    """Python's numbers, Booleans or texts, with None for a reading that is not good."""

    @classmethod
    def of(cls, times: Sequence[int] | Ints, values: Sequence[object]) -> Self:
        """The entries in time order. An array, a date or any other such value is no reading."""
        readings = [value if isinstance(value, float | int | str) else None for value in values]
        entries = cls(np.array(times, np.int64), np.array(readings, object))
        return entries[np.argsort(entries.times, kind="stable")]


NO_ENTRIES = Entries.of([], [])


class Archive(ABC):
    """A session with a server that keeps history. A protocol implements `page` and `now`."""

    def __init__(self) -> None:
        self.units: dict[str, str] = {}
        """By address, the units that the server has stated."""
        self._page_size = PAGE

    @abstractmethod
    async def page(self, address: str, start: int, end: int, size: int) -> Entries:
        """The first entries from `start` towards `end`, which may be earlier. Raises `Refused`.

        There are none for a tag that the server knows, but does not record.
        """

    @abstractmethod
    async def now(self) -> int:
        """The time on the server's clock."""

    async def entries(self, address: str, start: int, end: int) -> AsyncIterator[Entries]:
        """The entries from `start` up to `end`, which is exclusive, in parts. Of one time, the last counts.

        This is keyset pagination: each page is asked for from the last time seen, until nothing new comes.
        Servers cut answers short without saying so, and lose values at their own continuation points.
        """
        last = NO_ENTRIES
        """The latest entry. It is held back, since the next page may have another of its time."""
        while start < end:
            try:
                # OPC UA leaves out the end, which may have been rounded down to an entry's time.
                page = await self.page(address, start, end + _STEP, self._page_size)
            except PageTooLarge:
                if self._page_size == 1:
                    raise
                self._page_size //= 2
                continue
            page = page[(start <= page.times) & (page.times < end)]
            if not len(page):
                break
            page = Entries.joined(last, page)
            yield page[np.flatnonzero(np.diff(page.times))]
            last = page[-1:]
            start = last.times.item() if last.times.item() > start else start + _STEP
        yield last

    async def entry_before(self, address: str, time: int) -> Entries:
        """The entry that was in force just before that time. There is none if the server cannot say."""
        with suppress(Refused):
            page = await self.page(address, time - MICROSECOND, 0, 1)
            return page[page.times < time][-1:]
        return NO_ENTRIES


class ArchiveSettings(ConnectionSettings):
    """The table of a server that may keep history."""

    url: str

    @abstractmethod
    def archive(self, timeout_s: float, password: str | None) -> AbstractAsyncContextManager[Archive]:
        """A session. `timeout_s` is for each request. Without a `password`, it is the environment's."""

    @asynccontextmanager
    async def reading(self, timeout_s: float, password: str | None = None) -> AsyncIterator[Archive]:
        """As `archive`, with a `UserError` for whatever the server does wrong while the block runs."""
        remedy = self.advice
        try:
            async with self.archive(timeout_s, password) as archive:
                remedy = "Try again."
                yield archive
        except LoginRefused as error:
            remedy = "Check the user name and the password." if self.username else "Give a `.username=`."
            raise LoginRefused(f"{self.url} refused the login ({error}).", remedy) from None
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"The history of {self.url} was not read: {in_words(error)}.", remedy) from None


def archive_settings(table: str) -> type[ArchiveSettings]:
    """The class of one of the `ARCHIVES`. Only this imports it, and so needs its library."""
    name, extra = ARCHIVES[table]
    return getattr(import_extra(f"softgauge.connections.{table}", extra), name)


def read_archive(path: Path) -> ArchiveSettings:
    """The table of a live.toml that history is read through. The rest of the file may be unfinished."""
    values = read_toml(path)
    name = next((name for name in ARCHIVES if name in values), None)
    if name is None:
        raise UserError(
            "it names no server that keeps history.",
            "Add `opcua=` or `pi=`.",
            "If it holds a fit's settings, give it with `config=`.",
            place=str(path),
        )
    refuse_secrets(values[name], name, path)
    fields: dict[str, Any] = {name: (archive_settings(name), ...)}
    file = validated(create_model("File", __base__=Section, **fields), {name: values[name]}, path)
    settings = getattr(file.under(path.parent), name)
    if not settings.tags:
        raise UserError("it names no tags.", f"Give their addresses under `{name}.tags=`.", place=str(path))
    return settings
