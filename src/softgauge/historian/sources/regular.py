"""Rows that all have as many cells, read by Arrow a block at a time."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softgauge.core.signals import Floats
from softgauge.historian.tables.table import Column, from_floats, trimmed

_BYTES_A_THREAD = 1 << 20
_BYTES_A_COLUMN = 1000


@dataclass(frozen=True)
class Regular:
    separator: str
    width: int
    mark: str

    def read(
        self, blocks: Callable[[], Iterator[memoryview]], rows: int, typed: set[int]
    ) -> tuple[list[Column], Floats] | None:
        """The columns, and the buffer that the numbers among them lie in. None unless there are so many rows.

        The `typed` columns are numbers, unless they turn out to hold words.
        """
        buffer, row = np.empty((rows, self.width), order="F"), 0
        typed = typed & {*range(self.width)}
        texts: dict[int, list[Any]] = {index: [] for index in range(self.width) if index not in typed}
        for number, block in enumerate(blocks()):
            table, numbers = self._parsed_as_numbers(block, typed)
            texts |= {index: [None] * number for index in typed - numbers}  # None is to be read again.
            typed = numbers
            if table is None or row + len(table) > rows:
                return None
            for index, column in texts.items():
                column.append(trimmed(table.column(index)))
            places, start = sorted(typed), row
            for batch in table.select(places).to_batches() if places else ():
                values = batch.to_tensor(null_to_nan=True, row_major=False)
                buffer[start : start + len(batch), places] = values
                start += len(batch)
            row += len(table)
        if row < rows or not self._read_again(blocks(), texts):
            return None
        columns = [
            pa.chunked_array([chunk for part in texts[index] for chunk in part.chunks], pa.string())
            if index in texts
            else from_floats(buffer[:, index])
            for index in range(self.width)
        ]
        return columns, buffer

    def _read_again(self, blocks: Iterator[memoryview], texts: dict[int, list[Any]]) -> bool:
        """Where a column showed its first word in a later block, read its earlier blocks again as text."""
        for number in range(max(map(len, texts.values()), default=0)):
            if not (late := [index for index, column in texts.items() if column[number] is None]):
                break
            if (table := self._parsed(next(blocks), (), late)) is None:
                return False
            for index, column in zip(late, table.columns, strict=True):
                texts[index][number] = trimmed(column)
        return True

    def _parsed_as_numbers(self, block: memoryview, typed: set[int]) -> tuple[pa.Table | None, set[int]]:
        """The block, and those of the `typed` columns that could be read as numbers in it."""
        if (table := self._parsed(block, typed)) is not None or not typed:
            return table, typed
        if (text := self._parsed(block, ())) is None:
            return None, typed
        left = {index: pc.ascii_ltrim(text.column(index), "0123456789+-eE " + self.mark) for index in typed}
        numbers = {index for index, rest in left.items() if not pc.max(pc.binary_length(rest)).as_py()}
        table = self._parsed(block, numbers)
        return (text, set()) if table is None else (table, numbers)

    def _parsed(
        self, block: memoryview, typed: Collection[int], only: Collection[int] = ()
    ) -> pa.Table | None:
        types = {str(index): pa.float64() if index in typed else pa.string() for index in range(self.width)}
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(block)),
                pyarrow.csv.ReadOptions(
                    column_names=[*types], block_size=max(_BYTES_A_THREAD, _BYTES_A_COLUMN * self.width)
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    null_values=[""],
                    decimal_point=self.mark,
                    include_columns=[*map(str, only)],
                ),
            )
        except pa.ArrowInvalid:
            return None
