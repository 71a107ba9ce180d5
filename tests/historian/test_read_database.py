import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples, read_settled
from tests.parts import needed

PASSWORD = "hunter-two"
ROWS = """INSERT INTO history VALUES ('FT-1', '2024-03-14 16:00:00+08:00', 1.245, 192),
    ('FT-2', '2024-03-14 16:00:00+08:00', 2, 192), ('FT-1', '2024-03-14 16:00:10+08:00', 3, 0),
    ('FT-2', '2024-03-14 16:00:10+08:00', 4, 192), ('LT-1', '2024-03-14 16:00:10+08:00', 5, 192)"""
TABLE = "CREATE TABLE history (tag text, ts timestamptz, value numeric, quality integer)"
QUERY = "SELECT * FROM history WHERE tag LIKE 'FT%' AND tag <> ' :x' ORDER BY ts, tag;"


@pytest.fixture(scope="module")
def postgresql():
    found = needed("initdb")
    import psycopg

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
            address = f"://plant:{PASSWORD}@127.0.0.1:{port}/postgres"
            with psycopg.connect("postgresql" + address) as connection:
                connection.execute(f"{TABLE}; {ROWS}")
            yield "postgresql+psycopg" + address
        finally:
            run("pg_ctl", "-m", "immediate", "-w", "stop")


@pytest.fixture
def sqlite(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "plant.db")) as connection:
        connection.executescript(f"{TABLE}; {ROWS}")
    return f"sqlite:///{tmp_path / 'plant.db'}"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue(request.param)


def test_a_query_reads_like_a_file(url, shown):
    samples, settled = read_settled(url, ReadOptions(query=QUERY))
    assert (samples.tags, samples.utc, samples.on_change) == (("FT-1", "FT-2"), True, True)
    assert shown(samples.block.times) == ["2024-03-14 08:00:00", "2024-03-14 08:00:10"]
    assert samples.block.values.tolist() == [[1.245, 2], [BAD, 4]]
    assert PASSWORD not in settled.model_dump_json() + str(samples.notes)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, "`query="),
        ("SELECT * FROM histroy", "histroy"),
        ("SELECT * FROM history WHERE 1 = 0", "no rows"),
        ("DROP TABLE history", "would change"),
        ("WITH one AS (SELECT 1) DELETE FROM history RETURNING *", "`query="),
    ],
)
def test_a_wrong_query_is_explained_and_changes_nothing(url, query, message):
    with pytest.raises(UserError, match=message) as caught:
        read_samples(url, ReadOptions(query=query))
    assert PASSWORD not in str(caught.value)
    assert len(read_samples(url, ReadOptions(query="SELECT * FROM history")).tags) == 3


@pytest.mark.parametrize("password", ["wrong-secret", "wrong@secret"])
def test_a_wrong_password_is_not_shown(postgresql, password):
    with pytest.raises(UserError, match="password") as caught:
        read_samples(postgresql.replace(PASSWORD, password), ReadOptions(query=QUERY))
    assert "secret" not in str(caught.value)


def test_a_sqlite_file_may_be_named_by_path_but_is_never_created(sqlite, tmp_path):
    assert read_samples(tmp_path / "plant.db", ReadOptions(query=QUERY)).tags == ("FT-1", "FT-2")
    with pytest.raises(UserError, match="no such database"):
        read_samples(sqlite + "x", ReadOptions(query=QUERY))
    assert not (tmp_path / "plant.dbx").exists()
