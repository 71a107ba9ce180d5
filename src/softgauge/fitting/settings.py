"""What the user asks of a fit, from the command line, from Python or from a TOML file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from softgauge.clean.scale import Scaling
from softgauge.clean.transients import OutlierRule
from softgauge.core.errors import UserError
from softgauge.core.settings import (
    Duration,
    Names,
    Options,
    TypedTimes,
    option,
    read_toml,
    validated,
)
from softgauge.core.times import parse_duration
from softgauge.historian.options import TimeSpan
from softgauge.limits import Limits
from softgauge.models.recurrent.network import Cell
from softgauge.slurry import DensityUnit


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

Value = TypeVar("Value")
Range = Annotated[tuple[Value, Value], BeforeValidator(_as_pair), AfterValidator(_rising)]
"""The lowest and the highest value. A single value stands for both."""

# The upper limits refuse a slip of the keyboard that would run for days or fill the memory.
Count = Annotated[int, Field(ge=1, le=10**6, strict=True)]
Steps = Annotated[Count, Field(le=256)]
Stride = Annotated[Count, Field(le=64)]
Units = Annotated[Count, Field(le=512)]
Layers = Annotated[Count, Field(le=4)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
LearningRate = Annotated[float, Field(gt=0, le=1)]
Penalty = Annotated[float, Field(ge=0, le=10)]
Sampler = Literal["ga", "hga", "pso", "random", "tpe", "none"]
Positive = Annotated[float, Field(gt=0, lt=1e9)]


def _as_span(value: object) -> object:
    span = value if isinstance(value, list | tuple) else (value, value)
    if len(span) != 2 or not all(isinstance(end, str) for end in span):
        raise ValueError(
            'give a duration like "2min", or the shortest and the longest, like ["1min", "5min"]'
        )
    return span


def _shortest_first(span: tuple[str, str]) -> tuple[str, str]:
    if parse_duration(span[0]) > parse_duration(span[1]):
        raise ValueError("give the shortest time first")
    return span


DeadTime = Annotated[tuple[Duration, Duration], BeforeValidator(_as_span), AfterValidator(_shortest_first)]
"""The shortest and the longest dead time. A single duration stands for both."""


def _as_bounds(value: object) -> object:
    ends = [end.strip() or None for end in value.split("/")] if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError('give the least and the most, like "0/100", or only one, like "0/"')
    return ends


def _apart(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = bounds
    if low is not None and high is not None and low >= high:
        raise ValueError("give the least value first")
    return bounds


Bounds = Annotated[tuple[float | None, float | None], BeforeValidator(_as_bounds), AfterValidator(_apart)]
"""The least and the most that the target can be, typed as "0/100". Either may be left out."""


class Pump(Options):
    """The table `pump=`: one slurry pump's tags, which may be derived, and what else is known of it."""

    current: str
    speed: str
    flow: str
    solids_sg: float = Field(2.7, gt=0, le=23)
    liquid_sg: Positive = 1.0
    density_unit: DensityUnit | None = None
    usual_density: Positive | None = None
    no_load_current: Positive | None = None
    rated_current: Positive | None = None
    rated_power: Positive | None = None
    rated_speed: Positive | None = None
    curve: tuple[tuple[Annotated[float, Field(ge=0, lt=1e9)], Positive], ...] | None = None
    """Pairs of a flow and the shaft power at that flow, on water at the rated speed."""

    @property
    def tags(self) -> tuple[str, str, str]:
        return self.current, self.speed, self.flow

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.solids_sg <= self.liquid_sg:
            raise ValueError("`pump.solids_sg=` must be above `pump.liquid_sg=`")
        if self.rated_current and self.rated_current <= (self.no_load_current or 0):
            raise ValueError("`pump.rated_current=` must be above `pump.no_load_current=`")
        if self.curve is not None and len({flow for flow, _ in self.curve}) < 2:
            raise ValueError("give the curve at two flows or more, like [[300, 50], [600, 70]]")
        if self.curve and not (self.rated_current and self.rated_power and self.rated_speed):
            raise ValueError(
                "a curve needs the motor's `pump.rated_current=`, `pump.rated_power=` and `pump.rated_speed=`"
            )
        return self


def _as_guess(value: object) -> object:
    if isinstance(value, int | float):
        return {"guess": value, "spread": 0}
    if isinstance(value, list | tuple):
        if len(value) != 2:
            raise ValueError("give a guess and its spread, like [1.2, 0.3], or one exact value")
        return {"guess": value[0], "spread": value[1]}
    return value


class Guess(Options):
    """The normal prior of a formula's constant: its mean, and its standard deviation (0 if it is exact)."""

    guess: float = Field(gt=-1e30, lt=1e30)
    spread: float = Field(ge=0, lt=1e30)


class CleaningSection(Options):
    """The table `cleaning=`. Here and in the next three, a key that is left out keeps the recipe's value."""

    outliers: OutlierRule | None = None
    scaling: Scaling | None = None
    select_tags: bool | None = None


class NetworkSection(Options):
    """The table `network=`: a paper's network and its training. What is given here is not searched."""

    cell: Cell | None = None
    window: Steps | None = None
    stride: Stride | None = None
    units: tuple[Units, ...] | None = Field(None, min_length=1, max_length=4)
    dense: tuple[Units, ...] | None = Field(None, max_length=4)
    learning_rate: LearningRate | None = None
    dropout: Dropout | None = None
    input_noise: Penalty | None = None
    focus: Penalty | None = None
    epochs: Count | None = None
    batch: Count | None = Field(None, le=1024)
    patience: Count | None = None
    windows_per_epoch: Count | None = None
    validation_windows: Count | None = None


class Ranges(Options):
    """The table `search.ranges=`: the range in which each hyperparameter is searched."""

    window: Range[Steps] | None = None
    stride: Range[Stride] | None = None
    layers: Range[Layers] | None = None
    units: Range[Units] | None = None
    dense_layers: Range[Annotated[Layers, Field(ge=0)]] | None = None
    dense_units: Range[Units] | None = None
    learning_rate: Range[LearningRate] | None = None
    input_noise: Range[Annotated[Penalty, Field(gt=0)]] | None = None
    focus: Range[Penalty] | None = None


class SearchSection(Options):
    """The table `search=`: how a paper's network is searched for."""

    method: Sampler | None = None
    population: Count | None = Field(None, le=1000)
    generations: Count | None = Field(None, le=1000)
    sqp_rounds: Count | None = Field(None, le=100)
    max_trainings: Count | None = Field(None, le=10_000)
    prune: bool | None = None
    dropout_sweep: tuple[Dropout, ...] | None = None
    ranges: Ranges | None = None
    constants: dict[str, int | float] | None = None


class LabTiming(Options):
    """When a lab result becomes known, if its source does not say."""

    lab_delay: Duration | None = option(None, "DURATION", "From sampling to result, such as 30min.")

    @property
    def delay(self) -> int | None:
        """`lab_delay` in nanoseconds."""
        return None if self.lab_delay is None else parse_duration(self.lab_delay)


class Scoring(Limits, LabTiming):
    """How a sensor is put to the test."""

    lab_every: Duration = option("1h", "DURATION", "The lab schedule assumed for a densely logged target.")
    tolerance: float | None = option(None, "NUMBER", "Report the share of errors within this.", gt=0)


class Effort(Options):
    """How much work a fit may do, and where."""

    budget: Budget = option("normal", "quick|normal|thorough", "How much to search.")
    time_limit: Duration | None = option(None, "DURATION", "End the search with the best so far.")
    seed: int = option(0, "N", "The same seed gives the same result.", ge=0, lt=2**31)
    workers: int | None = option(None, "N", "Processes that train at once (all cores).", ge=1, le=256)
    scheduler: str | None = option(None, "ADDRESS", "Train on a Dask cluster.")


class Training(Effort):
    """Which recipe learns, and with how much effort."""

    recipe: str = option(
        "auto", "NAME", "auto, equation, ridge, pls, lstm, gru, ga-lstm, hga-lstm, random-lstm or pso-gru."
    )


class DataChoice(TimeSpan):
    """Which tags, rows and results a fit uses."""

    target: str = option(..., "TAG", "The tag to estimate.")
    ahead: Duration | None = option(None, "DURATION", "Forecast the target this much later, such as 30min.")
    inputs: Names = option((), "TAG", "Use only these tags.", "--input")
    exclude: Names = option((), "TAG", "Leave this tag out.")
    running: str | None = option(
        None, "EXPR", 'When the plant runs, such as "flow > 20", or always (found in the data).'
    )
    valid: str | None = option(None, "EXPR", 'Which results count, such as "density > 5", or always.')
    skip: Names = option((), "START/END", "Leave this span out.")


class Settings(Training, Scoring, DataChoice):
    """All the settings of a fit. A saved sensor keeps them, so that it can be retrained."""

    lab_window: Duration = option(
        "0s", "DURATION", "The span around a nominal time in which samples are taken."
    )
    interval: float = option(0.9, "SHARE", "The share that intervals should cover.", gt=0, lt=1)
    mode: str | None = option(None, "TAG", "The tag that names the operating mode, such as the duty pump.")
    bounds: Bounds | None = option(
        None, "LOW/HIGH", "The least and the most that the target can be, such as 0/100. One may be left out."
    )
    max_correction: float | None = option(
        None,
        "NUMBER",
        "The most that lab results may move the estimate. 0 switches the correction off.",
        ge=0,
    )
    derived: dict[str, str] = Field(default_factory=dict)
    formula: str | None = option(None, "EXPR", "What is known of the target, for lab results to refine.")
    constants: dict[str, Annotated[Guess, BeforeValidator(_as_guess)]] = Field(default_factory=dict)
    gains: dict[str, Literal["+", "-"]] = Field(default_factory=dict)
    dead_times: dict[str, DeadTime] = Field(default_factory=dict)
    max_terms: int | None = option(None, "N", "The most terms that an equation may have (8).", ge=1, le=30)
    pump: Pump | None = None
    maintenance: TypedTimes = ()
    cleaning: CleaningSection | None = None
    network: NetworkSection | None = None
    search: SearchSection | None = None

    @property
    def most_terms(self) -> int:
        return self.max_terms or 8

    @property
    def has_formula(self) -> bool:
        """Whether a formula is known before any result: the user's own, or a pump's."""
        return bool(self.formula or self.pump)

    @property
    def has_rules(self) -> bool:
        return bool(self.gains or self.dead_times)

    def for_storage(self) -> dict[str, Any]:
        """The settings as plain data, without those that only say where the work is done."""
        return self.model_dump(mode="json", exclude={"workers", "scheduler"}, exclude_none=True)


ALIASES = {field.alias: name for name, field in Settings.model_fields.items() if field.alias}
"""The name of the setting for each TOML key that is a Python keyword or its partner: `from` and `to`."""


def make_settings(config: Path | None, given: dict[str, Any]) -> Settings:
    """The settings in a TOML file, overridden by those `given` that are not None."""
    values = {ALIASES.get(key, key): value for key, value in (read_toml(config) if config else {}).items()}
    given = {key: value for key, value in given.items() if value is not None}
    return validated(Settings, values | given, config and f"Settings and {config}")


@contextmanager
def mistakes_in(setting: str) -> Iterator[None]:
    """Place any `UserError` from the block at this setting, so that a front end can point to it."""
    try:
        yield
    except UserError as error:
        error.place = f"`{setting}=`"
        raise
