"""Step 4: fits are started, watched, cancelled, resumed and compared."""

from itertools import pairwise
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import Response

from softgauge.report.words import value_text
from softgauge.workbench.comparison import compare_fits
from softgauge.workbench.controls import CHOICES, enter, label_of
from softgauge.workbench.fits import KeptFit, kept_fits, start_fit
from softgauge.workbench.pages import Found, Posted, Space, go, render
from softgauge.workbench.processes import STARTING

router = APIRouter(prefix="/fit")


@router.get("")
def page(workspace: Space) -> Response:
    return render(workspace, "fit.html", step="fit")


@router.get("/list")
def listing(workspace: Space) -> Response:
    with STARTING:
        fits = kept_fits(workspace)
        running = any([fit.state == "running" for fit in fits])  # noqa: C419  Each state is fixed here.
    changes = {new.number: _changes(old, new) for new, old in pairwise(fits)}
    return render(workspace, "fit.html#listing", fits=fits, running=running, changes=changes)


@router.post("/start")
def start(found: Found, form: Posted) -> Response:
    """A button may bring a last choice, such as the recipe."""
    with found.workspace.choosing() as choices:
        enter(choices, CHOICES, form)
    found.of_target()  # A mistake is better named now than kept as a failed fit.
    start_fit(found.workspace)
    return go("/fit")


@router.post("/{number}/{action}")
def act(workspace: Space, number: int, action: Literal["cancel", "resume"]) -> Response:
    fit = KeptFit(workspace, number)
    if action == "cancel" and fit.state == "running":
        fit.cancel()
    elif action == "resume" and fit.state != "done":
        fit.resume()
    return go()


@router.get("/compare")
def compare(workspace: Space, one: int, other: int) -> Response:
    fits = KeptFit(workspace, one), KeptFit(workspace, other)
    return render(workspace, "fit.html#compared", comparison=compare_fits(*fits))


def _changes(old: KeptFit, new: KeptFit) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {value_text(each)}" for key, each in value.items())
        return ", ".join(map(str, value)) if isinstance(value, list) else value_text(value)

    before, after = old.choices, new.choices
    changed = [
        f"{label_of(key)}: {text(after[key]) if key in after else 'the default'}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    return f"Changed from fit {old.number}: {'; '.join(changed)}." if changed else f"Set as fit {old.number}."
