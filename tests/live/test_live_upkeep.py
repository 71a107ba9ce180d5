"""The drift alarm, retraining, swapping and rolling back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from softgauge import fit, retrain, review
from softgauge.core.errors import UserError
from tests.live.rig import (
    LABS,
    SAMPLES,
    TONNAGE,
    add_challenger,
    assert_same,
    lab,
    ok,
    samples,
    serving,
    until,
)

SWAP, STATUS = "/sensors/density/swap", "/sensors/density"
ACKNOWLEDGE = f"{STATUS}/drift/acknowledgement"


def run(client, plant, lab_every):
    for start in range(0, len(plant), lab_every):
        ok(client.post(SAMPLES, json=samples(plant[start : start + lab_every])))
        ok(client.post(LABS, json=lab(plant, start + lab_every // 2)))


def test_lab_errors_raise_the_alarm_which_stands_until_it_is_acknowledged(folder, live_sensor, plant):
    plant = plant[:700].assign(feed_density=live_sensor.predict(plant[:700]).estimate)
    plant.loc[300:, "feed_density"] += 0.25 * live_sensor.profile.typical
    with serving(folder) as client:
        run(client, plant[:300], 30)
        assert client.post(ACKNOWLEDGE, json={}, params={"by": "Ana"}).status_code == 409
        run(client, plant[300:600], 30)
        assert "above the uncorrected estimate" in " ".join(ok(client.get(STATUS))["drift"])
        assert 'softgauge_drift_alarm{sensor="density"} 1.0' in client.get("/metrics").text
        ok(client.post(f"{STATUS}/maintenance", json={"at": plant.time[599].isoformat()}))
        ok(client.post(SAMPLES, json=samples(plant[600:650])))
    with serving(folder) as client:
        assert "above the uncorrected estimate" in " ".join(ok(client.get(STATUS))["drift"])
        assert "by name" in client.post(ACKNOWLEDGE, json={}).json()["detail"]
        first, again = (ok(client.post(ACKNOWLEDGE, json={}, params={"by": "Ana"})) for _ in range(2))
        assert first == again
        assert (first["who"], first["at"]) == ("Ana (this computer)", plant.time[649].isoformat())
        assert "above the uncorrected estimate" in first["note"]
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[650:])))
        assert ok(client.get(STATUS))["drift"] == []
        (acknowledgement,) = client.served.history.changes("acknowledgement")
        assert acknowledgement.time == plant.time[649].value
    kinds = [change.kind for change in review(folder).review.changes]
    assert kinds == ["alarm", "maintenance", "acknowledgement"]


def test_a_swap_starts_warm_outlasts_a_restart_and_rolls_back(folder, live_sensor, other_sensor, plant):
    rows, results = samples(plant[:400]), plant.loc[[50], ["time", "feed_density"]]
    old, new = (each.predict(plant[:400], results, "500s") for each in (live_sensor, other_sensor))
    with serving(folder, TONNAGE) as client:
        for to in "challenger", "previous", "folder":
            assert client.post(SWAP, json={"to": to}).status_code == 409
        ok(client.post(SAMPLES, json=rows[:100]))
        ok(client.post(LABS, json=lab(plant, 50)))
        add_challenger(folder, other_sensor)
        ok(client.post(SWAP, json={"to": "challenger"}))
        assert_same(ok(client.post(SAMPLES, json=rows[100:200])), new[100:200])
    with serving(folder, TONNAGE) as client:
        assert_same(ok(client.post(SAMPLES, json=rows[200:300])), new[200:300])
        ok(client.post(SWAP, json={"to": "previous"}))
        assert_same(ok(client.post(SAMPLES, json=rows[300:])), old[300:])
        shift = ok(client.get(f"{STATUS}/totals"))[0]
        assert shift["measured_s"] + shift["uncertain_s"] == 4000


def test_a_refitted_folder_goes_in_at_the_next_start_with_its_extra_tag(
    folder, live_sensor, other_sensor, plant
):
    other_sensor.save(folder)
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:100])))
    live_sensor.save(folder)
    with serving(folder) as client:
        estimates = ok(client.post(SAMPLES, json=samples(plant[100:200])))
        assert_same(estimates[50:], live_sensor.predict(plant[:200])[150:])
        assert ok(client.get(STATUS))["events"][0]["kind"] == "swap"
        ok(client.post(SWAP, json={"to": "previous"}))
    with serving(folder) as client:
        assert len(ok(client.get(STATUS))["inputs"]) == 2


def test_a_challenger_learns_what_has_changed_and_is_judged_on_unseen_results(folder, plant):
    plant["feed_density"] = 33 + (plant.pump_frequency - plant.pump_frequency.mean()) * -8
    with serving(folder) as client:
        run(client, plant[:200], 20)
        with pytest.raises(UserError, match="too few for a network"):
            retrain(folder)
        run(client, plant[200:], 10)
        contest = retrain(folder, workers=1)
        assert len(contest.test.measured) == 58
        assert contest.since == plant.time[2425].isoformat()
        assert contest.test["challenger"].rmse < contest.test["in service"].rmse
        assert (contest.folder / "report.html").exists()
        old = ok(client.get(STATUS))["sensor"]["id"]
        assert ok(client.post(SWAP, json={"to": "challenger"}))["id"] != old


def just_after(plant, row):
    return lab(plant, row) | {"sampled_at": (plant.time[row] + pd.Timedelta("4s")).isoformat()}


def test_the_alarm_judges_a_result_by_the_row_that_the_correction_does(folder, live_sensor, plant):
    plant["feed_density"] += 0.25 * live_sensor.profile.typical
    with serving(folder) as client:
        for start in range(0, 400, 50):  # Each result is sampled as the data stops, so no row follows it.
            ok(client.post(SAMPLES, json=samples(plant[start : start + 30])))
            ok(client.post(LABS, json=just_after(plant, start + 29)))
        assert "above the uncorrected estimate" in " ".join(ok(client.get(STATUS))["drift"])


@pytest.mark.parametrize("trouble", ["results between rows", "codes for no value"])
def test_a_contest_scores_the_estimates_that_were_served(folder, plant, trouble):
    plant, rows = plant[:800].copy(), np.arange(9, 800, 10)
    if trouble == "codes for no value":
        plant.loc[740:770, "flow_rate"] = -9999
    with serving(folder) as client:
        served = pd.DataFrame(ok(client.post(SAMPLES, json=samples(plant))))
        for row in rows:
            ok(client.post(LABS, json=(just_after if trouble == "results between rows" else lab)(plant, row)))
    test = retrain(folder, workers=1).test
    errors = test.estimates["in service"] - test.measured.values
    rows = rows[plant.time[rows] < plant.time[799]] if trouble == "results between rows" else rows
    expected = (served.estimate - plant.feed_density)[rows].dropna()
    assert len(errors) > 10
    np.testing.assert_allclose(errors, expected[-len(errors) :], atol=1e-4)


def test_a_swap_names_its_sensor_and_asking_twice_changes_nothing(folder, live_sensor, other_sensor, plant):
    with serving(folder) as client:
        run(client, plant[:400], 20)
        ok(client.post(LABS, json=lab(plant, 201, 3.3)))
        first = ok(client.get(STATUS))["sensor"]["id"]
        add_challenger(folder, other_sensor)
        offer = ok(client.get(f"{STATUS}/candidates/challenger"))
        assert offer["comparison"]["table"]["title"].startswith("21 test results")
        assert client.post(SWAP, json={"to": "challenger", "id": "0" * 12}).status_code == 409
        asked = {"to": "challenger", "id": offer["id"], "reason": "New ore."}
        assert [ok(client.post(SWAP, json=asked, params={"by": "Ana"}))["id"] for _ in "12"] == [
            offer["id"]
        ] * 2
        assert not ok(client.get(STATUS))["challenger"]
        for again in {"id": first}, {"id": first}, {}:
            assert ok(client.post(SWAP, json={"to": "previous"} | again))["id"] == first
        back, put_in = ok(client.get(STATUS))["events"]
        assert (put_in["who"], put_in["note"].endswith("New ore.")) == ("Ana (this computer)", True)
        assert back["note"].startswith(f"Sensor {first}")
        assert ok(client.post(SWAP, json={"to": "previous", "id": offer["id"]}))["id"] == offer["id"]


def test_the_same_swap_asked_for_twice_at_once_is_done_once(folder, other_sensor, plant):
    challenger = add_challenger(folder, other_sensor)
    with serving(folder) as client, ThreadPoolExecutor(4) as pool:
        ok(client.post(SAMPLES, json=samples(plant[:50])))
        asked = {"to": "challenger", "id": challenger}
        answers = pool.map(lambda _: ok(client.post(SWAP, json=asked))["id"], range(4))
        assert list(answers) == [asked["id"]] * 4
        assert len(ok(client.get(STATUS))["events"]) == 1


def test_retraining_is_started_over_http_and_its_comparison_is_kept(simulated, plant, tmp_path, monkeypatch):
    def retrained():
        assert ok(client.post(f"{STATUS}/retrain", json={}))["state"] == "running"
        return until(lambda: (run := ok(client.get(STATUS))["retraining"])["state"] != "running" and run)

    priorities = []  # Given in earnest, a low one would have this test wait for every other.
    monkeypatch.setattr("psutil.Process.nice", lambda _, priority: priorities.append(priority))
    fit(simulated[:600], "feed_density", recipe="ridge", workers=1).save(tmp_path / "density")
    with serving(tmp_path / "density") as client:
        run(client, plant[:50], 10)
        assert retrained()["message"].startswith("The history has 5 lab results")
        run(client, plant[50:600], 10)
        assert ok(client.get(STATUS))["retraining"] is None
        done = retrained()
        assert done["state"] == "done", done
        assert ok(client.get(f"{STATUS}/candidates/challenger"))["comparison"]["verdict"] == done["message"]
    assert len(priorities) == 2


def test_a_review_reports_what_was_served(folder, plant, softgauge_command):
    plant = plant[:900].drop(range(300, 390)).reset_index(drop=True)
    rows, served = np.arange(15, 780, 30), []
    with serving(folder, TONNAGE) as client:
        with pytest.raises(UserError, match="no estimates yet"):
            review(folder)
        for start in range(0, len(plant), 30):
            served += ok(client.post(SAMPLES, json=samples(plant[start : start + 30])))
            if start + 15 in rows:
                ok(
                    client.post(
                        LABS, json=lab(plant, start + 15) | {"note": "<b>x</b>"}, params={"by": "Ana"}
                    )
                )
        days = [each for each in ok(client.get(f"{STATUS}/totals")) if each["kind"] == "day"]
        page = client.get(f"{STATUS}/review.html").text
    served, found = pd.DataFrame(served), review(folder).review
    then, measured = served.loc[rows], plant.feed_density[rows]
    assert found.test["with_lab"].rmse == pytest.approx(np.sqrt(((then.estimate - measured) ** 2).mean()))
    assert found.coverage == pytest.approx(measured.between(then.lower, then.upper).mean())
    assert found.good_share == pytest.approx((served.quality == "good").sum() / 900)
    assert found.time["no data"] == 900 * 10**9
    assert found.tonnes == pytest.approx(sum(each["tonnes"] for each in days))
    assert [each.who for each in found.entries] == ["Ana (this computer)"] * len(rows)
    assert not found.changes
    assert "&lt;b&gt;x" in page
    assert len(review(folder, last="30min").review.results) == 5
    assert "Skill: the sensor beats" in softgauge_command("review", "density", "--out", "june.html")
    assert "ends in .html" in softgauge_command("review", "density", "--out", "density/sensor.json", code=2)
    (mine := folder / "mine.html").write_text("Mine.", encoding="utf-8")
    assert "would be lost" in softgauge_command("review", "density", "--out", "density/mine.html", code=2)
    assert mine.read_text(encoding="utf-8") == "Mine."


@pytest.mark.parametrize(("change", "least", "most"), [(0, -0.01, 0.01), (-0.5, -0.6, -0.2)])
def test_a_review_shows_a_gain_moving_as_the_lab_says(wandering_sensor, plant, tmp_path, change, least, most):
    wandering_sensor.save(folder := tmp_path / "density")
    steps = np.where(np.arange(1200) // 30 % 2, 2.0, -2.0)  # Slow moves could as well be a drifting bias.
    plant = plant[:1200].assign(pump_current=plant.pump_current[:1200] + steps)
    plant["feed_density"] = wandering_sensor.predict(plant).estimate + change * steps
    with serving(folder) as client:
        run(client, plant, 30)
    current = next(each for each in review(folder).review.gains if each.tag == "pump_current")
    assert least < current.gains[-1] - current.fitted < most
