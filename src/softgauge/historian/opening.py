"""From what the user named to tables: folders, files by their content, databases and pandas frames."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_complex_dtype, is_datetime64_any_dtype, is_numeric_dtype

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import BAD
from softgauge.historian.limits import check_bytes, check_cells
from softgauge.historian.table import Cells, Column, ReadContext, Table, as_cells, float_cells, trimmed
from softgauge.historian.text import read_text
from softgauge.historian.titles import with_dates_from_titles
from softgauge.historian.words import mentions_time, tidy_name
from softgauge.historian.workbook import read_workbook
from softgauge.historian.write import is_bad_nan

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
"""A file, a folder, a database URL or a frame."""

_DATA_FILE = re.compile(r"(?i).\.(csv|tsv|txt|dat|prn|xls[xmb]?|ods|parquet|pq|gz)$")
_URL = re.compile(r"([A-Za-z][\w+]+):(//?|\\)")
"""A scheme has two letters or more, unlike a Windows drive."""


def list_sources(source: Source | Sequence[Source]) -> list[Source]:
    """The sources, with each folder replaced by its data files."""
    sources: list[Source] = []
    for item in [source] if isinstance(source, str | PathLike | pd.DataFrame) else source:
        if not isinstance(item, str | PathLike | pd.DataFrame):
            raise UserError(f"Data must be a path, a database URL or a DataFrame, not {type(item).__name__}.")
        # Unlike `Path.is_dir`, this raises nothing for a name that is too long.
        sources += _data_files(Path(item)) if is_file(item) and os.path.isdir(item) else [item]  # noqa: PTH112
    if not sources:
        raise UserError("No data was given.", "Name a file, a folder or a database URL.")
    return sources


def is_file(source: Source) -> TypeGuard[str | PathLike[str]]:
    """Whether a source is a path, and not a frame or a URL. A URL must not be shown, for its password."""
    return not isinstance(source, pd.DataFrame) and not _URL.match(str(source))


def names_server(source: Source) -> TypeGuard[str | PathLike[str]]:
    """Whether a source is a live.toml."""
    return is_file(source) and Path(source).suffix.lower() == ".toml"


def _data_files(folder: Path) -> list[Path]:
    """In natural order, so that day9 comes before day10. Hidden files and Excel's locks are left out."""
    files = [
        path
        for path in folder.glob("*")
        if _DATA_FILE.search(path.name) and not path.name.startswith((".", "~$")) and path.is_file()
    ]
    if not files:
        raise UserError(
            "the folder holds no CSV, text, Excel or Parquet files.",
            "Name the folder that does.",
            place=str(folder),
        )
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), path.name.casefold()))


def open_table(source: Source, context: ReadContext, target: str = "") -> Table:
    """The table in one source. Among a lab workbook's sheets, those that hold the `target` are preferred."""
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, "The frame", context)
    place = str(source)
    url = _URL.match(place)
    if url:
        if url[1].lower() in ("http", "https", "ftp", "file", "s3"):
            raise UserError(f"Data is not read from {url[1]} addresses.", "Save the file, and give its path.")
        return _query(place, context)
    path = Path(source)
    try:
        with path.open("rb") as file:
            if not file.peek(16).startswith(b"SQLite format 3\0"):
                return _read_file(_unpacked(file, place), place, context, target)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(
            "the gzip file is damaged or incomplete.", "Copy or export it again.", place=place
        ) from None
    except FileNotFoundError:
        neighbours = [other.name for other in path.parent.glob("*") if _DATA_FILE.search(other.name)]
        remedy = nearest_names(path.name, neighbours) if neighbours else "Check the path."
        raise UserError("there is no such file.", remedy, place=place) from None
    except OSError as error:
        raise UserError(
            f"the file cannot be read: {error.strerror}.", "Check the path and who may read it.", place=place
        ) from None
    return _query(path, context)


def _query(address: str | Path, context: ReadContext) -> Table:
    # SQLAlchemy takes a fifth of a second to import, which readers of files should not pay.
    from softgauge.historian.database import read_database

    return read_database(address, context)


def _unpacked(file: io.BufferedReader, place: str) -> BinaryIO:
    """The file's content. A pipe or a gzip file is taken into memory, since it is read more than once."""
    size = os.fstat(file.fileno()).st_size
    check_bytes(place, size)
    is_gzip = file.peek(2).startswith(b"\x1f\x8b")
    stored: BinaryIO = file
    if not file.seekable():
        stored = io.BytesIO(file.read())
        size = stored.getbuffer().nbytes
    if not is_gzip:
        return stored
    unpacked = io.BytesIO()
    with gzip.open(stored) as packed:
        while block := packed.read(1 << 24):
            unpacked.write(block)
            check_bytes(place, unpacked.tell(), size)
    return unpacked


def _read_file(file: BinaryIO, place: str, context: ReadContext, target: str) -> Table:
    """A file's format is told by its first bytes, not by its name."""
    file.seek(0)
    start = file.read(4096)
    if not start:
        raise UserError("the file is empty.", "Export it again.", place=place)
    if start.startswith(b"PAR1") and b"\0" in start:
        return _read_parquet(file, place, context)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):  # xlsx is a zip archive, and xls a compound file.
        return read_workbook(start + file.read(), place, context, target)
    return with_dates_from_titles(read_text(file, place, context))


def _read_parquet(file: BinaryIO, place: str, context: ReadContext) -> Table:
    """Its numbers go, a column at a time, into the array that the samples will keep."""
    from pyarrow import parquet  # It loads Arrow's file systems too, which other formats do without.

    try:
        stored = parquet.ParquetFile(file)
        schema = stored.schema_arrow
        check_cells(place, stored.metadata.num_rows, stored.metadata.num_columns)
        # A frame's index is stored last but comes first in the table, so room is left for it.
        levels = len((schema.pandas_metadata or {}).get("index_columns", ()))
        buffer = np.empty((stored.metadata.num_rows, levels + len(schema)), order="F")
        columns = []
        for name, values in zip(schema.names, buffer.T[levels:], strict=True):
            column = stored.read([name], use_threads=False)[name]
            if column.type == pa.float64():
                values[:] = column.to_numpy()
                column = pa.array(values)
            columns.append(column)
        frame = pa.table(columns, schema=schema).to_pandas(split_blocks=True)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise UserError(f"the Parquet file is damaged ({error}).", "Export it again.", place=place) from None
    return replace(_read_frame(frame, place, context), buffer=buffer)


def _read_frame(frame: pd.DataFrame, place: str, context: ReadContext) -> Table:
    """The frame's columns, after those levels of its index that are more than row numbers."""
    if frame.empty:
        raise UserError("there are no rows of data.", "Check the export.", place=place)
    check_cells(place, *frame.shape)
    levels = [
        level.to_series()
        for level in map(frame.index.get_level_values, range(frame.index.nlevels))
        if (not is_numeric_dtype(level) or mentions_time(str(level.name))) and level.name not in frame.columns
    ]
    attrs = frame.attrs  # As `to_frame` wrote them.
    units = attrs["units"] if isinstance(attrs.get("units"), dict) else {}
    columns = []
    for index, series in enumerate([*levels, *(series for _, series in frame.items())]):
        name = _label_text(series.name)
        columns.append(Column(_series_cells(series), name, index, str(units.get(name, ""))))
    return Table(
        place,
        context,
        columns,
        np.arange(len(frame)) + 1,
        on_change=bool(attrs.get("on_change")),
        timed=bool(attrs.get("timed", True)),
        state_tags=attrs.get("states", ()),
    )


def _label_text(label: object) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return tidy_name(" ".join(str(part) for part in parts if part is not None))


def _series_cells(series: pd.Series) -> Cells:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if is_numeric_dtype(series) and not is_complex_dtype(series):
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        bad = is_bad_nan(values)
        return float_cells(np.where(bad, BAD, values) if bad.any() else values)
    if is_datetime64_any_dtype(series):
        return pa.chunked_array([pa.array(pd.DatetimeIndex(series))])
    if isinstance(series.dtype, pd.StringDtype):
        return trimmed(pa.table({"text": series.array})["text"].cast(pa.string()))
    return as_cells(series.astype(object).where(series.notna(), None).tolist())
