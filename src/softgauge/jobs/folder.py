"""The folder of a fit or a comparison: one job at a time, resumed if it is the same, and never mixed.

`run.json` holds the job's fingerprint, softgauge's version, and whether the job finished. Searches write
journals beside it, from which an unfinished job goes on.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.storage import LOCK, Value, locked, write_atomically
from softgauge.core.times import NO_TIME
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources
from softgauge.sensor.versions import RUN

_JOURNAL = re.compile(r"(.+-seed\d+-|baselines-)?journal(-dropout|-result)?\.log")
"""The names of a fit's and a comparison's journals, and of no file that a user would keep here."""

Record = dict[str, Any]
"""The content of a small JSON file."""


@dataclass
class JobFolder:
    """A folder that `claim` has locked for a job."""

    path: Path
    fingerprint: Record
    overwrite: bool
    was_finished: bool = False
    """It held this very job's results already."""
    set_aside: Path | None = None
    """Where another version's unfinished work on this job was moved to."""

    @property
    def journal(self) -> Path:
        return self.path / "journal.log"

    def resume(self, work: Callable[[], Value]) -> Value:
        """Do work that reads the journals. With `overwrite`, it starts afresh if they do not suit it."""
        from softgauge.search.journal import WrongJournal  # Here, since an evaluation needs no Optuna.

        try:
            return work()
        except WrongJournal:
            if not self.overwrite:
                raise
        _delete_journals(self.path)
        return work()

    def record(self, finished: bool) -> None:
        """Write `run.json`."""
        write_record(
            self.path / RUN, self.fingerprint | {"version": version("softgauge"), "finished": finished}
        )


def read_record(path: Path) -> Record:
    """A JSON file's content. A file that is missing or damaged counts as empty."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_record(path: Path, record: Record) -> None:
    """Replace a JSON file, atomically."""
    write_atomically(path, json.dumps(record, indent=1).encode())


def fingerprint_of(sources: Sources, settings: Settings, **more_settings: Any) -> Record:
    """All that decides a job's results: a hash of the `data`, and the `settings`."""
    samples = sources.samples
    arrays = [samples.block.times, *samples.block.values.T]
    if lab := sources.lab:
        arrays += [lab.sampled, lab.values]
        # These two count only where they say something, so earlier versions' hashes still match.
        if (lab.available != NO_TIME).any():
            arrays.append(lab.available)
        if lab.spans.any():
            arrays.append(lab.spans)
    digest = hashlib.sha256(json.dumps([samples.tags, samples.utc, samples.on_change]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    reading = sources.reading.model_dump(include={"period", "timezone"})
    return {"data": digest.hexdigest(), "settings": settings.for_storage() | reading | more_settings}


@contextmanager
def claim(path: Path, fingerprint: Record, overwrite: bool, *results: str) -> Iterator[JobFolder]:
    """Lock a folder for the job that writes the files named in `results`. Old ones stay until replaced."""
    with locked(path, "fit", "out"):
        folder = JobFolder(path, fingerprint, overwrite)
        earlier = read_record(path / RUN)
        has_results = earlier.get("finished") and all((path / name).exists() for name in results)
        conflict = _conflict(earlier, fingerprint)
        if has_results and not (conflict or overwrite):
            folder.was_finished = True
        else:
            if conflict or has_results:
                # A fit that stopped at a mistake, before any training, leaves nothing worth keeping.
                if not overwrite and any(file.name not in (LOCK, RUN) for file in path.iterdir()):
                    raise UserError(
                        f"{path} {conflict}.", "Give another `out=`, or `overwrite=True` to replace it."
                    )
                _delete_journals(path)
            elif earlier.get("version") != version("softgauge") and _journals(path):
                folder.set_aside = _set_aside(path)
            folder.record(finished=False)
        yield folder


def _conflict(earlier: Record, fingerprint: Record) -> str | None:
    """What the folder holds, in words, if that is another job's."""
    if "settings" not in earlier:
        return "already holds other files"
    fit = "a fit" if earlier.get("finished") else "an unfinished fit"
    old = earlier["settings"]
    new = fingerprint["settings"]
    changes = [
        f"{key} was {old.get(key)!r}"
        for key in old | new
        if _none_if_empty(old.get(key)) != _none_if_empty(new.get(key))
    ]
    if changes:
        return f"holds {fit} with other settings ({', '.join(changes)})"
    return None if earlier.get("data") == fingerprint["data"] else f"holds {fit} of other data"


def _none_if_empty(value: object) -> object:
    """A setting that only one version has makes no difference while it is empty. Zero is not empty."""
    return None if value in ([], {}) else value


def _journals(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _JOURNAL.fullmatch(path.name)]


def _delete_journals(folder: Path) -> None:
    for path in _journals(folder):
        path.unlink()


def _set_aside(folder: Path) -> Path:
    """Move another version's journals, whose scores do not compare with ours, to where it can go on."""
    candidates = (folder / f"unfinished-{number}" for number in count(1))
    subfolder = next(path for path in candidates if not path.exists())
    try:
        subfolder.mkdir()
        shutil.copyfile(folder / RUN, subfolder / RUN)
        for path in _journals(folder):
            path.rename(subfolder / path.name)
    except OSError as error:
        raise UserError(
            f"{folder} holds another version's unfinished work, which cannot be moved: {error.strerror}.",
            "Close what has its files open.",
            "Or give another `out=`.",
        ) from None
    return subfolder
