"""Writes a sensor's graph, once ONNX Runtime has agreed with it."""

from pathlib import Path

import onnx

from softgauge.errors import UserError
from softgauge.sensor.onnx.check import disagreement
from softgauge.sensor.onnx.model import build_model
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import write_atomically

TOLERANCE = 1e-4
"""Of the target's spread."""


def export_onnx(sensor: Sensor, path: Path) -> float:
    """Returns the largest difference that the check found, as a share of the target's spread."""
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise UserError(f"{path} is not an ONNX file, and would be lost. Give a name like sensor.onnx.")
    content = build_model(sensor).SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    difference = disagreement(sensor, content)
    if not difference <= TOLERANCE:
        raise UserError(
            f"{path} was not written: ONNX Runtime differs from the sensor by {difference:.2g} of the "
            f"target's spread, and the limit is {TOLERANCE:g}. Upgrade onnxruntime, or run the sensor with "
            "softgauge serve."
        )
    write_atomically(path, content)
    return difference
