"""Soft sensors for mineral processing: `read` an export, `fit` a sensor, `load` it, and `predict`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from softgauge.errors import UserError

if TYPE_CHECKING:
    from softgauge.api import fit, read
    from softgauge.sensor.sensor import Sensor, load
    from softgauge.sklearn import SoftSensorRegressor

__all__ = ["Sensor", "SoftSensorRegressor", "UserError", "fit", "load", "read"]

# Imported on first use, so that the command line starts at once and a saved sensor loads no training code.
_HOMES = {
    "fit": "api",
    "read": "api",
    "Sensor": "sensor.sensor",
    "load": "sensor.sensor",
    "SoftSensorRegressor": "sklearn",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'softgauge' has no attribute {name!r}")
    return getattr(import_module(f"softgauge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
