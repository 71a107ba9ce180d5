"""Step 1, Data: files come in, and the reader's questions are answered."""

import json
from typing import Literal

from fastapi.responses import Response

from softgauge.core.errors import UserError
from softgauge.fitting.data.results import gross_errors
from softgauge.historian.opening import names_server
from softgauge.historian.options import LAB_OPTIONS, Fetch
from softgauge.report.inspection import health_table, size_sentence
from softgauge.workbench.controls import OF_THE_PLANT, READING, Form, Table
from softgauge.workbench.data_files import DataFiles
from softgauge.workbench.fetching import Fetching
from softgauge.workbench.files import EDITING, FileKind, UploadPart, UserFile
from softgauge.workbench.pages import Bench, Posted, field, get, post, render
from softgauge.workbench.workspace import Area, Workspace


@get("/data")
def page(bench: Bench) -> Response:
    """The step's page."""
    return render(bench, "data.html")


@get("/data/read")
def what_was_read(bench: Bench) -> Response:
    """The exports and results as they were read. A lab sheet's question is shown above the exports."""
    inspection = bench.inspection()
    lab = lab_error = None
    try:
        lab = bench.sources().lab
    except UserError as error:
        lab_error = error
    return render(
        bench,
        "data.html#read",
        size=size_sentence(inspection.samples, bench.clock()),
        inspection=inspection,
        health=health_table(inspection),
        lab=lab,
        mistyped=lab and gross_errors(lab.values),
        lab_error=lab_error,
    )


@post("/data/example")
def open_example(bench: Bench) -> None:
    """Start from the simulated example."""
    bench.open_example()


@post("/data/example/close")
def close_example(bench: Bench) -> None:
    """Leave the simulated example."""
    bench.close_example()


@post("/data/fetch")
def start_fetch(bench: Bench, form: Posted) -> None:
    """Start to fetch the history of the tags in the `config` file."""
    files = bench.user_files("training")
    config = next((file for file in files.of("server") if file.name == field(form, "config")), None)
    if config is None:
        raise UserError("That file has been removed since.", "Load the page again.")
    password = next(iter(form.get("password", ())), "")  # Its spaces count.
    with EDITING:
        if bench.fetching.running:
            raise UserError("A fetch is under way.", "Wait for it, or stop it.")
        bench.fetching = Fetching()
        fetch = Fetch(field(form, "start"), field(form, "end"), bench.target, password=password)
        bench.fetching.start(files, config.path, fetch)


@post("/data/fetch/stop")
def stop_fetch(bench: Bench) -> None:
    """Cancel the fetch that is under way."""
    bench.fetching.cancelled = True


@get("/data/fetch")
def fetch_status(bench: Bench) -> Response:
    """How far the fetch is, or what came of it."""
    return render(bench, "data.html#fetching")


@post("/files/{area}/{kind}/add")
def add_file(bench: Bench, area: Area, kind: FileKind, part: UploadPart) -> None:
    """Take a part of an upload. A live.toml among the exports to fit on is one to fetch from."""
    if (area, kind) == ("training", "exports") and names_server(part.name):
        kind = "server"
    if bench.user_files(area).receive(kind, part):
        _after_move(bench, area, kind, part.name, uploaded=True)


@post("/files/{area}/{kind}/{action}")
def move_file(
    bench: Bench, area: Area, kind: FileKind, action: Literal["take_out", "put_back"], form: Posted
) -> None:
    """Remove the file of that `name`, or put back the removed one that has that `digest`."""
    name = field(form, "name")
    if action == "take_out":
        bench.user_files(area).take_out(kind, name)
    else:
        bench.user_files(area).put_back(kind, name, field(form, "digest"))
    _after_move(bench, area, kind, name, uploaded=False)


def _after_move(workspace: Workspace, area: Area, kind: FileKind, name: str, uploaded: bool) -> None:
    workspace.user_files(area).track_name(kind, name, uploaded)
    if not workspace.shows_example:
        workspace.close_example()


@get("/reading/{area}/{kind}")
def answers_form(
    bench: Bench, area: Area, kind: Literal["exports", "lab"], target: str, name: str = ""
) -> Response:
    """The form with one file's answers, or with the first file's if that one has gone."""
    files = getattr(bench, area).of(kind)
    file = next((file for file in files if file.name == name), files[0] if files else None)
    return render(bench, "files.html#answers", area=area, file=file, target=target)


@post("/reading/{area}")
def answer(bench: Bench, area: Area, form: Posted) -> None:
    """Store typed controls, or a button's `answer`. The form names its `file` and `target`."""
    try:
        given = dict(json.loads(field(form, "answer") or "{}"))
    except (ValueError, TypeError):
        raise UserError("That answer is unclear.", "Load the page again.") from None
    given |= {name: READING[name].value(typed) for name, typed in form.items() if name in READING}
    files: DataFiles = getattr(bench, area)
    drawn_for = field(form, "target")
    target = str(given.pop("target", drawn_for))
    # The first zone that a question asks for is the plant's. Any other zone given for a file is its own.
    zone_is_the_files = field(form, "file") and (
        "timezone" in files.plant_answers() or not field(form, "asked")
    )
    for_plant = {
        name: given.pop(name)
        for name in OF_THE_PLANT
        if name in given and not (name == "timezone" and zone_is_the_files)
    }
    with EDITING:
        if given:
            files.answer_for_files(_answered_files(files, form, given), target, given)
        files.answer_for_plant(for_plant)
        if area == "training" and target != drawn_for:
            bench.set_target(target)


def _answered_files(files: DataFiles, form: Form, given: Table) -> list[UserFile]:
    """The form's file. With `alike`, or for a question about no one file, every file of its kind."""
    kind, _, digest = field(form, "file").partition("/")
    is_about_lab = kind == "lab" if kind else given.keys() & LAB_OPTIONS
    present = files.of("lab" if is_about_lab else "exports")
    if not digest:
        return present
    named = [file for file in present if file.digest == digest]
    if not named:
        raise UserError("That file has been changed or removed since.", "Load the page again.")
    return present if field(form, "alike") else named
