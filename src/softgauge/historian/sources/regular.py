"""Rows that all have as many cells, read by Arrow a block at a time."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from softgauge.core.signals import Floats
from softgauge.historian.sources.outages import may_be_codes, value_of
from softgauge.historian.tables.numerals import plain_numbers
from softgauge.historian.tables.table import Column, distinct, from_floats, trimmed

_BYTES_A_THREAD = 1 << 20
_BYTES_A_COLUMN = 1000


@dataclass(frozen=True)
class Regular:
    separator: str
    width: int
    mark: str
    keeps_words: bool
    """If not, a measurement with words such as `Bad` among its numbers has `BAD` there, and is no text."""

    def read(
        self, blocks: Callable[[], Iterator[memoryview]], rows: int, typed: set[int]
    ) -> tuple[list[Column], Floats] | None:
        """The columns, and the buffer that the numbers among them lie in. None unless there are so many rows.

        The `typed` columns are numbers, unless they turn out to hold words.
        """
        buffer, row, count = np.empty((rows, self.width), order="F"), 0, 0
        typed = typed & {*range(self.width)}
        texts: dict[int, list[Any]] = {index: [] for index in range(self.width) if index not in typed}
        wordy, ever_wordy = set[int](), set[int]()
        for block in blocks():
            wordy = typed if _has_odd_nan(block) else wordy
            # A failed instrument will have words in this block too.
            if (table := self._parsed(block, typed - wordy)) is None and typed - wordy:
                table, wordy = self._parsed(block, ()), typed
            if table is None or row + len(table) > rows:
                return None
            own = buffer[row : row + len(table)]
            for index in typed - wordy:
                _copy(table.column(index), own[:, index])
            wordy, lost = self._from_text(table, sorted(wordy), own)
            texts |= {index: [None] * count for index in lost}  # None is to be read again.
            for index, column in texts.items():
                column.append(trimmed(table.column(index)))
            typed, row, count = typed - lost, row + len(table), count + 1
            ever_wordy |= wordy
        if row < rows:
            return None
        texts |= {index: [None] * count for index in ever_wordy & typed if may_be_codes(buffer[:, index])}
        if not self._read_again(blocks(), texts):
            return None
        columns = [
            pa.chunked_array([chunk for part in texts[index] for chunk in part.chunks], pa.string())
            if index in texts
            else from_floats(buffer[:, index])
            for index in range(self.width)
        ]
        return columns, buffer

    def _from_text(self, table: pa.Table, places: list[int], into: Floats) -> tuple[set[int], set[int]]:
        """Write these columns' values. Returns those that had words for a value, and those that are text."""
        if not places:
            return set(), set()
        cells = trimmed(pa.chunked_array([pa.concat_arrays([c for i in places for c in table[i].chunks])]))
        values, others = plain_numbers(cells, self.mark)
        found, codes = distinct(cells.take(others))
        meanings = [None if self.keeps_words else value_of(cell) for cell in found]
        values[others] = np.array(meanings, float)[codes]
        into[:, places] = values.reshape(len(places), -1).T
        columns = np.array(places)[others // len(table)]
        lost = {*np.unique(columns[np.array([each is None for each in meanings], bool)[codes]]).tolist()}
        return {*np.unique(columns).tolist()} - lost, lost

    def _read_again(self, blocks: Iterator[memoryview], texts: dict[int, list[Any]]) -> bool:
        """Where a column proved to be text in a later block, read its earlier blocks again."""
        for number in range(max(map(len, texts.values()), default=0)):
            if not (late := [index for index, column in texts.items() if column[number] is None]):
                break
            if (table := self._parsed(next(blocks), (), late)) is None:
                return False
            for index, column in zip(late, table.columns, strict=True):
                texts[index][number] = trimmed(column)
        return True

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


def _has_odd_nan(block: memoryview) -> bool:
    """Arrow would take a Windows program's `-nan(ind)` for no entry, though it is a failed calculation."""
    return bool((np.frombuffer(block, np.uint8) == ord("(")).any() and re.search(rb"(?i)nan\(", block))


def _copy(numbers: Column, into: Floats) -> None:
    np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in numbers.chunks], out=into)
