"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(flag: str, metavar: str | None, help_text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help_text, show_default=False)


SensorFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that fit wrote.")]
Target = Annotated[str | None, _option("--target", "TAG", "The tag to estimate.")]
Inputs = Annotated[list[str] | None, _option("--input", "TAG", "Use only these tags (repeatable).")]
Exclude = Annotated[list[str] | None, _option("--exclude", "TAG", "Leave this tag out (repeatable).")]
Lab = Annotated[list[str] | None, _option("--lab", "FILE", "Lab results, with their sampling times.")]
LabDelay = Annotated[
    str | None, _option("--lab-delay", "DURATION", "From sampling to result, such as 30min.")
]
LabWindow = Annotated[
    str | None,
    _option("--lab-window", "DURATION", "The span around a nominal time in which samples are taken."),
]
LabEvery = Annotated[
    str | None,
    _option("--lab-every", "DURATION", "The lab schedule assumed for a densely logged target (1h)."),
]
Running = Annotated[str | None, _option("--running", "EXPR", 'When the plant runs, such as "flow > 20".')]
Start = Annotated[str | None, _option("--from", "TIME", "Use rows from this time.")]
End = Annotated[str | None, _option("--to", "TIME", "Use rows up to this time, or to the end of this day.")]
Skip = Annotated[list[str] | None, _option("--skip", "START/END", "Leave this span out (repeatable).")]
Budget = Annotated[str | None, _option("--budget", "quick|normal|thorough", "How much to search (normal).")]
Seed = Annotated[int | None, _option("--seed", "N", "The same seed gives the same result (0).")]
Workers = Annotated[int | None, _option("--workers", "N", "Processes that train at once (all cores).")]
Scheduler = Annotated[str | None, _option("--scheduler", "ADDRESS", "Train on a Dask cluster.")]
TimeLimit = Annotated[str | None, _option("--time-limit", "DURATION", "End the search with the best so far.")]
Tolerance = Annotated[
    float | None,
    _option("--tolerance", "NUMBER", "Report the share of errors within this, in the target's unit."),
]
Config = Annotated[Path | None, _option("--config", "FILE.toml", "Settings and plant knowledge; flags win.")]
Overwrite = Annotated[bool, _option("--overwrite", None, "Replace what the folder holds.")]
