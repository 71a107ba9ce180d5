"""The Python interface: each job as a function, and the sensor as a program holds it.

Data and lab results are frames or paths. The options are the command's flags, with underscores (`inputs`,
`start` and `end` for `--input`, `--from` and `--to`). A `progress` function is called with a stage's name,
the work done and its total, and may raise `Cancelled`. Each job loads its machinery when it is called.
"""

from dataclasses import fields, replace
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from softgauge.core.progress import Progress, silent
from softgauge.jobs.requests import (
    CompareRequest,
    EvaluateRequest,
    ExportRequest,
    FitRequest,
    InspectRequest,
    PredictRequest,
    ReadRequest,
    Request,
    RetrainRequest,
    ReviewRequest,
    SwapRequest,
    VersionsRequest,
    WhatIfRequest,
)
from softgauge.sensor import sensor as core

if TYPE_CHECKING:
    import pandas as pd

    from softgauge.jobs.compare import Compared
    from softgauge.jobs.evaluate import Evaluated
    from softgauge.jobs.export import Exported
    from softgauge.jobs.inspect import Inspected
    from softgauge.jobs.prediction import Prediction
    from softgauge.jobs.retrain import Retrained
    from softgauge.jobs.review import Reviewed
    from softgauge.jobs.swap import Swapped
    from softgauge.jobs.versions import VersionList
    from softgauge.jobs.whatif import WhatIf


class Sensor(core.Sensor):
    """A fitted sensor, as `fit` and `load` return it. It also reads files, and shows itself in a notebook."""

    @classmethod
    def of(cls, fitted: core.Sensor) -> Self:
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def predict(
        self, data: Any, lab: Any = None, lab_delay: str | None = None, **options: Any
    ) -> "pd.DataFrame":
        """`time, estimate, lower, upper, quality, reason` for each period with data.

        `data` and `lab` are frames or paths, and the options are those of `softgauge.predict`.
        What the command line would print as notes is in the frame's `attrs["notes"]`.
        """
        return predict(self, data, lab=lab, lab_delay=lab_delay, **options).estimates

    def _repr_html_(self) -> str:
        from softgauge.report.fit_page import summary_html

        return summary_html(self)


def load(folder: str | PathLike[str]) -> Sensor:
    """The current version of the sensor that `fit` or `Sensor.save` wrote into a folder."""
    return Sensor.of(core.load(folder))


def _run(job: str, kind: type[Request], /, progress: Progress = silent, **given: Any) -> Any:
    """Run the job of that module, on a request of that kind."""
    return import_module(f"softgauge.jobs.{job}").run(kind.of(**given), progress)


def read(data: Any, **options: Any) -> "pd.DataFrame":
    """Historian exports as one frame: `time`, then a column per tag. Inferences are in `attrs["notes"]`."""
    return _run("read", ReadRequest, data=data, **options)


def inspect(data: Any, target: str | None = None, **options: Any) -> "Inspected":
    """The data's gaps and tag health and, for a target, each tag's dead time and relevance."""
    inspected = _run("inspect", InspectRequest, data=data, target=target, **options)
    if inspected.refusal:
        raise inspected.refusal
    return inspected


def fit(data: Any, target: str | None = None, **options: Any) -> Sensor:
    """Fit and test a sensor. With `out`, save it there with its report, resuming an unfinished fit.

    Every key of the TOML file is an option too.
    """

    return Sensor.of(_run("fit", FitRequest, data=data, target=target, **options).sensor)


def predict(sensor: Any, data: Any, **options: Any) -> "Prediction":
    """Estimates by a sensor, or by the one in a folder. With `flow` and the slurry's units, tonnes too.

    A plant's folder gives the columns of each of its sensors and outputs.
    """
    return _run("predict", PredictRequest, sensor=sensor, data=data, **options)


def evaluate(sensor: Any, data: Any, **options: Any) -> "Evaluated":
    """Score a sensor, or the one in a folder, on new data."""
    return _run("evaluate", EvaluateRequest, sensor=sensor, data=data, **options)


def whatif(sensor: Any, set: Any, **options: Any) -> "WhatIf":
    """The settled estimate with some tags changed: `set={"speed": "+5%", "level": 60}`."""
    return _run("whatif", WhatIfRequest, sensor=sensor, set=set, **options)


def compare(data: Any, target: str | None = None, **options: Any) -> "Compared":
    """Test `recipes` side by side on one split, over several seeds, and write the tables to `out`."""
    return _run("compare", CompareRequest, data=data, target=target, **options)


def retrain(folder: Any, data: Any = None, **options: Any) -> "Retrained":
    """Fit a challenger on `data` or on a served history, and compare it with the current version."""
    retrained = _run("retrain", RetrainRequest, sensor=folder, data=data, **options)
    return replace(retrained, challenger=Sensor.of(retrained.challenger))


def swap(folder: Any, to: str, **options: Any) -> "Swapped":
    """Make the `"challenger"`, the `"previous"` version or one named by its id the current one."""
    swapped = _run("swap", SwapRequest, sensor=folder, to=to, **options)
    return replace(swapped, sensor=Sensor.of(swapped.sensor))


def versions(folder: Any, **options: Any) -> "VersionList":
    """List a sensor's versions, the newest first, and write them as a page."""
    return _run("versions", VersionsRequest, sensor=folder, **options)


def review(folder: Any, **options: Any) -> "Reviewed":
    """Report on how a served sensor has done, from its own history."""
    return _run("review", ReviewRequest, sensor=folder, **options)


def export(sensor: Any, **options: Any) -> "Exported":
    """Write a sensor, or a folder's: an equation to `st`, `plcopen`, `l5x` or `xlsx`; any to `onnx`."""
    return _run("export", ExportRequest, sensor=sensor, **options)
