"""The first step, with history from a server in place of an export."""

import pytest

from tests.archives import Recording, at
from tests.live.rig import until
from tests.workbench.user import User


@pytest.fixture(scope="module")
def server(address_space):
    with Recording(address_space) as server:
        server.record("flow", [(at(60 * row), 50.0 + row % 7) for row in range(300)])
        yield server


@pytest.fixture
def user(tmp_path, server):
    user = User(tmp_path)
    user.adds("live.toml", f'timezone = "Australia/Perth"\n{server.toml("flow")}'.encode())
    return user


def outcome(user):
    return until(lambda: "Stop" not in (text := user.sees("/data/fetch")) and text)


def test_the_history_becomes_an_export_in_the_plants_zone(user):
    assert "Connection files" in user.sees("/data")
    user.posts("/data/fetch", config="live.toml", start="", end="")
    assert "needs a first time" in outcome(user)
    user.posts("/data/fetch", config="live.toml", start="2025-03-01 09:00", end="2025-03-01")
    assert "Added live 2025-03-01 0900 to 2025-03-01 1259.parquet." in outcome(user)
    assert "240 rows" in user.sees("/data/read")
    assert user.workspace.training.plant_answers() == {"timezone": "Australia/Perth"}


def test_a_fetch_that_is_stopped_keeps_nothing(user, server):
    with server.hanging(after=at(0)):
        user.posts("/data/fetch", config="live.toml", start="2025-03-01")
        assert "under way" in user.posts("/data/fetch", 422, config="live.toml", start="2025-03-01")
        user.posts("/data/fetch/stop")
        assert "stopped" in outcome(user)
    assert not user.workspace.training.all


def test_the_environments_password_is_not_sent_to_an_added_files_server(user, server, monkeypatch):
    monkeypatch.setenv("SOFTGAUGE_OPCUA_PASSWORD", "another server's")
    user.adds("live.toml", server.toml("flow").replace("security", 'username = "reader"\nsecurity').encode())
    assert "Fill in the password" in user.posts("/data/fetch", 422, config="live.toml", start="2025-03-01")
