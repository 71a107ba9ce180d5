"""The table in a workbook, which may run over several sheets, such as one for each month or day."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from softgauge.core.errors import Place, Question, UserError, nearest_names
from softgauge.core.signals import fold_tag
from softgauge.core.text import listed
from softgauge.core.times import DAY, NO_TIME
from softgauge.historian.sources.header import HEAD_ROWS, Header, Kind, find_header
from softgauge.historian.sources.workbook import DAMAGE, Workbook
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.assays import is_target
from softgauge.historian.tables.table import Reading, Table, Unsettled, as_column, as_shown, filled, joined
from softgauge.historian.times.columns import about_time, find_times, names_a_time
from softgauge.historian.times.titles import with_dates

_AND_ALIKE = "/..."
"""After a sheet's name. No name holds a slash or a star."""
_NO_PERIOD = re.compile(f"{words.TOTALS}|summar|resum|overview|汇总|template|blank", re.IGNORECASE)

Headers = Mapping[str, Header]
"""By sheet."""


def read_workbook(data: bytes, place: str, reading: Reading, wanted: str | None = None) -> Table:
    """Sheets with the column `wanted` are preferred. Only a lab sheet has one."""
    try:
        return _read(Workbook(data, place), reading, wanted)
    except DAMAGE as error:
        raise UserError(
            f"{place} cannot be opened as a workbook ({error}). "
            "Save it again as xlsx without a password; if it is a zip archive, unpack it."
        ) from None


def _read(book: Workbook, reading: Reading, wanted: str | None) -> Table:
    setting = "sheet" if wanted is None else "lab_sheet"
    asked = getattr(reading.either, setting) or reading.either.sheet or ""
    named = _named(book.names, asked)
    given = getattr(reading.given, setting)
    if given and not named:
        offer = nearest_names(asked, book.names)
        raise UserError(f"{book.place} has no sheet {asked!r} for `{setting}=`. {offer}")
    exactly = not asked.endswith(_AND_ALIKE)
    headers = _headers(book, named if given and exactly else [*book.visible, *named], reading)
    if not (given and exactly):
        headers = _likeliest(headers, wanted)
    named = [name for name in named if name in headers]
    if named and exactly:
        return _stacked(book, named, headers, reading)

    def ask(finding: str, choices: Mapping[str, str]) -> Question:
        return Question(
            f"it {finding}: {listed([*map(repr, choices.values())])}. Choose with `{setting}=`: "
            "a sheet, or several as in Jan/Feb or Feed*.",
            place=Place(book.place),
            choices={label: {setting: sheets} for label, sheets in choices.items()},
        )

    groups = _groups(headers)
    sheets, *others = [group for group in groups if set(group) & set(named)] or groups
    if others:
        choices = {listed(group, 3): group[0] + _AND_ALIKE * (len(group) > 1) for group in groups}
        raise ask("has data on several sheets", choices)
    table = _stacked(book, sheets, headers, reading)
    if len(sheets) > 1 and (doubt := _doubt(table)):
        raise ask(doubt, {name: name for name in sheets})
    if len(book.names) > 1:
        unread = [name for name in book.names if name not in sheets]
        table.note(f"{book.place}: read {listed(sheets)}. Sheets left out: {listed(unread) or 'none'}.")
    return table


def _named(names: Sequence[str], asked: str) -> list[str]:
    """The sheets that a text such as `Pump`, `2`, `Feed*` or `Jan/Feb` names, or none if a part fits none."""
    numbered = {str(number): [name] for number, name in enumerate(names, 1)}
    found = [
        [name for name in names if words.fits(name, part)] or numbered.get(part, [])
        for part in asked.removesuffix(_AND_ALIKE).split("/")
    ]
    return list(dict.fromkeys(chain(*found))) if all(found) else []


def _headers(book: Workbook, names: Sequence[str], reading: Reading) -> Headers:
    """Of those sheets that hold a table."""
    headers = {}
    refusal = UserError(f"{book.place} has no sheet with rows of data. Check the export.")
    for name in names:
        head = [list(map(as_shown, row)) for row in book.rows(name, stop=HEAD_ROWS)]
        try:
            headers[name] = find_header(head, f"{book.place} sheet {name!r}", reading)
        except UserError as error:
            refusal = error
    if not headers:
        raise refusal
    for before, name in pairwise(headers):  # A long export goes on in the next sheet, without its names.
        if not any(headers[name].names) and headers[name].kinds == headers[before].kinds:
            headers[name] = replace(headers[before], start=headers[name].start)
    return headers


def _likeliest(headers: Headers, wanted: str | None) -> Headers:
    """Without notes, lookups, empty forms, and the summary of several other sheets."""
    for fits in (
        lambda header: any(not names_a_time(header.names[index]) for index in header.numbers),
        lambda header: any(header.names),
        lambda header: wanted and any(is_target(name, wanted) for name in header.names),
        lambda header: Kind.TIME in header.kinds or any(map(names_a_time, header.names)),
    ):
        headers = {name: header for name, header in headers.items() if fits(header)} or headers
    periods = {name: header for name, header in headers.items() if not _NO_PERIOD.search(name)}
    return periods if len(_groups(periods)) < len(periods) else headers


def _spelling(name: str) -> str:
    """A column's name without what varies as it is typed again. `+75` and `-75` stay apart."""
    return re.sub(r"[\s()\[\]_]", "", fold_tag(name))


def _groups(headers: Headers) -> list[list[str]]:
    """Sheets are alike if they share most of their tags, since columns come and go over the months."""
    groups: list[list[str]] = []
    tags = {}
    for sheet, header in headers.items():
        own = tags[sheet] = {_spelling(name) for name in header.names if name and not names_a_time(name)}
        for group in groups:
            if 2 * len(own & tags[group[-1]]) >= len(own | tags[group[-1]]):
                group.append(sheet)
                break
        else:
            groups.append([sheet])
    return groups


def _table(book: Workbook, sheet: str, header: Header, reading: Reading) -> Table:
    rows = book.body(sheet, header.start)
    columns = tuple(map(as_column, zip(*rows, strict=True)))
    lines = np.arange(len(rows)) + header.start + 1
    table = Table(
        book.place,
        reading,
        header.names,
        columns,
        lines,
        favours_point=False,
        sheets=np.full(len(rows), sheet, object),
    )
    return with_dates(header.apply(table), sheet, Path(book.place).stem)


def _stacked(book: Workbook, sheets: Sequence[str], headers: Headers, reading: Reading) -> Table:
    """One below another, with their columns matched by name, and their times by order."""
    tables = [_table(book, sheet, headers[sheet], reading) for sheet in sheets]
    if len(tables) == 1:
        return replace(tables[0], place=f"{book.place} sheet {sheets[0]!r}", sheets=None)
    found: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    for number, table in enumerate(tables):
        seen: Counter[str] = Counter()
        times = about_time(table)
        for index, name in enumerate(table.names):
            key = "time" if index in times else _spelling(name)
            seen[key] += 1
            found[key, seen[key]][number] = index
    limits.check_cells(book.place, sum(map(len, tables)), len(found))
    names: list[str] = []
    columns, units = [], {}
    for indices in found.values():
        name = next(tables[number].names[index] for number, index in indices.items())
        given = (tables[number].units.get(index) for number, index in indices.items())
        if unit := words.one_unit(given, f"{book.place}: {name!r}"):
            units[len(names)] = unit
        names.append(name)
        parts = [
            table[indices[number]] if number in indices else as_column([None] * len(table))
            for number, table in enumerate(tables)
        ]
        columns.append(joined(parts))
    return replace(
        tables[0],
        names=tuple(names),
        columns=tuple(columns),
        units=units,
        lines=np.concatenate([table.lines for table in tables]),
        sheets=np.concatenate([table.sheets for table in tables]),
    )


def _doubt(table: Table) -> str | None:
    """Why sheets that look alike may not be one table. Those of two pumps cover the same times."""
    try:
        times = find_times(table)[0]
    except Unsettled:  # It is asked when the table is read.
        return None
    if (
        not times
        or not times[0].dated
        or not pd.Series(filled(table[times[0].index])).groupby(table.sheets).any().all()
    ):
        return "has like sheets that do not all give their date, in a column, their name or a title"
    by_sheet = pd.Series(times[0].wall).where(times[0].wall != NO_TIME).groupby(table.sheets, sort=False)
    # The middle half of a sheet's times, since a date may be mistyped, or a row repeated from the last sheet.
    starts = by_sheet.quantile(0.25).sort_values()
    if (starts <= by_sheet.quantile(0.75)[starts.index].shift()).any():
        return "has like sheets that cover the same times"
    steps = by_sheet.median().diff()
    if "dated_outside" in table.attrs and min(steps.max(), -steps.min()) > 0 and steps.abs().max() > 20 * DAY:
        return "has sheets that are out of order, unless they run into another month or year than it names"
    return None
