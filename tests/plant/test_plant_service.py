"""A plant in service gives what `predict` gives, whatever happens to the service."""

import asyncio
import datetime as dt
import io
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softgauge
from softgauge.core.times import DAY, LONG_AGO, MINUTE, NEVER, SECOND
from softgauge.live import versions
from tests.archives import Recording
from tests.live.rig import add_challenger, checked, health, ok, samples, scanning, serving
from tests.live.test_live_opcua import running
from tests.live.test_live_scan import Memory
from tests.plant.conftest import PLANT_TOML, thickener

OUTPUTS = "flocculant_gpt", "dry_tph", "dosed"
TAGS = ["current", "speed", "level", "flocculant_kgh"]
LINK = '[mqtt]\nhost = "127.0.0.1"\n[mqtt.tags]\n' + "".join(f'{tag} = "{tag}"\n' for tag in TAGS)


def stored(client, name):
    return pd.read_csv(io.BytesIO(client.get(f"/sensors/{name}/estimates.csv").content))


def assert_as_predicted(client, folder, frame):
    expected = softgauge.predict(folder, frame)
    for name in OUTPUTS:
        rows = stored(client, name)
        assert list(rows.reason) == list(expected.estimates[f"{name}_reason"])
        columns = [name, f"{name}_lower", f"{name}_upper"]
        np.testing.assert_allclose(rows[["estimate", "lower", "upper"]], expected.estimates[columns], 1e-5)
    assert list(stored(client, "dry_tph").high_warning) == list(expected.estimates.dry_tph_high_warning)
    for name, totals in expected.totals.groupby("output"):
        served = pd.DataFrame(ok(client.get(f"/sensors/{name}/totals")))
        np.testing.assert_allclose(served[["tonnes", "lower"]], totals[["total", "lower"]], 1e-5)
        assert list(served.unit) == list(totals.unit)


@settings(max_examples=3)
@given(st.lists(st.tuples(st.sampled_from(["density", "feed", "restart"]), st.integers(1, 150)), min_size=6))
def test_senders_in_any_order_and_restarts_give_predicts_rows(folder, frame, tmp_path_factory, steps):
    folder = shutil.copytree(folder, tmp_path_factory.mktemp("run") / "thickener")
    rows = samples(frame)
    sent = {"density": 0, "feed": 0}
    steps = iter(steps)
    for _ in range(3):
        with serving(folder) as client:
            for name, count in steps:
                if name == "restart":
                    break
                ok(client.post(f"/sensors/{name}/samples", json=rows[sent[name] :][:count]))
                sent[name] += count
    with serving(folder) as client:
        assert [each["name"] for each in ok(client.post("/samples", json=rows))][2:] == list(OUTPUTS)
        assert_as_predicted(client, folder, frame)


@pytest.mark.parametrize("flow", ["level", "flow"])  # The density's input, and a tag that no sensor reads.
def test_a_flow_is_checked_in_service_as_it_is_from_files(folder, frame, flow):
    (folder / "plant.toml").write_text(PLANT_TOML.replace("feed,", f"{flow},"))
    frame.loc[150:190, flow] = frame[flow][150]
    frame.loc[260:262, flow] *= 1.8
    for part in frame[:170], frame[170:]:
        with serving(folder) as client:
            ok(client.post("/samples", json=samples(part)))
    with serving(folder) as client:
        assert_as_predicted(client, folder, frame)
        assert f"frozen or impossible: {flow}" in set(stored(client, "dry_tph").reason)


def test_what_an_output_had_not_stored_is_calculated_again(folder, frame):
    rows = samples(frame)
    with serving(folder) as client:
        ok(client.post("/samples", json=rows[:150]))
    shutil.copytree(folder / "live", folder.parent / "earlier")
    with serving(folder) as client:
        ok(client.post("/samples", json=rows[150:250]))
    shutil.rmtree(folder / "live")  # As after a power cut that only the sensors' commits survived.
    shutil.copytree(folder.parent / "earlier", folder / "live")
    with serving(folder) as client:
        for locked in "density/live", "live/calculated/dry_tph":
            with closing(sqlite3.connect(folder / locked / "history.sqlite")) as other, other:
                other.execute("BEGIN IMMEDIATE")
                for served in client.scanner.streams:  # Spares the wait for the lock.
                    served.recorder.problems["written"] = "locked"
                ok(client.post("/samples", json=rows[250:300] if locked == "density/live" else rows[300:]))
                assert health(client.scanner) == "degraded"
        client.scanner.calculate()
        assert_as_predicted(client, folder, frame)


def test_an_output_says_why_it_does_not_speak_for_the_present(folder, frame):
    with serving(folder) as client:
        ok(client.post("/sensors/density/samples", json=samples(frame[:60])))
        assert ok(client.get("/sensors/dry_tph"))["reason"].startswith("feed: no sample has come")
        ok(client.post("/sensors/feed/samples", json=samples(frame[:60], "Z")))
        assert "have a zone" in ok(client.get("/sensors/dry_tph"))["reason"]
        client.scanner.calculated[2].history.database.execute("ALTER TABLE tonnes RENAME TO lost")
        assert ["unread" in row for row in ok(client.get("/overview"))["rows"]].count(True) == 1
        client.scanner.calculated[2].history.database.execute("ALTER TABLE lost RENAME TO tonnes")
        assert client.post("/sensors/dry_tph/labs", json={}).status_code == 409
        assert "None of the values" in client.post("/samples", json=samples(frame[["time", "flow"]])).text
    shutil.rmtree(folder / "density/live")
    with serving(folder) as client:
        ok(client.post("/sensors/density/samples", json=samples(frame[:30])))
        assert "ahead of that of density" in ok(client.get("/sensors/dosed"))["reason"]


def test_a_swap_to_another_period_counts_no_time_twice(folder):
    frame = thickener(900)
    slower = softgauge.fit(frame, "density", inputs=["current"], period="2min", recipe="ridge", workers=1)
    add_challenger(folder / "density", slower)
    rows = samples(frame.assign(flocculant_kgh=6.0))
    with serving(folder) as client:
        ok(client.post("/samples", json=rows[:100]))
        versions.swap(client.served, "challenger", None, "", "test")
        ok(client.post("/samples", json=rows[100:201]))
        shifts = [total for total in ok(client.get("/sensors/dosed/totals")) if total["kind"] == "shift"]
        assert sum(total["tonnes"] for total in shifts) == pytest.approx(6 * 201 / 60)
        assert len(stored(client, "dry_tph")) == 151


def test_a_review_has_every_output_with_its_totals_and_each_sensor_s_changes(
    folder, frame, softgauge_command
):
    with serving(folder) as client:
        ok(client.post("/samples", json=samples(frame)))
        ok(client.post("/sensors/feed/maintenance", json={"at": str(frame.time[50]), "note": "impeller"}))
        assert "Total (kg)" in softgauge_command("review", str(folder))
    assert "impeller" in (folder / "live/review.html").read_text("utf-8").split("Changes of feed")[1]
    report = softgauge.review(folder).review
    assert [totals.grade for totals in report.totals] == ["not proven", "measured"]  # It had no results.
    assert [trend.name for trend in report.trends] == ["density", "feed", *OUTPUTS]
    reviewed = [total.amount for totals in report.totals for total in totals.periods]
    np.testing.assert_allclose(reviewed, softgauge.predict(folder, frame).totals.total, 1e-5)


def test_an_outputs_tag_hides_no_outage_and_a_wrong_clock_loses_nothing(folder, frame):
    link = Memory()
    link.connected()
    readings = iter(frame[TAGS].to_dict("records"))

    def scans(count, tags=TAGS):
        for _ in range(count):
            link.values = {tag: value for tag, value in next(readings).items() if tag in tags}
            asyncio.run(scanner.tick())
        return dry.present

    with scanning(folder, LINK, link, scan_s=60) as scanner:
        dry = scanner.calculated[1]
        scans(20)
        scanner.pace.time += 20 * DAY
        scans(20)
        scanner.pace.time -= 20 * DAY
        assert scans(20).quality == "good"
        rows = dry.history.rows(LONG_AGO, NEVER)
        assert set(np.diff([row.time for row in rows])) == {MINUTE}
        assert len(rows) == 60
        tonnes = sum(slot[2] for slot in dry.history.slots(LONG_AGO))
        assert tonnes == pytest.approx(sum(row.estimate or 0 for row in rows) / 60)
        assert scans(3, ["flocculant_kgh"]).reason.startswith("density: memory has no good value")


def test_an_output_is_published_over_opc_ua_and_an_outage_loses_no_tonne(folder, frame, address_space):
    fields = "estimate", "quality", "shift_total", "high_warning"
    publish = "[sensors.dry_tph.publish]\n" + "".join(f'{field} = "ns=1;s={field}"\n' for field in fields)
    frame = frame[:90]
    (folder / "plant.toml").write_text(PLANT_TOML.replace("490", "1"))

    async def scenario(scanner, rows):
        written = {}
        async with running(scanner.link):
            for row in rows:
                scanner.pace.time = int(frame.time[row].timestamp() - 60) * SECOND
                server.set_clock(times[row])
                for tag in TAGS:
                    server.do(server.nodes[tag].write_value(float(frame[tag][row])))
                await scanner.tick()
                await scanner._filling
                written[row] = {field: server.do(server.nodes[field].read_value()) for field in fields}
            await scanner.sign_off()
        return written

    times = [time.to_pydatetime().replace(tzinfo=dt.UTC) for time in frame.time]
    with Recording(address_space) as server:
        for tag in TAGS:
            server.record(tag, zip(times, frame[tag].tolist(), strict=True))
        for field in fields:
            server.do(server.add(field).set_writable())
        for rows in range(20), range(81, 90):  # It starts again with a row of the slower sensor.
            with scanning(folder, server.toml(*TAGS) + publish, scan_s=60) as scanner:
                written = asyncio.run(scenario(scanner, rows))
            assert server.do(server.nodes["quality"].read_value()) == 0
        report = asyncio.run(checked(folder, server.toml(*TAGS) + publish))
    assert "shift_total -> ns=1;s=shift_total" in report
    assert "The mapping works" in report
    expected = softgauge.predict(folder, frame).estimates.dry_tph
    assert written[81]["quality"] == 0
    assert written[89] == pytest.approx(
        {"estimate": expected[89], "quality": 192, "shift_total": expected.sum() / 60, "high_warning": 1}
    )


@pytest.mark.parametrize(
    ("toml", "finding"),
    [
        (LINK.replace("flocculant_kgh =", "flocculant ="), "no tag of"),
        (LINK + '[sensors.flocculant_gpt]\npublish = {quality = "q", day_total = "t"}', "total = true"),
        (LINK + '[sensors.dosed]\npublish = {quality = "q", low_warning = "w"}', "no low limit"),
        ("[sensors.dosed]\nmax_correction = 1", "is a calculated output"),
        ("[sensors.dose]\nhigh = 1", "Did you mean 'dosed'"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(folder, toml, finding):
    assert finding in asyncio.run(checked(folder, toml))
