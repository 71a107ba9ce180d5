"""A text file as a table. It is read a block of lines at a time, so its text is never in memory as a whole.

Arrow reads a block whose rows are all of one length. Any other block goes through the `csv` module, which
is much slower but can say what is wrong with each line.
"""

import contextlib
import csv
import io
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import Place, Question, UserError
from softgauge.core.text import counted
from softgauge.historian.header import HEAD_ROWS, Header, find_header, is_value
from softgauge.historian.limits import MAX_LINE_CHARS, check_cells
from softgauge.historian.numerals import plain_numbers, proved_marks
from softgauge.historian.table import (
    Cells,
    Column,
    ReadContext,
    Table,
    concatenated,
    float_cells,
    is_text,
    make_columns,
    text_cells,
    trimmed,
)
from softgauge.historian.words import PADDING, is_time_name, outage_value
from softgauge.historian.write import BAD_CELL, OUR_HEADER

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030")
_OTHER_FORMATS = ("%PDF", "<?xml", "<!DOC", "<html", "{", "[{")
_BLOCK_CHARS = 1 << 22
_PROBED_BYTES = 1 << 16
_SPACED_CELL = re.compile(
    r'"[^"]*"'
    r"|(?:(?:\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|\d\d? [^\W\d]{3,9} \d{4}) +)?\d\d?:\d\d\S*(?: [ap]m\b)?"
    r"|(?:date|datum|fecha) +(?:time|zeit|uhrzeit|hora)\b"
    r"|\S+",
    re.IGNORECASE,
)
"""A cell among spaces: text in quotes, a date with its clock time, the heading over those, or one word."""

_ParsedBlock = tuple[list[Cells], Ints]
"""A block's columns, and each row's line number."""


def read_text(file: BinaryIO, place: str, context: ReadContext) -> Table:
    """The table in a file of separated text."""
    encoding = context.given.encoding or _detect_encoding(file, context.hints.encoding)
    try:
        with io.TextIOWrapper(file, encoding) as text:
            return _read_decoded(text, place, context)
    except UnicodeError:
        raise Question(
            f"the file is not text in {encoding}.",
            "Give its code page with `encoding=`.",
            "Or save it as CSV in UTF-8.",
            place=Place(place),
            choices={page: {"encoding": page} for page in _CODE_PAGES},
        ) from None


def _detect_encoding(file: BinaryIO, hint: str | None) -> str:
    """Unicode or a code page. A code page that other files have takes the place of the usual ones."""
    file.seek(0)
    first_line = file.readline()
    blocks = iter(lambda: file.read(_PROBED_BYTES) + file.readline(), b"")
    lines = (line for block in blocks if not block.isascii() for line in io.BytesIO(block))
    probe = first_line + b"".join(islice((line for line in lines if not line.isascii()), 2000))
    if b"\0" not in probe:  # Text in UTF-16 has those, and may otherwise pass for UTF-8.
        with contextlib.suppress(UnicodeError):
            probe.decode()
            return "utf-8"
    import chardet  # Slow to import, and to load its models.

    pages = [hint] if hint and not re.match("(?i)utf.?(8|16$)", hint) else _CODE_PAGES
    detected = chardet.detect(probe, include_encodings=[*_UNICODE, *pages], no_match_encoding=pages[-1])
    return detected["encoding"] or "utf-8"


def _read_decoded(text: TextIO, place: str, context: ReadContext) -> Table:
    text.seek(0)
    lines = list(islice(iter(lambda: _next_line(text, place), ""), HEAD_ROWS))
    start = "".join(lines[:20])
    if start.count("\0", 0, 400) > 40 or start.startswith(_OTHER_FORMATS):
        raise UserError(
            "the file is not a table of text, a workbook or Parquet.",
            "Save it as CSV or xlsx.",
            "If it is UTF-16 text, use `encoding=utf-16-le`.",
            place=place,
        )
    splitter = _find_splitter(lines, place)
    head = {line: [cell.strip(PADDING) for cell in row] for line, row in splitter.rows(lines)}
    header = find_header(head, place, context)
    first_words = (word for row in header.above for word in row[0].split()[:1])
    if splitter.separator == " " and not any(header.names) and any(map(is_time_name, first_words)):
        raise UserError(
            "the names in the header do not match the columns, perhaps for spaces in them.",
            "Put quotes around such names, or separate the columns with tabs.",
            place=place,
        )

    first_line = header.first.line
    marks = proved_marks(cell for line in range(first_line, first_line + 20) for cell in head.get(line, ()))
    proved_mark = marks.pop() if len(marks) == 1 else None
    if proved_mark:
        context.proved["decimal"] = proved_mark
    mark = proved_mark or "."
    # Cells stay text until their decimal mark is beyond doubt.
    is_sure = (proved_mark or splitter.separator == ",") and context.given.decimal in (None, mark)
    parser = _BlockParser(splitter, header, header.number_columns if is_sure else set(), mark, context)

    line_counts = [*map(_count_lines, _blocks(text, first_line, place))]
    blocks = _blocks(text, first_line, place)
    ours = OUR_HEADER.match(start)
    if ours:
        blocks = (
            re.sub(f",{BAD_CELL}(?=[,\n])", ",inf", block) if '"' in block else block for block in blocks
        )
    table = replace(
        parser.read(blocks, line_counts),
        decimal=proved_mark,
        favours_point=splitter.separator in ", ",
        on_change=bool(ours and ours["on_change"]),
    )
    return header.apply(table)


def _next_line(text: TextIO, place: str) -> str:
    line = text.readline(MAX_LINE_CHARS + 1)
    if len(line) > MAX_LINE_CHARS:
        raise UserError(
            f"the file has a line over the limit of {MAX_LINE_CHARS:,} characters.",
            "Export a table with a row for each time.",
            place=place,
        )
    return line.lstrip("\ufeff")


def _blocks(text: TextIO, first_line: int, place: str) -> Iterator[str]:
    """The text from a line on, in blocks of whole lines. A block does not end in a cell of several lines."""
    text.seek(0)
    for _ in range(first_line - 1):
        text.readline()
    while block := text.read(_BLOCK_CHARS):
        block += _next_line(text, place)
        if '"' in block and block.count('"') % 2:
            for line in islice(iter(text.readline, ""), 100):  # A lone inch mark is never closed.
                block += line
                if line.count('"') % 2:
                    break
        yield block.replace("\ufeff", "")


def _count_lines(block: str) -> int:
    return block.count("\n") + (block[-1] != "\n")


def _holds_value(cells: Iterable[str]) -> bool:
    return any(is_value(cell.strip()) for cell in cells)


def _split_at_spaces(line: str) -> list[str]:
    return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]


@dataclass(frozen=True)
class _Splitter:
    """Splits a file's lines into cells."""

    place: str
    separator: str
    """One character. A space stands for any run of spaces."""
    width: int = 0
    """With spaces as the separator, the number of cells that each row of data must have."""

    def rows(self, lines: Iterable[str], first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells."""
        if self.separator == " ":
            for number, line in enumerate(lines, first_line):
                yield number, self._spaced_row(line, number)
            return
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        number = first_line
        try:
            for row in reader:
                next_number = first_line + reader.line_num
                if next_number > number + 1 and self._has_swallowed_rows(row):
                    raise csv.Error
                yield number, row
                number = next_number
        except csv.Error:
            raise UserError(
                "a quote opens here and is not closed, or a cell is far too long.",
                "Close the quote or remove it.",
                place=Place(self.place, number),
            ) from None

    def _has_swallowed_rows(self, row: Sequence[str]) -> bool:
        """Whether a cell of several lines holds rows of data, as it does after an unclosed quote."""
        inner_rows = (line.split(self.separator) for cell in row for line in cell.splitlines()[1:])
        return any(len(cells) >= max(2, len(row)) and _holds_value(cells) for cells in inner_rows)

    def _spaced_row(self, line: str, number: int) -> list[str]:
        cells = _split_at_spaces(line)
        # In aligned columns, single spaces may be inside names and state words.
        for row in cells, re.split(r"\s{2,}", line.strip()):
            if len(row) == self.width:
                return row
        if len(cells) > 1 and is_value(cells[0]):
            raise UserError(
                f"this row has {len(cells)} cells where others have {self.width}, and spaces cannot show "
                "which column each belongs to.",
                "Export with tabs or commas.",
                place=Place(self.place, number),
            )
        return [line.strip()]


def _find_splitter(lines: Sequence[str], place: str) -> _Splitter:
    """The separator is the one in Excel's `sep=` line, or else that which leaves the most text in values."""
    declared = re.match(r'(?i)"?sep=([\t,;|])"?\W*$', "".join(lines[:1]))
    if declared:
        return _Splitter(place, declared[1])
    probe = [line[:2000] for line in lines if re.search(r"\d", line)]
    probe = probe[:: max(1, len(probe) // 12)]

    def score(rows: Iterable[list[str]]) -> int:
        cells = (cell.strip(PADDING) for row in rows if len(row) > 1 for cell in row)
        return sum(len(cell) + 1 for cell in cells if is_value(cell))

    def separator_score(separator: str) -> int:
        return score(next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in probe)

    best = max(",\t;|", key=separator_score)
    # Remarks hold spaces too, so spaces must win clearly.
    if score(map(_split_at_spaces, probe)) <= 1.5 * separator_score(best):
        return _Splitter(place, best)
    widths = [len(row) for row in map(_split_at_spaces, lines) if _holds_value(row[:2])]
    return _Splitter(place, " ", statistics.mode(widths or [1]))


@dataclass(frozen=True)
class _BlockParser:
    """Reads the rows below a file's header."""

    splitter: _Splitter
    header: Header
    number_columns: Set[int]
    """The columns that are read as numbers, unless they hold other words than an outage's."""
    mark: str
    """The decimal mark in those columns."""
    context: ReadContext

    def read(self, blocks: Iterable[str], line_counts: Sequence[int]) -> Table:
        """The table in these blocks. Its numbers go straight into the array that the samples will keep."""
        names = self.header.names
        check_cells(self.splitter.place, sum(line_counts), len(names))
        buffer = np.empty((sum(line_counts), len(names)), order="F")
        line = self.header.first.line
        parsed, lines = [], []
        row = 0
        for block, line_count in zip(blocks, line_counts, strict=False):
            columns, block_lines = self._with_arrow(block, line, line_count) or self._with_csv(block, line)
            end = row + len(block_lines)
            for index in self.number_columns:
                columns[index] = self._store_numbers(columns[index], buffer[row:end, index])
            parsed.append(columns)
            lines.append(block_lines)
            line += line_count
            row = end
        cells = map(self._whole_column, zip(*parsed, strict=True), buffer[:row].T)
        return Table(
            self.splitter.place,
            self.context,
            make_columns(cells, names),
            np.concatenate(lines),
            line_word="line",
            buffer=buffer,
        )

    def _with_arrow(self, block: str, first_line: int, line_count: int) -> _ParsedBlock | None:
        """None unless each line is a row with as many cells as the first row of data."""
        separator = self.splitter.separator
        width = self.header.first.width
        if separator == " " or ('"' in block and f'{separator} "' in block):
            return None
        # Arrow would take a Windows program's `-nan(ind)` for no entry, though it is a failed calculation.
        attempts = [()] if "(" in block and "nan(" in block.lower() else [self.number_columns, ()]
        for numbers in attempts:
            types = {str(index): "float64" if index in numbers else "string" for index in range(width)}
            with contextlib.suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(block.encode()),
                    pyarrow.csv.ReadOptions(column_names=[*types], block_size=max(1 << 20, 1000 * width)),
                    pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                    pyarrow.csv.ConvertOptions(
                        column_types=types,
                        null_values=[""],
                        strings_can_be_null=True,
                        decimal_point=self.mark,
                    ),
                )
                if len(table) == line_count:
                    blank = [text_cells([None] * len(table))] * (len(self.header.names) - width)
                    return table.columns + blank, first_line + np.arange(len(table))
        return None

    def _with_csv(self, block: str, first_line: int) -> _ParsedBlock:
        """A short row is padded, unless it is a last line that was cut off. A long row is refused."""
        names = self.header.names
        width = len(names)
        named = {index for index, name in enumerate(names) if name or not any(names)}
        fewest = max(self.header.typical.values, default=0) + 1
        most = max(self.header.typical.filled | named) + 1
        unended_line = first_line + block.count("\n")
        cells, lines, short_rows = [], [], list[Place]()
        for line, row in self.splitter.rows(io.StringIO(block), first_line):
            if not fewest <= len(row) <= most and _holds_value(row[:2]):
                place = Place(self.splitter.place, line)
                if any(cell.strip(PADDING) for cell in row[most:]):
                    raise UserError(
                        f"this row has {len(row)} cells, but the table has {most} columns.",
                        "Put quotes around a number or remark that holds the separator.",
                        place=place,
                    )
                if len(row) < fewest:
                    if line == unended_line and not short_rows:
                        self.context.notes.append(f"{place}: left out the last line, which is cut short.")
                        break
                    short_rows.append(place)
            lines.append(line)
            cells += [*row, *[""] * (width - len(row))][:width]
        if short_rows:
            self.context.notes.append(
                f"{short_rows[0]}: took the last cells of {counted(len(short_rows), 'short row')} as empty."
            )
        return [text_cells(cells[index::width]) for index in range(width)], np.array(lines, np.int64)

    def _store_numbers(self, cells: Cells, values: Floats) -> Cells:
        """The cells as numbers that lie in `values`, or as they were if they hold other words."""
        if is_text(cells):
            values[:], other_rows = plain_numbers(Column(cells), self.mark)
            outages = [*map(outage_value, cells.take(other_rows).to_pylist())]
            if None in outages:
                return cells
            values[other_rows] = outages
        else:
            values[:] = cells.to_numpy()
        return float_cells(values)

    def _whole_column(self, parts: Sequence[Cells], values: Floats) -> Cells:
        """A column from its part in each block: the stored `values`, or text if any part is text."""
        if not any(map(is_text, parts)):
            return float_cells(values)
        texts = [
            part if is_text(part) else pc.replace_substring(part.cast("string"), ".", self.mark)
            for part in parts
        ]
        return trimmed(concatenated(texts))
