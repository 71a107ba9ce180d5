"""Where `predict` writes its estimates: a CSV or Parquet file, a workbook, or a table of a database.

The writers of workbooks and databases are slow to import, so each is loaded only when it is chosen.
"""

from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from softgauge.core.errors import UserError
from softgauge.core.samples import Samples
from softgauge.core.storage import refuse_to_replace
from softgauge.historian.write import check_table_name, write_table
from softgauge.jobs.requests import DatabaseUrl, PredictRequest

_TABLE = "estimates"
_WORKBOOK = ".xlsx"


def check_destination(request: PredictRequest, is_our_table: Callable[[Path], bool]) -> None:
    """Refuse, before any work, an `out=` that cannot be written or that would lose something."""
    files = {
        name: path for name in ("out", "totals", "memory") if isinstance(path := getattr(request, name), Path)
    }
    for one, other in combinations(files, 2):
        if files[one].resolve() == files[other].resolve():
            raise UserError(f"`{one}=` and `{other}=` are both {files[one]}.", "Give each its own file.")
    out = request.out
    if isinstance(out, DatabaseUrl):
        from softgauge.historian.write_database import check_table

        check_table(out.address, request.table or _TABLE)
    elif request.table:
        raise UserError("`table=` is for a database.", "Give its URL as `out=`.")
    elif out:
        check_table_name(out, _WORKBOOK)
        is_ours = _is_our_workbook if _is_workbook(out) else is_our_table
        refuse_to_replace(out, "out", request.overwrite, is_ours, request.data + request.lab)


def check_data_suits(request: PredictRequest, samples: Samples, period: int) -> None:
    """Refuse, before any estimate, data whose rows of that period the destination cannot take."""
    out = request.out
    if isinstance(out, DatabaseUrl) and not samples.timed:
        raise UserError("The data has no times, by which a table knows its rows.", "Add a time column.")
    if isinstance(out, Path) and _is_workbook(out):
        from softgauge.historian.write_workbook import check_rows

        check_rows(1 + int(np.count_nonzero(np.diff(samples.block.times // period))), out)


def write_estimates(request: PredictRequest, frame: pd.DataFrame, name: str) -> None:
    """Write any frame with the column `time`. `name` is the sensor's or the plant's."""
    out = request.out
    if isinstance(out, DatabaseUrl):
        from softgauge.historian.write_database import write_rows

        write_rows(frame, out.address, request.table or _TABLE, name)
    elif out and _is_workbook(out):
        from softgauge.historian.write_workbook import write_workbook

        write_workbook(frame, out, name)
    elif out:
        write_table(frame, out)


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() == _WORKBOOK


def _is_our_workbook(path: Path) -> bool:
    from softgauge.historian.write_workbook import is_untouched

    return is_untouched(path)
