"""The interfaces of files and tabs, which a load replaces whole, and of the workbooks that hold tabs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from towpath.core.identity import SourceId

if TYPE_CHECKING:
    from towpath.formats.layout import Reading
    from towpath.formats.raw import Reader


@dataclass(frozen=True)
class Draft:
    write: Callable[[pa.Table], None]  # Adds rows that no reader sees yet. It may raise RefusedRowError.
    commit: Callable[[], None]  # Puts all the rows in the place of the old ones, at once.


class Sink(Protocol):
    """A file or a tab."""

    def type_for(self, type: pa.DataType) -> pa.DataType:
        """Return the type in which it takes values of this one."""

    def rows_now(self, at_least: int) -> int:
        """Count the rows under its header. It may return 0 if they are fewer than `at_least`, or not known."""

    def draft(self, columns: pa.Schema) -> AbstractContextManager[Draft]: ...


class Book(Protocol):
    """A workbook. Its columns are counted from 0, and None means all of them."""

    @property
    def identity(self) -> SourceId: ...

    def tab(self, name: str, columns: range | None, timezone: str) -> Sink: ...

    def reader(self, name: str, reading: Reading) -> Reader: ...

    def check(self) -> None:
        """Raise an error unless it can be written to. Nothing is changed."""
