"""The workbench's folder. All that a user has done is in it, so a reload or a restart loses nothing."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

import tomlkit

from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.core.settings import read_toml, validated
from softgauge.fitting.settings import ALIASES, Settings
from softgauge.historian.options import ReadOptions, TableOptions
from softgauge.historian.tables.limits import check_bytes

Kind = Literal["exports", "lab", "certificates"]
_UNFIT_NAME = re.compile(
    r'^\.|[\x00-\x1f/\\:*?"<>|]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)
"""On Windows, these would leave the folder or name a device."""
_LONGEST_NAME = 200
_EDITING = threading.RLock()


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    """A TOML file's keys, to change. Comments and keys that were written by hand stay."""
    with _EDITING:
        stored(path)  # Refuses a damaged one in plain words.
        document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
        yield document
        write_atomically(path, tomlkit.dumps(document).encode())


def stored(path: Path) -> dict[str, Any]:
    return read_toml(path) if path.exists() else {}


@dataclass(frozen=True)
class Files:
    """Exports and lab sheets that are read together, with the answers to their questions."""

    folder: Path

    @property
    def answers(self) -> Path:
        return self.folder / "reading.toml"

    def of(self, kind: Kind) -> tuple[Path, ...]:
        """In the order of their names, as a folder is read."""
        found = (each for each in (self.folder / kind).glob("*") if not each.name.startswith((".", "~$")))
        return tuple(sorted(filter(Path.is_file, found), key=_natural))

    def paths(self, kind: Kind) -> list[str]:
        """From the folder."""
        return [f"{kind}/{path.name}" for path in self.of(kind)]

    def for_a_job(self) -> dict[str, Any]:
        return {"data": self.of("exports"), "lab": self.of("lab"), **self.reading().given()}

    def given(self) -> dict[str, Any]:
        return stored(self.answers)

    def reading(self) -> ReadOptions:
        """Answers about a lab sheet wait while there is none."""
        options = validated(ReadOptions, self.given())
        return options if self.of("lab") else options.only(TableOptions.model_fields)

    def stamps(self, *kinds: Kind) -> list[str]:
        """They change when the files do."""
        paths = [path for kind in kinds for path in self.of(kind)]
        return [f"{path.name} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths]

    def receive(self, kind: Kind, name: str, size: int, offset: int, part: bytes) -> None:
        """A part of a file of `size` bytes. The file counts once it is whole."""
        path = self.folder / kind / _checked(name)
        check_bytes(name, size)
        partial = path.with_name(f".{name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("ab" if offset else "wb") as file:
            if file.tell() != offset or offset + len(part) > size:
                raise UserError(f"{name} did not arrive whole. Add it again.")
            file.write(part)
        if offset + len(part) == size:
            self.take_out(kind, name)
            partial.replace(path)

    def taken_out(self, kind: Kind) -> tuple[Path, ...]:
        return Files(self.folder / "removed").of(kind)

    def take_out(self, kind: Kind, name: str) -> None:
        _move(self.folder / kind / _checked(name), self.folder / "removed" / kind)

    def put_back(self, kind: Kind, name: str) -> None:
        _move(self.folder / "removed" / kind / _checked(name), self.folder / kind)


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def training(self) -> Files:
        return Files(self.folder)

    @property
    def new(self) -> Files:
        """To be estimated."""
        return Files(self.folder / "new")

    @property
    def config(self) -> Path:
        """As `fit --config` takes it. It holds what was typed, right or wrong."""
        return self.folder / "fit.toml"

    @property
    def live_config(self) -> Path:
        return self.folder / "live.toml"

    def choices(self) -> dict[str, Any]:
        return {ALIASES.get(key, key): value for key, value in stored(self.config).items()}

    @contextmanager
    def choosing(self) -> Iterator[dict[str, Any]]:
        with editing(self.config) as document:
            for alias in ALIASES.keys() & document.keys():
                document[ALIASES[alias]] = document.pop(alias)
            target = document.get("target")
            yield document
            # Otherwise the old target's results would be learned under the new one's name.
            if target and document.get("target") != target and "lab_column" in self.training.given():
                with editing(self.training.answers) as answers:
                    del answers["lab_column"]

    def settings(self) -> Settings:
        if not self.choices().get("target"):
            raise UserError("Say what the sensor should estimate, under `target=`.")
        try:
            return validated(Settings, self.choices())
        except UserError as error:  # A place in a table comes as plain text, which would point to no control.
            text = re.sub(r"(?<![\w'\"])(pump\.[a-z_]+)(\.\d+)*", r"`\1=`", str(error))
            text = re.sub(r"^(constants|dead_times|gains|derived)\.", r"`\1=`: ", text)
            raise UserError(re.sub(r"^`pump=` is \{.*\}:", "`pump=`:", text)) from None


def _checked(name: str) -> str:
    if not 0 < len(name.encode(errors="replace")) <= _LONGEST_NAME or _UNFIT_NAME.search(name):
        raise UserError(f"{name!r:.80} cannot be a file's name here. Rename it, and add it again.")
    return name


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda run: run[0].zfill(20), path.name.casefold())


def _move(path: Path, folder: Path) -> None:
    """Never over another file."""
    if path.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        names = (f"{path.stem} ({number}){path.suffix}" if number > 1 else path.name for number in count(1))
        path.rename(next(folder / name for name in names if not (folder / name).exists()))
