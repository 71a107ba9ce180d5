"""The link to a Modbus TCP server, which may be a gateway to several units. Each scan polls it."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from pymodbus.client import AsyncModbusTcpClient
from pymodbus.exceptions import ModbusIOException

from softgauge.connections import Port
from softgauge.core.errors import UserError
from softgauge.core.settings import Duration
from softgauge.core.times import SECOND, parse_duration
from softgauge.live.links import QUALITY_CODES, Link, LinkSettings, Value, Writes, kind_of
from softgauge.live.links.registers import Order, Register, UnitId

_READERS = {
    "coil": "read_coils",
    "discrete": "read_discrete_inputs",
    "input": "read_input_registers",
    "holding": "read_holding_registers",
}
_MOST_CELLS = 125
"""In one read: the protocol's limit for registers."""
_EXCEPTIONS = {
    1: "does not offer that function",
    2: "has no such address, or does not allow this",
    3: "refuses that value or length",
    4: "has failed",
    6: "is busy",
    10: "is not known to the gateway",
    11: "does not answer the gateway",
}
_OF_THE_RANGE = (2, 3)
_SILENCES = (None, 10, 11)
"""No answer, or a gateway's word that it has had none."""
_RESTED_SCANS = 6
"""A unit that is silent twice running is left out of so many scans, as waiting for it holds up the rest."""


class Modbus(LinkSettings):
    """The table [modbus]."""

    host: str
    port: Port = 502
    unit_id: UnitId = 1
    order: Order | None = None
    timeout: Duration = "2s"
    """For one request. It leaves time in the usual scan for the other units."""
    username: None = None
    """The protocol has no login."""

    def link(self, reads: Sequence[str], writes: Writes) -> Link:
        return ModbusLink(self, reads, writes)

    def parse(self, address: str) -> Register:
        """What the address means on this link."""
        return Register.parse(address, self.unit_id, self.order)

    def occupies(self, address: str) -> list[object]:
        register = self.parse(address)
        return [(register.unit_id, register.table, cell) for cell in register.cells]


class _RequestFailed(Exception):
    """A request that a unit refused with an exception `code`, or did not answer."""

    def __init__(self, unit_id: int, code: int | None = None) -> None:
        words = f"{_EXCEPTIONS.get(code, 'refuses')} (exception {code})" if code else "does not answer"
        super().__init__(f"unit {unit_id} {words}")
        self.code = code


class ModbusLink(Link):
    """Reads neighbouring registers together, and writes each output with one request."""

    untried_writes = "it exists, but only a write shows whether it takes one"
    range_advice = "Same register, type, order and scale?"

    def __init__(self, config: Modbus, reads: Sequence[str], writes: Writes) -> None:
        super().__init__(f"{config.host}:{config.port}", "Check the address and `modbus.unit_id=`.")
        self.config = config
        self.inputs = {address: config.parse(address) for address in reads}
        self.outputs = {address: config.parse(address) for _, address in writes}
        for field, address in writes:
            if remedy := _unfit(field, self.outputs[address]):
                raise UserError(f"{field} cannot be written to {address!r}.", remedy)
        self.registers = self.inputs | self.outputs
        self._units = {register.unit_id for register in self.registers.values()}
        self._polls = 0

    async def connect(self, stack: AsyncExitStack) -> AsyncModbusTcpClient:
        self._blocks = _blocks(self.inputs)
        self._unseen = list(self.outputs)
        """An output is written only once it has been read. So nothing is broadcast to a gateway's unit 0."""
        self._silent: dict[int, tuple[int, int | None]] = {}
        """By unit, the last poll that it is left out of, and any exception code of the gateway's."""
        lost = self._lost
        client = AsyncModbusTcpClient(
            self.config.host,
            port=self.config.port,
            timeout=parse_duration(self.config.timeout) / SECOND,
            retries=0,
            reconnect_delay=0,
            trace_connect=lambda is_up: None if is_up else lost.put_nowait(ConnectionResetError()),
        )
        stack.callback(client.close)
        client.set_max_no_responses(sys.maxsize)  # It would hang up on a gateway with five silent units.
        if not await client.connect():
            raise ConnectionError("that host is not found, or takes no connection")
        await self._read(client)  # A server may accept connections and answer nothing.
        return client

    async def _read(self, client: AsyncModbusTcpClient) -> dict[str, object]:
        self._polls += 1
        values: dict[str, object] = {}
        for block in list(self._blocks):
            values |= await self._read_block(client, block)
        self._unseen = [address for address in self._unseen if not await self._read_block(client, [address])]
        return values

    async def _write(
        self, client: AsyncModbusTcpClient, values: Sequence[tuple[str, Value]], time: str
    ) -> set[str]:
        for address, value in values:
            if address in self._unseen:
                continue
            register = self.outputs[address]
            number = float(QUALITY_CODES.get(value, value))
            try:
                if register.is_bit:
                    await self._request(client.write_coil, register, value=bool(number))
                else:
                    await self._request(client.write_registers, register, values=register.encode(number))
                self.report(address, None)
            except (OverflowError, _RequestFailed) as failure:
                self.report(address, str(failure))
        return dict(values).keys() - self.faults.keys()

    def identity(self, address: str) -> object:
        register = self.registers[address]
        return register.place, register.bit

    async def _read_block(self, client: AsyncModbusTcpClient, block: list[str]) -> dict[str, object]:
        """The values at neighbouring addresses. If their range is refused, each is read alone from now on."""
        registers = [self.registers[address] for address in block]
        first = registers[0]
        count = max(register.cells.stop for register in registers) - first.start
        values: dict[str, object] = {}
        try:
            answer = await self._request(getattr(client, _READERS[first.table]), first, count=count)
            cells = answer.bits[:count] if first.is_bit else answer.registers
            if len(cells) != count:  # A gateway may pass on the late answer to another request.
                raise _RequestFailed(first.unit_id)
        except _RequestFailed as failure:
            if failure.code in _OF_THE_RANGE and len(block) > 1:
                self._blocks = [other for other in self._blocks if other != block] + [[one] for one in block]
                for address in block:
                    values |= await self._read_block(client, [address])
            else:
                for address in block:
                    self.report(address, str(failure))
            return values
        for address, register in zip(block, registers, strict=True):
            values[address] = register.decode([cells[cell - first.start] for cell in register.cells])
            self.report(address, None)
        return values

    async def _request(self, method: Any, register: Register, **arguments: Any) -> Any:
        """The answer to one of the client's methods. The session ends when every unit has fallen silent."""
        unit = register.unit_id
        silent = self._silent  # It belongs to this session, which may end while the request waits.
        rests_until, code = silent.get(unit, (0, None))
        if self._polls > rests_until:
            code = None
            with suppress(ModbusIOException):
                answer = await method(register.start, device_id=unit, **arguments)
                if not answer.isError():
                    silent.pop(unit, None)
                    return answer
                code = answer.exception_code
            if code in _SILENCES:
                # Silent units are tried in turn, since one poll has no time to wait for several.
                turn = max([self._polls + _RESTED_SCANS, *(until + 1 for until, _ in silent.values())])
                silent[unit] = turn if unit in silent else self._polls, code
            else:
                silent.pop(unit, None)
        if silent.keys() == self._units:
            raise ConnectionError(_RequestFailed(unit, code))
        raise _RequestFailed(unit, code)


def _blocks(registers: Mapping[str, Register]) -> list[list[str]]:
    """The addresses, grouped into reads. None spans a gap, where a PLC may have no register."""
    blocks: list[list[str]] = []
    for address, register in sorted(registers.items(), key=lambda item: item[1].place):
        if blocks and _extends(registers[blocks[-1][0]], registers[blocks[-1][-1]], register):
            blocks[-1].append(address)
        else:
            blocks.append([address])
    return blocks


def _extends(first: Register, last: Register, register: Register) -> bool:
    """Whether the register can be read with the block from `first` to `last`."""
    return (
        (register.unit_id, register.table) == (first.unit_id, first.table)
        and register.start <= last.cells.stop
        and register.cells.stop - first.start <= _MOST_CELLS
    )


def _unfit(field: str, register: Register) -> str | None:
    """The remedy, if the register cannot take that field."""
    kind = kind_of(field)
    if register.table not in ("coil", "holding") or register.bit is not None:
        return "Only a coil or whole holding registers can be written."
    if register.is_bit:
        return None if kind in ("quality", "switch") else "Give it a holding register."
    if kind == "real" and register.is_integer and not register.scale:
        return "Give a float, or say what one count is worth, as in scale=0.01."
    return None
