"""Dates that stand outside a table: in its sheet's name, in a title above it, or in its file's name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from softgauge.core.text import plain_text
from softgauge.historian.dates import MONTHS, date_fields, parse_date, read_stamps
from softgauge.historian.table import Column, Table, text_cells
from softgauge.historian.time_columns import NO_DATE, holds_clock_times, likely_time_columns
from softgauge.historian.words import SHIFT_NAME

_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_DAY_OF_MONTH = re.compile(r"(?i)^(?:day ?)?([0-3]?\d)(?:st|nd|rd|th|日|号)?$")
_ABOUT_THE_FILE = re.compile(r"(?i)export|print|creat|generat|issue|\brev|version")
"""A title whose date is that of the file, and not of its rows."""
_MONTHS = MONTHS.keys() - {"set", "out"}
"""Those two are Portuguese, but likelier part of an English title."""


def with_dates_from_titles(table: Table, sheet: str = "") -> Table:
    """The table with a column of dates, if it has only clock times, shifts or days of the month."""
    time_columns = likely_time_columns(table)
    if any(column.key == "year" for column in table.columns) or any(map(_has_full_dates, time_columns)):
        return table
    file = Path(table.place).stem
    title_rows = [row for row in table.above if not _ABOUT_THE_FILE.search(" ".join(row))]
    titles = list(chain(*title_rows))
    day_columns = [
        column
        for column in table.matching("day|dayofmonth|date|día|dia|fecha|datum|日期?|дата")
        if any(map(_DAY_OF_MONTH.match, column.sample()))
    ]
    if day_columns:
        # With the days in a column, a sheet's `Mar 25` is a month of 2025, and its `3` is March.
        sheet = re.sub(rf"(?i)\b({'|'.join(_MONTHS)})\W*(\d\d)$", r"\1 20\2", sheet)
        month = _month_in(sheet, [*titles, file])
        if not month:
            return table
        dates = day_columns[0].map(lambda day: _DAY_OF_MONTH.sub(rf"{month}-\1", day))
        table = table.with_column(replace(day_columns[0], cells=text_cells(dates), name="Date"))
    else:
        has_times = table.matching(SHIFT_NAME) or any(
            holds_clock_times(table, column) for column in time_columns
        )
        day = has_times and _day_in(sheet, titles, file)
        if not day:
            return table
        table = _with_daily_forms(table, day, title_rows)
    table.note(f"{table.place} has no full dates, so they are taken from names and titles.")
    return replace(table, dated_by_title=True)


def _has_full_dates(column: Column) -> bool:
    cells = column.sample()
    stamps = read_stamps(Column(text_cells(cells)))
    days = np.fmax(stamps.days, stamps.orders.month_first) if stamps.orders else stamps.days
    return 2 * int((days > NO_DATE).sum()) > len(cells) or any(
        re.fullmatch(r"\d{5,}[.,\d]*", cell) for cell in cells
    )


def _with_daily_forms(table: Table, first_day: str, title_rows: Sequence[Sequence[str]]) -> Table:
    """The table with each day's date on its first row only, so that the rows may run past midnight.

    Where several days' forms lie one below another, each has its date in the column where the first has it.
    """
    title_columns = [
        column
        for row in title_rows
        for column in table.columns
        if column.is_text and _date_in(row[column.index])
    ]
    titles = pd.Series(title_columns[0].map(_date_in) if title_columns else [None] * len(table))
    is_data = titles.isna().to_numpy()
    days = titles.ffill().fillna(first_day)[is_data]
    first_rows = pa.array(days.mask(days == days.shift()), "string")
    return table.keep(is_data).with_column(Column(text_cells(first_rows), "Date", len(table.columns)))


def _day_in(sheet: str, titles: Sequence[str], file: str) -> str | None:
    """A sheet's date. A name such as `13 Feb` or `13` is completed from the titles and the file's name."""
    title_dates = set(filter(None, map(_date_in, titles)))
    title_date = title_dates.pop() if len(title_dates) == 1 else None
    day = _DAY_OF_MONTH.match(sheet)
    # A spreadsheet stores the title `Feb 2025` as the first of that month.
    if day and (not title_date or title_date.endswith("-01")):
        return _date_in(f"{_month_in('', [*titles, file])}-{day[1]}")
    with_year = "-".join([*_longest_date_run(sheet), _year_in([*titles, file])])
    return _date_in(sheet) or _date_in(with_year) or title_date or _date_in(file, needs_century=True)


def _month_in(sheet: str, labels: Sequence[str]) -> str | None:
    """A month as `2025-3`, from the sheet's name or else from the first label that gives one."""
    year = _year_in([sheet, *labels])
    for label in sheet, *labels:
        fields = _longest_date_run(label)
        months = [MONTHS[field] for field in fields if field in _MONTHS]
        # A number is a month only beside the year, or as a sheet's whole name.
        if [year] in (fields[:1], fields[1:]) or fields == [sheet.rstrip("月")]:
            months += [int(field) for field in fields if field.isdecimal() and field != year]
        if year and months and 1 <= months[0] <= 12:
            return f"{year}-{months[0]}"
    return None


def _year_in(labels: Sequence[str]) -> str:
    """The year in the first label that gives exactly one; or an empty text."""
    return next((years[0] for years in map(_YEAR.findall, labels) if len(set(years)) == 1), "")


def _date_in(text: str, needs_century: bool = False) -> str | None:
    """The full date in a text, as it is spelled. Among other numbers, its year must have four digits."""
    fields = _longest_date_run(text)
    candidates = [field[:8] for field in fields if len(field) in (8, 12, 14)]  # yyyymmdd[hhmm[ss]]
    for candidate in map("-".join, zip(fields, fields[1:], fields[2:], strict=False)):
        if _YEAR.search(candidate) or (len(fields) == 3 and not needs_century):
            candidates.append(candidate)
    return next(filter(parse_date, candidates), None)


def _longest_date_run(text: str) -> list[str]:
    """The longest run of numbers and months' names in a text, without a clock time.

    A spreadsheet gives a clock time a day in 1899 or 1900, which is left out too.
    """
    text = re.sub(r"\d\d?:\d\d[\d:.,]*|^(1899|1900)-.*", " ", plain_text(text).casefold())
    groups = groupby(date_fields(text), lambda field: field.isdecimal() or field in _MONTHS)
    runs = [list(run) for is_date, run in groups if is_date]
    return max(runs, key=lambda run: (len(run), not run[0].isdecimal()), default=[])
