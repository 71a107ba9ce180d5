"""Exports and lab sheets that are read together, with the answers to their questions.

`reading.toml` has the plant's answers first. A file's own are under `[KIND.CONTENT]`, and those that choose
a lab sheet's results are under `[lab.CONTENT.targets.TARGET]`. So no answer can pass to another file or
another target, whatever is removed, replaced or renamed.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from softgauge.core.errors import Question, UserError
from softgauge.core.settings import validated
from softgauge.core.signals import fold_tag, match_tag
from softgauge.historian.lab import offered_results
from softgauge.historian.options import LAB, ReadOptions, parse_condition
from softgauge.historian.tables.assays import is_target
from softgauge.workbench.controls import describe, put
from softgauge.workbench.files import File, Files, Kind
from softgauge.workbench.forms import FILE_READING, PLANT_READING, SHEET_USED
from softgauge.workbench.toml_file import TomlFile

OF_THE_PLANT = tuple(control.name for control in PLANT_READING)
OF_A_TARGET = ("lab_sheet", "lab_column", "lab_where", "lab_solids_sg", "lab_liquid_sg", SHEET_USED.name)
AS_BEFORE = "as_before"
"""The answer to whether a file is read as the one that it replaced."""


class DataSet(Files):
    @property
    def answers(self) -> TomlFile:
        return TomlFile(self.folder / "reading.toml", ("exports.*", "lab.*.targets.*"))

    def at(self, path: str | None) -> File | None:
        """The file that a question names."""
        return next((file for file in (*self.of("exports"), *self.of("lab")) if str(file.path) == path), None)

    def plant_answers(self) -> dict[str, Any]:
        return {name: value for name, value in self.answers.read().items() if name in OF_THE_PLANT}

    def file_answers(self, files: Iterable[File], target: str) -> dict[File, dict[str, Any]]:
        stored = self.answers.read()
        return {file: _for_target(stored.get(file.kind, {}).get(file.content, {}), target) for file in files}

    def answer_for_plant(self, given: Mapping[str, Any]) -> None:
        """None takes an answer back. A wrong answer changes nothing."""
        _check(given)
        with self.answers.rewriting() as stored:
            for name, value in given.items():
                put(stored, (name,), value)

    def answer_for_files(self, files: Iterable[File], target: str, given: Mapping[str, Any]) -> None:
        _check(given)
        with self.answers.rewriting() as stored:
            for file in files:
                if given.get(AS_BEFORE) and (earlier := _earlier_entry(stored, file)):
                    put(stored, (file.kind, file.content), deepcopy(earlier))
                _pass_name_to(file.content, stored, file.kind, file.name)
                for name, value in given.items():
                    scope = ("targets", fold_tag(target)) if name in OF_A_TARGET else ()
                    if name != AS_BEFORE:
                        put(stored, (file.kind, file.content, *scope, name), value)

    def track(self, kind: Kind, name: str, replaced: bool = False) -> None:
        """After a move. Only a file that has `replaced` another is offered that one's answers."""
        with self.answers.rewriting() as stored:
            now = next((file.content for file in self.of(kind) if file.name == name), None)
            if now in stored.get(kind, {}):
                _pass_name_to(now, stored, kind, name)
            elif not replaced:
                _pass_name_to(None, stored, kind, name)

    def reading(self, files: Iterable[File], target: str = "") -> ReadOptions:
        stored, per_file = self.answers.read(), {}
        for file, answers in self.file_answers(files, target).items():
            if earlier := _for_target(_earlier_entry(stored, file), target):
                raise _asked_by(
                    file,
                    Question(
                        f"{file.name} has replaced a file that was read with these answers: "
                        f"{describe(FILE_READING[file.kind], earlier)}. Do they hold for this one too?",
                        choices={"Yes, read it the same way": {AS_BEFORE: True}, "No": {AS_BEFORE: False}},
                    ),
                )
            if own := {name: value for name, value in answers.items() if name != SHEET_USED.name}:
                per_file[file.short_path] = own
        return validated(ReadOptions, self.plant_answers() | {"per_file": per_file})

    def sheets(self, target: str) -> list[File]:
        """The lab sheets, less those that the user says hold none of the target's results."""
        answers = self.file_answers(self.of("lab"), target)
        return [sheet for sheet in answers if answers[sheet].get(SHEET_USED.name, True)]

    def for_a_job(self, target: str, saved: ReadOptions | None = None) -> dict[str, Any]:
        """`saved` are the options that a sensor of the target was fitted with."""
        exports, sheets = self.of("exports"), self.sheets(target)
        reading = self.reading([*exports, *sheets], target)
        for sheet in sheets:
            _require_results(sheet, reading, target, saved or ReadOptions())
        paths = {"data": [file.path for file in exports], "lab": [file.path for file in sheets]}
        return paths | reading.given()


def _require_results(sheet: File, reading: ReadOptions, target: str, saved: ReadOptions) -> None:
    """Results count for a target if they have its name, or if the user has said so. Nothing is guessed."""
    own, saved = reading.of_file(sheet.path), saved.of_file(LAB).over(saved)
    if target and own.lab_column:
        return
    offered, place = offered_results(sheet.path, reading.over(saved))
    if not target:
        kept = {"lab_sheet": own.lab_sheet}
        question = f"{sheet.name}: which results should the sensor estimate? Type their name under `target=`."
        raise _asked_by(
            sheet,
            Question(question, place=place, choices={name: kept | {"target": name} for name in offered}),
        )
    for name, choice in offered.items():
        if is_target(name, target) or _is_made(choice, own.over(saved)):
            return
    question = (
        f"{sheet.name} has no results named {target!r}. Which of its results measure that? "
        "Name their column with `lab_column=`, or their test with `lab_where=`."
    )
    choices = {"None: leave this sheet out": {SHEET_USED.name: False}, **offered}
    raise _asked_by(sheet, Question(question, place=place, choices=choices))


def _is_made(choice: Mapping[str, Any], options: ReadOptions) -> bool:
    """Whether the options choose this column of results, or choose among the tests that this is one of."""
    if "lab_column" in choice:
        return choice["lab_column"] == options.lab_column
    test_column = parse_condition(choice["lab_where"][-1]).column
    kept = [condition.column for condition in map(parse_condition, options.lab_where) if condition.keeps]
    return match_tag(test_column, kept) is not None


def _asked_by(file: File, question: Question) -> Question:
    question.file = str(file.path)
    return question


def _check(given: Mapping[str, Any]) -> None:
    options = {name: value for name, value in given.items() if name not in (AS_BEFORE, SHEET_USED.name)}
    if options.keys() & {"query", "per_file"}:
        raise UserError("That answer is unclear. Load the page again.")
    validated(ReadOptions, {name: value for name, value in options.items() if value is not None})


def _for_target(entry: Mapping[str, Any], target: str) -> dict[str, Any]:
    of_the_file = {name: value for name, value in entry.items() if name not in ("file", "targets")}
    return of_the_file | entry.get("targets", {}).get(fold_tag(target), {})


def _earlier_entry(stored: Mapping[str, Any], file: File) -> dict[str, Any]:
    """That of the file which this one replaced, until this one has its own."""
    entries = stored.get(file.kind, {})
    if file.content in entries:
        return {}
    return next((entry for entry in entries.values() if entry.get("file") == file.name), {})


def _pass_name_to(content: str | None, stored: dict[str, Any], kind: Kind, name: str) -> None:
    """The key `file` marks the entry that was last in use under a name."""
    for other, entry in stored.get(kind, {}).items():
        if other != content and entry.get("file") == name:
            entry["file"] = ""
    if content:
        put(stored, (kind, content, "file"), name)
