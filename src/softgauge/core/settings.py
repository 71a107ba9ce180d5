"""Settings, each declared once: its type, default, check, flag and help. Findings are in plain words."""

import datetime
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from softgauge.core.errors import SETTING, UserError, nearest_names
from softgauge.core.times import parse_duration, zone_name

Model = TypeVar("Model", bound=BaseModel)

_FLAGS: dict[str, str] = {}


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for name, field in cls.model_fields.items():
            if isinstance(extra := field.json_schema_extra, dict) and isinstance(extra["flag"], str):
                _FLAGS[name] = extra["flag"]

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}


def option(default: Any, metavar: str | None, meaning: str, flag: str | None = None, **checks: Any) -> Any:
    """A setting that front ends offer. Its flag follows from its name, unless one is given."""
    return Field(default, title=metavar, description=meaning, json_schema_extra={"flag": flag}, **checks)


def flag_of(name: str) -> str:
    """For a setting with two states, both flags with a slash between them."""
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def with_flags(text: str) -> str:
    """A message with its settings spelled for the command line."""

    def spell(found: re.Match[str]) -> str:
        flags, value = flag_of(found[1]).split("/"), found[2]
        return flags[-1 if value == "False" else 0] + ("" if value in ("", "True", "False") else f" {value}")

    return SETTING.sub(spell, text)


def parsed_by(parse: Callable[[str], object], keep_typed: bool = True) -> AfterValidator:
    """Checks a text, or each of several. The parser's `UserError` is given the setting's name."""

    def check(typed: str | tuple[str, ...]) -> object:
        try:
            parsed = parse(typed) if isinstance(typed, str) else tuple(map(parse, typed))
        except UserError as error:
            raise ValueError(str(error)) from None
        return typed if keep_typed else parsed

    return AfterValidator(check)


def _as_text(value: object) -> object:
    """TOML and Python have times of their own."""
    return value.isoformat() if isinstance(value, datetime.date) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | datetime.date) else value


Duration = Annotated[str, parsed_by(parse_duration)]
Zone = Annotated[str, parsed_by(zone_name, keep_typed=False)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
TypedTime = Annotated[str, BeforeValidator(_as_text)]
TypedTimes = Annotated[tuple[TypedTime, ...], BeforeValidator(_as_list)]


def validated(model: type[Model], values: Mapping[str, Any], file: object = None) -> Model:
    """`file` is where the values were typed, if they came from one."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UserError(
            f"{file}: {_explain(error, model, '{}')}" if file else _explain(error, model, "`{}=`")
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from None


def _explain(error: ValidationError, model: type[BaseModel], spelling: str) -> str:
    """The first finding, in a user's words. A mistyped key comes before the required one it leaves out."""

    def name(place: tuple[int | str, ...]) -> str:
        return spelling.format(*place) if len(place) == 1 else ".".join(map(str, place))

    finding = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place, cause = finding["loc"], finding["msg"].removeprefix("Value error, ")
    if finding["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        tables = schema.get("$defs", {}).values() if len(place) > 1 else [schema]
        known = [key for table in tables for key in table.get("properties", ())]
        return f"There is no setting {'.'.join(map(str, place))!r}. {nearest_names(str(place[-1]), known)}"
    if finding["type"] == "missing":
        missing = [name(each["loc"]) for each in error.errors() if each["type"] == "missing"]
        return f"Add {', '.join(missing)}, which {'are' if missing[1:] else 'is'} required."
    cause += "" if cause.endswith((".", "?")) else "."
    if not place:
        return cause
    shown = repr(finding["input"])
    return f"{name(place)}: {cause}" if cause.startswith(shown) else f"{name(place)} is {shown}: {cause}"
