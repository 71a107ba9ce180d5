"""The table in a workbook, which may run over several sheets, such as one for each month or day."""

import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.samples import fold_tag
from softgauge.core.text import listed
from softgauge.core.times import DAY
from softgauge.historian.header import HEAD_ROWS, Header, find_header
from softgauge.historian.limits import MAX_SHEET_CELLS, check_bytes, check_cells
from softgauge.historian.table import (
    Column,
    ReadContext,
    Table,
    Unsettled,
    as_cells,
    as_shown,
    concatenated,
    make_columns,
)
from softgauge.historian.time_columns import find_times, is_time_or_part_name, likely_time_columns
from softgauge.historian.titles import with_dates_from_titles
from softgauge.historian.words import HAS_TOTAL, fits_wildcard, is_target, single_unit

_AND_ALIKE = "/..."
"""After a sheet's name, this stands for all sheets like it. No name holds a slash or a star."""
_SUMMARY_SHEET = f"(?i){HAS_TOTAL}|summar|resum|overview|汇总|template|blank"

Headers = Mapping[str, Header]
"""By sheet."""


def read_workbook(data: bytes, place: str, context: ReadContext, target: str) -> Table:
    """The table in a workbook's bytes. Sheets with a column for the `target`, if any, are preferred."""
    try:
        return _chosen_table(_Workbook(data, place, context), target)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, SyntaxError) as error:
        raise UserError(
            f"the file cannot be opened as a workbook ({error}).",
            "Save it again as xlsx, without a password.",
            "If it is a zip archive, unpack it.",
            place=place,
        ) from None


class _Workbook:
    """An open workbook, whose sheets are loaded when they are first needed."""

    def __init__(self, data: bytes, place: str, context: ReadContext) -> None:
        book = CalamineWorkbook.from_filelike(
            _repacked(data, place) if data[:2] == b"PK" else io.BytesIO(data)
        )
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.place = place
        self.context = context
        self.names = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        has_merged_cells = b"opendocument" not in data[:100]  # calamine gives none for OpenDocument.
        self._load = cache(partial(book.get_sheet_by_name, load_merged_cells=has_merged_cells))

    def _rows(self, sheet: str, count: int | None = None) -> list[list[Any]]:
        """The first `count` rows, with errors as the sheet shows them, such as `#N/A`."""
        rows = self._load(sheet).to_python(skip_empty_area=False, nrows=count, preserve_errors=True)
        return [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows]

    def headers(self, sheets: Sequence[str]) -> Headers:
        """The headers of those sheets that hold a table."""
        headers = {}
        refusal = UserError(
            "the workbook has no sheet with rows of data.", "Check the export.", place=self.place
        )
        for sheet in sheets:
            head = {line: [*map(as_shown, row)] for line, row in enumerate(self._rows(sheet, HEAD_ROWS), 1)}
            try:
                headers[sheet] = find_header(head, f"{self.place} sheet {sheet!r}", self.context)
            except UserError as error:
                refusal = error
        if not headers:
            raise refusal
        for previous, sheet in pairwise(headers):  # A long export goes on in the next sheet, without names.
            before, header = headers[previous], headers[sheet]
            same_columns = header.typical == before.typical and len(header.names) == len(before.names)
            if same_columns and not any(header.names):
                headers[sheet] = replace(before, first=header.first)
        return headers

    def table(self, sheet: str, header: Header) -> Table:
        """One sheet's table. A date, time or name that is merged over several rows stands in each."""
        rows = self._rows(sheet)
        start = header.first.line - 1
        for (top, column), (bottom, _) in self._load(sheet).merged_cell_ranges or ():
            merged = rows[top : bottom + 1] if top >= start else []
            if merged and column < len(merged[0]) and not isinstance(merged[0][column], float | int):
                for row in merged:
                    row[column] = merged[0][column]
        columns = make_columns(map(as_cells, zip(*rows[start:], strict=True)), header.names)
        lines = np.arange(start, len(rows)) + 1
        sheets = np.full(len(lines), sheet, object)
        table = Table(self.place, self.context, columns, lines, sheets=sheets, favours_point=False)
        return with_dates_from_titles(header.apply(table), sheet)


def _repacked(data: bytes, place: str) -> io.BytesIO:
    """An xlsx archive, checked for its size and with fresh time stamps: calamine rejects WPS Office's."""
    repacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(repacked, "w") as copy:
        check_bytes(place, sum(member.file_size for member in archive.infolist()), len(data))
        for name in dict.fromkeys(archive.namelist()):
            content = archive.read(name)
            if re.search(r"worksheets/[^/]*\.xml$", name):
                _check_extent(content, place)
            copy.writestr(name, content)
    repacked.seek(0)
    return repacked


def _check_extent(sheet_xml: bytes, place: str) -> None:
    """Refuse a sheet that is too large from A1 to its farthest filled cell, since all of that is loaded."""
    last_cell = re.match(rb'(?s).*c r="[A-Z]{1,3}(\d{1,7})"[^>/]{0,80}>', sheet_xml)
    rows = int(last_cell[1]) if last_cell else 0
    column_letters = set(re.findall(rb'c r="([A-Z]{1,3})\d{1,7}"[^>/]{0,80}>', sheet_xml))
    width = max(map(_column_number, column_letters), default=0)
    if rows * width > MAX_SHEET_CELLS:
        raise UserError(
            f"a sheet reaches over {rows:,} rows and {width:,} columns, past the limit of "
            f"{MAX_SHEET_CELLS:,} cells.",
            "Delete stray cells far from the table.",
            place=place,
        )


def _column_number(letters: bytes) -> int:
    """1 for A, 27 for AA."""
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(letters[::-1]))


def _chosen_table(book: _Workbook, target: str) -> Table:
    """The sheets that the options name, or else the only group of like sheets, as one table."""
    context = book.context
    setting = "lab_sheet" if context.is_lab else "sheet"
    choice = getattr(context.options, setting) or context.options.sheet or ""
    chosen = _sheets_named(book.names, choice)
    is_given = getattr(context.given, setting)
    if is_given and not chosen:
        offer = nearest_names(choice, book.names)
        raise UserError(f"there is no sheet {choice!r} for `{setting}=`.", offer, place=book.place)
    is_exact = not choice.endswith(_AND_ALIKE)
    if is_given and is_exact:
        headers = book.headers(chosen)
    else:
        headers = _likeliest(book.headers([*book.visible, *chosen]), target)
    chosen = [sheet for sheet in chosen if sheet in headers]
    if chosen and is_exact:
        return _stacked(book, chosen, headers)

    def ask(finding: str, choices: Mapping[str, str]) -> Question:
        return Question(
            f"{finding}: {listed([*map(repr, choices.values())])}.",
            f"Choose with `{setting}=`: a sheet, or several as in Jan/Feb or Feed*.",
            place=Place(book.place),
            choices={label: {setting: sheets} for label, sheets in choices.items()},
        )

    groups = _like_groups(headers)
    sheets, *others = [group for group in groups if set(group) & set(chosen)] or groups
    if others:
        choices = {listed(group, 3): group[0] + (_AND_ALIKE if group[1:] else "") for group in groups}
        raise ask("the workbook has data on several sheets", choices)
    table = _stacked(book, sheets, headers)
    objection = len(sheets) > 1 and _objection_to_stacking(table)
    if objection:
        raise ask(objection, {sheet: sheet for sheet in sheets})
    if len(book.names) > 1:
        unread = [sheet for sheet in book.names if sheet not in sheets]
        table.note(f"{book.place}: read {listed(sheets)}. Sheets left out: {listed(unread) or 'none'}.")
    return table


def _sheets_named(sheets: Sequence[str], choice: str) -> list[str]:
    """The sheets that a text such as `Pump`, `2`, `Feed*` or `Jan/Feb` names, or none if a part fits none."""
    by_number = {str(number): [sheet] for number, sheet in enumerate(sheets, 1)}
    matches = [
        [sheet for sheet in sheets if fits_wildcard(sheet, part)] or by_number.get(part, [])
        for part in choice.removesuffix(_AND_ALIKE).split("/")
    ]
    return list(dict.fromkeys(chain(*matches))) if all(matches) else []


def _likeliest(headers: Headers, target: str) -> Headers:
    """The sheets without notes, lookups, empty forms, and the summary of several other sheets."""
    # Each test narrows the choice, unless no sheet passes it.
    for passes in (
        lambda header: any(not is_time_or_part_name(header.names[index]) for index in header.number_columns),
        lambda header: any(header.names),
        lambda header: target and any(is_target(name, target) for name in header.names),
        lambda header: header.typical.times or any(map(is_time_or_part_name, header.names)),
    ):
        headers = {sheet: header for sheet, header in headers.items() if passes(header)} or headers
    periods = {sheet: header for sheet, header in headers.items() if not re.search(_SUMMARY_SHEET, sheet)}
    return periods if len(_like_groups(periods)) < len(periods) else headers


def _name_key(name: str) -> str:
    """A column's name without what varies as it is typed again. `+75` and `-75` stay apart."""
    return re.sub(r"[\s()\[\]_]", "", fold_tag(name))


def _like_groups(headers: Headers) -> list[list[str]]:
    """Sheets are alike if they share half their tags, since columns come and go over the months."""
    tags = {
        sheet: {_name_key(name) for name in header.names if name and not is_time_or_part_name(name)}
        for sheet, header in headers.items()
    }
    groups: list[list[str]] = []
    for sheet in headers:
        for group in groups:
            if 2 * len(tags[sheet] & tags[group[-1]]) >= len(tags[sheet] | tags[group[-1]]):
                group.append(sheet)
                break
        else:
            groups.append([sheet])
    return groups


def _stacked(book: _Workbook, sheets: Sequence[str], headers: Headers) -> Table:
    """The sheets one below another. Their tags are matched by name, and their time columns by order."""
    tables = [book.table(sheet, headers[sheet]) for sheet in sheets]
    if len(tables) == 1:
        return replace(tables[0], place=f"{book.place} sheet {sheets[0]!r}", sheets=None)
    # By name and by how often it has come in its sheet: the column in each table that has it.
    matched: dict[tuple[str, int], dict[int, Column]] = defaultdict(dict)
    for number, table in enumerate(tables):
        seen: Counter[str] = Counter()
        times = likely_time_columns(table)
        for column in table.columns:
            key = "time" if column in times else _name_key(column.name)
            seen[key] += 1
            matched[key, seen[key]][number] = column
    check_cells(book.place, sum(map(len, tables)), len(matched))
    columns = []
    for index, by_table in enumerate(matched.values()):
        name = by_table[min(by_table)].name
        unit = single_unit((column.unit for column in by_table.values()), name, book.place)
        parts = [
            by_table[number].cells if number in by_table else as_cells([None] * len(table))
            for number, table in enumerate(tables)
        ]
        columns.append(Column(concatenated(parts), name, index, unit))
    return replace(
        tables[0],
        columns=columns,
        lines=np.concatenate([table.lines for table in tables]),
        sheets=np.concatenate([table.sheets for table in tables]),
    )


def _objection_to_stacking(table: Table) -> str | None:
    """Why sheets that look alike may not be one table. Those of two pumps cover the same times."""
    try:
        times = find_times(table)[0]
    except Unsettled:  # It is asked when the table is read.
        return None
    if not (times and times[0].dated and pd.Series(times[0].column.filled).groupby(table.sheets).any().all()):
        return (
            "the workbook has like sheets that do not all give their date, in a column, their name or a title"
        )
    by_sheet = pd.Series(times[0].wall).where(times[0].known).groupby(table.sheets, sort=False)
    # Compare the middle half of each sheet's times: a date may be mistyped, or repeated from the last sheet.
    starts = by_sheet.quantile(0.25).sort_values()
    if (starts <= by_sheet.quantile(0.75)[starts.index].shift()).any():
        return "the workbook has like sheets that cover the same times"
    steps = by_sheet.median().diff()
    # Sheets named 30, 31 and 1 go a month back, against the direction of the others.
    if table.dated_by_title and steps.min() < 0 < steps.max() and steps.abs().max() > 20 * DAY:
        return "the sheets are out of order, unless they run into another month or year than is named"
    return None
