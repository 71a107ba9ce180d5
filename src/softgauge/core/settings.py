"""Settings, each declared once with its type, default, check, flag and help, and how messages name them.

A message marks a setting as `name=` or `name=value` (see `UserError`). The terminal spells the marks so:

    `lab_delay=`  `day_first=False`    --lab-delay  --month-first    a flag
    `pump=`  `opcua.tags=`             [pump]  [opcua.tags]          a table of a TOML file
    `opcua.security="sign"`            [opcua] security = "sign"     a key in a table
    `.scan=`                           scan                          a key above all tables, with no flag
"""

import datetime
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from softgauge.core.errors import SETTING, UserError, nearest_names
from softgauge.core.times import parse_duration, zone_name

Model = TypeVar("Model", bound=BaseModel)

_FLAGS: dict[str, str] = {}
"""By setting, the flags that do not follow from its name. Each `Options` class adds its own."""
_TABLES = (
    *("derived", "constants", "gains", "dead_times", "pump", "cleaning", "network", "search"),
    *(
        "search.ranges",
        "search.constants",
        "opcua",
        "opcua.tags",
        "pi",
        "pi.tags",
        "mqtt",
        "mqtt.tags",
        "http",
        "sensors",
    ),
    *("modbus", "modbus.tags", "sparkplug", "sparkplug.tags", "output"),
)
"""The tables of a fit's TOML file and of the service's."""
_TABLES_OF_A_SENSOR = ("tonnage", "publish")
"""Those that the service's file has for each sensor."""


class Options(BaseModel):
    """The base of every group of settings: immutable, and refusing unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for name, field in cls.model_fields.items():
            extra = field.json_schema_extra
            if isinstance(extra, dict) and isinstance(extra["flag"], str):
                _FLAGS[name] = extra["flag"]

    def given(self) -> dict[str, Any]:
        """The settings that are not None."""
        return {key: value for key, value in self if value is not None}


def option(default: Any, metavar: str | None, meaning: str, flag: str | None = None, **checks: Any) -> Any:
    """A setting that front ends offer.

    `metavar` stands for its value in the help, and is None for a switch. Its flag follows from its name,
    unless one is given. `checks` are those of a pydantic field, such as `ge=0`.
    """
    return Field(default, title=metavar, description=meaning, json_schema_extra={"flag": flag}, **checks)


def flag_of(name: str) -> str:
    """A setting's flag. A switch with two states has both flags, with a slash between them."""
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def with_flags(text: str) -> str:
    """A message with its settings spelled for the terminal."""
    return SETTING.sub(_spelled, text)


def _spelled(mark: re.Match[str]) -> str:
    name, value = mark.groups()
    if name in _TABLES + _TABLES_OF_A_SENSOR:
        return _heading(name)
    is_switch = value in ("True", "False")
    if "." in name:
        table, _, key = name.rpartition(".")
        place = f"{_heading(table)} {key}" if table else key
        return f"{place} = {value.lower() if is_switch else value}" if value else place
    flag = flag_of(name).split("/")[-1 if value == "False" else 0]
    return f"{flag} {value}" if value and not is_switch else flag


def _heading(table: str) -> str:
    return f"[sensors.NAME.{table}]" if table in _TABLES_OF_A_SENSOR else f"[{table}]"


def parsed_by(parse: Callable[[str], object], keep_typed: bool = True) -> AfterValidator:
    """A check of a text, or of each of several. The parser's `UserError` is given the setting's name.

    The setting holds the text as it was typed or, without `keep_typed`, what the parser made of it.
    """

    def check(typed: str | tuple[str, ...]) -> object:
        try:
            parsed = parse(typed) if isinstance(typed, str) else tuple(map(parse, typed))
        except UserError as error:
            raise ValueError(str(error)) from None
        return typed if keep_typed else parsed

    return AfterValidator(check)


def _as_text(value: object) -> object:
    """TOML and Python have types of their own for times."""
    return value.isoformat() if isinstance(value, datetime.date) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | datetime.date) else value


Duration = Annotated[str, parsed_by(parse_duration)]
"""Text such as 30min."""
Zone = Annotated[str, parsed_by(zone_name, keep_typed=False)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
"""Several texts. One may be given alone."""
TypedTime = Annotated[str, BeforeValidator(_as_text)]
"""A time as the user typed it. It is parsed later, when the data's zone and date order are known."""
TypedTimes = Annotated[tuple[TypedTime, ...], BeforeValidator(_as_list)]


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file's values. Windows editors may have given it a byte order mark."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from None


def validated(model: type[Model], values: Mapping[str, Any], file: object = None, prefix: str = "") -> Model:
    """The values as a model, or a `UserError` that gives the first mistake in a user's words.

    `file` is where the values were typed, if they came from one. Its keys are then named as it has them.
    Otherwise they are marked as settings, after any `prefix`, such as "opcua." for that table's model.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistakes = error.errors()

    def name(location: tuple[int | str, ...]) -> str:
        if file:
            return ".".join(map(str, location))
        keys = [key for key in location if isinstance(key, str)]
        if keys[1:] and get_origin(model.model_fields[keys[0]].annotation) is dict:
            return f"{name(location[:1])} {keys[1]}"  # The user chose the name of this key.
        return f"`{prefix}{'.'.join(keys)}=`"

    # A mistyped key comes before the required one that it leaves out.
    first = min(mistakes, key=lambda mistake: mistake["type"] != "extra_forbidden")
    location = first["loc"]
    place = str(file) if file else None
    if first["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        tables = schema.get("$defs", {}).values() if location[1:] else [schema]
        known = [key for keys in tables for key in keys.get("properties", ())]
        finding = f"There is no setting {'.'.join(map(str, location))!r}."
        raise UserError(finding, nearest_names(str(location[-1]), known), place=place)
    if first["type"] == "missing":
        missing = [name(mistake["loc"]) for mistake in mistakes if mistake["type"] == "missing"]
        raise UserError(
            f"Add {', '.join(missing)}, which {'are' if missing[1:] else 'is'} required.", place=place
        )
    cause = first["msg"].removeprefix("Value error, ")
    if not cause.endswith((".", "?")):
        cause += "."
    if location:
        value = repr(first["input"])
        shows_value = not (cause.startswith(value) or isinstance(first["input"], Mapping))
        cause = f"{name(location)} is {value}: {cause}" if shows_value else f"{name(location)}: {cause}"
    raise UserError(cause, place=place)
