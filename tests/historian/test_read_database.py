import contextlib
import sqlite3

import pytest

from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples, read_settled
from tests.parts import PASSWORD

ROWS = """INSERT INTO history VALUES ('FT-1', '2024-03-14 16:00:00+08:00', 1.245, 192),
    ('FT-2', '2024-03-14 16:00:00+08:00', 2, 192), ('FT-1', '2024-03-14 16:00:10+08:00', 3, 0),
    ('FT-2', '2024-03-14 16:00:10+08:00', 4, 192), ('LT-1', '2024-03-14 16:00:10+08:00', 5, 192)"""
TABLE = "CREATE TABLE history (tag text, ts timestamptz, value numeric, quality integer)"
QUERY = "SELECT * FROM history WHERE tag LIKE 'FT%' AND tag <> ' :x' ORDER BY ts, tag;"


@pytest.fixture(scope="module")
def postgresql(empty_postgresql):
    import psycopg

    with psycopg.connect(empty_postgresql.replace("+psycopg", "")) as connection:
        connection.execute(f"{TABLE}; {ROWS}")
    return empty_postgresql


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
