"""Connections to the plant: what the service needs of one, whichever protocol it speaks.

Each protocol has a module here, with a `LinkSettings` for its table in the configuration and a `Link` that
implements `connect`, `_read` and `_write`. It is listed in `config.LINKS`.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from softgauge.connections import ConnectionSettings, LoginRefused, Unsafe, in_words
from softgauge.core.errors import UserError

Value = float | int | str
"""What can be written: a number, a heartbeat, or the name of a quality."""
Writes = Sequence[tuple[str, str]]
"""Each published field, such as `estimate`, with its address."""

QUALITY_CODES: dict[Value, int] = {"good": 192, "uncertain": 64, "bad": 0}
"""As in classic OPC, which control engineers know by heart."""
LOGIN_WAITS_S = (60.0, 1800.0)
"""After a first refused login, and after each further one. Accounts lock after a few in a row."""
_LONGEST_BACKOFF = 8
"""The wait before connecting again doubles, up to this multiple of the first."""

log = logging.getLogger(__name__)


def kind_of(field: str) -> str:
    """What a published field holds: a `quality`, a `heartbeat`, a `switch` or a `real` number."""
    if field in ("quality", "heartbeat"):
        return field
    return "switch" if field.endswith("_warning") else "real"


class LinkSettings(ConnectionSettings):
    """A link's table in the configuration."""

    @abstractmethod
    def link(self, reads: Sequence[str], writes: Writes) -> "Link":
        """The link for those addresses, not yet connected."""

    @property
    def server(self) -> tuple[object, ...]:
        """A value that is equal for two tables that name one server."""
        return tuple(getattr(self, key, None) for key in ("url", "host", "port"))

    def occupies(self, address: str) -> Collection[object]:
        """The parts of the server that the address stands for. An output shares its own with nothing."""
        return [address]


class Link(ABC):
    """A connection to the plant, which `run` keeps up."""

    check_wait_s = 0.0
    """How long `serve --check` waits for every address to have a value."""
    range_advice = "Same unit?"
    """What to look at when a value is one that training never saw."""
    untried_writes = ""
    """Why `serve --check` cannot tell whether a write would be taken, if it cannot."""
    keeps_history = False
    """Whether the server may record what is read, so that a gap can be filled."""

    def __init__(self, place: str, advice: str = "") -> None:
        self.place = place
        """The server, as messages name it."""
        self._advice = advice
        self.client: Any = None
        """The protocol's library's, while a session is up."""
        self.problem: str | None = f"{place} is not connected yet"
        """Why the link as a whole gives no values."""
        self.faults: dict[str, str] = {}
        """For each address that cannot be read or written at present, why not."""
        self.attempted = asyncio.Event()
        """Set once the first try to connect has ended, either way."""
        self.scan_s = 1.0
        self.memory: dict[str, str] = {}
        """What it has learned about the plant and must not forget. The histories keep it."""
        self.history_barred_until = 0.0
        """By `time.monotonic`. A refused login for a gap's history is not repeated, for any sensor."""
        self._error: Exception | None = None
        self._lost = asyncio.Queue[Exception]()
        """The present session's. An error that is put here ends it."""

    @abstractmethod
    async def connect(self, stack: AsyncExitStack) -> Any:
        """A client that is ready for use until `stack` closes."""

    @abstractmethod
    async def _read(self, client: Any) -> dict[str, object] | None: ...

    @abstractmethod
    async def _write(self, client: Any, values: Sequence[tuple[str, Value]], time: str) -> set[str]: ...

    async def read(self) -> dict[str, object] | None:
        """The present value of each address that has a good one. None while the source is dead."""
        if self.client:
            with self.ending_on_error():
                return await self._read(self.client)
        return None

    async def write(self, values: Sequence[tuple[str, Value]], time: str) -> set[str]:
        """Write values to addresses, and return the addresses that took theirs. `time` is ISO text."""
        if self.client:
            with self.ending_on_error():
                return await self._write(self.client, values, time)
        return set()

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """An error in the block ends the session in which the block began, and goes no further."""
        lost = self._lost
        try:
            yield
        except Exception as error:
            lost.put_nowait(error)

    def identity(self, address: str) -> object:
        """A value that is equal for two spellings of one address, once the link has connected."""
        return address

    def connected(self) -> None:
        """Note that a session is up."""
        log.info(f"Connected to {self.place}.")
        self.problem = self._error = None
        self.attempted.set()

    def report(self, address: str, fault: str | None) -> None:
        """Note why an address cannot be used, or with None that it can. Each new fault is logged."""
        if fault is None:
            self.faults.pop(address, None)
        elif self.faults.get(address) != fault:
            self.faults[address] = fault
            log.warning(f"{address}: {fault}.")

    async def run(self, first_wait_s: float) -> None:
        """Stay connected until cancelled."""
        wait_s = first_wait_s
        refusals = 0
        while True:
            try:
                async with AsyncExitStack() as stack:
                    self._lost = asyncio.Queue()
                    self.client = await self.connect(stack)
                    stack.callback(setattr, self, "client", None)
                    self.connected()
                    raise await self._lost.get()
            except Exception as error:  # Whatever a server does, the answer is to connect again.
                cause = in_words(error)
                wait_s = min(2 * wait_s, _LONGEST_BACKOFF * first_wait_s)
                if self.attempted.is_set() and self._error is None:  # This session had been up.
                    wait_s = first_wait_s
                    refusals = 0
                if isinstance(error, LoginRefused):
                    wait_s = LOGIN_WAITS_S[refusals > 0]
                    refusals += 1
                    cause = f"the login was refused: {cause}; tries are {wait_s / 60:g} min apart"
                problem = f"no connection to {self.place} ({cause})"
                if problem != self.problem:
                    log.error(f"There is {problem}.")
                self.problem = problem
                self._error = error
                self.attempted.set()
            await asyncio.sleep(wait_s)

    @asynccontextmanager
    async def one_try(self) -> AsyncIterator[None]:
        """Try once to connect, and hold any connection while the block runs."""
        session = asyncio.create_task(self.run(3600))
        try:
            await self.attempted.wait()
            yield
        finally:
            session.cancel()
            await asyncio.wait([session])

    async def first_values(self, count: int) -> tuple[dict[str, object], float]:
        """For a check: connect, and read until `count` addresses have values or `check_wait_s` is over.

        With the values come the seconds that reading them took.
        """
        async with self.one_try():
            deadline = time.monotonic() + self.check_wait_s
            while True:
                started = time.monotonic()
                values = await self.read()
                ended = time.monotonic()
                if values is not None and (len(values) == count or ended >= deadline):
                    return values, ended - started
                if isinstance(self._error, Unsafe):
                    raise self._error
                if self._error or ended >= deadline:
                    raise UserError(f"The check failed: {self.failure}")
                await asyncio.sleep(0.1)

    @property
    def failure(self) -> str:
        """Why one try to connect or read failed, and what to do."""
        if isinstance(self._error, LoginRefused):
            return f"{self.place} says that the user name or the password is wrong ({self._error})."
        problem = self.problem or "the source does not answer"
        return f"{problem}. {self._advice}"
