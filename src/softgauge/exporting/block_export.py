"""The files of an equation sensor: its function block, self-test, test vectors and workbook."""

import csv
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from softgauge.core.errors import UserError
from softgauge.core.storage import file_contains, refuse_to_replace
from softgauge.core.times import DAY, format_duration
from softgauge.exporting.calls import Vectors
from softgauge.exporting.equation import (
    NOT_IN_THE_BLOCK,
    NOT_TRIED,
    definitions,
    equation_lines,
    error_sentence,
    whole_equation,
)
from softgauge.exporting.function_block import FunctionBlock
from softgauge.exporting.structured_text import render
from softgauge.exporting.workbook import AUTHOR, workbook
from softgauge.sensor.sensor import Sensor

_TEMPLATES = {"st": "block.st", "plcopen": "plcopen.xml", "l5x": "logix.l5x"}
_LONGEST_PERIOD = 7 * DAY
"""Three of these, in milliseconds, fit in a DINT."""
_HOW_TO_USE = [
    "",
    "Call it in every cycle of a task that is no slower than one scan, with the cycle's milliseconds in "
    "ElapsedMs. If its instance is retained, set Restart in the first call after a power cut.",
    "A reading is not touched while its OK_ is FALSE. If one with a good status can be NaN, switch off the "
    "task's floating point exceptions, or TwinCAT stops at the comparison that rejects it.",
    NOT_TRIED,
]


class BlockExport:
    """A sensor's function block, with the test vectors and the heading that all its files share."""

    def __init__(self, sensor: Sensor, sensor_id: str) -> None:
        equation = whole_equation(sensor)
        if equation and not equation.terms:
            raise UserError(
                "This equation has no terms, so there is nothing to calculate. Its report says why."
            )
        if equation is None or equation.block is None:
            raise UserError(
                "Only a tested equation can be written as a function block or as a workbook, and this sensor "
                f"is from the recipe {sensor.recipe}.",
                'Fit again with `recipe="equation"`, whose report says what that gives up.',
                "This sensor can be exported with `onnx=`.",
                "It can also run with softgauge serve.",
            )
        self.test = equation.block
        self.block = FunctionBlock(sensor, equation, self.test.bias_share, self.test.lab_rows)
        self.vectors = Vectors(self.block)
        formulas = [
            *equation_lines(sensor, equation, "RawEstimate"),
            "Estimate = RawEstimate + Bias",
            *definitions(sensor, equation),
        ]
        unit = f" [{sensor.unit}]" if sensor.unit else ""
        self.heading = [
            f"Soft sensor for {sensor.target}{unit}",
            f"Written by {AUTHOR} from the sensor {sensor_id}. One scan is {format_duration(sensor.period)}.",
            "",
            *(f"  {line}" for line in formulas),
            "",
            error_sentence(self.test, sensor.unit),
            f"The full sensor's grade is {sensor.verdict.grade!r}. {sensor.verdict.text}",
            NOT_IN_THE_BLOCK,
        ]
        """Paragraphs. Those that start with a space are formulas."""

    def files(self, paths: Mapping[str, Path], overwrite: bool) -> dict[Path, bytes]:
        """The contents to write, for a path by each format's setting. No file of the user's may be lost."""
        is_our_program = file_contains(AUTHOR.encode())
        files = {}
        for setting, path in paths.items():
            if setting == "xlsx":
                files[path] = self._workbook(path)
                refuse_to_replace(path, setting, overwrite, _is_our_workbook)
            else:
                files[path] = self._program(_TEMPLATES[setting])
                refuse_to_replace(path, setting, overwrite, is_our_program)
            if setting == "st":
                vectors_path = path.with_name(f"{path.stem}-vectors.csv")
                refuse_to_replace(vectors_path, setting, overwrite, file_contains(b",Note,", b",LabCount,"))
                files[vectors_path] = self._vectors_csv()
                self_test_path = path.with_stem(f"{path.stem}-selftest")
                refuse_to_replace(self_test_path, setting, overwrite, is_our_program)
                files[self_test_path] = self._program("self_test.st")
        return files

    def _program(self, template: str) -> bytes:
        if self.block.sensor.period > _LONGEST_PERIOD:
            raise UserError("A block cannot time a scan of over 7 days.", "Export a workbook with `xlsx=`.")
        return render(template, self.block.calculation, self.heading + _HOW_TO_USE, self.vectors).encode()

    def _vectors_csv(self) -> bytes:
        trace = self.vectors.trace
        notes = self.vectors.notes
        columns = [column.astype(int) if column.dtype == bool else column for column in trace.values()]
        text = io.StringIO()
        rows = zip(range(1, len(notes) + 1), notes, *columns, strict=True)
        csv.writer(text).writerows([["Call", "Note", *trace], *rows])
        return text.getvalue().encode()

    def _workbook(self, path: Path) -> bytes:
        if path.suffix.lower() != ".xlsx":
            raise UserError(
                f"Excel would not open {path} as a workbook.", "Set `xlsx=` to a name like sensor.xlsx."
            )
        return workbook(self.block.calculation, self.heading, self.vectors.calls, self.vectors.notes)


def _is_our_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as book:
            return AUTHOR.encode() in book.read("docProps/core.xml")
    except (zipfile.BadZipFile, KeyError):
        return False
