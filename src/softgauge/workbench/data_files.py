"""Exports and lab sheets that are read together, with the user's answers to the reader's questions.

The answers are in `reading.toml`, by each file's digest and by target. So no answer can pass to another
file or another target, whatever is removed, replaced or renamed:

    timezone = "Australia/Perth"     # for the plant
    [lab.DIGEST]                     # for one file
    file = "marcy.csv"               # its name, until another entry takes that name
    day_first = true
    [lab.DIGEST.targets.density]     # for one target's results in it
    lab_column = "Solids"
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from softgauge.core.errors import Question, UserError
from softgauge.core.samples import fold_tag, match_tag
from softgauge.core.settings import validated
from softgauge.historian.lab import offered_results
from softgauge.historian.options import LAB, ReadOptions, parse_condition
from softgauge.historian.words import is_target
from softgauge.jobs.requests import SourcesRequest
from softgauge.workbench.controls import FILE_READING, OF_THE_PLANT, Table, describe, put
from softgauge.workbench.files import FileKind, FileStore, TomlFile, UserFile

# Two answers are the workbench's own, and no options of the reader.
_USED = "used"
"""Whether a lab sheet holds the target's results."""
_AS_BEFORE = "as_before"
"""Whether a file is read as the one that it replaced."""
_OF_A_TARGET = "lab_sheet", "lab_column", "lab_where", "lab_solids_sg", "lab_liquid_sg", _USED


class DataFiles(FileStore):
    """The files of one area, with their answers."""

    @property
    def answers(self) -> TomlFile:
        return TomlFile(self.folder / "reading.toml", ("exports.*", "lab.*.targets.*"))

    @property
    def all(self) -> list[UserFile]:
        """The exports, and then the lab sheets."""
        return self.of("exports") + self.of("lab")

    def asker(self, question: Question) -> UserFile | None:
        """The file that a question is about."""
        return next((file for file in self.all if str(file.path) == question.file), None)

    def plant_answers(self) -> Table:
        return {name: value for name, value in self.answers.read().items() if name in OF_THE_PLANT}

    def file_answers(self, files: Iterable[UserFile], target: str) -> dict[UserFile, Table]:
        stored = self.answers.read()
        return {file: _for_target(stored.get(file.kind, {}).get(file.digest, {}), target) for file in files}

    def answer_for_plant(self, given: Table) -> None:
        """Store answers. None takes one back, and a wrong one changes nothing."""
        _check_answers(given)
        with self.answers.editing() as stored:
            for name, value in given.items():
                put(stored, [name], value)

    def answer_for_files(self, files: Iterable[UserFile], target: str, given: Table) -> None:
        """As `answer_for_plant`, but for these files alone."""
        _check_answers(given)
        with self.answers.editing() as stored:
            for file in files:
                entry = file.kind, file.digest
                if given.get(_AS_BEFORE) and (earlier := _replaced_entry(stored, file)):
                    put(stored, entry, deepcopy(earlier))
                _pass_name(stored, file.kind, file.name, to=file.digest)
                for name, value in given.items():
                    scope = ("targets", fold_tag(target)) if name in _OF_A_TARGET else ()
                    if name != _AS_BEFORE:
                        put(stored, (*entry, *scope, name), value)

    def track_name(self, kind: FileKind, name: str, uploaded: bool) -> None:
        """Note which content now has a name. Only an upload is offered the answers of what it replaced."""
        with self.answers.editing() as stored:
            digest = next((file.digest for file in self.of(kind) if file.name == name), None)
            if digest in stored.get(kind, {}):
                _pass_name(stored, kind, name, to=digest)
            elif not uploaded:
                _pass_name(stored, kind, name, to=None)

    def reading(self, files: Iterable[UserFile], target: str = "") -> ReadOptions:
        """The options to read these files with. A file that replaced one with answers asks if they hold."""
        stored = self.answers.read()
        per_file = {}
        for file, answers in self.file_answers(files, target).items():
            if earlier := _for_target(_replaced_entry(stored, file), target):
                raise _question(
                    file,
                    f"{file.name} has replaced a file that was read with these answers: "
                    f"{describe(FILE_READING[file.kind], earlier)}. Do they hold for this one too?",
                    choices={"Yes, read it the same way": {_AS_BEFORE: True}, "No": {_AS_BEFORE: False}},
                )
            answers.pop(_USED, None)
            if answers:
                per_file[file.short_path] = answers
        return validated(ReadOptions, self.plant_answers() | {"per_file": per_file})

    def request(self, target: str, saved: ReadOptions | None = None) -> SourcesRequest:
        """What a job for the target should read, and how. `saved` is how a sensor's own data was read."""
        exports = self.of("exports")
        sheet_answers = self.file_answers(self.of("lab"), target)
        sheets = [sheet for sheet, answers in sheet_answers.items() if answers.get(_USED, True)]
        reading = self.reading(exports + sheets, target)
        for sheet in sheets:
            _require_results(sheet, reading, target, saved or ReadOptions())
        data, lab = (tuple(file.path for file in files) for files in (exports, sheets))
        return SourcesRequest(data=data, lab=lab, reading=reading)


def _require_results(sheet: UserFile, reading: ReadOptions, target: str, saved: ReadOptions) -> None:
    """Ask which of a sheet's results are the target's, unless they have its name or the user has said."""
    answers = reading.of_file(sheet.path)
    if target and answers.lab_column:
        return
    saved = saved.of_file(LAB).over(saved)
    offered, place = offered_results(sheet.path, reading.over(saved))
    if not target:
        raise _question(
            sheet,
            "which results should the sensor estimate?",
            "Type their name under `target=`.",
            place=place,
            choices={name: {"lab_sheet": answers.lab_sheet, "target": name} for name in offered},
        )
    if not any(
        is_target(name, target) or _is_chosen(choice, answers.over(saved)) for name, choice in offered.items()
    ):
        raise _question(
            sheet,
            f"it has no results named {target!r}. Which of its results measure that?",
            "Name their column with `lab_column=`, or their test with `lab_where=`.",
            place=place,
            choices={"None: leave this sheet out": {_USED: False}, **offered},
        )


def _is_chosen(choice: Mapping[str, Any], options: ReadOptions) -> bool:
    """Whether the options choose this column of results, or choose among the tests that this is one of."""
    if "lab_column" in choice:
        return choice["lab_column"] == options.lab_column
    test_column = parse_condition(choice["lab_where"][-1]).column
    filtered = [condition.column for condition in map(parse_condition, options.lab_where) if condition.keeps]
    return match_tag(test_column, filtered) is not None


def _question(file: UserFile, *sentences: str, **details: Any) -> Question:
    """A question whose answer belongs to that file."""
    question = Question(*sentences, **details)
    question.file = str(file.path)
    return question


def _check_answers(given: Table) -> None:
    if given.keys() & {"query", "per_file"}:
        raise UserError("That answer is unclear.", "Load the page again.")
    options = {
        name: value for name, value in given.items() if name not in (_AS_BEFORE, _USED) and value is not None
    }
    validated(ReadOptions, options)


def _for_target(entry: Table, target: str) -> Table:
    """The answers in a file's entry that hold for a target."""
    for_file = {name: value for name, value in entry.items() if name not in ("file", "targets")}
    return for_file | entry.get("targets", {}).get(fold_tag(target), {})


def _replaced_entry(stored: Table, file: UserFile) -> Table:
    """The entry of the file that this one replaced, until this one has its own."""
    entries = stored.get(file.kind, {})
    if file.digest in entries:
        return {}
    return next((entry for entry in entries.values() if entry.get("file") == file.name), {})


def _pass_name(stored: Table, kind: FileKind, name: str, to: str | None) -> None:
    """Take a file name from whichever entry has it, and give it to that of the digest `to`."""
    for entry in stored.get(kind, {}).values():
        if entry.get("file") == name:
            entry["file"] = ""
    if to:
        put(stored, (kind, to, "file"), name)
