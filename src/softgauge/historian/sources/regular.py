"""Rows that all have as many cells, read by Arrow a block at a time."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softgauge.core.signals import Floats
from softgauge.historian.tables.table import Column, over, trimmed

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
        """The columns, and the room that the numbers among them lie in. None unless there are so many rows.

        The `typed` columns are numbers, unless they turn out to hold words.
        """
        room, row, typed = np.empty((rows, self.width), order="F"), 0, typed & {*range(self.width)}
        texts: dict[int, list[Any]] = {index: [] for index in range(self.width) if index not in typed}
        for number, block in enumerate(blocks()):
            if (table := self._parsed(block, typed)) is None and typed:
                for numbers in self._still_numbers(block, typed), set[int]():
                    if (table := self._parsed(block, numbers)) is not None:
                        texts |= {index: [None] * number for index in typed - numbers}
                        typed = numbers
                        break
            if table is None or row + len(table) > rows:
                return None
            for index, column in texts.items():
                column.append(trimmed(table.column(index)))
            places = sorted(typed)
            for batch in table.select(places).to_batches() if places else ():
                room[row : (row := row + len(batch)), places] = batch.to_tensor(
                    null_to_nan=True, row_major=False
                )
            row += 0 if places else len(table)
        if row < rows or not self._read_again(blocks(), texts):
            return None
        columns = [
            pa.chunked_array([chunk for part in texts[index] for chunk in part.chunks], pa.string())
            if index in texts
            else over(room[:, index])
            for index in range(self.width)
        ]
        return columns, room

    def _read_again(self, blocks: Iterator[memoryview], texts: dict[int, list[Any]]) -> bool:
        """As text, the blocks that a column was read from before it showed a word."""
        for number in range(max(map(len, texts.values()), default=0)):
            if not (late := [index for index, column in texts.items() if column[number] is None]):
                break
            if (table := self._parsed(next(blocks), (), late)) is None:
                return False
            for index, column in zip(late, table.columns, strict=True):
                texts[index][number] = trimmed(column)
        return True

    def _still_numbers(self, block: memoryview, typed: set[int]) -> set[int]:
        if (table := self._parsed(block, ())) is None:
            return set()
        left = {index: pc.ascii_ltrim(table.column(index), "0123456789+-eE " + self.mark) for index in typed}
        return {index for index, rest in left.items() if not pc.max(pc.binary_length(rest)).as_py()}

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
