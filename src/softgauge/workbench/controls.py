"""The pages' controls. Each edits one key of a TOML file, and converts between its value and typed text.

`controls.toml` words them and puts them in groups.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, get_origin

from softgauge.core.errors import SETTING, UserError
from softgauge.core.samples import fold_tag
from softgauge.core.settings import read_toml
from softgauge.fitting.recipes import RECIPES
from softgauge.fitting.settings import Settings
from softgauge.historian.options import LAB_OPTIONS, ReadOptions, TableOptions

Form = Mapping[str, Sequence[str]]
"""What a page posts: the texts of each control, by its name."""
Table = dict[str, Any]
"""The keys and values of a TOML file, or of one of its tables."""

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
"""A number whose comma may divide thousands or decimals."""


@dataclass(frozen=True)
class Control:
    """A labelled field, a list to choose from, or a box with a value on each line."""

    name: str
    label: str
    help: str = ""
    kind: str = "text"
    """text, tag, zone, node, number, duration or lines; or one of `_ROW_KINDS`."""
    choices: Mapping[str, Any] | None = None
    """The values that it can have, by their labels."""
    default: str = ""
    """What holds while it is empty, in words."""
    page: str = ""
    """The address of the page that has it. Empty for the page Go live, whose messages appear only there."""
    key: tuple[str, ...] = ()
    """Its place in the file, if that is not its dotted name."""
    columns: tuple["Control", ...] = ()
    """The fields in each row of a `RowsControl`."""

    @property
    def path(self) -> tuple[str, ...]:
        """The tables that its key lies in, and then the key."""
        return self.key or tuple(self.name.lstrip(".").split("."))

    def stored(self, values: Any) -> Any:
        """Its value among a file's values, or None."""
        for key in self.path:
            values = values.get(key) if isinstance(values, Mapping) else None
        return values

    def text(self, values: Any) -> str:
        """What it shows for a file's values."""
        return "\n".join(map(self.shown, _as_list(self.stored(values))))

    def shown(self, value: Any) -> str:
        """One value as text: a choice's label, or else the value itself."""
        labels = (label for label, choice in (self.choices or {}).items() if choice == value)
        return next(labels, str(value))

    def value(self, typed: Sequence[str]) -> Any:
        """The value to store, or None if it is empty. Text that makes no sense is kept, to be pointed out."""
        lines = [line.strip() for text in typed for line in text.splitlines() if line.strip()]
        if not lines or self.kind == "lines":
            return lines or None
        if self.kind == "number":
            with suppress(UserError):
                return read_number(lines[0])
        return (self.choices or {}).get(lines[0], lines[0])


class RowsControl(Control):
    """Rows of fields, stored as a list of lists. A page posts all their cells, row by row."""

    def cells(self, values: Any) -> list[list[str]]:
        """The text of each row's fields, for a file's values."""
        stored = self.stored(values)
        padding = [""] * len(self.columns)
        return [
            list(map(Control.shown, self.columns, row + padding))
            for row in ([] if stored is None else self._unpacked(stored))
        ]

    def text(self, values: Any) -> str:
        return "\n".join(" ".join(row).strip() for row in self.cells(values))

    def value(self, typed: Sequence[str]) -> Any:
        rows = []
        for start in range(0, len(typed), len(self.columns)):
            cells = [column.value([text]) for column, text in zip(self.columns, typed[start:], strict=False)]
            if set(cells) != {None}:
                rows.append(["" if cell is None else cell for cell in cells])
        return self._packed(rows) if rows else None

    def _packed(self, rows: list[list[Any]]) -> Any:
        return rows

    def _unpacked(self, stored: Any) -> list[list[Any]]:
        return list(map(_as_list, _as_list(stored)))


class TableControl(RowsControl):
    """Rows that are stored as a table whose keys are the first column. A value is one cell, or a pair."""

    def _packed(self, rows: list[list[Any]]) -> Any:
        table: Table = {}
        for name, *values in rows:
            if not name:
                raise UserError(f"Each row needs its {self.columns[0].label.lower()}.")
            if fold_tag(name) in map(fold_tag, table):
                raise UserError(f"Two rows are for {name!r}.", "Change or remove one of them.")
            table[name] = next(iter(values), "") if values[1:] in ([], [""]) else values
        return table

    def _unpacked(self, stored: Any) -> list[list[Any]]:
        rows = []
        for name, value in stored.items():
            if isinstance(value, Mapping):  # A constant that was written out by hand.
                value = [value.get("guess", ""), value.get("spread", "")]
            rows.append([name, *_as_list(value)])
        return rows


class SpansControl(RowsControl):
    """Rows that are stored as texts of START/END. The kind `span` has one row, and `spans` any number."""

    def _packed(self, rows: list[list[Any]]) -> Any:
        spans = ["/".join(map(str, row)) for row in rows]
        return spans[0] if self.kind == "span" else spans

    def _unpacked(self, stored: Any) -> list[list[Any]]:
        if self.kind == "span" and isinstance(stored, list):  # A pair that was written by hand.
            return [stored]
        rows = []
        for span in _as_list(stored):
            parts = str(span).split("/")
            middle = len(parts) // 2  # A date may have slashes of its own.
            rows.append(["/".join(parts[:middle]), "/".join(parts[middle:])])
        return rows


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def read_number(text: str) -> int | float:
    """A finite number, typed with a decimal point or a decimal comma."""
    with_point = text.replace(",", ".")
    if _THOUSANDS.fullmatch(text):
        raise UserError(f"{text!r} could be {text.replace(',', '')} or {with_point}.", "Type one of those.")
    for kind in int, float:
        with suppress(ValueError, OverflowError):
            number = kind(with_point.replace("−", "-"))
            if math.isfinite(number):
                return number
    raise UserError(f"{text!r} is not a number.", "Type one such as 2.7, with no unit.")


def enter(document: Table, controls: Iterable[Control], form: Form) -> None:
    """Write into a document the values of those controls that the form has."""
    for control in controls:
        if control.name in form:
            put(document, control.path, control.value(form[control.name]))


def put(table: Table, path: Sequence[str], value: Any) -> None:
    """Set a key within tables. None removes the key, and any table that this leaves empty."""
    key, *deeper = path
    if deeper:
        put(table.setdefault(key, {}), deeper, value)
        if not table[key]:
            del table[key]
    elif value is None:
        table.pop(key, None)
    elif isinstance(value, dict) and key in table and list(table[key]) == list(value)[: len(table[key])]:
        # The table's keys keep their order, so it is changed in place, and keeps its comments.
        table[key].update({name: new for name, new in value.items() if table[key].get(name) != new})
    else:
        table[key] = value


def describe(controls: Iterable[Control], values: Table) -> str:
    """The controls that are filled in, on one line."""
    texts = {control.label: ", ".join(control.text(values).splitlines()) for control in controls}
    return "; ".join(f"{label}: {text}" for label, text in texts.items() if text)


def offered_message(error: UserError, with_remedies: bool = True) -> str:
    """An error's text, less each remedy that needs a setting which has no control, such as `out=`."""
    remedies = [
        remedy
        for remedy in error.remedies
        if with_remedies and all(name in CONTROLS for name, _ in SETTING.findall(remedy))
    ]
    return str(UserError(error.finding, *remedies, place=error.place))


_ROW_KINDS = {"rows": RowsControl, "table": TableControl, "span": SpansControl, "spans": SpansControl}
_KIND_BY_METAVAR = {"N": "number", "NUMBER": "number", "SHARE": "number", "TAG": "tag"}


def _make_control(name: str, wording: Table) -> Any:
    """A control from its setting's declaration, if it has one, and its entry in `controls.toml`."""
    fields: Table = {"label": name.replace("_", " ").capitalize()}
    if name in ReadOptions.model_fields:
        fields["page"] = "/data"
    elif name.partition(".")[0] in Settings.model_fields:
        fields["page"] = "/define"
    if setting := (Settings.model_fields | ReadOptions.model_fields).get(name):
        fields["help"] = setting.description or ""
        fields["kind"] = _KIND_BY_METAVAR.get(str(setting.title), "text")
        if get_origin(setting.annotation) is tuple:
            fields["help"] += " One on each line."
            fields["kind"] = "lines"
        if isinstance(setting.default, str | int | float):
            fields["default"] = str(setting.default)
    fields |= wording
    if isinstance(fields.get("choices"), list):
        fields["choices"] = {choice: choice for choice in fields["choices"]}
    fields["columns"] = tuple(Control(name, **column) for column in fields.get("columns", ()))
    return _ROW_KINDS.get(fields.get("kind", ""), Control)(name, **fields)


def _group(entries: Table) -> list[Any]:
    return [_make_control(name, wording) for name, wording in entries.items()]


def _reading(*names: str) -> list[Control]:
    return _group({name: _WORDING["reading"].get(name, {}) for name in names})


_WORDING = read_toml(Path(__file__).with_suffix(".toml"))
_WORDING["estimating"]["recipe"]["choices"] = list(RECIPES)

OF_THE_PLANT = "timezone", "period", "states"
"""The reading options that are answered once, for all files."""
# No page takes a query, since that is a program, which could write outside the folder.
_OF_AN_EXPORT = [
    name for name in TableOptions.model_fields if name not in ("query", "per_file", *OF_THE_PLANT)
]
_OF_A_SHEET = "encoding", "day_first", "decimal", "time_column", "header_rows", "good_quality"
_ZONE_OF_FILE = _group(_WORDING["zone_of_file"])
PLANT_READING = _reading(*OF_THE_PLANT)
FILE_READING = {
    "exports": _reading(*_OF_AN_EXPORT) + _ZONE_OF_FILE,
    "lab": _reading("used", *LAB_OPTIONS, *_OF_A_SHEET) + _ZONE_OF_FILE,
}
READING = {control.name: control for control in FILE_READING["lab"] + FILE_READING["exports"] + PLANT_READING}

ESTIMATING = _group(_WORDING["estimating"])
TAG_LISTS = _group(_WORDING["tag_lists"])
(DERIVED,) = _group(_WORDING["calculated"])
KNOWLEDGE = {title: _group(entries) for title, entries in _WORDING["knowledge"].items()}
CHOICES = [*ESTIMATING, *TAG_LISTS, DERIVED, *chain(*KNOWLEDGE.values())]
"""All the controls of a fit's settings."""

CONNECTING = _group(_WORDING["connecting"])
OUTPUTS = _group(_WORDING["outputs"])

CONTROLS: dict[str, Any] = READING | {
    control.name: control for control in CHOICES + CONNECTING + OUTPUTS + _group(_WORDING["apart"])
}
"""Every control that a message can link to, by name."""


def label_of(name: str) -> str:
    """What the pages call a setting. One that has no control keeps its name."""
    return CONTROLS[name].label if name in CONTROLS else name
