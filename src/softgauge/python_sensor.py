"""The sensor as a Python program holds it: one that also reads files, and shows itself in a notebook."""

from dataclasses import fields
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from softgauge.core.progress import silent
from softgauge.jobs.requests import PredictRequest
from softgauge.sensor import sensor

if TYPE_CHECKING:
    import pandas as pd


class Sensor(sensor.Sensor):
    """A fitted sensor, as `fit` and `load` return it."""

    @classmethod
    def of(cls, fitted: sensor.Sensor) -> Self:
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def predict(
        self, data: Any, lab: Any = None, lab_delay: str | None = None, **options: Any
    ) -> "pd.DataFrame":
        """`time, estimate, lower, upper, quality, reason` for each period with data.

        `data` and `lab` are frames or paths, and the options are those of `softgauge.predict`.
        What the command line would print as notes is in the frame's `attrs["notes"]`.
        """
        from softgauge.jobs import predict

        progress = options.pop("progress", silent)
        request = PredictRequest.of(sensor=self, data=data, lab=lab, lab_delay=lab_delay, **options)
        return predict.run(request, progress).estimates

    def _repr_html_(self) -> str:
        from softgauge.report.notebook import summary_html

        return summary_html(self)


def load(folder: str | PathLike[str]) -> Sensor:
    """The sensor that `fit` or `Sensor.save` wrote into a folder."""
    return Sensor.of(sensor.load(folder))
