"""A plant's folder: a folder for each sensor, and `plant.toml`, which names what is calculated from them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from softgauge.clean.expression import Expression, parse_expression
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import fold_tag, match_tag
from softgauge.core.settings import Options, read_toml, validated
from softgauge.plant.outputs import CalculatedOutput, OutputSettings
from softgauge.sensor.sensor import Sensor, load
from softgauge.sensor.storage import DESCRIPTION
from softgauge.tonnage import USUAL_SHIFTS, CheckedShifts

PLANT_FILE = "plant.toml"
COLUMNS = ("estimate", "lower", "upper", "quality", "reason")
"""What every sensor and output has. In a table, the first is `NAME` and the others are like `NAME_lower`."""


class PlantSettings(Options):
    """The whole of `plant.toml`."""

    shifts: CheckedShifts = Field(USUAL_SHIFTS, min_length=1)
    calculated: dict[str, str] = Field(default_factory=dict)
    """Each output's expression, by its name."""
    outputs: dict[str, OutputSettings] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plant:
    """Sensors by their folders' names, and the settings whose names have been checked against those."""

    folder: Path
    sensors: Mapping[str, Sensor]
    settings: PlantSettings

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def names(self) -> tuple[str, ...]:
        """The sensors, and then the outputs."""
        return *self.sensors, *self.settings.calculated

    @property
    def has_totals(self) -> bool:
        return any(output.total for output in self.settings.outputs.values())

    @cached_property
    def fastest(self) -> str:
        """The sensor with the shortest period."""
        return min(self.sensors, key=lambda name: self.sensors[name].period)

    def outputs(self, known_tags: Iterable[str] = ()) -> list[CalculatedOutput]:
        """The outputs in the file's order. `known_tags` such as FIT-101.PV need no quotes there."""
        tags = [*known_tags, *(tag for sensor in self.sensors.values() for tag in sensor.tags)]
        names = dict.fromkeys([*self.names, *(tag for tag in tags if not match_tag(tag, self.names))])
        states = {
            tag: known for sensor in self.sensors.values() for tag, known in sensor.origin.states.items()
        }
        expressions = {}
        for name, text in self.settings.calculated.items():
            try:
                expressions[name] = parse_expression(text, names, states, slurry=True, any_tag=True)
            except UserError as error:
                raise UserError(error.finding, *error.remedies, place=self.place_of(name)) from None
        order = self._dependency_order(expressions)
        return [self._output(name, expressions, order) for name in expressions]

    def check_tags(self, output: CalculatedOutput, tags: Collection[str], where: str) -> None:
        """Refuse an output that reads something other than these tags, which are found `where`."""
        for tag in output.tags:
            if not match_tag(tag, tags):
                raise UserError(
                    f"{tag!r} is no sensor, no output and no tag {where}.",
                    nearest_names(tag, [*self.names, *tags]),
                    place=self.place_of(output.name),
                )

    def place_of(self, output: str) -> str:
        """Where a message about that output points."""
        return f"{self.folder / PLANT_FILE}, {output}"

    def _dependency_order(self, expressions: Mapping[str, Expression]) -> list[str]:
        graph = {name: expression.tags for name, expression in expressions.items()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            raise UserError(
                f"the outputs form a circle: {' needs '.join(circle)}.",
                "Calculate one of them from tags or sensors.",
                "An output cannot have the name of a tag that it uses.",
                place=self.place_of(circle[0]),
            ) from None

    def _output(self, name: str, expressions: Mapping[str, Expression], order: list[str]) -> CalculatedOutput:
        needed = {name}
        for part in reversed(order):
            if part in needed and part in expressions:
                needed.update(expressions[part].tags)
        parts = [part for part in order if part in needed]
        sensors = tuple(name for name in self.sensors if name in needed)
        return CalculatedOutput(
            name,
            self.settings.outputs.get(name, OutputSettings()),
            self.settings.shifts,
            steps={part: expressions[part] for part in parts if part in expressions},
            leader=min(sensors, key=lambda name: self.sensors[name].period, default=self.fastest),
            sensors=sensors,
            tags=tuple(part for part in parts if part not in expressions and part not in self.sensors),
        )


def plant_folder(given: object) -> Path | None:
    """The plant's folder, if what a user gave for a sensor is that or its `plant.toml`."""
    if not isinstance(given, str | PathLike):
        return None
    path = Path(given)
    folder = path.parent if path.name == PLANT_FILE else path
    return folder if (folder / PLANT_FILE).is_file() else None


def sensor_folders(folder: Path) -> list[Path]:
    """The folders of a plant's sensors, in order of their names."""
    return sorted((file.parent for file in folder.glob(f"*/{DESCRIPTION}")), key=lambda path: path.name)


def load_plant(folder: Path, values: Mapping[str, Any] | None = None) -> Plant:
    """The plant in a folder, each sensor in its current version. `values` stand in for those of its file."""
    path = folder / PLANT_FILE
    settings = validated(PlantSettings, read_toml(path) if values is None else values, path)
    sensors = {path.name: load(path) for path in sensor_folders(folder)}
    if not sensors:
        raise UserError(f"{folder} holds no sensor's folder.", f"Fit one with `out=` {folder / 'NAME'}.")
    _check_names(settings, sensors, str(path))
    return Plant(folder, sensors, settings)


def _check_names(settings: PlantSettings, sensors: Collection[str], place: str) -> None:
    """A name becomes a folder, a column and part of a URL."""
    for name in settings.calculated:
        if name in PlantSettings.model_fields:
            raise UserError(f"{name!r} is a setting.", "Move it above [calculated].", place=place)
        if not re.fullmatch(r"\w[\w-]{0,99}", name):
            raise UserError(f"{name!r} cannot name an output.", "Use letters, digits, _ and -.", place=place)
    names = [*sensors, *settings.calculated]
    columns = [*names, *(f"{name}_{column}" for name in names for column in COLUMNS[1:])]
    for column, count in Counter(map(fold_tag, ["time", *columns])).items():
        if count > 1:
            raise UserError(f"two columns would be named {column!r}.", "Rename an output.", place=place)
    for name in settings.outputs.keys() - settings.calculated.keys():
        raise UserError(
            f"outputs.{name} is not under [calculated].",
            nearest_names(name, settings.calculated),
            f'A sensor or a tag becomes an output under another name, as in my_rate = "{name}".',
            place=place,
        )
