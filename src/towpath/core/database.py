"""The little that the publishing protocol asks of a database."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from towpath.config.destinations import DestinationOptions, TableOptions
from towpath.errors import DataError
from towpath.values.arrays import Numbers
from towpath.values.types import NUMBER, SIZED_NUMBER

Refusal = Callable[[int], Exception]
LEFTOVER_SECONDS = 2 * 86_400  # after which staging is taken to be that of a killed run
SHARED = "shard_"  # how a shared table's name starts. The time that it was named comes next.


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: pa.DataType
    required: bool = False
    has_default: bool = False
    generated: bool = False
    own: pa.DataType | None = None  # its type in the database's words, where those say more than `type`
    holds: Callable[[pa.DataType], bool] | None = None  # whether values of a native type need no converting
    misfits: Callable[[pa.Array], Numbers] | None = None  # of `type`, yet too long or too fine for it
    respelt: Callable[[pa.Array], Numbers] | None = None  # the texts that a native type would not give back the same

    @property
    def declared(self) -> pa.DataType:
        return self.own or self.type


def usual_column(name: str, type: pa.DataType) -> TableColumn:
    return TableColumn(name, SIZED_NUMBER if type == NUMBER else type)


@dataclass(frozen=True)
class ForeignKey:
    """A reference to this table."""

    label: str
    table: str  # as SQL
    columns: Sequence[str]
    referenced: Sequence[str]
    inward: bool = False  # from the table to itself


@dataclass(frozen=True)
class Table:
    columns: Sequence[TableColumn]
    has_rows: bool
    referenced_by: Sequence[ForeignKey] = ()
    has_triggers: bool = False  # or rules, either of which can keep a statement from doing what it says


@dataclass(frozen=True)
class Target:
    """A destination on one day."""

    name: str  # schema.table, a path or a tab
    destination: DestinationOptions
    timezone: str = "UTC"
    project: str | None = None  # in BigQuery, where it is not the client's own
    from_database: bool = False  # whose text is a value of its own, where a file's may be a spelling of another

    @property
    def options(self) -> TableOptions:
        assert isinstance(self.destination, TableOptions)
        return self.destination


class Session(Protocol):
    """A connection for loading one table. Closing it undoes what is not committed and drops its scratch tables.

    Tables are passed as SQL names. A fault raises DataError, or TransientError if it may pass.
    """

    dialect: str  # sqlglot's name for it
    table: str
    key: str  # the table in the record: one spelling for all that the database takes to be the same
    # Whether a transaction can hold DDL and bulk writes. If not, rows are staged first, `execute` and
    # `refuse` take effect at `commit`, and `create` and `add_columns` take effect at once.
    transactional: bool
    now: str  # SQL for the present instant
    overriding: str  # what an INSERT must say to fill a column that numbers itself

    def quote(self, name: str) -> str: ...

    def literal(self, text: str) -> str: ...

    def state(self, name: str) -> str:
        """One of the tables that hold the record."""

    def has_state(self) -> bool: ...

    def create_state(self, tables: Mapping[str, pa.Schema]) -> None:
        """In the given order, so that the last one's presence says that all are there."""

    def set_up(self, state: Mapping[str, pa.Schema]) -> None:
        """Before a load's transaction, commit any DDL that would hold up other tables' loads from inside it."""

    def describe(self) -> Table | None: ...

    def query(self, sql: str) -> list[tuple[object, ...]]:
        """Runs at once."""

    def new_column(self, name: str, type: pa.DataType) -> TableColumn:
        """The column that would be created for values of this type."""

    def create(self, columns: pa.Schema) -> None:
        """The destination table, and its schema if that is missing."""

    def add_columns(self, table: str, columns: pa.Schema) -> None: ...

    def scratch(self, columns: pa.Schema) -> str:
        """A new staging table."""

    def share(self, name: str, columns: pa.Schema | None) -> str:
        """A staging table that other runs can reach once it is committed. With columns, it is made anew."""

    def shared(self) -> list[str]:
        """The names of every run's shared staging tables."""

    def unshare(self, name: str) -> None:
        """Drop a shared staging table."""

    def from_scratch(self, sql: str, type: pa.DataType) -> str:
        """A staged column as the type that it is meant to be."""

    def comparable(self, sql: str, type: pa.DataType) -> str:
        """A value in a form that `=` and DISTINCT take, and find equal only if the values are identical."""

    def stand_in(self, columns: pa.Schema, copy_rows: bool) -> str:
        """A disposable likeness of the destination with more columns. Only asked if not `transactional`."""

    def write(self, table: str, rows: pa.Table) -> None:
        """Append rows by column name. They may still be on their way until `flush`."""

    def flush(self) -> None: ...

    def begin(self) -> None: ...

    def lock(self) -> None:
        """From here to the commit, no rival's load of this table commits as well."""

    def execute(self, sql: str) -> None: ...

    def clear(self, table: str) -> None:
        """Remove every row, without readers seeing that before the commit."""

    def refuse(self, count: str, refusal: Refusal) -> None:
        """End the transaction with the refusal unless the query's one number is 0."""

    def reserve_numbers(self, columns: Collection[str]) -> None:
        """Where one of these numbers itself, keep it from handing out the numbers that were loaded."""

    def commit(self) -> None: ...


def refuse_now(session: Session, checks: Iterable[tuple[str, Refusal]]) -> None:
    """As `Session.refuse`, without waiting for a commit."""
    for count, refusal in checks:
        if found := int(str(session.query(count)[0][0])):
            raise refusal(found)


def refuse_other_count(session: Session, stage: str, rows: int) -> None:
    """For rows that reach their stage by way of something else, so that a gap or a double cannot pass unseen."""
    if (found := session.query(f"SELECT COUNT(*) FROM {stage}")[0][0]) != rows:
        raise DataError(f"{session.key}: {rows:,} rows were sent to staging, but it holds {found:,}.")


class Database(Protocol):
    @property
    def dialect(self) -> str: ...

    def session(self, target: Target, *, writing: bool = True) -> AbstractContextManager[Session]:
        """Without `writing` it creates nothing, not even the database's file."""
