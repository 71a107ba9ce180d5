"""Read plant data and lab results for the other jobs, or the plant data alone as a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.progress import Progress, silent
from softgauge.core.samples import fold_tag, match_tag, require_times
from softgauge.core.times import DAY
from softgauge.fitting.data.time_spans import keep_rows, span_of, within
from softgauge.historian.lab import read_lab
from softgauge.historian.opening import is_file, list_sources, names_server
from softgauge.historian.options import (
    FILE_OPTIONS,
    LAB,
    LAB_OPTIONS,
    Fetch,
    ReadOptions,
    names_file,
    zone_in,
)
from softgauge.historian.read import Sources, read_settled
from softgauge.historian.write import to_frame
from softgauge.jobs.requests import Data, ReadRequest, SourcesRequest


def run(request: ReadRequest, progress: Progress = silent) -> pd.DataFrame:
    """`time`, then a column for each tag. What the reader inferred is in `attrs["notes"]`."""
    with naming_files(request.data, (), request.reading):
        samples = read_exports(request, None, progress).samples
    frame = to_frame(samples)
    frame.attrs["notes"] = list(samples.notes)
    return frame


def read_requested(
    request: SourcesRequest, target: str, saved: ReadOptions | None = None, progress: Progress = silent
) -> Sources:
    """The exports, with the target's results from the lab sheets.

    `saved` holds the options that a sensor's training data was read with. They answer what a new file
    leaves in doubt.
    """
    with naming_files(request.data, request.lab, request.reading):
        exports = read_exports(request, saved, progress, target)
        return with_lab(exports, request.lab, target, reading_of(request), saved)


def read_sources(
    data: Data, lab: Data, target: str, reading: ReadOptions, saved: ReadOptions | None = None
) -> Sources:
    """`read_requested`, without a request."""
    return read_requested(SourcesRequest(data=data, lab=lab, reading=reading), target, saved)


def names_of(request: SourcesRequest) -> tuple[str, ...]:
    """The sources, for a sensor's list of versions. No URL is named, since it may hold a password."""
    return tuple(
        str(source) if is_file(source) else "a database" if isinstance(source, str) else "a table in Python"
        for source in list_sources([*request.data, *request.lab])
    )


def reading_of(request: ReadRequest) -> ReadOptions:
    """The request's options. A live.toml's time zone is the plant's, so it counts for the other files too."""
    reading = request.reading
    for file in filter(names_server, request.data):
        reading = reading.over(ReadOptions(timezone=zone_in(Path(file))))
    return reading


def read_exports(
    request: ReadRequest, saved: ReadOptions | None, progress: Progress, target: str = ""
) -> Sources:
    """The plant data in the request's span. Files are cut to it here, except for a fit, which does that."""
    fetch = Fetch(request.span.start, request.span.end, target, progress)
    beside_lab = isinstance(request, SourcesRequest) and bool(request.lab)
    samples, reading = read_settled(
        request.data, reading_of(request), saved, beside_lab=beside_lab, fetch=fetch
    )
    chosen = within(samples.block.times, request, Sources(samples, reading.over(saved)).time)
    if not chosen.any():
        raise UserError(f"`start=` and `end=` leave no rows. The data runs {span_of(samples)}.")
    if not chosen.all():
        held = tuple(tag for tag in samples.tags if samples.on_change and fold_tag(tag) != fold_tag(target))
        samples = keep_rows(samples, chosen, held)
    return Sources(samples, reading)


@contextmanager
def naming_files(data: Data, lab: Data, reading: ReadOptions) -> Iterator[None]:
    """Check `per_file=` against the files, and offer it with a question that reading them raises."""
    files = list_sources([*data, *lab])
    for pattern in reading.per_file:
        if not any(names_file(pattern, file) for file in files):
            offer = nearest_names(pattern, (Path(file).name for file in files if is_file(file)))
            raise UserError(f"`per_file=` names {pattern!r}, which is none of the files.", offer)
    try:
        yield
    except UserError as error:
        if len(files) > 1 and set(error.settings) & set(FILE_OPTIONS) - set(LAB_OPTIONS):
            error.remedies += ("To answer for one file alone, name it with `per_file=`.",)
        raise


def with_lab(
    exports: Sources, lab: Data, target: str, reading: ReadOptions, saved: ReadOptions | None = None
) -> Sources:
    """Exports that have been read, with the target's results from the lab sheets."""
    if not lab:
        for name in reading.only(LAB_OPTIONS).given():
            raise UserError(f"`{name}=` is about a lab sheet, but there is none.", "Give it with `lab=`.")
        return exports
    samples = exports.samples
    require_times(samples)
    first_day, last_day = samples.block.times[[0, -1]] // DAY
    results, lab_reading = read_lab(
        lab,
        target,
        reading,
        utc=samples.utc,
        # A sheet that leaves its dates or decimals in doubt is taken to be written like the exports.
        fallback=(saved or reading).over(exports.reading.only(["day_first", "decimal"])),
        unit=samples.units.get(match_tag(target, samples.tags) or "", ""),
        during=(first_day, last_day),
    )
    return Sources(
        samples, exports.reading.over(lab_reading.only(LAB_OPTIONS)).keeping(LAB, lab_reading), results
    )
