"""A simulated thickener as a plant: the two papers' sensors, the dry feed, and the flocculant per tonne.

The sensors learn from a day on which a density gauge and a flowmeter were fitted, and then estimate the next
day from the pump's drive alone.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from softgauge.core.progress import Progress
from softgauge.core.storage import write_atomically
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources, read_settled
from softgauge.historian.write import write_table
from softgauge.jobs import predict
from softgauge.jobs.fit import fit_into
from softgauge.jobs.requests import DemoRequest, PredictRequest
from softgauge.plant.description import PLANT_FILE, load_plant
from softgauge.report.page import check_page_output
from softgauge.report.plant import PlantReport, plant_html
from softgauge.simulate.pump import DAY_ROWS, SOLIDS_SG, simulate_thickener

DRIVE_TAGS = ("pump_current", "pump_frequency")
TARGETS = {"density": "feed_density", "feed_rate": "flow_rate"}
"""By each sensor's name."""
PLANT_TOML = f"""\
[calculated]
dry_tph = "dry_tph(density, feed_rate, {SOLIDS_SG})"
flocculant_gpt = "flocculant_kgh * 1000 / dry_tph"

[outputs.dry_tph]
unit = "t/h"
total = true

[outputs.flocculant_gpt]
unit = "g/t"
high = 34
"""
_UNITS = {"pump_current": "A", "pump_frequency": "Hz", "flow_rate": "m³/h", "feed_density": "% solids"}
_SIMULATED = "The data is simulated."
_KIND = "a simulated thickener"


@dataclass(frozen=True)
class Demo:
    """What the demo made."""

    second_day: PlantReport
    report: Path


def run(request: DemoRequest, progress: Progress) -> Demo:
    """Make the plant's folder. A file that the user may have edited is replaced only with `overwrite`."""
    folder = request.out
    page = folder / "report.html"
    check_page_output(page, _KIND, request.overwrite)
    frame = simulate_thickener(2 * DAY_ROWS)
    samples, reading = read_settled(frame[:DAY_ROWS])
    sources = Sources(replace(samples, units=_UNITS, notes=(_SIMULATED,)), reading)
    for name, target in TARGETS.items():
        settings = Settings(target=target, inputs=DRIVE_TAGS)
        fit_into(folder / name, sources, (_KIND,), settings, request.overwrite, progress)
    if request.overwrite or not (folder / PLANT_FILE).exists():
        write_atomically(folder / PLANT_FILE, PLANT_TOML.encode())
    if request.overwrite or not (folder / "thickener.csv").exists():
        write_table(frame, folder / "thickener.csv")

    prediction = predict.run(PredictRequest.of(sensor=folder, data=frame[DAY_ROWS:]), progress)
    report = PlantReport.of_rows(load_plant(folder), prediction.estimates, prediction.totalled, [_SIMULATED])
    write_atomically(page, plant_html(report, _KIND).encode())
    return Demo(report, page)
