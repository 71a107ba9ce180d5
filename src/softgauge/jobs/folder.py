"""A fit's folder: one fit at a time, resumed if it is the same one, never mixed with another."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.files import LOCK, locked, write_atomically
from softgauge.core.packing import Value
from softgauge.core.times import NO_TIME
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources

RUN = "run.json"
_JOURNAL = re.compile(r"(.+-seed\d+-|baselines-)?journal(-dropout|-result)?\.log")
"""The names of a fit's and a comparison's journals, and of no file that a user would keep here."""


@dataclass(frozen=True)
class Folder:
    path: Path
    job: dict[str, Any]
    finished: bool
    """It already holds this very job's results."""
    overwrite: bool
    set_aside: Path | None = None
    """Where another version's unfinished work on this job was moved to."""

    @property
    def journal(self) -> Path:
        return self.path / "journal.log"

    def resume(self, work: Callable[[], Value]) -> Value:
        """Work that reads the journals. With leave to overwrite, it starts afresh if they do not fit it."""
        from softgauge.search.journal import WrongJournal  # Here, since an evaluation needs no Optuna.

        try:
            return work()
        except WrongJournal:
            if not self.overwrite:
                raise
        self.drop_journals()
        return work()

    def drop_journals(self) -> None:
        for path in _journals(self.path):
            path.unlink()

    def record(self, finished: bool) -> None:
        run = self.job | {"version": version("softgauge"), "finished": finished}
        write_atomically(self.path / RUN, json.dumps(run, indent=1).encode())


def describe_job(sources: Sources, settings: Settings, **more: Any) -> dict[str, Any]:
    """All that decides the results."""
    samples, lab = sources.samples, sources.lab
    digest = hashlib.sha256(json.dumps([samples.tags, samples.utc, samples.on_change]).encode())
    arrays = [samples.block.times, *samples.block.values.T]
    if lab:
        arrays += [lab.sampled, lab.values, *([lab.available] if (lab.available != NO_TIME).any() else [])]
        arrays += [lab.spans] if lab.spans.any() else []
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    period = {"period": sources.reading.period, "timezone": sources.reading.timezone}
    return {"data": digest.hexdigest(), "settings": settings.of_the_sensor() | period | more}


@contextmanager
def claim(path: Path, job: dict[str, Any], overwrite: bool, *results: str) -> Iterator[Folder]:
    """Lock the folder for the job, which writes the files `results`. Old ones stay until replaced."""
    with locked(path, "fit", "out"):
        earlier = _earlier_run(path)
        finished = bool(earlier.get("finished")) and all((path / name).exists() for name in results)
        difference = _difference(earlier, job)
        folder = Folder(path, job, finished and not (difference or overwrite), overwrite)
        if not folder.finished:
            if difference or finished:
                # A fit that stopped at a mistake, before any training, leaves nothing worth keeping.
                if not overwrite and any(each.name not in (LOCK, RUN) for each in path.iterdir()):
                    raise UserError(
                        f"{path} {difference}. Give another `out=`, or `overwrite=True` to replace it."
                    )
                folder.drop_journals()
            elif earlier.get("version") != version("softgauge") and _journals(path):
                folder = replace(folder, set_aside=_set_aside(path))
            folder.record(finished=False)
        yield folder


def _journals(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _JOURNAL.fullmatch(path.name)]


def _set_aside(folder: Path) -> Path:
    """Another version's scores do not compare with ours. That version can go on in the folder returned."""
    kept = next(path for number in count(1) if not (path := folder / f"unfinished-{number}").exists())
    try:
        kept.mkdir()
        shutil.copyfile(folder / RUN, kept / RUN)
        for path in _journals(folder):
            path.rename(kept / path.name)
    except OSError as error:
        raise UserError(
            f"{folder} holds another version's unfinished work, which cannot be moved: {error.strerror}. "
            "Close what has its files open, or give another `out=`."
        ) from None
    return kept


def _difference(earlier: dict[str, Any], job: dict[str, Any]) -> str | None:
    """A setting that only one version has makes no difference while it is empty."""
    if "settings" not in earlier:
        return "already holds other files"
    fit = "a fit" if earlier.get("finished") else "an unfinished fit"
    old, new = earlier["settings"], job["settings"]
    if changed := [key for key in old | new if _unless_empty(old.get(key)) != _unless_empty(new.get(key))]:
        return (
            f"holds {fit} with other settings ({', '.join(f'{key} was {old.get(key)!r}' for key in changed)})"
        )
    return None if earlier.get("data") == job["data"] else f"holds {fit} of other data"


def _unless_empty(value: object) -> object:
    """Zero is not empty: `max_correction=0` differs from no limit."""
    return None if value in ([], {}) else value


def _earlier_run(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / RUN).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
