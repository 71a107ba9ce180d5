"""Estimates as an Excel workbook: a sheet with their trend, and one with every row."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from softgauge.core.errors import UserError
from softgauge.core.storage import atomic_writer

MOST_ROWS = 1_048_575
"""Excel's limit for a sheet, less the header."""
_TREND_POINTS = 2000
"""More than a chart has pixels, and few enough for Excel to draw at once."""
_CHART_ROWS = 19
"""The rows of a sheet that one chart covers."""
_FILTER_BUTTON_CHARS = 4
_AUTHOR = "softgauge predict"
_UNTOUCHED = rf"{_AUTHOR}</cp:lastModifiedBy><dcterms:created [^>]*>([^<]*)<[^<]*<dcterms:modified [^>]*>\1<"
"""How a workbook's properties read until another program saves it."""


def check_rows(rows: int, path: Path) -> None:
    """Refuse more rows than a sheet holds."""
    if rows > MOST_ROWS:
        raise UserError(
            f"there are {rows:,} rows, and a sheet of Excel holds {MOST_ROWS:,}.",
            "Write CSV, Parquet or a database.",
            "Or use a shorter span of data.",
            place=str(path),
        )


def is_untouched(path: Path) -> bool:
    """Whether `write_workbook` wrote the file, and nobody has saved it since."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as book:
        return bool(re.search(_UNTOUCHED.encode(), book.read("docProps/core.xml")))
    return False


def write_workbook(frame: pd.DataFrame, path: Path, name: str) -> None:
    """Write a frame with the column `time`. Each column that has an interval gets a chart.

    `name` is the title for the column `estimate`. Excel knows no zones, so times are on the plant's clock.
    """
    check_rows(len(frame), path)
    zone = frame["time"].dt.tz
    dated = list(frame.select_dtypes(["datetime", "datetimetz"]))
    frame = frame.assign(**{column: _serial_days(frame[column]) for column in dated})
    bands = {name: ["estimate", "lower", "upper"]} if "estimate" in frame else {}
    for column in frame.columns:
        if f"{column}_lower" in frame:
            bands[column] = [column, f"{column}_lower", f"{column}_upper"]
    charted = ["time", *(column for band in bands.values() for column in band)]
    points = _trend_points(frame[charted])

    with atomic_writer(path) as file, Workbook(file, {"constant_memory": True}) as book:
        book.set_properties({"author": _AUTHOR})
        _write_sheet(book, "Estimates", frame, dated).autofilter(0, 0, len(frame), frame.shape[1] - 1)
        trend = book.add_worksheet("Trend")
        _write_sheet(book, "Trend points", points, ["time"])
        for number, title in enumerate(bands):
            _write_text(trend, number * (_CHART_ROWS + 1), 0, title)
            chart = _chart(book, points, 1 + 3 * number, f"Time ({zone})" if zone else "Time")
            trend.insert_chart(number * (_CHART_ROWS + 1) + 1, 0, chart)


def _serial_days(times: pd.Series) -> pd.Series:
    """Times as Excel counts them."""
    return (times.dt.tz_localize(None) - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


def _trend_points(frame: pd.DataFrame) -> pd.DataFrame:
    """The means over equal steps of time. A step without rows is empty, which breaks the line."""
    days = frame["time"].to_numpy()
    row_step = np.median(np.diff(days)) if len(days) > 1 else 1
    step = max(np.ptp(days) / (_TREND_POINTS - 1), row_step)
    steps = np.round((days - days.min()) / step).astype(int)
    points = frame.groupby(steps).mean().reindex(range(steps.max() + 1))
    return points.assign(time=points["time"].interpolate())


def _write_sheet(book: Workbook, name: str, frame: pd.DataFrame, dated: list[str]) -> Worksheet:
    sheet = book.add_worksheet(name)
    sheet.freeze_panes(1, 1)
    as_time = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
    sheet.set_row(0, None, book.add_format({"bold": True}))
    for column, title in enumerate(frame.columns):
        width = max(20 if title in dated else 14, len(title) + _FILTER_BUTTON_CHARS)
        sheet.set_column(column, column, width, as_time if title in dated else None)
        _write_text(sheet, 0, column, title)
    for row, cells in enumerate(frame.replace([np.inf, -np.inf], np.nan).itertuples(False, None), 1):
        for column, cell in enumerate(cells):
            if isinstance(cell, str):
                _write_text(sheet, row, column, cell)
            elif not pd.isna(cell):
                sheet.write(row, column, cell)
    return sheet


def _write_text(sheet: Worksheet, row: int, column: int, text: str) -> None:
    """Text that is never a formula or a link. XlsxWriter would take one that ends in </r> for markup."""
    sheet.write_string(row, column, f"{text} " if text.endswith("</r>") else text)


def _chart(book: Workbook, points: pd.DataFrame, first_column: int, time_title: str) -> object:
    """An estimate and its interval, from three columns of the sheet of points."""
    chart = book.add_chart({"type": "scatter", "subtype": "straight"})
    for column in first_column + 1, first_column + 2, first_column:
        chart.add_series(
            {
                "name": ["Trend points", 0, column],
                "categories": ["Trend points", 1, 0, len(points), 0],
                "values": ["Trend points", 1, column, len(points), column],
                "line": {"color": "#1F5FA8" if column == first_column else "#B4CCE8", "width": 1},
            }
        )
    span = {"min": points["time"].min(), "max": points["time"].max()}
    chart.set_x_axis({"name": time_title, "num_format": "yyyy-mm-dd hh:mm", "label_position": "low", **span})
    chart.set_y_axis({"major_gridlines": {"visible": True, "line": {"color": "#E5E5E5"}}})
    chart.set_legend({"position": "bottom"})
    chart.set_size({"width": 1100, "height": 20 * _CHART_ROWS})
    return chart
