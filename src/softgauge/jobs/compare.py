"""Test recipes side by side over several seeds, going on from the runs that an earlier start finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from softgauge.assessment.comparison import (
    ComparedRecipe,
    Comparison,
    RecipeRun,
    baseline_runs,
    cached_runs,
    compared_recipes,
    rank,
    run_of,
)
from softgauge.assessment.tested_fit import fit_dataset
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress
from softgauge.fitting.data.dataset import make_dataset
from softgauge.historian.read import Sources
from softgauge.jobs.folder import JobFolder, claim, fingerprint_of
from softgauge.jobs.read import read_requested
from softgauge.jobs.requests import CompareRequest
from softgauge.report.comparison import PAGE, write_comparison

# A finished run's result is named like a journal, so that the folder deletes it when the job changes.
_RESULT = "{}-seed{}-journal-result.log"
_BASELINES = "baselines-journal-result.log"


@dataclass(frozen=True)
class Compared:
    """The recipes' ranking, and where its page and tables were written."""

    comparison: Comparison
    report: Path
    folder: JobFolder


def run(request: CompareRequest, progress: Progress) -> Compared:
    """Compare the recipes, each of which is an `ComparedRecipe`."""
    entries = compared_recipes(request.recipes, request.settings)
    if any(entry.settings.ahead for entry in entries):
        raise UserError(
            "Recipes are compared on the present, not with `ahead=`.",
            "Fit each forecast, and see its verdict.",
        )
    sources = read_requested(request, request.settings.target, progress=progress)
    shared = request.settings.for_storage()
    variations = {
        f"recipe {entry.name}": {
            key: value for key, value in entry.settings.for_storage().items() if value != shared.get(key)
        }
        for entry in entries
    }
    names = [entry.name for entry in entries]
    fingerprint = fingerprint_of(sources, request.settings, seeds=request.seeds, recipes=names, **variations)
    first_seed = entries[0].settings.seed
    plan = [(entry, first_seed + offset) for offset in range(request.seeds) for entry in entries]
    results = [_RESULT.format(entry.name, seed) for entry, seed in plan]
    with claim(request.out, fingerprint, request.overwrite, PAGE, _BASELINES, *results) as folder:
        comparison = folder.resume(lambda: _run_plan(plan, sources, request.out, progress))
        if not folder.was_finished:
            write_comparison(comparison, request.out)
            folder.record(finished=True)
    return Compared(comparison, request.out / PAGE, folder)


def _run_plan(
    plan: Sequence[tuple[ComparedRecipe, int]], sources: Sources, out: Path, progress: Progress
) -> Comparison:
    """Fit each recipe under its seed, and then the baselines. All take the first recipe's split."""
    first_entry, first_seed = plan[0]
    settings, recipe = first_entry.seeded(first_seed)
    dataset = make_dataset(sources, settings, recipe.split.test)

    def fit(entry: ComparedRecipe, seed: int) -> list[RecipeRun]:
        journal = out / f"{entry.name}-seed{seed}-journal.log"
        fitted = fit_dataset(dataset, *entry.seeded(seed), journal, progress, test_only=True)
        return [run_of(entry.name, seed, fitted, dataset)]

    runs: dict[str, list[RecipeRun]] = {entry.name: [] for entry, _ in plan}
    steps = len(plan) + 1
    for done, (entry, seed) in enumerate(plan):
        progress("Comparing", done, steps)
        runs[entry.name] += cached_runs(out / _RESULT.format(entry.name, seed), partial(fit, entry, seed))
    progress("Comparing", steps - 1, steps)
    baselines = cached_runs(out / _BASELINES, partial(baseline_runs, dataset, recipe, settings))
    return rank(dataset, [*runs.values(), *([baseline] for baseline in baselines)])
