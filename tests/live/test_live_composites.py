"""A sensor that was fitted on composites takes live results as such."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import softgauge
from softgauge.core.times import MINUTE
from softgauge.live.config import LabTag
from softgauge.live.entries import LabWatcher
from tests.live.rig import LABS, SAMPLES, assert_same, lab, listening, ok, samples, serving

QUICK = {"recipe": "ridge", "budget": "quick", "workers": 1}


def composites(frame):
    means = frame.groupby(frame["time"].dt.ceil("4min"))["feed_density"].mean()
    return means[1:-1].reset_index()


def fitted(simulated, sheet, **options):
    return softgauge.fit(
        simulated[:600].drop(columns="feed_density"), "feed_density", lab=sheet, **QUICK | options
    )


@pytest.fixture(scope="module")
def live_sensor(simulated):
    return fitted(simulated, composites(simulated[:600]), composite="4min")


def test_a_result_without_a_span_counts_as_it_does_in_a_file(folder, live_sensor, plant):
    sheet, rows = composites(plant[:100])[1:2], samples(plant[:130])
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        assert ok(client.post(LABS, json=lab(sheet, 0)))["span"] == "4min"
        expected = live_sensor.predict(plant[:130], sheet, "1min")[100:]
        assert_same(ok(client.post(SAMPLES, json=rows[100:])), expected)
        assert ok(client.post(LABS, json=lab(plant, 120) | {"span": "0s"}))["span"] == "0s"
        assert ok(client.put(f"{LABS}/2", json=lab(plant, 120, 33.0)))["span"] == "0s"
        for row, span in (121, None), (122, "0s"):
            watcher = LabWatcher(client.served, LabTag(value="result", sampled_at="taken", span=span))
            for _ in range(2):
                watcher.look({"result": 33.0, "taken": rows[row]["time"]}, client.served.now)
        assert [each.span // MINUTE for each in client.served.history.labs()] == [4, 0, 4, 0]


def test_start_and_end_columns_give_the_span(simulated):
    sheet = composites(simulated[:600]).rename(columns={"time": "End"})
    sheet.insert(0, "Start", sheet["End"] - pd.Timedelta("4min"))
    sheet.loc[3, "Start"] += pd.Timedelta("1min")
    assert fitted(simulated, sheet).origin.lab_span == 4 * MINUTE


def test_retraining_on_grab_samples_keeps_the_span(folder, plant):
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:300])))
        for row in range(20, 300, 20):
            ok(client.post(LABS, json=lab(plant, row) | {"span": "0s"}))
    assert softgauge.load(softgauge.retrain(folder, workers=1).folder).origin.lab_span == 4 * MINUTE


def test_the_form_starts_from_the_span_and_returns_to_it(folder, plant, browser):
    with listening(folder) as client, browser.new_page() as page:
        page.goto(str(client.base_url))
        for row, span in enumerate(["0s", "4min"]):
            expect(page.locator("[name=span]")).to_have_value("4min")
            page.get_by_label("Sampled at").fill(lab(plant, 6 * row)["sampled_at"][:16])
            page.get_by_label("Value").fill("33")
            page.locator("[name=span]").select_option(span)
            page.get_by_text("Enter result").click()
            expect(page.locator("#labs tr")).to_have_count(row + 1)
        assert [each["span"] for each in ok(client.get(LABS))] == ["0s", "4min"]
