"""Bad requests and settings are refused in plain words, and harm nothing."""

import json
from dataclasses import replace

import pytest

from softgauge.core.errors import UserError
from softgauge.core.times import SECOND
from softgauge.live.config import Http
from softgauge.live.guard import MOST_BYTES, read_tokens
from tests.live.rig import (
    LABS,
    SAMPLES,
    TONNAGE,
    add_challenger,
    assert_same,
    lab,
    ok,
    samples,
    scanning,
    serving,
)

JSON = {"content-type": "application/json"}
TOKEN = "a-token-for-this-test"


def test_refused_samples_change_nothing(folder, live_sensor, plant):
    rows = samples(plant[:40])
    good, time = rows[20], rows[21]["time"]
    cases = [
        ({"time": time, "values": {"flow_rate": float("nan")}}, 422, "finite number"),
        ({"time": time, "values": {"flow_rate": float("inf")}}, 422, "finite number"),
        ({"time": time, "values": {"flow_rate": 1e300}}, 422, "less than"),
        ({"time": time, "values": {"flow_rate": "12"}}, 422, "valid number"),
        ({"time": time}, 422, "values"),
        ({"time": "14/03/2025", "values": {}}, 422, "not an ISO time"),
        ({"time": "\ud800", "values": {}}, 422, "time"),
        ({"time": "2099-01-01T00:00:00", "values": {}}, 422, "future"),
        ({"time": "9999-01-01T00:00:00", "values": {}}, 422, "future"),
        ({"time": time + "+08:00", "values": {}}, 422, "has an offset"),
        (good | {"values": {"flow_rate": 1}}, 422, "two different samples"),
        (rows[5] | {"values": {"flow_rate": 1}}, 409, "differs"),
        ({"time": "2020-01-01T00:00:00", "values": {}}, 409, "is late"),
    ]
    with serving(folder) as client:
        estimates = ok(client.post(SAMPLES, json=rows[:20]))
        for bad, status, words in cases:
            response = client.post(SAMPLES, content=json.dumps([good, bad]), headers=JSON)
            assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
        for text in "[{", "{}", "[" * 100_000, b"\xff\xfe\x00", json.dumps([{}] * 50_001):
            assert client.post(SAMPLES, content=text, headers=JSON).status_code in (400, 422)
        assert client.post(SAMPLES, content=b" " * (MOST_BYTES + 1), headers=JSON).status_code == 413
        assert client.post(SAMPLES, content=iter([b" " * MOST_BYTES, b"[]"]), headers=JSON).status_code == 413
        assert "'flow_rate'" in client.post(SAMPLES, json=[{"time": time, "values": {"flow_rat": 1}}]).text
        assert "Did you mean 'density'" in client.post("/sensors/densty/samples", json=rows).json()["detail"]
        assert ok(client.post(SAMPLES, json=[])) == []
        estimates += ok(client.post(SAMPLES, json=rows[20:]))
    assert_same(estimates, live_sensor.predict(plant[:40]))


def test_null_is_a_bad_reading_and_tag_names_forgive_case(folder, plant):
    rows = samples(plant[:40].rename(columns={"flow_rate": " Flow_Rate"}))
    for row in rows[30:]:
        row["values"] = dict.fromkeys(row["values"])
    with serving(folder) as client:
        estimates = ok(client.post(SAMPLES, json=rows))
    assert estimates[29]["quality"] == "good"
    assert (estimates[-1]["quality"], estimates[-1]["estimate"]) == ("bad", None)


def test_other_sites_cannot_post_or_read(folder, plant):
    with serving(folder) as client:
        body = lab(plant, 0)
        for origin in "https://other.example", "null", "http://127.0.0.1:81":
            assert client.post(LABS, json=body, headers={"origin": origin}).status_code == 403
        assert (
            client.post(LABS, content=json.dumps(body), headers={"content-type": "text/plain"}).status_code
            == 415
        )
        assert client.post(LABS, content=json.dumps(body)).status_code == 415
        assert client.get(LABS, headers={"host": "other.example"}).status_code == 403
        assert ok(client.get(LABS)) == []
        ok(client.post(LABS, json=body, headers={"origin": "http://127.0.0.1"}))
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]


def test_a_token_guards_all_data(folder, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_TOKEN", TOKEN)
    with serving(folder) as client:
        paths = [path for path in ok(client.get("/openapi.json"))["paths"] if path != "/health"]
        assert "/sensors/{name}/samples" in paths
        for path in paths:
            assert client.get(path.format(name="density", id=1, to="folder")).status_code == 401
        assert client.get(LABS, headers={"authorization": "Bearer wrong"}).status_code == 401
        assert ok(client.get(LABS, headers={"authorization": f"Bearer {TOKEN}"})) == []
        assert ok(client.get("/health")) == {"status": "ok"}


def test_a_sender_that_falls_silent_turns_the_page_bad(folder, plant):
    with serving(folder) as client:
        ok(client.post(SAMPLES, json=samples(plant[:20])))
        assert ok(client.get("/sensors"))[0]["estimate"]
        client.scanner.estimate(None, client.served.fed_at + 121 * SECOND)
        (shown,) = ok(client.get("/sensors"))
    assert (shown["estimate"], shown["reason"]) == (None, "no sample has come for over 2min")


def test_any_address_but_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("SOFTGAUGE_TOKEN", raising=False)
    assert read_tokens(Http()) == []
    for host in "0.0.0.0", "", "::", "plant.example":
        with pytest.raises(UserError, match="SOFTGAUGE_TOKEN"):
            read_tokens(Http(host=host))
    monkeypatch.setenv("SOFTGAUGE_TOKEN", "short")
    with pytest.raises(UserError, match="at least 16"):
        read_tokens(Http())


OPC = '[opcua]\nurl = "opc.tcp://127.0.0.1:1"\n'
MAPPED = 'tags = { pump_current = "i=1", pump_frequency = "i=2", flow_rate = "i=3" }\n'


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (OPC + MAPPED, "no `opcua.server_certificate=`"),
        (OPC + 'security = "none"', "'pump_current', which has no address"),
        (OPC + 'security = "none"\n' + MAPPED.replace("i=1", "Pump.Current"), "not an OPC UA node id"),
        (OPC + MAPPED + 'username = "sensor"', "SOFTGAUGE_OPCUA_PASSWORD"),
        (OPC + 'password = "hunter2"', "holds a secret"),
        (OPC + '[opcua.tags]\npassword = "hunter2"', "holds a secret"),
        (OPC.replace("//", "//me:hunter2@"), "holds a secret"),
        (OPC + MAPPED + '[sensors.density.publish]\nestimate = "i=4"', "quality, which is required"),
        (OPC + MAPPED + '[sensors.density.publish]\nquality = "i=3"', "also used elsewhere"),
        (OPC + MAPPED + '[sensors.density.lab]\nvalue = "i=4"', "needs the sampling time"),
        ('[mqtt]\nhost = "127.0.0.1"\n' + MAPPED.replace("i=1", "pump/+"), "not a single MQTT topic"),
        ("[sensors.densty]", "Did you mean 'density'"),
        ('retenton = "1d"', "Did you mean 'retention'"),
        ('retention = "forever"', "not a duration"),
        (TONNAGE.replace("solids_sg = 2.7", ""), "solids_sg, which is required"),
    ],
)
def test_mistakes_in_the_configuration(folder, toml, words):
    with pytest.raises(UserError, match=words) as refusal, scanning(folder, toml):
        pass
    assert "hunter2" not in str(refusal.value)


def test_a_refusal_over_http_spells_its_settings(folder, live_sensor, plant):
    add_challenger(folder, replace(live_sensor, target="another"))
    with serving(folder) as client:
        converted = client.post(LABS, json=lab(plant, 0, 1.25) | {"unit": "pulp_sg"})
        swapped = client.post("/sensors/density/swap", json={"to": "challenger"})
    assert "Add [sensors.NAME.tonnage] for density." in converted.json()["detail"]
    assert swapped.json()["detail"].endswith("another --state.")
