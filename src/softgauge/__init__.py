"""Soft sensors for mineral processing: `read` an export, `fit` a sensor, `load` it, and `predict`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from softgauge.core.errors import UserError
from softgauge.core.progress import Cancelled

if TYPE_CHECKING:
    from softgauge.api import (
        Sensor,
        compare,
        evaluate,
        export,
        fit,
        inspect,
        load,
        predict,
        read,
        retrain,
        review,
        swap,
        versions,
        whatif,
    )
    from softgauge.sklearn import SoftSensorRegressor

__all__ = [
    "Cancelled",
    "Sensor",
    "SoftSensorRegressor",
    "UserError",
    "compare",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load",
    "predict",
    "read",
    "retrain",
    "review",
    "swap",
    "versions",
    "whatif",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts at once and a sensor loads no training code."""
    if name not in __all__:
        raise AttributeError(f"module 'softgauge' has no attribute {name!r}")
    module = "softgauge.sklearn" if name == "SoftSensorRegressor" else "softgauge.api"
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
