"""The folder's files: the user's exports, lab sheets and certificates, and the TOML files that pages edit."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, get_args

import tomlkit
from pydantic import Base64Bytes, BaseModel, NonNegativeInt

from softgauge.core.errors import UserError
from softgauge.core.settings import read_toml
from softgauge.core.storage import write_atomically
from softgauge.historian.limits import check_bytes
from softgauge.workbench.controls import Table

EDITING = threading.RLock()
"""Held through any change to the folder's files."""

FileKind = Literal["exports", "lab", "certificates", "server"]
"""Each is also the name of a subfolder. `server` has a live.toml, with the certificates that it names."""
_UNFIT_NAME = re.compile(
    r'^\.|[\x00-\x1f/\\:*?"<>|]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)
"""Names that would be hidden or, on Windows, would leave the folder or name a device."""
_LONGEST_NAME = 200
"""Bytes. File systems allow 255, and temporary files have longer names than their originals."""


@dataclass(frozen=True)
class TomlFile:
    """A TOML file that pages change and users may edit by hand. One that does not exist counts as empty."""

    path: Path
    tables: tuple[str, ...] = ()
    """The dotted keys whose values must be tables. `*` stands for any name."""

    def text(self) -> str:
        return self.path.read_text("utf-8-sig") if self.path.exists() else ""

    def read(self) -> Table:
        """Its values. A damaged or misshapen file is refused in plain words."""
        values = read_toml(self.path) if self.path.exists() else {}
        for keys in self.tables:
            self._check_tables(values, keys.split("."))
        return values

    @contextmanager
    def editing(self, keep_comments: bool = False) -> Iterator[Table]:
        """Its values, which are saved unless the block raises."""
        with EDITING:
            values = self.read()
            if keep_comments:
                values = tomlkit.parse(self.text())
            yield values
            self.write(values)

    def write(self, values: Table) -> None:
        text = tomlkit.dumps(values)
        if text != self.text():
            write_atomically(self.path, text.encode())

    def _check_tables(self, values: Table, keys: Sequence[str], above: str = "") -> None:
        for name, value in values.items():
            if keys and keys[0] in (name, "*"):
                if not isinstance(value, dict):
                    raise UserError(
                        f"In {self.path.name}, '{above}{name}' must be a table: a heading in single square "
                        "brackets, with its keys below.",
                        "Correct the file, and load this page again.",
                    )
                self._check_tables(value, keys[1:], f"{above}{name}.")


@dataclass(frozen=True)
class UserFile:
    """One of the user's files. It is known by its content, since names such as export.csv come back."""

    path: Path
    kind: FileKind
    digest: str
    removed: bool = False

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def saved_at(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.path.stat().st_mtime))

    @property
    def short_path(self) -> str:
        return f"{self.kind}/{self.name}"


class UploadPart(BaseModel):
    """A part of a file on its way in. The guard takes only JSON, and only so much at a time."""

    name: str
    upload: str
    """The same for all the parts of one upload, and for no other's."""
    size: NonNegativeInt
    """Of the whole file, in bytes."""
    offset: NonNegativeInt
    content: Base64Bytes


@dataclass(frozen=True)
class FileStore:
    """The user's files, in a subfolder for each kind. What is removed or replaced is kept, to be put back."""

    folder: Path

    def of(self, kind: FileKind) -> list[UserFile]:
        """The files in use, in the order in which a folder is read, less hidden ones and Excel's locks."""
        paths = [path for path in self.folder.glob(f"{kind}/*") if not path.name.startswith((".", "~$"))]
        return sorted((UserFile(path, kind, digest_of(path)) for path in paths if path.is_file()), key=_order)

    def with_removed(self, kind: FileKind) -> list[UserFile]:
        """A file keeps its place in this list when it is removed, so no other slides under the pointer."""
        paths = self.folder.glob(f"removed/{kind}/*/*")
        removed = [UserFile(path, kind, path.parent.name, removed=True) for path in paths]
        return sorted(self.of(kind) + removed, key=_order)

    def receive(self, kind: FileKind, part: UploadPart) -> bool:
        """Take a part of a file. Returns whether the file is now whole, and so in use."""
        path = self.folder / kind / _checked(part.name)
        check_bytes(part.name, part.size)
        partial = path.with_name(f".{_checked(part.upload)}.upload")
        path.parent.mkdir(parents=True, exist_ok=True)
        end = part.offset + len(part.content)
        with partial.open("ab" if part.offset else "wb") as file:
            if file.tell() != part.offset or end > part.size:
                raise UserError(f"{part.name} did not arrive whole.", "Add it again.")
            file.write(part.content)
        if end == part.size:
            self.put_in_use(kind, part.name, partial)
        return end == part.size

    def drop_unfinished_uploads(self) -> None:
        for kind in get_args(FileKind):
            for partial in self.folder.glob(f"{kind}/.*.upload"):
                partial.unlink()

    def take_out(self, kind: FileKind, name: str) -> None:
        path = self.folder / kind / _checked(name)
        with EDITING:
            if path.is_file():
                move(path, self.place_of_removed(kind, name, digest_of(path)))

    def put_back(self, kind: FileKind, name: str, digest: str) -> None:
        removed = self.place_of_removed(kind, name, digest)
        with EDITING:
            if removed.is_file():
                self.put_in_use(kind, name, removed)

    def place_of_removed(self, kind: FileKind, name: str, digest: str) -> Path:
        return self.folder / "removed" / kind / _checked(digest) / _checked(name)

    def put_in_use(self, kind: FileKind, name: str, source: Path) -> None:
        """Move a file in, in place of any of that name. A removed file with the same content is not kept."""
        path = self.folder / kind / name
        with EDITING:
            self.take_out(kind, name)
            move(source, path)
            twin = self.place_of_removed(kind, name, digest_of(path))
            twin.unlink(missing_ok=True)
            with suppress(OSError):
                twin.parent.rmdir()


def digest_of(path: Path) -> str:
    """A short hash of a file's content. It is worked out again only when the file has changed."""
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns, status.st_ino)


@lru_cache(4096)
def _digest(path: Path, *_stamps: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def move(path: Path, to: Path) -> None:
    """Move a file, making the folder that it goes to."""
    to.parent.mkdir(parents=True, exist_ok=True)
    path.replace(to)


def _checked(name: str) -> str:
    if not 0 < len(name.encode(errors="replace")) <= _LONGEST_NAME or _UNFIT_NAME.search(name):
        raise UserError(f"{name!r:.80} cannot be a file's name here.", "Rename it, and add it again.")
    return name


def _order(file: UserFile) -> tuple[str, int]:
    """Sorts day9 before day10, and the versions of one name by age."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name.casefold())
    return name, file.path.stat().st_mtime_ns
