"""What the user asks of a fit, from the command line, from Python or from a TOML file."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from softgauge.signals import parse_duration
from softgauge.validation import read_toml, validated


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def _as_text(value: object) -> object:
    """TOML and Python have times of their own."""
    return value.isoformat() if isinstance(value, datetime.date) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Budget = Literal["quick", "normal", "thorough"]
Duration = Annotated[str, AfterValidator(_checked_duration)]
Time = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False)


class Pump(Section):
    """Tags, plant or derived, that belong to one pump."""

    current: str
    speed: str
    flow: str


class Settings(Section):
    target: str
    inputs: Names = ()
    exclude: Names = ()
    running: str | None = None
    start: Time | None = Field(None, alias="from")
    end: Time | None = Field(None, alias="to")
    skip: Names = ()

    lab_delay: Duration | None = None
    lab_window: Duration = "0s"
    lab_every: Duration = "1h"
    """For a target logged more often than this, the lab schedule that the test assumes."""
    interval: float = Field(0.9, gt=0, lt=1)
    tolerance: float | None = Field(None, gt=0)

    derived: dict[str, str] = Field(default_factory=dict)
    pump: Pump | None = None
    maintenance: tuple[Time, ...] = ()

    recipe: str = "auto"
    budget: Budget = "normal"
    seed: int = Field(0, ge=0, lt=2**31)
    time_limit: Duration | None = None
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = None

    def of_the_sensor(self) -> dict[str, Any]:
        """As plain data, without those that only say where the work is done."""
        return self.model_dump(mode="json", exclude={"workers", "scheduler"}, exclude_none=True)


def make_settings(config: Path | None, given: dict[str, Any]) -> Settings:
    """The settings in a TOML file, overridden by those `given` that are not None."""
    aliases = {field.alias: name for name, field in Settings.model_fields.items() if field.alias}
    values = {aliases.get(key, key): value for key, value in (read_toml(config) if config else {}).items()}
    given = {key: value for key, value in given.items() if value is not None}
    return validated(Settings, values | given, f"Settings and {config}" if config else "Settings")
