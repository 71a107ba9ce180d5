"""Every command works on what a released version stored: a sensor and a live history, on simulated data."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import softgauge
from softgauge.core.verdict import verdict_of_old_text
from softgauge.sensor.storage import read_stored
from softgauge.sensor.versions import SensorFolder
from tests.live import rig


@pytest.fixture(params=["6872597"])
def released(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)


def serving(released):
    return rig.serving(released / "density", (released / "live.toml").read_text(encoding="utf-8"))


def test_predict_gives_the_estimates_that_it_gave(released, softgauge_command):
    softgauge_command("swap", "density", "previous")  # The release's predict ignored the service's swap.
    softgauge_command("predict", "density", "pump.csv", "--out", "now.csv")
    then = pd.read_csv("estimates.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, rtol=0, atol=1e-4)


def test_evaluate_and_export(released, softgauge_command):
    softgauge_command("swap", "density", "previous")
    assert "its error (RMSE) is" in softgauge_command("evaluate", "density", "pump.csv")
    assert json.loads(Path("density/evaluation/metrics.json").read_bytes())["test"]["count"] > 2500
    softgauge_command("export", "density", "--onnx", "density.onnx")
    assert Path("density.onnx").stat().st_size > 10_000


def test_a_verdict_that_was_only_text_has_its_grade(released):
    verdict = softgauge.load(released / "density").verdict
    assert (verdict.grade, verdict.rmse) == ("skill", None)
    assert str(verdict).startswith("The sensor beats guessing the mean")
    for text, grade in ("No skill: the sensor", "no skill"), ("Not proven: it", "not proven"):
        assert verdict_of_old_text(text)["grade"] == grade


def test_a_sensor_keeps_the_id_that_its_history_knows_it_by(released):
    for folder in (released / "density/live/sensors").iterdir():
        assert read_stored(folder).id == folder.name


def test_serve_keeps_the_challenger_the_results_and_the_tonnes(released):
    served = json.loads((released / "served.json").read_bytes())
    later = pd.read_csv(released / "pump.csv", parse_dates=["time"])[4900:]
    with serving(released) as client:
        status = rig.ok(client.get("/sensors/density"))
        assert served["sensor in service"].items() <= status["sensor"].items()
        assert status["previous"] == served["previous"]
        assert len(rig.ok(client.get(rig.LABS))) == served["labs"]
        totals = rig.ok(client.get("/sensors/density/totals"))
        for now, then in zip(totals, served["totals"], strict=True):
            assert {key: now[key] for key in then} == then | {"tonnes": pytest.approx(then["tonnes"])}
        rows = pd.DataFrame(rig.ok(client.post(rig.SAMPLES, json=rig.samples(later))))
        assert (rows["estimate"] - later["feed_density"].to_numpy()).abs().mean() < 1
        assert (
            rig.ok(client.post("/sensors/density/swap", json={"to": "previous"}))["id"] == served["previous"]
        )
    with serving(released) as client:
        assert rig.ok(client.get("/sensors/density"))["sensor"]["id"] == served["previous"]


@pytest.mark.parametrize("state", [None, "state"])
def test_the_folder_learns_of_the_swap_that_only_the_history_knew(released, state):
    folder = released / "density"
    served = json.loads((released / "served.json").read_bytes())
    ids = [served["sensor in service"]["id"], served["previous"]]
    if state:
        state = released / state
        state.mkdir()
        (folder / "live").rename(state / "density")
    else:
        assert SensorFolder(folder).current().id == ids[0]
        assert not (folder / "versions").exists()
    listed = softgauge.versions(folder, state=state).versions
    assert [(version.id, version.status) for version in listed] == [(ids[0], "current"), (ids[1], "previous")]
    assert listed[0].went_in[0].why.startswith("As the challenger.")
    shutil.rmtree(state or folder / "live")
    assert SensorFolder(folder).current().id == ids[0]
    assert softgauge.swap(folder, "previous").id == ids[1]


def test_a_trial_with_another_state_does_not_hide_the_swap(released):
    listed = softgauge.versions(released / "density", state=released / "trial").versions
    assert [version.made_by for version in listed if version.status == "current"] == ["retrain"]


def test_retrain(released, softgauge_command):
    later = pd.read_csv(released / "pump.csv", parse_dates=["time"])[4900:]
    with serving(released) as client:
        rig.ok(client.post(rig.SAMPLES, json=rig.samples(later)))
        for row in range(0, len(later), 10):
            rig.ok(client.post(rig.LABS, json=rig.lab(later, row)))
    before = read_stored(released / "density/live/challenger").id
    assert "challenger" in softgauge_command("retrain", "density", "--workers", "1")
    assert SensorFolder(released / "density").log().challenger != before


def test_review_reads_the_history_as_it_was_left(released):
    served = json.loads((released / "served.json").read_bytes())
    found = softgauge.review(released / "density").review
    assert found.tonnes == pytest.approx(
        sum(each["tonnes"] for each in served["totals"] if each["kind"] == "day")
    )
