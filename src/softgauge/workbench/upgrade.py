"""Bring an earlier version's folder up to date. Each step finds its own work, so a kill does no harm."""

import re
from contextlib import suppress
from typing import get_args

from softgauge.core.errors import Question, UserError
from softgauge.core.settings import validated
from softgauge.historian.lab import read_lab
from softgauge.historian.options import LAB_OPTIONS, ReadOptions
from softgauge.jobs.folder import write_record
from softgauge.workbench.controls import OF_THE_PLANT, READING, Table
from softgauge.workbench.data_files import DataFiles
from softgauge.workbench.files import FileKind, FileStore, UserFile, digest_of, move
from softgauge.workbench.fits import ASKED, StoredFit, stored_fits
from softgauge.workbench.workspace import Area, Workspace


def upgrade(workspace: Workspace) -> None:
    """Upgrade a folder in place. One that is up to date is left as it is."""
    for fit in stored_fits(workspace):
        _replace_stamps(fit)
        with suppress(UserError):  # It has no sensor yet.
            fit.versions.settle()
    for files in map(workspace.user_files, get_args(Area)):
        for kind in get_args(FileKind):
            _sort_removed_files(files, kind)
        with suppress(UserError):  # The pages name what is wrong with a damaged file.
            _give_answers_to_files(files, workspace.target)


def _replace_stamps(fit: StoredFit) -> None:
    """A fit knew its files by size and time. One that has changed keeps its stamp, which matches nothing."""
    asked = fit.asked
    if stamps := asked.pop("stamps", None):
        asked["contents"] = {}
        for name, stamp in zip(asked["data"] + asked["lab"], stamps, strict=True):
            path = fit.workspace.folder / name
            is_unchanged = (
                path.is_file() and stamp == f"{path.name} {path.stat().st_size} {path.stat().st_mtime_ns}"
            )
            asked["contents"][name] = digest_of(path) if is_unchanged else stamp
        write_record(fit.folder / ASKED, asked)


def _sort_removed_files(files: FileStore, kind: FileKind) -> None:
    """Removed files lay side by side, with a number added to a name that was taken."""
    removed = FileStore(files.folder / "removed").of(kind)
    names = {file.name for file in removed + files.with_removed(kind)}
    for file in removed:
        unnumbered = re.sub(r" \(\d+\)$", "", file.path.stem) + file.path.suffix
        name = unnumbered if unnumbered in names else file.name
        move(file.path, files.place_of_removed(kind, name, file.digest))


def _give_answers_to_files(files: DataFiles, target: str) -> None:
    """One set of answers served all the files, and whatever target was chosen."""
    stored = files.answers.read()
    shared = [name for name in READING if name in stored and name not in OF_THE_PLANT]
    if not shared:
        return
    for_sheets = {name: stored[name] for name in shared if name in LAB_OPTIONS}
    for_exports = {name: stored[name] for name in shared if name not in LAB_OPTIONS}
    files.answer_for_files(files.of("exports"), target, for_exports)
    for sheet in files.of("lab"):
        borrowed = _borrowed_answers(sheet, target, files.plant_answers() | for_sheets, for_exports)
        files.answer_for_files([sheet], target, for_sheets | borrowed)
    with files.answers.editing() as document:
        for name in shared:
            del document[name]


def _borrowed_answers(sheet: UserFile, target: str, given: Table, for_exports: Table) -> Table:
    """Those of the exports' answers that a lab sheet asks for. They counted only where it was in doubt."""
    with suppress(UserError):  # No answer would mend any other error, and the page will show it.
        try:
            read_lab(sheet.path, target, validated(ReadOptions, given), utc="timezone" in given)
        except Question as question:
            asked = {
                name: for_exports[name] for name in question.settings if name in for_exports.keys() - given
            }
            if asked:
                return asked | _borrowed_answers(sheet, target, given | asked, for_exports)
    return {}
