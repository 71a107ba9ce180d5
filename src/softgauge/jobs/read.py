"""Reading: plant data and lab results for the other jobs, and the data as a table."""

from pathlib import Path

import pandas as pd

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.files import refuse_to_replace
from softgauge.core.progress import Progress, silent
from softgauge.core.signals import match_tag, require_times
from softgauge.core.times import DAY
from softgauge.historian.lab import read_lab
from softgauge.historian.options import FILE_OPTIONS, LAB, LAB_OPTIONS, ReadOptions, names_file
from softgauge.historian.read import Sources, read_settled
from softgauge.historian.sources.opening import is_file, list_sources
from softgauge.historian.write import check_table_name, to_frame, write_table
from softgauge.jobs.requests import ConvertRequest, Data, ReadRequest


def read_sources(
    data: Data, lab: Data, target: str, reading: ReadOptions, saved: ReadOptions | None = None
) -> Sources:
    """`saved` holds the options that a sensor's own data was read with."""
    files = list_sources([*data, *lab])
    for pattern in reading.per_file:
        if not any(names_file(pattern, file) for file in files):
            offer = nearest_names(pattern, (Path(file).name for file in files if is_file(file)))
            raise UserError(f"`per_file=` names {pattern!r}, which is none of the files. {offer}")
    try:
        exports = Sources(*read_settled(data, reading, saved, beside_lab=bool(lab)))
        return with_lab(exports, lab, target, reading, saved)
    except UserError as error:
        if len(files) > 1 and set(error.settings) & (set(FILE_OPTIONS) - set(LAB_OPTIONS)):
            error.remedies += ("To answer for one file alone, name it with `per_file=`.",)
        raise


def with_lab(
    exports: Sources, lab: Data, target: str, reading: ReadOptions, saved: ReadOptions | None = None
) -> Sources:
    samples, settled = exports.samples, exports.reading
    if not lab:
        for name in reading.only(LAB_OPTIONS).given():
            raise UserError(f"`{name}=` is about a lab sheet, but there is none. Give it with `lab=`.")
        return exports
    require_times(samples)
    unit = samples.units.get(match_tag(target, samples.tags) or "", "")
    results, agreed = read_lab(
        lab,
        target,
        reading,
        utc=samples.utc,
        fallback=(saved or reading).over(settled.only(["day_first", "decimal"])),
        unit=unit,
        during=(samples.block.times[0] // DAY, samples.block.times[-1] // DAY),
    )
    return Sources(samples, settled.over(agreed.only(LAB_OPTIONS)).keeping(LAB, agreed), results)


def run(request: ReadRequest | ConvertRequest, _progress: Progress = silent) -> pd.DataFrame:
    if isinstance(request, ConvertRequest):
        check_table_name(request.out)
        refuse_to_replace(request.out, "out", request.overwrite, inputs=request.data)
    samples = read_sources(request.data, (), "", request.reading).samples
    frame = to_frame(samples)
    if isinstance(request, ConvertRequest):
        write_table(frame, request.out)
    frame.attrs["notes"] = list(samples.notes)
    return frame
