"""The result of a SQL query as a table. Nothing is committed, and no message shows the password."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import sqlalchemy as sql

from softgauge.core.errors import UserError
from softgauge.historian.limits import check_cells
from softgauge.historian.table import ReadContext, Table, as_cells, concatenated, make_columns
from softgauge.historian.words import tidy_name

_WRITES = r"(?i)\s*(insert|update|delete|drop|alter|create|truncate|replace|merge|grant|attach|vacuum)\b"
_BATCH_CELLS = 500_000
"""How many cells are held as Python objects at a time."""


def read_database(address: str | Path, context: ReadContext) -> Table:
    """Run `query=` on a SQLAlchemy URL, or on the path of a SQLite file."""
    url = parse_url(address)
    place = place_of(url)
    query = context.options.query
    if not query:
        raise UserError(
            "the database needs a query.", 'Give one such as `query="SELECT * FROM history"`.', place=place
        )
    if re.match(_WRITES, query):
        raise UserError("The statement in `query=` would change the database.", "Give a SELECT statement.")
    if url.get_backend_name() == "sqlite" and "uri" not in url.query and not Path(place).is_file():
        raise UserError("there is no such database file.", "Check the path.", place=place)
    with explained(url, "Check the URL and `query=`."):
        return _fetch(url, query, place, context)


def place_of(url: sql.URL) -> str:
    """Only the scheme is named, since a password with an unescaped @ spills into the URL's other parts."""
    backend = url.get_backend_name()
    return str(url.database) if backend == "sqlite" else f"The {backend} database"


@contextlib.contextmanager
def explained(url: sql.URL, remedy: str) -> Iterator[None]:
    """Turn a failure of the database or its driver into a `UserError` that has no password."""
    place = place_of(url)
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"the database needs the driver {error.name!r}.", "Install it with pip.", place=place
        ) from None
    except (sql.exc.SQLAlchemyError, ValueError, TypeError) as error:
        reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
            reason = reason.replace(secret, "***")
        raise UserError(f"{reason.rstrip('.')}.", remedy, place=place) from None


def parse_url(address: str | Path) -> sql.URL:
    """A SQLAlchemy URL, or that of a SQLite file."""
    if isinstance(address, Path):
        return sql.URL.create("sqlite", database=str(address))
    with contextlib.suppress(sql.exc.ArgumentError, ValueError):
        url = sql.make_url(address)
        if url.get_backend_name() == "sqlite" or "@" not in f"{url.host}{url.database}":
            return url
    raise UserError(
        "The database URL cannot be read.",
        "Write it like postgresql://user:password@host/name, with an @ in the password as %40.",
    )


def _fetch(url: sql.URL, query: str, place: str, context: ReadContext) -> Table:
    engine = sql.create_engine(url, poolclass=sql.NullPool)
    with engine.connect() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA query_only = ON")
        elif engine.name == "postgresql":
            connection.execution_options(postgresql_readonly=True)
        # The query is sent as typed: colons and percent signs are not placeholders.
        options = {"no_parameters": True, "stream_results": True}
        result = connection.exec_driver_sql(query, execution_options=options)
        names = [*map(tidy_name, result.keys())]
        batches = []
        rows = 0
        for batch in result.partitions(_BATCH_CELLS // max(1, len(names))):
            rows += len(batch)
            check_cells(place, rows, len(names))
            batches.append([as_cells(values) for values in zip(*batch, strict=True)])
    if not rows:
        raise UserError("the query gave no rows.", "Check its conditions.", place=place)
    columns = make_columns(map(concatenated, zip(*batches, strict=True)), names)
    return Table(place, context, columns, np.arange(rows) + 1)
