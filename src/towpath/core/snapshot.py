"""The little that copying asks of a database that is read."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

import pyarrow as pa

from towpath.core.identity import SourceId
from towpath.core.transactions import OpenTransactions
from towpath.values.sql import quoted

Bound = dt.date | dt.datetime | int | float | Decimal


@dataclass(frozen=True)
class Result:
    """A batch has an array for each column: of the column's type, of one like it, or its values as text."""

    columns: pa.Schema
    batches: Generator[Sequence[pa.Array], None, None]
    text_is_a_value: bool = False  # the driver types each value itself, so text in a number column really is text


@dataclass(frozen=True)
class SnapshotOptions:
    timezone: str = "UTC"
    accepts_policies: bool = False  # whether a row policy may limit what is read
    lists_transactions: bool = False  # a cursor must know which were still open


class Snapshot(ABC):
    """A read-only transaction. Once a read has failed or been given up, it is good only for closing."""

    dialect: str  # sqlglot's name for it

    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self.open_transactions = OpenTransactions()

    @abstractmethod
    def read(self, sql: str, label: str, as_is: Callable[[str], bool] = lambda _: False) -> Result:
        """`as_is` says which columns are bound for a database of the same kind, untouched."""

    def columns(self, sql: str, label: str) -> pa.Schema:
        result = self.read(f"SELECT * FROM {self.nested(sql)} WHERE 1 = 0", label)
        list(result.batches)
        return result.columns

    def look_up(self, sql: str, label: str) -> list[list[str]]:
        """The rows of a query on the catalog, whose columns must be text."""
        batches = self.read(sql, label).batches
        return [list(row) for batch in batches for row in zip(*(each.to_pylist() for each in batch), strict=True)]

    def definitions(self, sql: str, label: str, columns: pa.Schema) -> list[object]:
        """Something for each of the query's `columns` that changes whenever the column's definition does."""
        return [[each.name, str(each.type)] for each in columns]

    def quote(self, name: str) -> str:
        return quoted(name)

    def table(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".")))

    def nested(self, sql: str) -> str:
        """The query as something to select from. The line break ends a comment on its last line."""
        return f"({sql}\n) q"

    def literal(self, value: Bound) -> str:
        if isinstance(value, dt.datetime):
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value}'"
        return f"DATE '{value}'" if isinstance(value, dt.date) else format(Decimal(str(value)), "f")


class Source(Protocol):
    @property
    def identity(self) -> SourceId: ...

    def snapshot(self, options: SnapshotOptions) -> AbstractContextManager[Snapshot]: ...
