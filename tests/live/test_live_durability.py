"""Killed processes, full disks, and the stored format."""

import random
import sqlite3
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest

from softgauge.core.errors import UserError
from softgauge.history import recorder, schema
from softgauge.history.reading import StateFolder
from softgauge.history.schema import NotStored
from softgauge.slurry import dry_tph
from tests.live.rig import LABS, SAMPLES, TONNAGE, assert_same, command, lab, ok, process, samples, serving

VERSION_1 = (Path(__file__).parent / "history-v1.sql").read_text(encoding="utf-8")
VERSION_2 = f"{VERSION_1} {schema._TO_2} PRAGMA user_version = 2;"


def tonnes(client):
    return sum(each["tonnes"] for each in ok(client.get("/sensors/density/totals")) if each["kind"] == "day")


def expected_tonnes(expected, plant):
    return dry_tph(expected.estimate, plant.flow_rate[: len(expected)], 2.7).sum() / 360


def test_kills_under_load_lose_no_result_and_count_no_tonne_twice(folder, live_sensor, plant):
    rows, chance = samples(plant), random.Random(0)
    requests = []
    for start in range(0, 500, 5):
        requests += [(SAMPLES, rows[start : start + 5]), (LABS, lab(plant, start + 2))]
    done, estimates = 0, []
    for last in False, False, False, True:
        with command(folder, TONNAGE) as client:
            assert len(ok(client.get(LABS))) >= done // 2
            kill_at = done + chance.randint(20, 60)
            try:
                for path, body in requests[done:]:
                    if done == kill_at and not last:
                        threading.Timer(chance.uniform(0, 0.02), client.process.kill).start()
                    answer = ok(client.post(path, json=body))
                    estimates += answer if path == SAMPLES else []
                    done += 1
            except httpx.TransportError:
                assert not last
            if last:
                stored, total = ok(client.get(LABS)), tonnes(client)
    assert [each["value"] for each in stored] == list(plant.feed_density[2:500:5])
    expected = live_sensor.predict(plant[:500], plant.loc[2:500:5, ["time", "feed_density"]], "30s")
    assert_same(estimates, expected)
    assert total == pytest.approx(expected_tonnes(expected, plant), rel=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process's files")
def test_on_a_full_disk_estimates_go_on_and_a_result_is_refused(folder, live_sensor, plant):
    rows = samples(plant[:400])
    with command(folder, TONNAGE) as client:
        estimates = ok(client.post(SAMPLES, json=rows[:100]))
        service = psutil.Process(client.process.pid)
        usual = service.rlimit(psutil.RLIMIT_FSIZE)
        service.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
        estimates += ok(client.post(SAMPLES, json=rows[100:200]))
        assert ok(client.post(SAMPLES, json=rows[100:200])) == estimates[100:]
        assert client.post(LABS, json=lab(plant, 150, 30.0)).status_code == 507
        assert ok(client.get("/health")) == {"status": "degraded"}
        assert 'softgauge_storage_ok{sensor="density"} 0.0' in client.get("/metrics").text
        service.rlimit(psutil.RLIMIT_FSIZE, usual)
        estimates += ok(client.post(SAMPLES, json=rows[200:]))
        assert ok(client.get("/health")) == {"status": "ok"}
        client.process.terminate()
        assert client.process.wait(60) == 0
        assert sum("cannot be written" in each["message"] for each in client.logs()) == 1
    expected = live_sensor.predict(plant[:400])
    assert_same(estimates, expected)
    with serving(folder, TONNAGE) as client:
        assert ok(client.get(LABS)) == []
        assert tonnes(client) == pytest.approx(expected_tonnes(expected, plant), rel=1e-6)


def test_a_disk_that_stays_full_costs_old_rows_but_no_tonnes(folder, live_sensor, plant, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_WAITING", 50)
    rows = samples(plant[:900])
    with serving(folder, TONNAGE) as client:
        database = client.served.recorder.database
        database.execute("PRAGMA max_page_count = 1")
        ok(client.post(SAMPLES, json=rows[:800]))
        assert "full" in client.served.recorder.problems["written"]
        assert len(client.served.recorder.samples) == 50
        database.execute("PRAGMA max_page_count = 100000")
    with serving(folder, TONNAGE) as client:
        expected = live_sensor.predict(plant[:900])
        assert_same(ok(client.post(SAMPLES, json=rows[800:])), expected[800:])
        assert tonnes(client) == pytest.approx(expected_tonnes(expected, plant), rel=1e-6)


def test_a_stop_on_a_full_disk_spends_its_reserve_or_says_what_is_lost(folder, plant):
    rows, reserve = samples(plant[:900]), folder / "live" / "reserve"

    def fill_the_disk(client, freed):
        def judge(action, *_):
            return (
                sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_INSERT and not freed() else sqlite3.SQLITE_OK
            )

        client.served.recorder.database.set_authorizer(judge)

    with serving(folder) as client:
        fill_the_disk(client, freed=lambda: not reserve.exists())
        assert client.post(SAMPLES, json=rows[:100]).headers["softgauge-stored"] == "false"
    with ExitStack() as stack:
        client = stack.enter_context(serving(folder))
        assert len(client.served.history.rows(0, 2**62)) == 100
        client.served.recorder.database.execute("PRAGMA max_page_count = 1")
        ok(client.post(SAMPLES, json=rows[100:]))
        with pytest.raises(NotStored, match=f"{rows[100]['time']} to {rows[-1]['time']} are lost.*Make room"):
            stack.close()


def test_the_reserve_takes_the_room_that_there_is_and_says_when_it_is_short(
    folder, plant, monkeypatch, caplog
):
    room, reserve = 6_000_000, folder / "live" / "reserve"
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=room - reserve.stat().st_size))
    with serving(folder) as client:
        assert reserve.stat().st_size == 3_000_000
        assert ok(client.get("/health")) == {"status": "degraded"}
        assert "nearly full" in ok(client.get("/sensors"))[0]["reserve"]
        assert caplog.text.count("no full reserve") == 1
        room = 20_000_000
        ok(client.post(SAMPLES, json=samples(plant[:2])))
        assert (reserve.stat().st_size, ok(client.get("/health"))["status"]) == (8_000_000, "ok")
    reserve.write_bytes(b"cut short by a kill")
    with serving(folder):
        assert reserve.stat().st_size == 8_000_000


def test_a_locked_history_is_not_called_a_full_disk(folder, plant):
    with serving(folder) as client, closing(sqlite3.connect(folder / "live" / "history.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        refusal = client.post(LABS, json=lab(plant, 0))
        assert (refusal.status_code, "Close the other program" in refusal.text) == (503, True)
        other.rollback()
        client.scanner.estimate(None, client.served.fed_at + 1)
        assert ok(client.get("/health")) == {"status": "ok"}
        ok(client.post(LABS, json=lab(plant, 0)))


@pytest.mark.parametrize("alone", [True, False])
def test_one_sample_dated_a_year_ahead_costs_nothing(folder, live_sensor, plant, alone):
    rows = samples(plant[:200])
    stray = rows[100] | {"time": rows[100]["time"].replace("2025", "2026")}
    with serving(folder) as client:
        batches = [rows[:100], [stray], [stray]] if alone else [[*rows[:100], stray]]
        estimates = [each for batch in batches for each in ok(client.post(SAMPLES, json=batch))]
    with serving(folder) as client:
        estimates += ok(client.post(SAMPLES, json=rows[100:]))
    assert_same(estimates, live_sensor.predict(plant[:200]))


def test_a_true_gap_is_taken_with_the_next_sample_and_expires_nothing(folder, live_sensor, plant):
    plant = plant[:200].copy()
    plant.loc[100:, "time"] += pd.Timedelta(days=365)
    rows = samples(plant)
    with serving(folder) as client:
        estimates = ok(client.post(SAMPLES, json=rows[:101]))
    with serving(folder) as client:
        estimates += ok(client.post(SAMPLES, json=rows[101:]))
    assert_same(estimates, live_sensor.predict(plant))
    for retention, kept in ("180d", 200), ("25min", 151), ("20min", 121):
        with serving(folder, f'retention = "{retention}"') as client:
            assert len(client.served.history.rows(0, 2**62)) == kept


def restore(folder, script):
    (folder / "live").mkdir()
    with closing(sqlite3.connect(folder / "live" / "history.sqlite")) as database:
        database.executescript(script)


def test_a_version_1_history_resumes(folder, live_sensor, plant):
    restore(folder, VERSION_1)
    stored = pd.DataFrame({"time": pd.date_range("2025-02-01", periods=4, freq="10s")})
    stored = stored.assign(pump_current=[98.0, 99.0, 98.5, 98.0], pump_frequency=39.0, flow_rate=385.0)
    results = pd.DataFrame({"time": stored.time[[1]], "feed_density": 33.5})
    with serving(folder, TONNAGE) as client:
        assert [(each["value"], len(each["trail"])) for each in ok(client.get(LABS))] == [(33.5, 2)]
        assert tonnes(client) == pytest.approx(1.25)
        estimates = ok(client.post(SAMPLES, json=samples(stored)))
    assert [each["estimate"] for each in estimates[:3]] == [33.0, 33.0, 33.0]
    assert_same(estimates[3:], live_sensor.predict(stored, results, "20s")[3:])


@pytest.mark.parametrize(("version", "script"), [(1, VERSION_1), (2, VERSION_2)], ids=["1", "2"])
def test_only_the_service_migrates_and_readers_get_the_same_records_before_and_after(folder, version, script):
    def read():
        with StateFolder.of(folder, None).reading() as history:
            (version,) = history.database.execute("PRAGMA user_version").fetchone()
            return version, history.labs(), history.trail(1), history.rows(0, 2**62), history.slots(0)

    restore(folder, script)
    before = read()
    schema.connect(folder / "live", write=True).close()
    assert (before[0], read()) == (version, (schema.VERSION, *before[1:]))


def test_the_migration_finds_what_version_1_kept_in_notes(folder):
    swap = "3, 'swap', 0, 0, 0, 'Sensor a (previous) replaced b.', NULL, NULL, NULL, NULL"
    restore(
        folder,
        f"""{VERSION_1} UPDATE events SET note = 'misread; entered as 1.267 pulp_sg' WHERE id = 2;
            INSERT INTO events VALUES ({swap})""",
    )
    with serving(folder) as client:
        assert client.served.history.lab(1)[-2:] == (1.267, "pulp_sg")
        assert client.served.history.fact("rolled_back") is True


def test_a_maintenance_event_of_version_2_can_be_withdrawn(folder):
    event = "3, 'maintenance', 0, 0, 0, 'impeller', NULL, NULL, NULL, NULL, 'Ana', 0"
    restore(folder, f"{VERSION_2} INSERT INTO events VALUES ({event})")
    with serving(folder) as client:
        assert ok(client.delete("/sensors/density/maintenance/3"))["who"] == "Ana"
        assert ok(client.get("/sensors/density"))["events"] == []


def test_a_newer_history_is_refused(folder):
    restore(folder, f"PRAGMA user_version = {schema.VERSION + 1}")
    with pytest.raises(UserError, match="newer softgauge"), serving(folder):
        pass


def test_one_service_at_a_time(folder):
    with serving(folder), pytest.raises(UserError, match="Another service"), serving(folder):
        pass


def test_serving_needs_no_training_code(folder, plant):
    block = "import sys; sys.modules.update(numba=None, lightgbm=None, optuna=None, sklearn=None)"
    script = f"{block}; from softgauge.cli.main import main; main()"
    with process("-c", script, "serve", folder, "--port", 0) as client:
        assert len(ok(client.post(SAMPLES, json=samples(plant[:5])))) == 5
