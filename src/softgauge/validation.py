"""Settings that users type, checked against a pydantic model, with findings in plain words."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from softgauge.errors import UserError, nearest_names

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], values: Mapping[str, Any], place: str = "Settings") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{place}: {_explain(error, model)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from None


def _explain(error: ValidationError, model: type[BaseModel]) -> str:
    """The first finding, in a user's words. A mistyped key comes before the required one it leaves out."""
    finding = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place = ".".join(map(str, finding["loc"]))
    if finding["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        tables = schema.get("$defs", {}).values() if len(finding["loc"]) > 1 else [schema]
        known = [key for table in tables for key in table.get("properties", ())]
        return f"there is no setting {place!r}. {nearest_names(str(finding['loc'][-1]), known)}"
    if finding["type"] == "missing":
        return f"the setting {place!r} is required."
    return f"{place} = {finding['input']!r}: {finding['msg'].removeprefix('Value error, ')}."
