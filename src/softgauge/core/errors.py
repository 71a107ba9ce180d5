"""The one error that users are meant to see, and the wording that several of its messages share."""

import difflib
import importlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

SETTING = re.compile(r'`([a-z_.]+)=("[^"]*"|[^`]*)`')
"""A setting in a message: its name, and perhaps a value."""


@dataclass(frozen=True)
class Place:
    """Where in the data a mistake or a question lies. It prints as `feed.csv line 2`."""

    source: str
    """A file, with its sheet if it is a workbook."""
    line: int | None = None
    """The number of the line or row, counted from 1."""
    column: str | None = None
    """The name of the column."""
    names: tuple[str, ...] = ()
    """The names of the excerpt's columns, if they are known."""
    excerpt: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The cells of the lines around the place, by line number."""
    line_word: str | None = "line"
    """What the source calls a line, such as `row`. None to print no line, as for a whole column."""

    def __str__(self) -> str:
        return f"{self.source} {self.line_word} {self.line}" if self.line and self.line_word else self.source


class UserError(Exception):
    """A mistake in the data, the options or a saved file. The command line prints it and exits with 2.

    It prints as `place: finding remedies`. The `finding` says what is wrong and does not repeat the place.
    Each of the `remedies` is a sentence that offers one way out.
    A setting is marked as Python writes it, like `lab_delay=` or `day_first=True`.
    Each front end spells the marks in its own way, and may leave out a remedy that it does not offer.
    """

    def __init__(self, finding: str, *remedies: str, place: Place | str | None = None) -> None:
        super().__init__(finding, *remedies)
        self.finding = finding
        self.remedies = remedies
        self.place = place

    def __str__(self) -> str:
        message = " ".join([self.finding, *self.remedies])
        return f"{self.place}: {message}" if self.place else message

    @property
    def settings(self) -> tuple[str, ...]:
        """The names of the settings that the message points to."""
        return tuple(dict.fromkeys(name for name, _ in SETTING.findall(str(self))))


class Question(UserError):
    """An ambiguity that a setting settles. A front end can show its place, and a button for each answer.

    `choices` maps each answer's label to the settings that give it; they replace those of the same names.
    If it is empty, the answer is typed, into one of `settings`.
    """

    place: Place | None
    file: str | None = None
    """The path of the file that asked, which the answer belongs to. None if it is about several."""

    def __init__(
        self,
        finding: str,
        *remedies: str,
        place: Place | None = None,
        choices: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(finding, *remedies, place=place)
        self.choices = dict(choices or {})


def nearest_names(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names closest to a mistyped one."""
    by_folded = {other.casefold(): other for other in known}
    if not by_folded:
        return "There are no names to choose from."
    close = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)
    if close:
        return "Did you mean " + " or ".join(repr(by_folded[match]) for match in close) + "?"
    shown = ", ".join(repr(other) for other in list(by_folded.values())[:12])
    return f"The names are {shown}{', ...' if len(by_folded) > 12 else '.'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs the package {error.name!r}, which is not installed.",
            f'In the softgauge folder, run: pip install ".[{extra}]"',
        ) from None
