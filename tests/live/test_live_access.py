"""Tokens, HTTPS, and starting and stopping the real command."""

import ssl
import sys
from dataclasses import replace

import httpx
import pytest

from softgauge.connections.certificates import read_certificate
from softgauge.core.errors import UserError
from softgauge.live import service
from softgauge.live.config import Http
from softgauge.live.guard import read_tokens
from tests.live.rig import LABS, PATIENCE_S, command, lab, ok, process, serving

TOKENS = {
    "SOFTGAUGE_TOKEN_CONTROL_ROOM": "the-control-rooms-token",
    "SOFTGAUGE_READ_TOKEN_WALL": "the-wall-screens-token",
}


def test_a_token_has_a_name_and_may_be_read_only(folder, plant, monkeypatch):
    for variable, secret in TOKENS.items():
        monkeypatch.setenv(variable, secret)
    writer, reader = ({"authorization": f"Bearer {secret}"} for secret in TOKENS.values())
    with serving(folder) as client:
        ok(client.post(LABS, json=lab(plant, 0), headers=writer))
        ok(client.put(f"{LABS}/1?by=Ana", json=lab(plant, 0, 30.0), headers=writer))
        for path, methods in ok(client.get("/openapi.json"))["paths"].items():
            for method in methods.keys() - {"get"}:
                assert (
                    client.request(method, path.format(name="density", id=1), headers=reader).status_code
                    == 403
                )
        (stored,) = ok(client.get(LABS, headers=reader))
    assert [each["who"] for each in stored["trail"]] == ["control room", "Ana (control room)"]
    monkeypatch.setenv("SOFTGAUGE_TOKEN", TOKENS["SOFTGAUGE_READ_TOKEN_WALL"])
    with pytest.raises(UserError, match="same as another"):
        read_tokens(Http())


def test_beyond_loopback_only_a_setting_turns_encryption_off(tmp_path):
    """Nothing listens here."""
    assert service._with_certificate(Http(), [tmp_path]).certificate is None
    assert service._with_certificate(Http(host="plant.example", tls=False), [tmp_path]).certificate is None
    made = service._with_certificate(Http(host="plant.example"), [tmp_path]).certificate
    assert "plant.example" in str(read_certificate(made).extensions)
    assert (
        service._with_certificate(Http(host="plant.example"), [tmp_path / "other", tmp_path]).certificate
        == made
    )


def test_the_certificate_that_is_made_verifies_and_a_sensor_without_skill_is_named(folder, live_sensor):
    verdict = replace(live_sensor.verdict, grade="no skill", text="No skill: it does not beat the mean.")
    replace(live_sensor, verdict=verdict).save(folder)
    with command(folder, "[http]\ntls = true") as client:
        context = ssl.create_default_context(cafile=folder / "live" / "https-127.0.0.1.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        with httpx.Client(verify=context, trust_env=False) as secure:
            assert ok(secure.get(f"{client.base_url}sensors/density"))["proven"] is False
            with pytest.raises(httpx.TransportError):
                secure.get(client.base_url.copy_with(scheme="http"))
        client.process.kill()
        assert "no proven skill" in client.logs()[0]["message"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK" if sys.platform == "win32" else "SIGTERM"])
def test_each_way_of_asking_for_a_stop_gets_the_sign_off(folder, name):
    script = f"""if True:
        import signal
        from softgauge.cli.main import main
        from softgauge.live.scan import Scanner
        async def scan(*_): signal.raise_signal(signal.{name})
        async def sign_off(_): print("signed off")
        Scanner.scan, Scanner.sign_off, Scanner.period = scan, sign_off, 10**9
        main()"""
    with process("-c", script, "serve", folder, "--port", 0) as client:
        assert client.process.stdout.read() == "signed off\n"
        assert client.process.wait(PATIENCE_S) == 0


def test_a_log_that_nobody_reads_holds_nothing_up(folder, plant):
    with command(folder) as client:
        for row in range(30):  # As JSON, these notes overfill the pipe.
            ok(client.post(LABS, json=lab(plant, row) | {"note": "浓" * 500}, timeout=20))
