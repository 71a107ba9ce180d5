"""The answers to questions that a file cannot settle by itself."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.settings import (
    Duration,
    Names,
    Options,
    TypedTime,
    Zone,
    option,
    parsed_by,
    read_toml,
    validated,
)
from softgauge.core.times import DAY, HOUR, MINUTE, parse_duration


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise UserError(
            f"{name!r} is not a text encoding.", "Give one such as utf-8, cp1250 or shift_jis."
        ) from None


def _decimal_mark(word: object) -> str:
    if str(word).lower() in (".", "point", "dot"):
        return "."
    if str(word).lower() in (",", "comma"):
        return ","
    raise ValueError(f"{word!r} is not a decimal mark. Give point or comma.")


def _check_period(text: str) -> None:
    if parse_duration(text) <= 0:
        raise UserError(f"{text!r} is no time at all.", "Give one such as 10s or 1min.")


def parse_offset(text: str) -> int:
    """A duration that may have a sign, in ns."""
    text = text.strip()
    return -parse_duration(text[1:]) if text.startswith("-") else parse_duration(text.removeprefix("+"))


def parse_lines(text: str) -> list[int]:
    """The line numbers in a text such as `1,3-4`. There are none in `none`."""
    if text.strip().casefold() in ("none", "0"):
        return []
    lines: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r" *([1-9]\d{0,2})(?:-([1-9]\d{0,2}))? *", part)
        numbers = span and range(int(span[1]), int(span[2] or span[1]) + 1)
        if not numbers:
            raise UserError(f"{text!r} is not a list of lines.", "Write it like 3, 1-2 or 4,7; or none.")
        lines += numbers
    return lines


class RowFilter(NamedTuple):
    """One value of `lab_where=`."""

    column: str
    keeps: bool
    """Whether the rows that fit are kept, or else left out."""
    pattern: str
    """A text in which `*` is any text."""


def parse_condition(text: str) -> RowFilter:
    """A text such as `Point=Feed` or `Comments!=*spill*`."""
    match = re.fullmatch(r"(?s)(.+?)(!=|<>|==?)(.*)", text)
    if not match:
        raise UserError(f"{text!r} is not a condition.", "Write it like Point=Feed or Comments!=*spill*.")
    column, operator, pattern = match.groups()
    return RowFilter(column.strip(), operator.startswith("="), pattern.strip().strip("\"'"))


class Shift(NamedTuple):
    """One value of `lab_shift=`."""

    name: str
    start: int
    """In ns from the midnight that begins the row's date."""
    length: int | None
    """In ns. None for a shift that lasts until the next one starts."""


def parse_shift(text: str) -> Shift:
    """A text such as `Day=06:00` or `Day=06:00-18:00`."""
    clock = r" *([01]?\d|2[0-4]):([0-5]\d) *"
    match = re.fullmatch(f"(.+)={clock}(?:-{clock})?", text)
    if not match:
        raise UserError(f"{text!r} is not a shift.", "Write it like Day=06:00 or Day=06:00-18:00.")
    start = int(match[2]) * HOUR + int(match[3]) * MINUTE
    length = None
    if match[4]:
        length = (int(match[4]) * HOUR + int(match[5]) * MINUTE - start) % DAY or DAY
    return Shift(match[1].strip(), start, length)


def names_file(pattern: str, source: object) -> bool:
    """Whether a pattern gives a file's path, or its last parts. A `*` is any text."""
    if not isinstance(source, str | PurePath) or not PurePath(pattern).name:
        return False
    return PurePath(source).match(glob.escape(pattern).replace("[*]", "*"))


def _check_per_file(files: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    for file, options in files.items():
        for name in validated(ReadOptions, options).without(FILE_OPTIONS).given():
            raise UserError(f"`{name}=` is about all the files.", f"Do not give it for {file} alone.")
    return files


class TimeSpan(Options):
    """The rows that a job uses, by their times as typed."""

    start: TypedTime | None = option(None, "TIME", "Use rows from this time.", "--from", alias="from")
    end: TypedTime | None = option(
        None, "TIME", "Use rows up to this time, or to the end of this day.", "--to", alias="to"
    )


@dataclass(frozen=True)
class Fetch:
    """What a job wants of a server's history."""

    start: str | None = None
    end: str | None = None
    """Both as typed. Without an end, it is the present."""
    target: str = ""
    progress: Progress = silent
    password: str | None = None
    """In place of the environment's."""


class TableOptions(Options):
    """How to read a source. An option that is None or empty leaves the question to the file."""

    sheet: str | None = option(
        None, "NAME", "The workbook's sheet by name or number, or several: Jan/Feb, Feed*."
    )
    encoding: Annotated[str, parsed_by(_check_encoding)] | None = option(
        None, "NAME", "The text's code page, such as cp1250."
    )
    day_first: bool | None = option(
        None, None, "How to read a date such as 04/03/2024.", "--day-first/--month-first"
    )
    decimal: Annotated[Literal[".", ","], BeforeValidator(_decimal_mark)] | None = option(
        None, "point|comma", "The decimal mark, for numbers such as 1,240."
    )
    timezone: Zone | None = option(None, "ZONE", "The zone of local times, such as Australia/Perth.")
    period: Annotated[str, parsed_by(_check_period)] | None = option(
        None, "DURATION", "The time between rows without times (1min); in a fit, the sensor's period."
    )
    time_column: str | None = option(
        None, "NAME", "The column that holds the times; or none, or each for a time per tag."
    )
    query: str | None = option(None, "SQL", "The SELECT statement to run on a database URL.")
    header_rows: Annotated[str, BeforeValidator(str), parsed_by(parse_lines)] | None = option(
        None, "LINES", "The lines that make up the columns' names, such as 3 or 1-2; or none."
    )
    tag_column: Names = option((), "NAME", "In a long table, a column that names each row's tag; or none.")
    value_column: Names = option((), "NAME", "In a long table, a column that holds the readings.")
    quality_column: Names = option((), "NAME", "A column that says whether readings are good; or none.")
    good_quality: Names = option((), "CODE", "A code or word that means good in a quality column.")
    states: Names = option((), "TAG", "Keep this tag's words or numbers as states.")
    per_file: Annotated[dict[str, dict[str, Any]], AfterValidator(_check_per_file)] = option(
        {}, "FILE", "The reading options that follow are for this file alone; * is any text.", "--for"
    )


class ReadOptions(TableOptions):
    """How to read plant data and lab sheets.

    These are saved with a sensor, so a database's URL, which may hold a password, is not among them.
    """

    lab_sheet: str | None = option(None, "NAME", "The lab workbook's sheet, by name or number.")
    lab_column: str | None = option(None, "NAME", "The lab sheet's results, if not named as the target.")
    lab_where: Annotated[Names, parsed_by(parse_condition)] = option(
        (), "COLUMN=TEXT", "Use only these rows of the lab sheet; != leaves rows out, and * is any text."
    )
    lab_shift: Annotated[Names, parsed_by(parse_shift)] = option(
        (), "NAME=START", "A shift, such as Day=06:00. Each result is then a composite of its shift."
    )
    composite: Duration | None = option(
        None, "DURATION", "Each lab result is the mean over this span, which ends at its time."
    )
    lab_offset: Annotated[str, parsed_by(parse_offset)] | None = option(
        None, "DURATION", "Added to the lab sheet's times, such as -2h."
    )
    # No mineral is denser than osmium, so a larger figure was typed in kg/m3.
    lab_solids_sg: float | None = option(
        None, "NUMBER", "The dry ore's SG, to turn lab results in pulp SG into percent solids.", gt=1.5, le=23
    )
    lab_liquid_sg: float | None = option(None, "NUMBER", "The liquor's SG, for the same (1).", gt=0, le=1.5)

    def given(self) -> dict[str, Any]:
        """The options that are not left open, by name."""
        return {name: value for name, value in super().given().items() if value not in ((), {})}

    def over(self, saved: "ReadOptions | None") -> "ReadOptions":
        """These options, with the ones left open taken from `saved`."""
        return self if saved is None else saved.model_copy(update=self.given())

    def only(self, names: Iterable[str]) -> "ReadOptions":
        """Only the options of these names."""
        return ReadOptions().model_copy(update={name: getattr(self, name) for name in names})

    def without(self, names: Iterable[str]) -> "ReadOptions":
        """All but the options of these names."""
        return self.only(ReadOptions.model_fields.keys() - set(names))

    def of_file(self, source: object) -> "ReadOptions":
        """The options that `per_file` gives this source."""
        merged: dict[str, Any] = {}
        for pattern, options in self.per_file.items():
            if names_file(pattern, source):
                merged |= options
        return ReadOptions(**merged)

    def keeping(self, role: str, used: "ReadOptions") -> "ReadOptions":
        """These options, with those that only the `EXPORTS` or the `LAB` sheets `used` as theirs alone."""
        differing = {name: value for name, value in used.given().items() if value != getattr(self, name)}
        return self.model_copy(update={"per_file": self.per_file | {role: differing}}) if differing else self


def zone_in(path: Path) -> str | None:
    """The plant's time zone, if that live.toml names it."""
    return validated(ReadOptions, {"timezone": read_toml(path).get("timezone")}, path).timezone


EXPORTS = "<exports>"
LAB = "<lab>"
"""In saved options, these stand for the files' names, which will be others next month."""
LAB_OPTIONS = tuple(name for name in ReadOptions.model_fields if name not in TableOptions.model_fields)
FILE_OPTIONS = tuple(name for name in ReadOptions.model_fields if name not in ("period", "per_file"))
"""The options that may be given for one file alone."""
LOCALE_OPTIONS = ("day_first", "decimal", "encoding")
"""The options that follow from the regional settings of the computer that wrote a file."""
