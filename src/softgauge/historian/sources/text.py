"""A text file as a table, read a block of lines at a time so that it is never in memory as a whole."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, TextIO

from softgauge.core.errors import Place, Question, UserError
from softgauge.historian.marks import our_header, unmarked
from softgauge.historian.sources.body import Body, count_lines
from softgauge.historian.sources.delimited import SPACES, find_dialect
from softgauge.historian.sources.header import HEAD_ROWS, find_header
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.numerals import proved_marks
from softgauge.historian.tables.table import Reading, Table

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030")
_OTHER_FORMATS = ("%PDF", "<?xml", "<!DOC", "<html", "{", "[{")
_BLOCK = 1 << 23
"""Characters."""


def read_text(file: BinaryIO, place: str, reading: Reading) -> Table:
    encoding = reading.given.encoding or _encoding(file, reading.hints.encoding)
    try:
        with io.TextIOWrapper(file, encoding) as text:
            return _read(text, place, reading)
    except UnicodeError:
        raise Question(
            f"it is not text in {encoding}. Give its code page with `encoding=`, or save it as CSV in UTF-8.",
            place=Place(place),
            choices={page: {"encoding": page} for page in _CODE_PAGES},
        ) from None


def _encoding(file: BinaryIO, hint: str | None) -> str:
    """A code page that other files have takes the place of the usual ones."""
    import chardet

    file.seek(0)
    probe = file.readline() + b"".join(itertools.islice((line for line in file if not line.isascii()), 2000))
    candidates = (*_UNICODE, *([hint] if hint and not re.match("(?i)utf.?(8|16$)", hint) else _CODE_PAGES))
    found = chardet.detect(probe, include_encodings=candidates, no_match_encoding=candidates[-1])
    return found["encoding"] or "utf-8"


def _read(text: TextIO, place: str, reading: Reading) -> Table:
    text.seek(0)
    lines = list(itertools.islice(iter(lambda: _line(text, place), ""), HEAD_ROWS))
    start = "".join(lines[:20])
    if start.count("\0", 0, 400) > 40 or start.startswith(_OTHER_FORMATS):
        raise UserError(
            f"{place} is not a table of text, a workbook or Parquet. Save it as CSV or xlsx; "
            "if it is UTF-16 text, pass `encoding=utf-16-le`."
        )
    dialect = find_dialect(lines, place)
    rows = {number: [cell.strip(words.PADDING) for cell in row] for number, row in dialect.rows(lines)}
    head = list(rows.values())
    header = find_header(head, place, reading, list(rows))
    first_words = (word for row in header.above for word in row[0].split()[:1])
    if dialect.separator == SPACES and not any(header.names) and any(map(words.names_time, first_words)):
        raise UserError(
            f"{place}: the names in the header do not match the columns, perhaps for spaces in them. "
            "Put quotes around such names, or separate the columns with tabs."
        )

    marks = proved_marks(cell for row in head[header.start :][:20] for cell in row)
    mark = marks.pop() if len(marks) == 1 else None
    if mark:
        reading.proved["decimal"] = mark
    # Cells stay text until their decimal mark is beyond doubt.
    is_sure = (mark or dialect.separator == ",") and reading.given.decimal in (None, mark or ".")
    body = Body(dialect, header, len(head[header.start]), header.numbers if is_sure else set(), mark or ".")
    ours, on_change = our_header(start)
    first = list(rows)[header.start]
    count = sum(map(count_lines, _blocks(text, first, place)))
    blocks = _blocks(text, first, place)
    table = body.read(map(unmarked, blocks) if ours else blocks, first, count, reading)
    favours_point = dialect.separator in (",", SPACES)
    return header.apply(
        replace(table, decimal=mark, favours_point=favours_point, attrs={"on_change": on_change})
    )


def _line(text: TextIO, place: str) -> str:
    line = text.readline(limits.MAX_LINE_CHARS + 1)
    if len(line) > limits.MAX_LINE_CHARS:
        raise UserError(
            f"{place} has a line over the limit of {limits.MAX_LINE_CHARS:,} characters. "
            "Export a table with a row for each time."
        )
    return line.lstrip("\ufeff")


def _blocks(text: TextIO, first: int, place: str) -> Iterator[str]:
    """Whole lines, from the line `first` on. A block does not end inside a cell of several lines."""
    text.seek(0)
    for _ in range(first - 1):
        text.readline()
    while block := text.read(_BLOCK):
        block += _line(text, place)
        if '"' in block and block.count('"') % 2:
            for line in itertools.islice(iter(text.readline, ""), 100):
                block += line
                if line.count('"') % 2:
                    break
        yield block.replace("\ufeff", "")
