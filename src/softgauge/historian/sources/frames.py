"""pandas frames and Parquet files as tables."""

import json
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from softgauge.core.errors import UserError
from softgauge.core.signals import BAD
from softgauge.historian.marks import is_bad_nan
from softgauge.historian.tables import limits, words
from softgauge.historian.tables.table import Column, Table, as_column, from_floats, trimmed

_CELLS_AT_ONCE = 1_000_000


def read_parquet(file: BinaryIO, place: str) -> Table:
    """Numbers go into the buffer a few columns at a time, and pandas makes a frame without copying them."""
    from pyarrow import parquet  # It loads Arrow's file systems too, which a frame does without.

    try:
        stored = parquet.ParquetFile(file)
        schema, rows = stored.schema_arrow, stored.metadata.num_rows
        limits.check_cells(place, rows, len(schema))
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        # Counted from the right, since the levels of the index will come first in the table.
        data = [name for name in schema.names if name not in index]
        places = {name: place for place, name in enumerate(data, -len(data))}
        buffer, columns = np.empty((rows, len(schema) + 1), order="F"), {}
        at_once = 1 + _CELLS_AT_ONCE // (rows + 1)
        for start in range(0, len(schema), at_once):
            some = stored.read(schema.names[start : start + at_once])
            for name, column in zip(some.column_names, some.columns, strict=True):
                if name in places and pa.types.is_floating(column.type):
                    own = buffer[:, places[name]]
                    own[:] = column.to_numpy()
                    own[is_bad_nan(own)] = BAD
                    column = pa.array(own)
                columns[name] = column
        arrays = [columns[name] for name in schema.names]
        frame = pa.table(arrays, schema.names, metadata=schema.metadata).to_pandas(split_blocks=True)
        frame.attrs = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "null")) or frame.attrs
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise UserError(f"{place} is a damaged Parquet file ({error}). Export it again.") from None
    table = read_frame(frame, place)
    return replace(table, buffer=buffer[:, -len(table.columns) :])


def read_frame(frame: pd.DataFrame, place: str) -> Table:
    if frame.empty:
        raise UserError(f"{place} has no rows of data. Check the export.")
    limits.check_cells(place, *frame.shape)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    series = [
        level.to_series()
        for level in levels
        if (not types.is_numeric_dtype(level) or words.mentions_time(str(level.name)))
        and level.name not in frame.columns
    ]
    series += [frame.iloc[:, index] for index in range(frame.shape[1])]
    names = tuple(_name(each.name) for each in series)
    saved = frame.attrs.get("units")
    units = {i: str(saved[name]) for i, name in enumerate(names) if isinstance(saved, dict) and name in saved}
    columns = tuple(map(_column, series))
    return Table(place, names, columns, np.arange(len(frame)) + 1, units, attrs=dict(frame.attrs))


def _name(label: object) -> str:
    parts = label if isinstance(label, tuple) else () if label is None else (label,)
    return words.tidy_name(" ".join(map(str, parts)))


def _column(series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if types.is_numeric_dtype(series) and not types.is_complex_dtype(series):
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        if (bad := is_bad_nan(values)).any():
            values = np.where(bad, BAD, values)
        return from_floats(values)
    if types.is_datetime64_any_dtype(series):
        return pa.chunked_array([pa.array(pd.DatetimeIndex(series))])
    if isinstance(series.dtype, pd.StringDtype):
        return trimmed(pa.table({"text": series.array})["text"].cast(pa.string()))
    cells = series.astype(object)
    return as_column(cells.where(cells.notna(), None).tolist())
