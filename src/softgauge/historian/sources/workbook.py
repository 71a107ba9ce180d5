"""The sheet of a workbook that holds the data."""

import contextlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.signals import match_tag
from softgauge.core.text import listed
from softgauge.historian.sources.header import HEAD_ROWS, VALUES, Header, NoTable, find_header
from softgauge.historian.sources.outages import may_be_codes, value_of, words_matter
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.table import Column, Reading, Table, as_column, as_shown, is_text, to_floats

_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})\d{1,7}"[^>/]{0,80}>')
_LAST_FILLED_CELL = re.compile(rb'(?s).*c r="[A-Z]{1,3}(\d{1,7})"[^>/]{0,80}>')


class _Book:
    """Even a sheet's first rows cost the loading of all, so the sheet that was loaded last is kept."""

    def __init__(self, book: CalamineWorkbook) -> None:
        self.sheets = book.sheets_metadata
        self._load = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))

    def rows(self, name: str, limit: int | None = None) -> list[list[Any]]:
        return self._load(name).to_python(skip_empty_area=False, nrows=limit, preserve_errors=True)


def read_workbook(data: bytes, place: str, reading: Reading, wanted: str | None = None) -> Table:
    """Among several sheets of data, one with the column `wanted` is preferred. Only a lab sheet has one."""
    try:
        if data.startswith(b"PK"):
            _check_size(data, place)
        book = _Book(CalamineWorkbook.from_filelike(io.BytesIO(data)))
        name, header = _choose(book, place, reading, wanted)
        rows = book.rows(name)[header.start :]
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, SyntaxError) as error:
        raise UserError(
            f"{place} cannot be opened as a workbook ({error}). "
            "Save it again as xlsx without a password; if it is a zip archive, unpack it."
        ) from None
    measured = set() if words_matter(header, reading) else header.numbers
    columns = tuple(
        (_measurement if index in measured else as_column)(_spelled(cells))
        for index, cells in enumerate(zip(*rows, strict=True))
    )
    lines = np.arange(len(rows)) + header.start + 1
    table = Table(f"{place} sheet {name!r}", header.names, columns, lines, favours_point=False)
    return header.apply(table)


def _measurement(cells: Sequence[Any]) -> Column:
    values = {cell: value_of(cell.strip(words.PADDING)) for cell in cells if isinstance(cell, str) and cell}
    if values and None not in values.values():
        column = as_column([*map(values.get, cells, cells)])
        if not is_text(column) and not may_be_codes(to_floats(column)):
            return column
    return as_column(cells)


def _choose(book: _Book, place: str, reading: Reading, wanted: str | None) -> tuple[str, Header]:
    sheets = [each for each in book.sheets if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets]
    setting = "sheet" if wanted is None else "lab_sheet"
    asked = getattr(reading.either, setting) or reading.either.sheet
    name = asked and (match_tag(asked, names) or {str(i): each for i, each in enumerate(names, 1)}.get(asked))
    if getattr(reading.given, setting) is not None:
        if not name:
            raise UserError(
                f"{place} has no sheet {asked!r} for `{setting}=`. {nearest_names(asked or '', names)}"
            )
        return name, _header(book, name, place, reading)
    found = {}
    for each in sheets:
        if each.visible == SheetVisibleEnum.Visible or each.name == name:
            with contextlib.suppress(NoTable):
                found[each.name] = _header(book, each.name, place, reading)
    if not found:
        raise UserError(f"{place} has no sheet with rows of data. Check the export.")
    for fits in (
        lambda header: sum(kind in VALUES for kind in header.kinds) > 1,
        lambda header: any(header.names),
        lambda header: (
            wanted and words.key(wanted) in (words.key(words.split_unit(n)[0]) for n in header.names)
        ),
    ):
        found = {sheet: header for sheet, header in found.items() if fits(header)} or found
    if name not in found and len(found) > 1:
        raise Question(
            f"{place} has data on several sheets: {listed([*map(repr, found)])}. "
            f"Choose one with `{setting}=`.",
            Place(place),
            {each: {setting: each} for each in found},
        )
    name = name if name and name in found else next(iter(found))
    if len(names) > 1:
        reading.note(f"{place}: read the sheet {name!r}.")
    return name, found[name]


def _header(book: _Book, name: str, place: str, reading: Reading) -> Header:
    head = [list(map(as_shown, _spelled(row))) for row in book.rows(name, HEAD_ROWS)]
    return find_header(head, f"{place} sheet {name!r}", reading)


def _spelled(cells: Sequence[Any]) -> Sequence[Any]:
    """With errors as a sheet shows them, such as `#N/A`."""
    if CellError not in set(map(type, cells)):
        return cells
    return [cell.value if isinstance(cell, CellError) else cell for cell in cells]


def _blocks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """They overlap, so that no cell is cut in two."""
    with archive.open(member) as file:
        block = b""
        while more := file.read(1 << 22):
            yield (block := block[-100:] + more)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))


def _check_size(data: bytes, place: str) -> None:
    """Refuse a sheet whose full rectangle, which is what gets loaded, would fill the memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_bytes(place, sum(each.file_size for each in archive.infolist()), len(data))
        for member in (name for name in archive.namelist() if re.search(r"worksheets/[^/]*\.xml$", name)):
            rows = 0
            columns: set[bytes] = set()
            for block in _blocks(archive, member):
                if last := _LAST_FILLED_CELL.match(block):
                    rows = max(rows, int(last[1]))
                    columns.update(_FILLED_CELL.findall(block))
            width = max(map(_column_number, columns), default=0)
            if rows * width > limits.MAX_SHEET_CELLS:
                raise UserError(
                    f"{place}: a sheet reaches over {rows:,} rows and {width:,} columns, past the limit of "
                    f"{limits.MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table."
                )
