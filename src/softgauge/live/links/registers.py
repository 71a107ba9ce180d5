"""A Modbus address, such as `40001 float32 order=CDAB`: where a value is, and how it is packed into words."""

import re
import struct
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from softgauge.core.errors import UserError
from softgauge.core.settings import Options, validated

UnitId = Annotated[int, Field(ge=0, le=255)]
Order = Literal["ABCD", "CDAB", "BADC", "DCBA"]
"""In which order a value's bytes are sent. A is the most significant."""

_TABLES = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}
"""By the first digit of a Modicon reference, whose other digits count from 1."""
_PLACE = re.compile(r"(?P<table>coil|discrete|input|holding):(?P<start>\d{1,5})|[0134](?!0+$)\d{4,5}")
_FORMATS = {"int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "float32": "f", "float64": "d"}


class Register(Options):
    """One value in a Modbus server. Each of its table's cells is a 16-bit word, or a bit."""

    unit_id: UnitId
    table: str
    start: int
    """The first cell's address as it is sent, from 0."""
    type: str
    order: Order = "ABCD"
    bit: int | None = Field(None, ge=0, le=15)
    scale: float | None = Field(None, gt=0)
    offset: float = 0
    """value = scale * raw + offset"""

    @classmethod
    def parse(cls, address: str, unit_id: int, order: Order | None) -> "Register":
        """`unit_id` and `order` are the link's own. That order is only for values of several words."""
        place, *words = address.split() or [""]
        found = _PLACE.fullmatch(place)
        if not found:
            raise UserError(
                f"{address!r} does not start with a Modbus register or coil.",
                "The first holding register is 40001, 400001 or holding:0.",
            )
        table = found["table"] or _TABLES[place[0]]
        options = dict(word.split("=", 1) for word in words if "=" in word)
        types = [word.lower() for word in words if "=" not in word]
        if table in ("coil", "discrete") or "bit" in options:
            types.append("uint16")
        if len(types) != 1 or types[0] not in _FORMATS:
            remedy = f"Give a register one of {', '.join(_FORMATS)}, and a coil or a bit none."
            raise UserError(f"{address!r} has no type, or a wrong one.", remedy)
        if not types[0].endswith("16") and "order" not in options:
            if not order:
                raise UserError(
                    f"{address!r} spans several registers, whose order differs between devices.",
                    'Set `modbus.order="ABCD"` if the high word comes first, or "CDAB" if the low one does.',
                )
            options["order"] = order
        start = int(found["start"]) if found["table"] else int(place[1:]) - 1
        values = {"unit_id": unit_id, **options, "table": table, "start": start, "type": types[0]}
        register = validated(cls, values, repr(address))
        if register.cells.stop > 2**16:
            raise UserError(f"{address!r} reaches past the last address, which is 65535 counted from 0.")
        return register

    @property
    def place(self) -> tuple[int, str, int]:
        """Its unit, table and first cell."""
        return self.unit_id, self.table, self.start

    @property
    def is_bit(self) -> bool:
        """Whether its table holds bits."""
        return self.table in ("coil", "discrete")

    @property
    def is_integer(self) -> bool:
        return "int" in self.type

    @property
    def cells(self) -> range:
        """The addresses that it takes up."""
        return range(self.start, self.start + struct.calcsize(self._format) // 2)

    def decode(self, cells: Sequence[int]) -> float | bool:
        """The value that its cells hold."""
        data = struct.pack(self._word_format, *self._in_order(cells))
        (raw,) = struct.unpack(self._format, data)
        if self.is_bit or self.bit is not None:
            return bool(raw >> (self.bit or 0) & 1)
        return (self.scale or 1) * raw + self.offset

    def encode(self, value: float) -> list[int]:
        """The words that hold the value. Raises `OverflowError`, since a clipped one would pass for true."""
        raw = (value - self.offset) / (self.scale or 1)
        try:
            data = struct.pack(self._format, round(raw) if self.is_integer else raw)
        except (struct.error, ValueError, OverflowError):
            raise OverflowError("the value does not fit this type at this scale") from None
        return self._in_order(struct.unpack(self._word_format, data))

    @property
    def _format(self) -> str:
        return ">" + _FORMATS[self.type]

    @property
    def _word_format(self) -> str:
        return (">" if "AB" in self.order else "<") + "H" * len(self.cells)

    def _in_order(self, words: Sequence[int]) -> list[int]:
        return list(reversed(words) if self.order in ("CDAB", "DCBA") else words)
