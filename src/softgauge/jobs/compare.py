"""Runs a comparison in a folder, taking up what an earlier start finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from softgauge.assessment.comparison import Comparison, Run, baseline_runs, rank, remembered, run_of
from softgauge.assessment.entries import Entry, make_entries
from softgauge.assessment.tested_fit import fit_dataset
from softgauge.core.progress import Progress, silent
from softgauge.fitting.data.dataset import make_dataset
from softgauge.historian.read import Sources
from softgauge.jobs.folder import Folder, claim, describe_job
from softgauge.jobs.read import read_sources
from softgauge.jobs.requests import CompareRequest
from softgauge.report.comparison import PAGE, write_comparison

_RESULT, _BASELINES = "{}-seed{}-journal-result.log", "baselines-journal-result.log"


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    report: Path
    was_finished: bool
    set_aside: Path | None
    """As in `Folder`."""


def run(request: CompareRequest, progress: Progress = silent) -> Compared:
    shared, entries = request.settings, make_entries(request.recipes, request.settings)
    sources = read_sources(request.data, request.lab, shared.target, request.reading)
    usual = shared.of_the_sensor()
    own = {
        f"recipe {entry.name}": {k: v for k, v in entry.settings.of_the_sensor().items() if v != usual.get(k)}
        for entry in entries
    }
    job = describe_job(sources, shared, seeds=request.seeds, recipes=[entry.name for entry in entries], **own)
    results = [_RESULT.format(entry.name, seed) for entry, seed in _jobs(entries, request.seeds)]
    with claim(request.out, job, request.overwrite, PAGE, _BASELINES, *results) as folder:
        comparison = folder.resume(lambda: compare_recipes(sources, entries, request.seeds, folder, progress))
        if not folder.finished:
            write_comparison(comparison, request.out)
            folder.record(finished=True)
    return Compared(comparison, request.out / PAGE, folder.finished, folder.set_aside)


def _jobs(entries: Sequence[Entry], seeds: int) -> list[tuple[Entry, int]]:
    first = entries[0].settings.seed
    return [(entry, seed) for seed in range(first, first + seeds) for entry in entries]


def compare_recipes(
    sources: Sources, entries: Sequence[Entry], seeds: int, folder: Folder, progress: Progress = silent
) -> Comparison:
    """Every file kept here is named as a journal, so that the folder drops it when the job changes."""
    settings, recipe = entries[0].seeded(entries[0].settings.seed)
    dataset = make_dataset(sources, settings, recipe.split.test)

    def fit(entry: Entry, seed: int) -> list[Run]:
        journal = folder.path / f"{entry.name}-seed{seed}-journal.log"
        fitted = fit_dataset(dataset, *entry.seeded(seed), journal, progress, test_only=True)
        return [run_of(entry.name, seed, fitted, dataset)]

    jobs = _jobs(entries, seeds)
    runs: dict[str, list[Run]] = {entry.name: [] for entry in entries}
    for done, (entry, seed) in enumerate(jobs):
        progress("Comparing", done, len(jobs) + 1)
        path = folder.path / _RESULT.format(entry.name, seed)
        runs[entry.name] += remembered(path, partial(fit, entry, seed))
    progress("Comparing", len(jobs), len(jobs) + 1)
    baselines = remembered(folder.path / _BASELINES, partial(baseline_runs, dataset, recipe, settings))
    return rank(dataset, [*runs.values(), *([run] for run in baselines)])
