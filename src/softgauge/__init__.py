"""Soft sensors for mineral processing: `read` an export, `fit` a sensor, `load` it, and `predict`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from softgauge.core.errors import UserError
from softgauge.core.progress import Cancelled

if TYPE_CHECKING:
    from softgauge.api import compare, evaluate, export, fit, inspect, predict, read, retrain, review, whatif
    from softgauge.python_sensor import Sensor, load
    from softgauge.sklearn import SoftSensorRegressor

__all__ = ["Cancelled", "Sensor", "SoftSensorRegressor", "UserError", "load"]
__all__ += [
    "compare",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "predict",
    "read",
    "retrain",
    "review",
    "whatif",
]

_HOMES = {"Sensor": "python_sensor", "load": "python_sensor", "SoftSensorRegressor": "sklearn"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts at once and a sensor loads no training code."""
    if name not in __all__:
        raise AttributeError(f"module 'softgauge' has no attribute {name!r}")
    return getattr(import_module(f"softgauge.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
