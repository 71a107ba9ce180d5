"""Plant: the workbench's folder as a plant, with fits as its sensors, and outputs calculated from them."""

import re
import sys
import tomllib
from typing import Literal, get_args

import tomlkit
from fastapi.responses import Response

from softgauge.core.errors import UserError
from softgauge.core.samples import match_tag
from softgauge.historian.write import write_table
from softgauge.jobs import predict
from softgauge.jobs.prediction import Prediction
from softgauge.jobs.requests import PredictRequest
from softgauge.plant.description import PLANT_FILE, load_plant, sensor_folders
from softgauge.report.plant import PlantReport
from softgauge.sensor.sensor import load
from softgauge.workbench.controls import Table, put, read_number
from softgauge.workbench.files import EDITING, FileKind, TomlFile
from softgauge.workbench.findings import Workbench
from softgauge.workbench.fits import StoredFit, stored_fits
from softgauge.workbench.pages import Bench, Posted, command_line, field, get, post, refusal, render
from softgauge.workbench.step_use import download

_OWN_FOLDERS = (*get_args(FileKind), "removed", "new", "example", "fits", "live")
"""The workbench and the service make these when they need them, so no sensor may have their names."""


@get("/plant")
def page(bench: Bench) -> Response:
    """The sensors, the outputs, and a place for a new export."""
    values = _file(bench).read()
    return render(
        bench,
        "plant_step.html",
        sensors={folder.name: load(folder) for folder in sensor_folders(bench.folder)},
        fits=[fit for fit in stored_fits(bench) if fit.state == "done"],
        calculated=values.get("calculated", {}),
        outputs=values.get("outputs", {}),
        command=command_line(
            sys.executable, "-m", "softgauge", "serve", str(bench.folder), "--config", "plant-live.toml"
        ),
    )


@post("/plant/sensors")
def add_sensor(bench: Bench, form: Posted) -> None:
    """Copy a fit's sensor into the plant, under a name by which expressions know it."""
    name = field(form, "name")
    fit = StoredFit(bench, int(read_number(field(form, "fit"))))
    with EDITING:
        taken = [
            *_OWN_FOLDERS,
            *_file(bench).read().get("calculated", ()),
            *(path.name for path in bench.folder.iterdir()),
        ]
        if not re.fullmatch(r"\w{1,100}", name) or match_tag(name, taken):
            raise UserError(
                f"A sensor cannot be named {name!r} here.", "Give a new name, of letters, digits and _."
            )
        fit.sensor.save(bench.folder / name)
        _file(bench).path.touch()


@post("/plant/outputs")
def save_output(bench: Bench, form: Posted) -> None:
    """Add, change or `remove` an output, unless the plant would refuse that. `was` is its name so far."""
    name = field(form, "name")
    was = field(form, "was")
    with _file(bench).editing(keep_comments=True) as document:
        if name != was and name in document.get("calculated", ()):
            raise UserError(f"There is an output {name!r} already.", "Choose another name.")
        table = dict(document.get("outputs", {}).get(was, {}))
        if name != was or field(form, "remove"):
            put(document, ["calculated", was], None)
            put(document, ["outputs", was], None)
        if not field(form, "remove"):
            table |= {"unit": field(form, "unit") or None, "total": bool(field(form, "total")) or None}
            table |= {
                side: read_number(text) if (text := field(form, side)) else None for side in ("low", "high")
            }
            put(document, ["calculated", name], field(form, "expression"))
            for key, value in table.items():
                put(document, ["outputs", name, key], value)
        _check(bench, document)


@get("/plant/estimates")
def estimates(bench: Bench) -> Response:
    """Every sensor's and output's trend for the new export, with the totals."""
    try:
        prediction = _prediction(bench)
    except UserError as error:
        return refusal(bench, error, area="new", target="")
    report = PlantReport.of_rows(
        load_plant(bench.folder), prediction.estimates, prediction.totalled, prediction.notes
    )
    return render(bench, "plant.html#estimates", report=report)


@get("/plant/{table}.csv")
def download_table(bench: Bench, table: Literal["estimates", "totals"]) -> Response:
    """A table for the new export, as `predict` writes it."""
    frame = getattr(_prediction(bench), table)
    if frame is None:
        raise UserError("No output is totalled.")
    path = bench.new.folder / f"plant-{table}.csv"
    write_table(frame, path)
    return download(path, path.name)


def _file(bench: Workbench) -> TomlFile:
    return TomlFile(bench.folder / PLANT_FILE, ("calculated", "outputs.*"))


def _check(bench: Workbench, document: Table) -> None:
    """A name that is not known is a mistake only where there are exports to know the tags from."""
    plant = load_plant(bench.folder, tomllib.loads(tomlkit.dumps(document)))
    tags = bench.exports().samples.tags if bench.training.of("exports") else ()
    for output in plant.outputs(tags):
        if tags:
            plant.check_tags(output, tags, "of the data")


def _prediction(bench: Workbench) -> Prediction:
    data, lab = ([file.path for file in bench.new.of(kind)] for kind in ("exports", "lab"))
    reading = bench.new.reading(bench.new.all)
    return predict.run(PredictRequest.of(sensor=bench.folder, data=data, lab=lab, **reading.given()))
