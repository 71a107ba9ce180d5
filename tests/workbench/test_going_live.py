"""Each fit has its own live settings, and the pages say what runs. The plant is a real OPC UA server."""

import pytest
from asyncua.crypto.permission_rules import User as Account
from asyncua.crypto.permission_rules import UserRole
from asyncua.sync import Server

from softgauge.history.reading import Presence
from softgauge.history.recorder import Recorder
from softgauge.workbench.fits import StoredFit, WorkerProcess
from softgauge.workbench.serving import Service
from tests.live.rig import free_port

READINGS = {"flow": 5300.0, "amps <i>": 53.0, "level": 20.0}
INPUTS = {f"tags-{tag.encode().hex()}": f"ns=2;s={tag}" for tag in READINGS}
PASSWORD = "made-up-secret"


class Accounts:
    def get_user(self, _server, username=None, password=None, certificate=None):
        return Account(role=UserRole.User) if username is None or password == PASSWORD else None


@pytest.fixture(scope="module")
def plant(address_space):
    server, url = Server(address_space), f"opc.tcp://127.0.0.1:{free_port()}"
    server.aio_obj.iserver.set_user_manager(Accounts())
    server.set_endpoint(url)
    space = server.register_namespace("urn:plant")
    for name, value in (READINGS | {"quality": 0.0, "estimate": 0.0, "in use": 192.0}).items():
        server.nodes.objects.add_variable(f"ns={space};s={name}", f"{space}:{name}", value).set_writable()
    with server:
        yield url


@pytest.fixture
def mapped(fitted, plant, monkeypatch):
    """Fit 1 is set up. A start is only noted, in `started`."""
    monkeypatch.setattr("os.environ", {})
    fitted.started = []
    monkeypatch.setattr(WorkerProcess, "start", lambda _, *arguments: fitted.started.append(arguments[-1]))
    settings = {"opcua.url": plant, "opcua.security": "none", ".timezone": "UTC"}
    fitted.posts(
        "/use/1/live", **settings, **INPUTS, **outputs(quality="ns=2;s=quality", estimate="ns=2;s=estimate")
    )
    return fitted


def outputs(**addresses):
    return {f"publish.{field}": address for field, address in addresses.items()}


def service(user, number):
    return Service(StoredFit(user.workspace, number))


def run_by_itself(served):
    """As `softgauge serve` leaves the folder, with this process in its place."""
    state = served.fit.sensor_folder / "live"
    state.mkdir()
    recorder = Recorder(state, served.fit.name)
    recorder.add_facts(active=served.fit.sensor_id)
    recorder.database.close()
    writes = [(field, address) for address, field in served.outputs().items()]
    Presence.of_this_process(f"http://127.0.0.1:{free_port()}/", writes).leave_in(state)


def test_another_fit_starts_from_the_mapping_and_leaves_its_file_alone(mapped):
    assert "The mapping works." in mapped.posts("/use/1/live/check", 200)
    first = service(mapped, 1).config.text()
    mapped.posts("/use/2/live", **{f"tags-{b'level'.hex()}": "ns=2;s=level"})
    assert "The mapping works." in mapped.posts("/use/2/live/check", 200)
    mapped.posts("/use/2/live", **outputs(quality="", estimate=""))
    assert service(mapped, 1).config.text() == first
    for number, name in (1, "live.toml"), (2, "live-2.toml"):
        assert f"--config {mapped.workspace.folder / name}" in mapped.sees(f"/use/{number}/live")
    assert service(mapped, 1).values()["http"] == service(mapped, 2).values()["http"]


def test_outputs_do_not_pass_to_a_fit_of_another_target(mapped):
    mapped.posts("/use/1/live/check", 200)
    other = service(mapped, 3)
    other.fit.asked["target"] = "P80"
    assert (other.outputs(), other.values()["opcua"]) == ({}, service(mapped, 1).values()["opcua"])
    assert other.free_port() != service(mapped, 1).values()["http"]["port"]


def test_a_running_service_keeps_its_settings_and_its_nodes(mapped):
    run_by_itself(first := service(mapped, 1))
    assert "Stop it to change them" in mapped.posts("/use/1/live", 422, **outputs(quality="", estimate=""))
    assert "outputs to the plant are estimate, quality" in mapped.sees("/use/1/live/status")
    assert "is live" not in mapped.sees("/use/1/live/status")  # Its page does not answer.
    assert "Live now" in mapped.sees("/fit/list")
    mapped.posts("/use/2/live", **INPUTS, **outputs(estimate="", quality="nsu=urn:plant;s=quality"))
    assert "Fit 1 is live, and writes to ns=2;s=quality" in mapped.posts("/use/2/live/start", 422)
    assert mapped.started == []

    (first.fit.sensor_folder / "live" / "service.json").unlink()
    assert "Was live" in mapped.sees("/fit/list")
    mapped.posts("/use/2/live/start", 200)
    assert mapped.started == ["2"]


def test_outputs_that_an_unknown_service_may_be_writing_need_a_second_word(mapped):
    mapped.posts("/use/1/live", **outputs(quality="ns=2;s=in use"))
    assert "Nothing was started" in mapped.posts("/use/1/live/start", 200)
    assert mapped.started == []
    assert "Same unit?" in mapped.posts("/use/1/live/start", 200, anyway="yes")
    assert mapped.started == ["1"]


def test_two_inputs_on_one_node_are_not_started(mapped):
    mapped.posts("/use/1/live", **{f"tags-{b'amps <i>'.hex()}": "nsu=urn:plant;s=flow"})
    assert "both read" in mapped.posts("/use/1/live/start", 200)
    assert mapped.started == []


def test_a_password_is_called_wrong_is_never_saved_and_goes_to_one_server(mapped, plant):
    assert "Take the login out" in mapped.posts(
        "/use/1/live", 422, **{"opcua.url": plant.replace("//", "//a:b@")}
    )
    mapped.posts("/use/1/live", **{"opcua.username": "me"})
    with service(mapped, 1).editing() as values:
        values["opcua"]["plain_password"] = True
    assert "Fill in Password" in mapped.posts("/use/1/live/browse", 422)
    mapped.posts("/use/1/live", **{"opcua.password": "mistyped"})
    assert "the password is wrong" in mapped.posts("/use/1/live/browse", 422)
    assert "the password is wrong" in mapped.posts("/use/1/live/check", 200)
    mapped.posts("/use/1/live", **{"opcua.password": PASSWORD})
    assert "flow" in mapped.posts("/use/1/live/browse", 200)
    mapped.sees("/use/1/live")
    assert PASSWORD not in mapped.html + mapped.sees("/use/1/live/config")
    mapped.posts("/use/2/live", **{"opcua.url": f"{plant}/other"})
    assert "Fill in Password" in mapped.posts("/use/2/live/browse", 422)


def test_what_is_missing_or_misshapen_is_named(fitted):
    assert "Fill in Server address" in fitted.posts("/use/1/live/browse", 422)
    fitted.posts(
        "/use/1/live", **{"opcua.url": f"opc.tcp://127.0.0.1:{free_port()}", "opcua.security": "none"}
    )
    assert "nothing listens there" in fitted.posts("/use/1/live/browse", 422)
    assert "Choose a node for each of the Inputs" in fitted.posts("/use/1/live/start", 422)
    for text in "[[opcua]]", "opcua.tags = 5", "sensors = [1]", "sensors.density-1.publish = 1", "http = 80":
        (fitted.workspace.folder / "live.toml").write_text(text)
        assert "must be a table" in fitted.sees("/use/1/live", 422)
        assert "must be a table" in fitted.posts("/use/1/live/check", 422)


def test_a_wrong_zone_is_put_on_its_control(mapped):
    mapped.posts("/use/1/live", **{".timezone": "Mars"})
    assert "Plant time zone: 'Mars' is not" in mapped.posts("/use/1/live/check", 422)
