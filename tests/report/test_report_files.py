import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import softgauge
from softgauge.assessment.assessment import evaluate_sensor
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.report.files import write_report
from softgauge.report.page import LOOK
from softgauge.report.summary import summarise
from tests import plants


def written(summary, folder):
    write_report(summary, folder)
    return json.loads((folder / "metrics.json").read_bytes(), parse_constant=pytest.fail)


def evaluated(fit, frame):
    sources = read_sources([frame], (), "density", ReadOptions())
    return summarise(evaluate_sensor(fit.sensor, sources, fit.assessment.settings))


def test_the_test_figures_are_those_of_predict_over_the_stated_period(plant_fit, tmp_path):
    metrics, frame = written(summarise(plant_fit.assessment, plant_fit), tmp_path), plants.plant()
    test = frame["time"].between(metrics["split"]["test"]["from"], metrics["split"]["test"]["to"])
    errors = (plant_fit.assessment.sensor.predict(frame)["estimate"] - frame["density"])[test]
    assert metrics["test"]["count"] == metrics["split"]["test"]["results"] == test.sum()
    assert metrics["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert metrics["test"]["mre"] == pytest.approx((errors.abs() / frame["density"]).mean(), rel=1e-4)
    assert set(metrics["baselines"]) == {"mean", "last_lab", "filtered_lab", "ridge", "pls", "lightgbm"}
    assert all({"rmse", "mae", "mre", "r2"} <= set(each) for each in metrics["baselines"].values())
    assert metrics["refitted"] is True


def test_inputs_come_by_importance_with_their_sign_and_dead_time(plant_fit, tmp_path):
    inputs = written(summarise(plant_fit.assessment, plant_fit), tmp_path)["inputs"]
    assert list(inputs)[:2] == ["current", "flow"]
    assert inputs["current"]["gain"] > 0 > inputs["flow"]["gain"]
    assert inputs["current"]["dead_time_s"] == 60 * plants.DEAD_TIME


def test_trials_list_the_search(plant_fit, tmp_path):
    write_report(summarise(plant_fit.assessment, plant_fit), tmp_path)
    trials, search = pd.read_csv(tmp_path / "trials.csv"), plant_fit.learned.search
    assert len(trials) == len(search.trials)
    [best] = trials[trials["best"]].to_dict("records")
    assert best["validation_rmse"] == pytest.approx(search.best.score)
    assert best["window"] == search.best.setting["window"]


def test_a_fit_without_a_search_says_so(awkward, tmp_path):
    metrics = written(awkward, tmp_path)
    assert pd.read_csv(tmp_path / "trials.csv").empty
    assert (metrics["search"], metrics["refitted"]) == (None, True)
    assert list(metrics["split"]) == ["training", "test"]
    assert metrics["dropped"] == {"spare": "constant"}


def test_stops_count_in_the_test_figures_and_not_in_the_running_ones(awkward, tmp_path):
    metrics = written(awkward, tmp_path)
    assert metrics["test"]["mre_left_out"] == 30
    assert metrics["running"]["test"]["count"] == metrics["test"]["count"] - 30


def test_numbers_that_json_lacks_are_null(awkward, tmp_path):
    coverage = replace(awkward.assessment.coverage, without_lab=np.inf, with_lab=np.nan)
    assessment = replace(awkward.assessment, coverage=coverage)
    record = written(replace(awkward, assessment=assessment), tmp_path)["coverage"]
    assert (record["without_lab"], record["with_lab"]) == (None, None)


def test_an_evaluation_counts_what_cleaning_changed_and_has_no_trials(plant_fit, tmp_path):
    frame = plants.later(plants.plant(300, seed=1))
    frame.loc[100:119, "flow"] = np.nan
    metrics = written(evaluated(plant_fit, frame), tmp_path)
    cleaning = metrics["inputs"]["flow"]["cleaning"]
    assert (cleaning["filled"], cleaning["lost"]) == (5, 15)
    assert metrics["inputs"]["current"]["cleaning"]["lost"] == 0
    assert list(metrics["split"]) == ["test"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["metrics.json", "report.html", "test.csv"]


def test_a_single_result_is_reported_as_too_little(plant_fit, tmp_path):
    frame = plants.later(plants.plant(50, seed=1))
    frame.loc[frame.index != 40, "density"] = np.nan
    metrics = written(evaluated(plant_fit, frame), tmp_path)
    assert (metrics["test"]["count"], metrics["test"]["r2"]) == (1, None)
    assert metrics["verdict"]["grade"] == "not proven"


def rmse(rows, name):
    return np.sqrt(np.mean((rows[name] - rows["measured"]) ** 2))


def test_the_scored_rows_give_every_figure_again(plant_fit, tmp_path):
    metrics = written(summarise(plant_fit.assessment, plant_fit), tmp_path)
    test, earlier = pd.read_csv(tmp_path / "test.csv"), pd.read_csv(tmp_path / "earlier.csv")
    for name, scores in {
        "sensor": metrics["test"],
        "with_lab": metrics["with_lab"],
        **metrics["baselines"],
    }.items():
        assert rmse(test, name) == pytest.approx(scores["rmse"])
    inside = test["measured"].between(test["lower"], test["upper"])
    assert inside.mean() == pytest.approx(metrics["coverage"]["without_lab"])
    both = pd.concat([earlier, test])
    assert 1 - rmse(both, "sensor") / rmse(both, "mean") == pytest.approx(
        metrics["verdict"]["over_rival"]["point"]
    )
    assert sum(each["count"] for each in metrics["verdict"]["periods"]) == len(both)


def test_the_scored_rows_say_which_were_running(awkward, tmp_path):
    metrics, running = (
        written(awkward, tmp_path)["running"],
        pd.read_csv(tmp_path / "test.csv").query("running"),
    )
    assert rmse(running, "sensor") == pytest.approx(metrics["test"]["rmse"])
    assert rmse(running, "running_mean") == pytest.approx(metrics["baselines"]["mean"]["rmse"])


def test_a_user_s_own_test_file_is_never_replaced(plant_fit, tmp_path):
    plants.plant(100).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(softgauge.UserError, match="would be lost"):
        softgauge.fit(plants.plant(100), "density", out=tmp_path, overwrite=True)
    with pytest.raises(softgauge.UserError, match="would be lost"):
        softgauge.evaluate(plant_fit.sensor, tmp_path / "test.csv", out=tmp_path)


def test_every_page_takes_its_colours_from_the_one_style_sheet():
    known = set(re.findall(r"(--[a-z-]+):", LOOK.read_text("utf-8")))
    packages = (LOOK.parents[2] / name for name in ("report", "workbench", "live"))
    for path in (each for package in packages for each in package.rglob("*.*")):
        if path.suffix in (".css", ".js", ".html", ".py") and path != LOOK:
            text = path.read_text("utf-8")
            assert not re.findall(r"""[ "']#(?:[0-9a-f]{3}|[0-9a-f]{6,8})["';]|rgba?\(\d""", text), path
            assert set(re.findall(r"var\((--[a-z-]+)", text)) <= known, path
