"""Runs a comparison in a folder, taking up what an earlier start finished."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from softgauge.fitting.comparison.entries import Entry
from softgauge.fitting.comparison.runs import Run, baseline_runs, remembered, run_of
from softgauge.fitting.comparison.standings import Comparison, rank
from softgauge.fitting.dataset import Sources, make_dataset
from softgauge.fitting.fit import fit_sensor
from softgauge.fitting.folder import Folder, describe_job
from softgauge.fitting.method import Progress, silent
from softgauge.fitting.settings import Settings


def describe_comparison(
    sources: Sources, shared: Settings, entries: Sequence[Entry], seeds: int
) -> dict[str, Any]:
    usual = shared.of_the_sensor()
    own = {
        f"recipe {entry.name}": {k: v for k, v in entry.settings.of_the_sensor().items() if v != usual.get(k)}
        for entry in entries
    }
    return describe_job(sources, shared, seeds=seeds, recipes=[entry.name for entry in entries], **own)


def compare_recipes(
    sources: Sources, entries: Sequence[Entry], seeds: int, folder: Folder, progress: Progress = silent
) -> Comparison:
    """Every file kept here is named as a journal, so that the folder drops it when the job changes."""
    settings, recipe = entries[0].seeded(entries[0].settings.seed)
    dataset = make_dataset(sources, settings, recipe.split.test)

    def fit(entry: Entry, seed: int) -> list[Run]:
        journal = folder.path / f"{entry.name}-seed{seed}-journal.log"
        settings, recipe = entry.seeded(seed)
        return [run_of(entry.name, fit_sensor(sources, settings, journal, progress, recipe), dataset)]

    jobs = [(entry, seed) for seed in range(settings.seed, settings.seed + seeds) for entry in entries]
    runs: dict[str, list[Run]] = {entry.name: [] for entry in entries}
    for done, (entry, seed) in enumerate(jobs):
        progress("Comparing", done, len(jobs) + 1)
        path = folder.path / f"{entry.name}-seed{seed}-journal-result.log"
        runs[entry.name] += remembered(path, partial(fit, entry, seed))
    progress("Comparing", len(jobs), len(jobs) + 1)
    path = folder.path / "baselines-journal-result.log"
    baselines = remembered(path, partial(baseline_runs, dataset, recipe))
    return rank(dataset, [*runs.values(), *([run] for run in baselines)])
