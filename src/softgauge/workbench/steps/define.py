"""Step 3: the choices, saved as they are typed, and what a fit would make of them."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from softgauge.core.times import NEVER
from softgauge.workbench.commands import command_line, fit_arguments
from softgauge.workbench.controls import CHOICES, TAG_LISTS, enter, gain_sign
from softgauge.workbench.findings import Findings
from softgauge.workbench.pages import Found, Posted, Space, go, render

router = APIRouter(prefix="/define")


def _names(found: Findings) -> list[str]:
    """Of the inputs. One that the data no longer has keeps its row, so that its choice can be undone."""
    choices = found.workspace.choices()
    named = (name for each in TAG_LISTS for name in each.text(choices).splitlines())
    tables = (*choices.get("derived", ()), *choices.get("gains", ()))
    return list(dict.fromkeys([*found.exports().samples.tags, *tables, *named]))


@router.get("")
def page(found: Found) -> Response:
    choices = found.workspace.choices()
    ticked = {each.name: set(each.text(choices).splitlines()) for each in TAG_LISTS}
    tags: dict[str, Any] = {"names": _names(found), "states": found.exports().samples.states}
    return render(found.workspace, "define.html", step="define", choices=choices, ticked=ticked, **tags)


@router.post("")
def save(found: Found, form: Posted) -> Response:
    signs = [*map(gain_sign, _names(found))]
    with found.workspace.choosing() as choices:
        enter(choices, [*CHOICES, *signs], form)
    return go()


@router.get("/check")
def check(found: Found) -> Response:
    target, sources = found.of_target(), found.sources()
    about_reading = *sources.samples.notes, *(sources.lab.notes if sources.lab else ())
    return render(
        found.workspace,
        "define.html#check",
        found=target,
        test_from=None if target.test_from == NEVER else found.clock().text(target.test_from),
        notes=[note for note in target.notes if note not in about_reading],
    )


@router.get("/file")
def file(workspace: Space) -> Response:
    text = workspace.config.read_text("utf-8-sig") if workspace.config.exists() else ""
    return render(workspace, "define.html#file", text=text, command=command_line(*fit_arguments(workspace)))
