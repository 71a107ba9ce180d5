"""The answers to questions that a file cannot settle by itself."""

from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, field_validator

from softgauge.errors import UserError, nearest_names
from softgauge.signals import parse_duration


class ReadOptions(BaseModel):
    """How to read a source; None leaves the question to the file.

    These are saved with a sensor, so a database's URL, which may hold a password, is not among them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    sheet: str | None = None
    """A workbook's sheet, by name or by number from 1."""
    encoding: str | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    timezone: str | None = None
    """The zone of times that are written without an offset, such as Australia/Perth."""
    period: str | None = None
    """The time between rows, for a source without times."""
    time_column: str | None = None
    query: str | None = None
    """The SELECT statement to run on a database URL."""

    def over(self, saved: "ReadOptions | None") -> "ReadOptions":
        """These options, with the ones left open taken from `saved`."""
        return self if saved is None else saved.model_copy(update=self.model_dump(exclude_none=True))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                "a".encode(name)
        except (LookupError, ValueError):
            raise UserError(
                f"--encoding: {name!r} is not a text encoding. Give one such as utf-8, cp1250 or shift_jis."
            ) from None
        return name

    @field_validator("decimal", mode="before")
    @classmethod
    def _known_mark(cls, mark: object) -> object:
        marks = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
        if mark is not None and str(mark).lower() not in marks:
            raise UserError(f"--decimal: {mark!r} is not a decimal mark. Give point or comma.")
        return marks.get(str(mark).lower())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            zones = {zone.casefold(): zone for zone in sorted(available_timezones())}
        if name.casefold() in zones:
            return zones[name.casefold()]
        raise UserError(
            f"--timezone: {name!r} is not a time zone. Give one such as UTC or Australia/Perth. "
            + nearest_names(name, zones.values())
        )

    @field_validator("period")
    @classmethod
    def _positive_period(cls, text: str | None) -> str | None:
        if text is not None and parse_duration(text) <= 0:
            raise UserError(f"--period: {text!r} is no time at all. Give one such as 10s or 1min.")
        return text
