"""The commands that do in a terminal what the pages do."""

import os
import re
import shlex
from collections.abc import Iterator

from softgauge.core.settings import flag_of
from softgauge.workbench.workspace import Workspace


def fit_arguments(workspace: Workspace) -> Iterator[str]:
    """To be run in the folder. Answers about reading are flags, since the settings file takes none."""
    files = workspace.training
    yield "fit"
    yield from files.paths("exports")
    for path in files.paths("lab"):
        yield from ("--lab", path)
    for name, value in files.reading().given().items():
        if isinstance(value, bool):
            yield flag_of(name).split("/")[not value]
        else:
            for each in value if isinstance(value, tuple) else [value]:
                yield from (flag_of(name), str(each))
    yield from ("--config", workspace.config.name, "--out", "sensor")


def command_line(*arguments: str, program: tuple[str, ...] = ("softgauge",)) -> str:
    return " ".join(map(_for_windows if os.name == "nt" else shlex.quote, (*program, *arguments)))


def _for_windows(text: str) -> str:
    return text if re.fullmatch(r"[\w./\\:-]+", text) else '"' + text.replace('"', '""') + '"'
