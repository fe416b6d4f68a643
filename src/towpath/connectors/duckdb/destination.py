"""DuckDB as a destination."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from towpath.config.destinations import STATE_SCHEMA
from towpath.connectors.duckdb.file import DuckDbFile, arrow_type, duckdb_errors, sql_type
from towpath.core.database import ForeignKey, Table, TableColumn, Target
from towpath.core.session import TransactionalSession
from towpath.errors import DataError
from towpath.util.channel import Channel
from towpath.values.arrays import plain_table
from towpath.values.sql import literal, quoted

_ROW_GROUP = 122_880
_BATCH_BYTES = 48 * 2**20
_writers: dict[Path, threading.Lock] = defaultdict(threading.Lock)  # DuckDB's file lock keeps other processes out


class DuckDb:
    dialect = "duckdb"

    def __init__(self, file: DuckDbFile) -> None:
        self.file = file

    @contextmanager
    def session(self, target: Target, *, writing: bool = True) -> Iterator["DuckDbSession"]:
        with ExitStack() as stack:
            if writing:
                stack.enter_context(_writers[self.file.path.resolve()])
            session = DuckDbSession(stack.enter_context(self.file.connect(target.timezone, create=writing)), target)
            stack.callback(session.abandon)
            yield session


class DuckDbSession(TransactionalSession):
    dialect = "duckdb"

    def __init__(self, connection: Any, target: Target) -> None:
        self._connection = connection
        self._label = target.name
        self.doing = f"Loading {target.name}"
        self._insert: _Insert | None = None
        self._schema, self._name = target.name.split(".")
        # Named in full, because raw.t is ambiguous in a file called raw.duckdb.
        self._catalog = str(self.query("SELECT current_database()")[0][0])
        self.table = self.qualified(self._schema, self._name)
        self.key = target.name.encode().lower().decode()  # DuckDB ignores the case of ASCII letters only

    def qualified(self, schema: str, table: str) -> str:
        return f"{quoted(self._catalog)}.{quoted(schema)}.{quoted(table)}"

    def _sql_type(self, type: pa.DataType) -> str:
        return sql_type(type)

    def new_column(self, name: str, type: pa.DataType) -> TableColumn:
        return super().new_column(name, pa.string() if pa.types.is_decimal256(type) else type)

    def comparable(self, sql: str, type: pa.DataType) -> str:
        return f"encode(CAST({sql} AS VARCHAR))"  # bytes have no collation

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(self._catalog)}.{quoted(schema)}")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        self.flush()
        with duckdb_errors(self.doing):
            return list(self._connection.execute(sql).fetchall())

    def _in_catalog(self, schema: str, table: str, column: str = "table_name") -> str:
        return (
            f"database_name = current_database() AND lower(schema_name) = lower({literal(schema)}) "
            f"AND lower({column}) = lower({literal(table)})"
        )

    def has_state(self) -> bool:
        return bool(self.query(f"SELECT 1 FROM duckdb_tables() WHERE {self._in_catalog(STATE_SCHEMA, 'loads')}"))

    def kind_of(self, schema: str, name: str) -> str | None:
        found = self.query(
            f"SELECT 'TABLE' FROM duckdb_tables() WHERE {self._in_catalog(schema, name)} "
            f"UNION ALL SELECT 'VIEW' FROM duckdb_views() WHERE {self._in_catalog(schema, name, 'view_name')}"
        )
        return str(found[0][0]) if found else None

    def describe(self) -> Table | None:
        found = self.query(f"SELECT sql FROM duckdb_tables() WHERE {self._in_catalog(self._schema, self._name)}")
        if not found:
            if self.kind_of(self._schema, self._name):
                raise DataError(f"{self._label} is not a table but a view. Load into the table behind it.")
            return None
        columns = self.query(f'SELECT name, type, "notnull", dflt_value FROM pragma_table_info({literal(self.table)})')
        keys = self.query(
            "SELECT table_name, constraint_column_names, referenced_column_names FROM duckdb_constraints() "
            f"WHERE {self._in_catalog(self._schema, self._name, 'referenced_table')} "
            "AND lower(table_name) <> lower(referenced_table)"
        )
        definition = found[0][0]
        generated = {
            name
            for name, *_ in columns
            if re.search(rf'[( ]"?{re.escape(name)}"? [A-Z][\w ()]*(,\d+\))? GENERATED', definition)
        }
        return Table(
            [
                TableColumn(name, arrow_type(type), required, default is not None, name in generated)
                for name, type, required, default in columns
            ],
            bool(self.query(f"SELECT 1 FROM {self.table} LIMIT 1")),
            [ForeignKey(f"{self._schema}.{name}", self.qualified(self._schema, name), *pair) for name, *pair in keys],
        )

    def lock(self) -> None:
        """The session has the file to itself already."""

    def write(self, table: str, rows: pa.Table) -> None:
        rows = plain_table(rows)
        if self._insert and (self._insert.table, self._insert.schema) != (table, rows.schema):
            self.flush()
        self._insert = self._insert or _Insert(self._connection, table, rows.schema)
        if not self._insert.parts.put(rows):
            self.flush()
            raise DataError(f"Loading {self._label} stopped early.")

    def flush(self) -> None:
        if insert := self._insert:
            self._insert = None
            insert.parts.close()
            with duckdb_errors(self.doing):
                insert.done.result()

    def abandon(self) -> None:
        if self._insert:
            self._insert.parts.close()
            self._insert.done.exception()


class _Insert:
    """One INSERT that stays open across parts. An INSERT for each would leave row groups half full and cores idle."""

    def __init__(self, connection: Any, table: str, schema: pa.Schema) -> None:
        self.table, self.schema = table, schema
        self.parts: Channel[pa.Table] = Channel()
        thread = ThreadPoolExecutor(1)
        self.done = thread.submit(self._run, connection)
        thread.shutdown(wait=False)

    def _run(self, connection: Any) -> None:
        try:
            connection.register("towpath_rows", pa.RecordBatchReader.from_batches(self.schema, _row_groups(self.parts)))
            connection.execute(f"INSERT INTO {self.table} BY NAME SELECT * FROM towpath_rows").fetchall()
        finally:
            self.parts.close()


def _row_groups(parts: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """DuckDB writes a batch of exactly one row group as it is; smaller ones it must copy together first."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for part in parts:
        for batch in part.to_batches():
            while len(batch):
                held.append(batch[: _ROW_GROUP - rows])
                batch, rows, size = batch[len(held[-1]) :], rows + len(held[-1]), size + held[-1].nbytes
                if rows == _ROW_GROUP or size > _BATCH_BYTES:
                    yield pa.concat_batches(held)
                    held, rows, size = [], 0, 0
    if held:
        yield pa.concat_batches(held)
