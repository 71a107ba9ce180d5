"""Samples as frames, and frames as CSV or Parquet files.

A tag that is logged on change holds its value through no entry, but not through a bad reading. So what we
write keeps the two apart, while other programs see both as empty.
"""

import contextlib
import csv
import io
import os
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from softgauge.core.arrays import Bools, Floats
from softgauge.core.codes import state_number
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD, Samples
from softgauge.core.storage import atomic_writer
from softgauge.core.times import SECOND, offset_text, time_column
from softgauge.historian.words import FORMULA, escape_formula

_BAD_BITS = np.uint64(0x7FF8_0000_0BAD_0BAD)
"""A bad reading in frames and Parquet: a NaN with a payload, which stays with its row as a frame is cut."""
BAD_CELL = '""'
"""A bad reading in CSV: an empty cell in quotes."""
OUR_HEADER = re.compile(r'(time|(?P<on_change>"time")),(?=[^"]|"[^"]*(,|""))')
"""How our CSV begins. A log of changes has quotes around `time`.

Other programs that put quotes around empty cells do so around every name too, so they do not match.
"""
_BAD_PLACEHOLDER = 1.23456789e300
"""Arrow cannot write `BAD_CELL` among numbers, so it writes this, which is then replaced."""
_PARQUET_SUFFIXES = (".parquet", ".pq")


def is_bad_nan(values: Floats) -> Bools:
    """The values that `to_frame` wrote for a bad reading."""
    return values.view(np.uint64) == _BAD_BITS


def to_frame(samples: Samples) -> pd.DataFrame:
    """`time`, then a column per tag, with bad readings empty. What else the reader learned is in `attrs`."""
    values = samples.block.values
    marked = np.where(np.isinf(values), _BAD_BITS.view(np.float64), values)
    frame = pd.DataFrame(marked, columns=list(samples.tags), copy=False)
    for tag, states in samples.states.items():
        names = {state_number(state): state for state in states} | {BAD: "Bad"}
        frame[tag] = pd.Series(values[:, samples.tags.index(tag)]).map(names).astype("str")
    frame.insert(0, "time", time_column(samples.block.times, samples.utc))
    frame.attrs = {
        "units": dict(samples.units),
        "on_change": samples.on_change,
        "timed": samples.timed,
        "states": list(samples.states),
    }
    return frame


def check_table_name(path: Path, *other_suffixes: str) -> None:
    """Refuse a name that neither `write_table` nor the caller has a format for."""
    if path.suffix.lower() not in (".csv", *_PARQUET_SUFFIXES, *other_suffixes):
        endings = " or ".join([".csv", ".parquet", *other_suffixes])
        may_be_url = ":" in str(path).removeprefix(path.drive)  # Its password must not be shown.
        place = "The URL" if may_be_url else str(path)
        raise UserError("no table can be written there.", f"Give a file that ends in {endings}.", place=place)


def written_columns(path: Path) -> list[str]:
    """The names in a file's header, if `write_table` could have written it."""
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        from pyarrow import parquet

        with contextlib.suppress(pa.ArrowInvalid):
            return parquet.read_schema(path).names
    with path.open(encoding="latin-1") as file:
        return file.readline().rstrip().split(",")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV or Parquet, by the suffix. A failure leaves any earlier file as it was."""
    path = Path(path)
    check_table_name(path)
    write = _write_parquet if path.suffix.lower() in _PARQUET_SUFFIXES else _write_csv
    with atomic_writer(path) as file:
        write(frame, file)


def _has_bad_readings(series: pd.Series) -> bool:
    return series.dtype == np.float64 and bool(is_bad_nan(series.to_numpy()).any())


def _write_parquet(frame: pd.DataFrame, file: BinaryIO) -> None:
    from pyarrow import parquet  # It loads Arrow's file systems too, which CSV does without.

    table = pa.Table.from_pandas(frame, preserve_index=False)
    for index, (_, series) in enumerate(frame.items()):
        if _has_bad_readings(series):  # Arrow has made every NaN null, which loses its payload.
            values = series.to_numpy()
            kept = pa.array(values, mask=np.isnan(values) & ~is_bad_nan(values))
            table = table.set_column(index, table.field(index), kept)
    parquet.write_table(table, file)


def _write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    names = [escape_formula(str(name)) for name in frame.columns]
    header = io.StringIO()
    csv.writer(header).writerow(names)
    line = header.getvalue().removesuffix("\r\n")
    if frame.attrs.get("on_change"):
        line = re.sub("^time,", '"time",', line)
    file.write(f"{line}\n".encode())

    columns = [_csv_column(series) for _, series in frame.items()]
    # Arrow quotes all text or none, so times and plain words stay bare only if no word needs quotes.
    words = [column.dictionary for column in columns if pa.types.is_dictionary(column.type)]
    quote = any(pc.any(pc.match_substring_regex(text, '[,"\r\n]')).as_py() for text in words)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    for batch in pa.table(columns, names).to_batches(1_000_000 // len(names)):
        text = io.BytesIO()
        pyarrow.csv.write_csv(batch, text, options)
        file.write(text.getvalue().replace(f",{_BAD_PLACEHOLDER}".encode(), f",{BAD_CELL}".encode()))


def _csv_column(series: pd.Series) -> pa.Array:
    """A column as Arrow is to write it. Words, unlike times, are a dictionary of the distinct ones."""
    if is_datetime64_any_dtype(series):
        return _time_text(pd.DatetimeIndex(series))
    if _has_bad_readings(series):
        series = series.mask(is_bad_nan(series.to_numpy()), _BAD_PLACEHOLDER)
    if is_numeric_dtype(series):
        return pa.array(series, from_pandas=True)
    codes, distinct = pd.factorize(series.astype("str"))
    words = pc.replace_substring_regex(pa.array(distinct, pa.string()), FORMULA, r"'\0", max_replacements=1)
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), words, mask=codes < 0)


def _time_text(times: pd.DatetimeIndex) -> pa.Array:
    """ISO times with no more decimals than they need, on their own zone's clock and with its offset."""
    wall = times.tz_localize(None).as_unit("ns")
    known = wall.dropna().asi8
    sizes = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
    unit = next(unit for unit, size in sizes.items() if not (known % size).any())
    text = pa.array(wall.as_unit(unit)).cast(pa.string())
    if times.tz is None:
        return text
    codes, offsets = pd.factorize(wall.asi8 - times.as_unit("ns").asi8)
    return pc.binary_join_element_wise(
        text, pa.array([*map(offset_text, offsets)], pa.string()).take(codes), ""
    )
