"""The reading flags that every command with DATA shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="Historian exports (CSV, text, Excel, Parquet), a folder of them, or a database URL.",
        show_default=False,
    ),
]
"""Text rather than paths, which would fold the two slashes of a URL."""


def _flag(name: str, kind: Any, spelling: str, metavar: str | None, help_text: str) -> inspect.Parameter:
    option = typer.Option(
        spelling, metavar=metavar, help=help_text, rich_help_panel="Reading", show_default=False
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


_FLAGS = (
    _flag("sheet", str, "--sheet", "NAME", "The workbook's sheet, by name or number."),
    _flag("encoding", str, "--encoding", "NAME", "The text's code page, such as cp1250."),
    _flag("day_first", bool, "--day-first/--month-first", None, "How to read a date such as 04/03/2024."),
    _flag("decimal", str, "--decimal", "point|comma", "The decimal mark, for numbers such as 1,240."),
    _flag("timezone", str, "--timezone", "ZONE", "The zone of local times, such as Australia/Perth."),
    _flag(
        "period",
        str,
        "--period",
        "DURATION",
        "The time between rows without times (1min); in a fit, the sensor's period.",
    ),
    _flag("time_column", str, "--time-column", "NAME", "The column that holds the times."),
    _flag("query", str, "--query", "SQL", "The SELECT statement to run on a database URL."),
)


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` parameter by the reading flags, and pass it their `ReadOptions`.

    Annotate the parameter with the string "ReadOptions", imported under `TYPE_CHECKING`.
    """

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from softgauge.historian.options import ReadOptions

        given = {flag.name: arguments.pop(flag.name) for flag in _FLAGS}
        reading = ReadOptions(**{name: value for name, value in given.items() if value is not None})
        command(**arguments, reading=reading)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
    parameters = [*own, *_FLAGS]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
