"""What the steps of a load hand to each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Protocol

import pyarrow as pa

from towpath.config.filters import Filter, leading_projection
from towpath.errors import counted
from towpath.values.arrays import Numbers


def batch_sizes(filters: Sequence[Filter]) -> Iterator[int]:
    """In bytes. Small ones start the load early and reuse their memory, but each costs a task run if it is filtered."""
    return chain([8 * 2**20], repeat((56 if filters[leading_projection(filters) :] else 16) * 2**20))


@dataclass(frozen=True)
class Reject:
    """A bad row. `content` holds only what the pipeline would have stored anyway."""

    file: str
    line: int
    column: str | None
    cause: str
    content: str | None
    place: str  # the first three in words

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}."


class Batch:
    """A finished stretch of typed rows. It can be read any number of times, unlike a stream.

    Not a dataclass, because Prefect walks through those field by field whenever one is passed to a task.
    """

    def __init__(
        self,
        rows: pa.Table,
        origins: Numbers,
        locate: Callable[[int | None], str],
        *,
        read: int | None = None,
        rejects: Sequence[Reject] = (),
        ignored: Sequence[str] = (),
        notes: Sequence[str] = (),
        last: bool = False,
    ) -> None:
        self.rows = rows
        self.origins = origins  # a number for each row, rising in the order of arrival
        self.locate = locate  # an origin in words, such as "a.csv, line 7"; for None, the part's source
        self.read = len(rows) if read is None else read  # before rejects and filters
        self.rejects = rejects
        self.ignored = ignored  # columns of the source that are not declared
        self.notes = notes  # sentences for the run's summary, which quote no cell
        self.last = last  # of its bundle

    def __str__(self) -> str:
        return f"{counted(len(self.rows), 'row')} of {self.place()}"

    def place(self, row: int | None = None) -> str:
        return self.locate(None if row is None else int(self.origins[row]))


@dataclass(frozen=True)
class Draft:
    write: Callable[[pa.Table], None]  # where no reader sees them; raises RefusedRowError for one that cannot be held
    commit: Callable[[], None]  # all the rows take the place of the old ones, at once


class Sink(Protocol):
    """A file or a tab."""

    def type_for(self, type: pa.DataType) -> pa.DataType:
        """The type in which it takes values of this one."""

    def rows_now(self, at_least: int) -> int:
        """How many rows stand under its header. It may say 0 if they are fewer than `at_least`, or not known."""

    def draft(self, columns: pa.Schema) -> AbstractContextManager[Draft]: ...
