"""Step 1: files come in, and the reader's doubts are answered."""

import json
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import Base64Bytes, BaseModel, NonNegativeInt

from softgauge.core.errors import UserError
from softgauge.core.settings import validated
from softgauge.fitting.data.targets import slips
from softgauge.historian.options import ReadOptions
from softgauge.historian.write import write_table
from softgauge.report.inspection import health_table, size_sentence
from softgauge.simulate.station import simulate_station
from softgauge.workbench.controls import READING, TARGET, enter
from softgauge.workbench.pages import Found, Posted, Space, field, go, render
from softgauge.workbench.workspace import Kind, editing

router = APIRouter()
Area = Literal["training", "new"]
_EXAMPLE, _EXAMPLE_DAYS = "simulated-station.csv", 14
_EXAMPLE_CHOICES = {
    "target": "feed_density",
    "lab_delay": "30min",
    "mode": "pump_b_running",
    "derived": {
        "duty_current": "pump_a_current if pump_a_running else pump_b_current",
        "duty_speed": "pump_a_frequency if pump_a_running else pump_b_frequency",
    },
    "pump": {"current": "duty_current", "speed": "duty_speed", "flow": "flow_rate"},
}
"""What the station's metallurgist would know."""


class Part(BaseModel):
    """Of a file. The guard takes only JSON, and only so much at a time."""

    name: str
    size: NonNegativeInt
    offset: NonNegativeInt
    content: Base64Bytes


@router.get("/data")
def page(workspace: Space) -> Response:
    return render(workspace, "data.html", step="data")


@router.get("/data/read")
def what_was_read(found: Found) -> Response:
    inspection, sources, doubt = found.inspection(), None, None
    try:
        sources = found.sources()
    except UserError as error:
        doubt = error
    lab, clock = sources.lab if sources else None, found.clock()
    return render(
        found.workspace,
        "data.html#read",
        size=size_sentence(inspection.samples, clock),
        inspection=inspection,
        health=health_table(inspection),
        lab=lab,
        mistyped=slips(lab.values) if lab else (),
        clock=clock,
        doubt=doubt,
    )


@router.post("/data/example")
def example(workspace: Space) -> Response:
    if workspace.training.of("exports") or workspace.training.of("lab"):
        raise UserError("The example would mix with your files. Remove those first.")
    station = simulate_station(_EXAMPLE_DAYS)
    write_table(station.tags, workspace.folder / "exports" / _EXAMPLE)
    write_table(station.lab, workspace.folder / "lab" / "simulated-marcy.csv")
    with workspace.choosing() as choices:
        for name, value in _EXAMPLE_CHOICES.items():
            choices.setdefault(name, value)
    return go()


@router.post("/files/{area}/{kind}/add")
def add(workspace: Space, area: Area, kind: Kind, part: Part) -> Response:
    getattr(workspace, area).receive(kind, part.name, part.size, part.offset, part.content)
    return go()


@router.post("/files/{area}/{kind}/{action}")
def move(
    workspace: Space, area: Area, kind: Kind, action: Literal["take_out", "put_back"], form: Posted
) -> Response:
    getattr(getattr(workspace, area), action)(kind, field(form, "name"))
    if (area, action, field(form, "name")) == ("training", "take_out", _EXAMPLE):
        with workspace.choosing() as choices:  # The user's own files have none of its tags.
            for name, value in _EXAMPLE_CHOICES.items():
                if choices.get(name) == value:
                    del choices[name]
    return go()


@router.post("/reading/{area}")
def answer(workspace: Space, area: Area, form: Posted) -> Response:
    """Typed controls, or the `answer` of a question's button. A wrong one stays on the page, unsaved."""
    try:
        given = dict(json.loads(field(form, "answer") or "{}"))
    except (ValueError, TypeError):
        raise UserError("That answer is unclear. Load the page again.") from None
    if "target" in given:
        form = {**form, "target": [str(given["target"])]}
    with editing(getattr(workspace, area).answers) as answers:
        answers.update({each.name: given[each.name] for each in READING if each.name in given})
        enter(answers, READING, form)
        validated(ReadOptions, json.loads(json.dumps(answers)))
    if "target" in form:
        with workspace.choosing() as choices:
            enter(choices, [TARGET], form)
    return go()
