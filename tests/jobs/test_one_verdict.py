"""One sensor and one span of data give the same grade and figures through every command and page."""

import html
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import softgauge
from softgauge.assessment.assessment import unseen_results
from softgauge.core.words import number
from softgauge.historian.options import ReadOptions
from softgauge.history.reading import StateFolder
from softgauge.jobs.read import read_sources
from softgauge.jobs.retrain import comparison
from tests import plants
from tests.live import rig

EVERY, DELAY = 10, 4
"""Rows."""
OPTIONS = {"lab_delay": f"{DELAY}min", "budget": "quick", "workers": 1}


@pytest.fixture(scope="module")
def data():
    """The tags, and noisy results that drift away from them."""
    frame = plants.plant(1200)
    lab = frame[["time", "density"]][5::EVERY].reset_index(drop=True)
    lab["density"] += np.linspace(0, 1, len(lab)) + 0.3 * np.random.default_rng(0).standard_normal(len(lab))
    return frame.drop(columns="density"), lab


def assert_same(verdict, expected):
    assert (verdict.grade, verdict.text, verdict.next_step) == (
        expected.grade,
        expected.text,
        expected.next_step,
    )
    assert (verdict.rmse, verdict.rival_rmse) == pytest.approx((expected.rmse, expected.rival_rmse), rel=1e-5)


def page_text(path):
    page = Path(path).read_text("utf-8").partition("<main>")[2].partition("<footer>")[0]
    return html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", "", page, flags=re.DOTALL))


def serve(client, tags, lab):
    """Each result is entered as it is reported. Gives their ids."""
    ids, done = [], 0
    for time, value in lab.itertuples(index=False):
        reported = int(tags["time"].searchsorted(time)) + DELAY
        rig.ok(client.post(rig.SAMPLES, json=rig.samples(tags[done:reported])))
        ids.append(rig.ok(client.post(rig.LABS, json={"sampled_at": time.isoformat(), "value": value}))["id"])
        done = reported
    return ids


def test_fit_compare_evaluate_review_and_the_operator_page_agree(data, tmp_path):
    (tags, lab), folder = data, tmp_path / "density"
    fit = plants.fit(tags, lab, test_only=True, recipe="ridge", **OPTIONS)
    sensor, expected = fit.assessment.sensor, fit.sensor.verdict
    assert (expected.grade, expected.with_lab, expected.count) == ("skill", True, 18)
    assert_same(softgauge.evaluate(sensor, tags, lab=lab).summary.verdict, expected)

    (config := tmp_path / "lab.toml").write_text(f'lab_delay = "{DELAY}min"', "utf-8")
    asked = {"lab": lab, "recipes": ["ridge"], "seeds": 1, "config": config, "workers": 1}
    compared = softgauge.compare(tags, "density", out=tmp_path / "compared", **asked)
    assert_same(compared.comparison.best.median_run.verdict, expected)
    assert expected.text in page_text(compared.report)

    sensor.save(folder)
    tags, lab = tags[1000:], lab[lab["time"] > tags["time"][1020]]
    expected = softgauge.evaluate(sensor, tags, lab=lab).summary.verdict
    with rig.serving(folder) as client:
        serve(client, tags.reset_index(drop=True), lab)
        rig.ok(client.post(rig.SAMPLES, json=rig.samples(tags[-1:])))
        shown = rig.ok(client.get("/sensors/density"))["in_service"]
    assert (shown["grade"], shown["verdict"]) == (expected.grade, expected.text)
    reviewed = softgauge.review(folder)
    assert_same(reviewed.review.verdict, expected)
    assert expected.text in page_text(reviewed.report)


def test_a_fit_s_verdict_is_the_same_wherever_it_is_shown(data, softgauge_command):
    for name, frame in zip(("tags.csv", "lab.csv"), data, strict=True):
        frame.to_csv(name, index=False)
    line = "fit tags.csv --lab lab.csv --target density --recipe equation --budget quick --workers 1 --out m"
    printed = softgauge_command(*line.split())
    sensor, record = softgauge.load("m"), json.loads(Path("m/metrics.json").read_bytes())["verdict"]
    verdict, page = sensor.verdict, page_text("m/report.html")
    softgauge.export("m", st="m.st")
    header = " ".join(Path("m.st").read_text("utf-8").replace("(*", "").replace("*)", "").split())
    for text in printed, softgauge_command(*line.split()), page, header, record["text"], repr(sensor):
        assert verdict.text in text
    assert (record["grade"], record["rmse"], record["count"]) == (verdict.grade, verdict.rmse, verdict.count)
    # The card, the table and the comparison with auto are on the verdict's own results.
    assert re.search(rf"with lab results\s*{number(verdict.rmse)}\s*on {verdict.count} results", page)
    assert re.search(rf"Sensor with lab results\s*{number(verdict.rmse)}", page)
    gives_up = page.partition("beside the recipe auto")[2].partition("learned from")[0]
    assert number(verdict.rmse) in gives_up
    assert f"on {verdict.count} results" in gives_up
    assert not re.search(r"\s--[a-z]|`", page)


def test_a_challenger_is_compared_with_the_reviewed_figures_as_results_come_and_go(data, tmp_path):
    (tags, lab), folder = data, tmp_path / "density"
    softgauge.fit(tags[:200], "density", lab=lab, recipe="ridge", **OPTIONS).save(folder)
    tags, lab = tags[300:].reset_index(drop=True), lab[30:]
    state = StateFolder.of(folder, None)

    def results_compared():
        found = comparison(state, state.versions.named("challenger"), "challenger")
        return int(re.search(r"on (\d+) results", found["verdict"])[1])

    with rig.serving(folder) as client:
        serve(client, tags[:599], lab[:60])
        done = softgauge.retrain(folder, workers=1)
        reviewed = softgauge.review(folder).review.test
        assert len(done.test.measured) == results_compared() == 9
        np.testing.assert_array_equal(
            done.test.errors("in service, with lab"), reviewed.errors("with_lab")[-9:]
        )
        ids = serve(client, tags[599:].reset_index(drop=True), lab[60:70])
        assert results_compared() == 19
        rig.ok(client.delete(f"{rig.LABS}/{ids[3]}"))
        assert results_compared() == 18


def test_tonnes_carry_the_sensor_s_grade(plant_fit):
    sensor = replace(plant_fit.sensor, verdict=replace(plant_fit.sensor.verdict, grade="no skill"))
    slurry = {"flow": "flow", "flow_unit": "m3/h", "density_unit": "percent_solids", "solids_sg": 2.7}
    assert set(softgauge.predict(sensor, plants.plant(50), **slurry).totals["grade"]) == {"no skill"}


def test_later_results_with_no_estimate_do_not_spoil_a_comparison(plant_fit):
    frame = plants.later(plants.plant(60))
    frame.loc[5:55, list(plant_fit.sensor.tags)] = np.nan
    sources = read_sources(
        [frame.drop(columns="density")], [frame[["time", "density"]][50:51]], "density", ReadOptions()
    )
    tested = plant_fit.assessment.judged
    assert len(unseen_results(plant_fit.sensor, tested, sources).measured) == len(tested.measured)
