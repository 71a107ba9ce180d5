"""One reader for every source of plant data."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from softgauge.historian.options import ReadOptions
from softgauge.signals import Block, Samples, parse_duration

Source = str | PathLike[str] | pd.DataFrame
_OPEN = ReadOptions()


def read_samples(
    source: Source | Sequence[Source], options: ReadOptions = _OPEN, fallback: ReadOptions | None = None
) -> Samples:
    """Read files, folders, database URLs or frames as one table."""
    return read_settled(source, options, fallback)[0]


def read_settled(
    source: Source | Sequence[Source], options: ReadOptions = _OPEN, fallback: ReadOptions | None = None
) -> tuple[Samples, ReadOptions]:
    """The samples, and the options completed with what the source proved."""
    sources = [source] if isinstance(source, str | PathLike | pd.DataFrame) else list(source)
    frames = [
        each
        if isinstance(each, pd.DataFrame)
        else (pd.read_parquet if str(each).endswith(".parquet") else pd.read_csv)(each)
        for each in sources
    ]
    frame = pd.concat(frames)
    if isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.rename_axis("time").reset_index()
    timed, utc = "time" in frame, False
    if timed:
        stamps = pd.DatetimeIndex(pd.to_datetime(frame.pop("time"), format="ISO8601")).as_unit("ns")
        times, utc = stamps.asi8, stamps.tz is not None
    else:
        period = parse_duration(options.over(fallback).period or "1min")
        times = pd.Timestamp("2000-01-01").value + period * np.arange(len(frame))
    times, rows = np.unique(times, return_index=True)
    block = Block(times, frame.to_numpy(dtype=float)[rows])
    tags = tuple(map(str, frame.columns))
    return Samples(block, tags, utc, timed, units=frame.attrs.get("units", {})), options
