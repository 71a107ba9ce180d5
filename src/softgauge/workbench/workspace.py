"""The workbench's folder. All that a user has done is in it, so a reload or a restart loses nothing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from softgauge.core.errors import UserError
from softgauge.core.settings import validated
from softgauge.core.signals import fold_tag
from softgauge.fitting.settings import ALIASES, Settings
from softgauge.workbench.dataset import DataSet
from softgauge.workbench.toml_file import TomlFile

Area = Literal["training", "new"]
EXAMPLE_EXPORT = "exports/simulated-station.csv"
_OF_A_TARGET = (
    *("lab_delay", "lab_window", "lab_every", "valid", "bounds", "tolerance", "max_correction"),
    *("pump", "formula", "constants", "gains", "dead_times"),
)
"""The choices that describe one target, and would be wrong for another."""
_TABLES = ("derived", "constants", "gains", "dead_times", "pump")


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def example(self) -> Path:
        """The simulated example has its files and choices here, apart from the user's."""
        return self.folder / "example"

    @property
    def shows_example(self) -> bool:
        """Until the user has a file of their own, even one that was copied in by hand."""
        own = self.own("training")
        return (self.example / EXAMPLE_EXPORT).is_file() and not (own.of("exports") or own.of("lab"))

    @property
    def training(self) -> DataSet:
        return DataSet(self.example if self.shows_example else self.folder)

    @property
    def new(self) -> DataSet:
        """To be estimated."""
        return DataSet(self.folder / "new")

    @property
    def config(self) -> TomlFile:
        """As `fit --config` takes it. It holds what was typed, right or wrong."""
        return TomlFile(self.training.folder / "fit.toml", _TABLES)

    @property
    def other_targets(self) -> TomlFile:
        """For each earlier target, the choices that were made for it alone."""
        return TomlFile(self.training.folder / "other-targets.toml", tuple(f"*.{name}" for name in _TABLES))

    @property
    def target(self) -> str:
        return str(self.choices().get("target", ""))

    @property
    def revision(self) -> str:
        """It changes when the choices do, so a page that shows older ones can be told."""
        return hashlib.sha256(self.config.text().encode()).hexdigest()[:16]

    def own(self, area: Area) -> DataSet:
        """Where the user's files go, even while the example is shown."""
        return self.new if area == "new" else DataSet(self.folder)

    def short_path(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def choices(self) -> dict[str, Any]:
        return {ALIASES.get(key, key): value for key, value in self.config.read().items()}

    @contextmanager
    def choosing(self) -> Iterator[dict[str, Any]]:
        """All the choices but the target, to change."""
        with self.config.editing() as document:
            for alias in ALIASES.keys() & document.keys():
                document[ALIASES[alias]] = document.pop(alias)
            yield document

    def set_target(self, target: str) -> None:
        """The old target's own choices are set aside, and those that the new one had come back."""
        with self.choosing() as choices:
            before, old = self.choices(), fold_tag(self.target)
            if old and old != fold_tag(target):
                with self.other_targets.rewriting() as others:
                    others[old] = {name: before[name] for name in _OF_A_TARGET if name in before}
                for name in _OF_A_TARGET:
                    choices.pop(name, None)
            if old != fold_tag(target):
                self.bring_back(fold_tag(target), choices)
            if target:
                choices["target"] = target
            else:
                choices.pop("target", None)

    def bring_back(self, target: str, choices: dict[str, Any]) -> None:
        """Adds the choices that were set aside with a target, except where others have been made."""
        for name, value in self.other_targets.read().get(target, {}).items():
            choices.setdefault(name, value)

    def set_aside(self) -> dict[str, list[str]]:
        """By earlier target, the names of the choices that `bring_back` would add."""
        choices, others = self.choices(), self.other_targets.read()
        others.pop(fold_tag(self.target), None)
        lacking = {target: [name for name in own if name not in choices] for target, own in others.items()}
        return {target: names for target, names in lacking.items() if names}

    def settings(self) -> Settings:
        if not self.target:
            raise UserError("Say what the sensor should estimate, under `target=`.")
        return validated(Settings, self.choices())
