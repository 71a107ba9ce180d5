"""Delimited text as a table: Arrow reads regular rows, and the csv module reads the others."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats, Ints
from softgauge.core.text import counted
from softgauge.historian.sources.decoding import Text, open_text
from softgauge.historian.sources.header import HEAD_ROWS, VALUES, Header, Kind, find_header, kind_of
from softgauge.historian.sources.outages import words_matter
from softgauge.historian.sources.regular import Regular
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.numerals import proved_marks
from softgauge.historian.tables.table import Column, Reading, Table, trimmed

_SPACES = " "
_CUT_SHORT = "{} line {}: left out the last line, which is cut short."
_DATE = r"\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|\d\d? [^\W\d]{3,9} \d{4}"
_SPACED_CELL = re.compile(
    rf'"[^"]*"|(?:(?:{_DATE}) +)?\d\d?:\d\d\S*(?: [ap]m\b)?'
    r"|(?:date|datum|fecha) +(?:time|zeit|uhrzeit|hora)\b"
    r"|\S+",
    re.IGNORECASE,
)


def read_text(file: BinaryIO, place: str, reading: Reading) -> Table:
    text = open_text(file, place, reading)
    lines = list(itertools.islice(text.lines(), HEAD_ROWS))
    separator = _find_separator(lines)
    width = _spaced_width(lines) if separator == _SPACES else 0
    numbered = list(_split_rows(lines, separator, place, width))
    head = [[cell.strip(words.PADDING) for cell in row] for _, row in numbered]
    header = find_header(head, place, reading, [number for number, _ in numbered])
    skipped = numbered[header.start][0] - 1
    if separator == _SPACES:
        _check_spaced_header(header, place)
    limits.check_cells(place, 1, len(header.names))

    marks = proved_marks(cell for row in head[header.start :][:20] for cell in row)
    mark = next(iter(marks)) if len(marks) == 1 else None
    if mark:
        reading.proved["decimal"] = mark
    found = None
    if separator != _SPACES and not any(f'{separator} "' in line for line in lines):
        typed = _number_columns(header, mark, separator, reading)
        regular = Regular(separator, len(head[header.start]), mark or ".", words_matter(header, reading))
        found = _read_regular(text, "".join(lines[:skipped]).encode(), regular, typed, header, reading)
    columns, buffer = found or ([], None)
    if found is None:
        rows = itertools.islice(_split_rows(text.lines(), separator, place, width), header.start, None)
        columns, numbers = _read_ragged(rows, header, place, reading, text.tail.endswith((b"\n", b"\r")))
    else:
        numbers = np.arange(len(columns[0])) + skipped + 1
        blank = pa.chunked_array([pa.nulls(len(numbers), pa.string())])
        columns += [blank] * (len(header.names) - len(columns))
    table = Table(place, header.names, tuple(columns), numbers, row_word="line", decimal=mark, buffer=buffer)
    return header.apply(
        replace(table, favours_point=separator in (",", _SPACES), attrs={"on_change": text.on_change})
    )


def _read_regular(
    text: Text, above: bytes, regular: Regular, typed: set[int], header: Header, reading: Reading
) -> tuple[list[Column], Floats] | None:
    """None unless each line is a row. A cell may span lines, perhaps because a quote was never closed."""
    body = text.tail[-(text.size - len(above)) :]
    cut = _cut_short(body, regular.separator, header)
    footer = cut or _footer(body, regular.separator, regular.width)
    end, open_end = text.size - len(footer), not body.removesuffix(footer).endswith(b"\n")
    rows = text.line_feeds - above.count(b"\n") - footer.count(b"\n") + open_end
    if rows * regular.width > end:  # Too few separators.
        return None
    limits.check_cells(text.place, rows, regular.width)
    found = regular.read(lambda: text.blocks(len(above), end), rows, typed)
    if found and cut:
        reading.note(_CUT_SHORT.format(text.place, len(above.splitlines()) + rows + 1))
    return found


def _cut_short(tail: bytes, separator: str, header: Header) -> bytes:
    """The last line, if it is the start of a row that a logger was still writing."""
    _, line_end, line = tail.rpartition(b"\n")
    if not line_end or b'"' in line or b"\r" in line:
        return b""
    cells = line.decode().split(separator)
    return line if len(cells) < _needed(header) and _holds_value(cells[:2]) else b""


def _needed(header: Header) -> int:
    """The cells that a row has, up to its last value."""
    return max(i + 1 for i, kind in enumerate(header.kinds) if kind in VALUES)


def _footer(tail: bytes, separator: str, width: int) -> bytes:
    """Closing lines of plain text. Left in, they would cost a large file its fast reading."""
    footer = b""
    for line in reversed(tail.splitlines(keepends=True)[1:]):
        cells = line.decode("utf-8").split(separator)
        if len(cells) >= width or b'"' in line or _holds_value(cells):
            break
        footer = line + footer
    return footer


def _check_spaced_header(header: Header, place: str) -> None:
    for row in header.above if not any(header.names) else ():
        if any(map(words.names_time, row[0].split()[:1])):
            raise UserError(
                f"{place}: the names in the header do not match the columns, perhaps for spaces in them. "
                "Put quotes around such names, or separate the columns with tabs."
            )


def _number_columns(header: Header, mark: str | None, separator: str, reading: Reading) -> set[int]:
    """The columns that Arrow may try to read as numbers, because their decimal mark is not in doubt."""
    if (mark is None and separator != ",") or reading.given.decimal not in (None, mark or "."):
        return set()
    return header.numbers


def _read_ragged(
    rows: Iterable[tuple[int, list[str]]], header: Header, place: str, reading: Reading, ends_line: bool
) -> tuple[list[Column], Ints]:
    width = len(header.names)
    named = max((i + 1 for i, name in enumerate(header.names) if name), default=width)
    needed = _needed(header)
    allowed = max(named, max(i + 1 for i, kind in enumerate(header.kinds) if kind is not Kind.BLANK))
    chunks: list[pa.Array] = []
    numbers: list[int] = []
    short: list[int] = []
    rows = iter(rows)
    while batch := list(itertools.islice(rows, max(1, 500_000 // width))):
        cells: list[str] = []
        for number, row in batch:
            if not needed <= len(row) <= allowed and _holds_value(row[:2]):
                if any(cell.strip(words.PADDING) for cell in row[allowed:]):
                    raise UserError(
                        f"{place} line {number} has {len(row)} cells, but the table has {allowed} columns. "
                        "Put quotes around a number or remark that holds the separator."
                    )
                if len(row) < needed:
                    short.append(number)
            numbers.append(number)
            cells += row if len(row) == width else [*row, *[""] * width][:width]
        chunks.append(pa.array(cells, pa.string()))
        limits.check_cells(place, len(numbers), width)
    end = len(numbers)
    if short == numbers[-1:] and not ends_line:
        reading.note(_CUT_SHORT.format(place, short[0]))
        end -= 1
    elif short:
        reading.note(
            f"{place} line {short[0]}: took the last cells of {counted(len(short), 'short row')} as empty."
        )
    columns = [
        trimmed(pa.chunked_array([chunk.take(np.arange(index, len(chunk), width)) for chunk in chunks]))[:end]
        for index in range(width)
    ]
    return columns, np.array(numbers[:end], dtype=np.int64)


def _find_separator(lines: Sequence[str]) -> str:
    """The separator that leaves the most text in numbers and times."""
    if lines and (told := re.fullmatch(r'"?sep=([\t,;|])"?\W*', lines[0], re.IGNORECASE)):
        return told[1]
    lines = [line[:2000] for line in lines if re.search(r"\d", line)]
    probe = lines[:: max(1, len(lines) // 12)]

    def score(rows: Iterable[list[str]]) -> int:
        cells = (cell.strip(words.PADDING) for row in rows if len(row) > 1 for cell in row)
        return sum(len(cell) + 1 for cell in cells if kind_of(cell) in VALUES)

    scores = {
        separator: score(
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in probe
        )
        for separator in ",\t;|"
    }
    best = max(scores, key=scores.__getitem__)
    # Remarks hold spaces too, so spaces must win clearly.
    return best if score(map(_spaced_cells, probe)) <= 1.5 * scores[best] else _SPACES


def _split_rows(
    lines: Iterable[str], separator: str, place: str, width: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and its cells. Text set apart by spaces must come to `width` cells."""
    if separator == _SPACES:
        yield from ((number, _spaced_row(line, width, place, number)) for number, line in enumerate(lines, 1))
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            if reader.line_num > number and any(_swallowed_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error
            yield number, row
            number = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{place} line {number}: a quote opens here and is not closed, or a cell is far too long. "
            "Close the quote or remove it."
        ) from None


def _spaced_width(lines: Iterable[str]) -> int:
    rows = [row for row in map(_spaced_cells, lines) if _holds_value(row[:2])]
    return statistics.mode(map(len, rows)) if rows else 1


def _swallowed_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell of several lines holds rows of data, as it does after an unclosed quote."""
    later = (line.split(separator) for line in cell.splitlines()[1:])
    return any(len(cells) >= max(2, width) and _holds_value(cells) for cells in later)


def _holds_value(cells: Iterable[str]) -> bool:
    return any(kind_of(cell.strip()) in VALUES for cell in cells)


def _spaced_cells(line: str) -> list[str]:
    if not re.search('[:"a-df-z]', line, re.IGNORECASE):
        return line.split()
    return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]


def _spaced_row(line: str, width: int, place: str, number: int) -> list[str]:
    cells = _spaced_cells(line)
    if len(cells) == width:
        return cells
    # In aligned columns, single spaces may be inside names and state words.
    if len(aligned := re.split(r"\s{2,}", line.strip())) == width:
        return aligned
    if len(cells) > 1 and kind_of(cells[0]) in VALUES:
        raise UserError(
            f"{place} line {number} has {len(cells)} cells where others have {width}, and spaces cannot show "
            "which column each belongs to. Export with tabs or commas between the columns."
        )
    return [line.strip()]
