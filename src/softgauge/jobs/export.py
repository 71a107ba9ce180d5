"""Write a sensor as files for a control system, a spreadsheet or another runtime."""

from dataclasses import dataclass
from pathlib import Path

from softgauge.core.errors import UserError, import_extra
from softgauge.core.progress import Progress, silent
from softgauge.core.storage import write_atomically
from softgauge.jobs.requests import ExportRequest
from softgauge.models.equation import BlockTest
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor
from softgauge.sensor.versions import SensorFolder

_FORMATS = {"st", "plcopen", "l5x", "xlsx", "onnx"}


@dataclass(frozen=True)
class Exported:
    """What was written: a function block in its several formats, an ONNX graph, or both."""

    sensor: Sensor
    files: tuple[Path, ...]
    tags: tuple[str, ...]
    """Those that the graph reads, in order; or, with no graph, those that the block reads."""
    difference: float | None
    """The most that ONNX Runtime differed from the sensor, as a share of the target's spread."""
    test: BlockTest | None
    """The test error of the calculation in the block and the workbook."""


def run(request: ExportRequest, _progress: Progress = silent) -> Exported:
    """Write each format that is asked for. Whatever can be refused is refused before any file is written."""
    paths = request.model_dump(include=_FORMATS, exclude_none=True)
    if not paths:
        raise UserError(
            "Say what to write: `st=FILE`, `plcopen=FILE`, `l5x=FILE` or `xlsx=FILE` for an equation, or "
            "`onnx=FILE`."
        )
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError("Two formats cannot share one file.", "Give each its own name.")
    graph_path = paths.pop("onnx", None)
    if graph_path:
        import_extra("onnx", "onnx")
        import_extra("onnxruntime", "onnx")
    sensor = request.load_sensor()
    if sensor.horizon:
        raise UserError(
            "A forecast cannot be exported, since it learns from every row and no exported form can.",
            "Run it with `softgauge serve`, which writes it to the control system.",
            "Or fit without `ahead=`.",
        )
    block_files = {}
    difference = test = None
    if paths:
        from softgauge.exporting.block_export import BlockExport

        in_memory = sensor is request.sensor
        stored = StoredSensor.of(sensor) if in_memory else SensorFolder.at(Path(request.sensor)).current()
        export = BlockExport(sensor, stored.id)
        block_files = export.files(paths, request.overwrite)
        tags = tuple(export.block.pins)
        test = export.test
    written = tuple(block_files)
    if graph_path:
        from softgauge.exporting.onnx_model import export_onnx, graph_wiring

        tags = graph_wiring(sensor).tags
        difference = export_onnx(sensor, graph_path, request.overwrite)
        written += (graph_path,)
    for path, content in block_files.items():
        write_atomically(path, content)
    return Exported(sensor, written, tags, difference, test)
