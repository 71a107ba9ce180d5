"""What a served sensor learns from lab results, and keeps."""

import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest

from softgauge.core.samples import LabResults
from softgauge.core.times import MINUTE
from softgauge.historian.read import read_samples
from tests.live.rig import LABS, SAMPLES, assert_same, lab, ok, samples, serving

STATUS = "/sensors/density"


def run(client, plant, start, stop, every=30):
    """Each result is entered ten rows after its sampling."""
    rows = []
    for row in range(start, stop, every):
        rows += ok(client.post(SAMPLES, json=samples(plant[row : row + every])))
        ok(client.post(LABS, json=lab(plant, row + every - 10)))
    return rows


def expected(sensor, plant, stop, **options):
    results = plant[["time", "feed_density"]][20:stop:30]
    return sensor.predict(plant[:stop], results, "91s", **options)


@pytest.mark.parametrize("lost", ["old samples", "lessons"])
def test_what_was_learned_outlives_the_snapshot_and_the_limit_on_replay(
    folder, live_sensor, plant, monkeypatch, lost
):
    monkeypatch.setattr("softgauge.live.estimator.REPLAYED_SAMPLES", 600)
    plant["feed_density"] += 0.5 * (plant["flow_rate"] - plant["flow_rate"].mean()) / plant["flow_rate"].std()
    with serving(folder) as client:
        run(client, plant, 0, 1500)
    with closing(sqlite3.connect(folder / "live/history.sqlite")) as database, database:
        database.execute("DELETE FROM snapshot")
        if lost == "lessons":  # As in a history from before there were any.
            database.execute("DELETE FROM lessons")
        else:
            database.execute("DELETE FROM samples WHERE time < ?", (plant["time"][800].value,))
    with serving(folder) as client:
        assert_same(run(client, plant, 1500, 1590), expected(live_sensor, plant, 1590)[1500:])


@pytest.mark.parametrize("meanwhile", ["nothing", "a restart", "the snapshot is lost"])
def test_a_late_result_is_learned_from_the_rows_that_it_was_sampled_in(
    folder, live_sensor, plant, monkeypatch, meanwhile
):
    monkeypatch.setattr("softgauge.live.served._SNAPSHOT_SAMPLES", (1, 1))
    monkeypatch.setattr("softgauge.correction.features._BLOCK_ROWS", 20)
    monkeypatch.setattr("softgauge.correction.correction._BUFFER_ROWS", (300, 300))
    with ExitStack() as stack:
        run(client := stack.enter_context(serving(folder)), plant, 0, 600)
        if meanwhile == "the snapshot is lost":
            monkeypatch.setattr("softgauge.live.served.ServedSensor.stop", lambda _: None)
            client.served.history.database.execute("DELETE FROM snapshot")
        if meanwhile != "nothing":
            stack.close()
            client = stack.enter_context(serving(folder))
        ok(client.post(LABS, json=lab(plant, 335) | {"span": "5min"}))
        rows = run(client, plant, 600, 660)
    monkeypatch.undo()
    results = plant[["time", "feed_density"]].iloc[[*range(20, 660, 30), 335]]
    available, spans = results.time + pd.Timedelta("91s"), [0] * (len(results) - 1) + [5 * MINUTE]
    available[335] = plant.time[600]
    sampled, available = (each.dt.as_unit("ns").astype(int) for each in (results.time, available))
    given = LabResults.of(sampled, results.feed_density, available, spans=spans)
    whole = live_sensor.replay(read_samples(plant[:660]), given)
    assert not any(each.rejection for each in whole.outcomes)
    np.testing.assert_allclose([each["estimate"] for each in rows], whole.estimate[600:], atol=1e-5)


def test_while_the_history_cannot_be_read_estimates_go_on(folder, live_sensor, plant, monkeypatch):
    def refuse_reads(action, table, *_):
        unread = action == sqlite3.SQLITE_READ and table in ("snapshot", "samples", "labs") and broken
        return sqlite3.SQLITE_DENY if unread else sqlite3.SQLITE_OK

    monkeypatch.setattr("softgauge.live.served._SNAPSHOT_SAMPLES", (1, 1))
    monkeypatch.setattr("softgauge.correction.features._BLOCK_ROWS", 20)
    with serving(folder) as client:
        rows = ok(client.post(SAMPLES, json=samples(plant[:600])))
        ok(client.post(LABS, json=lab(plant, 100)))
        broken = True
        client.served.history.database.set_authorizer(refuse_reads)
        rows += ok(client.post(SAMPLES, json=samples(plant[600:610])))
        assert ok(client.get("/health")) == {"status": "degraded"}
        refusal = client.get(LABS)
        assert (refusal.status_code, "cannot be read" in refusal.text) == (507, True)
        broken = False
        rows += ok(client.post(SAMPLES, json=samples(plant[610:620])))
        assert ok(client.get("/health")) == {"status": "ok"}
        assert ok(client.get(LABS))[0]["status"] == "applied"
    assert_same(rows, live_sensor.predict(plant[:620], plant.loc[[100], ["time", "feed_density"]], "5000s"))


def test_a_note_on_a_result_changes_nothing_that_was_learned_from_it(folder, live_sensor, plant, monkeypatch):
    monkeypatch.setattr("softgauge.correction.correction._BUFFER_ROWS", (60, 60))
    with serving(folder) as client:
        run(client, plant, 0, 150)
        ok(client.post(f"{LABS}/1/confirmation", json={}))
        ok(client.put(f"{LABS}/1", json=lab(plant, 20) | {"note": "dried twice"}))
        rows = run(client, plant, 150, 210)
        history = client.served.history
        assert (history.lab(1).status, history.trail(1)[-1].note) == ("applied", "dried twice")
        assert history.is_confirmed(1)
    assert_same(rows, expected(live_sensor, plant, 210)[150:])


def test_the_verdict_grows_with_the_results_and_the_page_asks_for_samples(folder, plant):
    with serving(folder) as client:
        run(client, plant, 0, 120)
        assert "needs at least 4 more" in ok(client.get(STATUS))["in_service"]["next_step"]
        run(client, plant, 120, 420)
        assert "on 14 results" in ok(client.get(STATUS))["in_service"]["verdict"]
        ok(client.post(LABS, json=lab(plant, 415, 1.28)))
        ok(client.post(SAMPLES, json=samples(plant[420:425])))
        assert "whether the last result was true" in ok(client.get(STATUS))["sample_now"]


def test_the_correction_can_be_switched_off(folder, live_sensor, plant):
    with serving(folder, "[sensors.density]\nmax_correction = 0") as client:
        rows = run(client, plant, 0, 150)
    np.testing.assert_allclose(
        [row["estimate"] for row in rows], live_sensor.predict(plant[:150])["estimate"], atol=1e-4
    )
    assert_same(rows, expected(live_sensor, plant, 150, max_correction=0))
