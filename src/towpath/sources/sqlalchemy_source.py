"""Any other database that SQLAlchemy has a driver for. Its first rows say what the columns' types are."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa
import sqlalchemy
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from towpath.errors import ConfigError, DataError, TransientError
from towpath.sources.base import Bound, Result, Snapshot
from towpath.values.types import NUMBER, TYPES, standard

_FETCH_ROWS = 10_000


@contextmanager
def _errors(doing: str) -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        kind = TransientError if getattr(error, "connection_invalidated", False) else DataError
        raise kind(f"{doing} failed: {type(cause).__name__}.", str(cause)) from None


@dataclass(frozen=True)
class SqlAlchemySource:
    url: sqlalchemy.URL
    connect_args: Mapping[str, Any] = field(repr=False)

    @property
    def identity(self) -> list[object]:
        return [self.url.get_backend_name(), self.url.host, self.url.port, self.url.database, self.url.username]

    @contextmanager
    def snapshot(self, timezone: str) -> Iterator["SqlAlchemySnapshot"]:
        url = self.url
        if url.get_backend_name() == "sqlite" and "uri" not in url.query:  # or a missing file would be created
            url = url.set(database=f"file:{url.database}").update_query_dict({"mode": "ro", "uri": "true"})
        try:
            engine = sqlalchemy.create_engine(url, connect_args=self.connect_args)
        except (ImportError, NoSuchModuleError) as error:
            raise ConfigError(f"The driver {url.drivername} is not installed: {error}") from None
        try:
            with _errors(f"Connecting to {url.get_backend_name()}"), engine.connect() as connection:
                yield SqlAlchemySnapshot(connection, timezone)  # and never committed
        finally:
            engine.dispose()


class SqlAlchemySnapshot(Snapshot):
    def __init__(self, connection: sqlalchemy.Connection, timezone: str) -> None:
        super().__init__(timezone)
        self._connection = connection.execution_options(stream_results=True, no_parameters=True)
        name = connection.dialect.name
        self.dialect = {"mssql": "tsql"}.get(name, name if name in ("sqlite", "oracle", "snowflake", "trino") else "")

    def quote(self, name: str) -> str:
        return self._connection.dialect.identifier_preparer.quote(name)

    def literal(self, value: Bound) -> str:
        return str(sqlalchemy.literal(value).compile(self._connection, compile_kwargs={"literal_binds": True}))

    def columns(self, sql: str, label: str) -> pa.Schema:
        with _errors(f"Reading {label}"), self._connection.exec_driver_sql(sql) as rows:
            return _schema(list(rows.keys()), rows.fetchmany(_FETCH_ROWS))

    def read(self, sql: str, label: str, as_is: Callable[[str], bool] = lambda _: False) -> Result:
        with _errors(f"Reading {label}"):
            rows = self._connection.exec_driver_sql(sql)
            first = rows.fetchmany(_FETCH_ROWS)
        return Result(_schema(list(rows.keys()), first), _batches(chain([first], rows.partitions(_FETCH_ROWS)), label))


def _schema(names: list[str], rows: Sequence[Sequence[Any]]) -> pa.Schema:
    arrays = _arrays(rows) or [pa.nulls(0)] * len(names)
    return pa.schema(
        (name, array.type if array.type in (NUMBER, TYPES["json"]) else standard(array.type))
        for name, array in zip(names, arrays, strict=True)
    )


def _batches(batches: Iterator[Sequence[Sequence[Any]]], label: str) -> Generator[Sequence[pa.Array], None, None]:
    with _errors(f"Reading {label}"):
        yield from map(_arrays, filter(None, batches))


def _arrays(rows: Sequence[Sequence[Any]]) -> list[pa.Array]:
    return [_array(values) for values in zip(*rows, strict=True)]


def _array(values: Sequence[Any]) -> pa.Array:
    def spelt(spell: Callable[[Any], str]) -> pa.Array:
        return pa.array([None if value is None else spell(value) for value in values], pa.string())

    kinds = set(map(type, values)) - {type(None)}
    if kinds == {Decimal}:
        return spelt("{:f}".format).cast(NUMBER)
    if kinds & {dict, list}:
        return spelt(lambda value: json.dumps(value, ensure_ascii=False, default=str)).cast(TYPES["json"])
    if len(kinds) < 2 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    if bytes in kinds:
        return pa.array([each if each is None or type(each) is bytes else str(each).encode() for each in values])
    return spelt(str)
