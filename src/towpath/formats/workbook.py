"""What a workbook offers."""

from typing import Protocol

from towpath.core.batch import Sink
from towpath.core.identity import SourceId
from towpath.formats.layout import Reading
from towpath.formats.raw import Reader


class Book(Protocol):
    """Columns are counted from 0. None means all of them."""

    @property
    def identity(self) -> SourceId: ...

    def tab(self, name: str, columns: range | None, timezone: str) -> Sink: ...

    def reader(self, name: str, reading: Reading) -> Reader: ...

    def check(self) -> None:
        """Raises unless it can be written to. Nothing is changed."""
