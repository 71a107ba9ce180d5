"""A forecast through the command line and in service."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

import softgauge
from softgauge.workbench import worker
from softgauge.workbench.fits import WorkerProcess
from tests import plants
from tests.live.rig import LABS, SAMPLES, assert_same, listening, ok, samples, serving
from tests.workbench.user import User, csv, table

SENSOR = "/sensors/density"


@pytest.fixture
def frame():
    return plants.later(plants.plant(300, seed=3))


def test_the_commands_fit_predict_and_evaluate_a_forecast(softgauge_command, frame):
    plants.plant(1200).to_csv("plant.csv", index=False)
    frame.to_csv("new.csv", index=False)
    fit = "fit plant.csv --target density --ahead 5min --high 33 --workers 1 --out density"
    assert "beats no change" in softgauge_command(*fit.split())
    (limit,) = json.loads(Path("density/metrics.json").read_bytes())["limits"]
    assert limit["warning"]["caught"] > limit["plain_alarm"]["caught"] / 2
    assert limit["warning"]["minutes_of_warning"] >= 4
    assert "Forecast of density, 5min ahead" in Path("density/report.html").read_text(encoding="utf-8")
    for _ in range(2):  # It knows its own table, and replaces it.
        softgauge_command("predict", "density", "new.csv", "--out", "forecasts.csv")
    assert list(pd.read_csv("forecasts.csv"))[-3:] == ["forecast_for", "high_probability", "high_warning"]
    assert "At 5min ahead" in softgauge_command("evaluate", "density", "new.csv")
    retrained = softgauge_command("retrain", "density", "plant.csv", "new.csv", "--workers", "1")
    assert "challenger" in retrained
    assert "with lab" not in retrained
    with_lab = "predict density new.csv --lab new.csv --out forecasts.csv"
    assert "takes no lab results" in softgauge_command(*with_lab.split(), code=2)
    assert "cannot be exported" in softgauge_command("export", "density", "--xlsx", "f.xlsx", code=2)


def test_restarts_change_no_forecast(forecast, frame, tmp_path):
    forecast.save(tmp_path / "density")
    rows = []
    for start in range(0, 300, 75):
        with serving(tmp_path / "density") as client:
            if start == 150:  # It is rebuilt from the samples alone, without its snapshot.
                client.served.rewrite(None)
            rows += ok(
                client.post(SAMPLES, json=samples(frame[["time", *forecast.tags]][start : start + 75]))
            )
            stored = pd.read_csv(io.StringIO(client.get(f"{SENSOR}/estimates.csv").text))
    expected = forecast.predict(frame)
    assert_same(rows, expected)
    assert list(pd.to_datetime(stored["forecast_for"])) == list(expected["forecast_for"])


def test_the_review_scores_a_forecast_on_its_meter_within_the_span(metered_fit, frame, tmp_path):
    metered_fit.sensor.save(tmp_path / "density")
    with serving(tmp_path / "density") as client:
        ok(client.post(SAMPLES, json=samples(frame)))
    reviewed = softgauge.review(tmp_path / "density", last="2h")
    assert reviewed.review.test.measured.sampled.min() > reviewed.review.start
    page = reviewed.report.read_text(encoding="utf-8")
    assert "Against the meter" in page
    assert not [text for text in ("Against the lab", "The lab correction", "Not scored") if text in page]


def test_an_operator_sees_the_forecast_run_on_past_now(metered_fit, frame, tmp_path, browser):
    metered_fit.sensor.save(tmp_path / "density")
    toml = "[sensors.density]\nhigh = 33"
    with listening(tmp_path / "density", toml) as client, browser.new_page() as page:
        ok(client.post(SAMPLES, json=samples(frame)))
        assert "beats no change" in ok(client.get(SENSOR))["in_service"]["verdict"]
        refused = client.post(LABS, json={"sampled_at": frame["time"][9].isoformat(), "value": 31})
        assert "takes no lab results" in refused.text
        page.goto(str(client.base_url))
        expect(page.locator("#target")).to_contain_text("in 5", timeout=20_000)
        expect(page.locator("#lab-form")).to_be_hidden()
        expect(page.locator("#trend")).to_contain_text("now")
        expect(page.locator("#trend line.dashed")).to_have_count(1)


def test_the_workbench_offers_a_meters_forecast_nothing_that_it_would_refuse(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerProcess, "start", lambda _, *arguments: worker.main(*arguments))
    user = User(tmp_path)
    user.adds("plant.csv", csv(table(400)))
    user.posts("/define", target="density", ahead="5min", workers="1")
    user.posts("/fit/start")
    page = user.sees("/use/1/estimate")
    assert "Historian exports" in page
    assert not [text for text in ("What if", "Lab sheets") if text in page]
