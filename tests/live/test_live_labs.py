"""Lab results, maintenance events and clocks."""

from dataclasses import replace

import pandas as pd
import pytest

from softgauge.core.errors import UserError
from softgauge.core.times import HOUR
from softgauge.sensor.sensor import Sensor
from tests.live.rig import LABS, SAMPLES, TONNAGE, assert_same, lab, ok, samples, serving


def test_a_result_is_corrected_and_withdrawn_with_a_trail(folder, live_sensor, plant):
    rows, plain = samples(plant[:130]), live_sensor.predict(plant[:130])
    value = round(plain.estimate[50] + 1, 1)
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        id = ok(client.post(LABS, json=lab(plant, 50, value - 2)))["id"]
        assert ok(client.post(LABS, json=lab(plant, 50, value - 2)))["id"] == id
        assert client.post(LABS, json=lab(plant, 50, value)).status_code == 409
        assert ok(client.post(SAMPLES, json=rows[100:110]))[0]["estimate"] < plain.estimate[100] - 0.1
        ok(client.put(f"{LABS}/{id}", json=lab(plant, 50, value) | {"note": "misread"}))
    with serving(folder) as client:
        results = pd.DataFrame({"time": plant.time[[50]], "feed_density": value})
        expected = live_sensor.predict(plant[:120], results, "1min")[110:]
        assert_same(ok(client.post(SAMPLES, json=rows[110:120])), expected)
        assert [(each["value"], each["status"]) for each in ok(client.get(LABS))] == [(value, "applied")]
        ok(client.delete(f"{LABS}/{id}"))
        assert_same(ok(client.post(SAMPLES, json=rows[120:])), plain[120:])
        assert ok(client.get(LABS)) == []
        (stored,) = ok(client.get(LABS, params={"withdrawn": True}))
        assert client.delete(f"{LABS}/99").status_code == 404
    trail = [(each["kind"], each["value"], each["note"]) for each in stored["trail"]]
    assert trail == [("lab", value - 2, ""), ("correction", value, "misread"), ("withdrawal", None, "")]


def test_a_mistyped_result_is_rejected_and_maintenance_clears_the_bias(folder, live_sensor, plant):
    rows = samples(plant[:130])
    plain = replace(live_sensor, maintenance=(plant.time[105].value,)).predict(plant[:130])
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        ok(client.post(LABS, json=lab(plant, 40, 330.0)))
        ok(client.post(LABS, json=lab(plant, 50, plain.estimate[50] + 1)))
        assert client.post(LABS, json={"sampled_at": "2099-01-01T00:00", "value": 30}).status_code == 422
        assert "330 was rejected" in ok(client.post(SAMPLES, json=rows[100:110]))[0]["reason"]
        assert [each["status"] for each in ok(client.get(LABS))] == ["rejected", "applied"]
        ok(client.post("/sensors/density/maintenance", json={"at": rows[105]["time"], "note": "impeller"}))
    with serving(folder) as client:
        assert_same(ok(client.post(SAMPLES, json=rows[110:])), plain[110:])


def test_a_marcy_reading_converts(folder, plant):
    with serving(folder, TONNAGE) as client:
        stored = ok(client.post(LABS, json=lab(plant, 0, 1.2329) | {"unit": "pulp_sg"}))
        assert client.post(LABS, json=lab(plant, 1, 30.0) | {"unit": "pulp_sg"}).status_code == 422
    assert stored["value"] == pytest.approx(30, abs=0.01)
    assert stored["trail"][0]["note"] == "entered as 1.2329 pulp_sg"


def test_zoned_and_unzoned_times_are_never_mixed(folder, plant):
    with serving(folder) as client:
        assert ok(client.post(SAMPLES, json=samples(plant[:9], "+08:00")))[0]["time"].endswith(
            "00:20:00+00:00"
        )
    with serving(folder) as client:
        assert "has no offset" in client.post(LABS, json=lab(plant, 5)).json()["detail"]
    with serving(folder, 'timezone = "Australia/Perth"') as client:
        ok(client.post(LABS, json=lab(plant, 5)))
        assert ok(client.post(SAMPLES, json=samples(plant[9:10])))[0]["time"].endswith("08:21:30+08:00")
        assert ok(client.get(LABS))[0]["status"] == "applied"


def test_a_zone_that_is_added_later_may_move_the_rows(folder, live_sensor, plant):
    grid = replace(live_sensor.cleaner.grid, period=2 * HOUR, origin=0)
    replace(live_sensor, cleaner=replace(live_sensor.cleaner, grid=grid)).save(folder)
    rows = samples(plant[:12].assign(time=pd.date_range("2025-02-01", periods=12, freq="1h")), "Z")
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:7]))
    with serving(folder, 'timezone = "Europe/Berlin"') as client:
        times = [each["time"][11:] for row in rows[7:] for each in ok(client.post(SAMPLES, json=[row]))]
    assert times == ["08:00:00+01:00", "10:00:00+01:00", "12:00:00+01:00"]


def test_a_result_ahead_of_the_newest_row_waits_and_counts_as_in_predict(folder, live_sensor, plant):
    times = plant.time[[50, 70, 90]] + pd.to_timedelta([4, 8, 35], "s").to_numpy()
    results, estimates = pd.DataFrame({"time": times, "feed_density": [31.0, 36.0, 33.0]}), []
    for start, (row, time, value) in zip((0, 51, 71), results.itertuples(), strict=True):
        with serving(folder) as client:
            estimates += ok(client.post(SAMPLES, json=samples(plant[start : row + 1])))
            stored = ok(client.post(LABS, json={"sampled_at": time.isoformat(), "value": value}))
            assert stored["status"] == "waiting"
    with serving(folder) as client:
        estimates += ok(client.post(SAMPLES, json=samples(plant[91:110])))
        assert [each["status"] for each in ok(client.get(LABS))] == ["applied"] * 3
    assert_same(estimates, live_sensor.predict(plant[:110], results, "0"))


def test_results_that_turn_out_to_come_from_a_stuck_lab_are_listed_as_rejected(folder, plant):
    value = plant.feed_density[50:130].mean()
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:50])))
        for row in range(50, 130, 10):
            ok(client.post(LABS, json={"sampled_at": plant.time[row].isoformat(), "value": value}))
            ok(client.post(SAMPLES, json=samples(plant[row : row + 10])))
        assert {lab["status"] for lab in ok(client.get(LABS))} == {"rejected"}


def test_a_zone_cannot_be_added_to_an_unzoned_history(folder, plant):
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:9])))
    with pytest.raises(UserError, match="without a zone"), serving(folder, 'timezone = "Europe/Berlin"'):
        pass


def test_a_repeated_hour_needs_its_offset(folder):
    def sample(time):
        return [{"time": time, "values": {"flow_rate": 400}}]

    with serving(folder, 'timezone = "Europe/Berlin"') as client:
        assert "clock change" in client.post(SAMPLES, json=sample("2025-10-26T02:30:00")).text
        for time in "2025-10-26T02:30:00+02:00", "2025-10-26T02:30:00+01:00":
            assert [each["time"] for each in ok(client.post(SAMPLES, json=sample(time)))] == [time]


def test_a_correction_keeps_the_typed_unit_in_view_and_revives_nothing(folder, plant):
    with serving(folder, TONNAGE) as client:
        stored = ok(client.post(LABS, json=lab(plant, 0, 1.2329) | {"unit": "pulp_sg"}))
        assert (stored["typed"], stored["typed_unit"]) == (1.2329, "pulp_sg")
        assert (
            "entered as 1.2329 pulp_sg" in client.put(f"{LABS}/1", json=lab(plant, 0, 1.25)).json()["detail"]
        )
        assert ok(client.put(f"{LABS}/1", json=lab(plant, 0, 31.0)))["typed"] is None
        noted = [ok(client.put(f"{LABS}/1", json=lab(plant, 0, 31.0) | {"note": "dried"})) for _ in range(2)]
        assert [[change["note"] for change in each["trail"][2:]] for each in noted] == [["dried"]] * 2
        ok(client.delete(f"{LABS}/1", params={"by": "Ana"}))
        refusal = client.put(f"{LABS}/1", json=lab(plant, 0, 32.0))
        assert (refusal.status_code, "withdrawn by Ana" in refusal.text) == (409, True)
        assert ok(client.get(LABS)) == []


def test_two_events_in_one_minute_are_both_kept_and_clear_earlier_results(folder, plant):
    rows = samples(plant[:120])
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        for row in 50, 70:
            ok(client.post(LABS, json=lab(plant, row)))
        ok(client.post(SAMPLES, json=rows[100:110]))
        for note in "impeller", "flow meter", "impeller":
            ok(client.post("/sensors/density/maintenance", json={"at": rows[60]["time"], "note": note}))
        status = ok(client.get("/sensors/density"))
    assert [each["note"] for each in status["events"]] == ["flow meter", "impeller"]
    assert [each["status"] for each in status["labs"]] == ["applied", "cleared"]


def test_a_composite_reaches_the_sensor_with_its_span_and_keeps_it(folder, plant):
    with serving(folder) as client:
        assert ok(client.post(LABS, json=lab(plant, 90) | {"span": "10min"}))["span"] == "10min"
        assert client.post(LABS, json=lab(plant, 90, 30.0) | {"span": "10min"}).status_code == 409
        assert client.post(LABS, json=lab(plant, 91) | {"span": "a shift"}).status_code == 422
        assert ok(client.put(f"{LABS}/1", json=lab(plant, 90, 33.0)))["span"] == "10min"
        replayed, _ = client.served.estimator.replay(client.served.history, None)
    assert replayed.sensor.correction.waiting.spans.tolist() == [HOUR // 6]


def test_a_grab_sample_and_a_composite_that_end_together_are_two_results(folder, live_sensor, plant):
    rows, plain = samples(plant[:130]), live_sensor.predict(plant[:130]).estimate
    grab, composite = lab(plant, 90, plain[90] + 1), lab(plant, 90, plain[80] + 0.5) | {"span": "4min"}
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        assert [ok(client.post(LABS, json=result))["id"] for result in (grab, composite) * 2] == [1, 2, 1, 2]
        ok(client.post(SAMPLES, json=rows[100:110]))
        ok(client.put(f"{LABS}/2", json=composite | {"value": plain[80] + 0.6}))
        ok(client.post(SAMPLES, json=rows[110:120]))
        stored = ok(client.get(LABS))
        assert {(result["sampled_at"], result["status"]) for result in stored} == {
            (grab["sampled_at"], "applied")
        }
        assert stored[0]["estimate"] != stored[1]["estimate"]
        ok(client.delete(f"{LABS}/2"))
    with serving(folder) as client:
        results = pd.DataFrame({"time": plant.time[[90]], "feed_density": grab["value"]})
        expected = live_sensor.predict(plant[:130], results, "100s")[120:]
        assert_same(ok(client.post(SAMPLES, json=rows[120:])), expected)


def test_a_confirmation_passes_on_that_one_result(folder, plant, monkeypatch):
    confirmed = []
    monkeypatch.setattr(Sensor, "confirm", lambda _, state, sampled: confirmed.append(sampled) or state)
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:100])))
        for result in lab(plant, 50, 1.15), lab(plant, 90, 12.0) | {"span": "4min"}, lab(plant, 90, 11.0):
            ok(client.post(LABS, json=result))
        ok(client.post(SAMPLES, json=samples(plant[100:110])))
        ok(client.post(f"{LABS}/3/confirmation", json={}))
        history = client.served.history
        assert [lab.id for lab in history.labs() if lab.sampled in confirmed] == [3]
        assert [history.is_confirmed(id) for id in (1, 2, 3)] == [False, False, True]


def test_a_withdrawn_maintenance_event_leaves_no_trace_in_the_estimates(folder, live_sensor, plant):
    rows, maintenance = samples(plant[:140]), "/sensors/density/maintenance"
    results = plant.loc[[50], ["time"]].assign(feed_density=plant.feed_density[50] + 1.5)
    expected = live_sensor.predict(plant[:140], results, "500s")
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=rows[:100]))
        ok(client.post(LABS, json=lab(plant, 50, results.feed_density[50])))
        id = ok(client.post(maintenance, json={"at": rows[99]["time"], "note": "wrong pump"}))["id"]
        assert ok(client.post(SAMPLES, json=rows[100:110]))[-1]["estimate"] < expected.estimate[109] - 0.1
        assert client.delete(f"{maintenance}/1").status_code == 404
        assert [ok(client.delete(f"{maintenance}/{id}"))["id"] for _ in range(2)] == [id, id]
        assert_same(ok(client.post(SAMPLES, json=rows[110:120])), expected[110:120])
    with serving(folder) as client:
        assert_same(ok(client.post(SAMPLES, json=rows[120:])), expected[120:])
        status = ok(client.get("/sensors/density"))
        assert (status["events"], status["labs"][0]["status"]) == ([], "applied")
        assert [event.kind for event in client.served.history.events_since(0)][1:] == [
            "maintenance",
            "withdrawal",
        ]


@pytest.mark.parametrize(
    ("entered", "toml", "sampled"),
    [("", "", "+08:00"), ("+08:00", "", ""), ("", 'timezone = "Etc/GMT-8"', "")],
)
def test_the_first_sample_decides_how_times_are_written(folder, plant, entered, toml, sampled):
    with serving(folder) as client:
        for row in 5, 6:
            ok(client.post(LABS, json={"sampled_at": plant.time[row].isoformat() + entered, "value": 33.0}))
        ok(client.delete(f"{LABS}/2"))
    with serving(folder, toml) as client:
        estimates = ok(client.post(SAMPLES, json=samples(plant[:20], sampled)))
        (result,) = ok(client.get(LABS))
    assert (result["sampled_at"], result["status"]) == (estimates[5]["time"], "applied")
