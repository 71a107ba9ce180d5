"""The workbench's folder. All that a user has done is in it, so a reload or a restart loses nothing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from softgauge.core.errors import UserError
from softgauge.core.samples import fold_tag
from softgauge.core.settings import validated
from softgauge.fitting.settings import ALIASES, Settings
from softgauge.historian.write import write_table
from softgauge.simulate.station import simulate_station
from softgauge.workbench.controls import Table, put
from softgauge.workbench.data_files import DataFiles
from softgauge.workbench.files import EDITING, TomlFile

Area = Literal["training", "new"]
"""The files that sensors are fitted on, or those that a sensor is to estimate."""

_TABLES = "derived", "constants", "gains", "dead_times", "pump"
_OF_A_TARGET = (
    *("lab_delay", "lab_window", "lab_every", "valid", "bounds", "tolerance", "max_correction"),
    *("pump", "formula", "constants", "gains", "dead_times", "low", "high", "warn_at", "deadband"),
)
"""The choices that describe one target, and would be wrong for another."""

_EXAMPLE_EXPORT = "exports/simulated-station.csv"
_EXAMPLE_SHEET = "lab/simulated-marcy.csv"
_EXAMPLE_CHOICES = Path(__file__).with_name("example.toml")


@dataclass(frozen=True)
class Workspace:
    """The user's files, and the choices: the settings of the next fit, as they were typed."""

    folder: Path

    @property
    def training(self) -> DataFiles:
        """The files to fit on: the user's, or the example's while that is shown."""
        return DataFiles(self._example if self.shows_example else self.folder)

    @property
    def new(self) -> DataFiles:
        """The files to estimate."""
        return DataFiles(self.folder / "new")

    def user_files(self, area: Area) -> DataFiles:
        """Where the user's files go, even while the example is shown."""
        return self.new if area == "new" else DataFiles(self.folder)

    def short_path(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    @property
    def config(self) -> TomlFile:
        """The choices, as `fit --config` takes them. It holds what was typed, right or wrong."""
        return TomlFile(self.training.folder / "fit.toml", _TABLES)

    @property
    def revision(self) -> str:
        """A hash of the choices, by which a page that shows older ones is known."""
        return hashlib.sha256(self.config.text().encode()).hexdigest()[:16]

    def choices(self) -> Table:
        return {ALIASES.get(key, key): value for key, value in self.config.read().items()}

    @contextmanager
    def choosing(self) -> Iterator[Table]:
        """The choices, to change. The target is changed with `set_target`."""
        with self.config.editing(keep_comments=True) as document:
            for alias in ALIASES.keys() & document.keys():
                document[ALIASES[alias]] = document.pop(alias)
            yield document

    def settings(self) -> Settings:
        """The choices, once they have been checked."""
        if not self.target:
            raise UserError("Say what the sensor should estimate, under `target=`.")
        return validated(Settings, self.choices())

    @property
    def target(self) -> str:
        return str(self.choices().get("target", ""))

    def set_target(self, target: str) -> None:
        """The old target's own choices are set aside, and those that the new one had come back."""
        with self.choosing() as document:
            old = fold_tag(self.target)
            if old != fold_tag(target):
                if old:
                    choices = self.choices()
                    with self._other_targets.editing() as others:
                        others[old] = {name: choices[name] for name in _OF_A_TARGET if name in choices}
                    for name in _OF_A_TARGET:
                        document.pop(name, None)
                self.bring_back(fold_tag(target), document)
            put(document, ["target"], target or None)

    def bring_back(self, target: str, document: Table) -> None:
        """Add the choices that were set aside with a target, except where others have been made."""
        for name, value in self._other_targets.read().get(target, {}).items():
            document.setdefault(name, value)

    def set_aside(self) -> dict[str, list[str]]:
        """By earlier target, the names of the choices that `bring_back` would add, if any."""
        choices = self.choices()
        others = self._other_targets.read()
        others.pop(fold_tag(self.target), None)
        return {target: [name for name in names if name not in choices] for target, names in others.items()}

    @property
    def _other_targets(self) -> TomlFile:
        """A table for each earlier target, with the choices that were made for it alone."""
        return TomlFile(self.training.folder / "other-targets.toml", tuple(f"*.{name}" for name in _TABLES))

    @property
    def _example(self) -> Path:
        """The simulated example has its files and choices here, so they never mix with the user's."""
        return self.folder / "example"

    @property
    def shows_example(self) -> bool:
        """An open example is shown until the user has a file, even one that was copied in by hand."""
        return (self._example / _EXAMPLE_EXPORT).is_file() and not DataFiles(self.folder).all

    def open_example(self) -> None:
        with EDITING:
            if self.training.all:
                raise UserError("The example would be hidden by your files.", "Remove those first.")
            station = simulate_station(days=14)
            write_table(station.lab, self._example / _EXAMPLE_SHEET)
            write_table(station.tags, self._example / _EXAMPLE_EXPORT)
            self.config.write(TomlFile(_EXAMPLE_CHOICES).read())

    def close_example(self) -> None:
        """Delete what the workbench wrote for the example, and nothing else."""
        with EDITING:
            if (self._example / _EXAMPLE_EXPORT).exists():
                for name in "fit.toml", "other-targets.toml", "reading.toml", _EXAMPLE_SHEET, _EXAMPLE_EXPORT:
                    (self._example / name).unlink(missing_ok=True)
                for name in "exports", "lab", ".":
                    with suppress(OSError):
                        (self._example / name).rmdir()
