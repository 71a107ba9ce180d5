"""Estimates as rows of a database's table, each known by its `sensor` and `time`.

A row that is there already is updated, so writing again leaves no duplicate, and keeps any column that the
user has added. Nothing is deleted, and all is one transaction.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import sqlalchemy as sql
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from softgauge.core.errors import UserError
from softgauge.historian.database import explained, parse_url, place_of

_KEY = ("sensor", "time")
_BATCH_ROWS = 20_000
"""How many rows are held as Python objects at a time."""


def check_table(address: str, name: str) -> None:
    """Refuse a database that cannot be reached, or a table that holds something else than estimates."""
    with _transaction(address) as connection:
        _existing(connection, name)


def write_rows(frame: pd.DataFrame, address: str, name: str, sensor: str) -> None:
    """Write a frame with the column `time`, making the table or any column that it lacks."""
    if "sensor" in frame.columns.str.casefold():
        raise UserError("A table has its own column sensor, so no output can have that name.", "Rename it.")
    with _transaction(address) as connection:
        table = _table_for(connection, name, frame)
        for column in frame.select_dtypes(["datetime", "datetimetz"]):
            frame = frame.assign(**{column: _times_for(frame[column], table.c[column], connection)})
        is_ours = table.c.sensor == sensor
        update = table.update().where(is_ours, table.c.time == sql.bindparam("time of row"))
        for start in range(0, len(frame), _BATCH_ROWS):
            batch = frame[start : start + _BATCH_ROWS]
            times = batch["time"]
            query = sql.select(table.c.time).where(is_ours, table.c.time.between(times.min(), times.max()))
            stored = pd.to_datetime(connection.scalars(query).all(), utc=times.dt.tz is not None)
            is_stored = times.isin(stored)
            cells = batch.astype(object).where(batch.notna(), None)
            if is_stored.any():
                rows = cells[is_stored].rename(columns={"time": "time of row"})
                connection.execute(update, rows.to_dict("records"))
            if not is_stored.all():
                rows = cells[~is_stored].assign(sensor=sensor)
                connection.execute(table.insert(), rows.to_dict("records"))


@contextmanager
def _transaction(address: str) -> Iterator[sql.Connection]:
    url = parse_url(address)
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise UserError("The database URL names no file.", "Write it like sqlite:///estimates.db.")
    remedy = "Check the URL, `table=` and this user's right to write."
    with explained(url, remedy), sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        yield connection


def _existing(connection: sql.Connection, name: str) -> sql.Table | None:
    """The table, if it is there. Its name may begin with a schema's and a dot."""
    schema, _, bare_name = name.rpartition(".")
    if not sql.inspect(connection).has_table(bare_name, schema or None):
        return None
    table = sql.Table(bare_name, sql.MetaData(schema or None), autoload_with=connection)
    if not (all(column in table.c for column in _KEY) and isinstance(table.c.time.type, sql.DateTime)):
        raise UserError(
            f"the table {name} is not one of estimates, which has a column sensor and a timestamp time.",
            "Give another `table=`.",
            place=place_of(connection.engine.url),
        )
    return table


def _table_for(connection: sql.Connection, name: str, frame: pd.DataFrame) -> sql.Table:
    """The table, with every column of the frame."""
    columns = [sql.Column(str(title), _type_of(series)) for title, series in frame.items()]
    table = _existing(connection, name)
    if table is None:
        schema, _, bare_name = name.rpartition(".")
        sensor = sql.Column("sensor", sql.Unicode(200))
        key = sql.PrimaryKeyConstraint(*_KEY)
        table = sql.Table(bare_name, sql.MetaData(schema or None), sensor, *columns, key)
        table.create(connection)
    table_name = connection.dialect.identifier_preparer.format_table(table)
    for column in columns:
        if column.name not in table.c:
            table.append_column(column)
            definition = sql.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table_name} ADD {definition}", ())
    return table


def _type_of(series: pd.Series) -> sql.types.TypeEngine[Any]:
    if is_datetime64_any_dtype(series):
        return sql.DateTime(timezone=series.dt.tz is not None)
    if is_bool_dtype(series):
        return sql.Boolean()
    return sql.Double() if is_numeric_dtype(series) else sql.UnicodeText()


def _times_for(times: pd.Series, column: sql.ColumnElement[Any], connection: sql.Connection) -> pd.Series:
    """Times as the column holds them. Those with a zone are in UTC, where no hour comes twice."""
    column_has_zone = getattr(column.type, "timezone", False)
    times = times.dt.as_unit("us")
    if times.dt.tz is not None:
        return times.dt.tz_convert("UTC" if column_has_zone else None)
    if column_has_zone:
        raise UserError(
            "the table's times have a zone, and the data's have none.",
            "Give `timezone=`.",
            place=place_of(connection.engine.url),
        )
    return times
