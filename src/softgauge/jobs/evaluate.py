"""Score a saved sensor on new data."""

from dataclasses import dataclass
from pathlib import Path

from softgauge.assessment.assessment import evaluate_sensor
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress
from softgauge.fitting.settings import make_settings
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import EvaluateRequest
from softgauge.report.files import check_report_output, write_report
from softgauge.report.summary import Summary, summarise
from softgauge.sensor.storage import DESCRIPTION
from softgauge.sensor.versions import RUN


@dataclass(frozen=True)
class Evaluated:
    """A sensor's verdict and scores on new data."""

    summary: Summary
    report: Path | None
    """None for a sensor that has no folder, unless one was given for the report."""


def run(request: EvaluateRequest, progress: Progress) -> Evaluated:
    """Score the sensor. The report goes to `evaluation` in its folder, unless another place is given."""
    sensor = request.load_sensor()
    out = request.out
    if out is None and sensor is not request.sensor:
        path = Path(request.sensor)
        out = (path if path.is_dir() else path.parent) / "evaluation"
    if out:
        if (out / DESCRIPTION).exists() or (out / RUN).exists():
            raise UserError(f"{out} holds a fit, whose report would be lost.", "Give another `out=`.")
        check_report_output(out, request.overwrite, request.data + request.lab)
    settings = make_settings(None, {**sensor.settings, **request.scoring.model_dump(exclude_unset=True)})
    sources = read_requested(request, sensor.target, sensor.reading, progress)
    sensor = sensor.maintained_at(map(sources.time, request.maintenance))
    summary = summarise(evaluate_sensor(sensor, sources, settings, progress))
    return Evaluated(summary, out and write_report(summary, out))
