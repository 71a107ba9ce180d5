"""A sensor's folder, which holds every version and names the current one.

    versions/ID/        each version, with its report. It is whole before the log names it
    versions.json       the `VersionLog`. Replacing it is the one step of a swap or a refit
    sensor.json, ...    a copy of the current version and its report, which follows the log

A sensor at the top that the log does not expect there, because someone copied it in, counts as a new fit.
"""

import getpass
import json
import time
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.storage import LOCK, pack, stamp_of, unpack, write_atomically
from softgauge.sensor.old_state import old_copies, with_old_state
from softgauge.sensor.storage import DESCRIPTION, StoredSensor, id_in, read_stored
from softgauge.sensor.version_log import LOG, Promotion, Version, VersionLog

RUN = "run.json"
"""The record of the job that wrote a folder."""
_REPORT_FILES = ("metrics.json", "test.csv", "earlier.csv", "trials.csv", "report.html")
"""The page is copied last, so where it is, all are."""
_LOCK_WAIT_S = 60


class NoSuchVersion(UserError):
    """The folder has no version that answers to a name."""


@dataclass(frozen=True)
class SensorFolder:
    """The versions of one sensor. Reading changes nothing on disk."""

    path: Path
    state: Path | None = None
    """The folder of its history, if that is known, where an earlier release may have kept versions."""

    @classmethod
    def at(cls, path: Path, state: Path | None = None) -> "SensorFolder":
        """The path of its `sensor.json` does as well."""
        return cls(path.parent if path.name == DESCRIPTION else path, state)

    @property
    def store(self) -> Path:
        return self.path / "versions"

    def log(self) -> VersionLog:
        """The log as it stands. A settled folder's files are opened only when they have changed."""
        log = self._stored_log()  # First, since the top follows it.
        top = id_in(self.path)
        if self.state or not log.versions:
            for state in self._states:
                log = with_old_state(log, state, top)
        if top and top not in (log.at_top, log.current):
            log = log.with_fit(Version(top))
        return replace(log, at_top=top)

    def current(self) -> StoredSensor:
        """The version that every command uses."""
        log = self.log()
        if log.current and log.at_top not in (log.current, None):
            return self.read(log.current)
        return read_stored(self.path)

    def read(self, id: str) -> StoredSensor:
        """The version with that id."""
        return read_stored(self.folder_of(id))

    def folder_of(self, id: str) -> Path:
        """Where that version and any report of it are."""
        for folder in self.store / id, self.path:
            if id_in(folder) == id:
                return folder
        return ChainMap(*map(old_copies, self._states)).get(id, self.store / id)

    def holds(self, id: str) -> bool:
        """Whether that version is here, and whole."""
        return id_in(self.folder_of(id)) == id

    def named(self, name: str) -> StoredSensor:
        """The challenger, the previous version, the latest fit into the `folder`, or a version by its id."""
        log = self.log()
        ids = {"challenger": log.challenger, "previous": log.previous, "folder": log.fitted}
        ids |= {id: id for id in log.ids}
        if id := ids.get(name):
            return self.read(id)
        if name == "challenger":
            raise NoSuchVersion(f"{self.path} has no challenger.", "Run `softgauge retrain` first.")
        if name == "previous":
            raise NoSuchVersion(f"{self.path} has had no other sensor, so there is none to go back to.")
        raise NoSuchVersion(f"{self.path} has no version {name!r}.", nearest_names(name, ids))

    def settle(self, must_write: bool = False) -> VersionLog:
        """The log, with all that it only inferred now stored. A read-only folder is left as it is."""
        self.current()  # Which says what is wrong with a folder that has no sensor.
        try:
            with self._locked() as log:
                return self._commit(log)
        except UserError:
            if must_write:
                raise
        return self.log()

    def keep(self, stored: StoredSensor) -> Path:
        """Store a sensor that is about to be added, and return the folder for its report."""
        with self._locked():
            stored.write(self.store / stored.id)
        return self.store / stored.id

    def add_fit(self, id: str, files: tuple[str, ...] = (), replace_any_report: bool = False) -> None:
        """Make a sensor that has been kept the current version."""
        version = Version(id, "fit", time.time_ns(), signed(""), files)
        with self._locked() as log:
            self._commit(log.with_fit(version), replace_any_report)

    def add_challenger(self, version: Version) -> None:
        """Make a sensor that has been kept the challenger. An earlier one stays as a version."""
        with self._locked() as log:
            self._commit(replace(log.adding(version), challenger=version.id))

    def promote(self, promotion: Promotion) -> None:
        """Make a version current."""
        with self._locked() as log:
            self._commit(log.promoting(promotion))

    @property
    def _states(self) -> list[Path]:
        usual = self.path / "live"
        return list(dict.fromkeys([usual, self.state or usual]))

    def _stored_log(self) -> VersionLog:
        stamp = stamp_of(self.path / LOG)
        return _read_log(self.path / LOG, stamp) if stamp else VersionLog()

    @contextmanager
    def _locked(self) -> Iterator[VersionLog]:
        """The log, with each of its versions in the store, while no other process can change either."""
        from filelock import FileLock

        try:
            self.store.mkdir(parents=True, exist_ok=True)
            with FileLock(self.store / LOCK, timeout=_LOCK_WAIT_S):
                log = self.log()
                for id in filter(self.holds, log.ids):
                    if self.folder_of(id) != self.store / id:
                        self._take_in(id, log)
                yield log
        except OSError as error:
            raise UserError(
                f"Cannot keep versions in {self.path}: {error.strerror or error}.",
                "Give this user the right to write there.",
            ) from None

    def _take_in(self, id: str, log: VersionLog) -> None:
        """Copy a version into the store, with the report of its own fit."""
        source = self.folder_of(id)
        if (source / RUN).exists() and not self._is_kept(source / _REPORT_FILES[-1], log):
            for name in _REPORT_FILES:
                _copy(source / name, self.store / id / name)
        read_stored(source).write(self.store / id)

    def _commit(self, log: VersionLog, replace_any_report: bool = False) -> VersionLog:
        """Write the log, and bring the top into line. The next commit finishes what a kill cuts short."""
        current = log.current or ""
        self._write(log)
        if log.at_top != current:
            self.read(current).write(self.path)
            log = replace(log, at_top=current)
            self._write(log)
        for name in _REPORT_FILES:
            shown = self.path / name
            own = self.store / current / name
            if replace_any_report:
                _copy(own, shown)
            elif not shown.exists() or self._is_kept(shown, log):
                with suppress(UserError, OSError):  # A table that is open in Excel must not fail a swap.
                    _copy(own, shown)
        return log

    def _write(self, log: VersionLog) -> None:
        if log != self._stored_log():
            write_atomically(self.path / LOG, json.dumps(pack(log)[0], indent=1).encode())

    def _is_kept(self, file: Path, log: VersionLog) -> bool:
        """Whether some version has the very same file, which is then not the user's own."""
        return any(_same(file, self.store / id / file.name) for id in reversed(log.ids))


def signed(name: str) -> str:
    """Who acts, for the log. A typed name is only a claim, so that of the account stands beside it."""
    account = "this computer"
    with suppress(OSError, KeyError, ImportError):  # A container's user may have no name.
        account = getpass.getuser()
    return f"{name.strip()} ({account})" if name.strip() else account


def _same(file: Path, other: Path) -> bool:
    with suppress(OSError):
        return file.stat().st_size == other.stat().st_size and file.read_bytes() == other.read_bytes()
    return False


def _copy(source: Path, copy: Path) -> None:
    """Without the source, there is no copy either."""
    if not source.is_file():
        copy.unlink(missing_ok=True)
    elif not _same(source, copy):
        write_atomically(copy, source.read_bytes())


@lru_cache(maxsize=1024)
def _read_log(path: Path, _stamp: object) -> VersionLog:
    try:
        log = unpack(VersionLog, json.loads(path.read_bytes()), {})
        if not (log.current in log.ids and all(map(str.isalnum, log.ids))):
            raise ValueError
    except (OSError, ValueError):
        raise UserError(
            f"{path} is damaged or cannot be read, and it names the current version.",
            "Restore it from a copy.",
            "Or delete it, to go on with the sensor at the top of the folder.",
        ) from None
    return log
