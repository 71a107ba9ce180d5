import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from softgauge.cli.main import main
from softgauge.parallel import one_thread
from tests import plants
from tests.parts import PASSWORD, needed

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """As in the commands. While the other worker keeps a core busy, more threads are many times slower."""
    with one_thread():
        yield


@pytest.fixture(scope="session")
def plant_fit():
    """The default recipe on `tests.plants.plant()`."""
    return plants.fit(plants.plant())


@pytest.fixture
def softgauge_command(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, checks its exit code, and gives its output or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["softgauge", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


@pytest.fixture(scope="session")
def address_space(tmp_path_factory):
    """OPC UA's standard nodes as a file, since each server would take a second to make them."""
    from asyncua import Server

    path = tmp_path_factory.mktemp("opcua") / "nodes"
    asyncio.run(Server().init(path))
    path.touch()  # asyncua looks for this very name, which not every kind of shelf has.
    return path


@pytest.fixture(scope="module")
def browser():
    path = needed("chromium", "chromium-browser", "google-chrome")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="session")
def empty_postgresql():
    """The URL of a server, which the tests share."""
    found = needed("initdb")
    # The server refuses to run as root, and another user cannot enter pytest's folders.
    user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD, encoding="utf-8")
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)

        def run(program, *arguments):
            command = [Path(found).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "plant", "--pwfile=password", "-A", "scram-sha-256", "--no-sync", "-E", "UTF8")
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            yield f"postgresql+psycopg://plant:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "-w", "stop")
