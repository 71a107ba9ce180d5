"""Fit and test a sensor, and save it with its report.

With a formula but too few results for a test, a dataset has no test period. The sensor then comes from
`first_fit`, and has a short report with no scores.
"""

from dataclasses import dataclass
from pathlib import Path

from softgauge.assessment.tested_fit import Fit, first_fit, fit_dataset
from softgauge.core.progress import Progress, silent
from softgauge.core.storage import write_atomically
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.read import Sources
from softgauge.jobs.folder import JobFolder, claim, fingerprint_of
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import FitRequest
from softgauge.report.files import EARLIER, METRICS, REPORT, TEST, refuse_to_lose_data, write_report
from softgauge.report.fit_page import first_fit_html
from softgauge.report.summary import Summary, summarise
from softgauge.sensor.sensor import Sensor, load
from softgauge.sensor.storage import DESCRIPTION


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


def run(request: FitRequest, progress: Progress) -> Fitted:
    """Read the data and fit a sensor, into a folder if one is given."""
    sources = read_requested(request, request.settings.target, progress=progress)
    if request.out:
        return fit_into(request.out, sources, request.settings, request.overwrite, progress)
    return Fitted(fit_in_memory(sources, request.settings, progress))


def fit_in_memory(sources: Sources, settings: Settings, progress: Progress = silent) -> Sensor:
    """Fit a sensor, and write no files."""
    recipe = recipe_for(settings)
    dataset = make_dataset(sources, settings, recipe.split.test)
    if dataset.test_from == NEVER:
        return first_fit(dataset, settings, recipe)
    return fit_dataset(dataset, settings, recipe, None, progress).sensor


def fit_into(out: Path, sources: Sources, settings: Settings, overwrite: bool, progress: Progress) -> Fitted:
    """Fit a sensor into a folder, going on from what the same fit left there."""
    recipe = recipe_for(settings)
    refuse_to_lose_data(out)
    # Made first, so that a mistake is found before the folder is touched.
    dataset = make_dataset(sources, settings, recipe.split.test)
    with claim(out, fingerprint_of(sources, settings), overwrite, DESCRIPTION, REPORT) as folder:
        if folder.was_finished:
            return Fitted(load(out), folder)
        if dataset.test_from == NEVER:
            sensor = first_fit(dataset, settings, recipe)
            sensor.save(out)
            write_atomically(out / REPORT, first_fit_html(sensor, dataset.notes).encode())
            for name in METRICS, TEST, EARLIER:  # Those of a tested fit that this one overwrites.
                (out / name).unlink(missing_ok=True)
            folder.record(finished=True)
            return Fitted(sensor, folder, notes=dataset.notes)
        fit = folder.resume(lambda: fit_dataset(dataset, settings, recipe, folder.journal, progress))
        search = fit.learned.search
        return Fitted(fit.sensor, folder, save_fit(fit, folder), resumed=bool(search and search.resumed))


def save_fit(fit: Fit, folder: JobFolder) -> Summary:
    """Write a tested fit's sensor and report, and mark the folder as finished."""
    fit.sensor.save(folder.path)
    summary = summarise(fit.assessment, fit)
    write_report(summary, folder.path)
    folder.record(finished=True)
    return summary
