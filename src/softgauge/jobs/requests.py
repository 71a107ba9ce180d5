"""What each job and command is asked. Front ends make their flags and keywords from these classes.

`--help` loads this module, so it imports none of the jobs' machinery.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.settings import Duration, Names, Options, TypedTimes, option, validated
from softgauge.fitting.settings import (
    DataChoice,
    Effort,
    LabTiming,
    Scoring,
    Settings,
    Training,
    make_settings,
)
from softgauge.historian.options import ReadOptions, TableOptions, TimeSpan
from softgauge.limits import Limits
from softgauge.tonnage import Tonnage

if TYPE_CHECKING:
    from softgauge.sensor.sensor import Sensor

ARGUMENT = ""
"""In place of a flag, for a value that is given by position."""

Data = Annotated[
    tuple[Any, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
"""Paths, database URLs or frames. One may be given alone."""


class Request(Options):
    """The base of all requests.

    A field whose type is `Options` is a group, and users give its settings beside the request's own.
    A group that is annotated with a list of classes has flags only for the settings that those declare.
    """

    @classmethod
    def groups(cls) -> dict[str, type[Options]]:
        """Each group's class, by the name of its field."""
        return {
            name: kind
            for name, field in cls.model_fields.items()
            for kind in (field.annotation, *get_args(field.annotation))
            if isinstance(kind, type) and issubclass(kind, Options)
        }

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        """The settings that the command line offers, by name."""
        fields = dict(cls.model_fields)
        for name, group in cls.groups().items():
            for part in next(iter(fields[name].metadata), [group]):
                fields |= part.model_fields
        return {name: field for name, field in fields.items() if field.description}

    @classmethod
    def of(cls, **given: Any) -> Self:
        """The request for settings that are given side by side. One that is None counts as not given."""
        given = {name: value for name, value in given.items() if value is not None}
        groups = cls.groups()
        known = (
            set(cls.model_fields).union(*(group.model_fields for group in groups.values())) - groups.keys()
        )
        for name in given.keys() - known:
            raise UserError(f"There is no setting {name!r}.", nearest_names(name, sorted(known)))
        for name, group in groups.items():
            config = group is Settings and given.get("config")
            # A setting that the request has too does not by itself call for the group.
            is_asked_for = given.keys() & group.model_fields.keys() - cls.model_fields.keys()
            if config or is_asked_for or cls.model_fields[name].is_required():
                values = {key: given.pop(key) for key in group.model_fields if key in given}
                given[name] = make_settings(Path(config), values) if config else validated(group, values)
        return validated(cls, given)


class _Writing(Request):
    """Of a job that writes files."""

    overwrite: bool = option(False, None, "Replace what is there already.")


class _OfSensor(Request):
    """Of a job that starts from a fitted sensor."""

    sensor: Any = option(..., "DIR", "The folder that fit wrote.", ARGUMENT)

    def load_sensor(self) -> "Sensor":
        """The sensor in the folder. Python may give the sensor itself."""
        from softgauge.sensor.sensor import Sensor, load

        return self.sensor if isinstance(self.sensor, Sensor) else load(self.sensor)


class ReadRequest(TimeSpan, Request):
    """Read historian exports."""

    data: Data = option(
        ...,
        "DATA...",
        "Historian exports (CSV, text, Excel, Parquet), a folder of them, a database URL, or a live.toml.",
        ARGUMENT,
    )
    reading: Annotated[ReadOptions, [TableOptions]]

    @property
    def span(self) -> TimeSpan:
        """A fit's span is among its settings, which take `start` and `end` from the request."""
        return getattr(self, "settings", None) or self


class ConvertRequest(_Writing, ReadRequest):
    """Write historian exports as they were read."""

    out: Path = option(..., "FILE", "The table to write: .csv or .parquet.")


class SourcesRequest(ReadRequest):
    """Read historian exports and lab sheets."""

    lab: Data = option((), "FILE", "Lab results, with their sampling times.")
    reading: ReadOptions


class _Configured(_Writing, SourcesRequest):
    """Of a job that takes a fit's TOML file."""

    config: Path | None = option(None, "FILE.toml", "Settings and plant knowledge; flags win.")


class InspectRequest(_Configured):
    """Look at the data, for a target or without one."""

    out: Path | None = option(None, "FILE.html", "Write a page with trends, and every gap and stretch.")
    settings: Annotated[Settings | None, [DataChoice]] = None


class FitRequest(_Configured):
    """Fit and test a sensor."""

    out: Path | None = option(None, "DIR", "The folder for the sensor and its report.")
    settings: Settings


class CompareRequest(_Configured):
    """Test recipes side by side."""

    out: Path = option(..., "DIR", "The folder for the tables and the page.")
    recipes: Names = option(
        ..., "NAME|FILE.toml", "A recipe, or a file that varies one. The first gives the split.", "--recipe"
    )
    seeds: int = option(3, "N", "Runs of each, from the seed on.", ge=1, le=100)
    settings: Annotated[Settings, [DataChoice, Effort]]


class _Replaying(_Writing, SourcesRequest, _OfSensor):
    """Of a job that runs a sensor over an export."""

    maintenance: TypedTimes = option((), "TIME", "An event, such as a new impeller, beside the fit's.")


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    """A URL that shows only its scheme, since it may hold a password."""

    address: str

    def __repr__(self) -> str:
        return f"the {re.split('[+:]', self.address)[0]} database"


def _url_or_path(out: object) -> object:
    """A scheme has two letters or more, unlike a Windows drive."""
    is_url = isinstance(out, str | Path) and re.match(r"[\w+:]{2,}:[/\\]", str(out))
    return DatabaseUrl(str(out)) if is_url else out


class PredictRequest(_Replaying):
    """Estimate the target for an export."""

    out: Annotated[Path | DatabaseUrl | None, BeforeValidator(_url_or_path)] = option(
        None, "FILE|URL", "The .csv, .parquet or .xlsx file to write, or a database URL."
    )
    table: str | None = option(None, "NAME", "The database's table (estimates).")
    memory: Path | None = option(
        None, "FILE", "Go on from what earlier runs' lab results taught, and add this run's to the file."
    )
    totals: Path | None = option(None, "FILE", "Write each shift's and day's tonnes here.")
    timing: LabTiming
    max_correction: float | None = option(
        None, "NUMBER", "The most that lab results may move the estimate (the fit's). 0 is off.", ge=0
    )
    confirm: TypedTimes = option((), "TIME", "The lab result sampled then is true, however unlikely.")
    limits: Limits
    """What is given here replaces the setting of the sensor's fit."""
    tonnage: Tonnage | None = None


class EvaluateRequest(_Replaying):
    """Score a sensor on new data."""

    out: Path | None = option(None, "DIR", "The folder for the report (DIR/evaluation).")
    scoring: Scoring
    """What is given here replaces the setting of the sensor's fit."""


def _as_assignments(changes: object) -> object:
    """Python gives a mapping, in which a number is a value and text may be a change."""
    if isinstance(changes, Mapping):
        return [f"{tag}={new if isinstance(new, str) else f'({new})'}" for tag, new in changes.items()]
    return changes


class WhatIfRequest(_OfSensor):
    """Give the settled estimate after a change in some tags."""

    set: Annotated[Names, BeforeValidator(_as_assignments)] = option(
        ..., "TAG=VALUE", "A value such as 45, a change such as +2 or -5%, or a state.", min_length=1
    )
    at: Data = option((), "FILE", "Start from this export's last running row, not the usual points.")
    reading: Annotated[ReadOptions, [TableOptions]]


class ExportRequest(_Writing, _OfSensor):
    """Write a sensor for a control system, a spreadsheet or another runtime."""

    st: Path | None = option(
        None, "FILE", "An equation as a Structured Text block, with test vectors and a self-test beside it."
    )
    plcopen: Path | None = option(None, "FILE", "The block and self-test as PLCopen XML: CODESYS, TwinCAT.")
    l5x: Path | None = option(None, "FILE", "The block and self-test as Add-On Instructions: Studio 5000.")
    xlsx: Path | None = option(None, "FILE", "An equation as a workbook with live formulas.")
    onnx: Path | None = option(None, "FILE", "Any sensor's model as an ONNX graph.")


class _WithHistory(Request):
    """Of a job that reads or writes a served sensor's history."""

    state: Path | None = option(
        None, "DIR", "Where histories are kept. Default: `live` in each sensor's folder."
    )


class _Signed(_WithHistory):
    """Of a job that is noted among a sensor's versions."""

    by: str = option("", "NAME", "Your name, for the list of versions.")


class RetrainRequest(_Signed, SourcesRequest, _OfSensor):
    """Fit a challenger on exports, or on a served sensor's history."""

    data: Data = option((), "[DATA...]", "Exports or a live.toml, in place of the stored samples.", ARGUMENT)
    training: Training
    """What is given here replaces the setting of the current version."""


class SwapRequest(_Signed, _OfSensor):
    """Make another version the current one."""

    to: str = option(..., "challenger|previous|ID", "The version.", ARGUMENT)
    reason: str = option("", "TEXT", "Why it goes in.")


class VersionsRequest(_Writing, _WithHistory, _OfSensor):
    """List a sensor's versions."""

    out: Path | None = option(None, "FILE.html", "The page to write (DIR/versions.html).")


class ReviewRequest(_Writing, _WithHistory, _OfSensor):
    """Report on a served sensor's history."""

    last: Duration = option("30d", "DURATION", "How far back from the newest estimate to look.")
    out: Path | None = option(None, "FILE.html", "The report to write (review.html, beside the history).")


# The rest are for the command line alone.


class _Listening(Request):
    """Of a command that serves the operator page."""

    port: int | None = option(None, "N", "Of HTTP and the page (8000).", ge=0, le=65535)


class ServeRequest(_Listening, _WithHistory):
    """Run sensors live."""

    folders: tuple[Path, ...] = option(..., "DIR...", "The folders of sensors or plants.", ARGUMENT)
    config: Path | None = option(None, "FILE.toml", "The link to the plant, outputs and tonnage.")
    check: bool = option(False, None, "Test the configuration against the plant, write nothing, and exit.")


class DemoRequest(_Writing, _Listening):
    """Make a plant of a simulated thickener."""

    out: Path = option(Path("demo"), "DIR", "The folder for the data, plant and report (demo).")
    live: bool = option(False, None, "Then run it as an OPC UA server, with the operator page.")


class WorkbenchRequest(Request):
    """Start the workbench."""

    folder: Path = option(Path("workbench"), "[FOLDER]", "Where the files and fits are kept.", ARGUMENT)
    port: int = option(0, "N", "Of the page; 0 is any that is free.", ge=0, le=65535)
    no_browser: bool = option(False, None, "Only print the page's address.")


class SimulateRequest(_Writing):
    """Write simulated plant data."""

    plant: Literal["pump", "circuit", "station"] = option(..., "pump|circuit|station", "The plant.", ARGUMENT)
    out: Path = option(..., "FILE", "The .csv or .parquet file to write.")
    rows: int | None = option(
        None, "N", "1 to 2,000,000. Default: pump 8,640 (a day), circuit 200,000, station 129,600 (90 days)."
    )
    seed: int = option(0, "N", "The same seed gives the same data.")
