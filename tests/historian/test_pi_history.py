"""A live.toml as data, against a stand-in for PI Web API. No real server has been tried."""

import socket

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import softgauge
from softgauge.connections.certificates import read_certificate
from softgauge.core.errors import UserError
from softgauge.historian.write import is_bad_nan
from tests.archives import at, pi_web_api

TIMEOUT = {"Name": "I/O Timeout", "Value": 246, "IsSystem": True}


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    with pi_web_api(tmp_path_factory.mktemp("pi")) as server:
        server.points["FT 1&2.PV"] = [(at(n / 8), float(n)) for n in range(-5, 100)]
        server.units["FT 1&2.PV"] = "m3/h"
        yield server


@pytest.fixture
def read(pi, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_PI_PASSWORD", "the-pi-password")

    def read(tags='flow = "FT 1&2.PV"', change=("", "")):
        (tmp_path / "live.toml").write_text((pi.table + tags).replace(*change), encoding="utf-8")
        return softgauge.read(tmp_path / "live.toml", start="2025-03-01", end="2025-03-01")

    return read


@pytest.mark.parametrize("most", [150_000, 13])
def test_every_value_comes_once_whatever_the_cap_on_rows(pi, read, monkeypatch, most):
    monkeypatch.setattr(pi, "most", most)
    frame = read()
    assert frame["flow"].tolist() == list(range(100))
    assert frame["time"].tolist() == [at(n / 8) for n in range(100)]
    assert frame.attrs["units"] == {"flow": "m3/h"}


def test_states_and_doubtful_values(pi, read):
    pi.points["A"] = [(at(0), 1.5), (at(1), TIMEOUT, {"Good": False}), (at(2), 9, {"Questionable": True})]
    pi.points["B"] = [
        (at(-9000), {"Name": "Duty", "Value": 0, "IsSystem": False}),
        (at(1), {"Name": "Standby", "Value": 1, "IsSystem": False}),
        (at(2), TIMEOUT),
    ]
    frame = read('amps = "A"\npump = "B"')
    assert is_bad_nan(frame["amps"].to_numpy()).tolist() == [False, True, True]
    assert frame["pump"].tolist() == ["Duty", "Standby", "Bad"]


def test_an_error_within_an_answer_is_not_taken_for_its_end(pi, read):
    pi.points["A"] = [(at(0), 1.5), (at(1), None, {"Errors": [{"Message": ["The archive is offline."]}]})]
    with pytest.raises(UserError, match="The archive is offline"):
        read('amps = "A"')


def test_without_a_user_name_the_sign_in_is_negotiated(read, tmp_path, monkeypatch):
    """Over NTLM, with an account from a file. Windows' own accounts and Kerberos are not tried."""
    (tmp_path / "accounts").write_text("PLANT:reader:the-windows-password", encoding="utf-8")
    monkeypatch.setenv("NTLM_USER_FILE", str(tmp_path / "accounts"))
    assert len(read(change=('username = "reader"', ""))) == 100
    monkeypatch.delenv("NTLM_USER_FILE")
    with pytest.raises(UserError, match="refused the login"):
        read(change=('username = "reader"', ""))


def test_a_certificate_as_windows_exports_it_is_trusted(pi, read):
    (pi.folder / "pi.cer").write_bytes(read_certificate(pi.folder / "pi.pem").public_bytes(Encoding.DER))
    assert len(read(change=("pi.pem", "pi.cer"))) == 100


def test_a_server_that_hangs_or_is_gone_is_named(pi, read, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        elsewhere = f":{pi.server_port}/", f":{mute.getsockname()[1]}/"
        with monkeypatch.context() as patch:
            patch.setattr("softgauge.historian.server.TIMEOUT_S", 0.1)
            with pytest.raises(UserError, match="it does not answer"):
                read(change=elsewhere)
    with pytest.raises(UserError, match="nothing listens there"):
        read(change=elsewhere)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("server_certificate", "#"), "its certificate is not trusted"),
        (("pi.pem", "absent.pem"), "Cannot load a certificate"),
        (("https:", "http:"), "could read the password"),
        (("https://", ""), "Write it like"),
        (("/piwebapi", "/other"), "404"),
        (('"reader"', '"other"'), "refused the login"),
        (("FT 1", "FT 7"), "PI Point not found"),
        (('server = "MILL"', ""), "pi.server, which is required"),
    ],
)
def test_mistakes(read, change, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(change=change)
    assert "the-pi-password" not in str(refusal.value)
