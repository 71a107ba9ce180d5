"""Look at the data before any fit."""

from dataclasses import dataclass

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.storage import write_atomically
from softgauge.fitting.data.inspection import Inspection, TargetInspection, inspect_samples, inspect_target
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import InspectRequest
from softgauge.report.inspection import inspection_html
from softgauge.report.page import check_page_output


@dataclass(frozen=True)
class Inspected:
    """The data's gaps and tag health and, if a target was given, what bears on it."""

    data: Inspection
    target: TargetInspection | None
    refusal: UserError | None
    """Why the target cannot be used. It is not raised here, since `data` often explains it."""


def run(request: InspectRequest, progress: Progress = silent) -> Inspected:
    """Inspect the data, and write the page if one is asked for."""
    settings = request.settings
    if request.lab and not settings:
        raise UserError("Lab results are read for a target.", "Add `target=`, or leave `lab=` out.")
    if request.out:
        check_page_output(request.out, "A look at the data", request.overwrite)
    sources = read_requested(request, settings.target if settings else "", progress=progress)
    data = inspect_samples(sources.samples, request.reading.period)
    target = refusal = None
    try:
        if settings:
            target = inspect_target(sources, settings)
    except UserError as error:
        refusal = error
    if request.out:
        write_atomically(request.out, inspection_html(data, target, str(refusal or "")).encode())
    return Inspected(data, target, refusal)
