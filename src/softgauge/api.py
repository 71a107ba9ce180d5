"""The jobs as Python functions.

Data and lab results are frames or paths. The options are the command's flags, with underscores (`inputs`,
`start` and `end` for `--input`, `--from` and `--to`). A `progress` function is called with a stage's name,
the work done and its total, and may raise `Cancelled`. Each job loads its machinery when it is called.
"""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from softgauge.core.progress import Progress, silent
from softgauge.jobs import requests

if TYPE_CHECKING:
    import pandas as pd

    from softgauge.jobs.compare import Compared
    from softgauge.jobs.evaluate import Evaluated
    from softgauge.jobs.export import Exported
    from softgauge.jobs.inspect import Inspected
    from softgauge.jobs.predict import Prediction
    from softgauge.jobs.retrain import Retrained
    from softgauge.jobs.review import Reviewed
    from softgauge.jobs.whatif import WhatIf
    from softgauge.python_sensor import Sensor


def _run(job: str, kind: type[requests.Request], /, progress: Progress = silent, **given: Any) -> Any:
    return import_module(f"softgauge.jobs.{job}").run(kind.of(**given), progress)


def read(data: Any, **options: Any) -> "pd.DataFrame":
    """Historian exports as one frame: `time`, then a column per tag. Inferences are in `attrs["notes"]`."""
    return _run("read", requests.ReadRequest, data=data, **options)


def inspect(data: Any, target: str | None = None, **options: Any) -> "Inspected":
    """The data's gaps and tag health and, for a target, each tag's dead time and relevance."""
    found = _run("inspect", requests.InspectRequest, data=data, target=target, **options)
    if found.refusal:
        raise found.refusal
    return found


def fit(data: Any, target: str | None = None, **options: Any) -> "Sensor":
    """Fit and test a sensor. With `out`, save it there with its report, resuming an unfinished fit.

    Every key of the TOML file is an option too.
    """
    from softgauge.python_sensor import Sensor

    return Sensor.of(_run("fit", requests.FitRequest, data=data, target=target, **options).sensor)


def predict(sensor: Any, data: Any, **options: Any) -> "Prediction":
    """Estimates by a sensor, or by the one in a folder. With `flow` and the slurry's units, tonnes too."""
    return _run("predict", requests.PredictRequest, sensor=sensor, data=data, **options)


def evaluate(sensor: Any, data: Any, **options: Any) -> "Evaluated":
    """Score a sensor, or the one in a folder, on new data."""
    return _run("evaluate", requests.EvaluateRequest, sensor=sensor, data=data, **options)


def whatif(sensor: Any, set: Any, **options: Any) -> "WhatIf":
    """The settled estimate with some tags changed: `set={"speed": "+5%", "level": 60}`."""
    return _run("whatif", requests.WhatIfRequest, sensor=sensor, set=set, **options)


def compare(data: Any, target: str | None = None, **options: Any) -> "Compared":
    """Test `recipes` side by side on one split, over several seeds, and write the tables to `out`."""
    return _run("compare", requests.CompareRequest, data=data, target=target, **options)


def retrain(folder: Any, **options: Any) -> "Retrained":
    """Fit a challenger on a served sensor's history, and compare the two."""
    from softgauge.python_sensor import Sensor

    retrained = _run("retrain", requests.RetrainRequest, sensor=folder, **options)
    return replace(retrained, challenger=Sensor.of(retrained.challenger))


def review(folder: Any, **options: Any) -> "Reviewed":
    """Report on how a served sensor has done, from its own history."""
    return _run("review", requests.ReviewRequest, sensor=folder, **options)


def export(sensor: Any, **options: Any) -> "Exported":
    """Write a sensor, or a folder's: an equation to `st`, `plcopen`, `l5x` or `xlsx`; any to `onnx`."""
    return _run("export", requests.ExportRequest, sensor=sensor, **options)
