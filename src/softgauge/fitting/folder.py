"""A fit's folder: one fit at a time, resumed if it is the same one, never mixed with another."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from softgauge.errors import UserError
from softgauge.fitting.dataset import Sources
from softgauge.fitting.settings import Settings
from softgauge.sensor.storage import write_atomically

RUN = "run.json"
_LOCK = ".lock"
_JOURNAL = re.compile(r"(.+-seed\d+-|baselines-)?journal(-dropout|-result)?\.log")
"""The names of a fit's and a comparison's journals, and of no file that a user would keep here."""


@dataclass(frozen=True)
class Folder:
    path: Path
    job: dict[str, Any]
    finished: bool
    """It already holds this very job's results."""
    resumed: bool

    @property
    def journal(self) -> Path:
        return self.path / "journal.log"

    def record(self, finished: bool) -> None:
        write_atomically(self.path / RUN, json.dumps(self.job | {"finished": finished}, indent=1).encode())


def describe_job(sources: Sources, settings: Settings, **more: Any) -> dict[str, Any]:
    """All that decides the results."""
    samples, lab = sources.samples, sources.lab
    digest = hashlib.sha256(json.dumps([samples.tags, samples.utc, samples.on_change]).encode())
    arrays = [samples.block.times, *samples.block.values.T]
    for array in [*arrays, *((lab.sampled, lab.values, lab.available) if lab else ())]:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    period = {"period": sources.reading.period, "timezone": sources.reading.timezone}
    return {"data": digest.hexdigest(), "settings": settings.of_the_sensor() | period | more}


@contextmanager
def claim(path: Path, job: dict[str, Any], overwrite: bool, *results: str) -> Iterator[Folder]:
    """Lock the folder for the job, which writes the files `results`. Old ones stay until replaced."""
    lock = FileLock(path / _LOCK)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another fit is writing to {path}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise UserError(f"Cannot write to the folder {path}: {error.strerror}. Give another --out.") from None
    try:
        yield _opened(path, job, overwrite, results)
    finally:
        lock.release()


def _opened(path: Path, job: dict[str, Any], overwrite: bool, results: tuple[str, ...]) -> Folder:
    earlier = _earlier_run(path)
    same = all(earlier.get(key) == value for key, value in job.items())
    finished = bool(earlier.get("finished")) and all((path / name).exists() for name in results)
    if same and finished and not overwrite:
        return Folder(path, job, finished=True, resumed=False)
    resumed = same and not finished
    # A fit that stopped at a mistake, before any training, leaves nothing worth keeping.
    if not (resumed or overwrite) and any(each.name not in (_LOCK, RUN) for each in path.iterdir()):
        raise UserError(
            f"{path} {_difference(earlier, job)}. Give another --out, or --overwrite to replace it."
        )
    journals = [each for each in path.iterdir() if _JOURNAL.fullmatch(each.name)]
    if not resumed:
        for journal in journals:
            journal.unlink()
    folder = Folder(path, job, finished=False, resumed=resumed and bool(journals))
    folder.record(finished=False)
    return folder


def _earlier_run(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / RUN).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _difference(earlier: dict[str, Any], job: dict[str, Any]) -> str:
    if "settings" not in earlier:
        return "already holds other files"
    fit = "a fit" if earlier.get("finished") else "an unfinished fit"
    old, new = earlier["settings"], job["settings"]
    changed = [f"{key} was {old.get(key)!r}" for key in old | new if old.get(key) != new.get(key)]
    return f"holds {fit} " + (f"with other settings ({', '.join(changed)})" if changed else "of other data")
