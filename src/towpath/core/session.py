"""What is the same in databases that speak standard SQL and run each statement as it comes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

import pyarrow as pa

from towpath.config.destinations import STATE_SCHEMA
from towpath.core.database import SHARED, Refusal, TableColumn, usual_column
from towpath.values.sql import literal, quoted


class TransactionalSession(ABC):
    transactional = True
    now = "CURRENT_TIMESTAMP"
    overriding = ""
    table: str
    _schema: str
    _shared_kind = "TABLE"
    _scratch_tables = 0

    @abstractmethod
    def query(self, sql: str) -> list[tuple[object, ...]]: ...

    @abstractmethod
    def _sql_type(self, type: pa.DataType) -> str: ...

    @abstractmethod
    def create_schema(self, schema: str) -> None: ...

    @abstractmethod
    def qualified(self, schema: str, table: str) -> str: ...

    def quote(self, name: str) -> str:
        return quoted(name)

    def literal(self, text: str) -> str:
        return literal(text)

    def state(self, name: str) -> str:
        return self.qualified(STATE_SCHEMA, name)

    def create_state(self, tables: Mapping[str, pa.Schema]) -> None:
        self.create_schema(STATE_SCHEMA)
        for name, columns in tables.items():
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.state(name)} ({self._definitions(columns)})")

    def set_up(self, state: Mapping[str, pa.Schema]) -> None:  # noqa: B027
        """Nothing is needed where all loads take turns anyway."""

    def _definitions(self, columns: pa.Schema) -> str:
        return ", ".join(f"{self.quote(column.name)} {self._sql_type(column.type)}" for column in columns)

    def new_column(self, name: str, type: pa.DataType) -> TableColumn:
        return usual_column(name, type)

    def create(self, columns: pa.Schema) -> None:
        self.create_schema(self._schema)
        self.execute(f"CREATE TABLE {self.table} ({self._definitions(columns)})")

    def add_columns(self, table: str, columns: pa.Schema) -> None:
        for column in columns:
            self.execute(f"ALTER TABLE {table} ADD COLUMN {self._definitions([column])}")

    def scratch(self, columns: pa.Schema) -> str:
        self._scratch_tables += 1
        name = f"towpath_stage_{self._scratch_tables}"
        self.execute(f"CREATE TEMPORARY TABLE {name} ({self._definitions(columns)})")
        return name

    def share(self, name: str, columns: pa.Schema | None) -> str:
        if columns:
            self.unshare(name)
            self.execute(f"CREATE {self._shared_kind} {self.state(name)} ({self._definitions(columns)})")
        return self.state(name)

    def shared(self) -> list[str]:
        found = self.query(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{STATE_SCHEMA}'")
        return [str(name) for (name,) in found if str(name).startswith(SHARED)]

    def unshare(self, name: str) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.state(name)}")

    def from_scratch(self, sql: str, type: pa.DataType) -> str:
        return sql

    def stand_in(self, columns: pa.Schema, copy_rows: bool) -> str:
        raise TypeError("DDL rolls back here, so nothing needs rehearsing")

    def begin(self) -> None:
        self.execute("BEGIN")

    def execute(self, sql: str) -> None:
        self.query(sql)

    def clear(self, table: str) -> None:
        self.execute(f"DELETE FROM {table}")

    def refuse(self, count: str, refusal: Refusal) -> None:
        if found := int(str(self.query(count)[0][0])):
            raise refusal(found)

    def reserve_numbers(self, columns: Collection[str]) -> None:  # noqa: B027
        """Only PostgreSQL can."""

    def commit(self) -> None:
        self.execute("COMMIT")
