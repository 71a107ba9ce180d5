import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from softgauge.assessment.comparison import RecipeRun, rank
from softgauge.assessment.tested_fit import fit_dataset
from softgauge.assessment.verdict import compare_errors
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs import compare
from softgauge.jobs.read import read_sources
from softgauge.report.comparison import comparison_tables, headline
from tests import plants
from tests.papers.conftest import as_released, contents

SHARED = ["plant.csv", "--target", "density", "--workers", "1", "--config", "tiny.toml"]
COMPARE = ["compare", *SHARED, "--out", "c", "--seeds", "2"]


def recipes(*names):
    return [word for name in names for word in ("--recipe", name)]


def read_json(path):
    return json.loads(Path(path).read_bytes())


def test_recipes_share_the_firsts_split_and_score_as_their_own_fit_does(run):
    printed = run(*COMPARE, *recipes("hga-lstm", "pso-gru", "lstm"))
    assert "has the lowest test RMSE" in printed.splitlines()[0]
    record = read_json("c/comparison.json")
    every = record["recipes"] | record["baselines"]
    assert list(every) == ["hga-lstm", "pso-gru", "lstm", "ridge", "pls", "lightgbm", "mean"]
    assert {each["test"]["count"] for entry in every.values() for each in entry["runs"]} == {100}

    run("fit", *SHARED, "--recipe", "hga-lstm", "--seed", "1", "--out", "alone")
    alone = read_json("alone/metrics.json")
    assert every["hga-lstm"]["runs"][1]["test"] == pytest.approx(alone["test"])
    assert every["ridge"]["runs"][0]["test"] == pytest.approx(alone["baselines"]["ridge"])

    rmse = pd.read_csv("c/comparison.csv").groupby("name")["rmse"]
    mean, deviation = rmse.mean(), rmse.std()
    gain = 1 - mean["lstm"] / mean["hga-lstm"]
    assert deviation["lstm"] > 0
    assert every["lstm"]["test"]["rmse"] == pytest.approx(
        {"mean": mean["lstm"], "deviation": deviation["lstm"], "improvement": gain}
    )


def test_a_stopped_comparison_repeats_no_finished_run(run, monkeypatch):
    fitted = []

    def stop_at_the_third(sources, settings, *rest, **more):
        fitted.append((settings.recipe, settings.seed))
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit_dataset(sources, settings, *rest, **more)

    monkeypatch.setattr(compare, "fit_dataset", stop_at_the_third)
    command = [*COMPARE, *recipes("ga-lstm", "gru")]
    assert "resume" in run(*command, code=130)
    assert "seeds was 2" in run(*plants.overriding(command, "--seeds", "1"), code=2)
    first = run(*command)
    assert fitted[3:] == [("ga-lstm", 1), ("gru", 1)]
    again = run(*command)
    assert "already held" in again
    assert (again.splitlines()[:15], len(fitted)) == (first.splitlines()[:15], 5)
    run(*plants.overriding(command, "--seeds", "1"), "--overwrite")
    assert fitted[5:] == [("ga-lstm", 0), ("gru", 0)]


@pytest.mark.parametrize("finished", [False, True])
def test_another_versions_runs_are_shown_whole_or_kept_apart_and_never_mixed_with_new_ones(run, finished):
    command = [*COMPARE, *recipes("ga-lstm")]
    run(*command)
    fresh, first = pd.read_csv("c/comparison.csv")["rmse"], Path("c/ga-lstm-seed0-journal-result.log")
    (older,) = read_json(first)
    first.write_text(json.dumps([older | {"estimates": [x + 1 for x in older["estimates"]]}]), "utf-8")
    as_released("c", finished)
    if finished:
        whole = contents("c")
        assert "already held" in run(*command)
        assert contents("c") == whole
    Path("c/ga-lstm-seed1-journal-result.log").unlink()
    left = {name: data for name, data in contents("c").items() if name.endswith((".log", "run.json"))}
    assert "unfinished-1" in run(*command)
    assert pd.read_csv("c/comparison.csv")["rmse"].equals(fresh)
    assert contents("c/unfinished-1") == left


def test_a_file_is_compared_and_the_page_draws_three_plots_with_names_as_text(run, browser):
    target = "<img src=x onerror=alert(1)>"
    plants.plant(500).rename(columns={"density": target}).to_csv("plant.csv", index=False)
    Path("a&b.toml").write_text('recipe = "gru"\nsearch.method = "tpe"\nnetwork.cell = "peephole"', "utf-8")
    run(*plants.overriding(COMPARE, "--seeds", "1", "--target", target), *recipes("a&b.toml"))
    with browser.new_page(offline=True) as page:
        page.goto(Path("c/comparison.html").resolve().as_uri())
        page.wait_for_selector("body[data-drawn]")
        assert page.locator(".chart:has(.lane [data-name])").count() == 3
        assert (page.inner_text("h1"), page.locator("img").count()) == (f"Recipes compared for {target}", 0)
        assert page.locator(".chart-legend button").all_text_contents() == ["Measured", "a&b", "a&b", "a&b"]
        assert "cell peephole" in page.inner_text("main")


def test_a_result_that_one_run_lacks_is_scored_for_none_and_stops_are_set_apart():
    frame = plants.plant(500)
    frame.loc[frame.index % 50 < 10, "density"] = 0.0
    sources = read_sources([frame], (), "density", ReadOptions())
    dataset = make_dataset(sources, Settings(target="density", valid="always"), 0.2)
    truth = dataset.tested().values
    shy = RecipeRun(
        "shy", 0, np.r_[truth[:-5] + 1, [np.nan] * 5].tolist(), 1.0, warnings=("All.", "Off by 1.")
    )
    bold = replace(shy, name="bold", estimates=np.r_[truth[:-5] + 0.5, [99] * 5].tolist())
    comparison = rank(dataset, [[shy], [replace(bold, warnings=("All.", "Off by 0.5."))]])
    assert comparison.warnings == ("All.", "shy, seed 0: Off by 1.", "bold, seed 0: Off by 0.5.")
    assert [each.scores[0].count for each in (*comparison.test, *comparison.running)] == [95] * 3 + [75] * 3
    assert headline(comparison).startswith(
        "From the tags alone, bold has the lowest test RMSE while running, 0.500"
    )
    assert comparison_tables(comparison)[0].rows[1][:3] == ("bold", "0.500", "+50.0%")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (recipes("ga-lstm", "ga-lstm"), "twice"),
        (recipes("ga-lstm", "pso-grew"), "Did you mean 'pso-gru'"),
        (recipes("lstm", "auto"), "[search] bears on none"),
        (recipes("absent.toml"), "Cannot read"),
        (recipes("seeded.toml"), "may set only"),
        ([*recipes("ga-lstm"), "--config", "seeded.toml"], "would make them alike"),
    ],
)
def test_a_comparison_that_cannot_work_is_refused_before_any_is_trained(run, arguments, message):
    Path("seeded.toml").write_text('recipe = "gru"\nseed = 3', encoding="utf-8")
    assert message in run(*plants.overriding(COMPARE, *arguments), code=2)
    assert not Path("c").exists()


def test_recipes_differ_only_beyond_the_luck_of_seeds():
    sources = read_sources([plants.plant(1500)], (), "density", ReadOptions())
    dataset = make_dataset(sources, Settings(target="density", valid="always"), 0.2)
    truth, noise = dataset.tested().values, np.random.default_rng(7).standard_normal(300)

    def runs(name, *sizes):
        return [
            RecipeRun(name, seed, (truth + size * noise).tolist(), 1.0) for seed, size in enumerate(sizes)
        ]

    comparison = rank(
        dataset, [runs("a", 0.4, 0.5, 0.6), runs("b", 0.45, 0.55, 0.65), runs("c", 1.0, 1.1, 1.2)]
    )
    assert [(found.other, found.doubt) for found in comparison.differences] == [
        ("b", "which could be luck"),
        ("c", ""),
    ]
    assert "Proven: a is better" in headline(comparison)


def test_a_steady_but_negligible_lead_proves_nothing():
    errors = np.random.default_rng(7).standard_normal(300)
    difference = compare_errors({"a": errors, "b": 1.001 * errors}, np.zeros(300, bool))
    assert difference.sentence().startswith("Not proven: a has")
