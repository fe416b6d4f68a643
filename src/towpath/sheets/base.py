"""What a workbook offers."""

from typing import Protocol

from towpath.parsing.layout import Reading
from towpath.parsing.raw import Reader
from towpath.parts import Sink


class Book(Protocol):
    """Columns are counted from 0. None means all of them."""

    @property
    def identity(self) -> str:
        """Tells this workbook from every other, whatever its block is called."""

    def tab(self, name: str, columns: range | None, timezone: str) -> Sink: ...

    def reader(self, name: str, reading: Reading) -> Reader: ...

    def check(self) -> None:
        """Raises unless it can be written to. Nothing is changed."""
