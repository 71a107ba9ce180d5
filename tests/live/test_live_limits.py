import asyncio
import io

import numpy as np
import pandas as pd
import pytest
from asyncua import ua
from playwright.sync_api import expect

import softgauge
from softgauge.core.errors import UserError
from softgauge.history.redating import Misdated
from tests.live.rig import SAMPLES, TAGS, listening, ok, samples, scanning, serving
from tests.live.test_live_opcua import OUTPUTS, PASSWORD, Plc, running

SENSOR, WARNINGS = "/sensors/density", "/sensors/density/warnings"


@pytest.fixture
def surge(simulated, plant):
    """Rows whose density is high from 100 to 200 and from 300 on, and low in between."""
    ordered = simulated[:3000].sort_values("feed_density")
    frame = plant[:400].copy()
    high = np.arange(400) // 100 % 2 == 1
    for tag in TAGS:
        noise = 1 + 0.001 * np.random.default_rng(0).standard_normal(400)
        frame[tag] = noise * np.where(high, ordered[tag][-300:].mean(), ordered[tag][:300].mean())
    return frame


@pytest.fixture
def toml(live_sensor, surge):
    estimate = live_sensor.predict(surge)["estimate"]
    return (
        f"[sensors.density]\nhigh = {(estimate[90] + estimate[190]) / 2:.2f}\nwarn_at = 0.5\ndeadband = 0.5\n"
    )


def standing(client):
    return [(bool(one["cleared_at"]), one["who"]) for one in ok(client.get(SENSOR))["warnings"]]


def acknowledge(client, by="Ana", **body):
    return client.post(f"{WARNINGS}/acknowledgement", params={"by": by}, json=body)


def test_a_warning_stands_until_it_has_cleared_and_is_acknowledged_by_name(folder, surge, toml):
    with serving(folder, toml) as client:
        ok(client.post(SAMPLES, json=samples(surge[:290])))
        assert standing(client) == [(True, "")]
        seen = ok(client.get(WARNINGS))[-1]["raised_at"]
        ok(client.post(SAMPLES, json=samples(surge[290:])))
        assert acknowledge(client, by=" ").status_code == 422
        assert len(ok(acknowledge(client, until=seen))) == 1
        assert standing(client) == [(False, "")], "the second warning has not been seen"
        assert len(ok(acknowledge(client, by="Ben"))) == 1
        assert ok(acknowledge(client)) == []
    with serving(folder, toml) as client:
        assert standing(client) == [(False, "Ben (this computer)")]
        assert 'softgauge_limit_warning{sensor="density"} 1.0' in client.get("/metrics").text
    with serving(folder) as client:  # The limit is no longer set.
        later = surge[:5].assign(time=surge["time"] + pd.Timedelta("4000s"))
        ok(client.post(SAMPLES, json=samples(later)))
        assert standing(client) == []
        assert [one["who"][:3] for one in ok(client.get(WARNINGS))] == ["Ana", "Ben"]
        assert "Ben (this computer)" in client.get(f"{SENSOR}/review.html").text


def test_restarts_and_resent_samples_change_no_warning(folder, surge, toml, live_sensor):
    with serving(folder, toml) as client:
        whole = ok(client.post(SAMPLES, json=samples(surge)))
        warnings = ok(client.get(WARNINGS))
    assert len(warnings) == 2
    predicted = live_sensor.predict(surge, high=warnings[0]["limit"], warn_at=0.5, deadband=0.5)
    assert [row["high_warning"] for row in whole] == list(predicted["high_warning"])
    (folder / "live").rename(folder / "before")
    rows = []
    for start in range(0, 400, 134):
        with serving(folder, toml) as client:
            for _ in range(2):
                answer = ok(client.post(SAMPLES, json=samples(surge[start : start + 134])))
            rows += answer
            client.served.rewrite(None)
            now = ok(client.get(WARNINGS))
            stored = pd.read_csv(io.StringIO(client.get(f"{SENSOR}/estimates.csv").text))
    assert now == warnings
    assert [row["high_warning"] for row in rows] == [row["high_warning"] for row in whole]
    assert list(stored.columns[-2:]) == ["high_probability", "high_warning"]
    np.testing.assert_allclose(stored["high_probability"], pd.DataFrame(whole)["high_probability"], atol=1e-4)


def test_warnings_move_with_their_rows_when_a_clock_was_wrong(folder, surge, toml):
    with serving(folder, toml) as client:
        ok(client.post(SAMPLES, json=samples(surge)))
        served = client.served
        (before,) = served.watch.standing
        shift = 1000 * served.sensor.period
        served.redate(Misdated.find(served.history, shift, served.sensor.period))
        assert served.watch.standing == [before._replace(raised=before.raised - shift)]


def test_a_published_warning_needs_its_limit(folder):
    toml = """timezone = "UTC"
        [opcua]
        url = "opc.tcp://127.0.0.1:1"
        security = "none"
        [sensors.density.publish]
        quality = "ns=2;s=Quality"
        low_warning = "ns=2;s=Low"
    """
    with pytest.raises(UserError, match="publishes low_warning, but has no low limit"), serving(folder, toml):
        pass


def test_a_published_warning_holds_while_the_rows_are_bad(
    folder, simulated, address_space, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", PASSWORD)
    monkeypatch.setitem(OUTPUTS, "high_probability", ua.VariantType.Float)
    monkeypatch.setitem(OUTPUTS, "high_warning", ua.VariantType.Boolean)
    plc = Plc(tmp_path, simulated.iloc[1000], address_space)

    async def published():
        return [
            await plc.nodes[name].read_value() for name in ("quality", "high_probability", "high_warning")
        ]

    async def scenario(scanner):
        async with await plc.build(), running(scanner.link):
            row = await scanner.tick(12)
            assert await published() == [192, pytest.approx(row.high_probability), True]
            for tag in TAGS:
                failed = ua.DataValue(ua.Variant(1.0), ua.StatusCode(ua.StatusCodes.BadSensorFailure))
                await plc.nodes[tag].write_value(failed)
            await scanner.tick(8)
            assert await published() == [0, pytest.approx(1, abs=0.01), True]
            assert scanner.served.latest.high_probability is None

    with scanning(folder, "[sensors.density]\nhigh = 5\n" + plc.config()) as scanner:
        asyncio.run(scenario(scanner))
        assert [warning.cleared for warning in scanner.served.watch.standing] == [None]


def test_a_forecast_and_its_probability_are_published(simulated, address_space, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", PASSWORD)
    monkeypatch.setitem(OUTPUTS, "high_probability", ua.VariantType.Float)
    frame = simulated[["time", *TAGS]][:1000]
    high = frame["flow_rate"].iloc[-1]
    softgauge.fit(frame, "flow_rate", ahead="5min", high=high, workers=1, out=tmp_path / "density")
    plc = Plc(tmp_path, simulated.iloc[1000], address_space)

    async def scenario(scanner):
        async with await plc.build(), running(scanner.link):
            row = await scanner.tick(12)
            assert 0 < row.high_probability < 1
            for name in "estimate", "high_probability":
                assert await plc.nodes[name].read_value() == pytest.approx(getattr(row, name))

    with scanning(tmp_path / "density", plc.config()) as scanner:
        asyncio.run(scenario(scanner))


def test_an_operator_sees_the_limit_and_acknowledges_its_warning(folder, surge, toml, browser):
    with listening(folder, toml) as client, browser.new_page(viewport={"width": 360, "height": 844}) as page:
        ok(client.post(SAMPLES, json=samples(surge[:190])))
        page.goto(str(client.base_url))
        form = page.locator("#warning-form")
        expect(form).to_contain_text("density may go above", timeout=20_000)
        expect(page.locator("#high-box")).to_contain_text("%")
        expect(page.locator("#trend line.dashed")).to_have_count(1)
        form.get_by_label("Your name").fill("<b>Ana</b>")
        form.get_by_role("button").click()
        expect(form).to_contain_text("Acknowledged by <b>Ana</b>", timeout=20_000)
        expect(form.get_by_role("button")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
