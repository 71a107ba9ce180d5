"""`softgauge export`."""

from pathlib import Path
from typing import Annotated

import typer

from softgauge.cli import options
from softgauge.errors import import_extra


def export(
    folder: options.SensorFolder,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
) -> None:
    """Write a sensor's model as one ONNX graph, for other runtimes.

    Example: softgauge export density --onnx density.onnx
    """
    for module in "onnx", "onnxruntime":
        import_extra(module, "onnx")
    from softgauge.sensor.onnx.export import export_onnx
    from softgauge.sensor.onnx.model import graph_wiring
    from softgauge.sensor.sensor import load
    from softgauge.signals import format_duration

    sensor = load(folder)
    difference = export_onnx(sensor, onnx)
    tags, period = graph_wiring(sensor).tags, format_duration(sensor.period)
    print(f"Wrote {onnx}. ONNX Runtime differs from the sensor by {difference:.1g} of the target's spread.")
    print(f"Input:  [batch, {sensor.blend.window}, {len(tags)}], rows {period} apart, the oldest first")
    print(f"Tags:   {', '.join(tags)}")
    print(f"Output: [batch], {sensor.target}")
    print("Not in the graph: gap filling, spike removal, stops, lab correction, intervals and quality.")
