"""Fit and test a sensor, and save it with its report.

With a formula but too few results for a test, a dataset has no test period. The sensor then comes from
`first_fit`, and has a short report with no scores.
"""

from dataclasses import dataclass
from pathlib import Path

from softgauge.assessment.tested_fit import first_fit, fit_dataset
from softgauge.core.progress import Progress, silent
from softgauge.core.storage import write_atomically
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources
from softgauge.jobs.folder import JobFolder, claim, fingerprint_of
from softgauge.jobs.read import names_of, read_requested
from softgauge.jobs.requests import FitRequest
from softgauge.report.files import REPORT, refuse_to_lose_data, write_report
from softgauge.report.fit_page import first_fit_html
from softgauge.report.summary import Summary, summarise
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import DESCRIPTION, StoredSensor
from softgauge.sensor.versions import SensorFolder


@dataclass(frozen=True)
class Fitted:
    """A sensor, and what the terminal says of its fit."""

    sensor: Sensor
    folder: JobFolder | None = None
    summary: Summary | None = None
    """Of the test. None if there was no test, no folder, or a folder that held the finished fit already."""
    resumed: bool = False
    """The search went on from its journal."""
    notes: tuple[str, ...] = ()
    """Of a fit without a test."""
    swapped: bool = False
    """The folder held the finished fit already, but `sensor` has since been swapped in for it."""


def run(request: FitRequest, progress: Progress) -> Fitted:
    """Read the data and fit a sensor, into a folder if one is given."""
    sources = read_requested(request, request.settings.target, progress=progress)
    if request.out:
        return fit_into(
            request.out, sources, names_of(request), request.settings, request.overwrite, progress
        )
    return Fitted(fit_in_memory(sources, request.settings, progress))


def fit_in_memory(sources: Sources, settings: Settings, progress: Progress = silent) -> Sensor:
    """Fit a sensor, and write no files."""
    recipe = recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    if dataset.test_from == NEVER:
        return first_fit(dataset, settings, recipe)
    return fit_dataset(dataset, settings, recipe, None, progress).sensor


def fit_into(
    out: Path,
    sources: Sources,
    files: tuple[str, ...],
    settings: Settings,
    overwrite: bool,
    progress: Progress,
) -> Fitted:
    """Fit a sensor into a folder, going on from what the same fit left there. `files` names the sources."""
    recipe = recipe_for(settings)
    refuse_to_lose_data(out)
    versions = SensorFolder(out)
    log = versions.log()
    # Made first, so that a mistake is found before the folder is touched.
    dataset = make_dataset(sources, settings, recipe.split.test)
    results = [DESCRIPTION, REPORT] if log.current == log.fitted else [DESCRIPTION]
    with claim(out, fingerprint_of(sources, settings), overwrite, *results) as folder:
        if folder.was_finished:
            return Fitted(versions.current().unpack(Sensor), folder, swapped=log.current != log.fitted)
        if dataset.test_from == NEVER:
            fitted = Fitted(first_fit(dataset, settings, recipe), folder, notes=dataset.notes)
        else:
            fit = folder.resume(lambda: fit_dataset(dataset, settings, recipe, folder.journal, progress))
            search = fit.learned.search
            fitted = Fitted(
                fit.sensor, folder, summarise(fit.assessment, fit), bool(search and search.resumed)
            )
        stored = StoredSensor.of(fitted.sensor)
        kept_in = versions.keep(stored)
        if fitted.summary:
            write_report(fitted.summary, kept_in)
        else:
            write_atomically(kept_in / REPORT, first_fit_html(fitted.sensor, dataset.notes).encode())
        versions.add_fit(stored.id, files, replace_any_report=True)
        folder.record(finished=True)
        return fitted
