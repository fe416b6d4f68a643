"""What PostgreSQL and Redshift share as destinations."""

from abc import abstractmethod
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.pq import TransactionStatus

from towpath.config.destinations import STATE_SCHEMA
from towpath.connectors.names import check_length
from towpath.connectors.postgres.login import PostgresLogin
from towpath.core.database import ForeignKey, Table, TableColumn, Target
from towpath.core.session import TransactionalSession
from towpath.errors import DataError
from towpath.values.sql import quoted

_RELATIONS = "pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace"


class LibpqSession(TransactionalSession):
    def __init__(self, login: PostgresLogin, connection: psycopg.Connection[Any], target: Target) -> None:
        self._login = login
        self._connection = connection
        self._target = target
        self._doing = f"Loading {target.name}"
        schema, name = map(self._checked_name, target.name.split("."))
        self._schema = self._spelt(schema, "nspname", "pg_catalog.pg_namespace", "TRUE")
        self._name = self._spelt(name, "relname", _RELATIONS, f"nspname = {self.literal(self._schema)}")
        self.table = self.qualified(self._schema, self._name)
        self.key = f"{self._schema}.{self._name}"

    @abstractmethod
    def _columns(self, table: int) -> list[TableColumn]: ...

    @abstractmethod
    def _references(self, table: int) -> list[ForeignKey]: ...

    def _spelt(self, name: str, column: str, catalog: str, scope: str) -> str:
        """A name that is not there as typed means the one that differs in case alone, as unquoted SQL would."""
        found = self.query(
            f"SELECT {column} FROM {catalog} WHERE {scope} AND lower({column}) = lower({self.literal(name)})"
        )
        return str(found[0][0]) if len(found) == 1 else name

    def _checked_name(self, name: str) -> str:
        check_length(self._login.engine, self._target.name, name)
        return name

    def _definitions(self, columns: pa.Schema) -> str:
        for column in columns:
            self._checked_name(column.name)
        return super()._definitions(columns)

    def qualified(self, schema: str, table: str) -> str:
        return f"{quoted(schema)}.{quoted(table)}"

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with self._login.errors(self._doing):
            if self._connection.info.transaction_status == TransactionStatus.IDLE:
                sql = f"{self._login.no_timeouts(self._connection)}; {sql}"  # one message is one transaction
            with self._login.reporting_wait(self._connection, self._doing, sql):
                cursor = self._connection.execute(sql.encode())
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def _begin(self, statement: str) -> None:
        with self._login.errors(self._doing):
            settings = self._login.settings(self._connection, self._target.timezone)
            self._connection.execute(f"{statement}; {settings}".encode())

    def _has_schema(self, schema: str) -> bool:
        return bool(self.query(f"SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = {self.literal(schema)}"))

    def create_schema(self, schema: str) -> None:
        # Asked first, because IF NOT EXISTS needs the right to create one even when it exists.
        if not self._has_schema(schema):
            self.execute(f"CREATE SCHEMA {quoted(schema)}")

    def _relation(self, schema: str, name: str) -> tuple[Any, ...] | None:
        where = f"nspname = {self.literal(schema)} AND relname = {self.literal(name)}"
        return next(iter(self.query(f"SELECT c.oid, relkind FROM {_RELATIONS} WHERE {where}")), None)

    def has_state(self) -> bool:
        return self._relation(STATE_SCHEMA, "loads") is not None

    def describe(self) -> Table | None:
        if not (found := self._relation(self._schema, self._name)):
            return None
        if found[1] not in ("r", "p"):
            raise DataError(f"{self._target.name} is not a table. Load into the table behind it.")
        # First, because it locks the table against a change of types, which a binary COPY would not notice.
        has_rows = bool(self.query(f"SELECT 1 FROM {self.table} LIMIT 1"))
        return Table(self._columns(found[0]), has_rows, self._references(found[0]))
