"""What the user asks of a fit, from the command line, from Python or from a TOML file."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from softgauge.clean.outliers import OutlierRule
from softgauge.clean.scale import Scaling
from softgauge.models.recurrent.cells import Cell
from softgauge.signals import parse_duration
from softgauge.validation import read_toml, validated


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def _as_text(value: object) -> object:
    """TOML and Python have times of their own."""
    return value.isoformat() if isinstance(value, datetime.date) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | datetime.date) else value


def _as_pair(value: object) -> object:
    if isinstance(value, int | float):
        return value, value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("give the lowest and the highest value, like [4, 16], or one value")
    return value


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the lowest value first")
    return pair


Budget = Literal["quick", "normal", "thorough"]
Duration = Annotated[str, AfterValidator(_checked_duration)]
Time = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]

Value = TypeVar("Value")
Range = Annotated[tuple[Value, Value], BeforeValidator(_as_pair), AfterValidator(_rising)]
Count = Annotated[int, Field(ge=1, le=10**6, strict=True)]
Steps = Annotated[int, Field(ge=1, le=256, strict=True)]
Stride = Annotated[int, Field(ge=1, le=64, strict=True)]
Units = Annotated[int, Field(ge=1, le=512, strict=True)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
LearningRate = Annotated[float, Field(gt=0, le=1)]
Sampler = Literal["ga", "hga", "pso", "random", "tpe", "none"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False)

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}


class Pump(Section):
    """Tags, plant or derived, that belong to one pump."""

    current: str
    speed: str
    flow: str


class CleaningSection(Section):
    """In this section and the next three, a key that is left out keeps the recipe's value."""

    outliers: OutlierRule | None = None
    scaling: Scaling | None = None
    select_tags: bool | None = None


class NetworkSection(Section):
    """What is given here is not searched."""

    cell: Cell | None = None
    window: Steps | None = None
    stride: Stride | None = None
    units: tuple[Units, ...] | None = Field(None, min_length=1, max_length=4)
    dense: tuple[Units, ...] | None = Field(None, max_length=4)
    learning_rate: LearningRate | None = None
    dropout: Dropout | None = None
    epochs: Count | None = None
    batch: int | None = Field(None, ge=1, le=1024, strict=True)
    patience: Count | None = None
    windows_per_epoch: Count | None = None
    validation_windows: Count | None = None


class Ranges(Section):
    window: Range[Steps] | None = None
    stride: Range[Stride] | None = None
    layers: Range[Annotated[int, Field(ge=1, le=4, strict=True)]] | None = None
    units: Range[Units] | None = None
    dense_layers: Range[Annotated[int, Field(ge=0, le=4, strict=True)]] | None = None
    dense_units: Range[Units] | None = None
    learning_rate: Range[LearningRate] | None = None


class SearchSection(Section):
    method: Sampler | None = None
    population: int | None = Field(None, ge=1, le=1000, strict=True)
    generations: int | None = Field(None, ge=1, le=1000, strict=True)
    sqp_rounds: int | None = Field(None, ge=1, le=100, strict=True)
    max_trainings: int | None = Field(None, ge=1, le=10_000, strict=True)
    prune: bool | None = None
    dropout_sweep: tuple[Dropout, ...] | None = None
    ranges: Ranges | None = None
    constants: dict[str, int | float] | None = None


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
    maintenance: Annotated[tuple[Time, ...], BeforeValidator(_as_list)] = ()

    recipe: str = "auto"
    budget: Budget = "normal"
    cleaning: CleaningSection | None = None
    network: NetworkSection | None = None
    search: SearchSection | None = None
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
