"""Redshift as a destination. Rows reach it as Parquet in S3, which a COPY reads within the load's transaction."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from towpath.connectors.postgres.libpq_session import LibpqSession
from towpath.connectors.postgres.login import PostgresLogin
from towpath.connectors.postgres.types import arrow_type, longer_than, size, sql_type, unsized
from towpath.connectors.s3.store import S3Store
from towpath.core import Database, Dialect, ForeignKey, TableColumn, Target
from towpath.core.session import LEFTOVER_SECONDS, refuse_other_count
from towpath.core.table import usual_column
from towpath.errors import TowpathError
from towpath.formats.parquet_writer import parquet_writer
from towpath.values.arrays import Numbers, flags, plain, whole
from towpath.values.convert import as_text
from towpath.values.engine import evaluate_on
from towpath.values.sql import literal
from towpath.values.types import TYPES, is_native, native

MOST_BYTES = 65_535
_TEXT = f"character varying({MOST_BYTES})"  # TEXT would mean 256 bytes
_FOLDER = ".towpath/redshift/"  # hidden, so that no pipeline takes these files for uploads
_FROM_STAGED = {
    "timestamp with time zone": "{} AT TIME ZONE 'UTC'",
    "time without time zone": "CAST({} AS TIME)",
    "binary varying": "FROM_HEX({})",
    "super": "JSON_PARSE({})",
}


class RedshiftDialect(Dialect):
    name = "redshift"
    now = "GETDATE()"  # CURRENT_TIMESTAMP runs on the leader alone, so not in a statement that reads a table

    def column_type(self, type: pa.DataType) -> str:
        if type == TYPES["bytes"]:
            return f"binary varying({MOST_BYTES // 2})"
        spelt = sql_type(type)
        return _TEXT if spelt in ("text", "jsonb") or pa.types.is_decimal256(type) else spelt

    def literal(self, text: str) -> str:
        return literal(text.replace("\\", "\\\\"))

    def comparable(self, value: str, type: pa.DataType) -> str:
        if is_native(type) and type.type_name == "super":
            return f"JSON_SERIALIZE({value})"
        return f"({value} || '.')" if type == TYPES["string"] else value  # or trailing spaces would not count

    def as_key(self, column: str, type: pa.DataType) -> str:
        return self.comparable(column, type)

    def delete_where(self, table: str, condition: Callable[[str], str]) -> str:
        """Its DELETE takes no alias."""
        return f"DELETE FROM {table} WHERE {condition(table)}"


class Redshift(Database):
    dialect = RedshiftDialect()
    holds_nul = False

    def __init__(self, block: Any) -> None:
        self.login = PostgresLogin.of(block.connector, "Redshift")
        self.staging, self.iam_role = S3Store.of(block.staging), block.iam_role

    @contextmanager
    def session(self, target: Target, *, writing: bool = True) -> Iterator[RedshiftSession]:
        with self.login.connect() as connection, closing(RedshiftSession(self, connection, target)) as session:
            yield session


@dataclass
class _Upload:
    table: str
    columns: pa.Schema
    files: dict[str, int] = field(default_factory=dict)  # and their sizes
    rows: int = 0


class RedshiftSession(LibpqSession):
    def __init__(self, warehouse: Redshift, connection: psycopg.Connection[Any], target: Target) -> None:
        self._warehouse = warehouse
        self._upload: _Upload | None = None
        self._keys: list[str] = []
        super().__init__(warehouse.dialect, warehouse.login, connection, replace(target, name=target.name.lower()))

    def _column(self, name: str, spelt: str) -> TableColumn:
        type = arrow_type(spelt)
        most = min([*size(spelt), MOST_BYTES // 2 if type == TYPES["bytes"] else MOST_BYTES])

        def misfits(values: pa.Array) -> Numbers:
            """A NUL would end the text there."""
            has_nul: Any = (
                [] if type == TYPES["bytes"] else np.flatnonzero(flags(pc.match_substring(plain(values), "\0")))
            )
            return np.union1d(longer_than(most, True, values), has_nul).astype(int)

        is_text = type in (TYPES["string"], TYPES["bytes"]) or is_native(type)
        return TableColumn(name, type, own=native("postgres", spelt), misfits=misfits if is_text else None)

    def _columns(self, table: int) -> list[TableColumn]:
        found = self.query(
            "SELECT attname, format_type(atttypid, atttypmod), attnotnull, atthasdef FROM pg_catalog.pg_attribute "
            f"WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return [
            replace(self._column(name, spelt), required=required, has_default=default)
            for name, spelt, required, default in found
        ]

    def new_column(self, name: str, type: pa.DataType) -> TableColumn:
        return self._column(name, self.sql.column_type(usual_column(name, type).type))

    def _references(self, table: int) -> list[ForeignKey]:
        """Redshift enforces none, and nothing cascades."""
        return []

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        self.flush()
        return super().query(sql)

    def begin(self) -> None:
        if not self._relation(self._state_schema, "turn"):
            self.create_schema(self._state_schema)
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.state_table('turn')} (unused integer)")
        self._begin("BEGIN")

    def lock(self) -> None:
        # All loads take turns, and before their snapshot is taken. Side by side, their inserts into the record
        # would abort each other under serializable isolation, and both go through under snapshot isolation.
        self.execute(f"LOCK {self.state_table('turn')}")

    def write(self, table: str, rows: pa.Table) -> None:
        if self._upload and (self._upload.table, self._upload.columns) != (table, rows.schema):
            self.flush()
        self._upload = self._upload or _Upload(table, rows.schema)
        staged = _staged(rows)
        key = self._new_key("parquet")
        with self._warehouse.staging.writing(key) as file:
            with parquet_writer(file, staged.schema) as writer:
                writer.write_table(staged)
            self._upload.files[self._warehouse.staging.root + key] = file.tell()
        self._upload.rows += len(rows)

    def _new_key(self, ending: str) -> str:
        self._keys.append(f"{_FOLDER}{int(time.time())}-{uuid.uuid4().hex}.{ending}")
        return self._keys[-1]

    def flush(self) -> None:
        """A COPY of Parquet goes by position and converts nothing, so it fills a table made to match."""
        upload, self._upload = self._upload, None
        if not upload:
            return
        # A manifest, because COPY takes a bare path for a prefix.
        files = [{"url": url, "mandatory": True, "meta": {"content_length": n}} for url, n in upload.files.items()]
        with self._warehouse.staging.writing(key := self._new_key("manifest")) as file:
            file.write(json.dumps({"entries": files}).encode())
        manifest = self._warehouse.staging.root + key
        stage, role = self.create_stage(_staged(upload.columns.empty_table()).schema), self._warehouse.iam_role
        role = role if role == "default" else self.sql.literal(role)
        self.execute(f"COPY {stage} FROM {self.sql.literal(manifest)} IAM_ROLE {role} FORMAT AS PARQUET MANIFEST")
        refuse_other_count(self, stage, upload.rows)
        names = [self.sql.quote(name) for name in upload.columns.names]
        values = [self._unstaged(name, type) for name, type in zip(names, upload.columns.types, strict=True)]
        self.execute(f"INSERT INTO {upload.table} ({', '.join(names)}) SELECT {', '.join(values)} FROM {stage}")

    def _unstaged(self, name: str, type: pa.DataType) -> str:
        spelt = self.sql.column_type(type)
        is_cast = is_native(type) and not spelt.startswith("character")
        return _FROM_STAGED.get(unsized(spelt), f"CAST({{}} AS {spelt})" if is_cast else "{}").format(name)

    def close(self) -> None:
        """Removes this run's files, and any that a killed run left."""
        staging = self._warehouse.staging
        with suppress(TowpathError):
            for key in self._keys:
                staging.delete(key)
            for each in list(staging.list(_FOLDER)) if self._keys else ():
                if each.key < f"{_FOLDER}{int(time.time()) - LEFTOVER_SECONDS}":
                    staging.delete(each.key)


def _staged(rows: pa.Table) -> pa.Table:
    """In the types that COPY reads from Parquet."""

    def column(values: pa.Array) -> pa.Array:
        if values.type == TYPES["bytes"]:
            return evaluate_on("hex(v)", values)
        if values.type == TYPES["timestamp"]:
            return values.cast(TYPES["datetime"])
        return as_text(values) if values.type == TYPES["time"] else plain(values)

    return pa.table([column(whole(values)) for values in rows.columns], rows.column_names)
